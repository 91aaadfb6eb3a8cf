"""What a stop, a kill or an outage does to the counts and the log. Like `scenes`, each asserts."""

import itertools
import time
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from uuid import uuid4

import httpx

from tests.drill.load import every, repeating
from tests.service import train

PROMISED_SECONDS = 10
ROW_OF_CLASS = {"N": [21, 2000], "Y": [30, 18000]}


class Answered(NamedTuple):
    id: int
    label: str
    time: float
    replica: int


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
        self.answered.append(Answered(number, label, time.monotonic(), self._clients.index(client)))

    def counted(self):
        """Rows by class."""
        found = self._clients[0].get(f"{self.path}/monitor").raise_for_status().json()
        assert found["dropped"] == {"counts": 0, "log": 0}
        return {
            c["label"]: round(c["share"] * found["rows"]) for c in found["predicted"]["classes"]
        }

    def logged(self):
        """The ids in the log, which must hold none twice and none that was never sent."""
        records = every(self._clients[1], f"{self.path}/predictions", limit=1000)
        found = {int(record["id"]) for record in records}
        assert len(found) == len(records)
        assert found <= {*(each.id for each in self.answered), *self.unanswered}
        return found

    def assert_only_the_last_are_lost(self, kills):
        """`kills` has the times at which each replica was killed."""

        def age(row):
            """At its replica's next kill. An answer may arrive just after its server has died."""
            later = (kill - row.time for kill in kills[row.replica] if kill > row.time - 0.5)
            return min(later, default=float("inf"))

        counted, logged = sum(self.counted().values()), self.logged()
        safe = sum(age(row) > PROMISED_SECONDS for row in self.answered)
        assert safe <= counted <= len(self.answered) + len(self.unanswered)
        oldest = max((age(row) for row in self.answered if row.id not in logged), default=0)
        assert oldest <= PROMISED_SECONDS, oldest
        return {
            "rows answered": len(self.answered),
            "counted": counted,
            "logged": len(logged),
            "oldest row lost from the log, s": round(oldest, 2),
        }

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
    traffic, kills = Traffic(cluster), {replica: [] for replica in cluster.replicas}
    for replica in itertools.islice(itertools.cycle(cluster.replicas), count):
        traffic.label = "N"
        with traffic.flowing():
            time.sleep(2)
        traffic.label = "Y"
        with traffic.flowing():
            time.sleep(PROMISED_SECONDS + random.uniform(0, 2))
            kills[replica].append(time.monotonic())
            replica.crash()
        replica.wait()
    time.sleep(PROMISED_SECONDS)
    assert traffic.counted()["N"] == sum(row.label == "N" for row in traffic.answered)
    return {"kills": count, **traffic.assert_only_the_last_are_lost(list(kills.values()))}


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
