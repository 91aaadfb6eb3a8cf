"""How fast classifyd serves, beside its peers: `.venv/bin/python -m benchmarks.serving`.

Needs Linux, two idle cores, `wrk` and the development environment. Prints Markdown.
"""

import argparse
import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import httpx
import numpy as np

from benchmarks import services
from benchmarks.arrays import upload
from benchmarks.figures import Figures, show
from benchmarks.load import CLIENT_CORE, Request, Server
from benchmarks.services import MANY, ONE, Service, as_rows, training

PEERS = ("onnx_runtime", "scikit_learn", "mlserver", "bentoml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="of each run")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    with TemporaryDirectory() as scratch:
        names = ("yardstick", "classifyd", *options.peers)
        compared = [getattr(services, name)(Path(mkdtemp(dir=scratch))) for name in names]
        print(f"Medians, with the least and greatest, of {options.rounds} interleaved rounds.")
        rates = throughput(compared, options.rounds, options.seconds)
        show("Requests a second", rates)
        show("To the yardstick", ratios(rates, compared[0].name))
        launches = footprint(compared, options.rounds)
        show("From launch", launches)
        show("To the yardstick", _launch_ratios(launches, compared[0].name))
        show("One row's p99", latency(compared[1], options.rounds, options.seconds))


def throughput(compared: Sequence[Service], rounds: int, seconds: int) -> Figures:
    """Each round times every service, so that changes in the machine's speed affect all."""
    rates: Figures = defaultdict(list)
    with ExitStack() as stack:
        servers = [_launch_and_warm_up(stack, service) for service in compared]
        cases = dict.fromkeys(case for service in compared for case in service.requests)
        for case in [*cases] * rounds:
            for service, server in zip(compared, servers, strict=True):
                if request := service.requests.get(case):
                    with server.resumed():
                        rates[case, service.name].append(server.load(request, seconds).per_second)
    return rates


def _launch_and_warm_up(stack: ExitStack, service: Service) -> Server:
    server = stack.enter_context(service.launch())
    server.first_answer(service.requests[ONE])
    for case in (ONE, MANY):
        server.load(service.requests[case], 1)
    server.pause()
    return server


def ratios(rates: Figures, yardstick: str) -> Figures:
    """Within each round. For a batch that the yardstick does not take, its plain one stands in."""
    return {
        (case, name): list(np.divide(rate, rates[ONE if case == ONE else MANY, yardstick]))
        for (case, name), rate in rates.items()
        if name != yardstick
    }


def footprint(compared: Sequence[Service], rounds: int) -> Figures:
    figures: Figures = defaultdict(list)
    for service in [*compared] * rounds:
        with service.launch() as server:
            seconds = server.first_answer(service.requests[ONE])
            for case in (ONE, MANY):
                server.load(service.requests[case], 1)
            figures["First answer, s", service.name].append(seconds)
            figures["Memory after load, MB", service.name].append(server.megabytes())
    return figures


def _launch_ratios(launches: Figures, yardstick: str) -> Figures:
    return {
        (figure, name): list(np.divide(values, launches[figure, yardstick]))
        for (figure, name), values in launches.items()
        if name != yardstick
    }


def latency(classifyd: Service, rounds: int, seconds: int) -> Figures:
    """The other work shares the server's one core."""
    figures: Figures = defaultdict(list)
    request = classifyd.requests[ONE]
    with classifyd.launch() as server:
        server.first_answer(request)
        background = _background_requests(server)
        for name, other in [*background.items()] * rounds:
            idle = server.load(request, seconds).p99_ms
            with _repeat_in_background(server, other):
                busy = server.load(request, seconds).p99_ms
            for column, value in {"Idle, ms": idle, "Busy, ms": busy, "Ratio": busy / idle}.items():
                figures[name, column].append(value)
    return figures


def _background_requests(server: Server) -> dict[str, Request]:
    random = np.random.default_rng(0)
    x = random.normal(size=(200_000, 40)).round(2)
    y = (x[:, 0] + random.normal(size=len(x)) > 0).astype(int)
    knn = training("knn", x, y, params={"k": 5, "metric": "euclidean"}, validation=None)
    server.ask(Request("/api/v1/models/knn/train?wait=300", knn)).raise_for_status()
    with httpx.Client(base_url=server.client.base_url.join("/api/v1"), trust_env=False) as client:
        fit = {"algorithm": "logistic", "target": "y", "data": upload(client, x, y)}
    return {
        "During a logistic fit, 200,000 × 40": Request(
            "/api/v1/models/fit/train?wait=300", json.dumps(fit).encode()
        ),
        "During KNN, 2,000 queries on 200,000 × 40": as_rows(
            "/api/v1/models/knn/predict", -x[:2000]
        ),
    }


@contextmanager
def _repeat_in_background(server: Server, request: Request) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            server.ask(request).raise_for_status()

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
    repeating.result()


if __name__ == "__main__":
    main()
