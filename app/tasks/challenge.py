"""A candidate's case against the version in use, for `compare` and for a gated `train`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from app.errors import Invalid, NotFound
from app.evaluation.compatibility import breaking_changes, decision_changes, loses_decision
from app.evaluation.fingerprints import SeenRows
from app.evaluation.judgement import Criterion, judge
from app.evaluation.pairing import HeldOutPredictions, Side
from app.evaluation.verdict import Gate, Judgement
from app.registry.artifact import Artifact
from app.registry.promotion import Challenge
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


def make_side(name: str, artifact: Artifact, table: Table) -> Side:
    report = artifact.report
    method = report.metrics.method if report.metrics else None
    return Side(
        name,
        artifact.pipeline,
        find_seen_rows(artifact, table),
        method.group_by if method else None,
        method.order_by if method else None,
    )


def make_challenge(
    gate: Gate, incumbent: int, old: Artifact, new: Artifact, judgement: Judgement
) -> Challenge:
    obstacle = None
    if loses_decision(old.pipeline, new.pipeline):
        obstacle = f"has no `decision`, and version {incumbent} has one"
    breaks = breaking_changes(old.pipeline, new.pipeline)
    return Challenge(gate, incumbent, judgement, breaks, obstacle)


def challenge_with_new_version(
    model: str,
    incumbent: int | None,
    new: Artifact,
    held_out: Sequence[HeldOut],
    reader: TableReader | None,
    spec: TrainingSpec,
    context: TaskContext,
) -> Challenge:
    """Judge a version by its held-out predictions. A comparison that fails loses no fit."""
    assert spec.promote is not None
    if incumbent is None:
        obstacle = "is no better than the baseline"
        is_weak = new.report.is_no_better_than_baseline
        first = Judgement(None, None, "")
        return Challenge(spec.promote, None, first, obstacle=obstacle if is_weak else None)
    try:
        _, old = load_version(model, incumbent, context)
    except NotFound as error:
        return Challenge(spec.promote, incumbent, Judgement.inconclusive(error.detail))
    if reader is None:
        judgement = Judgement.inconclusive("There is no new data. Send some to `compare`.")
    elif not held_out:
        judgement = Judgement.inconclusive("Without `validation`, no row is held out to judge by.")
    else:
        judgement = _judge_held_out(incumbent, old, new, held_out, reader, spec)
    warnings = [*judgement.warnings, *decision_changes(old.pipeline, new.pipeline)]
    return make_challenge(spec.promote, incumbent, old, new, replace(judgement, warnings=warnings))


def _judge_held_out(
    incumbent: int,
    old: Artifact,
    new: Artifact,
    folds: Sequence[HeldOut],
    reader: TableReader,
    spec: TrainingSpec,
) -> Judgement:
    rows, table = reduce(add, folds), reader.table
    assert rows.rows is not None
    assert spec.promote is not None
    order = np.argsort(rows.rows)
    predictions = rows.predictions[order].mask_overflow()
    held_out = HeldOutPredictions(rows.rows[order], predictions, _count_candidates(new.report))
    first = make_side(f"version {incumbent}", old, table)
    second = make_side("the new version", new, table)
    second = replace(second, seen=SeenRows(), held_out=held_out)
    criterion = Criterion(spec.promote.metric, spec.promote.margin)
    try:
        target = target_column(table, spec.target)
        return judge(first, second, reader, target, spec.label_map, criterion)
    except Invalid as error:
        return Judgement.inconclusive(f"The versions cannot be compared. {error.detail}")


def _count_candidates(report: Report) -> int:
    """Among how many models the held-out rows themselves chose this one."""
    if report.metrics is None or report.metrics.method.tuning != "same_folds":
        return 1
    tried = sum(entry.score is not None for entry in report.leaderboard or ())
    return max(1, tried) * (TUNING_CANDIDATES if report.tuning else 1)
