"""What a stop, a kill or an outage does to the counts and the log. Like `scenes`, each asserts."""

import itertools
import time
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from uuid import uuid4

import httpx

from tests.drill.load import repeating
from tests.service import train

PROMISED_SECONDS = 10
ROW_OF_CLASS = {"N": [21, 2000], "Y": [30, 18000]}


class Answered(NamedTuple):
    id: int
    label: str
    time: float


class Traffic:
    """Single rows, each with an id of its own and of the class `label`, to a model with a log."""

    def __init__(self, cluster):
        self._clients, self._name = cluster.clients, f"watched-{uuid4().hex}"
        self.path, self._ids = f"/models/{self._name}", itertools.count()
        self.label, self.answered, self.unanswered = "N", [], []
        train(self._clients[0], self._name)
        self._clients[0].put(f"{self.path}/monitoring", json={"log": True}).raise_for_status()
        for client in self._clients:
            self._send(client)

    @contextmanager
    def flowing(self):
        with repeating([partial(self._send, client) for client in self._clients * 2], pause=0.25):
            time.sleep(1)
            yield

    def _send(self, client):
        number, label = next(self._ids), self.label
        body = {"rows": [ROW_OF_CLASS[label]], "ids": [number]}
        try:
            answer = client.post(f"{self.path}/predict", json=body)
        except httpx.ConnectError:
            return
        except httpx.TransportError:
            self.unanswered.append(number)
            return
        assert answer.json().get("predictions") == [label], answer.text
        self.answered.append(Answered(number, label, time.monotonic()))

    def counted(self):
        """Rows by class."""
        found = self._clients[0].get(f"{self.path}/monitor").raise_for_status().json()
        assert found["dropped"] == {"counts": 0, "log": 0}
        return {
            c["label"]: round(c["share"] * found["rows"]) for c in found["predicted"]["classes"]
        }

    def logged(self):
        """The ids that the log finds. It must hold no more rows than that, so none twice."""
        client, found = self._clients[1], set()
        for number in [each.id for each in self.answered] + self.unanswered:
            answer = client.get(f"{self.path}/predictions/{number}")
            assert answer.status_code in (200, 404), answer.text
            found |= {number} if answer.is_success else set()
        table = client.post(f"{self.path}/drift?wait=120", json={"data": {"log": {}}})
        assert table.json().get("rows") == len(found), (table.text[:300], len(found))
        return found

    def assert_whole(self):
        assert self.counted() == {"N": len(self.answered), "Y": 0}
        assert self.logged() == {each.id for each in self.answered}
        return {"rows answered, each counted and logged once": len(self.answered)}


def graceful_stops(cluster, count):
    traffic = Traffic(cluster)
    for replica in itertools.islice(itertools.cycle(cluster.replicas), count):
        with traffic.flowing():
            replica.restart()
        replica.wait()
    time.sleep(PROMISED_SECONDS)
    return {"stops": count, **traffic.assert_whole()}


def hard_kills(cluster, count, random):
    """Rows of the class N are older than the promise when a kill comes. So they must be counted
    exactly, and no loss among later rows can hide that one of them was counted twice."""
    traffic, kills = Traffic(cluster), []
    for replica in itertools.islice(itertools.cycle(cluster.replicas), count):
        traffic.label = "N"
        with traffic.flowing():
            time.sleep(2)
        traffic.label = "Y"
        with traffic.flowing():
            time.sleep(PROMISED_SECONDS + random.uniform(0, 2))
            kills.append(time.monotonic())
            replica.crash()
        replica.wait()
    time.sleep(PROMISED_SECONDS)
    counted, logged = traffic.counted(), traffic.logged()

    def age(row):
        """At the next kill. An answer may arrive a moment after its server has died."""
        return min(
            (kill - row.time for kill in kills if kill > row.time - 0.5), default=float("inf")
        )

    later = [row for row in traffic.answered if row.label == "Y"]
    at_risk = sum(age(row) <= PROMISED_SECONDS for row in later)
    assert counted["N"] == len(traffic.answered) - len(later)
    assert len(later) - at_risk <= counted["Y"] <= len(later) + len(traffic.unanswered)
    lost = [age(row) for row in traffic.answered if row.id not in logged]
    assert max(lost, default=0) <= PROMISED_SECONDS
    return {
        "kills": count,
        "rows answered": len(traffic.answered),
        "counted": sum(counted.values()),
        "logged": len(logged),
        "oldest row lost from the log, s": round(max(lost, default=0), 2),
    }


def early_outcomes(cluster, count):
    """Each outcome goes to the replica that did not predict its row, before the row is stored."""
    traffic = Traffic(cluster)
    path, labels = traffic.path, [["N", "Y"][number % 3 % 2] for number in range(count)]
    for number, label in enumerate(labels):
        one, other = cluster.clients[:: 1 if number % 2 else -1]
        ids = [f"row-{number}", "recurring"]
        one.post(f"{path}/predict", json={"rows": [[21, 2000]] * 2, "ids": ids}).raise_for_status()
        other.post(
            f"{path}/outcomes", json={"ids": ids, "labels": [label] * 2, "match": "latest"}
        ).raise_for_status()
    time.sleep(PROMISED_SECONDS)
    assert [
        one.get(f"{path}/predictions/row-{n}").json()["outcome"] for n in range(count)
    ] == labels
    classes = one.get(f"{path}/monitor").json()["metrics"]["per_class"]
    assert [each["support"] for each in classes] == [2 * labels.count(label) for label in "NY"]
    return {"outcomes, each on its own row": 2 * count}


def outage(cluster, daemon, seconds):
    traffic = Traffic(cluster)
    with traffic.flowing(), daemon.stopped():
        time.sleep(seconds)
    time.sleep(PROMISED_SECONDS)
    return {"stopped, s": seconds, **traffic.assert_whole()}
