"""Reading a query and writing scores, against pandas on the same database and driver.

    python -m benchmarks.databases [--rows 1000000 10000000] [--sqlite] [--rounds 3]

The table has 10 columns: an id, a date, four numbers, two booleans and two categories. The scores
have 7. Each measurement runs in a new process, whose peak memory is taken less that of its imports.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import date
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from app.config.limits import MB
from app.connections.reading import read_query
from app.connections.writing import write_scores
from app.settings import Settings
from app.tables.files.convert import convert
from app.tables.files.options import ReadOptions
from app.tables.files.spool import spool
from app.tables.request_data import OutputTable, QueryData
from benchmarks.figures import Figures, show
from tests.backends import Postgres
from tests.warehouses import Warehouse

QUERY = "select * from customers"
COLUMNS = (
    "id text, month date, tenure integer, fee numeric(8, 2), x double precision, "
    "y double precision, paperless boolean, gone boolean, plan text, contract text"
)
FILL = """insert into customers with recursive n (i) as (select 1 union all select i + 1 from n
    where i < {rows}) select 'C' || i, '2025-01-01', i % 72, i % 9973 / 100.0, 1.0 / i, i / 7.0,
    i % 2 = 0, i % 7 = 0, case i % 3 when 0 then 'basic' when 1 then 'plus' else 'pro' end,
    case i % 5 when 0 then 'yearly' else 'monthly' end from n"""


def settings_for(url: str) -> Settings:
    return Settings(connections=json.dumps({"db": {"url": url, "write": ["scores"]}}))


def read_sql(url: str, scores: Path) -> None:
    pd.read_sql(QUERY, Warehouse(url).engine)


def read(url: str, scores: Path, then_convert: bool = False) -> None:
    settings = settings_for(url)
    batches = read_query(QueryData(connection="db", query=QUERY), settings)
    with spool(batches, tempfile.TemporaryFile, settings) as file:
        if then_convert:
            convert({"file": file}, ReadOptions(), settings, lambda partition: None)


def read_and_profile(url: str, scores: Path) -> None:
    read(url, scores, then_convert=True)


def to_sql(url: str, scores: Path) -> float:
    """Returns the seconds that go to loading the frame, which do not count."""
    started, frame = time.perf_counter(), pd.read_parquet(scores)
    loading = time.perf_counter() - started
    # Without chunks, 10 million rows would take over 10 GB.
    frame.to_sql("by_pandas", Warehouse(url).engine, index=False, chunksize=100_000)
    return loading


def write(url: str, scores: Path) -> None:
    file = pq.ParquetFile(scores, pre_buffer=False)
    write_scores(
        OutputTable(connection="db", table="scores"), file, ["id", "month"], settings_for(url)
    )


CASES = {
    "`pandas.read_sql`": read_sql,
    "A query, to typed rows on disk": read,
    "The same, and on to a profiled dataset": read_and_profile,
    "`DataFrame.to_sql`": to_sql,
    "Scores, to a new table": write,
    "Scores, in place of as many": write,
}


def measure(case: str, url: str, scores: Path) -> tuple[float, float]:
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    excluded = CASES[case](url, scores) or 0
    seconds = time.perf_counter() - started - excluded
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return seconds, (peak - before) / MB


def save_scores(path: Path, rows: int) -> None:
    chances = np.random.default_rng(0).random(rows)
    table = {
        "id": np.char.add("C", np.arange(rows).astype(str)),
        "month": pa.repeat(date(2025, 1, 1), rows),
        "prediction": np.where(chances > 0.5, "yes", "no"),
        "probability_no": 1 - chances,
        "probability_yes": chances,
        **dict.fromkeys(["warnings", "error"], pa.nulls(rows, pa.string())),
    }
    pq.write_table(pa.table(table), path, row_group_size=100_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--sqlite", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    figures: Figures = defaultdict(list)
    for rows in arguments.rows:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = f"sqlite:///{folder}/warehouse.db"
            if not arguments.sqlite:
                url = stack.enter_context(Postgres()).new_database()
            warehouse = Warehouse(url)
            warehouse.run(f"create table customers ({COLUMNS})")
            warehouse.run(FILL.format(rows=rows))
            warehouse.run("select count(*) from customers")  # The first to read a row marks it.
            save_scores(scores := folder / "scores.parquet", rows)
            for _ in range(arguments.rounds):
                for table in "scores", "by_pandas":
                    warehouse.run(f"drop table if exists {table}")
                for case in CASES:
                    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                        seconds, memory = pool.submit(measure, case, url, scores).result()
                    figures[case, f"{rows:,} rows, s"].append(seconds)
                    figures[case, f"{rows:,} rows, MB"].append(memory)
    show("SQLite" if arguments.sqlite else "PostgreSQL", figures)


if __name__ == "__main__":
    main()
