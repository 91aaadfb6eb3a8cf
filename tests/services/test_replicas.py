"""One browser's session on two replicas, which share PostgreSQL and S3 and no folder."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest

from tests.proxies import Link
from tests.servers import Server, api_client, eventually
from tests.service import ROWS, predict, refusal, train
from tests.uploads import PENGUINS, records, train_file

KEY = {"authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres, s3):
    """Only `first` runs jobs, and `second` reaches the database through `link`."""
    database = postgres.new_database()
    shared = {"storage_url": s3.new_storage(), "api_keys": "ana=admin:secret"}
    with ExitStack() as stack:

        def replica(**settings):
            folder = tmp_path_factory.mktemp("replica")
            return stack.enter_context(Server(folder, **shared, **settings))

        link = stack.enter_context(Link(postgres.port))
        linked = database.replace(f":{postgres.port}/", f":{link.port}/")
        first, second = replica(database_url=database), replica(database_url=linked, job_slots=0)
        yield SimpleNamespace(first=first, second=second, link=link)


@contextmanager
def session(site):
    """Logs in on the first replica. Gives a client of each, which keeps the cookie regardless."""
    entered = httpx.post(f"{site.first.url}/login", data={"key": "secret"}, trust_env=False)
    headers = {"cookie": entered.headers["set-cookie"].partition(";")[0]}
    first, second = (api_client(one.url, headers=headers) for one in (site.first, site.second))
    with first, second:
        yield first, second


def page(client, path):
    return client.get(client.base_url.join(path), headers={"accept": "text/html"})


def test_a_session_promotes_scores_and_ends_on_either_replica(site, name):
    table = PENGUINS.read_text()
    with session(site) as (first, second):
        train_file(second, name, table, "species")
        train_file(first, name, table, "species", algorithm="qda")
        bird = {"rows": [["Biscoe", 47, 14, 218, 5_000, "male", 2008]]}

        def serving(client):
            return client.post(f"/models/{name}/predict", json=bird).json()["version"]

        assert (serving(first), serving(second)) == (2, 2)
        second.put(f"/models/{name}/aliases/production", json={"version": 1}).raise_for_status()
        assert serving(second) == 1
        eventually(lambda: serving(first) == 1)
        versions = page(first, f"/console/models/{name}/versions")
        assert "Version 1 is in production" in versions.text
        (move,) = first.get(f"/models/{name}/aliases/production/history").json()["items"]
        assert move["actor"] == "ana"

        path, form = (
            f"/models/{name}/predict/file?wait=0",
            {"add_version": "true", "keep": "species"},
        )
        job = second.post(path, files={"file": table.encode()}, data=form).json()["id"]
        scored, again = (
            records(each.get(f"/jobs/{job}/result?wait=60")) for each in (second, first)
        )
        assert scored == again
        assert {row["version"] for row in scored} == {"1"}
        assert sum(row["prediction"] == row["species"] for row in scored) > 335

        assert second.post(f"{site.second.url}/logout").status_code == 303
        assert refusal(second.delete(f"/models/{name}")) == (401, "key_required")
        eventually(lambda: first.get("/models").status_code == 401)
        assert "Your API key" in page(first, "/").text


def test_a_replica_that_is_cut_off_serves_keys_and_no_cookie(site, name):
    path = f"/models/{name}/predict"
    with session(site) as (first, leaving), session(site) as (_, staying):
        train(first, name)
        expected = predict(leaving, name)
        with site.link.stopped():
            assert first.post(f"{site.first.url}/logout").status_code == 303
            eventually(lambda: leaving.post(path, json=ROWS).status_code == 503)
            assert refusal(staying.post(path, json=ROWS)) == (503, "database_unavailable")
            assert site.second.client.post(path, json=ROWS, headers=KEY).json() == expected
        eventually(lambda: staying.post(path, json=ROWS).status_code == 200)
        assert refusal(leaving.post(path, json=ROWS)) == (401, "key_required")
