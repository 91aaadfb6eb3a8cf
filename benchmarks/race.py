"""Several ways to compute one answer, and the ways to hand classifyd an array."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.tables.table import PARTITION_BYTES, Column, Partition, Table

OURS = "classifyd"


@dataclass(frozen=True)
class Race:
    title: str
    entrants: dict[str, Callable[[], np.ndarray | None]]
    """Each gives an array that must equal ours, or None if it is there only for its time."""
    tolerance: float

    def check(self, answer: np.ndarray | None, ours: np.ndarray, name: str) -> None:
        if answer is not None:
            np.testing.assert_allclose(answer, ours, self.tolerance, self.tolerance, err_msg=name)


def _columns(x: np.ndarray, y: np.ndarray) -> pa.Table:
    return pa.table({f"x{i}": column for i, column in enumerate(x.T.copy())} | {"y": y})


def in_memory(x: np.ndarray, y: np.ndarray) -> Table:
    whole, step = _columns(x, y), PARTITION_BYTES // (8 * x.shape[1])
    pieces = [whole.slice(start, step) for start in range(0, len(y), step)]
    columns = [Column(name=name, type="numeric") for name in whole.column_names]
    return Table(columns, [Partition(len(piece), piece.select) for piece in pieces], "")


def uploaded(client: httpx.Client, x: np.ndarray, y: np.ndarray) -> dict[str, str]:
    file = io.BytesIO()
    pq.write_table(_columns(x, y), file)
    response = client.post("/datasets?wait=300", files={"file": file.getvalue()}, timeout=300)
    return {"dataset": response.raise_for_status().json()["id"]}


def trained(client: httpx.Client, name: str, **request: object) -> None:
    body = {"target": "y", "validation": None, **request}
    client.post(f"/models/{name}/train?wait=300", json=body, timeout=300).raise_for_status()
