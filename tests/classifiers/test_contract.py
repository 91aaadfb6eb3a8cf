"""Contract tests that every classifier must pass."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from app.classifiers import perceptron
from app.classifiers.base import SupportsContributions
from app.classifiers.catalogue import CLASSIFIERS
from app.config.limits import Limits
from app.pipeline.model import Pipeline
from app.serving.predictor import Predictor
from tests.learning import Model, clouds, learn, messages, mixed, refused

FIXED = {
    "perceptron": {"max_epochs": 10},
    "knn": {"k": 5},
    "logistic": {"penalty": "l2", "strength": 0.01},
}
every_method = pytest.mark.parametrize("method", CLASSIFIERS)
seeded = settings(
    max_examples=100, derandomize=True, deadline=None, database=None, phases=["generate"]
)
methods = st.sampled_from(list(CLASSIFIERS))
# A fixed pool, so that each method is fitted to each unchanged table only once.
TABLES = [clouds(40 + 2 * seed, 2 + seed % 4, 2 + seed % 3, seed) for seed in range(24)]
table_ids = st.integers(0, len(TABLES) - 1)
partition_cuts = st.sets(st.integers(1, 39), max_size=4).map(sorted)


def fixed(method, rows, labels, **spec):
    return learn(method, rows, labels, FIXED.get(method), **spec)


def sorted_table(table_id):
    """Sorted by class, so that a partition of it is likely to lack a class."""
    x, y = TABLES[table_id]
    order = np.argsort(y, kind="stable")
    return x[order], y[order]


@cache
def baseline(method, table_id):
    return fixed(method, *sorted_table(table_id))


def assert_same(first, second):
    assert_allclose(first, second, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@every_method
@seeded
@given(
    table_id=table_ids,
    seed=st.integers(0, 2**32),
    unit=st.sampled_from([1, 1e-9, 1e-3, 86_400, 1e12]),
    offset=st.floats(-1e4, 1e4),
    cuts=partition_cuts,
)
def test_scores_are_invariant_to_row_order_column_order_units_and_offsets(
    method, table_id, seed, unit, offset, cuts
):
    (x, y), rng = sorted_table(table_id), np.random.default_rng(seed)
    # The perceptron visits the rows one by one, so their order does matter to it.
    rows = np.arange(len(y)) if method == "perceptron" else rng.permutation(len(y))
    columns = rng.permutation(x.shape[1])

    def changed(values):
        return np.column_stack([(values[:, 0] + offset) * unit, values[:, 1:]])[:, columns]

    queries = np.vstack([x[::4], x[::4] + 0.1])
    model = fixed(method, changed(x)[rows], y[rows], cuts=cuts)
    assert_same(model.scores(changed(queries)), baseline(method, table_id).scores(queries))


@seeded
@given(method=methods, table_id=table_ids, names=st.permutations(["zinc", "Tin", "iron", "gold"]))
def test_predictions_are_invariant_to_class_names(method, table_id, names):
    (x, y), names = sorted_table(table_id), np.array(names)
    respelt = fixed(method, x, names[y]).predict(x + 0.1)
    assert respelt == names[baseline(method, table_id).predict(x + 0.1)].tolist()


@seeded
@given(method=methods, table_id=table_ids, cuts=partition_cuts)
def test_predictions_are_invariant_to_partitions_that_lack_a_class(method, table_id, cuts):
    x, y = sorted_table(table_id)
    assert_allclose(
        fixed(method, x, y, cuts=cuts).scores(x), baseline(method, table_id).scores(x), atol=1e-9
    )


@every_method
def test_single_row_and_batch_predictions_match(method):
    rows, labels = mixed()
    model = fixed(method, rows, labels)
    assert_same([model.scores([row])[0] for row in rows[:20]], model.scores(rows)[:20])


@every_method
def test_defaults_fit_mixed_types_and_report_resolved_settings(method, monkeypatch):
    monkeypatch.setattr(perceptron, "MAX_UPDATES", 2_000)
    rows, labels = mixed(240)
    model = learn(method, rows, labels, validation={})
    assert model.metrics.accuracy > model.metrics.baseline.accuracy + 0.15
    assert "auto" not in model.report.params.values()
    assert model.parameters.model_dump_json()


@every_method
def test_text_features_are_learnt(method):
    rows, labels = messages()
    model = fixed(method, rows, labels)
    assert model.predict(
        [["FREE prize, cash winner! " * 2], ["late for lunch, mum meeting " * 2]]
    ) == ["spam", "ham"]
    assert model.parameters.model_dump_json()


@every_method
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_have_a_column_for_each_class_or_are_null(method, classes):
    x, y = clouds(classes=classes)
    answer = fixed(method, x, y).ask(x * 1e6)
    if CLASSIFIERS[method].probabilistic:
        assert np.shape(answer["probabilities"]) == (len(x), classes)
        assert_allclose(np.sum(answer["probabilities"], axis=1), 1)
    else:
        assert answer["probabilities"] is None


@every_method
def test_a_saved_model_predicts_identically(method):
    rows, labels = mixed()
    model = fixed(method, rows, labels, preprocess={"expand": {"splines": 4}})
    restored = Predictor("model", 1, Pipeline.restore(*model.pipeline.save()), Limits())
    assert Model(restored, model.report).ask(rows, include=["scores"]) == model.ask(
        rows, include=["scores"]
    )


@every_method
def test_more_features_than_rows_still_fit(method):
    x, y = clouds(rows=30, features=200, classes=2)
    fresh, truth = clouds(rows=60, features=200, classes=2, seed=1)
    assert np.mean(learn(method, x, y).predict(fresh) == truth) > 0.8


@pytest.mark.parametrize(
    "method", [n for n, kind in CLASSIFIERS.items() if issubclass(kind, SupportsContributions)]
)
@pytest.mark.parametrize("expand", [None, {"polynomial": 2}, {"splines": 4}])
def test_contributions_and_base_add_up_to_the_difference_of_scores(method, expand):
    rows, labels = mixed()
    rows = [row | text for row, text in zip(rows, messages(len(rows))[0], strict=True)]
    model = fixed(method, rows, labels, preprocess={"expand": expand})
    answer = model.ask(rows, include=["scores", "contributions"])
    for scores, said, parts in zip(
        answer["scores"], answer["predictions"], answer["contributions"], strict=True
    ):
        score = dict(zip(answer["classes"], scores, strict=True))
        assert (parts["class"], list(parts["values"])) == (
            said,
            ["size", "mass", "shade", "message"],
        )
        total = parts["base"] + sum(parts["values"].values())
        assert total == pytest.approx(score[said] - score[parts["against"]], rel=1e-6, abs=1e-6)


@seeded
@given(
    method=st.sampled_from(["lda", "qda", "fisher", "least_squares", "logistic"]),
    seed=st.integers(0, 99),
    classes=st.integers(2, 3),
)
def test_a_redundant_column_does_not_change_predictions(method, seed, classes):
    x, y = clouds(classes=classes, seed=seed, apart=0.4)
    more = np.column_stack([x, 2 * x[:, 0] - x[:, 1] + 5])
    with_it, without = learn(method, more, y).scores(more), learn(method, x, y).scores(x)
    assert_same(np.diff(with_it), np.diff(without))


@every_method
@pytest.mark.parametrize("expand", [None, {"polynomial": 2}, {"splines": 4}])
def test_whole_weights_give_the_fit_of_repeated_rows_or_are_refused(method, expand):
    rows, labels = mixed()
    rows = [row | text for row, text in zip(rows, messages(len(rows))[0], strict=True)]
    counts = np.random.default_rng(0).integers(0, 4, len(rows)).tolist()
    weighted = [row | {"count": count} for row, count in zip(rows, counts, strict=True)]
    params = FIXED.get(method, {"pooling": 0.2} if method == "qda" else None)
    spec = {"preprocess": {"expand": expand}, "types": {"message": "text"}}
    if method in ("knn", "perceptron"):
        error = refused(method, weighted, labels, params, weights="count", **spec)
        assert (error.code, f"`{method}`" in error.detail) == ("not_supported", True)
        return
    repeated = learn(method, np.repeat(rows, counts), np.repeat(labels, counts), params, **spec)
    model = learn(method, weighted, labels, params, weights="count", cuts=[1, 2, 50], **spec)
    assert_same(model.scores(weighted), repeated.scores(rows))


@every_method
def test_a_vector_fits_as_its_numbers_do_without_scaling(method):
    x, y = clouds(60, 4, 3)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    rows = [[vector] for vector in x.tolist()]
    model = fixed(method, rows, y, types={"x1": "vector"}, cuts=[1, 20])
    assert_same(model.scores(rows), fixed(method, x, y).scores(x))
    assert model.ask([[None]])["warnings"][0]["code"] == "imputed"


@every_method
def test_selecting_gives_the_fit_on_the_selected_features_alone(method):
    rows, labels = mixed()
    rows = [
        row | {"shade": row["shade"] and label[i % 2]}
        for i, (row, label) in enumerate(zip(rows, labels, strict=True))
    ]
    noise = np.random.default_rng(5).normal(size=(len(rows), 2)).tolist()
    wide = [{"a": a, **row, "b": str(b > 0)} for row, (a, b) in zip(rows, noise, strict=True)]
    model = fixed(method, wide, labels, preprocess={"select": {"top": 3}}, cuts=[1, 50])
    assert model.report.selected == ["size", "mass", "shade"]
    assert_same(model.scores(wide), fixed(method, rows, labels).scores(rows))


@pytest.mark.parametrize("expand", [None, {"splines": 4}, {"ramps": 4, "pairs": 2, "kernel": 20}])
def test_every_kind_of_term_combines_in_one_model(expand):
    (rows, labels), rng = mixed(1_100), np.random.default_rng(0)
    for i, (row, text) in enumerate(zip(rows, messages(len(rows))[0], strict=True)):
        place = (rng.normal(size=3) + (labels[i] == "oak")).tolist() if i % 13 else None
        row |= text | {
            "place": place,
            "noise": rng.normal(),
            "shop": f"{labels[i]}{labels[:i].count(labels[i]) // 5}",
        }
    preprocess = {"expand": expand, "select": {"top": 4}}
    model = fixed("logistic", rows, labels, types={"place": "vector"}, preprocess=preprocess)
    assert model.report.selected == ["size", "mass", "shade", "message", "place", "shop"]
    assert len(model.pipeline.estimator.encoder.layout.sparse_categories) == 1
    answer = model.ask(rows[:20], include=["scores", "contributions"])
    leads = np.diff(np.sort(answer["scores"]))[:, -1]
    assert_same([p["base"] + sum(p["values"].values()) for p in answer["contributions"]], leads)
    assert model.parameters.model_dump_json()
