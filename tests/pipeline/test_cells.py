import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.pipeline.batch import UNSEEN
from app.pipeline.cells import BLANKS, Levels, MissingMarkers, clean_category
from app.tables.files.inference.parsers import CategoryParser, parse_columns

NAMES = ["a", " a", "2", "2.50", "007", "NA", "True", "12345678901234567890"]
LEVELS = Levels({name: code for code, name in enumerate(NAMES)}, MissingMarkers(["NA", "?", "-9"]))


@pytest.mark.parametrize(
    ("level", "cells"),
    [
        ("a", ["a", "a ", "\u00a0a", "\u2003a\u200e"]),
        (" a", [" a"]),
        ("2", [2, 2.0, "2", "2.0", " +2", "2.000000000000000000e+00", "\uff12"]),
        ("2.50", [2.5, "2.5"]),
        ("NA", ["NA", " NA"]),
        ("True", [True, "true", "TRUE"]),
        ("12345678901234567890", [12345678901234567890]),
    ],
)
def test_a_cell_finds_its_level(level, cells):
    assert {LEVELS.code(cell) for cell in cells} == {NAMES.index(level)}


@pytest.mark.parametrize("cell", [None, "", " ", "?", " ? ", -9, "-9.0"])
def test_blanks_and_markers_are_missing(cell):
    assert math.isnan(LEVELS.code(cell))


@pytest.mark.parametrize("cell", ["A", 7, "02", "2E0", 1, "12345678901234567891", "null"])
def test_a_cell_that_only_resembles_a_level_is_unseen(cell):
    assert LEVELS.code(cell) == UNSEEN


@pytest.mark.parametrize(
    ("marker", "numbers"),
    [
        ("-999,0", [-999]),
        ("9,999", []),
        ("-99.9", [-99.90000152587890625, -99.9]),
        ("999999999", [999999999]),
        ("1e300", [1e300]),
    ],
)
def test_a_marker_stands_for_its_number_in_double_and_single_precision(marker, numbers):
    assert MissingMarkers([marker]).numbers == numbers


PIECES = st.sampled_from([*BLANKS, "a", "e\u0300", "è", "TRUE", "false", "1.0", "\x1f", "\uff11"])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(PIECES, max_size=3).map("".join), min_size=1, max_size=4))
def test_a_files_column_is_cleaned_as_single_cells_are(texts):
    [column], _ = parse_columns([pa.array(texts)], [CategoryParser()], [], [])
    assert column.to_pylist() == [clean_category(text) or None for text in texts]
