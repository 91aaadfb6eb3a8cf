"""classifyd, the yardstick and the peers: how each is installed, started and asked."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

from benchmarks.load import HOST, Request, Server, free_port, launched

PEERS = Path(__file__).parent / "peers"
VENV = Path(sys.prefix)
X, Y = load_breast_cancer(return_X_y=True)
ONE, MANY, BINARY = "1 row", "1,000 rows of JSON", "1,000 rows, binary"

ENVIRONMENT = {key: value for key, value in os.environ.items() if "CLASSIFYD" not in key} | {
    "ORT_DISABLE_TELEMETRY": "1",
    "BENTOML_DO_NOT_TRACK": "True",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "BENTOML_HOME": "bentoml",
    "PYTHONPATH": str(PEERS),
}
ROWS = {ONE: X[:1], MANY: np.resize(X, (1000, X.shape[1]))}


@dataclass(frozen=True)
class Service:
    name: str
    folder: Path
    command: Callable[[int], list[str]]
    """Given the port."""
    requests: dict[str, Request]

    def launch(self) -> AbstractContextManager[Server]:
        port = free_port()
        return launched(self.command(port), self.folder, ENVIRONMENT, port)


def as_rows(path: str, rows: np.ndarray) -> Request:
    return Request(path, json.dumps({"rows": rows.tolist()}).encode())


def _row_requests(path: str) -> dict[str, Request]:
    return {case: as_rows(path, rows) for case, rows in ROWS.items()}


def _tensor(rows: np.ndarray, **rest: object) -> dict[str, object]:
    return {"name": "input", "datatype": "FP64", "shape": rows.shape, **rest}


def _binary_request() -> Request:
    """As tritonclient sends it."""
    raw = ROWS[MANY].tobytes()
    tensor = _tensor(ROWS[MANY], parameters={"binary_data_size": len(raw)})
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return Request("/v2/models/cancer/infer", text + raw, headers)


def training(algorithm: str, x: np.ndarray, y: np.ndarray, **rest: object) -> bytes:
    data = {"rows": x.tolist(), "labels": y.tolist()}
    return json.dumps({"algorithm": algorithm, "data": data, **rest}).encode()


def classifyd(folder: Path) -> Service:
    def command(port: int) -> list[str]:
        return [str(VENV / "bin/classifyd"), "serve", f"--port={port}"]

    requests = _row_requests("/api/v1/models/cancer/predict") | {BINARY: _binary_request()}
    service = Service("classifyd", folder, command, requests)
    with service.launch() as server:
        server.first_answer(Request("/health/ready", b""))
        path = "/api/v1/models/cancer/train?wait=300"
        server.ask(Request(path, training("logistic", X, Y))).raise_for_status()
    return service


def yardstick(folder: Path) -> Service:
    """On the very FastAPI and uvicorn that classifyd runs on."""
    return _on_uvicorn("Yardstick", folder, VENV / "bin", "yardstick")


def onnx_runtime(folder: Path) -> Service:
    programs = _installed("fastapi", folder, "--onnx")
    return _on_uvicorn("FastAPI + ONNX Runtime", folder, programs, "onnx_runtime")


def scikit_learn(folder: Path) -> Service:
    programs = _installed("fastapi", folder)
    return _on_uvicorn("FastAPI + scikit-learn", folder, programs, "scikit_learn")


def mlserver(folder: Path) -> Service:
    programs = _installed("mlserver", folder)
    model = {
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "model.joblib"},
    }
    (folder / "model-settings.json").write_text(json.dumps({"name": "cancer", **model}))

    def command(port: int) -> list[str]:
        ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        fastest = {"parallel_workers": 0, "gzip_enabled": False, "debug": False}
        (folder / "settings.json").write_text(json.dumps({"host": HOST, **ports, **fastest}))
        return [str(programs / "mlserver"), "start", "."]

    def request(rows: np.ndarray) -> Request:
        inputs = [_tensor(rows, data=rows.ravel().tolist())]
        body = {"inputs": inputs, "outputs": [{"name": "predict_proba"}]}
        return Request("/v2/models/cancer/infer", json.dumps(body).encode())

    requests = {case: request(rows) for case, rows in ROWS.items()} | {BINARY: _binary_request()}
    return Service("MLServer", folder, command, requests)


def bentoml(folder: Path) -> Service:
    serve = [str(_installed("bentoml", folder) / "bentoml"), "serve", "on_bentoml:Cancer"]
    return Service(
        "BentoML",
        folder,
        lambda port: [*serve, f"--host={HOST}", f"--port={port}"],
        _row_requests("/predict"),
    )


def _on_uvicorn(name: str, folder: Path, programs: Path, factory: str) -> Service:
    serve = [str(programs / "uvicorn"), f"on_fastapi:{factory}", "--factory", "--no-access-log"]
    return Service(
        name,
        folder,
        lambda port: [*serve, f"--host={HOST}", f"--port={port}"],
        _row_requests("/predict"),
    )


def install(peer: str) -> Path:
    """Install a peer's pinned packages in an environment of its own, and return its Python."""
    uv, home = VENV / "bin/uv", VENV / "peers" / peer
    python, requirements = home / "bin/python", PEERS / f"{peer}.txt"
    for command in (
        [uv, "venv", "-q", "--allow-existing", "--python", sys.executable, home],
        [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, "-r", requirements],
    ):
        subprocess.run(command, env=ENVIRONMENT, check=True)
    return python


def _installed(peer: str, folder: Path, *options: str) -> Path:
    """The programs of the peer's own environment, with which its model is fitted in `folder`."""
    python = install(peer)
    subprocess.run([python, PEERS / "fit.py", *options], cwd=folder, env=ENVIRONMENT, check=True)
    return python.parent
