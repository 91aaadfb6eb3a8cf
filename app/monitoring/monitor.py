"""The monitor: what a version's stored counts and outcomes say, for a span and for its periods."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import reduce
from itertools import pairwise
from operator import add

from sqlalchemy import Connection

from app.core.notices import Notice
from app.core.values import Value
from app.evaluation.metrics import compute_metrics
from app.evaluation.schemas import Method, Metrics
from app.evaluation.statistics import PredictionStats
from app.monitoring.count_store import DAY, HOUR, rows_by_version, sum_totals
from app.monitoring.counts import Counts
from app.monitoring.log.store import LogStore
from app.monitoring.log.totals import measure
from app.monitoring.periods import PeriodLength, as_datetime, period_boundaries
from app.monitoring.schemas import Summary
from app.monitoring.summary import Summarizer
from app.pipeline.model import Pipeline
from app.registry.artifact import Artifact
from app.registry.models import PRODUCTION, ModelState
from app.registry.registry import Registry
from app.storage.database import Database

# Outcomes come late, so recent rows seldom have one.
RECENT_OUTCOMES_SECONDS = 30 * DAY


class Dropped(Value):
    """Rows that were served, but lost to an outage or an overload before they were stored."""

    counts: int
    """Missing from `rows`, `drift`, `predicted` and `estimated`."""
    log: int
    """Missing from the prediction log."""


class Period(Summary):
    """A summary of the rows that were predicted from `since` until just before `until`."""

    since: datetime
    until: datetime
    outcomes: int
    """How many logged rows have a true label."""
    metrics: Metrics | None
    """On those rows. Only the whole span's have `curves`."""
    dropped: Dropped


class VersionTraffic(Value):
    version: int
    rows: int


class CanarySide(Period):
    version: int
    share: float
    """The share of the alias's requests that it is set to answer."""


class CanaryReport(Value):
    alias: str
    versions: list[CanarySide]
    """The alias's own version and then its canary, each over the whole span."""


class MonitorReport(Period):
    model: str
    version: int
    by: PeriodLength
    versions: list[VersionTraffic]
    """Every version that served in the span, newest first. The other fields are of `version`."""
    canary: CanaryReport | None
    """Null unless `version` has a canary, or is one."""
    periods: list[Period]
    """Oldest first, including those without rows."""
    recent_alerts: list[Notice]
    """Those of the latest period with rows that are not among `alerts`. A change that began
    lately may be too small a part of the span to show there."""


class Monitor:
    """`load` gives the pipeline of a model's version."""

    def __init__(
        self,
        database: Database,
        log: LogStore,
        registry: Registry,
        load: Callable[[str, int], Pipeline],
    ) -> None:
        self._database, self._log, self._registry, self._load = database, log, registry, load

    def report(
        self,
        name: str,
        selector: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        by: PeriodLength = "day",
    ) -> MonitorReport:
        boundaries = period_boundaries(since, until, by, time.time())
        reader = self._reader(name, selector)
        outcomes = reader.outcomes(boundaries)
        start, end = boundaries[0], boundaries[-1]
        # One snapshot, so that the periods add up to the span. Each reads its counts again, since
        # holding all of a wide model's would take hundreds of megabytes.
        with self._database.read() as connection:
            span = reader.summarize(connection, start, end, _pool(outcomes))
            periods = [
                reader.summarize(connection, *bounds, stats, within=span)
                for bounds, stats in zip(pairwise(boundaries), outcomes, strict=True)
            ]
            served = rows_by_version(connection, name, start, end)
        return MonitorReport(
            **dict(span),
            model=name,
            version=reader.version,
            by=by,
            versions=[VersionTraffic(version=number, rows=rows) for number, rows in served.items()],
            canary=self._canary(name, selector, reader.version, span, (start, end)),
            periods=periods,
            recent_alerts=_recent_alerts(span, periods),
        )

    def _canary(
        self, name: str, selector: str | None, version: int, span: Period, bounds: tuple[int, int]
    ) -> CanaryReport | None:
        """Set the `span` of `version` beside that of the other version in its canary."""
        state = self._registry.models.state(name)
        for alias in sorted(state.canaries, key=lambda alias: alias != (selector or PRODUCTION)):
            canary = state.canaries[alias]
            shares = {state.aliases[alias]: 1 - canary.share, canary.version: canary.share}
            if version not in shares:
                continue
            (other,) = shares.keys() - {version}
            reader = self._reader(name, str(other))
            (outcomes,) = reader.outcomes(bounds)
            with self._database.read() as connection:
                spans = {version: span, other: reader.summarize(connection, *bounds, outcomes)}
            sides = [
                CanarySide(**dict(spans[number]), version=number, share=share)
                for number, share in shares.items()
            ]
            return CanaryReport(alias=alias, versions=sides)
        return None

    def recent(self, name: str, version: int, since: int) -> Period:
        """Summarise the counts from `since` on, with the outcomes of a longer time."""
        reader, end = self._reader(name, str(version)), (int(time.time()) // HOUR + 1) * HOUR
        (outcomes,) = reader.outcomes([end - RECENT_OUTCOMES_SECONDS, end])
        with self._database.read() as connection:
            return reader.summarize(connection, since, end, outcomes)

    def _reader(self, name: str, selector: str | None) -> "_VersionReader":
        version = self._registry.versions.get(name, selector)
        artifact = Artifact(self._load(name, version.version), version)
        return _VersionReader(
            self._log, self._registry.models.state(name), version.version, artifact
        )


class _VersionReader:
    def __init__(self, log: LogStore, state: ModelState, version: int, artifact: Artifact) -> None:
        self._log, self._state, self._model, self.version = log, state, state.name, version
        self._pipeline, self._summarizer = artifact.pipeline, Summarizer(artifact)
        self._empty = Counts.empty(artifact.pipeline)

    def outcomes(self, boundaries: Sequence[int]) -> list[PredictionStats | None]:
        return measure(self._log, self._state.log_name, self.version, boundaries)

    def summarize(
        self,
        connection: Connection,
        since: int,
        until: int,
        outcomes: PredictionStats | None,
        within: Period | None = None,
    ) -> Period:
        totals = sum_totals(connection, self._model, self.version, since, until)
        metrics = None if outcomes is None else self._metrics(outcomes, curves=within is None)
        return Period(
            **dict(self._summarizer.summarize(totals.counts(self._empty), metrics, within)),
            since=as_datetime(since),
            until=as_datetime(until),
            outcomes=metrics.rows if metrics else 0,
            metrics=metrics,
            dropped=Dropped(counts=totals.uncounted, log=totals.unlogged),
        )

    def _metrics(self, outcomes: PredictionStats, *, curves: bool) -> Metrics:
        description = f"The {outcomes.rows:,} logged rows that have an outcome."
        method = Method(kind="new_data", description=description)
        metrics = compute_metrics([outcomes], self._pipeline.classes, self._pipeline.rule, method)
        return metrics if curves else metrics.model_copy(update={"curves": []})


def _recent_alerts(span: Period, periods: Sequence[Period]) -> list[Notice]:
    latest = next((period.alerts for period in reversed(periods) if period.rows), [])
    known = {(alert.code, alert.feature) for alert in span.alerts}
    return [alert for alert in latest if (alert.code, alert.feature) not in known]


def _pool(outcomes: Sequence[PredictionStats | None]) -> PredictionStats | None:
    found = [stats for stats in outcomes if stats is not None]
    return reduce(add, found) if found else None
