import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.test_remote import TRAIN, run
from tests.uploads import PENGUINS

BIRDS = list(csv.DictReader(PENGUINS.read_text().splitlines()))


@pytest.fixture
def command(server, name):
    run(server.url, *TRAIN, name)
    return lambda verb, *arguments: run(server.url, verb, name, *arguments)


def save(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def in_kilograms(tmp_path):
    weighed = [bird for bird in BIRDS if bird["body_mass_g"].isdigit()]
    rows = [bird | {"body_mass_g": int(bird["body_mass_g"]) / 1000} for bird in weighed]
    return save(tmp_path / "kilograms.csv", rows)


def test_monitor_exits_with_1_only_once_there_is_an_alert(command, tmp_path):
    assert command("monitor").exit_code == 0
    command("predict", PENGUINS)
    calm = command("monitor")
    assert (calm.exit_code, "344 rows" in calm.stdout) == (0, True)
    command("predict", in_kilograms(tmp_path))
    alerted = command("monitor")
    assert alerted.exit_code == 1
    assert "Alert: 'body_mass_g' has drifted" in alerted.stdout
    past = command("monitor", "--since", "2020-01-01", "--until", "2020-01-03", "--json")
    assert (past.exit_code, len(json.loads(past.stdout)["periods"])) == (0, 2)


def test_evaluate_gives_metrics_and_names_what_drifted(command, tmp_path):
    assert json.loads(command("evaluate", PENGUINS, "--json").stdout)["metrics"]["rows"] == 344
    printed = command("evaluate", in_kilograms(tmp_path), "--delimiter", ",").stdout
    assert "Features that drifted: 1 of 7." in printed
    assert "body_mass_g" in printed
    assert command("evaluate").exit_code == 2


def test_monitor_names_the_other_versions_that_served(command, server, name):
    command("predict", PENGUINS)
    run(server.url, *TRAIN, name)
    assert "Version 1 served 344 rows" in command("monitor", "--version", "2").stdout


def test_outcomes_says_how_many_rows_it_skipped(command, tmp_path):
    rows = [{"id": "a", "truth": "Adelie"}, {"id": "b", "truth": ""}]
    printed = command("outcomes", save(tmp_path / "late.csv", rows), "--target", "truth").stdout
    assert "Skipped 1 row " in printed


def test_a_parquet_file_keeps_the_vectors_that_the_model_needs(server, name, tmp_path):
    points = [[i % 3, 9.0 * (i % 2) + i / 20] for i in range(20)]
    pq.write_table(pa.table({"v": points, "y": ["a", "b"] * 10}), file := tmp_path / "v.parquet")
    options = ("--target", "y", "--algorithm", "lda", "--types", '{"v": "vector"}')
    assert run(server.url, "train", file, "--name", name, *options).exit_code == 0
    evaluation = run(server.url, "evaluate", name, file, "--json")
    assert json.loads(evaluation.stdout)["metrics"]["accuracy"] == 1


def test_a_month_is_scored_labelled_listed_and_taken_back(command, tmp_path):
    birds = [bird | {"ring": n} for n, bird in enumerate(BIRDS[:30])]
    assert json.loads(command("monitoring", "--log", "--ignore", "island").stdout)["ignore"] == [
        "island"
    ]
    file, keys = save(tmp_path / "birds.csv", birds), ("--id-column", "ring")
    jobs = [
        command("predict", file, *keys, "--time", day).stderr.partition("The job is ")[2][:32]
        for day in ("2024-03-01", "2024-04-01")
    ]
    assert "Matched 0 of 30 ids" in command("outcomes", file, *keys).stdout
    dated = save(tmp_path / "dated.csv", [bird | {"day": "2024-03-01"} for bird in birds])
    assert "Matched 30 of 30" in command("outcomes", dated, *keys, "--time-column", "day").stdout
    assert command("delete-batch", jobs[1]).exit_code == 0
    (row,) = json.loads(command("predictions", "--id", "3", "--json").stdout)
    assert (row["job"], row["outcome"]) == (jobs[0], "Adelie")
    assert "2024-03-01" in command("predictions").stdout
    year = ("--since", "2024-01-01", "--until", "2025-01-01", "--by", "month")
    assert "30 rows from 2024-01-01" in command("monitor", *year).stdout


def test_monitor_exits_with_1_when_no_rows_come(command):
    command("monitoring", "--expect-rows-every-days", "1e-9")
    silent = command("monitor")
    assert (silent.exit_code, "No rows have been predicted" in silent.stdout) == (1, True)
