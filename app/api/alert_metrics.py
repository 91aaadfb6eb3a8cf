"""Prometheus gauges of what the last check of each version found. All replicas report the same."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import Connection

from app.api.metrics import MAX_LABEL_LENGTH
from app.monitoring import outcome_alerts
from app.monitoring.alert_checks import AlertStatus, read_statuses
from app.monitoring.schedule_alerts import SCHEDULE_FAILED, count_schedule_alerts
from app.monitoring.webhooks import read_failures
from app.registry.models import read_state

MAX_VERSIONS = 200
ALERT_CODES = (
    "feature_drift",
    "data_quality",
    "prediction_drift",
    "estimated_drop",
    *outcome_alerts.CODES,
    "no_traffic",
)


class _Gauge(NamedTuple):
    name: str
    meaning: str
    labels: tuple[str, ...] = ()
    """Besides `model` and `version`."""


ALERTS = _Gauge("classifyd_alerts", "The alerts that are on.", ("code",))
PSI = _Gauge("classifyd_drift_psi", "PSI of the features that drifted most.", ("feature",))
DRIFTED = _Gauge("classifyd_drifted_features", "Features that are not stable.")
ESTIMATED = _Gauge("classifyd_estimated", "Performance that the probabilities imply.", ("metric",))
DROPPED = _Gauge("classifyd_dropped_rows", "The last day's rows that were not stored.", ("from",))


def alert_gauges(connection: Connection) -> list[Metric]:
    families = {
        gauge: GaugeMetricFamily(
            gauge.name, gauge.meaning, labels=["model", "version", *gauge.labels]
        )
        for gauge in (ALERTS, PSI, DRIFTED, ESTIMATED, DROPPED)
    }
    for model, version, status in read_statuses(connection, MAX_VERSIONS):
        for gauge, labels, value in _samples(status):
            families[gauge].add_metric([model, str(version), *labels], value)
    for model, count in count_schedule_alerts(connection).items():
        serving = str(read_state(connection, model).serving_or_latest())
        families[ALERTS].add_metric([model, serving, SCHEDULE_FAILED], count)
    meaning = "1 if the last attempt to reach the model's webhook failed."
    failing = GaugeMetricFamily("classifyd_webhook_failing", meaning, labels=["model"])
    for model, has_failed in read_failures(connection).items():
        failing.add_metric([model], has_failed)
    return [*families.values(), failing]


def _samples(status: AlertStatus) -> Iterator[tuple[_Gauge, list[str], float]]:
    alerts = Counter(alert.code for alert in status.alerts)
    yield from ((ALERTS, [code], alerts[code]) for code in ALERT_CODES)
    if not status.has_traffic:
        return
    # Names that are cut to the same label share one series, which has the larger PSI.
    by_label = {name[:MAX_LABEL_LENGTH]: psi for name, psi in reversed(status.psi.items())}
    yield from ((PSI, [label], psi) for label, psi in by_label.items())
    yield DRIFTED, [], status.drifted
    for metric in ("accuracy", "roc_auc"):
        if status.estimated and (estimate := getattr(status.estimated, metric)):
            yield ESTIMATED, [metric], estimate.value
    yield from ((DROPPED, [store], rows) for store, rows in status.dropped)
