"""The `compare` job: what breaks and what changes between two versions, and which is better."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from app.core.errors import Invalid
from app.core.notices import Notice
from app.evaluation.changes import changed_predictions
from app.evaluation.comparison import PASSES, Comparer
from app.evaluation.compatibility import breaking_changes, decision_changes
from app.evaluation.evaluate import evaluate
from app.evaluation.periods import split_rows
from app.evaluation.schemas import Comparison, ComparisonRequest
from app.evaluation.soundness import check_sources
from app.evaluation.verdict import ComparisonResult, Gate
from app.jobs.job import JsonResult
from app.jobs.leases import Commit
from app.pipeline.sampling import Sampling
from app.registry.artifact import Artifact
from app.registry.promotion import carry_out
from app.tables.reader import TableReader
from app.tables.table import Column
from app.tasks.compared_versions import find_keys, prepare_version
from app.tasks.context import TaskContext
from app.tasks.evaluate import check_outcomes, find_target, json_commit, load_version, open_reader
from app.tasks.gate import prepare_promotion
from app.tasks.measured_rows import open_rows, read_request
from app.tasks.sampling_checks import warn_if_sampled
from app.tasks.specs import CompareJob, FileComparison
from app.tasks.tables import UPLOAD

_SETTINGS = [["metric"], ["group_by"], ["order_by"], ["weights"]]
"""A fault in one of these fields is the request's own, whatever breaks between the versions."""
_NO_LABELS = ComparisonResult(None, None, "A verdict needs `data` with labels.")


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
    result, sources, warnings = _NO_LABELS, None, list[Notice]()
    if request.data is not None or spec.form is not None:
        schemas = [pipeline.schema for pipeline in pipelines]
        table, warnings = stack.enter_context(open_rows(spec, context, request, schemas))
        stored = [dataset for dataset in table.sources.datasets if dataset.id != UPLOAD]
        sources = table.sources.model_copy(update={"datasets": stored})
        target = find_target(table, request.target, schemas)
        passes = 2 if target is None else 3 + PASSES
        sampling = Sampling.of(request.sampling, new.pipeline.classes)
        try:
            with open_reader(table, passes, context, request.weights, sampling) as reader:
                changed = changed_predictions(*pipelines, replace(reader, weights=None))
                if target is not None:
                    metrics = [
                        evaluate(each, each.rule, reader, target, request.label_map)[0]
                        for each in pipelines
                    ]
                    warnings += [] if sampling else warn_if_sampled(new.report, metrics[1])
                found = check_outcomes(spec.model, table, context)
                result = _reach_verdict((first, second), (old, new), reader, target, request, found)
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
        decision_difference=result.decision_difference,
        checks=list(result.checks),
        verdict=result.verdict,
        warnings=[*result.warnings, *decision_changes(*pipelines), *warnings],
    )
    if request.promote is None:
        return json_commit(comparison)
    pending = prepare_promotion(request.promote, first, old, new, result)
    actor = context.lease.actor

    def commit(connection: Connection) -> JsonResult:
        promotion = pending.decide(
            connection, spec.model, actor, second, needs_approval=context.needs_approval
        )
        carry_out(connection, spec.model, promotion, second, actor)
        answer = comparison.model_copy(update={"promotion": promotion})
        return JsonResult(text=answer.model_dump_json())

    return commit


def _reach_verdict(
    numbers: Sequence[int],
    artifacts: Sequence[Artifact],
    reader: TableReader,
    target: Column | None,
    request: ComparisonRequest,
    findings: Sequence[Notice],
) -> ComparisonResult:
    """The gate may name the metric and the margin too, as it does in a training request."""
    gate, table = request.promote or Gate(), reader.table
    keys, warnings = find_keys(artifacts, table, request.group_by, request.order_by)
    first, second = (
        prepare_version(f"version {number}", artifact, table, keys.time)
        for number, artifact in zip(numbers, artifacts, strict=True)
    )
    if target is None:
        reader = replace(reader, weights=None)
        sources = split_rows(reader, np.arange(table.rows), keys)
        return replace(_NO_LABELS, checks=check_sources(first, sources, reader, keys).notices)
    metric = request.metric or gate.metric
    margin = gate.margin if request.margin is None else request.margin
    comparer = Comparer(first, second, reader, target, request.label_map, keys, metric, margin)
    sources = split_rows(reader, comparer.new_to_first.positions, keys)
    checks = [*findings, *comparer.check(sources).notices]
    result = comparer.compare()
    warnings += result.warnings
    if checks and not (request.accept_data or gate.accept_data):
        result = replace(
            ComparisonResult.suspect(checks),
            difference=result.difference,
            decision_difference=result.decision_difference,
        )
    return replace(result, checks=checks, warnings=warnings)
