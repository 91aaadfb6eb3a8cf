"""The manual's backup and restore: the database first, then the blobs, while the service runs."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from app.settings import Settings
from tests.backends import open_store, program, storage_url, stored_keys
from tests.service import LOANS, predict, running, services, train


def copy_database(source, target):
    if source.database_url:
        dump = subprocess.check_output([program("pg_dump"), "--format=custom", source.database_url])
        restore = [program("pg_restore"), "--exit-on-error", f"--dbname={target.database_url}"]
        subprocess.run(restore, input=dump, check=True)
    else:
        for name in "classifyd-log.db", "classifyd.db":
            with closing(sqlite3.connect(source.data_dir / name)) as database:
                database.execute("VACUUM INTO ?", [str(target.data_dir / name)])


def copy_blobs(source, target):
    (target.data_dir / "blobs").mkdir()
    origin, copy = open_store(storage_url(source)), open_store(storage_url(target))
    for key in stored_keys(source):
        copy.put(key, origin.get(key).bytes())


@pytest.mark.slow
def test_a_backup_restores_the_registry_as_of_its_database(tmp_path, new_backend):
    elsewhere = new_backend()
    backup = Settings(data_dir=tmp_path / "backup", **elsewhere)
    backup.data_dir.mkdir()
    # The copy may hold the last job as running, and the restored service waits out its lease.
    with running(tmp_path / "live", job_lease_seconds=2, **new_backend()) as client:
        live = services(client)
        for _ in range(2):
            train(client, "m")
        client.put("/models/m/aliases/production", json={"version": 1})
        before = predict(client, "m")
        client.put("/models/m/monitoring", json={"log": True})
        path = f"/models/m/predictions/{predict(client, 'm')['ids'][0]}"
        logged = client.get(path).raise_for_status().json()
        queued = client.post("/models/waiting/train?wait=0", json=LOANS).json()["id"]
        copy_database(live.settings, backup)

        train(client, "later")
        assert client.delete("/models/m").status_code == 204
        live.blobs.sweep()
        copy_blobs(live.settings, backup)

    with running(backup.data_dir, **elsewhere) as client:
        assert predict(client, "m").items() > before.items()
        assert client.get(path).json() == logged
        assert client.get(f"/jobs/{queued}/result?wait=120").json()["version"] == 1
        assert client.get("/models/later").status_code == 404
        assert train(client, "m")["version"] == 3
