"""Serving objects with categories, beside the peers: `.venv/bin/python -m benchmarks.objects CSV`.

The file is IBM's Telco customer churn table. Needs what `benchmarks.serving` needs.
"""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import services
from benchmarks.figures import show
from benchmarks.load import CLIENT_CORE, Request
from benchmarks.services import MANY, ONE, Service
from benchmarks.serving import footprint, ratios, throughput

PEERS = ("scikit_learn", "mlserver")
UNUSUAL = "1,000 rows, 1 in 50 with an unseen level"
GAPS = "1,000 rows, 1 in 50 with a null"
TOLERANCE = 1e-5


class Churn:
    """Makes each service, with a model of the table and the requests that it takes."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        table = pd.read_csv(path, na_values=" ").drop(columns=["customerID", "Churn"])
        rows = table.dropna().head(1000)
        marked = np.arange(len(rows)) % 50 == 0
        self._frames = {
            ONE: rows.head(1),
            MANY: rows,
            UNUSUAL: rows.assign(Contract=rows.Contract.mask(marked, "Three year")),
            GAPS: rows.assign(TotalCharges=rows.TotalCharges.mask(marked)),
        }

    def _requests(self, path: str, cases: Sequence[str]) -> dict[str, Request]:
        def body(frame: pd.DataFrame) -> bytes:
            return json.dumps({"rows": json.loads(frame.to_json(orient="records"))}).encode()

        return {case: Request(path, body(self._frames[case])) for case in cases}

    def yardstick(self, folder: Path) -> Service:
        requests = self._requests("/predict", [ONE, MANY])
        programs = services.VENV / "bin"
        return services.on_uvicorn("Yardstick", folder, programs, "objects_yardstick", requests)

    def classifyd(self, folder: Path, algorithm: str) -> Service:
        requests = self._requests("/api/v1/models/churn/predict", list(self._frames))
        service = services.untrained_classifyd(folder, requests)
        with service.launch() as server:
            server.first_answer(Request("/health/ready", b""))
            answer = server.client.post(
                "/api/v1/models/churn/train/file?wait=300",
                data={"target": "Churn", "algorithm": algorithm, "exclude": "customerID"},
                files={"file": self._path.read_bytes()},
            )
            version = answer.raise_for_status().json()
        print(f"`{algorithm}` is {version['algorithm']}, with {version['preprocess']['expand']}.")
        return replace(service, name=f"classifyd, {algorithm}")

    def scikit_learn(self, folder: Path) -> Service:
        programs = services.installed("fastapi", folder, "--churn", str(self._path))
        name, requests = "FastAPI + scikit-learn", self._requests("/predict", [ONE, MANY])
        return services.on_uvicorn(name, folder, programs, "objects_scikit_learn", requests)

    def mlserver(self, folder: Path) -> Service:
        """It takes no objects, so it gets a tensor for each column, which is a smaller body."""

        def tensor(name: str, cells: pd.Series) -> dict[str, Any]:
            kind = {"datatype": "BYTES", "parameters": {"content_type": "str"}}
            kind = {"datatype": "FP64"} if cells.dtype.kind in "if" else kind
            return {"name": name, "shape": [len(cells)], "data": cells.tolist(), **kind}

        requests = {
            case: services.infer_request(
                [tensor(*column) for column in self._frames[case].items()], content_type="pd"
            )
            for case in (ONE, MANY)
        }
        programs = services.installed("mlserver", folder, "--churn", str(self._path))
        return services.on_mlserver(folder, programs, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="of each run")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    churn = Churn(options.table)
    with TemporaryDirectory() as scratch:

        def make(service: Callable[..., Service], *arguments: str) -> Service:
            return service(Path(mkdtemp(dir=scratch)), *arguments)

        ours = [make(churn.classifyd, algorithm) for algorithm in ("logistic", "auto")]
        peers = [make(getattr(churn, name)) for name in options.peers]
        compare_answers(ours[0], peers)
        compared = [make(churn.yardstick), *ours, *peers]
        print(f"Medians, with the least and greatest, of {options.rounds} interleaved rounds.")
        rates = throughput(compared, options.rounds, options.seconds)
        show("Requests a second", rates)
        show("To the yardstick", ratios(rates, compared[0].name))
        show("From launch", footprint([ours[0], *peers], 1))


def compare_answers(ours: Service, peers: Sequence[Service]) -> None:
    expected = _probabilities(ours)
    for peer in peers:
        gap = abs(_probabilities(peer) - expected).max()
        if not gap <= TOLERANCE:
            raise SystemExit(f"{peer.name}'s probabilities differ by {gap:.1e}. Nothing is timed.")
        print(f"{peer.name}'s probabilities differ from classifyd's by at most {gap:.1e}.")


def _probabilities(service: Service) -> np.ndarray:
    with service.launch() as server:
        server.first_answer(service.requests[ONE])
        answer = server.ask(service.requests[MANY]).raise_for_status().json()
    return np.ravel(answer.get("probabilities") or answer["outputs"][0]["data"])


if __name__ == "__main__":
    main()
