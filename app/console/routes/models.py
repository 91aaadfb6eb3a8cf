"""A version's report."""

from fastapi import APIRouter, Request, Response

from app.api.auth.keys import caller_of
from app.api.services import ServicesDep
from app.config.roles import Role
from app.console.dependencies import ShownPredictor, ShownVersion
from app.console.features import leading
from app.console.model_page import model_page
from app.console.pages import CONSOLE
from app.console.scorecard import find_scorecard
from app.console.training_choices import given_settings, left_out

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


@router.get("")
def show_model(
    request: Request, services: ServicesDep, version: ShownVersion, predictor: ShownPredictor
) -> Response:
    from app.console.charts import gallery

    role, workings = caller_of(request.scope).role, gallery.validation_charts(version)
    scorecard = None
    if role >= Role.TRAIN:  # These draw the parameters.
        workings = gallery.model_charts(version, predictor, request.query_params) + workings
        scorecard = find_scorecard(predictor.pipeline)
    schema = predictor.schema_for(role)
    return model_page(
        request,
        services,
        "model",
        version,
        schema=schema,
        given=given_settings(version),
        left_out=left_out(version, schema),
        features=leading(version, predictor.pipeline),
        performance=gallery.performance_charts(version.metrics),
        workings=workings,
        scorecard=scorecard,
    )
