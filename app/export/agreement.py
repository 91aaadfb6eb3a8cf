"""Check a description against its pipeline, so that a part which it lacks cannot go unnoticed."""

import numpy as np

from app.arithmetic import CategoryInput, Column, NumberInput, Scoring, TextInput
from app.export.builder import not_supported
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.model import Pipeline
from app.pipeline.schema import Schema

ROWS = 32


@np.errstate(all="ignore")
def check_agreement(scoring: Scoring, pipeline: Pipeline) -> None:
    """Raise `Invalid` unless both give the same answers for some rows."""
    batch, values = _make_rows(scoring, pipeline.schema)
    expected = pipeline.predict(batch)
    for step in scoring.steps:
        values.update(zip(step.results, step.evaluate(values, len(batch)), strict=True))
    scores = np.column_stack([values[name] for name in scoring.scores])
    rounding = 1e-7 * (1 + np.abs(expected.scores).max(axis=1, keepdims=True))
    agrees = (np.abs(scores - expected.scores) <= rounding).all(axis=1)
    if scoring.probabilities is not None and expected.probabilities is not None:
        probabilities = np.column_stack([values[name] for name in scoring.probabilities])
        agrees &= (np.abs(probabilities - expected.probabilities) <= rounding).all(axis=1)
    is_tied = (np.diff(np.sort(scores)) <= rounding).any(axis=1)
    agrees &= is_tied | (values[scoring.choice] == expected.choices)
    if not agrees[np.isfinite(expected.scores).all(axis=1)].all():
        raise not_supported(
            "The model has a part that cannot be written exactly as arithmetic. Export the zip."
        )


def _make_rows(scoring: Scoring, schema: Schema) -> tuple[Batch, dict[str, Column]]:
    """Return random rows with gaps and unseen levels, as a batch and as the inputs' values."""
    rng, inputs = np.random.default_rng(0), {each.feature: each for each in scoring.inputs}
    cells = np.full((ROWS, len(schema.features)), np.nan)
    vectors, counts, values = [], [], dict[str, Column]()
    for feature, column in zip(schema.features, cells.T, strict=True):
        if (read := inputs.get(feature.name)) is None:
            continue
        gaps = (rng.random(ROWS) < 0.1) & (not schema.refuses_missing)
        if isinstance(read, NumberInput):
            low, high = feature.bounds or (0, 1)
            column[~gaps] = rng.uniform(low, high, ROWS)[~gaps]
            values[read.name] = np.where(gaps, np.array(read.if_missing, float), column)
        elif isinstance(read, CategoryInput):
            column[~gaps] = rng.integers(UNSEEN, len(schema.levels(feature)), ROWS)[~gaps]
            codes = np.where(column == UNSEEN, read.if_unseen, column)
            values[read.name] = np.where(gaps, np.array(read.if_missing, float), codes)
        elif isinstance(read, TextInput):
            counts.append(rng.poisson(10 / len(read.words), (ROWS, len(read.words))).astype(float))
            values.update(zip(read.names, counts[-1].T, strict=True))
        else:
            vectors.append(
                np.where(gaps[:, None], np.nan, rng.normal(size=(ROWS, len(read.names))))
            )
            filled = np.where(gaps[:, None], np.array(read.if_missing, float), vectors[-1])
            values.update(zip(read.names, filled.T, strict=True))
    words = None
    if counts:
        from scipy import sparse

        words = sparse.csr_array(np.hstack(counts))
    return Batch(cells, words, vectors=np.hstack(vectors) if vectors else None), values
