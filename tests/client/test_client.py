import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date

import pandas as pd
import pytest

from classifyd import Client, Problem, ServiceWarning
from tests.replacing import month
from tests.uploads import PENGUINS


def test_a_models_whole_life(api, name, penguins, tmp_path):
    old, new = penguins.iloc[::2], penguins.iloc[1::2]
    dataset = api.upload(old)
    assert api.dataset(dataset.id).rows == 172
    assert dataset.id in [each.id for each in api.datasets()]
    first = api.train(name, dataset, target="species", algorithm="lda")
    assert (first.version, first.classes) == (1, ["Adelie", "Chinstrap", "Gentoo"])
    assert api.promote(name, first.version).version == 1

    assert api.monitoring(name, log=True).log
    scored = api.predict(name, new)
    accuracy = (scored.prediction == new.species).mean()
    assert accuracy > 0.95
    assert api.evaluate(name, new).metrics.accuracy == pytest.approx(accuracy)
    assert api.monitor(name).version == 1
    assert api.outcomes(name, ids=scored.prediction_id, labels=new.species).matched == 172

    assert api.retrain(name, old.iloc[::2]).version == 2
    assert api.compare(name, [1, 2], new).verdict
    assert api.promote(name, 2, canary=0.25).canary.share == 0.25
    assert api.rollback(name).canary is None
    assert [version.version for version in api.versions(name)] == [2, 1]

    with closing(sqlite3.connect(":memory:")) as database:
        new.to_sql("birds", database)
        cursor = database.execute(api.export(name, format="sql", dialect="sqlite", table="birds"))
        position = [column[0] for column in cursor.description].index("prediction")
        assert [row[position] for row in cursor] == list(scored.prediction)
    api.export(name, tmp_path / "model.zip")
    api.delete_model(name)
    assert name not in [model.name for model in api.models()]
    api.import_version(name, tmp_path / "model.zip")
    assert list(api.predict(name, new).prediction) == list(scored.prediction)


def test_a_refusal_and_a_failed_job_raise_problems(api, name):
    with pytest.raises(Problem) as absent:
        api.predict(name, [{"x": 1}])
    assert (absent.value.status, absent.value.code) == (404, "model_not_found")
    with pytest.raises(Problem, match="`target` names 'kind'") as failed:
        api.train(name, PENGUINS, target="kind")
    assert failed.value.status == 422


def test_warnings_become_pythons_and_point_at_the_caller(server, api, name, penguins):
    api.train(name, penguins, target="species", algorithm="lda", validation=None)
    with Client(server.url) as client, pytest.warns(ServiceWarning, match="island") as caught:
        client.predict(name, penguins.head(1).assign(island="Atlantis"))
    assert {warning.filename for warning in caught} == {__file__}
    assert "unseen_category" in [warning.message.code for warning in caught]


def test_a_warning_in_a_header_becomes_pythons_too(server, api, name, penguins):
    api.train(name, penguins, target="species", algorithm="lda", validation=None)
    with Client(server.url) as client:
        with pytest.warns(ServiceWarning, match="'trace' was ignored"):
            client.monitor(name, trace="1")
        with pytest.warns(ServiceWarning, match="unused_parameter: .* takes 'dialect'"):
            assert client.export(name, dialect="sqlite").startswith(b"PK")


def test_an_export_has_the_format_of_its_files_name(api, name, penguins, tmp_path):
    api.train(name, penguins, target="species", algorithm="lda", validation=None)
    api.export(name, tmp_path / "model.SQL")
    assert "SELECT" in (tmp_path / "model.SQL").read_text()


def test_an_empty_name_reaches_no_other_route(api):
    with pytest.raises(Problem, match="empty"):
        api.model("")


def test_a_client_that_is_dropped_closes_its_connections(server):
    client = Client(server.url)
    http = client._session._http
    del client
    assert http.is_closed


def test_importing_loads_nothing_of_the_server():
    code = "import sys; from classifyd import Client; Client(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "classifyd.client" in loaded
    heavy = {"app", "fastapi", "pydantic", "sqlalchemy", "numpy", "pyarrow", "pandas", "polars"}
    assert loaded & heavy == set()


def test_a_frame_is_kept_for_append_and_suspect_data_can_be_accepted(api, name):
    months = [
        [
            row | {"who": f"c{at}", "when": f"2025-0{number}-01"}
            for at, row in enumerate(month(number))
        ]
        for number in (1, 2, 3)
    ]
    panel = {"id_column": "who", "time_column": "when"}
    first = api.train(name, months[0], "churn", algorithm="lda", **panel)
    assert re.fullmatch(rf"{name}-\d{{4}}-\d\d-\d\d-\d{{6}}\.parquet", first.data.datasets[0].name)
    cents = [row | {"usage": 100 * row["usage"]} for row in months[1]]
    gate = {"append": True, "promote": "not_worse", "margin": 99, "name": "2025/02"}
    held = api.retrain(name, cents, **gate)
    assert (held.rows, held.serving, held.promotion.checks[0].feature) == (800, False, "usage")
    assert held.data.datasets[1].name == "2025_02.parquet"
    later = [row | {"usage": 100 * row["usage"]} for row in months[2]]
    assert api.compare(name, [1, 2], later).verdict == "inconclusive"
    assert api.compare(name, [1, 2], later, accept_data=True).verdict == "better"
    accepted = api.retrain(name, cents, **gate, accept_data=True, window_days=7)
    assert (accepted.rows, accepted.serving, accepted.id_column) == (400, True, "who")
    assert api.train(name, months[0], like=1, keep_dataset=False).data.datasets == []
    with pytest.raises(ValueError, match="only with `promote`"):
        api.retrain(name, cents, accept_data=True)


def test_a_panels_rows_keep_their_ids_and_times(api, name, penguins, tmp_path):
    birds = penguins.assign(ring=range(len(penguins)), day=pd.Timestamp("2024-03-01"))
    months = pd.concat([birds.assign(day=birds.day - pd.DateOffset(months=n)) for n in (2, 1)])
    api.train(name, months, "species", id_column="ring", time_column="day", algorithm="lda")
    api.monitoring(name, log=True)
    as_json, as_file = api.predict(name, birds), api.predict(name, birds, add_version=False)
    pd.testing.assert_frame_equal(as_json, as_file)
    assert list(as_json.ring) == list(birds.ring)
    job = api.score(name, birds.drop(columns="day"), tmp_path / "out.csv", time=date(2024, 4, 1))
    api.prediction(name, 0)
    assert api.outcomes(name, ids=birds.ring, labels=birds.species).ambiguous == len(birds)
    receipt = api.outcomes(name, ids=birds.ring, labels=birds.species, times=birds.day)
    assert receipt.matched == len(birds)
    assert len(api.predictions(name, limit=1_001)) == 1_001
    api.delete_batch(name, job)
    assert [row.superseded for row in api.predictions(name, id=3)].count(False) == 1
    assert api.predictions(name, since=date(2024, 4, 1)) == []
