"""A template as a response.

Templates and charts are imported where they are first used, here and in the routes, so that a
server that only predicts never loads them.
"""

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from app.api.auth.keys import GUEST
from app.api.auth.login_page import takes_keys
from app.api.dependencies import API
from app.api.http.problems import Problem

CONSOLE = "/console"
STATIC = "/static/console"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Assets(StaticFiles):
    """A browser checks these before each use, so it never mixes the modules of two releases."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def page(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    from app.console.templating import TEMPLATES

    root, caller = request.scope.get("root_path", ""), request.scope.get("caller", GUEST)
    text = TEMPLATES.get_template(f"{template}.html").render(
        root=root,
        console=root + CONSOLE,
        api=root + API,
        static=root + STATIC,
        role=caller.role,
        subject=caller.actor if caller.has_token else None,
        has_keys=takes_keys(request),
        **values,
    )
    return HTMLResponse(text, status, HEADERS)


def problem_page(request: Request, problem: Problem) -> HTMLResponse:
    return page(request, "problem", problem.status, problem=problem)
