"""Routes that set, delete and roll back aliases."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Depends, Request
from pydantic import Field

from app.api.auth.keys import caller_of
from app.api.dependencies import MAX_VERSION, AliasName, ModelName, PageNewestFirst
from app.api.http import bodies
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.services import Services, ServicesDep
from app.core.errors import Conflict, Fault, NotFound, TooLarge, validate_json
from app.core.values import Input
from app.evaluation.compatibility import breaking_changes
from app.registry.aliases import Alias, Attribution, Move
from app.registry.canary import Canary
from app.storage.pagination import Page

router = APIRouter(
    prefix="/models/{name}/aliases/{alias}", tags=["Aliases"], responses=problem_responses(NotFound)
)


class AliasChange(Input):
    expected_version: int | None = Field(default=None, ge=0, le=MAX_VERSION)
    """Move the alias only if it still points here; 0 means that it must not be set yet."""
    expected_revision: int | None = Field(default=None, ge=0, le=2**63 - 1)
    """Move it only if the model still has this `revision`: nothing about it has changed since."""
    reason: str | None = Field(default=None, max_length=1_000)
    """Why the alias is moved, for its history."""


class AliasTarget(AliasChange):
    version: int = Field(ge=1, le=MAX_VERSION)
    canary: Canary | None = None
    """Another version that answers a share of the predictions. Leaving it out ends a canary."""


class Rollback(AliasChange):
    expected_target: int | None = Field(default=None, ge=1, le=MAX_VERSION)
    """Roll back only if the alias will then point here."""


async def _target(name: ModelName, request: Request, services: ServicesDep) -> AliasTarget:
    target = await bodies.parse(request, services.settings, AliasTarget)
    if target.canary:
        await _require_compatible(services, name, target.version, target.canary.version)
    return target


async def _require_compatible(services: Services, name: str, version: int, canary: int) -> None:
    """Callers do not choose which version answers, so both must accept the same requests."""
    old, new = [await services.predictors.get(name, str(number)) for number in (version, canary)]
    if breaks := await to_thread.run_sync(breaking_changes, old.pipeline, new.pipeline):
        raise Conflict(
            "canary_breaks",
            f"Version {canary} cannot be a canary, since requests that suit version {version} "
            f"would break. {breaks[0].message} Give it an alias of its own instead.",
            [Fault(loc=["canary", "version"], message=one.message) for one in breaks],
        )


async def _rollback(request: Request, services: ServicesDep) -> Rollback:
    body = (await bodies.read(request, services.settings)).strip()
    return Rollback() if body in (b"", b"null") else validate_json(Rollback, body)


def _attribution(request: Request, reason: str | None = None) -> Attribution:
    return Attribution(actor=caller_of(request.scope).actor, reason=reason)


@router.put("", responses=problem_responses(Conflict, TooLarge))
@accepts(
    AliasTarget,
    promote={"version": 1},
    canary={"version": 1, "canary": {"version": 2, "share": 0.1}},
)
def set_alias(
    name: ModelName,
    alias: AliasName,
    target: Annotated[AliasTarget, Depends(_target)],
    request: Request,
    services: ServicesDep,
) -> Alias:
    """Point an alias at a version, and start, change or end its canary."""
    by = _attribution(request, target.reason)
    moved = services.registry.aliases.point(
        name,
        alias,
        target.version,
        target.expected_version,
        by,
        target.canary,
        target.expected_revision,
    )
    services.predictors.refresh()
    services.schedules.record_promotion(name)
    return moved


@router.delete("", dependencies=bodies.NO_BODY, status_code=204)
def delete_alias(
    name: ModelName, alias: AliasName, request: Request, services: ServicesDep
) -> None:
    """Delete an alias. Its history stays, and a rollback restores it."""
    services.registry.aliases.delete(name, alias, _attribution(request))
    services.predictors.refresh()


@router.get("/history")
def list_moves(
    name: ModelName, alias: AliasName, services: ServicesDep, paging: PageNewestFirst
) -> Page[Move]:
    """An alias's moves, newest first."""
    return services.registry.aliases.history(name, alias, paging)


@router.post(
    "/rollback",
    responses=problem_responses(Conflict, TooLarge),
    openapi_extra={"requestBody": {"required": False}},
)
@accepts(Rollback, rollback={"reason": "Too many false alarms"})
def roll_back_alias(
    name: ModelName,
    alias: AliasName,
    rollback: Annotated[Rollback, Depends(_rollback)],
    request: Request,
    services: ServicesDep,
) -> Alias:
    """End the canary or, without one, undo the last move. Repeat it to go further back."""
    by = _attribution(request, rollback.reason)
    moved = services.registry.aliases.roll_back(
        name,
        alias,
        rollback.expected_version,
        by,
        rollback.expected_target,
        rollback.expected_revision,
    )
    services.predictors.refresh()
    return moved
