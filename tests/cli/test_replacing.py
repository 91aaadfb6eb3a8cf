import csv
import json

import pytest

from tests.cli.test_remote import run
from tests.replacing import as_csv, month, scrambled


@pytest.fixture
def classifyd(server, name):
    return lambda command, *words: run(server.url, command, name, *words)


@pytest.fixture
def table(tmp_path):
    def write(filename, rows):
        (tmp_path / filename).write_text(as_csv(rows))
        return tmp_path / filename

    return write


@pytest.fixture
def train(server, name, table):
    def train(rows, *words):
        options = "--target", "churn", "--algorithm", "lda", "--name", name, *words
        assert run(server.url, "train", table("first.csv", rows), *options).exit_code == 0

    return train


def test_a_version_that_is_held_back_exits_with_3(classifyd, train, table, server, name):
    train(month(1))
    weaker = "--spec", '{"params": {"priors": {"no": 0.01, "yes": 0.99}}}'
    result = classifyd("retrain", table("new.csv", month(2)), "--promote", "better", *weaker)
    assert result.exit_code == 3, result.output
    assert "Not promoted: the new version is worse than version 1" in result.stdout
    assert server.client.get(f"/models/{name}").json()["serving"] == 1


def test_a_decision_alone_keeps_the_fit_and_shows_its_cost(classifyd, train, server, name):
    train(month(1))
    result = classifyd("retrain", "--decision", '{"costs": {"yes": {"no": 5}}}')
    first, second = (server.client.get(f"/models/{name}/versions/{n}").json() for n in (1, 2))
    assert second["metrics"]["log_loss"] == pytest.approx(first["metrics"]["log_loss"])
    assert second["metrics"]["recall"] > first["metrics"]["recall"]
    assert f"The mean cost is {second['metrics']['mean_cost']:.3f} a row" in result.stdout


def test_suspect_data_is_held_until_it_is_accepted(classifyd, train, table):
    def panel(number, factor):
        return [
            row
            | {"who": f"c{at}", "when": f"2025-0{number}-01"}
            | {k: factor * row[k] for k in ("usage", "age")}
            for at, row in enumerate(month(number))
        ]

    train(panel(1, 1), "--id-column", "who", "--time-column", "when")
    words = table("cents.csv", panel(2, 100)), "--append", "--promote", "better"
    held = classifyd("retrain", *words)
    assert (held.exit_code, held.stdout.count("far from its training values")) == (3, 2)
    assert "again with --accept-data." in held.stdout
    later = table("later.csv", panel(3, 100))
    assert "inconclusive" in classifyd("compare", later).stdout
    assert ": better." in classifyd("compare", later, "--accept-data").stdout
    accepted = classifyd("retrain", *words, "--accept-data", "--window-days", "7", "--json")
    version = json.loads(accepted.stdout)
    assert (accepted.exit_code, version["rows"], version["time_column"]) == (0, 400, "when")
    assert classifyd("retrain", later, "--accept-data").exit_code == 2


def test_a_bad_batch_is_scored_but_fails_under_strict(classifyd, train, table):
    train(month(1))
    assert classifyd("predict", table("good.csv", month(2)), "--strict").exit_code == 0
    rows = [row | {"usage": 100 * row["usage"]} for row in month(2)]
    assert classifyd("predict", table("cents.csv", rows)).exit_code == 0
    result = classifyd("predict", table("cents.csv", rows), "--strict")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 401)
    assert "Suspect: 'usage' is far from its training values" in result.stderr


def test_append_needs_the_first_file_to_have_been_kept(classifyd, train, table):
    train(month(1, 60), "--no-keep-dataset")
    result = classifyd("retrain", table("new.csv", month(2, 60)), "--append")
    assert (result.exit_code, result.stdout) == (1, "")


@pytest.mark.parametrize("words", [[], ["--log", "--margin", "0.1"], ["--log", "--promote", "yes"]])
def test_wrong_arguments_exit_with_2(classifyd, words):
    assert classifyd("retrain", *words).exit_code == 2


@pytest.mark.slow
def test_compare_gives_the_verdict_and_can_promote_on_it(classifyd, train, table):
    train(scrambled(month(1, 60)))
    assert classifyd("compare").exit_code == 2
    classifyd("promote"), train(month(2))
    assert "no verdict" in classifyd("compare").stdout
    result = classifyd("compare", table("new.csv", month(3)), "--promote", "better")
    assert result.exit_code == 0, result.output
    assert "against version 1: better.\nOn 400 rows, log_loss changes by -" in result.stdout
    assert classifyd("compare", "--to", "1", "--promote", "better").exit_code == 3


def test_a_canary_is_started_promoted_and_rolled_back(classifyd, train, server, name):
    train(month(1, 60)), classifyd("promote"), train(month(2, 60))
    assert "Version 2, its canary, takes 7%" in classifyd("promote", "--canary", "0.07").stdout
    classifyd("promote", "2", "--reason", "It held up")
    assert classifyd("rollback", "--expected-version", "1").exit_code == 1
    assert (
        json.loads(classifyd("rollback", "--reason", "It did not", "--json").stdout)["version"] == 1
    )
    moves = server.client.get(f"/models/{name}/aliases/production/history").json()["items"]
    assert [(move["version"], move["reason"]) for move in moves] == [
        (1, "It did not"),
        (2, "It held up"),
        (1, None),
        (1, None),
    ]


def test_predict_ranks_and_explains(classifyd, train, table):
    train(month(1, 60))
    words = "--top", "0.1", "--top-class", "yes", "--reasons", "1", "--add-version"
    result = classifyd("predict", table("new.csv", month(2, 50)), *words)
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [(row["rank"], row["version"]) for row in rows] == [(rank, "1") for rank in "12345"]
    assert rows[0]["reason_1"] == "usage"


@pytest.mark.parametrize("with_file", [False, True])
def test_retrain_adds_the_logged_rows_that_have_outcomes(
    classifyd, train, table, server, name, with_file
):
    train(month(1, 60))
    at, rows, ids = f"/models/{name}", month(2, 30), list(range(30))
    labels = [row.pop("churn") for row in rows]
    server.client.put(f"{at}/monitoring", json={"log": True})
    server.client.post(f"{at}/predict", json={"rows": rows, "ids": ids})
    outcomes = {"ids": ids[:20], "labels": labels[:20]}
    assert server.client.post(f"{at}/outcomes?wait=120", json=outcomes).json()["matched"] == 20
    file = [table("new.csv", month(3, 40))] * with_file
    result = classifyd("retrain", *file, "--append", "--log", "--json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["rows"] == 60 + 20 + 40 * with_file
