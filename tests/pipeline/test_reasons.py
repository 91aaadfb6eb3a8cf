from datetime import datetime, timedelta

import numpy as np
import pytest

from app.core.errors import Invalid
from tests.exporting import check_reasons, connect
from tests.learning import learn, messages, mixed
from tests.loans import CODES, MODELS, RAMPS, loans, model_for, priced_model

ROWS = loans(300, 1)[0]
TYPICAL = {"income": 90_000, "debt": 0.1, "age": 45, "term": 1, "bureau": 800, "home": "own"}


def reasons(model, rows, **request):
    return model.ask(rows, include=["reasons"], **request)["reasons"]


def texts(model, **cells):
    return [each["text"] for each in reasons(model, [TYPICAL | cells])[0]]


@pytest.mark.parametrize("case", ["plain", "centroid", "splines"])
def test_a_reason_is_what_a_feature_adds_to_that_of_the_training_rows(case):
    """By the definition: the row's log odds, less their mean over the feature's training values."""
    model, training = model_for(case), loans(1_500, 0)[0]
    for row, found in zip(ROWS[:3], reasons(model, ROWS[:3], reasons=6), strict=True):
        own, added = -np.diff(model.scores([row])).item(), {}
        for name in row:
            others = model.scores([row | {name: each[name]} for each in training])
            added[name] = own + np.diff(others).mean()
        expected = sorted((name for name in row if added[name] > 1e-6), key=added.get, reverse=True)
        assert [(x["feature"], x["value"], x["contribution"]) for x in found] == [
            (name, row[name], pytest.approx(added[name])) for name in expected
        ]


@pytest.mark.parametrize("case", ["ramps", "bins", "naive_bayes", "qda", "rules"])
def test_reasons_are_the_contributions_towards_the_positive_class(case):
    answer = model_for(case).ask(ROWS, include=["reasons", "contributions"], reasons=2)
    for found, parts in zip(answer["reasons"], answer["contributions"], strict=True):
        sign = 1 if parts["class"] == "bad" else -1
        adverse = {name: sign * x for name, x in parts["values"].items() if sign * x > 1e-9}
        expected = sorted(adverse, key=adverse.get, reverse=True)[:2]
        assert [(x["feature"], x["contribution"]) for x in found] == [
            (name, pytest.approx(adverse[name])) for name in expected
        ]


@pytest.mark.parametrize("case", ["ramps", "bins"])
def test_the_text_says_how_a_feature_counts(case):
    model = model_for(case)
    assert texts(model) == []
    assert texts(model, income=2_000) == ["income is low"]
    assert texts(model, income=None) == ["income was not given"]
    assert texts(model, debt=0.88) == ["debt is high"]
    assert texts(model, age=18) + texts(model, age=72) == ["age is low", "age is high"]
    assert texts(model, bureau=-9) == ["bureau has the special value -9"]
    assert texts(model, home="FAMILY") == ["home is family"]


def test_a_skewed_feature_is_never_called_high_where_more_would_help():
    """Between the median and the mean, an income is above most and still counts against a loan."""
    found = [x for row in reasons(model_for("plain"), ROWS, reasons=6) for x in row]
    incomes = [x for x in found if x["feature"] == "income"]
    assert max(x["value"] for x in incomes) > 1.2 * np.exp(10)
    assert {x["text"] for x in incomes} == {"income is low"}


def test_a_small_bump_in_a_falling_curve_is_not_called_high():
    """Those who paid 6 are a little riskier than most. Paying more is far safer than paying 5."""
    rates = [0.6, 0.5, 0.4, 0.3, 0.2, 0.2, 0.35, 0.15, 0.1, 0.1]
    rows = [{"paid": paid} for paid in range(10) for _ in range(400)]
    labels = ["bad" if at < 400 * rate else "good" for rate in rates for at in range(400)]
    spec = {"positive_class": "bad", "preprocess": {"expand": {"bins": 8}}}
    model = learn("logistic", rows, labels, {"strength": 0.001}, **spec)
    assert [x["text"] for (x,) in reasons(model, [{"paid": 0}, {"paid": 6}])] == ["paid is low"] * 2


def payments(is_sorted):
    """Fraud is likelier from 02:00 to 04:00, less so on a Sunday, and most in the last days."""
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 70, 4_000)
    moments = [datetime(2025, 1, 6) + timedelta(x) for x in (np.sort(days) if is_sorted else days)]
    odds = [
        3 * (2 <= at.hour < 4) + 1.5 * (at.weekday() == 6) + 5 * (at > datetime(2025, 3, 10)) - 3
        for at in moments
    ]
    rows = [{"at": at.isoformat(timespec="seconds"), "size": rng.normal()} for at in moments]
    return rows, np.where(rng.logistic(size=4_000) < odds, "fraud", "honest").tolist()


@pytest.mark.parametrize(("is_sorted", "expand"), [(True, {"rules": 8}), (False, {"ramps": 20})])
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
def test_a_dates_reason_names_the_hour_or_the_weekday_that_counts(is_sorted, expand, dialect):
    spec = {"positive_class": "fraud", "preprocess": {"expand": expand}, "types": {"at": "date"}}
    rows, labels = payments(is_sorted)
    model = learn("logistic", rows, labels, {"strength": 0.001}, **spec)
    expected = {
        "2025-02-05T03:10:00": "at is between 03:00 and 04:00 UTC",
        "2025-02-09T02:00:00": "at is between 02:00 and 03:00 UTC",
        "2025-02-09T15:00:00": "at is on a Sunday",
    }
    if not is_sorted:
        expected["2025-03-16T15:00:00"] = "at counts by its date or hour or weekday"
    asked = [{"at": at, "size": 0.0} for at in expected]
    assert [found[0]["text"] for found in reasons(model, asked)] == list(expected.values())
    with connect(dialect) as connection:
        check_reasons(connection, dialect, model, [*asked, {"at": None, "size": 1.0}, *rows[::40]])


def test_labels_groups_and_worst_values_reach_json_and_sql():
    options = CODES | {
        "income": {"label": "Monthly income", "group": "Means"},
        "debt": {"label": "Debt's share", "group": "Means"},
        "term": {"missing": "worst"},
        "home": {"label": "Housing", "unseen": "worst", "missing": "worst"},
    }
    training, spec = loans(1_500, 0), RAMPS | {"positive_class": "bad", "feature_options": options}
    model = learn("logistic", *training, {"strength": 0.01}, **spec)
    assert texts(model, term=None) == ["term was not given"]
    assert texts(model, home=None) == ["Housing was not given"]
    assert texts(model, home="boat") == ["Housing has a value that training never met"]
    row = TYPICAL | {"income": 9_000, "debt": 0.85}
    answer = model.ask([row], include=["reasons", "contributions"], threshold=0)
    parts = answer["contributions"][0]["values"]
    assert answer["reasons"][0] == [
        {
            "feature": "Means",
            "value": 0.85,
            "contribution": pytest.approx(parts["income"] + parts["debt"]),
            "text": "Means: Debt's share is high",
        }
    ]
    odd = [TYPICAL | cells for cells in ({"term": None}, {"home": None}, {"home": "boat"})]
    with connect("sqlite") as connection:
        check_reasons(connection, "sqlite", model, ROWS + odd)
        check_reasons(connection, "sqlite", model_for("bins"), ROWS + odd)


@pytest.mark.parametrize("is_predictor", [True, False])
def test_an_amount_is_a_reason_only_where_the_probability_follows_it(is_predictor):
    model = priced_model(is_predictor)
    named = {each["feature"] for row in reasons(model, ROWS, reasons=6) for each in row}
    assert ("term" in named) == is_predictor
    with connect("sqlite") as connection:
        check_reasons(connection, "sqlite", model, ROWS)


def test_without_a_positive_class_reasons_are_for_the_prediction():
    rows, labels = mixed()
    answer = learn("lda", rows, labels).ask(rows, include=["reasons", "contributions"], reasons=1)
    largest = [max(each["values"].values()) for each in answer["contributions"]]
    assert [[x["contribution"] for x in row] for row in answer["reasons"]] == [
        [pytest.approx(x)] * (x > 1e-9) for x in largest
    ]


def test_a_text_is_one_reason():
    model = learn("naive_bayes", *messages(), positive_class="spam", types={"message": "text"})
    ((found,),) = reasons(model, [{"message": "free cash prize"}])
    assert (found["value"], found["text"]) == ("free cash prize", "message counts by its words")


def test_knn_has_no_reasons():
    with pytest.raises(Invalid, match="not a sum over features"):
        reasons(model_for("knn"), ROWS)


@pytest.mark.parametrize("case", MODELS)
def test_an_output_is_the_same_alone_as_beside_the_others(case):
    """They share what the scoring has computed, so none may change it."""
    model, others = model_for(case), {"changeable": ["income"]}
    outputs = ["contributions", "counterfactual", "reasons"]
    outputs = outputs if model.pipeline.estimator.has_contributions else ["counterfactual"]
    for rows in ROWS[:1], ROWS[:5]:
        together = model.ask(rows, include=outputs, **others)
        for output in outputs:
            assert together[output] == model.ask(rows, include=[output], **others)[output]
