"""What the counts and the log cost a server: `.venv/bin/python -m benchmarks.monitoring CSV`.

The file is IBM's Telco customer churn table. One server, on one core, has three copies of a model,
which differ in their monitoring settings. It is sent Telco objects, and another is sent arrays.
Each request is sent without `ids`, and with new UUIDs as its `ids`.
With `--postgresql`, the database runs on wrk's core.
Needs Linux, two idle cores, `wrk` and the development environment. Prints Markdown.
"""

import argparse
import json
import os
import re
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from uuid import uuid4

import numpy as np

from app.monitoring.traffic import FLUSH_SECONDS
from benchmarks import services
from benchmarks.figures import Figures, show
from benchmarks.load import CLIENT_CORE, FRESH, Request, Server
from benchmarks.objects import Churn
from benchmarks.services import ONE, ROWS, Service
from tests.backends import Postgres

SETTINGS = {"off": {"counts": False}, "counts": {}, "log": {"log": True}}
COMPARED = [("counts", "off"), ("log", "counts"), ("log", "off")]
WITH_IDS = ", with ids"
CASES = [size + ids for size in ROWS for ids in ("", WITH_IDS)]
SETTLING_SECONDS = FLUSH_SECONDS + 2
"""What is still to be written belongs to the log's run, and must not slow the next."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=10, help="for each setting")
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    print(f"Medians, with the least and greatest, of {options.rounds} interleaved rounds.")
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if options.postgresql else None
        makers = {
            "Objects": partial(Churn(options.table).classifyd, algorithm="logistic"),
            "Arrays": services.classifyd,
        }
        for form, make in makers.items():
            if postgres:
                services.ENVIRONMENT["CLASSIFYD_DATABASE_URL"] = postgres.new_database()
            service = make(Path(mkdtemp(dir=scratch)))
            with service.launch() as server:
                _add_models(server, service)
                rates, costs = measure(server, service, options.rounds, options.seconds)
                show(f"{form}: requests a second", rates)
                show("Ratios", _ratios(rates))
                show(f"{form}: CPU µs a request, with the background's", costs)
                show("Ratios", _ratios(costs))
                time.sleep(SETTLING_SECONDS)
                for name in ("counts", "log"):
                    _check_nothing_dropped(server, name)


def measure(server: Server, service: Service, rounds: int, seconds: int) -> tuple[Figures, Figures]:
    """The machine's speed drifts, so the other settings alternate on both sides of the log."""
    rates: Figures = defaultdict(list)
    costs: Figures = defaultdict(list)
    alternating = [("off", 1), ("counts", 1)] * (seconds // 2)
    for case in CASES * rounds:
        runs = defaultdict(list)
        for name, length in [*alternating, ("log", seconds), *alternating]:
            runs[name].append(_run(server, service, case, name, length))
        for name in SETTINGS:
            rate, cost = np.mean(runs[name], axis=0)
            rates[case, name].append(rate)
            costs[case, name].append(cost)
    return rates, costs


def _run(
    server: Server, service: Service, case: str, name: str, seconds: int
) -> tuple[float, float]:
    """Requests a second, and CPU microseconds a request."""
    served, cpu = _served(server, name), _cpu_seconds(server)
    load = server.load(_prediction(service, case, name), seconds)
    time.sleep(SETTLING_SECONDS if name == "log" else 0.1)
    cpu = _cpu_seconds(server) - cpu
    requests = (_served(server, name) - served) / len(ROWS[case.removesuffix(WITH_IDS)])
    return load.per_second, 1e6 * cpu / requests


def _prediction(service: Service, case: str, name: str) -> Request:
    size = case.removesuffix(WITH_IDS)
    body = service.requests[size].body
    if case != size:
        ids = [FRESH + str(uuid4())[len(FRESH) :] for _ in ROWS[size]]
        body = json.dumps({"ids": ids, **json.loads(body)}).encode()
    return Request(f"/api/v1/models/{name}/predict", body)


def _add_models(server: Server, service: Service) -> None:
    export = Request(service.requests[ONE].path.replace("/predict", "/export"), b"")
    server.first_answer(export)
    for name in SETTINGS:
        path = f"/api/v1/models/{name}"
        server.ask(
            Request(f"{path}/import?wait=300", server.ask(export).content)
        ).raise_for_status()
        server.client.put(f"{path}/monitoring", json=SETTINGS[name]).raise_for_status()
        for case in CASES:
            server.ask(_prediction(service, case, name)).raise_for_status()


def _ratios(figures: Figures) -> Figures:
    """Within each round."""
    return {
        (case, f"{name} to {base}"): [
            value / other
            for value, other in zip(figures[case, name], figures[case, base], strict=True)
        ]
        for case in CASES
        for name, base in COMPARED
    }


def _cpu_seconds(server: Server) -> float:
    """Of the server and its job processes, including those that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in server.family())


def _served(server: Server, name: str) -> float:
    page = server.client.get("/metrics").text
    return float(re.findall(rf'classifyd_rows_total{{model="{name}"}} (\S+)', page)[0])


def _check_nothing_dropped(server: Server, name: str) -> None:
    found = server.client.get(f"/api/v1/models/{name}/monitor").raise_for_status().json()
    if found["rows"] != (served := _served(server, name)) or any(found["dropped"].values()):
        raise SystemExit(
            f"Of the {served:,.0f} rows of `{name}`, {found['rows']:,} were counted, and "
            f"{found['dropped']} dropped. The figures above therefore flatter it."
        )
    print(f"\nAll {found['rows']:,} rows of `{name}` were stored.")


if __name__ == "__main__":
    main()
