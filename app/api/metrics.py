"""Prometheus metrics. Every label's values come from a bounded set, never from a request."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from app.compute.arrays import Ints
from app.core.values import as_text
from app.serving.predictor import Predictor
from app.serving.protocols.call import Reply

OTHER = "(other)"
MAX_MODELS = 1_000
MAX_VERSIONS = 1_000
MAX_CLASSES = 20
MAX_LABEL_LENGTH = 100
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30)


class _Series(NamedTuple):
    """One loaded version's series. The lists are by class."""

    model: str
    rows: Counter
    of_model: list[Counter]
    of_version: list[Counter]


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
        self._version_predictions = Counter(
            "classifyd_version_predictions",
            "Rows by version and class given.",
            ["model", "version", "class"],
            registry=registry,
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
        self._versions: set[tuple[str, int]] = set()
        self._series: WeakKeyDictionary[Predictor, _Series] = WeakKeyDictionary()

    def count_request(self, route: str, status: int, model: str, seconds: float) -> None:
        self._requests(route, status, model).observe(seconds)

    def count_reply(self, predictor: Predictor, reply: Reply) -> str:
        """Count a reply's rows, classes and warnings. Return the model's metric label."""
        series = self._series.get(predictor) or self._add_series(predictor)
        model, rows, of_model, of_version = series
        for warning in reply.warnings:
            self._warnings.labels(model, warning.code).inc(int(np.count_nonzero(warning.rows)))
        if reply.predictions is not None:
            rows.inc(len(reply.predictions.choices))
            for position, count in _class_counts(reply.predictions.choices):
                of_model[position].inc(count)
                of_version[position].inc(count)
        return model

    def _add_series(self, predictor: Predictor) -> _Series:
        has_room = predictor.model in self._classes or len(self._classes) < MAX_MODELS
        model = predictor.model if has_room else OTHER
        if len(self._versions) < MAX_VERSIONS and has_room:
            self._versions.add((model, predictor.version))
        version = predictor.version if (model, predictor.version) in self._versions else OTHER
        classes = list(self._class_labels(model, predictor))
        self._series[predictor] = series = _Series(
            model,
            self._rows.labels(model),
            [self._predictions.labels(model, text) for text in classes],
            [self._version_predictions.labels(model, version, text) for text in classes],
        )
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
