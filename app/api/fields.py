"""`?fields=version,metrics.accuracy`: only the named parts of a long answer."""

from collections.abc import Sequence
from typing import Annotated, Any

import orjson
from fastapi import Query, Response

from app.core.notices import Notice
from app.core.values import listed

FieldsQuery = Annotated[
    str | None,
    Query(
        max_length=2_000,
        description="Answer with only these fields, such as `version,metrics.accuracy`.",
    ),
]


def json_response(text: str, fields: str | None, status: int = 200) -> Response:
    """A field that the answer lacks gets a warning. It is no error, since the work is done."""
    paths = [path.strip().split(".") for path in (fields or "").split(",") if path.strip()]
    if not paths:
        return Response(text, status, media_type="application/json")
    document, unknown = orjson.loads(text), list[str]()
    selected = _select(document, paths, "", unknown)
    if unknown:
        message = (
            f"`fields` names {listed(dict.fromkeys(unknown))}, which the answer lacks. It has "
            f"{listed(document, 40)}."
        )
        warning = Notice(code="unknown_field", message=message).model_dump()
        selected["warnings"] = [*(selected.get("warnings") or ()), warning]
    return Response(orjson.dumps(selected), status, media_type="application/json")


def _select(value: Any, paths: Sequence[Sequence[str]], within: str, unknown: list[str]) -> Any:
    """A path goes through each item of a list, and ends at a null."""
    if value is None or not all(paths):
        return value
    if isinstance(value, list):
        return [_select(item, paths, within, unknown) for item in value]
    selected = {}
    for key in dict.fromkeys(path[0] for path in paths):
        if isinstance(value, dict) and key in value:
            rest = [path[1:] for path in paths if path[0] == key]
            selected[key] = _select(value[key], rest, f"{within}{key}.", unknown)
        else:
            unknown.append(within + key)
    return selected
