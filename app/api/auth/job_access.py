"""Access to jobs, by the caller's role for each job's model.

With `predict` it sees only its own, and with a higher role all. A job that makes a dataset has no
model, so a role for some models sees only its own of those.
"""

from sqlalchemy import ColumnElement, false, select

from app.api.auth.keys import Caller
from app.api.services import Services
from app.config.roles import Role
from app.jobs.job import Job, JobState
from app.jobs.queue import job_not_found
from app.registry.models import matches_any
from app.serving.redaction import redact_summary
from app.storage.pagination import Page, Paging
from app.storage.schema import jobs
from app.tasks.specs import ScoreJob


def require_job_role(role: Role, kind: str, dataset: str | None) -> None:
    """Every job but scoring an upload reads or adds stored data, so it needs the train role."""
    if kind != ScoreJob.kind or dataset is not None:
        role.require(Role.TRAIN, "Any job but the scoring of an uploaded file")


def get_visible_job(services: Services, caller: Caller, job_id: str) -> Job:
    if caller.roles.everywhere < Role.TRAIN:
        with services.database.read() as connection:
            columns = (jobs.c.kind, jobs.c.dataset, jobs.c.model, _is_visible(caller))
            query = select(*columns).where(jobs.c.id == job_id)
            for kind, dataset, model, is_visible in connection.execute(query):
                if not is_visible:
                    if role := _role_for(caller, model):
                        require_job_role(role, kind, dataset)
                    raise job_not_found(job_id)
    return as_seen_by(caller, services.queue.get(job_id))


def as_seen_by(caller: Caller, job: Job) -> Job:
    if _role_for(caller, job.model) >= Role.TRAIN or job.summary is None:
        return job
    return job.model_copy(update={"summary": redact_summary(job.summary)})


def require_own_job(caller: Caller, job: Job) -> None:
    if job.actor is None or job.actor != caller.actor:
        _role_for(caller, job.model).require(Role.ADMIN, "Deleting another key's job")


def list_visible_jobs(
    services: Services, caller: Caller, paging: Paging, state: JobState | None, model: str | None
) -> Page[Job]:
    if caller.roles.everywhere >= Role.TRAIN:
        return services.queue.page(paging, state, model)
    page = services.queue.page(paging, state, model, _is_visible(caller))
    return Page(items=[as_seen_by(caller, job) for job in page.items], next=page.next)


def _role_for(caller: Caller, model: str | None) -> Role:
    return caller.roles.for_model(model) if model else caller.roles.everywhere


def _is_visible(caller: Caller) -> ColumnElement[bool]:
    """For a caller who lacks `train` for some models."""
    trains, predicts = (
        matches_any(jobs.c.model, caller.roles.patterns(role))
        for role in (Role.TRAIN, Role.PREDICT)
    )
    scores_upload = (jobs.c.kind == ScoreJob.kind) & jobs.c.dataset.is_(None) & predicts
    makes_dataset = jobs.c.model.is_(None) if caller.roles.highest >= Role.TRAIN else false()
    return trains | ((jobs.c.actor == caller.actor) & (scores_upload | makes_dataset))
