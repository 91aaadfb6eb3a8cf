"""A server whose large jobs go to a real Dask cluster, beside one that has none."""

import io
from contextlib import contextmanager, nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.config.limits import MB
from tests.backends import free_ports
from tests.clusters import Cluster
from tests.learning import clouds
from tests.servers import Server, eventually
from tests.service import refusal, train
from tests.uploads import PENGUINS, train_file


@pytest.fixture(scope="module")
def content():
    """Three partitions."""
    x, y = clouds(220_000, 40, apart=0.2)
    table = pa.table({**{f"x{i}": column for i, column in enumerate(x.T)}, "kind": y})
    pq.write_table(table, file := io.BytesIO(), use_dictionary=False)
    return file.getvalue()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, new_backend):
    """After `new_backend`, whose `AWS_*` variables the workers need."""
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def spread(tmp_path_factory, new_backend, cluster):
    settings = {"dask_scheduler": cluster.address, "dask_min_bytes": 50 * MB, **new_backend()}
    with Server(tmp_path_factory.mktemp("spread"), **settings) as server:
        yield server.client


@contextmanager
def on_both_workers(cluster):
    before = cluster.executed()
    yield
    assert all(count > before[worker] for worker, count in cluster.executed().items())


def answer(client, path, **request):
    response = client.post(path, params={"wait": 300}, timeout=300, **request)
    assert response.is_success, response.text
    return response


def stored(client, content):
    return {"dataset": answer(client, "/datasets", files={"file": content}).json()["id"]}


def test_every_kind_of_job_runs_there_and_answers_alike(cluster, spread, server, content, name):
    def outcomes(client, around):
        data = stored(client, content)
        for algorithm in "lda", "naive_bayes":
            with around():
                spec = {"algorithm": algorithm, "data": data, "target": "kind"}
                yield answer(client, f"/models/{name}/train", json=spec).json()["metrics"]
        with around():
            yield answer(client, f"/models/{name}/evaluate", json={"data": data}).json()["metrics"]
        with around():
            request = {"versions": [1, 2], "data": data}
            yield answer(client, f"/models/{name}/compare", json=request).json()["changes"]
        with around():
            request = {**data, "format": "parquet"}
            scored = answer(client, f"/models/{name}/predict/file", json=request).content
            yield pq.read_table(io.BytesIO(scored))["probability_0"].to_numpy()

    *metrics, changes, scores = outcomes(spread, lambda: on_both_workers(cluster))
    *expected, expected_changes, expected_scores = outcomes(server.client, nullcontext)
    assert [each["confusion"] for each in metrics] == [each["confusion"] for each in expected]
    assert changes == expected_changes
    np.testing.assert_allclose(scores, expected_scores, 1e-9)


def test_a_small_job_stays_local(cluster, spread, name):
    before = cluster.executed()
    train_file(spread, name, PENGUINS.read_bytes(), "species")
    assert cluster.executed() == before


def test_a_cancelled_job_leaves_the_cluster_idle(cluster, spread, content, name):
    data = stored(spread, content)
    search = {"pooling": np.linspace(0, 1, 20).tolist()}
    spec = {"algorithm": "qda", "data": data, "target": "kind", "search": search}
    job = spread.post(f"/models/{name}/train?wait=0", json=spec).json()["id"]
    eventually(cluster.tasks)
    assert spread.post(f"/jobs/{job}/cancel").json()["state"] == "cancelled"
    eventually(lambda: cluster.clients() == 1 and cluster.tasks() == 0)
    assert refusal(spread.get(f"/models/{name}")) == (404, "model_not_found")


def test_an_unreachable_scheduler_fails_large_jobs_alone(tmp_path, content, name):
    settings = {"dask_min_bytes": 0, "dask_wait_seconds": 0.2, "job_lease_seconds": 1}
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with Server(tmp_path, dask_scheduler=address, **settings) as server:
        data = stored(server.client, content)
        spec = {"data": data, "target": "kind"}
        response = server.client.post(f"/models/{name}/train?wait=59", json=spec)
        assert refusal(response) == (503, "cluster_unavailable")
        assert address in response.text
        train(server.client, name)
