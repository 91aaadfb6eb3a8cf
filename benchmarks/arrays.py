"""Passing NumPy arrays to classifyd: as a table in memory, or as a dataset to train on."""

import io

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.tables.table import PARTITION_BYTES, Column, Partition, Table


def _columns(x: np.ndarray, y: np.ndarray) -> pa.Table:
    return pa.table({f"x{i}": column for i, column in enumerate(x.T.copy())} | {"y": y})


def in_memory(x: np.ndarray, y: np.ndarray) -> Table:
    whole, step = _columns(x, y), PARTITION_BYTES // (8 * x.shape[1])
    pieces = [whole.slice(start, step) for start in range(0, len(y), step)]
    columns = [Column(name=name, type="numeric") for name in whole.column_names]
    return Table(columns, [Partition(len(piece), piece.select) for piece in pieces], "")


def upload(
    client: httpx.Client, x: np.ndarray, y: np.ndarray, label_position: int | None = None
) -> dict[str, str]:
    """The label is the last column, unless it is given a position."""
    table, file = _columns(x, y), io.BytesIO()
    if label_position is not None:
        table = table.drop_columns("y").add_column(label_position, "y", table["y"])
    pq.write_table(table, file, use_dictionary=False)
    response = client.post("/datasets?wait=300", files={"file": file.getvalue()}, timeout=300)
    return {"dataset": response.raise_for_status().json()["id"]}


def train_over_http(client: httpx.Client, name: str, **request: object) -> None:
    body = {"target": "y", "validation": None, **request}
    client.post(f"/models/{name}/train?wait=300", json=body, timeout=300).raise_for_status()
