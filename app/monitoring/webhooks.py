"""Tells a model's webhook when alerts start or end. Messages wait in the database until sent."""

import asyncio
import logging
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, delete, exists, func, insert, select, update

from app.config.webhook_urls import require_allowed_webhook
from app.core.errors import Forbidden
from app.core.notices import Notice
from app.monitoring.pooling import distinct_alerts
from app.monitoring.webhook_messages import WebhookEvent, WebhookMessage, encode, format_of
from app.registry.models import ModelState, read_state
from app.registry.monitoring import Monitoring, WebhookStatus
from app.storage.database import Database, Now, insert_if_absent
from app.storage.schema import webhook_attempts as last_attempts
from app.storage.schema import webhook_deliveries as deliveries

log = logging.getLogger(__name__)

POLL_SECONDS = 1
TIMEOUT_SECONDS = 5
LEASE_SECONDS = 60
FIRST_RETRY_SECONDS = 2
MAX_RETRY_SECONDS = 3600
MAX_RETRY_AFTER_SECONDS = 24 * 3600
MAX_ATTEMPTS = 16

_PERMANENT = {301, 308, *range(400, 500)} - {408, 409, 423, 425, 429}
"""The statuses that the same request would get again."""
_WITHDRAWN = "its address is no longer in CLASSIFYD_WEBHOOK_PREFIXES"


class Attempt(NamedTuple):
    failure: str | None = None
    """What went wrong, without the URL, which may hold a secret."""
    is_permanent: bool = False
    retry_after: float = 0


class Webhooks:
    def __init__(self, database: Database, prefixes: str) -> None:
        self._database, self._prefixes = database, prefixes

    def allowed(self, monitoring: Monitoring) -> str | None:
        """The model's webhook, unless the operator has withdrawn its prefix since it was set."""
        if monitoring.webhook is not None:
            try:
                require_allowed_webhook(monitoring.webhook, self._prefixes)
            except Forbidden:
                return None
        return monitoring.webhook

    def announce(
        self,
        connection: Connection,
        model: str,
        version: int,
        before: Sequence[Notice],
        after: Sequence[Notice],
    ) -> None:
        """Queue a message for the alerts that ended, and one for those that started."""
        changes: dict[WebhookEvent, list[Notice]] = {
            "alert_ended": distinct_alerts(before, known=after),
            "alert_started": distinct_alerts(after, known=before),
        }
        for event, alerts in changes.items():
            if alerts:
                body = WebhookMessage.of(event, model, version, alerts).model_dump_json()
                row = {"model": model, "version": version, "body": body}
                connection.execute(insert(deliveries).values(**row, attempts=0, due_at=Now()))

    def forget(self, connection: Connection, model: str) -> None:
        """Drop the messages that wait, and how the last attempt went."""
        for table in (deliveries, last_attempts):
            connection.execute(delete(table).where(table.c.model == model))

    def status(self, connection: Connection, state: ModelState) -> WebhookStatus | None:
        if state.monitoring.webhook is None:
            return None
        last = connection.execute(select(last_attempts).filter_by(model=state.name)).first()
        waiting = select(func.count()).where(deliveries.c.model == state.name)
        failure = (last and last.failure) if self.allowed(state.monitoring) else _WITHDRAWN
        return WebhookStatus(
            failing=bool(failure),
            error=f"The webhook failed: {failure}." if failure else None,
            attempted_at=last.attempted_at if last else None,
            waiting=connection.scalars(waiting).one(),
            format=format_of(state.monitoring),
        )

    def send(self, message: WebhookMessage, monitoring: Monitoring) -> Attempt:
        if (url := self.allowed(monitoring)) is None:
            return Attempt(_WITHDRAWN, is_permanent=True)
        return asyncio.run(_post(url, *encode(message, monitoring)))

    def record(self, connection: Connection, model: str, attempt: Attempt) -> None:
        insert_if_absent(connection, last_attempts, model=model, attempted_at=Now())
        stored = update(last_attempts).values(attempted_at=Now(), failure=attempt.failure)
        connection.execute(stored.filter_by(model=model))

    def send_due(self) -> None:
        """Returns soon even with a backlog, so that the server can stop."""
        deadline = time.monotonic() + POLL_SECONDS
        while time.monotonic() < deadline and self._send_next():
            pass

    def _send_next(self) -> bool:
        """Try the message that has been due longest. False if none is due."""
        if (claimed := self._claim()) is None:
            return False
        delivery, monitoring = claimed
        attempt = self.send(WebhookMessage.model_validate_json(delivery.body), monitoring)
        retry = attempt.failure and not attempt.is_permanent and delivery.attempts < MAX_ATTEMPTS
        if attempt.failure is not None:
            fate = "It will be sent again." if retry else "The message is dropped."
            log.warning("The webhook of %r failed: %s. %s", delivery.model, attempt.failure, fate)
        # SQLite gives a deleted row's serial to the next one, so the body is compared too.
        this = (deliveries.c.serial == delivery.serial) & (deliveries.c.body == delivery.body)
        wait = min(FIRST_RETRY_SECONDS * 2 ** (delivery.attempts - 1), MAX_RETRY_SECONDS)
        postponed = update(deliveries).values(due_at=Now() + max(wait, attempt.retry_after))
        with self._database.write() as connection:
            # If the message has gone, the webhook was changed, and this attempt no longer counts.
            if connection.execute(
                (postponed if retry else delete(deliveries)).where(this)
            ).rowcount:
                self.record(connection, delivery.model, attempt)
        return True

    def _claim(self) -> tuple[Row[*tuple[Any, ...]], Monitoring] | None:
        """A model's messages go in order, so that no alert ends before it starts."""
        other, is_due = deliveries.alias(), deliveries.c.due_at <= Now()
        waits = exists().where(
            other.c.model == deliveries.c.model, other.c.serial < deliveries.c.serial
        )
        first = select(deliveries.c.serial).where(is_due, ~waits).order_by(deliveries.c.due_at)
        with self._database.read() as connection:
            if (serial := connection.scalar(first.limit(1))) is None:
                return None
        claim = (
            update(deliveries)
            .where(deliveries.c.serial == serial, is_due)
            .values(attempts=deliveries.c.attempts + 1, due_at=Now() + LEASE_SECONDS)
            .returning(deliveries)
        )
        with self._database.write() as connection:
            if (delivery := connection.execute(claim).first()) is None:
                return None
            return delivery, read_state(connection, delivery.model).monitoring


def read_failures(connection: Connection) -> dict[str, bool]:
    """By model, whether the last attempt to reach its webhook failed."""
    rows = connection.execute(select(last_attempts.c.model, last_attempts.c.failure))
    return {model: failure is not None for model, failure in rows}


async def _post(url: str, body: bytes, headers: dict[str, str]) -> Attempt:
    """No redirect is followed and no proxy is used, so only the allowed address is reached."""
    import httpx

    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx.AsyncClient(trust_env=False, verify=ssl.create_default_context()) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            if response.is_success:
                return Attempt()
            status, wait = response.status_code, response.headers.get("Retry-After", "")
            return Attempt(f"it answered {status}", status in _PERMANENT, _seconds_to_wait(wait))
    except (TimeoutError, httpx.TimeoutException):
        return Attempt(f"it did not answer in {TIMEOUT_SECONDS} seconds")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return Attempt(f"it cannot be reached ({type(error).__name__})")


def _seconds_to_wait(retry_after: str) -> float:
    """The header holds seconds or a date."""
    with suppress(ValueError, OverflowError):
        moment = parsedate_tz(retry_after)
        seconds = mktime_tz(moment) - time.time() if moment else int(retry_after)
        return min(seconds, MAX_RETRY_AFTER_SECONDS)
    return 0
