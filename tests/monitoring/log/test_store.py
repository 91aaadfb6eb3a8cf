"""The log's table, as several processes write to it, label it and trim it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from sqlalchemy import func, select, update

from app.config.limits import Limits
from app.core.errors import Conflict, NotFound, Unavailable
from app.monitoring.count_store import sum_totals
from app.monitoring.count_writer import CountWriter
from app.monitoring.current import check_selection
from app.monitoring.log import lookup, retention, writer
from app.monitoring.log.batches import delete_failed_batches
from app.monitoring.log.erasure import erase
from app.monitoring.log.outcomes import OutcomeJoin
from app.monitoring.log.store import DAY, LogLayout, now, to_datetime
from app.monitoring.log.table import LoggedRows
from app.monitoring.log.totals import measure
from app.monitoring.log.writer import AnsweredRequest, LogWriter
from app.pipeline.batch import Batch
from app.pipeline.rows import RawRows
from app.registry.artifact import Artifact
from app.registry.models import change_monitoring
from app.registry.monitoring import Monitoring
from app.storage import schema
from app.tables.inline import inline_table
from app.tables.request_data import LogSelection
from app.tables.table import LogSource
from app.tasks.backend import Backend
from app.tasks.context import TaskContext
from app.tasks.outcomes import join_outcomes
from app.tasks.score.task import score_table
from app.tasks.specs import OutcomesJob, ScoreJob
from app.training.request import TrainingRequest
from app.training.train import train
from tests.service import LOANS

OUTAGE = Unavailable("database_unavailable", "Down.")


class Log:
    """One model's log. The row with the id `n` has the age `n`, unless another is given."""

    def __init__(self, backend, artifact):
        self.backend, self.store, self.pipeline = backend, backend.log, artifact.pipeline
        blob = backend.registry.artifacts.put(artifact)
        with backend.database.write() as connection:
            backend.registry.versions.add(connection, "m", blob, artifact.report)
        self.configure(log=True)
        self.counter = CountWriter(backend.database, 1 << 20)
        self.writer = self.new_writer()

    @property
    def state(self):
        return self.backend.registry.models.state("m")

    def new_writer(self, max_bytes=1 << 24):
        return LogWriter(self.store, max_bytes, 5, self.counter)

    def configure(self, **settings):
        with self.backend.database.write() as connection:
            change_monitoring(connection, "m", Monitoring(**settings))

    def served(self, ids, days_ago=0, age=None):
        values = np.array([[n if age is None else age, 0] for n in ids], float)
        answers, moment = self.pipeline.predict(Batch(values)), now() - round(days_ago * DAY)
        return AnsweredRequest("m", "m", 1, self.pipeline, moment, ids, RawRows(values), answers)

    def write(self, *requests):
        for request in requests:
            self.writer.add(request)
        self.writer.flush()

    def label(self, ids, label, match="unique"):
        join = OutcomeJoin(self.store, self.state, LogLayout.of(self.pipeline), {}, match)
        join.check_labels([label])
        join.add(list(ids), [label] * len(ids))
        return join.receipt()

    def erase(self, row_id):
        return erase(self.store, self.backend.database, self.backend.queue, self.state, str(row_id))

    def trim(self):
        while retention.trim_logs(self.store, self.backend.database):
            pass

    def get(self, row_id):
        try:
            return lookup.get_prediction(self.store, self.state, str(row_id))
        except NotFound:
            return None

    def table(self):
        rows = LoggedRows(self.store, self.backend.blobs, self.state, LogSelection(), False)
        return next(iter(rows.tables("y", {}, for_training=False).values()), None)

    def rows(self, table=None):
        if (table := table or self.table()) is None:
            return []
        parts = [partition.load(["age", "y"]) for partition in table.partitions]
        return sorted(tuple(row.values()) for row in pa.concat_tables(parts).to_pylist())

    def scalar(self, query):
        with self.store.database.read() as connection:
            return connection.scalar(query)

    def support(self):
        (stats,) = measure(self.store, self.state, [0, 2**40])[1]
        return stats.labelled.confusion.sum(axis=1).tolist()

    def dropped(self):
        self.counter.flush()
        with self.backend.database.read() as connection:
            return sum_totals(connection, "m", 1, 0, 2**40).unlogged


@pytest.fixture(scope="module")
def artifact():
    request = TrainingRequest.model_validate(LOANS)
    table = inline_table(request.data, None, {}, Limits())
    return Artifact(*train(table, request, Limits(), lambda *_: None)[:2])


@pytest.fixture
def log(settings, artifact):
    with closing(Backend(settings)) as backend:
        yield Log(backend, artifact)


def test_an_outcome_waits_for_a_row_that_another_process_has_yet_to_store(log):
    held = log.served([1, 2])
    assert log.label([1, 3], "Y").unmatched == 2
    log.write(held, log.served([3]))
    assert log.rows() == [(1, "Y"), (2, None), (3, None)]
    assert log.support() == [0, 1]


def test_outcomes_leave_an_older_row_once_their_own_rows_are_stored(log):
    log.write(log.served([7], age=1))
    log.label([7], "N")
    held = []
    for age, label in (2, "Y"), (3, "N"), (4, "Y"):
        held.append(log.served([7], age=age))
        log.label([7], label, match="latest")
    for position in 1, 2, 0:
        log.write(held[position])
    assert log.rows() == [(1, "N"), (2, "Y"), (3, "N"), (4, "Y")]
    assert log.support() == [2, 2]


def test_a_label_is_taken_back_if_it_turns_out_to_fit_a_second_row(log):
    log.write(log.served([7], age=1))
    held = log.served([7], age=2)
    assert log.label([7], "Y").matched == 1
    log.write(held)
    assert log.rows() == [(1, None), (2, None)]


def test_of_two_rows_with_one_id_and_time_the_later_counts_whichever_is_stored_first(log):
    first, second, third = (log.served([7], age=age) for age in (1, 2, 3))
    for request in first, second, third:
        request.times = [0]
    log.write(first)
    log.label([7], "Y")
    log.write(third, second)
    assert (log.rows(), log.support()) == ([(3, "Y")], [0, 1])


def test_a_selection_is_incomplete_if_its_last_weeks_are(log):
    whole = LogSource(since=None, until=None, version=None, rows=0)
    log.write(
        log.served(range(1_000, 5_000), days_ago=80), log.served(range(-100, 100), days_ago=1)
    )
    log.label(range(1_000, 5_000), "Y")
    assert check_selection(log.store, log.state, whole) is None
    log.label(range(60, 100), "Y")
    assert check_selection(log.store, log.state, whole).code == "outcomes_incomplete"
    earlier = whole.model_copy(update={"until": to_datetime(now() - 9 * DAY)})
    assert check_selection(log.store, log.state, earlier) is None


def test_the_row_that_was_served_last_wins_whichever_was_stored_last(log):
    log.write(log.served([1], days_ago=1, age=20))
    log.write(log.served([1], days_ago=2, age=30))
    assert log.get(1).row["age"] == 20


def test_retention_hides_rows_at_once_and_then_deletes_them(log):
    log.write(log.served(range(10), days_ago=3), log.served(range(10, 15), days_ago=1))
    log.label(range(15), "Y")
    log.configure(retention_days=2)
    assert (log.get(0), len(log.rows()), log.label([0], "N").matched) == (None, 5, 0)
    log.trim()
    assert log.scalar(select(func.count()).select_from(schema.predictions)) == 5
    assert log.support() == [0, 5]


def test_the_byte_cap_deletes_the_oldest_rows_and_bounds_the_file(log, settings, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 3_000)
    log.write(*(log.served(range(start, start + 1_000)) for start in range(0, 12_000, 1_000)))
    log.configure(max_bytes=1 << 20)
    log.trim()
    ages = [age for age, _ in log.rows()]
    assert 2_000 < len(ages) < 5_000
    assert ages == list(range(12_000 - len(ages), 12_000))
    for row_id in range(11_980, 12_000):
        log.erase(row_id)
    assert sum(path.stat().st_size for path in settings.data_dir.glob("*-log.db*")) < 1.2 * 2**20


def test_erasure_reaches_a_row_that_another_process_has_yet_to_store(log):
    held = log.served([1, 2])
    assert log.erase(1).erased == 0
    log.write(held)
    assert log.rows() == [(2, None)]
    log.write(log.served([1]))
    assert log.get(1) is not None


def test_processes_that_all_write_label_and_erase_at_once_keep_the_totals_true(log):
    def work(start):
        own = log.new_writer()
        for first in range(start, start + 100, 20):
            own.add(log.served(range(first, first + 20)))
            log.label(range(first, first + 10), "Y")
            own.flush()
            log.label(range(first + 5, first + 15), "N")
            log.erase(first)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 400, 100)))
    label = dict(enumerate(["Y"] * 5 + ["N"] * 10 + [None] * 5))
    assert log.rows() == [(n, label[n % 20]) for n in range(400) if n % 20]
    assert log.support() == [200, 80]


def test_a_commit_whose_answer_was_lost_is_not_doubled(log, monkeypatch):
    changing = log.store.changing

    @contextmanager
    def losing_the_answer(name):
        with changing(name) as connection:
            yield connection
        raise OUTAGE

    with monkeypatch.context() as patch:
        patch.setattr(log.store, "changing", losing_the_answer)
        with pytest.raises(Unavailable):
            log.write(log.served([1, 2]))
    log.write(log.served([3]))
    assert log.rows() == [(1, None), (2, None), (3, None)]


def test_rows_that_cannot_be_logged_are_counted_and_hold_up_no_others(log, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writer, "add_rows", Mock(side_effect=ValueError))
        log.write(log.served([1, 2]))
    log.write(log.served([3]))
    assert (log.rows(), log.dropped()) == ([(3, None)], 2)


def serve(log, own, requests):
    async def each_in_turn():
        for start in range(0, 100 * requests, 100):
            await own.wait_for_room(is_small=False)
            own.add(log.served(range(start, start + 100)))

    asyncio.run(each_in_turn())


def test_while_the_database_is_healthy_requests_wait_for_room(log):
    small = log.new_writer(50_000)
    with small.running():
        serve(log, small, 10)
        assert len(log.rows()) >= 900
    assert (len(log.rows()), log.dropped()) == (1_000, 0)


def test_in_an_outage_nothing_waits_and_the_rows_past_the_buffer_are_counted(log, monkeypatch):
    small = log.new_writer(50_000)
    with small.running(), monkeypatch.context() as patch:
        patch.setattr(log.store, "changing", Mock(side_effect=OUTAGE))
        serve(log, small, 10)
    assert 0 < len(log.rows()) == 1_000 - log.dropped() < 500


def test_a_table_keeps_its_rows_while_the_log_changes(log):
    log.write(log.served([1, 2]))
    table = log.table()
    log.label([2], "Y")
    log.erase(1)
    assert (log.rows(table), log.rows()) == ([(1, None), (2, None)], [(2, "Y")])


def run_job(log, task, spec, content, on_stage):
    backend = log.backend
    with backend.blobs.scratch() as file:
        file.write(content)
        job = backend.queue.submit(spec, file)
    lease = backend.leases.claim()
    context = TaskContext(backend, lease, lambda _, stage: on_stage(stage, job.id))
    return lease, task(spec, context)


SCORING = ScoreJob(model="m", version=1, selector=None, form={"id_column": "age"})
JOBS = {
    "outcomes": (join_outcomes, OutcomesJob(model="m", form={"target": "y"}), b"id,y\n1,Y\n"),
    "score": (score_table, SCORING, b"age,loan\n2,0\n"),
}


@pytest.mark.parametrize("kind", JOBS)
def test_a_cancelled_job_writes_nothing(log, kind):
    def cancel_at_the_end(stage, job):
        if stage in ("reading", "saving"):
            log.backend.queue.cancel(job)

    log.write(log.served([1]))
    with pytest.raises(Conflict, match="was cancelled"):
        run_job(log, *JOBS[kind], cancel_at_the_end)
    assert log.rows() == [(1, None)]


@pytest.mark.parametrize("kind", JOBS)
def test_a_job_that_has_begun_to_write_cannot_be_cancelled(log, kind):
    log.write(log.served([1]))
    lease, _ = run_job(log, *JOBS[kind], Mock())
    with pytest.raises(Conflict, match="already writing"):
        log.backend.queue.cancel(lease.job_id)
    assert log.rows() == {"outcomes": [(1, "Y")], "score": [(1, None), (2, None)]}[kind]


def test_a_scoring_job_that_starts_again_or_fails_takes_back_its_rows(log):
    leases = log.backend.leases
    leases.requeue(run_job(log, *JOBS["score"], Mock())[0], charge=True)
    score_table(SCORING, TaskContext(log.backend, lease := leases.claim(), Mock()))
    assert log.rows() == [(2, None)]
    leases.fail(lease, OUTAGE)
    delete_failed_batches(log.store, log.backend.database)
    assert log.rows() == []


def test_notes_are_forgotten_once_they_are_old(log):
    log.write(log.served([1]))
    log.label([1], "Y")
    log.erase(2)
    times = [schema.log_erasures.c.erased_at, schema.kept_outcomes.c.served_before]
    for column in [*times, schema.log_writes.c.written_at]:
        retention.delete_old_notes(log.store)
        assert log.scalar(select(func.count(column))) == 1
        with log.store.database.write() as connection:
            connection.execute(update(column.table).values({column: 0}))
        retention.delete_old_notes(log.store)
        assert log.scalar(select(func.count(column))) == 0


def test_a_log_that_is_newer_than_its_registry_is_refused(log):
    retention.check_log_matches(log.store, log.backend.database)
    log.store.store_layout("m", 2, LogLayout.of(log.pipeline))
    with pytest.raises(Conflict, match="version 2 of 'm'"):
        retention.check_log_matches(log.store, log.backend.database)
