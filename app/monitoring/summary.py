"""From counts to what they mean: drift, the classes given, expected performance and alerts."""

from collections.abc import Collection, Sequence

import numpy as np

from app.compute.arrays import Floats, Ints
from app.core.notices import Notice
from app.evaluation.drift import DriftTest, FeatureDrift
from app.evaluation.metrics import compute_metrics
from app.evaluation.schemas import Method, Metrics
from app.monitoring import alerts, outcome_alerts
from app.monitoring.calibration import HeldOutCalibration
from app.monitoring.count_store import Totals
from app.monitoring.counts import Counts
from app.monitoring.distributions import distribution
from app.monitoring.estimation import PerformanceEstimator
from app.monitoring.outcome_stats import OutcomeStats
from app.monitoring.predicted import held_out_classes, score_drift
from app.monitoring.schemas import ClassShare, Distribution, Estimated, Predicted, Summary
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.pipeline.score_histogram import ScoreHistogram, score_bin_count
from app.registry.artifact import Artifact

MAX_DISTRIBUTIONS = 24
MAX_PERIOD_FEATURES = 50
MIN_RELIANCE = 0.02
"""A feature with less of the leading one's importance can go missing without harm."""


class Summarizer:
    """Summarises the counts of one version. It reads nothing but the artifact."""

    def __init__(self, artifact: Artifact, ignore: Collection[str] = ()) -> None:
        """The features in `ignore` raise no alert."""
        self.classes, self._training_rows = list(artifact.pipeline.classes), artifact.report.rows
        self._pipeline = pipeline = artifact.pipeline
        reported = artifact.report.metrics
        self._validation = validation = reported and _in_effective_rows(reported, pipeline)
        self._test = DriftTest(pipeline.schema, pipeline.reference)
        self._positions = {name: at for at, name in enumerate(pipeline.schema.names)}
        importances = (reported.importance if reported else None) or []
        relied_on = [each.feature for each in importances if (each.importance or 0) > 0]
        self._ranks = {name: rank for rank, name in enumerate(relied_on, 1)}
        self._rank_array = np.array([self._ranks.get(name, np.inf) for name in self._positions])
        least = MIN_RELIANCE * max((each.importance or 0 for each in importances), default=0)
        ignored = {each.feature for each in importances if (each.importance or 0) < least}
        self._matters = np.array([name not in ignored for name in self._positions])
        self._may_alert = np.array([name not in ignore for name in self._positions])

        self._calibration = self._tenths = None
        if validation is not None and pipeline.score_reference is not None:
            self._calibration = HeldOutCalibration.of_reference(pipeline.score_reference)
            self._tenths = HeldOutCalibration.in_tenths(pipeline.score_reference)
        elif validation is not None:
            self._calibration = self._tenths = HeldOutCalibration.of_curves(validation)
        n_classes = len(pipeline.classes)
        self._estimator = PerformanceEstimator.of(
            self._calibration
            or HeldOutCalibration.unknown(
                n_classes, score_bin_count(n_classes), pipeline.rule.correction
            ),
            validation if self._calibration else None,
            _votes(pipeline),
        )

    def summarize_totals(self, totals: Totals, keep: Summary | None = None) -> Summary:
        return self.summarize(totals.counts(Counts.empty(self._pipeline)), keep)

    def summarize(self, counts: Counts, keep: Summary | None = None) -> Summary:
        """For a period, `keep` is the summary of the whole span: its leading features are listed,
        and no distributions are."""
        if not counts.rows:
            return Summary(rows=0, drift=[], predicted=None, estimated=None, alerts=[])

        drift = self._test.measure(counts.bins, counts.out_of_range)
        order = self._by_importance(drift)
        is_drifted = (drift.levels[order] > 0) & self._may_alert[order]
        drifted = order[is_drifted]
        bad_cells = alerts.bad_cells(self._test, drift)
        predicted = self._predicted(counts.scores)
        estimated = self._estimated(counts.scores, self._unfamiliar(bad_cells))
        leading = np.append(drifted, order[~is_drifted])[:MAX_DISTRIBUTIONS]
        n_alerts = min(len(drifted), alerts.MAX_FEATURES)
        shown = [self._distribution(counts, at) for at in (leading[:n_alerts] if keep else leading)]

        found: list[Notice] = []
        if estimated and self._validation:
            found += alerts.estimated_drop(estimated, self._validation)
        found += alerts.data_quality(self._test, drift, bad_cells, order[self._may_alert[order]])
        found += alerts.feature_drift(shown[:n_alerts], len(drifted), self._ranks)
        found += alerts.prediction_drift(predicted)
        return Summary(
            rows=counts.rows,
            drift=drift.entries(self._listed(drift, leading, keep)),
            predicted=predicted,
            estimated=estimated,
            alerts=found,
            distributions=[] if keep else shown,
        )

    def measure(self, outcomes: OutcomeStats) -> Metrics | None:
        """`outcomes` may be of other versions too, whose further classes follow this one's."""
        if (stats := outcomes.labelled) is None:
            return None
        is_own = len(outcomes.classes) == len(self._pipeline.classes)
        description = f"The {stats.rows:,} logged rows that have an outcome."
        method = Method(kind="new_data", description=description)
        rule = self._pipeline.rule if is_own else DecisionRule()
        if rule.amounts - stats.amounts.keys():  # Another version's rows have no amounts.
            rule = DecisionRule(positive=rule.positive)
        return compute_metrics([stats], outcomes.classes, rule, method)

    def check_outcomes(
        self,
        outcomes: OutcomeStats,
        metrics: Metrics | None = None,
        periods: Sequence[OutcomeStats] = (),
    ) -> list[Notice]:
        """The alerts on this version's outcomes. `metrics` are theirs, if they are at hand.

        `periods` add up to the outcomes. One that is incomplete can hide among the others and
        still move their figures, so an alert must hold without it.
        """
        if outcomes.labelled is None:
            return []
        if incomplete := outcome_alerts.outcomes_incomplete(outcomes):
            return [incomplete]
        found: list[Notice] = []
        if self._validation and (metrics := metrics or self.measure(outcomes)):
            found += outcome_alerts.measured_drop(metrics, self._validation)
        # Without held-out rows, nothing says how far class weights have moved the probabilities.
        if self._tenths or self._pipeline.rule.correction is None:
            found += outcome_alerts.calibration_drift(
                outcomes.labelled, outcomes.classes, self._tenths, self._training_rows
            )
        gaps = list(map(outcome_alerts.outcomes_incomplete, periods)) if found else []
        if not any(gaps):
            return found
        complete = (period for period, gap in zip(periods, gaps, strict=True) if not gap)
        kept = self.check_outcomes(sum(complete, OutcomeStats(outcomes.classes)))
        return kept if len(kept) >= len(found) else [next(filter(None, reversed(gaps))), *kept]

    def _by_importance(self, drift: FeatureDrift) -> Ints:
        """The positions of the used features. Those of no known importance go by their PSI."""
        used = self._test.used
        return np.asarray(used[np.lexsort([-drift.psi[used], self._rank_array[used]])])

    def _listed(self, drift: FeatureDrift, leading: Ints, span: Summary | None) -> list[int]:
        used = self._test.used
        if span is None or len(used) <= MAX_PERIOD_FEATURES:
            return list(used.tolist())
        kept = {self._positions[each.feature] for each in span.distributions}
        return sorted(kept.union(leading[drift.levels[leading] > 0].tolist()))

    def _distribution(self, counts: Counts, at: int) -> Distribution:
        schema, reference = self._pipeline.schema, self._pipeline.reference
        bins = slice(*self._test.bounds[at : at + 2])
        return distribution(
            schema,
            schema.features[at],
            reference.edges[at],
            reference.counts[bins],
            counts.bins[bins],
        )

    def _predicted(self, scores: ScoreHistogram) -> Predicted:
        classes, validation = self._pipeline.classes, self._validation
        training = held_out = [None] * len(classes)
        if validation is not None:
            support = np.array([each.support for each in validation.per_class])
            training = (support / support.sum()).tolist()
            held_out = (held_out_classes(validation) / validation.rows).tolist()
        shares = scores.predicted / scores.predicted.sum()
        return Predicted(
            classes=[
                ClassShare(label=label, share=share, training_share=true, held_out_share=given)
                for label, share, true, given in zip(
                    classes, shares, training, held_out, strict=True
                )
            ],
            scores=score_drift(scores, validation, self._calibration) if validation else None,
        )

    def _unfamiliar(self, bad_cells: Floats) -> float:
        """The share of rows that the model cannot be trusted on. A number far out of range counts
        in any feature, since it can outweigh a coefficient however small."""
        missing, unseen, out_of_range = bad_cells
        return float(np.maximum((missing + unseen) * self._matters, out_of_range).max())

    def _estimated(self, scores: ScoreHistogram, unfamiliar: float) -> Estimated | None:
        if not self._pipeline.probabilistic:
            return None
        return self._estimator.estimate(scores, unfamiliar)


def _votes(pipeline: Pipeline) -> int | None:
    if pipeline.algorithm != "knn" or pipeline.calibrator is not None:
        return None
    return int(pipeline.classifier.params.model_dump()["k"])


def _in_effective_rows(validation: Metrics, pipeline: Pipeline) -> Metrics:
    """Scale summed weights to the number of rows that they are worth as evidence."""
    if validation.weighted_confusion is None:
        return validation
    reference, confusion = pipeline.score_reference, np.array(validation.weighted_confusion)
    rows = validation.rows if reference is None else reference.rows[0].sum()
    counts = np.ceil(confusion * rows / confusion.sum()).astype(int)
    per_class = [
        each.model_copy(update={"support": int(support)})
        for each, support in zip(validation.per_class, counts.sum(axis=1), strict=True)
    ]
    changes = {"rows": int(counts.sum()), "confusion": counts.tolist(), "per_class": per_class}
    return validation.model_copy(update=changes)
