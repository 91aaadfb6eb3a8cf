import pytest

from tests.service import refusal, running, services, train

LIMITS = {"max_inline_bytes": 100, "max_upload_bytes": 100, "max_predict_bytes": 100}


@pytest.fixture(scope="module")
def strict(client):
    """Shares the registry of `client`, and has tight limits."""
    settings = services(client).settings
    shared = settings.model_dump(include={"database_url", "storage_url"})
    with running(settings.data_dir, job_slots=0, **shared, **LIMITS) as strict:
        train(client, "limited")
        yield strict


@pytest.mark.parametrize(
    ("route", "limit"),
    [("train", "INLINE"), ("import", "UPLOAD"), ("predict", "PREDICT"), ("project", "PREDICT")],
)
@pytest.mark.parametrize("declared", [True, False])
def test_a_body_over_its_limit_is_refused_with_the_settings_name(strict, route, limit, declared):
    body = b" " * 101
    response = strict.post(f"/models/limited/{route}", content=body if declared else iter([body]))
    assert refusal(response) == (413, "limit_exceeded")
    assert f"CLASSIFYD_MAX_{limit}_BYTES" in response.text
    assert ("at least" in response.text) is not declared


def test_a_form_is_bound_by_the_upload_limit(strict):
    response = strict.post("/models/limited/import", files={"file": b" " * 101})
    assert refusal(response) == (413, "limit_exceeded")


def test_a_large_form_sent_to_a_json_route_is_refused_as_a_form(strict):
    response = strict.post("/models/limited/predict", files={"file": b" " * 101})
    assert refusal(response) == (422, "invalid_request")
    assert "/predict/file" in response.text
