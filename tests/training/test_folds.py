from collections import Counter

import numpy as np
import pytest

from app.config.limits import Limits
from app.tables.reader import TableReader
from app.training import folds
from app.training.data import value_counts
from app.training.data.prepare import prepare_data
from app.training.request import Validation
from tests.learning import clouds, request_for, table_of

X, Y = clouds(300)
KEYS = np.random.default_rng(1).integers(0, 40, 300)


def split_rows(cuts=(), subset=lambda whole: whole, **validation):
    """Return the training rows and test rows of each split."""
    request = request_for(np.column_stack([X, KEYS]), Y, validation=validation)
    data, _ = prepare_data(TableReader(table_of(request, cuts)), request, Limits())
    return [
        [side.subsample().rows.tolist() for side in split] for split in subset(data.whole).splits()
    ]


@pytest.mark.parametrize("count", [2, 5, 7])
def test_folds_are_stratified_and_test_every_row_once(count):
    found = split_rows(folds=count)
    assert sorted(row for _, test in found for row in test) == list(range(300))
    assert all(sorted(train + test) == list(range(300)) for train, test in found)
    sizes = np.array([np.bincount(Y[test]) for _, test in found])
    assert len(sizes) == count
    assert np.ptp(sizes, axis=0).max() <= 1


def test_a_holdout_is_stratified():
    [(_, test)] = split_rows(holdout=0.3)
    assert np.abs(np.bincount(Y[test]) - 0.3 * np.bincount(Y)).max() <= 1


def test_a_very_large_table_gets_a_holdout_unless_folds_are_asked_for(monkeypatch):
    monkeypatch.setattr(folds, "MAX_FOLDED_ROWS", 100)
    assert (len(split_rows()), len(split_rows(folds=5))) == (1, 5)


def test_auto_gets_a_holdout_where_every_class_is_large(monkeypatch):
    monkeypatch.setattr(folds, "MAX_FOLDED_CLASS_ROWS", 100)
    splitters = [
        folds.Splitter.of(Validation(), Counter(yes=rarest, no=900), 3, auto=auto)
        for rarest, auto in ((101, True), (100, True), (101, False))
    ]
    assert [each.holdout for each in splitters] == [0.2, None, None]


def test_the_seed_changes_the_folds():
    assert split_rows(seed=1) == split_rows(seed=1) != split_rows(seed=2)


@pytest.mark.parametrize(
    "validation", [{}, {"holdout": 0.2}, {"group_by": "x5"}, {"order_by": "x5"}]
)
def test_fold_assignment_is_invariant_to_partitioning(validation, monkeypatch):
    monkeypatch.setattr(folds, "SHUFFLE_BLOCK", 16)
    assert split_rows([1, 90, 91, 250], **validation) == split_rows(**validation)


@pytest.mark.parametrize("subset", [lambda whole: whole, lambda whole: whole.splits()[-1][0]])
@pytest.mark.parametrize("splitter", [{}, {"folds": 2}, {"holdout": 0.25}])
class TestInOuterAndInnerSplits:
    @pytest.mark.parametrize("counted", [10, 1_000])
    def test_a_group_is_never_on_both_sides(self, subset, splitter, counted, monkeypatch):
        monkeypatch.setattr(value_counts, "MAX_COUNTED", counted)
        found = split_rows(subset=subset, group_by="x5", **splitter)
        assert found
        assert not any(set(KEYS[train]) & set(KEYS[test]) for train, test in found)

    def test_time_ordered_splits_train_only_on_earlier_rows(self, subset, splitter):
        found = split_rows(subset=subset, order_by="x5", **splitter)
        assert found
        assert all(KEYS[train].max() < KEYS[test].min() for train, test in found)
