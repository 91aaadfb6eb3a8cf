"""The guides' commands, run as they are written, and what they say of their answers."""

import csv
import json
import re
from pathlib import Path

import pytest

from tests.guides import DOCS, blocks, needs_curl, run_script
from tests.learning import data_file

pytestmark = needs_curl


@pytest.fixture
def follow(server, tmp_path):
    def follow(page, heading="", file=None):
        """Run the section under this heading, or the page's first."""
        sections = (DOCS / page).read_text().split("\n## ")
        section = next(text for text in sections if text.startswith(heading))
        for table in data_file(file).parent.glob("*.csv") if file else ():
            (tmp_path / table.name).symlink_to(table)
        return [run_script(f"set -e\n{block}", server, tmp_path) for block in blocks(section)]

    return follow


@pytest.mark.slow
def test_churn(follow):
    version, scored = follow("guides/churn.md", "Choosing", "telco_churn.csv")
    version, rows = json.loads(version), list(csv.DictReader(scored.splitlines()))
    assert version["decision"]["threshold"] == pytest.approx(0.3, abs=0.05)
    assert version["metrics"]["recall"] == pytest.approx(0.75, abs=0.05)
    lift = {each["share"]: each["captured"] for each in version["metrics"]["curves"][0]["lift"]}
    assert lift[0.1] > 0.25
    assert (len(rows), rows[0]["customerID"]) == (7_043, "7590-VHVEG")


@pytest.mark.slow
def test_the_monthly_job(follow, server, tmp_path):
    (tmp_path / "examples").symlink_to(Path(__file__).parents[2] / "examples")
    _, months, monitor, calls, back = follow("guides/churn.md", "The monthly job")
    assert months.count("Matched 4,000 of 4,000 ids") == 6
    assert re.findall(r"Hold (\S+)\.", months) == ["scores-06.csv"]
    _, march, april, _, june, july = (
        server.client.get(f"/models/customers/versions/{number}").json() for number in range(2, 8)
    )
    assert [each["promotion"]["moved"] for each in (march, april, june)] == [False, True, False]
    assert [each["feature"] for each in june["promotion"]["checks"]] == ["fee"]
    months_learnt = [int(each["name"][5:7]) for each in july["data"]["datasets"]]
    assert months_learnt == [1, 2, 3, 4, 5, 7]
    assert len(re.findall(r"2025-0\d-01 00:00 +4,000", monitor)) == 8
    rows = list(csv.DictReader(calls.splitlines()))
    assert (len(rows), {"customer", "reason_2"} <= rows[0].keys()) == (100, True)
    assert "Version 7, its canary, takes 10%" in back


@pytest.mark.slow
def test_drift(follow, server):
    march, april, outcomes = follow("guides/churn.md", "Drift", "telco_churn.csv")
    assert "No alerts." in march
    assert float(re.search(r"all +1,500 +(\S+)", march)[1]) == pytest.approx(0.8, abs=0.015)
    assert "'tenure' is far outside its training range" in april
    assert "'tenure' has drifted" in april
    assert april.endswith("Call someone.\n")
    assert "Matched 1,500 of 1,500 ids" in outcomes
    assert "on 3,043 rows with a label" in outcomes
    report = server.client.get("/models/renewals/monitor").json()
    assert report["metrics"]["roc_auc"] < 0.8
    assert report["estimated"]["accuracy"]["low"] < report["metrics"]["accuracy"]
    validation = server.client.get("/models/renewals/versions/1").json()["metrics"]
    assert validation["roc_auc"] == pytest.approx(0.85, abs=0.01)
    assert "measured_drop" in [alert["code"] for alert in report["alerts"]]


def test_spam(follow):
    version, answer = map(json.loads, follow("guides/text.md"))
    assert [warning["code"] for warning in version["warnings"]] == ["not_validated"]
    assert answer["predictions"] == ["spam", "ham"]
    assert answer["contributions"][0]["words"]["message"]["free"] > 0


@pytest.mark.slow
def test_leukemia(follow):
    evaluated, selected = follow("guides/wide-tables.md", file="golub_train.csv")
    assert "Ledoit-Wolf" in evaluated
    accuracy = re.search(r"on 34 rows with a label.*?─\n(\S+)", evaluated, re.DOTALL)[1]
    assert round(34 * float(accuracy)) >= 28
    assert len(json.loads(selected)["selected"]) == 50


@pytest.mark.slow
def test_reasons(follow):
    page = (DOCS / "reference/reasons.md").read_text()
    _, answer, scored = follow("reference/reasons.md", file="german_credit.csv")
    answer = json.loads(answer, parse_float=lambda text: round(float(text), 3))
    shown = json.loads(re.findall(r"```json\n(.*?)```", page, re.DOTALL)[0])
    assert answer["predictions"] == ["bad"]
    assert {key: answer[key] for key in shown} == shown
    second = list(csv.DictReader(scored.splitlines()))[1]
    assert second["explanation_1"] == "The term is high"
    assert json.loads(second["counterfactual"]).keys() == {"duration"}
