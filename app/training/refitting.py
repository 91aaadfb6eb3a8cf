"""Predict a table's new rows by models that learnt as the version did, for its gate.

Validation by time never trains on the newest rows, and shuffled folds leave out old rows too.
Neither shows what the version gained from the new rows. So each of these models is fitted on all
the earlier rows, and on the other folds of the new ones.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.classifiers.sample import hash_uniform
from app.compute.arrays import Bytes, Flags
from app.compute.partitions import Tick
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

    def predict_new_rows(self, is_new: Flags, tick: Tick) -> list[HeldOut]:
        """Return each fold's predictions, after calibration and the decision rule.

        `is_new` has a flag for each row of the table. The rows of one id share a fold. A fold
        without rows is left out, and a fit that fails raises `Invalid`.
        """
        examples = self.data.with_tick(tick).examples.map(partial(_assign, np.packbits(is_new)))
        # As under a holdout, there is one more fold id than there are folds.
        data = self.data.with_rows(examples, Splitter(FOLDS, holdout=0.5, ordered=False))
        tests = [Subset(data, (fold,)) for fold in range(FOLDS)]
        tasks = [partial(self._predict, test) for test in tests if test.n_rows]
        folds = list(self.fitting.runner.run(tasks))
        return self.postprocessor.apply(folds) if folds else []

    def _predict(self, test: Subset) -> HeldOut:
        others = tuple(each for each in test.data.splitter.fold_ids if each not in test.fold_ids)
        fitted = self.fitting.fit(Subset(test.data, others))
        return evaluate_fold(fitted, test, self.postprocessor.rule).kept


def _assign(is_new: Bytes, examples: Examples) -> Examples:
    """Give the earlier rows the last fold id. `is_new` is packed, since it goes to every worker."""
    rows = examples.rows
    folds = hash_uniform(-1 - rows if examples.groups is None else examples.groups) * FOLDS
    flags = is_new[rows >> 3] >> (7 - (rows & 7)) & 1
    return replace(examples, fold_ids=np.where(flags, folds.astype(np.int64), FOLDS))
