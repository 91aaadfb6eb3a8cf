"""Each feature through each interface, as the rows grow: `.venv/bin/python -m benchmarks.growth`.

HTTP and the command line send a CSV file, and the client a pandas frame. Prints Markdown.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.figures import Figures, show
from benchmarks.resources import cpu_seconds
from classifyd import Client, Query
from tests.servers import CLASSIFYD, Server

SCALES = 1, 10, 100
TARGET = "defaulted"
TRAINING = {"algorithm": "logistic", "target": TARGET, "id_column": "loan", "time_column": "opened"}

Steps = dict[str, Callable[[], object]]
"""What an interface does for each feature, in the order in which a user would."""


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    path: Path
    query: Query


@dataclass(frozen=True)
class Setting:
    server: Server
    model: str
    old: Table
    new: Table
    output: Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000, help="the smallest size")
    parser.add_argument("--only", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--cpu", action="store_true", help="give all processes' CPU time")
    options = parser.parse_args()
    clock = partial(cpu_seconds, os.getpid()) if options.cpu else time.perf_counter
    figures: Figures = defaultdict(list)
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "service").mkdir()
        connections = json.dumps({"bank": {"url": f"sqlite:///{folder / 'bank.db'}"}})
        with Server(folder / "service", connections=connections) as server:
            # The first round, whose figures are dropped, loads the server's code.
            for at, rows in enumerate(options.rows * scale for scale in (1, *SCALES)):
                old, new = (write_loans(folder, rows, year) for year in (2024, 2025))
                for interface in options.only:
                    setting = Setting(server, f"{interface}-{at}", old, new, folder / "out.csv")
                    for feature, seconds in measure(interface, setting, clock).items():
                        if at:
                            figures[f"{feature}; {interface}", f"{rows:,} rows"].append(seconds)
    show("Seconds", dict(sorted(figures.items(), key=lambda item: item[0][0])))


def measure(interface: str, setting: Setting, clock: Callable[[], float]) -> dict[str, float]:
    seconds = {}
    with Client(setting.server.url, warn=False, progress=False) as client:
        for feature, step in INTERFACES[interface](setting, client).items():
            if feature == "score and log":
                client.monitoring(setting.model, log=True)
            elif feature == "compare":
                client.train(setting.model, setting.old.path, **TRAINING, exclude=["purpose"])
            started = clock()
            step()
            seconds[feature] = clock() - started
    return seconds


def through_http(setting: Setting, client: Client) -> Steps:
    model, old, new = f"/models/{setting.model}", setting.old.path, setting.new.path
    page = f"{setting.server.url}/console{model}"

    def call(method: str, path: str, **request: object) -> None:
        response = setting.server.client.request(method, path, timeout=None, **request)
        assert response.status_code in (200, 201), response.text

    def post(route: str, path: Path, **fields: object) -> None:
        with path.open("rb") as file:
            call("POST", f"{model}/{route}?wait=300", files={"file": file}, data=fields)

    query = {"data": setting.new.query}
    return {
        "train": lambda: post("train/file", old, **TRAINING, keep_dataset=True),
        "score": lambda: post("predict/file", new),
        "score a query": lambda: call("POST", f"{model}/predict/file?wait=300", json=query),
        "score and log": lambda: post("predict/file", new),
        "outcomes": lambda: post("outcomes", new),
        "monitor": lambda: call("GET", f"{model}/monitor?by=month&since=2025-01-01"),
        "console page": lambda: call("GET", f"{page}/monitor?by=month&since=2025-01-01"),
        "evaluate": lambda: post("evaluate/file", new),
        "compare": lambda: post("compare/file", new, spec=json.dumps({"versions": [1, 2]})),
        "export": lambda: call("GET", f"{model}/export?format=sql"),
    }


def through_client(setting: Setting, client: Client) -> Steps:
    model, old, new = setting.model, setting.old.frame, setting.new.frame
    return {
        "train": lambda: client.train(model, old, **TRAINING),
        "score": lambda: client.predict(model, new),
        "score a query": lambda: client.score(model, setting.new.query, setting.output),
        "score and log": lambda: client.predict(model, new),
        "outcomes": lambda: client.outcomes(model, new),
        "monitor": lambda: client.monitor(model, by="month", since="2025-01-01"),
        "evaluate": lambda: client.evaluate(model, new),
        "compare": lambda: client.compare(model, [1, 2], new),
        "export": lambda: client.export(model, format="sql"),
    }


def through_commands(setting: Setting, client: Client) -> Steps:
    model, old, new = setting.model, setting.old.path, setting.new.path

    def command(*words: object) -> Callable[[], None]:
        def run() -> None:
            line = [*CLASSIFYD, *map(str, words), f"--url={setting.server.url}"]
            ended = subprocess.run(line, capture_output=True, text=True, check=False)
            has_alert = words[0] == "monitor" and ended.stdout  # It then exits with 1.
            assert ended.returncode == 0 or has_alert, ended.stderr

        return run

    training, query = (
        [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
        for fields in (TRAINING, setting.new.query)
    )
    return {
        "train": command("train", old, "--name", model, *training),
        "score": command("predict", model, new, "-o", setting.output),
        "score a query": command("predict", model, *query, "-o", setting.output),
        "score and log": command("predict", model, new, "-o", setting.output),
        "outcomes": command("outcomes", model, new),
        "monitor": command("monitor", model, "--by=month", "--since=2025-01-01"),
        "evaluate": command("evaluate", model, new),
        "compare": command("compare", model, new, "--from=1", "--to=2"),
        "export": command("export", model, "--format=sql"),
    }


def write_loans(folder: Path, rows: int, year: int) -> Table:
    frame, name = make_loans(rows, year), f"loans_{year}"
    frame.to_csv(path := folder / f"{name}.csv", index=False)
    with closing(sqlite3.connect(folder / "bank.db")) as database:
        frame.to_sql(name, database, index=False, if_exists="replace")
    return Table(frame, path, Query("bank", f"select * from {name}"))


def make_loans(rows: int, year: int) -> pd.DataFrame:
    """Unlike the churn table, it has unsorted times, distinct numbers, gaps and 300 levels."""
    rng = np.random.default_rng(year)
    income, debt = rng.lognormal(10.5, 0.5, rows).round(2), rng.beta(2, 5, rows).round(5)
    branch, late = (300 * rng.random(rows) ** 2).astype(int), rng.poisson(0.5, rows)
    log_odds = -2.5 + 3 * debt + 0.6 * late - np.log(income / 36_000) + np.sin(branch) / 3
    seconds = rng.integers(365 * 86_400, size=rows)
    return pd.DataFrame(
        {
            "loan": [f"L{year}-{number:07}" for number in range(rows)],
            "opened": pd.Timestamp(year, 1, 1) + pd.to_timedelta(seconds, "s"),
            "amount": rng.lognormal(9, 0.8, rows).round(2),
            "income": np.where(rng.random(rows) < 0.05, np.nan, income),
            "debt_ratio": debt,
            "age": rng.integers(18, 80, rows),
            "late_payments": late,
            "branch": [f"Branch {number}" for number in branch],
            "purpose": rng.choice(["car", "home", "study", "debt, other"], rows),
            "housing": rng.choice(["rents", "owns", "mortgage"], rows),
            TARGET: np.where(rng.logistic(size=rows) < log_odds, "yes", "no"),
        }
    )


INTERFACES = {"http": through_http, "client": through_client, "cli": through_commands}

if __name__ == "__main__":
    main()
