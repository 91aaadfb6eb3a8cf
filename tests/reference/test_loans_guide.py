"""The loan guide's commands, run as they are written, and what it says of their answers."""

import gzip
import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from tests.console.reading import by_id, parse, text
from tests.guides import DOCS, blocks, needs_curl, run_script
from tests.learning import data_file
from tests.protected_groups import by_value
from tests.servers import Server

PAGE = (DOCS / "guides/loans.md").read_text()
KEYS = {"MODELLING": "m", "RISK": "r", "ORIGINATION": "o"}

pytestmark = [needs_curl, pytest.mark.slow]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    table, folder = data_file("accuracy/hmda.csv.gz"), tmp_path_factory.mktemp("loans")
    (folder / "hmda.csv").write_bytes(gzip.decompress(table.read_bytes()))
    (folder / "policy.json").write_text(*blocks(PAGE, "json"))
    return folder


@pytest.fixture(scope="module")
def lender(folder):
    keys = re.search(r'CLASSIFYD_API_KEYS="(.*)"', PAGE)[1]
    keys = re.sub(r"\$(\w+)", lambda name: KEYS[name[1]], keys)
    with Server(folder, api_keys=keys, second_approver=1) as server:
        server.client.headers["authorization"] = f"Bearer {KEYS['MODELLING']}"
        yield server


@pytest.fixture(scope="module")
def printed(lender, folder):
    """What the block with these words printed."""
    _, setup, *steps = blocks(PAGE)
    answers = {step: run_script(f"set -e\n{setup}{step}", lender, folder, **KEYS) for step in steps}
    return lambda words: next(answer for step, answer in answers.items() if words in step)


@pytest.fixture(scope="module")
def decisions(printed, folder):
    tables = (pd.read_csv(folder / name) for name in ("later.csv", "decisions.csv"))
    return pd.merge(*tables, on="application", validate="one_to_one")


def version(lender, number):
    return lender.client.get(f"/models/mortgages/versions/{number}").json()


def test_the_disparity_is_warned_of_and_a_later_cutoff_only_narrows_it(lender, printed):
    first, second = version(lender, 1), json.loads(printed('"like": 1'))
    assert first["metrics"]["roc_auc"] == pytest.approx(0.82, abs=0.01)
    assert [each["code"] for each in first["warnings"]] == ["disparity"]
    before, after = (by_value(each["fairness"], "afam") for each in (first, second))
    assert before["yes"]["favourable_ratio"] == pytest.approx(0.65, abs=0.04)
    assert after["yes"]["favourable_ratio"] == pytest.approx(0.8, abs=0.02)
    assert second["warnings"] == []
    assert 3.5 < after["yes"]["selection_rate"] / after["no"]["selection_rate"] < 4.5
    assert after["yes"]["false_positive_rate"] > 3 * after["no"]["false_positive_rate"]
    assert {each["feature"] for each in after["yes"]["proxies"][:2]} == {"chist", "lvrat"}


def test_the_points_add_up_to_the_served_probability(decisions, folder):
    totals = np.zeros(len(decisions))
    for feature, bins in pd.read_csv(folder / "points.csv").groupby("feature"):
        totals += [points_of(cell, bins) for cell in decisions[feature]]
    odds = decisions.probability_no / decisions.probability_yes
    assert totals == pytest.approx(600 + 20 * np.log2(odds / 50), abs=8 / 2)
    is_clear = abs(totals - 507) > 8 / 2
    assert ((totals < 507) == (decisions.prediction == "yes"))[is_clear].all()


def points_of(cell, bins):
    for line in bins.itertuples():
        if line.bin == f"special value {cell}" or str(cell) in line.bin.split(" | "):
            return line.points
    ranges = bins[bins.bin.str.match("from|under|any value")]
    return ranges[~(ranges.low > cell) & ~(ranges.high <= cell)].points.item()


def test_the_refusal_has_its_reasons_and_the_change_passes(lender, printed):
    answer = json.loads(printed('"changeable"'))
    assert answer["predictions"] == ["yes"]
    listed = re.findall(r"^\d\. (.*)", PAGE, re.MULTILINE)
    assert [each["text"] for each in answer["reasons"][0]] == listed
    changes = answer["counterfactual"][0]["changes"]
    assert changes == {"pirat": pytest.approx(0.429, abs=0.001)}
    row = json.loads(re.search(r'"rows": \[(.*?)\]', PAGE, re.DOTALL)[1]) | changes
    again = lender.client.post("/models/mortgages/predict", json={"rows": [row]})
    assert again.json()["predictions"] == ["no"]
    assert re.search("origination asked .* version 2 .* replay matches", printed("--replay"))


def test_the_query_decides_and_explains_as_the_file_does(decisions, folder):
    with closing(sqlite3.connect(":memory:")) as database:
        pd.read_csv(folder / "later.csv").to_sql("applications", database)
        found = pd.read_sql((folder / "decide.sql").read_text(), database)
    columns = ["application", "prediction", *(f"explanation_{k}" for k in range(1, 5))]
    assert found[columns].fillna("").equals(decisions[columns].fillna(""))


def test_the_review_has_the_approval_and_the_live_ratio(decisions, printed, folder):
    assert "Matched 714 of 714 ids" in printed("outcomes")
    card = parse((folder / "review.html").read_text())
    assert "Credit committee, minute 12 risk" in text(by_id(card, "history"))
    passed = (decisions.prediction == "no").groupby(decisions.afam).agg(["sum", "size"])
    shares = passed["sum"] / (passed["size"] + [1, 0])  # B1 was refused too.
    assert f"{shares['yes'] / shares['no']:.3f}" in text(by_id(card, "live"))


def test_the_retrained_version_keeps_the_policy_and_waits(lender, printed):
    approved, retrained = version(lender, 2), version(lender, 3)
    assert (retrained["rows"], retrained["serving"]) == (2_380, False)
    assert retrained["protected"] == ["afam", "single"]
    policies = [
        [(each["name"], each["monotone"], each["options"]) for each in found["features"]]
        for found in (approved, retrained)
    ]
    assert (policies[0], approved["decision"]) == (policies[1], retrained["decision"])
    move = lender.client.put("/models/mortgages/aliases/production", json={"version": 3})
    assert move.json()["code"] == "second_approver_required"
