"""The fairness figures of logged rows that were sent with a protected column.

The log's totals know no columns, so these figures read the rows, or a sample of very many.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, func, select

from app.compute.arrays import Floats
from app.core.values import Label, as_text
from app.evaluation.group_rates import GroupRates, compare_groups
from app.evaluation.schemas import GroupFairness
from app.monitoring.log.lookup import is_within
from app.monitoring.log.store import SECOND, LogStore, current_outcome, to_datetime
from app.pipeline.model import Pipeline
from app.pipeline.protected import ProtectedColumn
from app.registry.models import ModelState
from app.storage.schema import log_totals, predictions

MAX_BYTES = 100_000_000
"""Of the log, as it counts its size. That is about 250,000 rows of 20 columns."""
UNLABELLED = 2
_MULTIPLIER, _MODULUS = 1_327_217_885, 2**31 - 1
"""Their ratio is the golden one, so consecutive serials spread evenly."""


class _Answer(NamedTuple):
    """A logged row as one protected column sees it. The classes are 1 for positive, or 0."""

    column: str
    text: str | None
    period: int
    outcome: int
    choice: int


def measure_logged_fairness(
    store: LogStore,
    state: ModelState,
    pipeline: Pipeline,
    boundaries: Sequence[int],
    version: int | None,
) -> list[list[GroupFairness] | None]:
    """For the whole span and then for each period, by the pipeline's protected columns.

    `boundaries` are in seconds since the epoch. Without `version`, every version's rows count.
    """
    schema, answers = pipeline.schema, Counter[_Answer]()
    if schema.protected and pipeline.rule.positive is not None:
        names = [column.name for column in schema.protected]
        positive = pipeline.classes[pipeline.rule.positive]
        with store.database.read() as connection:
            answers.update(_read(store, connection, state, names, positive, boundaries, version))
    found: list[list[GroupFairness]] = [[] for _ in boundaries]
    for column in schema.protected:
        own, texts = {x: n for x, n in answers.items() if x.column == column.name}, Counter[str]()
        for answer, rows in own.items():
            texts[answer.text or ""] += rows
        column = column.model_copy(update={"proxies": {}}).with_levels(texts, schema.markers)
        groups = dict(zip(texts, map(column.grouper(schema.markers), texts), strict=True))
        tables: defaultdict[str | None, Floats]
        tables = defaultdict(lambda: np.zeros((len(boundaries), UNLABELLED + 1, 2)))
        for (_, text, period, outcome, choice), rows in own.items():
            tables[groups[text or ""]][period, outcome, choice] += rows
        for table in tables.values():
            table[0] = table.sum(axis=0)
        for at, listed in enumerate(found):
            listed += _compare(column, {group: table[at] for group, table in tables.items()})
    return [listed or None for listed in found]


def _compare(column: ProtectedColumn, tables: dict[str | None, Floats]) -> list[GroupFairness]:
    """Each table is of outcomes by choices."""
    rates = {
        group: GroupRates.of(int(table.sum()), table.sum(axis=0), table[:UNLABELLED], {})
        for group, table in tables.items()
        if table.any()
    }
    return [] if rates.keys() <= {None} else list(compare_groups(column, rates))


def _read(
    store: LogStore,
    connection: Connection,
    state: ModelState,
    names: Sequence[str],
    positive: Label,
    boundaries: Sequence[int],
    version: int | None,
) -> Iterator[_Answer]:
    rows, totals, log = predictions.c, log_totals.c, state.log_name
    sizes = select(totals.version, func.sum(totals.size)).filter_by(model=log)
    sizes = sizes.where(totals.start.between(boundaries[0], boundaries[-1] - 1))
    sizes = sizes.where(totals.version == version) if version else sizes
    versions = dict(connection.execute(sizes.group_by(totals.version)).all())
    since, until = (to_datetime(boundaries[at] * SECOND) for at in (0, -1))
    where = [rows.model == log, ~rows.superseded, is_within(state.monitoring, since, until)]
    if (share := MAX_BYTES / int(sum(versions.values()) or 1)) < 1:
        where.append(rows.serial % _MODULUS * _MULTIPLIER % _MODULUS < int(share * _MODULUS))
    for number in versions:
        layout = store.layout(connection, log, number)
        places = {name: layout.names.index(name) for name in names if name in layout.names}
        if not places or (k := layout.matcher.find(positive)) is None:
            continue
        query = select(
            rows.cells, rows.time, current_outcome(layout, state.monitoring), rows.choice
        )
        query = query.where(rows.version == number, *where).execution_options(yield_per=1_000)
        for text, time, outcome, choice in connection.execute(query):
            cells, period = msgspec.json.decode(text), bisect_right(boundaries, time // SECOND)
            truth = UNLABELLED if outcome is None else int(outcome == k)
            for name, at in places.items():
                value = as_text(cells[at]) if isinstance(cells[at], str | int | float) else None
                yield _Answer(name, value, period, truth, int(choice == k))
