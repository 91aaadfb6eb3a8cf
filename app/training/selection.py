"""Model selection: the candidates that a request calls for, and the choice of one to fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from app.classifiers.base import AutoCandidate, Classifier
from app.classifiers.catalogue import CLASSIFIERS
from app.errors import ClassifydError, Invalid
from app.evaluation.schemas import Metric
from app.limits import Limits
from app.partitions import IN_PROCESS, Runner, no_tick
from app.pipeline.postprocessing import DecisionRule
from app.pipeline.preprocess import Expand
from app.tables.table import Table
from app.training.cross_validation import TuningMode
from app.training.data.columns import assign_roles
from app.training.data.training_data import Subset, TrainingData
from app.training.fitting import Candidate, FitResult, fit
from app.training.progress import ProgressTracker
from app.training.request import AutoParams, TrainingSpec, combinations
from app.training.search import CandidateResult, CVResults, ModelSearch

MAX_NESTED_ROWS = 1_000
NESTED_COST = 4
"""Roughly how many times longer a search takes when it is repeated in every fold."""

MAX_DERIVED_TERMS = 400
MAX_DENSE_WORDS = 300
MAX_STORED_CELLS = 20_000_000


@dataclass(frozen=True)
class Selection:
    candidate: Candidate
    cv_results: CVResults | None
    nested: bool
    """Whether the data is small enough for nested cross-validation."""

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
        if (search := build_search(spec, data, rule, limits)) is None:
            return cls(sole_candidate(spec, data, limits), None, nested)
        tracker.begin("choosing", 0.5, len(search.candidates))
        if spec.algorithm == "auto":
            search = replace(search, seconds=search.seconds / (NESTED_COST if nested else 1))
            cv_results = search.run(data.on_subsample().whole, runner, tracker.tick)
        else:
            cv_results = search.run(data.with_tick(no_tick).whole, IN_PROCESS, tracker.tick)
        return cls(cv_results.winner.candidate, cv_results, nested)

    def in_folds(self, final: FitResult) -> tuple[Callable[[Subset], FitResult], TuningMode]:
        """Return the function that fits each validation fold, and how it treats tuning."""
        if self.cv_results is None and final.tuning is None:
            return partial(fit, self.candidate), "none"
        if not self.nested:
            return partial(fit, final.candidate), "same_folds"
        if self.cv_results is None:
            return partial(fit, self.candidate), "nested"
        return partial(_search_and_fit, self.cv_results.for_inner_folds()), "nested"


def _search_and_fit(search: ModelSearch, subset: Subset) -> FitResult:
    return fit(search.run(subset).winner.candidate, subset)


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
        accepted, rejected = _screen_candidates(
            _list_auto_candidates(spec, data, metric), data, limits, skip_slow=True
        )
        return ModelSearch(accepted, metric, rule, True, spec.params.seconds, rejected)
    if not spec.search:
        return None
    method = CLASSIFIERS[spec.algorithm]
    metric = _get_metric(spec) or method.metric
    if metric == "log_loss" and not method.probabilistic:
        detail = f"`{method.name}` gives no probabilities, and so no log loss to search by."
        raise Invalid.at(["validation", "metric"], "invalid_request", detail)
    settings = combinations(spec.params, spec.search)
    candidates = [Candidate(method, params, spec.preprocess.expand, metric) for params in settings]
    accepted, rejected = _screen_candidates(candidates, data, limits, skip_slow=False)
    return ModelSearch(accepted, metric, rule, False, rejected=rejected)


def _get_metric(spec: TrainingSpec) -> Metric | None:
    return spec.validation.metric if spec.validation else None


def _list_auto_candidates(
    spec: TrainingSpec, data: TrainingData, metric: Metric
) -> list[Candidate]:
    """List the candidates of `auto`, simplest first. A requested `expand` replaces their own."""
    given = spec.preprocess.expand
    numeric = any(f.used and f.type in ("numeric", "date") for f in data.schema.features)
    wide = len(data.schema.features) >= data.whole.n_rows

    def candidate(method: type[Classifier], auto_candidate: AutoCandidate) -> Candidate:
        expand = Expand.model_validate(auto_candidate.expand) if auto_candidate.expand else given
        return Candidate(
            method, method.Params.model_validate(auto_candidate.params or {}), expand, metric
        )

    auto_candidates = [
        (method, auto_candidate)
        for method in CLASSIFIERS.values()
        for auto_candidate in method.auto_candidates
    ]
    return [
        candidate(method, auto_candidate)
        for method, auto_candidate in sorted(auto_candidates, key=lambda entry: entry[1].complexity)
        if (not auto_candidate.expand or (numeric and not given))
        and (auto_candidate.suits_wide or not wide)
    ]


def _screen_candidates(
    candidates: list[Candidate], data: TrainingData, limits: Limits, *, skip_slow: bool
) -> tuple[list[Candidate], list[CandidateResult]]:
    """Split the candidates into accepted and rejected. Raise if none is accepted."""
    accepted, rejected = [], []
    for candidate in candidates:
        try:
            candidate.params.check(data.classes)
            if skip_slow:
                _check_suitable(candidate, data)
            candidate.check_size(data, limits)
            accepted.append(candidate)
        except ClassifydError as error:
            rejected.append(CandidateResult.failed(candidate, error))
    if not accepted:
        raise rejected[0].error or AssertionError
    return accepted, rejected


def _check_suitable(candidate: Candidate, data: TrainingData) -> None:
    """Raise if a candidate is valid but too slow to fit or serve for `auto` to try it."""
    layout = candidate.layout(data)
    derived = layout.derived.stop - layout.derived.start
    words = layout.n_terms - layout.derived.stop
    if derived > MAX_DERIVED_TERMS and not data.preprocess.expand:
        reason = f"it would add {derived:,} terms"
    elif words > MAX_DENSE_WORDS and not layout.encoding.sparse:
        reason = f"it does not support sparse counts of {words:,} words"
    elif candidate.method.keeps_rows and data.whole.n_rows * layout.n_terms > MAX_STORED_CELLS:
        reason = f"it would search {data.whole.n_rows:,} rows for every prediction"
    else:
        return
    raise Invalid("unsuitable", f"Not tried: {reason}.")
