"""What each release stored still opens, and what was written against it still works."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.export.plain_scorer import score
from tests.releases.openapi_breaks import Documents
from tests.releases.record import ROWS, answers, names
from tests.service import ROOT, running

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
# These answers take a new form only for a version that was trained with a new option: a cost that
# names a column, or `"unseen": "refuse"`.
WIDENED = re.compile(r" 20\d (decision costs|scoring inputs if_unseen) changed type$")

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def load(release, name):
    return json.loads((release / name).read_text())


def assert_same_arithmetic(found, expected):
    """The steps may be arranged otherwise, but must give the same answers, also for gaps."""
    inputs = [new | old for new, old in zip(found["inputs"], expected["inputs"], strict=True)]
    expected = expected | {"inputs": inputs}
    blanks = [ROWS[0] | {name: None} for name in ROWS[0]]
    for row in [*ROWS, *blanks, dict.fromkeys(ROWS[0])]:
        assert_holds(list(score(found, row)), list(score(expected, row)))


def assert_holds(found, expected, at=""):
    """Fields may have been added, and floats rounded otherwise."""
    if at.endswith(".scoring"):
        assert_same_arithmetic(found, expected)
    elif isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{at}.{key}")
    elif isinstance(expected, list):
        for position, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{at}.{position}")
    else:
        assert found == (
            pytest.approx(expected, 1e-9, 1e-9) if isinstance(expected, float) else expected
        ), at


def test_its_data_folder_opens_whole(release, tmp_path):
    expected = load(release, "expected.json")
    shutil.unpack_archive(release / "data.zip", tmp_path)
    with running(tmp_path, job_keep_seconds=2e9) as client:
        assert_holds(
            {name: answers(client, name) for name in expected["models"]}, expected["models"]
        )
        assert_holds(
            {path: client.get(path).json() for path in expected["pages"]}, expected["pages"]
        )
        assert (
            client.get(f"/jobs/{expected['scored']['job']}/result").text
            == expected["scored"]["text"]
        )
        body = {"algorithm": "lda", "data": {"dataset": expected["dataset"]}, "target": "tree"}
        version = client.post("/models/lda/train?wait=120", json=body).json()
        assert (version["version"], version["rows"], version["serving"]) == (2, 90, False)


def test_its_exports_import_and_answer_as_they_did(release, client, name):
    for model, expected in load(release, "expected.json")["models"].items():
        export = (release / "exports" / f"{model}.zip").read_bytes()
        client.post(f"/models/{name}-{model}/import?wait=120", content=export).raise_for_status()
        del expected["prediction"]["model"]
        assert_holds(answers(client, f"{name}-{model}"), expected, model)


def test_its_settings_flags_and_error_codes_remain(release):
    assert set(load(release, "expected.json")["names"]) <= set(names())


def test_its_openapi_document_is_not_broken(release, client):
    current = client.get(f"{ROOT}/openapi.json").json()
    breaks = Documents(load(release, "openapi.json"), current).breaks()
    assert [fault for fault in breaks if not WIDENED.search(fault)] == []


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        (lambda paths, _: paths.pop("/api/v1/algorithms"), True),
        (lambda paths, _: paths["/api/v1/algorithms"]["get"].update(operationId="other"), True),
        (lambda _, schemas: schemas["Metrics"]["properties"].pop("roc_auc"), True),
        (lambda _, schemas: schemas["Version"]["properties"]["rows"].update(type="string"), True),
        (lambda _, schemas: schemas["ValidationInput"].update(required=["seed"]), True),
        (
            lambda _, schemas: schemas["ValidationInput"]["properties"]["seed"].update(maximum=9),
            True,
        ),
        (lambda _, schemas: schemas["KnnParamsInput"]["properties"]["weights"]["enum"].pop(), True),
        (
            lambda _, schemas: schemas["KnnParamsInput"]["properties"]["weights"]["enum"].append(
                "x"
            ),
            False,
        ),
        (lambda _, schemas: schemas["Metrics"]["properties"].update(new={"type": "number"}), False),
    ],
)
def test_breaking_changes_are_told_from_additions(release, change, breaks):
    changed = load(release, "openapi.json")
    change(changed["paths"], changed["components"]["schemas"])
    assert any(Documents(load(release, "openapi.json"), changed).breaks()) == breaks


@pytest.mark.parametrize(
    ("route", "breaks"),
    [("/new", False), ("/api/v1/models/{name}/evaluate", True), (None, True)],
)
def test_only_a_new_routes_job_may_have_a_new_result(release, route, breaks):
    changed, shape = load(release, "openapi.json"), {"type": "array"}
    paths = changed["paths"]
    (result,) = (paths[path]["get"] for path in paths if path.endswith("/result"))
    result["responses"]["200"]["content"]["application/json"]["schema"]["anyOf"].append(shape)
    if route:
        new = {"post": {"operationId": "new", "responses": {"202": {}}}}
        responses = paths.setdefault(route, new)["post"]["responses"]
        responses["200"] = {"content": {"application/json": {"schema": shape}}}
    found = Documents(load(release, "openapi.json"), changed).breaks()
    assert any("/result 200" in fault for fault in found) == breaks


def test_a_released_jobs_result_is_still_checked(release, client):
    current = client.get(f"{ROOT}/openapi.json").json()
    del current["components"]["schemas"]["Evaluation"]["properties"]["metrics"]
    found = Documents(load(release, "openapi.json"), current).breaks()
    assert any(fault.endswith("/result 200 metrics is gone") for fault in found)


def test_a_renamed_schema_is_a_break(release):
    text = (release / "openapi.json").read_text()
    renamed = text.replace('"Metrics"', '"Scores"').replace('/Metrics"', '/Scores"')
    breaks = Documents(json.loads(text), json.loads(renamed)).breaks()
    assert list(breaks) == ["the schema Metrics is gone"]
