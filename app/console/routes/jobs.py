"""The pages of jobs: their progress and their results."""

import json

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from app.api.auth.job_access import list_visible_jobs
from app.api.auth.keys import caller_of
from app.api.dependencies import PageNewestFirst
from app.api.routes.jobs import JobDep
from app.api.services import ServicesDep
from app.api.submission import JobView
from app.console.pages import CONSOLE, page
from app.evaluation.schemas import Comparison, Evaluation
from app.jobs.job import FileResult
from app.monitoring.log.schemas import OutcomesReceipt
from app.monitoring.schemas import DriftReport
from app.tasks.specs import CompareJob, DriftJob, EvaluateJob, OutcomesJob, RunJob, ScoreJob

router = APIRouter(prefix=f"{CONSOLE}/jobs")


@router.get("")
def show_jobs(request: Request, services: ServicesDep, paging: PageNewestFirst) -> Response:
    jobs = list_visible_jobs(services, caller_of(request.scope), paging, None, None)
    return page(request, "jobs", jobs=list(map(JobView.of, jobs.items)), next=jobs.next)


@router.get("/{id}")
def show_job(job: JobDep, request: Request, services: ServicesDep) -> Response:
    if job.kind == RunJob.kind and job.state == "succeeded":
        return _redirect(request, f"/models/{job.model}/schedule")
    result = services.queue.result(job) if job.state == "succeeded" else None
    if result is None:
        return page(request, "job", job=JobView.of(job))
    if isinstance(result, FileResult) or job.kind == ScoreJob.kind:
        file = result if isinstance(result, FileResult) else None
        version = ScoreJob.model_validate_json(services.queue.arguments(job)).version
        return page(request, "scored", job=JobView.of(job), file=file, version=version)
    if result.created:
        services.predictors.refresh()
        # A retrained version opens beside the others, with its verdict.
        tab = "/versions" if json.loads(result.text).get("parent") else ""
        path = f"{tab}?version=".join(result.created.rsplit("/versions/", 1))
        return _redirect(request, path)
    if job.kind == CompareJob.kind:
        comparison = Comparison.model_validate_json(result.text)
        state = services.registry.models.state(comparison.model)
        return page(request, "comparison", comparison=comparison, model=state.describe())
    if job.kind == DriftJob.kind:
        return _drift(request, DriftReport.model_validate_json(result.text))
    if job.kind == EvaluateJob.kind:
        return _evaluation(request, Evaluation.model_validate_json(result.text))
    if job.kind == OutcomesJob.kind:
        receipt = OutcomesReceipt.model_validate_json(result.text)
        return page(request, "outcomes", model=job.model, receipt=receipt)
    return page(request, "job", job=JobView.of(job))


def _redirect(request: Request, path: str) -> Response:
    return RedirectResponse(request.scope.get("root_path", "") + CONSOLE + path, 303)


def _drift(request: Request, report: DriftReport) -> Response:
    from app.console.charts.distributions import distribution_charts

    return page(request, "drift", report=report, distributions=distribution_charts(report))


def _evaluation(request: Request, evaluation: Evaluation) -> Response:
    from app.console.charts import drift, gallery

    charts = [*gallery.performance_charts(evaluation.metrics), drift.drift(evaluation.drift)]
    return page(request, "evaluation", evaluation=evaluation, charts=charts)
