"""The gate's three questions, and what `append` makes of their answers."""

import pytest

from tests.console.reading import text, visit
from tests.replacing import (
    answer,
    as_csv,
    compare,
    month,
    post_file,
    post_train,
    scrambled,
    train,
    upload,
    warnings,
)
from tests.service import refusal

NEVER = {"metric": "accuracy", "if": "not_worse", "margin": 0}
"""A gate that holds back a version like the serving one."""
ALWAYS = {"if": "not_worse", "margin": 9}


def in_cents(rows):
    return [row | {"usage": 100 * row["usage"]} for row in rows]


def inverted(rows):
    return [row | {"churn": "no" if row["churn"] == "yes" else "yes"} for row in rows]


def findings(document):
    return [(each["code"], each["feature"]) for each in document["checks"]]


def names(version):
    return [each["name"] for each in version["data"]["datasets"]]


@pytest.fixture
def append(client, name):
    answer(post_file(client, name, as_csv(month(40)), "first", keep_dataset=True))

    def append(filename, rows, promote=NEVER, like="production", **fields):
        fields |= {"like": like, "append": True, "promote": promote}
        return answer(post_file(client, name, as_csv(rows), filename, **fields))

    return append


@pytest.mark.parametrize(
    ("spoil", "finding"),
    [
        (in_cents, ("out_of_range", "usage")),
        (lambda rows: [row | {"age": None} for row in rows], ("newly_missing", "age")),
        (
            lambda rows: [row | {"plan": "p-" + row["plan"]} for row in rows],
            ("unseen_category", "plan"),
        ),
        (lambda rows: [row | {"usage": 0} for row in rows], ("newly_zero", "usage")),
        (inverted, ("ranking_lost", None)),
        (lambda rows: [row | {"churn": "no"} for row in rows], ("class_share", None)),
    ],
)
def test_a_fault_stops_the_gate_and_compare_until_it_is_accepted(
    client, name, append, spoil, finding
):
    held = append("bad", spoil(month(41)), ALWAYS)
    promotion = held["promotion"]
    assert (promotion["moved"], promotion["verdict"]) == (False, "inconclusive")
    assert findings(promotion) == [finding]
    assert promotion["reason"].startswith("Not promoted: the new data is suspect")
    assert "In 'bad'" in text(visit(client, f"/console/models/{name}/versions"))
    assert promotion["suspect_datasets"] == [held["data"]["datasets"][1]["id"]]

    compared = compare(client, name, spoil(month(42)), promote=ALWAYS)
    assert (compared["verdict"], compared["promotion"]["moved"]) == ("inconclusive", False)
    assert findings(compared) == findings(compared["promotion"]) == [finding]
    if finding[0] != "class_share":  # One class gives no verdict.
        assert (
            compare(client, name, spoil(month(42)), accept_data=True, margin=99)["verdict"]
            != "inconclusive"
        )
        accepted = append("bad", spoil(month(41)), ALWAYS | {"accept_data": True})["promotion"]
        assert (accepted["moved"], findings(accepted)) == (True, [finding])


def test_zeros_that_do_no_harm_are_sound(append):
    assert append("calm", [row | {"noise": 0} for row in month(41)], ALWAYS)["promotion"]["moved"]


def test_compare_checks_the_features_of_rows_without_labels(client, name):
    train(client, name, month(40)), train(client, name, month(41))
    rows = [{k: v for k, v in row.items() if k != "churn"} for row in month(42)]
    assert compare(client, name, rows)["checks"] == []
    assert findings(compare(client, name, in_cents(rows))) == [("out_of_range", "usage")]


def test_a_scoring_job_makes_the_same_check(client, name):
    train(client, name, month(40))
    rows = [row | {"age": None} if at % 3 == 0 else row for at, row in enumerate(month(41))]
    for request in (
        {"files": {"file": as_csv(rows)}},
        {"data": {"dataset": upload(client, rows)["id"]}},
    ):
        job = client.post(f"/models/{name}/predict/file", **request).headers["x-job-id"]
        summary = client.get(f"/jobs/{job}").json()["summary"]
        assert findings(summary) == [("newly_missing", "age")]
        assert "in 34% of the rows" in summary["checks"][0]["message"]


def test_append_takes_up_sound_months_that_were_held_back_and_no_suspect_one(client, name, append):
    assert not append("second", month(41))["promotion"]["moved"]
    assert names(append("cents", in_cents(month(42)))) == ["first", "second", "cents"]
    assert names(append("fourth", month(43), like="latest")) == ["first", "second", "fourth"]
    append("inverted", inverted(month(44)))
    train(client, name, like=1, decision={"threshold": 0.5})
    client.put(f"/models/{name}/aliases/production", json={"version": 6}).raise_for_status()
    assert names(append("fifth", month(45), ALWAYS)) == ["first", "second", "fourth", "fifth"]
    assert names(append("sixth", month(46))) == ["first", "second", "fourth", "fifth", "sixth"]


def test_leaving_out_suspect_data_is_said_and_accepting_it_brings_it_back(append):
    append("odd", inverted(month(41)))
    assert "'odd'" in warnings(append("third", month(42)))["suspect_data_left_out"]
    strict = {"accept_data": True, "alias": "qa", "metric": "brier", "if": "better"}
    # Without `validation` nothing is promoted.
    assert not append("odd", inverted(month(41)), strict, validation=None)["promotion"]["moved"]
    last = append("fourth", month(43))
    assert (names(last), last["promotion"]["checks"]) == (["first", "odd", "third", "fourth"], [])


def test_promoting_a_version_by_hand_accepts_its_data(client, name, append):
    append("odd", in_cents(month(41)))
    client.put(f"/models/{name}/aliases/production", json={"version": 2}).raise_for_status()
    assert names(append("third", month(42))) == ["first", "odd", "third"]


def test_a_held_back_month_is_left_out_if_it_is_gone_unchecked_or_a_whole_history(
    client, name, append
):
    gone = append("gone", month(47))["data"]["datasets"][-1]["id"]
    client.delete(f"/datasets/{gone}").raise_for_status()
    append("typo", [row | {"churn": "did " + row["churn"]} for row in month(42)])
    for filename, rows in ("history", month(40) + month(43)), ("alone", month(44)):
        fields = {"like": 1, "keep_dataset": True, "promote": NEVER}
        answer(post_file(client, name, as_csv(rows), filename, **fields))
    assert names(append("last", month(45))) == ["first", "alone", "last"]


def test_a_log_whose_outcomes_are_incomplete_is_suspect_until_the_rest_arrive(client, name, append):
    """The labelled rows are those that an analyst looked at, and are as the model predicts."""
    at, served = f"/models/{name}", month(41, 1_000)
    answer(client.put(f"{at}/monitoring", json={"log": True}))
    rows = [{k: v for k, v in row.items() if k != "churn"} for row in served]
    answer(client.post(f"{at}/predict", json={"rows": rows, "ids": list(range(1_000))}))

    def retrain_after(ids):
        outcomes = {"ids": ids, "labels": [served[each]["churn"] for each in ids]}
        assert answer(client.post(f"{at}/outcomes?wait=120", json=outcomes))["unmatched"] == 0
        return train(client, name, like=1, append=True, data={"log": {}}, promote=ALWAYS)

    held = retrain_after([k for k, row in enumerate(served) if row["usage"] > -0.3])["promotion"]
    assert (held["moved"], findings(held)) == (False, [("outcomes_incomplete", None)])
    assert findings(compare(client, name, data={"log": {}})) == findings(held)
    for route, fields in ("evaluate", {}), ("train", {"like": 1}):
        body = fields | {"data": {"log": {}}}
        assert "outcomes_incomplete" in warnings(
            answer(client.post(f"{at}/{route}?wait=60", json=body))
        )
    assert retrain_after(list(range(1_000)))["promotion"]["moved"]


def dated(number, rows):
    return [row | {"day": f"2025-{number:02}-{1 + at % 28:02}"} for at, row in enumerate(rows)]


def test_one_bad_month_of_many_in_a_cumulative_export_is_found(client, name):
    months = [dated(number, month(number, 200)) for number in range(1, 10)]
    train(client, name, months[0] + months[1], time_column="day")
    months[6] = in_cents(months[6])
    held = train(client, name, [row for rows in months for row in rows], like=1, promote=ALWAYS)
    (finding,) = held["promotion"]["checks"]
    assert finding["message"].startswith("In the data, 2025-07: 'usage' is far")


@pytest.mark.parametrize("form", ["{}-{:02}-01", "{}{:02}"])
def test_a_mistyped_year_does_not_push_later_months_out_of_the_window(client, name, form):
    """Rows in the future are sound as long as they follow on from those before."""

    def send(year, number, **fields):
        rows = [row | {"day": form.format(year, number)} for row in month(number)]
        return answer(post_file(client, name, as_csv(rows), f"month {number}", **fields))

    send(2060, 1, time_column="day", window_days=100, keep_dataset=True)
    gated = {"like": "production", "append": True, "promote": ALWAYS}
    assert findings(send(2090, 2, **gated)["promotion"]) == [("future_time", "day")]
    version = send(2060, 3, **gated)
    assert (names(version), version["rows"]) == (["month 1", "month 3"], 800)
    assert version["promotion"]["moved"]


def test_a_change_in_the_newest_month_is_not_drowned_by_the_months_before(client, name):
    months = [dated(number, month(number)) for number in range(1, 10)]
    train(client, name, months[0] + months[1], time_column="day")
    changed = [row | {"age": -3 * row["age"]} for row in month(10, 1_200)]
    rows = [row for rows in [*months, dated(10, changed)] for row in rows]
    promotion = train(client, name, rows, like=1, promote={})["promotion"]
    assert (promotion["moved"], promotion["difference"]["rows"]) == (True, 1_200)


def test_a_new_column_stops_nothing_and_is_missing_in_older_datasets_once_it_is_named(
    client, name, append
):
    def wider(rows):
        return [
            row | {"calls": at % 4, "kind": "ab"[at % 2], "seen": f"0{1 + at % 9}/03/2025"}
            for at, row in enumerate(rows)
        ]

    unused = append("second", wider(month(41)), ALWAYS)
    assert (unused["promotion"]["moved"], len(unused["features"])) == (True, 4)
    assert "'calls'" in warnings(unused)["new_column"]
    append("narrow again", month(42), ALWAYS)
    named = append("fourth", wider(month(43)), features=["usage", "calls", "kind"])
    assert [feature["missing"] for feature in named["features"]] == [0, 800, 800]
    lacking = [{k: v for k, v in row.items() if k != "usage"} for row in month(44)]
    data = {"dataset": upload(client, lacking)["id"]}
    response = post_train(client, name, like="latest", append=True, data=data)
    assert refusal(response) == (422, "missing_column")
    odd = [row | {"extra": [at] if at % 2 else "x"} for at, row in enumerate(month(45))]
    assert "'extra'" in warnings(train(client, name, odd, like=1))["new_column"]


@pytest.mark.parametrize(
    ("decision", "metric"),
    [
        ({"optimize": "f1"}, "f1"),
        ({"min_recall": 0.8}, "recall"),
        ({"costs": {"yes": {"no": 5}}}, "mean_cost"),
        ({"threshold": 0.4}, "balanced_accuracy"),
        (None, "balanced_accuracy"),
    ],
)
def test_a_better_model_that_flags_nobody_is_held(client, name, decision, metric):
    weak = [row | {"age": -2 * row["age"]} for row in month(40)]
    train(client, name, weak, decision=decision)
    nobody, gate = {"like": 1, "decision": {"threshold": 1}}, {"metric": "log_loss"}
    promotion = train(client, name, month(41, 1_000), **nobody, promote=gate)["promotion"]
    assert (promotion["moved"], promotion["verdict"]) == (False, "worse")
    assert (promotion["difference"]["high"] < 0, promotion["checks"]) == (True, [])
    assert "the decisions of the new version are worse" in promotion["reason"]

    train(client, name, **nobody)
    found = compare(client, name, month(42), versions=[1, 3], metric="log_loss")
    (first, second), difference = found["metrics"], found["decision_difference"]
    assert (found["difference"]["value"], found["verdict"]) == (0, "worse")
    positives = sum(row["churn"] == "yes" for row in month(42))
    after = 5 * positives / 400 if metric == "mean_cost" else second[metric]
    assert (difference["metric"], difference["value"]) == (
        metric,
        pytest.approx(after - first[metric]),
    )
    assert train(client, name, month(41, 1_000), like=1, promote=gate)["promotion"]["moved"]


def test_equal_rules_have_no_decision_difference_and_class_weights_count_as_a_rule(client, name):
    rare = [row for at, row in enumerate(month(40, 3_000)) if row["churn"] == "no" or at % 10 == 0]
    train(client, name, rare[:1_000], params={"priors": "uniform"})
    train(client, name, rare[:1_000]), train(client, name, scrambled(rare[:1_000]))
    found = compare(client, name, rare[1_000:])
    assert (found["difference"]["high"] < 0, found["verdict"]) == (True, "worse")
    assert compare(client, name, rare[1_000:], versions=[2, 3])["decision_difference"] is None
