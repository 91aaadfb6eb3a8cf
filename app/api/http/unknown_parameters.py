"""Warnings about query parameters that a route does not have, which FastAPI ignores in silence."""

from collections.abc import Sequence
from difflib import get_close_matches

from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from fastapi.routing import RouteContext
from starlette.datastructures import QueryParams
from starlette.types import Scope

from app.api.dependencies import API, KSERVE
from app.notices import Notice
from app.values import listed, quoted

WARNING_HEADER = "X-Warning"
# Together these keep the headers within the 4 KB that proxies allow by default.
MAX_REPORTED = 5
MAX_NAME_LENGTH = 40


def unknown_parameters(route: RouteContext, query: bytes) -> list[Notice]:
    """Pages and static files are not checked, since they do not declare their parameters."""
    if not f"{route.path}/".startswith((API, *KSERVE, "/health/")):
        return []
    declared = get_flat_params(route.dependant)
    known = sorted({field.alias for field in declared if isinstance(field.field_info, Query)})
    unknown = [name for name in QueryParams(query) if name not in known]
    return [_warning(name, known) for name in unknown[:MAX_REPORTED]]


def _warning(name: str, known: Sequence[str]) -> Notice:
    if nearest := get_close_matches(name.lower(), known, n=1):
        hint = f"Did you mean {quoted(nearest[0])}?"
    else:
        hint = f"This route takes {listed(known) or 'none'}."
    message = f"The unknown query parameter {quoted(name, MAX_NAME_LENGTH)} was ignored. {hint}"
    return Notice(code="unknown_parameter", message=message)


def warning_header(warning: Notice) -> tuple[bytes, bytes]:
    """`quoted` has escaped the control characters; this escapes whatever else is not ASCII."""
    text = f"{warning.code}: {warning.message}"
    return WARNING_HEADER.lower().encode(), text.encode("ascii", "backslashreplace")


def request_warnings(scope: Scope) -> list[Notice]:
    """The warnings that the middleware found, for a route to put in its response body."""
    warnings: list[Notice] = scope.get("warnings", [])
    return warnings
