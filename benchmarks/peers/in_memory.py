"""Reads a Parquet file with pandas, fits with scikit-learn, and prints the seconds of each."""

import sys
import time

import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MODELS = {
    "lda": LinearDiscriminantAnalysis(solver="lsqr"),  # Its quickest for many rows.
    "qda": QuadraticDiscriminantAnalysis(),
    "naive_bayes": GaussianNB(),
    "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
}

path, method = sys.argv[1:]
started = time.perf_counter()
table = pd.read_parquet(path)
read = time.perf_counter()
labels = table.pop("kind")
MODELS[method].fit(table, labels)
print(read - started, time.perf_counter() - read)
