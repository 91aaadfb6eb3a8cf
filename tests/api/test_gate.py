"""`promote`: a version serves only once it has won, whatever happens to its job."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.jobs.job import Progress
from app.tasks.backend import Backend
from app.tasks.context import TaskContext
from app.tasks.specs import TrainJob
from app.tasks.train import train_version
from tests.console.reading import text, visit
from tests.replacing import (
    answer,
    as_csv,
    compare,
    month,
    post_file,
    post_train,
    scrambled,
    train,
    warnings,
)
from tests.servers import Server, eventually
from tests.service import ROOT, refusal, running, services

OCTOBER, NOVEMBER, DECEMBER = month(30), month(31), month(32)
GATE = {"alias": "production", "if": "better"}


def state(client, name):
    model = client.get(f"/models/{name}").json()
    return model["serving"], model["latest"], model["aliases"]


def history(client, name):
    return client.get(f"/models/{name}/aliases/production/history").json()["items"][::-1]


def outcome(answered):
    return answered["promotion"]["moved"], answered["promotion"]["verdict"]


def test_the_monthly_job_is_judged_on_the_new_month_and_can_be_undone(client, name):
    answer(post_file(client, name, as_csv(scrambled(OCTOBER)[:100]), keep_dataset=True))
    new = answer(post_file(client, name, as_csv(NOVEMBER), like=1, append=True, promote=GATE))
    assert (outcome(new), new["serving"], new["rows"]) == ((True, "better"), True, 500)
    assert new["promotion"]["difference"]["rows"] == 400
    assert warnings(new)["training_rows"].startswith("100 ")
    assert client.get(f"/models/{name}/versions/2").json()["promotion"] == new["promotion"]
    assert history(client, name)[-1]["reason"] == new["promotion"]["reason"]
    assert client.post(f"/models/{name}/aliases/production/rollback").json()["version"] == 1


def test_a_loser_does_not_serve_though_no_alias_was_set(client, name):
    train(client, name, OCTOBER)
    loser = train(client, name, NOVEMBER, algorithm="knn", params={"k": 1}, promote={"alias": "qa"})
    assert (outcome(loser), loser["serving"]) == ((False, "worse"), False)
    assert state(client, name) == (1, 2, {"production": 1, "qa": 1})
    predicted = client.post(f"/models/{name}/predict", json={"rows": OCTOBER[:1]})
    assert predicted.json()["version"] == 1


def test_a_refused_request_pins_nothing(client, name):
    train(client, name, OCTOBER)
    assert post_train(client, name, NOVEMBER, target="nope", promote=GATE).status_code == 422
    for gate in {"alias": "latest"}, {"alias": "7"}, {"if": "newer"}, {"margin": -1}:
        assert refusal(post_train(client, name, NOVEMBER, promote=gate)) == (422, "invalid_request")
    assert state(client, name) == (1, 1, {})


def test_not_worse_needs_the_interval_to_exclude_the_margin(client, name):
    train(client, name, OCTOBER)
    gates = [GATE, {"if": "not_worse", "margin": 0}, {"if": "not_worse", "margin": 0.1}]
    moved = [outcome(train(client, name, DECEMBER, like="production", promote=g))[0] for g in gates]
    assert moved == [False, False, True]


def test_no_evidence_is_inconclusive(client, name):
    train(client, name, OCTOBER)
    gate = {"if": "not_worse", "margin": 9}
    for rows, fields in [
        (OCTOBER[::-1], {}),
        (NOVEMBER, {"validation": None}),
        (None, {"description": "The same fit"}),
        ([{k: v for k, v in row.items() if k != "age"} for row in NOVEMBER], {}),
    ]:
        held = train(client, name, rows, like=1, promote=gate, **fields)
        assert (outcome(held), held["serving"]) == ((False, "inconclusive"), False)


def test_a_break_or_a_lost_decision_holds_back_a_better_version(client, name):
    train(client, name, scrambled(OCTOBER), decision={"optimize": "f1"})
    broken = train(client, name, NOVEMBER, like=1, exclude=["noise"], promote=GATE)
    lost = train(client, name, NOVEMBER, like=1, decision=None, promote=GATE)
    optimised = train(client, name, NOVEMBER, like=1, promote=GATE)
    assert list(map(outcome, [broken, lost])) == [(False, "better")] * 2
    assert "feature_order_changed" in broken["promotion"]["reason"]
    assert "decision" in lost["promotion"]["reason"]
    assert (outcome(optimised), "threshold_changed" in warnings(optimised)) == (
        (True, "better"),
        True,
    )


def test_a_winner_of_a_search_needs_more_evidence(client, name):
    train(client, name, OCTOBER, algorithm="qda")
    search = {"pooling": [0.2, 0.4, 0.6, 0.8, 1]}
    new = train(client, name, month(33, 1_200), like=1, search=search, promote=GATE)
    difference = new["promotion"]["difference"]
    above, below = difference["high"] - difference["value"], difference["value"] - difference["low"]
    assert above / below == pytest.approx(2.576 / 1.96, rel=0.01)


def test_a_first_version_has_none_to_beat_but_the_baseline(client, name):
    assert outcome(train(client, name, OCTOBER, promote=GATE)) == (True, None)
    assert state(client, name) == (1, 1, {"production": 1})


def test_a_first_version_that_its_gate_refuses_answers_only_by_name(client, name):
    weak = train(client, name, scrambled(OCTOBER), promote=GATE)
    assert (outcome(weak), weak["serving"]) == ((False, None), False)
    assert "weak_version_serving" not in warnings(weak)
    assert state(client, name) == (0, 1, {})
    rows, file = OCTOBER[:1], {"file": as_csv(OCTOBER[:1])}
    for path, request in {
        f"/models/{name}/predict": {"json": {"rows": rows}},
        f"/models/{name}/predict/file": {"files": file},
        f"{ROOT}/v1/models/{name}:predict": {"json": {"instances": rows}},
    }.items():
        assert client.post(path, **request).status_code == 409
        assert client.post(f"{path}?version=1", **request).status_code == 200
    assert refusal(client.get(f"/models/{name}/export")) == (409, "not_serving")
    assert client.get(f"{ROOT}/v2/models/{name}/ready").status_code == 409
    for path in "/models", f"/models/{name}/versions", f"/models/{name}/monitoring":
        assert client.get(path).status_code == 200
    for tab in "", "/predict", "/versions":
        assert "Promote version 1" in text(visit(client, f"/console/models/{name}{tab}"))
    assert "none answers" in text(visit(client, f"/console/models/{name}/versions"))
    assert client.delete(f"/models/{name}").status_code == 204


def test_nothing_serves_after_that_refusal_until_a_version_is_promoted(client, name):
    train(client, name, scrambled(OCTOBER), promote=GATE)
    assert train(client, name, OCTOBER)["serving"] is False
    assert outcome(compare(client, name, NOVEMBER, promote=GATE)) == (False, "better")
    assert outcome(train(client, name, NOVEMBER, like="production", promote=GATE)) == (True, None)
    assert state(client, name) == (3, 3, {"production": 3})


def test_a_loser_does_not_serve_when_the_alias_is_deleted_unless_it_was_promoted(client, name):
    production = f"/models/{name}/aliases/production"
    train(client, name, OCTOBER)
    train(client, name, NOVEMBER, validation=None, promote=GATE)
    client.delete(production).raise_for_status()
    assert state(client, name) == (1, 2, {})
    client.put(production, json={"version": 2}).raise_for_status()
    client.delete(production).raise_for_status()
    assert state(client, name) == (2, 2, {})


def test_a_weak_version_says_that_it_serves_only_while_it_does(client, name):
    assert "weak_version_serving" not in warnings(train(client, name, OCTOBER))
    job = post_train(client, name, scrambled(OCTOBER)).headers["x-job-id"]

    def claims():
        version = client.get(f"/models/{name}/versions/2").json()
        assert client.get(f"/jobs/{job}/result").json() == version
        listed = client.get(f"/models/{name}/versions").json()["items"][0]
        assert listed["warning_count"] == len(version["warnings"])
        return version["serving"], version["warnings"][0]["code"] == "weak_version_serving"

    assert claims() == (True, True)
    client.put(f"/models/{name}/aliases/production", json={"version": 1})
    assert claims() == (False, False)
    client.delete(f"/models/{name}/aliases/production")
    assert claims() == (True, True)


def test_compare_moves_an_alias_only_from_its_first_version(client, name):
    train(client, name, scrambled(OCTOBER))
    train(client, name, OCTOBER)
    assert outcome(compare(client, name, NOVEMBER, promote=GATE)) == (False, "better")
    canary = {"version": 2, "share": 0.1}
    answer(client.put(f"/models/{name}/aliases/production", json={"version": 1, "canary": canary}))
    assert outcome(compare(client, name, promote=GATE)) == (False, None)
    assert outcome(compare(client, name, OCTOBER, promote=GATE)) == (False, "inconclusive")
    won = compare(client, name, NOVEMBER, versions=["production", "latest"], promote=GATE)
    assert (outcome(won), "canary" in won["promotion"]["reason"]) == ((True, "better"), True)
    predicted = client.post(f"/models/{name}/predict", json={"rows": OCTOBER[:1]})
    assert predicted.json()["version"] == 2


class ManualWorker:
    """Runs training jobs step by step, for a service that has no worker."""

    def __init__(self, client, backend):
        self.client, self.backend = client, backend

    def fit(self, rows, **fields):
        """Submit a job and do its work. Returns its id, and the function that commits it."""
        body = {"algorithm": "lda", "target": "churn", "data": {"rows": rows}} | fields
        job = self.client.post("/models/m/train?wait=0", json=body).json()["id"]
        self.lease = lease = self.backend.leases.claim()
        context = TaskContext(self.backend, lease, lambda *_: None)
        commit = train_version(TrainJob.model_validate_json(lease.arguments), context)
        return job, lambda wrap=lambda f: f: self.backend.leases.succeed(lease, wrap(commit))

    def result(self, job):
        return self.client.get(f"/jobs/{job}/result").json()


@pytest.fixture
def worker(tmp_path, new_backend):
    with (
        running(tmp_path, job_slots=0, job_lease_seconds=600, **new_backend()) as client,
        closing(Backend(services(client).settings)) as backend,
    ):
        worker = ManualWorker(client, backend)
        worker.fit(scrambled(OCTOBER))[1]()
        yield worker


def test_of_retrainings_that_commit_at_once_exactly_one_is_promoted(worker):
    jobs = dict(worker.fit(month(seed), promote=GATE) for seed in range(4))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda commit: commit(), jobs.values()))
    results = {each["version"]: outcome(each) for each in map(worker.result, jobs)}
    assert results == {2: (True, "better")} | dict.fromkeys([3, 4, 5], (False, "better"))
    assert [move["version"] for move in history(worker.client, "m")] == [1, 2]


def test_an_alias_that_moved_meanwhile_stays(worker):
    job, commit = worker.fit(NOVEMBER, promote=GATE)
    worker.fit(DECEMBER)[1]()
    commit()
    assert outcome(worker.result(job)) == (False, "better")
    assert state(worker.client, "m") == (2, 3, {"production": 2})


@pytest.mark.parametrize("fields", [{}, {"promote": GATE}], ids=["ungated", "gated"])
@pytest.mark.parametrize("deleted", ["/models/m", "/models/m/versions/1"])
def test_a_training_does_not_bring_back_a_model_that_was_deleted_meanwhile(worker, fields, deleted):
    job, commit = worker.fit(NOVEMBER, **fields)
    worker.client.delete(deleted).raise_for_status()
    assert not worker.backend.leases.extend(worker.lease, Progress())  # So its process is stopped.
    commit()
    assert refusal(worker.client.get(f"/jobs/{job}/result")) == (409, "model_deleted")
    assert worker.client.get("/models").json()["items"] == []
    worker.fit(NOVEMBER)[1]()
    assert state(worker.client, "m") == (2, 2, {})


def test_deleting_a_model_fails_its_waiting_jobs_and_no_others(worker):
    client = worker.client
    worker.fit(NOVEMBER)[1]()
    exported, comparison = client.get("/models/m/export").content, {"versions": [1, 2]}
    client.post("/models/other/import?wait=0", content=exported)
    client.post("/models/m/import?wait=0", content=exported)
    client.post("/models/m/compare?wait=0", json=comparison | {"promote": GATE})

    def states():
        return [job["state"] for job in client.get("/jobs?limit=3").json()["items"]]

    client.delete("/models/m/versions/1").raise_for_status()
    assert states() == ["queued"] * 3
    client.delete("/models/m").raise_for_status()
    assert states() == ["failed", "failed", "queued"]


def test_a_cancelled_or_interrupted_commit_changes_nothing(worker):
    def interrupted(commit):
        def wrapped(connection):
            commit(connection)
            raise KeyboardInterrupt

        return wrapped

    job, commit = worker.fit(NOVEMBER, promote=GATE)
    with pytest.raises(KeyboardInterrupt):
        commit(interrupted)
    assert state(worker.client, "m") == (1, 1, {})
    worker.client.post(f"/jobs/{job}/cancel").raise_for_status()
    commit()
    assert state(worker.client, "m") == (1, 1, {})


@pytest.mark.slow
def test_a_killed_retraining_is_finished_once_by_the_next_server(tmp_path, new_backend):
    settings = {"job_lease_seconds": 2, **new_backend()}
    with Server(tmp_path, **settings) as server:
        client = server.client
        answer(post_file(client, "m", as_csv(scrambled(OCTOBER)), keep_dataset=True))
        form = {"like": "1", "append": "true", "promote": "{}", "validation": '{"folds": 10}'}
        files = {"file": ("november.csv", as_csv(month(34, 2_000)))}
        job = client.post("/models/m/train/file?wait=0", data=form, files=files).json()["id"]
        eventually(lambda: client.get(f"/jobs/{job}").json()["state"] != "queued")
    with Server(tmp_path, **settings) as server:
        client = server.client
        eventually(lambda: client.get(f"/jobs/{job}").json()["finished_at"], 240)
        assert outcome(answer(client.get(f"/jobs/{job}/result"))) == (True, "better")
        assert state(client, "m") == (2, 2, {"production": 2})
        assert [move["version"] for move in history(client, "m")] == [1, 2]
        assert len(client.get("/datasets").json()["items"]) == 2
