"""The list of models, at the service's root."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from app.api.callers import caller_of
from app.api.login_page import is_browser
from app.api.parameters import ByName
from app.api.problems import Unauthorized
from app.api.services import Services, services_of
from app.console.pages import page
from app.roles import Role
from app.storage.pages import Window

router = APIRouter()


@router.get("/")
async def get_root(request: Request, window: ByName) -> Response:
    """KServe v1 has its liveness probe here, so the route is open and the page checks the role."""
    if not is_browser(request):
        return JSONResponse({"status": "alive"}, headers={"Vary": "Accept"})
    if caller_of(request.scope).role < Role.PREDICT:
        raise Unauthorized("key_required", "Log in to see the models.")
    return await to_thread.run_sync(_home, request, await services_of(request), window)


def _home(request: Request, services: Services, window: Window) -> Response:
    models, versions = services.registry.models.page(window), services.registry.versions
    # A list runs from the newest back, so the serving version is the first after this cursor.
    lines = [versions.page(m.name, Window(1, str(m.serving + 1))) for m in models.items]
    serving = [version for line in lines for version in line.items]
    return page(request, "home", serving=serving, next=models.next)
