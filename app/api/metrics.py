"""Prometheus metrics. Every label's values come from a bounded set, never from a request."""

from collections.abc import Iterable, Iterator
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from app.classifiers.arrays import Ints
from app.serving.predictor import Predictor
from app.serving.protocols.call import Reply
from app.values import as_text

OTHER = "(other)"
MAX_MODELS = 1_000
MAX_CLASSES = 20
MAX_LABEL_LENGTH = 100
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30)


class ServiceMetrics:
    """One process's metrics. Labelled series are cached, since a lookup costs more than a count."""

    def __init__(self) -> None:
        # Otherwise every series gets a second one, `_created`.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        requests = Histogram(
            "classifyd_request_seconds",
            "Time to answer a request.",
            ["route", "status", "model"],
            buckets=SECONDS,
            registry=registry,
        )
        self._requests = cache(requests.labels)
        self._rows = Counter("classifyd_rows", "Rows classified.", ["model"], registry=registry)
        self._predictions = Counter(
            "classifyd_predictions", "Rows by class given.", ["model", "class"], registry=registry
        )
        self._warnings = Counter(
            "classifyd_warnings", "Cells warned about.", ["model", "code"], registry=registry
        )
        self.queued_predictions = Gauge(
            "classifyd_queued_predictions",
            "Large predictions waiting or running.",
            multiprocess_mode="livesum",
            registry=registry,
        )
        self._classes: dict[str, set[str]] = {}
        self._series: WeakKeyDictionary[Predictor, tuple[str, Counter, list[Counter]]]
        self._series = WeakKeyDictionary()

    def count_request(self, route: str, status: int, model: str, seconds: float) -> None:
        self._requests(route, status, model).observe(seconds)

    def count_reply(self, predictor: Predictor, reply: Reply) -> str:
        """Count a reply's rows, classes and warnings. Return the model's metric label."""
        model, rows, classes = self._series.get(predictor) or self._add_series(predictor)
        for warning in reply.warnings:
            self._warnings.labels(model, warning.code).inc(int(np.count_nonzero(warning.rows)))
        if reply.predictions is not None:
            rows.inc(len(reply.predictions.choices))
            for position, count in _class_counts(reply.predictions.choices):
                classes[position].inc(count)
        return model

    def _add_series(self, predictor: Predictor) -> tuple[str, Counter, list[Counter]]:
        has_room = predictor.model in self._classes or len(self._classes) < MAX_MODELS
        model = predictor.model if has_room else OTHER
        classes = [
            self._predictions.labels(model, text) for text in self._class_labels(model, predictor)
        ]
        self._series[predictor] = series = model, self._rows.labels(model), classes
        return series

    def _class_labels(self, model: str, predictor: Predictor) -> Iterator[str]:
        """Each class's metric label. `MAX_CLASSES` applies to a model's versions together."""
        known = self._classes.setdefault(model, set())
        for label in predictor.pipeline.classes:
            text = as_text(label)[:MAX_LABEL_LENGTH]
            if len(known) < MAX_CLASSES:
                known.add(text)
            yield text if text in known else OTHER


def _class_counts(choices: Ints) -> Iterable[tuple[int, int]]:
    if len(choices) == 1:
        return [(choices.item(), 1)]
    return [pair for pair in enumerate(np.bincount(choices).tolist()) if pair[1]]
