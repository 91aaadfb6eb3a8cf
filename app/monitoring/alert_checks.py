"""Checks each model for alerts when it has new evidence, and stores what it finds.

Every server process runs the checks, and one of them claims each model. A check's result and the
webhook messages that it calls for are committed together, so each change is announced once.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Self

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, select, update

from app.core.errors import NotFound
from app.core.notices import Notice
from app.core.values import Value
from app.jobs.periodic import Periodic
from app.monitoring.count_store import DAY, lock_models
from app.monitoring.current import LAST_SERVED, VersionEvidence, is_overdue
from app.monitoring.log.store import LogStore
from app.monitoring.log.totals import last_outcomes
from app.monitoring.monitor import Monitor
from app.monitoring.pooling import alert_key
from app.monitoring.schedule_alerts import announce_schedule_alerts
from app.monitoring.schemas import Dropped, Estimated
from app.monitoring.webhooks import POLL_SECONDS, Webhooks
from app.registry.models import ModelState, log_name, read_state
from app.registry.monitoring import Monitoring
from app.settings import Settings
from app.storage.database import Database, Now, insert_if_absent
from app.storage.schema import alert_checks, models

IDLE_CHECK_SECONDS = 300
"""How often a model is checked without news, while time alone may change what is found."""
QUIET_CHECKS = 30
"""An alert's end is announced after this many intervals without it, so that a figure that hovers
at its limit does not send a message at every check."""
LEASE_SECONDS = 60
WORK_SHARE = 0.05
"""The share of a process's time that checks may take."""
MAX_FEATURES = 10


class AnnouncedAlert(Value):
    alert: Notice
    last_seen: float


class AlertStatus(Value):
    """What a model's last check found about one version. The figures are of its last day's rows."""

    rows: int = 0
    alerts: list[Notice]
    psi: dict[str, float] = {}
    """Of the features with the most drift."""
    drifted: int = 0
    """How many features are not `stable`."""
    estimated: Estimated | None = None
    dropped: Dropped = Dropped(counts=0, log=0)
    webhook: str | None
    announced: list[AnnouncedAlert]
    """The alerts that `webhook` has been told are on."""

    @classmethod
    def of(
        cls, found: VersionEvidence, webhook: str | None, announced: list[AnnouncedAlert]
    ) -> Self:
        status = cls(alerts=found.alerts, webhook=webhook, announced=announced)
        if (recent := found.summary) is None or found.totals.served_at < time.time() - DAY:
            return status
        figures = {
            "rows": recent.rows,
            "psi": {each.feature: each.psi for each in recent.drift[:MAX_FEATURES]},
            "drifted": sum(each.level != "stable" for each in recent.drift),
            "estimated": recent.estimated,
            "dropped": Dropped(counts=found.totals.uncounted, log=found.totals.unlogged),
        }
        return status.model_copy(update=figures)

    @property
    def has_traffic(self) -> bool:
        return bool(self.rows or self.dropped.counts or self.dropped.log)


STATUSES = TypeAdapter(dict[int, AlertStatus])


class _Due(NamedTuple):
    checked_at: float
    model: str
    evidence: str
    """While this stays the same, the model has no new rows, outcomes or settings."""


class AlertChecker:
    def __init__(
        self,
        database: Database,
        log: LogStore,
        monitor: Monitor,
        webhooks: Webhooks,
        interval: float,
    ) -> None:
        self._database, self._log, self._monitor, self._webhooks = database, log, monitor, webhooks
        self._interval = interval
        self.pause = interval / 2
        """The seconds to wait between calls of `check_due`."""

    def check_due(self) -> None:
        """Check those that have waited longest, for as long as the budget lasts."""
        deadline = time.monotonic() + self.pause * WORK_SHARE
        for due in self._find_due():
            if claimed := self._claim(due):
                lease, state = claimed
                with suppress(NotFound):  # A version has just been deleted.
                    self._store(due, lease, self._monitor.check(state))
            if time.monotonic() > deadline:
                return

    def _find_due(self) -> list[_Due]:
        with self._log.database.read() as connection:
            labelled_at = last_outcomes(connection)
        checks, last_served = alert_checks.c, LAST_SERVED.label("last_served")
        query = select(models, last_served, checks.checked_at, checks.due_at, checks.evidence)
        query = query.outerjoin(alert_checks).where(LAST_SERVED.is_not(None))
        with self._database.read() as connection:
            now = connection.scalars(select(Now())).one()
            rows = connection.execute(query).all()
        due = []
        for row in rows:
            overdue = is_overdue(Monitoring.from_stored(row.monitoring), row.last_served)
            news = row.served_at, labelled_at.get(log_name(row.name, row.deletions)), overdue
            evidence, checked_at = repr((row.revision, *news)), row.checked_at or 0
            has_news = evidence != row.evidence and (checked_at or any(news))
            if now - checked_at >= self._interval and (has_news or now >= (row.due_at or now + 1)):
                due.append(_Due(checked_at, row.name, evidence))
        return sorted(due)

    def _claim(self, due: _Due) -> tuple[float, ModelState] | None:
        """Put the model's last check in the future, unless another process has just done so."""
        claim = (
            update(alert_checks)
            .where(_unchanged(due, due.checked_at))
            .values(checked_at=Now() + LEASE_SECONDS)
            .returning(alert_checks.c.checked_at)
        )
        with self._database.write() as connection:
            insert_if_absent(connection, alert_checks, model=due.model, checked_at=0)
            lease, state = connection.scalar(claim), read_state(connection, due.model)
        return (lease, state) if lease and state.versions else None

    def _store(self, due: _Due, lease: float, found: dict[int, VersionEvidence]) -> None:
        held = _unchanged(due, lease)
        with self._database.write() as connection:
            lock_models(connection, {due.model})
            row = connection.execute(select(alert_checks.c.status).where(held)).first()
            if row is None:
                return
            state, statuses = read_state(connection, due.model), {}
            last = STATUSES.validate_json(row.status or "{}")
            for version in sorted((found.keys() | last.keys()) & state.versions):
                evidence = found.get(version, VersionEvidence())
                status = self._announce(connection, state, version, last.get(version), evidence)
                if status.has_traffic or status.alerts or status.announced:
                    statuses[version] = status
            stored = {
                "checked_at": Now(),
                "due_at": self._next_check(state, statuses),
                "evidence": due.evidence,
                "status": STATUSES.dump_json(statuses).decode(),
            }
            connection.execute(update(alert_checks).where(held).values(stored))

    def _announce(
        self,
        connection: Connection,
        state: ModelState,
        version: int,
        last: AlertStatus | None,
        found: VersionEvidence,
    ) -> AlertStatus:
        webhook = self._webhooks.allowed(state.monitoring)
        before, after = last.announced if last and last.webhook == webhook else [], []
        if webhook is not None:
            after = self._still_on(before, found.alerts)
            old, new = ([each.alert for each in alerts] for alerts in (before, after))
            self._webhooks.announce(connection, state.name, version, old, new)
        return AlertStatus.of(found, webhook, after)

    def _still_on(self, before: list[AnnouncedAlert], found: list[Notice]) -> list[AnnouncedAlert]:
        """The alerts just found, and those that have not been gone for long."""
        now, keys = time.time(), set(map(alert_key, found))
        recently = now - QUIET_CHECKS * self._interval
        gone = [each for each in before if alert_key(each.alert) not in keys]
        seen = [AnnouncedAlert(alert=alert, last_seen=now) for alert in found]
        return seen + [each for each in gone if each.last_seen > recently]

    def _next_check(
        self, state: ModelState, statuses: dict[int, AlertStatus]
    ) -> ColumnElement[float] | None:
        """When to check again without news: to announce an end, as the last day's rows grow old,
        or as rows become due for their default outcome."""
        if any(len(each.announced) > len(each.alerts) for each in statuses.values()):
            return Now()
        has_traffic = any(each.has_traffic for each in statuses.values())
        if has_traffic or state.monitoring.default_outcome is not None:
            return Now() + IDLE_CHECK_SECONDS
        return None


@contextmanager
def checking_alerts(
    database: Database, log: LogStore, monitor: Monitor, settings: Settings
) -> Iterator[None]:
    """Check for alerts in the background, and send webhook messages if any address is allowed."""
    webhooks = Webhooks(database, settings.webhook_prefixes)
    checker = AlertChecker(database, log, monitor, webhooks, settings.alert_check_seconds)
    with ExitStack() as stack:
        stack.enter_context(Periodic("alerts", checker.pause, checker.check_due))
        if settings.webhook_prefixes:
            stack.enter_context(Periodic("webhooks", POLL_SECONDS, webhooks.send_due))
        yield


def announce_again(connection: Connection, webhooks: Webhooks, model: str) -> None:
    """Tell a new or mended webhook of the alerts that are on, in place of what waits for it."""
    lock_models(connection, {model})
    webhooks.forget(connection, model)
    state, own = read_state(connection, model), alert_checks.c.model == model
    announce_schedule_alerts(connection, webhooks, state)
    webhook, now = webhooks.allowed(state.monitoring), time.time()
    last = STATUSES.validate_json(
        connection.scalar(select(alert_checks.c.status).where(own)) or "{}"
    )
    for version in sorted(last.keys() & state.versions):
        alerts = last[version].alerts if webhook else []
        webhooks.announce(connection, model, version, [], alerts)
        announced = [AnnouncedAlert(alert=alert, last_seen=now) for alert in alerts]
        last[version] = last[version].model_copy(
            update={"webhook": webhook, "announced": announced}
        )
    connection.execute(
        update(alert_checks).where(own).values(status=STATUSES.dump_json(last).decode())
    )


def read_statuses(connection: Connection, limit: int) -> list[tuple[str, int, AlertStatus]]:
    """The model, version and status of the versions with alerts, and then of the busiest."""
    checks = alert_checks.c
    query = select(checks.model, checks.status).where(checks.status != "{}").order_by(checks.model)
    found = [
        (model, version, status)
        for model, text in connection.execute(query)
        for version, status in STATUSES.validate_json(text).items()
    ]
    return sorted(found, key=lambda each: (not each[2].alerts, -each[2].rows))[:limit]


def _unchanged(due: _Due, checked_at: float) -> ColumnElement[bool]:
    return (alert_checks.c.model == due.model) & (alert_checks.c.checked_at == checked_at)
