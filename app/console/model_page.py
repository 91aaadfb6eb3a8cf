"""A page about one model, with what its frame shows."""

from fastapi import Request, Response

from app.api.auth.job_access import list_visible_jobs
from app.api.auth.keys import caller_of
from app.api.routes.connections import DatabaseConnection, list_connections
from app.api.services import Services
from app.config.roles import Role
from app.console.pages import page
from app.jobs.job import UNFINISHED, Job
from app.registry.versions import Version
from app.storage.pagination import Paging

MOST_RUNNING = 3


def model_page(
    request: Request,
    services: Services,
    template: str,
    version: Version,
    status: int = 200,
    **values: object,
) -> Response:
    frame = {
        "version": version,
        "model": services.registry.models.state(version.model).describe(),
        "running": running_jobs(request, services, version.model),
        "connections": connections(request, services),
    }
    return page(request, template, status, **frame | values)


def running_jobs(request: Request, services: Services, model: str | None = None) -> list[Job]:
    """Unfinished jobs, which a page shows so that a reload does not hide them."""
    caller, paging = caller_of(request.scope), Paging(MOST_RUNNING)
    pages = (list_visible_jobs(services, caller, paging, one, model) for one in UNFINISHED[::-1])
    return [job for found in pages for job in found.items][:MOST_RUNNING]


def connections(request: Request, services: Services) -> list[DatabaseConnection]:
    may_query = caller_of(request.scope).role >= Role.TRAIN
    return list(list_connections(services).items) if may_query else []
