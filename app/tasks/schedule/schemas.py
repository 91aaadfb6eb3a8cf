"""A schedule as it is written and shown, and the record of a run."""

from datetime import date, datetime
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from app.core.notices import Notice
from app.core.values import Day, Input, Value
from app.evaluation.schemas import VersionSelector
from app.evaluation.verdict import Gate
from app.monitoring.log.schemas import FileOutcomes
from app.registry.models import PRODUCTION
from app.tables.request_data import Data, ExternalData, InlineData
from app.tasks.schedule.cron import Cron, find_zone
from app.tasks.specs import FileScoring, FileTraining

StepName = Literal["outcomes", "retrain", "score"]
STEPS: tuple[StepName, ...] = ("outcomes", "retrain", "score")
StepState = Literal["succeeded", "skipped", "held", "failed"]


class OutcomesStep(FileOutcomes):
    """Join true labels to the logged rows, as `outcomes` does."""

    data: ExternalData


class RetrainStep(FileTraining):
    """Train a version, as `train` does, and put it through a gate."""

    like: VersionSelector = PRODUCTION
    """The version whose request supplies the fields not given. Default: the gate's alias."""
    promote: Gate = Gate()
    data: Data
    """A query, a location, datasets or the log."""

    @field_validator("data")
    @classmethod
    def _can_change(cls, data: Data) -> Data:
        if isinstance(data, InlineData):
            raise ValueError("Give a query, a location, datasets or the log, and not rows")
        return data


class ScoreStep(FileScoring):
    """Score rows, as `predict/file` does. Without a time of their own, they get the run's date."""

    data: ExternalData
    version: VersionSelector | None = None
    """Default: the version that serves once `retrain` is done."""

    @model_validator(mode="after")
    def _has_only_its_data(self) -> Self:
        for name in sorted(self.model_fields_set & {"dataset", "time", "types"}):
            raise ValueError(f"`{name}` cannot apply to a schedule's `score`")
        return self


Step = OutcomesStep | RetrainStep | ScoreStep


class ScheduleRequest(Input):
    """When to run, and what. The steps run in the order `outcomes`, `retrain`, `score`."""

    cron: str = Field(max_length=200, examples=["0 6 1 * *"])
    """Minute, hour, day of the month, month and day of the week."""
    timezone: str = Field(default="UTC", max_length=100)
    """An IANA name, such as `Europe/Berlin`."""
    start: Day | None = None
    """The first date on which a run is due. A past one is caught up on. Default: from now on."""
    outcomes: OutcomesStep | None = None
    retrain: RetrainStep | None = None
    score: ScoreStep | None = None

    @property
    def times(self) -> Cron:
        return Cron(self.cron, find_zone(self.timezone))

    @property
    def steps(self) -> dict[StepName, Step]:
        return {name: step for name in STEPS if (step := getattr(self, name)) is not None}

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        Cron(cron, find_zone("UTC")).check()
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        find_zone(name)
        return name

    @model_validator(mode="after")
    def _has_steps(self) -> Self:
        if not self.steps:
            raise ValueError("give at least one of `outcomes`, `retrain` and `score`")
        if any(getattr(step.data, "as_of", None) for step in self.steps.values()):
            raise ValueError("each run supplies `as_of`, so leave it out of `data`")
        return self


class RunRequest(Input):
    as_of: Day | None = None
    """The date that `:as_of` stands for. Default: today, in the schedule's time zone."""


class StepResult(Value):
    state: StepState
    reason: str | None = None
    """In sentences: why it was skipped or held or failed, or what the gate decided."""
    code: str | None = None
    """Identifies why it was skipped or held or failed, as an error's code does."""
    job: str | None = None
    answer: dict[str, Any] | None = None
    """The receipt of `outcomes`, the main fields of the new version, or the scores' summary."""


class ScheduleRun(Value):
    """One run of a schedule. A step is null if the schedule lacks it, or it has not ended."""

    job: str
    model: str
    as_of: date
    due_at: datetime | None
    """Null for a run that someone asked for."""
    actor: str | None
    """Who had set the schedule. The steps act in that name."""
    requested_by: str | None
    state: Literal["running", "cancelled"] | StepState
    """Once it has ended: `failed` or `held` if any step was, and `skipped` if all were."""
    started_at: datetime
    finished_at: datetime | None = None
    outcomes: StepResult | None = None
    retrain: StepResult | None = None
    score: StepResult | None = None
    warnings: list[Notice] = []


class Schedule(Value):
    """A model's schedule, with its steps as they were given."""

    model: str
    cron: str
    timezone: str
    start: date | None = None
    outcomes: dict[str, JsonValue] | None = None
    retrain: dict[str, JsonValue] | None = None
    score: dict[str, JsonValue] | None = None
    actor: str | None
    """Who set it."""
    updated_at: datetime
    next_run_at: datetime | None
    """In the past while missed runs are caught up on."""
    last_run: ScheduleRun | None
    alerts: list[Notice]
    warnings: list[Notice] = []
    """What the request that set it found or changed."""
