"""Model selection: the candidates that a request calls for, and the choice of one to fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from app.classifiers.catalogue import CLASSIFIERS
from app.compute.partitions import IN_PROCESS, Runner, no_tick
from app.config.limits import Limits
from app.core.errors import ClassifydError, Invalid
from app.core.notices import Notice
from app.evaluation.schemas import Metric
from app.pipeline.postprocessing import DecisionRule
from app.tables.table import Table
from app.training.auto import check_work, count_search_rows, list_candidates
from app.training.cross_validation import FoldFitting
from app.training.data.columns import assign_roles
from app.training.data.training_data import Subset, TrainingData
from app.training.fitting import Candidate, FitResult, fit
from app.training.parallel import FitRunner
from app.training.progress import ProgressTracker
from app.training.request import AutoParams, TrainingSpec, combinations
from app.training.search import CandidateResult, CVResults, ModelSearch

MAX_NESTED_ROWS = 1_000
NESTED_COST = 4
"""Roughly how many times longer a search takes when it is repeated in every fold."""


@dataclass(frozen=True)
class Selection:
    candidate: Candidate
    cv_results: CVResults | None
    nested: bool
    """Whether the data is small enough for nested cross-validation."""
    searched_share: float = 1
    """The share of the rows on which the search ran."""

    @classmethod
    def of(
        cls,
        spec: TrainingSpec,
        data: TrainingData,
        rule: DecisionRule,
        limits: Limits,
        runner: Runner,
        tracker: ProgressTracker,
    ) -> Self:
        """Run the search that the request asks for, if any.

        `auto` searches on a sample of the rows, which is small enough to send to any worker.
        """
        nested = spec.validation is not None and data.whole.n_rows <= MAX_NESTED_ROWS
        if rule.amounts:  # Tuning sees only encoded rows, which have no amounts to decide by.
            rule = DecisionRule(positive=rule.positive)
        if (search := build_search(spec, data, rule, limits)) is None:
            return cls(sole_candidate(spec, data, limits), None, nested)
        tracker.begin("choosing", 0.5, len(search.candidates))
        if search.is_auto:
            search = replace(search, seconds=search.seconds / (NESTED_COST if nested else 1))
            widest = max(candidate.layout(data).row_width for candidate in search.candidates)
            searched = data.on_subsample(count_search_rows(widest)).whole
        else:
            searched, runner = data.with_tick(no_tick).whole, IN_PROCESS
        cv_results = search.run(searched, runner, tracker.tick)
        is_sample = searched.n_rows < data.whole.n_rows
        share = min(1 - 1e-9, searched.totals.sum() / data.whole.totals.sum()) if is_sample else 1
        return cls(cv_results.winner.candidate, cv_results, nested, share)

    @property
    def notices(self) -> list[Notice]:
        return self.cv_results.notices() if self.cv_results else []

    def fit(self, whole: Subset) -> FitResult:
        """Fit the chosen candidate to all rows."""
        if self.cv_results is None:
            return fit(self.candidate, whole)
        winner, expand = self.cv_results.winner, self.candidate.expand
        if self.searched_share == 1:
            return winner.refit(whole)
        if not (expand and expand.pieces and winner.tuning):
            return fit(self.candidate, whole)
        # Tuning again on every row would cost many fits. The same prior on the weights is a
        # strength in inverse proportion to the rows.
        strength = float(f"{winner.tuning.chosen * self.searched_share:.3g}")
        params = self.candidate.params.replace(**{winner.tuning.setting: strength})
        return fit(replace(self.candidate, params=params), whole)

    def in_folds(self, final: FitResult, whole: Subset) -> FoldFitting:
        """Return how to fit each validation fold."""
        if self.cv_results is None and final.tuning is None:
            return FoldFitting(partial(fit, self.candidate), "none")
        if not self.nested:
            return self.as_chosen(final, whole)
        if self.cv_results is None:
            return FoldFitting(partial(fit, self.candidate), "nested")
        inner = self.cv_results.for_inner_folds()
        repeats_all = len(inner.candidates) == len(self.cv_results.results)
        return FoldFitting(
            partial(_search_and_fit, inner),
            "nested" if repeats_all else "nested_shortlist",
            self._choose_runner(inner.candidates, whole),
        )

    def as_chosen(self, final: FitResult, whole: Subset) -> FoldFitting:
        """Return how to fit other rows with the settings that all rows chose."""
        runner = self._choose_runner([final.candidate], whole)
        return FoldFitting(partial(fit, final.candidate), "same_folds", runner)

    def _choose_runner(self, candidates: Sequence[Candidate], whole: Subset) -> FitRunner:
        """Several fits at once stay small under `auto`, which bounds their work, and on words."""
        is_auto = self.cv_results is not None and self.cv_results.search.is_auto
        layouts = [candidate.layout(whole.data) for candidate in candidates]
        is_small = is_auto or all(layout.has_words for layout in layouts)
        return FitRunner.of(layouts, whole) if is_small else FitRunner()


def _search_and_fit(search: ModelSearch, subset: Subset) -> FitResult:
    return search.run(subset).winner.refit(subset)


def check_stored_rows(spec: TrainingSpec, table: Table, limits: Limits) -> None:
    """Check from the table's shape alone that a method which stores its rows fits in memory."""
    if (method := CLASSIFIERS.get(spec.algorithm)) and method.keeps_rows:
        features = len(assign_roles(table, spec).features)
        Candidate(method, spec.params, None, None).check_memory(table.rows, features, 2, limits)


def sole_candidate(spec: TrainingSpec, data: TrainingData, limits: Limits) -> Candidate:
    candidate = Candidate(
        CLASSIFIERS[spec.algorithm], spec.params, spec.preprocess.expand, _get_metric(spec)
    )
    candidate.check_size(data, limits)
    return candidate


def build_search(
    spec: TrainingSpec, data: TrainingData, rule: DecisionRule, limits: Limits
) -> ModelSearch | None:
    """Return the search for `auto` or `search`, or None if the request names a single model."""
    if isinstance(spec.params, AutoParams):
        metric = _get_metric(spec) or "log_loss"
        candidates = list_candidates(spec.params, data, metric)
        accepted, rejected = _screen_candidates(candidates, data, limits)
        return ModelSearch(accepted, metric, rule, True, spec.params.seconds or np.inf, rejected)
    if not spec.search:
        return None
    method = CLASSIFIERS[spec.algorithm]
    metric = _get_metric(spec) or method.metric
    if metric == "log_loss" and not method.probabilistic:
        detail = f"`{method.name}` gives no probabilities, and so no log loss to search by."
        raise Invalid.at(["validation", "metric"], "invalid_request", detail)
    settings = combinations(spec.params, spec.search)
    combined = [Candidate(method, params, spec.preprocess.expand, metric) for params in settings]
    accepted, rejected = _screen_candidates([(each, None) for each in combined], data, limits)
    return ModelSearch(accepted, metric, rule, False, rejected=rejected)


def _get_metric(spec: TrainingSpec) -> Metric | None:
    return spec.validation.metric if spec.validation else None


def _screen_candidates(
    candidates: Sequence[tuple[Candidate, float | None]], data: TrainingData, limits: Limits
) -> tuple[list[Candidate], list[CandidateResult]]:
    """Split the candidates into accepted and rejected. Raise if none is accepted.

    One that comes with a cost must also be within the work that `auto` allows.
    """
    accepted, rejected = [], []
    for candidate, cost in candidates:
        try:
            candidate.params.check(data.classes)
            if cost is not None:
                check_work(candidate, cost, data)
            candidate.check_size(data, limits)
            accepted.append(candidate)
        except ClassifydError as error:
            rejected.append(CandidateResult.failed(candidate, error))
    if not accepted:
        raise rejected[0].error or AssertionError
    return accepted, rejected
