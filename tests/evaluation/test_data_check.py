"""A finding needs a change that is both large and beyond chance."""

import numpy as np
import pytest

from app.evaluation.data_check import DataCheck
from app.evaluation.scored_rows import ScoredRows
from benchmarks.panels import Business

BUSINESS = Business(0, 10)


def draw(seed, n=2_000):
    """`copy` repeats `usage`, which makes naive Bayes much too sure."""
    rng = np.random.default_rng(seed)
    usage = rng.normal(size=n)
    return {
        "usage": usage,
        **{f"copy{at}": usage + rng.normal(0, 0.1, n) for at in range(5)},
        "amount": rng.lognormal(3, 2, n) * (rng.random(n) < 0.5),
        "login": (20_000 + 30 * seed + rng.integers(0, 30, n)).astype("M8[D]").astype("M8[us]"),
        "left": np.where(1.5 * usage - 3.5 > rng.logistic(size=n), "yes", "no"),
    }


def check_for(**request):
    version = BUSINESS.fit([draw(0)], **request)[0]
    return DataCheck(version.pipeline, version.report.metrics, version.report.rows)


def batch_of(check, rows):
    days = rows["login"].astype("M8[D]").astype(float)
    schema = check.pipeline.schema
    return schema.batch([(rows | {"login": days})[name] for name in schema.names])


def cell_findings(check, rows):
    found = check.check_cells(check.count_cells(batch_of(check, rows)))
    return [(each.code, each.feature) for each in found]


def label_findings(check, rows, **arrays):
    predictions = check.pipeline.predict(batch_of(check, rows))
    scored = ScoredRows(predictions, (rows["left"] == "yes").astype(np.int64), **arrays)
    return [each.code for each in check.check_labels(scored)]


@pytest.fixture(scope="module")
def check():
    return check_for()


@pytest.mark.parametrize(
    ("rows", "missing", "is_found"), [(2_000, 380, False), (2_000, 420, True), (4, 2, False)]
)
def test_over_a_fifth_of_the_cells_must_be_bad_and_not_by_chance(check, rows, missing, is_found):
    new = draw(1, rows)
    new["usage"][:missing] = np.nan
    assert cell_findings(check, new) == [("newly_missing", "usage")] * is_found


@pytest.mark.parametrize(
    ("factor", "is_found"), [(100, True), (0.01, True), (2, False), (0.5, False)]
)
def test_another_unit_is_found_under_a_long_tail_and_many_zeros(check, factor, is_found):
    new = draw(1)
    new["amount"] *= factor
    assert cell_findings(check, new) == [("out_of_range", "amount")] * is_found


def test_a_date_may_move_on_but_not_back(check):
    new = draw(12)
    assert cell_findings(check, new) == []
    new["login"][:] = "1970-01-01"
    assert cell_findings(check, new) == [("out_of_range", "login")]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"algorithm": "naive_bayes"},
        {"algorithm": "fisher"},
        {"params": {"class_weight": "balanced"}},
        {"params": {"class_weight": "balanced"}, "validation": None},
    ],
    ids=str,
)
def test_the_predicted_share_holds_whatever_the_probabilities_are_worth(fields):
    check, new = check_for(exclude=["login"], **fields), draw(1)
    assert label_findings(check, new) == []
    late = np.where(np.arange(2_000) % 4 == 0, new["left"], "no")
    assert label_findings(check, new | {"left": late}) == ["class_share"]


def test_riskier_customers_are_no_fault(check):
    new = draw(0, 20_000)
    risky = {name: cells[new["usage"] > 0.8] for name, cells in new.items()}
    assert (risky["left"] == "yes").mean() > 3 * (new["left"] == "yes").mean()
    assert label_findings(check, risky) == []


def test_the_rows_of_one_id_are_not_evidence_many_times_over(check):
    few = draw(0, 20) | {"left": np.array(["no"] * 16 + ["yes"] * 4)}
    repeated = {name: cells.repeat(50) for name, cells in few.items()}
    assert "class_share" in label_findings(check, repeated)
    assert label_findings(check, repeated, groups=np.arange(20).repeat(50)) == []
