"""Notice new rows that were not sampled as a request says, by the proportions of their classes."""

import json

import numpy as np

from app.compute.arrays import Floats
from app.core.errors import Invalid
from app.core.notices import Notice
from app.evaluation.schemas import Metrics
from app.pipeline.sampling import Sampling, explains_gap
from app.training.data.training_data import TrainingData
from app.training.report import Report


def warn_if_sampled(version: Report, measured: Metrics | None) -> list[Notice]:
    """`measured` is of rows that were taken to be the whole population."""
    sampling = Sampling.of(version.sampling, version.classes)
    if sampling is None or version.metrics is None or measured is None:
        return []
    weights = sampling.weights(version.classes)
    if not explains_gap(weights, _class_totals(measured), _class_totals(version.metrics)):
        return []
    message = (
        "The classes of these rows are in about the proportions of the version's sampled training "
        "table, so the metrics may not be the population's. If the rows were sampled alike, give "
        f"`sampling` as {json.dumps(version.sampling)}."
    )
    return [Notice(code="sampled_rows", message=message)]


def require_sampled_alike(parent: Report, data: TrainingData) -> None:
    """`data` was weighted by the `sampling` that it inherited from `parent`."""
    sampling = Sampling.of(parent.sampling, parent.classes)
    if sampling is None or parent.metrics is None or list(data.classes) != parent.classes:
        return
    weights = sampling.weights(parent.classes)
    if explains_gap(1 / weights, data.whole.totals, _class_totals(parent.metrics)):
        detail = (
            f"`like` keeps the `sampling` {json.dumps(parent.sampling)}, but by their classes "
            "these rows look like the whole population. Give `sampling` yourself: {} if no row "
            "was left out."
        )
        raise Invalid.at(["sampling"], "invalid_request", detail)


def _class_totals(metrics: Metrics) -> Floats:
    return np.asarray(np.sum(metrics.weighted_confusion or metrics.confusion, axis=1, dtype=float))
