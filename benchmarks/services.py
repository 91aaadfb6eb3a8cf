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


def untrained_classifyd(folder: Path, requests: dict[str, Request]) -> Service:
    serve = [str(VENV / "bin/classifyd"), "serve"]
    return Service("classifyd", folder, lambda port: [*serve, f"--port={port}"], requests)


def classifyd(folder: Path) -> Service:
    requests = _row_requests("/api/v1/models/cancer/predict") | {BINARY: _binary_request()}
    service = untrained_classifyd(folder, requests)
    with service.launch() as server:
        server.first_answer(Request("/health/ready", b""))
        path = "/api/v1/models/cancer/train?wait=300"
        server.ask(Request(path, training("logistic", X, Y))).raise_for_status()
    return service


def yardstick(folder: Path) -> Service:
    """On the very FastAPI and uvicorn that classifyd runs on."""
    return on_uvicorn("Yardstick", folder, VENV / "bin", "yardstick")


def onnx_runtime(folder: Path) -> Service:
    programs = installed("fastapi", folder, "--onnx")
    return on_uvicorn("FastAPI + ONNX Runtime", folder, programs, "onnx_runtime")


def scikit_learn(folder: Path) -> Service:
    programs = installed("fastapi", folder)
    return on_uvicorn("FastAPI + scikit-learn", folder, programs, "scikit_learn")


def mlserver(folder: Path) -> Service:
    requests = {
        case: infer_request([_tensor(rows, data=rows.ravel().tolist())])
        for case, rows in ROWS.items()
    }
    return on_mlserver(folder, installed("mlserver", folder), requests)


def infer_request(inputs: list[dict[str, object]], **parameters: str) -> Request:
    body = {"inputs": inputs, "outputs": [{"name": "predict_proba"}], "parameters": parameters}
    return Request("/v2/models/model/infer", json.dumps(body).encode())


def on_mlserver(folder: Path, programs: Path, requests: dict[str, Request]) -> Service:
    model = {
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "model.joblib"},
    }
    (folder / "model-settings.json").write_text(json.dumps({"name": "model", **model}))

    def command(port: int) -> list[str]:
        ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        fastest = {"parallel_workers": 0, "gzip_enabled": False, "debug": False}
        (folder / "settings.json").write_text(json.dumps({"host": HOST, **ports, **fastest}))
        return [str(programs / "mlserver"), "start", "."]

    return Service("MLServer", folder, command, requests)


def bentoml(folder: Path) -> Service:
    serve = [str(installed("bentoml", folder) / "bentoml"), "serve", "on_bentoml:Cancer"]
    return Service(
        "BentoML",
        folder,
        lambda port: [*serve, f"--host={HOST}", f"--port={port}"],
        _row_requests("/predict"),
    )


def on_uvicorn(
    name: str,
    folder: Path,
    programs: Path,
    factory: str,
    requests: dict[str, Request] | None = None,
) -> Service:
    serve = [str(programs / "uvicorn"), f"on_fastapi:{factory}", "--factory", "--no-access-log"]
    return Service(
        name,
        folder,
        lambda port: [*serve, f"--host={HOST}", f"--port={port}"],
        requests or _row_requests("/predict"),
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


def installed(peer: str, folder: Path, *options: str) -> Path:
    """The programs of the peer's own environment, with which its model is fitted in `folder`."""
    python = install(peer)
    subprocess.run([python, PEERS / "fit.py", *options], cwd=folder, env=ENVIRONMENT, check=True)
    return python.parent
