"""Small versions of the simulations in `benchmarks/drift.py`."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import hypergeom

from app.evaluation.drift import rise_p_value
from benchmarks.drift import COLUMNS, Reference, flagged


@pytest.mark.parametrize(("n", "m"), [(8, 12), (20, 30_000), (10**8, 300)])
def test_the_p_value_is_never_below_fishers_and_close_where_it_is_small(n, m):
    a, b = np.array(list(product(*(np.linspace(0, rows, 9).astype(int) for rows in (n, m))))).T
    exact = hypergeom.sf(m - b - 1, n + m, m, n + m - a - b)
    found, small = rise_p_value(a, n, b, m), (exact < 0.01) & (exact > 1e-250)
    assert (found >= exact * 0.999).all()
    assert found[small] == pytest.approx(exact[small], rel=0.1, abs=0)


@pytest.mark.parametrize("kind", COLUMNS)
def test_batches_from_the_training_population_are_seldom_flagged(kind):
    sizes = [(30, 8), (30, 500), (300, 8), (300, 20), (300, 100)]
    assert np.mean([flagged(kind, *each, repeats=20) for each in sizes]) <= 0.05


def test_one_sigma_in_one_of_twenty_features_is_found_in_a_hundred_rows():
    assert flagged("numbers", 300, 100, repeats=100, shift=1) >= 0.9


def test_a_million_rows_show_a_real_shift_but_not_a_trivial_one():
    assert flagged("numbers", 20_000, 10**6, repeats=1, shift=0.1, features=1) == 0
    assert flagged("numbers", 20_000, 10**6, repeats=1, shift=0.4, features=1) == 1


def test_one_level_that_takes_over_is_found_among_hundreds():
    reference = Reference.of(np.arange(4_000.0)[:, None] % 200, categorical=True)
    assert reference.levels(np.full((20, 1), 7.0)).tolist() == [2]


def test_new_levels_are_drift_only_where_training_had_few_rare_ones():
    new = np.append(np.zeros(70), np.arange(1_000, 1_030))[:, None]
    rare, common = (np.append(np.zeros(140), np.arange(60) % n + 1)[:, None] for n in (60, 3))
    assert Reference.of(rare, categorical=True).levels(new).tolist() == [0]
    assert Reference.of(common, categorical=True).levels(new).tolist() == [2]
