"""Whether a scheduled retraining would only repeat an earlier one."""

from collections.abc import Mapping
from typing import Any

from app.core.errors import Conflict
from app.registry.registry import Registry
from app.registry.versions import Version
from app.tasks.specs import UNCHANGED_DATA
from app.training.like import INHERITED
from app.training.request import TrainingSpec


def refuse_unchanged(
    registry: Registry,
    model: str,
    checksum: str,
    rows_checksum: str,
    given: TrainingSpec,
    origin: Mapping[str, Any],
) -> None:
    """Refuse rows that a version was trained on, unless the schedule now asks for something else.

    `origin` has the new version's `parent` and whole `request`. The parent may have been trained
    from a file, which is known only by the `checksum` of its rows in their order.
    """
    parent = registry.versions.get(model, str(origin["parent"]))
    known = (
        {parent.checksum, *(each.checksum for each in parent.data.datasets)}
        if parent.data
        else {parent.checksum}
    )
    numbers = registry.versions.find_by_rows(model, rows_checksum)
    for number in [*numbers, *([parent.version] if checksum in known else [])]:
        version = registry.versions.get(model, str(number))
        if _asked_the_same(version, given, origin["request"]):
            detail = f"Version {number} was trained on these same rows, with the same settings."
            raise Conflict(UNCHANGED_DATA, detail)


def _asked_the_same(version: Version, given: TrainingSpec, request: Mapping[str, Any]) -> bool:
    """Only what the schedule itself gives is compared, since the rest comes from the parent."""
    fields = given.model_fields_set & INHERITED
    if version.promotion is not None and not version.promotion.moved:
        fields |= {"promote"}  # Another gate may let it through.
    columns = {"id_column": version.id_column, "time_column": version.time_column}
    earlier = (version.request or {}) | columns
    return all(earlier.get(name) == request.get(name) for name in fields)
