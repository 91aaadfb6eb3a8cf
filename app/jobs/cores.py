"""How many threads a computation may use. Libraries see the host's cores, not a container's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from app.settings import Settings

CGROUP = Path("/sys/fs/cgroup")
# A container's quota and period, in microseconds, under cgroups v2 and v1.
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def thread_count(settings: Settings, cgroup: Path = CGROUP) -> int:
    """A CPU quota is rounded down, since one throttled thread stalls those that wait for it."""
    return settings.threads or max(1, min([_cores(), *_quotas(cgroup)]))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _quotas(cgroup: Path) -> Iterator[int]:
    for names in QUOTA_FILES:
        with suppress(OSError):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdecimal():  # "max" and -1 mean that there is no quota.
                yield int(quota) // int(period)
