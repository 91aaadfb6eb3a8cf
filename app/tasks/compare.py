"""The `compare` job: what breaks and what changes between two versions, and which is better."""

from contextlib import ExitStack
from dataclasses import replace

from sqlalchemy import Connection

from app.core.errors import Invalid
from app.core.notices import Notice
from app.evaluation.changes import changed_predictions
from app.evaluation.comparison import PASSES, Criterion, compare_predictions
from app.evaluation.compatibility import breaking_changes, decision_changes
from app.evaluation.evaluate import evaluate
from app.evaluation.schemas import Comparison, ComparisonRequest
from app.evaluation.verdict import ComparisonResult
from app.jobs.job import JsonResult
from app.jobs.leases import Commit
from app.registry.promotion import carry_out
from app.tasks.context import TaskContext
from app.tasks.evaluate import find_target, json_commit, load_version, open_reader
from app.tasks.gate import prepare_promotion, prepare_version
from app.tasks.measured_rows import open_rows, read_request
from app.tasks.specs import CompareJob, FileComparison
from app.tasks.tables import UPLOAD

_SETTINGS = [["metric"], ["group_by"], ["order_by"], ["weights"]]
"""A fault in one of these fields is the request's own, whatever breaks between the versions."""


def compare_versions(spec: CompareJob, context: TaskContext) -> Commit:
    with ExitStack() as stack:
        return _compare(spec, context, stack)


def _compare(spec: CompareJob, context: TaskContext, stack: ExitStack) -> Commit:
    request = read_request(spec, context, ComparisonRequest, FileComparison)
    (first, old), (second, new) = (
        load_version(spec.model, each, context) for each in request.versions
    )
    pipelines = old.pipeline, new.pipeline
    breaks = breaking_changes(*pipelines)
    metrics, changed = [old.report.metrics, new.report.metrics], None
    result = ComparisonResult(None, None, "A verdict needs `data` with labels.")
    sources, warnings = None, list[Notice]()
    if request.data is not None or spec.form is not None:
        schemas = [pipeline.schema for pipeline in pipelines]
        table, warnings = stack.enter_context(open_rows(spec, context, request, schemas))
        stored = [dataset for dataset in table.sources.datasets if dataset.id != UPLOAD]
        sources = table.sources.model_copy(update={"datasets": stored})
        target = find_target(table, request.target, schemas)
        passes = 1 if target is None else 3 + PASSES
        try:
            with open_reader(table, passes, context, request.weights) as reader:
                changed = changed_predictions(*pipelines, replace(reader, weights=None))
                if target is not None:
                    metrics = [
                        evaluate(each, each.rule, reader, target, request.label_map)[0]
                        for each in pipelines
                    ]
                    result = compare_predictions(
                        prepare_version(f"version {first}", old, table),
                        prepare_version(f"version {second}", new, table),
                        reader,
                        target,
                        request.label_map,
                        _criterion(request),
                    )
        except Invalid as error:
            if not breaks or any(fault.loc in _SETTINGS for fault in error.errors):
                raise
            message = f"The data does not suit both versions. {error.detail}"
            warning = Notice(code="data_unsuitable", message=message)
            result = ComparisonResult("inconclusive" if target else None, None, message, [warning])
    comparison = Comparison(
        model=spec.model,
        versions=[first, second],
        breaks=breaks,
        data=sources,
        changes=changed,
        metrics=metrics,
        difference=result.difference,
        verdict=result.verdict,
        warnings=[*result.warnings, *decision_changes(*pipelines), *warnings],
    )
    if request.promote is None:
        return json_commit(comparison)
    pending = prepare_promotion(request.promote, first, old, new, result)
    actor = context.lease.actor

    def commit(connection: Connection) -> JsonResult:
        promotion = pending.decide(connection, spec.model, actor, second)
        carry_out(connection, spec.model, promotion, second, actor)
        answer = comparison.model_copy(update={"promotion": promotion})
        return JsonResult(text=answer.model_dump_json())

    return commit


def _criterion(request: ComparisonRequest) -> Criterion:
    """The gate may name the metric and the margin too, as it does in a training request."""
    metric, margin = request.metric, request.margin
    if gate := request.promote:
        metric, margin = metric or gate.metric, gate.margin if margin is None else margin
    return Criterion(metric, margin, request.group_by, request.order_by)
