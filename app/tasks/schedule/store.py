"""Setting, reading and deleting a model's schedule, and listing its runs."""

import json
from typing import Any

from sqlalchemy import Connection, Double, Row, delete, select, type_coerce, update

from app.config.principal import PRINCIPAL
from app.core.errors import Invalid, NotFound
from app.core.notices import Notice
from app.core.values import quoted
from app.jobs.job import RUN_KIND
from app.jobs.queue import cancel_jobs
from app.monitoring.schedule_alerts import change_step_alerts, read_schedule_alerts
from app.monitoring.webhooks import Webhooks
from app.registry.models import change_monitoring, read_state
from app.registry.monitoring import Monitoring
from app.storage.database import Now, insert_if_absent, lock
from app.storage.pagination import Page, Paging
from app.storage.schema import jobs, schedule_runs, schedules
from app.tasks.backend import Backend
from app.tasks.schedule.alerts import end_alert_if_serving
from app.tasks.schedule.cron import MAX_MISSED
from app.tasks.schedule.schemas import STEPS, Schedule, ScheduleRequest, ScheduleRun

MISSED = "missed"
"""The name, beside those of the steps, of the alert about runs that were left out."""
DUE_AT = type_coerce(schedules.c.due_at, Double).label("due")

_LOG_TURNED_ON = Notice(
    code="log_turned_on",
    message="Outcomes are joined to logged rows, so the model's `log` is now on. It keeps the rows "
    "that are served from here on.",
)


class Schedules:
    def __init__(self, backend: Backend) -> None:
        self._database, self._blobs = backend.database, backend.blobs
        self._webhooks = Webhooks(backend.database, backend.settings.webhook_prefixes)
        self._needs_approval = backend.settings.second_approver

    def apply_approval_setting(self) -> None:
        """For a server's start. A worker may queue a step, and need not have that setting."""
        differs = schedules.c.needs_approval != self._needs_approval
        with self._database.read() as connection:
            if connection.scalar(select(schedules.c.model).where(differs).limit(1)) is None:
                return
        with self._database.write() as connection:
            connection.execute(update(schedules).values(needs_approval=self._needs_approval))

    def put(self, model: str, request: ScheduleRequest, actor: str | None) -> Schedule:
        """A run that has started goes on as it was. No date that has run is due again."""
        with self._database.write() as connection:
            lock_schedule(connection, model)
            state = read_state(connection, model)
            state.require_exists()
            needs_log = request.outcomes is not None and not state.monitoring.log
            if needs_log:
                change_monitoring(connection, model, Monitoring(log=True))
            removed = [*(name for name in STEPS if name not in request.steps), MISSED]
            change_step_alerts(connection, self._webhooks, model, dict.fromkeys(removed))
            values = {
                "request": request.model_dump_json(exclude_unset=True),
                "actor": actor,
                "roles": PRINCIPAL.get().limited_roles,
                "needs_approval": self._needs_approval,
                "updated_at": Now(),
                "due_at": _first_due(connection, request, find_schedule(connection, model)),
            }
            if not insert_if_absent(connection, schedules, model=model, **values):
                connection.execute(update(schedules).filter_by(model=model).values(values))
            schedule = _describe(connection, model)
        return schedule.model_copy(update={"warnings": [_LOG_TURNED_ON] if needs_log else []})

    def get(self, model: str) -> Schedule:
        with self._database.read() as connection:
            return _describe(connection, model)

    def delete(self, model: str) -> None:
        """Its unfinished runs are cancelled, and its alerts end. Its past runs stay listed."""
        with self._database.write() as connection:
            lock_schedule(connection, model)
            _require(connection, model)
            cancel_jobs(
                connection, self._blobs, (jobs.c.kind == RUN_KIND) & (jobs.c.model == model)
            )
            change_step_alerts(connection, self._webhooks, model, dict.fromkeys([*STEPS, MISSED]))
            connection.execute(delete(schedules).filter_by(model=model))

    def record_promotion(self, model: str) -> None:
        with self._database.write() as connection:
            lock_schedule(connection, model)
            end_alert_if_serving(connection, self._webhooks, model)

    def runs(self, model: str, paging: Paging) -> Page[ScheduleRun]:
        query = select(schedule_runs.c.serial, schedule_runs.c.record).filter_by(model=model)
        with self._database.read() as connection:
            read_state(connection, model).require_exists()
            return paging.page(
                connection,
                query,
                schedule_runs.c.serial,
                lambda row: ScheduleRun.model_validate_json(row.record),
            )


def lock_schedule(connection: Connection, model: str) -> None:
    """Whatever changes a model's schedule or its runs takes this lock first."""
    lock(connection, f"schedule {model}")


def find_schedule(connection: Connection, model: str) -> Row[*tuple[Any, ...]] | None:
    return connection.execute(select(schedules, DUE_AT).where(schedules.c.model == model)).first()


def _require(connection: Connection, model: str) -> Row[*tuple[Any, ...]]:
    read_state(connection, model).require_exists()
    if (row := find_schedule(connection, model)) is None:
        detail = (
            f"The model {quoted(model)} has no schedule. PUT /models/{model}/schedule sets one."
        )
        raise NotFound("schedule_not_found", detail)
    return row


def _describe(connection: Connection, model: str) -> Schedule:
    row = _require(connection, model)
    runs = select(schedule_runs.c.record).filter_by(model=model)
    last = connection.scalar(runs.order_by(schedule_runs.c.serial.desc()).limit(1))
    return Schedule(
        **{"timezone": "UTC"} | json.loads(row.request),
        model=model,
        actor=row.actor,
        updated_at=row.updated_at,
        next_run_at=row.due_at,
        last_run=ScheduleRun.model_validate_json(last) if last else None,
        alerts=read_schedule_alerts(connection, model),
    )


def _first_due(
    connection: Connection, request: ScheduleRequest, old: Row[*tuple[Any, ...]] | None
) -> float | None:
    """A change to the steps alone leaves due whatever was due."""
    earlier, cron = old and ScheduleRequest.model_validate_json(old.request), request.times
    if old and earlier and (earlier.times, earlier.start) == (cron, request.start):
        due: float | None = old.due
        return due
    now = connection.scalars(select(Now())).one()
    if request.start is None:
        return cron.after(now)
    due = cron.after(max(cron.start_of(request.start) - 1, (old and old.last_due_at) or 0))
    if due is not None and cron.first_to_run(due, now) != due:
        detail = (
            f"More than {MAX_MISSED} runs have been due since {request.start}, and no more "
            "than that are caught up on. Give a later `start`."
        )
        raise Invalid.at(["start"], "invalid_request", detail)
    return due
