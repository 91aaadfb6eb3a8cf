"""Which segments may hold an id: a trie of sorted files, so that a lookup reads only a few.

An entry is 64 bits: the id's 32-bit hash, then its segment's number. A node's name is a prefix of
the hash in hexadecimal, and its file holds some of the entries that start so. New entries go to the
root if they fit, and a node passes those that do not fit to its 16 children. A lookup reads the
nodes along one path, of which there is one more for every 16 times the rows.

Entries of deleted segments are dropped whenever their node is written again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from app.compute.arrays import Ints
from app.monitoring.log.ids import MADE_ID_LENGTH, STEM_LENGTH, STEM_PREFIX
from app.monitoring.log.segment_files import read_file, read_segment
from app.monitoring.log.store import LogStore, Segment, Superseded
from app.storage.blobs import Blob
from app.storage.database import Now
from app.storage.schema import blobs, log_index, log_segments
from app.tables.files.partition_files import serialize

Entries = NDArray[np.uint64]

NODE_ENTRIES = 1 << 19
PRUNE_SECONDS = 600
"""A node is left alone for this long after it was written."""
HASH_DIGITS = 8
DIGITS = "0123456789abcdef"
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_NUMBER_BITS = 32
_NUMBER_MASK = (1 << _NUMBER_BITS) - 1
_NO_ENTRIES = np.empty(0, np.uint64)


class Snapshot(NamedTuple):
    nodes: Mapping[str, str]
    """Each node's blob key, by its prefix."""
    numbers: Sequence[int]
    """Of the segments that exist."""


def hash_ids(ids: pa.Array) -> Entries:
    """The least entry that each id can have. Indexes are stored, so this must never change.

    An id with the length and the prefix that `make_ids` gives is hashed by its stem alone.
    """
    lengths, hashes = pc.binary_length(ids).to_numpy(), np.empty(len(ids), np.uint64)
    if len(ids) and lengths.min() == lengths.max():
        return _hash_same_length(ids, int(lengths[0]))
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        rows = np.flatnonzero(lengths == length)
        hashes[rows] = _hash_same_length(ids.take(rows), length)
    return hashes


def _hash_same_length(ids: pa.Array, length: int) -> Entries:
    """Ids of one length are hashed together, eight bytes at a time, with no call for each id."""
    _, offsets, content = ids.buffers()
    first, size = np.frombuffer(offsets, np.int32)[ids.offset], len(ids) * length
    padded = np.append(np.frombuffer(content, np.uint8, size, first), np.zeros(8, np.uint8))
    if length == MADE_ID_LENGTH:
        # The prefix is an id's first four bytes, and what follows the stem is its last four.
        chunks = padded[:size].view("<u4").reshape(len(ids), -1)
        is_made = chunks[:, 0] == int.from_bytes(STEM_PREFIX, "little")
        chunks[:, STEM_LENGTH // 4][is_made] = 0
    mixed = np.full(len(ids), length, np.uint64)
    for start in range(0, length, 8):
        word = np.ndarray(len(ids), "<u8", padded, start, [length])
        mixed ^= word if length - start >= 8 else word & np.uint64(256 ** (length - start) - 1)
        for _ in range(2):
            mixed *= _MULTIPLIER
            mixed ^= mixed >> np.uint64(32)
    return mixed & ~np.uint64(_NUMBER_MASK)


def nodes_for(connection: Connection, model: str, hashes: Entries) -> dict[str, str]:
    """At least the nodes that are on the paths of these hashes."""
    first_digits = ["", *(DIGITS[digit] for digit in np.unique(hashes >> 60))]
    return _nodes(connection, model, func.substr(log_index.c.prefix, 1, 1).in_(first_digits))


def search(store: LogStore, nodes: Mapping[str, str], hashes: Entries) -> dict[int, Ints]:
    """By segment number, the positions in `hashes` of the ids that the segment may hold."""
    order = np.argsort(hashes)
    ordered, found = hashes[order], defaultdict(list)
    for prefix, key in nodes.items():
        if not len(wanted := order[_span(ordered, prefix)]):
            continue
        entries = _read(store, key)
        starts = entries.searchsorted(hashes[wanted])
        counts = entries.searchsorted(hashes[wanted] | _NUMBER_MASK, "right") - starts
        hits = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
        numbers, positions = entries[hits] & _NUMBER_MASK, np.repeat(wanted, counts)
        by_number = np.argsort(numbers)
        distinct, firsts = np.unique(numbers[by_number], return_index=True)
        groups = np.split(positions[by_number], firsts[1:])
        for number, group in zip(distinct.tolist(), groups, strict=False):
            found[number].append(group)
    return {number: np.concatenate(groups) for number, groups in found.items()}


def index_segments(store: LogStore, segments: Sequence[Segment]) -> None:
    """Give open segments their numbers, and add their ids to the root, or many to its children."""
    model = segments[0].model
    before = _snapshot(store, model)
    numbered = dict(enumerate(segments, max(before.numbers, default=0) + 1))
    added = []
    for number, segment in numbered.items():
        layout = store.layout(model, segment.version)
        ids = read_segment(store.bucket, segment.blob, layout, ["id"])["id"].chunk(0)
        added.append(_without_repeats(hash_ids(ids)) | np.uint64(number))
    entries = _without_repeats(np.sort(np.concatenate(added)))
    shares = {"": entries} if len(entries) <= NODE_ENTRIES else _among_children("", entries)
    written = _merge(store, before, shares)
    with _replacing_nodes(store, model, before, written) as connection:
        is_open = (log_segments.c.blob == bindparam("open")) & log_segments.c.number.is_(None)
        numbers = [{"open": s.blob, "number": number} for number, s in numbered.items()]
        if connection.execute(update(log_segments).where(is_open), numbers).rowcount < len(numbers):
            raise Superseded


def find_full_node(connection: Connection, model: str) -> str | None:
    """The deepest one, so that no node takes in entries while it is too large."""
    depth = func.length(log_index.c.prefix)
    full = (log_index.c.entries > NODE_ENTRIES) & (depth < HASH_DIGITS)
    query = select(log_index.c.prefix).where(log_index.c.model == model, full)
    return connection.scalars(query.order_by(depth.desc()).limit(1)).first()


def spill(store: LogStore, model: str, prefix: str) -> None:
    """Pass a node's entries to its children."""
    before = _snapshot(store, model)
    entries = _live_entries(store, before, prefix)
    written = _merge(store, before, _among_children(prefix, entries))
    with _replacing_nodes(store, model, before, written, emptied=[prefix]):
        pass


def find_stale_node(connection: Connection, model: str) -> str | None:
    """A node to prune, if most of the index is of deleted rows, as after the cap is lowered."""
    entries = connection.scalar(select(func.sum(log_index.c.entries)).filter_by(model=model))
    rows = connection.scalar(select(func.sum(log_segments.c.rows)).filter_by(model=model))
    if (entries or 0) <= 2 * (rows or 0):
        return None
    query = select(log_index.c.prefix).join(blobs).where(log_index.c.model == model)
    return connection.scalars(query.where(Now() - blobs.c.changed_at >= PRUNE_SECONDS)).first()


def prune(store: LogStore, model: str, prefix: str) -> None:
    before = _snapshot(store, model)
    has_live_entries = len(_live_entries(store, before, prefix)) > 0
    written = _merge(store, before, {prefix: _NO_ENTRIES} if has_live_entries else {})
    with _replacing_nodes(store, model, before, written, emptied=[prefix]):
        pass


class _Node(NamedTuple):
    blob: Blob
    entries: int


def _nodes(connection: Connection, model: str, *where: ColumnElement[bool]) -> dict[str, str]:
    query = select(log_index.c.prefix, log_index.c.blob).where(log_index.c.model == model, *where)
    return {row.prefix: row.blob for row in connection.execute(query)}


def _snapshot(store: LogStore, model: str) -> Snapshot:
    number = log_segments.c.number
    numbers = select(number).where(log_segments.c.model == model, number.is_not(None))
    with store.database.read() as connection:
        return Snapshot(_nodes(connection, model), connection.scalars(numbers).all())


def _span(ordered: Entries, prefix: str) -> slice:
    """Where the entries that start with `prefix` are."""
    low, high = (np.uint64(int(prefix.ljust(16, filler), 16)) for filler in "0f")
    return slice(ordered.searchsorted(low), ordered.searchsorted(high, "right"))


def _among_children(prefix: str, ordered: Entries) -> dict[str, Entries]:
    shares = {prefix + digit: ordered[_span(ordered, prefix + digit)] for digit in DIGITS}
    return {child: share for child, share in shares.items() if len(share)}


def _read(store: LogStore, key: str) -> Entries:
    return np.asarray(read_file(store.bucket, key, ["entry"], ["entry"])["entry"].chunk(0))


def _live_entries(store: LogStore, snapshot: Snapshot, prefix: str) -> Entries:
    if prefix not in snapshot.nodes:
        return _NO_ENTRIES
    entries = _read(store, snapshot.nodes[prefix])
    # `isin` is much slower. Any number past the table reads its last place, which is false.
    exists = np.zeros(max(snapshot.numbers, default=0) + 2, bool)
    exists[list(snapshot.numbers)] = True
    is_live = exists.take(entries.view("<u4")[::2], mode="clip")
    return entries if is_live.all() else entries.compress(is_live)


def _without_repeats(entries: Entries) -> Entries:
    """Drop each entry that equals the one before it."""
    is_new = np.append(True, entries[1:] != entries[:-1])
    return entries if is_new.all() else entries.compress(is_new)


def _merge(store: LogStore, snapshot: Snapshot, added: Mapping[str, Entries]) -> dict[str, _Node]:
    """Write new files for nodes, of their live entries and the sorted ones that are `added`."""
    counts = []

    def content(prefix: str) -> memoryview:
        entries = np.concatenate([_live_entries(store, snapshot, prefix), added[prefix]])
        entries.sort(kind="stable")  # It merges sorted runs in one pass.
        counts.append(len(entries))
        return memoryview(serialize(pa.record_batch([entries], names=["entry"])))

    files = store.blobs.put_log_files(map(content, added), len(added))
    return dict(zip(added, map(_Node, files, counts), strict=True))


@contextmanager
def _replacing_nodes(
    store: LogStore,
    model: str,
    before: Snapshot,
    written: Mapping[str, _Node],
    emptied: Sequence[str] = (),
) -> Iterator[Connection]:
    """Any change to the index since `before` voids this one, so no number is given twice."""
    files = [node.blob for node in written.values()]
    replaced = before.nodes.keys() & {*written, *emptied}
    with store.changing(model, files) as connection:
        if _nodes(connection, model) != before.nodes:
            raise Superseded
        connection.execute(
            delete(log_index).filter_by(model=model).where(log_index.c.prefix.in_(replaced))
        )
        store.blobs.discard(connection, [before.nodes[prefix] for prefix in replaced])
        store.blobs.keep(connection, *files)
        if rows := [
            {"prefix": p, "blob": n.blob.key, "entries": n.entries} for p, n in written.items()
        ]:
            connection.execute(insert(log_index).values(model=model), rows)
        yield connection
