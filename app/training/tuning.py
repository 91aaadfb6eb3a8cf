"""Tune one hyperparameter along a path of values, by cross-validation or leave-one-out."""

from collections.abc import Iterable, Iterator

import numpy as np

from app.classifiers.sample import Path, Sample
from app.training.candidate import Candidate
from app.training.report import Tuning
from app.training.request import Metric
from app.training.study import Part
from app.training.tally import Tally, shortfall

EARLY_STOP_RATIO = 1.05
MIN_TEST_ROWS = 2_000
MAX_TEST_CELLS = 4_000_000
MAX_SEARCH_WORK = 20_000_000_000


def tuned(path: Path, candidate: Candidate, part: Part, sample: Sample) -> Tuning | None:
    """Score the path's values and choose the best. Return None if there are too few rows."""
    metric = candidate.metric or candidate.method.metric
    leave_one_out = path.leave_one_out is not None and part.study.independent
    max_rows = _limit_test_rows(path, sample, candidate.layout(part.study).derived.stop)
    if leave_one_out and sample.counts.max() > 1:
        fold_paths = [_score_leave_one_out(path, sample, max_rows, metric)]
    else:
        fold_paths = [
            _score_split(path, candidate, *split, max_rows, metric) for split in part.splits()
        ]
    steps = (Tally.pooled(tallies) for tallies in zip(*fold_paths, strict=True))
    scores = [tally.score(metric) for tally in _stop_early(steps, path.patience)]
    if all(score is None for score in scores):
        return None
    losses = np.array([shortfall(metric, score) for score in scores])
    return Tuning(
        setting=path.setting,
        metric=metric,
        method="leave_one_out" if leave_one_out else "folds",
        values=list(path.values[: len(scores)]),
        scores=scores,
        chosen=path.values[int(np.argmax(losses <= losses.min() + 1e-12))],
    )


def _limit_test_rows(path: Path, sample: Sample, width: int) -> int:
    """Return how many rows to score. Leave-one-out compares each with every training row, so it
    gets fewer."""
    max_rows = MAX_TEST_CELLS // (width + sample.n_classes)
    if path.leave_one_out:
        max_rows = min(max_rows, 10_000, MAX_SEARCH_WORK // (sample.n_rows * sample.n_terms))
    return max(MIN_TEST_ROWS, max_rows)


def _score_leave_one_out(
    path: Path, sample: Sample, max_rows: int, metric: Metric
) -> Iterator[Tally]:
    assert path.leave_one_out is not None
    test_rows = sample.some(max_rows)
    for predictions in path.leave_one_out(sample, test_rows):
        yield Tally.of(predictions, test_rows.y, ranked=metric == "roc_auc")


def _score_split(
    path: Path, candidate: Candidate, train: Part, test: Part, max_rows: int, metric: Metric
) -> Iterator[Tally]:
    encoder, test_rows = train.encoder(candidate.layout(train.study)), test.some(max_rows)
    sample = candidate.sample(train, encoder, lambda path: path.fallback)
    for predictions in path.walk(sample, encoder.encode(test_rows.batch)):
        yield Tally.of(
            predictions.finite().widened(train.counts > 0), test_rows.y, ranked=metric == "roc_auc"
        )


def _stop_early(steps: Iterable[Tally], patience: int | None) -> Iterator[Tally]:
    """Yield steps until the log loss stops improving.

    Log loss is used whatever the tuning metric, because accuracy is flat at the start of a path.
    """
    best, waited = np.inf, 0
    for tally in steps:
        yield tally
        loss = shortfall("log_loss", tally.score("log_loss"))
        best, waited = min(best, loss), 0 if loss < best * (1 - 1e-4) else waited + 1
        if patience and (waited == patience or loss > EARLY_STOP_RATIO * best):
            return
