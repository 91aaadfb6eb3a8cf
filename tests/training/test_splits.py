import numpy as np
import pytest

from app.limits import Limits
from app.training import census, dealing, splits
from app.training.intake import study_of
from app.training.pieces import Pieces
from tests.learning import clouds, request_for, table_of

X, Y = clouds(300)
KEYS = np.random.default_rng(1).integers(0, 40, 300)


def folds(cuts=(), part=lambda whole: whole, **validation):
    """Return the training rows and test rows of each split."""
    request = request_for(np.column_stack([X, KEYS]), Y, validation=validation)
    study, _ = study_of(Pieces(table_of(request, cuts)), request, Limits())
    return [[side.some().rows.tolist() for side in split] for split in part(study.whole).splits()]


@pytest.mark.parametrize("count", [2, 5, 7])
def test_folds_are_stratified_and_test_every_row_once(count):
    found = folds(folds=count)
    assert sorted(row for _, test in found for row in test) == list(range(300))
    assert all(sorted(train + test) == list(range(300)) for train, test in found)
    sizes = np.array([np.bincount(Y[test]) for _, test in found])
    assert len(sizes) == count
    assert np.ptp(sizes, axis=0).max() <= 1


def test_a_holdout_is_stratified():
    [(_, test)] = folds(holdout=0.3)
    assert np.abs(np.bincount(Y[test]) - 0.3 * np.bincount(Y)).max() <= 1


def test_a_very_large_table_gets_a_holdout_unless_folds_are_asked_for(monkeypatch):
    monkeypatch.setattr(splits, "MAX_FOLDED_ROWS", 100)
    assert (len(folds()), len(folds(folds=5))) == (1, 5)


def test_the_seed_changes_the_folds():
    assert folds(seed=1) == folds(seed=1) != folds(seed=2)


@pytest.mark.parametrize(
    "validation", [{}, {"holdout": 0.2}, {"group_by": "x5"}, {"order_by": "x5"}]
)
def test_fold_assignment_is_invariant_to_partitioning(validation, monkeypatch):
    monkeypatch.setattr(dealing, "DECK", 16)
    assert folds([1, 90, 91, 250], **validation) == folds(**validation)


@pytest.mark.parametrize("part", [lambda whole: whole, lambda whole: whole.splits()[-1][0]])
@pytest.mark.parametrize("scheme", [{}, {"folds": 2}, {"holdout": 0.25}])
class TestInOuterAndInnerSplits:
    @pytest.mark.parametrize("counted", [10, 1_000])
    def test_a_group_is_never_on_both_sides(self, part, scheme, counted, monkeypatch):
        monkeypatch.setattr(census, "MAX_COUNTED", counted)
        found = folds(part=part, group_by="x5", **scheme)
        assert found
        assert not any(set(KEYS[train]) & set(KEYS[test]) for train, test in found)

    def test_time_ordered_splits_train_only_on_earlier_rows(self, part, scheme):
        found = folds(part=part, order_by="x5", **scheme)
        assert found
        assert all(KEYS[train].max() < KEYS[test].min() for train, test in found)
