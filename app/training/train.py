"""From a table and a request to a validated pipeline and its report."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import reduce
from operator import add
from typing import NamedTuple

from app.classifiers.catalogue import CLASSIFIERS
from app.compute.partitions import IN_PROCESS, Runner
from app.compute.threads import one_blas_thread
from app.config.limits import Limits
from app.core.notices import Notice
from app.pipeline.drift import DriftReference
from app.pipeline.model import Pipeline
from app.pipeline.schema import Feature
from app.pipeline.score_reference import ScoreReference
from app.tables.reader import TableReader
from app.tables.table import Table
from app.training.class_names import match_class_names
from app.training.cross_validation import CrossValidator, ValidationResult
from app.training.data.encoding import scale_for
from app.training.data.identifiers import read_identifiers
from app.training.data.prepare import prepare_data
from app.training.data.protected import protection_warnings
from app.training.data.training_data import TrainingData
from app.training.diagnostics import UnivariateStats, model_warnings
from app.training.fitting import FitResult
from app.training.held_out import HeldOut
from app.training.postprocessing import Postprocessor
from app.training.progress import OnProgress, ProgressTracker
from app.training.record import TrainingRecord
from app.training.recording import record_training
from app.training.refitting import Refitting
from app.training.report import Report
from app.training.request import Decision, TrainingSpec
from app.training.selection import Selection, check_stored_rows


class Trained(NamedTuple):
    pipeline: Pipeline
    report: Report
    record: TrainingRecord
    held_out: Sequence[HeldOut]
    """By fold, the predictions that the metrics count. Empty without validation."""
    refitting: Refitting


def train(
    table: Table,
    spec: TrainingSpec,
    limits: Limits,
    progress: OnProgress,
    runner: Runner = IN_PROCESS,
    serving: Sequence[Feature] = (),
) -> Trained:
    """`serving` has the features of the version that serves, whose order the new one keeps."""
    # The matrices of `auto` are small, and there BLAS's threads mostly wait for one another.
    with one_blas_thread() if spec.algorithm == "auto" else nullcontext():
        return _train(table, spec, limits, progress, runner, serving)


def _train(
    table: Table,
    spec: TrainingSpec,
    limits: Limits,
    progress: OnProgress,
    runner: Runner,
    serving: Sequence[Feature],
) -> Trained:
    check_stored_rows(spec, table, limits)
    tracker, n_partitions = ProgressTracker(progress), len(table.partitions)
    tracker.begin("profiling", 0.2, 2 * n_partitions)
    reader = TableReader(table, runner, tracker.tick)
    data, notices = prepare_data(reader, spec, limits, serving)
    spec = match_class_names(spec, data.classes)
    spec.params.check(data.classes)
    probabilistic = spec.algorithm == "auto" or CLASSIFIERS[spec.algorithm].probabilistic
    postprocessor = Postprocessor.of(
        spec,
        data.classes,
        probabilistic=probabilistic,
        is_ordered=data.validation.order_by is not None,
    )

    selection = Selection.of(spec, data, postprocessor.rule, limits, runner, tracker)
    postprocessor = postprocessor.for_params(
        selection.candidate.params, data.classes, data.whole.totals
    )
    passes = selection.candidate.method.passes
    tracker.begin("fitting", 0.65, passes * n_partitions)
    final = selection.fit(data.whole)

    tracker.begin("validating", 0.98, len(data.whole.splits()) * (passes + 1) * n_partitions)
    with ThreadPoolExecutor(1) as thread:
        reference = thread.submit(DriftReference.of, data.schema, data.stats.subsample.batch)
        univariate = UnivariateStats.of(data)
    fitting = selection.in_folds(final, data.whole)
    result = CrossValidator(data, spec.validation and data.validation, postprocessor, fitting).run(
        univariate
    )

    notices += [*final.notices, *final.estimator.classifier.final_warnings(), *result.notices]
    notices += [*selection.notices, *postprocessor.notices]
    notices += model_warnings(data, univariate, result.metrics)
    notices += protection_warnings(data.schema, spec, is_validated=result.metrics is not None)
    report = _report(spec, data, selection, final, result, notices, table.checksum)
    group = data.validation.group_by
    record = record_training(data, reader, group, result.held_out)
    pipeline = _pipeline(data, reader, final, result, reference.result())
    refitting = Refitting(data, selection.as_chosen(final, data.whole), postprocessor)
    return Trained(pipeline, report, record, result.decided, refitting)


def _report(
    spec: TrainingSpec,
    data: TrainingData,
    selection: Selection,
    final: FitResult,
    result: ValidationResult,
    notices: list[Notice],
    checksum: str,
) -> Report:
    layout, classifier, rule = (
        final.estimator.encoder.layout,
        final.estimator.classifier,
        result.rule,
    )
    resolved = {
        "scale": scale_for(layout, spec.preprocess),
        "range": None if layout.encoding.scale else spec.preprocess.range,
        "expand": layout.expand,
        "select": selection.candidate.select or spec.preprocess.select,
    }
    return Report(
        algorithm=classifier.name,
        params=classifier.params.model_dump(mode="json"),
        preprocess=spec.preprocess.model_copy(update=resolved),
        target=data.schema.target,
        id_column=data.schema.id_column,
        time_column=data.schema.time_column,
        window_days=spec.window_days,
        sampling=spec.sampling,
        classes=list(data.classes),
        positive_class=None if rule.positive is None else data.classes[rule.positive],
        decision=spec.decision if rule.threshold is None else Decision(threshold=rule.threshold),
        calibration=spec.calibration,
        features=data.schema.features,
        missing_values=data.schema.missing_values,
        metrics=result.metrics,
        segments=result.segments,
        protected=[column.name for column in data.schema.protected],
        fairness=result.fairness,
        selected=None if layout.selected is None else layout.feature_names,
        tuning=final.tuning,
        leaderboard=selection.cv_results.leaderboard() if selection.cv_results else None,
        warnings=notices,
        rows=data.whole.n_rows,
        checksum=checksum,
        description=spec.description,
        tags=spec.tags,
    )


def _pipeline(
    data: TrainingData,
    reader: TableReader,
    final: FitResult,
    result: ValidationResult,
    reference: DriftReference,
) -> Pipeline:
    """It goes through its stored form, so that one which could not be loaded is refused now."""
    pipeline = Pipeline(
        data.classes,
        final.estimator,
        result.rule,
        reference,
        result.calibrator,
        result.conformal,
        _score_reference(result.decided),
        class_conformal=result.class_conformal,
        identifiers=read_identifiers(reader, data.schema)
        if final.estimator.classifier.keeps_rows
        else None,
    )
    return Pipeline.restore(*pipeline.save())


def _score_reference(folds: Sequence[HeldOut]) -> ScoreReference | None:
    rows = reduce(add, folds) if folds else None
    if rows is None or rows.predictions.probabilities is None or not len(rows.y):
        return None
    return ScoreReference.of(rows.predictions.mask_overflow(), rows.y, rows.weights)
