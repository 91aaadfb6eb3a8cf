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
from app.console.pages import CONSOLE, page
from app.core.errors import NotFound
from app.evaluation.schemas import Metrics
from app.registry.aliases import Move
from app.registry.models import LATEST, PRODUCTION, ModelState
from app.storage.offload import in_storage_thread
from app.storage.pagination import Paging

router = APIRouter(prefix=f"{CONSOLE}/models/{{name}}")


class _Undo(NamedTuple):
    """How production can go back."""

    version: int
    is_rollback: bool
    """False after a first promotion, when the version that was serving must be promoted."""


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
    return page(
        request,
        "versions",
        version=found[shown],
        serving=found[serving],
        gated=[
            found[number] for number in dict.fromkeys([latest, shown]) if found[number].promotion
        ],
        points=_operating_points(found[shown].metrics),
        model=state.describe(),
        has_log=state.monitoring.log,
        versions=registry.versions.page(name, paging),
        moves=moves.items if moves else [],
        undo=undo,
        datasets=registry.datasets.page(Paging()).items if reads_data else [],
    )


def _find_undo(state: ModelState, last: Move) -> _Undo | None:
    """None under a canary, which has its own button, and if the earlier version is deleted."""
    earlier = last.previous or last.previous_serving
    if state.canary() or earlier not in state.versions or earlier == last.version:
        return None
    return _Undo(earlier, last.previous is not None)


def _operating_points(metrics: Metrics | None) -> list[dict[str, Any]]:
    """What the slider shows at each threshold. Errors are given as shares of the rows."""
    if metrics is None or metrics.thresholds is None:
        return []
    rows = sum(map(sum, metrics.confusion))
    return [
        point.model_dump(include={"threshold", "share", "precision", "recall", "mean_cost"})
        | {
            "false_positives": point.false_positives / rows,
            "false_negatives": point.false_negatives / rows,
        }
        for point in metrics.thresholds
    ]
