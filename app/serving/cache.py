"""A thread-safe LRU cache with a size limit in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar


class HasSize(Protocol):
    @property
    def nbytes(self) -> int: ...


Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item", bound=HasSize)


class LruCache(Generic[Key, Item]):
    """Evicts the least recently used items. The newest is kept even if it exceeds the limit."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._items: OrderedDict[Key, Item] = OrderedDict()
        self._loading: dict[Key, Future[Item]] = {}
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._items)

    def peek(self, key: Key) -> Item | None:
        """Return the item and mark it as recently used, or return None without loading it."""
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def get(self, key: Key, load: Callable[[], Item]) -> Item:
        """Return the item, loading it on a miss. Concurrent misses share one load and its error."""
        future: Future[Item] = Future()
        with self._lock:
            if (item := self.peek(key)) is not None:
                return item
            loading = self._loading.setdefault(key, future)
        if loading is future:
            try:
                future.set_result(self._add(key, load()))
            except BaseException as error:
                future.set_exception(error)
            with self._lock:
                del self._loading[key]
        return loading.result()

    def drop(self, unwanted: Callable[[Key], bool]) -> None:
        with self._lock:
            for key in list(filter(unwanted, self._items)):
                del self._items[key]

    def _add(self, key: Key, item: Item) -> Item:
        with self._lock:
            total_bytes = item.nbytes + sum(other.nbytes for other in self._items.values())
            while total_bytes > self._max_bytes and self._items:
                total_bytes -= self._items.popitem(last=False)[1].nbytes
            self._items[key] = item
        return item
