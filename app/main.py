"""The whole product as an ASGI application: `uvicorn app.main:app`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from app.api.access import Access
from app.api.failures import HANDLERS
from app.api.openapi import with_bodies
from app.api.parameters import API
from app.api.prefix import Prefix
from app.api.problems import Forbidden, problems
from app.api.routes import aliases, contracts, health, jobs, models, predictions, training, transfer
from app.api.services import Lifecycle
from app.errors import Invalid, Unavailable
from app.settings import Settings

DESCRIPTION = """
Post a labelled table, get a stored, versioned classifier; post rows, get validated predictions.

To begin, run **Train** with one of its examples. The model then has a page of its own, with its
features' names and an example row, at `/api/v1/models/{name}/docs`.
"""


def create_app(settings: Settings) -> FastAPI:
    """Touches neither disk nor network until it is started."""
    app = FastAPIOffline(
        title="classifyd",
        version=version("classifyd"),
        description=DESCRIPTION,
        lifespan=_lifespan,
        exception_handlers=HANDLERS,
        redirect_slashes=False,
        redoc_url=None,
        static_url=contracts.STATIC,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.lifecycle = Lifecycle(settings)
    app.add_middleware(Access, settings=settings)
    if settings.root_path:
        app.add_middleware(Prefix, prefix=settings.root_path)
    anywhere = problems(Forbidden, Invalid, Unavailable)
    for routes in (training, predictions, contracts, models, aliases, transfer, jobs):
        app.include_router(routes.router, prefix=API, responses=anywhere)
    app.include_router(health.router)
    stock_document = app.openapi
    app.openapi = cache(lambda: with_bodies(stock_document()))  # type: ignore[method-assign]
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    try:
        app.state.lifecycle.start()
        yield
    finally:
        app.state.lifecycle.stop()


app = create_app(Settings())
