"""The guide's commands, run as they are written, and what it says of their answers."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.learning import data_file

GUIDE = (Path(__file__).parents[2] / "docs/guide.md").read_text()

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


@pytest.fixture
def follow(server):
    def follow(heading, file=None):
        [section] = [text for text in GUIDE.split("\n## ") if text.startswith(heading)]
        setup, answers = commands(GUIDE)[0], []
        folder = data_file(file).parent if file else None
        for command in commands(section):
            if "DATASET_ID" in command:
                command = command.replace("DATASET_ID", json.loads(answers[-1])["id"])
            script = (setup + command).replace("localhost:8000", server.url)
            environment = os.environ | {"no_proxy": "*"}
            answers.append(
                subprocess.check_output(script, shell=True, cwd=folder, env=environment, text=True)
            )
        return answers

    return follow


def commands(text):
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


def test_churn(follow):
    version, scored = follow("Churn", "telco_churn.csv")
    version, rows = json.loads(version), list(csv.DictReader(scored.splitlines()))
    assert version["decision"]["threshold"] == pytest.approx(0.3, abs=0.05)
    assert version["metrics"]["recall"] == pytest.approx(0.75, abs=0.05)
    lift = {each["share"]: each["captured"] for each in version["metrics"]["curves"][0]["lift"]}
    assert lift[0.1] > 0.25
    assert (len(rows), rows[0]["customerID"]) == (7_043, "7590-VHVEG")


def test_loans(follow):
    version, answer = map(json.loads, follow("Loans", "german_credit.csv"))
    assert version["metrics"]["mean_cost"] < 0.6
    assert answer["predictions"] == ["bad"]
    assert answer["contributions"][0]["values"]["duration"] > 0


def test_spam(follow):
    version, answer = map(json.loads, follow("Spam"))
    assert [warning["code"] for warning in version["warnings"]] == ["not_validated"]
    assert answer["predictions"] == ["spam", "ham"]


def test_leukemia(follow):
    version, _, evaluation = map(json.loads, follow("Leukemia", "golub_train.csv"))
    assert "shrinkage_applied" in [warning["code"] for warning in version["warnings"]]
    assert np.trace(evaluation["metrics"]["confusion"]) >= 28
