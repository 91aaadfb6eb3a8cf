"""Each model's own schema, OpenAPI document and docs page."""

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse

from app.api.dependencies import API, ModelName, PredictorDep, Selector
from app.api.http.problems import problem_responses
from app.api.model_openapi import model_document
from app.api.services import ServicesDep
from app.errors import NotFound

STATIC = "/static/swagger"

router = APIRouter(prefix="/models/{name}", tags=["Predict"], responses=problem_responses(NotFound))


@router.get("/schema", response_model=dict[str, object])
def get_row_schema(predictor: PredictorDep) -> JSONResponse:
    """The JSON Schema of one row, with an example of medians and modes."""
    return JSONResponse(predictor.row_schema())


@router.get("/openapi.json", response_model=dict[str, object])
def get_model_openapi(request: Request, predictor: PredictorDep) -> JSONResponse:
    """An OpenAPI document for this version alone, from which to generate a typed client."""
    return JSONResponse(model_document(predictor, request.scope.get("root_path", "")))


@router.get("/docs", response_class=HTMLResponse)
def get_model_docs(
    name: ModelName, request: Request, services: ServicesDep, version: Selector = None
) -> HTMLResponse:
    """A page on which to try this version."""
    number = services.registry.models.state(name).resolve(version)
    root = request.scope.get("root_path", "")
    return get_swagger_ui_html(
        openapi_url=f"{root}{API}/models/{name}/openapi.json?version={number}",
        title=f"{name}, version {number}",
        swagger_js_url=f"{root}{STATIC}/swagger-ui-bundle.js",
        swagger_css_url=f"{root}{STATIC}/swagger-ui.css",
        swagger_favicon_url=f"{root}{STATIC}/favicon.png",
        swagger_ui_parameters=request.app.swagger_ui_parameters,
    )
