"""Request bodies, read as bytes within their size limits, whatever their Content-Type."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, TypeVar

from anyio import to_thread
from fastapi import Depends, Request
from pydantic import BaseModel

from app.api.http.error_handlers import has_route
from app.api.services import Services, ServicesDep
from app.config.limits import Limit, Limits
from app.core.errors import Invalid, validate_json
from app.tables.request_data import dataset_ids

Body = TypeVar("Body", bound=BaseModel)

# Parsing holds the GIL and so stalls predictions. A larger body is validated by its job instead.
CHECKED_AT_ONCE_BYTES = 256 << 10
# A request that names a dataset has no rows, only lists of columns, so it fits in this size.
SEARCHED_BYTES = 8 << 20
_STORED_DATA = re.compile(
    rb'"data"\s*:\s*\{\s*(?:"log"\s*:\s*(?:null|\{[^{}]*\})\s*,\s*)?'
    rb'"datasets?"\s*:\s*("\w{1,64}"|\[[\w\s",]*\])'
)
_DATASET_ID = re.compile(rb"\w+")

REMEDIES: dict[Limit, str] = {
    "max_predict_bytes": "Send less at a time.",
    "max_inline_bytes": "Send fewer rows or columns, or raise the limit.",
    "max_upload_bytes": "Send a smaller file, or raise the limit.",
}


def is_multipart(request: Request) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower() == "multipart/form-data"


async def stream(
    request: Request, limits: Limits, limit: Limit, *, form: bool = False
) -> AsyncGenerator[bytes]:
    """The body in chunks. Checks its declared length before reading, and its size while reading.

    A multipart body is refused unless the route expects a `form`. The first chunk decides, since
    JSON is accepted under any Content-Type.
    """
    may_be_stray_form = not form and is_multipart(request)
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and not may_be_stray_form:
        limits.enforce(limit, int(declared), "The body has {} bytes", REMEDIES[limit])
    size = 0
    async for chunk in request.stream():
        if may_be_stray_form and not size and chunk.lstrip().startswith(b"-"):
            raise _not_a_form_route(request)
        size += len(chunk)
        limits.enforce(limit, size, "The body has at least {} bytes", REMEDIES[limit])
        yield chunk


def _not_a_form_route(request: Request) -> Invalid:
    file_route = f"{request.scope['path']}/file"
    if has_route(request, "POST", file_route):
        remedy = f"Send a file to POST {file_route}."
    else:
        remedy = "With curl, use -d in place of -F."
    return Invalid("invalid_request", f"This route takes JSON, not multipart/form-data. {remedy}")


async def read(request: Request, limits: Limits) -> bytes:
    """Read a whole body into memory. The size limit for predictions applies to any such body."""
    return b"".join([chunk async for chunk in stream(request, limits, "max_predict_bytes")])


async def parse(request: Request, limits: Limits, shape: type[Body]) -> Body:
    return validate_json(shape, await read(request, limits))


async def refuse_body(request: Request, services: ServicesDep) -> None:
    """A dependency for deletions, where a body such as `{"version": 2}` would limit nothing."""
    if (await read(request, services.settings)).strip() not in (b"", b"{}", b"null"):
        detail = "This route takes no body, so nothing was deleted. Its path names what it deletes."
        raise Invalid("invalid_request", detail)


NO_BODY = [Depends(refuse_body)]


@asynccontextmanager
async def spool(request: Request, services: Services, limit: Limit) -> AsyncIterator[IO[bytes]]:
    """Write the body to a temporary file, and yield the file positioned at its end."""
    with services.blobs.scratch() as file:
        async for chunk in stream(request, services.settings, limit):
            await to_thread.run_sync(file.write, chunk)
        yield file


def find_dataset_ids(body: IO[bytes], shape: type[BaseModel]) -> list[str]:
    """Return the ids of the datasets that a spooled body names. Validates a small body."""
    size = body.tell()
    body.seek(0)
    if size > CHECKED_AT_ONCE_BYTES:
        found = _STORED_DATA.search(body.read(SEARCHED_BYTES))
        return [each.decode() for each in _DATASET_ID.findall(found[1])] if found else []
    return dataset_ids(dict(validate_json(shape, body.read()))["data"])
