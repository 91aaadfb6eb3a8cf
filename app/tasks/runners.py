"""Choosing whether a job's passes over a table run locally or on Dask."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from app.compute.partitions import IN_PROCESS, Runner
from app.core.errors import Conflict
from app.settings import Settings
from app.tables.table import Table


@contextmanager
def runner_for(table: Table, settings: Settings) -> Iterator[Runner]:
    if settings.dask_scheduler is None or not _is_worth_spreading(table, settings):
        yield IN_PROCESS
        return
    if find_spec("distributed") is None:
        raise Conflict(
            "cluster_mismatch",
            "CLASSIFYD_DASK_SCHEDULER is set, but Dask is not installed. "
            "Run `pip install '.[dask]'` in classifyd's repository, or unset the variable.",
        )
    from app.tasks.cluster import DaskRunner, connect

    with connect(settings.dask_scheduler, settings.dask_wait_seconds) as scheduler:
        yield DaskRunner(scheduler)


def _is_worth_spreading(table: Table, settings: Settings) -> bool:
    """Inline rows are in this process already, and one partition cannot be shared out."""
    large = 8 * table.rows * len(table.columns) >= settings.dask_min_bytes
    return (
        large and (table.from_file or table.sources.log is not None) and len(table.partitions) > 1
    )
