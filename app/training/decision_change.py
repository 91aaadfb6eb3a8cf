"""The same fit under another decision rule, measured on its stored held-out scores."""

from dataclasses import replace
from functools import reduce
from operator import add

from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import listed
from app.evaluation.fairness import CODES, measure_fairness
from app.evaluation.metrics import compute_metrics
from app.evaluation.schemas import Metrics
from app.evaluation.segments import Segmentation, SegmentStats
from app.pipeline.model import Pipeline
from app.pipeline.postprocessing import DecisionRule
from app.training.class_names import match_class_names
from app.training.held_out import HeldOut
from app.training.postprocessing import Postprocessor
from app.training.record import TrainingRecord
from app.training.recording import restore_folds
from app.training.report import Report
from app.training.request import Decision, TrainingSpec

CHANGEABLE = ("decision", "positive_class", "description", "tags")
"""The fields of a request that need no new fit."""


def change_decision(
    pipeline: Pipeline, report: Report, record: TrainingRecord | None, spec: TrainingSpec
) -> tuple[Pipeline, Report]:
    spec = match_class_names(spec, pipeline.classes)
    if new := [name for name in spec.amounts if name not in pipeline.schema.amounts]:
        detail = (
            f"`costs` names {listed(new)}, whose values the version did not keep with its held-out "
            "scores. Give `data` to fit it again."
        )
        raise Invalid.at(["decision", "costs"], "invalid_decision", detail)
    is_ordered = report.metrics is not None and report.metrics.method.order_by is not None
    asked = Postprocessor.of(
        spec, pipeline.classes, probabilistic=pipeline.probabilistic, is_ordered=is_ordered
    )
    constrained = [each.name for each in pipeline.schema.features if each.is_constrained]
    if constrained and asked.rule.positive != pipeline.rule.positive:
        detail = (
            f"Another positive class would reverse `monotone` or `worst` for {listed(constrained)}."
            " Give `data` to fit it again."
        )
        raise Invalid.at(["positive_class"], "invalid_decision", detail)
    rule = asked.rule.model_copy(update={"correction": pipeline.rule.correction})
    postprocessor = replace(asked, rule=rule)
    folds = restore_folds(record.held_out, pipeline.schema) if record else []
    if postprocessor.goal is not None:
        rule = _tune_threshold(pipeline, postprocessor, folds)
    warnings, metrics, segments, fairness = list(report.warnings), None, None, None
    if report.metrics is not None and folds:
        decided = postprocessor.apply(folds)
        metrics, rows = _measure(pipeline, rule, decided, report.metrics), reduce(add, decided)
        segmentation = Segmentation([(each.column, each.value) for each in report.segments or ()])
        stats = SegmentStats.of(rows)
        segments, weak = segmentation.report(stats, rows, metrics, rule.positive)
        fairness, disparities = measure_fairness(
            pipeline.schema.protected, stats, rows, pipeline.classes, rule.positive
        )
        kept = [each for each in warnings if each.code not in ("weak_segment", *CODES)]
        warnings = kept + weak + disparities
    elif report.metrics is not None:
        message = "There are no metrics: release 0.1.0 kept no held-out scores. Use `evaluate`."
        warnings.append(Notice(code="not_validated", message=message))
    changes = {
        "decision": spec.decision if rule.threshold is None else Decision(threshold=rule.threshold),
        "positive_class": None if rule.positive is None else pipeline.classes[rule.positive],
        "metrics": metrics,
        "segments": segments,
        "fairness": fairness,
        "warnings": warnings,
    }
    return replace(pipeline, rule=rule), report.model_copy(update=changes)


def _tune_threshold(
    pipeline: Pipeline, postprocessor: Postprocessor, folds: list[HeldOut]
) -> DecisionRule:
    """On the probabilities that the stored calibrator gives, since that one goes on serving."""
    if not folds:
        detail = (
            "`decision` cannot apply: the version has no held-out scores to find a threshold on. "
            "Give a `threshold`, or give `data` to fit it again."
        )
        raise Invalid.at(["decision"], "invalid_decision", detail)
    return postprocessor.tune(folds, pipeline.calibrator)


def _measure(
    pipeline: Pipeline, rule: DecisionRule, decided: list[HeldOut], before: Metrics
) -> Metrics:
    stats = [fold.stats() for fold in decided]
    method, rows = before.method, sum(each.rows for each in stats)
    if rows < before.rows:
        description = f"{method.description} These metrics are of a sample of {rows:,} of them."
        method = method.model_copy(update={"description": description})
    metrics = compute_metrics(stats, pipeline.classes, rule, method, reduce(add, decided))
    return metrics.model_copy(update={"importance": before.importance})
