"""An external merge sort: tables of any total size are sorted in bounded memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import count
from typing import IO, Any

import pyarrow as pa

RUN_BYTES = 16 << 20
FAN_IN = 16
"""How many runs are merged at once. One batch of each is in memory, which adds up to a run."""

Tables = Iterator[pa.Table]
Scratch = Callable[[], AbstractContextManager[IO[bytes]]]


def sort_tables(
    tables: Iterable[pa.Table], keys: Sequence[str], scratch: Scratch, limit: int | None = None
) -> Tables:
    """Read all of `tables`, and return their first `limit` rows in ascending order of `keys`.

    The keys must hold no null or NaN. Sorted runs wait in the files that `scratch` opens.
    """
    levels: dict[int, list[Tables]] = {}
    for table in _regroup(tables):
        run = iter([_sort(table, keys)])
        for level in count():
            levels.setdefault(level, []).append(_spill(first_rows(run, limit), scratch))
            if len(levels[level]) < FAN_IN:
                break
            run = _merge(levels.pop(level), keys)
    return first_rows(_merge([run for runs in levels.values() for run in runs], keys), limit)


def first_rows(tables: Tables, limit: int | None) -> Tables:
    for table in tables:
        if limit is not None and (limit := limit - len(table)) <= 0:
            yield table.slice(0, len(table) + limit)
            return
        yield table


def _regroup(tables: Iterable[pa.Table]) -> Tables:
    """Join small tables into ones of about `RUN_BYTES`."""
    group, size = [], 0
    for table in filter(len, tables):
        group.append(table)
        if (size := size + table.nbytes) >= RUN_BYTES:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)


def _sort(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    return table.sort_by([(key, "ascending") for key in keys])


def _spill(run: Tables, scratch: Scratch) -> Tables:
    """Write a run to a file now, and return an iterator that reads it back in small batches."""
    with ExitStack() as stack:
        file, writer = stack.enter_context(scratch()), None
        for table in run:
            writer = writer or pa.ipc.new_stream(file, table.schema)
            writer.write_table(table, max(1, len(table) * RUN_BYTES // FAN_IN // table.nbytes))
        assert writer is not None
        writer.close()
        return _read_back(file, stack.pop_all())


def _read_back(file: IO[bytes], closer: ExitStack) -> Tables:
    with closer:
        file.seek(0)
        for batch in filter(len, pa.ipc.open_stream(file)):
            yield pa.Table.from_batches([batch])


def _merge(runs: Sequence[Tables], keys: Sequence[str]) -> Tables:
    """No unread row precedes the least of the batches' last rows, so all up to it can go."""
    heads = {run: next(run) for run in runs}
    while heads:
        bound = min(_key(head, keys, len(head) - 1) for head in heads.values())
        ready = []
        for run, head in list(heads.items()):
            cut = bisect_right(range(len(head)), bound, key=partial(_key, head, keys))
            ready.append(head.slice(0, cut))
            if (rest := head.slice(cut) if cut < len(head) else next(run, None)) is None:
                del heads[run]
            else:
                heads[run] = rest
        yield _sort(pa.concat_tables(ready), keys)


def _key(table: pa.Table, keys: Sequence[str], row: int) -> tuple[Any, ...]:
    return tuple(table[key][row].as_py() for key in keys)
