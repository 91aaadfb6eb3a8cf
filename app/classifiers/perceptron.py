"""The multiclass perceptron, averaged if it does not converge.

On each mistake, the row is added to the true class's weights and subtracted from those of the best
other class. A tie counts as a mistake, and tied classes share the subtraction. Rows are visited in
a seeded random order. If no epoch is free of mistakes, the weights are averaged over all steps.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from app.classifiers.base import Linear, Params
from app.classifiers.design import Design, Encoding
from app.classifiers.effects import LinearParameters
from app.classifiers.sample import Sample
from app.compute.arrays import Flags, Floats, Ints
from app.core.notices import Notice
from app.core.values import ColumnType

MAX_EPOCHS = 1_000
MAX_UPDATES = 30_000
LOOKAHEAD = 32
"""The number of rows scored at once while looking for the next mistake."""


class PerceptronParams(Params):
    """Settings of `perceptron`."""

    max_epochs: Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"] = "auto"
    """`auto` is 1,000, but starts no new epoch after 30,000 mistakes."""
    seed: int = Field(default=0, ge=0, lt=1 << 32)
    """The seed for shuffling the rows."""


class PerceptronParameters(LinearParameters):
    """Outer lists are in the order of `classes`, and inner lists in the order of `terms`."""

    terms: list[str]
    weights: list[list[float]]
    intercepts: list[float]
    epochs: int
    converged: bool


@dataclass(frozen=True)
class Perceptron(Linear):
    name = "perceptron"
    summary = "The mistake-driven perceptron, averaged if it does not converge. No probabilities."
    Params = PerceptronParams
    Parameters = PerceptronParameters
    unweighted_because = "it learns from one row at a time, in a random order"

    params: PerceptronParams
    epochs: Annotated[Ints, ""]
    converged: Annotated[Flags, ""]

    @classmethod
    def encoding(cls, params: PerceptronParams, types: set[ColumnType]) -> Encoding:
        return Encoding(scale=None, categories="indicators")

    @classmethod
    def memory(cls, params: PerceptronParams, rows: int, terms: int, classes: int) -> int:
        return 8 * 3 * (rows + classes) * (terms + 1)

    @classmethod
    def fit(cls, sample: Sample, params: PerceptronParams) -> tuple[Self, list[Notice]]:
        block, rng = sample.gather(), np.random.default_rng(params.seed)
        rows = np.column_stack([block.x, np.ones(sample.n_rows)])
        learner = _Learner(*np.zeros((2, sample.n_classes, rows.shape[1])))
        max_epochs = MAX_EPOCHS if params.max_epochs == "auto" else params.max_epochs
        epochs = 0
        converged = False
        while not converged and epochs < max_epochs:
            order = rng.permutation(sample.n_rows)
            converged, epochs = learner.epoch(rows[order], block.y[order]), epochs + 1
            if params.max_epochs == "auto" and learner.mistakes > MAX_UPDATES:
                max_epochs = epochs
        theta = learner.theta if converged else learner.average()
        fitted = cls(
            params.replace(max_epochs=max_epochs),
            theta[:, :-1].T,
            theta[:, -1],
            np.array(epochs),
            np.array(converged),
        )
        message = (
            f"The perceptron did not converge in {epochs:,} epochs, so its averaged weights are "
            "kept. The classes may not be linearly separable."
        )
        return fitted, [] if converged else [Notice(code="not_converged", message=message)]

    def parameters(self, design: Design) -> PerceptronParameters:
        weights, intercepts = design.weights(self.weights, self.intercepts)
        return PerceptronParameters(
            terms=list(design.terms.names),
            weights=weights.T.tolist(),
            intercepts=intercepts.tolist(),
            epochs=int(self.epochs),
            converged=bool(self.converged),
        )


@dataclass
class _Learner:
    theta: Floats
    """One row for each class: one weight for each term, then the intercept."""
    timed_updates: Floats
    """The sum of each update times its step number, from which the average is computed."""
    steps: int = 0
    mistakes: int = 0

    def epoch(self, rows: Floats, y: Ints) -> bool:
        """Run one epoch, and return whether it made no mistakes."""
        before, start, one_hot = self.mistakes, 0, np.eye(len(self.theta), dtype=bool)[y]
        while start < len(rows):
            scores = rows[start : start + LOOKAHEAD] @ self.theta.T
            is_true = one_hot[start : start + LOOKAHEAD]
            other_scores = np.where(is_true, -np.inf, scores)
            wrong = scores[is_true] <= other_scores.max(axis=1) + 1e-9
            if wrong[first := int(wrong.argmax())]:
                tied = other_scores[first] >= other_scores[first].max() - 1e-9
                self._update(
                    np.outer(is_true[first] - tied / tied.sum(), rows[start + first]), start + first
                )
            start += first + 1 if wrong[first] else LOOKAHEAD
        self.steps += len(rows)
        return self.mistakes == before

    def _update(self, change: Floats, position: int) -> None:
        self.theta += change
        self.timed_updates += (self.steps + position) * change
        self.mistakes += 1

    def average(self) -> Floats:
        return self.theta - self.timed_updates / self.steps
