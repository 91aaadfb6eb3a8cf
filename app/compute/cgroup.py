"""The CPU and memory that this process's container may use. Libraries see only the host's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MOUNT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_quota() -> int | None:
    """In whole cores, rounded down."""
    found = [*_read("", "cpu.max"), *_read("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota // period for quota, period in found), default=None)


def memory_limit() -> int | None:
    """In bytes. Under cgroups v1, having no limit reads as a number near 2⁶³."""
    found = [*_read("", "memory.max"), *_read("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in found), default=None)


def _read(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that sets a limit and holds this process.

    `controller` is empty for cgroups v2. The limit of an enclosing group applies too.
    """
    own = _own_group(controller)
    for group in (own, *own.parents):
        with suppress(OSError):
            words = " ".join((MOUNT / controller / group / name).read_text() for name in names)
            if all(map(str.isdecimal, words.split())):  # "max" and -1 mean no limit.
                yield list(map(int, words.split()))


def _own_group(controller: str) -> PurePosixPath:
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return PurePosixPath(path.lstrip("/"))
    return PurePosixPath()
