"""Under `like`, a column that the parent did not use stays unused.

A database gives a new column to its older rows too, as nulls. Once it has values it is as new as
one that a file gains, and the parent's clients need not be sending it. An email address is
unique in a first month and recurs in the later ones, but is still no feature.
"""

from dataclasses import replace

from app.core.notices import Notice
from app.core.values import listed
from app.tables.omitted_keys import with_empty_columns
from app.tables.table import Column, Table
from app.tasks.lineage import Lineage
from app.training.request import TrainingSpec

_FLAGS: dict[str | None, str] = {"identifier": "is_identifier", "time": "follows_time"}


def keep_unused(table: Table, spec: TrainingSpec, lineage: Lineage) -> Table:
    """No such column is excluded, so that each keeps its place in rows as arrays."""
    if lineage.report is None or spec.features:
        return table
    named = {spec.target, *spec.exclude, *spec.auxiliary_columns, *spec.monotone}
    reasons = {f.name: f.unused_because for f in lineage.report.features if f.name not in named}

    def as_in_parent(column: Column) -> Column:
        flag = None if column.name in spec.types else _FLAGS.get(reasons.get(column.name))
        return column.model_copy(update={flag: True}) if flag else column

    def has_changed(column: Column) -> bool:
        if reasons.get(column.name) == "empty":
            return table.from_file and not column.is_empty
        return reasons.get(column.name) == "constant" and _varies(column, table)

    table = replace(table, columns=list(map(as_in_parent, table.columns)))
    if not (changed := list(filter(has_changed, table.columns))):
        return table
    names = [column.name for column in changed]
    message = (
        f"Not used, since version {lineage.parent} found it empty or constant: {listed(names)}. To "
        "use it, name it in `features` with the others."
    )
    lineage.warnings.append(Notice(code="new_column", message=message))
    emptied = [Column(name=column.name, type=column.type, is_empty=True) for column in changed]
    return with_empty_columns(table, emptied)


def _varies(column: Column, table: Table) -> bool:
    """A table knows the range of a file's numbers, but not that of dates or of inline rows."""
    seen: set[object] = {*(column.bounds or column.levels)}
    for partition in () if seen else table.partitions:
        seen.update(partition.load([column.name])[0].drop_null().unique()[:2].to_pylist())
        if len(seen) > 1:
            break
    return len(seen) > 1
