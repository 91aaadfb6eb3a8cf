"""Simulated customers, month by month, and a gate that runs on them in this process.

Each seed draws another business: how many leave, what makes them, how long the tail of the fee is,
whether a customer's row changes from month to month, and what the request declares.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from app.config.limits import Limits
from app.evaluation.verdict import ComparisonResult
from app.registry.artifact import Artifact
from app.tables.reader import TableReader
from app.tables.table import Column, DatasetSource, Partition, Sources, Table
from app.tasks.gate import NewFit, compare_new_version
from app.training.request import TrainingSpec
from app.training.train import Trained, train

Month = dict[str, np.ndarray]
FIRST_MONTH = np.datetime64("2025-01")
HISTORY = 3
"""The months on which the serving version is trained."""
DECLARED: list[dict[str, Any]] = [
    {},
    {"id_column": "customer", "time_column": "month"},
    {"validation": {"order_by": "month"}},
    {"validation": {"folds": 5}},
]
_TYPES = {"U": "categorical", "M": "date", "f": "numeric", "i": "numeric"}


@dataclass
class Business:
    seed: int
    customers: int

    def __post_init__(self) -> None:
        self.rng = rng = np.random.default_rng([self.seed, self.customers])
        self.leaving = rng.uniform(0.06, 0.2)
        self.weights = rng.uniform(0.5, 1, 3) * rng.choice([-1, 1], 3)
        self.tail = rng.uniform(0.3, 1.8)
        self.rows_change = bool(rng.integers(2))
        self.request = {"algorithm": "logistic", "target": "left", "promote": {}}
        self.request |= DECLARED[self.seed % len(DECLARED)]
        self._joined, self._month = 0, 0
        self._people = self._join(self.customers)
        self.history = [self.next_month() for _ in range(HISTORY)]

    def _join(self, n: int) -> Month:
        rng, first = self.rng, self._joined
        self._joined += n
        return {
            "customer": np.array([f"C{number:07d}" for number in range(first, first + n)]),
            "plan": rng.choice(["basic", "plus", "pro"], n, p=[0.5, 0.3, 0.2]),
            "fee": (40 * rng.lognormal(0, self.tail, n)).round(2),
            "usage": rng.normal(size=n).round(1),
            "region": rng.choice(list("abcdef"), n),
        }

    def next_month(self, *, price_rise: bool = False) -> Month:
        """Those who leave are replaced. A price rise drives one plan's customers away."""
        people, rng, n = self._people, self.rng, self.customers
        if self.rows_change:
            people["usage"] = (0.8 * people["usage"] + 0.6 * rng.normal(size=n)).round(1)
        is_plus, fee = people["plan"] == "plus", np.log(people["fee"].clip(0.01) / 40) / self.tail
        signals = [people["usage"], fee.clip(-2, 2) / 2, 2 * (people["plan"] == "basic") - 1]
        odds = np.log(self.leaving) - 0.2 + self.weights @ signals
        left = rng.logistic(size=n) < odds + price_rise * np.where(is_plus, 0.9, -0.3)
        month = people | {
            "fee": (people["fee"] * np.where(is_plus & price_rise, 1.15, 1)).round(2),
            "month": np.full(n, FIRST_MONTH + np.timedelta64(self._month, "M")).astype("M8[us]"),
            "left": np.where(left, "yes", "no"),
        }
        joined = self._join(int(left.sum()))
        self._people = {name: np.append(people[name][~left], joined[name]) for name in people}
        self._month += 1
        return month

    @cached_property
    def serving(self) -> Artifact:
        return self.fit(self.history)[0]

    def fit(self, months: Sequence[Month], **fields: Any) -> tuple[Artifact, Trained, Table]:
        table, spec = table_of(months), self._spec(fields)
        trained = train(table, spec, Limits(), lambda *_: None)
        origin = {"data": table.sources, "request": spec.model_dump(mode="json")}
        report = trained.report.model_copy(update=origin)
        return Artifact(trained.pipeline, report, trained.record), trained, table

    def gate(
        self, months: Sequence[Month], serving: Artifact | None = None, **fields: Any
    ) -> ComparisonResult:
        """Train on the months, and set the new version against the serving one."""
        new, trained, table = self.fit(months, **fields)
        fit = NewFit(trained, TableReader(table))
        return compare_new_version("it", serving or self.serving, new, fit, self._spec(fields))

    def _spec(self, fields: dict[str, Any]) -> TrainingSpec:
        return TrainingSpec.model_validate(self.request | fields)


def table_of(months: Sequence[Month]) -> Table:
    """Each month is a dataset, as under `append`."""
    parts = [pa.table(month) for month in months]
    sums = [_checksum(b"".join(cells.tobytes() for cells in each.values())) for each in months]
    datasets = [
        DatasetSource(id=f"d{at}", name=f"month {at + 1}", checksum=checksum, rows=len(part))
        for at, (part, checksum) in enumerate(zip(parts, sums, strict=True))
    ]
    whole = pa.concat_tables(parts)
    return Table(
        [Column(name=name, type=_TYPES[cells.dtype.kind]) for name, cells in months[0].items()],
        [Partition(len(whole), whole.select)],
        _checksum("".join(sums).encode()),
        sources=Sources(datasets=datasets),
    )


def _checksum(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _immature(month: Month, rng: np.random.Generator) -> Month:
    is_known = rng.random(len(month["left"])) < 0.2
    return month | {"left": np.where(is_known, month["left"], "no")}


def _mostly_positives(month: Month, rng: np.random.Generator) -> Month:
    kept = (month["left"] == "yes") | (rng.random(len(month["left"])) < 0.05)
    return {name: cells[kept] for name, cells in month.items()}


FAULTS: dict[str, Callable[[Month, np.random.Generator], Month]] = {
    "fees in cents": lambda month, _: month | {"fee": month["fee"] * 100},
    "fees divided by 100": lambda month, _: month | {"fee": month["fee"] / 100},
    "inverted labels": lambda month, _: (
        month | {"left": np.where(month["left"] == "yes", "no", "yes")}
    ),
    "a fifth of the leavers known": _immature,
    "the leavers and 5% of the rest labelled": _mostly_positives,
    "labels of other rows": lambda month, rng: month | {"left": rng.permutation(month["left"])},
}
