"""The alert `schedule_failed`. It is kept with the schedule, and has one notice for each step."""

from collections.abc import Mapping
from datetime import date

from pydantic import TypeAdapter
from sqlalchemy import Connection, select, update

from app.core.notices import Notice
from app.core.values import Value
from app.monitoring.count_store import lock_models
from app.monitoring.webhooks import Webhooks
from app.registry.models import ModelState, read_state
from app.storage.schema import schedules

SCHEDULE_FAILED = "schedule_failed"


class StepAlert(Value):
    cause: str
    """Such as an error's code. While it stays the same, nobody is told again."""
    message: str
    is_held: bool = False
    version: int | None = None
    """The version that was held back."""
    undone: list[date] = []
    """The dates for which the step has not succeeded, in order."""

    @property
    def notice(self) -> Notice:
        return Notice(code=SCHEDULE_FAILED, message=self.message)


_BY_STEP = TypeAdapter(dict[str, StepAlert])


def read_step_alerts(connection: Connection, model: str) -> dict[str, StepAlert]:
    stored = connection.scalar(select(schedules.c.alerts).filter_by(model=model))
    return _BY_STEP.validate_json(stored or "{}")


def read_schedule_alerts(connection: Connection, model: str) -> list[Notice]:
    return [alert.notice for alert in read_step_alerts(connection, model).values()]


def count_schedule_alerts(connection: Connection) -> dict[str, int]:
    """For each model that has a schedule."""
    rows = connection.execute(select(schedules.c.model, schedules.c.alerts))
    return {model: len(_BY_STEP.validate_json(stored or "{}")) for model, stored in rows}


def change_step_alerts(
    connection: Connection,
    webhooks: Webhooks,
    model: str,
    changes: Mapping[str, StepAlert | None],
    resolution: str | None = None,
) -> None:
    """Start, renew or with None end the alerts of these steps, and tell the webhook.

    An alert's end is told with the `resolution`, if there is one, and otherwise with its message.
    """
    lock_models(connection, {model})
    state, alerts = read_state(connection, model), read_step_alerts(connection, model)
    for step, new in changes.items():
        old = alerts.pop(step, None)
        if new is not None:
            alerts[step] = new
        if new and (old is None or old.cause != new.cause):
            _announce(connection, webhooks, state, [], [new.notice])
        elif old and not new:
            ended = Notice(code=SCHEDULE_FAILED, message=resolution or old.message)
            _announce(connection, webhooks, state, [ended], [])
    stored = _BY_STEP.dump_json(alerts).decode()
    connection.execute(update(schedules).filter_by(model=model).values(alerts=stored))


def announce_schedule_alerts(connection: Connection, webhooks: Webhooks, state: ModelState) -> None:
    for notice in read_schedule_alerts(connection, state.name):
        _announce(connection, webhooks, state, [], [notice])


def _announce(
    connection: Connection,
    webhooks: Webhooks,
    state: ModelState,
    before: list[Notice],
    after: list[Notice],
) -> None:
    if state.versions and webhooks.allowed(state.monitoring):
        webhooks.announce(connection, state.name, state.serving_or_latest(), before, after)
