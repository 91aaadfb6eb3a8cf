"""Candidates on the same folds, and the choice among them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from app.errors import ClassifydError, Invalid
from app.partitions import IN_PROCESS, Runner, Tick
from app.pipeline.decision import Rule
from app.training.candidate import Candidate
from app.training.fitting import fit
from app.training.held_out import tested
from app.training.report import Entry
from app.training.request import Metric
from app.training.study import Part
from app.training.tally import Tally, shortfall

NEGLIGIBLE = 1e-4
GREED = 2 / 3


class OutOfTime(ClassifydError):
    def __init__(self, *_: object) -> None:
        super().__init__("out_of_time", "The time budget ran out. Raise `params.seconds`.")


@dataclass(frozen=True)
class Result:
    candidate: Candidate
    """As it was entered."""
    params: dict[str, object]
    """As they were resolved."""
    folds: Sequence[Tally] = ()
    error: ClassifydError | None = None

    @classmethod
    def failed(cls, candidate: Candidate, error: ClassifydError) -> "Result":
        return cls(candidate, candidate.params.model_dump(mode="json"), error=error)

    def shortfall(self, metric: Metric) -> float:
        return shortfall(metric, Tally.pooled(self.folds).score(metric) if self.folds else None)

    def shortfalls(self, metric: Metric) -> list[float]:
        return [shortfall(metric, fold.score(metric)) for fold in self.folds]


@dataclass(frozen=True)
class Contest:
    candidates: Sequence[Candidate]
    """Simplest first."""
    metric: Metric
    rule: Rule
    prefers_simple: bool
    seconds: float = np.inf
    barred: Sequence[Result] = field(default_factory=list)

    def run(self, part: Part, runner: Runner = IN_PROCESS, tick: Tick | None = None) -> "Standings":
        """The quick methods go first, and the very first is let finish whatever the time."""
        queue = sorted(self.candidates, key=lambda c: c.method.passes > 1 or c.method.keeps_rows)
        deadlines = [np.inf, *[time.time() + self.seconds] * (len(queue) - 1)]
        pairs = zip(queue, deadlines, strict=True)
        tasks = [partial(_attempt, candidate, part, self.rule, end) for candidate, end in pairs]
        results = list(runner.run(tasks, tick or part.study.examples.tick))
        results.sort(key=lambda result: self.candidates.index(result.candidate))
        return Standings(self, results, self._winner(results))

    def _winner(self, results: Sequence[Result]) -> Result:
        best = min(results, key=lambda result: result.shortfall(self.metric))
        if np.isfinite(best.shortfall(self.metric)):
            level = (r for r in results if self.prefers_simple and self._within_noise(r, best))
            return next(level, best)
        untried = (r for r in results if r.error is None or isinstance(r.error, OutOfTime))
        if (first := next(untried, None)) is None:
            raise results[0].error or AssertionError
        return first

    def _within_noise(self, result: Result, best: Result) -> bool:
        """Behind by no more than two standard errors of the differences, fold by fold. So that
        an erratic candidate cannot hide in its own noise, also by no more than one of the best."""
        if not result.folds:
            return False
        mine, theirs = result.shortfalls(self.metric), best.shortfalls(self.metric)
        differences = [a - b for a, b in zip(mine, theirs, strict=True)]
        noise = min(2 * (_standard_error(differences) or 0), _standard_error(theirs) or 0)
        behind = result.shortfall(self.metric) - best.shortfall(self.metric)
        return behind <= max(noise, NEGLIGIBLE)


@dataclass(frozen=True)
class Standings:
    contest: Contest
    results: Sequence[Result]
    winner: Result

    def rematch(self) -> Contest:
        """The same contest among those that finished, to be repeated inside a fold."""
        finished = [r.candidate for r in self.results if r.folds or r is self.winner]
        return replace(self.contest, candidates=finished, seconds=np.inf)

    def leaderboard(self) -> list[Entry]:
        results = [*self.results, *self.contest.barred]
        results.sort(key=lambda r: (r is not self.winner, r.shortfall(self.contest.metric)))
        return list(map(self._entry, results))

    def _entry(self, result: Result) -> Entry:
        metric, tally = self.contest.metric, Tally.pooled(result.folds) if result.folds else None
        return Entry(
            algorithm=result.candidate.method.name,
            params=result.params,
            expand=result.candidate.expand,
            chosen=result is self.winner,
            metric=metric,
            score=tally.score(metric) if tally else None,
            std_error=_standard_error(result.shortfalls(metric)),
            metrics=tally.headline() if tally else None,
            error=result.error.detail if result.error else None,
        )


def _attempt(candidate: Candidate, part: Part, rule: Rule, deadline: float) -> Result:
    """A slow candidate may take only so much of the time left, which leaves some for the rest."""
    tick, start = part.study.examples.tick, time.time()

    def in_time() -> None:
        tick()
        if time.time() - start > GREED * (deadline - start):
            raise OutOfTime

    part = Part(part.study.watched(in_time), part.slots)
    try:
        in_time()
        whole = fit(candidate, part)
        folds = [tested(fit(whole.candidate, a), b, rule).tally for a, b in part.splits()]
    except (Invalid, OutOfTime) as error:
        return Result.failed(candidate, error.with_traceback(None))
    return Result(candidate, whole.scorer.classifier.params.model_dump(mode="json"), folds)


def _standard_error(values: Sequence[float]) -> float | None:
    known = [value for value in values if np.isfinite(value)]
    return float(np.std(known, ddof=1) / np.sqrt(len(known))) if len(known) > 1 else None
