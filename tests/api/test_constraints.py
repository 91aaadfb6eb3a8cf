"""What becomes of `monotone` and `feature_options` when a version is replaced."""

import pytest

from tests.protected_groups import applicants, train_lender
from tests.replacing import WAIT, train, warnings
from tests.service import refusal

ROWS = applicants(300)
MONOTONE = {"debt": "increasing", "district": ["west", "east"]}
POLICY = {
    "monotone": MONOTONE,
    "feature_options": {"income": {"special_values": [0], "missing": "worst"}},
}


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({}, []),
        ({"monotone": MONOTONE | {"income": "decreasing"}}, []),
        ({"exclude": ["age", "debt"]}, []),
        ({"monotone": {"income": "decreasing"}}, ["debt", "district"]),
        ({"monotone": MONOTONE | {"district": ["east", "west"]}}, ["district"]),
        ({"feature_options": {"income": {"missing": "refuse"}}}, ["income"]),
        ({"feature_options": {"income": {"special_values": [0]}}}, ["income"]),
        ({"positive_class": "no"}, ["income", "debt", "district"]),
    ],
)
def test_a_version_that_drops_a_constraint_of_the_serving_one_says_so(client, name, change, lost):
    train_lender(client, name, ROWS, **POLICY)
    message = warnings(train(client, name, ROWS, like=1, **change)).get("constraint_dropped", "")
    assert [each for each in ROWS[0] if f"'{each}'" in message] == lost


def test_a_fit_with_constraints_keeps_its_positive_class(client, name):
    train_lender(client, name, ROWS, **POLICY)
    request = {"like": 1, "positive_class": "no"}
    response = client.post(f"/models/{name}/train", params=WAIT, json=request)
    assert refusal(response)[:2] == (422, "invalid_decision")
    assert "would reverse `monotone`" in response.json()["detail"]


def test_a_missing_value_that_counts_as_the_worst_is_not_just_called_imputed(client, name):
    rows = [row | {"income": None} for row in ROWS[:30]] + ROWS[30:]
    message = warnings(train_lender(client, name, rows, **POLICY))["missing_values"]
    assert "'income'" in message
    assert "an effect of its own" in message
