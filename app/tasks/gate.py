"""A candidate's case against the version in use, for `compare` and for a gated `train`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from app.core.errors import Invalid, NotFound
from app.evaluation.comparison import Criterion, compare_predictions
from app.evaluation.compatibility import breaking_changes, decision_changes, loses_decision
from app.evaluation.fingerprints import SeenRows
from app.evaluation.pairing import ComparedVersion, HeldOutPredictions
from app.evaluation.verdict import ComparisonResult, Gate
from app.registry.artifact import Artifact
from app.registry.promotion import PendingPromotion
from app.tables.reader import TableReader
from app.tables.table import Table
from app.tasks.context import TaskContext
from app.tasks.evaluate import find_seen_rows, load_version
from app.training.data.columns import target_column
from app.training.held_out import HeldOut
from app.training.report import Report
from app.training.request import TrainingSpec

TUNING_CANDIDATES = 2
"""The values of one tuned setting give such similar models that they count as this many."""


def prepare_version(name: str, artifact: Artifact, table: Table) -> ComparedVersion:
    report = artifact.report
    method = report.metrics.method if report.metrics else None
    return ComparedVersion(
        name,
        artifact.pipeline,
        find_seen_rows(artifact, table),
        method.group_by if method else None,
        method.order_by if method else None,
    )


def prepare_promotion(
    gate: Gate, champion: int, old: Artifact, new: Artifact, result: ComparisonResult
) -> PendingPromotion:
    blocked_by = None
    if loses_decision(old.pipeline, new.pipeline):
        blocked_by = f"has no `decision`, and version {champion} has one"
    breaks = breaking_changes(old.pipeline, new.pipeline)
    return PendingPromotion(gate, champion, result, breaks, blocked_by)


def gate_new_version(
    model: str,
    champion: int | None,
    new: Artifact,
    held_out: Sequence[HeldOut],
    reader: TableReader | None,
    spec: TrainingSpec,
    context: TaskContext,
) -> PendingPromotion:
    """Judge a version by its held-out predictions. A comparison that fails loses no fit."""
    assert spec.promote is not None
    if champion is None:
        blocked_by = "is no better than the baseline"
        is_weak = new.report.is_no_better_than_baseline
        first = ComparisonResult(None, None, "")
        return PendingPromotion(
            spec.promote, None, first, blocked_by=blocked_by if is_weak else None
        )
    try:
        _, old = load_version(model, champion, context)
    except NotFound as error:
        return PendingPromotion(spec.promote, champion, ComparisonResult.inconclusive(error.detail))
    if reader is None:
        result = ComparisonResult.inconclusive("There is no new data. Send some to `compare`.")
    elif not held_out:
        result = ComparisonResult.inconclusive(
            "Without `validation`, no row is held out to judge by."
        )
    else:
        result = _compare_held_out(champion, old, new, held_out, reader, spec)
    warnings = [*result.warnings, *decision_changes(old.pipeline, new.pipeline)]
    return prepare_promotion(spec.promote, champion, old, new, replace(result, warnings=warnings))


def _compare_held_out(
    champion: int,
    old: Artifact,
    new: Artifact,
    folds: Sequence[HeldOut],
    reader: TableReader,
    spec: TrainingSpec,
) -> ComparisonResult:
    rows, table = reduce(add, folds), reader.table
    assert rows.rows is not None
    assert spec.promote is not None
    order = np.argsort(rows.rows)
    predictions = rows.predictions[order].mask_overflow()
    held_out = HeldOutPredictions(rows.rows[order], predictions, _count_candidates(new.report))
    first = prepare_version(f"version {champion}", old, table)
    second = prepare_version("the new version", new, table)
    second = replace(second, seen=SeenRows(), held_out=held_out)
    criterion = Criterion(spec.promote.metric, spec.promote.margin)
    try:
        target = target_column(table, spec.target)
        return compare_predictions(first, second, reader, target, spec.label_map, criterion)
    except Invalid as error:
        return ComparisonResult.inconclusive(f"The versions cannot be compared. {error.detail}")


def _count_candidates(report: Report) -> int:
    """Among how many models the held-out rows themselves chose this one."""
    if report.metrics is None or report.metrics.method.tuning != "same_folds":
        return 1
    tried = sum(entry.score is not None for entry in report.leaderboard or ())
    return max(1, tried) * (TUNING_CANDIDATES if report.tuning else 1)
