import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from sklearn.preprocessing import PolynomialFeatures

from app.pipeline.terms.splines import Splines
from app.training.data.encoding import _place_knots
from tests.learning import learn

X = np.random.default_rng(0).normal(size=(30, 3))
KNOTS = np.array([-2, -0.5, 0, 1, 3.0])


def encoder(expand):
    preprocess = {"expand": expand}
    model = learn("perceptron", X, X[:, 0] > 0, columns=list("abc"), preprocess=preprocess)
    return model.pipeline.estimator.encoder


@pytest.mark.parametrize("degree", [2, 3, 5])
def test_products_and_their_names_are_scikit_learns(degree):
    peer, fitted = (
        PolynomialFeatures(degree, include_bias=False).fit(X),
        encoder({"polynomial": degree}),
    )
    names = [name.replace(" ", "*") for name in peer.get_feature_names_out(list("abc"))]
    assert_allclose(fitted.expansions[0].expand(X), peer.transform(X)[:, 3:])
    assert fitted.terms.names == names


def test_spline_terms_reproduce_scipys_natural_spline_and_extend_it_in_a_line():
    heights = [1, -2, 0.5, 4, 3]
    peer, x = CubicSpline(KNOTS, heights, bc_type="natural"), np.linspace(-6, 8, 57)

    def basis(at):
        return np.column_stack([np.ones_like(at), at, Splines(KNOTS[None]).expand(at[:, None])])

    inside = x.clip(KNOTS[0], KNOTS[-1])
    expected = peer(inside) + peer(inside, 1) * (x - inside)
    assert_allclose(basis(x) @ np.linalg.solve(basis(KNOTS), heights), expected, atol=1e-9)


def test_each_number_has_its_own_knots_and_adjacent_terms():
    knots = np.array([[0, 1, 2, 3], [0, 10, 20, 30.0]])
    # At x = 2: d = (2³/3, 1³/2, 0). At x = 10: d = (10³/30, 0, 0).
    assert_allclose(Splines(knots).expand(np.array([[2, 10.0]])), [[8 / 3, 1 / 2, 100 / 3, 0]])
    names = encoder({"splines": 4}).terms.names[3:7]
    assert names == ["a:spline1", "a:spline2", "b:spline1", "b:spline2"]


def test_a_repeated_knot_adds_only_a_term_of_zeros():
    terms = Splines(np.array([[-1, 0, 0, 1.0]])).expand(X[:, :1])
    assert not terms[:, 1].any()
    assert_allclose(terms[:, :1], Splines(np.array([[-1, 0, 1.0]])).expand(X[:, :1]))


@pytest.mark.parametrize(
    ("values", "knots"),
    [
        (range(101), [0, 25, 50, 75, 100]),
        ([np.nan] * 50 + list(range(101)), [0, 25, 50, 75, 100]),
        ([0] * 90 + list(range(1, 9)), [0, 2, 4, 6, 8]),
        ([np.nan] * 3, [0] * 5),
    ],
    ids=["even", "with gaps", "mostly zero", "empty"],
)
def test_knots_lie_at_even_quantiles(values, knots):
    assert_array_equal(_place_knots(np.array(values, float)[:, None], 5, None), [knots])
