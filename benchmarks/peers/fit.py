"""Saves the peers' model in the working folder, with the scikit-learn that will load it."""

import sys
from pathlib import Path

import joblib
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

x, y = load_breast_cancer(return_X_y=True)
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
joblib.dump(model, "model.joblib")
if "--onnx" in sys.argv:
    from skl2onnx import to_onnx

    graph = to_onnx(model, x[:1].astype("float32"), options={"zipmap": False})
    Path("model.onnx").write_bytes(graph.SerializeToString())
