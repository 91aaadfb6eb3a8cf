"""Compute the class moments of every fold in one pass over the data.

If nothing is imputed or expanded, a fold's encoding differs from the whole table's only by a shift
and a scale of each term. The moments are therefore computed once for each fold id, and then merged
and rescaled for each training subset.
"""

from functools import partial, reduce
from operator import add

from app.classifiers.moments import Moments, Scatter
from app.pipeline.encoder import Encoder
from app.training.examples import Examples
from app.training.study import Part, Study

MAX_CELLS = 250_000


def reusable_moments(part: Part, encoder: Encoder, kind: Scatter) -> Moments | None:
    """Return the subset's moments under `encoder`, or None if they need a separate pass."""
    study, layout = part.study, encoder.layout
    imputes = any(f.used and f.missing and f.type != "categorical" for f in study.schema.features)
    cells = (
        study.survey.counts.size * layout.n_terms * (1 if kind == "diagonal" else layout.n_terms)
    )
    if part.is_whole or imputes or layout.expand or cells > MAX_CELLS or not part.counts.all():
        return None
    if (key := (layout.encoding, kind)) not in study.slot_moments:
        study.slot_moments[key] = _compute_fold_moments(study, study.whole.encoder(layout), kind)
    overall, per_fold = study.slot_moments[key]
    ratios = encoder.gains / (overall.gains + (overall.gains == 0))
    shifts = (overall.centres - encoder.centres) * encoder.gains
    return reduce(add, (per_fold[fold_id] for fold_id in part.slots)).moved(ratios, shifts)


def _compute_fold_moments(
    data: Study, encoder: Encoder, kind: Scatter
) -> tuple[Encoder, list[Moments]]:
    chunks = data.whole.runs(encoder.layout.n_terms // 4 + 1)
    compute = partial(_compute_chunk_moments, encoder, data.survey.counts.shape, kind)
    return encoder, chunks.fold(compute, _merge_moments)


def _compute_chunk_moments(
    encoder: Encoder, shape: tuple[int, int], kind: Scatter, chunk: Examples
) -> list[Moments]:
    folds = (chunk.within((fold_id,)) for fold_id in range(shape[0]))
    return [Moments.of(encoder.encode(rows.batch), rows.y, shape[1], kind) for rows in folds]


def _merge_moments(first: list[Moments], second: list[Moments]) -> list[Moments]:
    return list(map(add, first, second))
