"""Model search: cross-validate the candidates on the same folds and select one."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from app.errors import ClassifydError, Invalid
from app.evaluation.schemas import Metric
from app.evaluation.statistics import PredictionStats, as_loss
from app.partitions import IN_PROCESS, Runner, Tick
from app.pipeline.postprocessing import DecisionRule
from app.training.data.training_data import Subset
from app.training.fitting import Candidate, fit
from app.training.held_out import evaluate_fold
from app.training.report import Entry

SCORE_TOLERANCE = 1e-4
MAX_TIME_SHARE = 2 / 3
"""The largest share of the remaining time budget that one candidate may use."""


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

    @classmethod
    def failed(cls, candidate: Candidate, error: ClassifydError) -> "CandidateResult":
        return cls(candidate, candidate.params.model_dump(mode="json"), error=error)

    def loss(self, metric: Metric) -> float:
        return as_loss(
            metric, PredictionStats.pool(self.folds).score(metric) if self.folds else None
        )

    def fold_losses(self, metric: Metric) -> list[float]:
        return [as_loss(metric, fold.score(metric)) for fold in self.folds]


@dataclass(frozen=True)
class ModelSearch:
    candidates: Sequence[Candidate]
    """Ordered from simplest to most complex."""
    metric: Metric
    rule: DecisionRule
    prefers_simple: bool
    """Whether to select the simplest candidate whose score is within noise of the best."""
    seconds: float = np.inf
    rejected: Sequence[CandidateResult] = field(default_factory=list)
    """Candidates that were rejected before fitting. They still appear in the leaderboard."""

    def run(
        self, subset: Subset, runner: Runner = IN_PROCESS, tick: Tick | None = None
    ) -> "CVResults":
        """Cross-validate the candidates, fastest methods first. The first one has no deadline."""
        queue = sorted(self.candidates, key=lambda c: c.method.passes > 1 or c.method.keeps_rows)
        deadlines = [np.inf, *[time.time() + self.seconds] * (len(queue) - 1)]
        pairs = zip(queue, deadlines, strict=True)
        tasks = [
            partial(_cross_validate, candidate, subset, self.rule, end) for candidate, end in pairs
        ]
        results = list(runner.run(tasks, tick or subset.data.examples.tick))
        results.sort(key=lambda result: self.candidates.index(result.candidate))
        return CVResults(self, results, self._select_best(results))

    def _select_best(self, results: Sequence[CandidateResult]) -> CandidateResult:
        best = min(results, key=lambda result: result.loss(self.metric))
        if np.isfinite(best.loss(self.metric)):
            comparable = (
                r for r in results if self.prefers_simple and self._is_within_noise(r, best)
            )
            return next(comparable, best)
        untried = (r for r in results if r.error is None or isinstance(r.error, OutOfTime))
        if (first := next(untried, None)) is None:
            raise results[0].error or AssertionError
        return first

    def _is_within_noise(self, result: CandidateResult, best: CandidateResult) -> bool:
        """Return whether `result` is statistically tied with `best`.

        It may trail by two standard errors of the per-fold differences. The gap is also capped at
        one standard error of `best`, so that high variance does not make a candidate tie.
        """
        if not result.folds:
            return False
        losses, best_losses = result.fold_losses(self.metric), best.fold_losses(self.metric)
        differences = [a - b for a, b in zip(losses, best_losses, strict=True)]
        noise = min(
            2 * (_compute_standard_error(differences) or 0),
            _compute_standard_error(best_losses) or 0,
        )
        gap = result.loss(self.metric) - best.loss(self.metric)
        return gap <= max(noise, SCORE_TOLERANCE)


@dataclass(frozen=True)
class CVResults:
    search: ModelSearch
    results: Sequence[CandidateResult]
    winner: CandidateResult

    def for_inner_folds(self) -> ModelSearch:
        """Return a search over the candidates that finished, for use inside an outer fold."""
        finished = [r.candidate for r in self.results if r.folds or r is self.winner]
        return replace(self.search, candidates=finished, seconds=np.inf)

    def leaderboard(self) -> list[Entry]:
        results = [*self.results, *self.search.rejected]
        results.sort(key=lambda r: (r is not self.winner, r.loss(self.search.metric)))
        return list(map(self._build_entry, results))

    def _build_entry(self, result: CandidateResult) -> Entry:
        metric, stats = (
            self.search.metric,
            PredictionStats.pool(result.folds) if result.folds else None,
        )
        return Entry(
            algorithm=result.candidate.method.name,
            params=result.params,
            expand=result.candidate.expand,
            chosen=result is self.winner,
            metric=metric,
            score=stats.score(metric) if stats else None,
            std_error=_compute_standard_error(result.fold_losses(metric)),
            metrics=stats.headline() if stats else None,
            error=result.error.detail if result.error else None,
        )


def _cross_validate(
    candidate: Candidate, subset: Subset, rule: DecisionRule, deadline: float
) -> CandidateResult:
    """Tune and cross-validate one candidate within its share of the time budget."""
    tick, start = subset.data.examples.tick, time.time()

    def check_deadline() -> None:
        tick()
        if time.time() - start > MAX_TIME_SHARE * (deadline - start):
            raise OutOfTime

    subset = Subset(subset.data.with_tick(check_deadline), subset.fold_ids)
    try:
        check_deadline()
        full_fit = fit(candidate, subset)
        folds = [
            evaluate_fold(fit(full_fit.candidate, train), test, rule).stats
            for train, test in subset.splits()
        ]
    except (Invalid, OutOfTime) as error:
        return CandidateResult.failed(candidate, error.with_traceback(None))
    return CandidateResult(
        candidate, full_fit.estimator.classifier.params.model_dump(mode="json"), folds
    )


def _compute_standard_error(values: Sequence[float]) -> float | None:
    finite = [value for value in values if np.isfinite(value)]
    return float(np.std(finite, ddof=1) / np.sqrt(len(finite))) if len(finite) > 1 else None
