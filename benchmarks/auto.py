"""What `auto` reaches on public data: `.venv/bin/python -m benchmarks.auto FOLDER`.

The folder holds the CSV files named below.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.servers import Server

SKY = {"features": ["u", "g", "r", "i", "z", "redshift"]}
TABLES = [
    (["telco_churn"], "Churn", {}),
    (["bank_semicolon"], "y", {}),
    (["german_credit"], "class", {}),
    (["mammography"], "calcification", {}),
    (["sdss"], "class", SKY),
    (["house_votes"], "party", {}),
    (["penguins"], "species", {}),
    (["golub_train", "golub_test"], "cancer", {}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| Data | Rows | Winner | Accuracy | ROC AUC | Seconds |", "| --- " * 6 + "|", sep="\n")
    with TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        for names, target, spec in TABLES:
            first, *others = ((folder / f"{name}.csv").read_bytes() for name in names)
            content = first + b"".join(other.partition(b"\n")[2] for other in others)
            print(_line(server.client, names[0].partition("_train")[0], content, target, spec))


def _line(client: httpx.Client, name: str, content: bytes, target: str, spec: object) -> str:
    started, form = time.perf_counter(), {"target": target, "spec": json.dumps(spec)}
    path = f"/models/{name}/train/file?wait=300"
    version = (
        client.post(path, files={"file": content}, data=form, timeout=300).raise_for_status().json()
    )
    expand = [kind for kind, size in (version["preprocess"]["expand"] or {}).items() if size]
    winner = filter(None, [version["algorithm"], version["params"].get("penalty"), *expand])
    figures = (f"{version['metrics'][metric]:.3f}" for metric in ("accuracy", "roc_auc"))
    cells = (
        name,
        f"{version['rows']:,}",
        ", ".join(winner),
        *figures,
        f"{time.perf_counter() - started:.0f}",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
