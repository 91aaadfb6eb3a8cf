"""The `evaluate` job: measures a version on new rows. `compare` reads its data the same way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Value
from app.evaluation.evaluate import evaluate
from app.evaluation.schemas import Evaluation, EvaluationRequest
from app.jobs.job import JsonResult
from app.jobs.leases import Commit
from app.monitoring.current import check_selection
from app.pipeline.sampling import Sampling
from app.pipeline.schema import Schema
from app.registry.artifact import Artifact
from app.tables.inline import LABELS
from app.tables.reader import TableReader
from app.tables.table import Column, LogSource, Table
from app.tasks.compared_versions import find_seen_rows
from app.tasks.context import TaskContext
from app.tasks.measured_rows import open_rows, read_request
from app.tasks.runners import runner_for
from app.tasks.sampling_checks import warn_if_sampled
from app.tasks.specs import EvaluateJob, FileEvaluation
from app.training.data.columns import target_column
from app.training.progress import ProgressTracker


def evaluate_version(spec: EvaluateJob, context: TaskContext) -> Commit:
    request = read_request(spec, context, EvaluationRequest, FileEvaluation)
    _, artifact = load_version(spec.model, spec.version, context)
    pipeline, schemas = artifact.pipeline, [artifact.pipeline.schema]
    rule = pipeline.rule_with(request.threshold)
    with open_rows(spec, context, request, schemas) as (table, warnings):
        if (target := find_target(table, request.target, schemas)) is None:
            detail = "The data has no labels. Name their column as `target`, or send `data.labels`."
            raise Invalid.at(["target"], "invalid_labels", detail)
        seen = find_seen_rows(artifact, table)
        passes, sampling = (
            1 + bool(request.segments),
            Sampling.of(request.sampling, pipeline.classes),
        )
        with open_reader(table, passes, context, request.weights, sampling) as reader:
            measured = evaluate(
                pipeline, rule, reader, target, request.label_map, request.segments, seen
            )
    measured.warnings.extend([*warnings, *check_outcomes(spec.model, table, context)])
    if sampling is None:
        measured.warnings.extend(warn_if_sampled(artifact.report, measured.metrics))
    if (asked := table.sources.log) and (data := artifact.report.data) and data.log:
        measured.warnings.extend(_log_overlap(asked, data.log, spec, context))
    return json_commit(
        Evaluation(
            model=spec.model,
            version=spec.version,
            classes=list(pipeline.classes),
            **measured._asdict(),
        )
    )


def _log_overlap(
    asked: LogSource, trained: LogSource, spec: EvaluateJob, context: TaskContext
) -> Iterator[Notice]:
    """Warn if the logged rows being measured may be those that the version was trained on."""
    created = context.backend.registry.versions.get(spec.model, str(spec.version)).created_at
    end = min(filter(None, [created, trained.until, asked.until]))
    if not (asked.rows and trained.rows) or any(
        x.since and x.since >= end for x in (asked, trained)
    ):
        return
    if asked.version and (
        asked.version >= spec.version or trained.version not in (None, asked.version)
    ):
        return
    message = (
        f"Version {spec.version} was trained on the log, so these figures may flatter it. For the "
        f'rows that it served itself, select `"log": {{"version": {spec.version}}}`.'
    )
    yield Notice(code="trained_on_log", message=message)


def check_outcomes(model: str, table: Table, context: TaskContext) -> list[Notice]:
    """Whether the table's logged rows that have an outcome are unlike those that have none."""
    if table.sources.log is None:
        return []
    state = context.backend.registry.models.state(model)
    finding = check_selection(context.backend.log, state, table.sources.log)
    return [finding] if finding else []


def load_version(model: str, selector: int | str, context: TaskContext) -> tuple[int, Artifact]:
    registry = context.backend.registry
    stored = registry.versions.locate(model, str(selector))
    return stored.version, registry.artifacts.load(stored)


@contextmanager
def open_reader(
    table: Table,
    passes: int,
    context: TaskContext,
    weights: str | None = None,
    sampling: Sampling | None = None,
) -> Iterator[TableReader]:
    tracker = ProgressTracker(context.progress)
    tracker.begin("scoring", 1, passes * len(table.partitions))
    with runner_for(table, context.backend.settings) as runner:
        yield TableReader(table, runner, tracker.tick, weights, sampling=sampling)


def find_target(table: Table, asked: str | None, schemas: Sequence[Schema]) -> Column | None:
    if asked is not None:
        return target_column(table, asked)
    present = {column.name.casefold() for column in table.columns}
    known = [LABELS, *(schema.target for schema in schemas)]
    return next((target_column(table, n) for n in known if n and n.casefold() in present), None)


def json_commit(answer: Value) -> Commit:
    return lambda _: JsonResult(text=answer.model_dump_json())
