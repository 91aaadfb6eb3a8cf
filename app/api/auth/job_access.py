"""Access to jobs. A `predict` key sees only its own, and the other roles see all."""

from sqlalchemy import select

from app.api.auth.keys import Caller
from app.api.services import Services
from app.config.roles import Role
from app.jobs.job import Job, JobState
from app.jobs.queue import job_not_found
from app.serving.redaction import redact_summary
from app.storage.pagination import Page, Paging
from app.storage.schema import jobs
from app.tasks.specs import ScoreJob


def require_job_role(role: Role, kind: str, dataset: str | None) -> None:
    """Every job but scoring an upload reads or adds stored data, so it needs the train role."""
    if kind != ScoreJob.kind or dataset is not None:
        role.require(Role.TRAIN, "Any job but the scoring of an uploaded file")


def get_visible_job(services: Services, caller: Caller, job_id: str) -> Job:
    if caller.role < Role.TRAIN:
        with services.database.read() as connection:
            query = select(jobs.c.kind, jobs.c.dataset, jobs.c.actor).where(jobs.c.id == job_id)
            for kind, dataset, actor in connection.execute(query):
                require_job_role(caller.role, kind, dataset)
                if actor != caller.actor:
                    raise job_not_found(job_id)
    return as_seen_by(caller, services.queue.get(job_id))


def as_seen_by(caller: Caller, job: Job) -> Job:
    if caller.role >= Role.TRAIN or job.summary is None:
        return job
    return job.model_copy(update={"summary": redact_summary(job.summary)})


def require_own_job(caller: Caller, job: Job) -> None:
    if job.actor is None or job.actor != caller.actor:
        caller.role.require(Role.ADMIN, "Deleting another key's job")


def list_visible_jobs(
    services: Services, caller: Caller, paging: Paging, state: JobState | None, model: str | None
) -> Page[Job]:
    if caller.role >= Role.TRAIN:
        return services.queue.page(paging, state, model)
    given = {name: value for name, value in (("state", state), ("model", model)) if value}
    query = select(jobs.c.serial, jobs.c.id).filter_by(
        kind=ScoreJob.kind, dataset=None, actor=caller.actor, deleted_at=None, **given
    )
    with services.database.read() as connection:
        ids = paging.page(connection, query, jobs.c.serial, lambda row: row.id)
    items = [as_seen_by(caller, services.queue.get(job_id)) for job_id in ids.items]
    return Page(items=items, next=ids.next)
