"""A model's Versions tab."""

from contextlib import suppress
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from app.api.auth.keys import caller_of
from app.api.auth.version_access import get_visible_version
from app.api.dependencies import PageNewestFirst
from app.api.services import ServicesDep
from app.config.roles import Role
from app.console.dependencies import ShownVersion
from app.console.model_page import model_page
from app.console.pages import CONSOLE
from app.core.errors import NotFound
from app.evaluation.compatibility import breaking_changes, loses_decision
from app.registry.aliases import Move
from app.registry.models import LATEST, PRODUCTION, ModelState
from app.registry.versions import Version
from app.storage.offload import in_storage_thread
from app.storage.pagination import Paging

MOST_BREAKS = 5

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


class _Undo(NamedTuple):
    """How production can go back."""

    version: int
    is_rollback: bool
    """False after a first promotion, when the version that was serving must be promoted."""


class _Slider(NamedTuple):
    points: list[dict[str, Any]]
    """What it shows at each threshold. Errors are given as shares of the rows."""
    position: int
    current: float
    """The version's threshold, or the one that does most nearly what its costs do."""


@router.get("/versions")
@in_storage_thread
def show_versions(
    request: Request, services: ServicesDep, paging: PageNewestFirst, version: ShownVersion
) -> Response:
    registry, name, caller = services.registry, version.model, caller_of(request.scope)
    state, moves, undo = registry.models.state(name), None, None
    shown, serving, latest = version.version, state.serving_or_latest(), state.resolve(LATEST)
    found = {shown: version} | {
        number: get_visible_version(services, caller, name, str(number))
        for number in {serving, latest} - {shown}
    }
    with suppress(NotFound):  # Nothing was ever promoted.
        moves = registry.aliases.history(name, PRODUCTION, Paging(20))
        undo = _find_undo(state, registry.aliases.last_change(name, PRODUCTION))
    reads_data = caller.role >= Role.TRAIN
    return model_page(
        request,
        services,
        "versions",
        version,
        serving=found[serving],
        gated=[
            found[number] for number in dict.fromkeys([latest, shown]) if found[number].promotion
        ],
        slider=_slider(version),
        model=state.describe(),
        has_log=state.monitoring.log,
        versions=registry.versions.page(name, paging),
        moves=moves.items if moves else [],
        undo=undo,
        datasets=registry.datasets.page(Paging()).items if reads_data else [],
    )


@router.get("/consequences")
@in_storage_thread
def list_consequences(services: ServicesDep, version: ShownVersion) -> list[str]:
    """What someone must agree to before this version takes the serving one's place."""
    state, found = services.registry.models.state(version.model), []
    if (serving := state.find()) is not None:
        numbers = serving, version.version
        old, new = (services.predictors.load(state.name, str(n)).pipeline for n in numbers)
        if breaks := [each.message for each in breaking_changes(old, new)]:
            more = [f"And {len(breaks) - MOST_BREAKS:,} more."] * (len(breaks) > MOST_BREAKS)
            listing = "\n".join([*breaks[:MOST_BREAKS], *more])
            found.append(f"Requests that suit version {serving} would break.\n{listing}")
        if loses_decision(old, new):
            found.append(f"Version {serving} has a threshold or costs, and this one has neither.")
    if (gate := version.promotion) and not gate.moved:
        if gate.checks:
            found.append(f"Its gate found its training rows suspect. {gate.checks[0].message}")
        elif gate.verdict == "worse":
            found.append("Its gate found it worse than the version that was serving.")
    if (canary := state.canary()) and canary.version != version.version:
        found.append(f"This ends the canary of version {canary.version}.")
    return [text.replace("`", "") for text in found]


def _find_undo(state: ModelState, last: Move) -> _Undo | None:
    """None under a canary, which has its own button, and if the earlier version is deleted."""
    earlier = last.previous or last.previous_serving
    if state.canary() or earlier not in state.versions or earlier == last.version:
        return None
    return _Undo(earlier, last.previous is not None)


def _slider(version: Version) -> _Slider | None:
    if (metrics := version.metrics) is None or (stored := metrics.thresholds) is None:
        return None
    rows, decision = sum(map(sum, metrics.confusion)), version.decision
    points = [
        point.model_dump(include={"threshold", "share", "precision", "recall", "mean_cost"})
        | {
            "false_positives": point.false_positives / rows,
            "false_negatives": point.false_negatives / rows,
        }
        for point in stored
    ]
    if decision and decision.costs and metrics.predicted_positive is not None:
        position = _nearest([point.share for point in stored], metrics.predicted_positive)
        return _Slider(points, position, stored[position].threshold)
    current = decision.threshold if decision and decision.threshold is not None else 0.5
    return _Slider(points, _nearest([point.threshold for point in stored], current), current)


def _nearest(values: list[float], wanted: float) -> int:
    """The position of the nearest value, or the middle one of several."""
    least = min(abs(value - wanted) for value in values)
    ties = [at for at, value in enumerate(values) if abs(value - wanted) == least]
    return ties[len(ties) // 2]
