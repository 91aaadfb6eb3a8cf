"""A form's text fields as a typed value. `spec` may hold any of them, as a JSON object."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import orjson
from pydantic import BaseModel

from app.errors import Invalid
from app.values import listed, quoted


def as_json(fields: Iterable[tuple[str, bytes]], shape: type[BaseModel]) -> bytes:
    """An empty field, which is how a page sends one that was not filled in, counts as absent."""
    given = defaultdict(list)
    for name, content in fields:
        if content:
            given[name].append(_decoded(name, content))
    spec = _parsed("spec", _single("spec", given.pop("spec", ["{}"])))
    if not isinstance(spec, dict):
        raise _bad("spec", 'must be a JSON object, such as {"params": {"k": 3}}')
    for name, texts in given.items():
        if name not in (kinds := _kinds(shape)):
            raise _bad(name, f"is unknown. The fields are {listed(['file', 'spec', *kinds], 40)}")
        value = _value(name, texts, kinds[name])
        if spec.setdefault(name, value) != value:
            raise _bad(name, "has another value inside `spec`. Give it once")
    try:
        return orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise _bad("spec", "is nested too deeply") from None


@cache
def _kinds(shape: type[BaseModel]) -> dict[str, set[str | None]]:
    """The JSON types that each field takes."""
    properties = shape.model_json_schema()["properties"]
    return {
        name: {choice.get("type") for choice in schema.get("anyOf", [schema])}
        for name, schema in properties.items()
    }


def _value(name: str, texts: Sequence[str], kinds: set[str | None]) -> Any:
    """Text as it is; a list as repeated fields or with commas; anything else as JSON."""
    if "array" in kinds and len(texts) > 1:
        return list(texts)
    text = _single(name, texts)
    if "array" in kinds and not text.lstrip().startswith(("[", "{")):
        return [item.strip() for item in text.split(",")]
    return text if "string" in kinds else _parsed(name, text)


def _single(name: str, texts: Sequence[str]) -> str:
    if len(texts) > 1:
        raise _bad(name, "is given twice. Give it once")
    return texts[0]


def _decoded(name: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise _bad(name, "is not UTF-8 text") from None


def _parsed(name: str, text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise _bad(name, f"takes JSON, and {quoted(text)} is none: {error}") from None


def _bad(name: str, fault: str) -> Invalid:
    return Invalid.at([name], "invalid_request", f"The field {quoted(name)} {fault}.")
