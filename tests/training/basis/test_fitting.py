"""`ramps`, `pairs` and `kernel`, on tables whose true log odds are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pydantic import ValidationError
from scipy.interpolate import RegularGridInterpolator
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from app.classifiers.logistic import penalised
from app.classifiers.logistic.ridge import RidgeSolver
from app.core.errors import Invalid
from app.pipeline.batch import Batch
from app.pipeline.model import Pipeline
from app.pipeline.preprocess import Expand
from app.pipeline.terms.base import Rows
from tests.learning import clouds, learn, messages, mixed, refused

ALL = {"ramps": 6, "pairs": 2, "kernel": 25}
RIDGE = {"strength": 0.003}


def expanded(rows, labels, expand=ALL, params=RIDGE, **spec):
    return learn("logistic", rows, labels, params, preprocess={"expand": expand}, **spec)


def simulate(log_odds, rows=1_500, features=4, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    return x, rng.random(rows) < expit(log_odds(*x.T))


def error(model, log_odds, features=4):
    x = np.random.default_rng(9).normal(size=(500, features))
    return np.abs(model.probabilities(x)[:, 1] - expit(log_odds(*x.T))).mean()


def test_ramps_recover_a_threshold():
    def step(a, *_):
        return np.where(a > 0.5, 2, -2)

    model = expanded(*simulate(step), {"ramps": 12}, {})
    shape = model.parameters.shapes[0]
    low, high = np.interp([-0.5, 1.3], shape.values[:-1], np.diff(shape.effects, axis=0)[0, :-1])
    assert (shape.feature, model.report.params["penalty"]) == (model.pipeline.schema.names[0], "l2")
    assert high - low == pytest.approx(4, abs=0.7)
    assert error(model, step) < 0.06


def test_an_outlier_does_not_upset_the_ramps():
    x, y = simulate(lambda a, b, *_: 2 * a - b)
    wild = x.copy()
    wild[x[:, 0].argmax(), 0], wild[x[:, 1].argmin(), 1] = 1e90, -1e12
    before, after = (expanded(rows, y, {"ramps": 12}).probabilities(x) for rows in (x, wild))
    assert_allclose(after, before, atol=1e-9)


def test_pairs_find_an_interaction_that_has_no_main_effect():
    def product(*x):
        return 3 * x[2] * x[7]

    model = expanded(*simulate(product, features=10), {"pairs": 1}, {})
    names = model.pipeline.schema.names
    assert [pair.features for pair in model.parameters.pairs] == [(names[2], names[7])]
    assert error(model, product, 10) < 0.09


def test_the_kernel_finds_a_ring_and_ignores_noise():
    def ring(a, b, *_):
        return 4 - 10 * abs(np.hypot(a, b) - 1.2)

    model = expanded(*simulate(ring), {"kernel": 100}, {})
    assert error(model, ring) < 0.08
    assert sum(list(model.parameters.kernel.shares.values())[:2]) > 0.8


def test_kernel_terms_reproduce_the_kernel_at_the_landmarks():
    encoder = expanded(*simulate(lambda a, b, c, d: a + b + c + d)).pipeline.estimator.encoder
    kernel = encoder.basis["kernel"]
    terms = np.exp(kernel.exponents(kernel.landmarks / kernel.weights)) @ kernel.whitening
    assert_allclose(terms @ terms.T, rbf_kernel(kernel.landmarks, gamma=1), atol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_fit_on_many_terms_is_scikit_learns(classes):
    x, _ = simulate(lambda a, *_: a, 400)
    y = np.digitize(x[:, 0] * x[:, 1] + x[:, 2] ** 2, [0, 0.5, 1.5][: classes - 1])
    model = expanded(x, y, {"pairs": 3, "kernel": 40})
    terms = model.pipeline.estimator.encoder.encode(Batch(x))
    peer = LogisticRegression(C=1 / (0.003 * 400), solver="newton-cholesky", tol=1e-12)
    assert_allclose(model.probabilities(x), peer.fit(terms, y).predict_proba(terms), atol=1e-6)


def test_neither_order_nor_partitions_nor_units_change_the_model():
    rows, labels = mixed(300)
    expected = expanded(rows, labels).probabilities(rows)
    assert_allclose(expanded(rows, labels, cuts=[1, 90, 200]).probabilities(rows), expected, 1e-8)
    moved = [
        {"shade": row["shade"], "mass": row["mass"], "size": 1_000 * row["size"] + 7}
        for row in rows
    ]
    assert_allclose(expanded(moved[::-1], labels[::-1]).probabilities(moved), expected, atol=1e-6)


def test_whole_weights_give_the_fit_of_repeated_rows():
    rows, labels = mixed(200)
    counts = 1 + np.arange(200) % 3
    weighted = [row | {"n": count} for row, count in zip(rows, counts.tolist(), strict=True)]
    repeated = expanded(np.repeat(rows, counts), np.repeat(labels, counts))
    model = expanded(weighted, labels, weights="n")
    assert_allclose(model.probabilities(rows), repeated.probabilities(rows), atol=1e-4)


def test_choices_inside_the_folds_show_no_skill_on_random_labels():
    x, y = simulate(lambda a, *_: 0 * a, 300, 25)
    metrics = expanded(x, y, {"ramps": 4, "pairs": 10, "kernel": 30}, validation={}).metrics
    assert abs(metrics.roc_auc - 0.5) < 0.09


@pytest.mark.parametrize(
    "algorithm", ["logistic", "lda", "fisher", "least_squares", "perceptron", "nearest_centroid"]
)
def test_contributions_add_up_to_the_difference_of_scores(algorithm):
    rows, labels = mixed()
    model = learn(algorithm, rows, labels, preprocess={"expand": ALL})
    odd = [
        {"size": 1e99, "mass": None, "shade": "unseen"},
        {"size": None, "mass": -1e99, "shade": None},
    ]
    answer = model.ask(rows + odd, include=["contributions", "scores"])
    bases = {}
    for parts, scores in zip(answer["contributions"], answer["scores"], strict=True):
        pair = tuple(model.report.classes.index(parts[key]) for key in ("class", "against"))
        total = parts["base"] + sum(parts["values"].values())
        assert total == pytest.approx(scores[pair[0]] - scores[pair[1]], abs=1e-9)
        assert parts["base"] == pytest.approx(bases.setdefault(pair, parts["base"]), abs=1e-7)


def test_the_kernels_part_goes_to_the_inputs_that_moved():
    estimator = expanded(*simulate(lambda a, b, *_: a * b)).pipeline.estimator
    encoder, part = estimator.encoder, estimator.scorer.parts[-1]
    ramps, by_feature = encoder.inputs.ramps, np.zeros((1, 4))
    row = [np.interp(encoder.centres[n], ramps.scores[n], ramps.knots[n]) for n in range(4)]
    rows = Rows(encoder, Batch(np.array([[row[0], 1.5, *row[2:]]])))
    part.explain(rows, np.array([[-1.0, 1.0]]), by_feature)
    change = np.diff(part.scores(rows)[0] - part.base)[0]
    assert abs(change) > 0.01
    assert_allclose(by_feature[0], [0, change, 0, 0], atol=1e-9)


def test_shapes_and_pairs_alone_give_the_scores():
    x, y = simulate(lambda a, b, c, _: a * b + c**2 - 1, 400)
    model = expanded(x, y, {"ramps": 8, "pairs": 3})
    fitted, columns = model.parameters, dict(zip(model.pipeline.schema.names, x.T, strict=True))
    scores = np.full(len(x), fitted.base[1])
    for shape in fitted.shapes:
        scores += np.interp(columns[shape.feature], shape.values[:-1], shape.effects[1][:-1])
    for pair in fitted.pairs:
        axes = [values[:-1] for values in pair.values]
        points = [columns[f].clip(a[0], a[-1]) for f, a in zip(pair.features, axes, strict=True)]
        scores += RegularGridInterpolator(axes, np.array(pair.effects[1])[:-1, :-1])(tuple(points))
    assert_allclose(scores, model.scores(x)[:, 1], atol=1e-9)


def test_a_shape_includes_the_part_of_its_effect_that_the_kernel_took():
    model = expanded(*simulate(lambda a, b, *_: 2 * a + b), {"kernel": 60})
    shape = model.parameters.shapes[0]
    ends = np.array([[-1, 1], [0, 0], [0, 0], [0, 0]]).T
    low, high = np.interp(ends[:, 0], shape.values[:-1], shape.overall[1][:-1])
    rows = np.random.default_rng(1).normal(size=(300, 4)) * [0, 1, 1, 1]
    means = [model.scores(rows + end)[:, 1].mean() for end in ends]
    assert high - low == pytest.approx(means[1] - means[0], abs=0.15)
    assert high - low == pytest.approx(4, rel=0.2)


def test_parameters_hold_no_landmark():
    x, y = simulate(lambda a, b, *_: a * b, 200)
    model = expanded(x, y, {"ramps": 2, "kernel": 50})
    text = model.parameters.model_dump_json()
    landmarks = model.pipeline.estimator.encoder.basis["kernel"].landmarks
    assert not any(f"{value:.9f}"[:-1] in text for value in landmarks.ravel())
    assert sum(repr(value) in text for value in x.ravel().tolist()) == 4 * 3  # the knots


@pytest.mark.parametrize(
    "rows",
    [
        [{"a": i % 2} for i in range(40)],
        [{"a": "xy"[i % 2], "b": "pqr"[i % 3]} for i in range(40)],
        [{"a": 1 if i == 0 else 2 if i == 1 else None, "b": i % 2} for i in range(40)],
        [{"a": f"2024-0{1 + i % 2}-{1 + i % 9:02}", "b": i % 5} for i in range(40)],
    ],
)
def test_awkward_columns_are_expanded(rows):
    labels = [i % 2 for i in range(40)]
    model = expanded(rows, labels, validation={})
    assert model.predict(rows) == labels
    assert model.parameters.shapes


@pytest.mark.parametrize("beside", [{}, {"length": 1.5}])
def test_text_is_kept_beside_the_expansion(beside):
    rows, labels = messages()
    rows = [row | dict.fromkeys(beside, i % 7) for i, row in enumerate(rows)]
    model = expanded(rows, labels)
    answer = model.ask([{"message": "free cash prize"} | beside], include=["contributions"])
    assert answer["predictions"] == ["spam"]
    assert model.parameters.base


def test_vectors_and_selection_combine_with_the_expansion():
    x, y = simulate(lambda a, b, c, *_: 3 * a + 3 * c, 300, 5)
    rows = [{"v": row[:2], "c": row[2], "d": row[3], "e": row[4]} for row in x.tolist()]
    preprocess = {"expand": ALL, "select": {"top": 1}}
    model = learn("logistic", rows, y, RIDGE, preprocess=preprocess, types={"v": "vector"})
    assert [shape.feature for shape in model.parameters.shapes] == ["c"]
    assert np.mean(model.predict(rows) == y) > 0.8


@pytest.mark.parametrize("algorithm", ["knn", "qda", "naive_bayes"])
def test_a_method_that_they_do_not_suit_is_refused_by_name(algorithm):
    refusal = refused(algorithm, *mixed(), preprocess={"expand": {"ramps": 4}})
    assert refusal.code == "not_supported"
    assert f"`{algorithm}`" in refusal.detail


@pytest.mark.parametrize(
    "expand",
    [{}, {"ramps": 3, "splines": 4}, {"pairs": 2, "polynomial": 2}, {"ramps": 3, "gamma": 1}],
)
def test_expansions_that_do_not_combine_are_refused(expand):
    with pytest.raises(ValidationError):
        Expand.model_validate(expand)


@pytest.mark.parametrize("name", ["pairs.left", "pairs.inputs", "pairs.lows", "ramps.knots"])
def test_a_stored_basis_that_makes_no_sense_is_refused(name):
    document, arrays = expanded(*mixed()).pipeline.save()
    damaged = arrays[f"encoder.layout.{name}"].copy()
    damaged.flat[0] = 10**6
    with pytest.raises(Invalid, match="do not fit together"):
        Pipeline.restore(document, arrays | {f"encoder.layout.{name}": damaged})


@pytest.mark.parametrize("classes", [2, 3])
def test_the_quick_fits_of_the_folds_score_as_exact_fits_do(classes, monkeypatch):
    def log_loss():
        spec = {"preprocess": {"expand": {"kernel": 250}}, "validation": {"holdout": 0.3}}
        model = learn("logistic", *clouds(600, 4, classes), {"strength": 1e-3}, **spec)
        return model.metrics.log_loss

    quick, exact_solver = log_loss(), RidgeSolver.of
    monkeypatch.setattr(RidgeSolver, "of", lambda loss, quick: exact_solver(loss, quick=False))
    monkeypatch.setattr(penalised, "ROUGH_DECREASE", 1e-16)
    assert quick == pytest.approx(log_loss(), rel=0.01)
