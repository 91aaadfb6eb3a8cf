"""A model's monitoring settings. They end with the model."""

from typing import Self

from pydantic import Field

from app.config.limits import GB
from app.core.errors import Invalid
from app.core.values import Input, Label

DAYS_KEPT_AFTER_DUE = 30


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

    @classmethod
    def from_stored(cls, text: str | None) -> Self:
        return cls() if text is None else cls.model_validate_json(text)
