"""With a second approver, no route lets a version's trainer make it serve."""

from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from tests.replacing import answer, compare, month, scrambled, train
from tests.servers import CLASSIFYD, Process
from tests.service import ROOT, refusal, running

KEYS = "ana=admin:a,ana=train:a2,ben=admin:b"
REFUSED = (403, "second_approver_required")
GATE = {"if": "better"}
OCTOBER, NOVEMBER = month(30), month(31)


@contextmanager
def people(folder, **settings):
    with running(folder, api_keys=KEYS, **settings) as service:
        yield [
            TestClient(service.app, f"{ROOT}/api/v1", headers={"authorization": f"Bearer {key}"})
            for key in "ab"
        ]


@pytest.fixture(scope="module")
def team(tmp_path_factory, new_backend):
    with people(tmp_path_factory.mktemp("team"), second_approver=True, **new_backend()) as team:
        yield team


def promote(client, name, version, alias="production", **rest):
    return client.put(f"/models/{name}/aliases/{alias}", json={"version": version, **rest})


def serving(client, name):
    return client.get(f"/models/{name}").json()["serving"]


def test_nothing_serves_until_someone_else_promotes_it(team, name):
    (ana, ben), rows = team, {"rows": [[0, 0, 0, "pro"]]}
    assert train(ana, name, OCTOBER)["serving"] is False
    assert refusal(ana.post(f"/models/{name}/predict", json=rows)) == (409, "not_serving")
    assert ana.post(f"/models/{name}/predict?version=1", json=rows).status_code == 200
    assert refusal(promote(ana, name, 1)) == REFUSED
    other_key = {"authorization": "Bearer a2"}
    moved = ana.put(f"/models/{name}/aliases/production", json={"version": 1}, headers=other_key)
    assert refusal(moved) == REFUSED
    assert ana.get(f"/models/{name}/aliases/production/history").status_code == 404
    answer(promote(ana, name, 1, "staging"))
    answer(promote(ben, name, 1))
    assert ana.post(f"/models/{name}/predict", json=rows).json()["version"] == 1


def test_whoever_imports_a_version_or_changes_its_decision_counts_as_its_trainer(team, name):
    ana, ben = team
    train(ben, name, OCTOBER)
    export = ana.get(f"/models/{name}/export?version=1").content
    answer(ana.post(f"/models/{name}/import?wait=120", content=export))
    train(ana, name, like=1, decision={"threshold": 0.2})
    assert serving(ana, name) == 0
    assert [refusal(promote(ana, name, number)) for number in (2, 3)] == [REFUSED] * 2


def test_a_trainer_cannot_promote_their_fit_once_another_has_changed_its_decision(team, name):
    ana, ben = team
    train(ana, name, OCTOBER), train(ben, name, like=1, decision={"threshold": 0.2})
    assert train(ben, name, like=2, description="Again")["earlier_authors"] == ["ben", "ana"]
    assert [refusal(promote(one, name, n)) for one in team for n in (2, 3)] == [REFUSED] * 4
    train(ben, name, NOVEMBER, like=3)
    answer(promote(ana, name, 4))


def test_a_fit_that_was_approved_needs_approval_only_of_its_new_decision(team, name):
    ana, ben = team
    train(ana, name, OCTOBER), answer(promote(ben, name, 1))
    train(ben, name, like=1, decision={"threshold": 0.2})
    answer(promote(ana, name, 2))


def test_a_trainer_cannot_promote_their_version_once_another_has_imported_it(team, name):
    (ana, ben), copy = team, f"{name}-copy"
    train(ana, name, OCTOBER), answer(promote(ben, name, 1))
    export = ben.get(f"/models/{name}/export").content
    answer(ben.post(f"/models/{copy}/import?wait=120", content=export))
    assert refusal(promote(ana, copy, 1)) == REFUSED
    assert "ben, from the work of ana" in ana.get(f"/models/{copy}/card").text


def test_a_canary_needs_approval_to_start_or_grow_but_not_to_shrink_or_end(team, name):
    def canary(client, share):
        return promote(client, name, 1, canary={"version": 2, "share": share})

    ana, ben = team
    train(ana, name, OCTOBER), train(ana, name, NOVEMBER), answer(promote(ben, name, 1))
    assert refusal(canary(ana, 0.1)) == REFUSED
    answer(canary(ben, 0.2))
    assert refusal(canary(ana, 1)) == refusal(promote(ana, name, 2)) == REFUSED
    answer(canary(ana, 0.1))
    assert answer(ana.post(f"/models/{name}/aliases/production/rollback"))["version"] == 1


def test_a_trainer_cannot_bring_back_a_version_that_was_withdrawn(team, name):
    (ana, ben), production = team, f"/models/{name}/aliases/production"
    for client in (ben, ana, ben):
        version = train(client, name, OCTOBER)["version"]
        answer(promote(ana if client is ben else ben, name, version))
    assert refusal(ana.post(f"{production}/rollback")) == REFUSED
    ana.delete(production).raise_for_status()  # Version 3 goes on serving, as the newest.
    assert refusal(ana.delete(f"/models/{name}/versions/3")) == REFUSED
    answer(promote(ana, name, 1))
    ana.delete(f"/models/{name}/versions/3").raise_for_status()
    assert refusal(ana.delete(production)) == REFUSED
    assert serving(ana, name) == 1


def test_a_gate_gives_its_verdict_and_leaves_the_move_to_a_person(team, name):
    def outcome(answered):
        return [answered["promotion"][key] for key in ("verdict", "moved", "awaits_approval")]

    ana, ben = team
    assert outcome(train(ana, name, OCTOBER, promote=GATE)) == [None, False, True]
    assert serving(ana, name) == 0
    train(ana, name, scrambled(OCTOBER)[:100]), answer(promote(ben, name, 2))
    better = train(ana, name, NOVEMBER, promote=GATE)
    assert outcome(better) == ["better", False, True]
    assert better["promotion"]["reason"].startswith("Awaiting approval: ")
    compared = compare(ben, name, month(32), versions=[2, 3], promote=GATE)
    assert outcome(compared) == ["better", False, True]
    staged = train(ana, name, NOVEMBER, promote=GATE | {"alias": "staging"})
    assert outcome(staged) == ["better", True, False]
    assert outcome(train(ana, name, scrambled(NOVEMBER), promote=GATE))[1:] == [False, False]
    assert serving(ana, name) == 2


def test_a_version_that_served_before_the_setting_goes_on_serving(tmp_path):
    with people(tmp_path) as (ana, _):
        train(ana, "m", OCTOBER)
    with people(tmp_path, second_approver=True) as (ana, _):
        train(ana, "m", NOVEMBER)
        assert serving(ana, "m") == 1


@pytest.mark.slow
def test_a_worker_that_lacks_the_setting_is_bound_by_its_server(tmp_path):
    with (
        people(tmp_path, second_approver=True, job_slots=0) as (ana, _),
        Process(tmp_path, [*CLASSIFYD, "worker"], data_dir=tmp_path),
    ):
        assert train(ana, "m", OCTOBER, promote=GATE)["serving"] is False
