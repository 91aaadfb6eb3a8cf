"""Which charts a model gets, and that they draw what is true of it."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from app.classifiers.catalogue import CLASSIFIERS
from app.console.charts.plot import Axis
from tests.console.reading import by_id, charts, text, tips, visit
from tests.service import ROOT, train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 2)) * [1, 50] + [0, 300]
LEAD = X[:, 0] + (X[:, 1] - 300) / 100 + RANDOM.logistic(size=150) / 2
TWO = np.where(LEAD > 0.3, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(LEAD, [-0.7, 0.7])]

ALWAYS = {"confusion", "roc", "precision-recall", "gains", "regions", "importance"}
BESIDES = {
    "knn": {"calibration", "tuning"},
    "lda": {"calibration", "coefficients", "discriminants"},
    "qda": {"calibration"},
    "logistic": {"calibration", "coefficients"},
    "fisher": {"coefficients", "discriminants"},
    "naive_bayes": {"calibration"},
    "perceptron": {"coefficients"},
    "least_squares": {"coefficients"},
    "nearest_centroid": {"coefficients"},
}


@pytest.fixture
def report(client, name):
    def trained(algorithm, rows=X, labels=TWO, query="", **changes):
        data = {"rows": rows.tolist(), "labels": labels.tolist()}
        train(client, name, algorithm=algorithm, data=data, **changes)
        visit(client, f"/console/models/{name}/predict")
        return visit(client, f"/console/models/{name}{query}")

    return trained


def scale(chart, anchor, attribute, offset=0):
    """From a position in the drawing to a value, as a reader has it: by the ticks."""
    ticks = chart.findall(f".//text[@class='{anchor}']")
    values = [float(tick.text.replace("−", "-").replace(",", "")) for tick in ticks]
    return np.poly1d(np.polyfit([float(t.get(attribute)) - offset for t in ticks], values, 1))


def labelled_points(chart):
    x, y = scale(chart, "middle", "x"), scale(chart, "end", "y", 4)
    return {
        tips(label)[0]: [x(float(label.get("x"))), y(float(label.get("y")) - 4)]
        for label in chart.findall(".//text[@class='label middle']")
    }


@pytest.mark.parametrize("algorithm", CLASSIFIERS)
def test_a_method_gets_the_charts_that_suit_it(report, algorithm):
    params = {"max_epochs": 10} if algorithm == "perceptron" else {}
    page = report(algorithm, params=params, validation={"folds": 2})
    assert charts(page) == ALWAYS | BESIDES[algorithm]


def test_without_validation_only_the_model_itself_is_drawn(report):
    page = report("lda", X[:, :1])
    assert charts(page) == {"coefficients", "discriminants"}
    assert "not validated" in text(page)


def test_expanded_numbers_get_no_coefficients(report):
    assert charts(report("logistic", preprocess={"expand": {"splines": 3}})) == {"regions"}


def test_coefficients_are_those_of_statsmodels_over_each_range(report):
    chart = by_id(report("logistic", params={"penalty": "none"}), "coefficients")
    drawn = sorted(re.findall(r"(x\d): (\S+) ± (\S+)", " ".join(tips(chart))))
    fit = sm.Logit(TWO == "yes", sm.add_constant(X)).fit(disp=False)
    expected = [fit.params[1:], np.ptp(fit.conf_int()[1:], axis=1) / 2] * np.ptp(X, axis=0)
    assert pytest.approx(expected, rel=0.005) == np.array(drawn)[:, 1:].astype(float).T


def test_a_level_is_measured_from_the_first(report):
    levels = np.repeat(["a", "b"], 20)[:, None]
    labels = np.repeat(["no", "yes", "no", "yes"], [15, 5, 4, 16])
    chart = by_id(report("logistic", levels, labels, params={"penalty": "none"}), "coefficients")
    assert any(tip.startswith(f"x1=b: {np.log((16 / 4) / (5 / 15)):.3g} ±") for tip in tips(chart))


def test_classes_lie_as_far_apart_on_the_axes_as_scikit_learn_puts_them(report):
    points = labelled_points(by_id(report("lda", labels=THREE), "discriminants"))
    lda = LinearDiscriminantAnalysis().fit(X, THREE)
    drawn = np.array([points[label] for label in lda.classes_])
    assert abs(drawn) == pytest.approx(abs(lda.transform(lda.means_)), rel=0.02, abs=0.01)


def test_fishers_threshold_parts_the_predictions(report, client, name):
    chart = by_id(report("fisher"), "discriminants")
    place = chart.find(".//polyline[@class='guide strong']").get("points").partition(",")[0]
    cut, rows = scale(chart, "middle", "x")(float(place)), {"rows": X.tolist()}
    along = np.ravel(client.post(f"/models/{name}/project", json=rows).json()["coordinates"])
    answers = np.array(client.post(f"/models/{name}/predict", json=rows).json()["predictions"])
    assert along[answers == "no"].max() < cut < along[answers == "yes"].min()


def test_a_region_is_painted_where_the_model_gives_its_class(report, client, name):
    chart = by_id(report("qda", labels=THREE, query="?x=x2&y=x1"), "regions")
    across, up = scale(chart, "middle", "x"), scale(chart, "end", "y", 4)
    group = chart.find(".//g")
    wide, _, _, tall, left, bottom = map(float, group.get("transform")[7:-1].split())
    painted = [
        (tips(path)[0], [up(bottom + tall * (row + 0.5)), across(left + wide * (column + n / 2))])
        for path in group
        for column, row, n in np.array(re.findall(r"M(\d+) (\d+)h(\d+)", path.get("d")), int)
        if n > 2
    ]
    labels, rows = zip(*painted, strict=True)
    answers = client.post(f"/models/{name}/predict", json={"rows": rows}).json()["predictions"]
    assert (answers, set(labels)) == (list(labels), set(THREE))


def test_the_confusion_matrix_has_truth_by_row(report, client, name):
    chart = by_id(report("lda", validation={"folds": 2}), "confusion")
    (_, alarms), (misses, _) = client.get(f"/models/{name}/versions/1").json()["metrics"][
        "confusion"
    ]
    assert alarms != misses
    top_right = chart.findall(".//tbody//td")[1]
    assert top_right.get("title") == f"{alarms} of {sum(TWO == 'no')} rows of no taken for yes"


def test_a_wide_model_of_many_classes_is_cut_down_and_says_so(report):
    rows, labels = np.random.default_rng(1).normal(size=(100, 300)), np.arange(100) % 50
    page = report("nearest_centroid", rows, labels, "?class=7&x=x300", validation={"folds": 2})
    assert "The largest 40 of 50 classes" in text(by_id(page, "confusion"))
    assert "The largest 12 of 300" in text(by_id(page, "coefficients"))
    assert "7 against 0" in text(by_id(page, "coefficients"))
    assert by_id(page, "regions").find(".//svg").get("aria-label").endswith("against x300")


@pytest.mark.parametrize(("gain", "shift"), [(1e-30, 0), (1e30, 0), (1e-3, 1e12)])
def test_extreme_units_are_drawn(report, gain, shift):
    page = report("lda", X * gain + shift, query="?x=absent&y=x1&class=absent")
    values = " ".join(v for svg in page.iter("svg") for m in svg.iter() for v in m.attrib.values())
    assert "regions" in charts(page)
    assert not re.search(r"\b(nan|inf)\b", values)


def test_a_trial_at_the_edge_of_float64_is_answered_or_refused(report, client, name):
    report("lda")
    statuses = {
        client.post(f"{ROOT}/console/models/{name}/predict", data={"f0": size}).status_code
        for size in np.linspace(1e306, 1.79e308, 12)
    }
    assert statuses == {200, 422}


@pytest.mark.parametrize(
    ("axis", "ticks"),
    [
        (Axis("", 0, 1), ["0", "0.2", "0.4", "0.6", "0.8", "1"]),
        (Axis("", -1200, 3100), ["−1,000", "0", "1,000", "2,000", "3,000"]),
        (Axis("", 0.007, 13, logarithmic=True), ["0.01", "0.1", "1", "10"]),
    ],
)
def test_ticks_are_round(axis, ticks):
    assert list(axis.ticks().values()) == ticks


def test_a_model_on_ramps_gets_its_shapes_and_pairs_in_place_of_coefficients(report, client, name):
    page = report("logistic", params={"strength": 0.01}, preprocess={"expand": {"pairs": 1}})
    assert charts(page) == {"regions", "shape-1", "shape-2", "pair-1"}
    fitted = client.get(f"/models/{name}/parameters").json()
    shape, chart = fitted["shapes"][0], by_id(page, "shape-1")
    x, y = scale(chart, "middle", "x"), scale(chart, "end", "y", 4)
    dots = np.array([[x(float(d.get("cx"))), y(float(d.get("cy")))] for d in chart.iter("circle")])
    assert (
        pytest.approx(
            np.array([shape["values"], shape["effects"][1]])[:, :-1].astype(float), abs=0.01
        )
        == dots.T
    )
    drawn = [float(tip.rpartition(": ")[2]) for tip in tips(by_id(page, "pair-1")) if ": " in tip]
    assert drawn == pytest.approx(
        np.array(fitted["pairs"][0]["effects"][1])[:-1, :-1].ravel(), 0.01
    )


def test_shapes_of_levels_and_dates_are_drawn_for_the_chosen_class(report):
    days = [f"2024-{1 + i % 12:02}-05" for i in range(150)]
    levels = np.where(LEAD > 0, "high", "low")
    rows = np.array([*zip(levels.tolist(), days, strict=True)], object)
    expand = {"expand": {"pairs": 1, "kernel": 5}}
    page = report(
        "logistic", rows, THREE, "?class=top", params={"strength": 0.01}, preprocess=expand
    )
    bars = dict(tip.split(": ") for tip in tips(by_id(page, "shape-1")) if ": " in tip)
    assert float(bars["high"]) > 0 > float(bars["low"])
    assert "in days from 2024-01-05" in text(by_id(page, "shape-2"))
