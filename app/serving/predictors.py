"""From a name and a selector to a loaded version."""

import threading
import time
from contextlib import suppress

from anyio import to_thread

from app.errors import NotFound, Unavailable
from app.registry.registry import Registry
from app.registry.state import ModelState
from app.serving.cache import Cache
from app.serving.predictor import Predictor
from app.settings import Settings

# A change must be served everywhere within a second, of which loading the version needs most.
REFRESH_SECONDS = 0.25
OUT_OF_TOUCH_SECONDS = 3


class Predictors:
    """Remembers where names point, so that a warm request touches neither database nor storage.

    Version numbers are never reused, so a loaded version cannot go stale; only the pointers can,
    and `refresh` renews them.
    """

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry = registry
        self._settings = settings
        self._states: dict[str, ModelState] = {}
        self._loaded: Cache[tuple[str, int], Predictor] = Cache(settings.model_cache_bytes)
        # Held from reading a state to storing it, so that an older one never replaces a newer.
        self._reading = threading.Lock()
        self._refreshed = time.monotonic()

    @property
    def in_touch(self) -> bool:
        """Whether the database answered lately. Asking it now would hang whenever it does."""
        return time.monotonic() - self._refreshed < OUT_OF_TOUCH_SECONDS

    @property
    def any_loaded(self) -> bool:
        return bool(self._loaded)

    async def get(self, name: str, selector: str | None) -> Predictor:
        return self.warm(name, selector) or await to_thread.run_sync(self._load, name, selector)

    def warm(self, name: str, selector: str | None) -> Predictor | None:
        state = self._states.get(name)
        version = state.find(selector) if state else None
        return self._loaded.peek((name, version)) if version else None

    def refresh(self) -> None:
        """Catch up with the registry. In an outage, what is known stays in service."""
        with suppress(Unavailable):
            revisions = self._registry.models.revisions()
            self._refreshed = time.monotonic()
            with self._reading:
                known = list(self._states.values())
            for state in known:
                if state.revision != revisions.get(state.name):
                    self._reread(state.name)

    def _load(self, name: str, selector: str | None) -> Predictor:
        version = self._reread(name).resolve(selector)
        try:
            return self._loaded.get((name, version), lambda: self._build(name, version))
        except NotFound:
            # Deleted since it was resolved: the selector may now mean another version.
            return self._load(name, selector)

    def _build(self, name: str, version: int) -> Predictor:
        artifact = self._registry.artifacts.load(self._registry.versions.locate(name, str(version)))
        return Predictor(name, version, artifact.pipeline, self._settings)

    def _reread(self, name: str) -> ModelState:
        with self._reading:
            state = self._registry.models.state(name)
            if state.versions:
                self._states[name] = state
            else:
                self._states.pop(name, None)
            self._loaded.drop(lambda key: key[0] == name and key[1] not in state.versions)
        return state
