"""Loaded things, within a budget of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar


class Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...


Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item", bound=Weighed)


class Cache(Generic[Key, Item]):
    """Evicts the least recently used. The newest item stays even if it alone is too large."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._items: OrderedDict[Key, Item] = OrderedDict()
        self._loading: dict[Key, Future[Item]] = {}
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._items)

    def peek(self, key: Key) -> Item | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def get(self, key: Key, load: Callable[[], Item]) -> Item:
        """Callers who miss together share one load, and its failure."""
        mine: Future[Item] = Future()
        with self._lock:
            if (item := self.peek(key)) is not None:
                return item
            loading = self._loading.setdefault(key, mine)
        if loading is mine:
            try:
                mine.set_result(self._add(key, load()))
            except BaseException as error:
                mine.set_exception(error)
            with self._lock:
                del self._loading[key]
        return loading.result()

    def drop(self, unwanted: Callable[[Key], bool]) -> None:
        with self._lock:
            for key in list(filter(unwanted, self._items)):
                del self._items[key]

    def _add(self, key: Key, item: Item) -> Item:
        with self._lock:
            held = item.nbytes + sum(other.nbytes for other in self._items.values())
            while held > self._max_bytes and self._items:
                held -= self._items.popitem(last=False)[1].nbytes
            self._items[key] = item
        return item
