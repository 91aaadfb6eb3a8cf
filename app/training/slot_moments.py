"""The moments of any fold, from one pass over all rows.

Where nothing is imputed or expanded, a fold's encoding differs from that of the whole table only
by a shift and a scale of each term. So moments are taken once for each slot, then merged and moved.
"""

from functools import partial, reduce
from operator import add

from app.classifiers.moments import Moments, Scatter
from app.pipeline.encoder import Encoder
from app.training.examples import Examples
from app.training.study import Part, Study

MAX_CELLS = 250_000


def reusable_moments(part: Part, encoder: Encoder, kind: Scatter) -> Moments | None:
    """Of the part's rows as `encoder` gives them; None where a pass of their own is needed."""
    study, layout = part.study, encoder.layout
    imputes = any(f.used and f.missing and f.type != "categorical" for f in study.schema.features)
    cells = (
        study.survey.counts.size * layout.n_terms * (1 if kind == "diagonal" else layout.n_terms)
    )
    if part.is_whole or imputes or layout.expand or cells > MAX_CELLS or not part.counts.all():
        return None
    if (key := (layout.encoding, kind)) not in study.slot_moments:
        study.slot_moments[key] = _by_slot(study, study.whole.encoder(layout), kind)
    overall, slots = study.slot_moments[key]
    ratios = encoder.gains / (overall.gains + (overall.gains == 0))
    shifts = (overall.centres - encoder.centres) * encoder.gains
    return reduce(add, (slots[slot] for slot in part.slots)).moved(ratios, shifts)


def _by_slot(study: Study, encoder: Encoder, kind: Scatter) -> tuple[Encoder, list[Moments]]:
    runs = study.whole.runs(encoder.layout.n_terms // 4 + 1)
    return encoder, runs.fold(partial(_of_run, encoder, study.survey.counts.shape, kind), _merged)


def _of_run(
    encoder: Encoder, shape: tuple[int, int], kind: Scatter, run: Examples
) -> list[Moments]:
    slots = (run.within((slot,)) for slot in range(shape[0]))
    return [Moments.of(encoder.encode(rows.batch), rows.y, shape[1], kind) for rows in slots]


def _merged(first: list[Moments], second: list[Moments]) -> list[Moments]:
    return list(map(add, first, second))
