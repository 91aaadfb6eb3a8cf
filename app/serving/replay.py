"""Decide logged rows again, by the version and the threshold that decided them, for an audit."""

from collections.abc import Sequence

import numpy as np

from app.monitoring.log.schemas import LoggedPrediction, Replay
from app.pipeline.rows import RowFormat
from app.registry.models import ModelState
from app.serving.predictor import Predictor
from app.serving.predictor_cache import PredictorCache

TOLERANCE = 1e-9
"""The last digits of a probability depend on how many rows are scored together."""


def replay(
    predictors: PredictorCache, state: ModelState, records: Sequence[LoggedPrediction]
) -> list[LoggedPrediction]:
    """Return the records, each with its `replay` unless its version is deleted. Nothing is logged
    or counted, so no row is superseded."""
    loaded = {
        version: predictors.load(state.name, str(version))
        for version in state.versions & {record.version for record in records}
    }
    return [
        record.model_copy(update={"replay": _decide(loaded[record.version], record)})
        if record.version in loaded
        else record
        for record in records
    ]


def _decide(predictor: Predictor, record: LoggedPrediction) -> Replay:
    # A file's row keeps the columns that the model does not read as text, whatever their type.
    row = {name: record.row.get(name) for name in predictor.pipeline.schema.example()}
    predictions, _ = predictor.answer(predictor.rows.batch([row], RowFormat()), record.threshold)
    label = predictor.pipeline.classes[predictions.choices[0]]
    chances = None if predictions.probabilities is None else predictions.probabilities[0].tolist()
    is_close = np.allclose(chances or [], record.probabilities or [], rtol=0, atol=TOLERANCE)
    return Replay(
        prediction=label, probabilities=chances, matches=is_close and label == record.prediction
    )
