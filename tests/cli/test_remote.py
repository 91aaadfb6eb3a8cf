import csv
import io
import json
import os
import socket
from datetime import date
from math import nan

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from tests.servers import Server
from tests.uploads import PENGUINS

TRAIN = ("train", PENGUINS, "--target", "species", "--algorithm", "lda", "--name")


def run(url, *arguments, **environment):
    environment |= {"NO_PROXY": "*", "COLUMNS": "100"}
    words = [*map(str, arguments), "--url", url]
    return CliRunner().invoke(cli, words, env=environment, catch_exceptions=False)


@pytest.fixture(scope="module")
def trained(server):
    return run(server.url, *TRAIN, "birds")


def test_training_reports_the_version_its_metrics_and_warnings(trained):
    assert trained.exit_code == 0
    assert "version 1 of birds: lda, on 344 rows, 7 features and 3 classes" in trained.stdout
    assert "accuracy" in trained.stdout
    assert "Warning: " in trained.stdout


def test_options_reach_the_server(server, name):
    options = ("--exclude", "year,sex", "--missing-values", "NA", "--missing-values", "Dream")
    version = json.loads(run(server.url, *TRAIN, name, *options, "--json").stdout)
    assert len(version["features"]) == 5
    assert version["features"][0]["categories"] == ["Biscoe", "Torgersen"]


def test_predictions_are_printed_or_saved(server, trained, tmp_path):
    predict = (server.url, "predict", "birds", PENGUINS, "--keep", "species")
    printed = list(csv.DictReader(io.StringIO(run(*predict).stdout)))
    assert sum(row["prediction"] == row["species"] for row in printed) > 335
    run(*predict, "--output", tmp_path / "scored.parquet")
    saved = pq.read_table(tmp_path / "scored.parquet").to_pylist()
    assert saved == json.loads(run(*predict, "--json").stdout)
    assert [row["prediction"] for row in saved] == [row["prediction"] for row in printed]


def test_a_result_never_overwrites_its_input(server, tmp_path):
    (table := tmp_path / "table.csv").write_text("a\n1\n")
    assert run(server.url, "predict", "birds", table, "-o", table).exit_code == 2
    assert table.read_text() == "a\n1\n"


@pytest.mark.parametrize("words", [["out.xlsx"], ["out.json"], ["out.parquet", "--json"]])
def test_a_result_is_never_saved_under_another_formats_name(server, trained, tmp_path, words):
    result = run(server.url, "predict", "birds", PENGUINS, "-o", tmp_path / words[0], *words[1:])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])


def test_a_table_may_come_through_a_pipe(server, trained):
    read_end, write_end = os.pipe()
    with os.fdopen(write_end, "w") as pipe:
        pipe.writelines(PENGUINS.read_text().splitlines(keepends=True)[:3])
    with os.fdopen(read_end):
        printed = run(server.url, "predict", "birds", f"/dev/fd/{read_end}").stdout
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(printed))] == ["Adelie"] * 2


def test_a_promoted_version_is_listed_as_serving(server, name):
    run(server.url, *TRAIN, name), run(server.url, *TRAIN, name)
    assert run(server.url, "promote", name, 1).exit_code == 0
    assert [name, "1", "2", "production=1"] in map(
        str.split, run(server.url, "models").stdout.splitlines()
    )
    assert "1 (serving)" in run(server.url, "models", name).stdout
    assert json.loads(run(server.url, "promote", name, "--json").stdout)["version"] == 2


def test_progress_is_shown_only_on_a_terminal(server, name, trained):
    assert trained.stderr == ""
    assert "uploading" in run(server.url, *TRAIN, name, TTY_COMPATIBLE="1", TERM="xterm").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", PENGUINS, "--target", "kind", "--name", "m"), "`target` names 'kind'"),
        (("predict", "absent", PENGUINS), "There is no model 'absent'"),
        (("promote", "birds", 7), "has no version 7"),
        (("models", ".."), "'name'"),
    ],
)
def test_a_failure_exits_with_the_servers_message(server, trained, arguments, message):
    result = run(server.url, *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.slow
def test_an_unreachable_server_is_named_in_the_error():
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unserved.getsockname()[1]}"
        result = run(url, "models")
    assert result.exit_code == 1
    assert f"No answer from {url}" in result.stderr


@pytest.mark.slow
def test_a_key_is_sent_as_a_bearer_token(tmp_path):
    key = "k" * 32
    with Server(tmp_path, api_keys=f"admin:{key}", job_slots=0) as server:
        assert run(server.url, "models").exit_code == 1
        assert run(server.url, "models", "--json", CLASSIFYD_KEY=key).stdout == "[]\n"


@pytest.mark.parametrize(("flags", "exit_code"), [([], 0), (["--strict"], 1)])
def test_a_rows_error_is_reported_and_fails_only_under_strict(
    server, trained, tmp_path, flags, exit_code
):
    header, first, second = PENGUINS.read_text().splitlines()[:3]
    (table := tmp_path / "in.csv").write_text(
        f"{header}\n{first.replace('39.1', 'long')}\n{second}\n"
    )
    result = run(server.url, "predict", "birds", table, "-o", tmp_path / "out.csv", *flags)
    assert result.exit_code == exit_code
    assert "Scored 2 rows: 1 with an error, 0 with a warning.\nError in 1 row: " in result.stderr
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 3


def test_warnings_alone_pass_under_strict(server, trained):
    result = run(server.url, "predict", "birds", PENGUINS, "--strict")
    assert result.exit_code == 0
    # Of the 344 penguins, 11 have no recorded sex, and those include the two with no measurements.
    assert "Scored 344 rows: 0 with an error, 11 with a warning." in result.stderr


def test_the_quote_option_reaches_the_server(server, name, tmp_path):
    rows = "".join(f"{n}.5,'{'low, a' if n < 6 else 'high, b'}'\n" for n in range(12))
    (table := tmp_path / "in.csv").write_text(f"size,kind\n{rows}")
    options = ("--target", "kind", "--algorithm", "lda", "--name", name, "--quote", "'", "--json")
    version = json.loads(run(server.url, "train", table, *options).stdout)
    assert version["classes"] == ["high, b", "low, a"]
    result = run(server.url, "predict", name, table, "--quote", "'", "--keep", "kind", "--json")
    assert json.loads(result.stdout)[0]["kind"] == "low, a"


def test_kept_columns_keep_their_types_in_json(server, trained, tmp_path):
    penguins = pyarrow.csv.read_csv(PENGUINS).slice(0, 1)
    table = penguins.append_column("seen", [[date(2024, 3, 25)]]).append_column("x", [[nan]])
    pq.write_table(table, file := tmp_path / "in.parquet")
    flags = ("--keep", "year,seen,x", "--keep-types", "--json")
    (row,) = json.loads(run(server.url, "predict", "birds", file, *flags).stdout)
    assert (row["year"], row["seen"], row["x"]) == (2007, "2024-03-25", None)
