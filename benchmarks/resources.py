"""The memory and CPU time that some processes take, and the traffic on loopback meanwhile."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import psutil

EVERY_SECONDS = 0.05


class ResourceMonitor:
    """`peak` sums resident sets, children's included, so shared pages count once a process."""

    def __init__(self, pids: Sequence[int]) -> None:
        self.peak = self.sent = 0
        self._roots = list(map(psutil.Process, pids))
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def _watch(self) -> None:
        before = _loopback_bytes()
        while not self._over.wait(EVERY_SECONDS):
            with suppress(psutil.NoSuchProcess):
                processes = [
                    p for root in self._roots for p in (root, *root.children(recursive=True))
                ]
                self.peak = max(self.peak, sum(each.memory_info().rss for each in processes))
        self.sent = _loopback_bytes() - before


def cpu_seconds(pid: int) -> float:
    """Return the CPU time so far of a process and its descendants, living or ended."""
    root = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent
