"""Routes that list, show and delete models and versions."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from app.api.auth.keys import caller_of
from app.api.auth.version_access import get_visible_version
from app.api.dependencies import MAX_VERSION, ModelName, PageByName, PageNewestFirst
from app.api.fields import FieldsQuery, json_response
from app.api.http import bodies
from app.api.http.problems import problem_responses
from app.api.services import ServicesDep
from app.core.errors import Conflict, NotFound
from app.monitoring.log.lookup import require_uncited
from app.registry.models import NAME, Model
from app.registry.versions import Version, VersionSummary
from app.storage.offload import in_storage_thread
from app.storage.pagination import Page

router = APIRouter(prefix="/models", tags=["Models and versions"])


@router.get("")
def list_models(services: ServicesDep, paging: PageByName) -> Page[Model]:
    """The models, by name."""
    return services.registry.models.page(paging)


@router.get("/{name}", responses=problem_responses(NotFound))
def get_model(name: ModelName, services: ServicesDep) -> Model:
    """A model's serving version and its aliases."""
    return services.registry.models.state(name).describe()


@router.delete(
    "/{name}", dependencies=bodies.NO_BODY, status_code=204, responses=problem_responses(NotFound)
)
def delete_model(name: ModelName, services: ServicesDep) -> None:
    """Delete every version and alias, and fail the model's unfinished jobs.

    The version numbers are not used again.
    """
    services.registry.models.delete(name, services.queue.failing_jobs_if_deleted(name))
    services.predictors.refresh()


@router.get("/{name}/versions", responses=problem_responses(NotFound))
def list_versions(
    name: ModelName, services: ServicesDep, paging: PageNewestFirst
) -> Page[VersionSummary]:
    """A model's versions, newest first."""
    return services.registry.versions.page(name, paging)


@router.get(
    "/{name}/versions/{version}", response_model=Version, responses=problem_responses(NotFound)
)
@in_storage_thread
def get_version(
    name: ModelName,
    version: Annotated[str, Path(pattern=NAME, description="A number, an alias or `latest`.")],
    request: Request,
    services: ServicesDep,
    fields: FieldsQuery = None,
) -> Response:
    """A version's settings, features, metrics and warnings."""
    found = get_visible_version(services, caller_of(request.scope), name, version)
    return json_response(found.model_dump_json(by_alias=True), fields)


@router.delete(
    "/{name}/versions/{version}",
    dependencies=bodies.NO_BODY,
    status_code=204,
    responses=problem_responses(NotFound, Conflict),
)
def delete_version(
    name: ModelName,
    version: Annotated[int, Path(ge=1, le=MAX_VERSION)],
    request: Request,
    services: ServicesDep,
    force: Annotated[bool, Query(description="Even if the log holds its decisions.")] = False,
) -> None:
    """Delete a version to which no alias points. Deleting the last one deletes the model."""
    if not force:
        state = services.registry.models.state(name)
        services.log_writer.flush()
        require_uncited(services.log, state, state.resolve(str(version)))
    transaction = services.queue.failing_jobs_if_deleted(name)
    services.registry.versions.delete(name, version, transaction, caller_of(request.scope).actor)
    services.predictors.refresh()
