"""Training a version."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.errors import validate_json
from app.jobs.leases import Commit
from app.registry.artifact import Artifact
from app.tables.table import Table
from app.tasks.context import TaskContext
from app.tasks.runners import runner_for
from app.tasks.specs import FileTraining, TrainJob
from app.tasks.tables import store_partitions, temporary_table, training_table
from app.training.request import TrainingRequest, TrainingSpec
from app.training.train import train

READING = 0.2
"""The share of the job's progress that goes to reading an uploaded file."""


def train_version(spec: TrainJob, context: TaskContext) -> Commit:
    if spec.form is None:
        return context.publish(spec.model, _fit_artifact(*_read_request(context), context, 0))
    form = FileTraining.model_validate_json(spec.form)
    with _read_upload(form, context) as table:
        artifact = _fit_artifact(table, form, context, READING)
    return context.publish(spec.model, artifact)


def _fit_artifact(table: Table, spec: TrainingSpec, context: TaskContext, start: float) -> Artifact:
    def progress(done: float, stage: str) -> None:
        context.progress(start + (1 - start) * done, stage)

    settings = context.backend.settings
    with runner_for(table, settings) as runner:
        pipeline, report = train(table, spec, settings, progress, runner)
    used = {None, report.target, *(feature.name for feature in report.features if feature.used)}
    warnings = [warning for warning in table.warnings if warning.feature in used]
    return Artifact(pipeline, report.model_copy(update={"warnings": warnings + report.warnings}))


def _read_request(context: TaskContext) -> tuple[Table, TrainingSpec]:
    """The spec leaves the parsed rows behind, so that their memory is free for the fit."""
    context.progress(0, "reading")
    with context.open_input() as file:
        request = validate_json(TrainingRequest, file.read())
    table = training_table(request.data, request, context.backend)
    fields = {name: getattr(request, name) for name in TrainingSpec.model_fields}
    spec = TrainingSpec.model_construct(request.model_fields_set - {"data"}, **fields)
    return table, spec


@contextmanager
def _read_upload(form: FileTraining, context: TaskContext) -> Iterator[Table]:
    backend, progress = context.backend, context.stage("reading", 0, READING)
    with context.open_input() as file:
        profile, parts = store_partitions(
            {"file": file}, form, backend, progress, _column_filter(form)
        )
    with temporary_table(profile, parts, backend) as table:
        yield table


def _column_filter(form: FileTraining) -> Callable[[str], bool]:
    """Whether training reads a column. No fault in any other is a reason to refuse the file."""
    keys = {form.validation.group_by, form.validation.order_by} if form.validation else set()
    target, chosen, left_out = (
        form.target.strip().casefold(),
        set(form.features or ()),
        form.exclude,
    )

    def needed(name: str) -> bool:
        is_feature = (name in chosen or not chosen) and name not in left_out
        return is_feature or name in (*keys, form.weights) or name.casefold() == target

    return needed
