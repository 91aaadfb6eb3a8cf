import csv
from datetime import datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from classifyd import Client, Problem, predictions
from tests.uploads import PENGUINS

QUICK = {"algorithm": "lda", "validation": None}


def records():
    with PENGUINS.open() as file:
        rows = list(csv.DictReader(file))
    number = lambda text: float(text) if text[0].isdigit() else text  # noqa: E731
    return [{k: None if v in ("NA", "") else number(v) for k, v in row.items()} for row in rows]


@pytest.fixture(params=["json", "parquet"])
def route(request, monkeypatch):
    if request.param == "parquet":
        monkeypatch.setattr(predictions, "MAX_JSON_ROWS", 0)


@pytest.mark.parametrize(
    ("read", "kind"),
    [
        (lambda: pd.read_csv(PENGUINS), pd.DataFrame),
        (lambda: pd.read_csv(PENGUINS).convert_dtypes(), pd.DataFrame),
        (lambda: pl.read_csv(PENGUINS, null_values="NA"), pl.DataFrame),
        (records, list),
    ],
    ids=["pandas", "nullable", "polars", "records"],
)
def test_every_kind_of_table_gives_what_its_file_gives(api, name, read, kind):
    api.train(name, PENGUINS, target="species", **QUICK)
    expected = api.predict(name, PENGUINS)
    api.train(name, read(), target="species", **QUICK)
    scored = api.predict(name, read(), version=2)
    assert isinstance(scored, kind)
    found = pd.DataFrame(scored.to_dicts() if kind is pl.DataFrame else scored)
    pd.testing.assert_frame_equal(found, expected)


def awkward():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": random.normal(size=90),
            "count": pd.array(random.integers(9, size=90), "Int64"),
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(999, size=90), "h"),
            "zone": pd.Categorical(random.choice([10, 20, 30], 90)),
            "country": random.choice(["NA", "DE", "FR"], 90),
        },
        index=[f"row {number}" for number in range(90)],
    )
    frame["left"] = frame["size"] + random.normal(size=90) > 0
    frame.iloc[0, :5] = [np.nan, pd.NA, pd.NaT, np.nan, None]
    return frame


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_gaps_timestamps_and_categoricals_keep_their_meaning(server, api, name, route, library):
    frame = awkward()
    frame.loc["row 1"] = [0.5, 3, datetime(2024, 1, 20, 6), 20, "NA", True]
    if library == "polars":
        frame = pl.from_pandas(frame.astype({"zone": "Int64"}), nan_to_null=False)
        frame = frame.with_columns(pl.col("zone").cast(str).cast(pl.Categorical))
    version = api.train(name, frame, target="left", **QUICK)
    features = {feature.name: feature for feature in version.features}
    assert version.classes == [False, True]
    assert features["country"].categories == ["DE", "FR", "NA"]
    assert list(map(str, features["zone"].categories)) == ["10", "20", "30"]

    by_hand = {
        "columns": ["size", "count", "seen", "zone", "country"],
        "rows": [[None] * 5, [0.5, 3, "2024-01-20T06:00:00", "20", "NA"]],
    }
    expected = server.client.post(f"/models/{name}/predict", json=by_hand).json()
    scored = api.predict(name, frame.head(2))
    assert list(scored.columns) == ["prediction", "probability_false", "probability_true"]
    assert list(scored["prediction"]) == expected["predictions"]
    assert list(scored["probability_true"]) == pytest.approx(
        [row[1] for row in expected["probabilities"]]
    )
    if library == "pandas":
        assert list(scored.index) == ["row 0", "row 1"]


def test_a_large_frame_goes_through_a_job(api, name, penguins, monkeypatch):
    api.train(name, penguins, target="species", **QUICK)
    jobs, score = [], api.score
    monkeypatch.setattr(api, "score", lambda *a, **k: jobs.append(score(*a, **k)) or jobs[-1])
    expected = pd.concat([api.predict(name, penguins)] * 30)
    pd.testing.assert_frame_equal(api.predict(name, pd.concat([penguins] * 30)), expected)
    assert [job.summary.rows for job in jobs] == [10_320]


def test_a_bad_cell_is_named_by_its_row(api, name, penguins, route):
    api.train(name, penguins, target="species", **QUICK)
    with pytest.raises(Problem, match="body_mass_g") as raised:
        api.predict(name, penguins.head(2).assign(body_mass_g=[3_500, "heavy"]))
    assert (raised.value.status, raised.value.errors[0].loc[:2]) == (422, ["rows", 1])


def test_ranked_rows_are_never_put_on_the_frames_index(api, penguins):
    with pytest.raises(ValueError, match="Use `score`"):
        api.predict("m", penguins, top=344)


def test_a_level_is_spelled_alike_in_training_and_prediction(server, api, name, route):
    """The frame is its own reference: none of its cells may be unseen, which would warn."""
    frame, turn = awkward().iloc[1:][["size", "left"]], np.arange(89)
    moments = pd.to_datetime(["2024-01-01 05:30", "2024-01-01 09:15:00.25"], format="ISO8601")
    frame = frame.assign(
        band=pd.cut(turn, 3),
        month=pd.period_range("2024-01", periods=5, freq="M")[turn % 5],
        opens=[time(9), time(9, 30), time(10, 0, 1, 5)] * 29 + [time(9)] * 2,
        wave=pd.Categorical(moments.tz_localize("Asia/Kolkata")[turn % 2]),
    )
    types = {"month": "categorical"}
    version = api.train(name, frame, target="left", types=types, **QUICK)
    levels = {feature.name: feature.categories for feature in version.features}
    assert levels["wave"] == ["2024-01-01", "2024-01-01 03:45:00.250000"]
    assert [len(levels[column]) for column in ("band", "month", "opens")] == [3, 5, 3]
    with Client(server.url) as strict:
        assert len(strict.predict(name, frame)) == 89


@pytest.mark.parametrize(
    "dtype", ["float32", "Float32", "float32[pyarrow]", "float16", "category", "polars", "records"]
)
def test_narrow_floats_are_the_numbers_that_they_print_as(server, api, name, route, dtype):
    plain = awkward().iloc[1:][["size", "left"]].round(2).assign(dose=[0.1, 0.7] * 44 + [None])
    narrow = plain.astype({"size": "float32", "dose": "float32"})
    if dtype == "polars":
        narrow = pl.from_pandas(narrow)
    elif dtype == "records":
        narrow = [
            dict(zip(narrow, row, strict=True))
            for row in zip(*map(np.array, map(narrow.get, narrow)), strict=True)
        ]
    else:
        narrow = narrow.assign(dose=plain.dose.astype("float32").astype(dtype))
    version = api.train(name, narrow, target="left", types={"dose": "categorical"}, **QUICK)
    assert version.features[1].categories == ["0.1", "0.7"]
    found = api.predict(name, narrow)
    found = pd.DataFrame(found.to_dicts() if dtype == "polars" else found)
    assert list(found.probability_true) == list(api.predict(name, plain).probability_true)


@pytest.mark.parametrize(
    ("ids", "texts"),
    [
        ([Decimal("7.00"), Decimal(2**53 + 1)], ["7", str(2**53 + 1)]),
        ([Decimal(10**24 + 1), Decimal(8)], [str(10**24 + 1), "8"]),
        ([Decimal("7.50"), Decimal("8.00")], ["7.5", "8"]),
        ([7.0, 8.0], ["7", "8"]),
        (np.float32([7.1, 8]), ["7.1", "8"]),
        ([b"a-7", b"a-8"], ["a-7", "a-8"]),
    ],
    ids=range(6),
)
def test_an_id_is_the_same_in_small_and_large_frames(api, name, penguins, route, ids, texts):
    api.train(name, penguins, target="species", **QUICK)
    api.monitoring(name, log=True)
    api.predict(name, penguins.head(2).assign(tag=ids), id_column="tag")
    assert [str(api.prediction(name, text).id) for text in texts] == texts


def test_a_frames_column_names_may_be_padded_or_numbers(api, name, route):
    frame = awkward()[["size", "zone", "left"]]
    api.train(name, frame, target="left", **QUICK)
    expected = api.predict(name, frame)
    for names in [" size ", "\ufeffzone\u0301", "left "], [0, 1, 2]:
        renamed = frame.set_axis(names, axis=1)
        version = api.train(name, renamed, target=names[2], **QUICK)
        assert [feature.type for feature in version.features] == ["numeric", "categorical"]
        pd.testing.assert_frame_equal(api.predict(name, renamed), expected)


def test_a_model_of_vectors_is_evaluated_on_a_frame(api, name):
    frame = awkward().iloc[1:]
    frame = frame[["left"]].assign(both=[[size, size**2] for size in frame["size"]])
    api.train(name, frame, target="left", types={"both": "vector"}, **QUICK)
    accuracy = (api.predict(name, frame).prediction == frame.left).mean()
    assert api.evaluate(name, frame).metrics.accuracy == pytest.approx(accuracy)


def test_logged_predictions_have_the_same_columns_by_every_route(api, name, penguins):
    api.train(name, dataset := api.upload(penguins), target="species", **QUICK)
    api.monitoring(name, log=True)
    small, stored = api.predict(name, penguins), api.predict(name, dataset)
    assert list(small) == list(stored)
    assert list(small.pop("prediction_id")) != list(stored.pop("prediction_id"))
    pd.testing.assert_frame_equal(small, stored)


@pytest.mark.parametrize("data", [np.ones((2, 2)), pd.Series([1]), pl.LazyFrame({"x": [1]}), [[1]]])
def test_what_is_no_table_is_refused_by_its_type(api, data):
    for call in api.predict, api.train, lambda _, data: api.upload(data):
        with pytest.raises(TypeError, match=f"This {type(data).__name__} is none"):
            call("m", data)


def test_an_absent_id_column_is_named(api, penguins):
    with pytest.raises(ValueError, match="`id_column` names 'tag'"):
        api.predict("m", penguins, id_column="tag")


def test_a_frames_postcodes_stay_codes_and_its_amounts_become_numbers(api, name, route):
    frame = awkward().iloc[1:][["size", "left"]]
    frame = frame.assign(area=["10115", "80331"] * 44 + ["20095"], fee=frame["size"].astype(str))
    version = api.train(name, frame, target="left", exclude=["size"], **QUICK)
    assert [(feature.type, feature.categories) for feature in version.features] == [
        ("categorical", ["10115", "20095", "80331"]),
        ("numeric", None),
    ]
    assert len(api.predict(name, frame)) == 89
