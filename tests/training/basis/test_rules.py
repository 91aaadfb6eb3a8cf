"""Rules find what an additive model cannot, and no row's label reaches its own rate."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from app.config.limits import Limits
from app.core.errors import Invalid
from app.pipeline.model import Pipeline
from app.serving.predictor import Predictor
from app.training.basis import rule_columns
from app.training.basis.rule_columns import ColumnMaker, Cross, LevelTable
from tests.exporting import model_for
from tests.learning import learn, refused

RIDGE = {"penalty": "l2", "strength": 1e-3}


def orders(count, seed):
    """Return rows, labels and true chances. Risk needs three conditions, a ratio or a cross."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, count))
    debt, income = rng.lognormal(size=(2, count))
    shop, (region, channel) = rng.integers(0, 300, count), rng.integers(0, 8, (2, count))
    odds = 3 * ((a > 0) & (b > 0) & (c < 0.5)) + 2 * (debt > 2 * income) - 3.0
    odds += 2 * ((3 * region + channel) % 4 == 0) + 2 * ((shop % 3 == 0) & (a < 0))
    chances = 1 / (1 + np.exp(-odds))
    columns = {"a": a, "b": b, "c": c, "debt": debt, "income": income}
    named = {"shop": shop, "region": region, "channel": channel}
    columns |= {name: np.char.add(name, codes.astype(str)) for name, codes in named.items()}
    cells = zip(*(each.tolist() for each in columns.values()), strict=True)
    rows = [dict(zip(columns, row, strict=True)) for row in cells]
    return rows, rng.random(count) < chances, chances


@cache
def with_rules(cuts=()):
    rows, y, _ = orders(8_000, 0)
    return learn("logistic", rows, y, RIDGE, preprocess={"expand": {"rules": 300}}, cuts=cuts)


def test_rules_close_most_of_the_gap_between_an_additive_model_and_the_truth():
    additive = learn("logistic", *orders(8_000, 0)[:2], RIDGE, preprocess={"expand": {"ramps": 12}})
    rows, y, chances = orders(5_000, 1)
    plain, ruled = (log_loss(y, each.probabilities(rows)) for each in (additive, with_rules()))
    assert ruled - log_loss(y, chances) < 0.4 * (plain - log_loss(y, chances))


def test_rules_stop_early_where_there_is_nothing_to_find():
    rows, rng = orders(3_000, 0)[0], np.random.default_rng(1)
    model = learn("logistic", rows, rng.random(3_000) < 0.3, preprocess={"expand": {"rules": 300}})
    assert model.parameters.rules.trees < 30


@pytest.mark.parametrize("sites", ["01", "345", "0000000003"])
def test_rules_are_found_in_a_few_groups_of_any_size(sites):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_000, 3))
    y, names = x.prod(axis=1) > 0, [f"g{site}" for site in sites * 500]
    rows = [[*row, site] for row, site in zip(x.tolist(), names, strict=False)]
    spec = {"preprocess": {"expand": {"rules": 60}}, "validation": {"group_by": "x4", "folds": 2}}
    model, x = learn("logistic", rows, y, RIDGE, **spec), rng.normal(size=(500, 3))
    assert np.mean(model.predict(x) == (x.prod(axis=1) > 0)) > 0.7


def test_weights_that_sum_to_one_give_the_model_of_equal_weights():
    (rows, y, _), spec = orders(1_024, 0), {"preprocess": {"expand": {"rules": 20}}}
    weighted = [row | {"w": 1 / 1_024} for row in rows]
    found = learn("logistic", weighted, y, RIDGE, weights="w", **spec).probabilities(rows)
    assert_allclose(found, learn("logistic", rows, y, RIDGE, **spec).probabilities(rows), atol=1e-4)


def test_a_rows_label_never_reaches_its_own_rates(monkeypatch):
    makers, make = [], ColumnMaker.make

    def record(maker, *derivatives):
        makers.append((maker, derivatives))
        return make(maker, *derivatives)

    monkeypatch.setattr(ColumnMaker, "make", record)
    learn("logistic", *orders(3_000, 0)[:2], RIDGE, preprocess={"expand": {"rules": 1}})
    [(maker, derivatives)] = makers
    # The labels of one fold are shuffled, which keeps the overall rate.
    fold, truth = maker.folds == 0, maker.truth.copy()
    truth[:, fold] = truth[:, fold][:, ::-1]
    columns = zip(
        *(make(m, *derivatives) for m in (maker, replace(maker, truth=truth))), strict=True
    )
    rated = [
        (before, after)
        for before, after in columns
        if isinstance(before.source, Cross)
        or (isinstance(before.source, LevelTable) and len(before.source.entries) > 100)
    ]
    assert sum((before.values != after.values).any() for before, after in rated) >= 2
    for before, after in rated:
        assert_allclose(before.values[fold], after.values[fold], rtol=0, atol=1e-14)


def test_contributions_add_up_to_the_log_odds():
    rows, model = orders(50, 1)[0], with_rules()
    answer = model.ask(rows, include=["contributions"])
    totals = [each["base"] + sum(each["values"].values()) for each in answer["contributions"]]
    p = np.array(answer["probabilities"])
    assert_allclose(totals, np.log(p.max(axis=1) / p.min(axis=1)), atol=1e-9)


def test_a_blank_gives_about_the_mean_effect_of_its_feature():
    rows, model = orders(2_000, 1)[0], with_rules()
    scores = np.diff(model.scores(rows)).mean()
    for name in ("a", "debt", "region"):
        blank = np.diff(model.scores([row | {name: None} for row in rows])).mean()
        assert blank == pytest.approx(scores, abs=0.15)


def test_a_shape_shows_the_mean_response_of_the_rules_too(monkeypatch):
    monkeypatch.setattr(rule_columns, "FORMULAS", 0)  # A shape does not vary a formula.
    rows, model = orders(1_000, 1)[0], with_rules.__wrapped__()
    shape = next(each for each in model.parameters.shapes if each.feature == "b")
    means = [
        np.diff(model.scores([row | {"b": b} for row in rows])).mean() for b in shape.values[:-1]
    ]
    overall, effects = (np.diff(each, axis=0)[0, :-1] for each in (shape.overall, shape.effects))
    assert np.ptp(means - overall) < np.ptp(means - effects) / 5


def test_partitions_do_not_change_the_model():
    rows = orders(200, 1)[0]
    found = with_rules((1_000, 5_000)).probabilities(rows)
    assert_allclose(found, with_rules().probabilities(rows), atol=1e-5)


def test_a_stored_model_gives_the_same_answers_and_a_damaged_one_is_refused():
    model, rows = with_rules(), orders(50, 1)[0]
    document, arrays = model.pipeline.save()
    predictor = Predictor("model", 1, Pipeline.restore(document, arrays), Limits())
    restored = replace(model, predictor=predictor)
    assert_array_equal(restored.probabilities(rows), model.probabilities(rows))
    for ending in ("tested", "operands", "cross_tables", "table_sizes", "table_features"):
        [name] = [name for name in arrays if name.endswith(ending)]
        with pytest.raises(Invalid, match="do not fit"):
            Pipeline.restore(document, arrays | {name: arrays[name] + 10**6})


def test_the_exported_case_has_every_kind_of_column():
    columns = model_for("rules").pipeline.estimator.encoder.basis["rules"].columns
    assert min(map(len, (columns.operations, columns.cross_tables, columns.table_features))) > 0


def test_only_logistic_regression_takes_rules():
    error = refused("lda", *orders(200, 0)[:2], preprocess={"expand": {"rules": 5}})
    assert "`logistic`" in error.detail


def test_auto_chooses_rules_unless_it_must_be_interpretable():
    rows, y, _ = orders(4_100, 0)
    assert learn("auto", rows, y).report.preprocess.expand.rules
    entries = learn("auto", rows, y, {"interpretable": True}).report.leaderboard
    assert not any(entry.expand and entry.expand.rules for entry in entries)
