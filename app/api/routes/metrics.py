"""The page that Prometheus scrapes."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import Connection, func, select

from app.api.alert_metrics import alert_gauges
from app.api.auth.keys import caller_of
from app.api.multiprocess_metrics import FOLDER
from app.api.services import Services, ServicesDep
from app.config.roles import Role, Roles
from app.core.errors import Unavailable
from app.jobs.job import UNFINISHED
from app.storage.schema import jobs

router = APIRouter(include_in_schema=False)


@router.get("/metrics")
def get_metrics(request: Request, services: ServicesDep) -> Response:
    collector = _Collector(services, caller_of(request.scope).roles)
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Collector:
    services: Services
    roles: Roles

    def collect(self) -> Iterator[Metric]:
        for metric in self._collect_all():
            metric.samples = [one for one in metric.samples if self._shows(one.labels.get("model"))]
            yield metric

    def _shows(self, model: str | None) -> bool:
        """A series without a model is about the service, and every role sees it."""
        return not model or self.roles.for_model(model) >= Role.PREDICT

    def _collect_all(self) -> Iterator[Metric]:
        folder = os.environ.get(FOLDER)
        yield from _collect_workers(folder) if folder else self.services.metrics.registry.collect()
        try:
            with self.services.database.read() as connection:
                stored = [_job_counts(connection), *alert_gauges(connection)]
        except Unavailable:
            stored = []
        yield GaugeMetricFamily("classifyd_database_up", "1 if the database is up.", bool(stored))
        yield from stored


def _job_counts(connection: Connection) -> Metric:
    query = select(jobs.c.state, func.count()).where(jobs.c.state.in_(UNFINISHED))
    counts = dict(connection.execute(query.group_by(jobs.c.state)).all())
    gauge = GaugeMetricFamily("classifyd_jobs", "Jobs of all replicas.", labels=["state"])
    for state in UNFINISHED:
        gauge.add_metric([state], counts.get(state, 0))
    return gauge


def _collect_workers(folder: str) -> Iterator[Metric]:
    """Sum the workers' metrics. A dead worker's counters stay, but its gauges are removed."""
    for path in Path(folder).glob("gauge_livesum_*.db"):
        if not psutil.pid_exists(int(path.stem.rpartition("_")[2])):
            path.unlink(missing_ok=True)
    yield from multiprocess.MultiProcessCollector(None, folder).collect()  # type: ignore[no-untyped-call]
