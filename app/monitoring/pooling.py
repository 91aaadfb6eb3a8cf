"""Several versions' summaries as one: what callers got, whichever version answered."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from app.core.notices import Notice
from app.core.values import as_text
from app.evaluation.drift import LEVELS
from app.evaluation.schemas import Drift
from app.monitoring.schemas import ClassShare, Estimated, EstimatedFigure, Predicted, Summary


def pool_summaries(by_version: Mapping[int, Summary]) -> Summary:
    """Each version has bins of its own, so a feature's drift is that of the version where it is
    worst. What cannot be added up comes from the version with the most rows."""
    served = sorted((each for each in by_version.values() if each.rows), key=lambda x: -x.rows)
    alerts = distinct_alerts(
        of_version(version, alert) for version, each in by_version.items() for alert in each.alerts
    )
    if not served:
        return Summary(rows=0, drift=[], predicted=None, estimated=None, alerts=alerts)
    worst: dict[str, Drift] = {}
    for drift in sorted((d for each in served for d in each.drift), key=_severity):
        worst.setdefault(drift.feature, drift)
    return Summary(
        rows=sum(each.rows for each in served),
        drift=sorted(worst.values(), key=lambda drift: -drift.psi),
        predicted=_pool_predicted(served),
        estimated=_pool_estimated(served),
        alerts=alerts,
        distributions=served[0].distributions,
    )


def of_version(version: int, alert: Notice) -> Notice:
    """The alert, with words that say whose it is."""
    return alert.model_copy(update={"message": f"Version {version}: {alert.message}"})


def alert_key(alert: Notice) -> tuple[str, str | None]:
    """An alert stays the same one while the figures in its message change."""
    return alert.code, alert.feature


def distinct_alerts(alerts: Iterable[Notice], known: Iterable[Notice] = ()) -> list[Notice]:
    """The first of each alert, unless it is among the `known`."""
    seen, found = set(map(alert_key, known)), []
    for alert in alerts:
        if alert_key(alert) not in seen:
            seen.add(alert_key(alert))
            found.append(alert)
    return found


def _severity(drift: Drift) -> int:
    return -LEVELS.index(drift.level)


def _pool_predicted(served: Sequence[Summary]) -> Predicted:
    total, scores = sum(each.rows for each in served), []
    classes: dict[str, ClassShare] = {}
    shares: defaultdict[str, float] = defaultdict(float)
    for each in served:
        assert each.predicted is not None
        scores += [each.predicted.scores] if each.predicted.scores else []
        for one in each.predicted.classes:
            classes.setdefault(as_text(one.label), one)
            shares[as_text(one.label)] += one.share * each.rows / total
    return Predicted(
        classes=[one.model_copy(update={"share": shares[text]}) for text, one in classes.items()],
        scores=max(scores, key=lambda drift: LEVELS.index(drift.level), default=None),
    )


def _pool_estimated(served: Sequence[Summary]) -> Estimated | None:
    """The mean of the versions' estimates, by their rows."""
    estimates = [each.estimated for each in served if each.estimated]
    if len(estimates) < len(served):
        return None

    def mean(figures: Sequence[EstimatedFigure | None]) -> EstimatedFigure | None:
        pairs = [(f, each.rows) for f, each in zip(figures, served, strict=True) if f is not None]
        if not pairs:
            return None
        ends, rows = [[f.value, f.low, f.high] for f, _ in pairs], [rows for _, rows in pairs]
        value, low, high = np.average(ends, axis=0, weights=rows)
        return EstimatedFigure(value=value, low=low, high=high)

    return Estimated(
        accuracy=mean([each.accuracy for each in estimates]),
        roc_auc=mean([each.roc_auc for each in estimates]),
        corrected=all(each.corrected for each in estimates),
    )
