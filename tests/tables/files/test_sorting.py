import tempfile
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

from app.tables.files import sorting


@pytest.mark.parametrize("limit", [None, 1, 70, 10**6])
def test_many_runs_merge_to_the_order_of_a_plain_sort_with_few_files_open(monkeypatch, limit):
    monkeypatch.setattr(sorting, "RUN_BYTES", 600)
    monkeypatch.setattr(sorting, "FAN_IN", 3)
    keys = np.random.default_rng(0).integers(0, 50, 1500).tolist()
    rows = [{"key": key, "at": at, "text": f"row {at}"} for at, key in enumerate(keys)]
    whole, files, most_open = pa.Table.from_pylist(rows), [], []

    @contextmanager
    def scratch():
        with tempfile.TemporaryFile() as file:
            files.append(file)
            most_open.append(sum(not each.closed for each in files))
            yield file

    chunks = (whole.slice(start, 17) for start in range(0, 1520, 17))
    result = pa.concat_tables(sorting.sort_tables(chunks, ["key", "at"], scratch, limit))
    assert result.to_pylist() == sorted(rows, key=lambda row: row["key"])[:limit]
    assert len(files) > 40
    assert max(most_open) < 12
