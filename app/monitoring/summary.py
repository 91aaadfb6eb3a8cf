"""From counts to what they mean: drift, the classes given, expected performance and alerts."""

import numpy as np

from app.compute.arrays import Floats, Ints
from app.evaluation.drift import DriftTest, FeatureDrift
from app.evaluation.schemas import Metrics
from app.monitoring import alerts
from app.monitoring.calibration import HeldOutCalibration
from app.monitoring.counts import Counts
from app.monitoring.distributions import distribution
from app.monitoring.estimation import PerformanceEstimator
from app.monitoring.predicted import held_out_classes, score_drift
from app.monitoring.schemas import ClassShare, Distribution, Estimated, Predicted, Summary
from app.pipeline.model import Pipeline
from app.pipeline.score_histogram import ScoreHistogram, score_bin_count
from app.registry.artifact import Artifact

MAX_DISTRIBUTIONS = 24
MAX_PERIOD_FEATURES = 50
MIN_RELIANCE = 0.02
"""A feature with less of the leading one's importance can go missing without harm."""


class Summarizer:
    """Summarises the counts of one version. It reads nothing but the artifact."""

    def __init__(self, artifact: Artifact) -> None:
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

        self._calibration = None
        if validation is not None and pipeline.score_reference is not None:
            self._calibration = HeldOutCalibration.of_reference(pipeline.score_reference)
        elif validation is not None:
            self._calibration = HeldOutCalibration.of_curves(validation)
        n_classes = len(pipeline.classes)
        self._estimator = PerformanceEstimator.of(
            self._calibration
            or HeldOutCalibration.unknown(
                n_classes, score_bin_count(n_classes), pipeline.rule.correction
            ),
            validation if self._calibration else None,
            _votes(pipeline),
        )

    def summarize(
        self, counts: Counts, metrics: Metrics | None = None, keep: Summary | None = None
    ) -> Summary:
        """`metrics` are those of the rows with an outcome. For a period, `keep` is the summary of
        the whole span: its leading features are listed, and no distributions are."""
        validation = self._validation
        found = [*alerts.measured_drop(metrics, validation)] if metrics and validation else []
        if not counts.rows:
            return Summary(rows=0, drift=[], predicted=None, estimated=None, alerts=found)

        drift = self._test.measure(counts.bins, counts.out_of_range)
        order = self._by_importance(drift)
        drifted = order[drift.levels[order] > 0]
        bad_cells = alerts.bad_cells(self._test, drift)
        predicted = self._predicted(counts.scores)
        estimated = self._estimated(counts.scores, self._unfamiliar(bad_cells))
        leading = np.append(drifted, order[drift.levels[order] == 0])[:MAX_DISTRIBUTIONS]
        n_alerts = min(len(drifted), alerts.MAX_FEATURES)
        shown = [self._distribution(counts, at) for at in (leading[:n_alerts] if keep else leading)]

        if estimated and validation:
            found += alerts.estimated_drop(estimated, validation)
        found += alerts.data_quality(self._test, drift, bad_cells, order)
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
