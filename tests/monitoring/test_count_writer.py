"""From the buffer to the database: every row is counted once, or is counted as dropped."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from sqlalchemy import select

from app.core.errors import Unavailable
from app.monitoring.count_store import DAY, HOUR, Slot, Totals, read_totals, sweep_counts
from app.monitoring.count_writer import CountWriter
from app.monitoring.counts import Counts
from app.monitoring.traffic import ServedBatch, TrafficBuffer
from app.pipeline.batch import Batch
from app.registry.artifact import Artifact
from app.registry.models import change_monitoring
from app.registry.monitoring import Monitoring
from app.registry.registry import Registry
from app.storage.schema import counts
from tests.learning import learn

X = np.random.default_rng(0).normal(size=(400, 3))
MIDNIGHT = 20_000 * DAY
PLENTY = 1 << 30


@pytest.fixture(scope="module")
def model():
    return learn("lda", X, X[:, 0] > 0)


@pytest.fixture
def registry(database, blobs, settings, model):
    """The model `m`, with the versions 1 and 2."""
    registry = Registry(database, blobs, settings)
    for _ in range(2):
        blob = registry.artifacts.put(Artifact(model.pipeline, model.report))
        with database.write() as connection:
            registry.versions.add(connection, "m", blob, model.report)
    return registry


@pytest.fixture
def served(model, registry):
    def request(rows, when=MIDNIGHT, version=1):
        pipeline, batch = model.pipeline, Batch(rows)
        binner, predictions = model.predictor.binner, pipeline.predict(batch)
        return ServedBatch("m", version, binner, when, batch, predictions)

    return request


def stored(database, version=1):
    with database.read() as connection:
        return dict(read_totals(connection, "m", version, 0, 2**40))


def total(database, version=1):
    return sum(stored(database, version).values(), Totals())


def take(writer, requests):
    buffer = TrafficBuffer(writer, PLENTY)
    for request in requests:
        buffer.add(request)
    buffer.drain()


class Failing:
    """A database whose writes fail, either before their commit or just after it."""

    def __init__(self, database, when):
        self.database, self.when = database, when

    @contextmanager
    def write(self):
        with self.database.write() as connection:
            yield connection
            self._fail_if("before")
        self._fail_if("after")

    def _fail_if(self, when):
        if self.when == when:
            raise Unavailable("database_unavailable", "The connection was lost.")


def test_writers_that_flush_at_once_add_up_to_the_training_counts(database, served, model):
    def serve(part):
        writer = CountWriter(database, PLENTY)
        for rows in np.split(part, 5):
            take(writer, [served(rows[:1]), served(rows[1:])])
            writer.flush()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, np.split(X, 4)))
    found = total(database).counts(Counts.empty(model.pipeline))
    assert found.bins.tolist() == model.pipeline.reference.counts.tolist()
    assert found.scores.sums.sum(axis=(0, 2)) == pytest.approx(model.probabilities(X).sum(axis=0))


def test_large_and_small_requests_are_counted_together(database, served, model):
    writer = CountWriter(database, PLENTY)
    take(writer, [served(X[:1]), served(np.tile(X, (9, 1))), served(np.asfortranarray(X[1:]))])
    writer.flush()
    found = total(database).counts(Counts.empty(model.pipeline))
    assert found.bins.tolist() == (10 * model.pipeline.reference.counts).tolist()
    probabilities = model.probabilities(X)
    of_chosen_class = np.bincount(probabilities.argmax(axis=1), probabilities.max(axis=1))
    assert found.scores.sums[1].sum(axis=1) == pytest.approx(10 * of_chosen_class)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_write_that_is_tried_again_counts_once(database, served, when):
    failing = Failing(database, when)
    writer = CountWriter(failing, PLENTY)
    for rows in (X[:1], X[:10], X[:100]):
        take(writer, [served(rows)])
        with pytest.raises(Unavailable):
            writer.flush()
    assert total(database).rows == (when == "after")
    failing.when = None
    writer.flush()
    assert total(database).rows == 111


def test_a_write_that_can_never_succeed_is_dropped_and_holds_up_no_other(database, served):
    writer = CountWriter(database, PLENTY)
    take(writer, [served(X[:3])])
    writer.flush()
    writer.add(Slot("m", 1, MIDNIGHT), Totals(5, np.zeros(2)))
    writer.flush()
    take(writer, [served(X[:4])])
    writer.flush()
    assert (total(database).rows, total(database).uncounted) == (7, 5)


def test_an_outage_holds_bounded_counts_and_reports_the_rest(database, served, model):
    failing = Failing(database, "before")
    writer = CountWriter(failing, 3 * Counts.empty(model.pipeline).flatten().nbytes)
    for hour in range(30):
        take(writer, [served(X[:10], MIDNIGHT + hour * HOUR)])
        with pytest.raises(Unavailable):
            writer.flush()
    failing.when = None
    writer.flush()
    assert (total(database).rows, total(database).uncounted) == (30, 270)
    take(writer, [served(X[:5], MIDNIGHT - hour * HOUR) for hour in range(3)])
    writer.flush()
    assert (total(database).rows, total(database).uncounted) == (45, 270)


def test_a_full_buffer_reports_what_it_drops_and_a_stop_stores_the_rest(database, served):
    buffer = TrafficBuffer(CountWriter(database, PLENTY), 100)
    buffer.add(served(X))
    buffer.add(served(X[:7]))
    with buffer.running():
        pass
    found = total(database)
    assert (found.rows, found.uncounted) == (400, 7)


def test_old_hours_become_days_and_then_expire(database, served, registry):
    writer = CountWriter(database, PLENTY)
    take(writer, [served(X[: hour + 1], MIDNIGHT + hour * HOUR) for hour in (0, 5, 23, 24, 30)])
    writer.flush()
    before = total(database)

    def after(days):
        sweep_counts(database, MIDNIGHT + days * DAY)
        slots = stored(database).items()
        return {(slot.start - MIDNIGHT, slot.seconds): totals.rows for slot, totals in slots}

    assert len(after(8.9)) == 5
    assert after(9) == {(0, DAY): 31, (DAY, HOUR): 25, (30 * HOUR, HOUR): 31}
    assert total(database).vector == pytest.approx(before.vector)
    take(writer, [served(X[:100], MIDNIGHT)])
    writer.flush()
    assert after(10) == after(90.9) == {(0, DAY): 131, (DAY, DAY): 56}
    assert after(91) == {(DAY, DAY): 56}
    with database.write() as connection:
        change_monitoring(connection, "m", Monitoring(retention_days=89))
    assert after(91) == {}


def test_counts_end_with_their_version_even_if_more_were_on_the_way(database, served, registry):
    writer = CountWriter(database, PLENTY)
    both = [served(X, time.time(), version) for version in (1, 2)]
    take(writer, both)
    writer.flush()
    take(writer, both)
    registry.versions.delete("m", 1)
    writer.flush()
    assert (total(database, 1).rows, total(database, 2).rows) == (0, 800)
    registry.models.delete("m")
    with database.read() as connection:
        assert connection.execute(select(counts)).all() == []
