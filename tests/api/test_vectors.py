"""The column type `vector`, on every route."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsClassifier

from tests.console.reading import text, visit
from tests.servers import eventually
from tests.service import ROOT
from tests.uploads import created, records, upload

RNG = np.random.default_rng(0)
Y = np.arange(60) % 2
X = ((RNG.normal(size=(60, 5)) + Y[:, None]) * [1, 9, 0.1, 3, 1] + 2).astype(np.float32)
ROWS = [{"text": x, "y": y} for x, y in zip(X.tolist(), Y.tolist(), strict=True)]
QUERIES = (X[:10] + RNG.normal(size=(10, 5))).tolist()
PEER = KNeighborsClassifier(7, metric="cosine", weights="distance").fit(X.astype(float), Y)
EXPECTED = PEER.predict_proba(QUERIES)
SPEC = {
    "algorithm": "knn",
    "params": {"k": 7, "metric": "cosine", "weights": "distance"},
    "target": "y",
    "types": {"text": "vector"},
}
FORM = {key: value if isinstance(value, str) else json.dumps(value) for key, value in SPEC.items()}


def parquet(vectors, kind, **others):
    pq.write_table(pa.table({"text": pa.array(vectors, kind), **others}), file := io.BytesIO())
    return file.getvalue()


FILES = {
    "list": parquet(X.tolist(), pa.list_(pa.float32()), y=Y),
    "fixed list": parquet(X.tolist(), pa.list_(pa.float64(), 5), y=Y),
    "jsonl": "\n".join(map(json.dumps, ROWS)),
    "csv": "text,y\n" + "".join(f'"{row["text"]}",{row["y"]}\n' for row in ROWS),
}


def train(client, name, data):
    return client.post(f"/models/{name}/train?wait=120", json=SPEC | {"data": data})


def probabilities(client, name):
    answer = client.post(f"/models/{name}/predict", json={"rows": [[x] for x in QUERIES]}).json()
    assert answer["warnings"] == []
    return answer["probabilities"]


@pytest.fixture(scope="module")
def version(client):
    return created(train(client, "vectors", {"rows": ROWS}))


def test_a_vector_is_one_feature_and_is_not_scaled(client, version):
    assert [(f["type"], f["length"]) for f in version["features"]] == [("vector", 5)]
    assert "scaled_before_cosine" not in str(version["warnings"])
    assert_allclose(probabilities(client, "vectors"), EXPECTED)
    assert '"maxItems":5' in client.get("/models/vectors/schema").text


def test_a_vector_on_another_scale_is_out_of_range(client, version):
    assert version["features"][0]["range"] == [X.min(), X.max()]
    rows = [[X[0].tolist()], [(100 * X[0]).tolist()], [None]]
    warnings = client.post("/models/vectors/predict", json={"rows": rows}).json()["warnings"]
    assert {each["code"]: each["rows"] for each in warnings} == {
        "out_of_range": [1],
        "imputed": [2],
    }


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_model(client, name, kind):
    created(upload(client, f"/models/{name}/train/file", FILES[kind], **FORM))
    assert_allclose(probabilities(client, name), EXPECTED)


def test_a_dataset_keeps_a_list_column_only_if_it_is_named(client, version, name):
    unnamed = created(upload(client, "/datasets", FILES["list"]))
    assert [column["name"] for column in unnamed["columns"]] == ["y"]
    assert "vector" in unnamed["warnings"][0]["message"]
    assert "at the upload" in train(client, name, {"dataset": unnamed["id"]}).json()["detail"]
    data = {
        "dataset": created(upload(client, "/datasets", FILES["list"], types=FORM["types"]))["id"]
    }
    created(train(client, name, data))
    assert_allclose(probabilities(client, name), EXPECTED)
    found = client.post("/models/vectors/evaluate?wait=120", json={"data": data}).json()
    assert (found["metrics"]["accuracy"], found["drift"][0]["level"]) == (1, "stable")


def test_a_wrong_length_is_refused_by_row(client, version, name):
    short = [*ROWS[:7], {"text": [1.0, 2.0], "y": 0}, *ROWS[7:]]
    for response in (
        train(client, name, {"rows": short}),
        client.post("/models/vectors/predict", json={"rows": short}),
        client.post("/models/vectors/evaluate?wait=120", json={"data": {"rows": short}}),
    ):
        assert response.status_code == 422
        assert 7 in response.json()["errors"][0]["loc"]
        assert "5" in response.json()["detail"]


def test_a_scored_file_loses_only_its_bad_rows(client, version):
    content = parquet([*QUERIES, [1.0], [1, 2, None, 4, 5], None], pa.list_(pa.float64()))
    *sound, short, holed, gap = records(upload(client, "/models/vectors/predict/file", content))
    assert_allclose([float(row["probability_1"]) for row in sound], EXPECTED[:, 1])
    assert "length is 1, and must be 5" in short["error"]
    assert "not an array of finite numbers" in holed["error"]
    assert (gap["error"], gap["warnings"]) == ("", "imputed: text")


@pytest.mark.parametrize("tensor", ["text", "input-0"])
def test_kserve_takes_a_vector_as_one_tensor(client, version, tensor):
    url = f"{ROOT}/v2/models/vectors"
    assert client.get(url).json()["inputs"][0]["shape"] == [-1, 5]
    inputs = [{"name": tensor, "shape": [10, 5], "datatype": "FP64", "data": QUERIES}]
    outputs = client.post(f"{url}/infer", json={"inputs": inputs}).json()["outputs"]
    assert_allclose(outputs[1]["data"], EXPECTED.ravel())


def test_logged_vectors_are_looked_up_and_trained_on(client, name):
    model, ids = f"/models/{name}", list(range(60))
    created(train(client, name, {"rows": ROWS}))
    client.put(f"{model}/monitoring", json={"log": True})
    client.post(f"{model}/predict", json={"rows": [[x] for x in X.tolist()], "ids": ids})
    eventually(lambda: client.get(f"{model}/predictions/59").status_code == 200)
    assert client.get(f"{model}/predictions/59").json()["row"] == {"text": X[59].tolist()}
    client.post(f"{model}/outcomes", json={"ids": ids, "labels": Y.tolist()})
    created(client.post(f"{model}/train?wait=120", json={"like": 1, "data": {"log": {}}}))
    assert_allclose(probabilities(client, name), EXPECTED)
    assert client.get(f"{model}/monitor?version=1").json()["drift"][0]["level"] == "stable"


def test_the_console_shows_the_model_and_tries_a_vector(client, version):
    assert "Accuracy" in text(visit(client, "/console/models/vectors"))
    page = visit(client, "/console/models/vectors/predict", form={"f0": json.dumps(X[41].tolist())})
    assert "Row 41" in text(page)
