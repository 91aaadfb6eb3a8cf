"""Letting one thread use the memory that another has freed."""

import ctypes
import platform

M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Before threads start. Otherwise glibc gives each a heap that keeps its greatest size, and
    versions, which any thread may load, come to take about twice what their cache allows."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
