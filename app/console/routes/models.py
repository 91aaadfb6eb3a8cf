"""A version's report."""

from fastapi import APIRouter, Request, Response

from app.api.dependencies import PredictorDep
from app.api.services import ServicesDep
from app.console.features import leading
from app.console.pages import CONSOLE, page
from app.console.training_choices import given_settings, left_out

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
        schema=predictor.pipeline.schema,
        given=given_settings(version),
        left_out=left_out(version, predictor.pipeline.schema),
        features=leading(version, predictor.pipeline),
        performance=gallery.performance_charts(version.metrics),
        workings=gallery.model_charts(version, predictor, request.query_params),
    )
