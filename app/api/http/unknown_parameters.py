"""Query parameters that a route does not have, which FastAPI would ignore in silence.

Ignoring one is safe only if the request changes nothing, and the name is no attempt at a real one.
"""

from collections.abc import Collection
from difflib import get_close_matches

from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from fastapi.routing import RouteContext
from starlette.datastructures import QueryParams
from starlette.types import Scope

from app.api.dependencies import API, KSERVE
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed, quoted
from app.serving.schemas import PredictRequest

WARNING_HEADER = "X-Warning"
# Together these keep the headers within the 4 KB that proxies allow by default.
MAX_REPORTED = 5
MAX_NAME_LENGTH = 40

_PREDICTION_ROUTES = frozenset({"predict", "project", "v1_predict", "v2_infer", "try_model"})
"""These are POSTs only because they have a body."""
_SYNONYMS = {"v": "version", "alias": "version"}


def check_parameters(route: RouteContext, scope: Scope) -> list[Notice]:
    """Raise if a parameter cannot safely be ignored, and return a warning for any other."""
    if route.methods is None:  # Static files
        return []
    query, declared = QueryParams(scope["query_string"]), get_flat_params(route.dependant)
    fields = {field.alias: field for field in declared if isinstance(field.field_info, Query)}
    known, unknown = sorted(fields), [name for name in query if name not in fields]
    for name in fields:
        if len(set(query.getlist(name))) > 1 and not isinstance(fields[name].default, tuple):
            detail = f"The query parameter {quoted(name)} has several values. Give it once."
            raise Invalid.at(["query", name], "invalid_request", detail)
    takes, predicts = (
        f"This route takes {listed(known) or 'none'}.",
        route.name in _PREDICTION_ROUTES,
    )
    for name in unknown:
        if hint := _find_hint(name[:MAX_NAME_LENGTH].lower(), known, predicts):
            raise _refusal(name, hint)
        if scope["method"] not in ("GET", "HEAD") and not predicts:
            raise _refusal(name, f"Nothing was changed. {takes}")
    if not f"{route.path}/".startswith((API, *KSERVE, "/health/")):
        return []  # A page does not declare all of its parameters.
    return [
        Notice(
            code="unknown_parameter",
            message=f"The unknown query parameter {quoted(name, MAX_NAME_LENGTH)} was ignored. "
            + takes,
        )
        for name in unknown[:MAX_REPORTED]
    ]


def _find_hint(name: str, known: Collection[str], predicts: bool) -> str | None:
    """What the caller probably meant by an unknown name, if anything."""
    if nearest := get_close_matches(_SYNONYMS.get(name, name), known, n=1):
        return f"Did you mean {quoted(nearest[0])}?"
    if predicts and (nearest := get_close_matches(name, PredictRequest.model_fields, 1, 0.85)):
        return f"Send {quoted(nearest[0])} in the body."
    return None


def _refusal(name: str, remedy: str) -> Invalid:
    detail = f"The query parameter {quoted(name, MAX_NAME_LENGTH)} is unknown. {remedy}"
    return Invalid.at(["query", name], "unknown_parameter", detail)


def warning_header(warning: Notice) -> tuple[bytes, bytes]:
    """`quoted` has escaped the control characters; this escapes whatever else is not ASCII."""
    text = f"{warning.code}: {warning.message}"
    return WARNING_HEADER.lower().encode(), text.encode("ascii", "backslashreplace")


def request_warnings(scope: Scope) -> list[Notice]:
    """The warnings that the middleware found, for a route to put in its response body."""
    warnings: list[Notice] = scope.get("warnings", [])
    return warnings
