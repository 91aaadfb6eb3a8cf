"""A model's Schedule tab."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from app.api.dependencies import PageNewestFirst
from app.api.services import ServicesDep
from app.console.dependencies import ShownVersion
from app.console.model_page import model_page
from app.console.pages import CONSOLE
from app.core.errors import NotFound
from app.storage.offload import in_storage_thread

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


@router.get("/schedule")
@in_storage_thread
def show_schedule(
    request: Request, services: ServicesDep, version: ShownVersion, paging: PageNewestFirst
) -> Response:
    schedule, runs = None, services.schedules.runs(version.model, paging)
    with suppress(NotFound):
        schedule = services.schedules.get(version.model)
    return model_page(request, services, "schedule", version, schedule=schedule, runs=runs)
