"""Whether new rows are sound, set beside the version that serves.

A version that is trained on faulty rows predicts them better than one that is not, so a comparison
alone would promote every fault. The gate, `compare` and scoring therefore run this check. A finding
needs a change that is both large and beyond chance. Its message quotes no cell.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from app.classifiers.predictions import Predictions
from app.classifiers.weights import or_ones
from app.compute.arrays import Floats, Ints
from app.core.notices import Notice
from app.core.values import quoted
from app.evaluation.drift import DriftTest, rise_p_value
from app.evaluation.intervals import measure_uncertainty
from app.evaluation.schemas import Metrics
from app.evaluation.scored_rows import ScoredRows
from app.pipeline.batch import Batch
from app.pipeline.input_warnings import InputBounds
from app.pipeline.model import Pipeline
from app.pipeline.score_histogram import score_bins

CELL_ALARM_RATE, RANKING_ALARM_RATE, CLASS_ALARM_RATE = 0.002, 0.004, 0.01
"""The most often that each kind of finding may be made in sound data."""
MAX_BAD_SHARE = 0.2
TOLERATED_BAD_SHARE = 0.1
"""Chance must be ruled out for this share, which is as much as lies beyond a training decile."""
MAX_DECILE_RANGES = 3
MAX_SHRINKAGE = 10
MAX_DAYS_AHEAD = 3_653
MAX_RATIO = 2
MAX_LOST_ABILITY = 0.5
MAX_ZERO_RISE, ZERO_ALARM_RATE = 0.5, 0.05
"""A sound month may have that many more zeros, or rank that much worse, but very seldom both."""
BIN_PRIOR_ROWS = 50
"""A bin of scores with fewer held-out rows is mostly corrected as its whole class is."""
MAX_FINDINGS = 10

_FAULTS = {
    "newly_missing": "has no value in {share} of the rows, against {before} in training. Check "
    "that it is still being sent.",
    "unseen_category": "holds a category that training never met in {share} of the rows. Check "
    "its spelling.",
    "out_of_range": "is far from its training values in {share} of the rows. Check its unit.",
}
_INPUT_WARNINGS = "imputed", "unseen_category", "out_of_range"


@dataclass(frozen=True)
class BadCells:
    rows: int
    counts: Ints
    """The rows that are missing, unseen and out of range, with the shape (3, features)."""

    def __add__(self, other: "BadCells") -> "BadCells":
        return BadCells(self.rows + other.rows, self.counts + other.counts)


@dataclass(frozen=True)
class DataCheck:
    pipeline: Pipeline
    validation: Metrics | None = None
    """The version's own metrics. Only `check_labels` needs them."""
    training_rows: int = 0

    def count_cells(self, batch: Batch) -> BadCells:
        bounds, floors = self._bounds
        positions = {name: at for at, name in enumerate(self.pipeline.schema.names)}
        counts = np.zeros((len(_FAULTS), len(positions)), np.int64)
        for warning in bounds.warnings(batch):
            kind = _INPUT_WARNINGS.index(warning.code)
            counts[kind, positions[warning.feature.name]] = np.count_nonzero(warning.rows)
        values = self.pipeline.schema.mask_special(batch.values)
        counts[-1] += ((values > 0) & (values < floors)).sum(axis=0)
        return BadCells(len(batch), counts)

    def check_cells(self, cells: BadCells, tests: int = 1) -> list[Notice]:
        """`tests` is how many sets of rows share the rate of false alarms."""
        drift = DriftTest(self.pipeline.schema, self.pipeline.reference)
        trained, missing = drift.training_rows, drift.training[drift.starts]
        before = np.array([missing, drift.expected_unseen, 0 * missing]) / trained
        shares = cells.counts / max(1, cells.rows)
        kinds, features = large = np.nonzero(shares - before > MAX_BAD_SHARE)
        tolerated = trained * (before[large] + TOLERATED_BAD_SHARE)
        p_values = rise_p_value(cells.counts[large], cells.rows, tolerated, trained)
        found = p_values <= CELL_ALARM_RATE / (2 * len(drift.used) * tests)
        notices = []
        for kind, at in list(zip(kinds[found], features[found], strict=True))[:MAX_FINDINGS]:
            name, (code, text) = self.pipeline.schema.names[at], list(_FAULTS.items())[kind]
            fault = text.format(share=f"{shares[kind, at]:.0%}", before=f"{before[kind, at]:.0%}")
            notices.append(Notice(code=code, message=f"{quoted(name)} {fault}", feature=name))
        return notices

    def check_labels(self, rows: ScoredRows, tests: int = 1) -> list[Notice]:
        """`rows` holds the version's predictions."""
        if not len(rows.y):
            return []
        ranking = self._check_ranking(rows, RANKING_ALARM_RATE / tests)
        return [*ranking, *self._check_classes(rows, CLASS_ALARM_RATE / tests)][:MAX_FINDINGS]

    def check_zeros(self, shares: Floats, rows: ScoredRows) -> Iterator[Notice]:
        """Find features whose missing values seem to be sent as 0, which is seldom out of range.

        `shares` has each feature's share of zeros. Zeros may also be true, as of a season or a
        weekday. So they count only if the version ranks the rows worse for them.
        """
        deciles = np.abs(self.pipeline.reference.edges) <= np.nextafter(0, 1)
        rose = shares - (deciles.sum(axis=1) + 1) / 10 > MAX_ZERO_RISE
        found = [
            (feature.name, share)
            for feature, share, did_rise in zip(
                self.pipeline.schema.features, shares, rose, strict=True
            )
            if did_rise and feature.used and feature.type == "numeric" and not feature.length
        ]
        if found and (fall := self._find_ranking_fall(rows, 0, ZERO_ALARM_RATE)):
            for name, share in found[:MAX_FINDINGS]:
                message = (
                    f"{quoted(name)} is 0 in {share:.0%} of the rows, and the older version's "
                    f"{fall}. Check that it is still being sent."
                )
                yield Notice(code="newly_zero", message=message, feature=name)

    @cached_property
    def _bounds(self) -> tuple[InputBounds, Floats]:
        """The values that are not far out, and for each feature the least positive one of them.

        The range alone would miss most changes of unit. A long tail makes it wide enough for cents
        in place of euros, and euros in place of cents stay inside it. So the deciles count too.
        """
        schema = self.pipeline.schema
        bounds, floors = InputBounds.of(schema), np.zeros(len(schema.features))
        lows, highs = bounds.lows.copy(), bounds.highs.copy()
        for at, feature in enumerate(schema.features):
            if not feature.used or feature.bounds is None or feature.length:
                continue
            if feature.name == schema.time_column:
                highs[at] = np.inf
            elif feature.type == "date":  # Time passes.
                highs[at] += MAX_DAYS_AHEAD
            else:
                # A decile may be a special value, which is outside the range.
                deciles = np.sort(self.pipeline.reference.edges[at]).clip(*feature.bounds)
                if deciles[-1] > np.nextafter(deciles[0], np.inf):
                    reach = MAX_DECILE_RANGES * (deciles[-1] - deciles[0])
                    lows[at] = max(lows[at], deciles[0] - reach)
                    highs[at] = min(highs[at], deciles[-1] + reach)
                if feature.bounds[0] >= 0 and deciles[-1] > 0:
                    floors[at] = deciles[deciles > 0][0] / MAX_SHRINKAGE
                if max(feature.bounds[0], lows[at]) > 0:  # Zero is no usual value either.
                    lows[at], floors[at] = max(lows[at], floors[at]), 0
        return replace(bounds, lows=lows, highs=highs), floors

    def _check_ranking(self, rows: ScoredRows, alarm_rate: float) -> Iterator[Notice]:
        if fall := self._find_ranking_fall(rows, MAX_LOST_ABILITY, alarm_rate):
            message = (
                f"The older version can no longer rank the rows: its {fall}. Check that the labels "
                "mean what they did, and belong to these rows."
            )
            yield Notice(code="ranking_lost", message=message)

    def _find_ranking_fall(self, rows: ScoredRows, lost: float, alarm_rate: float) -> str | None:
        """Words for the fall, if the share `lost` of the ROC AUC above 0.5 is gone, and half as
        much beyond chance. A version without validation is suspect only of ranking backwards."""
        before, before_error = 0.5, 0.0
        if self.validation is not None and self.validation.roc_auc is not None:
            before = self.validation.roc_auc
            if interval := (self.validation.intervals or {}).get("roc_auc"):
                before_error = (before - interval.low) / NormalDist().inv_cdf(0.975)
            if before - 3 * before_error <= 0.5:  # It had no ability to lose.
                return None
        ability, now = before - 0.5, rows.stats().score("roc_auc")
        if now is None or now >= before - lost * ability:
            return None
        if (known := measure_uncertainty(rows, len(rows.y), None).get("roc_auc")) is None:
            return None
        # A few rows of a class may happen to agree, so their variance is at least that of chance.
        variance = max(known.variance, 1 / (12 * known.rows)) + (before_error * (1 - lost / 2)) ** 2
        if (
            before - ability * lost / 2 - now
            <= NormalDist().inv_cdf(1 - alarm_rate) * variance**0.5
        ):
            return None
        against = f", against {before:.2f} in validation" if ability else ""
        return f"ROC AUC is {now:.2f}{against}"

    def _check_classes(self, rows: ScoredRows, alarm_rate: float) -> Iterator[Notice]:
        """The prediction is itself an estimate, from the training rows. So the test is of two
        samples."""
        if (chances := self._chances(rows.predictions)) is None:
            return
        classes, weights = self.pipeline.classes, or_ones(rows.weights, len(rows.y))
        predicted = (weights @ chances / weights.sum()).clip(0, 1)
        found = np.bincount(rows.y, weights, len(classes)) / weights.sum()
        reference = self.pipeline.score_reference
        trained = self.training_rows if reference is None else reference.rows[0].sum()
        # Of two classes, only the rarer is likely to halve or double.
        tests = 2 * (1 if len(classes) == 2 else len(classes))
        is_off = (found > MAX_RATIO * predicted) | (found < predicted / MAX_RATIO)
        if len(classes) == 2 and is_off.all():
            is_off[predicted.argmax()] = False  # It would be the same finding again.
        for k in np.flatnonzero(is_off).tolist():
            n = _count_independent(rows, (rows.y == k) - chances[:, k])
            samples = (found[k] * n, n), (predicted[k] * trained, trained)
            more, fewer = samples if found[k] > predicted[k] else samples[::-1]
            if rise_p_value(*more, *fewer) <= alarm_rate / tests:
                message = (
                    f"{100 * found[k]:.3g}% of the labels are {quoted(classes[k])}, where the "
                    f"older version predicts {100 * predicted[k]:.3g}%. Check that all the labels "
                    "have come in, and mean what they did."
                )
                yield Notice(code="class_share", message=message)

    def _chances(self, predictions: Predictions) -> Floats | None:
        """Each row's chance of each class, going by held-out rows that were scored alike.

        A model's own probabilities may be far off, as under class weights or naive Bayes.
        """
        reference, probabilities = self.pipeline.score_reference, predictions.probabilities
        if probabilities is not None and reference is not None:
            ratios = (reference.positives.sum(axis=1) + 1) / (reference.sums.sum(axis=1) + 1)
            errors = reference.positives - reference.sums * ratios[:, None]
            errors /= reference.rows + BIN_PRIOR_ROWS
            cells = np.arange(len(errors)), score_bins(predictions)
            return np.asarray(probabilities * ratios + errors[cells])
        if self.validation is not None:
            confusion = np.array(self.validation.weighted_confusion or self.validation.confusion)
            shares = confusion.sum(axis=1, keepdims=True) / confusion.sum()
            padded = confusion + shares * confusion.sum() / self.validation.rows
            return np.asarray((padded / padded.sum(axis=0)).T[predictions.choices])
        return None if probabilities is None else self.pipeline.rule.corrected(probabilities)


def _count_independent(rows: ScoredRows, errors: Floats) -> float:
    """How many unweighted, independent rows would tell as much about the mean of `errors`."""
    weights = or_ones(rows.weights, len(errors))
    count = float(weights.sum() ** 2 / (weights @ weights))
    if rows.groups is None:
        return count
    spread = weights * (errors - np.average(errors, weights=weights))
    by_group = np.bincount(np.unique(rows.groups, return_inverse=True)[1], spread)
    alone, together = float(spread @ spread), float(by_group @ by_group)
    return count * alone / together if together > alone else count
