"""Training on tables larger than memory: `.venv/bin/python -m benchmarks.scale`.

Needs Linux, the development environment, and 1.4 GB of disk for each million rows that are
uploaded, or 0.7 GB for those that are registered. Prints Markdown.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.resources import ResourceMonitor
from tests.clusters import Cluster
from tests.servers import Process, Server

METHODS = ("lda", "qda", "fisher", "naive_bayes", "logistic")
FEATURES = 40
GROUP_ROWS = 100_000
FILE_ROWS = 2_000_000
STAGES = ("reading", "profiling", "fitting", "validating")
COLUMNS = ("Step", "Seconds", "Rows/s", *STAGES, "Peak MB", "Loopback MB", "Accuracy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"nargs": "*", "type": float, "metavar": "MILLIONS"}
    parser.add_argument("--upload", **sizes, default=[2, 20], help="rows sent as one file")
    parser.add_argument("--register", **sizes, default=[92], help="rows read from a folder")
    parser.add_argument("--dask", **sizes, default=[2], help="rows trained on two workers")
    parser.add_argument("--peer", **sizes, default=[2], help="rows for pandas and scikit-learn")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--scratch", help="a folder on the disk to use")
    options = parser.parse_args()
    print("A stage's column is in rows a second. Memory is summed over all processes.")
    for way in upload, register, dask, peer:
        for millions in getattr(options, way.__name__):
            rows = round(millions * 1e6)
            print(f"\n### {way.__name__}: {rows:,} rows of {FEATURES} features\n")
            print(f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|")
            with TemporaryDirectory(dir=options.scratch) as folder:
                way(Path(folder), rows, options.methods)
                if stored := _partition_bytes(Path(folder)):
                    print(f"\nA pass over the features reads {stored / 1e6:,.0f} MB from storage.")


def upload(folder: Path, rows: int, methods: list[str]) -> None:
    path = write_table(folder / "table.parquet", range(rows))
    with Server(folder) as server, path.open("rb") as file:
        bench = Bench(server.client, rows, [server])
        bench.train(bench.job("upload", "/datasets", files={"file": file})["id"], methods)


def register(folder: Path, rows: int, methods: list[str]) -> None:
    with _register(folder, rows) as (bench, dataset):
        bench.train(dataset, methods)


def dask(folder: Path, rows: int, methods: list[str]) -> None:
    with Cluster(folder) as cluster:
        others = [cluster.scheduler, *cluster.workers.values()]
        settings = {"dask_scheduler": cluster.address, "dask_min_bytes": 0}
        with _register(folder, rows, *others, **settings) as (bench, dataset):
            bench.train(dataset, methods)
            passes = cluster.passes()
    print(f"\n{passes} passes sent {bench.sent / passes / 1e6:,.2f} MB each over loopback.")


def peer(folder: Path, rows: int, methods: list[str]) -> None:
    """One fit from the file, with no validation. scikit-learn has no separate Fisher's method."""
    path = write_table(folder / "table.parquet", range(rows))
    for method in (method for method in methods if method != "fisher"):
        command = [sys.executable, Path(__file__).parent / "peers" / "in_memory.py", path, method]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        with ResourceMonitor([process.pid]) as monitor:
            reading, fitting = map(float, process.communicate()[0].split())
        _report(method, rows, reading + fitting, {"reading": reading, "fitting": fitting}, monitor)


def _partition_bytes(folder: Path) -> int:
    """Of the blobs, which are also uploads and models, the partitions are the Arrow files."""

    def is_arrow(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(6) == b"ARROW1"

    return sum(path.stat().st_size for path in folder.glob("*/blobs/*") if is_arrow(path))


@contextmanager
def _register(
    folder: Path, rows: int, *others: Process, **settings: object
) -> Iterator[tuple["Bench", str]]:
    (source := folder.resolve() / "source").mkdir()
    for start in range(0, rows, FILE_ROWS):
        write_table(source / f"{start:012}.parquet", range(start, min(rows, start + FILE_ROWS)))
    with Server(folder, dataset_prefixes=source, **settings) as server:
        bench = Bench(server.client, rows, [server, *others])
        yield bench, bench.job("register", "/datasets", json={"location": str(source)})["id"]


class Bench:
    def __init__(self, client: httpx.Client, rows: int, processes: list[Process]) -> None:
        self._client, self._rows = client, rows
        self._pids = [each.process.pid for each in processes]
        self.sent = 0

    def train(self, dataset: str, methods: list[str]) -> None:
        for method in methods:
            request = {"algorithm": method, "data": {"dataset": dataset}, "target": "kind"}
            self.job(method, f"/models/{method}/train", json=request)

    def job(self, step: str, path: str, **request: object) -> dict:
        started = time.perf_counter()
        with ResourceMonitor(self._pids) as monitor:
            response = self._client.post(path, params={"wait": 0}, timeout=None, **request)
            assert response.status_code == 202, response.text
            job = f"/jobs/{response.json()['id']}"
            stages = self._stages(job)
        seconds = time.perf_counter() - started
        response = self._client.get(f"{job}/result")
        assert response.status_code == 201, response.text
        self.sent += monitor.sent
        accuracy = response.json().get("metrics", {}).get("accuracy")
        _report(step, self._rows, seconds, stages, monitor, accuracy)
        return response.json()

    def _stages(self, job: str) -> Counter[str]:
        """The seconds in each, as the job reports them: to within a third of a second."""
        stages: Counter[str] = Counter()
        last = time.perf_counter()
        while not (status := self._client.get(job).json())["finished_at"]:
            time.sleep(0.1)
            stages[status["stage"]] += (now := time.perf_counter()) - last
            last = now
        return stages


def _report(
    step: str,
    rows: int,
    seconds: float,
    stages: dict,
    monitor: ResourceMonitor,
    accuracy: float | None = None,
) -> None:
    rates = [f"{rows / stages[s]:,.0f}" if stages.get(s, 0) > 0.3 else "" for s in STAGES]
    cells = [step, f"{seconds:.1f}", f"{rows / seconds:,.0f}", *rates, f"{monitor.peak / 1e6:,.0f}"]
    cells += [f"{monitor.sent / 1e6:,.1f}", f"{accuracy:.4f}" if accuracy else ""]
    print(f"| {' | '.join(cells)} |", flush=True)


def write_table(path: Path, rows: range) -> Path:
    """Two Gaussian classes whose means are 2 apart, so that the best accuracy is Φ(1) = 0.8413."""
    groups = (_group(start, min(GROUP_ROWS, rows.stop - start)) for start in rows[::GROUP_ROWS])
    with pq.ParquetWriter(path, _group(0, 0).schema, use_dictionary=False) as writer:
        for group in groups:
            writer.write(group)
    return path


def _group(seed: int, rows: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    kind = rng.integers(0, 2, rows)
    x = rng.standard_normal((FEATURES, rows)) + kind * 2 / np.sqrt(FEATURES)
    return pa.table({**{f"x{i}": 3.0 ** (i % 4) * x[i] + i for i in range(FEATURES)}, "kind": kind})


if __name__ == "__main__":
    main()
