"""Each model's own schema, OpenAPI document and docs page."""

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse

from app.api.model_openapi import model_document
from app.api.parameters import API, Loaded, Name, Selector
from app.api.problems import problems
from app.api.services import Service
from app.errors import NotFound

STATIC = "/static/swagger"

router = APIRouter(prefix="/models/{name}", tags=["Predict"], responses=problems(NotFound))


@router.get("/schema", response_model=dict[str, object])
def get_row_schema(predictor: Loaded) -> JSONResponse:
    """The JSON Schema of one row, with an example of medians and modes."""
    return JSONResponse(predictor.row_schema())


@router.get("/openapi.json", response_model=dict[str, object])
def get_model_openapi(request: Request, predictor: Loaded) -> JSONResponse:
    """An OpenAPI document for this version alone, from which to generate a typed client."""
    return JSONResponse(model_document(predictor, request.scope.get("root_path", "")))


@router.get("/docs", response_class=HTMLResponse)
def get_model_docs(
    name: Name, request: Request, services: Service, version: Selector = None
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
