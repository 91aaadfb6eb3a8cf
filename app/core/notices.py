"""Warnings: what the service decided or noticed on the user's behalf."""

from app.core.values import Value


class Notice(Value):
    """A warning with a stable `code`."""

    code: str
    message: str
    feature: str | None = None
    """The feature concerned, when there is exactly one."""
    rows: list[int] | None = None
    """The request's rows concerned, counted from 0."""
