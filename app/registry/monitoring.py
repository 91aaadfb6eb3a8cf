"""A model's monitoring settings. They end with the model."""

import base64
import secrets
from datetime import datetime
from typing import Literal, Self

from pydantic import Field, field_validator

from app.config.limits import GB
from app.core.errors import Invalid
from app.core.values import Input, Label, Value

DAYS_KEPT_AFTER_DUE = 30

SECRET_PREFIX = "whsec_"

WebhookFormat = Literal["json", "slack", "google_chat", "teams"]


class WebhookStatus(Value):
    failing: bool
    """Whether the last attempt to reach the webhook failed."""
    error: str | None
    attempted_at: datetime | None
    waiting: int
    """How many messages have yet to be sent."""
    format: WebhookFormat
    """The one in use."""


class Monitoring(Input):
    counts: bool = True
    """Keep histograms of the served rows, for drift and expected performance."""
    log: bool = False
    """Keep the served rows themselves, so that outcomes can be joined to them."""
    retention_days: int | float = Field(default=90, gt=0, le=3650)
    """How long counts and logged rows are kept, from when they were served."""
    max_bytes: int = Field(default=10 * GB, ge=1, le=2**53)
    """The most storage that the log may take. Past it, the oldest rows are deleted."""
    webhook: str | None = Field(default=None, max_length=2000)
    """The URL that is sent a POST when an alert starts or ends."""
    webhook_format: WebhookFormat | None = None
    """Default: that of the chat tool whose host the URL has, or else `json`."""
    webhook_secret: str | None = Field(default=None, max_length=100, repr=False)
    """Signs each message, as Standard Webhooks specifies. Null makes a new one."""
    webhook_status: WebhookStatus | None = None
    """How the webhook is doing. It cannot be set."""
    outcome_delay_days: int | float | None = Field(default=None, ge=0, le=3650)
    """How long after a row's time its label is due. Rows are kept for 30 days more, at least."""
    default_outcome: Label | None = None
    """The label of a row that is due and has none, as where only frauds are reported."""
    expect_rows_every_days: int | float | None = Field(default=None, gt=0, le=3650)
    """After this long without a prediction, the alert `no_traffic` starts."""
    ignore: list[str] = Field(default=[], max_length=10_000, fail_fast=True)
    """Features that raise no alert."""

    @property
    def kept_days(self) -> float:
        if self.outcome_delay_days is None:
            return self.retention_days
        return max(self.retention_days, self.outcome_delay_days + DAYS_KEPT_AFTER_DUE)

    def check(self) -> None:
        """Refuse settings that cannot work together."""
        if self.expect_rows_every_days is not None and not self.counts:
            detail = "`expect_rows_every_days` needs `counts`, which tell when rows came."
            raise Invalid.at(["expect_rows_every_days"], "invalid_request", detail)

    @property
    def receiver(self) -> tuple[str | None, ...]:
        """All that decides whether a message is accepted."""
        return self.webhook, self.webhook_format, self.webhook_secret

    def with_changes(self, changes: "Monitoring") -> Self:
        """A webhook always has a secret."""
        given = changes.model_dump(exclude_unset=True, exclude={"webhook_status"})
        changed = self.model_copy(update=given)
        changed.check()
        if changed.webhook is None or changed.webhook_secret is not None:
            return changed
        secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
        return changed.model_copy(update={"webhook_secret": secret})

    @field_validator("webhook_secret")
    @classmethod
    def _is_secret(cls, secret: str | None) -> str | None:
        if secret is not None:
            key = base64.b64decode(secret.removeprefix(SECRET_PREFIX), validate=True)
            if not (secret.startswith(SECRET_PREFIX) and 24 <= len(key) <= 64):
                raise ValueError(f"A secret is {SECRET_PREFIX} and then 24 to 64 bytes in base64")
        return secret

    @classmethod
    def from_stored(cls, text: str | None) -> Self:
        return cls() if text is None else cls.model_validate_json(text)
