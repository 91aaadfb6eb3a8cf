"""Build the candidate models for a training request."""

from app.classifiers.base import Classifier, Trial
from app.classifiers.catalogue import CLASSIFIERS
from app.errors import ClassifydError, Invalid
from app.limits import Limits
from app.pipeline.decision import Rule
from app.pipeline.preprocess import Expand
from app.tables.table import Table
from app.training.candidate import Candidate
from app.training.contest import Contest, Result
from app.training.request import AutoParams, Metric, TrainingSpec, combinations
from app.training.roles import roles_of
from app.training.study import Study

MAX_DERIVED_TERMS = 400
MAX_DENSE_WORDS = 300
MAX_STORED_CELLS = 20_000_000


def check_stored_rows(spec: TrainingSpec, table: Table, limits: Limits) -> None:
    """Check from the table's shape alone that a method which stores its rows fits in memory."""
    if (method := CLASSIFIERS.get(spec.algorithm)) and method.keeps_rows:
        features = len(roles_of(table, spec).features)
        Candidate(method, spec.params, None, None).check_memory(table.rows, features, 2, limits)


def sole_candidate(spec: TrainingSpec, study: Study, limits: Limits) -> Candidate:
    candidate = Candidate(
        CLASSIFIERS[spec.algorithm], spec.params, spec.preprocess.expand, _get_metric(spec)
    )
    candidate.check_size(study, limits)
    return candidate


def contest_for(spec: TrainingSpec, study: Study, rule: Rule, limits: Limits) -> Contest | None:
    """Return the search for `auto` or `search`, or None if the request names a single model."""
    if isinstance(spec.params, AutoParams):
        metric = _get_metric(spec) or "log_loss"
        accepted, rejected = _screen_candidates(
            _list_auto_candidates(spec, study, metric), study, limits, skip_slow=True
        )
        return Contest(accepted, metric, rule, True, spec.params.seconds, rejected)
    if not spec.search:
        return None
    method = CLASSIFIERS[spec.algorithm]
    metric = _get_metric(spec) or method.metric
    if metric == "log_loss" and not method.probabilistic:
        detail = f"`{method.name}` gives no probabilities, and so no log loss to search by."
        raise Invalid.at(["validation", "metric"], "invalid_request", detail)
    settings = combinations(spec.params, spec.search)
    candidates = [Candidate(method, params, spec.preprocess.expand, metric) for params in settings]
    accepted, rejected = _screen_candidates(candidates, study, limits, skip_slow=False)
    return Contest(accepted, metric, rule, False, barred=rejected)


def _get_metric(spec: TrainingSpec) -> Metric | None:
    return spec.validation.metric if spec.validation else None


def _list_auto_candidates(spec: TrainingSpec, study: Study, metric: Metric) -> list[Candidate]:
    """List the candidates of `auto`, simplest first. A requested `expand` replaces their own."""
    given = spec.preprocess.expand
    numeric = any(f.used and f.type in ("numeric", "date") for f in study.schema.features)
    wide = len(study.schema.features) >= study.whole.n_rows

    def candidate(method: type[Classifier], trial: Trial) -> Candidate:
        expand = Expand.model_validate(trial.expand) if trial.expand else given
        return Candidate(method, method.Params.model_validate(trial.params or {}), expand, metric)

    trials = [(method, trial) for method in CLASSIFIERS.values() for trial in method.trials]
    return [
        candidate(method, trial)
        for method, trial in sorted(trials, key=lambda entry: entry[1].complexity)
        if (not trial.expand or (numeric and not given)) and (trial.suits_wide or not wide)
    ]


def _screen_candidates(
    candidates: list[Candidate], study: Study, limits: Limits, *, skip_slow: bool
) -> tuple[list[Candidate], list[Result]]:
    """Split the candidates into accepted and rejected. Raise if none is accepted."""
    accepted, rejected = [], []
    for candidate in candidates:
        try:
            candidate.params.check(study.classes)
            if skip_slow:
                _check_suitable(candidate, study)
            candidate.check_size(study, limits)
            accepted.append(candidate)
        except ClassifydError as error:
            rejected.append(Result.failed(candidate, error))
    if not accepted:
        raise rejected[0].error or AssertionError
    return accepted, rejected


def _check_suitable(candidate: Candidate, study: Study) -> None:
    """Raise if a candidate is valid but too slow to fit or serve for `auto` to try it."""
    layout = candidate.layout(study)
    derived = layout.derived.stop - layout.derived.start
    words = layout.n_terms - layout.derived.stop
    if derived > MAX_DERIVED_TERMS and not study.preprocess.expand:
        reason = f"it would add {derived:,} terms"
    elif words > MAX_DENSE_WORDS and not layout.encoding.sparse:
        reason = f"it does not support sparse counts of {words:,} words"
    elif candidate.method.keeps_rows and study.whole.n_rows * layout.n_terms > MAX_STORED_CELLS:
        reason = f"it would search {study.whole.n_rows:,} rows for every prediction"
    else:
        return
    raise Invalid("unsuitable", f"Not tried: {reason}.")
