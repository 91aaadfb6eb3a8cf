"""A version's report, and a model's versions."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from app.api.callers import caller_of
from app.api.parameters import Loaded, Name, NewestFirst, Selector
from app.api.services import Service
from app.console.pages import CONSOLE, page
from app.errors import NotFound
from app.registry.state import PRODUCTION
from app.roles import Role
from app.storage.pages import Window

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


@router.get("")
def show_model(request: Request, services: Service, predictor: Loaded) -> Response:
    from app.console.charts import gallery

    version = services.registry.versions.get(predictor.model, str(predictor.version))
    return page(
        request,
        "model",
        version=version,
        model=services.registry.models.state(predictor.model).describe(),
        performance=gallery.performance(version.metrics),
        workings=gallery.workings(version, predictor, request.query_params),
    )


@router.get("/versions")
def show_versions(
    name: Name, request: Request, services: Service, window: NewestFirst, version: Selector = None
) -> Response:
    registry, moves = services.registry, None
    with suppress(NotFound):  # nothing was ever promoted
        moves = registry.aliases.history(name, PRODUCTION, Window(20))
    reads_data = caller_of(request.scope).role >= Role.TRAIN
    return page(
        request,
        "versions",
        version=registry.versions.get(name, version),
        model=registry.models.state(name).describe(),
        versions=registry.versions.page(name, window),
        moves=moves.items if moves else [],
        datasets=registry.datasets.page(Window()).items if reads_data else [],
    )
