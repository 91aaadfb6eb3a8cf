"""Checks the versions that served lately for alerts, and stores what it finds.

Every server process runs the checks, and one of them claims each version. A check's result and the
webhook messages that it calls for are committed together, so each change is announced once.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Self

from sqlalchemy import ColumnElement, Connection, Double, delete, func, select, type_coerce, update

from app.core.errors import NotFound
from app.core.notices import Notice
from app.core.values import Value
from app.jobs.periodic import Periodic
from app.monitoring.count_store import DAY, HOUR, lock_versions
from app.monitoring.monitor import Dropped, Monitor, Period
from app.monitoring.schemas import Estimated
from app.monitoring.webhooks import POLL_SECONDS, Webhooks, alert_key
from app.registry.models import read_state
from app.settings import Settings
from app.storage.database import Database, Now, insert_if_absent
from app.storage.schema import alert_checks, counts

WINDOW_SECONDS = DAY
IDLE_CHECK_SECONDS = 300
"""How often a version with no new rows is checked, since its window moves and outcomes arrive."""
QUIET_CHECKS = 30
"""An alert's end is announced after this many intervals without it, so that a figure that hovers
at its limit does not send a message at every check."""
LEASE_SECONDS = 60
WORK_SHARE = 0.05
"""The share of a process's time that checks may take."""
MAX_FEATURES = 10

_CHECKED_AT = type_coerce(alert_checks.c.checked_at, Double)


class AnnouncedAlert(Value):
    alert: Notice
    last_seen: float


class AlertStatus(Value):
    """What a version's last check found."""

    rows: int
    alerts: list[Notice]
    psi: dict[str, float]
    """Of the features with the most drift."""
    drifted: int
    """How many features are not `stable`."""
    estimated: Estimated | None
    dropped: Dropped
    webhook: str | None
    announced: list[AnnouncedAlert]
    """The alerts that `webhook` has been told are on."""

    @classmethod
    def of(cls, recent: Period, webhook: str | None, announced: list[AnnouncedAlert]) -> Self:
        return cls(
            rows=recent.rows,
            alerts=recent.alerts,
            psi={each.feature: each.psi for each in recent.drift[:MAX_FEATURES]},
            drifted=sum(each.level != "stable" for each in recent.drift),
            estimated=recent.estimated,
            dropped=recent.dropped,
            webhook=webhook,
            announced=announced,
        )


class _Due(NamedTuple):
    checked_at: float
    model: str
    version: int
    rows: int
    """All that was recorded in the window. While it stays the same, nothing new was served."""


class AlertChecker:
    def __init__(
        self, database: Database, monitor: Monitor, webhooks: Webhooks, interval: float
    ) -> None:
        self._database, self._monitor, self._webhooks = database, monitor, webhooks
        self._interval = interval
        self.pause = interval / 2
        """The seconds to wait between calls of `check_due`."""

    def check_due(self) -> None:
        """Check those that have waited longest, for as long as the budget lasts."""
        deadline = time.monotonic() + self.pause * WORK_SHARE
        since = int((time.time() - WINDOW_SECONDS) // HOUR) * HOUR
        for due in self._find_due(since):
            if (lease := self._claim(due)) is not None:
                with suppress(NotFound):  # The version has just been deleted.
                    self._store(due, lease, self._monitor.recent(due.model, due.version, since))
            if time.monotonic() > deadline:
                return

    def _find_due(self, since: int) -> list[_Due]:
        recorded = func.sum(counts.c.rows + counts.c.uncounted + counts.c.unlogged)
        traffic = (
            select(counts.c.model, counts.c.version, recorded)
            .where(counts.c.seconds == HOUR, counts.c.start >= since)
            .group_by(counts.c.model, counts.c.version)
        )
        checks = select(
            alert_checks.c.model, alert_checks.c.version, _CHECKED_AT, alert_checks.c.rows
        )
        with self._database.read() as connection:
            now = connection.scalars(select(Now())).one()
            served = {(row[0], row[1]): int(row[2]) for row in connection.execute(traffic)}
            checked = {(row[0], row[1]): (row[2], row[3]) for row in connection.execute(checks)}
        due = []
        for key in served.keys() | checked.keys():
            rows, (checked_at, rows_then) = served.get(key, 0), checked.get(key, (0, 0))
            idle_seconds = IDLE_CHECK_SECONDS if rows == rows_then else 0
            if now - checked_at >= max(self._interval, idle_seconds):
                due.append(_Due(checked_at, *key, rows))
        return sorted(due)

    def _claim(self, due: _Due) -> float | None:
        """Put the version's last check in the future, unless another process has just done so."""
        claim = (
            update(alert_checks)
            .where(_unchanged(due, due.checked_at))
            .values(checked_at=Now() + LEASE_SECONDS)
            .returning(_CHECKED_AT)
        )
        with self._database.write() as connection:
            if lock_versions(connection, {(due.model, due.version)}):
                key = {"model": due.model, "version": due.version}
                insert_if_absent(connection, alert_checks, **key, checked_at=0, rows=0)
            lease: float | None = connection.scalar(claim)
        return lease

    def _store(self, due: _Due, lease: float, recent: Period) -> None:
        held = _unchanged(due, lease)
        with self._database.write() as connection:
            lock_versions(connection, {(due.model, due.version)})
            if (
                row := connection.execute(select(alert_checks.c.status).where(held)).first()
            ) is None:
                return
            webhook = self._webhooks.allowed(read_state(connection, due.model).monitoring)
            last = row.status and AlertStatus.model_validate_json(row.status)
            before, after = last.announced if last and last.webhook == webhook else [], []
            if webhook is not None:
                after = self._still_on(before, recent.alerts) if due.rows else []
                old, new = ([each.alert for each in alerts] for alerts in (before, after))
                self._webhooks.announce(connection, due.model, due.version, old, new)
            status = AlertStatus.of(recent, webhook, after)
            if due.rows:
                stored = {"checked_at": Now(), "rows": due.rows, "status": status.model_dump_json()}
                connection.execute(update(alert_checks).where(held).values(stored))
            else:
                connection.execute(delete(alert_checks).where(held))

    def _still_on(self, before: list[AnnouncedAlert], found: list[Notice]) -> list[AnnouncedAlert]:
        """The alerts just found, and those that have not been gone for long."""
        now, keys = time.time(), set(map(alert_key, found))
        recently = now - QUIET_CHECKS * self._interval
        gone = [each for each in before if alert_key(each.alert) not in keys]
        seen = [AnnouncedAlert(alert=alert, last_seen=now) for alert in found]
        return seen + [each for each in gone if each.last_seen > recently]


@contextmanager
def checking_alerts(database: Database, monitor: Monitor, settings: Settings) -> Iterator[None]:
    """Check for alerts in the background, and send webhook messages if any address is allowed."""
    webhooks = Webhooks(database, settings.webhook_prefixes)
    checker = AlertChecker(database, monitor, webhooks, settings.alert_check_seconds)
    with ExitStack() as stack:
        stack.enter_context(Periodic("alerts", checker.pause, checker.check_due))
        if settings.webhook_prefixes:
            stack.enter_context(Periodic("webhooks", POLL_SECONDS, webhooks.send_due))
        yield


def read_statuses(connection: Connection, limit: int) -> Iterator[tuple[str, int, AlertStatus]]:
    """Yield the model, version and status of the busiest versions."""
    query = (
        select(alert_checks)
        .where(alert_checks.c.status.is_not(None))
        .order_by(alert_checks.c.rows.desc(), alert_checks.c.model, alert_checks.c.version)
    )
    for row in connection.execute(query.limit(limit)):
        yield row.model, row.version, AlertStatus.model_validate_json(row.status)


def _unchanged(due: _Due, checked_at: float) -> ColumnElement[bool]:
    is_version = (alert_checks.c.model == due.model) & (alert_checks.c.version == due.version)
    return is_version & (alert_checks.c.checked_at == checked_at)
