import pytest

from tests.console.reading import text, visit
from tests.service import LOANS, ROOT, ROWS, predict, refusal, running, train

KEYS = [f"customer-{n}" for n in range(200)]
INSTANCES = {"instances": [[21, 2000]]}
TENSOR = {"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [21, 2000]}]}


def put(client, name, share=None, version=1, canary=2, alias="production", **fields):
    tried = {} if share is None else {"canary": {"version": canary, "share": share}}
    body = {"version": version, **tried, **fields}
    return client.put(f"/models/{name}/aliases/{alias}", json=body)


def answering(client, name, key=None, **query):
    headers = {"X-Routing-Key": key} if key else {}
    answer = client.post(f"/models/{name}/predict", json=ROWS, headers=headers, params=query)
    return answer.json()["version"]


def keys_in_canary(client, name):
    return {key for key in KEYS if answering(client, name, key) == 2}


@pytest.fixture
def pair(client, name):
    train(client, name), train(client, name)
    return name


@pytest.mark.slow
def test_raising_the_share_keeps_the_keys_that_were_in_it(client, pair):
    found = []
    for share in (0, 0.2, 0.6, 1):
        assert put(client, pair, share).json()["canary"] == {"version": 2, "share": share}
        found.append(keys_in_canary(client, pair))
    assert set() == found[0] < found[1] < found[2] < found[3] == set(KEYS)


def test_without_a_key_each_request_is_drawn_anew(client, pair):
    put(client, pair, 0.5)
    assert {answering(client, pair) for _ in range(40)} == {1, 2}


def test_a_put_without_a_canary_ends_it(client, pair):
    put(client, pair, 1)
    shown = client.get(f"/models/{pair}").json()
    assert (shown["serving"], shown["canaries"]) == (1, {"production": {"version": 2, "share": 1}})
    assert put(client, pair).json()["canary"] is None
    assert predict(client, pair)["version"] == 1
    assert client.get(f"/models/{pair}").json()["canaries"] == {}


def test_only_requests_for_the_alias_reach_its_canary(client, pair):
    put(client, pair, 1, version=2, canary=1, alias="beta")
    asked = [answering(client, pair, version=one) for one in ("beta", "2", "latest")]
    assert [*asked, answering(client, pair)] == [1, 2, 2, 2]


@pytest.mark.slow
def test_a_key_gets_one_version_on_every_route_and_replica(tmp_path):
    with running(tmp_path) as first, running(tmp_path, job_slots=0) as cold:
        train(first, "m"), train(first, "m")
        put(first, "m", 0.5)
        seen = set()
        for key in [*(key.encode() for key in KEYS[:12]), "顧客".encode()]:
            versions = {
                int(answer.get("version") or answer["model_version"])
                for replica in (cold, first)
                # A parameter that it does not know makes the fast path decline the request.
                for query in ("", "?slow=1")
                for path, body in [
                    ("/api/v1/models/m/predict", ROWS),
                    ("/v1/models/m:predict", INSTANCES),
                    ("/v2/models/m/infer", TENSOR),
                    ("/v2/models/m/versions/production/infer", TENSOR),
                ]
                for answer in [
                    replica.post(
                        ROOT + path + query, json=body, headers={b"x-routing-key": key}
                    ).json()
                ]
            }
            assert len(versions) == 1
            seen |= versions
        assert seen == {1, 2}


def test_routes_that_describe_a_model_stay_on_the_aliass_version(client, pair):
    put(client, pair, 1)
    at, keyed = f"/models/{pair}", {"X-Routing-Key": "a"}
    assert client.get(f"{at}/openapi.json", headers=keyed).json()["info"]["version"] == "1"
    assert client.get(f"{ROOT}/v2{at}", headers=keyed).json()["versions"] == ["1"]
    assert f"{pair}-1" in client.get(f"{at}/export", headers=keyed).headers["content-disposition"]
    evaluated = client.post(f"{at}/evaluate?wait=60", json={"data": LOANS["data"]}, headers=keyed)
    assert evaluated.json()["version"] == 1


@pytest.mark.parametrize(("headers", "version"), [({}, 1), ({"X-Routing-Key": "a"}, 2)])
def test_a_file_goes_to_the_canary_only_by_its_key(client, pair, headers, version):
    put(client, pair, 1)
    file = {"file": ("a.csv", b"age,loan\n21,2000\n")}
    scored = client.post(f"/models/{pair}/predict/file?wait=60", files=file, headers=headers)
    assert f"{pair}-{version}-predictions" in scored.headers["content-disposition"]


def test_a_canary_that_would_break_requests_is_refused(client, name):
    train(client, name)
    train(client, name, data=LOANS["data"] | {"columns": ["age", "debt"]})
    refused = put(client, name, 0.1)
    assert refusal(refused) == (409, "canary_breaks")
    assert "'debt' is now required" in refused.json()["detail"]
    assert client.get(f"/models/{name}").json()["aliases"] == {}


def test_a_canary_must_be_another_version_with_a_share_from_0_to_1(client, pair):
    for share, canary in [(0.1, 1), (10, 2), (-0.1, 2), ("0.1", 2), (True, 2)]:
        assert refusal(put(client, pair, share, canary=canary)) == (422, "invalid_request")
    assert refusal(put(client, pair, 0.1, canary=9)) == (404, "version_not_found")


def test_a_canarys_version_cannot_be_deleted_until_it_ends(client, pair):
    put(client, pair, 0.1)
    assert refusal(client.delete(f"/models/{pair}/versions/2")) == (409, "version_in_use")
    assert client.post(f"/models/{pair}/aliases/production/rollback").json()["version"] == 1
    assert client.delete(f"/models/{pair}/versions/2").status_code == 204


def test_a_move_can_require_that_nothing_has_changed(client, pair):
    put(client, pair)
    seen = client.get(f"/models/{pair}").json()["revision"]
    put(client, pair, 0.1, expected_revision=seen)
    alias, stale = f"/models/{pair}/aliases/production", {"expected_revision": seen}
    assert refusal(client.put(alias, json={"version": 1, **stale})) == (409, "alias_moved")
    assert refusal(client.post(f"{alias}/rollback", json=stale)) == (409, "alias_moved")
    model = client.get(f"/models/{pair}").json()
    assert model["canaries"] == {"production": {"version": 2, "share": 0.1}}
    undone = client.post(f"{alias}/rollback", json={"expected_revision": model["revision"]})
    assert undone.status_code == 200


def test_a_rollback_takes_an_expected_version_and_a_reason(client, pair):
    put(client, pair), put(client, pair, version=2, reason="December")
    alias = f"/models/{pair}/aliases/production"
    stale = client.post(f"{alias}/rollback", json={"expected_version": 1})
    assert refusal(stale) == (409, "alias_moved")
    undone = client.post(f"{alias}/rollback", json={"expected_version": 2, "reason": "Too slow"})
    assert undone.json()["version"] == 1
    moves = client.get(f"{alias}/history").json()["items"]
    assert [(move["reason"], move["actor"], move["previous_serving"]) for move in moves] == [
        ("Too slow", None, 2),
        ("December", None, 1),
        (None, None, 2),
    ]
    assert refusal(client.post(f"{alias}/rollback")) == (409, "cannot_roll_back")


def test_the_monitor_shows_both_versions_side_by_side(client, pair):
    assert client.get(f"/models/{pair}/monitor").json()["canary"] is None
    put(client, pair, 0.25)
    answers = [answering(client, pair, key) for key in KEYS[:40]]
    expected = [(1, 0.75, 2 * answers.count(1)), (2, 0.25, 2 * answers.count(2))]
    for query in ({}, {"version": 2}):
        canary = client.get(f"/models/{pair}/monitor", params=query).json()["canary"]
        assert [
            (one["version"], one["share"], one["rows"]) for one in canary["versions"]
        ] == expected
    table = visit(client, f"/console/models/{pair}/monitor").find(".//table")
    assert f"Rows {expected[0][2]} {expected[1][2]}" in [
        " ".join(map(text, row)) for row in table.iter("tr")
    ]
