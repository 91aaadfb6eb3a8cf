"""A gap that training never met gives the mean of the scores that the row could have had."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from tests.learning import learn

ROWS = 900


def table():
    rng = np.random.default_rng(0)
    debt, age = rng.lognormal(size=ROWS), rng.normal(size=ROWS)
    plan, shop = rng.choice(3, ROWS, p=[0.7, 0.2, 0.1]), rng.zipf(1.2, ROWS) % 400
    log_odds = 3 * (debt > 2) + age**2 + 2 * (plan == 1) * age + 2 * (shop == 1) - 3
    rows = [
        {"debt": debt[i], "age": age[i], "plan": "abc"[plan[i]], "shop": f"s{shop[i]}"}
        for i in range(ROWS)
    ]
    rows = [{k: v if isinstance(v, str) else float(v) for k, v in row.items()} for row in rows]
    return rows, rng.random(ROWS) < expit(log_odds)


@pytest.mark.parametrize(
    "expand", [{"ramps": 8}, {"pairs": 3}, {"kernel": 60}, {"splines": 5}, None], ids=str
)
def test_a_blank_scores_as_the_mean_over_the_training_values(expand):
    rows, y = table()
    model = learn("logistic", rows, y, {"strength": 1e-3}, preprocess={"expand": expand})
    assert model.pipeline.estimator.encoder.layout.sparse_categories
    for name in rows[0]:
        for row in rows[:3]:
            filled = model.scores([row | {name: other[name]} for other in rows])
            # The kernel averages over a number's quantiles, and not over every row.
            assert_allclose(model.scores([row | {name: None}])[0], filled.mean(axis=0), atol=0.02)


@pytest.mark.parametrize("expand", [{"ramps": 8}, {"splines": 5}, {"polynomial": 3}], ids=str)
def test_a_blank_contributes_nothing(expand):
    rows, y = table()
    rows = [{"debt": row["debt"], "plan": row["plan"]} for row in rows]
    model = learn("logistic", rows, y, {"strength": 1e-3}, preprocess={"expand": expand})
    answer = model.ask([{"debt": None, "plan": None}], include=["contributions"])
    assert answer["contributions"][0]["values"] == pytest.approx({"debt": 0, "plan": 0}, abs=1e-9)
