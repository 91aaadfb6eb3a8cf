"""A version's report."""

from fastapi import APIRouter, Request, Response

from app.api.dependencies import PredictorDep
from app.api.services import ServicesDep
from app.console.pages import CONSOLE, page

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
