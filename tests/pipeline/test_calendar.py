"""The hour, weekday and month of a date as terms."""

from datetime import UTC, datetime, timedelta

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from app.pipeline.dates import iso_texts
from app.pipeline.terms.calendar import find_part
from tests.learning import learn

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.datetimes(datetime(1800, 1, 1), datetime(2400, 1, 1)), st.booleans())
def test_the_parts_are_those_of_the_standard_library(moment, on_the_hour):
    moment = moment.replace(microsecond=0, tzinfo=UTC)
    moment = moment.replace(minute=0, second=0) if on_the_hour else moment
    days = np.array([(moment - EPOCH) / timedelta(days=1)])
    found = [find_part(part, days)[0] for part in ("hour", "weekday", "month")]
    assert found == [moment.hour, moment.weekday(), moment.month - 1]


def payments(first_day, days, seed):
    """Rows in the order of time. Most of those made between 01:00 and 05:00 are positive."""
    rng = np.random.default_rng(seed)
    moments = [EPOCH + timedelta(days=x) for x in first_day + np.sort(rng.uniform(0, days, 900))]
    at_night = np.array([1 <= moment.hour < 5 for moment in moments])
    rows = [{"at": moment.isoformat(), "amount": rng.normal()} for moment in moments]
    return rows, rng.random(900) < np.where(at_night, 0.9, 0.1), at_night


def test_auto_uses_the_hour_of_a_time_that_only_counts_up_and_not_its_trend():
    model = learn("auto", *payments(20_000, 30, 0)[:2], types={})
    at = model.report.features[0]
    assert (at.used, at.trend, at.calendar) == (True, False, ["hour", "weekday"])
    rows, _, at_night = payments(21_000, 30, 1)
    answer = model.ask(rows)
    assert np.mean(answer["predictions"] == at_night) > 0.97
    assert not answer.get("warnings")
    shape = model.parameters.shapes[0]
    heights = dict(zip(shape.values, np.diff(shape.effects, axis=0)[0], strict=True))
    assert (shape.feature, shape.part) == ("at", "hour")
    assert heights["03:00"] > 2 > 0 > heights["15:00"]


def test_days_are_written_as_iso_dates_within_the_years_1_to_9999():
    assert iso_texts([0, -0.25, 19_782.5 + 0.6 / 86_400, -1e9, 1e9]) == [
        "1970-01-01",
        "1969-12-31T18:00:00",
        "2024-02-29T12:00:01",
        "0001-01-01",
        "9999-12-31T23:59:59",
    ]
