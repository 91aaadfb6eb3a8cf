"""Which candidate to fit, and how much of that choice validation must repeat to stay honest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from app.limits import Limits
from app.partitions import IN_PROCESS, Runner, unwatched
from app.pipeline.decision import Rule
from app.training.candidate import Candidate
from app.training.contest import Contest, Standings
from app.training.entrants import contest_for, sole_candidate
from app.training.fitting import Fit, fit
from app.training.progress import Meter
from app.training.request import TrainingSpec
from app.training.study import Part, Study
from app.training.validation import Tuned

MAX_NESTED_ROWS = 1_000
NESTED_COST = 4
"""About how many times longer a contest takes when it is repeated in every fold."""


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    standings: Standings | None
    nests: bool

    @classmethod
    def of(
        cls,
        spec: TrainingSpec,
        study: Study,
        rule: Rule,
        limits: Limits,
        runner: Runner,
        meter: Meter,
    ) -> Self:
        """`auto` runs on a sample, which can be sent whole to wherever a candidate is tried."""
        nests = spec.validation is not None and study.whole.n_rows <= MAX_NESTED_ROWS
        if (contest := contest_for(spec, study, rule, limits)) is None:
            return cls(sole_candidate(spec, study, limits), None, nests)
        meter.begin("choosing", 0.5, len(contest.candidates))
        if spec.algorithm == "auto":
            contest = replace(contest, seconds=contest.seconds / (NESTED_COST if nests else 1))
            standings = contest.run(study.sampled().whole, runner, meter.tick)
        else:
            standings = contest.run(study.watched(unwatched).whole, IN_PROCESS, meter.tick)
        return cls(standings.winner.candidate, standings, nests)

    def in_folds(self, final: Fit) -> tuple[Callable[[Part], Fit], Tuned]:
        if self.standings is None and final.tuning is None:
            return partial(fit, self.candidate), "none"
        if not self.nests:
            return partial(fit, final.candidate), "same_folds"
        if self.standings is None:
            return partial(fit, self.candidate), "nested"
        return partial(_chosen_afresh, self.standings.rematch()), "nested"


def _chosen_afresh(contest: Contest, part: Part) -> Fit:
    return fit(contest.run(part).winner.candidate, part)
