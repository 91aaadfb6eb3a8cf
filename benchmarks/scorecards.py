"""The points model beside optbinning's: `.venv/bin/python -m benchmarks.scorecards FOLDER`.

The folder holds the reference tables. Each is split at random, 70% to train on and 30% to test.
Both scorecards are monotone in every number, and both are judged by their whole points.
"""

import argparse
import io
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.auto import train
from benchmarks.resources import cpu_seconds
from benchmarks.services import ENVIRONMENT, PEERS, install
from tests.servers import Server

# By file: the label of a bad risk, and the protected columns, which neither model sees.
TABLES = {
    "german_credit.csv": ("bad", ["personal_status", "age", "foreign_worker"]),
    "accuracy/credit_data.csv.gz": ("bad", ["Age", "Marital"]),
    "accuracy/hmda.csv.gz": ("yes", ["afam", "single"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=20)
    options, python = parser.parse_args(), install("optbinning")
    print("| Table | Test AUC | optbinning's | Splits won | CPU seconds | optbinning's |")
    print("| --- " * 6 + "|")
    with TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        for file, (bad, protected) in TABLES.items():
            table = pd.read_csv(options.folder / file).drop(columns=protected)
            table["bad"] = (table.pop(table.columns[-1]) == bad).astype(int)
            runs = []
            for seed in range(options.splits):
                training = table.sample(frac=0.7, random_state=seed)
                parts = training, table.drop(training.index)
                found = _run_ours(server, *parts), _run_peer(python, Path(scratch), *parts)
                runs.append([(roc_auc_score(1 - parts[1].bad, x), took) for x, took in found])
            aucs, seconds = np.array(runs).T
            won = f"{(aucs[0] >= aucs[1]).sum()} of {options.splits}"
            cells = [*(f"{x.mean():.3f}" for x in aucs), won, *(f"{x.mean():.1f}" for x in seconds)]
            print(f"| {' | '.join([Path(file).name.partition('.')[0], *cells])} |", flush=True)


def _run_ours(server: Server, training: pd.DataFrame, test: pd.DataFrame) -> tuple[list, float]:
    """A number's direction is that of its rank correlation with the label."""
    trends = training.corr("spearman", numeric_only=True).bad.drop("bad")
    spec = {
        "algorithm": "logistic",
        "preprocess": {"expand": {"bins": 8}},
        "monotone": {name: "increasing" if x > 0 else "decreasing" for name, x in trends.items()},
    }
    started = cpu_seconds(server.process.pid)
    version = train(server.client, "card", training.to_csv(index=False).encode(), "bad", spec)
    seconds = cpu_seconds(server.process.pid) - started
    query = {"format": "points", "version": version["version"]}
    content = server.client.get("/models/card/export", params=query).raise_for_status().content
    card = pd.read_csv(io.BytesIO(content), keep_default_na=False, na_values=[""])
    by_feature = [_look_up(lines, test[name]) for name, lines in card.groupby("feature")]
    return np.sum(by_feature, axis=0).tolist(), seconds


def _look_up(lines: pd.DataFrame, cells: pd.Series) -> pd.Series:
    points = dict(zip(lines.bin.str.removeprefix("'"), lines.points, strict=True))
    if (other := points.get("(any other value)")) is not None:
        by_level = {level: x for name, x in points.items() for level in name.split(" | ")}
        found = cells.map(by_level).fillna(other)
    else:
        found = lines.points.to_numpy()[lines.high.dropna().searchsorted(cells, "right")]
    return cells.isna() * points["(missing)"] + cells.notna() * found


def _run_peer(python: Path, folder: Path, *parts: pd.DataFrame) -> tuple[list, float]:
    files = folder / "train.csv", folder / "test.csv"
    for part, file in zip(parts, files, strict=True):
        part.to_csv(file, index=False)
    output = subprocess.check_output([python, PEERS / "scorecard.py", *files], env=ENVIRONMENT)
    peer = json.loads(output)
    return peer["points"], peer["seconds"]


if __name__ == "__main__":
    main()
