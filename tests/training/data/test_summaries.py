"""A large table of numbers gives a moment method all that it needs in the profiling pass."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from app.config.limits import Limits
from app.tables.table import Partition
from app.training.data import prepare, summaries
from app.training.train import train
from tests.learning import clouds, learn, request_for, table_of

X, Y = clouds(400, 3)
GAPS = np.where(np.arange(X.size).reshape(X.shape) % 23 == 0, None, X)
CONSTANT = np.column_stack([X, np.ones(len(X))])
WEIGHTED = {"columns": ["a", "b", "c", "w"], "weights": "w"}


@pytest.fixture
def large(monkeypatch):
    """These few rows count as many, and span several chunks."""
    monkeypatch.setattr(prepare, "MIN_FUSED_ROWS", 0)
    monkeypatch.setattr(summaries, "CHUNK_CELLS", 1)
    monkeypatch.setattr(summaries, "MIN_CHUNK_ROWS", 1)


def count_reads(x, monkeypatch, **spec):
    """Count the passes that read the features, when no row is held in memory."""
    monkeypatch.setattr(prepare, "MAX_HELD_BYTES", 0)
    request, reads = request_for(x, Y, **spec), []
    table = table_of(request)

    def load(names):
        reads.append(len(names) > 1)
        return table.partitions[0].load(names)

    train(replace(table, partitions=[Partition(len(Y), load)]), request, Limits(), lambda *_: None)
    return sum(reads)


@pytest.mark.parametrize("name", ["lda", "qda", "fisher", "least_squares", "nearest_centroid"])
def test_a_moment_method_reads_the_numbers_once(name, large, monkeypatch):
    assert count_reads(X, monkeypatch, algorithm=name) == 1


def test_numbers_far_from_zero_are_centred_before_their_moments_are_taken(large, monkeypatch):
    assert count_reads(X + np.array([1e6, 0, 0]), monkeypatch, algorithm="lda") == 2


def test_the_gathered_moments_give_scikit_learns_fit(large):
    ours = learn("qda", X, Y, {"pooling": 0, "divisor": "mle"}, cuts=[7, 150]).probabilities(X)
    assert_allclose(ours, QuadraticDiscriminantAnalysis().fit(X, Y).predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("name", ["lda", "qda", "nearest_centroid"])
@pytest.mark.parametrize(
    ("x", "spec"),
    [(X, {}), (GAPS, {}), (CONSTANT, {}), (np.column_stack([X, 1 + Y % 2 * 0.5]), WEIGHTED)],
    ids=["plain", "gaps", "constant", "weighted"],
)
def test_gathering_moments_early_changes_no_score_or_metric(name, x, spec, request):
    apart = learn(name, x, Y, validation={}, **spec)
    request.getfixturevalue("large")
    fused = learn(name, x, Y, validation={}, cuts=[7, 150], **spec)
    rows = x[:, :3] if spec else x
    assert_allclose(fused.scores(rows), apart.scores(rows), atol=1e-9)
    assert fused.metrics.roc_auc == pytest.approx(apart.metrics.roc_auc)


def test_folds_are_summarised_for_tuning_even_without_validation():
    unvalidated, validated = (
        learn("logistic", GAPS, Y, {"penalty": "l2"}, validation=validation).report.tuning
        for validation in (None, {})
    )
    assert_allclose(unvalidated.scores, validated.scores, rtol=1e-9)
