"""The move of release 0.2.0's log into the table. `test_releases` checks the recorded answers."""

import shutil
import sqlite3
import time
import zlib
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from xxhash import xxh3_128_hexdigest

from app.monitoring.log import upgrade
from app.settings import Settings
from app.tasks.backend import Backend
from tests.releases.record import ROWS
from tests.service import running

MODEL = "/models/watched"


@pytest.fixture
def folder(tmp_path):
    """Its log has one segment: the row "a" with the outcome oak, and the row 2 with none."""
    shutil.unpack_archive(Path(__file__).with_name("0.2.0") / "data.zip", tmp_path)
    return tmp_path


def run(folder, statement, *values, file="classifyd.db"):
    with closing(sqlite3.connect(folder / file)) as database, database:
        return database.execute(statement, values).fetchall()


def logged(folder):
    with running(folder, job_slots=0) as client:
        answers = [client.get(f"{MODEL}/predictions/{row_id}") for row_id in ("a", 2)]
    return {each.json()["id"]: each.json()["outcome"] for each in answers if each.is_success}


def test_the_moved_rows_take_outcomes_and_serve_as_data(folder):
    with running(folder) as client:
        receipt = client.post(f"{MODEL}/outcomes", json={"ids": ["2"], "labels": ["elm"]}).json()
        assert receipt["changed"] == 1
        measured = client.post(f"{MODEL}/evaluate?wait=120", json={"data": {"log": {}}}).json()
        assert [each["support"] for each in measured["metrics"]["per_class"]] == [0, 1, 1]
        assert client.get(f"{MODEL}/predictions/2").json()["row"] == ROWS[1]


def test_erased_rows_stay_behind_and_the_notes_of_erasure_move(folder):
    codes = zlib.compress(np.array([-2, 0], "<i2").tobytes())
    run(folder, "UPDATE log_segments SET outcomes = ?, erased = 1", codes)
    note = "watched", xxh3_128_hexdigest(b"a"), time.time()
    run(folder, "INSERT INTO log_erasures VALUES (1, ?, ?, ?)", *note)
    assert logged(folder) == {2: "ash"}
    notes = "SELECT model, digest, erased_at FROM log_erasures"
    assert (run(folder, notes), run(folder, notes, file="classifyd-log.db")) == ([], [note])


@pytest.mark.parametrize("step", ["before the rows commit", "after the rows commit"])
def test_an_interrupted_move_loses_and_doubles_nothing(folder, monkeypatch, step):
    with closing(Backend(Settings(data_dir=folder))) as backend, monkeypatch.context() as patch:
        target = (upgrade, "add_rows") if step.startswith("before") else (backend.blobs, "discard")
        patch.setattr(*target, Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            upgrade.move_segments(backend.log, backend.database, backend.blobs)
    assert logged(folder) == {"a": "oak", 2: None}
    assert run(folder, "SELECT count(*) FROM predictions", file="classifyd-log.db") == [(2,)]
    assert run(folder, "SELECT * FROM log_segments") == []


def test_a_damaged_segment_waits_to_be_restored(folder):
    ((key,),) = run(folder, "SELECT blob FROM log_segments")
    aside = (folder / "blobs" / key).rename(folder / "aside")
    assert logged(folder) == {}
    aside.rename(folder / "blobs" / key)
    assert logged(folder) == {"a": "oak", 2: None}


def test_a_log_that_was_just_within_its_cap_still_is(folder):
    run(folder, "UPDATE log_segments SET size = 100")
    run(folder, "UPDATE models SET monitoring = json_set(monitoring, '$.max_bytes', 100)")
    assert logged(folder) == {"a": "oak", 2: None}
    assert run(folder, "SELECT size FROM log_totals", file="classifyd-log.db") == [(100,)]
