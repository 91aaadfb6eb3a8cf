import numpy as np
from sklearn.metrics import roc_auc_score

from app.classifiers.ranking import Ranking


def test_binned_auc_is_within_its_error_bound_for_any_partitioning():
    rng = np.random.default_rng(0)
    y = rng.random(20_000) < 0.3
    scores = rng.normal(size=len(y)) + y
    whole = Ranking.of(scores, y, 500)
    merged = Ranking.of(scores[:77], y[:77], 500) + Ranking.of(scores[77:], y[77:], 500)
    assert len(whole.lows) <= 500
    assert abs(whole.auc() - roc_auc_score(y, scores)) <= whole.auc_error() < 0.02
    assert merged.auc() == whole.auc()
