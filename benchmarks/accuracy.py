"""`auto` beside CatBoost: `.venv/bin/python -m benchmarks.accuracy FOLDER`.

Each `.csv.gz` file in the folder is a shuffled table whose label is the last column. Both train on
its first 70% of rows, and are scored by the log loss on the rest.
"""

import argparse
import csv
import gzip
import json
import subprocess
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from benchmarks.auto import describe_winner, train
from benchmarks.resources import cpu_seconds
from benchmarks.services import ENVIRONMENT, PEERS, install
from tests.servers import Server

COLUMNS = ["Table", "Winner", "Log loss", "CatBoost's", "Ratio", "CPU seconds", "CatBoost's"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths, python = sorted(parser.parse_args().folder.glob("*.csv.gz")), install("catboost")
    _print_row(*COLUMNS)
    _print_row(*["---"] * len(COLUMNS))
    ratios, seconds, peer_seconds = [], 0.0, 0.0
    with TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        for path in paths:
            name, files = path.name.partition(".")[0], _split(path, Path(scratch))
            winner, loss, took = _run_auto(server, name, *files)
            command = [python, PEERS / "boosting.py", *files]
            peer = json.loads(subprocess.check_output(command, cwd=scratch, env=ENVIRONMENT))
            ratios.append(loss / peer["log_loss"])
            seconds, peer_seconds = seconds + took, peer_seconds + peer["seconds"]
            losses = f"{loss:.3f}", f"{peer['log_loss']:.3f}", f"{ratios[-1]:.2f}"
            _print_row(name, winner, *losses, f"{took:.1f}", f"{peer['seconds']:.1f}")
    totals = f"{geometric_mean(ratios):.2f}", f"{seconds:.1f}", f"{peer_seconds:.1f}"
    _print_row("Geometric mean, and sums", "", "", "", *totals)


def _split(path: Path, folder: Path) -> tuple[Path, Path]:
    header, *rows = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    cut, files = len(rows) * 7 // 10, (folder / "train.csv", folder / "test.csv")
    for file, part in zip(files, (rows[:cut], rows[cut:]), strict=True):
        file.write_bytes(b"".join([header, *part]))
    return files


def _run_auto(server: Server, name: str, *files: Path) -> tuple[str, float, float]:
    """Return the winner, its log loss, and the CPU time from the upload to the stored version."""
    training, test = (file.read_bytes() for file in files)
    target, client = next(csv.reader(training.decode().splitlines()))[-1], server.client
    started = cpu_seconds(server.process.pid)
    version = train(client, name, training, target, {})
    seconds = cpu_seconds(server.process.pid) - started
    dataset = client.post("/datasets?wait=300", files={"file": test}, timeout=300)
    request = {"data": {"dataset": dataset.raise_for_status().json()["id"]}}
    answer = client.post(f"/models/{name}/evaluate?wait=300", json=request, timeout=300)
    loss = answer.raise_for_status().json()["metrics"]["log_loss"]
    return describe_winner(version), loss, seconds


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
