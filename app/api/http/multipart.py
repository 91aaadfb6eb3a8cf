"""Multipart bodies, whose file streams to the data folder as it arrives."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

from anyio import to_thread
from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from app.api.http.bodies import is_multipart, spool, stream
from app.api.services import Services
from app.config.limits import MB
from app.core.errors import Invalid

MAX_FIELDS = 1_000
MAX_TEXT_BYTES = 4 * MB


class MultipartBody:
    """The multipart parser's callbacks. The part `file` goes to disk; the others are text fields.

    Starlette's own form would spool to the system's temporary folder, which may be memory, and
    would accept a body that stops in the middle of the file.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.filename: str | None = None
        self.fields: list[tuple[str, io.BytesIO]] = []
        self.complete = False
        self._sink = file
        self._headers = bytearray()
        self._text_bytes = 0

    def header(self, data: bytes, start: int, end: int) -> None:
        self._count_text(end - start)
        self._headers += data[start:end]

    def header_end(self) -> None:
        self._headers += b"\n"

    def begin(self) -> None:
        name, filename = _disposition(bytes(self._headers))
        self._headers.clear()
        if name == "file" and filename is not None:
            if self.filename is not None:
                raise form_error("It has two files. Send one at a time.")
            self.filename, self._sink = filename, self.file
        elif len(self.fields) < MAX_FIELDS:
            self.fields.append((name, field := io.BytesIO()))
            self._sink = field
        else:
            raise form_error(f"It has over {MAX_FIELDS:,} fields. Send lists inside `spec`.")

    def data(self, data: bytes, start: int, end: int) -> None:
        if self._sink is not self.file:
            self._count_text(end - start)
        self._sink.write(memoryview(data)[start:end])

    def end(self) -> None:
        self.complete = True

    def _count_text(self, size: int) -> None:
        self._text_bytes += size
        if self._text_bytes > MAX_TEXT_BYTES:
            raise form_error(
                f"Its text is over {MAX_TEXT_BYTES:,} bytes. A file goes in the field `file`, "
                "with a file name."
            )


def _disposition(headers: bytes) -> tuple[str, str | None]:
    """Return a part's name and file name. Each line is a header's name and value, with no colon."""
    wanted = b"content-disposition"
    found = (line for line in headers.split(b"\n") if line.lower().startswith(wanted))
    _, options = parse_options_header(next(found, wanted)[len(wanted) :])
    if b"name" not in options:
        raise form_error("One of its parts has no name.")
    name, filename = options[b"name"], options.get(b"filename")
    decoded = None if filename is None else filename.replace(b"\0", b"").decode(errors="replace")
    return name.decode(errors="replace"), decoded


def form_error(reason: str) -> Invalid:
    return Invalid("invalid_request", f"The form cannot be read. {reason}")


def no_file_error() -> Invalid:
    detail = "The form has no file in the field `file`. With curl, use -F file=@PATH."
    return Invalid.at(["file"], "invalid_request", detail)


@asynccontextmanager
async def read_multipart(request: Request, services: Services) -> AsyncIterator[MultipartBody]:
    with services.blobs.draft() as file:
        parts = MultipartBody(file)
        try:
            parser, held = _parser(request, parts), bytearray()
            async for chunk in stream(request, services.settings, "max_upload_bytes", form=True):
                held += chunk
                if len(held) >= MB:  # Going to a thread costs more than parsing a small chunk.
                    await to_thread.run_sync(parser.write, bytes(held))
                    held.clear()
            await to_thread.run_sync(parser.write, bytes(held))
        except FormParserError as error:
            raise form_error("It is not valid multipart/form-data.") from error
        if not parts.complete:
            raise form_error("It ends early. Send it again.")
        yield parts


def _parser(request: Request, parts: MultipartBody) -> MultipartParser:
    _, options = parse_options_header(request.headers["content-type"])
    if not (boundary := options.get(b"boundary")):
        raise form_error("Its Content-Type has no boundary. Let your client set that header.")
    return MultipartParser(
        boundary,
        {
            "on_header_field": parts.header,
            "on_header_value": parts.header,
            "on_header_end": parts.header_end,
            "on_headers_finished": parts.begin,
            "on_part_data": parts.data,
            "on_end": parts.end,
        },
    )


@asynccontextmanager
async def read_upload(request: Request, services: Services) -> AsyncIterator[IO[bytes]]:
    """Yield the multipart field `file`, or the whole body if it is not multipart."""
    if not is_multipart(request):
        async with spool(request, services, "max_upload_bytes") as body:
            yield body
        return
    async with read_multipart(request, services) as parts:
        if parts.filename is None:
            raise no_file_error()
        yield parts.file
