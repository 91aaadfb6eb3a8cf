import gzip
import json
import random
import time

import pytest

from tests.service import ROOT, refusal, running, services
from tests.tables.files.reading import parquet, xlsx
from tests.uploads import PENGUINS, created, upload

TABLE = "size;kind\n1,5;a\n2,5;a\nNA;b\n7;b\n8;b\n"
LIMIT = 100_000


def training(dataset):
    return {"algorithm": "lda", "data": {"dataset": dataset}, "target": "kind", "validation": None}


def test_an_upload_is_profiled_listed_and_deleted(client):
    response = upload(client, "/datasets", TABLE)
    dataset = created(response)
    size, kind = dataset["columns"]
    assert (dataset["rows"], dataset["layout"]["delimiter"]) == (5, ";")
    assert [size[key] for key in ("type", "missing", "minimum", "maximum")] == [
        "numeric",
        1,
        1.5,
        8,
    ]
    assert kind["levels"] == {"b": 3, "a": 2}
    assert client.get(ROOT + response.headers["location"]).json() == dataset
    (newest,) = client.get("/datasets?limit=1").json()["items"]
    assert (newest["id"], newest["name"], newest["n_columns"]) == (dataset["id"], "table.csv", 2)
    assert client.delete(f"/datasets/{dataset['id']}").status_code == 204
    for method in ("GET", "DELETE"):
        gone = client.request(method, f"/datasets/{dataset['id']}")
        assert refusal(gone) == (404, "dataset_not_found")


def test_a_version_outlives_its_dataset(client, name):
    dataset = created(upload(client, "/datasets", "Sizes\n\n" + TABLE))
    version = created(client.post(f"/models/{name}/train", json=training(dataset["id"])))
    assert version["checksum"] == dataset["checksum"]
    assert version["warnings"][0]["code"] == "skipped_lines"
    client.delete(f"/datasets/{dataset['id']}")
    answer = client.post(f"/models/{name}/predict", json={"rows": [[1], [9]]})
    assert answer.json()["predictions"] == ["a", "b"]


@pytest.mark.parametrize("dataset", ["absent", "", "a\0b"])
def test_an_unknown_dataset_starts_no_job(client, name, dataset):
    response = client.post(f"/models/{name}/train", json=training(dataset))
    assert refusal(response) == (404, "dataset_not_found")
    assert client.get(f"/jobs?model={name}").json()["items"] == []


@pytest.mark.slow
def test_a_dataset_is_not_deleted_under_an_unfinished_job(tmp_path):
    with running(tmp_path) as client:
        dataset = created(upload(client, "/datasets", TABLE))["id"]
        both = {"data": {"datasets": [created(upload(client, "/datasets", TABLE))["id"], dataset]}}
        created(client.post("/models/m/train", json=training(dataset)))
    with running(tmp_path, job_slots=0) as client:
        for job in (
            client.post("/models/m/train?wait=0", json=training(dataset) | both).json(),
            client.post("/models/m/train?wait=0", json=training(dataset)).json(),
            client.post(
                "/models/m/train?wait=0", content=" " * 300_000 + json.dumps(training(dataset))
            ).json(),
            client.post("/models/m/predict/file?wait=0", data={"dataset": dataset}).json(),
        ):
            response = client.delete(f"/datasets/{dataset}")
            assert refusal(response) == (409, "dataset_in_use")
            assert job["id"] in response.text
            client.post(f"/jobs/{job['id']}/cancel")
        assert client.delete(f"/datasets/{dataset}").status_code == 204


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A service that stores nothing unless a test makes it."""
    folder = tmp_path_factory.mktemp("bare")
    with running(folder, max_upload_bytes=LIMIT, blob_grace_seconds=0) as client:
        yield client


def stored(client):
    return list((services(client).settings.data_dir / "blobs").iterdir())


UNREADABLE = {
    "empty": (b"", 422, "empty_file"),
    "binary": (random.Random(0).randbytes(5_000), 422, "unsupported_file"),
    "cut gzip": (gzip.compress(PENGUINS.read_bytes())[:-50], 422, "damaged_file"),
    "cut Parquet": (parquet({"kind": [1, 2]})[:-50], 422, "damaged_file"),
    "cut xlsx": (xlsx(data=[["kind"], [1]])[:-50], 422, "damaged_file"),
    "long": (b"1\n" * LIMIT, 413, "limit_exceeded"),
    "inflating gzip": (gzip.compress(b"1\n" * LIMIT), 413, "limit_exceeded"),
    "inflating xlsx": (xlsx(data=[["kind"]] * 3_000), 413, "limit_exceeded"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_an_unreadable_file_is_refused_before_it_is_stored(bare, kind):
    content, *expected = UNREADABLE[kind]
    jobs = bare.get("/jobs").json()
    for path, fields in ("/datasets", {}), ("/models/m/train/file", {"target": "kind"}):
        assert list(refusal(upload(bare, path, content, **fields))) == expected
    assert (stored(bare), bare.get("/jobs").json()) == ([], jobs)


@pytest.mark.parametrize(
    ("path", "content", "fields", "code"),
    [
        ("/datasets", TABLE + "9", {}, "broken_line"),
        ("/datasets", "size,kind\n", {}, "empty_file"),
        ("/models/m/train/file", TABLE, {"target": "colour"}, "unknown_column"),
    ],
)
def test_a_file_that_its_job_refuses_is_removed_without_a_sweep(bare, path, content, fields, code):
    assert refusal(upload(bare, path, content, **fields)) == (422, code)
    deadline = time.monotonic() + 5  # The answer may overtake the removal.
    while stored(bare) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (stored(bare), bare.get("/datasets").json()["items"]) == ([], [])


@pytest.mark.parametrize(("keep_file", "files"), [("false", 1), ("true", 2)])
def test_a_deleted_datasets_partitions_and_kept_file_are_swept(bare, keep_file, files):
    dataset = created(upload(bare, "/datasets", TABLE, keep_file=keep_file))["id"]
    services(bare).blobs.sweep()
    assert len(stored(bare)) == files
    bare.delete(f"/datasets/{dataset}")
    services(bare).blobs.sweep()
    assert stored(bare) == []
