import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from app.serving.cache import LruCache


def weighing(nbytes):
    return lambda: SimpleNamespace(nbytes=nbytes)


def test_the_least_recently_used_item_makes_room():
    cache = LruCache(max_bytes=10)
    for key in "abac":
        cache.get(key, weighing(5))
    assert [key for key in "abc" if cache.peek(key)] == ["a", "c"]


def test_an_item_larger_than_the_budget_is_held_alone():
    cache = LruCache(max_bytes=10)
    cache.get("small", weighing(1))
    cache.get("huge", weighing(99))
    assert [key for key in ("small", "huge") if cache.peek(key)] == ["huge"]


def test_callers_who_miss_together_share_one_load():
    cache, together = LruCache(max_bytes=10), threading.Barrier(4)

    def load():
        threading.Event().wait(0.05)
        return SimpleNamespace(nbytes=1)

    def get(_):
        together.wait()
        return cache.get("a", load)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(get, range(4))
    assert all(other is first for other in others)


def test_a_failed_load_is_not_remembered():
    cache = LruCache(max_bytes=10)
    with pytest.raises(ZeroDivisionError):
        cache.get("a", lambda: 1 / 0)
    assert cache.get("a", weighing(1)).nbytes == 1
