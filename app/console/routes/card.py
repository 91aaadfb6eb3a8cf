"""The model card. It is a route of the API, and is here because it draws the console's charts."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from app.api.auth.keys import caller_of
from app.api.http.problems import problem_responses
from app.api.services import ServicesDep
from app.console.dependencies import ShownPredictor, ShownVersion
from app.core.errors import NotFound
from app.storage.offload import in_storage_thread

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

router = APIRouter(
    prefix="/models/{name}", tags=["Models and versions"], responses=problem_responses(NotFound)
)


@router.get("/card", response_class=HTMLResponse)
@in_storage_thread
def get_card(
    request: Request, services: ServicesDep, shown: ShownVersion, predictor: ShownPredictor
) -> HTMLResponse:
    """One self-contained page about a version, to print or to keep with an approval.

    It has the purpose, data, method, shapes, metrics, fairness, warnings, live performance and
    history. A key with the role `predict` gets it without the shapes and the live performance.
    """
    from app.console.card import write_card

    text = write_card(services, shown, predictor, caller_of(request.scope).role)
    disposition = f'inline; filename="{shown.model}-v{shown.version}-card.html"'
    return HTMLResponse(text, headers=HEADERS | {"Content-Disposition": disposition})
