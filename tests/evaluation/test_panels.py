"""The whole gate on simulated panels. `benchmarks.verdicts` runs the same cases many times."""

from dataclasses import replace

import numpy as np
import pytest

from app.evaluation.verdict import ComparisonResult, Gate
from app.tasks.gate import prepare_promotion
from benchmarks import verdicts
from benchmarks.panels import DECLARED, Business

SEEDS = range(len(DECLARED))
"""One for each way of declaring the columns."""


@pytest.mark.parametrize("seed", SEEDS)
def test_each_fault_is_held(seed):
    held = verdicts.try_faults(Business(seed, 1_000))
    assert held == dict.fromkeys(held, True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sound_month_is_not_suspect_and_an_equal_version_is_not_better(seed):
    assert not any(verdicts.try_sound_month(Business(seed, 500)).values())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_price_rise_is_learnt_at_once(seed):
    assert all(verdicts.try_price_rise(Business(seed, 2_000)).values())


def still_business(**request):
    """Its customers' rows are the same every month, and so few leave that whole runs recur."""
    business = Business(0, 1_000)
    business.rows_change, business.leaving = False, 0.012
    business.request |= request
    return business, [business.next_month() for _ in range(2)]


def joined(months):
    return {name: np.concatenate([month[name] for month in months]) for name in months[0]}


@pytest.mark.parametrize("left_out", [[], ["month"]], ids=["dated", "undated"])
def test_a_row_that_equals_last_months_is_new_but_a_copy_of_it_is_not(left_out):
    business, months = still_business()
    old, new = ({k: v for k, v in month.items() if k not in left_out} for month in months)
    serving = business.fit([old])[0]
    assert business.gate([old, new], serving).difference.rows == 1_000
    assert business.gate([{k: v[::-1] for k, v in old.items()}], serving).difference is None
    cumulative = business.gate([joined([old, new])], serving).difference
    assert cumulative is None if left_out else cumulative.rows == 1_000


def test_rows_whose_rare_levels_hash_alike_are_new():
    rng, business = np.random.default_rng(0), Business(0, 10)

    def draw():
        shops = np.array([f"s{number}" for number in rng.zipf(1.3, 3_000)])
        left = np.where(rng.random(3_000) < 0.2 + 0.3 * (shops == "s1"), "yes", "no")
        return {"shop": shops, "usage": rng.integers(0, 200, 3_000), "left": left}

    old = draw()
    serving = business.fit([old])[0]
    assert "shop" in serving.pipeline.schema.pooled
    assert business.gate([old, draw()], serving).difference.rows == 3_000


def test_a_large_version_loses_no_row_of_a_table_that_holds_none_of_its_own(monkeypatch):
    monkeypatch.setattr("app.evaluation.fingerprints.CAPACITY", 500)
    rng, business = np.random.default_rng(0), Business(0, 10)
    old, new = (
        {"a": a, "b": b, "left": np.where(a + noise > 0, "yes", "no")}
        for a, b, noise in rng.normal(size=(2, 3, 2_000))
    )
    serving = business.fit([old])[0]
    assert business.gate([new], serving).difference.rows == 2_000
    assert business.gate([joined([old, new])], serving).difference.rows == pytest.approx(
        500, rel=0.2
    )


def test_a_window_leaves_older_rows_out_of_the_check_and_the_verdict():
    business = Business(1, 500)
    months = [business.next_month() for _ in range(2)]
    months[0] = months[0] | {"fee": 100 * months[0]["fee"]}
    result = business.gate([joined(months)], window_days=20)
    assert (result.checks, result.difference.rows) == ([], 500)


@pytest.mark.parametrize(("asked", "breaks"), [("auto", []), ("lda", ["outputs_lost"])])
def test_an_output_that_auto_gave_by_chance_does_not_bar_other_methods(asked, breaks):
    business = Business(0, 200)
    old, new = business.fit(business.history, algorithm="lda")[0], business.serving
    old = replace(old, report=old.report.model_copy(update={"request": {"algorithm": asked}}))
    pending = prepare_promotion(Gate(), 1, old, new, ComparisonResult(None, None, ""))
    assert [each.code for each in pending.breaks] == breaks
    assert [each.code for each in (*pending.breaks, *pending.result.warnings)] == ["outputs_lost"]
