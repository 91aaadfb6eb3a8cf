"""Clients that openapi-python-client generates from the documents, against a real server."""

import json
import subprocess
from pathlib import Path

from tests.servers import Server
from tests.service import LOANS, ROWS, predict, train

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
TOOLS = PROJECT / ".venv/generator/bin"


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": str(TOOLS)})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def generate(package, url):
    options = ("--fail-on-warning", "--meta=none", f"--url={url}", f"--output-path={package}")
    run(TOOLS / "openapi-python-client", "generate", *options)


def test_generated_clients_train_and_predict(tmp_path):
    subprocess.run(["make", "--silent", ".venv/generator/installed"], cwd=PROJECT, check=True)
    with Server(tmp_path) as server:
        train(server.client, "loans")
        generate(tmp_path / "service_client", f"{server.url}/openapi.json")
        generate(tmp_path / "loans_client", f"{server.url}/api/v1/models/loans/openapi.json")
        script = (TOOLS / "python", "-I", HERE / "generated_clients.py", tmp_path, server.url)
        learnt = json.loads(run(*script, json.dumps(LOANS["data"]), json.dumps(ROWS)))
        first, last = (predict(server.client, "loans", version=n)["probabilities"] for n in (1, 3))
    assert learnt["service"] == {
        "versions": [[2, "qda", 12], [3, "qda", 12]],
        "predictions": ["N", "Y"],
        "probabilities": last,
    }
    assert learnt["model"] == {"version": 1, "probabilities": first}
