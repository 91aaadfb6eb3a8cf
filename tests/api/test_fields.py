import pytest

from tests.uploads import PENGUINS


@pytest.fixture(scope="module")
def trained(client):
    return client.post(
        "/models/short/train/file",
        params={"wait": 120, "fields": "version, metrics.accuracy"},
        files={"file": PENGUINS.read_bytes()},
        data={"target": "species", "algorithm": "lda"},
    )


def test_a_training_its_job_and_its_version_answer_with_the_named_fields(client, trained):
    whole = client.get("/models/short/versions/1").json()
    expected = {"version": 1, "metrics": {"accuracy": whole["metrics"]["accuracy"]}}
    assert (trained.status_code, trained.json()) == (201, expected)
    assert trained.headers["location"].endswith("/models/short/versions/1")
    for path in "/models/short/versions/1", f"/jobs/{trained.headers['x-job-id']}/result":
        assert client.get(f"{path}?fields=version,metrics.accuracy").json() == expected


def test_a_path_goes_through_a_list(client, trained):
    answer = client.get("/models/short/versions/1?fields=features.name").json()
    assert answer["features"][:2] == [{"name": "island"}, {"name": "bill_length_mm"}]


def test_the_monitor_answers_with_the_named_fields(client, trained):
    answer = client.get("/models/short/monitor?fields=version,alerts").json()
    assert answer == {"version": 1, "alerts": []}


@pytest.mark.parametrize("field", ["verison", "metrics.acuracy", "version.major"])
def test_an_unknown_field_gets_a_warning(client, trained, field):
    answer = client.get(f"/models/short/versions/1?fields=model,{field}").json()
    (warning,) = answer["warnings"]
    assert (answer["model"], warning["code"]) == ("short", "unknown_field")
    assert repr(field) in warning["message"]
