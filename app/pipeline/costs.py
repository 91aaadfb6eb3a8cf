"""What each prediction costs, given the truth: a fixed sum, or the row's amount in some column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from app.compute.arrays import Floats, Ints

Amounts = Mapping[str, Floats]
"""By the name of a column, its value in each row."""


@dataclass(frozen=True)
class Costs:
    """A row's cost matrix is `fixed` + Σ amount · `per_unit`[column], over the named columns.

    In each matrix, rows are true classes and columns are predicted classes.
    """

    fixed: Floats
    per_unit: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Sequence[Sequence[float | str]]) -> Self:
        """A string in the table is the name of a column."""
        names = dict.fromkeys(cost for row in table for cost in row if isinstance(cost, str))
        return cls(
            np.array([[0 if isinstance(x, str) else x for x in row] for row in table], float),
            {name: np.array([[x == name for x in row] for row in table], float) for name in names},
        )

    def reorder(self, positions: Ints) -> "Costs":
        cells = np.ix_(positions, positions)
        return Costs(self.fixed[cells], {name: x[cells] for name, x in self.per_unit.items()})

    def expected(self, probabilities: Floats, amounts: Amounts) -> Floats:
        """The expected cost of predicting each class, as rows by classes."""
        costs = probabilities @ self.fixed
        for name, matrix in self.per_unit.items():
            costs += amounts[name][:, None] * (probabilities @ matrix)
        return costs

    def incurred(self, labels: Ints, choices: Ints, amounts: Amounts) -> Floats:
        """The cost of each row's choice under each of its `labels`: rows by any number."""
        cells = labels, choices[:, None]
        parts = (amounts[name][:, None] * x[cells] for name, x in self.per_unit.items())
        return sum(parts, self.fixed[cells])

    def at_stake(self, amounts: Amounts) -> Floats:
        """The most that a row's choice can change its cost, as rows by true classes."""
        parts = (amounts[name][:, None, None] * x for name, x in self.per_unit.items())
        return np.asarray(np.ptp(sum(parts, self.fixed[None]), axis=2))

    def total(self, confusion: Floats, amounts: Mapping[str, Floats]) -> Floats:
        """`amounts` has each column's sums, in the shape of `confusion`, which may be a stack."""
        parts = (amounts[name] * matrix for name, matrix in self.per_unit.items())
        return np.asarray(sum(parts, confusion * self.fixed).sum(axis=(-2, -1)))
