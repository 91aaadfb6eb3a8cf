"""Scoring, uploading and training from files: `.venv/bin/python -m benchmarks.files CSV`.

The file is IBM's Telco customer churn table. Prints Markdown.
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.figures import Figures, show
from benchmarks.resources import cpu_seconds
from tests.servers import Server

ID, TARGET = "customerID", "Churn"
TEXTS, VOCABULARY, MEAN_WORDS = 20_000, 30_000, 60


@dataclass(frozen=True)
class Work:
    name: str
    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("telco", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    options = parser.parse_args()
    figures: Figures = defaultdict(list)
    with TemporaryDirectory() as name, Server(folder := Path(name)) as server:
        write_customers(options.telco, options.rows, folder)
        post(server, "/models/churn/train/file", options.telco, algorithm="logistic", target=TARGET)
        for work in (work for kind in options.only for work in WORK[kind](server, folder)):
            for _ in range(options.rounds):
                measure(work, server, figures)
    show("Work, and peer", figures)


def measure(work: Work, server: Server, figures: Figures) -> None:
    before = cpu_seconds(server.process.pid)
    ours = seconds(work.ours)
    cpu = cpu_seconds(server.process.pid) - before
    for peer, run in work.peers.items():
        theirs = seconds(run)
        found = {"classifyd, s": ours, "Its CPU, s": cpu, "Peer, s": theirs, "Ratio": theirs / ours}
        for column, figure in found.items():
            figures[f"{work.name}; {peer}", column].append(figure)


def seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def post(server: Server, route: str, path: Path, **fields: str) -> bytes:
    with path.open("rb") as file:
        form = {"files": {"file": file}, "data": fields}
        response = server.client.post(route, params={"wait": 300}, timeout=None, **form)
    assert response.status_code in (200, 201), response.text
    return response.content


def write_customers(telco: Path, rows: int, folder: Path) -> None:
    """Rows drawn at random, each with an id of its own in the table's style."""
    table = pd.read_csv(telco, dtype=str, keep_default_na=False)
    table.to_csv(folder / "training.csv", index=False)
    table = table.sample(rows, replace=True, random_state=0)
    letters = str.maketrans("0123456789", "ABCDEFGHIJ")
    table[ID] = [f"{n % 10_000:04}-" + f"{n // 10_000:05}".translate(letters) for n in range(rows)]
    table.to_csv(folder / "customers.csv", index=False)
    typed = pl.read_csv(folder / "customers.csv", null_values=" ")
    typed.write_parquet(folder / "customers.parquet")


def scoring(server: Server, folder: Path) -> Iterator[Work]:
    """Each reads the file, and writes every row's id, class and probabilities as CSV."""
    path, out = folder / "customers.csv", folder / "scores.csv"
    table = pd.read_csv(folder / "training.csv", na_values=" ").drop(columns=ID)
    labels, numbers = table.pop(TARGET), list(table.select_dtypes("number"))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), list(table.columns.difference(numbers))),
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(table, labels)
    export = {"format": "sql", "dialect": "duckdb", "keep": ID}
    query = server.client.get("/models/churn/export", params=export).text.strip().rstrip(";")

    def with_pandas() -> None:
        rows = pd.read_csv(path, na_values=" ")
        scores = pd.DataFrame(model.predict_proba(rows), rows[ID], model.classes_)
        scores.assign(prediction=model.classes_[scores.to_numpy().argmax(axis=1)]).to_csv(out)

    def with_duckdb() -> None:
        with duckdb.connect() as database:
            types = "auto_type_candidates=['bigint', 'double']"
            database.sql(f"create view input as from read_csv('{path}', nullstr=' ', {types})")
            database.sql(f"copy ({query}\n) to '{out}'")

    yield Work(
        "Score a CSV file",
        lambda: out.write_bytes(post(server, "/models/churn/predict/file", path)),
        {"pandas and scikit-learn": with_pandas, "DuckDB on the SQL export": with_duckdb},
    )


def uploading(server: Server, folder: Path) -> Iterator[Work]:
    csv, parquet, out = folder / "customers.csv", folder / "customers.parquet", folder / "copy"
    yield Work(
        "Upload a CSV file",
        lambda: post(server, "/datasets", csv),
        {"polars, to Parquet": lambda: pl.read_csv(csv).write_parquet(out)},
    )
    yield Work(
        "Upload a Parquet file",
        lambda: post(server, "/datasets", parquet),
        {"polars, to Parquet": lambda: pl.read_parquet(parquet).write_parquet(out)},
    )


def texts(server: Server, folder: Path) -> Iterator[Work]:
    path = folder / "texts.csv"
    make_texts(TEXTS).to_csv(path, index=False)

    def with_scikit_learn() -> None:
        table = pd.read_csv(path)
        with warnings.catch_warnings(action="ignore"):
            LogisticRegressionCV().fit(CountVectorizer().fit_transform(table.text), table.topic)

    fields = {"algorithm": "logistic", "target": "topic"}
    yield Work(
        f"Train on {TEXTS:,} texts",
        lambda: post(server, "/models/topics/train/file", path, **fields),
        {"`CountVectorizer` and `LogisticRegressionCV`": with_scikit_learn},
    )


def make_texts(rows: int, topics: int = 2) -> pd.DataFrame:
    """Made-up words with Zipf's frequencies, which each topic shifts a little."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (VOCABULARY, 9))
    words = np.array(["".join(each[: rng.integers(3, 10)]) for each in letters])
    weights = rng.lognormal(0, 0.3, (topics, VOCABULARY)) / np.arange(3, VOCABULARY + 3)
    ends, topic = weights.cumsum(axis=1), rng.integers(topics, size=rows)
    draws = (rng.random(n) for n in 1 + rng.poisson(MEAN_WORDS, rows))
    chosen = (ends[k].searchsorted(u * ends[k, -1]) for k, u in zip(topic, draws, strict=True))
    return pd.DataFrame({"text": [" ".join(words[at]) + "." for at in chosen], "topic": topic})


WORK = {"score": scoring, "upload": uploading, "texts": texts}

if __name__ == "__main__":
    main()
