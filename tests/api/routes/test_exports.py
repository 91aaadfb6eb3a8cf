"""The export route. `tests/export` checks the files' answers for every kind of model."""

import subprocess
import sys

import numpy as np
import pytest

from tests.exporting import connect, run_onnx, select
from tests.service import ROOT, refusal, running, train

ROWS = [{"age": 21, "loan": 2000}, {"age": 26, "loan": 9000}, {"age": None, "loan": 18000}]
KERNEL = {"preprocess": {"expand": {"kernel": 5}}}


def test_a_version_runs_as_sql_and_as_onnx(client, name):
    train(client, name)
    expected = client.post(f"/models/{name}/predict", json={"rows": ROWS}).json()
    train(client, name, **KERNEL)
    query = {"version": 1, "dialect": "sqlite", "table": "a.b", "schema": "main"}
    sql = client.get(
        f"/models/{name}/export", params=query | {"format": "sql", "keep": ["loan", "age"]}
    )
    assert sql.headers["content-disposition"] == f'attachment; filename="{name}-1.sql"'
    assert "x-warning" not in sql.headers
    with connect("sqlite") as connection:
        names, answers = select(connection, sql.content, ROWS, "a.b")
    assert names == ["loan", "age", "prediction", "probability_N", "probability_Y"]
    np.testing.assert_allclose([row[3:] for row in answers], expected["probabilities"], 0, 1e-9)
    onnx = client.get(f"/models/{name}/export?format=onnx&version=1")
    assert run_onnx(onnx.content, ROWS)[0] == expected["predictions"]


@pytest.mark.slow
def test_training_rows_are_disclosed_and_need_the_train_role(tmp_path):
    with running(tmp_path, api_keys=f"train:{'t' * 32},predict:{'p' * 32}") as client:
        client.headers["Authorization"] = f"Bearer {'t' * 32}"
        train(client, "m", **KERNEL)
        scorecard = client.get("/models/m/export?format=scorecard")
        assert scorecard.headers["x-warning"].startswith("holds_training_rows: ")
        assert "holds 5 training rows" in scorecard.text
        assert client.get("/models/m/parameters").json()["scoring"]["training_rows"] == 5
        page = client.get(f"{ROOT}/console/models/m").text
        assert "duckdb" in page
        assert "holds training rows" in page
        client.headers["Authorization"] = f"Bearer {'p' * 32}"
        assert refusal(client.get("/models/m/export?format=sql")) == (403, "role_too_low")
        assert refusal(client.get("/models/m/parameters")) == (403, "role_too_low")


@pytest.mark.parametrize(
    ("query", "code", "cause"),
    [
        ("format=pmml", "invalid_request", "format"),
        ("format=sql&dialect=oracle", "invalid_request", "dialect"),
        ("format=sql&keep=prediction", "not_supported", "'prediction'"),
    ],
)
def test_a_refusal_names_its_cause(client, name, query, code, cause):
    train(client, name)
    response = client.get(f"/models/{name}/export?{query}")
    assert refusal(response) == (422, code)
    assert cause in response.json()["detail"]


@pytest.mark.slow
def test_the_server_loads_neither_library():
    code = "import sys, app.main; sys.exit(bool({'sqlglot', 'onnx'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
