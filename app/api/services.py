"""The shared objects that routes use, and their start-up and shutdown."""

import threading
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from app.api.auth.logouts import Logouts
from app.api.http.uvicorn_internals import watch_stop_signals
from app.api.metrics import ServiceMetrics
from app.core.errors import Unavailable
from app.jobs.periodic import Periodic
from app.monitoring.alert_checks import checking_alerts
from app.monitoring.count_writer import CountWriter
from app.monitoring.log.writer import LogWriter
from app.monitoring.monitor import Monitor
from app.monitoring.traffic import TrafficBuffer
from app.monitoring.webhooks import Webhooks
from app.serving.batching import RequestBatcher
from app.serving.memory import share_one_heap
from app.serving.predictor_cache import REFRESH_SECONDS, PredictorCache
from app.serving.scheduling import PredictionPool
from app.settings import Settings
from app.tasks.backend import Backend
from app.tasks.schedule.store import Schedules
from app.tasks.worker import run_workers

if TYPE_CHECKING:
    from app.api.auth.tokens import TokenVerifier


class Services:
    def __init__(self, settings: Settings, metrics: ServiceMetrics, stack: ExitStack) -> None:
        """Starts the background threads, which stop when `stack` closes."""
        share_one_heap()
        backend = Backend(settings)
        stack.callback(backend.close)
        self.settings = settings
        self.database = backend.database
        self.blobs = backend.blobs
        self.registry = backend.registry
        self.queue = backend.queue
        self.log = backend.log
        self.schedules = Schedules(backend)
        self.schedules.apply_approval_setting()
        self.webhooks = Webhooks(backend.database, settings.webhook_prefixes)
        self.predictors = PredictorCache(backend.registry, settings)
        self.metrics = metrics
        self.batcher = RequestBatcher()
        self.prediction_pool = PredictionPool(settings, metrics.queued_predictions.set)
        stack.callback(self.prediction_pool.close)
        self.shutdown = stack.enter_context(watch_stop_signals())
        self.workers = stack.enter_context(run_workers(backend, self.shutdown.stopping))
        self.logouts = Logouts(backend.database)
        self._refresh()
        stack.enter_context(Periodic("refresher", REFRESH_SECONDS, self._refresh))
        self.monitor = Monitor(
            backend.database,
            backend.log,
            backend.registry,
            lambda name, version: self.predictors.load(name, str(version)).pipeline,
        )
        stack.enter_context(checking_alerts(backend.database, self.log, self.monitor, settings))
        buffer_bytes = settings.monitoring_buffer_bytes
        self.counter = CountWriter(backend.database, buffer_bytes)
        self.traffic = TrafficBuffer(self.counter, buffer_bytes)
        stack.enter_context(self.traffic.running())
        # The log stops first, since the counts record what it has dropped.
        stall_seconds = settings.database_timeout_seconds
        self.log_writer = LogWriter(self.log, buffer_bytes, stall_seconds, self.counter)
        stack.enter_context(self.log_writer.running())

    def flush_traffic(self) -> None:
        """Store the rows that this process has served, so that the monitor includes them."""
        self.traffic.drain()
        with suppress(Unavailable):  # A full disk can still be read.
            self.counter.flush()
            self.log_writer.flush()

    def _refresh(self) -> None:
        """Learn what the other replicas have changed."""
        if self.settings.api_keys:
            self.logouts.refresh()
        self.predictors.refresh()


class Lifecycle:
    """Starts the services once: at start-up, or at the first request if a client skips that."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = ServiceMetrics()
        self.tokens = _token_verifier(settings) if settings.oidc_issuer else None
        self._services: Services | None = None
        self._stack = ExitStack()
        self._lock = threading.Lock()

    def start(self) -> Services:
        if services := self._services:
            return services
        with self._lock:
            if self._services is None:
                self._services = Services(self.settings, self.metrics, self._stack)
                if self.tokens:
                    self._stack.enter_context(self.tokens.refreshing())
            return self._services

    def stop(self) -> None:
        with self._lock:
            self._stack.close()
            self._services = None


def _token_verifier(settings: Settings) -> "TokenVerifier":
    from app.api.auth.tokens import TokenVerifier

    return TokenVerifier(settings)


async def get_services(request: Request) -> Services:
    lifecycle: Lifecycle = request.app.state.lifecycle
    return lifecycle.start()


ServicesDep = Annotated[Services, Depends(get_services)]
