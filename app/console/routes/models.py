"""A version's report, and a model's versions."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from app.api.auth.keys import caller_of
from app.api.dependencies import ModelName, PageNewestFirst, PredictorDep, Selector
from app.api.services import ServicesDep
from app.console.pages import CONSOLE, page
from app.errors import NotFound
from app.registry.models import PRODUCTION
from app.roles import Role
from app.storage.pagination import Paging

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


@router.get("")
def show_model(request: Request, services: ServicesDep, predictor: PredictorDep) -> Response:
    from app.console.charts import gallery

    version = services.registry.versions.get(predictor.model, str(predictor.version))
    return page(
        request,
        "model",
        version=version,
        model=services.registry.models.state(predictor.model).describe(),
        performance=gallery.performance_charts(version.metrics),
        workings=gallery.model_charts(version, predictor, request.query_params),
    )


@router.get("/versions")
def show_versions(
    name: ModelName,
    request: Request,
    services: ServicesDep,
    paging: PageNewestFirst,
    version: Selector = None,
) -> Response:
    registry, moves = services.registry, None
    with suppress(NotFound):  # nothing was ever promoted
        moves = registry.aliases.history(name, PRODUCTION, Paging(20))
    reads_data = caller_of(request.scope).role >= Role.TRAIN
    return page(
        request,
        "versions",
        version=registry.versions.get(name, version),
        model=registry.models.state(name).describe(),
        versions=registry.versions.page(name, paging),
        moves=moves.items if moves else [],
        datasets=registry.datasets.page(Paging()).items if reads_data else [],
    )
