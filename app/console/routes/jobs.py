"""Long work: its progress, and then what came of it."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from app.api.callers import caller_of
from app.api.job_access import visible_page
from app.api.long_work import JobView
from app.api.parameters import NewestFirst
from app.api.routes.jobs import Visible
from app.api.services import Service
from app.console.pages import CONSOLE, page
from app.jobs.job import Document
from app.tasks.orders import Compare
from app.training.assessment import Comparison, Evaluation

router = APIRouter(prefix=f"{CONSOLE}/jobs")


@router.get("")
def show_jobs(request: Request, services: Service, window: NewestFirst) -> Response:
    jobs = visible_page(services, caller_of(request.scope).role, window, None, None)
    return page(request, "jobs", jobs=list(map(JobView.of, jobs.items)), next=jobs.next)


@router.get("/{id}")
def show_job(job: Visible, request: Request, services: Service) -> Response:
    result = services.queue.result(job) if job.state == "succeeded" else None
    if not isinstance(result, Document):
        return page(request, "job", job=JobView.of(job), file=result)
    if result.created:
        services.predictors.refresh()
        path = "?version=".join(result.created.rsplit("/versions/", 1))
        return RedirectResponse(request.scope.get("root_path", "") + CONSOLE + path, 303)
    if job.kind == Compare.kind:
        comparison = Comparison.model_validate_json(result.text)
        state = services.registry.models.state(comparison.model)
        return page(request, "comparison", comparison=comparison, model=state.describe())
    return _evaluation(request, Evaluation.model_validate_json(result.text))


def _evaluation(request: Request, evaluation: Evaluation) -> Response:
    from app.console.charts import drift, gallery

    charts = [*gallery.performance(evaluation.metrics), drift.drift(evaluation.drift)]
    return page(request, "evaluation", evaluation=evaluation, charts=charts)
