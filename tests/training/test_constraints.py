"""`monotone` and `feature_options` hold for every row, whatever the rest of the model is."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import Invalid
from tests.exporting import connect, export, run_sql
from tests.learning import learn, refused
from tests.lending import CODES, GRADES, REGIONS, applications

MONOTONE = {"debt": "increasing", "income": "decreasing", "grade": GRADES}
SPECIAL = {"bureau": {"special_values": list(CODES)}}
FIXED = {"strength": 0.001}
MODELS = {
    "plain": ({}, {}),
    "polynomial": ({"polynomial": 3}, {}),
    "splines": ({"splines": 5}, {}),
    "bins": ({"bins": 8}, {}),
    "pairs": ({"pairs": 10}, {"calibration": "sigmoid", "validation": {"folds": 2}}),
    "kernel": ({"kernel": 30}, {"calibration": "isotonic", "validation": {"folds": 2}}),
    "rules": ({"rules": 20, "pairs": 2}, {}),
    "first_class": ({"pairs": 4}, {"positive_class": 0}),
    "first_class_bins": ({"bins": 5}, {"positive_class": 0}),
}
NUMBERS = st.one_of(st.floats(0, 1), st.floats(0, 2e5), st.floats(-1e9, 1e9))
ROWS = st.fixed_dictionaries(
    {
        "debt": st.none() | st.floats(0, 1),
        "income": st.none() | st.floats(0, 2e5),
        "age": st.none() | st.integers(0, 120),
        "grade": st.sampled_from([*GRADES, "new", None]),
        "region": st.sampled_from([*REGIONS, "new", None]),
        "bureau": st.integers(-10, 110),
    }
)


@cache
def model_for(name):
    (expand, spec), (rows, labels) = MODELS[name], applications(800)
    labels = labels if spec.get("positive_class", 1) else 1 - labels
    spec = spec | {"monotone": MONOTONE, "feature_options": SPECIAL}
    return learn("logistic", rows, labels, FIXED, preprocess={"expand": expand or None}, **spec)


def sweep(row, numbers):
    """Each list of rows is in the order in which the probability must not fall."""
    return [
        [row | {"debt": x} for x in sorted([*numbers, *np.linspace(0, 1, 30).tolist()])],
        [row | {"income": x} for x in sorted([*numbers, *range(0, 99_000, 3_000)], reverse=True)],
        [row | {"grade": grade} for grade in GRADES],
    ]


def risks(model, rows):
    return model.probabilities(rows)[:, model.pipeline.rule.positive]


@pytest.mark.parametrize("name", MODELS)
def test_the_probability_follows_each_direction_for_any_row(name):
    model = model_for(name)

    @settings(max_examples=20, derandomize=True, deadline=None, database=None)
    @given(ROWS, st.lists(NUMBERS, max_size=8))
    def check(row, numbers):
        for rows in sweep(row, numbers):
            assert np.diff(risks(model, rows)).min() >= -1e-12

    check()
    for rows in sweep(applications(1)[0][0], []):
        assert np.ptp(risks(model, rows)) > 0.01


def test_without_directions_the_same_data_turn_back():
    rows, labels = applications(800)
    model = learn("logistic", rows, labels, FIXED, preprocess={"expand": {"pairs": 10}})
    by_debt, _, by_grade = sweep(rows[0] | {"age": 60}, [])
    assert np.diff(risks(model, by_debt)).min() < -1e-3
    assert np.diff(risks(model, [row | {"age": 20} for row in by_grade])).min() < -1e-3


@pytest.mark.parametrize("name", ["bins", "pairs", "rules"])
def test_the_sql_export_follows_them_too(name):
    query = export(model_for(name), "sql", dialect="sqlite")
    with connect("sqlite") as connection:
        for rows in sweep(applications(1)[0][0] | {"income": 3e4}, []):
            assert np.diff(np.array(run_sql(connection, query, rows)[1])[:, 1]).min() >= -1e-12


@pytest.mark.slow
def test_auto_keeps_the_directions():
    rows, labels = applications()
    model = learn("auto", rows, labels, monotone=MONOTONE, validation={"folds": 3})
    for row in rows[:30]:
        assert all(np.diff(risks(model, each)).min() >= -1e-12 for each in sweep(row, []))


def test_a_bound_that_does_not_bind_changes_nothing_and_one_that_does_drops_the_feature():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    y = (rng.logistic(size=500) < x @ [1, -1, 0.5]).astype(int)
    monotone = {"a": "increasing", "b": "increasing"}
    model = learn("logistic", x, y, {"strength": 1e-9}, columns=list("abc"), monotone=monotone)
    expected = LogisticRegression(C=1e9, tol=1e-10).fit(x[:, ::2], y).predict_proba(x[:, ::2])
    np.testing.assert_allclose(model.probabilities(x), expected, atol=1e-5)
    assert [w.feature for w in model.report.warnings if w.code == "monotone_contradicted"] == ["b"]


@pytest.mark.parametrize(
    ("algorithm", "params", "spec", "words"),
    [
        ("lda", {}, {"monotone": MONOTONE}, "cannot guarantee a direction"),
        ("knn", {}, {"monotone": MONOTONE}, "cannot guarantee a direction"),
        ("logistic", {"penalty": "l1"}, {"monotone": MONOTONE}, "cannot guarantee a direction"),
        ("qda", {}, {"feature_options": SPECIAL}, "Use a linear method"),
        ("logistic", {}, {"monotone": {"dept": "increasing"}}, "dept"),
        ("logistic", {}, {"monotone": {"grade": "increasing"}}, "List its levels in order"),
        ("logistic", {}, {"monotone": {"grade": ["A", "E"]}}, "has no level 'E'"),
        ("logistic", {}, {"monotone": {"debt": ["A", "B"]}}, "Give `increasing` or `decreasing`"),
        ("logistic", {}, {"feature_options": {"grade": SPECIAL["bureau"]}}, "is for numbers"),
        ("logistic", {}, {"feature_options": {"age": {"unseen": "worst"}}}, "is for categories"),
    ],
)
def test_a_promise_that_cannot_be_kept_is_refused(algorithm, params, spec, words):
    assert words in str(refused(algorithm, *applications(200), params, **spec))


@pytest.mark.parametrize("expand", [None, {"ramps": 6}, {"bins": 6}])
def test_each_code_has_its_own_rate_and_no_warning(expand):
    rows, labels = applications(3_000)
    spec = {"feature_options": SPECIAL, "preprocess": {"expand": expand}}
    model = learn("logistic", rows, labels, FIXED, **spec)
    codes, predicted = np.array([row["bureau"] for row in rows]), risks(model, rows)
    for code in CODES:
        assert predicted[codes == code].mean() == pytest.approx(
            labels[codes == code].mean(), abs=0.03
        )
    assert not model.ask([rows[0] | {"bureau": -8, "income": 3e4}]).get("warnings")


@pytest.mark.parametrize("expand", [None, {"pairs": 5}, {"bins": 6}])
def test_under_worst_no_value_is_worse_than_leaving_it_out(expand):
    rows, labels = applications(800)
    options = {"debt": {"missing": "worst"}, "region": {"missing": "worst", "unseen": "worst"}}
    model = learn("logistic", rows, labels, feature_options=options, preprocess={"expand": expand})
    for row in rows[:5]:
        debts = risks(model, [row | {"debt": each["debt"]} for each in rows])
        assert risks(model, [row | {"debt": None}]) == pytest.approx(debts.max(), abs=1e-9)
        worst = risks(model, [row | {"region": region} for region in REGIONS]).max()
        assert risks(model, [row | {"region": x} for x in (None, "new")]) == pytest.approx(worst)


def test_refuse_applies_to_its_own_feature():
    rows, labels = applications(200)
    options = {"debt": {"missing": "refuse"}, "region": {"unseen": "refuse"}}
    model = learn("logistic", rows, labels, feature_options=options)
    assert len(model.predict([rows[0] | {"age": None, "region": None, "grade": "new"}])) == 1
    for change in ({"debt": None}, {"region": "new"}):
        with pytest.raises(Invalid, match=f"Row 1.*{next(iter(change))}"):
            model.predict([rows[0], rows[0] | change])
