"""The job process. Only here are the tasks, and the heavy libraries they need, imported."""

from collections.abc import Callable
from typing import Any

from app.jobs.job import Order
from app.jobs.leases import Commit, Lease
from app.jobs.runner import OnProgress, serve
from app.logs import configure_logs
from app.settings import Settings
from app.tasks.assessing import compare_versions, evaluate_version
from app.tasks.backend import Backend
from app.tasks.context import Context
from app.tasks.importing import import_version
from app.tasks.ingesting import ingest_dataset
from app.tasks.orders import Compare, Evaluate, Import, Ingest, Score, Train
from app.tasks.scoring import score_table
from app.tasks.training import train_version

TASKS: dict[type[Order], Callable[[Any, Context], Commit]] = {
    Train: train_version,
    Import: import_version,
    Ingest: ingest_dataset,
    Score: score_table,
    Evaluate: evaluate_version,
    Compare: compare_versions,
}


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        configure_logs(settings.log_level)
        self._backend = Backend(settings)
        self.leases = self._backend.leases

    def perform(self, lease: Lease, progress: OnProgress) -> Commit:
        (order,) = (order for order in TASKS if order.kind == lease.kind)
        context = Context(self._backend, lease, progress)
        return TASKS[order](order.model_validate_json(lease.arguments), context)


if __name__ == "__main__":
    serve(Dispatcher)
