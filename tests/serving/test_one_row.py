"""The shortcut for one row against the general path."""

import anyio
import numpy as np
import pytest

from app.pipeline.batch import Batch
from app.pipeline.input_warnings import InputBounds
from app.serving.one_row import OneRowPredictor
from tests.service import LOANS, services, train

THREE = LOANS["data"] | {"labels": list("abc") * 4}
MODELS = {
    "three classes": (True, {"data": THREE}),
    "threshold": (True, {"positive_class": "Y", "decision": {"threshold": 0.999}}),
    "logistic": (True, {"algorithm": "logistic", "preprocess": {"scale": "minmax"}}),
    "no probabilities": (True, {"algorithm": "least_squares"}),
    "expanded": (False, {"algorithm": "logistic", "preprocess": {"expand": {"splines": 3}}}),
    "categories": (False, {"algorithm": "logistic", "types": {"age": "categorical"}}),
    "calibrated": (False, {"calibration": "sigmoid", "validation": {"folds": 2}}),
    "not linear": (False, {"algorithm": "qda"}),
}


@pytest.mark.parametrize(("applies", "changes"), MODELS.values(), ids=MODELS)
def test_a_row_alone_is_answered_as_in_a_batch(client, name, applies, changes):
    train(client, name, **changes)
    predictor = anyio.run(services(client).predictors.get, name, None)
    pipeline = predictor.pipeline
    assert (OneRowPredictor.of(pipeline, InputBounds.of(pipeline.schema)) is not None) == applies

    rows = np.random.default_rng(0).normal([25, 10_000], [10, 15_000], (200, 2)).round()
    rows[::17, 1] = np.nan
    together = predictor.answer(Batch(rows))
    for position, row in enumerate(rows):
        predictions, warnings = predictor.answer(Batch(row[None]))
        expected = together.predictions[[position]]
        assert predictions.choices.tolist() == expected.choices.tolist()
        assert predictions.scores == pytest.approx(expected.scores, rel=1e-12, abs=1e-12)
        shares = expected.probabilities
        assert predictions.probabilities == (
            None if shares is None else pytest.approx(shares, 1e-10)
        )
        assert [d.code for d in warnings] == [d.code for d in together.warnings if d.rows[position]]
