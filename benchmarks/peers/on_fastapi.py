"""The yardsticks and the hand-written peers. Each imports only what it needs."""

from fastapi import FastAPI
from pydantic import BaseModel


class Rows(BaseModel):
    rows: list[list[float]]


class Objects(BaseModel):
    rows: list[dict[str, float | str]]


class Vectors(BaseModel):
    rows: list[dict[str, list[float]]]


class Answer(BaseModel):
    predictions: list[int] | list[str]
    probabilities: list[list[float]]


def yardstick() -> FastAPI:
    app = FastAPI()

    @app.post("/predict")
    async def predict(body: Rows) -> dict[str, int]:
        return {"rows": len(body.rows)}

    return app


def objects_yardstick() -> FastAPI:
    app = FastAPI()

    @app.post("/predict")
    async def predict(body: Objects) -> dict[str, int]:
        return {"rows": len(body.rows)}

    @app.post("/vectors")
    async def predict_vectors(body: Vectors) -> dict[str, int]:
        return {"rows": len(body.rows)}

    return app


def objects_scikit_learn() -> FastAPI:
    import joblib
    import pandas as pd

    app, model = FastAPI(), joblib.load("model.joblib")

    @app.post("/predict")
    async def predict(body: Objects) -> Answer:
        probabilities = model.predict_proba(pd.DataFrame(body.rows))
        labels = model.classes_[probabilities.argmax(axis=1)]
        return Answer(predictions=labels.tolist(), probabilities=probabilities.tolist())

    return app


def scikit_learn() -> FastAPI:
    import joblib
    import numpy as np

    app, model = FastAPI(), joblib.load("model.joblib")

    @app.post("/predict")
    async def predict(body: Rows) -> Answer:
        probabilities = model.predict_proba(np.array(body.rows))
        labels = model.classes_[probabilities.argmax(axis=1)]
        return Answer(predictions=labels.tolist(), probabilities=probabilities.tolist())

    return app


def onnx_runtime() -> FastAPI:
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    app, session = FastAPI(), onnxruntime.InferenceSession("model.onnx", options)

    @app.post("/predict")
    async def predict(body: Rows) -> Answer:
        labels, probabilities = session.run(None, {"X": np.array(body.rows, np.float32)})
        return Answer(predictions=labels.tolist(), probabilities=probabilities.tolist())

    return app
