"""A job process for tests, whose jobs succeed, fail or hang as their `act` says."""

import io
import os
import signal
import sys
import time

from app.core.errors import Invalid, Unavailable
from app.jobs.job import JobSpec, JsonResult
from app.jobs.leases import Leases
from app.jobs.process import serve
from app.storage.blobs import Blobs
from app.storage.database import Database


class Script(JobSpec):
    kind = "script"
    act: str = "succeed"


class ScriptedRunner:
    def __init__(self, settings):
        if (outage := settings.data_dir / "outage at the start").exists():
            outage.rename(settings.data_dir / f"met by {os.getpid()}")
            raise Unavailable("database_unavailable", "Later.")
        database = Database(settings)
        self.folder = settings.data_dir
        self.blobs = Blobs(database, settings)
        self.leases = Leases(database, self.blobs, settings.job_lease_seconds)

    def perform(self, lease, progress):
        match Script.model_validate_json(lease.arguments).act, lease.attempt:
            case "refuse", _:
                raise Invalid.at(["rows", 3], "bad_row", "Row 3 is bad.")
            case "crash", _:
                raise KeyError("a secret")
            case "die once", 1:
                os.kill(os.getpid(), signal.SIGKILL)
            case "meet an outage once", 1:
                raise Unavailable("storage_unavailable", "Later.")
            case "hang once", 1:
                progress(0.5, str(os.getpid()))
                time.sleep(600)
            case "await a file", _:
                progress(0.5, str(os.getpid()))
                while not (self.folder / "go on").exists():
                    time.sleep(0.02)
            case "garble its progress once", 1:
                os.write(int(sys.argv[1]), b"\0\0\0\1?")
                time.sleep(600)
            case "write and hang", _:
                self.blobs.writer = lease.name
                self.blobs.put(io.BytesIO(b"a part of a dataset"))
                progress(0.5, str(os.getpid()))
                time.sleep(600)
            case "keep memory", _:
                time.sleep(0.2)
                self.kept = [getattr(self, "kept", None), b"x" * (30 << 20)]
                time.sleep(0.2)
            case "hoard", _:
                progress(0, "hoarding")
                time.sleep(0.2)
                self.hoard = b"x" * (100 << 20)
                time.sleep(600)
        return lambda _: JsonResult(text=str(os.getpid()))


if __name__ == "__main__":
    serve(ScriptedRunner)
