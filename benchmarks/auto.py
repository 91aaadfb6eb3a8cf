"""What `auto` reaches on public data: `.venv/bin/python -m benchmarks.auto FOLDER`.

The folder holds the CSV files named below.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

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
    print("| Data | Rows | Winner | Accuracy | ROC AUC | Log loss | Seconds |")
    print("| --- " * 7 + "|")
    with TemporaryDirectory() as scratch, Server(Path(scratch)) as server:
        for names, target, spec in TABLES:
            first, *others = ((folder / f"{name}.csv").read_bytes() for name in names)
            content = first + b"".join(other.partition(b"\n")[2] for other in others)
            name = names[0].partition("_train")[0]
            print(_line(server.client, name, content, target, spec), flush=True)


def train(client: httpx.Client, name: str, content: bytes, target: str, spec: object) -> Any:
    path, form = f"/models/{name}/train/file?wait=300", {"target": target, "spec": json.dumps(spec)}
    answer = client.post(path, files={"file": content}, data=form, timeout=300)
    return answer.raise_for_status().json()


def describe_winner(version: Any) -> str:
    expand, select = (version["preprocess"][key] or {} for key in ("expand", "select"))
    kinds = [kind for kind, size in (expand | select).items() if size and kind != "gamma"]
    return ", ".join(filter(None, [version["algorithm"], version["params"].get("penalty"), *kinds]))


def _line(client: httpx.Client, name: str, content: bytes, target: str, spec: object) -> str:
    started = time.perf_counter()
    version = train(client, name, content, target, spec)
    figures = (f"{version['metrics'][key]:.3f}" for key in ("accuracy", "roc_auc", "log_loss"))
    seconds = f"{time.perf_counter() - started:.1f}"
    cells = name, f"{version['rows']:,}", describe_winner(version), *figures, seconds
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
