"""What each column of the training table is for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from app.errors import Invalid
from app.pipeline.cells import LabelMap
from app.tables.inline import LABELS
from app.tables.table import Column, Table
from app.training.identifiers import possible_counters
from app.training.pieces import Relabel
from app.training.request import TrainingSpec
from app.values import listed, quoted


@dataclass(frozen=True)
class Roles:
    target: Column
    relabel: Relabel
    features: Sequence[Column]
    """With the types that the request gives them."""
    group: str | None
    order: Column | None
    others: list[str]
    """All columns but the target and the features."""
    counters: set[str]
    """The numeric features that may turn out to number the rows."""

    @property
    def target_name(self) -> str | None:
        return None if self.target.name == LABELS else self.target.name

    @property
    def keys(self) -> list[str]:
        """The column that governs the splits, if there is one."""
        key = self.order.name if self.order else self.group
        return [] if key is None else [key]


def target_column(table: Table, name: str | None) -> Column:
    """The column of that name, in whatever letter case if only one fits."""
    wanted = LABELS if name is None else name
    found = [column for column in table.columns if column.name == wanted] or [
        column for column in table.columns if column.name.casefold() == wanted.strip().casefold()
    ]
    if len(found) != 1:
        raise _unknown(["target"], [wanted], table)
    return found[0]


def roles_of(table: Table, spec: TrainingSpec) -> Roles:
    target = target_column(table, spec.target)
    group = spec.validation.group_by if spec.validation else None
    order = spec.validation.order_by if spec.validation else None
    columns = {c.name: _typed(c, spec) for c in table.columns if c is not target}
    for loc, names in {
        ("features",): spec.features or [],
        ("exclude",): [name for name in spec.exclude if name != target.name],
        ("types",): [name for name in spec.types if name != target.name],
        ("validation", "group_by"): [] if group is None else [group],
        ("validation", "order_by"): [] if order is None else [order],
    }.items():
        if target.name in names:
            detail = f"`{loc[-1]}` names the target, {quoted(target.name)}. Take it out."
            raise Invalid.at(loc, "invalid_request", detail)
        if unknown := [name for name in names if name not in columns]:
            raise _unknown(loc, unknown, table)
    left_out = {*spec.exclude, group, order}
    chosen = {name: columns[name] for name in spec.features or columns if name not in left_out}
    if not chosen:
        raise Invalid("no_features", "No column is left to be a feature. Add one.")
    others = [name for name in columns if name not in chosen]
    time = None if order is None else _orderable(columns[order])
    features, relabel = list(chosen.values()), LabelMap(spec.label_map).apply
    counters = possible_counters(features, table)
    return Roles(target, relabel, features, group, time, others, counters)


def _typed(column: Column, spec: TrainingSpec) -> Column:
    wanted = spec.types.get(column.name)
    return column if wanted is None else column.model_copy(update={"type": wanted})


def _orderable(column: Column) -> Column:
    if column.type not in ("numeric", "date"):
        detail = f"`order_by` needs numbers or dates, and {quoted(column.name)} is {column.type}."
        raise Invalid.at(["validation", "order_by"], "invalid_request", detail)
    return column


def _unknown(loc: Sequence[str], names: Iterable[str], table: Table) -> Invalid:
    columns = listed((column.name for column in table.columns if column.name != LABELS), 30)
    detail = f"`{loc[-1]}` names {listed(names)}, but the columns are {columns}."
    return Invalid.at(loc, "unknown_column", detail)
