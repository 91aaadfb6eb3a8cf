"""Exact nearest neighbours. Each search gives the distances of each query's five nearest rows."""

import gzip
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import orjson
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_info

from app.limits import Limits
from app.pipeline.batch import Batch
from app.training.request import TrainingSpec
from app.training.train import train
from benchmarks.arrays import in_memory, train_over_http, upload
from benchmarks.case import OURS, Case

K = 5
RAW = {"scale": "none"}
FASHION = Path("/usr/share/datasets/fashion-mnist")
Search = Callable[[np.ndarray], np.ndarray]


def euclidean(client: httpx.Client) -> Case:
    x, y, queries = _gaussian(200_000, 40, 2_000)
    train_over_http(
        client, "knn", algorithm="knn", params={"k": K}, preprocess=RAW, data=upload(client, x, y)
    )

    def over_http(queries: np.ndarray) -> np.ndarray:
        body = orjson.dumps(
            {"rows": queries, "include": ["neighbors"]}, option=orjson.OPT_SERIALIZE_NUMPY
        )
        lines = orjson.loads(client.post("/models/knn/predict", content=body).content)["neighbors"]
        return np.array([[neighbour["distance"] for neighbour in line] for line in lines])

    searches = {OURS: over_http, **_scikit_learn(x, y, "euclidean", "brute"), "faiss": _faiss(x)}
    return _case("Euclidean, 2,000 queries on 200,000 × 40, ours through HTTP", searches, queries)


def fashion_mnist(_: httpx.Client) -> Case:
    x, queries = (
        _idx(f"{part}-images-idx3", 16).reshape(-1, 784) / 255 for part in ("train", "t10k")
    )
    y = _idx("train-labels-idx1", 8).astype(int)
    searches = (
        _ours(x, y, "euclidean") | _scikit_learn(x, y, "euclidean", "brute") | {"faiss": _faiss(x)}
    )
    return _case("Euclidean, 2,000 queries on Fashion-MNIST", searches, queries[:2_000])


def three_dimensions(_: httpx.Client) -> Case:
    x, y, queries = _gaussian(1_000_000, 3, 20_000)
    searches = _ours(x, y, "euclidean") | _scikit_learn(x, y, "euclidean", "kd_tree")
    return _case("Euclidean, 20,000 queries on 1,000,000 × 3", searches, queries)


def manhattan(_: httpx.Client) -> Case:
    x, y, queries = _gaussian(100_000, 40, 1_000)
    searches = _ours(x, y, "manhattan") | _scikit_learn(x, y, "manhattan", "brute")
    return _case("Manhattan, 1,000 queries on 100,000 × 40", searches, queries)


def hamming(_: httpx.Client) -> Case:
    x, y, queries = _gaussian(100_000, 40, 1_000)
    x, queries = (np.digitize(rows, [-1, 0, 1]).astype(float) for rows in (x, queries))
    searches = _ours(x, y, "hamming") | _scikit_learn(x, y, "hamming", "brute")
    return _case("Hamming, 1,000 queries on 100,000 × 40", searches, queries)


def one_at_a_time(_: httpx.Client) -> Case:
    x, y, queries = _gaussian(200_000, 40, 200)
    searches = _ours(x, y, "euclidean") | _scikit_learn(x, y, "euclidean", "brute")
    singly = {name: partial(_singly, search) for name, search in searches.items()}
    return _case("Euclidean, 200 single queries on 200,000 × 40", singly, queries)


CASES = euclidean, fashion_mnist, three_dimensions, manhattan, hamming, one_at_a_time


def _case(title: str, searches: dict[str, Search], queries: np.ndarray) -> Case:
    """The tolerance is that of faiss's float32."""
    return Case(title, {name: partial(search, queries) for name, search in searches.items()}, 1e-4)


def _gaussian(rows: int, features: int, queries: int) -> tuple[np.ndarray, ...]:
    x = np.random.default_rng(0).normal(size=(rows + queries, features))
    return x[:rows], (x[:rows, 0] > 0).astype(int), x[rows:]


def _idx(name: str, header: int) -> np.ndarray:
    content = gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=header)


def _singly(search: Search, queries: np.ndarray) -> np.ndarray:
    return np.vstack([search(query[None]) for query in queries])


def _ours(x: np.ndarray, y: np.ndarray, metric: str) -> dict[str, Search]:
    params = {"k": K, "metric": metric}
    spec = TrainingSpec(algorithm="knn", params=params, target="y", preprocess=RAW, validation=None)
    pipeline, *_ = train(in_memory(x, y), spec, Limits(), lambda *_: None)
    return {OURS: lambda queries: pipeline.predict(Batch(queries)).neighbours.distances}


def _scikit_learn(x: np.ndarray, y: np.ndarray, metric: str, algorithm: str) -> dict[str, Search]:
    """Its Hamming distance is a share of the features."""

    def search(model: KNeighborsClassifier, queries: np.ndarray) -> np.ndarray:
        return model.kneighbors(queries)[0] * (x.shape[1] if metric == "hamming" else 1)

    return {
        f"scikit-learn, {algorithm}, n_jobs={jobs}": partial(
            search,
            KNeighborsClassifier(K, metric=metric, algorithm=algorithm, n_jobs=jobs).fit(x, y),
        )
        for jobs in (1, -1)
    }


def _faiss(x: np.ndarray) -> Search:
    """Its old OpenBLAS takes newer processors for a Pentium 4, unless it is told otherwise."""
    numpys = next(blas for blas in threadpool_info() if "numpy" in blas["filepath"])
    os.environ["OPENBLAS_CORETYPE"] = numpys["architecture"]
    import faiss

    index = faiss.IndexFlatL2(x.shape[1])
    index.add(x)
    return lambda queries: np.sqrt(index.search(queries, K)[0])
