"""Writing to the log, looking up an id and reading the monitor, at two sizes of the log.

    python -m benchmarks.prediction_log [--rows 1000000] [--postgresql] [--made-ids]

Everything runs on one core, PostgreSQL too. The log is written by the service's own writer, in
requests of 1,000 rows of 20 numbers that span a week. Their ids are random UUIDs, which are the
slowest to index, or else made by the service. The first row of each request gets an outcome.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from uuid import UUID

import numpy as np

from app.config.limits import MB
from app.core.ids import make_ids
from app.monitoring.count_writer import CountWriter
from app.monitoring.log.lookup import get_prediction
from app.monitoring.log.outcomes import OutcomeJoin
from app.monitoring.log.store import DAY, LogLayout, now
from app.monitoring.log.writer import AnsweredRequest, LogWriter
from app.pipeline.batch import Batch
from app.pipeline.model import Pipeline
from app.pipeline.rows import RawRows
from app.registry.artifact import Artifact
from app.settings import Settings
from app.tables.inline import inline_table
from app.tasks.backend import Backend
from app.training.request import TrainingRequest
from app.training.train import train
from benchmarks.figures import Figures, show
from tests.backends import Postgres
from tests.servers import Server

FEATURES = 20
REQUEST_ROWS = 1_000
FLUSH_ROWS = 100_000
ROUNDS, LOOKUPS, MONITOR_READS = 5, 500, 2

random = np.random.default_rng(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the smaller size")
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--made-ids", action="store_true")
    options = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    figures: Figures = defaultdict(list)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        where = {"data_dir": folder / "data"}
        if options.postgresql:
            where["database_url"] = stack.enter_context(Postgres()).new_database()
        backend = stack.enter_context(closing(Backend(Settings(**where))))
        log = Log(backend, 10 * options.rows, options.made_ids)
        for size in options.rows, 10 * options.rows:
            column = f"{size:,} rows"
            figures["Rows stored a second", column] = log.fill(size)[-ROUNDS:]
            with Server(folder, job_slots=0, **where) as server:
                measure(server, log)
                for _ in range(ROUNDS):
                    for name, value in measure(server, log).items():
                        figures[name, column].append(value)
    show("The log", figures)


class Log:
    def __init__(self, backend: Backend, final_rows: int, made_ids: bool) -> None:
        self.backend, self._final_rows, self._made_ids = backend, final_rows, made_ids
        self._pipeline, self._start = _add_model(backend), now() - round(6.9 * DAY)
        self.state = backend.registry.models.state("m")
        self.labelled: list[str] = []

    def fill(self, size: int) -> list[float]:
        """Returns the rows a second of each flush."""
        backend, rates = self.backend, []
        writer = LogWriter(backend.log, 1024 * MB, 5, CountWriter(backend.database, MB))
        for done in range(len(self.labelled) * REQUEST_ROWS, size, FLUSH_ROWS):
            requests = list(map(self._request, range(done, done + FLUSH_ROWS, REQUEST_ROWS)))
            began = time.perf_counter()
            for request in requests:
                writer.add(request)
            writer.flush()
            rates.append(FLUSH_ROWS / (time.perf_counter() - began))
            join = OutcomeJoin(backend.log, self.state, LogLayout.of(self._pipeline), {})
            join.check_labels([0, 1])
            ids = [request.ids[0] for request in requests]
            join.add(ids, random.integers(2, size=len(ids)).tolist())
            self.labelled += ids
        return rates

    def _request(self, done: int) -> AnsweredRequest:
        values = random.normal(size=(REQUEST_ROWS, FEATURES)).round(3)
        ids = make_ids(REQUEST_ROWS)
        if not self._made_ids:
            ids = [str(UUID(bytes=os.urandom(16))) for _ in ids]
        moment = self._start + round(6.8 * DAY * done / self._final_rows)
        answers = self._pipeline.predict(Batch(values))
        return AnsweredRequest("m", "m", 1, self._pipeline, moment, ids, RawRows(values), answers)


def measure(server: Server, log: Log) -> dict[str, float]:
    ids = random.choice(log.labelled, LOOKUPS).tolist()
    began = time.perf_counter()
    for row_id in ids:
        get_prediction(log.backend.log, log.state, row_id)
    found = {"Find a row, ms": 1e3 * (time.perf_counter() - began) / LOOKUPS}
    client, process = server.client, server.process
    for name, paths in [
        ("`GET` a row", [f"/models/m/predictions/{row_id}" for row_id in ids]),
        ("`GET` the monitor", ["/models/m/monitor"] * MONITOR_READS),
    ]:
        used = sum(process.cpu_times()[:2])
        answers = [client.get(path).raise_for_status().json() for path in paths]
        found[f"{name}, CPU ms"] = 1e3 * (sum(process.cpu_times()[:2]) - used) / len(paths)
    assert answers[0]["outcomes"] == len(log.labelled), answers[0]["outcomes"]
    return found | {"The server's memory, MB": process.memory_info().rss / MB}


def _add_model(backend: Backend) -> Pipeline:
    x = random.normal(size=(1_000, FEATURES))
    labels = (x.sum(axis=1) + random.logistic(size=len(x)) > 0).astype(int)
    data = {"rows": x.tolist(), "labels": labels.tolist()}
    request = TrainingRequest.model_validate({"algorithm": "logistic", "data": data})
    table = inline_table(request.data, None, {}, backend.settings)
    artifact = Artifact(*train(table, request, backend.settings, lambda *_: None)[:2])
    blob = backend.registry.artifacts.put(artifact)
    with backend.database.write() as connection:
        backend.registry.versions.add(connection, "m", blob, artifact.report)
    return artifact.pipeline


if __name__ == "__main__":
    main()
