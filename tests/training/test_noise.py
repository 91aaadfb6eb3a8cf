"""Features that are pure noise score as chance, whatever the request."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.learning import learn

POSITIVES, NEGATIVES = 300, 2_000


def noise(seed, copies=1):
    """Positives are rare. The negatives weigh 20 each, or the positives repeat `copies` times."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(POSITIVES + NEGATIVES) < POSITIVES)
    rows = [
        {
            "shop": f"s{rng.integers(1_100)}",
            "colour": f"c{rng.integers(8)}",
            "size": None if rng.random() < 0.05 else rng.normal(),
            "mass": rng.normal(),
            "weight": 1 if label else 20,
            "group": at // 3,
            "day": at,
        }
        for at, label in enumerate(y)
    ]
    repeats = np.where(y, copies, 1)
    return np.repeat(rows, repeats).tolist(), np.repeat(y, repeats)


RIDGE = {"penalty": "l2", "strength": 1e-4}
MODELS = [
    ("logistic", RIDGE, {}),
    ("logistic", RIDGE | {"class_weight": "balanced"}, {"select": {"top": 1}}),
    ("logistic", RIDGE, {"expand": {"ramps": 4, "pairs": 3, "kernel": 20}}),
    ("logistic", RIDGE, {"expand": {"ramps": 4, "rules": 30}}),
    ("naive_bayes", {}, {}),
    ("lda", {}, {"expand": {"splines": 3}}),
    ("nearest_centroid", {}, {}),
]
SCHEMES = [{}, {"holdout": 0.5}, {"group_by": "group"}, {"order_by": "day"}]


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 99),
    model=st.sampled_from(MODELS),
    validation=st.sampled_from(SCHEMES),
    balance=st.sampled_from(["weights", "copies", None]),
    calibration=st.sampled_from([None, "isotonic"]),
)
def test_noise_ranks_no_better_than_chance(seed, model, validation, balance, calibration):
    algorithm, params, preprocess = model
    metrics = learn(
        algorithm,
        *noise(seed, 5 if balance == "copies" else 1),
        params,
        features=["shop", "colour", "size", "mass"],
        weights="weight" if balance == "weights" else None,
        preprocess=preprocess,
        validation=validation,
        calibration=calibration,
    ).metrics
    # The standard error of the area is about 0.02, or 0.025 on half of the rows.
    assert metrics.roc_auc == pytest.approx(0.5, abs=0.08)


def test_weights_that_follow_the_label_do_not_reach_the_list_of_levels():
    rows, y = noise(0)
    plain, weighted = (
        learn("naive_bayes", rows, y, features=["shop"], weights=each, validation={})
        for each in (None, "weight")
    )
    assert weighted.report.features[0].categories == plain.report.features[0].categories
    chance = POSITIVES / (POSITIVES + 20 * NEGATIVES)
    assert weighted.metrics.average_precision == pytest.approx(chance, rel=0.3)
