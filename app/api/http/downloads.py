"""Streaming a stored file as a download."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from typing import IO
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from app.storage.disk import chunks


def download(
    source: AbstractContextManager[IO[bytes]], size: int, media_type: str, filename: str
) -> StreamingResponse:
    def content() -> Iterator[bytes]:
        with source as file:
            yield from chunks(file)

    rest = content()
    # Open the file before the headers are sent, so that a failure can still get an error status.
    first = next(rest, b"")
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f'attachment; filename="{quote(filename)}"',
    }
    return StreamingResponse(chain([first], rest), headers=headers, media_type=media_type)
