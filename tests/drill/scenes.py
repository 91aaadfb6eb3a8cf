"""What can befall a cluster. Each scene asserts what must hold, and returns what it measured."""

import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from uuid import uuid4

import numpy as np

from tests.drill.cluster import Cluster
from tests.drill.load import Orders, predicting
from tests.servers import eventually
from tests.service import ROWS, predict, refusal, train

MB = 1 << 20
CACHE_BYTES = 32 * MB
# Outside the cache: a load in flight holds its file, its arrays and the search's working copies,
# and every name that was asked for keeps its metrics and aliases.
LOADS_AT_ONCE = 4
BYTES_PER_LOAD = 4 * MB
BYTES_PER_NAME = 13_000


def promotions(cluster, count):
    """Each move is to a version that no replica has loaded, and the one before is deleted."""
    path, moves, deletions = "/models/promoted", [], []
    for _ in range(count + 1):
        train(cluster.clients[0], "promoted")
    cluster.clients[0].put(f"{path}/aliases/production", json={"version": 1}).raise_for_status()
    with predicting(cluster, "promoted") as outcomes:
        for version in range(2, count + 2):
            here, there = cluster.clients[version % 2], cluster.clients[1 - version % 2]
            here.put(f"{path}/aliases/production", json={"version": version}).raise_for_status()
            moves.append(_seconds_until(_serves, there, version))
            assert _serves(here, version)
            here.delete(f"{path}/versions/{version - 1}?force=true").raise_for_status()
            deletions.append(_seconds_until(_has_dropped, there, version - 1))
    assert set(outcomes) == {"right"}, outcomes
    return {
        "moves and deletions": count,
        "slowest move, s": max(moves),
        "slowest deletion, s": max(deletions),
        "predictions": dict(outcomes),
    }


def outage(cluster, daemon, code, seconds):
    name = f"outage-{uuid4().hex}"
    train(cluster.clients[0], name)
    orders, refusals = Orders(cluster, f"{name}-jobs"), []
    with predicting(cluster, name) as outcomes:
        with ThreadPoolExecutor(12) as pool:  # So that the outage finds jobs under way.
            list(pool.map(orders.place, [0] * 12))
        with daemon.stopped():
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                refusals.append(answer := orders.send(uuid4().hex, wait=0))
                assert (*refusal(answer), "retry-after" in answer.headers) == (503, code, True)
                time.sleep(0.2)
        recovery = _seconds_until(lambda: orders.send(uuid4().hex, wait=0).is_success)
        jobs = orders.audit()
    assert set(outcomes) == {"right"}, outcomes
    return {
        "stopped, s": seconds,
        "writes refused": len(refusals),
        "slowest refusal, s": round(max(one.elapsed.total_seconds() for one in refusals), 2),
        "first write accepted after the restart, s": recovery,
        "jobs that started again": sum(job["attempt"] > 1 for job in jobs),
        "predictions": dict(outcomes),
    }


def full_disk(folder, steps):
    """SQLite and its blobs, with less room at each step, so that each write is the one to fail."""
    with _small_disk(folder / "disk") as disk, Cluster(folder, data_dir=disk) as cluster:
        train(cluster.clients[0], "steady")
        orders, answers = Orders(cluster, "cramped"), []
        with predicting(cluster, "steady") as outcomes:
            for room in np.linspace(400_000, 0, steps, dtype=int):
                _fill(disk / "ballast", leaving=room)
                answers += [orders.send(uuid4().hex, wait=0.5) for _ in range(3)]
            (disk / "ballast").unlink()
            orders.place(wait=60)
        jobs = orders.audit()
        for name in "classifyd.db", "classifyd-log.db":
            with closing(sqlite3.connect(disk / name)) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    refused = [answer.json()["detail"] for answer in answers if answer.is_error]
    assert refused
    assert all("disk is full" in text or "No space left" in text for text in refused), refused
    assert set(outcomes) == {"right"}, outcomes
    return {"refused": len(refused), "accepted": len(jobs), "predictions": dict(outcomes)}


def many_models(cluster, count):
    """On a cluster whose cache holds `CACHE_BYTES`."""
    client, rows = cluster.clients[0], np.random.default_rng(0).normal(size=(8000, 16))
    data = {"rows": rows.tolist(), "labels": (rows[:, 0] > 0).tolist()}
    train(client, "original", algorithm="knn", params={"k": 1}, data=data)
    export = client.get("/models/original/export").raise_for_status().content

    def add(n):
        assert client.post(f"/models/copy-{n}/import?wait=120", content=export).status_code == 201

    def ask(client, n):
        answer = client.post(f"/models/copy-{n}/predict", json={"rows": [data["rows"][n]]}).json()
        assert (answer["model"], answer["predictions"]) == (f"copy-{n}", [data["labels"][n]])
        return replicas[client].memory_info().rss

    with ThreadPoolExecutor(LOADS_AT_ONCE) as pool:
        list(pool.map(add, range(count)))
        replicas = {
            c: r.running.process for c, r in zip(cluster.clients, cluster.replicas, strict=True)
        }
        growth = []
        for replica in replicas:
            before = ask(replica, 0)
            growth.append(max(pool.map(ask, [replica] * count, range(count))) - before)
    bound = CACHE_BYTES + LOADS_AT_ONCE * BYTES_PER_LOAD + count * BYTES_PER_NAME
    assert max(growth) < bound < count * rows.nbytes, growth
    return {
        "models": count,
        "their arrays, MB": count * rows.nbytes // MB,
        "cache, MB": CACHE_BYTES // MB,
        "bound, MB": bound // MB,
        "growth of each replica, MB": [size // MB for size in growth],
    }


def _serves(client, version):
    return predict(client, "promoted")["version"] == version


def _has_dropped(client, version):
    return client.post(f"/models/promoted/predict?version={version}", json=ROWS).status_code == 404


def _seconds_until(condition, *arguments):
    started = time.monotonic()
    eventually(lambda: condition(*arguments), 120)
    return round(time.monotonic() - started, 2)


@contextmanager
def _small_disk(path):
    path.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def _fill(path, leaving):
    with path.open("ab", buffering=0) as ballast:
        with suppress(OSError):
            while True:
                ballast.write(bytes(MB))
        ballast.truncate(ballast.tell() - leaving)
