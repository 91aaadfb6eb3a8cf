"""Where a job's passes over a table run."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from app.errors import Conflict
from app.partitions import IN_PROCESS, Runner
from app.settings import Settings
from app.tables.table import Table


@contextmanager
def runner_for(table: Table, settings: Settings) -> Iterator[Runner]:
    """The cluster, for a large table in storage. Inline rows are in this process already."""
    large = table.from_file and 8 * table.rows * len(table.columns) >= settings.dask_min_bytes
    if settings.dask_scheduler is None or not large:
        yield IN_PROCESS
        return
    if find_spec("distributed") is None:
        raise Conflict(
            "cluster_mismatch",
            "CLASSIFYD_DASK_SCHEDULER is set, but Dask is not installed. "
            "Install classifyd with its extra `dask`, or unset the variable.",
        )
    from app.tasks.cluster import OnCluster
    from app.tasks.scheduler import connected

    with connected(settings.dask_scheduler, settings.dask_wait_seconds) as scheduler:
        yield OnCluster(scheduler)
