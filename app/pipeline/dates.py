"""A date is a number of days since 1970, in UTC."""

from datetime import UTC, datetime, timedelta

MICROSECONDS_A_DAY = 86_400_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def microseconds(iso: str) -> int:
    """Raises ValueError unless `iso` is ISO 8601. A time with no zone is taken as UTC."""
    moment = datetime.fromisoformat(iso)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // timedelta(microseconds=1)


def days(iso: str) -> float:
    return float(microseconds(iso)) / MICROSECONDS_A_DAY


def iso_text(days: float) -> str:
    """To the second, and the date alone at midnight."""
    seconds = min(max(round(days * 86_400), -62_135_596_800), 253_402_300_799)  # years 1 to 9999
    text = (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None).isoformat()
    return text.removesuffix("T00:00:00")
