"""Which figure to show first for a model."""

from typing import Literal

from app.evaluation.schemas import Metrics

LOPSIDED = 0.8
"""Where one class has this share of the rows, any model is accurate."""

LeadMetric = Literal["accuracy", "balanced_accuracy", "average_precision"]


def lead_metric(metrics: Metrics | None) -> LeadMetric:
    """Never accuracy under costs, which give up some of it on purpose."""
    if metrics is None or (metrics.baseline.accuracy < LOPSIDED and metrics.mean_cost is None):
        return "accuracy"
    is_rare = metrics.positive_class not in (None, metrics.baseline.label)
    return "average_precision" if is_rare and metrics.average_precision else "balanced_accuracy"
