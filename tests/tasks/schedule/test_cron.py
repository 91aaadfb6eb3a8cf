"""When a cron expression is due. The expected times follow from each zone's published rules."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from app.tasks.schedule.cron import Cron


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def due_between(cron, start, end):
    found, moment = [], at(start)
    while (moment := cron.after(moment)) < at(end):
        found.append(moment)
    return found


@pytest.mark.parametrize(
    ("zone", "expression"),
    [
        ("Europe/Berlin", "30 2 * * *"),
        ("America/New_York", "30 1 * * *"),
        ("America/New_York", "0 2 * * *"),
        ("America/Santiago", "0 0 * * *"),  # Its clocks change at midnight.
        ("America/Santiago", "30 23 * * *"),
        ("Australia/Lord_Howe", "15 2 * * *"),  # By half an hour.
        ("Australia/Lord_Howe", "45 1 * * *"),
    ],
)
def test_a_daily_run_is_due_once_on_each_date_of_a_year(zone, expression):
    cron = Cron(expression, ZoneInfo(zone))
    dates = map(cron.date_of, due_between(cron, "2024-12-28", "2026-01-03"))
    year = [date(2025, 1, 1) + timedelta(days) for days in range(365)]
    assert [day for day in dates if day.year == 2025] == year


def test_a_skipped_time_is_due_as_the_clocks_change_and_a_repeated_one_the_first_time():
    cron = Cron("30 2 * * *", ZoneInfo("Europe/Berlin"))
    assert cron.after(at("2025-03-29T12:00")) == at("2025-03-30T01:00")
    assert cron.after(at("2025-10-25T12:00")) == at("2025-10-26T00:30")
    # It is 02:15 for the second time.
    assert cron.after(at("2025-10-26T01:15")) == at("2025-10-27T01:30")


@pytest.mark.parametrize("day", ["2025-03-30", "2025-10-26"])
def test_an_hourly_run_is_due_every_hour_that_passes(day):
    found = due_between(Cron("0 * * * *", ZoneInfo("Europe/Berlin")), day, f"{day}T04:30")
    assert found == [at(f"{day}T0{hour}:00") for hour in (1, 2, 3, 4)]


def test_only_the_newest_hundred_overdue_runs_are_caught_up_on():
    cron, due = Cron("0 6 * * *", ZoneInfo("UTC")), at("2025-01-01T06:00")
    assert cron.first_to_run(due, at("2025-04-11T05:59")) == due  # 10 April is the 100th day.
    assert cron.first_to_run(due, at("2025-04-11T06:00")) == at("2025-01-02T06:00")
    assert cron.first_to_run(due, at("2026-04-10T07:00")) == at("2026-01-01T06:00")
