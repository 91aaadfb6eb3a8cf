"""The whole product as an ASGI application: `uvicorn app.main:app`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from app.api.dependencies import API
from app.api.http.application import Application
from app.api.http.error_handlers import HANDLERS
from app.api.http.problems import Unauthorized, problem_responses
from app.api.http.uvicorn_internals import ConnectionState, configure_server, stop_with_parent
from app.api.routes import health
from app.api.services import Lifecycle
from app.core.errors import Forbidden, Invalid, Unavailable
from app.core.logs import configure_logs
from app.settings import Settings

DESCRIPTION = """
Post a labelled table, get a stored, versioned classifier; post rows, get validated predictions.

To begin, run **Train** with one of its examples. The model then has a page of its own, with its
features' names and an example row, at `/api/v1/models/{name}/docs`.
"""


def create_app(settings: Settings) -> FastAPI:
    """Build the application. It uses neither disk nor network until it is started."""
    app = Application(
        title="classifyd",
        version=version("classifyd"),
        description=DESCRIPTION,
        lifespan=_lifespan,
        exception_handlers=HANDLERS,
        redirect_slashes=False,
        openapi_url=None,
        telemetry={"tracing": False, "logs": False},  # These would export URLs and error messages.
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.lifecycle = Lifecycle(settings)
    # A probe must not wait for the other routes, which list these again in their place.
    app.include_router(health.router, include_in_schema=False)
    app.defer_routes(_include_routes)
    return app


def _include_routes(app: FastAPI) -> None:
    from fastapi.staticfiles import StaticFiles

    from app.api.routes import docs, kserve, login, metrics, model_docs
    from app.api.routes.catalogue import ROUTERS
    from app.console import pages
    from app.console.routes import PAGES, card

    common_errors = problem_responses(Unauthorized, Forbidden, Invalid, Unavailable)
    for router in [*ROUTERS, card.router]:
        app.include_router(router, prefix=API, responses=common_errors)
    for routes in (health, metrics, kserve, login, docs):
        app.include_router(routes.router)
    app.mount(model_docs.STATIC, StaticFiles(packages=[("fastapi_offline", "static")]), "static")
    for router in PAGES:
        app.include_router(router, include_in_schema=False)
    app.mount(pages.STATIC, pages.Assets(packages=[("app.console", "static")]), "static")
    app.state.problem_page = pages.problem_page


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[dict[str, ConnectionState]]:
    lifecycle: Lifecycle = app.state.lifecycle
    configure_logs(lifecycle.settings.log_level)
    # These two find the server by its signal handlers, which starting the services replaces.
    configure_server(lifecycle.settings)
    stop_with_parent()
    try:
        lifecycle.start()
        yield {"connections": ConnectionState(lifecycle.settings)}
    finally:
        lifecycle.stop()


app = create_app(Settings())
