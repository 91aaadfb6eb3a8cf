"""What the counts and the log cost a server: `.venv/bin/python -m benchmarks.monitoring CSV`.

The file is IBM's Telco customer churn table. One server, on one core, has three copies of a model,
which differ in their monitoring settings. It is sent Telco objects, and another is sent arrays.
Needs Linux, two idle cores, `wrk` and the development environment. Prints Markdown.
"""

import argparse
import os
import re
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from app.monitoring.traffic import DRAIN_SECONDS, FLUSH_SECONDS
from benchmarks import services
from benchmarks.figures import Figures, show
from benchmarks.load import CLIENT_CORE, Request, Server
from benchmarks.objects import Churn
from benchmarks.services import MANY, ONE, ROWS, Service

SETTINGS = {"off": {"counts": False}, "counts": {}, "log": {"log": True}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4, help="of each run")
    parser.add_argument(
        "--settings", nargs="+", choices=["counts", "log"], default=["counts", "log"]
    )
    options = parser.parse_args()
    names = ["off", *options.settings]
    os.sched_setaffinity(0, {CLIENT_CORE})
    print(f"Medians, with the least and greatest, of {options.rounds} interleaved rounds.")
    with TemporaryDirectory() as scratch:
        objects = Churn(options.table).classifyd(Path(mkdtemp(dir=scratch)), "logistic")
        arrays = services.classifyd(Path(mkdtemp(dir=scratch)))
        for form, service in {"Objects": objects, "Arrays": arrays}.items():
            with service.launch() as server:
                _add_models(server, service, names)
                rates, costs = measure(server, service, names, options.rounds, options.seconds)
                show(f"{form}: requests a second", rates)
                show("To monitoring off", _ratios(rates))
                show(f"{form}: CPU µs a request, with the background's", costs)
                show("To monitoring off", _ratios(costs))
                for name in options.settings:
                    _check_nothing_dropped(server, name)


def measure(
    server: Server, service: Service, names: list[str], rounds: int, seconds: int
) -> tuple[Figures, Figures]:
    rates: Figures = defaultdict(list)
    costs: Figures = defaultdict(list)
    for case, rows in [*ROWS.items()] * rounds:
        for name in names:
            cpu, served = _cpu_seconds(server), _served(server, name)
            load = server.load(_prediction(service, case, name), seconds)
            if name != "off":  # What is still to be written belongs to this run, not the next.
                time.sleep(DRAIN_SECONDS + FLUSH_SECONDS)
            requests = (_served(server, name) - served) / len(rows)
            rates[case, name].append(load.per_second)
            costs[case, name].append((_cpu_seconds(server) - cpu) / requests * 1e6)
    return rates, costs


def _prediction(service: Service, case: str, name: str) -> Request:
    return Request(f"/api/v1/models/{name}/predict", service.requests[case].body)


def _add_models(server: Server, service: Service, names: list[str]) -> None:
    export = Request(service.requests[ONE].path.replace("/predict", "/export"), b"")
    server.first_answer(export)
    for name in names:
        path = f"/api/v1/models/{name}"
        server.ask(
            Request(f"{path}/import?wait=300", server.ask(export).content)
        ).raise_for_status()
        server.client.put(f"{path}/monitoring", json=SETTINGS[name]).raise_for_status()
        for case in (ONE, MANY):
            server.ask(_prediction(service, case, name)).raise_for_status()


def _ratios(figures: Figures) -> Figures:
    """Within each round."""
    return {
        (case, name): [value / off for value, off in zip(values, figures[case, "off"], strict=True)]
        for (case, name), values in figures.items()
        if name != "off"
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
