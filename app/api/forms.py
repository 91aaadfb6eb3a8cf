"""Requests that upload a table: a file, how to read it, and what to do with it."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any, Generic, TypeVar
from urllib.parse import parse_qsl

from anyio import to_thread
from fastapi import Request

from app.api import bodies
from app.api.form_fields import as_json
from app.api.services import Services
from app.api.uploads import MAX_FIELDS, multipart, no_file
from app.errors import validate_json
from app.limits import MB
from app.tables.files.options import ReadOptions
from app.tables.files.screening import screen

Shape = TypeVar("Shape", bound=ReadOptions)

# Decompressing takes time in proportion to the file, so a larger one is checked by its job.
SCREENED_AT_ONCE_BYTES = 8 * MB
MAX_FILENAME = 255


@dataclass(frozen=True)
class Form(Generic[Shape]):
    fields: Shape
    text: str
    """The fields as JSON."""
    file: IO[bytes] | None = None
    filename: str = ""

    def require_file(self) -> IO[bytes]:
        if self.file is None:
            raise no_file()
        return self.file


@asynccontextmanager
async def table_form(
    request: Request, services: Services, shape: type[Shape]
) -> AsyncIterator[Form[Shape]]:
    """Read an upload form. A small file of an unreadable format is refused before it is stored."""
    if not bodies.is_multipart(request):
        yield Form(*_validate(await _read_fields_only(request, services, shape), shape))
        return
    async with multipart(request, services) as parts:
        given = [(name, content.getvalue()) for name, content in parts.fields]
        if any(name == "file" and content for name, content in given):
            raise no_file()
        fields, text = await to_thread.run_sync(_validate, given, shape)
        size = parts.file.seek(0, os.SEEK_END)
        if not (parts.filename or size):
            yield Form(fields, text)
            return
        if size <= SCREENED_AT_ONCE_BYTES:
            await to_thread.run_sync(screen, parts.file, fields.encoding, services.settings)
        yield Form(fields, text, parts.file, (parts.filename or "")[:MAX_FILENAME])


async def _read_fields_only(
    request: Request, services: Services, shape: type[Shape]
) -> list[tuple[str, bytes]]:
    """Read a form that names a dataset or location and has no file: URL-encoded, or JSON."""
    if not {"dataset", "location"} & shape.model_fields.keys():
        raise no_file()
    body = await bodies.read(request, services.settings)
    if body.lstrip().startswith(b"{"):
        return [("spec", body)]
    try:
        pairs = parse_qsl(body.decode(), max_num_fields=MAX_FIELDS)
    except ValueError:
        raise no_file() from None
    return [(name, text.encode()) for name, text in pairs]


def _validate(given: Sequence[tuple[str, bytes]], shape: type[Shape]) -> tuple[Shape, str]:
    text = as_json(given, shape)
    return validate_json(shape, text), text.decode()


def form_body(shape: type[ReadOptions], *shown: str, required: Sequence[str]) -> dict[str, Any]:
    """Describe a form for `openapi_extra`. Empty defaults stop Swagger UI from sending "string"."""
    known = shape.model_json_schema()["properties"]
    known["spec"] = {"description": "Any other fields of the request, as a JSON object."}
    properties: dict[str, Any] = {"file": {"type": "string", "format": "binary"}}
    for name in [*shown, "spec", *ReadOptions.model_fields]:
        details = {key: known[name][key] for key in ("description", "enum") if key in known[name]}
        default = known[name]["default"] if "enum" in details else ""
        properties[name] = {"type": "string", "default": default, **details}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    content = {"multipart/form-data": {"schema": schema}}
    return {"requestBody": {"required": True, "content": content}}
