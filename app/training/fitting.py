"""Fitting one candidate to one subset, and tuning any setting that was left at `auto`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from app.classifiers.base import Classifier, Params
from app.classifiers.logistic.classifier import Logistic
from app.classifiers.predictions import Predictions
from app.classifiers.sample import Block, ParamPath, Sample
from app.compute.arrays import Flags, Floats, Ints, in_float32
from app.config.limits import MB, Limits
from app.core.errors import Invalid
from app.core.notices import Notice
from app.evaluation.schemas import Metric
from app.evaluation.statistics import RANKED_METRICS, PredictionStats, as_loss
from app.pipeline.batch import Batch
from app.pipeline.encoder import Encoder
from app.pipeline.layout import TermLayout
from app.pipeline.model import Estimator, layout_for
from app.pipeline.preprocess import Expand, Preprocess, Select
from app.training.basis.fitting import fit_encoder
from app.training.basis.rules import add_rules
from app.training.constraints import choose_worst, find_constraints, warn_of_contradictions
from app.training.data.features import check_powers
from app.training.data.training_data import Examples, Subset, TrainingData, reusable_moments
from app.training.parallel import FitRunner
from app.training.report import Tuning

HELD_SHARE, HELD_FOLD_SHARE = 1 / 4, 1 / 16
"""The share of the job's memory in which encoded rows are kept. More are encoded again in every
pass. The fits of all folds may be under way at once."""
MAX_SCALED_BYTES = 64 * MB
"""Larger rows that need only scaling are not copied: the weights are scaled instead."""

MAX_UNSCALED_OFFSET = 30
"""A Hessian of uncentred numbers loses the square of this factor in precision."""

EARLY_STOP_RATIO = 1.05
MIN_GAIN, FLAT_START = 1e-4, 3e-4
"""Shares of the log loss: the least that counts as a gain, and as having left the first step."""
MIN_TEST_ROWS = 2_000
MAX_TEST_CELLS = 4_000_000
MAX_SEARCH_WORK = 20_000_000_000


@dataclass(frozen=True)
class Candidate:
    method: type[Classifier]
    params: Params
    expand: Expand | None
    metric: Metric | None
    """The metric for tuning `auto` settings. None uses the method's default."""
    select: Select | None = None
    """In place of the request's own `select`."""

    @property
    def tuning_metric(self) -> Metric:
        return self.metric or self.method.metric

    @property
    def without_rules(self) -> "Candidate":
        """The model that `rules` are added to. It is the same, if there are none."""
        return replace(self, expand=self.expand and self.expand.model_copy(update={"rules": None}))

    def layout(self, data: TrainingData) -> TermLayout:
        """Return the layout for the whole table. Each subset selects its features again."""
        select = self.select or data.preprocess.select
        selected = data.whole.select(select.top) if select else None
        return layout_for(self.method, self.params, data.schema, self.expand, selected)

    def check_size(self, data: TrainingData, limits: Limits) -> None:
        """Raise before fitting if the model would exceed the column or memory limit, or if the
        method cannot take the rows' weights."""
        if data.is_weighted and (reason := self.method.unweighted_because):
            detail = (
                f"`{self.method.name}` cannot take `weights` or `sampling`, since {reason}. Use "
                "another method, or repeat the rows."
            )
            raise Invalid.at(["weights"], "not_supported", detail)
        terms, rows = self.layout(data).n_terms, data.whole.n_rows
        if self.expand:
            remedy = "Lower `expand`, or use fewer features."
            width = self.layout(data).row_width
            limits.enforce("max_columns", width, "There would be {} terms", remedy)
            check_powers(data.schema, self.expand.polynomial or 1)
        self.check_memory(rows, terms, len(data.classes), limits)

    def check_memory(self, rows: int, terms: int, classes: int, limits: Limits) -> None:
        limits.enforce(
            "job_memory_bytes",
            self.method.memory(self.params, rows, terms, classes),
            f"`{self.method.name}` on {rows:,} rows and {terms:,} terms needs about {{}} bytes",
            "Use fewer rows or features, or a method such as `logistic` that needs less.",
        )

    def sample(self, subset: Subset, encoder: Encoder) -> Sample:
        """Encode a subset of the rows for fitting. Classes absent from the subset are dropped,
        and the others are renumbered from 0."""
        data, present = subset.data, subset.counts > 0
        layout, width = encoder.layout, encoder.layout.row_width + 2 * len(data.classes)
        # A chunk must stay small even for a step that needs its small categories dense.
        chunks = subset.chunks(max(width, layout.derived.stop // 8))
        encode = partial(_encode_block, encoder, present.cumsum() - 1)
        blocks, unscaled, size = chunks.map(encode), None, 8 * subset.n_rows * width
        if encoder.basis and self.method is Logistic and not subset.is_whole:
            blocks, size = blocks.map(_in_float32), size // 2  # The fit is only tested.
        room = data.memory * (HELD_SHARE if subset.is_whole else HELD_FOLD_SHARE)
        if _only_scales(encoder) and (self.method.passes == 1 or size > MAX_SCALED_BYTES):
            unscaled = chunks.map(partial(_encode_block, None, present.cumsum() - 1))
        elif self.method.passes > 1 and size <= room:
            blocks = blocks.cache()
        classes = [data.classes[k] for k in np.flatnonzero(present).tolist()]
        cached_moments = partial(reusable_moments, subset, encoder)
        design, counts = encoder.design(classes), subset.counts[present]
        return Sample(
            blocks,
            design,
            counts,
            lambda max_rows: encode(subset.subsample(max_rows)),
            lambda path: path.fallback,
            cached_moments,
            subset.totals[present] if data.is_weighted else None,
            data.clustered,
            is_fold=not subset.is_whole,
            unscaled=unscaled,
            constraints=find_constraints(encoder, data.positive),
        )


def _only_scales(encoder: Encoder) -> bool:
    """Whether each term is one feature, shifted by a few of its scales at most and then scaled."""
    layout, features = encoder.layout, encoder.layout.schema.features
    return bool(
        layout.expand is None
        and len(layout.number_terms) == layout.n_terms == len(features)
        and not any(feature.missing for feature in features)
        and (encoder.gains > 0).all()
        and (abs(encoder.centres) * encoder.gains <= MAX_UNSCALED_OFFSET).all()
    )


def _in_float32(block: Block) -> Block:
    return replace(block, x=in_float32(block.x))


def _encode_block(encoder: Encoder | None, class_ids: Ints, examples: Examples) -> Block:
    return Block(
        examples.batch.values if encoder is None else encoder.encode(examples.batch),
        class_ids[examples.y],
        examples.rows,
        examples.batch.weights,
        examples.groups,
    )


@dataclass(frozen=True)
class FitResult:
    candidate: Candidate
    """The candidate with its tuned settings fixed at their chosen values."""
    estimator: Estimator
    present: Flags
    """A mask of the classes that occur in the training rows."""
    tuning: Tuning | None
    notices: list[Notice]

    def predict(self, batch: Batch) -> Predictions:
        """Predict over all classes of the table, including those absent from this fit."""
        return self.estimator.predict(batch).mask_overflow().with_all_classes(self.present)


def fit(
    candidate: Candidate,
    subset: Subset,
    tuner: Callable[[ParamPath, Sample], Tuning | None] | None = None,
) -> FitResult:
    """Fit the preprocessing and the classifier, using only the given rows.

    A `tuner` takes the place of `tune` for a setting that is left at `auto`.
    """
    # Boosting is slow, and validation asks for the same folds as the search did.
    has_rules, key = candidate.expand and candidate.expand.rules, (subset.fold_ids, repr(candidate))
    if has_rules and key in subset.data.fits:
        known: FitResult = subset.data.fits[key]
        return known
    tuner = tuner or partial(tune, candidate, subset)
    tunings: list[Tuning] = []
    not_tuned: list[Notice] = []

    def choose(path: ParamPath) -> float:
        if (tuning := tuner(path, sample)) is None:
            message = (
                f"There are too few rows to tune `{path.setting}`, so it is {path.fallback:g}."
            )
            not_tuned.append(Notice(code="not_tuned", message=message))
            return path.fallback
        tunings.append(tuning)
        return tuning.chosen

    encoder = fit_encoder(subset, candidate.layout(subset.data))
    # If `sample` held `choose`, which holds it, the rows would stay until a garbage collection.
    sample = candidate.sample(subset, encoder)
    classifier, notices = candidate.method.fit(replace(sample, choose=choose), candidate.params)
    fixed = candidate.params.replace(**{tuning.setting: tuning.chosen for tuning in tunings})
    estimator = Estimator(encoder, classifier)
    if candidate.expand and candidate.expand.rules:
        estimator = _count_likelihood(add_rules(estimator, subset, candidate.expand.rules), subset)
    notices += warn_of_contradictions(estimator, subset) if subset.is_whole else []
    result = FitResult(
        replace(candidate, params=fixed),
        choose_worst(estimator, subset),
        subset.counts > 0,
        next(iter(tunings), None),
        notices + not_tuned + _warn_of_scaling(encoder.layout, subset.data.preprocess),
    )
    if has_rules and not subset.is_whole:
        subset.data.fits[key] = result
    return result


def _count_likelihood(estimator: Estimator, subset: Subset) -> Estimator:
    """Rules change the model after its fit, and so the likelihood that `parameters` reports."""
    if not (subset.is_whole and isinstance(model := estimator.classifier, Logistic)):
        return estimator
    loss = subset.examples.map_reduce(partial(_sum_log_loss, estimator))
    return replace(estimator, classifier=replace(model, log_likelihood=np.array(-loss)))


def _sum_log_loss(estimator: Estimator, rows: Examples) -> float:
    predictions, weights = estimator.predict(rows.batch).mask_overflow(), rows.batch.weights
    stats = PredictionStats.of(predictions, rows.y, weights, ranked=False)
    return (stats.score("log_loss") or 0) * stats.total


def _warn_of_scaling(layout: TermLayout, preprocess: Preprocess) -> list[Notice]:
    if layout.encoding.angular and preprocess.scale == "auto" and len(layout.number_terms):
        message = (
            "The numbers were z-scored before the cosine was taken, which changes the angles "
            "between rows. For embeddings, send one `vector` column, or set `preprocess.scale` to "
            "none. To keep the z-scores without this warning, set it to zscore."
        )
        return [Notice(code="scaled_before_cosine", message=message)]
    if layout.expand and layout.expand.pieces and preprocess.scale != "auto":
        message = f"`ramps` have a scale of their own, so `{preprocess.scale}` does not apply."
    elif layout.encoding.scale == "minmax" and preprocess.scale not in ("auto", "minmax"):
        message = (
            f"Gower's distance divides each number by its range, so the scale `{preprocess.scale}` "
            "does not apply. Choose another `metric` to use it."
        )
    else:
        return []
    return [Notice(code="scale_ignored", message=message)]


class Step(NamedTuple):
    """The predictions of one fold's test rows, at one value of a path."""

    predictions: Predictions
    y: Ints
    weights: Floats | None

    def stats(self, positive: int | None, *, ranked: bool = True) -> PredictionStats:
        return PredictionStats.of(*self, ranked=ranked, positive=positive)


Point = tuple[Step, PredictionStats]
Curve = Iterable[Point]
"""One fold's steps along a path, with their totals. Each is fitted only when it is asked for."""


def tune(candidate: Candidate, subset: Subset, path: ParamPath, sample: Sample) -> Tuning | None:
    """Score the path's values and choose the best. Return None if there are too few rows."""
    curves = trace_path(candidate, subset, path, sample)
    layout = candidate.layout(subset.data)
    runner = FitRunner.of([layout], subset) if layout.has_words else FitRunner()
    return choose_value(candidate, subset, path, runner.zip(curves))


def leaves_one_out(path: ParamPath, subset: Subset) -> bool:
    return path.leave_one_out is not None and subset.data.independent


def trace_path(
    candidate: Candidate, subset: Subset, path: ParamPath, sample: Sample
) -> list[Curve]:
    """Return a curve for each fold, or the one curve of leave-one-out predictions."""
    max_rows = _limit_test_rows(path, sample, candidate.layout(subset.data).derived.stop)
    if leaves_one_out(path, subset) and sample.counts.max() > 1:
        folds = [_predict_left_out(path, sample, max_rows)]
    else:
        folds = [_predict_split(path, candidate, *split, max_rows) for split in subset.splits()]
    ranked, positive = candidate.tuning_metric in RANKED_METRICS, subset.data.positive
    return [((step, step.stats(positive, ranked=ranked)) for step in steps) for steps in folds]


def choose_value(
    candidate: Candidate, subset: Subset, path: ParamPath, zipped_curves: Iterable[Iterable[Point]]
) -> Tuning | None:
    """Follow the curves together for as long as they improve, and choose the best value."""
    metric = candidate.tuning_metric
    steps = (PredictionStats.pool([stats for _, stats in folds]) for folds in zipped_curves)
    scores = [stats.score(metric) for stats in _stop_early(steps, path.patience)]
    if all(score is None for score in scores):
        return None
    losses = np.array([as_loss(metric, score) for score in scores])
    return Tuning(
        setting=path.setting,
        metric=metric,
        method="leave_one_out" if leaves_one_out(path, subset) else "folds",
        values=list(path.values[: len(scores)]),
        scores=scores,
        chosen=path.values[int(np.argmax(losses <= losses.min() + 1e-12))],
    )


def _limit_test_rows(path: ParamPath, sample: Sample, width: int) -> int:
    """Return how many rows to score. Leave-one-out compares each with every training row, so it
    gets fewer."""
    max_rows = MAX_TEST_CELLS // (width + sample.n_classes)
    if path.leave_one_out:
        max_rows = min(max_rows, 10_000, MAX_SEARCH_WORK // (sample.n_rows * sample.n_terms))
    return max(MIN_TEST_ROWS, max_rows)


def _predict_left_out(path: ParamPath, sample: Sample, max_rows: int) -> Iterator[Step]:
    assert path.leave_one_out is not None
    test_rows = sample.subsample(max_rows)
    for predictions in path.leave_one_out(sample, test_rows):
        yield Step(predictions, test_rows.y, None)


def _predict_split(
    path: ParamPath, candidate: Candidate, train: Subset, test: Subset, max_rows: int
) -> Iterator[Step]:
    encoder, test_rows = (
        fit_encoder(train, candidate.layout(train.data)),
        test.balanced_sample(max_rows),
    )
    sample = candidate.sample(train, encoder)
    for predictions in path.predict_each(sample, encoder.encode(test_rows.batch)):
        widened = predictions.mask_overflow().with_all_classes(train.counts > 0)
        yield Step(widened, test_rows.y, test_rows.batch.weights)


def _stop_early(
    steps: Iterable[PredictionStats], patience: int | None
) -> Iterator[PredictionStats]:
    """Yield steps until the log loss stops improving.

    Log loss is used whatever the tuning metric, because accuracy is flat at the start of a path.
    Even the log loss is flat there for rare levels or a rare class, so those steps do not count.
    """
    best, waited, first, is_flat = np.inf, 0, None, True
    for stats in steps:
        yield stats
        loss = as_loss("log_loss", stats.score("log_loss"))
        first = loss if first is None else first
        is_flat = is_flat and abs(loss - first) < FLAT_START * first
        waited = 0 if is_flat or loss < best * (1 - MIN_GAIN) else waited + 1
        best = min(best, loss)
        if patience and (waited == patience or loss > EARLY_STOP_RATIO * best):
            return
