"""A webhook's message, in the form that its receiver takes, and signed."""

import html
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal, Self
from urllib.parse import urlsplit
from uuid import uuid4

import orjson

from app.core.notices import Notice
from app.core.values import Value
from app.registry.monitoring import Monitoring, WebhookFormat

MAX_CHAT_LENGTH = 4_000
"""In characters. At six bytes each, that is within Teams' 28 KB and Google Chat's 32,000 bytes."""

WebhookEvent = Literal["alert_started", "alert_ended", "test"]

_HEADINGS = {"alert_started": "Alert", "alert_ended": "Resolved", "test": "Test message"}
_HOSTS: dict[WebhookFormat, tuple[str, ...]] = {
    "slack": (".hooks.slack.com", ".hooks.slack-gov.com"),
    "google_chat": (".chat.googleapis.com",),
    "teams": (".webhook.office.com", ".logic.azure.com", ".api.powerplatform.com"),
}


class WebhookMessage(Value):
    id: str
    """The same in every attempt to send this message."""
    event: WebhookEvent
    model: str
    version: int
    time: datetime
    alerts: list[Notice]
    text: str
    """All of the above in sentences, with `&`, `<` and `>` escaped."""

    @classmethod
    def of(cls, event: WebhookEvent, model: str, version: int, alerts: list[Notice]) -> Self:
        heading = f"{_HEADINGS[event]} for {model}, version {version}{':' if alerts else '.'}"
        lines = [heading, *(alert.message for alert in alerts)]
        return cls(
            id=uuid4().hex,
            event=event,
            model=model,
            version=version,
            time=datetime.now(UTC),
            alerts=alerts,
            text=html.escape("\n".join(lines), quote=False),
        )


def format_of(monitoring: Monitoring) -> WebhookFormat:
    """Unless one is set, the webhook's host decides."""
    host = f".{urlsplit(monitoring.webhook or '').hostname}"
    usual = (name for name, hosts in _HOSTS.items() if host.endswith(hosts))
    return monitoring.webhook_format or next(usual, "json")


def encode(message: WebhookMessage, monitoring: Monitoring) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of one attempt, signed as Standard Webhooks specifies."""
    from standardwebhooks import Webhook

    if (name := format_of(monitoring)) == "json":
        body = message.model_dump_json().encode()
    else:
        text = html.unescape(message.text)
        text = text if len(text) <= MAX_CHAT_LENGTH else f"{text[: MAX_CHAT_LENGTH - 1]}…"
        body = orjson.dumps(_CHAT_FORMATS[name](text))
    assert monitoring.webhook_secret is not None, "A secret is made when a webhook is set."
    now = datetime.now(UTC)
    return body, {
        "Content-Type": "application/json",
        "User-Agent": "classifyd",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(monitoring.webhook_secret).sign(message.id, now, body),
    }


def _for_slack(text: str) -> object:
    return {"text": html.escape(text, quote=False), "mrkdwn": False}


def _for_google_chat(text: str) -> object:
    """It refuses any other field. Its text has no escapes, and `<users/all>` calls everyone."""
    return {"text": text.replace("<", "‹").replace(">", "›")}


def _for_teams(text: str) -> object:
    """It posts only Adaptive Cards. A `TextRun`, unlike a `TextBlock`, reads no Markdown."""
    heading, *lines = text.split("\n", 30)
    runs = [{"text": heading, "weight": "Bolder"}, *({"text": line} for line in lines)]
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", **x}]} for x in runs],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None}
    return {"type": "message", "attachments": [attachment | {"content": card}]}


_CHAT_FORMATS: dict[WebhookFormat, Callable[[str], object]] = {
    "slack": _for_slack,
    "google_chat": _for_google_chat,
    "teams": _for_teams,
}
