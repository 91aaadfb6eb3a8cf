import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401 (loads BLAS)
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info

from app.compute import threads
from app.compute.threads import limit_threads, one_blas_thread, run_in_threads

pytestmark = pytest.mark.skipif(
    os.cpu_count() < 2 or not threadpool_info(), reason="needs two cores, and a BLAS with threads"
)


def blas_threads():
    return next(blas["num_threads"] for blas in threadpool_info() if "numpy" in blas["filepath"])


def test_any_thread_borrows_from_the_servers_limit_and_gives_it_back():
    with limit_threads(2), ThreadPoolExecutor(1) as request:
        assert request.submit(list, run_in_threads([blas_threads] * 2)).result() == [1, 1]
        assert blas_threads() == 2


def test_the_last_borrower_restores_what_another_took():
    with limit_threads(2), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        early, late = run_in_threads([blas_threads] * 2), run_in_threads([blas_threads] * 2)
        first.submit(next, early).result()
        second.submit(next, late).result()
        first.submit(list, early).result()
        assert blas_threads() == 1
        second.submit(list, late).result()
        assert blas_threads() == 2


def test_a_blas_that_cannot_be_seen_still_gets_the_configured_threads(monkeypatch):
    """As Apple's Accelerate cannot."""
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    limiter = threads._BlasLimiter()
    limiter._library = ThreadpoolController().select(internal_api="none")
    with limiter.limit_to_one() as count:
        assert count == 3


def test_tasks_may_run_ahead_of_a_slow_one_on_every_core_while_blas_has_one():
    last_ran = threading.Event()
    tasks = [lambda: last_ran.wait(60), *[blas_threads] * 5, last_ran.set]
    with limit_threads(2), one_blas_thread():
        assert list(run_in_threads(tasks, ahead=len(tasks))) == [True, 1, 1, 1, 1, 1, None]
