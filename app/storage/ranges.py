"""Stored bytes as a file that fetches only what is read from it."""

import io
from collections.abc import Callable


class Ranges(io.RawIOBase):
    """`read` returns the fetched buffer without copying, so Arrow can use it directly."""

    def __init__(self, size: int, fetch: Callable[[slice], memoryview]) -> None:
        self._size, self._fetch = size, fetch
        self._position = 0

    @classmethod
    def over(cls, content: memoryview) -> "Ranges":
        return cls(len(content), content.__getitem__)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> memoryview:
        start = self._position
        self._position = self._size if size < 0 else min(start + size, self._size)
        if start >= self._position:
            return memoryview(b"")
        return self._fetch(slice(start, self._position))
