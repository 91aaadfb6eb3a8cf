import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from app.config.limits import Limits
from app.training.train import train
from tests.learning import clouds, request_for, table_of


def test_each_new_row_is_predicted_from_all_earlier_rows_and_the_other_ids():
    x, y = clouds(600, 3, 2)
    rows = [[*row, f"c{at % 100}", at // 100] for at, row in enumerate(x.tolist())]
    request = request_for(rows, y, algorithm="lda", id_column="x4", time_column="x5", validation={})
    trained = train(table_of(request, [250]), request, Limits(), lambda *_: None)
    folds = trained.refitting.predict_new_rows(np.arange(400, 600), None, (), lambda: None)
    assert sorted(np.concatenate([fold.rows for fold in folds])) == list(range(400, 600))
    for fold in folds:
        assert len(set(fold.rows % 100)) * 2 == len(fold.rows)
        peer = LinearDiscriminantAnalysis(solver="lsqr")
        peer.fit(np.delete(x, fold.rows, axis=0), np.delete(y, fold.rows))
        assert fold.predictions.probabilities == pytest.approx(peer.predict_proba(x[fold.rows]))


def test_without_ids_neighbours_in_time_share_a_fold():
    x, y = clouds(600, 3, 2)
    rows = [[*row, at] for at, row in enumerate(x.tolist())]
    request = request_for(rows, y, algorithm="lda", validation={"order_by": "x4"})
    trained, new = train(table_of(request), request, Limits(), lambda *_: None), np.arange(400, 600)
    folds = trained.refitting.predict_new_rows(new, 1.0 * new, (), lambda: None)
    assert [fold.rows.tolist() for fold in folds] == new.reshape(5, 40).tolist()
