"""The list of models, at the service's root."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from app.api.auth.keys import GUEST, caller_of
from app.api.auth.login_page import is_browser
from app.api.dependencies import PageByName
from app.api.http.problems import Unauthorized
from app.api.services import Services, get_services
from app.config.roles import Role
from app.console.model_page import connections, running_jobs
from app.console.pages import CONSOLE, page
from app.storage.pagination import Paging

router = APIRouter()


@router.get("/")
async def get_root(request: Request, paging: PageByName) -> Response:
    """KServe v1 has its liveness probe here, so the route is open and the page checks the role."""
    if not is_browser(request):
        return JSONResponse({"status": "alive"}, headers={"Vary": "Accept"})
    if (caller := caller_of(request.scope)) is GUEST:
        raise Unauthorized("key_required", "Log in to see the models.")
    caller.role.require(Role.PREDICT, "This page")
    return await to_thread.run_sync(_home, request, await get_services(request), paging)


@router.get(CONSOLE)
@router.get(f"{CONSOLE}/")
@router.get(f"{CONSOLE}/models")
async def open_console(request: Request) -> Response:
    return RedirectResponse(request.scope.get("root_path", "") + "/", 303)


def _home(request: Request, services: Services, paging: Paging) -> Response:
    models, versions = services.registry.models.page(paging), services.registry.versions
    # A list runs from the newest back, so the serving version is the first after this cursor.
    lines = [
        versions.page(m.name, Paging(1, str((m.serving or m.latest) + 1))) for m in models.items
    ]
    serving = [version for line in lines for version in line.items]
    return page(
        request,
        "home",
        serving=serving,
        next=models.next,
        running=running_jobs(request, services),
        connections=connections(request, services),
    )
