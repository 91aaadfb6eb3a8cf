from itertools import combinations, product

import numpy as np
import pytest

from app.config.limits import Limits
from app.core.errors import Invalid, TooLarge
from tests.exporting import records
from tests.learning import learn, messages, mixed
from tests.loans import HOMES, MODELS, loans, model_for, priced_model

TRAINING, ROWS = loans(1_500, 0)[0], loans(40, 1)[0]
VALUES = {name: {row[name] for row in TRAINING} - {None, -9} for name in TRAINING[0]}


def ask(model, rows, changeable, **request):
    answer = model.ask(rows, include=["counterfactual"], changeable=changeable, **request)
    return list(zip(rows, answer["predictions"], answer["counterfactual"], strict=True))


def assert_true(model, rows, changeable, **request):
    found = [each for each in ask(model, rows, changeable, **request) if each[2]]
    changed = model.ask([row | each["changes"] for row, _, each in found], **request)
    assert changed["predictions"] == [each["prediction"] for _, _, each in found]
    for row, before, each in found:
        assert each["prediction"] != before
        assert all(name in changeable and row[name] != x for name, x in each["changes"].items())
    return [each for _, _, each in found], changed


@pytest.mark.parametrize("case", MODELS)
def test_the_changed_row_gets_the_other_decision(case):
    found, changed = assert_true(model_for(case), ROWS[:20], ["income", "debt", "term", "home"])
    assert len(found) > 12
    chances = [row[0] for row in changed["probabilities"] or [[None]] * len(found)]
    assert [each["probability"] for each in found] == pytest.approx(chances)
    for name, value in (pair for each in found for pair in each["changes"].items()):
        assert type(value) is type(min(VALUES[name]))
        assert value in HOMES or min(VALUES[name]) <= value <= max(VALUES[name])


def test_the_requests_threshold_applies():
    found, _ = assert_true(model_for("plain"), ROWS, ["debt"], threshold=0.2)
    assert [each["probability"] for each in found] == pytest.approx([0.2] * len(found), abs=1e-3)


def distance(row, changes):
    return sum(
        1 if name == "home" else abs(value - row[name]) / (max(VALUES[name]) - min(VALUES[name]))
        for name, value in changes.items()
    )


@pytest.mark.parametrize("case", ["plain", "ramps", "bins", "isotonic"])
def test_an_additive_models_answer_is_the_best_of_all_changes(case):
    """Against trying every combination, of the fewest features first."""
    model, counts = model_for(case), set()
    grids = {name: sorted(VALUES[name]) for name in ("age", "term", "home")}
    grids["debt"] = np.linspace(min(VALUES["debt"]), max(VALUES["debt"]), 12).tolist()
    for row, before, found in ask(model, ROWS, list(grids)):
        for count in range(1, 5):
            trials = [
                dict(zip(names, values, strict=True))
                for names in combinations(grids, count)
                for values in product(*map(grids.get, names))
            ]
            decisions = model.predict([row | each for each in trials])
            if flips := [x for x, after in zip(trials, decisions, strict=True) if after != before]:
                assert len(found["changes"]) == count
                least = min(distance(row, each) for each in flips)
                assert distance(row, found["changes"]) <= least + 1e-3
                counts.add(count)
                break
        else:
            assert found is None
    assert len(counts) > 1


@pytest.mark.parametrize("case", ["ramps", "qda", "rules"])
def test_no_change_can_be_undone_or_lessened(case):
    model, steps = model_for(case), {"debt": 1e-4, "term": 1, "bureau": 1}
    for row, before, found in ask(model, [x for x in ROWS if x["bureau"] > 0], list(steps)):
        changed = row | (found["changes"] if found else {})
        lessened = [
            changed | {name: value}
            for name, x in (found["changes"] if found else {}).items()
            for value in (row[name], x + float(np.copysign(steps[name], row[name] - x)))
        ]
        assert set(model.predict([row, *lessened])) == {before}


@pytest.mark.parametrize("is_predictor", [True, False])
def test_a_smaller_amount_counts_where_the_costs_name_it(is_predictor):
    """Against trying the extremes of both features, since the decision is monotone in each."""
    model, names, pairs = priced_model(is_predictor), ["debt", "term"], 0
    extremes = list(product(*((min(VALUES[name]), max(VALUES[name])) for name in names)))
    assert assert_true(model, ROWS, names)[0]
    for row, before, found in ask(model, ROWS, names):
        decisions = model.predict([row | dict(zip(names, x, strict=True)) for x in extremes])
        assert (found is not None) == any(after != before for after in decisions)
        pairs += found is not None and len(found["changes"]) == 2
    assert pairs


def test_a_missing_or_special_value_is_replaced_by_an_ordinary_one():
    rows = [row | {"bureau": -9, "income": None} for row in ROWS]
    found, _ = assert_true(model_for("bins"), rows, ["bureau", "income"])
    assert {name for each in found for name in each["changes"]} == {"bureau", "income"}
    assert min(each["changes"].get("bureau", 300) for each in found) >= 300


def test_a_value_beyond_the_range_comes_back_into_it():
    ((_, _, found),) = ask(model_for("plain"), [ROWS[0] | {"debt": 50}], ["debt"], threshold=0.999)
    assert found["changes"] == {"debt": max(VALUES["debt"])}


def test_dates_flags_and_several_classes():
    rows, signal = records(200, 0)
    labels = [
        row["day"] > "2025-06" or (row["open"] and x > 1)
        for row, x in zip(rows, signal, strict=True)
    ]
    model = learn("lda", rows, list(map(bool, labels)), types={"day": "date"})
    found, _ = assert_true(model, rows[:20], ["day", "open", "same"])
    assert all(len(each["changes"]["day"]) == len("2025-06-01") for each in found)
    assert assert_true(model, rows[:60], ["open"])[0]
    rows, labels = mixed()
    assert assert_true(learn("lda", rows, labels), rows[:20], ["size", "mass", "shade"])[0]


def test_what_cannot_be_searched_is_refused():
    model = model_for("plain")
    with pytest.raises(Invalid, match="features that may change"):
        model.ask(ROWS, include=["counterfactual"])
    with pytest.raises(Invalid, match="names 'dept'"):
        ask(model, ROWS, ["dept"])
    text = learn("naive_bayes", *messages(), types={"message": "text"})
    with pytest.raises(Invalid, match="is a text"):
        ask(text, [{"message": "hello"}], ["message"])
    small = learn("lda", *loans(100, 0), limits=Limits(max_changeable_values=79))
    with pytest.raises(TooLarge, match="80 changeable values"):
        ask(small, ROWS, ["debt", "term"])
