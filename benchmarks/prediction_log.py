"""Looking up an id and reading the monitor, with a log of some rows and of ten times as many.

    python -m benchmarks.prediction_log [--rows 1000000]

Each log is written and compacted by the service's own code. Its rows span a week, their ids are
random UUIDs, and every one has an outcome. A server is then started on each log, and asked in turn.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import orjson

from app.config.limits import MB
from app.monitoring.count_writer import CountWriter
from app.monitoring.log.compaction import compact
from app.monitoring.log.outcomes import set_codes
from app.monitoring.log.record import RequestRecord
from app.monitoring.log.store import DAY, find_segments
from app.monitoring.log.writer import LogWriter
from app.monitoring.traffic import ServedBatch
from app.pipeline.batch import Batch
from app.registry.artifact import Artifact
from app.registry.monitoring import Monitoring
from app.settings import Settings
from app.tables.inline import inline_table
from app.tasks.backend import Backend
from app.training.request import TrainingRequest
from app.training.train import train
from benchmarks.figures import Figures, show
from tests.servers import Server

FEATURES = 4
REQUEST_ROWS = 5_000
FLUSH_ROWS = 100_000
ROUNDS, LOOKUPS, MONITOR_READS = 5, 40, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the smaller log")
    sizes = [rows := parser.parse_args().rows, 10 * rows]
    figures: Figures = defaultdict(list)
    with ExitStack() as stack:
        logs = []
        for size in sizes:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            ids = build(folder / "data", size)
            server = stack.enter_context(Server(folder, data_dir=folder / "data", job_slots=0))
            measure(server, ids, size)
            logs.append((server, ids, size))
        for _ in range(ROUNDS):
            small, large = (measure(*log) for log in logs)
            for name in small:
                figures[name, f"{sizes[0]:,} rows"].append(small[name])
                figures[name, f"{sizes[1]:,} rows"].append(large[name])
                figures[name, "Ratio"].append(large[name] / small[name])
    show("The log", figures)


def build(folder: Path, rows: int) -> list[str]:
    """Returns some of the ids, from all over the log."""
    random, settings = np.random.default_rng(0), Settings(data_dir=folder, blob_grace_seconds=0)
    with closing(Backend(settings)) as backend:
        pipeline = _add_model(backend, random).pipeline
        counter = CountWriter(backend.database, MB)
        writer = LogWriter(backend.log, 256 * MB, lambda _: Monitoring(), counter)
        start, sample = time.time() - 6.9 * DAY, []
        for done in range(0, rows, REQUEST_ROWS):
            batch, ids = Batch(random.normal(size=(REQUEST_ROWS, FEATURES))), _uuids(random)
            record = RequestRecord.of(orjson.dumps(ids), None, batch.values, 0)
            answers = pipeline.predict(batch)
            moment = start + 6.8 * DAY * done / rows
            writer.take(
                [ServedBatch("m", 1, pipeline, None, moment, batch, answers, False, record)]
            )
            sample.append(ids[0])
            if (done + REQUEST_ROWS) % FLUSH_ROWS == 0:
                writer.flush()
        writer.flush()
        compact(backend.log, "m", seconds=3600)
        with backend.database.read() as connection:
            segments = find_segments(connection, "m")
        for segment in segments:
            labels = random.integers(2, size=segment.rows, dtype=np.int16)
            set_codes(backend.log, segment, np.arange(segment.rows), labels)
        backend.blobs.sweep()
    return random.choice(sample, LOOKUPS).tolist()


def measure(server: Server, ids: list[str], rows: int) -> dict[str, float]:
    client, process, found = server.client, server.process, {}
    for name, paths in [
        ("Look up an id", [f"/models/m/predictions/{row_id}" for row_id in ids]),
        ("Read the monitor", ["/models/m/monitor"] * MONITOR_READS),
    ]:
        began, used = time.perf_counter(), sum(process.cpu_times()[:2])
        answers = [client.get(path).raise_for_status().json() for path in paths]
        found[f"{name}, ms"] = 1e3 * (time.perf_counter() - began) / len(paths)
        found[f"{name}, CPU ms"] = 1e3 * (sum(process.cpu_times()[:2]) - used) / len(paths)
    assert answers[0]["outcomes"] == rows, answers[0]["outcomes"]
    return found | {"The server's memory, MB": process.memory_info().rss / MB}


def _add_model(backend: Backend, random: np.random.Generator) -> Artifact:
    x = random.normal(size=(1_000, FEATURES))
    labels = (x.sum(axis=1) + random.logistic(size=len(x)) > 0).astype(int)
    data = {"rows": x.tolist(), "labels": labels.tolist()}
    request = TrainingRequest.model_validate({"algorithm": "logistic", "data": data})
    table = inline_table(request.data, None, {}, backend.settings)
    artifact = Artifact(*train(table, request, backend.settings, lambda *_: None)[:2])
    blob = backend.registry.artifacts.put(artifact)
    with backend.database.write() as connection:
        backend.registry.versions.add(connection, "m", blob, artifact.report)
    return artifact


def _uuids(random: np.random.Generator) -> list[str]:
    digits = np.frombuffer(random.bytes(16 * REQUEST_ROWS).hex().encode(), "S1").reshape(-1, 32)
    dashed = np.insert(digits, [8, 12, 16, 20, 32], [b"-"] * 4 + [b" "], axis=1)
    return dashed.tobytes().decode().split()


if __name__ == "__main__":
    main()
