"""How fast each kind of model serves: `.venv/bin/python -m benchmarks.models CSV`.

The file is IBM's Telco customer churn table. Needs what `benchmarks.serving` needs.
"""

import argparse
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import services
from benchmarks.figures import Figures, show
from benchmarks.load import CLIENT_CORE, Request

SIZES = {"1 row": 1, "100 rows": 100}
CHANGEABLE = ["Contract", "MonthlyCharges", "PaymentMethod", "TechSupport", "tenure"]


@dataclass(frozen=True)
class Workload:
    model: str
    extras: dict[str, Any] = field(default_factory=dict)


WORKLOADS = {
    "`logistic`": Workload("logistic"),
    "With `contributions`": Workload("logistic", {"include": ["contributions"]}),
    "With `reasons`": Workload("logistic", {"include": ["reasons"]}),
    "With a `counterfactual`": Workload(
        "logistic", {"include": ["counterfactual"], "changeable": CHANGEABLE}
    ),
    "`qda`": Workload("qda"),
    "`naive_bayes`": Workload("naive_bayes"),
    "A kernel": Workload("kernel"),
    "A kernel, with `contributions`": Workload("kernel", {"include": ["contributions"]}),
    "`knn` on 1,000 rows": Workload("small_knn"),
    "`knn` on all rows": Workload("knn"),
    "A text of 30 words": Workload("text"),
    "A vector of 384 numbers": Workload("vector"),
}


def training_requests(telco: Path) -> dict[str, dict[str, Any]]:
    """By model. The texts and the vectors are simulated, since only their size matters."""
    table = pd.read_csv(telco, na_values=" ").drop(columns="customerID").dropna()
    labels, rows = table.pop("Churn").tolist(), json.loads(table.to_json(orient="records"))
    random = np.random.default_rng(0)
    classes = random.integers(2, size=3_000)
    words = random.zipf(1.2, (len(classes), 30)) % 5_000 + classes[:, None]
    texts = [{"text": " ".join(f"word{n}" for n in line)} for line in words.tolist()]
    points = (random.normal(size=(len(classes), 384)) + classes[:, None] / 10).astype(np.float32)
    vectors = [{"vector": line} for line in (points / 20).astype(float).round(8).tolist()]

    def request(algorithm: str, rows: list[Any], labels: list[Any], **rest: Any) -> dict[str, Any]:
        data = {"rows": rows, "labels": labels}
        return {"algorithm": algorithm, "data": data, "validation": None, **rest}

    return {
        **{name: request(name, rows, labels) for name in ("logistic", "qda", "naive_bayes", "knn")},
        "kernel": request("logistic", rows, labels, preprocess={"expand": {"kernel": 500}}),
        "small_knn": request("knn", rows[:1_000], labels[:1_000]),
        "text": request("logistic", texts, classes.tolist(), types={"text": "text"}),
        "vector": request("logistic", vectors, classes.tolist(), types={"vector": "vector"}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=1, help="of each run")
    options = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    trainings, figures = training_requests(options.table), Figures()
    with TemporaryDirectory() as scratch:
        folder, other = (Path(mkdtemp(dir=scratch)) for _ in range(2))
        empty = services.on_uvicorn("Yardstick", other, services.VENV / "bin", "objects_yardstick")
        with services.untrained_classifyd(folder, {}).launch() as ours, empty.launch() as yardstick:
            ours.first_answer(Request("/health/ready", b""))
            yardstick.first_answer(Request("/predict", b'{"rows": []}'))
            for name, training in trainings.items():
                path = f"/api/v1/models/{name}/train?wait=300"
                ours.ask(Request(path, json.dumps(training).encode())).raise_for_status()
            for title, workload in [*WORKLOADS.items()] * options.rounds:
                path = f"/api/v1/models/{workload.model}/predict"
                plain = "/vectors" if workload.model == "vector" else "/predict"
                for size, count in SIZES.items():
                    rows = trainings[workload.model]["data"]["rows"][:count]
                    body = json.dumps({"rows": rows, **workload.extras}).encode()
                    ours.ask(Request(path, body)).raise_for_status()
                    rate = ours.load(Request(path, body), options.seconds, 16).per_second
                    ours.ask(Request(path, body))  # It waits for the requests that wrk left.
                    bare = yardstick.load(Request(plain, body), options.seconds).per_second
                    figures.setdefault((title, size), []).append(rate / bare)
                    figures.setdefault((title, f"{size}, requests a second"), []).append(rate)
    print(f"Medians, with the least and greatest, of {options.rounds} interleaved rounds.")
    show("To the yardstick", figures)


if __name__ == "__main__":
    main()
