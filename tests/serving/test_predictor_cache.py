import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from app.core.errors import Unavailable
from app.serving.predictor_cache import PredictorCache
from app.settings import Settings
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


def cache_of(build, budget=10):
    """A cache in which every model has version 1, which `build` loads from the model's name."""
    state = Mock(versions={1}, canaries={}, find=lambda _: 1, resolve=lambda _: 1)
    registry = Mock(**{"models.state.return_value": state})
    cache = PredictorCache(registry, Settings(model_cache_bytes=budget))
    cache._build = lambda name, version: build(name)
    return cache


@pytest.mark.parametrize(("asked", "kept"), [("abac", "ac"), ("aH", "H"), ("Ha", "a")])
def test_the_least_recently_used_versions_make_room_even_for_a_huge_one(asked, kept):
    cache = cache_of(lambda name: SimpleNamespace(nbytes=99 if name == "H" else 5))
    for name in asked:
        cache.load(name, None)
    assert "".join(name for name in "abcH" if cache.warm(name, None)) == kept


def test_requests_that_miss_together_share_one_load_and_its_failure_is_not_remembered():
    predictor, together = SimpleNamespace(nbytes=1), threading.Barrier(4)
    outcomes = Mock(side_effect=[error := Unavailable("storage_unavailable", "Down."), predictor])
    cache = cache_of(lambda _: time.sleep(0.2) or outcomes())

    def load():
        together.wait()
        return cache.load("a", None)

    with ThreadPoolExecutor(4) as pool:
        failed = [pool.submit(load) for _ in range(4)]
        assert [each.exception() for each in failed] == [error] * 4
        loaded = [pool.submit(load) for _ in range(4)]
        assert all(each.result() is predictor for each in loaded)
