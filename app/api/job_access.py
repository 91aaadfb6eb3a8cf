"""Access to jobs: a caller may see the jobs that its role could have submitted."""

from sqlalchemy import select

from app.api.services import Services
from app.jobs.job import Job, State
from app.roles import Role
from app.storage.pages import Page, Window
from app.storage.schema import jobs
from app.tasks.orders import Score


def require_for_job(role: Role, kind: str, dataset: str | None) -> None:
    """Every job but scoring an upload reads or adds stored data, so it needs the train role."""
    if kind != Score.kind or dataset is not None:
        role.require(Role.TRAIN, "Any job but the scoring of an uploaded file")


def visible_job(services: Services, role: Role, job_id: str) -> Job:
    if role < Role.TRAIN:
        with services.database.read() as connection:
            query = select(jobs.c.kind, jobs.c.dataset).where(jobs.c.id == job_id)
            for kind, dataset in connection.execute(query):
                require_for_job(role, kind, dataset)
    return services.queue.get(job_id)


def visible_page(
    services: Services, role: Role, window: Window, state: State | None, model: str | None
) -> Page[Job]:
    if role >= Role.TRAIN:
        return services.queue.page(window, state, model)
    given = {name: value for name, value in (("state", state), ("model", model)) if value}
    query = select(jobs.c.serial, jobs.c.id).filter_by(kind=Score.kind, dataset=None, **given)
    with services.database.read() as connection:
        ids = window.page(connection, query, jobs.c.serial, lambda row: row.id)
    return Page(items=list(map(services.queue.get, ids.items)), next=ids.next)
