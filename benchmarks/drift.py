"""Simulate the monitor's statistics: false alarms, power, and how often the intervals cover.

    python -m benchmarks.drift [--repeats N]

Every table is drawn from a seeded population, so the figures do not depend on the machine.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from sklearn.metrics import roc_auc_score

from app.compute.arrays import Floats, Ints
from app.config.limits import Limits
from app.evaluation.drift import DriftTest
from app.evaluation.statistics import PredictionStats
from app.monitoring.counts import Counts
from app.monitoring.outcome_stats import OutcomeStats
from app.monitoring.summary import Summarizer
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.drift import DriftReference, FeatureBins
from app.pipeline.schema import Feature, Schema
from app.registry.artifact import Artifact
from app.tables.inline import inline_table
from app.training.request import TrainingRequest
from app.training.train import train

Draw = Callable[[Generator, tuple[int, int]], Floats]

COLUMNS: dict[str, Draw] = {
    "numbers": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.poisson(0.7, shape).astype(float),
    "gaps": lambda rng, shape: np.where(rng.random(shape) < 0.1, np.nan, rng.lognormal(size=shape)),
    "flags": lambda rng, shape: (rng.random(shape) < 0.3).astype(float),
    "rare levels": lambda rng, shape: rng.zipf(1.3, shape).astype(float),
}
MAX_LISTED = 200
METHODS: dict[str, dict[str, Any]] = {
    "logistic": {"algorithm": "logistic"},
    "naive Bayes": {"algorithm": "naive_bayes"},
    "5 neighbours": {"algorithm": "knn", "params": {"k": 5}},
    "class weights": {"algorithm": "logistic", "params": {"class_weight": "balanced"}},
    "isotonic": {"algorithm": "lda", "calibration": "isotonic"},
}


@dataclass(frozen=True)
class Reference:
    """A training table of one kind of column, with the levels that training would have found."""

    schema: Schema
    codes: list[dict[float, int]]
    reference: DriftReference

    @classmethod
    def of(cls, table: Floats, categorical: bool) -> "Reference":
        features, codes, pooled = [], [], {}
        for position, column in enumerate(table.T):
            feature = Feature(name=str(position), type="numeric")
            if categorical:
                levels, counts = np.unique(column, return_counts=True)
                levels = levels[np.argsort(-counts, kind="stable")]
                codes.append({level: min(at, MAX_LISTED) for at, level in enumerate(levels)})
                names = list(map(str, levels))
                pooled |= {feature.name: names[MAX_LISTED:]} if names[MAX_LISTED:] else {}
                feature = Feature(
                    name=feature.name, type="categorical", categories=names[:MAX_LISTED]
                )
            features.append(feature)
        schema = Schema(features=features, pooled=pooled)
        return cls(schema, codes, DriftReference.of(schema, _encode(table, codes)))

    def levels(self, table: Floats) -> Ints:
        values = _encode(table, self.codes).values
        bins = FeatureBins(self.schema, self.reference.edges).count(values).astype(np.int64)
        none = np.zeros(table.shape[1], np.int64)
        return DriftTest(self.schema, self.reference).measure(bins, none).levels


def _encode(table: Floats, codes: list[dict[float, int]]) -> Batch:
    if not codes:
        return Batch(table)
    cells = zip(codes, table.T.tolist(), strict=True)
    return Batch(np.array([[c.get(x, UNSEEN) for x in column] for c, column in cells], float).T)


def flagged(
    kind: str, training: int, rows: int, repeats: int, shift: float = 0, features: int = 20
) -> float:
    """The share of batches with a feature above `stable`; with a shift, the shifted feature."""
    rng, draw, found = np.random.default_rng([training, rows]), COLUMNS[kind], 0
    for _ in range(repeats):
        reference = Reference.of(draw(rng, (training, features)), kind == "rare levels")
        batch = draw(rng, (rows, features))
        batch[:, 0] += shift
        found += reference.levels(batch)[: 1 if shift else None].any()
    return found / repeats


def population(rng: Generator, rows: int, classes: int, hard: bool = False) -> tuple[Floats, Ints]:
    """Three noisy causes, each measured twice, so that naive Bayes counts its evidence double.

    `hard` rows lie nearer the classes' borders. Their labels arise in the same way.
    """
    causes = rng.normal(0.3 * hard, 0.6 if hard else 1, (rows, 3))
    slopes = np.random.default_rng(classes).normal(0, 1.2, (3, classes))
    logits = causes @ slopes - np.linspace(0, 1.5, classes) + rng.gumbel(size=(rows, classes))
    return np.tile(causes, 2) + rng.normal(0, 0.2, (rows, 6)), logits.argmax(axis=1)


def fit(x: Floats, y: Ints, **spec: Any) -> Artifact:
    data = {"rows": x.tolist(), "labels": y.tolist()}
    request, limits = TrainingRequest.model_validate({"data": data, **spec}), Limits()
    table = inline_table(request.data, None, {}, limits)
    pipeline, report, *_ = train(table, request, limits, lambda *_: None)
    return Artifact(pipeline, report)


def as_first_release(artifact: Artifact) -> Artifact:
    return replace(artifact, pipeline=replace(artifact.pipeline, score_reference=None))


@dataclass(frozen=True)
class Trial:
    """One batch's estimates against its truth. Each pair is of accuracy and ROC AUC."""

    errors: list[float]
    covered: list[bool]
    widths: list[float]
    alerted: bool

    @classmethod
    def of(cls, artifact: Artifact, x: Floats, y: Ints) -> "Trial":
        pipeline, batch = artifact.pipeline, Batch(x)
        predictions, summarizer = pipeline.predict(batch), Summarizer(artifact)
        summary = summarizer.summarize(Counts.of(pipeline, batch, predictions))
        outcomes = OutcomeStats(summarizer.classes, PredictionStats.of(predictions, y))
        assert summary.estimated
        assert summary.estimated.roc_auc
        assert predictions.probabilities is not None
        areas = [roc_auc_score(y == k, predictions.probabilities[:, k]) for k in np.unique(y)]
        pairs = [
            (summary.estimated.accuracy, np.mean(predictions.choices == y)),
            (summary.estimated.roc_auc, np.mean(areas)),
        ]
        return cls(
            [estimate.value - truth for estimate, truth in pairs],
            [estimate.low <= truth <= estimate.high for estimate, truth in pairs],
            [(estimate.high - estimate.low) / 2 for estimate, _ in pairs],
            bool(summary.alerts or summarizer.check_outcomes(outcomes)),
        )


def trials(method: str, repeats: int) -> dict[tuple[str, str], list[Trial]]:
    """By what the version stored, and by the rows sent."""
    rng = np.random.default_rng(0)
    found: dict[tuple[str, str], list[Trial]] = {}
    for repeat in range(repeats):
        classes, training = (2, 4)[repeat % 2], (300, 3_000)[repeat // 2 % 2]
        artifact = fit(*population(rng, training, classes), **METHODS[method])
        for stored, version in ("now", artifact), ("0.1.0", as_first_release(artifact)):
            for sent in "alike", "harder":
                for rows in 100, 5_000:
                    batch = population(rng, rows, classes, hard=sent == "harder")
                    found.setdefault((stored, sent), []).append(Trial.of(version, *batch))
    return found


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _pair(values: Sequence[Sequence[float]], form: str) -> str:
    return ", ".join(format(mean, form) for mean in np.mean(values, axis=0))


def report(repeats: int) -> Iterator[str]:
    sizes = 8, 20, 100, 2_000
    yield _line("False alarms, 20 features", "Training rows", *(f"{n:,} rows" for n in sizes))
    for kind in COLUMNS:
        for training in 30, 2_000:
            times = repeats // 4 if kind == "rare levels" and training > 30 else repeats  # slow
            rates = (flagged(kind, training, rows, times) for rows in sizes)
            yield _line(kind, training, *(f"{rate:.1%}" for rate in rates))
    wide = flagged("numbers", 40, 20, repeats // 10, features=5_000)
    yield f"\n5,000 features, 40 training rows, 20 rows: {wide:.1%} false alarms"
    for training in 100, 300, 2_000:
        power = flagged("numbers", training, 100, repeats, shift=1)
        yield f"One sigma in 100 rows, {training:,} training rows: {power:.1%} found"
    for training in 300, 20_000:
        trivial = flagged("numbers", training, 1_000_000, repeats // 20, shift=0.05, features=1)
        yield f"0.05 sigma in a million rows, {training:,} training rows: {trivial:.1%} flagged"
    yield "\n" + _line("Method", "Stored", "Rows", "Covered", "Bias", "Half-width", "Any alert")
    for method in METHODS:
        for case, found in trials(method, repeats // 20).items():
            covered = _pair([each.covered for each in found], ".0%")
            bias = _pair([each.errors for each in found], "+.3f")
            widths = _pair([each.widths for each in found], ".3f")
            alerted = np.mean([each.alerted for each in found])
            yield _line(method, *case, covered, bias, widths, f"{alerted:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    for line in report(parser.parse_args().repeats):
        print(line, flush=True)
