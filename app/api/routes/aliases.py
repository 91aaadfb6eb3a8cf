"""Routes that set, delete and roll back aliases."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import Field

from app.api import bodies
from app.api.openapi import accepts
from app.api.parameters import MAX_VERSION, AliasName, Name, NewestFirst
from app.api.problems import problems
from app.api.services import Service
from app.errors import Conflict, NotFound, TooLarge
from app.registry.aliases import Alias, Move
from app.storage.pages import Page
from app.values import Input

router = APIRouter(
    prefix="/models/{name}/aliases/{alias}", tags=["Aliases"], responses=problems(NotFound)
)


class AliasTarget(Input):
    version: int = Field(ge=1, le=MAX_VERSION)
    expected_version: int | None = Field(default=None, ge=0, le=MAX_VERSION)
    """Move the alias only if it still points here; 0 means that it must not be set yet."""


async def _target(request: Request, services: Service) -> AliasTarget:
    return await bodies.parse(request, services.settings, AliasTarget)


@router.put("", responses=problems(Conflict, TooLarge))
@accepts(AliasTarget, promote={"version": 1})
def set_alias(
    name: Name,
    alias: AliasName,
    target: Annotated[AliasTarget, Depends(_target)],
    services: Service,
) -> Alias:
    """Point an alias at a version."""
    moved = services.registry.aliases.point(name, alias, target.version, target.expected_version)
    services.predictors.refresh()
    return moved


@router.delete("", status_code=204)
def delete_alias(name: Name, alias: AliasName, services: Service) -> None:
    """Delete an alias. Its history stays, and a rollback restores it."""
    services.registry.aliases.delete(name, alias)
    services.predictors.refresh()


@router.get("/history")
def list_moves(name: Name, alias: AliasName, services: Service, window: NewestFirst) -> Page[Move]:
    """An alias's moves, newest first."""
    return services.registry.aliases.history(name, alias, window)


@router.post("/rollback", responses=problems(Conflict))
def roll_back_alias(name: Name, alias: AliasName, services: Service) -> Alias:
    """Undo the last move. Each further rollback undoes the move before."""
    moved = services.registry.aliases.roll_back(name, alias)
    services.predictors.refresh()
    return moved
