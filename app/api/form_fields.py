"""Converting a form's text fields to JSON. `spec` may hold any of them, as a JSON object."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import orjson
from pydantic import BaseModel

from app.errors import Invalid
from app.values import listed, quoted


def as_json(fields: Iterable[tuple[str, bytes]], shape: type[BaseModel]) -> bytes:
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
