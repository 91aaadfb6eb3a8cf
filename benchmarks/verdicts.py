"""How often the verdict of `compare` is `better`, on simulated data whose truth is known.

    python -m benchmarks.verdicts pairs [TRIALS]
    python -m benchmarks.verdicts panels [TRIALS [CUSTOMERS ...]]

`panels` runs the whole gate on the businesses of `panels.py`. `pairs` tests the interval alone.

In `pairs`, the label follows a logistic model of two independent normal features with equal
coefficients. One version knows only the first feature, and the other only the second, so they are
equally good. For a real gain, the second version's feature is made the stronger.
"""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats
from app.compute.partitions import Partitions
from app.evaluation.difference import PairedRows, PairedTest
from app.evaluation.verdict import ComparisonResult
from benchmarks.panels import FAULTS, Business

Draw = Callable[[np.random.Generator], tuple[PairedTest, PairedRows]]
LOG_LOSS = PairedTest("log_loss")
GROUP_SIZE = 20
AUTOCORRELATION = 0.9


def predictions(log_odds: Floats) -> Predictions:
    return Predictions.of_log_odds(np.column_stack([np.zeros_like(log_odds), log_odds]))


def pairs(features: Floats, noise: Floats, slopes: tuple[float, float] = (1, 1)) -> PairedRows:
    """`features` is 2 by rows, and `noise` is logistic."""
    y = (np.array(slopes) @ features + noise > 0).astype(np.int64)
    first, second = (predictions(slope * x) for slope, x in zip(slopes, features, strict=True))
    return PairedRows(first, second, y, np.ones(len(y)), np.arange(len(y)))


def independent(test: PairedTest, rows: int, slopes: tuple[float, float] = (1, 1)) -> Draw:
    return lambda rng: (test, pairs(rng.normal(size=(2, rows)), rng.logistic(size=rows), slopes))


def grouped(rows: int, *, declared: bool) -> Draw:
    """The rows of a group have nearly the same features and label."""

    def draw(rng: np.random.Generator) -> tuple[PairedTest, PairedRows]:
        groups = np.arange(rows) // GROUP_SIZE
        features = rng.normal(size=(2, rows))[:, groups] + 0.2 * rng.normal(size=(2, rows))
        drawn = pairs(features, rng.logistic(size=rows)[groups])
        return LOG_LOSS, replace(drawn, units=groups) if declared else drawn

    return draw


def ordered(rows: int, *, declared: bool) -> Draw:
    """Which feature decides the label wanders in time."""
    from scipy.signal import lfilter

    def draw(rng: np.random.Generator) -> tuple[PairedTest, PairedRows]:
        steps = np.sqrt(1 - AUTOCORRELATION**2) * rng.normal(size=rows)
        tilt, features = lfilter([1], [1, -AUTOCORRELATION], steps), rng.normal(size=(2, rows))
        drawn = pairs(features, rng.logistic(size=rows) + tilt * (features[0] - features[1]))
        times = np.arange(rows, dtype=float) if declared else None
        return replace(LOG_LOSS, ordered=declared), replace(drawn, times=times)

    return draw


def winner(rows: int, candidates: int, *, allowed_for: bool) -> Draw:
    """The second version is the best on these very rows of several equally good candidates."""

    def draw(rng: np.random.Generator) -> tuple[PairedTest, PairedRows]:
        signal = rng.normal(size=rows)
        y = (2 * signal + rng.logistic(size=rows) > 0).astype(np.int64)
        first, *others = 2 * signal + 0.5 * rng.normal(size=(1 + candidates, rows))
        best = min(others, key=lambda odds: np.logaddexp(0, (1 - 2 * y) * odds).sum())
        drawn = PairedRows(predictions(first), predictions(best), y, np.ones(rows), np.arange(rows))
        return replace(LOG_LOSS, candidates=candidates if allowed_for else 1), drawn

    return draw


def overconfident(rows: int) -> Draw:
    """The second version is certain, and wrong in 1 row of 100. Both lose 0.345 on average."""

    def draw(rng: np.random.Generator) -> tuple[PairedTest, PairedRows]:
        y = (rng.random(rows) < 0.99).astype(np.int64)
        first, second = (predictions(np.full(rows, odds)) for odds in (0.917, 40.0))
        return LOG_LOSS, PairedRows(first, second, y, np.ones(rows), np.arange(rows))

    return draw


def simulate(draw: Draw, trials: int) -> tuple[float, float]:
    """The share of the trials whose verdict is `better`, and the mean difference."""
    rng, found = np.random.default_rng(0), []
    for _ in range(trials):
        test, drawn = draw(rng)
        found.append(test.run(Partitions.of([drawn])))
    better = sum(each is not None and each.verdict == "better" for each in found)
    return better / trials, float(np.mean([each.value for each in found if each]))


COSTS = PairedTest("mean_cost", costs=np.array([[0.0, 1], [10, 0]]))
OTHER_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "roc_auc",
    "average_precision",
    "brier",
)
EQUAL: dict[str, Draw] = {
    **{f"log loss, {rows:,} rows": independent(LOG_LOSS, rows) for rows in (30, 300, 3_000)},
    **{f"{name}, 300 rows": independent(PairedTest(name), 300) for name in OTHER_METRICS},
    "mean cost, 300 rows": independent(COSTS, 300),
    "certain but rarely wrong, 100 rows": overconfident(100),
    "certain but rarely wrong, 500 rows": overconfident(500),
    "30 groups of 20": grouped(600, declared=True),
    "autocorrelated, 1,000 rows": ordered(1_000, declared=True),
    "best of 10, 2,000 rows": winner(2_000, 10, allowed_for=True),
}
NAIVE: dict[str, Draw] = {
    "30 groups of 20, without group_by": grouped(600, declared=False),
    "autocorrelated, without order_by": ordered(1_000, declared=False),
    "best of 10, with no allowance": winner(2_000, 10, allowed_for=False),
}
GAINS: dict[str, Draw] = {
    f"{test.metric}, {rows:,} rows": independent(test, rows, (1, 1.25))
    for test in (LOG_LOSS, PairedTest("accuracy"))
    for rows in (1_000, 3_000)
}


def report_pairs(trials: int = 2_000) -> None:
    for title, cases in ("Equally good", EQUAL | NAIVE), ("A real gain", GAINS):
        print(f"{title}: share called better, and mean difference, in {trials:,} trials")
        for name, draw in cases.items():
            better, difference = simulate(draw, trials)
            print(f"  {name:40} {better:6.1%} {difference:+8.4f}")


def is_held(result: ComparisonResult) -> bool:
    """Under either condition of a gate."""
    return result.decides_worse or not (result.verdict == "better" or result.not_worse)


def try_faults(business: Business) -> dict[str, bool]:
    month, history = business.next_month(), business.history
    found = {
        f"held: {name}": is_held(business.gate([*history, spoil(month, business.rng)]))
        for name, spoil in FAULTS.items()
    }
    tuned = business.fit(history, decision={"optimize": "f1"})[0]
    nobody = business.gate([*history, month], tuned, decision={"threshold": 0.999})
    return found | {"held: a threshold that flags nobody": is_held(nobody)}


def try_sound_month(business: Business) -> dict[str, bool]:
    """The serving version is set against one that has as many rows: the oldest month is dropped."""
    result = business.gate([*business.history[1:], business.next_month()])
    return {
        "suspect: a sound month": result.is_suspect,
        "better: an equal version": result.verdict == "better",
    }


def try_price_rise(business: Business) -> dict[str, bool]:
    months, verdicts = list(business.history), []
    while len(verdicts) < 3 and "better" not in verdicts:
        months.append(business.next_month(price_rise=True))
        verdicts.append(business.gate(months).verdict)
    return {
        "better: a price rise, at once": verdicts[0] == "better",
        "better: a price rise, within three months": "better" in verdicts,
    }


def report_panels(trials: int = 400, *sizes: int) -> None:
    for customers in sizes or (500, 2_000, 8_000):
        print(f"{customers:,} customers a month, in {trials:,} trials", flush=True)
        counts = Counter[str]()
        for seed in range(trials):
            for attempt in try_faults, try_sound_month, try_price_rise:
                counts.update(attempt(Business(seed, customers)))
        for name, count in counts.items():
            print(f"  {name:50} {count / trials:6.1%}", flush=True)


if __name__ == "__main__":
    {"pairs": report_pairs, "panels": report_panels}[sys.argv[1]](*map(int, sys.argv[2:]))
