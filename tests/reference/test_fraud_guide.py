"""The commands of the fraud guide, run as they are written, and what it says of their answers."""

import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from tests.guides import DOCS, blocks, needs_curl, run_script
from tests.servers import Server

PAGE = (DOCS / "guides/fraud.md").read_text()

pytestmark = [needs_curl, pytest.mark.slow]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud")
    (folder / "examples").symlink_to(DOCS.parent / "examples")
    return folder


@pytest.fixture(scope="module")
def issuer(folder):
    with Server(folder) as server:
        yield server


@pytest.fixture(scope="module")
def printed(issuer, folder):
    """What the block with these words printed. The last ends with its exit status."""
    *steps, gate = blocks(PAGE)
    scripts = [*(f"set -e\n{step}" for step in steps), f"{gate}echo $?"]
    answers = {script: run_script(script, issuer, folder) for script in scripts}
    return lambda words: next(answer for script, answer in answers.items() if words in script)


@pytest.fixture(scope="module")
def may(printed, folder):
    rows = pd.read_csv(folder / "may.csv").merge(pd.read_csv(folder / "decisions.csv"))
    is_fraud = rows.txn_id.isin(pd.read_csv(folder / "chargebacks.csv").txn_id)
    return rows.assign(loss=is_fraud * rows.amount)


def mean_cost(output):
    return float(re.search(r"mean cost is ([\d.]+) a row", output)[1])


def test_the_amount_decides_in_json_in_a_file_and_in_sql(printed, may, folder):
    answer = json.loads(printed("curl"))
    assert answer["predictions"] == [1, 0]
    assert answer["probabilities"][0][1] < answer["probabilities"][1][1]
    assert (may.prediction == (may.probability_1 * may.amount > 3)).all()
    assert (len(may), may.prediction.sum()) == (46_500, pytest.approx(2_100, abs=150))
    with closing(sqlite3.connect(":memory:")) as database:
        pd.read_csv(folder / "may.csv").to_sql("transactions", database)
        found = pd.read_sql((folder / "decide.sql").read_text(), database)
    assert found[["txn_id", "prediction"]].equals(may[["txn_id", "prediction"]])


def test_a_queue_by_expected_amount_holds_more_money(may, folder):
    queued = may.txn_id.isin(pd.read_csv(folder / "queue.csv").txn_id)
    sums = may.loss.sum(), may.loss[queued].sum(), may.nlargest(900, "probability_1").loss.sum()
    assert (queued.sum(), sums) == (900, pytest.approx((37_600, 27_000, 23_000), rel=0.03))


def test_the_monitor_counts_each_transactions_cost_once(printed, may):
    cost = np.where(may.prediction, 3, may.loss).mean()
    assert mean_cost(printed("outcomes")) == pytest.approx(cost, abs=0.0005)
    stated = mean_cost(printed("--sampling")), cost, may.loss.mean()
    assert stated == pytest.approx((0.30, 0.28, 0.81), abs=0.01)


def test_a_rule_that_ignores_amounts_costs_more(issuer, printed, may):
    threshold = issuer.client.get("/models/fraud/versions/2").json()["decision"]["threshold"]
    costs = [
        np.where(x, 3, may.loss).mean() for x in (may.prediction, may.probability_1 > threshold)
    ]
    [change] = re.findall(r"mean_cost changes by (\S+)", printed("compare"))
    assert float(change) == pytest.approx(costs[1] - costs[0], abs=0.002)
    assert float(change) == pytest.approx(0.14, abs=0.02)
    assert "against version 1: worse" in printed("compare")


def test_the_gate_goes_by_money_and_keeps_the_serving_version(issuer, printed):
    assert printed("--append").endswith("\n3\n")
    promotion = issuer.client.get("/models/fraud/versions/3").json()["promotion"]
    assert (promotion["compared_with"], promotion["difference"]["metric"]) == (1, "mean_cost")
