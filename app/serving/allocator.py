"""Configure glibc's allocator so that threads reuse each other's freed memory."""

import ctypes
import platform

M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Limit glibc to one malloc arena. Call this before any thread starts.

    Otherwise each thread gets an arena that stays at its peak size. Any thread may load a model, so
    the model cache would use about twice its budget.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
