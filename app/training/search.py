"""Model search: cross-validate the candidates on the same folds and select one.

The search of `auto` is a race. It runs in rounds, and a candidate is dropped as soon as its folds
so far trail those of the best candidate of the earlier rounds. Nothing but a time budget that the
caller sets depends on the clock.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby, islice, tee

import numpy as np

from app.classifiers.sample import ParamPath, Sample
from app.compute.partitions import IN_PROCESS, Runner, Tick
from app.core.errors import ClassifydError, Invalid, Unavailable
from app.core.notices import Notice
from app.evaluation.schemas import Metric
from app.evaluation.statistics import PredictionStats, as_loss
from app.pipeline.postprocessing import DecisionRule
from app.training.basis.fitting import fit_encoder
from app.training.data.training_data import Subset
from app.training.fitting import (
    Candidate,
    FitResult,
    choose_value,
    fit,
    trace_path,
)
from app.training.held_out import evaluate_fold
from app.training.parallel import FitRunner
from app.training.report import Entry, Tuning

log = logging.getLogger(__name__)

SCORE_TOLERANCE = 1e-4
MAX_TIME_SHARE = 2 / 3
"""The largest share of the remaining time budget that one candidate may use."""

SIMPLER_MARGIN = 15, 0.005
"""A candidate is dropped when its summed log loss trails the leader's by this much, and by this
share. Between models that are close, a sum G has a standard deviation of about √(2G)."""
COMPLEX_MARGIN = 5, 0.01
"""The same for a candidate that is more complex than the leader, and so must beat it to win."""
DECISIVE_GAIN = 8
"""A fall in the summed log loss that is beyond noise, however the folds happen to vary."""
NEGLIGIBLE_LOSS = 10, 0.1
"""A summed and a mean log loss below which no improvement could be told from noise."""


class OutOfTime(ClassifydError):
    def __init__(self, *_: object) -> None:
        super().__init__("out_of_time", "The time budget ran out. Raise `params.seconds`.")


@dataclass(frozen=True)
class CandidateResult:
    """One candidate's cross-validation result, or the error that stopped it."""

    candidate: Candidate
    """The candidate as submitted, with its `auto` settings unresolved."""
    params: dict[str, object]
    """The settings after `auto` values were resolved."""
    folds: Sequence[PredictionStats] = ()
    error: ClassifydError | None = None
    tuning: Tuning | None = None

    @classmethod
    def failed(cls, candidate: Candidate, error: ClassifydError) -> "CandidateResult":
        return cls(candidate, candidate.params.model_dump(mode="json"), error=error)

    @cached_property
    def pooled(self) -> PredictionStats | None:
        return PredictionStats.pool(self.folds) if self.folds else None

    def loss(self, metric: Metric) -> float:
        return as_loss(metric, self.pooled.score(metric) if self.pooled else None)

    def fold_losses(self, metric: Metric) -> list[float]:
        return [as_loss(metric, fold.score(metric)) for fold in self.folds]

    def refit(self, subset: Subset) -> FitResult:
        """Fit to all the rows that were searched, without tuning again."""
        return fit(self.candidate, subset, (lambda *_: self.tuning) if self.tuning else None)


@dataclass(frozen=True)
class ModelSearch:
    candidates: Sequence[Candidate]
    """Ordered from simplest to most complex."""
    metric: Metric
    rule: DecisionRule
    is_auto: bool
    """Whether to race the candidates, and select the simplest that is within noise of the best."""
    seconds: float = np.inf
    rejected: Sequence[CandidateResult] = field(default_factory=list)
    """Candidates that were rejected before fitting. They still appear in the leaderboard."""

    def run(
        self, subset: Subset, runner: Runner = IN_PROCESS, tick: Tick | None = None
    ) -> "CVResults":
        """Cross-validate the candidates. The first one has no deadline."""
        deadline = time.time() + self.seconds
        results: list[CandidateResult] = []
        for _, candidates in groupby(sorted(self.candidates, key=self._round), self._round):
            trials = [self._plan_trial(each, subset, results, deadline) for each in candidates]
            results += self._run_round(trials, runner, tick or subset.data.examples.tick)
        results.sort(key=lambda result: self.candidates.index(result.candidate))
        return CVResults(self, results, self._select_best(results))

    def _run_round(
        self, trials: Sequence["_Trial"], runner: Runner, tick: Tick
    ) -> Iterator[CandidateResult]:
        """Run the candidates side by side, or the folds of a lone one."""
        if runner.remote or not self.is_auto:
            yield from runner.run([trial.run for trial in trials], tick)
            return
        fits = FitRunner.of((t.candidate.layout(t.subset.data) for t in trials), trials[0].subset)
        if len(trials) == 1:
            trials = [replace(trials[0], fits=fits)]
        for result in fits.run([trial.run for trial in trials]):
            yield result
            tick()

    def _round(self, candidate: Candidate) -> int:
        """The quick candidates run first, and then the one most likely to set a high bar."""
        expand, method = candidate.expand, candidate.method
        if not self.is_auto or candidate is self.candidates[0]:
            return 0
        if expand and expand.rules:
            return 1
        if expand and expand.ramps and not (expand.pairs or expand.kernel):
            return 0
        return 0 if method.passes == 1 else 2

    def _plan_trial(
        self,
        candidate: Candidate,
        subset: Subset,
        results: Sequence[CandidateResult],
        deadline: float,
    ) -> "_Trial":
        deadline = np.inf if candidate is self.candidates[0] else deadline
        tuning = next((r.tuning for r in results if r.candidate == candidate.without_rules), None)
        trial = _Trial(candidate, subset, self.rule, deadline, self.is_auto, tuning)
        leader = min(results, key=lambda result: result.loss(self.metric), default=None)
        if leader is None or not leader.folds or self.metric != "log_loss":
            return trial
        is_simpler = self.candidates.index(candidate) < self.candidates.index(leader.candidate)
        return replace(
            trial, leader=leader.folds, margin=SIMPLER_MARGIN if is_simpler else COMPLEX_MARGIN
        )

    def _select_best(self, results: Sequence[CandidateResult]) -> CandidateResult:
        best = min(results, key=lambda result: result.loss(self.metric))
        if np.isfinite(best.loss(self.metric)):
            comparable = (r for r in results if self.is_auto and self.is_within_noise(r, best))
            return next(comparable, best)
        untried = (r for r in results if r.error is None or isinstance(r.error, OutOfTime))
        if (first := next(untried, None)) is None:
            raise results[0].error or AssertionError
        return first

    def is_within_noise(self, result: CandidateResult, best: CandidateResult) -> bool:
        """Return whether `result` is statistically tied with `best`.

        It may trail by two standard errors of the per-fold differences. The gap is also capped at
        one standard error of `best`, so that high variance does not make a candidate tie.
        """
        if not result.folds:
            return False
        losses, best_losses = result.fold_losses(self.metric), best.fold_losses(self.metric)
        differences = [a - b for a, b in zip(losses, best_losses, strict=True)]
        errors = _compute_standard_error(differences), _compute_standard_error(best_losses)
        limits = [] if errors[0] is None else [2 * errors[0], errors[1] or 0]
        limits += [DECISIVE_GAIN / _count_rows(best.folds)] * (self.metric == "log_loss")
        gap = result.loss(self.metric) - best.loss(self.metric)
        return gap <= max(min(limits, default=0), SCORE_TOLERANCE)


@dataclass(frozen=True)
class CVResults:
    search: ModelSearch
    results: Sequence[CandidateResult]
    winner: CandidateResult

    def for_inner_folds(self) -> ModelSearch:
        """Return the search to repeat inside an outer fold, without what ran out of time.

        Where almost no error is left, only the candidates that tied with the winner are repeated.
        """
        results = [r for r in self.results if not isinstance(r.error, OutOfTime)]
        if self.search.is_auto and _is_negligible(self.winner.folds):
            results = [r for r in results if self.search.is_within_noise(r, self.winner)]
        candidates = [r.candidate for r in results or [self.winner]]
        return replace(self.search, candidates=candidates, seconds=np.inf)

    def notices(self) -> list[Notice]:
        if not (late := sum(isinstance(result.error, OutOfTime) for result in self.results)):
            return []
        message = (
            f"`params.seconds` cut the search short: {late} of {len(self.results)} candidates did "
            "not finish, so another run may choose another model. Raise it, or leave it out."
        )
        return [Notice(code="search_cut_short", message=message)]

    def leaderboard(self) -> list[Entry]:
        results = [*self.results, *self.search.rejected]
        results.sort(key=lambda r: (r is not self.winner, r.loss(self.search.metric)))
        return list(map(self._build_entry, results))

    def _build_entry(self, result: CandidateResult) -> Entry:
        metric, stats = self.search.metric, result.pooled
        return Entry(
            algorithm=result.candidate.method.name,
            params=result.params,
            expand=result.candidate.expand,
            select=result.candidate.select,
            chosen=result is self.winner,
            metric=metric,
            score=stats.score(metric) if stats else None,
            std_error=_compute_standard_error(result.fold_losses(metric)),
            metrics=stats.headline() if stats else None,
            error=result.error.detail if result.error else None,
        )


@dataclass(frozen=True)
class _Trial:
    """The cross-validation of one candidate, as a task for any worker."""

    candidate: Candidate
    subset: Subset
    rule: DecisionRule
    deadline: float
    reuses_path: bool
    """Whether to score the folds by the rough fits of tuning, which saves fitting them again."""
    tuning: Tuning | None
    """That of the same model without `rules`, which holds with them too."""
    leader: Sequence[PredictionStats] = ()
    """The folds to keep up with, if there is a race."""
    margin: tuple[float, float] = COMPLEX_MARGIN
    fits: FitRunner = field(default_factory=FitRunner)

    def run(self) -> CandidateResult:
        data, start = self.subset.data, time.time()

        def check_deadline() -> None:
            data.examples.tick()
            if time.time() - start > MAX_TIME_SHARE * (self.deadline - start):
                raise OutOfTime

        try:
            self._check_room_to_improve()
            check_deadline()
            return self._validate(replace(self.subset, data=data.with_tick(check_deadline)))
        except Unavailable:
            raise
        except ClassifydError as error:
            return CandidateResult.failed(self.candidate, error.with_traceback(None))
        except Exception:
            log.exception("A candidate of `%s` failed unexpectedly.", self.candidate.method.name)
            detail = "The fit failed unexpectedly. The server's log has more."
            return CandidateResult.failed(self.candidate, ClassifydError("internal_error", detail))

    def _validate(self, subset: Subset) -> CandidateResult:
        candidate, tuning = self.candidate, self.tuning
        if tuning is None and self.reuses_path and candidate == candidate.without_rules:
            sample = candidate.sample(subset, fit_encoder(subset, candidate.layout(subset.data)))
            path = candidate.method.path(sample, candidate.params)
            if path and (result := self._race_along(path, subset, sample)):
                return result
        params = candidate.params
        if tuning is None:
            plain = fit(candidate.without_rules, subset)
            params, tuning = plain.estimator.classifier.params, plain.tuning
        settings = {tuning.setting: tuning.chosen} if tuning else {}
        fixed = replace(candidate, params=candidate.params.replace(**settings))
        folds: list[PredictionStats] = []
        tasks = [partial(self._test_fold, fixed, *split) for split in subset.splits()]
        for stats in self.fits.run(tasks, ahead=0):
            folds.append(stats)
            self._check_pace(PredictionStats.pool(folds).score("log_loss"), len(folds))
        shown = params.replace(**settings)
        return CandidateResult(candidate, shown.model_dump(mode="json"), folds, tuning=tuning)

    def _test_fold(self, candidate: Candidate, train: Subset, test: Subset) -> PredictionStats:
        return evaluate_fold(fit(candidate, train), test, self.rule).stats

    def _race_along(
        self, path: ParamPath, subset: Subset, sample: Sample
    ) -> CandidateResult | None:
        """Tune on one more fold at a time. Return None if there are too few rows to tune."""
        curves = trace_path(self.candidate, subset, path, sample)

        def choose(count: int) -> Tuning | None:
            """Choose by the first folds. No step of a curve is fitted twice."""
            copies = [tee(curve) for curve in curves[:count]]
            curves[:count] = [kept for kept, _ in copies]
            zipped = self.fits.zip([copy for _, copy in copies])
            return choose_value(self.candidate, subset, path, zipped)

        for count in range(1, len(self.leader)):
            if self.fits.is_parallel and count % 2:
                choose(count + 1)  # The next fold is fitted beside this one.
            if so_far := choose(count):
                self._check_pace(so_far.scores[path.values.index(so_far.chosen)], count)
        if (tuning := choose(len(curves))) is None:
            return None
        steps = [next(islice(c, path.values.index(tuning.chosen), None))[0] for c in curves]
        decided = [step._replace(predictions=self.rule.decide(step.predictions)) for step in steps]
        folds = [step.stats(self.rule.positive) for step in decided]
        params = self.candidate.params.model_dump(mode="json") | {path.setting: tuning.chosen}
        return CandidateResult(self.candidate, params, folds, tuning=tuning)

    def _check_room_to_improve(self) -> None:
        if self.candidate.method.passes > 1 and _is_negligible(self.leader):
            detail = "Not tried: a quicker candidate leaves too little error to improve on."
            raise Invalid("dropped", detail)

    def _check_pace(self, loss: float | None, n_folds: int) -> None:
        """Raise if the log loss of the first folds is too far behind the leader's."""
        if loss is None or n_folds >= len(self.leader):
            return
        pooled, (total, share) = PredictionStats.pool(self.leader[:n_folds]), self.margin
        bar = as_loss("log_loss", pooled.score("log_loss"))
        if loss - bar > max(total / _count_rows([pooled]), share * bar):
            raise Invalid(
                "dropped",
                f"Dropped after {n_folds} of {len(self.leader)} folds, with a log loss of "
                f"{loss:.3f} against the leader's {bar:.3f}.",
            )


def _count_rows(folds: Sequence[PredictionStats]) -> float:
    return max(1, sum(max(fold.rows, fold.total) for fold in folds))


def _is_negligible(folds: Sequence[PredictionStats]) -> bool:
    if not folds:
        return False
    pooled, (total, mean) = PredictionStats.pool(folds), NEGLIGIBLE_LOSS
    return as_loss("log_loss", pooled.score("log_loss")) < min(total / _count_rows(folds), mean)


def _compute_standard_error(values: Sequence[float]) -> float | None:
    finite = [value for value in values if np.isfinite(value)]
    return float(np.std(finite, ddof=1) / np.sqrt(len(finite))) if len(finite) > 1 else None
