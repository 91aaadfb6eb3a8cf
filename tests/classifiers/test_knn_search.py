"""The filtered searches, held to a float64 brute force."""

import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from app.classifiers.knn import filters, leaves, projection, search
from app.classifiers.knn.distances import Distance, on_unit_sphere
from app.classifiers.knn.gower import GAP
from app.serving.memory import BYTES_PER_KNN_ROW, BYTES_PER_KNN_VALUE
from tests.learning import learn

CLASSES = 3


def index_of(points, k, metric="euclidean"):
    distance = Distance(metric, None, np.zeros(points.shape[1], bool))
    return search.NeighbourIndex(points, np.arange(len(points)) % CLASSES, CLASSES, distance, k)


def gower(queries, points, coded):
    mine, theirs = np.broadcast_arrays(queries[:, None], points)
    parts = np.where(coded, mine != theirs, np.abs(mine - theirs))
    return np.ma.array(parts, mask=(mine == GAP) | (theirs == GAP)).mean(axis=2).filled(1)


def assert_exact(index, queries, k):
    between = cdist(queries, index.points, "sqeuclidean")
    if index.distance.metric == "cosine":
        between = np.where(between > 1e-28, between / 2, 0)
    elif index.distance.metric == "gower":
        between = gower(queries, index.points, index.distance.coded)
    else:
        between = np.sqrt(between)
    nearest = np.sort(between)[:, :k]
    with np.errstate(over="ignore"):  # As in a pipeline.
        found = index.nearest(queries, k)
    assert_allclose(found.distances, nearest, rtol=1e-12)
    assert_allclose(np.take_along_axis(between, found.positions, axis=1), nearest, rtol=1e-12)
    assert (np.diff(found.positions)[np.diff(found.distances) == 0] > 0).all()
    one_hot = np.eye(CLASSES)[index.labels]
    voters = (between <= nearest[:, -1:] * (1 + 1e-9)) @ one_hot
    assert_array_equal(one_hot[found.positions].sum(axis=1) + found.ties, voters)


def low_rank(rng, rows, terms, rank=4, noise=0.02):
    signal = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, terms))
    return signal + noise * rng.normal(size=(rows, terms))


def lattice(rng, rows, terms):
    """Ties and duplicates, in a subspace where the bound equals the distance."""
    return rng.integers(0, 4, (rows, 4)) @ rng.integers(-2, 3, (4, terms)).astype(float)


def far_clusters(rng, rows, terms):
    """Neighbours whose distances differ by less than float32 resolves."""
    centres = rng.integers(-(10**5), 10**5, (12, terms))
    return centres[rng.integers(0, 12, rows)] + lattice(rng, rows, terms)


def outlier(rng, rows, terms):
    """The other rows' squares underflow in float32."""
    x = lattice(rng, rows, terms)
    x[-1] = 2.0**70
    return x


def sorted_rows(rng, rows, terms):
    x = np.round(16 * low_rank(rng, rows, terms))
    return x[np.argsort(x[:, 0])]


@pytest.fixture
def measured(monkeypatch):
    """For each call, the filter's class and how many exact distances it computed."""
    calls, measure = [], filters.Float32Filter._measure

    def record(self, query_ids, positions):
        calls.append((type(self), len(positions)))
        return measure(self, query_ids, positions)

    monkeypatch.setattr(filters.Float32Filter, "_measure", record)
    return calls


@pytest.mark.parametrize("table", [lattice, far_clusters, outlier, sorted_rows])
@pytest.mark.parametrize("axes", [None, 1, 4, 12])
@pytest.mark.parametrize(
    ("offset", "scale"), [(0, 1), (2.0**45, 1), (0, 2.0**-400), (0, 2.0**-539), (1e9, 2.0**250)]
)
def test_rounding_drops_no_neighbour_and_no_tie(monkeypatch, measured, table, axes, offset, scale):
    rng = np.random.default_rng([axes or 0, len(table.__name__), int(offset), int(scale > 1)])
    x = table(rng, int(rng.integers(400, 700)), int(rng.choice([16, 40])))
    basis = np.linalg.svd(x - x.mean(axis=0), full_matrices=False).Vh.T
    monkeypatch.setattr(filters, "choose_axes", lambda *_: axes and basis[:, :axes])
    monkeypatch.setattr(search, "candidate_cost", lambda _: 1e-9)  # Never abandon the projection.
    monkeypatch.setattr(search, "MERGED_PAIRS", 2_000)
    monkeypatch.setattr(search, "MIN_WIDE_TERMS", 40)
    near = x[rng.integers(0, len(x) - 1, 12)]
    far = [near[:1] + 2.0**power * rng.integers(-1, 2, x.shape[1]) for power in (10, 20, 90, 150)]
    queries = np.vstack([near, near + rng.integers(-1, 2, near.shape), *far, x.mean(axis=0) // 1])
    for k, cells in (1, 1_500), (3, 1 << 19), (20, 4_000):
        for tiling in ("NARROW", "WIDE", "WIDE_PROJECTED"):
            monkeypatch.setattr(search, tiling, search.Tiling(512, cells))
        assert_exact(index_of((x + offset) * scale, k), (queries + offset) * scale, k)
    assert dict(measured).keys() == {filters.ProjectedFilter if axes else filters.Float32Filter}


@pytest.mark.parametrize("table", [lattice, far_clusters, outlier, sorted_rows])
@pytest.mark.parametrize(
    ("offset", "scale"), [(0, 1), (2.0**45, 1), (0, 2.0**-400), (0, 2.0**-539), (1e9, 2.0**250)]
)
def test_skipping_leaves_drops_no_neighbour_and_no_tie(monkeypatch, measured, table, offset, scale):
    """The rows span four axes, so a box can be exactly as far as the nearest of its rows."""
    rng = np.random.default_rng([len(table.__name__), int(offset), int(scale > 1)])
    x = table(rng, int(rng.integers(900, 1_500)), int(rng.choice([7, 40])))
    monkeypatch.setattr(search.NeighbourIndex, "_suits_leaves", lambda *_: True)
    near = x[rng.integers(0, len(x) - 1, 20)]
    far = [near[:1] + 2.0**power * rng.integers(-1, 2, x.shape[1]) for power in (10, 20, 90, 150)]
    queries = np.vstack([near, near + rng.integers(-1, 2, near.shape), *far, x.mean(axis=0) // 1])
    for k, rows in (1, 3), (3, 300), (20, 30):
        monkeypatch.setattr(leaves, "MAX_LEAF_ROWS", rows)
        assert_exact(index_of((x + offset) * scale, k), (queries + offset) * scale, k)
    assert dict(measured).keys() == {filters.LeafFilter}


def test_of_equally_near_rows_in_several_leaves_the_first_are_listed(monkeypatch):
    monkeypatch.setattr(search.NeighbourIndex, "_suits_leaves", lambda *_: True)
    monkeypatch.setattr(leaves, "MAX_LEAF_ROWS", 40)
    x = np.random.default_rng(0).integers(0, 2, (1_050, 8)).astype(float)
    expected = cdist(x[:50], x[50:]).argsort(kind="stable")[:, :9]
    assert_array_equal(index_of(x[50:], 9).nearest(x[:50], 9).positions, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_large_batch_skips_leaves_only_where_the_rows_form_clusters(measured, metric):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(10_600, 24))
    for spread, kind in (0, filters.Float32Filter), (20, filters.LeafFilter):
        x = noise + spread * rng.normal(size=(32, 24))[rng.integers(0, 32, len(noise))]
        x = on_unit_sphere(x, queries=False) if metric == "cosine" else x
        assert_exact(index_of(x[600:], 5, metric), x[:600], 5)
        assert measured[-1][0] is kind


def test_rows_that_all_point_one_way_all_tie_under_cosine():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, (500, 1)) * rng.normal(size=20)
    index = index_of(on_unit_sphere(x, queries=False), 3, "cosine")
    assert_exact(index, on_unit_sphere(x[:20], queries=True), 3)


@pytest.mark.parametrize(
    ("terms", "metric"), [(24, "euclidean"), (130, "euclidean"), (24, "cosine")]
)
def test_correlated_rows_are_searched_on_few_axes_with_few_distances(measured, terms, metric):
    x = low_rank(np.random.default_rng(0), 10_040, terms)
    x = on_unit_sphere(x, queries=False) if metric == "cosine" else x
    index = index_of(x[40:], 5, metric)
    assert_exact(index, x[:40], 5)
    assert index._projected.width <= 6
    assert dict(measured).keys() == {filters.ProjectedFilter}
    assert sum(count for _, count in measured) < 40 * 30


def test_uncorrelated_rows_are_not_projected(measured):
    x = np.random.default_rng(0).normal(size=(10_040, 24))
    assert_exact(index_of(x[40:], 5), x[:40], 5)
    assert dict(measured).keys() == {filters.Float32Filter}


@pytest.mark.parametrize("strangers", [4, 40])
def test_queries_that_the_bound_cannot_prune_fall_back_to_the_full_product(measured, strangers):
    rng = np.random.default_rng(0)
    x = low_rank(rng, 10_040, 24)
    x[:strangers] += 50 * rng.normal(size=(strangers, 24))
    axes = (index := index_of(x[40:], 5))._projected.axes
    x[:strangers] -= x[:strangers] @ axes @ axes.T
    assert_exact(index, x[:40], 5)
    assert filters.Float32Filter in dict(measured)
    assert sum(count for _, count in measured) < 40 * 100


def test_a_trial_keeps_such_queries_from_the_projections_of_a_wide_table(monkeypatch):
    rng = np.random.default_rng(0)
    x = low_rank(rng, 10_064, 130)
    axes = (index := index_of(x[64:], 5))._projected.axes
    strangers = 50 * rng.normal(size=(64, 130))
    strangers -= strangers @ axes @ axes.T
    assert index._passes_trial(x[:64], 5)
    monkeypatch.delattr(search.NeighbourIndex, "_search_projected")
    assert_exact(index, strangers, 5)


def test_a_search_can_give_up_the_projection_part_way(monkeypatch, measured):
    monkeypatch.setattr(search, "NARROW", search.Tiling(512, 20_000))
    rng = np.random.default_rng(0)
    x = lattice(rng, 10_000, 24)
    monkeypatch.setattr(filters, "choose_axes", lambda *_: np.linalg.svd(x[:50]).Vh[:4].T)
    x[5_000:8_000] = x[0]  # Thousands of ties, for the one query that is this row.
    assert_exact(index_of(x, 5), x[:16], 5)
    assert [*dict(measured)] == [filters.ProjectedFilter, filters.Float32Filter]
    assert sum(count for kind, count in measured if kind is filters.ProjectedFilter) > 16 * 10


def test_a_table_too_large_to_copy_keeps_only_its_projection(monkeypatch):
    monkeypatch.setattr(filters, "MAX_COPIED_CELLS", 60_000)
    monkeypatch.setattr(search, "MIN_WIDE_TERMS", 24)
    x = low_rank(np.random.default_rng(0), 10_040, 24)
    index = index_of(x[40:], 5)
    assert_exact(index, np.vstack([x[:20], 1e20 * x[20:40]]), 5)
    assert "_cached_rows" in vars(index._projected)
    assert "_cached_rows" not in vars(index._rounded)


def test_leave_one_out_tuning_searches_the_projection(monkeypatch, measured):
    monkeypatch.setattr(projection, "MIN_ROWS", 2_000)
    rng = np.random.default_rng(0)
    x = low_rank(rng, 2_000, 24, rank=2, noise=1e-3)
    y = (x[:, 0] + rng.normal(size=len(x)) > 0).astype(int)
    tuning = learn("knn", x, y, preprocess={"scale": "none"}).report.tuning
    votes = y[NearestNeighbors(n_neighbors=5).fit(x).kneighbors()[1]]
    expected = np.mean((votes.mean(axis=1) > 0.5) == y)
    assert tuning.scores[tuning.values.index(5)] == pytest.approx(expected)
    assert sum(count for kind, count in measured if kind is filters.ProjectedFilter) > len(x)


def test_the_predictor_cache_counts_the_widest_projection_and_the_full_copy():
    x = low_rank(np.random.default_rng(0), 10_000, 60, rank=40, noise=0)
    index = index_of(x, 5)
    tracemalloc.start()
    index.nearest(x[:1], 5), index.brute_force(x[:1], 5)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert index._projected.width >= 37
    assert held <= BYTES_PER_KNN_VALUE * x.size + BYTES_PER_KNN_ROW * len(x) < 1.3 * held


@pytest.mark.parametrize("metric", ["gower", "hamming"])
def test_many_queries_get_the_neighbours_that_few_do(metric):
    x = np.random.default_rng(0).choice([0, 0.5, 1, GAP if metric == "gower" else 2], (900, 8))
    index = index_of(x[300:], 4, metric)
    many, few = index.nearest(x[:300], 4), index.nearest(x[:30], 4)
    assert_equal(astuple(many[:30]), astuple(few))


@pytest.mark.parametrize("most_rows", [search.MAX_WHOLE_ROWS, 0], ids=["whole", "in tiles"])
@pytest.mark.parametrize(("levels", "gaps"), [(3, 0), (3, 0.2), (300, 0.01)])
@pytest.mark.parametrize("k", [1, 12])
def test_gowers_search_drops_no_neighbour_and_no_tie(monkeypatch, most_rows, levels, gaps, k):
    """Many distances differ by less than float32 resolves. Some queries are far out, or have levels
    that no row has."""
    monkeypatch.setattr(search, "MAX_WHOLE_ROWS", most_rows)
    rng, coded = np.random.default_rng(0), np.arange(6) % 2 == 1
    numbers = rng.integers(0, 3, (1_060, 6)) / 3 + rng.integers(0, 9, (1_060, 6)) * 2.0**-26
    x = np.where(coded, rng.integers(-1, levels, numbers.shape), numbers)
    x[:, 2:4][rng.random((len(x), 2)) < gaps] = GAP
    x[0], x[1, 0], x[2, 0], x[3, 1], x[4, 0] = GAP, 100.3, 1e60, 256, GAP
    index = search.NeighbourIndex(
        x[60:], np.arange(1_000) % CLASSES, CLASSES, Distance("gower", None, coded), k
    )
    for queries in x[:60], x[5:60], x[5:6]:
        assert_exact(index, queries, k)
    monkeypatch.setattr("app.classifiers.knn.gower.CHUNK_CELLS", 2_500)
    for queries in x[:60], x[5:60]:
        assert_exact(index, queries, k)
