from app.core.errors import Unavailable
from app.storage.bucket import Bucket
from app.storage.database import Database
from tests.servers import eventually
from tests.service import ROWS, predict, refusal, services, train


def test_a_change_made_elsewhere_arrives_by_itself(client, name):
    train(client, name), train(client, name)
    assert predict(client, name)["version"] == 2
    services(client).registry.aliases.point(name, "production", 1)
    eventually(lambda: predict(client, name)["version"] == 1)


def test_an_alias_made_elsewhere_is_found_at_once(client, name):
    train(client, name)
    predict(client, name)
    services(client).registry.aliases.point(name, "fresh", 1)
    assert predict(client, name, version="fresh")["version"] == 1


def test_a_warm_model_answers_through_an_outage(client, name, monkeypatch):
    def down(*_):
        raise Unavailable("database_unavailable", "Down.")

    train(client, name)
    before = predict(client, name)
    for part, method in ((Database, "read"), (Database, "write"), (Bucket, "read")):
        monkeypatch.setattr(part, method, down)
    services(client).predictors.refresh()
    assert predict(client, name) == before
    refused = client.delete(f"/models/{name}")
    assert refusal(refused) == (503, "database_unavailable")
    assert refused.headers["retry-after"].isdecimal()


def test_a_damaged_artifact_is_refused_by_name_while_others_serve(client, name):
    train(client, name), train(client, name)
    blob = services(client).registry.versions.locate(name, "2").blob
    path = services(client).settings.data_dir / "blobs" / blob.key
    sound = path.read_bytes()
    path.write_bytes(sound[:100] + bytes([sound[100] ^ 1]) + sound[101:])
    for response in (
        client.post(f"/models/{name}/predict", json=ROWS),
        client.get(f"/models/{name}/export"),
    ):
        assert refusal(response) == (503, "artifact_damaged")
        assert f"Version 2 of the model '{name}'" in response.json()["detail"]
    assert predict(client, name, version=1)["version"] == 1
    path.write_bytes(sound)
    assert predict(client, name)["version"] == 2
