import numpy as np
import pytest

from app.classifiers.predictions import Predictions
from app.monitoring.counts import Binner, Counts
from app.pipeline.batch import Batch
from app.pipeline.rows import RowFormat
from app.pipeline.score_histogram import ScoreHistogram, score_bin_count
from tests.learning import learn

COLUMNS = ["amount", "visits", "plan", "constant"]


def table(rows, seed, spread=1):
    random = np.random.default_rng(seed)
    amounts, visits = random.normal(0, spread, rows), random.poisson(0.7, rows)
    plans = random.choice(["a", "b", "c", None, "new"][: 4 + (spread > 1)], rows)
    return [
        [None if random.random() < 0.1 else amount, visit, plan, 7]
        for amount, visit, plan in zip(amounts.tolist(), visits.tolist(), plans, strict=True)
    ]


@pytest.fixture(scope="module")
def model():
    return learn("lda", table(200, 0), [k % 3 for k in range(200)], columns=COLUMNS)


def expected_bins(pipeline, batch):
    """Each value's bin, found one feature at a time."""
    schema, counts = pipeline.schema, []
    for feature, edges, values in zip(
        schema.features, pipeline.reference.edges, batch.values.T, strict=True
    ):
        if feature.type == "categorical":
            bins, size = values + 2, len(schema.levels(feature)) + 2
        else:
            bins, size = np.digitize(values, edges, right=True) + 1, len(edges) + 2
        bins = np.where(np.isnan(values) | (not feature.used), 0, bins).astype(int)
        counts += np.bincount(bins, minlength=size).tolist()
    return counts


def counts_of(model, rows):
    batch = model.predictor.rows.batch(rows, RowFormat())
    return Counts.of(model.pipeline, batch, model.pipeline.predict(batch)), batch


@pytest.mark.parametrize("size", [1, 2, 1023, 1025, 3000])
def test_each_value_is_counted_in_its_bin(model, size):
    rows, schema = table(size, 1, spread=9), model.pipeline.schema
    found, batch = counts_of(model, rows)
    assert found.bins.tolist() == expected_bins(model.pipeline, batch)
    low, high = schema.features[0].range
    amounts = [row[0] for row in rows if row[0] is not None]
    outside = sum(not 2 * low - high <= amount <= 2 * high - low for amount in amounts)
    plans = [row[2] for row in rows]
    assert found.rows == size
    assert found.out_of_range.tolist() == [outside, 0, 0, 0]
    assert found.missing(schema).tolist() == [size - len(amounts), 0, plans.count(None), 0]
    assert found.unseen(schema).tolist() == [0, 0, plans.count("new"), 0]


def test_more_rows_than_a_byte_can_count_are_all_counted():
    x = np.random.default_rng(0).normal(size=(300, 1100))
    model = learn("nearest_centroid", x[:20], [0, 1] * 10)
    found, batch = counts_of(model, (x + 9).tolist())
    assert found.bins.max() == 300
    assert found.bins.tolist() == expected_bins(model.pipeline, batch)


def test_the_counts_of_parts_add_up_to_those_of_the_whole(model):
    rows = table(300, 2, spread=9)
    whole, first, second = (counts_of(model, part)[0] for part in (rows, rows[:70], rows[70:]))
    stored = Counts.unflatten(first.flatten() + second.flatten(), Counts.empty(model.pipeline))
    for total in (first + second, stored):
        assert total.flatten() == pytest.approx(whole.flatten())


@pytest.mark.parametrize("cuts", [[1, 2, 900], [9000, 9001, 20_000]])
def test_several_batches_are_counted_as_one(cuts):
    x = np.random.default_rng(0).poisson(2, size=(300_000, 3)).astype(float)
    model = learn("lda", x[:500], [0, 1] * 250)
    pipeline, batch = model.pipeline, Batch(x)
    found = Binner(pipeline).count(np.split(x, cuts), pipeline.predict(batch))
    assert found.bins.tolist() == expected_bins(pipeline, batch)
    assert not found.out_of_range.any()


def test_scores_are_binned_by_the_class_that_was_given():
    random = np.random.default_rng(0)
    probabilities = np.vstack([random.dirichlet([0.2] * 3, 500), np.eye(3)])
    choices = random.integers(3, size=503)
    found = ScoreHistogram.of(Predictions(probabilities, choices, probabilities))
    log_odds = 2 * np.sinh(np.linspace(-3.6, 3.6, 129))  # Histograms are stored with these edges.
    edges = [0, *1 / (1 + np.exp(-log_odds[1:-1])), 1]
    for given, k in np.ndindex(2, 3):
        chosen = probabilities[(choices == k) == given, k]
        assert found.rows[given, k].tolist() == np.histogram(chosen, edges)[0].tolist()
        assert found.sums[given, k] == pytest.approx(np.histogram(chosen, edges, weights=chosen)[0])
    assert found.predicted.tolist() == np.bincount(choices).tolist()


def test_the_number_of_stored_bins_does_not_change():
    assert (score_bin_count(16), score_bin_count(17)) == (128, 32)


def test_runs_of_rows_are_counted_as_each_is_alone(model):
    rows, sizes = table(300, 1, spread=9), np.array([1, 200, 9, 90])
    batch, pipeline = counts_of(model, rows)[1], model.pipeline
    runs = Binner(pipeline).count_runs([batch.values], pipeline.predict(batch), sizes)
    for found, end, size in zip(runs, sizes.cumsum(), sizes, strict=True):
        alone, own = counts_of(model, rows[end - size : end])
        assert found.bins.tolist() == expected_bins(pipeline, own)
        assert found.flatten() == pytest.approx(alone.flatten())
    assert runs[1].out_of_range.any()
