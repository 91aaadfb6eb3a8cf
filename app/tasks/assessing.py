"""Evaluating a version on new rows, and comparing two versions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from app.errors import Invalid, validate_json
from app.jobs.job import Document
from app.jobs.leases import Commit
from app.notices import Notice
from app.pipeline.schema import Schema
from app.registry.artifact import Artifact
from app.tables.inline import LABELS
from app.tables.table import Column, Table
from app.tasks.context import Context
from app.tasks.orders import Compare, Evaluate
from app.tasks.placement import runner_for
from app.tasks.tables import scoring_table
from app.training.assessment import Comparison, ComparisonRequest, Evaluation, EvaluationRequest
from app.training.breaks import breaks
from app.training.comparison import changes
from app.training.evaluation import evaluate
from app.training.pieces import Pieces
from app.training.progress import Meter
from app.training.roles import target_column
from app.values import Value


def evaluate_version(order: Evaluate, context: Context) -> Commit:
    with context.open_input() as file:
        request = validate_json(EvaluationRequest, file.read())
    _, artifact = _load(order.model, order.version, context)
    pipeline, schemas = artifact.pipeline, [artifact.pipeline.schema]
    rule = pipeline.rule_with(request.threshold)
    table = scoring_table(request.data, request.target, schemas, context.backend)
    if (target := _labels(table, request.target, schemas)) is None:
        detail = "The data has no labels. Name their column as `target`, or send `data.labels`."
        raise Invalid.at(["target"], "invalid_labels", detail)
    with _pieces(table, 1, context) as pieces:
        metrics, drift, warnings = evaluate(pipeline, rule, pieces, target, request.label_map)
    return _answer(
        Evaluation(
            model=order.model,
            version=order.version,
            classes=list(pipeline.classes),
            metrics=metrics,
            drift=drift,
            warnings=warnings,
        )
    )


def compare_versions(order: Compare, context: Context) -> Commit:
    with context.open_input() as file:
        request = validate_json(ComparisonRequest, file.read())
    (first, old), (second, new) = (_load(order.model, each, context) for each in request.versions)
    pipelines = old.pipeline, new.pipeline
    metrics, changed, warnings = [old.report.metrics, new.report.metrics], None, []
    if request.data is not None:
        schemas = [pipeline.schema for pipeline in pipelines]
        table = scoring_table(request.data, request.target, schemas, context.backend)
        target = _labels(table, request.target, schemas)
        try:
            with _pieces(table, 1 if target is None else 3, context) as pieces:
                changed = changes(*pipelines, pieces)
                if target is not None:
                    metrics = [
                        evaluate(each, each.rule, pieces, target, request.label_map)[0]
                        for each in pipelines
                    ]
        except Invalid as error:
            if not breaks(*pipelines):
                raise
            message = f"The data does not suit both versions. {error.detail}"
            warnings.append(Notice(code="data_unsuitable", message=message))
    return _answer(
        Comparison(
            model=order.model,
            versions=[first, second],
            breaks=breaks(*pipelines),
            changes=changed,
            metrics=metrics,
            warnings=warnings,
        )
    )


def _load(model: str, selector: int | str, context: Context) -> tuple[int, Artifact]:
    registry = context.backend.registry
    stored = registry.versions.locate(model, str(selector))
    return stored.version, registry.artifacts.load(stored)


@contextmanager
def _pieces(table: Table, passes: int, context: Context) -> Iterator[Pieces]:
    meter = Meter(context.progress)
    meter.begin("scoring", 1, passes * len(table.partitions))
    with runner_for(table, context.backend.settings) as runner:
        yield Pieces(table, runner, meter.tick)


def _labels(table: Table, asked: str | None, schemas: Sequence[Schema]) -> Column | None:
    if asked is not None:
        return target_column(table, asked)
    present = {column.name.casefold() for column in table.columns}
    known = [LABELS, *(schema.target for schema in schemas)]
    return next((target_column(table, n) for n in known if n and n.casefold() in present), None)


def _answer(answer: Value) -> Commit:
    return lambda _: Document(text=answer.model_dump_json())
