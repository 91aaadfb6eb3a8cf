"""Callers who keep a cluster busy, and remember what it told them."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from uuid import uuid4

import httpx

from tests.servers import eventually
from tests.service import LOANS, ROWS, predict

MAX_CALLS = 200_000
MAX_QUEUED = 4


@contextmanager
def repeating(actions, pause):
    """Calls each action over and over in a thread of its own. What one raises is raised here."""
    over = threading.Event()

    def repeat(action):
        for _ in range(MAX_CALLS):
            action()
            if over.wait(pause):
                return

    with ThreadPoolExecutor(len(actions)) as pool:
        threads = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            over.set()
    for thread in threads:
        thread.result()


@contextmanager
def predicting(cluster, name):
    """Yields the count of each outcome: `right`, a lost connection's error, or a wrong answer."""
    outcomes, lock = Counter(), threading.Lock()

    def call(client):
        try:
            answer = client.post(f"/models/{name}/predict", json=ROWS)
            outcome = "right" if answer.json().get("predictions") == ["N", "Y"] else answer.text
        except httpx.TransportError as error:
            outcome = f"no connection: {type(error).__name__}"
        with lock:
            outcomes[outcome] += 1

    for client in cluster.clients:
        predict(client, name)
    with repeating([partial(call, client) for client in cluster.clients * 2], pause=0.02):
        yield outcomes


class Orders:
    """Training requests for one model. Each bears a mark by which its version can be found."""

    def __init__(self, cluster, name):
        self._clients = cluster.clients
        self._turns = itertools.cycle(cluster.clients)
        self._name = name
        self.acknowledged = {}

    def _request(self, mark, wait):
        return {
            "method": "POST",
            "url": f"/models/{self._name}/train?wait={wait}",
            "json": LOANS | {"validation": {"folds": 3}, "description": mark},
            "headers": {"Idempotency-Key": mark},
        }

    def send(self, mark, wait):
        answer = next(self._turns).request(**self._request(mark, wait))
        assert answer.status_code in (201, 202, 503), answer.text
        if answer.is_success:
            self.acknowledged[mark] = answer
        return answer

    def place(self, wait):
        """Unless the queue is long: on a slow machine it would grow without end."""
        mark, clients = uuid4().hex, [next(self._turns), *self._clients]
        queued = until_answered(clients, "GET", "/jobs?state=queued").json()["items"]
        if len(queued) < MAX_QUEUED:
            self.acknowledged[mark] = until_answered(clients, **self._request(mark, wait))

    def audit(self):
        """Every acknowledged request made one version, which predicts; nothing else made any."""
        promised = {mark: self._version(answer) for mark, answer in self.acknowledged.items()}
        path, client = f"/models/{self._name}/versions", self._clients[0]
        numbers = [item["version"] for item in every(client, path)]
        found = [(client.get(f"{path}/{n}").json()["description"], n) for n in numbers]
        assert sorted(found) == sorted(promised.items()), set(found) ^ set(promised.items())
        for number in numbers:
            assert predict(next(self._turns), self._name, version=number)["version"] == number
        jobs = every(client, "/jobs", model=self._name)
        assert [job["state"] for job in jobs] == ["succeeded"] * len(numbers)
        return jobs

    def _version(self, answer):
        if answer.status_code == 202:
            answer = self._clients[0].get(f"/jobs/{answer.json()['id']}/result?wait=120")
        assert answer.status_code == 201, answer.text
        return answer.json()["version"]


def until_answered(clients, method, url, **keywords):
    """As a careful caller does: the same request, to each replica in turn, until one takes it."""
    turns = itertools.cycle(clients)

    def answered():
        with suppress(httpx.TransportError):
            answer = next(turns).request(method, url, **keywords)
            assert answer.is_success or answer.status_code == 503, answer.text
            return answer.is_success and answer

    return eventually(answered, 600)


def every(client, path, **query):
    items, cursor = [], {}
    while True:
        page = client.get(path, params=query | cursor).raise_for_status().json()
        items += page["items"]
        if page["next"] is None:
            return items
        cursor = {"cursor": page["next"]}
