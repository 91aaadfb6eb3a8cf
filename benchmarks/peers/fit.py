"""Saves the peers' model in the working folder, with the scikit-learn that will load it."""

import sys
from pathlib import Path

import joblib
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

if "--churn" in sys.argv:
    import pandas as pd

    x = pd.read_csv(sys.argv[-1], na_values=" ").drop(columns="customerID")
    y, numbers = x.pop("Churn").tolist(), list(x.select_dtypes("number"))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    model = make_pipeline(encoder, LogisticRegression(C=1e9, solver="newton-cg", tol=1e-10))
else:
    x, y = load_breast_cancer(return_X_y=True)
    model = make_pipeline(StandardScaler(), LogisticRegression())
joblib.dump(model.fit(x, y), "model.joblib")
if "--onnx" in sys.argv:
    from skl2onnx import to_onnx

    graph = to_onnx(model, x[:1].astype("float32"), options={"zipmap": False})
    Path("model.onnx").write_bytes(graph.SerializeToString())
