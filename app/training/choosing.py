"""Model selection: pick the candidate to fit, and decide whether validation is nested."""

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
"""Roughly how many times longer a search takes when it is repeated in every fold."""


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    standings: Standings | None
    nests: bool
    """Whether the data is small enough for nested cross-validation."""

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
        """Run the search that the request asks for, if any.

        `auto` searches on a sample of the rows, which is small enough to send to any worker.
        """
        nested = spec.validation is not None and study.whole.n_rows <= MAX_NESTED_ROWS
        if (search := contest_for(spec, study, rule, limits)) is None:
            return cls(sole_candidate(spec, study, limits), None, nested)
        meter.begin("choosing", 0.5, len(search.candidates))
        if spec.algorithm == "auto":
            search = replace(search, seconds=search.seconds / (NESTED_COST if nested else 1))
            cv_results = search.run(study.sampled().whole, runner, meter.tick)
        else:
            cv_results = search.run(study.watched(unwatched).whole, IN_PROCESS, meter.tick)
        return cls(cv_results.winner.candidate, cv_results, nested)

    def in_folds(self, final: Fit) -> tuple[Callable[[Part], Fit], Tuned]:
        """Return the function that fits each validation fold, and how it treats tuning."""
        if self.standings is None and final.tuning is None:
            return partial(fit, self.candidate), "none"
        if not self.nests:
            return partial(fit, final.candidate), "same_folds"
        if self.standings is None:
            return partial(fit, self.candidate), "nested"
        return partial(_search_and_fit, self.standings.rematch()), "nested"


def _search_and_fit(search: Contest, subset: Part) -> Fit:
    return fit(search.run(subset).winner.candidate, subset)
