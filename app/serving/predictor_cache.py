"""Resolve a model name and version selector to a loaded predictor."""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress

from anyio import to_thread
from cachetools import LRUCache

from app.core.errors import NotFound, Unavailable
from app.registry.models import ModelState
from app.registry.registry import Registry
from app.serving.predictor import Predictor
from app.settings import Settings
from app.storage.offload import in_storage_thread

# Changes must reach every replica within a second, and loading takes most of that time.
REFRESH_SECONDS = 0.25
STALE_SECONDS = 3


class PredictorCache:
    """Caches model states and loaded versions, so a warm request needs no database or storage.

    Version numbers are never reused, so a loaded version cannot go stale. Only the mapping from
    selectors to versions can, and `refresh` updates it.
    """

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry = registry
        self._settings = settings
        self._states: dict[str, ModelState] = {}
        # A version that is larger than the whole budget counts as filling it, and is held alone.
        budget = settings.model_cache_bytes
        self._loaded = LRUCache[tuple[str, int], Predictor](budget, lambda p: min(p.nbytes, budget))
        self._loading: dict[tuple[str, int], Future[Predictor]] = {}
        self._cache_lock = threading.Lock()
        # Held while a state is read and stored, so that an older state never replaces a newer one.
        self._state_lock = threading.Lock()
        self._last_refresh = time.monotonic()

    @property
    def database_reachable(self) -> bool:
        """Whether the database responded recently. A live query would hang if the database hung."""
        return time.monotonic() - self._last_refresh < STALE_SECONDS

    @property
    def any_loaded(self) -> bool:
        return bool(self._loaded)

    async def get(self, name: str, selector: str | None) -> Predictor:
        """Return the version that the selector names, whether or not it has a canary."""
        state = self._states.get(name)
        loaded = self._peek(name, state.find(selector)) if state else None
        return loaded or await in_storage_thread(self.load)(name, selector)

    async def route(self, name: str, selector: str | None, routing_key: bytes | None) -> Predictor:
        """Return the version that answers one prediction, which may be a canary."""
        state = self._states.get(name)
        if state is None or state.find(selector) is None:
            state = await to_thread.run_sync(self._reload_state, name)
            state.resolve(selector)
        try:
            return await self.get(name, state.route(selector, routing_key))
        except NotFound:
            # The version was deleted after it was chosen. The miss has reloaded the state.
            return await self.route(name, selector, routing_key)

    def warm(self, name: str, selector: str | None) -> Predictor | None:
        """A shortcut for `route`, if the predictor is in memory and the model has no canary."""
        state = self._states.get(name)
        return self._peek(name, state.find(selector)) if state and not state.canaries else None

    def known_state(self, name: str) -> ModelState | None:
        """The state of a model that has been asked for and still exists, without any I/O."""
        return self._states.get(name)

    def refresh(self) -> None:
        """Reload the models that changed in the registry. During an outage, keep the cached
        ones."""
        with suppress(Unavailable):
            revisions = self._registry.models.revisions()
            self._last_refresh = time.monotonic()
            with self._state_lock:
                known = list(self._states.values())
            for state in known:
                if state.revision != revisions.get(state.name):
                    self._reload_state(state.name)

    def load(self, name: str, selector: str | None) -> Predictor:
        """Like `get`, for a thread. It always asks the database what the selector names."""
        version = self._reload_state(name).resolve(selector)
        try:
            return self._load_once(name, version)
        except NotFound:
            # The version was deleted after it was resolved, so resolve the selector again.
            return self.load(name, selector)

    def _peek(self, name: str, version: int | None) -> Predictor | None:
        with self._cache_lock:
            return self._loaded.get((name, version)) if version else None

    def _load_once(self, name: str, version: int) -> Predictor:
        """Requests that miss together share one load, and its error if storage is down."""
        key, own = (name, version), Future[Predictor]()
        with self._cache_lock:
            if loaded := self._loaded.get(key):
                return loaded
            loading = self._loading.setdefault(key, own)
        if loading is own:
            try:
                own.set_result(self._build(name, version))
            except BaseException as error:
                own.set_exception(error)
            with self._cache_lock:
                del self._loading[key]
                self._loaded[key] = own.result()  # After a failure this raises, and keeps nothing.
        return loading.result()

    def _build(self, name: str, version: int) -> Predictor:
        artifact = self._registry.artifacts.load(self._registry.versions.locate(name, str(version)))
        is_weighted = artifact.report.is_weighted
        return Predictor(name, version, artifact.pipeline, self._settings, is_weighted=is_weighted)

    def _reload_state(self, name: str) -> ModelState:
        with self._state_lock:
            state = self._registry.models.state(name)
            if state.versions:
                self._states[name] = state
            else:
                self._states.pop(name, None)
            with self._cache_lock:
                for model, version in list(self._loaded):
                    if model == name and version not in state.versions:
                        del self._loaded[model, version]
        return state
