"""The shortcut for one row against the general path."""

import anyio
import numpy as np
import pytest

from app.pipeline.batch import Batch
from app.pipeline.doubts import Expectations
from app.serving.one_row import OneRow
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
    assert (OneRow.of(pipeline, Expectations.of(pipeline.schema)) is not None) == applies

    rows = np.random.default_rng(0).normal([25, 10_000], [10, 15_000], (200, 2)).round()
    rows[::17, 1] = np.nan
    together = predictor.answer(Batch(rows))
    for position, row in enumerate(rows):
        verdict, doubts = predictor.answer(Batch(row[None]))
        expected = together.verdict[[position]]
        assert verdict.choices.tolist() == expected.choices.tolist()
        assert verdict.scores == pytest.approx(expected.scores, rel=1e-12, abs=1e-12)
        shares = expected.probabilities
        assert verdict.probabilities == (None if shares is None else pytest.approx(shares, 1e-10))
        assert [d.code for d in doubts] == [d.code for d in together.doubts if d.rows[position]]
