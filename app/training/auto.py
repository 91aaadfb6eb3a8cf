"""The candidates of `auto`, and the limits on their work.

The limits count values and never seconds, so the same table always gets the same candidates.
"""

from app.classifiers.base import AutoCandidate
from app.classifiers.catalogue import CLASSIFIERS
from app.core.errors import Invalid
from app.evaluation.schemas import Metric
from app.pipeline.layout import MAX_DENSE_LEVELS, SPARSE_COST, TermLayout
from app.pipeline.preprocess import Expand, Select
from app.training.data.training_data import TrainingData
from app.training.fitting import Candidate
from app.training.request import AutoParams

MAX_SEARCH_CELLS = 9_000_000
MIN_SEARCH_ROWS = 5_000
MAX_WORK = 80_000_000
"""A candidate's cost, times the searched rows, its terms and its weight vectors."""
MIN_RULE_ROWS = 1_000
MAX_KERNEL_ROWS = 4_000
"""On more rows, rules are as good as a kernel of 300 landmarks, and quicker to find."""
MAX_BASIS_TERMS = 2_000
MAX_INTERACTION_CELLS = 100_000_000
"""Rows times terms, beyond which the final fit of pairs or a kernel would take too long."""
MAX_INDICATORS = 1_000
MAX_DENSE_WORDS = 300
MAX_FACTORISED = 20_000_000_000


def list_candidates(
    params: AutoParams, data: TrainingData, metric: Metric
) -> list[tuple[Candidate, float]]:
    """List the candidates and their costs, simplest first. A requested `expand` or `select`
    replaces their own."""
    given = data.preprocess.expand
    if params.interpretable and given and (given.kernel or given.rules):
        detail = (
            "A `kernel` or `rules` is no sum over features and pairs. Omit it, or `interpretable`."
        )
        raise Invalid.at(["params", "interpretable"], "invalid_params", detail)
    entries = [(method, each) for method in CLASSIFIERS.values() for each in method.auto_candidates]
    return [
        (
            Candidate(
                method,
                method.Params.model_validate(entry.params or {}),
                Expand.model_validate(entry.expand) if entry.expand else given,
                metric,
                Select(top=entry.top) if entry.top else None,
            ),
            entry.cost,
        )
        for method, entry in sorted(entries, key=lambda pair: pair[1].complexity)
        if _applies(entry, data) and (entry.interpretable or not params.interpretable)
    ]


def _applies(entry: AutoCandidate, data: TrainingData) -> bool:
    types = [feature.type for feature in data.schema.features if feature.is_predictor]
    scalars, select = (
        len(types) - types.count("text") - types.count("vector"),
        data.preprocess.select,
    )
    wide = (select.top if select else len(data.schema.features)) >= data.whole.n_rows
    if not (entry.suits_wide if wide else entry.suits_tall):
        return False
    if entry.top:
        return not select and scalars > entry.top
    if not entry.expand:
        return True
    if "rules" in entry.expand and data.whole.n_rows <= MIN_RULE_ROWS:
        return False
    if "kernel" in entry.expand and data.whole.n_rows > MAX_KERNEL_ROWS:
        return False
    is_additive = entry.expand.keys() == {"ramps"}
    return not data.preprocess.expand and (scalars > 0 if is_additive else scalars > 1)


def count_search_rows(terms: int) -> int:
    """Return on how many rows to search, so that a candidate's encoded rows can be cached."""
    return max(MIN_SEARCH_ROWS, MAX_SEARCH_CELLS // max(1, terms))


def check_work(candidate: Candidate, cost: float, data: TrainingData) -> None:
    """Raise if a candidate is valid but too slow to fit or serve for `auto` to try it."""
    layout, rows = candidate.layout(data), data.whole.n_rows
    searched = min(len(data.stats.subsample), count_search_rows(layout.row_width))
    words = layout.n_terms - layout.first_word
    levels = sum(each.terms.stop - each.terms.start for each in layout.categories)
    has_large_category = any(
        len(data.schema.features[each.feature].categories or ()) > MAX_DENSE_LEVELS
        for each in layout.categories
    )
    factorises = not layout.encoding.sparse
    if not data.preprocess.expand and (too_large := _explain_large_expansion(layout, rows)):
        reason = too_large
    elif words > MAX_DENSE_WORDS and not layout.encoding.sparse:
        reason = f"it does not support sparse counts of {words:,} words"
    elif (levels > MAX_INDICATORS or has_large_category) and not layout.encoding.sparse:
        n_levels = sum(len(each.levels) for each in layout.categories)
        reason = f"it does not support sparse indicators of {n_levels:,} levels"
    elif cost * searched * _count_row_work(layout, data) > MAX_WORK or (
        factorises and min(searched, layout.n_terms) ** 2 * layout.n_terms > MAX_FACTORISED
    ):
        reason = f"{layout.n_terms:,} terms and {len(data.classes):,} classes would take too long"
    else:
        return
    raise Invalid("unsuitable", f"Not tried: {reason}.")


def _explain_large_expansion(layout: TermLayout, rows: int) -> str | None:
    expand, derived = layout.expand, layout.derived.stop - layout.derived.start
    if expand is None:
        return None
    if layout.derived.stop > MAX_BASIS_TERMS:
        return f"it would add about {derived:,} terms"
    if (expand.pairs or expand.kernel) and rows * layout.derived.stop > MAX_INTERACTION_CELLS:
        return f"fitting about {derived:,} more terms to {rows:,} rows would take too long"
    return None


def _count_row_work(layout: TermLayout, data: TrainingData) -> float:
    """Return the products that scoring one row takes."""
    sample, vectors = data.stats.subsample, len(data.classes) if len(data.classes) > 2 else 1
    words = 0 if sample.batch.words is None else sample.batch.words.nnz / max(1, len(sample))
    return float(vectors * (layout.row_width + SPARSE_COST * words))
