"""The shared objects that routes use, and their start-up and shutdown."""

import threading
from contextlib import ExitStack
from typing import Annotated

from fastapi import Depends, Request

from app.api.connection import stop_requests
from app.api.metrics import Metrics
from app.jobs.periodic import Periodic
from app.serving.allocator import share_one_heap
from app.serving.backlog import Backlog
from app.serving.predictors import REFRESH_SECONDS, Predictors
from app.settings import Settings
from app.tasks.backend import Backend
from app.tasks.worker import working


class Services:
    def __init__(self, settings: Settings, metrics: Metrics, stack: ExitStack) -> None:
        """Starts the background threads, which stop when `stack` closes."""
        share_one_heap()
        backend = Backend(settings)
        stack.callback(backend.close)
        self.settings = settings
        self.database = backend.database
        self.blobs = backend.blobs
        self.registry = backend.registry
        self.queue = backend.queue
        self.predictors = Predictors(backend.registry, settings)
        self.metrics = metrics
        self.backlog = Backlog(settings, metrics.queued_predictions.set)
        stack.callback(self.backlog.close)
        self.stopping = stack.enter_context(stop_requests())
        self.wake_workers = stack.enter_context(working(backend))
        stack.enter_context(Periodic("refresher", REFRESH_SECONDS, self.predictors.refresh))


class Lifecycle:
    """Starts the services once: at start-up, or at the first request if a client skips that."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self._services: Services | None = None
        self._stack = ExitStack()
        self._lock = threading.Lock()

    def start(self) -> Services:
        if services := self._services:
            return services
        with self._lock:
            if self._services is None:
                self._services = Services(self.settings, self.metrics, self._stack)
            return self._services

    def stop(self) -> None:
        with self._lock:
            self._stack.close()
            self._services = None


async def services_of(request: Request) -> Services:
    lifecycle: Lifecycle = request.app.state.lifecycle
    return lifecycle.start()


Service = Annotated[Services, Depends(services_of)]
