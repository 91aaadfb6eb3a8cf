"""The KServe v1 and v2 protocols. Their own specifications describe them, not `/openapi.json`."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from app.api.dependencies import ModelName, PredictorDep, RoutedPredictorDep, Selector, routing_key
from app.api.prediction import respond
from app.api.routes.health import check_readiness
from app.api.services import ServicesDep
from app.core.errors import Invalid
from app.registry.models import NAME
from app.serving.predictor import Predictor
from app.serving.protocols import v1, v2
from app.storage.pagination import Paging

Json = dict[str, Any]

MAX_LISTED = 10_000

router = APIRouter(include_in_schema=False)


async def _selector(request: Request, version: Selector = None) -> str | None:
    if (in_path := request.path_params.get("selector")) and not re.fullmatch(NAME, in_path):
        raise Invalid("invalid_request", "The version must be a number, an alias or `latest`.")
    if in_path and version not in (None, in_path):
        raise Invalid("invalid_request", "The path and `?version=` differ. Name the version once.")
    return in_path or version


PathSelector = Annotated[str | None, Depends(_selector)]


async def _predictor(services: ServicesDep, name: ModelName, selector: PathSelector) -> Predictor:
    return await services.predictors.get(name, selector)


VersionedPredictorDep = Annotated[Predictor, Depends(_predictor)]


@router.get("/v1/models")
def v1_list_models(services: ServicesDep) -> Json:
    page = services.registry.models.page(Paging(MAX_LISTED))
    return {"models": [model.name for model in page.items]}


@router.post("/v1/models/{name}:predict")
async def v1_predict(
    request: Request, services: ServicesDep, predictor: RoutedPredictorDep
) -> Response:
    return await respond(v1.predict, request, services, predictor)


@router.get("/v1/models/{name}")
async def v1_model_ready(predictor: PredictorDep) -> Json:
    return {"name": predictor.model, "ready": True}


@router.get("/v2")
async def v2_server(request: Request) -> Json:
    app = request.app
    return {"name": app.title, "version": app.version, "extensions": ["binary_tensor_data"]}


@router.get("/v2/health/live")
async def v2_live() -> Json:
    return {"live": True}


@router.get("/v2/health/ready", dependencies=[Depends(check_readiness)])
async def v2_ready() -> Json:
    return {"ready": True}


@router.get("/v2/models/{name}")
@router.get("/v2/models/{name}/versions/{selector}")
async def v2_model(predictor: VersionedPredictorDep) -> Json:
    return v2.metadata(predictor)


@router.get("/v2/models/{name}/ready")
@router.get("/v2/models/{name}/versions/{selector}/ready")
async def v2_model_ready(predictor: VersionedPredictorDep) -> Json:
    return {"name": predictor.model, "ready": True}


@router.post("/v2/models/{name}/infer")
@router.post("/v2/models/{name}/versions/{selector}/infer")
async def v2_infer(
    request: Request, services: ServicesDep, name: ModelName, selector: PathSelector
) -> Response:
    predictor = await services.predictors.route(name, selector, routing_key(request))
    return await respond(v2.infer, request, services, predictor)
