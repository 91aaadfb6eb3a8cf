"""Fits on a million rows of 40 features. Each gives its probabilities for a few rows.

classifyd's time is that of the whole job, from the request on a stored dataset to the stored
version. A peer's is that of its `fit`, on an array in memory.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import count

import httpx
import numpy as np
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from app.classifiers.catalogue import CLASSIFIERS
from app.config.limits import Limits
from app.pipeline.postprocessing import DecisionRule
from app.tables.reader import TableReader
from app.training.data.prepare import prepare_data
from app.training.data.training_data import Examples, TrainingData
from app.training.fitting import Candidate, FitResult, fit
from app.training.held_out import evaluate_fold
from app.training.request import TrainingSpec
from benchmarks.arrays import in_memory, train_over_http, upload
from benchmarks.case import OURS, Case

SHOWN = 1_000
Implementation = Callable[[], np.ndarray | None]


def logistic(client: httpx.Client) -> Case:
    from glum import GeneralizedLinearRegressor

    x, y = _data()

    def glum() -> np.ndarray:
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
        return model.fit(x, y).predict(x[:SHOWN])

    peer = partial(LogisticRegression, C=np.inf, tol=1e-8, max_iter=1_000)
    peers = _fastest(peer, "lbfgs", "newton-cg", "newton-cholesky") | {"glum": glum}
    return Case("Logistic regression, 1,000,000 × 40", _ours(client, "logistic") | peers, 1e-5)


def lda(client: httpx.Client) -> Case:
    peer = _fastest(LinearDiscriminantAnalysis, "lsqr", "eigen", "svd")
    return Case("LDA, 1,000,000 × 40", _ours(client, "lda") | peer, 1e-5)


def qda(client: httpx.Client) -> Case:
    peer = _fastest(QuadraticDiscriminantAnalysis, "eigen", "svd")
    return Case("QDA, 1,000,000 × 40", _ours(client, "qda") | peer, 1e-5)


def lda_folds(_: httpx.Client) -> Case:
    return _folds("lda")


def qda_folds(_: httpx.Client) -> Case:
    return _folds("qda")


CASES = logistic, lda, qda, lda_folds, qda_folds


@cache
def _data() -> tuple[np.ndarray, np.ndarray]:
    return make_classification(1_000_000, 40, n_informative=30, n_redundant=0, random_state=0)


@cache
def _store(client: httpx.Client, label_position: int) -> dict[str, str]:
    """The features are read in place only where no other column lies between them."""
    return upload(client, *_data(), label_position)


def _ours(client: httpx.Client, name: str) -> dict[str, Implementation]:
    def job(label_position: int) -> Implementation:
        data, runs = _store(client, label_position), count()

        def run() -> np.ndarray | None:
            train_over_http(client, name, algorithm=name, data=data)
            if next(runs):  # Only the first run, which is not timed, has its answer checked.
                return None
            rows = {"rows": _data()[0][:SHOWN].tolist()}
            answer = client.post(f"/models/{name}/predict?version=latest", json=rows)
            return np.array(answer.raise_for_status().json()["probabilities"])[:, 1]

        return run

    return {OURS: job(40), "classifyd, copying the columns": job(20)}


def _fastest(model: Callable[..., object], *solvers: str) -> dict[str, Implementation]:
    """Each solver is timed on a fifth of the rows, and only the fastest goes on to the rounds."""
    x, y = _data()

    def fitted(solver: str) -> np.ndarray:
        return model(solver=solver).fit(x, y).predict_proba(x[:SHOWN])[:, 1]

    def seconds(solver: str) -> float:
        started = time.perf_counter()
        model(solver=solver).fit(x[: len(y) // 5], y[: len(y) // 5])
        return time.perf_counter() - started

    solver = min(solvers * 2, key=seconds)  # Twice, since a first run pays for fresh memory.
    return {f"scikit-learn, {solver}": partial(fitted, solver)}


@cache
def _training_data() -> TrainingData:
    return prepare_data(TableReader(in_memory(*_data())), TrainingSpec(target="y"), Limits())[0]


def _folds(name: str) -> Case:
    method = CLASSIFIERS[name]
    data, candidate = _training_data(), Candidate(method, method.Params(), None, None)

    def once() -> None:
        evaluate_fold(fit(candidate, data.whole), data.whole, DecisionRule())

    def five_times() -> None:
        for seen, unseen in replace(data, fold_moments={}).whole.splits():
            evaluate_fold(fit(candidate, seen), unseen, DecisionRule())

    def unmeasured() -> None:
        list(data.examples.map(partial(_choices, fit(candidate, data.whole))))

    title = f"{name.upper()}, 1,000,000 × 40: one fit, and one pass that tallies all metrics"
    return Case(
        title, {OURS: once, "the same without metrics": unmeasured, "five folds": five_times}, 0
    )


def _choices(fitted: FitResult, examples: Examples) -> np.ndarray:
    return fitted.predict(examples.batch).choices
