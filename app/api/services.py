"""The running service, as routes see it."""

import threading
from contextlib import ExitStack
from typing import Annotated

from fastapi import Depends, Request

from app.jobs.periodic import Periodic
from app.serving.predictors import REFRESH_SECONDS, Predictors
from app.settings import Settings
from app.tasks.backend import Backend
from app.tasks.worker import working


class Services:
    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        """Starts the background threads, which stop when `stack` closes."""
        backend = Backend(settings)
        stack.callback(backend.close)
        self.settings = settings
        self.database = backend.database
        self.blobs = backend.blobs
        self.registry = backend.registry
        self.queue = backend.queue
        self.predictors = Predictors(backend.registry, settings)
        self.wake_workers = stack.enter_context(working(backend))
        stack.enter_context(Periodic("refresher", REFRESH_SECONDS, self.predictors.refresh))


class Lifecycle:
    """Starts the services once: at start-up, or at the first request if a client skips that."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._services: Services | None = None
        self._stack = ExitStack()
        self._lock = threading.Lock()

    def start(self) -> Services:
        with self._lock:
            if self._services is None:
                self._services = Services(self._settings, self._stack)
            return self._services

    def stop(self) -> None:
        with self._lock:
            self._stack.close()
            self._services = None


async def services_of(request: Request) -> Services:
    lifecycle: Lifecycle = request.app.state.lifecycle
    return lifecycle.start()


Service = Annotated[Services, Depends(services_of)]
