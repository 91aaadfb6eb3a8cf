"""Records what this release stores and promises: `.venv/bin/python -m tests.releases.record`.

Run it once for each release, and never again for a folder that has been released.
"""

import csv
import inspect
import io
import json
import re
import shutil
from datetime import date, timedelta
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import classifyd
from app.cli.main import cli
from app.settings import Settings
from app.training.request import ALGORITHMS
from tests.learning import messages, mixed
from tests.releases.stored_formats import record_stored_formats
from tests.servers import eventually
from tests.service import ROOT, running

HERE = Path(__file__).parent
ROWS = [
    {"size": 0.5, "mass": 2, "shade": "dark", "seen": "2025-01-09", "note": "free cash"},
    {"size": -2, "mass": None, "shade": "new", "seen": "2025-03-01", "note": "late lunch"},
]
SPECS = {name: {"algorithm": name, "exclude": ["note"]} for name in ALGORITHMS} | {
    "text": {"algorithm": "naive_bayes", "calibration": "isotonic"},
    "basis": {
        "algorithm": "logistic",
        "params": {"penalty": "l2", "strength": 0.1},
        "preprocess": {"expand": {"ramps": 4, "pairs": 2, "kernel": 10}},
        "exclude": ["note"],
    },
    "splines": {
        "algorithm": "logistic",
        "params": {"penalty": "elasticnet", "strength": 0.01},
        "preprocess": {"expand": {"splines": 4}},
        "calibration": "sigmoid",
        "decision": {"costs": {"ash": {"elm": 3}}},
    },
}


def answers(client, name):
    """What a version says of itself and of some rows."""
    described = client.get(f"/models/{name}/versions/1").json()
    include = ["scores", "neighbors" if described["algorithm"] == "knn" else "contributions"]
    include += ["sets"] * (described["metrics"]["log_loss"] is not None)
    return {
        "version": {key: described[key] for key in ("algorithm", "params", "features", "warnings")},
        "confusion": described["metrics"]["confusion"],
        "parameters": client.get(f"/models/{name}/parameters").json(),
        "prediction": client.post(
            f"/models/{name}/predict", json={"rows": ROWS, "include": include}
        ).json(),
    }


def names():
    """Settings, commands with their flags, documented codes, and the client's arguments."""
    commands = typer.main.get_command(cli).commands
    flags = [f"{name} {flag}" for name, c in commands.items() for p in c.params for flag in p.opts]
    errors = (HERE.parents[1] / "docs/api.md").read_text().partition("\n## Errors")[2]
    cells = re.findall(r"^\| [\d, ]+ \| (.*?) \|", errors, re.MULTILINE)
    codes = [code for cell in cells for code in re.findall("`(.*?)`", cell)]
    settings = [f"CLASSIFYD_{key.upper()}" for key in Settings.model_fields]
    arguments = [
        f"Client.{name}({argument})"
        for name, method in inspect.getmembers(classifyd.Client, inspect.isfunction)
        if not re.match("_[a-z]", name)
        for argument in inspect.signature(method).parameters
    ]
    return sorted([*settings, *flags, *codes, *classifyd.__all__, *arguments])


def _table():
    (rows, labels), notes, file = mixed(90), messages(90)[0], io.StringIO()
    writer = csv.writer(file)
    writer.writerow([*ROWS[0], "tree"])
    for day, (row, note, label) in enumerate(zip(rows, notes, labels, strict=True)):
        writer.writerow([*row.values(), f"2025-01-{day % 28 + 1:02}", note["message"], label])
    return file.getvalue().encode()


def _watch(client, dataset):
    """Serve a model with a canary, a log and outcomes. Return the paths that show them."""
    model, data = "/models/watched", {"dataset": dataset}
    for body in ({"algorithm": "lda", "target": "tree", "exclude": ["note"]}, {"like": 1}):
        client.post(f"{model}/train?wait=120", json=body | {"data": data}).raise_for_status()
    alias = {"version": 1, "canary": {"version": 2, "share": 0.5}, "reason": "A trial"}
    client.put(f"{model}/aliases/production", json=alias).raise_for_status()
    client.put(f"{model}/monitoring", json={"log": True, "retention_days": 3650}).raise_for_status()
    served = {"rows": ROWS, "ids": ["a", 2]}
    client.post(f"{model}/predict?version=1", json=served).raise_for_status()
    eventually(lambda: client.get(f"{model}/predictions/a").is_success)
    outcomes = {"ids": ["a"], "labels": ["oak"]}
    client.post(f"{model}/outcomes?wait=120", json=outcomes).raise_for_status()
    since, until = (date.today() + timedelta(days) for days in (-2, 2))
    monitor = f"{model}/monitor?version=1&since={since}&until={until}&fields=rows,outcomes"
    eventually(lambda: client.get(monitor).json() == {"rows": 2, "outcomes": 1})
    shown = ["monitoring", "predictions/a", "predictions/2", "aliases/production/history"]
    return [monitor, *(f"{model}/{path}" for path in shown)]


def _fill(client, folder):
    dataset = client.post("/datasets?wait=120", files={"file": ("trees.csv", _table())}).json()[
        "id"
    ]
    for name, spec in SPECS.items():
        body = {"data": {"dataset": dataset}, "target": "tree", **spec}
        client.post(f"/models/{name}/train?wait=120", json=body).raise_for_status()
        (folder / "exports" / f"{name}.zip").write_bytes(
            client.get(f"/models/{name}/export").content
        )
    client.put("/models/lda/aliases/production", json={"version": 1}).raise_for_status()
    client.post(
        "/models/lda/predict/file?wait=120", files={"dataset": (None, dataset)}
    ).raise_for_status()
    job = client.get("/jobs").json()["items"][0]["id"]
    paths = [
        "/models",
        f"/datasets/{dataset}",
        "/models/lda/aliases/production/history",
        f"/jobs/{job}",
        *_watch(client, dataset),
    ]
    return {
        "models": {name: answers(client, name) for name in SPECS},
        "pages": {path: client.get(path).json() for path in paths},
        "dataset": dataset,
        "scored": {"job": job, "text": client.get(f"/jobs/{job}/result").text},
        "names": names(),
    }


def record(folder):
    (folder / "exports").mkdir(parents=True)
    with TemporaryDirectory() as data:
        with running(Path(data)) as client:
            (folder / "expected.json").write_text(json.dumps(_fill(client, folder)) + "\n")
            (folder / "openapi.json").write_bytes(client.get(f"{ROOT}/openapi.json").content)
        shutil.make_archive(folder / "data", "zip", data)
    record_stored_formats(folder.name)


if __name__ == "__main__":
    record(HERE / version("classifyd"))
