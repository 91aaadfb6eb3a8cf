"""Fits on a million rows of 40 features. Each gives its probabilities for a few rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import httpx
import numpy as np
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from app.classifiers.catalogue import CLASSIFIERS
from app.limits import Limits
from app.pipeline.batch import Batch
from app.pipeline.postprocessing import DecisionRule
from app.tables.reader import TableReader
from app.training.data.prepare import prepare_data
from app.training.data.training_data import Examples, TrainingData
from app.training.fitting import Candidate, FitResult, fit
from app.training.held_out import evaluate_fold
from app.training.request import TrainingSpec
from app.training.train import train
from benchmarks.arrays import in_memory, train_over_http, upload
from benchmarks.case import OURS, Case

SHOWN = 1_000
Implementation = Callable[[], np.ndarray | None]


def logistic(client: httpx.Client) -> Case:
    from glum import GeneralizedLinearRegressor

    (x, y), data = _data(), upload(client, *_data())

    def glum() -> np.ndarray:
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
        return model.fit(x, y).predict(x[:SHOWN])

    def whole_job() -> np.ndarray:
        train_over_http(client, "logistic", algorithm="logistic", data=data)
        answer = client.post("/models/logistic/predict", json={"rows": x[:SHOWN].tolist()})
        return np.array(answer.json()["probabilities"])[:, 1]

    peer = partial(LogisticRegression, C=np.inf, tol=1e-8, max_iter=1_000)
    implementations = _ours("logistic") | _peers(peer, "lbfgs", "newton-cg", "newton-cholesky")
    implementations |= {"glum": glum, "classifyd, from stored dataset to version": whole_job}
    return Case("Logistic regression, 1,000,000 × 40", implementations, 1e-5)


def lda(_: httpx.Client) -> Case:
    implementations = _ours("lda") | _peers(LinearDiscriminantAnalysis, "lsqr", "eigen", "svd")
    return Case("LDA, 1,000,000 × 40", implementations, 1e-5)


def qda(_: httpx.Client) -> Case:
    implementations = _ours("qda") | _peers(QuadraticDiscriminantAnalysis, "eigen", "svd")
    return Case("QDA, 1,000,000 × 40", implementations, 1e-5)


def lda_folds(_: httpx.Client) -> Case:
    return _folds("lda")


def qda_folds(_: httpx.Client) -> Case:
    return _folds("qda")


CASES = logistic, lda, qda, lda_folds, qda_folds


@cache
def _data() -> tuple[np.ndarray, np.ndarray]:
    return make_classification(1_000_000, 40, n_informative=30, n_redundant=0, random_state=0)


@cache
def _training_data() -> TrainingData:
    """Already profiled, which gives the fit its features' means and scales."""
    return prepare_data(TableReader(in_memory(*_data())), TrainingSpec(target="y"), Limits())[0]


def _candidate(name: str) -> Candidate:
    return Candidate(CLASSIFIERS[name], CLASSIFIERS[name].Params(), None, None)


def _ours(name: str) -> dict[str, Implementation]:
    whole, shown, table = _training_data().whole, Batch(_data()[0][:SHOWN]), in_memory(*_data())
    spec = TrainingSpec(algorithm=name, target="y", validation=None)

    def with_profile() -> np.ndarray:
        return train(table, spec, Limits(), lambda *_: None)[0].predict(shown).probabilities[:, 1]

    return {
        OURS: lambda: fit(_candidate(name), whole).predict(shown).probabilities[:, 1],
        "classifyd, with the table's profile": with_profile,
    }


def _peers(model: Callable[..., object], *solvers: str) -> dict[str, Implementation]:
    x, y = _data()

    def fitted(solver: str) -> np.ndarray:
        return model(solver=solver).fit(x, y).predict_proba(x[:SHOWN])[:, 1]

    return {f"scikit-learn, {solver}": partial(fitted, solver) for solver in solvers}


def _folds(name: str) -> Case:
    data, candidate = _training_data(), _candidate(name)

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
