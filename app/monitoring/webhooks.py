"""Tells a model's webhook when alerts start or end. Messages wait in the database until sent."""

import asyncio
import html
import logging
import ssl
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import uuid4

from sqlalchemy import Connection, Row, delete, exists, insert, select, update

from app.config.webhook_urls import require_allowed_webhook
from app.core.errors import Forbidden
from app.core.notices import Notice
from app.core.values import Value
from app.monitoring.pooling import distinct_alerts
from app.registry.models import read_state
from app.registry.monitoring import Monitoring
from app.storage.database import Database, Now
from app.storage.schema import webhook_deliveries as deliveries

log = logging.getLogger(__name__)

POLL_SECONDS = 1
TIMEOUT_SECONDS = 5
LEASE_SECONDS = 60
FIRST_RETRY_SECONDS = 2
MAX_RETRY_SECONDS = 3600
MAX_ATTEMPTS = 16

AlertEvent = Literal["alert_started", "alert_ended"]


class WebhookMessage(Value):
    id: str
    """The same in every attempt to send this message."""
    event: AlertEvent
    model: str
    version: int
    time: datetime
    alerts: list[Notice]
    text: str
    """All of the above in sentences, escaped as chat tools expect."""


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
        changes: dict[AlertEvent, list[Notice]] = {
            "alert_ended": distinct_alerts(before, known=after),
            "alert_started": distinct_alerts(after, known=before),
        }
        for event, alerts in changes.items():
            if alerts:
                body = _message(event, model, version, alerts).model_dump_json()
                row = {"model": model, "version": version, "body": body}
                connection.execute(insert(deliveries).values(**row, attempts=0, due_at=Now()))

    def send_due(self) -> None:
        """Returns soon even with a backlog, so that the server can stop."""
        deadline = time.monotonic() + POLL_SECONDS
        while time.monotonic() < deadline and self._send_next():
            pass

    def _send_next(self) -> bool:
        """Try the message that has been due longest. False if none is due."""
        if (claimed := self._claim()) is None:
            return False
        delivery, url = claimed
        failure = None if url is None else asyncio.run(_post(url, delivery.body))
        retry = failure is not None and delivery.attempts < MAX_ATTEMPTS
        if failure is not None:
            outcome = "It will be sent again." if retry else "The message is dropped."
            log.warning("The webhook of %r failed: %s. %s", delivery.model, failure, outcome)
        this = deliveries.c.serial == delivery.serial
        wait = min(FIRST_RETRY_SECONDS * 2 ** (delivery.attempts - 1), MAX_RETRY_SECONDS)
        with self._database.write() as connection:
            if retry:
                connection.execute(update(deliveries).where(this).values(due_at=Now() + wait))
            else:
                connection.execute(delete(deliveries).where(this))
        return True

    def _claim(self) -> tuple[Row[*tuple[Any, ...]], str | None] | None:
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
            return delivery, self.allowed(read_state(connection, delivery.model).monitoring)


def _message(event: AlertEvent, model: str, version: int, alerts: list[Notice]) -> WebhookMessage:
    heading = "Alert" if event == "alert_started" else "Resolved"
    lines = [f"{heading} for {model}, version {version}:", *(alert.message for alert in alerts)]
    return WebhookMessage(
        id=uuid4().hex,
        event=event,
        model=model,
        version=version,
        time=datetime.now(UTC),
        alerts=alerts,
        text=html.escape("\n".join(lines), quote=False),
    )


async def _post(url: str, body: str) -> str | None:
    """Return what went wrong, if anything, without the URL, which may hold a secret.

    No redirect is followed and no proxy is used, so the request reaches only the allowed address.
    """
    import httpx

    headers = {"Content-Type": "application/json", "User-Agent": "classifyd"}
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx.AsyncClient(trust_env=False, verify=ssl.create_default_context()) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            return None if response.is_success else f"it answered {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, TimeoutError) as error:
        return type(error).__name__
