import numpy as np

from tests.service import refusal, train


def test_empty_rows_are_limited_by_the_values_they_stand_for(client, name):
    data = {"rows": np.random.default_rng(0).random((8, 200)).tolist(), "labels": [0, 1] * 4}
    train(client, name, algorithm="nearest_centroid", data=data)
    body = {"rows": [{}] * 90_000, "missing_keys": "impute"}
    response = client.post(f"/models/{name}/predict", json=body)
    assert refusal(response) == (413, "limit_exceeded")
    assert "18,000,000 values" in response.text
