"""The path and query parameters that several routes share."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request
from pydantic import AfterValidator

from app.api.services import ServicesDep
from app.registry.models import LATEST, NAME
from app.serving.predictor import Predictor
from app.storage.pagination import Paging

API = "/api/v1"
KSERVE = ("/v1/", "/v2/")
MAX_VERSION = 2**53
ROUTING_KEY = b"x-routing-key"
ROUTING_KEY_PARAMETER = {
    "name": "X-Routing-Key",
    "in": "header",
    "description": "Under a canary, requests with equal keys get the same version.",
    "schema": {"type": "string"},
}


def _check_alias(alias: str) -> str:
    if alias.isdecimal() or alias == LATEST:
        raise ValueError("An alias cannot be a number or `latest`, which already name versions")
    return alias


ModelName = Annotated[
    str,
    Path(
        pattern=NAME,
        description="The model's name: lower-case letters, digits, `-` and `_`.",
        openapi_examples={"demo": {"value": "demo"}},
    ),
]
AliasName = Annotated[
    str,
    Path(
        pattern=NAME,
        description="Any name but a number or `latest`. `production` chooses the serving version.",
        openapi_examples={"production": {"value": "production"}},
    ),
    AfterValidator(_check_alias),
]
Selector = Annotated[
    str | None,
    Query(
        pattern=NAME,
        description="A number, an alias or `latest`. Default: `production`, else the newest.",
    ),
]
PageSize = Annotated[int, Query(ge=1, le=1000)]
CURSOR = "The `next` of the previous page."


async def _paging_by_name(
    limit: PageSize = 100,
    cursor: Annotated[str | None, Query(pattern=NAME, description=CURSOR)] = None,
) -> Paging:
    return Paging(limit, cursor)


async def _paging_by_number(
    limit: PageSize = 100,
    cursor: Annotated[str | None, Query(pattern="^[0-9]{1,18}$", description=CURSOR)] = None,
) -> Paging:
    return Paging(limit, cursor)


async def _predictor(services: ServicesDep, name: ModelName, version: Selector = None) -> Predictor:
    return await services.predictors.get(name, version)


def routing_key(request: Request) -> bytes | None:
    """Read as the fast path reads it, so that both choose the same version."""
    headers: dict[bytes, bytes] = dict(request.scope["headers"])
    return headers.get(ROUTING_KEY)


async def _routed_predictor(
    request: Request, services: ServicesDep, name: ModelName, version: Selector = None
) -> Predictor:
    return await services.predictors.route(name, version, routing_key(request))


PageByName = Annotated[Paging, Depends(_paging_by_name)]
PageNewestFirst = Annotated[Paging, Depends(_paging_by_number)]
PredictorDep = Annotated[Predictor, Depends(_predictor)]
RoutedPredictorDep = Annotated[Predictor, Depends(_routed_predictor)]
"""For routes that predict, where an alias's canary may answer."""
