"""Under `like`, a column that the parent found empty or constant stays unused.

A database gives a new column to its older rows too, as nulls. Once it has values it is as new as
one that a file gains, and the parent's clients need not be sending it.
"""

from app.core.notices import Notice
from app.core.values import listed
from app.tables.omitted_keys import with_empty_columns
from app.tables.table import Column, Table
from app.tasks.lineage import Lineage
from app.training.request import TrainingSpec


def keep_unused(table: Table, spec: TrainingSpec, lineage: Lineage) -> Table:
    """Such a column is emptied and not excluded, so that it keeps its place in rows as arrays."""
    if lineage.report is None or spec.features:
        return table
    named = {spec.target, *spec.exclude, *spec.auxiliary_columns}
    reasons = {f.name: f.unused_because for f in lineage.report.features if f.name not in named}

    def has_changed(column: Column) -> bool:
        if reasons.get(column.name) == "empty":
            return table.from_file and not column.is_empty
        varies = len({*(column.bounds or column.levels)}) > 1
        return varies and reasons.get(column.name) == "constant"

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
