import numpy as np
import pytest

from app.config.limits import Limits
from app.core.errors import TooLarge
from tests.learning import learn, mixed
from tests.service import refusal, train


def test_empty_rows_are_limited_by_the_values_they_stand_for(client, name):
    data = {"rows": np.random.default_rng(0).random((8, 200)).tolist(), "labels": [0, 1] * 4}
    train(client, name, algorithm="nearest_centroid", data=data)
    body = {"rows": [{}] * 90_000, "missing_keys": "impute"}
    response = client.post(f"/models/{name}/predict", json=body)
    assert refusal(response) == (413, "limit_exceeded")
    assert "18,000,000 values" in response.text


def test_a_request_that_was_admitted_lets_no_larger_answer_through():
    rows, labels = mixed()
    model = learn("logistic", rows, labels, limits=Limits(max_answer_values=100))
    assert len(model.ask(rows[:20])["predictions"]) == 20
    assert len(model.ask(rows[:10], include=["reasons"], reasons=1)["reasons"]) == 10
    for count, reasons in (20, 1), (10, 2):
        with pytest.raises(TooLarge, match="The answer would hold"):
            model.ask(rows[:count], include=["reasons"], reasons=reasons)
