"""Predict a table's new rows by models that learnt as the version did, for its gate.

Validation by time never trains on the newest rows, and shuffled folds leave out old rows too.
Neither shows what the version gained from the new rows. So each of these models is fitted on all
the earlier rows, and on the other folds of the new ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from app.classifiers.sample import hash_uniform
from app.compute.arrays import Floats, Ints
from app.compute.partitions import Tick
from app.pipeline.postprocessing import calibrate
from app.training.cross_validation import FoldFitting
from app.training.data.training_data import Examples, Subset, TrainingData
from app.training.folds import FOLDS, Splitter
from app.training.held_out import HeldOut, evaluate_fold
from app.training.postprocessing import Postprocessor


@dataclass(frozen=True)
class Refitting:
    data: TrainingData
    fitting: FoldFitting
    """How to fit the version's method, with its settings as they were chosen."""
    postprocessor: Postprocessor

    def find_rows(self) -> Ints:
        """The positions in the table of the rows that the version was fitted on."""
        return np.concatenate(list(self.data.examples.map(attrgetter("rows"))))

    def predict_new_rows(
        self, rows: Ints, times: Floats | None, validated: Sequence[HeldOut], tick: Tick
    ) -> list[HeldOut]:
        """Return each fold's predictions, after calibration and the decision rule.

        `rows` are ascending positions in the table, of at least one row that was fitted on.
        `validated` are the version's own held-out rows. A fit that fails raises `Invalid`.
        """
        folds = None if self.data.clustered else _cut_into_periods(times)
        examples = self.data.with_tick(tick).examples.map(partial(_assign, rows, folds))
        # As under a holdout, there is one more fold id than there are folds.
        data = self.data.with_rows(examples, Splitter(FOLDS, holdout=0.5, ordered=False))
        data = replace(data, clustered=False)  # These fits report no standard errors.
        # The tests see only the new rows, so that a long history does not thin their sample.
        new = replace(data, splitter=Splitter(FOLDS, holdout=None, ordered=False))
        splits = [
            (Subset(data, (*train, FOLDS)), Subset(new, test))
            for train, test in new.splitter.splits(new.splitter.fold_ids)
        ]
        tasks = [partial(self._predict, *split, validated) for split in splits if split[1].n_rows]
        return list(self.fitting.runner.run(tasks))

    def _predict(self, train: Subset, test: Subset, validated: Sequence[HeldOut]) -> HeldOut:
        """The calibrator and the threshold are fitted as the version's were, less these rows."""
        fitted = self.fitting.fit(train)
        calibrator, rule = None, self.postprocessor.rule
        fold = evaluate_fold(fitted, test, rule).kept
        if self.postprocessor.needs_fit:
            rest = [_leave_out(each, fold) for each in validated]
            calibrator, rule = self.postprocessor.fit(
                rest if any(each.known.any() for each in rest) else validated, strict=False
            )
        return replace(fold, predictions=rule.decide(calibrate(fold.predictions, calibrator)))


def _leave_out(rows: HeldOut, others: HeldOut) -> HeldOut:
    assert rows.rows is not None
    assert others.rows is not None
    return rows[~np.isin(rows.rows, others.rows)]


def _cut_into_periods(times: Floats | None) -> Ints | None:
    """Give rows that are near in time one fold, if that leaves no fold nearly empty."""
    if times is None:
        return None
    starts = np.sort(times)[len(times) * np.arange(1, FOLDS) // FOLDS]
    folds = np.searchsorted(starts, times, side="right")
    return folds if np.bincount(folds, minlength=FOLDS).min() >= len(times) / (2 * FOLDS) else None


def _assign(new_rows: Ints, folds: Ints | None, examples: Examples) -> Examples:
    """Give the earlier rows the last fold id. Without `folds`, the rows of one id share a fold."""
    at = np.searchsorted(new_rows, examples.rows).clip(max=len(new_rows) - 1)
    keys = -1 - examples.rows if examples.groups is None else examples.groups
    chosen = (hash_uniform(keys) * FOLDS).astype(np.int64) if folds is None else folds[at]
    return replace(examples, fold_ids=np.where(new_rows[at] == examples.rows, chosen, FOLDS))
