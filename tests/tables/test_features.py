"""A batch is a view of its columns where they lie end to end, and otherwise a copy."""

import gc

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from app.pipeline.schema import Feature, Schema
from app.tables.features import FeatureColumns
from app.tables.files.partition_files import serialize
from app.tables.table import Column

STORED = {"a": [1.5, -9.0, 3.0], "b": [4.0, 5.0, 6.0], "c": [7.0, 8.0, 0.5], "n": [1, 2, 3]}
STORED["gap"] = [1.0, None, 2.0]


def read(names, **settings):
    content = serialize(pa.record_batch(STORED))
    table = pa.ipc.open_file(content[: -8 * len(STORED)]).read_all()
    schema = Schema(features=[Feature(name=name, type="numeric") for name in names], **settings)
    features = FeatureColumns.of_training(schema, [Column(name=n, type="numeric") for n in names])
    return features.batch({name: table[name] for name in names}).values


@pytest.mark.parametrize(
    ("names", "is_view"),
    [("a b c", True), ("b c", True), ("a c", False), ("b a", False), ("c n gap", False)],
)
def test_the_values_are_the_same_either_way_and_outlive_their_table(names, is_view):
    values = read(names.split())
    gc.collect()
    overwriting = [serialize(pa.record_batch(dict.fromkeys(STORED, [0.0] * 3))) for _ in range(9)]
    assert_array_equal(values.T, np.array([STORED[name] for name in names.split()], float))
    assert values.flags.writeable != is_view
    del overwriting


def test_a_number_that_marks_a_gap_is_still_masked():
    assert_array_equal(read(["a", "b"], missing_values=["-9"])[:, 0], [1.5, np.nan, 3])
