import sys
from dataclasses import replace

import pytest

from app.compute.partitions import IN_PROCESS
from app.core.errors import Conflict
from app.settings import Settings
from app.tasks.runners import runner_for
from tests.learning import clouds, request_for, table_of

INLINE = table_of(request_for(*clouds(100, 4)), cuts=[50])
STORED = replace(INLINE, from_file=True)
BYTES = 100 * 5 * 8


@pytest.fixture(autouse=True)
def _without_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)


def placed(table, min_bytes, scheduler="tcp://127.0.0.1:0"):
    with runner_for(table, Settings(dask_scheduler=scheduler, dask_min_bytes=min_bytes)) as runner:
        return runner


def test_what_a_cluster_cannot_speed_up_stays_local():
    assert placed(STORED, BYTES + 1) is IN_PROCESS
    assert placed(INLINE, 0) is IN_PROCESS
    assert placed(replace(STORED, partitions=STORED.partitions[:1]), 0) is IN_PROCESS
    assert placed(STORED, 0, scheduler=None) is IN_PROCESS


def test_a_large_job_says_that_dask_is_not_installed():
    with pytest.raises(Conflict, match="Dask is not installed"):
        placed(STORED, BYTES)
