import numpy as np
import pytest
from scipy.stats import entropy

from app.evaluation.drift import DriftTest
from app.pipeline.batch import UNSEEN, Batch
from app.pipeline.drift import DriftReference, FeatureBins
from app.pipeline.schema import Feature, Schema

SIZE = Feature(name="size", type="numeric")
SHADE = Feature(name="shade", type="categorical", categories=["dark", "pale"])


def batch(*columns):
    return Batch(np.column_stack(columns).astype(float))


def psi(features, old, new):
    schema = Schema(features=features)
    reference = DriftReference.of(schema, old)
    counts = FeatureBins(schema, reference.edges).count(new.values).astype(int)
    return DriftTest(schema, reference).measure(counts, np.zeros(len(features))).psi


def test_a_number_has_a_bin_for_missing_values_and_one_for_each_decile():
    reference = DriftReference.of(Schema(features=[SIZE]), batch([*range(100), np.nan, np.nan]))
    assert reference.edges.tolist() == [list(range(10, 100, 10))]
    assert reference.counts.tolist() == [2, 11, *[10] * 8, 9]  # A bin includes its upper edge.


def test_a_category_has_bins_for_missing_values_unseen_levels_and_each_level():
    codes = batch([np.nan, UNSEEN, UNSEEN, 0, 0, 0, 1, 1, 1, 1])
    bins = FeatureBins(Schema(features=[SHADE]), np.zeros((1, 9)))
    assert bins.count(codes.values).tolist() == [1, 2, 3, 4]


def test_a_row_of_weight_three_counts_as_three_rows():
    random = np.random.default_rng(0)
    sizes = np.where(random.random(300) < 0.1, np.nan, random.poisson(3, 300))
    rows = batch(sizes, random.choice([np.nan, UNSEEN, 0, 1], 300))
    schema, weights = Schema(features=[SIZE, SHADE]), random.integers(4, size=300)
    bins = FeatureBins(schema, DriftReference.of(schema, rows).edges)
    repeated = bins.count(rows.values.repeat(weights, axis=0))
    assert bins.count(rows.values, weights / 8).tolist() == (repeated / 8).tolist()


def test_the_index_is_the_symmetric_kullback_leibler_divergence_of_each_feature():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=1_000), rng.normal(0.5, size=400)
    edges = [-np.inf, *np.sort(old)[100::100], np.inf]
    sizes = [np.histogram(-values, -np.array(edges[::-1]))[0] for values in (old, new)]
    shades = [500, 500], [100, 300]
    expected = [entropy(p, q) + entropy(q, p) for p, q in (sizes, shades)]
    found = psi(
        [SIZE, SHADE],
        batch(old, np.repeat([0, 1], shades[0])),
        batch(new, np.repeat([0, 1], shades[1])),
    )
    assert found == pytest.approx(expected)


def test_an_empty_bin_counts_as_one_row_in_ten_thousand():
    found = psi([SHADE], batch([0] * 10), batch([1] * 10))
    assert found == pytest.approx([2 * (1 - 1e-4) * np.log(1e4)])


def test_a_fall_below_a_value_that_fills_most_deciles_shows():
    old = batch([5] * 95 + [6] * 5)
    assert psi([SIZE], old, old) == pytest.approx([0])
    assert psi([SIZE], old, batch([4] * 95 + [6] * 5))[0] > 10


def test_an_unused_feature_never_drifts():
    features = [SIZE, Feature(name="id", type="numeric", used=False)]
    found = psi(features, batch(range(50), range(50)), batch(range(50), range(50, 100)))
    assert found == pytest.approx([0, 0])
