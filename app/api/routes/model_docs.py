"""Each model's own schema, OpenAPI document and docs page."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse

from app.api.auth.keys import caller_of
from app.api.dependencies import API, ModelName, PredictorDep, Selector
from app.api.http.problems import problem_responses
from app.api.model_openapi import MAX_LISTED_COLUMNS, model_document, row_schema
from app.api.services import ServicesDep
from app.core.errors import NotFound

STATIC = "/static/swagger"

Abridged = Annotated[
    bool, Query(description=f"Do not list the columns if there are over {MAX_LISTED_COLUMNS}.")
]

router = APIRouter(prefix="/models/{name}", tags=["Predict"], responses=problem_responses(NotFound))


@router.get("/schema", response_model=dict[str, object])
def get_row_schema(request: Request, predictor: PredictorDep) -> JSONResponse:
    """The JSON Schema of one row, with an example of medians and modes."""
    return JSONResponse(row_schema(predictor.schema_for(caller_of(request.scope).role)))


@router.get("/openapi.json", response_model=dict[str, object])
def get_model_openapi(
    request: Request, predictor: PredictorDep, abridged: Abridged = False
) -> JSONResponse:
    """An OpenAPI document for this version alone, from which to generate a typed client."""
    role, root = caller_of(request.scope).role, request.scope.get("root_path", "")
    return JSONResponse(model_document(predictor, role, root, abridged))


@router.get("/docs", response_class=HTMLResponse)
def get_model_docs(
    name: ModelName, request: Request, services: ServicesDep, version: Selector = None
) -> HTMLResponse:
    """A page on which to try this version."""
    number = services.registry.models.state(name).resolve(version)
    root = request.scope.get("root_path", "")
    return get_swagger_ui_html(
        openapi_url=f"{root}{API}/models/{name}/openapi.json?version={number}&abridged=true",
        title=f"{name}, version {number}",
        swagger_js_url=f"{root}{STATIC}/swagger-ui-bundle.js",
        swagger_css_url=f"{root}{STATIC}/swagger-ui.css",
        swagger_favicon_url=f"{root}{STATIC}/favicon.png",
        swagger_ui_parameters=request.app.swagger_ui_parameters,
    )
