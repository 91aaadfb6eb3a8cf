import pytest

from tests.service import LOANS, ROWS, predict, refusal, train


@pytest.fixture
def model(client, name):
    train(client, name), train(client, name)
    return f"/models/{name}"


def test_every_alias_move_takes_effect_on_the_next_prediction(client, name, model):
    alias = f"{model}/aliases/production"
    assert predict(client, name)["version"] == predict(client, name, version=1)["version"] + 1
    client.put(alias, json={"version": 1})
    assert predict(client, name)["version"] == client.get(model).json()["serving"] == 1
    assert client.delete(alias).status_code == 204
    assert predict(client, name)["version"] == 2
    client.post(f"{alias}/rollback")
    assert predict(client, name)["version"] == 1
    moves = client.get(f"{alias}/history").json()["items"]
    assert [move["action"] for move in moves] == ["rollback", "delete", "set"]


def test_what_contradicts_the_registry_is_a_conflict(client, model):
    alias = f"{model}/aliases/staging"
    client.put(alias, json={"version": 1})
    stale = client.put(alias, json={"version": 2, "expected_version": 2})
    assert refusal(stale) == (409, "alias_moved")
    assert refusal(client.delete(f"{model}/versions/1")) == (409, "version_in_use")
    assert refusal(client.put(alias, json={"version": 3})) == (404, "version_not_found")


def test_what_is_deleted_stops_answering_at_once(client, name, model):
    predict(client, name), predict(client, name, version=1)
    assert client.delete(f"{model}/versions/2").status_code == 204
    assert predict(client, name)["version"] == 1
    assert client.delete(model).status_code == 204
    assert refusal(client.post(f"{model}/predict", json=ROWS)) == (404, "model_not_found")


def test_versions_are_paged_as_summaries(client, model):
    first = client.get(f"{model}/versions?limit=1").json()
    second = client.get(f"{model}/versions", params={"cursor": first["next"]}).json()
    assert [item["version"] for item in first["items"] + second["items"]] == [2, 1]
    assert "features" not in first["items"][0]


@pytest.mark.parametrize("way", ["content", "files"])
def test_an_imported_export_answers_identically(client, name, way):
    original = train(client, name)
    export = client.get(f"/models/{name}/export")
    assert export.headers["content-disposition"] == f'attachment; filename="{name}-1.zip"'
    body = {"content": export.content, "files": {"file": export.content}}[way]
    copy = client.post(f"/models/{name}-copy/import", **{way: body})
    assert (copy.status_code, copy.json()["checksum"]) == (201, original["checksum"])
    assert predict(client, f"{name}-copy") | {"model": name} == predict(client, name)


@pytest.mark.parametrize("named", [False, True])
def test_an_import_with_the_features_in_another_order_waits_for_promotion(client, name, named):
    first = train(client, name)
    names, before = [feature["name"] for feature in first["features"]], predict(client, name)
    swapped = (
        {"features": names[::-1]} if named else {"data": LOANS["data"] | {"columns": names[::-1]}}
    )
    train(client, f"{name}-other", **swapped)
    export = client.get(f"/models/{name}-other/export").content
    imported = client.post(f"/models/{name}/import", content=export).json()
    assert (imported["version"], imported["serving"]) == (2, False)
    assert imported["warnings"][-1]["code"] == "feature_order_changed"
    assert "held back" in imported["warnings"][-1]["message"]
    assert predict(client, name) == before
    client.put(f"/models/{name}/aliases/production", json={"version": 2}).raise_for_status()
    assert predict(client, name)["version"] == 2
    client.delete(f"/models/{name}/aliases/production").raise_for_status()
    assert train(client, name, features=names)["serving"]


@pytest.mark.parametrize(
    ("upload", "code"),
    [
        ({"content": b""}, "invalid_artifact"),
        ({"content": b"PK\x03\x04 and no more"}, "invalid_artifact"),
        ({"files": {"other": b"x"}}, "invalid_request"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, "invalid_request"),
    ],
)
def test_what_is_not_an_export_is_not_imported(client, name, upload, code):
    assert refusal(client.post(f"/models/{name}/import", **upload)) == (422, code)
