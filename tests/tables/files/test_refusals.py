import gzip
import io
import random
import zipfile

import pytest
from pydantic import ValidationError

from app.config.limits import Limits
from app.core.errors import TooLarge
from app.tables.files.options import ReadOptions
from tests.tables.files.reading import CLEAN, CLEAN_CSV, column_file, parquet, refusal, xlsx

AGES = [str(age) for age in range(20, 50)]
WORKBOOK = xlsx(data=[["a", "b"], *[[1, 2]] * 500])


def zipped(name, content):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive:
        archive.writestr(name, content)
    return sink.getvalue()


CASES = {
    "no bytes": (b"", "empty_file"),
    "blank lines": ("\n ,\n", "empty_file"),
    "header only": ("a,b\n", "empty_file", "no rows"),
    "empty array": ("[]", "empty_file"),
    "empty workbook": (xlsx(data=[]), "empty_file"),
    "empty Parquet": (parquet({"a": []}), "empty_file"),
    "random bytes": (random.Random(0).randbytes(5000), "unsupported_file"),
    "web page": ("<!DOCTYPE html>\n<p>Sign in", "unsupported_file"),
    "zipped CSV": (zipped("a.csv", CLEAN_CSV), "unsupported_file", "zip"),
    "UTF-16": (CLEAN_CSV.encode("utf-16"), "unsupported_file", "`encoding`"),
    "cp1252": ("a,b\n1,x\n2,é\n".encode("cp1252"), "wrong_encoding", "Line 3", "`encoding`"),
    "cut gzip": (gzip.compress(CLEAN_CSV.encode())[:-9], "damaged_file", "gzip"),
    "cut Parquet": (parquet(CLEAN)[:-20], "damaged_file", "Parquet"),
    "cut xlsx": (WORKBOOK[:-200], "damaged_file", "xlsx"),
    "hollow xlsx": (zipped("xl/workbook.xml", "<a"), "damaged_file", "xlsx"),
    "cut JSON": ('[{"a": 1},\n{"a": 2}', "broken_line", "Line 2"),
    "cut JSON Lines": ('{"a": 1}\n\n{"a": ', "broken_line", "Line 3"),
    "cut quote": ('a,b\n1,x\n2,"y', "broken_line", "Line 3", "quote"),
    "unclosed quote": ('a,b\n1,"x\n2,y\n3,"z"\n', "broken_line", "Line 2", "quote"),
    "short line": ('a,b,c\n1,"x\ny",2\n\n3,4\n5,6,7\n', "broken_line", "Line 5", "2 cells"),
    "long line": ("a,b\n1,x\n2,y,z\n3,x\n", "broken_line", "Line 3", "`delimiter`"),
    "cell past the names": ("a,b,\n1,x,\n2,y,z,\n", "broken_line", "Line 3"),
    "arrays for records": ("[[1, 2]]", "broken_line", "no object"),
    "JSON under a comment": ('// a, b\n{"a": 1, "b": 2}\n', "broken_line", "Line 1"),
    "repeated key": ('{"a": 1}\n{"a": 1, "a": 2}', "broken_line", "Line 2", "'a'"),
    "half a surrogate": ('{"a": "\\ud800"}', "broken_line", "Line 1"),
    "repeated name": ("a,b,a \n1,2,3\n", "repeated_column", "1 and 3", "'a'"),
    "no header": ("5.1,3.5,a\n4.9,3.0,b\n", "ambiguous_header", "Line 1", "`header_row`"),
    "two delimiters": ("a,b;c\nd,e;f\n", "ambiguous_delimiter", "`delimiter`"),
    "two sheets": (xlsx(a=[["x"], [1]], b=[["x"], [2]]), "ambiguous_sheet", "'b'", "`sheet`"),
    "1,234": (column_file(["12", "1,234"]), "ambiguous_number", "line 3", "'x'", "`decimal`"),
    "1.234 among semicolons": (column_file(["1.234"], ";"), "ambiguous_number", "line 2"),
    "03/04/2025": (column_file(["03/04/2025"]), "ambiguous_date", "line 2", "`date_format`"),
    "both marks": (column_file(["1.5", "2.5", "3,5"]), "stray_value", "line 4", "`decimal`"),
    "both orders": (column_file(["13/01/2025", "01/13/2025"]), "stray_value", "line 3"),
    "no such day": (column_file(["2025-02-28"] * 9 + ["2025-02-30"]), "stray_value", "line 11"),
    "word": (column_file([*AGES, "old"]), "stray_value", "line 32", "'old'", "`missing_values`"),
    "word among flags": (column_file(["0", "1"] * 9 + ["oops"]), "stray_value", "line 20"),
    "infinity": (column_file([*AGES, "inf"]), "stray_value", "line 32", "finite"),
    "overflow": (column_file(["1.0e999"]), "stray_value", "line 2"),
    "Parquet infinity": (parquet({"x": [1.0, float("inf")]}), "stray_value", "row 2"),
    "two currencies": (column_file(["$1", "$2", "€3"]), "stray_value", "line 4"),
    "share among percentages": (column_file(["5%", "7%", "0.5"]), "stray_value", "line 4"),
    "xlsx word": (xlsx(a=[[], ["x"], [1], [2], [3], ["four"]]), "stray_value", "row 6"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_names_the_place_and_the_remedy(case):
    content, code, *phrases = CASES[case]
    error = refusal(content)
    assert error.code == code
    assert [phrase for phrase in phrases if phrase not in error.detail] == []


@pytest.mark.parametrize(
    ("content", "limit", "amount"),
    [
        (CLEAN_CSV, "max_upload_bytes", 100),
        (gzip.compress(b"a,b\n" * 100_000), "max_upload_bytes", 10_000),
        (WORKBOOK, "max_upload_bytes", 2 * len(WORKBOOK)),
        (parquet({"a": [0] * 100_000}), "max_upload_bytes", 10_000),
        (WORKBOOK, "job_memory_bytes", 10_000),
        (CLEAN_CSV, "max_columns", 5),
        (WORKBOOK, "max_columns", 1),
        (parquet(CLEAN), "max_columns", 5),
        ('{"a": 1}\n{"b": 1}', "max_columns", 1),
    ],
    ids=range(9),
)
def test_a_file_past_a_limit_is_refused_by_the_limits_name(content, limit, amount):
    error = refusal(content, limits=Limits(**{limit: amount}))
    assert isinstance(error, TooLarge)
    assert limit.upper() in error.detail


@pytest.mark.parametrize(
    ("content", "options", "code"),
    [
        (CLEAN_CSV, {"types": {"town": "text"}}, "missing_column"),
        (CLEAN_CSV, {"types": {"city": "numeric"}}, "stray_value"),
        (CLEAN_CSV, {"header_row": 99}, "invalid_option"),
        (WORKBOOK, {"sheet": "other"}, "invalid_option"),
    ],
    ids=range(4),
)
def test_an_option_that_does_not_fit_the_file_is_refused(content, options, code):
    assert refusal(content, **options).code == code


@pytest.mark.parametrize(
    "options",
    [{"delimiter": ";;"}, {"encoding": "hex"}, {"date_format": "DD/MM"}, {"date_format": "%Y%Y"}],
)
def test_a_senseless_option_is_refused_before_any_file_is_read(options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        ReadOptions(**options)
