"""Records what this release stores and promises: `.venv/bin/python -m tests.releases.record`.

Run it once for each release, and never again for a folder that has been released.
"""

import csv
import inspect
import io
import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from importlib.metadata import version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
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
# These are trained on a second table, with two classes, in which each tree is seen every month.
PANEL = {
    "algorithm": "logistic",
    "id_column": "tag",
    "time_column": "seen",
    "protected": ["owner"],
    "exclude": ["note"],
}
PANEL_SPECS = {
    "rules": {"preprocess": {"expand": {"rules": 20}}, "sampling": {"well": 0.5}},
    "points": {
        "preprocess": {"expand": {"bins": 4}},
        "monotone": {"size": "increasing"},
        "feature_options": {"mass": {"special_values": [-1], "missing": "worst", "label": "Mass"}},
        "positive_class": "sick",
        "decision": {"costs": {"sick": {"well": "size"}, "well": {"sick": 1}}},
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
    errors = (HERE.parents[1] / "docs/reference/errors.md").read_text()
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


def _panel():
    rng, lines = np.random.default_rng(0), ["tag,seen,size,mass,shade,owner,note,health"]
    for month, tag in product(range(1, 7), range(150)):
        size, mass, shade = rng.uniform(0, 4), rng.integers(-1, 9), rng.choice(["pale", "dark"])
        is_sick = rng.logistic() < size - 3 + 3 * ((mass > 4) != (shade == "dark"))
        cells = f"{size:.2f},{mass},{shade},{['town', 'crown'][tag % 2]},none"
        lines.append(f"t{tag},2025-{month:02}-01,{cells},{['well', 'sick'][int(is_sick)]}")
    return "\n".join(lines).encode()


def _schedule(client, dataset):
    """Score the panel into the log, by a schedule's run. Return the paths that show them."""
    model = "/models/scheduled"
    body = {**PANEL, "target": "health", "data": {"dataset": dataset}}
    client.post(f"{model}/train?wait=120", json=body).raise_for_status()
    client.put(f"{model}/monitoring", json={"log": True, "retention_days": 3650}).raise_for_status()
    data = {"connection": "forest", "query": "select * from trees where seen < '2025-03'"}
    schedule = {"cron": "0 6 1 1 *", "start": "2200-01-01", "score": {"data": data}}
    client.put(f"{model}/schedule", json=schedule).raise_for_status()
    client.post(f"{model}/schedule/run?wait=120").raise_for_status()
    outcomes = {"ids": ["t1"], "times": ["2025-02-01"], "labels": ["sick"]}
    client.post(f"{model}/outcomes?wait=120", json=outcomes).raise_for_status()
    shown = ["schedule", "schedule/runs", "predictions?id=t1"]
    return [f"{model}/{path}" for path in shown]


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
    dataset, panel = (
        client.post("/datasets?wait=120", files={"file": ("trees.csv", table)}).json()["id"]
        for table in (_table(), _panel())
    )
    specs = {name: {"data": {"dataset": dataset}, "target": "tree"} | SPECS[name] for name in SPECS}
    for name, spec in PANEL_SPECS.items():
        specs[name] = {"data": {"dataset": panel}, "target": "health"} | PANEL | spec
    for name, body in specs.items():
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
        *_schedule(client, panel),
    ]
    return {
        "models": {name: answers(client, name) for name in specs},
        "pages": {path: client.get(path).json() for path in paths},
        "dataset": dataset,
        "scored": {"job": job, "text": client.get(f"/jobs/{job}/result").text},
        "names": names(),
    }


def record(folder):
    (folder / "exports").mkdir(parents=True)
    with TemporaryDirectory() as data, TemporaryDirectory() as scratch:
        with closing(sqlite3.connect(f"{scratch}/forest.db")) as database:
            pd.read_csv(io.BytesIO(_panel())).to_sql("trees", database, index=False)
        connections = {"forest": {"url": f"sqlite:///{scratch}/forest.db"}}
        with running(Path(data), connections=json.dumps(connections)) as client:
            (folder / "expected.json").write_text(json.dumps(_fill(client, folder)) + "\n")
            (folder / "openapi.json").write_bytes(client.get(f"{ROOT}/openapi.json").content)
        shutil.make_archive(folder / "data", "zip", data)
    record_stored_formats(folder.name)


if __name__ == "__main__":
    record(HERE / version("classifyd"))
