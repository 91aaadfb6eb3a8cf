"""Choose what keeps the test rows apart from the training rows: time, an id, or nothing."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.classifiers.sample import hash_uniform
from app.compute.arrays import Floats
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Label, quoted
from app.pipeline import dates
from app.tables import casts
from app.tables.reader import Chunk, TableReader
from app.tables.table import Column
from app.training.data.columns import ColumnRoles
from app.training.data.value_counts import MAX_COUNTED
from app.training.request import Validation

MAX_TIMES = 100_000
MIN_SHARE_OF_A_SIDE = 0.1
"""Validation by time needs a moment with this share of the rows before it, and after it."""

Groups = Counter[tuple[str | None, Label]]
"""The rows of each group and label."""


@dataclass(frozen=True)
class Splitting:
    roles: ColumnRoles
    """With the `order` and the `group` that apply. Under both, the folds go by the order."""
    times: Floats
    """A sample of the order's values."""
    groups: Groups | None
    """None if there are too many to keep, or if the folds do not go by them."""

    def describe(self, asked: Validation) -> Validation:
        order, group = self.roles.order, self.roles.group
        keys = {"order_by": order.name} if order else {"group_by": group}
        return asked.model_copy(update=keys)

    def notices(self) -> list[Notice]:
        if (name := self.roles.possible_id) is None or name != self.roles.group or self.roles.order:
            return []
        message = (
            f"{quoted(name)} may say who a row is about, so its rows were kept in one fold. If it "
            "does, name it as `id_column`. If it is an ordinary category, name it in `types`."
        )
        return [Notice(code="possible_id", message=message, feature=name)]


def choose_splitting(reader: TableReader, roles: ColumnRoles, asked: Validation) -> Splitting:
    """A request's own `group_by` or `order_by` holds. Its `folds` or `holdout` are not by time."""
    group = roles.group or roles.id or roles.possible_id
    is_free = not (roles.group or asked.folds or asked.holdout)
    if time := roles.order or (roles.time if is_free else None):
        chunks = reader.read(roles.target, [time.name], roles.relabel)
        times = chunks.map_reduce(partial(_sample_times, time, MAX_TIMES / reader.rows), np.append)
        low, high = np.quantile(times, [MIN_SHARE_OF_A_SIDE, 1 - MIN_SHARE_OF_A_SIDE])
        if roles.order or low < high:
            return Splitting(replace(roles, order=time, group=group), times, None)
    if group is None:
        return Splitting(roles, np.zeros(0), None)
    chunks = reader.read(roles.target, [group], roles.relabel)
    groups = chunks.map_reduce(partial(_count_groups, group), _add_groups)
    recurs = groups is None or len({name for name, _ in groups}) < groups.total()
    return Splitting(replace(roles, group=group) if recurs else roles, np.zeros(0), groups)


def is_time_in_digits(reader: TableReader, roles: ColumnRoles) -> bool:
    if (time := roles.time) is None or time.type != "numeric":
        return False
    chunks = reader.read(roles.target, [time.name], roles.relabel)
    return all(chunks.map(partial(_are_dates_in_digits, time)))


def limit_to_window(reader: TableReader, roles: ColumnRoles, days: float) -> TableReader:
    """Leave out the rows that are over `days` older than the newest labelled one."""
    if (time := roles.time or roles.order) and roles.time_in_digits:
        time = time.model_copy(update={"type": "date"})
    if time is None or time.type != "date":
        detail = "`window_days` needs a `time_column` of dates."
        raise Invalid.at(["window_days"], "invalid_request", detail)
    chunks = reader.read(roles.target, [time.name], roles.relabel)
    newest = chunks.map_reduce(partial(_find_newest, time), max)
    return replace(reader, since=(time, newest - days))


def _read_times(time: Column, chunk: Chunk) -> Floats:
    times = casts.numbers(chunk.columns[time.name], time.name, time.type)
    if (missing := np.isnan(times)).any():
        detail = (
            f"Every labelled row needs a time, and {quoted(time.name)} has none in row "
            f"{chunk.rows[missing.argmax()]}. Fill it in, or remove the row."
        )
        raise Invalid.at(
            ["data", "rows", int(chunk.rows[missing.argmax()]), time.name], "missing_values", detail
        )
    return times


def _are_dates_in_digits(time: Column, chunk: Chunk) -> bool:
    return dates.are_in_digits(casts.parse_numbers(chunk.columns[time.name], time.type)[0])


def _sample_times(time: Column, share: float, chunk: Chunk) -> Floats:
    return _read_times(time, chunk)[hash_uniform(chunk.rows) < share]


def _find_newest(time: Column, chunk: Chunk) -> float:
    return float(_read_times(time, chunk).max(initial=-np.inf))


def _count_groups(name: str, chunk: Chunk) -> Groups | None:
    if len(casts.distinct(chunk.columns[name])[0]) > MAX_COUNTED:
        return None
    labels = [chunk.labels[k] for k in chunk.y.tolist()]
    return _add_groups(
        Counter(zip(casts.strings(chunk.columns[name]), labels, strict=True)), Counter()
    )


def _add_groups(first: Groups | None, second: Groups | None) -> Groups | None:
    if first is None or second is None or len(groups := first + second) > MAX_COUNTED:
        return None
    return groups
