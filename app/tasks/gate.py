"""A candidate's case against the version in use, for `compare` and for a gated `train`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import reduce
from operator import add

import numpy as np

from app.compute.arrays import Ints
from app.core.errors import Invalid, NotFound
from app.core.notices import Notice
from app.evaluation.comparison import Comparer
from app.evaluation.compatibility import breaking_changes, decision_changes, loses_decision
from app.evaluation.pairing import HeldOutPredictions
from app.evaluation.periods import split_rows, times_of
from app.evaluation.verdict import ComparisonResult, Gate
from app.monitoring.log.store import DAY, SECOND, now, to_datetime
from app.registry.artifact import Artifact
from app.registry.promotion import PendingPromotion
from app.tables.reader import TableReader
from app.tables.table import SuspectSpan
from app.tasks.compared_versions import find_keys, prepare_version
from app.tasks.context import TaskContext
from app.tasks.evaluate import load_version
from app.training.data.columns import target_column
from app.training.report import Report
from app.training.request import TrainingSpec
from app.training.train import Trained

METHOD_OUTPUTS = "project", "neighbors"
"""Few methods give these. If `auto` chose one by chance, no other could ever replace it."""
TUNING_CANDIDATES = 2
"""The values of one tuned setting give such similar models that they count as this many."""
MIN_CANDIDATES = 4
"""Each new row is tested in one fold and learnt from in the others, so the rows' differences vary
more together than the interval assumes. In simulation, this correction makes up for it."""


@dataclass(frozen=True)
class NewFit:
    """A version that has just been fitted, with its table."""

    trained: Trained
    reader: TableReader
    checked: Collection[str] = ()
    """The ids of the datasets that an earlier gate found sound."""
    findings: Sequence[Notice] = ()
    """What is already known to be wrong with the data."""


def prepare_promotion(
    gate: Gate, champion: int, old: Artifact, new: Artifact, result: ComparisonResult
) -> PendingPromotion:
    blocked_by = None
    if loses_decision(old.pipeline, new.pipeline):
        blocked_by = f"has no `decision`, and version {champion} has one"
    was_auto = (old.report.request or {}).get("algorithm") == "auto"
    breaks = breaking_changes(old.pipeline, new.pipeline, METHOD_OUTPUTS if was_auto else ())
    lost = [each for each in breaking_changes(old.pipeline, new.pipeline) if each not in breaks]
    result = replace(result, warnings=[*result.warnings, *lost])
    return PendingPromotion(gate, champion, result, breaks, blocked_by)


def gate_new_version(
    model: str,
    champion: int | None,
    new: Artifact,
    fit: NewFit | None,
    spec: TrainingSpec,
    context: TaskContext,
) -> PendingPromotion:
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
    if fit is None:
        result = ComparisonResult.inconclusive("There is no new data. Send some to `compare`.")
    else:
        result = compare_new_version(f"version {champion}", old, new, fit, spec)
    warnings = [*result.warnings, *decision_changes(old.pipeline, new.pipeline)]
    pending = prepare_promotion(
        spec.promote, champion, old, new, replace(result, warnings=warnings)
    )
    if not spec.append and _goes_back_in_time(old, new):
        return replace(pending, blocked_by=f"learnt from older rows than version {champion} did")
    return pending


def _goes_back_in_time(old: Artifact, new: Artifact) -> bool:
    """Whether rows that were fetched for a past date end before those of the serving version.

    A version wins on the rows of its own time, which says nothing about today's. Today's fetch is
    never held back, so a wrong date among the serving version's rows cannot stop all retraining.
    """
    old_day, new_day = (
        ((each.report.request or {}).get("data") or {}).get("as_of") for each in (old, new)
    )
    if new_day is None or new_day >= str(date.today() - timedelta(1)):  # Today in any time zone.
        return False
    ends = [end for each in (old, new) if each.record for end in each.record.fitted_on.newest]
    return bool(ends[1] < ends[0] if len(ends) == 2 else old_day and new_day < old_day)


def compare_new_version(
    name: str, old: Artifact, new: Artifact, fit: NewFit, spec: TrainingSpec
) -> ComparisonResult:
    """Ask the gate's three questions. A comparison that fails loses no fit."""
    gate, table = spec.promote, fit.reader.table
    assert gate is not None
    keys, warnings = find_keys([old, new], table)
    comparer = Comparer(
        prepare_version(name, old, table, keys.time),
        prepare_version("the new version", new, table),
        fit.reader.select(fit.trained.refitting.find_rows()),
        target_column(table, spec.target),
        spec.label_map,
        keys,
        gate.metric,
        gate.margin,
    )
    try:
        result = _ask_questions(comparer, fit, spec)
    except Invalid as error:
        result = ComparisonResult.inconclusive(f"The versions cannot be compared. {error.detail}")
    return replace(result, warnings=[*warnings, *result.warnings])


def _ask_questions(comparer: Comparer, fit: NewFit, spec: TrainingSpec) -> ComparisonResult:
    assert spec.promote is not None
    rows = comparer.new_to_first.positions
    sources = split_rows(comparer.reader, rows, comparer.keys)
    found = comparer.check([each for each in sources if each.dataset not in fit.checked])
    checks = [*fit.findings, *found.notices]
    if checks and not spec.promote.accept_data:
        spans = [*_find_log_spans(comparer, found.other_rows)]
        result = ComparisonResult.suspect(checks)
        return replace(result, suspect_datasets=found.datasets, suspect_log=spans)
    if spec.validation is None:
        reason = "Without `validation`, no row is held out for the comparison."
        result = ComparisonResult.inconclusive(reason)
    elif sources and comparer.have_same_classes:
        held_out = _predict_new_rows(comparer, fit.trained, rows)
        result = comparer.compare(held_out, newest=sources[-1].periods[-1].rows)
    else:
        result = comparer.compare()  # It says why there is no verdict.
    # Data that changes the classes, if only in spelling, would hold back every later version.
    suspect: list[str] | None = [] if comparer.have_same_classes else None
    return replace(result, checks=checks, suspect_datasets=suspect)


def _find_log_spans(comparer: Comparer, periods: Sequence[Ints]) -> Iterator[SuspectSpan]:
    """In whole seconds. Without a column of dates, nothing says which logged rows these are."""
    time, schema = comparer.keys.time, comparer.second.pipeline.schema
    if comparer.reader.table.sources.log is None or time is None or not schema.has_dated_rows:
        return
    dated = time.model_copy(update={"type": "date"})
    for rows in periods:
        seconds = np.rint(times_of(comparer.reader, np.sort(rows), dated) * DAY) // SECOND
        first, last = int(np.nanmin(seconds)) * SECOND, int(np.nanmax(seconds)) * SECOND
        since, until, found_at = map(to_datetime, (first, last + SECOND, now()))
        yield SuspectSpan(since=since, until=until, found_at=found_at)


def _predict_new_rows(comparer: Comparer, trained: Trained, rows: Ints) -> HeldOutPredictions:
    time = comparer.keys.time
    times = times_of(comparer.reader, rows, time) if time else None
    folds = trained.refitting.predict_new_rows(rows, times, trained.held_out, comparer.reader.tick)
    held_out = reduce(add, folds)
    assert held_out.rows is not None
    order = np.argsort(held_out.rows)
    predictions = held_out.predictions[order].mask_overflow()
    return HeldOutPredictions(held_out.rows[order], predictions, _count_candidates(trained.report))


def _count_candidates(report: Report) -> int:
    """Among how many models the table's rows, the new ones among them, chose this one."""
    tried = sum(entry.score is not None for entry in report.leaderboard or ())
    return max(MIN_CANDIDATES, tried * (TUNING_CANDIDATES if report.tuning else 1))
