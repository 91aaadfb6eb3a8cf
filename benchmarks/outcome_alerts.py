"""Simulate the alerts on outcomes: how seldom they fire on sound labels, and how often on faults.

    python -m benchmarks.outcome_alerts [--repeats N]

Each run trains a new version on a seeded population, so the figures do not depend on the machine.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from app.compute.arrays import Flags, Floats, Ints
from app.monitoring.outcome_stats import OutcomeStats, StoredStats
from app.monitoring.summary import Summarizer
from app.pipeline.batch import Batch
from app.registry.artifact import Artifact
from benchmarks.drift import METHODS, fit

WEIGHTS = np.array([0.8, 0.6, 0.4, 0.2, 0, 0])
"""A logistic model of these has a ROC AUC of about 0.77."""
TABLES = {
    "7,000 rows, 6%": (7_000, -3.25),
    "7,000 rows, 1.6%": (7_000, -4.7),
    "500 rows, 26%": (500, -1.3),
}
"""The rows in training and in a month, and the intercept that gives that share of positives."""

Labels = Callable[[Generator, Floats], tuple[Ints, Flags]]
"""From the rows' true log odds: their labels, and which of them have been reported."""


def _draw(rng: Generator, chances: Floats) -> Ints:
    return (rng.random(len(chances)) < chances).astype(np.int64)


def _all_reported(chances: Callable[[Generator, Floats], Floats]) -> Labels:
    return lambda rng, odds: (_draw(rng, chances(rng, odds)), np.ones(len(odds), bool))


def _reported(chance: Callable[[Ints, Floats], Floats]) -> Labels:
    def labels(rng: Generator, odds: Floats) -> tuple[Ints, Flags]:
        y = _draw(rng, expit(odds))
        return y, rng.random(len(y)) < chance(y, odds)

    return labels


CASES: dict[str, tuple[Labels, str | None]] = {
    "Sound": (_reported(lambda y, odds: 1.0), None),
    "Sound, a random fifth labelled": (_reported(lambda y, odds: 0.2), None),
    "Half as many positives again": (
        _all_reported(lambda _, odds: 1.5 * expit(odds)),
        "calibration_drift",
    ),
    "Half as many positives": (
        _all_reported(lambda _, odds: 0.5 * expit(odds)),
        "calibration_drift",
    ),
    "The model has become useless": (
        _all_reported(lambda rng, odds: rng.permutation(expit(odds))),
        "measured_drop",
    ),
    "Only the positives are labelled": (_reported(lambda y, odds: y), "outcomes_incomplete"),
    "The positives, and 5% of the rest": (
        _reported(lambda y, odds: y + 0.05),
        "outcomes_incomplete",
    ),
    "The riskiest fifth is never labelled": (
        _reported(lambda y, odds: odds < np.quantile(odds, 0.8)),
        "outcomes_incomplete",
    ),
}
"""Each with the alert that it should raise."""


def alerts_on(artifact: Artifact, x: Floats, y: Ints, reported: Flags) -> set[str]:
    answers = artifact.pipeline.predict(Batch(x))
    packed = [
        StoredStats.of(answers[rows], y[rows] * known, 1).pack() if rows.any() else None
        for rows, known in ((reported, 1), (~reported, 0))
    ]
    outcomes = OutcomeStats.of(artifact.pipeline.classes, [packed], None)
    return {alert.code for alert in Summarizer(artifact).check_outcomes(outcomes)}


def rates(method: str, table: str, repeats: int) -> dict[str, float]:
    """By case, the share of runs with its alert or, if it should have none, with any."""
    (rows, intercept), rng, found = TABLES[table], np.random.default_rng(0), Counter[str]()
    for _ in range(repeats):
        x = rng.normal(size=(rows, len(WEIGHTS)))
        artifact = fit(x, _draw(rng, expit(x @ WEIGHTS + intercept)), **METHODS[method])
        for case, (labels, code) in CASES.items():
            x = rng.normal(size=x.shape)
            codes = alerts_on(artifact, x, *labels(rng, x @ WEIGHTS + intercept))
            found[case] += bool(codes) if code is None else code in codes
    return {case: found[case] / repeats for case in CASES}


def report(repeats: int) -> Iterator[str]:
    columns = {table: rates("logistic", table, repeats) for table in TABLES}
    for method in "class weights", "5 neighbours":
        columns[method.capitalize()] = rates(method, next(iter(TABLES)), repeats)
    yield f"| Labels | Alert | {' | '.join(columns)} |"
    for case, (_, code) in CASES.items():
        shares = " | ".join(f"{found[case]:.1%}" for found in columns.values())
        yield f"| {case} | {f'`{code}`' if code else 'Any'} | {shares} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    print(*report(parser.parse_args().repeats), sep="\n")
