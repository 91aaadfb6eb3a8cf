"""Jobs that release 0.1.0 left queued or failed, written here exactly as it stored them."""

import hashlib
import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

from tests.servers import eventually
from tests.service import refusal, running

RELEASE = Path(__file__).parent / "0.1.0"
TABLE = b"x;y\n1,5;a\n2,5;a\n3,0;a\n7,5;b\n8,5;b\n9,0;b\n"
# In the release's data folder: 90 rows, on which the model `lda` was trained.
DATASET = "6b8efe249e22489f9eda90d3a263a87f"
OPTIONS = (
    '"delimiter":null,"decimal":null,"header_row":null,"sheet":null,"date_format":null,'
    '"missing_values":["NA","N/A","n/a","#N/A","<NA>","?","null","NULL","NaN","nan","\\\\N"],'
    '"encoding":"utf-8","types":{}'
)

# By id: the kind, the arguments and the input.
QUEUED = {
    "train": (
        "train",
        '{"model":"stored","dataset":"$DATASET","form":null}',
        b'{"algorithm":"lda","data":{"dataset":"$DATASET"},"target":"tree","exclude":["note"]}',
    ),
    "train-file": (
        "train",
        r'{"model":"uploaded","dataset":null,'
        r'"form":"{\"target\":\"y\",\"algorithm\":\"lda\",\"validation\":null}"}',
        TABLE,
    ),
    "import": (
        "import",
        '{"model":"imported","dataset":null}',
        (RELEASE / "exports" / "qda.zip").read_bytes(),
    ),
    "ingest": (
        "ingest",
        '{"model":null,"dataset":null,"name":"six.csv","location":null,"options":{$OPTIONS}}',
        TABLE,
    ),
    "score": (
        "score",
        '{"model":"lda","dataset":"$DATASET","version":1,"selector":null,"form":{$OPTIONS,'
        '"dataset":"$DATASET","keep":null,"format":"csv","threshold":null}}',
        None,
    ),
    "evaluate": (
        "evaluate",
        '{"model":"lda","dataset":"$DATASET","version":1,"selector":"production"}',
        b'{"data":{"dataset":"$DATASET"}}',
    ),
    "compare": ("compare", '{"model":"lda","dataset":null}', b'{"versions":[1,"latest"]}'),
}
STATUS_OF_CATEGORY = {
    "Invalid": 422,
    "TooLarge": 413,
    "Forbidden": 403,
    "NotFound": 404,
    "Conflict": 409,
    "Unavailable": 503,
    "ClassifydError": 500,
}


def job_id(label):
    return hashlib.sha256(label.encode()).hexdigest()[:32]


def add_blob(database, folder, content):
    key = uuid4().hex
    (folder / "blobs" / key).write_bytes(content)
    row = key, len(content), hashlib.sha256(content).hexdigest(), time.time()
    database.execute("INSERT INTO blobs VALUES (?, 'kept', ?, ?, ?)", row)
    return key


def add_job(database, label, state, kind, arguments, blob=None, error=None):
    database.execute(
        "INSERT INTO jobs (id, state, kind, arguments, input, error, created_at, fingerprint,"
        " attempt, handed_back, progress) VALUES (?, ?, ?, ?, ?, ?, ?, '', 0, 0, 0)",
        (job_id(label), state, kind, arguments, blob, error, time.time()),
    )


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queued")
    shutil.unpack_archive(RELEASE / "data.zip", folder)
    with closing(sqlite3.connect(folder / "classifyd.db")) as database, database:
        for label, (kind, arguments, body) in QUEUED.items():
            arguments = arguments.replace("$OPTIONS", OPTIONS).replace("$DATASET", DATASET)
            blob = body and add_blob(database, folder, body.replace(b"$DATASET", DATASET.encode()))
            add_job(database, label, "queued", kind, arguments, blob)
        for category in STATUS_OF_CATEGORY:
            error = (
                f'{{"category":"{category}","code":"old_code","detail":"Why.",'
                '"errors":[{"loc":["rows",3],"message":"Where."}]}'
            )
            add_job(database, category, "failed", *QUEUED["import"][:2], error=error)
    with running(folder) as client:
        yield client


def result(client, label):
    path = f"/jobs/{job_id(label)}"
    eventually(lambda: client.get(path).json()["state"] not in ("queued", "running"), 120)
    return client.get(f"{path}/result")


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("train", {"model": "stored", "algorithm": "lda", "rows": 90}),
        ("train-file", {"model": "uploaded", "classes": ["a", "b"], "metrics": None}),
        ("import", {"model": "imported", "algorithm": "qda", "rows": 90}),
        ("ingest", {"name": "six.csv", "rows": 6}),
        ("evaluate", {"model": "lda", "version": 1, "classes": ["ash", "elm", "oak"]}),
        ("compare", {"model": "lda", "versions": [1, 1]}),
    ],
)
def test_a_queued_job_runs(upgraded, label, expected):
    answer = result(upgraded, label).json()
    assert {key: answer.get(key) for key in expected} == expected, answer


def test_a_queued_scoring_job_predicts_what_the_release_did(upgraded):
    expected = json.loads((RELEASE / "expected.json").read_text())["scored"]["text"]
    found = result(upgraded, "score").text
    assert [line.split(",")[0] for line in found.splitlines()] == [
        line.split(",")[0] for line in expected.splitlines()
    ]


@pytest.mark.parametrize(("category", "status"), STATUS_OF_CATEGORY.items())
def test_a_failed_job_keeps_its_status_and_cause(upgraded, category, status):
    response = result(upgraded, category)
    assert refusal(response) == (status, "old_code")
    assert response.json()["errors"] == [{"loc": ["rows", 3], "message": "Where."}]
