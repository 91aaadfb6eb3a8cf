"""How many threads a computation may use."""

import os

from app.compute import cgroup
from app.settings import Settings


def thread_count(settings: Settings) -> int:
    """A CPU quota is rounded down, since one throttled thread stalls those that wait for it."""
    cores, quota = _cores(), cgroup.cpu_quota()
    return settings.threads or max(1, cores if quota is None else min(cores, quota))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
