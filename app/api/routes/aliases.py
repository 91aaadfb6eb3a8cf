"""Routes that set, delete and roll back aliases."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import Field

from app.api.auth.keys import caller_of
from app.api.dependencies import MAX_VERSION, AliasName, ModelName, PageNewestFirst
from app.api.http import bodies
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.services import ServicesDep
from app.errors import Conflict, NotFound, TooLarge
from app.registry.aliases import Alias, Attribution, Move
from app.storage.pagination import Page
from app.values import Input

router = APIRouter(
    prefix="/models/{name}/aliases/{alias}", tags=["Aliases"], responses=problem_responses(NotFound)
)


class AliasTarget(Input):
    version: int = Field(ge=1, le=MAX_VERSION)
    expected_version: int | None = Field(default=None, ge=0, le=MAX_VERSION)
    """Move the alias only if it still points here; 0 means that it must not be set yet."""
    reason: str | None = Field(default=None, max_length=1_000)
    """Why the alias is moved, for its history."""


async def _target(request: Request, services: ServicesDep) -> AliasTarget:
    return await bodies.parse(request, services.settings, AliasTarget)


@router.put("", responses=problem_responses(Conflict, TooLarge))
@accepts(AliasTarget, promote={"version": 1})
def set_alias(
    name: ModelName,
    alias: AliasName,
    target: Annotated[AliasTarget, Depends(_target)],
    request: Request,
    services: ServicesDep,
) -> Alias:
    """Point an alias at a version."""
    by = Attribution(actor=caller_of(request.scope).actor, reason=target.reason)
    moved = services.registry.aliases.point(
        name, alias, target.version, target.expected_version, by
    )
    services.predictors.refresh()
    return moved


@router.delete("", status_code=204)
def delete_alias(name: ModelName, alias: AliasName, services: ServicesDep) -> None:
    """Delete an alias. Its history stays, and a rollback restores it."""
    services.registry.aliases.delete(name, alias)
    services.predictors.refresh()


@router.get("/history")
def list_moves(
    name: ModelName, alias: AliasName, services: ServicesDep, paging: PageNewestFirst
) -> Page[Move]:
    """An alias's moves, newest first."""
    return services.registry.aliases.history(name, alias, paging)


@router.post("/rollback", responses=problem_responses(Conflict))
def roll_back_alias(name: ModelName, alias: AliasName, services: ServicesDep) -> Alias:
    """Undo the last move. Each further rollback undoes the move before."""
    moved = services.registry.aliases.roll_back(name, alias)
    services.predictors.refresh()
    return moved
