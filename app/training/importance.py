"""What each feature is worth to the model."""

from dataclasses import dataclass, field

import numpy as np

from app.classifiers.arrays import Ints
from app.pipeline.batch import Batch
from app.pipeline.schema import Schema
from app.training.examples import Examples
from app.training.fitting import Fit
from app.training.glance import Glance
from app.training.metrics import Importance
from app.training.study import Part
from app.training.tally import MIN_PROBABILITY

MAX_SHUFFLED = 50
MAX_ROWS = 2_000
MAX_WORK = 500_000_000
MAX_CELLS = 20_000_000


@dataclass
class Shuffles:
    """Gathers, fold by fold, how much worse held-out rows are judged with a feature shuffled."""

    schema: Schema
    glance: Glance
    rises: dict[int, float] = field(default_factory=dict)
    rows: int = 0

    def add(self, fitted: Fit, test: Part) -> None:
        used = np.flatnonzero([feature.used for feature in self.schema.features])
        tried = used[np.argsort(-self.glance.association[used], kind="stable")]
        tried, work = tried[:MAX_SHUFFLED].tolist(), fitted.scorer.classifier.search_work
        affordable = min(MAX_WORK // max(1, work), MAX_CELLS // len(self.schema.features)) // len(
            tried
        )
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
                alone=None if np.isnan(self.glance.alone[at]) else self.glance.alone[at],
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
