"""Starting the runs that are due, and moving each run from one step to the next.

A run is a job that no worker claims. It only queues its steps' jobs, one after another, so it holds
no job slot, and each step has its own deadline, memory and attempts. Every server and worker calls
`advance`. Each move is one transaction under the schedule's lock, so it is made exactly once,
whichever process makes it and whichever is killed.
"""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, insert, select, union, update

from app.core.errors import ClassifydError, Conflict, Unavailable
from app.core.notices import Notice
from app.jobs.job import RUN_KIND, UNFINISHED, Failure, JsonResult
from app.jobs.queue import RESULT, cancel_jobs, enqueue, finish
from app.monitoring.schedule_alerts import StepAlert, change_step_alerts
from app.monitoring.webhooks import Webhooks
from app.registry.models import read_state
from app.storage.database import Now
from app.storage.schema import jobs, schedule_runs, schedules
from app.tasks.backend import Backend
from app.tasks.schedule import steps
from app.tasks.schedule.alerts import update_alert
from app.tasks.schedule.cron import MAX_MISSED
from app.tasks.schedule.schemas import ScheduleRequest, ScheduleRun, Step, StepName, StepResult
from app.tasks.schedule.store import MISSED, find_schedule, lock_schedule
from app.tasks.specs import RunJob

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
KEPT_RUNS = 1_000

AnyRow = Row[*tuple[Any, ...]]

_IS_WAITING = (jobs.c.kind == RUN_KIND) & (jobs.c.state == "queued")
_IS_OPEN = schedule_runs.c.request.is_not(None)
_IS_BUSY = exists().where(jobs.c.id == schedule_runs.c.step_job, jobs.c.state.in_(UNFINISHED))
_READY = union(
    select(schedules.c.model).where(schedules.c.due_at <= Now()),
    select(jobs.c.model).where(_IS_WAITING),
    select(schedule_runs.c.model).where(_IS_OPEN),
)
_BUSY = select(schedule_runs.c.model).where(_IS_OPEN, _IS_BUSY)


class Scheduler:
    """`on_queued` is called once a step's job is in the queue."""

    def __init__(self, backend: Backend, on_queued: Callable[[], None]) -> None:
        self._database, self._blobs, self._on_queued = backend.database, backend.blobs, on_queued
        self._webhooks = Webhooks(backend.database, backend.settings.webhook_prefixes)

    def advance(self) -> None:
        with self._database.read() as connection:
            ready = set(connection.scalars(_READY))
            ready -= set(connection.scalars(_BUSY) if ready else ())
        for model in sorted(ready):
            try:
                with self._database.write() as connection:
                    lock_schedule(connection, model)
                    self._advance(connection, model)
            except Unavailable:
                raise
            except Exception:  # One model's fault must not stop the others' schedules.
                log.exception("The schedule of %r failed, and will be tried again.", model)
            self._on_queued()

    def _advance(self, connection: Connection, model: str) -> None:
        """A model has one open run at a time, so its runs never overlap."""
        query = select(schedule_runs, _IS_BUSY.label("is_busy")).where(_IS_OPEN)
        query = query.where(schedule_runs.c.model == model)
        row = connection.execute(query).first()
        if row is None and self._start(connection, model):
            row = connection.execute(query).first()
        if row is not None and not row.is_busy:
            self._take_step(connection, row)

    def _start(self, connection: Connection, model: str) -> bool:
        """Open the run that someone asked for first, or else the one that is due."""
        waiting = _IS_WAITING & (jobs.c.model == model)
        if (schedule := find_schedule(connection, model)) is None:
            cancel_jobs(connection, self._blobs, waiting)
            return False
        oldest = select(jobs).where(waiting).order_by(jobs.c.serial).limit(1).with_for_update()
        warnings = []
        if (job := connection.execute(oldest).first()) is None:
            warnings = self._queue_due(connection, schedule)
            if (job := connection.execute(oldest).first()) is None:
                return False
        spec = RunJob.model_validate_json(job.arguments)
        run = ScheduleRun(
            job=job.id,
            model=model,
            as_of=spec.as_of,
            due_at=spec.due_at,
            actor=schedule.actor,
            requested_by=None if spec.due_at else job.actor,
            state="running",
            started_at=datetime.now(UTC),
            warnings=warnings,
        )
        started = update(jobs).values(state="running", attempt=1, started_at=Now())
        connection.execute(started.filter_by(id=job.id))
        record = {"request": schedule.request, "record": run.model_dump_json()}
        connection.execute(insert(schedule_runs).values(model=model, **record))
        return True

    def _queue_due(self, connection: Connection, schedule: AnyRow) -> list[Notice]:
        now = connection.scalars(select(Now())).one()
        if schedule.due is None or schedule.due > now:
            return []
        cron, alert = ScheduleRequest.model_validate_json(schedule.request).times, None
        if (due := cron.first_to_run(schedule.due, now)) != schedule.due:
            message = (
                f"More than {MAX_MISSED} runs were overdue, so those due from "
                f"{cron.date_of(schedule.due)} until the one of {cron.date_of(due)} were left out. "
                "Run any that matter by hand, with `as_of`."
            )
            alert = StepAlert(cause=MISSED, message=message)
        if alert or (cron.after(due) or now) >= now:  # It stays on until the rest are caught up on.
            change_step_alerts(connection, self._webhooks, schedule.model, {MISSED: alert})
        moved = update(schedules).values(due_at=cron.after(due), last_due_at=due)
        connection.execute(moved.filter_by(model=schedule.model))
        due_at = datetime.fromtimestamp(due, UTC)
        spec = RunJob(model=schedule.model, as_of=cron.date_of(due), due_at=due_at)
        enqueue(connection, spec, actor=schedule.actor)
        return [Notice(code="runs_missed", message=alert.message)] if alert else []

    def _take_step(self, connection: Connection, row: AnyRow) -> None:
        """Record the step that has ended. Then queue the next one, or end the run."""
        run = ScheduleRun.model_validate_json(row.record)
        own = select(jobs.c.state).filter_by(id=run.job).with_for_update()
        is_cancelled = connection.scalar(own) != "running"
        every = ScheduleRequest.model_validate_json(row.request).steps
        left, step_job = [name for name in every if getattr(run, name) is None], None
        if row.step_job is not None:
            result = _read_result(connection, left[0], row.step_job)
            if not (is_cancelled and result.state == "failed"):
                run = self._record(connection, run, left.pop(0), result)
        while left and step_job is None and not is_cancelled:
            try:
                step_job = _queue_step(connection, run, every[left[0]])
            except ClassifydError as error:
                result = steps.after_failure(Failure.of(error), None)
                run = self._record(connection, run, left.pop(0), result)
        if step_job is None:
            run = self._end(connection, run, is_cancelled)
        else:
            progress = {"stage": left[0], "progress": 1 - len(left) / len(every)}
            connection.execute(update(jobs).filter_by(id=run.job).values(progress))
        stored = update(schedule_runs).values(record=run.model_dump_json(), step_job=step_job)
        stored = stored.values(request=row.request if step_job else None)
        connection.execute(stored.filter_by(serial=row.serial))

    def _record(
        self, connection: Connection, run: ScheduleRun, name: StepName, result: StepResult
    ) -> ScheduleRun:
        if find_schedule(connection, run.model):
            update_alert(connection, self._webhooks, run, name, result)
        return run.model_copy(update={name: result})

    def _end(self, connection: Connection, run: ScheduleRun, is_cancelled: bool) -> ScheduleRun:
        states = {step.state for step in (run.outcomes, run.retrain, run.score) if step}
        worst = next((x for x in ("failed", "held", "succeeded") if x in states), "skipped")
        state = "cancelled" if is_cancelled else worst
        run = run.model_copy(update={"state": state, "finished_at": datetime.now(UTC)})
        if finish(connection, self._blobs, jobs.c.id == run.job, "succeeded"):
            result = JsonResult(text=run.model_dump_json()).model_dump_json()
            connection.execute(update(jobs).filter_by(id=run.job).values(progress=1, result=result))
        own = schedule_runs.c.model == run.model
        newest = select(schedule_runs.c.serial).where(own).order_by(schedule_runs.c.serial.desc())
        kept = KEPT_RUNS if read_state(connection, run.model).versions else 0
        is_old = schedule_runs.c.serial <= newest.offset(kept).limit(1).scalar_subquery()
        connection.execute(delete(schedule_runs).where(own, is_old))
        fields = {"model": run.model, "job": run.job, "as_of": str(run.as_of), "state": state}
        log.info("A run ended.", extra={"fields": fields})
        return run


def _queue_step(connection: Connection, run: ScheduleRun, step: Step) -> str:
    schedule = find_schedule(connection, run.model)
    assert schedule is not None, "Deleting a schedule, or its model, ends its runs."
    spec = steps.job_for(step, read_state(connection, run.model), run.as_of)
    arguments = connection.scalars(select(jobs.c.arguments).filter_by(id=run.job)).one()
    inherited = {
        "roles": schedule.roles,
        "needs_approval": schedule.needs_approval,
        "trace": RunJob.model_validate_json(arguments).trace,
    }
    spec = spec.model_copy(update=inherited)
    with connection.begin_nested():  # A job whose dataset is gone is refused after its insert.
        return enqueue(connection, spec, actor=run.actor, parent=run.job)[0].id


def _read_result(connection: Connection, name: StepName, job_id: str) -> StepResult:
    job = connection.execute(select(jobs.c.error, jobs.c.result).filter_by(id=job_id)).first()
    if job and job.result:
        return steps.after_success(name, RESULT.validate_json(job.result), job_id)
    if job and job.error:
        return steps.after_failure(Failure.model_validate_json(job.error), job_id)
    error = Conflict("job_cancelled", f"Its job {job_id} was cancelled or deleted.")
    return steps.after_failure(Failure.of(error), job_id)
