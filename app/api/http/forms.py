"""Upload forms: a table's file, and text fields that are validated as a Pydantic model."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import IO, Any, Generic, TypeVar
from urllib.parse import parse_qsl

import orjson
from anyio import to_thread
from fastapi import Request
from pydantic import BaseModel

from app.api.http import bodies
from app.api.http.multipart import MAX_FIELDS, no_file_error, read_multipart
from app.api.services import Services
from app.config.limits import MB
from app.core.errors import Invalid, validate_json
from app.core.values import listed, quoted
from app.tables.files.formats.detection import detect_format
from app.tables.files.options import ReadOptions

Shape = TypeVar("Shape", bound=ReadOptions)

# Decompressing takes time in proportion to the file, so a larger one is checked by its job.
SCREENED_AT_ONCE_BYTES = 8 * MB
MAX_FILENAME = 255


@dataclass(frozen=True)
class UploadForm(Generic[Shape]):
    fields: Shape
    text: str
    """The fields as JSON."""
    file: IO[bytes] | None = None
    filename: str = ""

    def require_file(self) -> IO[bytes]:
        if self.file is None:
            raise no_file_error()
        return self.file


@asynccontextmanager
async def read_upload_form(
    request: Request, services: Services, shape: type[Shape]
) -> AsyncIterator[UploadForm[Shape]]:
    """Read an upload form. A small file of an unreadable format is refused before it is stored."""
    if not bodies.is_multipart(request):
        yield UploadForm(*_validate(await _read_fields_only(request, services, shape), shape))
        return
    async with read_multipart(request, services) as parts:
        given = [(name, content.getvalue()) for name, content in parts.fields]
        if any(name == "file" and content for name, content in given):
            raise no_file_error()
        fields, text = await to_thread.run_sync(_validate, given, shape)
        size = parts.file.seek(0, os.SEEK_END)
        if not (parts.filename or size):
            yield UploadForm(fields, text)
            return
        # Under `like`, the file's encoding may be a version's, which only the job looks up.
        if size <= SCREENED_AT_ONCE_BYTES and dict(fields).get("like") is None:
            await to_thread.run_sync(detect_format, parts.file, fields.encoding, services.settings)
        yield UploadForm(fields, text, parts.file, (parts.filename or "")[:MAX_FILENAME])


async def _read_fields_only(
    request: Request, services: Services, shape: type[Shape]
) -> list[tuple[str, bytes]]:
    """Read a form that names a dataset or location and has no file: URL-encoded, or JSON."""
    if not {"dataset", "location"} & shape.model_fields.keys():
        raise no_file_error()
    body = await bodies.read(request, services.settings)
    if body.lstrip().startswith(b"{"):
        return [("spec", body)]
    try:
        pairs = parse_qsl(body.decode(), max_num_fields=MAX_FIELDS)
    except ValueError:
        raise no_file_error() from None
    return [(name, text.encode()) for name, text in pairs]


def _validate(given: Sequence[tuple[str, bytes]], shape: type[Shape]) -> tuple[Shape, str]:
    text = fields_to_json(given, shape)
    return validate_json(shape, text), text.decode()


def form_openapi(shape: type[ReadOptions], *shown: str, required: Sequence[str]) -> dict[str, Any]:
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


def fields_to_json(fields: Iterable[tuple[str, bytes]], shape: type[BaseModel]) -> bytes:
    """Empty fields are left out, since a browser sends one for each input left blank."""
    given = defaultdict(list)
    for name, content in fields:
        if content:
            given[name].append(_decode(name, content))
    spec = _parse_json("spec", _single("spec", given.pop("spec", ["{}"])))
    if not isinstance(spec, dict):
        raise _field_error("spec", 'must be a JSON object, such as {"params": {"k": 3}}')
    for name, texts in given.items():
        if name not in (types := _json_types(shape)):
            raise _field_error(
                name, f"is unknown. The fields are {listed(['file', 'spec', *types], 40)}"
            )
        value = _parse_field(name, texts, types[name])
        if spec.setdefault(name, value) != value:
            raise _field_error(name, "has another value inside `spec`. Give it once")
    try:
        return orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise _field_error("spec", "is nested too deeply") from None


@cache
def _json_types(shape: type[BaseModel]) -> dict[str, set[str | None]]:
    """The JSON types that each field takes."""
    properties = shape.model_json_schema()["properties"]
    return {
        name: {choice.get("type") for choice in schema.get("anyOf", [schema])}
        for name, schema in properties.items()
    }


def _parse_field(name: str, texts: Sequence[str], types: set[str | None]) -> Any:
    """Parse one field. A list may be repeated or comma-separated; other non-text is JSON."""
    if "array" in types and len(texts) > 1:
        return list(texts)
    text = _single(name, texts)
    if "array" in types and not text.lstrip().startswith(("[", "{")):
        return [item.strip() for item in text.split(",")]
    return text if "string" in types else _parse_json(name, text)


def _single(name: str, texts: Sequence[str]) -> str:
    if len(texts) > 1:
        raise _field_error(name, "is given twice. Give it once")
    return texts[0]


def _decode(name: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise _field_error(name, "is not UTF-8 text") from None


def _parse_json(name: str, text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise _field_error(
            name, f"takes JSON, and {quoted(text)} is not valid JSON: {error}"
        ) from None


def _field_error(name: str, problem: str) -> Invalid:
    return Invalid.at([name], "invalid_request", f"The field {quoted(name)} {problem}.")
