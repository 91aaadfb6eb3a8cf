"""The job process. Only here are the tasks, and the heavy libraries they need, imported."""

import gc
import os
import sys
from collections.abc import Callable
from typing import Any

if __name__ == "__main__":
    gc.disable()  # What is imported never becomes garbage, and searching it would slow the start.

import numpy as np
import pyarrow as pa

from app.config.limits import MB
from app.config.principal import PRINCIPAL, SERVICE, Principal
from app.config.roles import Roles
from app.core.logs import configure_logs
from app.jobs.job import JobSpec
from app.jobs.leases import Commit, Lease
from app.jobs.process import OnProgress, serve
from app.settings import Settings
from app.tasks.backend import Backend
from app.tasks.compare import compare_versions
from app.tasks.context import TaskContext
from app.tasks.drift import measure_drift
from app.tasks.evaluate import evaluate_version
from app.tasks.import_version import import_version
from app.tasks.ingest import ingest_dataset
from app.tasks.outcomes import join_outcomes
from app.tasks.score.task import score_table
from app.tasks.specs import (
    CompareJob,
    DriftJob,
    EvaluateJob,
    ImportJob,
    IngestJob,
    OutcomesJob,
    ScoreJob,
    TrainJob,
)
from app.tasks.train import train_version

HEAP_BLOCK_BYTES = 16 * MB

TASKS: dict[type[JobSpec], Callable[[Any, TaskContext], Commit]] = {
    TrainJob: train_version,
    ImportJob: import_version,
    IngestJob: ingest_dataset,
    ScoreJob: score_table,
    EvaluateJob: evaluate_version,
    DriftJob: measure_drift,
    CompareJob: compare_versions,
    OutcomesJob: join_outcomes,
}


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        configure_logs(settings.log_level)
        self._backend = Backend(settings)
        self.leases = self._backend.leases

    def perform(self, lease: Lease, progress: OnProgress) -> Commit:
        (spec,) = (spec for spec in TASKS if spec.kind == lease.kind)
        self._backend.blobs.writer = lease.name
        self._backend.queue.check_quota(lease.kind, lease.actor)
        arguments = spec.model_validate_json(lease.arguments)
        roles = Roles.parse(arguments.roles) if arguments.roles else SERVICE.roles
        PRINCIPAL.set(Principal(lease.actor, roles))  # It holds for the job's commit too.
        needs_approval = arguments.needs_approval or self._backend.settings.second_approver
        return TASKS[spec](arguments, TaskContext(self._backend, lease, progress, needs_approval))


class _WithoutPandas:
    """An import hook under which pandas seems not to be installed."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(name=fullname)


def _prepare_libraries() -> None:
    """Spare the jobs what the libraries would otherwise spend time on."""
    # SciPy loads an OpenBLAS of its own on first use, whose threads would compete with NumPy's.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Wherever pandas is installed, PyArrow imports it for its first array. It tries only once.
    sys.meta_path.insert(0, finder := _WithoutPandas())
    pa.array([0])
    sys.meta_path.remove(finder)
    # glibc keeps free heap of up to twice the largest block freed so far. With less than this,
    # each chunk of a file would fault in new pages.
    np.empty(HEAP_BLOCK_BYTES, np.uint8)
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    _prepare_libraries()
    serve(Dispatcher)
