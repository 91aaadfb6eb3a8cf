from datetime import UTC, datetime

import pytest

from app.core.errors import Invalid
from app.monitoring.periods import as_datetime, period_boundaries

# A Wednesday.
NOW = datetime(2025, 3, 19, 14, 20, tzinfo=UTC).timestamp()


def boundaries(since, until, by):
    times = (text and datetime.fromisoformat(text) for text in (since, until))
    return [f"{as_datetime(each):%m-%d %H}" for each in period_boundaries(*times, by, NOW)]


@pytest.mark.parametrize(
    ("since", "until", "by", "expected"),
    [
        (None, None, "week", ["03-12 14", "03-17 00", "03-19 15"]),
        ("2025-03-18T09:59", None, "day", ["03-18 09", "03-19 00", "03-19 15"]),
        (
            "2025-03-19T13:00+02:00",
            "2025-03-19T13:00",
            "hour",
            ["03-19 11", "03-19 12", "03-19 13"],
        ),
        ("2025-01-05T18:00", "2025-01-06T01:00", "hour", ["01-05 00", "01-06 00", "01-07 00"]),
        ("2025-03-10T22:00", "2025-03-11T01:00", "hour", ["03-10 00", "03-11 00", "03-11 01"]),
        (None, "2025-02-10", "week", ["02-03 00", "02-10 00"]),
        ("2024-12-15", None, "month", ["12-15 00", "01-01 00", "02-01 00", "03-01 00", "03-19 15"]),
        (None, "2025-01-01", "month", [f"{month % 12 + 1:02}-01 00" for month in range(13)]),
    ],
)
def test_periods_are_whole_utc_hours_or_for_old_counts_days(since, until, by, expected):
    assert boundaries(since, until, by) == expected


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("2025-03-20", None, "earlier than `until`, which is 2025-03-19T14:20:00Z"),
        ("2020-01-01", None, "over 750 periods"),
        (None, "9999-12-31T23:30", "in the years"),
        ("0001-01-01T00:00+05:00", None, "in the years"),
    ],
)
def test_a_span_that_cannot_be_shown_is_refused(since, until, cause):
    with pytest.raises(Invalid, match=cause):
        boundaries(since, until, "day")


def test_a_model_of_many_classes_gets_fewer_periods():
    assert len(period_boundaries(None, None, "day", NOW, n_classes=1_000)) == 9
    with pytest.raises(Invalid, match="over 37 periods, the most for a model of 200 classes"):
        period_boundaries(None, None, "hour", NOW, n_classes=200)
