"""The job that each step of a run is, and what that job's end means for the run."""

import json
from datetime import UTC, date, datetime, time

from app.core.errors import validate_json
from app.jobs.job import Failure, FileResult, JobResult, JobSpec
from app.registry.models import ModelState
from app.registry.versions import Version
from app.tables.request_data import ExternalData, dataset_ids, external_data
from app.tasks.schedule.schemas import (
    OutcomesStep,
    RetrainStep,
    ScoreStep,
    Step,
    StepName,
    StepResult,
    StepState,
)
from app.tasks.specs import (
    NO_ROWS,
    SUSPECT_DATA,
    UNCHANGED_DATA,
    FileScoring,
    OutcomesJob,
    ScoreJob,
    TrainJob,
)
from app.training.request import TrainingRequest

AWAITS_APPROVAL = "awaits_approval"

_STATES: dict[str, StepState] = {
    **dict.fromkeys([NO_ROWS, "empty_file", "empty_log", UNCHANGED_DATA], "skipped"),
    SUSPECT_DATA: "held",
}
_VERSION_FIELDS = {"model", "version", "parent", "algorithm", "rows", "promotion", "warnings"}
"""A whole version may take megabytes."""


def job_for(step: Step, state: ModelState, as_of: date) -> JobSpec:
    if isinstance(step, RetrainStep):
        return _retraining(step, state.name, as_of)
    if isinstance(step, OutcomesStep):
        form = step.model_copy(update={"data": dated(step.data, as_of)})
        return OutcomesJob(model=state.name, form=form)
    return scoring(step, state, as_of)


def dated(data: ExternalData, as_of: date) -> ExternalData:
    return data.model_copy(update={"as_of": as_of})


def scoring(step: ScoreStep, state: ModelState, as_of: date) -> ScoreJob:
    selector = None if step.version is None else str(step.version)
    fields = {name: getattr(step, name) for name in FileScoring.model_fields}
    fields |= {"data": dated(step.data, as_of), "time": datetime.combine(as_of, time(), UTC)}
    return ScoreJob(
        model=state.name,
        version=state.resolve(selector),
        selector=selector,
        form=FileScoring(**fields),
        is_scheduled=True,
    )


def parent_of(step: RetrainStep) -> int | str:
    return step.like if "like" in step.model_fields_set else step.promote.alias


def _retraining(step: RetrainStep, model: str, as_of: date) -> TrainJob:
    fields = step.model_dump(mode="json", exclude_unset=True)
    fields |= {"like": parent_of(step), "promote": step.promote.model_dump(mode="json")}
    if source := external_data(step.data):
        del fields["data"]
        data = dated(source, as_of)
        return TrainJob(model=model, form=json.dumps(fields), data=data, is_scheduled=True)
    validate_json(TrainingRequest, (request := json.dumps(fields)).encode())
    return TrainJob(model=model, request=request, is_scheduled=True).reading(dataset_ids(step.data))


def after_failure(failure: Failure, job: str | None) -> StepResult:
    state = _STATES.get(failure.code, "failed")
    checks = {"checks": [fault.message for fault in failure.errors]} if state == "held" else None
    return StepResult(state=state, reason=failure.detail, code=failure.code, job=job, answer=checks)


def after_success(name: StepName, result: JobResult, job: str) -> StepResult:
    if isinstance(result, FileResult):
        answer = result.summary.model_dump(mode="json") if result.summary else None
        return StepResult(state="succeeded", job=job, answer=answer)
    if name != "retrain":
        return StepResult(state="succeeded", job=job, answer=json.loads(result.text))
    version = Version.model_validate_json(result.text)
    assert version.promotion is not None
    code = _why_held(version)
    return StepResult(
        state="held" if code else "succeeded",
        reason=version.promotion.reason,
        code=code,
        job=job,
        answer=version.model_dump(mode="json", include=_VERSION_FIELDS),
    )


def _why_held(version: Version) -> str | None:
    """A version that is merely no better is the usual result, and needs nobody's attention."""
    assert version.promotion is not None
    if version.promotion.moved:
        return None
    if version.promotion.checks and not (version.request or {})["promote"]["accept_data"]:
        return SUSPECT_DATA
    if version.promotion.awaits_approval:
        return AWAITS_APPROVAL
    return "breaks_requests" if version.promotion.breaks else None
