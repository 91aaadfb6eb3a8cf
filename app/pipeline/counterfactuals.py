"""Counterfactuals: the fewest changes to a row, and then the smallest, that change its decision.

Every answer is a row that the pipeline itself has decided, so it holds under any calibration,
threshold or costs. Each feature is first tried alone. Where none is enough, an additive model of
two classes has an exact solution (`knapsack.py`), and any other gets a beam search.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from app.classifiers.base import Linear
from app.classifiers.predictions import Predictions
from app.compute.arrays import Flags, Floats, row_slices
from app.core.errors import Invalid
from app.core.values import Cell, Label, listed, quoted
from app.pipeline.batch import Batch
from app.pipeline.choices import STEPS, Choices, LevelChoices, NumberChoices
from app.pipeline.knapsack import Curve, plan_changes
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.pipeline.schema import Schema

BEAM_WIDTH = 5
TRIALS_PER_FEATURE = 8 * STEPS
"""About how many changed rows a search predicts, for each feature that may change."""
_ADDITIVE = {"ramps", "bins", "calendar", "splines"}

Changeable = Annotated[list[str], Field(min_length=1, max_length=50, fail_fast=True)]
Changes = dict[int, float]
"""New values, by the feature's index among those that may change."""


class Found(NamedTuple):
    changes: dict[str, Cell]
    prediction: Label
    probability: float | None
    """Of the positive class, or of `prediction` if the model has none."""


@dataclass(frozen=True)
class Counterfactuals:
    pipeline: Pipeline
    positions: list[int]
    """Of the features that may change."""
    choices: list[Choices]

    @classmethod
    def of(cls, pipeline: Pipeline, shown: Schema, changeable: Sequence[str]) -> Self:
        """Only the levels and ranges that `shown` has are proposed."""
        schema = pipeline.schema
        if unknown := [name for name in changeable if name not in schema.names]:
            known = listed(schema.names)
            detail = f"`changeable` names {listed(unknown)}, but the features are {known}."
            raise Invalid.at(["changeable"], "unknown_column", detail)
        positions = sorted(at for at in set(map(schema.names.index, changeable)) if schema.used[at])
        choices: list[Choices] = []
        for at in positions:
            if (feature := shown.features[at]).type in ("text", "vector"):
                detail = (
                    f"{quoted(feature.name)} is a {feature.type}, and only numbers, dates and "
                    "categories can be `changeable`."
                )
                raise Invalid.at(["changeable"], "not_supported", detail)
            kind = LevelChoices if feature.type == "categorical" else NumberChoices
            choices.append(kind.of(pipeline, at, feature))
        return cls(pipeline, positions, choices)

    def is_additive(self, rule: DecisionRule) -> bool:
        """Whether the decision follows one score, to which each feature adds a part of its own.
        An amount that the costs name also moves the threshold."""
        names = self.pipeline.schema.names
        return (
            isinstance(self.pipeline.classifier, Linear)
            and len(self.pipeline.classes) == 2
            and self.pipeline.estimator.encoder.blocks.keys() <= _ADDITIVE
            and all(names[at] not in rule.amounts for at in self.positions)
        )

    @np.errstate(all="ignore")
    def find(
        self, batch: Batch, predictions: Predictions, rule: DecisionRule
    ) -> list[Found | None]:
        """`predictions` are the rows' own under `rule`."""
        rows = (np.array([row]) for row in range(len(batch)))
        return [_Search(self, rule, batch[row], predictions[row]).run() for row in rows]


class _Path(NamedTuple):
    """Values to try for one feature, the nearest first, on top of other changes."""

    base: Changes
    feature: int
    start: float
    """The value before the first."""
    values: Floats


class _Tried(NamedTuple):
    path: _Path
    flips: Flags
    gains: Floats
    """How much the best other class has gained on the row's own."""


class _Search:
    def __init__(
        self, setup: Counterfactuals, rule: DecisionRule, row: Batch, predicted: Predictions
    ) -> None:
        self._setup, self._rule, self._row, self._predicted = setup, rule, row, predicted
        self._choices, self._choice = setup.choices, int(predicted.choices[0])
        self._current: list[float] = row.values[0, setup.positions].tolist()
        self._others = np.delete(np.arange(predicted.scores.shape[1]), self._choice)
        self._lead = float(self._leads(predicted.scores)[0])

    def run(self) -> Found | None:
        singles = self._try(self._paths({}, range(len(self._choices))))
        changes = self._nearest(singles)
        if changes is None and singles:
            search = self._solve if self._setup.is_additive(self._rule) else self._search_beam
            changes = search(singles)
        return None if changes is None else self._report(self._tighten(changes))

    def _paths(self, base: Changes, features: Iterable[int]) -> list[_Path]:
        return [
            _Path(base, at, self._choices[at].origin(self._current[at]), values)
            for at in features
            for values in self._choices[at].outwards(self._current[at])
            if len(values)
        ]

    def _predict(self, values: Floats) -> Predictions:
        """`values` is trial rows by the features that may change."""
        pipeline, parts = self._setup.pipeline, []
        for rows in row_slices(len(values), pipeline.schema.width, 1 << 20):
            batch = self._row[np.zeros(len(values[rows]), np.int64)]
            batch.values[:, self._setup.positions] = values[rows]
            parts.append(pipeline.predict(batch, self._rule))
        return Predictions.concatenate(parts)

    def _apply(self, changes: Changes) -> list[float]:
        return [changes.get(at, value) for at, value in enumerate(self._current)]

    def _leads(self, scores: Floats) -> Floats:
        return np.asarray(scores.take(self._others, 1).max(axis=1) - scores[:, self._choice])

    def _flips(self, predictions: Predictions) -> Flags:
        is_finite = np.isfinite(predictions.scores).all(axis=1)
        return np.asarray((predictions.choices != self._choice) & is_finite)

    def _try(self, paths: list[_Path]) -> list[_Tried]:
        """Predict all the paths at once."""
        if not paths:
            return []
        sizes, start, spans = [len(path.values) for path in paths], 0, []
        values = np.repeat([self._apply(path.base) for path in paths], sizes, axis=0)
        for path, size in zip(paths, sizes, strict=True):
            spans.append(slice(start, start := start + size))
            values[spans[-1], path.feature] = path.values
        predictions = self._predict(values)
        flips, gains = self._flips(predictions), self._leads(predictions.scores) - self._lead
        return [_Tried(path, flips[at], gains[at]) for path, at in zip(paths, spans, strict=True)]

    def _distance(self, changes: Changes) -> float:
        return sum(
            float(self._choices[at].distances(self._current[at], np.array([value]))[0])
            for at, value in changes.items()
        )

    def _nearest(self, tried: list[_Tried]) -> Changes | None:
        """The nearest changes that flip the decision. Each path's first flip is narrowed down."""
        best, least = None, np.inf
        while tried:
            narrower = []
            for path, flips, _ in tried:
                if not flips[first := int(flips.argmax())]:
                    continue
                near = float(path.values[first - 1]) if first else path.start
                far = float(path.values[first])
                if (distance := self._distance(changes := path.base | {path.feature: far})) < least:
                    best, least = changes, distance
                if len(between := self._choices[path.feature].between(near, far)):
                    narrower.append(path._replace(start=near, values=np.append(between, far)))
            tried = self._try(
                [p for p in narrower if self._distance(p.base | {p.feature: p.start}) < least]
            )
        return best

    def _solve(self, singles: list[_Tried]) -> Changes | None:
        curves: list[list[Curve]] = [[] for _ in self._choices]
        for (_, at, start, values), _, gains in singles:
            choices, values = self._choices[at], np.append(start, values)
            distances = choices.distances(self._current[at], values)
            curves[at].append(
                Curve(values, distances, np.append(0, gains), not choices.is_complete)
            )
        most = sum(max(curve.gains.max() for curve in own) for own in curves if own)
        if (needed := self._find_needed_gain(most)) is None:
            return None
        plan = plan_changes(curves, needed)
        changes = plan and self._nearest(self._try(self._paths(plan.fixed, [plan.last])))
        return changes or self._search_beam(singles)  # Only rounding can spoil a plan.

    def _find_needed_gain(self, most: float) -> float | None:
        """The least gain that flips the decision, or None if `most` does not."""
        pipeline, low, high = self._setup.pipeline, 0.0, most
        assert isinstance(pipeline.classifier, Linear)
        direction = np.where(np.arange(2) == self._choice, -0.5, 0.5)
        shares, rows = np.arange(1, 129) / 128, self._row[np.zeros(128, np.int64)]
        for _ in range(4):
            gains = low + (high - low) * shares
            scored = pipeline.classifier.classify(
                self._predicted.scores + gains[:, None] * direction
            )
            flips = self._flips(pipeline.decide(scored, rows, self._rule))
            if not flips[first := int(flips.argmax())]:
                return None if high == most else high
            low, high = float(gains[first - 1]) if first else low, float(gains[first])
        return high

    def _search_beam(self, tried: list[_Tried]) -> Changes | None:
        """Add one change at a time, to each of the few sets of changes that have gained most."""
        reached: dict[frozenset[int], float] = {frozenset(): 0.0}
        while tried:
            ahead: dict[frozenset[int], Changes] = {}
            for path, _, gains in tried:
                gain, features = (
                    gains[best := gains.argmax()],
                    frozenset([*path.base, path.feature]),
                )
                if gain > max(reached[frozenset(path.base)], reached.get(features, 0)):
                    reached[features] = gain
                    ahead[features] = path.base | {path.feature: float(path.values[best])}
            paths, everything = [], set(range(len(self._choices)))
            for features in sorted(ahead, key=reached.__getitem__, reverse=True)[:BEAM_WIDTH]:
                paths += self._paths(ahead[features], sorted(everything - features))
            if changes := self._nearest(tried := self._try(paths)):
                return changes
        return None

    def _tighten(self, changes: Changes) -> Changes:
        """Undo or lessen each change, as far as the others allow."""
        pending = sorted(changes, key=lambda at: self._distance({at: changes[at]}))
        while len(changes) > 1 and pending:
            at = pending.pop()
            rest = {other: value for other, value in changes.items() if other != at}
            if self._flips(self._predict(np.array([self._apply(rest)])))[0]:
                changes, pending = rest, list(rest)
            elif nearer := self._nearest(self._try(self._paths(rest, [at]))):
                changes = min(changes, nearer, key=self._distance)
        return changes

    def _report(self, changes: Changes) -> Found:
        pipeline, predicted = self._setup.pipeline, self._predict(np.array([self._apply(changes)]))
        choice, positive = int(predicted.choices[0]), pipeline.rule.positive
        chances, names = predicted.probabilities, pipeline.schema.names
        return Found(
            {
                names[self._setup.positions[at]]: self._choices[at].cell(changes[at])
                for at in sorted(changes)
            },
            pipeline.classes[choice],
            None
            if chances is None
            else float(chances[0, choice if positive is None else positive]),
        )
