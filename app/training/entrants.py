"""The candidates that a request calls for."""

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
    """A method that keeps its rows can be refused on the table's shape, before a row is read."""
    if (method := CLASSIFIERS.get(spec.algorithm)) and method.keeps_rows:
        features = len(roles_of(table, spec).features)
        Candidate(method, spec.params, None, None).check_memory(table.rows, features, 2, limits)


def sole_candidate(spec: TrainingSpec, study: Study, limits: Limits) -> Candidate:
    candidate = Candidate(
        CLASSIFIERS[spec.algorithm], spec.params, spec.preprocess.expand, _metric(spec)
    )
    candidate.check_size(study, limits)
    return candidate


def contest_for(spec: TrainingSpec, study: Study, rule: Rule, limits: Limits) -> Contest | None:
    if isinstance(spec.params, AutoParams):
        metric = _metric(spec) or "log_loss"
        fit, barred = _screened(_trials(spec, study, metric), study, limits, by_habit=True)
        return Contest(fit, metric, rule, True, spec.params.seconds, barred)
    if not spec.search:
        return None
    method = CLASSIFIERS[spec.algorithm]
    metric = _metric(spec) or method.metric
    if metric == "log_loss" and not method.probabilistic:
        detail = f"`{method.name}` gives no probabilities, and so no log loss to search by."
        raise Invalid.at(["validation", "metric"], "invalid_request", detail)
    settings = combinations(spec.params, spec.search)
    candidates = [Candidate(method, params, spec.preprocess.expand, metric) for params in settings]
    fit, barred = _screened(candidates, study, limits, by_habit=False)
    return Contest(fit, metric, rule, False, barred=barred)


def _metric(spec: TrainingSpec) -> Metric | None:
    return spec.validation.metric if spec.validation else None


def _trials(spec: TrainingSpec, study: Study, metric: Metric) -> list[Candidate]:
    """Simplest first. An expansion that the user asked for takes the place of their own."""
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


def _screened(
    candidates: list[Candidate], study: Study, limits: Limits, *, by_habit: bool
) -> tuple[list[Candidate], list[Result]]:
    fit, barred = [], []
    for candidate in candidates:
        try:
            candidate.params.check(study.classes)
            if by_habit:
                _check_suitable(candidate, study)
            candidate.check_size(study, limits)
            fit.append(candidate)
        except ClassifydError as error:
            barred.append(Result.failed(candidate, error))
    if not fit:
        raise barred[0].error or AssertionError
    return fit, barred


def _check_suitable(candidate: Candidate, study: Study) -> None:
    """`auto` passes over what is legal but would be slow to fit or to serve."""
    layout = candidate.layout(study)
    derived, words = (
        layout.derived.stop - layout.derived.start,
        layout.n_terms - layout.derived.stop,
    )
    if derived > MAX_DERIVED_TERMS and not study.preprocess.expand:
        why = f"it would add {derived:,} terms"
    elif words > MAX_DENSE_WORDS and not layout.encoding.sparse:
        why = f"it is not made for counts of {words:,} words"
    elif candidate.method.keeps_rows and study.whole.n_rows * layout.n_terms > MAX_STORED_CELLS:
        why = f"it would search {study.whole.n_rows:,} rows for every prediction"
    else:
        return
    raise Invalid("unsuitable", f"Not tried: {why}.")
