"""The verdict of `compare`: its metric, its warnings, and the rows that it may rest on."""

import numpy as np
import pytest

from tests.replacing import (
    answer,
    as_csv,
    compare,
    month,
    post_compare,
    post_file,
    scrambled,
    train,
    upload,
    warnings,
)
from tests.servers import eventually
from tests.service import refusal

OCTOBER, NOVEMBER, DECEMBER = month(20), month(21), month(22)
MEMORISER = {"algorithm": "knn", "params": {"k": 1}}


def test_the_difference_is_the_second_less_the_first(client, name):
    train(client, name, OCTOBER, features=["age", "noise"])
    train(client, name, OCTOBER)
    rows = [row | {"w": i % 3} for i, row in enumerate(NOVEMBER)]
    for fields, metric, count in [
        ({}, "log_loss", 400),
        ({"metric": "roc_auc"}, "roc_auc", 400),
        ({"metric": "average_precision"}, "average_precision", 400),
        ({"metric": "accuracy", "weights": "w"}, "accuracy", 266),
    ]:
        found = compare(client, name, rows, **fields)
        (first, second), difference = found["metrics"], found["difference"]
        assert (difference["metric"], difference["rows"]) == (metric, count)
        assert difference["value"] == pytest.approx(second[metric] - first[metric])
        assert (found["verdict"], "training_rows" in warnings(found)) == ("better", False)
    assert compare(client, name, rows, versions=[2, 1])["verdict"] == "worse"
    assert compare(client, name, rows, versions=[2, 1], margin=5)["verdict"] == "equivalent"
    assert compare(client, name, rows[:20])["verdict"] == "inconclusive"
    unlabelled = [{k: v for k, v in row.items() if k != "churn"} for row in rows]
    for found in compare(client, name), compare(client, name, unlabelled):
        assert (found["difference"], found["verdict"]) == (None, None)


def test_copies_do_not_narrow_the_interval_and_one_class_gives_no_verdict(client, name):
    train(client, name, OCTOBER, features=["age", "noise"])
    train(client, name, OCTOBER)
    once, thrice = (compare(client, name, NOVEMBER * n)["difference"] for n in (1, 3))
    assert thrice["high"] - thrice["low"] == pytest.approx(once["high"] - once["low"], rel=0.03)
    found = compare(client, name, [row for row in NOVEMBER if row["churn"] == "yes"])
    assert (found["verdict"], found["difference"]) == ("inconclusive", None)


def test_the_default_metric_and_the_warnings_follow_the_versions(client, name):
    train(client, name, OCTOBER, decision={"threshold": 0.3})
    train(client, name, OCTOBER, algorithm="fisher")
    train(client, name, OCTOBER, calibration="sigmoid", decision={"costs": {"yes": {"no": 4}}})
    assert compare(client, name, NOVEMBER)["difference"]["metric"] == "accuracy"
    found = compare(client, name, NOVEMBER, versions=[1, 3])
    assert warnings(found).keys() == {"threshold_changed", "costs_changed", "calibration_changed"}
    (_, false_alarms), (misses, _) = found["metrics"][0]["confusion"]
    saving = found["metrics"][1]["mean_cost"] - (false_alarms + 4 * misses) / 400
    assert found["difference"]["value"] == pytest.approx(saving)
    for fields in {"versions": [2, 2], "metric": "log_loss"}, {"metric": "mean_cost"}:
        assert refusal(post_compare(client, name, NOVEMBER, **fields)) == (422, "not_supported")


def messy(rows, seed):
    """With a date, a text, a boolean, gaps, and categories so rare that they are pooled."""
    rng, words = np.random.default_rng(seed), [f"word{i}" for i in range(30)]
    return [
        row
        | {
            "age": None if i % 9 == 0 else row["age"],
            "joined": f"2024-{1 + i % 12:02}-{1 + i % 28:02}",
            "note": " ".join(rng.choice(words, 9)),
            "paperless": bool(i % 2),
            "town": f"town{rng.integers(300)}",
        }
        for i, row in enumerate(rows)
    ]


@pytest.mark.parametrize("route", ["json", "file"])
def test_a_version_that_memorised_the_rows_does_not_win_by_any_route(client, name, route):
    seen, fresh = messy(NOVEMBER, 1), messy(DECEMBER, 2)
    train(client, name, messy(OCTOBER, 0))
    if route == "json":
        train(client, name, seen, **MEMORISER)
    else:
        answer(post_file(client, name, as_csv(seen), **MEMORISER))
    for rows, left in (seen[::-1], None), (fresh[:200] + seen + fresh[200:], 400):
        for data in {"rows": rows}, {"dataset": upload(client, rows)["id"]}:
            found = compare(client, name, data=data, metric="accuracy")
            assert found["metrics"][1]["accuracy"] > found["metrics"][0]["accuracy"]
            assert found["verdict"] in ("worse", "inconclusive")
            assert (found["difference"] or {}).get("rows") == left
            assert warnings(found)["training_rows"].startswith("400 ")


def coarse(rows):
    return [
        {"usage": f"u{int(row['usage'] > 0)}", "plan": row["plan"], "churn": row["churn"]}
        for row in rows
    ]


def test_a_table_of_few_categories_gets_a_verdict_on_all_but_its_training_rows(client, name):
    october, november = (upload(client, coarse(rows))["id"] for rows in (OCTOBER, NOVEMBER))
    train(client, name, data={"dataset": october}, features=["plan"])
    train(client, name, data={"dataset": october})
    found = compare(client, name, coarse(NOVEMBER))
    assert (found["verdict"], found["difference"]["rows"]) == ("better", 400)
    assert warnings(found).keys() == {"equal_rows"}
    both = compare(client, name, data={"datasets": [november, october]})
    assert both["difference"] == pytest.approx(found["difference"])
    cumulative = compare(client, name, coarse(OCTOBER[100:] + NOVEMBER))
    assert cumulative["difference"] == pytest.approx(found["difference"])
    assert compare(client, name, coarse(OCTOBER)[::-1])["verdict"] == "inconclusive"


def test_a_sorted_table_of_few_categories_is_not_taken_for_its_training_rows(client, name):
    trained, fresh = (sorted(coarse(month(seed, 2_000)), key=str) for seed in (1, 2))
    train(client, name, trained, features=["plan"])
    train(client, name, trained)
    assert compare(client, name, fresh)["difference"]["rows"] == 2_000


def visits(rows, prefix):
    """Ten nearly equal rows for each customer."""
    return [
        row | {"noise": row["noise"] + visit / 1000, "customer": f"{prefix}{i}"}
        for i, row in enumerate(rows[:60])
        for visit in range(10)
    ]


def test_groups_widen_the_interval_and_memorised_groups_do_not_count(client, name):
    grouped = {"validation": {"group_by": "customer"}}
    train(client, name, visits(OCTOBER, "a"), **grouped)
    train(client, name, visits(NOVEMBER, "b"), **grouped, **MEMORISER)
    rows = visits(DECEMBER, "c")
    anonymous = [{k: v for k, v in row.items() if k != "customer"} for row in rows]
    by_group, by_row = (compare(client, name, each) for each in (rows, anonymous))
    wide, narrow = (d["high"] - d["low"] for d in (by_group["difference"], by_row["difference"]))
    assert wide / narrow == pytest.approx(10**0.5, rel=0.1)
    assert warnings(by_row).keys() == {"independence_assumed"}
    assert refusal(post_compare(client, name, rows, group_by="site")) == (422, "unknown_column")

    later_visits = [row | {"noise": row["noise"] + 0.0005} for row in visits(NOVEMBER, "b")]
    found = compare(client, name, later_visits)
    assert (found["verdict"], found["metrics"][1]["accuracy"]) == ("inconclusive", 1)
    assert warnings(found)["training_groups"].startswith("600 ")


def test_order_by_treats_neighbouring_rows_as_dependent(client, name):
    def dated(rows):
        return [row | {"day": day} for day, row in enumerate(rows)]

    train(client, name, OCTOBER, features=["age"])
    train(client, name, dated(OCTOBER), features=["usage"], validation={"order_by": "day"})
    upside_down = [row | {"usage": -row["usage"]} for row in month(5, 100)]
    rows = month(6, 900) + upside_down
    assert compare(client, name, rows)["verdict"] == "better"
    assert compare(client, name, dated(rows))["verdict"] == "inconclusive"


@pytest.mark.slow
def test_the_log_is_a_shadow_test_and_its_rows_are_recognised_too(client, name):
    first, served = messy(scrambled(OCTOBER), 0), messy(NOVEMBER, 1)
    answer(post_file(client, name, as_csv(first), keep_dataset=True))
    answer(client.put(f"/models/{name}/monitoring", json={"log": True}))
    rows = [{k: v for k, v in row.items() if k != "churn"} for row in served]
    ids = list(range(len(rows)))
    answer(client.post(f"/models/{name}/predict", json={"rows": rows, "ids": ids}))
    eventually(lambda: client.get(f"/models/{name}/predictions/0").is_success)
    train(client, name, messy(DECEMBER, 2), like=1, promote={"alias": "shadow"})
    train(client, name, served, like=1, **MEMORISER)

    log = {"log": {}}
    unlabelled = compare(client, name, data=log)
    assert (unlabelled["changes"]["rows"], unlabelled["verdict"]) == (400, None)
    outcomes = {"ids": ids[:300], "labels": [row["churn"] for row in served[:300]]}
    answer(client.post(f"/models/{name}/outcomes?wait=120", json=outcomes))
    shadow = compare(client, name, data=log)
    assert shadow["difference"] == pytest.approx(compare(client, name, served[:300])["difference"])
    memorised = compare(client, name, data=log, versions=[1, 3])
    assert (memorised["verdict"], memorised["difference"]) == ("inconclusive", None)

    content = as_csv(messy(DECEMBER, 2))
    new = answer(post_file(client, name, content, like=1, append=True, log={}, promote={}))
    assert (new["rows"], new["data"]["log"]["rows"]) == (1_100, 300)
    assert new["promotion"]["difference"]["rows"] == 700
    again = answer(post_file(client, name, as_csv(messy(month(23), 3)), like=4, append=True))
    assert (again["rows"], "log_left_out" in warnings(again)) == (1_200, True)
