"""The monitor: what a model's stored counts and outcomes say, for a span and for its periods."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, reduce
from itertools import pairwise
from operator import add

from app.monitoring import outcome_alerts
from app.monitoring.count_store import Totals, rows_by_version, sum_totals
from app.monitoring.current import VersionEvidence, check_model, named_alerts
from app.monitoring.log.fairness import measure_logged_fairness
from app.monitoring.log.store import LogStore
from app.monitoring.log.totals import measure
from app.monitoring.outcome_stats import OutcomeStats
from app.monitoring.periods import as_datetime, period_boundaries
from app.monitoring.pooling import distinct_alerts, pool_summaries
from app.monitoring.schedule_alerts import read_schedule_alerts
from app.monitoring.schemas import (
    CanaryReport,
    CanarySide,
    Dropped,
    MonitorReport,
    Period,
    PeriodLength,
    Summary,
    VersionTraffic,
)
from app.monitoring.summary import Summarizer
from app.pipeline.model import Pipeline
from app.registry.artifact import Artifact
from app.registry.models import PRODUCTION, ModelState
from app.registry.registry import Registry
from app.storage.database import Database

ALL_VERSIONS = "all"

Summarizers = Callable[[int], Summarizer]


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
        state = self._registry.models.state(name)
        is_all = selector == ALL_VERSIONS
        main = state.serving_or_latest() if is_all else state.resolve(selector)
        summarizers = self._summarizers(state)
        n_classes = len(summarizers(main).classes)
        boundaries = period_boundaries(since, until, by, time.time(), n_classes)
        span, *periods = self._periods(state, main, is_all, boundaries, summarizers)
        with self._database.read() as connection:
            served = rows_by_version(connection, name, boundaries[0], boundaries[-1])
            of_schedule = read_schedule_alerts(connection, name) if until is None else []
        alerts = span.alerts
        recent = next((period.alerts for period in reversed(periods) if period.rows), [])
        if until is None:
            found = check_model(self._database, self._log, state, summarizers)
            shown = None if is_all else main
            current = [*named_alerts(found, shown, with_others=is_all or selector is None)]
            # Outcomes come late, so a span that the caller did not choose would hide their alerts.
            codes = {"no_traffic", *(outcome_alerts.CODES if since is None else ())}
            alerts = distinct_alerts([*alerts, *(x for x in current if x.code in codes)])
            recent = [*recent, *current]
        return MonitorReport(
            **dict(span) | {"alerts": [*of_schedule, *alerts]},
            model=name,
            version=main,
            all_versions=is_all,
            by=by,
            versions=[VersionTraffic(version=number, rows=rows) for number, rows in served.items()],
            canary=self._canary(state, selector, main, boundaries, summarizers),
            periods=periods,
            recent_alerts=distinct_alerts(recent, known=alerts),
        )

    def check(self, state: ModelState) -> dict[int, VersionEvidence]:
        return check_model(self._database, self._log, state, self._summarizers(state))

    def _summarizers(self, state: ModelState) -> Summarizers:
        @cache
        def summarizer(number: int) -> Summarizer:
            version = self._registry.versions.get(state.name, str(number))
            artifact = Artifact(self._load(state.name, number), version)
            return Summarizer(artifact, state.monitoring.ignore)

        return summarizer

    def _periods(
        self,
        state: ModelState,
        main: int,
        with_others: bool,
        boundaries: Sequence[int],
        summarizers: Summarizers,
    ) -> list[Period]:
        """The whole span, and then each of its periods."""
        only, pipeline = None if with_others else main, self._load(state.name, main)
        outcomes = measure(self._log, state, boundaries, only)
        fairness = measure_logged_fairness(self._log, state, pipeline, boundaries, only)
        start, end, spans = boundaries[0], boundaries[-1], dict[int, Summary]()

        def summarize(since: int, until: int, stats: dict[int, OutcomeStats]) -> Period:
            is_span, summaries, dropped = not spans, {}, Totals()
            pooled = sum(stats.values(), OutcomeStats(summarizers(main).classes))
            metrics = summarizers(main).measure(pooled)
            for number in numbers:
                totals = sum_totals(connection, state.name, number, since, until)
                dropped += replace(totals, vector=None)
                summary = summarizers(number).summarize_totals(totals, spans.get(number))
                if number in stats:
                    own = metrics if stats.keys() == {main} else None
                    parts = outcomes[number] if is_span else []
                    alerts = summarizers(number).check_outcomes(stats[number], own, parts)
                    summary = summary.model_copy(update={"alerts": [*alerts, *summary.alerts]})
                summaries[number] = summary
            if is_span:
                spans.update(summaries)
            return Period(
                **dict(pool_summaries(summaries) if len(numbers) > 1 else summaries[main]),
                since=as_datetime(since),
                until=as_datetime(until),
                outcomes=metrics.rows if metrics else 0,
                metrics=metrics
                if is_span
                else metrics and metrics.model_copy(update={"curves": []}),
                dropped=Dropped(counts=dropped.uncounted, log=dropped.unlogged),
            )

        # One snapshot, so that the periods add up to the span. Each reads its counts again, since
        # holding all of a wide model's would take hundreds of megabytes.
        with self._database.read() as connection:
            served = rows_by_version(connection, state.name, start, end) if with_others else {}
            numbers = sorted({main, *served, *outcomes} & state.versions, reverse=True)
            whole = {number: reduce(add, each) for number, each in outcomes.items()}
            periods = [
                summarize(start, end, whole),
                *(
                    summarize(*bounds, {number: each[at] for number, each in outcomes.items()})
                    for at, bounds in enumerate(pairwise(boundaries))
                ),
            ]
        return [
            period.model_copy(update={"fairness": groups})
            for period, groups in zip(periods, fairness, strict=True)
        ]

    def _canary(
        self,
        state: ModelState,
        selector: str | None,
        version: int,
        boundaries: Sequence[int],
        summarizers: Summarizers,
    ) -> CanaryReport | None:
        """Set `version` beside the other version in its canary."""
        for alias in sorted(state.canaries, key=lambda alias: alias != (selector or PRODUCTION)):
            canary, span = state.canaries[alias], [boundaries[0], boundaries[-1]]
            shares = {state.aliases[alias]: 1 - canary.share, canary.version: canary.share}
            if version in shares:
                spans = (self._periods(state, each, False, span, summarizers)[0] for each in shares)
                sides = [
                    CanarySide(**dict(period), version=number, share=share)
                    for period, (number, share) in zip(spans, shares.items(), strict=True)
                ]
                return CanaryReport(alias=alias, versions=sides)
        return None
