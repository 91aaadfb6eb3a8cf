import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.pipeline.batch import UNSEEN
from app.pipeline.cells import (
    BLANKS,
    ClassMatcher,
    LabelMap,
    Levels,
    MissingMarkers,
    clean_category,
)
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


@pytest.mark.parametrize("cell", ["B", 7, "02", "2E0", 1, "12345678901234567891", "null"])
def test_a_cell_that_only_resembles_a_level_is_unseen(cell):
    assert LEVELS.code(cell) == UNSEEN


def level_of(cell, names, markers=("NA",)):
    levels = Levels({name: code for code, name in enumerate(names)}, MissingMarkers(markers))
    code = levels.code(cell)
    return None if math.isnan(code) else "unseen" if code == UNSEEN else names[code]


@pytest.mark.parametrize(
    ("names", "cell", "level"),
    [
        (["Private", "x"], " PRIVATE", "Private"),
        (["Liège", "x"], "LIE\u0300GE", "Liège"),
        (["Straße", "x"], "STRASSE", "Straße"),
        (["Maße", "Masse"], "MASSE", "Masse"),
        (["İzmir", "Iğdır"], "İZMİR", "İzmir"),
        (["İzmir", "Iğdır"], "IĞDIR", "Iğdır"),
        (["Βόλος", "x"], "ΒΌΛΟΣ", "Βόλος"),
        (["Aa", "aa"], "aa", "aa"),
        (["Aa", "aa"], "AA", "unseen"),
        (["Na", "K"], "na", "Na"),
        (["Na", "K"], "NA", None),
    ],
)
def test_a_cell_is_the_only_level_that_differs_from_it_in_case(names, cell, level):
    assert level_of(cell, names) == level


TRUE = [True, 1, 1.0, "1", "1.0", "true", "T", "t", "Yes", " YES", "y", "On"]
FALSE = [False, 0, -0.0, "0", "0.00", "FALSE", "f", "No", "N", "off"]


@pytest.mark.parametrize("flag", ["true false", "Yes No", "Y N", "t f", "ON OFF", "1 0", "1.0 0.0"])
def test_any_spelling_of_a_boolean_matches_a_flag(flag):
    names = flag.split()
    assert [{level_of(cell, names) for cell in cells} for cells in (TRUE, FALSE)] == [
        {names[0]},
        {names[1]},
    ]


@pytest.mark.parametrize("names", ["F M", "N T", "0 1 2", "yes no maybe", "1 2"])
def test_other_levels_are_no_flag(names):
    assert {level_of(cell, names.split()) for cell in (True, False, "on", "off")} == {"unseen"}


@pytest.mark.parametrize(
    ("names", "cell", "level"),
    [
        (["0.1", "0.2"], float(np.float32(0.1)), "0.1"),
        (["0.1", "0.2"], "0.100000001490116", "0.1"),
        (["0.1", "0.2"], "0.10000000000000001", "0.1"),
        (["0.10000000149011612", "2"], 0.1, "0.10000000149011612"),
        (["0.123456789", "2"], "0.12345679", "0.123456789"),
        (["0.1", "0.2"], 0.1000000001, "unseen"),
        (["0.1", "0.100000002"], float(np.float32(0.1)), "unseen"),
        (["16777217", "2"], 16777216.0, "unseen"),
        (["a", "b"], float(np.float32(-99.9)), None),
    ],
)
def test_a_number_matches_in_single_precision_too(names, cell, level):
    assert level_of(cell, names, ["-99.9"]) == level


def test_a_label_map_renames_other_spellings_of_its_keys_but_no_other_class():
    swapped = ClassMatcher(["no", "yes"], label_map={"yes": "no", "no": "yes"})
    assert swapped.match(["yes", "Yes", False]) == ["no", "no", "yes"]
    coded = ClassMatcher(["no", "yes"], label_map={"1": "no", "0": "yes"})
    assert coded.match([1, "yes"]) == ["no", "yes"]
    assert ClassMatcher(["A", "b"], label_map={"a": "b"}).match(["a", "A"]) == ["b", "A"]
    assert LabelMap({"a": "b"}).apply(["a", "A"]) == ["b", "A"]


def test_labels_that_spell_what_others_are_renamed_to_join_them():
    assert LabelMap({"no": 0, "yes": 1}).apply(["0", "1", "no", "yes"]) == [0, 1, 0, 1]
    assert LabelMap({"no": "0.0"}).apply(["0", "no", "2"]) == ["0.0", "0.0", "2"]
    assert LabelMap({"0.0": 1, "1.0": 0}).apply([0, 1]) == [1, 0]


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
