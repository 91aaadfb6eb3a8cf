"""Cells as databases and people write them, which every export must read as the service does.

Each check takes `answers(model, rows, types)`, which runs one kind of export.
"""

from dataclasses import replace

import numpy as np
import pytest

from tests.exporting import assert_same_answers, model_with

WIDENED = float(np.float32(0.1))
LONG = "12345678901234567890"
FLAG_CELLS = ["yes", "Yes", " YES", "nO", "y", "N", "T", "f", "true", "FALSE", "on", "Off"]
FLAG_CELLS += ["1", "0", "1.000", "-0.0", "2", "maybe", "NA", None]

# By name: a feature's levels, and cells to score.
SPELLINGS = {
    "case": (
        ["Self employed", "a.b (c)", "Item"],
        ["SELF EMPLOYED", "self\u00a0EMPLOYED", "A.b (C)", "axb (c)", "iTEM", "Items", "Null"],
    ),
    "blanks": (
        ["a", "b c", "2"],
        ["\ta", "A\r\n", "\u00a0b c\u200e", "b  c", " 2.0 ", "\t", " NA "],
    ),
    "alphabets": (
        ["Liège", "Straße", "İzmir", "Iğdır", "Βόλος", "Санкт-Петербург", "東京"],
        [
            *["LIÈGE", "lIE\u0300ge", "Liege", "STRASSE", "straße", "İZMİR", "IĞDIR", "ΒΌΛΟΣ"],
            *["βόλος", "санкт-ПЕТЕРБУРГ", "Москва", " 東京\u3000"],
        ],
    ),
    "twins": (["Aa", "aa", "Na", "K"], ["Aa", " Aa", "aa ", "AA", "na", "NA", " NA", "k"]),
    "numbers": (
        ["2", "2.5", "0.1", "1e-07", "007", "1E5", "-3"],
        [
            *["2.000", "+2", "2.", "2.500000", "2e+00", ".1", repr(WIDENED), "0.0000001", "-3.0"],
            *["02", "2E0", "7", "1e5", "100000", "3", "2x", "-999.000", "NaN", "inf"],
        ],
    ),
    "padded": (["a", " a", " b", " NA"], ["a", " a", " a ", "b", "B ", " NA", "NA", " NA "]),
    "releases": (["1.1", "1.10", "2"], ["1.1", "1.10", " 1.10", "1.100"]),
    "long": ([LONG, "5"], [LONG, f" {LONG}", "12345678901234567891"]),
    **{flag: (flag.split(), FLAG_CELLS) for flag in ("no yes", "N Y", "false true", "0 1")},
    "no flag": (["no", "yes", "unknown"], FLAG_CELLS),
}
# By a column's type: a feature's levels, and the cells that the column holds.
TYPED = [
    ("DECIMAL(9, 3)", ["2", "2.5", "10", "0"], [2, 2.5, 10, 0, 1]),
    ("REAL", ["0.1", "0.7", "2", "0.123456789"], [0.1, 0.7, 2, 0.123456789, 0.3]),
    ("REAL", [repr(WIDENED), "2"], [0.1, 2]),
    ("DOUBLE PRECISION", ["0.1", "1e-07", "2", repr(1 / 3)], [WIDENED, 1e-7, 2, 1 / 3]),
    ("BOOLEAN", ["no", "yes"], [True, False, None]),
    ("BOOLEAN", ["0", "1"], [True, False]),
    ("INTEGER", ["f", "t"], [1, 0, 2]),
]
TIMES = [
    *["2024-03-01T00:01", "2024-03-01 00:01+00", "2024-03-01T01+01", "2024-03-01T00:00:02+00"],
    *["2024-03-01T05:31+0530", "2024-02-29T16:00:30-08", "2024-03-01 02:00:09 +02:00"],
    *["2024-03-01T00:00:01,5Z", "2024-03-01T00:00:01.123456789", "2024-03-01t00:02", "2024-03"],
    *["20240301", "20240301T000102Z", "20240229T2359-0001", " 2024-03-01\t", "NA", "", None],
]
NO_TIMES = ["03/04/2024", "2024-02-30", "2024-03-01 9:30", "2024-03-01 09:30 PM", "45366", "now"]


def with_markers(model, markers):
    return _with_schema(model, missing_values=markers)


def _with_schema(model, **changes):
    pipeline = model.pipeline
    document, arrays = pipeline.save()
    document["inputs"] |= changes
    restored = type(pipeline).restore(document, arrays)
    predictor = type(model.predictor)("m", 1, restored, model.predictor._limits)
    return replace(model, predictor=predictor)


def model_of_levels(levels):
    """With exactly these levels, as any release may have stored them."""
    model = model_with([f"level{k}" for k in range(len(levels))], types={"x": "categorical"})
    feature = model.pipeline.schema.features[0].model_dump() | {"categories": levels}
    return _with_schema(model, features=[feature], missing_values=["NA", "null", "-999"])


def check_spellings(answers, case):
    levels, cells = SPELLINGS[case]
    model, rows = model_of_levels(levels), [{"x": cell} for cell in cells]
    assert_same_answers(model, rows, answers(model, rows, None))


def check_typed_columns(answers):
    for kind, levels, cells in TYPED:
        model, rows = model_of_levels(levels), [{"x": cell} for cell in cells]
        assert_same_answers(model, rows, answers(model, rows, {"x": kind}))


def check_flags_of_numbers(answers):
    model = model_with([0, 1])
    for cells in [True, False, None], [1, 0], ["Yes", " f", "1", None]:
        rows = [{"x": cell} for cell in cells]
        assert_same_answers(model, rows, answers(model, rows, None))


def check_unreadable_levels(answers, message="cannot read the cell"):
    """The service reads these as a level. An export cannot, and must not take them for unseen."""
    for level, cell in ("12", "１２"), (LONG, f"{LONG}.000"):
        model = model_of_levels([level, "a"])
        assert not model.ask([{"x": cell}])["warnings"]
        with pytest.raises(Exception, match=message):
            answers(model, [{"x": cell}], None)


def check_times(answers):
    model = model_with([f"2024-03-01T00:0{minute}" for minute in range(4)], types={"x": "date"})
    rows = [{"x": cell} for cell in TIMES]
    assert_same_answers(model, rows, answers(model, rows, None))
    for cell in NO_TIMES:
        with pytest.raises(Exception, match=cell):
            answers(model, [{"x": cell}], None)
