"""Routes that list, show and delete models and versions."""

from typing import Annotated

from fastapi import APIRouter, Path

from app.api.parameters import MAX_VERSION, ByName, Name, NewestFirst
from app.api.problems import problems
from app.api.services import Service
from app.errors import Conflict, NotFound
from app.registry.state import NAME, Model
from app.registry.version import Version, VersionSummary
from app.storage.pages import Page

router = APIRouter(prefix="/models", tags=["Models and versions"])


@router.get("")
def list_models(services: Service, window: ByName) -> Page[Model]:
    """The models, by name."""
    return services.registry.models.page(window)


@router.get("/{name}", responses=problems(NotFound))
def get_model(name: Name, services: Service) -> Model:
    """A model's serving version and its aliases."""
    return services.registry.models.state(name).describe()


@router.delete("/{name}", status_code=204, responses=problems(NotFound))
def delete_model(name: Name, services: Service) -> None:
    """Delete every version and alias. The version numbers are not used again."""
    services.registry.models.delete(name)
    services.predictors.refresh()


@router.get("/{name}/versions", responses=problems(NotFound))
def list_versions(name: Name, services: Service, window: NewestFirst) -> Page[VersionSummary]:
    """A model's versions, newest first."""
    return services.registry.versions.page(name, window)


@router.get("/{name}/versions/{version}", responses=problems(NotFound))
def get_version(
    name: Name,
    version: Annotated[str, Path(pattern=NAME, description="A number, an alias or `latest`.")],
    services: Service,
) -> Version:
    """A version's settings, features, metrics and warnings."""
    return services.registry.versions.get(name, version)


@router.delete(
    "/{name}/versions/{version}", status_code=204, responses=problems(NotFound, Conflict)
)
def delete_version(
    name: Name, version: Annotated[int, Path(ge=1, le=MAX_VERSION)], services: Service
) -> None:
    """Delete a version to which no alias points."""
    services.registry.versions.delete(name, version)
    services.predictors.refresh()
