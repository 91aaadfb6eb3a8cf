"""The points scorecard, added up as a person would."""

import csv
import io
import math

import numpy as np
import pytest

from app.core.errors import Invalid
from app.export.__main__ import print_export
from app.export.description import describe
from app.export.points import tabulate_points
from app.export.request import Export, PointsScale
from tests.learning import learn
from tests.lending import CODES, GRADES, REGIONS, applications

SPEC = {
    "preprocess": {"expand": {"bins": 6}},
    "monotone": {"debt": "increasing", "grade": GRADES},
    "feature_options": {"bureau": {"special_values": list(CODES)}, "age": {"missing": "worst"}},
}


def read_card(model, pdo=20):
    points = tabulate_points(model.pipeline, PointsScale(base_points=600, base_odds=50, pdo=pdo))
    scoring = describe(model.pipeline)
    export = Export(format="points", model="m", version=1, scoring=scoring, points=points)
    return list(csv.DictReader(io.StringIO(print_export(export).decode("utf-8-sig"))))


def find_line(card, feature, value):
    lines = {line["bin"]: line for line in card if line["feature"] == feature}
    if value is None:
        return lines["(missing)"]
    if isinstance(value, str):
        named = (line for name, line in lines.items() if value in name.split(" | "))
        return next(named, lines["(any other value)"])
    return lines.get(f"special value {value}") or next(
        line
        for line in lines.values()
        if float(line["low"] or "-inf") <= value < float(line["high"] or "inf")
    )


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"positive_class": 0},
        {"calibration": "sigmoid", "validation": {"folds": 2}},
        {"sampling": {"0": 0.1}},
    ],
)
def test_whole_points_add_up_to_the_served_probability(spec):
    model = learn("logistic", *applications(800), **SPEC, **spec)
    rows = applications(200, seed=1)[0]
    rows += [rows[0] | {name: None} for name in rows[0]] + [rows[0] | {"region": "new"}]
    risks = model.probabilities(rows)[:, spec.get("positive_class", 1)]
    for pdo in (20, 20_000):
        card = read_card(model, pdo)
        totals = [sum(int(find_line(card, *cell)["points"]) for cell in x.items()) for x in rows]
        exact = 600 + pdo * np.log2((1 - risks) / risks / 50)
        assert np.abs(totals - exact).max() <= len(rows[0]) / 2


def test_bins_are_round_and_large_and_their_figures_are_those_of_the_table():
    rows, labels = applications(3_000)
    card = read_card(learn("logistic", rows, labels, **SPEC))
    lines = {name: [find_line(card, name, row[name]) for row in rows] for name in rows[0]}
    for line in card:
        inside = labels[[each is line for each in lines[line["feature"]]]]
        assert float(line["rows"]) == len(inside)
        if len(inside):
            good, bad = (1 - inside).sum() / (1 - labels).sum(), inside.sum() / labels.sum()
            figures = [inside.mean(), woe := math.log(good / bad), woe * (good - bad)]
            found = [float(line[key]) for key in ("positive_rate", "woe", "iv")]
            assert found == pytest.approx(figures, abs=1e-6)
    incomes = [line for line in card if line["feature"] == "income" and line["low"]]
    assert 2 <= len(incomes) <= 5
    assert all(float(x["low"]) % 500 == 0 and float(x["rows"]) >= 150 for x in incomes)
    regions = [x["bin"].split(" | ") for x in card if x["feature"] == "region" and x["rows"] != "0"]
    assert len(regions) < len(REGIONS)
    assert all(len({REGIONS[level] for level in levels}) == 1 for levels in regions)


@pytest.mark.parametrize(
    ("algorithm", "spec", "words"),
    [
        ("logistic", {}, "need a model on bins"),
        ("perceptron", {"preprocess": SPEC["preprocess"]}, "add up to log odds"),
    ],
)
def test_a_model_that_is_no_sum_of_log_odds_is_refused(algorithm, spec, words):
    with pytest.raises(Invalid, match=words):
        read_card(learn(algorithm, *applications(200), **spec))
