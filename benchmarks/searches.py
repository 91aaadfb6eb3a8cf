"""Exact nearest neighbours. Each search gives the distances of each query's five nearest rows."""

import gzip
import os
import timeit
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

import httpx
import numpy as np
import orjson
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_info

from app.compute.threads import one_blas_thread
from app.config.limits import Limits
from app.pipeline.batch import Batch
from app.training.request import TrainingSpec
from app.training.train import train
from benchmarks.arrays import in_memory, train_over_http, upload
from benchmarks.case import OURS, Case

K = 5
RAW = {"scale": "none"}
FASHION = Path("/usr/share/datasets/fashion-mnist")
FAISS_WIDTH = 64
"""faiss's flat index can be twice as fast on narrower rows once zeros pad them to this width."""
Search = Callable[[np.ndarray], np.ndarray | None]


def fashion_mnist(client: httpx.Client) -> Case:
    """The default limit on a search's work allows 1,000 of these queries in a request."""
    x, y, queries = _fashion()
    return _euclidean("Fashion-MNIST", client, x, y, queries, 1_000)


def thumbnails(client: httpx.Client) -> Case:
    x, y, queries = _fashion()
    x, queries = (z.reshape(-1, 7, 4, 7, 4).mean((2, 4)).reshape(-1, 49) for z in (x, queries))
    return _euclidean("Fashion-MNIST in 7 × 7 pixels", client, x, y, queries, 2_000)


def components(client: httpx.Client) -> Case:
    x, y, queries = _fashion()
    embed = PCA(96, svd_solver="covariance_eigh").fit(x).transform
    return _euclidean(
        "Fashion-MNIST's 96 principal components", client, embed(x), y, embed(queries), 2_000
    )


def correlated(client: httpx.Client) -> Case:
    x, y, queries = _gaussian(200_000, 40, 2_000)
    mixing = np.random.default_rng(1).normal(size=(40, 40))
    return _euclidean("200,000 × 40, correlated", client, x @ mixing, y, queries @ mixing, 2_000)


def uncorrelated(client: httpx.Client) -> Case:
    """No axis matters more than another, so a projection rules out nothing."""
    return _euclidean("200,000 × 40, uncorrelated", client, *_gaussian(200_000, 40, 2_000), 2_000)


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
    searches = _ours(x, y, "euclidean") | _scikit_learn(x, y, "euclidean", "brute", jobs=1)
    singly = {name: partial(_singly, search) for name, search in searches.items()}
    return _case("Euclidean, 200 single queries on 200,000 × 40", singly, queries)


CASES = (
    fashion_mnist,
    thumbnails,
    components,
    correlated,
    uncorrelated,
    three_dimensions,
    manhattan,
    hamming,
    one_at_a_time,
)


def _euclidean(
    table: str, client: httpx.Client, x: np.ndarray, y: np.ndarray, queries: np.ndarray, batch: int
) -> Case:
    """Our time includes the client's, which writes each request and parses its answer."""
    data = upload(client, x, y)
    train_over_http(client, "knn", algorithm="knn", params={"k": K}, preprocess=RAW, data=data)

    def post(rows: np.ndarray) -> list[list[float]]:
        request = {"rows": rows, "include": ["neighbors"]}
        body = orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
        response = client.post("/models/knn/predict", content=body, timeout=60).raise_for_status()
        lines = orjson.loads(response.content)["neighbors"]
        return [[neighbour["distance"] for neighbour in line] for line in lines]

    def over_http(queries: np.ndarray) -> np.ndarray:
        return np.vstack([post(rows) for rows in np.split(queries, len(queries) // batch)])

    searches = {
        OURS: over_http,
        f"{OURS}, in process": _ours(x, y, "euclidean")[OURS],
        "The bare float32 product": _product(x, queries),
        "faiss, flat": _faiss(x),
        **({"faiss, flat, padded": _faiss(x, FAISS_WIDTH)} if x.shape[1] < FAISS_WIDTH else {}),
        **_panorama(x, queries),
        **_scikit_learn(x, y, "euclidean", "brute"),
    }
    return _case(f"Euclidean, 2,000 queries on {table}, ours through HTTP", searches, queries)


def _case(title: str, searches: dict[str, Search], queries: np.ndarray) -> Case:
    """The tolerance is that of faiss's float32."""
    return Case(title, {name: partial(search, queries) for name, search in searches.items()}, 1e-4)


def _gaussian(rows: int, features: int, queries: int) -> tuple[np.ndarray, ...]:
    x = np.random.default_rng(0).normal(size=(rows + queries, features))
    return x[:rows], (x[:rows, 0] > 0).astype(int), x[rows:]


def _fashion() -> tuple[np.ndarray, ...]:
    x, queries = (
        _idx(f"{part}-images-idx3", 16).reshape(-1, 784) / 255 for part in ("train", "t10k")
    )
    return x, _idx("train-labels-idx1", 8).astype(int), queries[:2_000]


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


def _scikit_learn(
    x: np.ndarray, y: np.ndarray, metric: str, algorithm: str, jobs: int = -1
) -> dict[str, Search]:
    """Its Hamming distance is a share of the features."""
    model = KNeighborsClassifier(K, metric=metric, algorithm=algorithm, n_jobs=jobs).fit(x, y)
    scale = x.shape[1] if metric == "hamming" else 1
    name = f"scikit-learn, {algorithm}, n_jobs={jobs}"
    return {name: lambda queries: model.kneighbors(queries)[0] * scale}


def _product(x: np.ndarray, queries: np.ndarray) -> Search:
    """What a brute-force search computes before it looks for any neighbour."""
    left, right = queries.astype(np.float32), x.astype(np.float32).T
    products = np.empty((len(queries), len(x)), np.float32)

    def multiply(_: np.ndarray) -> None:
        np.matmul(left, right, out=products)

    return multiply


def _import_faiss() -> ModuleType:
    """Its old OpenBLAS takes newer processors for a Pentium 4, unless it is told otherwise."""
    numpys = next(blas for blas in threadpool_info() if "numpy" in blas["filepath"])
    os.environ["OPENBLAS_CORETYPE"] = numpys["architecture"]
    return import_module("faiss")


def _faiss(x: np.ndarray, width: int = 0) -> Search:
    def pad(rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, ((0, 0), (0, width - x.shape[1]))) if width else rows

    index = _import_faiss().IndexFlatL2(width or x.shape[1])
    index.add(pad(x))
    return lambda queries: np.sqrt(index.search(pad(queries), K)[0])


def _panorama(x: np.ndarray, queries: np.ndarray) -> dict[str, Search]:
    """It prunes best on principal axes, so it gets all of them, and the settings that are quickest
    for a tenth of the queries."""
    centre = x.mean(axis=0)
    axes = np.linalg.eigh(np.cov(x, rowvar=False)).eigenvectors[:, ::-1].copy()
    rotated, trials = ((x - centre) @ axes).astype(np.float32), []

    def search(index: Any, queries: np.ndarray) -> np.ndarray:
        with one_blas_thread():  # NumPy's threads would go on spinning during the search.
            turned = (queries - centre).astype(np.float32) @ axes.astype(np.float32)
        return np.sqrt(index.search(turned, K)[0].clip(0))

    def build(levels: int, batch: int) -> Search:
        index = _import_faiss().IndexFlatL2Panorama(x.shape[1], levels, batch)
        index.add(rotated)
        return partial(search, index)

    for settings in product((2, 4, 8, 16, 32), (256, 1_024)):
        trial = partial(build(*settings), queries[::10])
        trials.append((min(timeit.repeat(trial, number=1, repeat=2)), settings))
    levels, batch = min(trials)[1]
    return {f"faiss, Panorama with {levels} levels in batches of {batch}": build(levels, batch)}
