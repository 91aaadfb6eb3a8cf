"""Simulated loans, in which each feature's true effect on a default is known."""

from functools import cache

import numpy as np

from tests.learning import learn

HOMES = {"own": -0.8, "rent": 0.2, "family": 0.9}


def loans(count, seed):
    """A default is likelier with a low `income`, a high `debt`, a long `term`, and an `age` far
    from 45. So it is where `income` is missing, and where `bureau` has the code -9."""
    rng, rows, labels = np.random.default_rng(seed), [], []
    for _ in range(count):
        income, debt, age = int(rng.lognormal(10, 1)), rng.uniform(0.05, 0.9), rng.integers(18, 73)
        term, bureau, home = rng.integers(1, 6), rng.integers(300, 850), rng.choice(list(HOMES))
        is_given, has_record = rng.random(2) > 0.1
        odds = (-0.7 * (np.log(income) - 10) if is_given else 1.5) + 3 * debt + 0.4 * term - 4.5
        odds += ((600 - bureau) / 150 if has_record else 1.5) + ((age - 45) / 16) ** 2 + HOMES[home]
        rows.append(
            {
                "income": income if is_given else None,
                "debt": round(debt, 4),
                "age": int(age),
                "term": int(term),
                "bureau": int(bureau) if has_record else -9,
                "home": str(home),
            }
        )
        labels.append("bad" if rng.logistic() < odds else "good")
    return rows, labels


CODES = {"bureau": {"special_values": [-9]}}
RAMPS = {"preprocess": {"expand": {"ramps": 5}}, "feature_options": CODES}
FOLDS = {"validation": {"folds": 3}}
MODELS = {
    "plain": ("logistic", {}, {}),
    "ramps": ("logistic", {"strength": 0.01}, RAMPS),
    "bins": ("logistic", {"strength": 0.01}, RAMPS | {"preprocess": {"expand": {"bins": 5}}}),
    "splines": ("lda", {}, {"preprocess": {"expand": {"splines": 4}}}),
    "isotonic": ("lda", {}, FOLDS | {"calibration": "isotonic", "decision": {"threshold": 0.3}}),
    "costs": ("logistic", {}, {"decision": {"costs": {"bad": {"good": 5}, "good": {"bad": 1}}}}),
    "fisher": ("fisher", {}, {}),
    "centroid": ("nearest_centroid", {}, {}),
    "naive_bayes": ("naive_bayes", {}, {}),
    "qda": ("qda", {"pooling": 0.5}, {}),
    "knn": ("knn", {"k": 15}, {}),
    "rules": ("logistic", {"strength": 0.01}, {"preprocess": {"expand": {"rules": 8, "pairs": 2}}}),
}


@cache
def model_for(case):
    algorithm, params, spec = MODELS[case]
    return learn(algorithm, *loans(1_500, 0), params, positive_class="bad", **spec)


@cache
def priced_model(is_predictor):
    """A default costs the loan's `term`, which may be a feature too."""
    features = ["income", "debt", "bureau", "home"] + ["term"] * is_predictor
    decision = {"costs": {"bad": {"good": "term"}, "good": {"bad": 2}}}
    spec = {"positive_class": "bad", "features": features, "decision": decision}
    return learn("logistic", *loans(1_500, 0), **spec)
