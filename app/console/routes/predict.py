"""Trying a version on one row. A trial is not traffic, so the metrics do not count it."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from pydantic import ValidationError

from app.api.auth.keys import caller_of
from app.api.auth.login_page import uses_https
from app.api.dependencies import API
from app.api.http import bodies
from app.api.http.problems import Problem
from app.api.services import ServicesDep
from app.console.dependencies import ShownPredictor, ShownVersion
from app.console.model_page import model_page
from app.console.pages import CONSOLE
from app.console.row_form import curl_command, form_fields, request_body
from app.core.errors import Invalid
from app.serving.predictor import Predictor
from app.serving.protocols import native
from app.serving.protocols.call import Call
from app.serving.schemas import PredictResponse

MAX_FIELDS = 1000

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


async def _typed(request: Request, services: ServicesDep) -> dict[str, str]:
    form = (await bodies.read(request, services.settings)).decode(errors="replace")
    try:
        return dict(parse_qsl(form, keep_blank_values=True, max_num_fields=MAX_FIELDS))
    except ValueError:
        raise Invalid("invalid_request", f"The form has over {MAX_FIELDS:,} fields.") from None


@router.api_route("/predict", methods=["GET", "POST"])
def try_model(
    request: Request,
    services: ServicesDep,
    version: ShownVersion,
    predictor: ShownPredictor,
    typed: Annotated[dict[str, str], Depends(_typed)],
) -> Response:
    from app.console.charts.contributions import contributions

    role, fields = caller_of(request.scope).role, form_fields(version, predictor.pipeline, typed)
    body = request_body(predictor, fields, role)
    answer = problem = why = None
    try:
        answer = _answer(Call(predictor, body, role))
    except Invalid as error:
        problem = Problem.of(error)
    if answer and answer.contributions:
        why = contributions(answer.contributions[0], answer.classes)
    return model_page(
        request,
        services,
        "try",
        version,
        problem.status if problem else 200,
        schema=predictor.schema_for(role),
        has_reasons=predictor.pipeline.estimator.has_contributions,
        fields=fields,
        answer=answer,
        problem=problem,
        why=why,
        command=curl_command(_address(request, predictor), body, services.settings.has_credentials),
    )


def _answer(call: Call) -> PredictResponse:
    try:
        return PredictResponse.model_validate_json(native.predict(call).body)
    except ValidationError:
        detail = "The row lies so far from the training data that its contributions overflow."
        raise Invalid("invalid_rows", detail) from None


def _address(request: Request, predictor: Predictor) -> str:
    site = f"http{'s' * uses_https(request)}://{request.headers.get('host', 'localhost')}"
    path = f"{request.scope.get('root_path', '')}{API}/models/{predictor.model}/predict"
    return f"{site}{path}?version={predictor.version}"
