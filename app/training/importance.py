"""What each feature is worth: to the model, and on its own."""

from dataclasses import dataclass, field

import numpy as np

from app.classifiers.arrays import Floats, Ints, row_slices
from app.pipeline.batch import Batch
from app.pipeline.schema import Schema
from app.training.examples import Examples
from app.training.fitting import Fit
from app.training.metrics import Importance
from app.training.study import Part, Study
from app.training.tally import MIN_PROBABILITY

MAX_SHUFFLED = 50
MAX_ROWS = 2_000
MAX_WORK = 500_000_000
MAX_CELLS = 20_000_000


def lone_powers(study: Study) -> Floats:
    """The share of the baseline's errors that each feature avoids alone; NaN if unused or text."""
    some, n_classes = study.whole.some(5_000), len(study.classes)
    columns = np.nan_to_num(some.batch.values.T, nan=1e300)
    runs = row_slices(len(columns), len(some) * n_classes, 1 << 20)
    errors = np.concatenate([_lone_errors(columns[run], some.y, n_classes) for run in runs])
    powers = (1 - errors / max(1, len(some) - np.bincount(some.y).max())).clip(0)
    return np.where([f.used and f.type != "text" for f in study.schema.features], powers, np.nan)


def _lone_errors(columns: Floats, y: Ints, n_classes: int) -> Floats:
    """A row is voted on by the others with its value or, failing those, by the next ones."""
    order = np.argsort(columns, axis=1)
    values = np.take_along_axis(columns, order, axis=1)
    steps = np.diff(values, axis=1, prepend=values[:, :1])
    levels = (steps > 0).cumsum(axis=1) + len(y) * np.arange(len(columns))[:, None]
    own = y[order][:, :, None] == np.arange(n_classes)
    counts = np.bincount((levels * n_classes + y[order]).ravel(), minlength=own.size)
    votes = (counts.reshape(-1, n_classes)[levels] - own).astype(float)
    beside = np.pad(own, [(0, 0), (2, 2), (0, 0)])
    below, above = (
        beside[:, a : a + len(y)] * 1.0 + beside[:, a + 1 : a + 1 + len(y)] for a in (0, 3)
    )
    leaning = np.where(steps < np.roll(steps, -1, axis=1), 1.1, 0.9)[:, :, None]
    votes = np.where(votes.any(axis=2, keepdims=True), votes, leaning * below + above)
    winners = (votes + np.bincount(y, minlength=n_classes) / (100 * len(y))).argmax(axis=2)
    return np.asarray((winners != y[order]).sum(axis=1), np.float64)


@dataclass
class Shuffles:
    """Gathers, fold by fold, how much worse held-out rows are judged with a feature shuffled."""

    schema: Schema
    alone: Floats
    rises: dict[int, float] = field(default_factory=dict)
    rows: int = 0

    def add(self, fitted: Fit, test: Part) -> None:
        used = np.flatnonzero([feature.used for feature in self.schema.features])
        tried = used[np.argsort(-np.nan_to_num(self.alone[used], nan=2), kind="stable")]
        tried, work = tried[:MAX_SHUFFLED].tolist(), fitted.scorer.classifier.search_work
        affordable = min(MAX_WORK // max(1, work), MAX_CELLS // len(self.alone)) // len(tried)
        share = test.n_rows / test.study.whole.n_rows
        some = test.some(max(30, int(min(MAX_ROWS, affordable) * share)))
        order = np.random.default_rng(0).permutation(len(some))
        before = _loss(fitted, some.batch, some)
        for position in tried:
            after = _loss(fitted, self._shuffled(some.batch, position, order), some)
            self.rises[position] = self.rises.get(position, 0) + after - before
        self.rows += len(some)

    def _shuffled(self, batch: Batch, position: int, order: Ints) -> Batch:
        values, words = batch.values.copy(), batch.words
        values[:, position] = values[order, position]
        if words is not None and (name := self.schema.names[position]) in self.schema.vocabularies:
            own = np.concatenate(
                [np.full(len(v), key == name) for key, v in self.schema.vocabularies.items()]
            )
            words = (words.multiply(~own) + words[order].multiply(own)).tocsr()
        return Batch(values, words)

    def importances(self) -> list[Importance]:
        found = [
            Importance(
                feature=feature.name,
                importance=self.rises[at] / max(1, self.rows) if at in self.rises else None,
                alone=None if np.isnan(self.alone[at]) else self.alone[at],
            )
            for at, feature in enumerate(self.schema.features)
            if feature.used
        ]
        return sorted(found, key=lambda i: (i.importance is None, -(i.importance or 0)))


def _loss(fitted: Fit, batch: Batch, truth: Examples) -> float:
    verdict = fitted.judge(batch)
    if verdict.probabilities is None:
        return float((verdict.choices != truth.y).sum())
    given = verdict.probabilities[np.arange(len(truth)), truth.y]
    return float(-np.log(given.clip(MIN_PROBABILITY)).sum())
