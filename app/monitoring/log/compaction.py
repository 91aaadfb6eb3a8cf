"""Keeping a log small and quick to search: retention, the byte cap, merging and indexing.

Each step writes its files and then commits once, so a kill leaves the log as it was. A lease spares
replicas from doing the same work; if two still do, the second to commit finds itself superseded.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, func, select

from app.monitoring.log import index
from app.monitoring.log.outcomes import set_codes
from app.monitoring.log.segment_files import put_segment, read_segment
from app.monitoring.log.store import (
    DAY,
    ERASED,
    LogStore,
    Segment,
    Superseded,
    find_segments,
    reread,
    retention_start,
    segment_bytes,
)
from app.registry.models import read_state
from app.registry.monitoring import Monitoring
from app.storage.blobs import Damaged
from app.storage.database import Now, insert_if_absent
from app.storage.schema import log_erasures, log_index, log_leases, log_retired, log_segments

Step = Callable[[], None]

LEASE_SECONDS = 15
TURN_SECONDS = 3
MIN_MERGED = 4
MAX_MERGED = 200
MAX_INDEXED_ROWS = 1 << 21
PURGED_AT_ONCE = 4
DROPPED_AT_ONCE = 50
ERASURE_NOTE_SECONDS = 7 * DAY
"""Far longer than a row can be expected to wait in a buffer, or in a scoring job."""


def compact(store: LogStore, model: str, seconds: float = TURN_SECONDS) -> bool:
    """Work on a model's log for about `seconds`. Returns whether there is more to do at once."""
    if (step := _next_step(store, model)) is None or not _take_lease(store, model):
        return False
    deadline = time.monotonic() + seconds
    try:
        while step is not None and time.monotonic() < deadline:
            with suppress(Superseded):
                step()
            step = _next_step(store, model)
    finally:
        with store.database.write() as connection:
            connection.execute(delete(log_leases).filter_by(model=model))
    return step is not None


def tidy(store: LogStore) -> None:
    """Delete what logs no longer need: retired files, old erasure notes, and unused indexes."""
    is_old = log_erasures.c.erased_at < time.time() - ERASURE_NOTE_SECONDS
    indexed = select(log_segments.c.model).where(log_segments.c.number.is_not(None))
    is_unused = log_index.c.model.not_in(indexed)
    untidy = select(log_retired.c.model).union(
        select(log_erasures.c.model).where(is_old), select(log_index.c.model).where(is_unused)
    )
    with store.database.read() as connection:
        models = connection.scalars(untidy).all()
    for model in models:
        with store.changing(model) as connection:
            store.release_retired(connection, model)
            connection.execute(delete(log_erasures).filter_by(model=model).where(is_old))
            nodes = delete(log_index).filter_by(model=model).where(is_unused)
            keys = connection.scalars(nodes.returning(log_index.c.blob)).all()
            store.blobs.discard(connection, keys)


def purge_erased(store: LogStore, model: str) -> None:
    """Write a few of the segments that have erased rows again, without them."""
    with store.database.read() as connection:
        segments = find_segments(connection, model, log_segments.c.erased > 0)
    for segment in segments[:PURGED_AT_ONCE]:
        rewrite(store, [segment])


def rewrite(store: LogStore, segments: Sequence[Segment]) -> None:
    """Replace segments of one version by a single one, without their erased rows."""
    first = segments[0]
    layout, file = store.layout(first.model, first.version), None
    kept = np.flatnonzero(np.concatenate([segment.codes() for segment in segments]) != ERASED)
    if len(kept):
        table = pa.concat_tables(read_segment(store.bucket, s.blob, layout) for s in segments)
        kept = kept[np.argsort(table["time"].to_numpy()[kept], kind="stable")]
        file = put_segment(store.blobs, pa.concat_batches(table.take(kept).to_batches()))
    with store.changing(first.model, [file.blob] if file else []) as connection:
        current = [reread(connection, segment) for segment in segments]
        if [segment.number for segment in current] != [segment.number for segment in segments]:
            raise Superseded
        store.retire(connection, current)
        if file is not None:
            codes = np.concatenate([segment.codes() for segment in current])[kept]
            store.add_segments(
                connection, first.model, first.version, [file], [codes], first.number
            )


def _take_lease(store: LogStore, model: str) -> bool:
    with store.database.write() as connection:
        connection.execute(delete(log_leases).where(log_leases.c.until < Now()))
        return insert_if_absent(connection, log_leases, model=model, until=Now() + LEASE_SECONDS)


def _next_step(store: LogStore, model: str) -> Step | None:
    columns = log_segments.c
    with store.database.read() as connection:
        monitoring = read_state(connection, model).monitoring
        if surplus := _surplus(connection, model, monitoring):
            return partial(_drop, store, surplus)
        if find_segments(connection, model, columns.erased > 0):
            return partial(purge_erased, store, model)
        # Without the allowance, the oldest segment would be written again at every turn.
        start = retention_start(monitoring)
        allowance = min(3600, monitoring.retention_days * DAY / 10)
        if partly_old := find_segments(connection, model, columns.oldest < start - allowance):
            return partial(_erase_older, store, partly_old[0], start)
        if (prefix := index.find_full_node(connection, model)) is not None:
            return partial(index.spill, store, model, prefix)
        if (prefix := index.find_stale_node(connection, model)) is not None:
            return partial(index.prune, store, model, prefix)
        open_segments = find_segments(connection, model, columns.number.is_(None))
    return _step_for_open(store, open_segments, segment_bytes(monitoring))


def _surplus(connection: Connection, model: str, monitoring: Monitoring) -> list[Segment]:
    """Some of the oldest segments, if they are past the retention period or the byte cap."""
    columns = log_segments.c
    from_newest = func.sum(columns.size).over(
        order_by=[columns.newest.desc(), columns.serial.desc()]
    )
    sizes = select(columns.blob, columns.newest, from_newest.label("total")).filter_by(model=model)
    each = sizes.subquery().c
    is_surplus = (each.total > monitoring.max_bytes) | (each.newest < retention_start(monitoring))
    oldest = select(each.blob).where(is_surplus).order_by(each.total.desc()).limit(DROPPED_AT_ONCE)
    return find_segments(connection, model, columns.blob.in_(oldest))


def _drop(store: LogStore, segments: Sequence[Segment]) -> None:
    """Rows with outcomes are erased first, which takes them out of the totals."""
    for segment in segments:
        if segment.labelled:
            with suppress(Damaged):  # A lost file must not hold up retention for ever.
                _erase_older(store, segment, np.inf)
    with store.changing(segments[0].model) as connection:
        current = [reread(connection, segment) for segment in segments]
        if any(
            now.labelled and not then.labelled for now, then in zip(current, segments, strict=True)
        ):
            raise Superseded
        store.retire(connection, current)


def _erase_older(store: LogStore, segment: Segment, start: float) -> None:
    layout = store.layout(segment.model, segment.version)
    times = read_segment(store.bucket, segment.blob, layout, ["time"])["time"].to_numpy()
    rows = np.flatnonzero(times < start)
    set_codes(store, segment, rows, np.full(len(rows), ERASED, np.int16))


def _step_for_open(store: LogStore, segments: Sequence[Segment], full_bytes: int) -> Step | None:
    """Small segments are merged. Large ones, and those of a version that is idle, are indexed."""
    ready = [segment for segment in segments if 2 * segment.size >= full_bytes]
    small = sorted(set(segments) - set(ready), key=lambda s: (s.version, s.rows, s.newest))
    for _, of_version in groupby(small, lambda segment: segment.version):
        group = list(of_version)
        is_idle = max(segment.newest for segment in group) < time.time() - DAY
        if merged := _worth_merging(group, full_bytes, is_idle):
            return partial(rewrite, store, sorted(merged, key=segments.index))
        ready += group if is_idle else []
    before = accumulate((segment.rows for segment in ready), initial=0)
    ready = [s for s, rows in zip(ready, before, strict=False) if rows < MAX_INDEXED_ROWS]
    return partial(index.index_segments, store, ready) if ready else None


def _worth_merging(
    ascending: Sequence[Segment], full_bytes: int, is_idle: bool
) -> Sequence[Segment]:
    """A merge must at least double its largest segment, so a row is copied only a few times."""
    sizes = accumulate(segment.size for segment in ascending[:MAX_MERGED])
    fitting = ascending[: sum(size <= full_bytes for size in sizes)]
    if is_idle or len(fitting) < len(ascending):
        return fitting if len(fitting) > 1 else []
    totals = list(accumulate(segment.rows for segment in fitting))
    count = max((n for n, s in enumerate(fitting, 1) if 2 * s.rows <= totals[n - 1]), default=0)
    return fitting[:count] if count >= MIN_MERGED else []
