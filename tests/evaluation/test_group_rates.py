"""The intervals of groups' rates and ratios."""

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from app.evaluation.group_rates import GroupRates, compare_groups
from app.pipeline.protected import ProtectedColumn


def compare(favoured, sizes):
    """Every row is labelled negative."""
    names = [f"g{n:02}" for n in range(len(sizes))]
    rates = {
        name: GroupRates.of(n, np.array([k, n - k]), np.array([[k, n - k], [0, 0]]), {})
        for name, k, n in zip(names, favoured, sizes, strict=True)
    }
    return list(compare_groups(ProtectedColumn(name="column", levels=names), rates))


def ends(group, name):
    return group.intervals[name].low, group.intervals[name].high


def test_intervals_agree_with_statsmodels():
    worse, _ = compare([217, 1_776], [339, 2_041])
    wilson = proportion_confint(339 - 217, 339, method="wilson")
    assert ends(worse, "selection_rate") == pytest.approx(wilson)
    assert ends(worse, "false_positive_rate") == pytest.approx(wilson)
    score = confint_proportions_2indep(217, 339, 1_776, 2_041, "score", "ratio")
    assert ends(worse, "favourable_ratio") == pytest.approx(score, abs=0.001)


@pytest.mark.parametrize(
    ("shares", "sizes"),
    [([0.6, 0.75], [40, 60]), ([0.08, 0.1], [300, 300]), ([0.72] + [0.9] * 7, [60] + [25] * 7)],
)
def test_a_ratios_interval_covers_the_truth(shares, sizes):
    rng = np.random.default_rng(0)
    found = [compare(rng.binomial(sizes, shares), sizes)[0] for _ in range(300)]
    low, high = np.array([ends(group, "favourable_ratio") for group in found]).T
    assert ((low <= 0.8) & (high >= 0.8)).mean() > 0.92
    assert np.mean([group.is_clearly_under for group in found]) < 0.05


def test_a_tiny_best_group_does_not_hide_a_gap_between_large_ones():
    worse, better, _ = compare([500, 780, 2], [1_000, 1_000, 2])
    assert (worse.is_clearly_under, better.is_under, better.is_clearly_under) == (True, True, False)


def test_groups_that_never_get_the_favourable_answer():
    never, _ = compare([0, 30], [30, 30])
    assert (never.favourable_ratio, never.is_clearly_under) == (0, True)
    assert [each.favourable_ratio for each in compare([0, 0], [5, 5])] == [None, None]
