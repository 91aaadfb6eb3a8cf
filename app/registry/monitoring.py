"""A model's monitoring settings. They end with the model."""

from typing import Self

from pydantic import Field

from app.config.limits import GB
from app.core.values import Input


class Monitoring(Input):
    counts: bool = True
    """Keep histograms of the served rows, for drift and expected performance."""
    log: bool = False
    """Keep the served rows themselves, so that outcomes can be joined to them."""
    retention_days: int | float = Field(default=90, gt=0, le=3650)
    """How long counts and logged rows are kept."""
    max_bytes: int = Field(default=10 * GB, ge=1, le=2**53)
    """The most storage that the log may take. Past it, the oldest rows are deleted."""
    webhook: str | None = Field(default=None, max_length=2000)
    """The URL that is sent a POST when an alert starts or ends."""

    @classmethod
    def from_stored(cls, text: str | None) -> Self:
        return cls() if text is None else cls.model_validate_json(text)
