"""Row fingerprints: bounded, exact below their cutoff, and not fooled by coarse features."""

from functools import reduce
from operator import add

import numpy as np
import pytest

from app.config.limits import Limits
from app.evaluation import fingerprints
from app.evaluation.fingerprints import Fingerprints, hash_rows
from app.pipeline.batch import Batch
from app.pipeline.schema import Feature, Schema
from app.training.train import train
from tests.learning import clouds, request_for, table_of

SCHEMA = Schema(features=[Feature(name="x", type="numeric")])


def hashes(values):
    return hash_rows(SCHEMA, Batch(np.asarray(values, float)))


def remember(values, y=0):
    return Fingerprints.of(hashes(values), y)


def coarse_table(rng, rows, levels=6):
    values = rng.integers(0, levels, (rows, 3))
    return values, (values[:, 0] + rng.normal(0, 2, rows) > levels / 2).astype(int)


def test_equal_numbers_hash_alike_and_their_positions_matter():
    spellings = hashes([[0.1, 0.0, np.nan], [np.float32(0.1), -0.0, -np.nan]])
    assert spellings[0] == spellings[1]
    grid = np.indices((40, 40, 40)).reshape(3, -1).T
    assert len(np.unique(hashes(grid))) == len(grid)


def test_the_hash_is_part_of_the_stored_format():
    """Stored versions would stop recognising their rows if this changed."""
    assert hashes([[1.5, -2, np.nan]]).tolist() == [24139360205564]


def test_a_large_table_is_bounded_and_exact_on_a_known_share(monkeypatch):
    monkeypatch.setattr(fingerprints, "CAPACITY", 1_000)
    trained, fresh = np.random.default_rng(0).normal(size=(2, 20_000, 2))
    known = reduce(add, map(remember, np.array_split(trained, 7)))
    assert np.array_equal(known.keys, remember(trained[::-1]).keys)
    assert len(known.keys) == 1_000
    assert np.array_equal(known.contains(hashes(trained)), known.covers(hashes(trained)))
    assert not known.contains(hashes(fresh)).any()
    assert known.covers(hashes(fresh)).mean() == pytest.approx(1 / 20, rel=0.2)


def test_only_coarse_features_repeat_by_chance():
    rng = np.random.default_rng(0)
    tables = {
        "few categories": (rng.integers(0, 4, (1_000, 4)), True),
        "rare flags": (rng.random((1_000, 30)) < 0.02, True),
        "categories that go together": (rng.integers(0, 12, (1_000, 1)).repeat(8, axis=1), True),
        "one rounded measurement": (rng.normal(size=(1_000, 1)).round(4), True),
        "measurements": (rng.normal(size=(1_000, 3)), False),
        "many categories": (rng.integers(0, 4, (1_000, 12)), False),
        "copied measurements": (rng.normal(size=(300, 3)).repeat(3, axis=0), False),
        "copied small integers": (rng.integers(0, 5, (300, 8)).repeat(3, axis=0), False),
    }
    for name, (values, expected) in tables.items():
        assert remember(values).repeat_by_chance(Batch(1.0 * values), len(values)) == expected, name


def test_training_rows_are_told_from_rows_that_are_equal_by_chance():
    rng = np.random.default_rng(0)
    values, y = coarse_table(rng, 1_000)
    known = remember(values, y)
    assert not any(known.overlap(remember(*coarse_table(rng, 500))) for _ in range(100))
    half = rng.permutation(1_000)[:500]
    assert known.overlap(remember(values[half], y[half]))

    values, y = coarse_table(rng, 1_000, levels=2)
    assert remember(values, y).overlap(remember(values[::-1], y[::-1]))
    assert not remember(values, y).overlap(remember(*coarse_table(rng, 1_000, levels=2)))


def test_a_large_new_table_is_not_taken_for_a_small_training_table():
    rng = np.random.default_rng(0)
    for small, cells in (40, 12), (300, 100), (1_000, 250):
        for _ in range(30):
            known, new = (Fingerprints.of(rng.integers(0, cells, n)) for n in (small, 100 * small))
            assert not known.overlap(new)


def test_a_constant_column_does_not_hide_the_training_rows():
    """Training reads the column before it finds it constant, and scoring never reads it."""
    x, y = clouds(40, 2)
    request = request_for(np.column_stack([x, np.full(40, 2.5)]), y, algorithm="lda")
    pipeline, _, record, *_ = train(table_of(request), request, Limits(), lambda *_: None)
    scored = hash_rows(pipeline.schema, pipeline.schema.batch([*x.T, [None] * 40]))
    assert record.fitted_on.rows.contains(scored).all()
