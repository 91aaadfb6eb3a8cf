"""The service in this process, a small table to train on, and the shape of a refusal."""

from contextlib import contextmanager

from fastapi.testclient import TestClient

from app.settings import Settings

ROOT = "http://testserver"
LOANS = {
    "algorithm": "lda",
    "data": {
        "columns": ["age", "loan"],
        "rows": [[20 + i, 1000 * (7 * i % 11) + 9000 * (i >= 6)] for i in range(12)],
        "labels": ["N"] * 6 + ["Y"] * 6,
    },
    "validation": None,
}
ROWS = {"rows": [[21, 2000], {"loan": 18000, "age": 30}]}


@contextmanager
def running(folder, **settings):
    """A client of a whole service of its own, rooted at the API."""
    from app.main import create_app

    app = create_app(Settings(data_dir=folder, **settings))
    with TestClient(app, base_url=f"{ROOT}/api/v1") as client:
        yield client


def services(client):
    return client.app.state.lifecycle.start()


def train(client, name, **changes):
    response = client.post(f"/models/{name}/train?wait=120", json=LOANS | changes)
    assert response.status_code == 201, response.text
    return response.json()


def predict(client, name, **query):
    response = client.post(f"/models/{name}/predict", json=ROWS, params=query)
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    """The status and code of what must be a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    problem = response.json()
    assert problem["status"] == response.status_code
    assert problem["detail"]
    return response.status_code, problem["code"]
