"""The job process. Only here are the tasks, and the heavy libraries they need, imported."""

from collections.abc import Callable
from typing import Any

from app.jobs.job import JobSpec
from app.jobs.leases import Commit, Lease
from app.jobs.process import OnProgress, serve
from app.logs import configure_logs
from app.settings import Settings
from app.tasks.backend import Backend
from app.tasks.compare import compare_versions
from app.tasks.context import TaskContext
from app.tasks.drift import measure_drift
from app.tasks.evaluate import evaluate_version
from app.tasks.import_version import import_version
from app.tasks.ingest import ingest_dataset
from app.tasks.outcomes import join_outcomes
from app.tasks.score import score_table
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
        context = TaskContext(self._backend, lease, progress)
        return TASKS[spec](spec.model_validate_json(lease.arguments), context)


if __name__ == "__main__":
    serve(Dispatcher)
