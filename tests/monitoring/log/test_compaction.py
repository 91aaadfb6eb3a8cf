"""The log's storage, with segments and index nodes so small that every step is taken."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock, patch

import numpy as np
import orjson
import pyarrow as pa
import pytest
from sqlalchemy import func, select, update

from app.config.limits import Limits
from app.core.errors import NotFound, Unavailable
from app.monitoring.count_writer import CountWriter
from app.monitoring.log import appending, compaction, index, lookup, segment_files, store
from app.monitoring.log.erasure import erase
from app.monitoring.log.ids import make_ids
from app.monitoring.log.outcomes import OutcomeJoin
from app.monitoring.log.record import RequestRecord
from app.monitoring.log.store import DAY, LogLayout, find_segments
from app.monitoring.log.table import LoggedRows
from app.monitoring.log.writer import LogWriter
from app.monitoring.outcome_totals import measure
from app.monitoring.traffic import ServedBatch
from app.pipeline.batch import Batch
from app.registry.artifact import Artifact
from app.registry.monitoring import Monitoring
from app.storage import schema
from app.storage.blobs import Damaged
from app.tables.inline import inline_table
from app.tables.request_data import LogSelection
from app.tasks.backend import Backend
from app.tasks.specs import CompareJob
from app.training.request import TrainingRequest
from app.training.train import train
from tests.service import LOANS


class Log:
    """One model's log. The row with the id `n` has the age `n`, unless another is given."""

    def __init__(self, backend, artifact):
        self.backend, self.store, self.pipeline = backend, backend.log, artifact.pipeline
        blob = backend.registry.artifacts.put(artifact)
        with backend.database.write() as connection:
            backend.registry.versions.add(connection, "m", blob, artifact.report)
        self.counter = CountWriter(backend.database, 1 << 20)
        self.writer = self.new_writer(1 << 24)

    @property
    def state(self):
        return self.backend.registry.models.state("m")

    def new_writer(self, max_bytes):
        return LogWriter(self.store, max_bytes, lambda _: self.state.monitoring, self.counter)

    def configure(self, **settings):
        self.backend.registry.models.change_monitoring("m", Monitoring(**settings))

    def served(self, ids, days_ago=0, age=None):
        batch = Batch(np.array([[n if age is None else age, 0] for n in ids], float))
        record = RequestRecord.of(orjson.dumps(list(ids)), None, batch.values, 0)
        moment, answers = time.time() - days_ago * DAY, self.pipeline.predict(batch)
        return ServedBatch("m", 1, self.pipeline, None, moment, batch, answers, False, record)

    def write(self, *served):
        self.writer.take(served)
        self.writer.flush()

    def label(self, ids, label):
        join = OutcomeJoin(self.store, self.state, LogLayout.of(self.pipeline), {})
        join.add(list(ids), [label] * len(ids))
        return join.receipt().matched

    def compact(self):
        compaction.compact(self.store, "m", seconds=600)
        compaction.tidy(self.store)

    def get(self, row_id):
        try:
            return lookup.get_prediction(self.store, self.state, str(row_id))
        except NotFound:
            return None

    def table(self):
        rows = LoggedRows(self.store, self.state, LogSelection(), labelled=False)
        return next(iter(rows.tables("y", {}, for_training=False).values()))

    def rows(self, table=None):
        parts = [partition.load(["age", "y"]) for partition in (table or self.table()).partitions]
        return sorted(tuple(row.values()) for row in pa.concat_tables(parts).to_pylist())

    def segments(self):
        with self.backend.database.read() as connection:
            return find_segments(connection, "m")

    def scalar(self, query):
        with self.backend.database.read() as connection:
            return connection.scalar(query)

    def support(self):
        (stats,) = measure(self.backend.database, "m", 1, [0, time.time() + DAY])
        return None if stats is None else stats.confusion.sum(axis=1).tolist()


@pytest.fixture(scope="module")
def artifact():
    request = TrainingRequest.model_validate(LOANS)
    table = inline_table(request.data, None, {}, Limits())
    return Artifact(*train(table, request, Limits(), lambda *_: None)[:2])


@pytest.fixture
def log(settings, artifact, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 20_000)
    monkeypatch.setattr(index, "NODE_ENTRIES", 100)
    with closing(Backend(settings)) as backend:
        yield Log(backend, artifact)


@pytest.mark.slow
def test_rows_and_outcomes_survive_merging_and_indexing(log):
    for start in range(0, 2_000, 50):
        log.write(log.served(range(start, start + 50)))
        assert log.label([start, start // 2], "Y") == 2
        if start % 250 == 200:
            log.compact()
    log.backend.blobs.sweep()
    labelled = {*range(0, 2_000, 50), *range(0, 1_000, 25)}
    assert log.rows() == [(n, "Y" if n in labelled else None) for n in range(2_000)]
    assert log.support() == [0, len(labelled)]
    assert len(log.segments()) < 20
    assert log.scalar(select(func.max(func.length(schema.log_index.c.prefix)))) == 2
    assert log.label(range(-5, 2_000), "N") == 2_000
    assert log.support() == [2_000, 0]
    assert [log.get(n).row["age"] for n in (0, 999, 1_999)] == [0, 999, 1_999]


def test_made_ids_share_index_entries_but_are_found_labelled_and_erased_one_by_one(log):
    ids = orjson.loads(make_ids(2_500))
    log.write(log.served(ids, age=1))
    log.compact()
    assert all(segment.number for segment in log.segments())
    entries = log.scalar(select(func.sum(schema.log_index.c.entries)))
    assert entries <= len(log.segments()) + 2
    assert log.label([ids[0], ids[1_001], ids[-1][:-3] + "500"], "Y") == 2
    erase(log.store, "m", ids[1_002])
    found = [log.get(each) for each in ids[1_000:1_004]]
    assert [row and (row.id, row.outcome) for row in found] == [
        (ids[1_000], None),
        (ids[1_001], "Y"),
        None,
        (ids[1_003], None),
    ]


def test_a_lookup_reads_one_indexed_segment_of_many(log, monkeypatch):
    log.write(log.served(range(3_000)))
    log.compact()
    read, real = set(), lookup.read_segment
    monkeypatch.setattr(lookup, "read_segment", lambda b, k, *a: read.add(k) or real(b, k, *a))
    assert (log.get(1_234).row["age"], log.get("absent")) == (1_234, None)
    assert (len(read), len(log.segments()) > 5) == (1, True)


def test_the_row_that_was_served_last_wins_whichever_was_stored_last(log):
    log.write(log.served([5], age=1))
    log.write(log.served(range(300), days_ago=1, age=2))
    log.compact()
    assert log.get(5).row["age"] == 1


def test_retention_hides_rows_at_once_and_then_deletes_them(log):
    log.write(log.served(range(300), days_ago=9))
    log.write(log.served([300, 301], days_ago=8), log.served([302]))
    log.label(range(303), "Y")
    log.compact()
    log.configure(retention_days=7)
    assert (log.get(0), log.get(301), log.rows()) == (None, None, [(302, "Y")])
    log.compact()
    log.backend.blobs.sweep()
    assert ([segment.rows for segment in log.segments()], log.support()) == ([1], [0, 1])
    assert log.scalar(select(func.count()).select_from(schema.blobs)) == 2  # With the artifact.


def test_the_byte_cap_deletes_the_oldest_rows(log, monkeypatch):
    monkeypatch.setattr(index, "NODE_ENTRIES", 10_000)
    log.configure(max_bytes=60_000)
    for start in range(0, 3_000, 300):
        log.write(log.served(range(start, start + 300)))
    log.compact()
    log.backend.blobs.sweep()
    kept = [age for age, _ in log.rows()]
    assert kept == list(range(3_000 - len(kept), 3_000))
    artifacts = select(schema.versions.c.artifact)
    size = select(func.sum(schema.blobs.c.size)).where(schema.blobs.c.key.not_in(artifacts))
    assert 30_000 < log.scalar(size) <= 60_000


@pytest.mark.slow
def test_lowering_the_cap_shrinks_the_index_too(log):
    log.write(log.served(range(3_000)))
    log.compact()
    log.configure(max_bytes=50_000)
    with log.backend.database.write() as connection:
        connection.execute(update(schema.blobs).values(changed_at=time.time() - 3600))
    log.compact()
    rows = len(log.rows())
    assert 0 < rows <= log.scalar(select(func.sum(schema.log_index.c.entries))) <= 2 * rows < 3_000
    assert log.label(range(3_000), "Y") == rows


def test_erasure_reaches_a_row_that_another_replica_has_yet_to_store(log):
    log.writer.take([log.served([1, 2])])
    assert erase(log.store, "m", "1").erased == 0
    log.writer.flush()
    assert (log.get(1), log.rows()) == (None, [(2, None)])
    log.compact()
    assert [segment.rows for segment in log.segments()] == [1]
    log.write(log.served([1]))
    assert log.get(1) is not None


def test_what_happens_during_a_merge_is_not_lost(log, monkeypatch):
    for n in range(4):
        log.write(log.served([n]))
    put = compaction.put_segment

    def interrupted(*arguments):
        monkeypatch.setattr(compaction, "put_segment", put)
        log.label([0], "Y")
        return put(*arguments)

    monkeypatch.setattr(compaction, "put_segment", interrupted)
    stale = log.segments()
    log.compact()
    with pytest.raises(store.Superseded):
        compaction.rewrite(log.store, stale)
    assert (len(log.segments()), log.rows()) == (1, [(0, "Y"), (1, None), (2, None), (3, None)])
    assert not log.scalar(select(func.count()).where(schema.blobs.c.state == "pending"))


def test_replicas_that_all_compact_at_once_lose_and_double_nothing(log, monkeypatch):
    monkeypatch.setattr(compaction, "_take_lease", lambda *_: True)
    monkeypatch.setattr(index, "NODE_ENTRIES", 400)

    def replica(first):
        writer = log.new_writer(1 << 20)
        for start in range(first, first + 300, 50):
            writer.take([log.served(range(start, start + 50))])
            writer.flush()
            assert log.label(range(start, start + 50), "N") == 50
            erase(log.store, "m", str(start))
            log.compact()

    with ThreadPoolExecutor() as pool:
        list(pool.map(replica, (0, 300, 600)))
    assert log.rows() == [(n, "N") for n in range(900) if n % 50]
    assert (log.support(), log.label(range(900), "N")) == ([882, 0], 882)


def test_a_commit_whose_answer_was_lost_is_not_doubled(log):
    append = appending.append

    def lose_the_answer(store, connection, *arguments):
        append(store, connection, *arguments)
        connection.commit()
        raise Unavailable("database_unavailable", "The connection broke.")

    with patch.object(appending, "append", lose_the_answer), pytest.raises(Unavailable):
        log.write(log.served([1]))
    log.write(log.served([2]))
    assert log.rows() == [(1, None), (2, None)]


def test_stored_rows_are_listed_although_the_bucket_then_fails(log, monkeypatch):
    put, writer = segment_files.put_segment, log.new_writer(10_000)

    def fail_next_time(*arguments):
        outage = Unavailable("storage_unavailable", "The bucket is down.")
        monkeypatch.setattr(segment_files, "put_segment", Mock(side_effect=outage))
        return put(*arguments)

    monkeypatch.setattr(segment_files, "put_segment", fail_next_time)
    writer.take([log.served([n]) for n in range(3)])
    with pytest.raises(Unavailable):
        writer.flush()
    assert log.rows() == [(0, None), (1, None)]
    monkeypatch.setattr(segment_files, "put_segment", put)
    writer.flush()
    assert log.rows() == [(0, None), (1, None), (2, None)]


def test_an_erasure_finds_its_row_among_files_that_are_listed_together(log):
    writer = log.new_writer(10_000)
    writer.take([log.served([n]) for n in range(3)])
    erase(log.store, "m", "2")
    writer.take([log.served([2], age=9)])
    erase(log.store, "m", "0")
    writer.flush()
    assert (len(log.segments()), log.rows()) == (2, [(1, None), (9, None)])


@pytest.mark.parametrize(
    ("module", "step", "fault"),
    [
        (segment_files, "split", ValueError()),
        (appending, "append", Damaged("artifact_damaged", "")),
    ],
)
def test_rows_that_cannot_be_logged_are_counted_and_hold_up_no_others(log, module, step, fault):
    with patch.object(module, step, side_effect=fault):
        log.write(log.served([1, 2]))
    log.write(log.served([3]))
    log.counter.flush()
    assert (log.rows(), log.scalar(select(func.sum(schema.counts.c.unlogged)))) == ([(3, None)], 2)


def test_while_files_cannot_be_listed_the_buffer_fills_and_the_rest_is_counted(log, monkeypatch):
    monkeypatch.setattr("app.monitoring.log.writer.FLUSH_SECONDS", 0)
    writer, outage = log.new_writer(10_000), Unavailable("database_unavailable", "It is down.")
    with patch.object(appending, "append", side_effect=outage):
        for n in range(20):
            writer.take([log.served([n])])
            with pytest.raises(Unavailable):
                writer.flush()
    writer.flush()
    log.counter.flush()
    assert len(log.rows()) == 20 - log.scalar(select(func.sum(schema.counts.c.unlogged))) < 10


def test_rows_past_the_buffers_bound_are_dropped_and_counted(log):
    writer = log.new_writer(10_000)
    writer.take([log.served([n]) for n in range(10)])
    writer.flush()
    log.counter.flush()
    assert 0 < len(log.rows()) == 10 - log.scalar(select(func.sum(schema.counts.c.unlogged))) < 10


def test_a_running_job_keeps_the_files_of_its_table(log):
    for n in range(4):
        log.write(log.served([n]))
    log.backend.queue.submit(CompareJob(model="m"))
    log.backend.leases.claim()
    table = log.table()
    log.compact()
    log.backend.blobs.sweep()
    assert (len(log.segments()), len(log.rows(table))) == (1, 4)
    with log.backend.database.write() as connection:
        connection.execute(update(schema.jobs).values(state="cancelled"))
    log.compact()
    log.backend.blobs.sweep()
    assert log.scalar(select(func.count()).select_from(schema.blobs)) == 2
