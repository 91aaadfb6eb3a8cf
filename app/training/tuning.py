"""Choosing one setting from a path of values, by rows that each fit has not seen."""

from collections.abc import Iterable, Iterator

import numpy as np

from app.classifiers.sample import Path, Sample
from app.training.candidate import Candidate
from app.training.report import Tuning
from app.training.request import Metric
from app.training.study import Part
from app.training.tally import Tally, shortfall

CLEARLY_WORSE = 1.05
MIN_JUDGED = 2_000
MAX_JUDGED_CELLS = 4_000_000
MAX_SEARCH_WORK = 20_000_000_000


def tuned(path: Path, candidate: Candidate, part: Part, sample: Sample) -> Tuning | None:
    """None when the rows are too few to hold any out."""
    metric = candidate.metric or candidate.method.metric
    alone = path.leave_one_out is not None and part.study.independent
    most = _judged_rows(path, sample, candidate.layout(part.study).derived.stop)
    if alone and sample.counts.max() > 1:
        walks = [_leaving_one_out(path, sample, most, metric)]
    else:
        walks = [_walk(path, candidate, *split, most, metric) for split in part.splits()]
    steps = (Tally.pooled(tallies) for tallies in zip(*walks, strict=True))
    scores = [tally.score(metric) for tally in _while_improving(steps, path.patience)]
    if all(score is None for score in scores):
        return None
    shortfalls = np.array([shortfall(metric, score) for score in scores])
    return Tuning(
        setting=path.setting,
        metric=metric,
        method="leave_one_out" if alone else "folds",
        values=list(path.values[: len(scores)]),
        scores=scores,
        chosen=path.values[int(np.argmax(shortfalls <= shortfalls.min() + 1e-12))],
    )


def _judged_rows(path: Path, sample: Sample, width: int) -> int:
    """A method that can leave rows out keeps them all, and compares each judged row with them."""
    most = MAX_JUDGED_CELLS // (width + sample.n_classes)
    if path.leave_one_out:
        most = min(most, 10_000, MAX_SEARCH_WORK // (sample.n_rows * sample.n_terms))
    return max(MIN_JUDGED, most)


def _leaving_one_out(path: Path, sample: Sample, most: int, metric: Metric) -> Iterator[Tally]:
    assert path.leave_one_out is not None
    some = sample.some(most)
    for verdict in path.leave_one_out(sample, some):
        yield Tally.of(verdict, some.y, ranked=metric == "roc_auc")


def _walk(
    path: Path, candidate: Candidate, train: Part, test: Part, most: int, metric: Metric
) -> Iterator[Tally]:
    encoder, some = train.encoder(candidate.layout(train.study)), test.some(most)
    sample = candidate.sample(train, encoder, lambda path: path.fallback)
    for verdict in path.walk(sample, encoder.encode(some.batch)):
        yield Tally.of(
            verdict.finite().widened(train.counts > 0), some.y, ranked=metric == "roc_auc"
        )


def _while_improving(steps: Iterable[Tally], patience: int | None) -> Iterator[Tally]:
    """Judged by log loss whatever the metric, since accuracy is level where a path begins."""
    best, waited = np.inf, 0
    for tally in steps:
        yield tally
        loss = shortfall("log_loss", tally.score("log_loss"))
        best, waited = min(best, loss), 0 if loss < best * (1 - 1e-4) else waited + 1
        if patience and (waited == patience or loss > CLEARLY_WORSE * best):
            return
