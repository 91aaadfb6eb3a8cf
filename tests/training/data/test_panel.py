"""Tables that hold the same customers again and again."""

from datetime import date

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tests.learning import learn, refused


def months(count, customers=500, seed=0):
    """Yield each month's rows and labels. Whoever leaves is replaced by someone new."""
    rng = np.random.default_rng(seed)

    def join(number):
        plan, region = rng.choice(list("abc")), rng.choice(list("nsew"))
        fixed = {"plan": str(plan), "region": str(region), "fee": round(rng.normal(50, 9), 2)}
        return {"ref": f"r{number}", **fixed, "age": int(rng.integers(18, 80)), "tenure": 0}

    people = [join(number) for number in range(customers)]
    for month in range(1, count + 1):
        risks = expit([-2.5 + (p["plan"] == "a") + (p["fee"] - 50) / 9 for p in people])
        leaves = rng.random(customers) < risks
        yield [person | {"seen": f"2025-{month:02}-01"} for person in people], leaves
        people = [
            join(month * customers + at) if left else person | {"tenure": person["tenure"] + 1}
            for at, (person, left) in enumerate(zip(people, leaves, strict=True))
        ]


def stacked(count=5, without=(), **options):
    rows, labels = zip(*months(count, **options), strict=True)
    kept = [{k: v for k, v in row.items() if k not in without} for month in rows for row in month]
    return kept, np.concatenate(labels)


def fit(rows, labels, **spec):
    spec = {"types": {"seen": "date"} if "seen" in rows[0] else {}, "validation": {}} | spec
    return learn("logistic", rows, labels, {"strength": 1e-4}, **spec)


def used(model):
    return {feature.name for feature in model.report.features if feature.used}


def keys(model):
    method = model.metrics.method
    return model.report.id_column, model.report.time_column, method.group_by, method.order_by


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_panel_is_recognised_and_reports_what_the_next_month_shows(shuffled):
    rows, labels = stacked(6, customers=1_500)
    order = np.random.default_rng(0).permutation(7_500) if shuffled else range(7_500)
    model = fit([rows[at] for at in order], labels[order], cuts=[2_000])
    assert keys(model) == ("ref", "seen", None, "seen")
    assert used(model) == {"plan", "region", "fee", "age", "tenure"}
    assert "'ref'" in model.warnings["panel_inferred"]
    later = roc_auc_score(labels[7_500:], model.probabilities(rows[7_500:])[:, 1])
    assert model.metrics.roc_auc == pytest.approx(later, abs=0.04)


def test_named_columns_give_the_same_model_without_a_warning():
    rows, labels = stacked()
    named = fit(rows, labels, id_column="ref", time_column="seen")
    assert (keys(named), named.warnings) == (("ref", "seen", None, "seen"), {})
    assert named.metrics.roc_auc == fit(rows, labels).metrics.roc_auc


def test_periods_may_be_numbers_and_so_may_ids():
    rows, labels = stacked()
    for row in rows:
        row |= {"month": int(row.pop("seen")[5:7]), "customer": int(row.pop("ref")[1:])}
    assert keys(fit(rows, labels)) == ("customer", "month", None, "month")


def test_a_number_that_counts_the_snapshots_is_the_time_whatever_its_name():
    rows, labels = stacked()
    for row in rows:
        row["t"] = int(row.pop("seen")[5:7])
    model = fit(rows, labels)
    assert keys(model) == ("ref", "t", None, "t")
    assert "tenure" in used(model)


def test_dates_in_digits_are_the_time_whatever_their_name():
    rows, labels = stacked()
    for row in rows:
        row["ym"] = int(row.pop("seen")[:7].replace("-", ""))
    assert keys(fit(rows, labels)) == ("ref", "ym", None, "ym")


@pytest.mark.parametrize(("spec", "form"), [({}, "%YP%m"), ({"id_column": "ref"}, "%B")])
def test_a_period_in_text_is_no_feature(spec, form):
    rows, labels = stacked(4)
    for row in rows:
        row |= {
            "qtr": date.fromisoformat(row.pop("seen")).strftime(form),
            "plan": f"{row['plan']} 2024",
        }
    model = fit(rows, labels, **spec)
    assert keys(model) == ("ref", None, "ref", None)
    assert used(model) == {"plan", "region", "fee", "age", "tenure"}
    assert "'qtr'" in model.warnings["time_column"]


@pytest.mark.parametrize("count", [1, 5])
def test_the_moments_at_which_an_export_wrote_its_rows_are_their_time(count):
    rows, labels = stacked(count)
    rng = np.random.default_rng(0)
    for row in rows:
        row["seen"] += f"T02:{rng.integers(60):02}:{rng.integers(60):02}.{rng.integers(1000):03}"
    model = fit(rows, labels)
    assert keys(model)[:2] == ("ref", "seen")
    assert "seen" not in used(model)


@pytest.mark.parametrize("sampled", [20_000, 1_000])
def test_a_date_with_a_missing_cell_is_neither_the_time_nor_a_feature(sampled, monkeypatch):
    monkeypatch.setattr("app.training.data.panel.SAMPLE_ROWS", sampled)
    rows, labels = stacked()
    order = np.random.default_rng(0).permutation(len(rows))
    for at in range(3):
        shuffled = [rows[each] for each in order]
        shuffled[at] = shuffled[at] | {"seen": None}
        model = fit(shuffled, labels[order])
        assert keys(model) == ("ref", None, "ref", None)
        assert "seen" not in used(model)


@pytest.mark.parametrize(("first", "count"), [(0, 4), (9, 5), (0, 15)])
def test_a_month_that_starts_again_each_year_is_not_the_time(first, count):
    """Next January's rows would supersede this January's, and come before December's."""
    rows, labels = stacked(count, customers=200)
    for row in rows:
        year, month = divmod(first + int(row.pop("seen")[5:7]) - 1, 12)
        row |= {"year": 2025 + year, "month": month + 1}
    model = fit(rows, labels)
    assert keys(model) == ("ref", None, "ref", None)
    assert used(model) == {"plan", "region", "fee", "age", "tenure"}


def test_a_year_that_belongs_to_the_customer_stays_a_feature():
    rows, labels = stacked()
    for row in rows:
        row |= {"month": int(row.pop("seen")[5:7]), "year": 2025 - row.pop("age")}
    model = fit(rows, labels)
    assert keys(model) == ("ref", "month", None, "month")
    assert "year" in used(model)


def test_a_first_month_gives_the_id_and_the_time_of_the_months_to_come():
    rows, labels = stacked(1)
    rows = [{"due": "2025-03-01", "row": at} | row for at, row in enumerate(rows)]
    model = fit(rows, labels, types={"seen": "date", "due": "date"})
    assert keys(model) == ("ref", "seen", None, None)
    assert "on one date" in model.warnings["panel_inferred"]


@pytest.mark.parametrize("change", [{"seen": None}, {"seen": "2025-01-02"}])
def test_a_date_that_is_not_the_same_in_every_row_makes_no_first_month(change):
    rows, labels = stacked(1)
    rows[-1] |= change
    assert keys(fit(rows, labels, cuts=[200]))[:2] == (None, None)


def test_a_position_is_not_taken_for_the_id_of_a_first_month():
    rows, labels = stacked(1, without=["ref"])
    assert keys(fit([row | {"id": at} for at, row in enumerate(rows)], labels))[:2] == (None, None)


def test_a_named_id_that_recurs_on_one_date_gets_no_time_by_which_its_rows_would_be_one():
    rows, labels = stacked(2)
    rows = [row | {"seen": "2025-01-01"} for row in rows]
    assert keys(fit(rows, labels, id_column="ref"))[:2] == ("ref", None)


def test_other_dates_that_move_on_each_month_are_neither_the_time_nor_features():
    rows, labels = stacked()
    rng = np.random.default_rng(0)
    for at, row in enumerate(rows):
        month, ref = int(row["seen"][5:7]), int(row["ref"][1:])
        dates = {"billed": f"2025-{month:02}-{rng.integers(1, 29):02}"}
        dates |= {"due": f"2025-{month + 2:02}-01", "joined": f"2019-03-{ref % 28 + 1:02}"}
        rows[at] = dates | {"period": month} | row
    order = rng.permutation(len(rows))
    types = dict.fromkeys([*dates, "seen"], "date")
    model = fit([rows[at] for at in order], labels[order], types=types)
    assert keys(model) == ("ref", "seen", None, "seen")
    assert used(model) == {"plan", "region", "fee", "age", "tenure", "joined"}


def test_without_a_time_the_id_is_found_by_its_alike_rows():
    model = fit(*stacked(without=["seen"]))
    assert keys(model) == ("ref", None, "ref", None)
    assert "ref" not in used(model)


@pytest.mark.parametrize(
    ("validation", "expected"),
    [({"folds": 3}, ("ref", None)), ({"group_by": "region"}, ("region", None))],
)
def test_a_validation_of_ones_own_is_not_by_time(validation, expected):
    model = fit(*stacked(), id_column="ref", time_column="seen", validation=validation)
    assert keys(model)[2:] == expected


def test_one_month_of_distinct_ids_is_validated_as_any_table():
    model = fit(*stacked(1), id_column="ref", time_column="seen")
    assert keys(model) == ("ref", "seen", None, None)


def purchases(name, rows=4_000):
    rng = np.random.default_rng(0)
    shop, days = rng.zipf(1.3, rows) % 300, np.sort(rng.integers(0, 60, rows))
    records = [
        {name: f"m{s}", "kind": "abc"[s % 3], "amount": rng.normal(), "online": rng.random() < 0.3}
        | {"seen": str(np.datetime64("2025-01-01") + day)}
        for s, day in zip(shop, days, strict=True)
    ]
    return records, rng.random(rows) < 0.1 + 0.6 * (shop % 2)


def test_a_merchant_stays_a_feature_and_a_date_that_counts_up_does_not():
    model = fit(*purchases("merchant_id"), types={})
    assert keys(model) == (None, None, None, None)
    assert used(model) == {"merchant_id", "kind", "amount", "online"}
    assert model.metrics.roc_auc > 0.75
    assert "'seen'" in model.warnings["time_column"]


def test_a_column_that_may_be_a_person_is_kept_but_cannot_flatter():
    model = fit(*purchases("patient_id"))
    assert keys(model) == (None, None, "patient_id", None)
    assert "patient_id" in used(model)
    assert "possible_id" in model.warnings


def test_naming_a_column_keeps_it():
    rows, labels = stacked()
    assert "ref" in used(fit(rows, labels, types={"ref": "categorical"}))
    assert used(fit(rows, labels, time_column="seen", features=["fee", "seen"])) == {"fee", "seen"}


def test_a_window_trains_on_the_newest_rows_alone():
    rows, labels = stacked()
    recent, alone = fit(rows, labels, window_days=61), fit(rows[1_000:], labels[1_000:])
    assert (recent.report.rows, recent.report.window_days) == (1_500, 61)
    assert "unlabelled_rows" not in recent.warnings
    np.testing.assert_allclose(recent.probabilities(rows), alone.probabilities(rows), atol=1e-9)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"id_column": "who"}, "`id_column` names 'who'"),
        ({"time_column": "plan"}, "needs numbers or dates"),
        ({"id_column": "age", "time_column": "age"}, "are one column"),
        ({"time_column": "tenure", "window_days": 9}, "needs a `time_column` of dates"),
    ],
)
def test_a_column_that_does_not_suit_is_refused(spec, cause):
    assert cause in refused("lda", *stacked(2), **spec).detail
