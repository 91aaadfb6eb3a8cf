import json
import subprocess
import sys

import pytest

from app.config.limits import Limits
from app.tables.files import partition_files, passes
from app.tables.files.convert import convert
from app.tables.files.formats import delimited, json_records
from app.tables.files.options import ReadOptions
from app.tables.files.profile import Profile
from tests.learning import data_file
from tests.tables.files.reading import CLEAN_CSV, column_file, holding, parquet, read, refusal


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (delimited, json_records):
        monkeypatch.setattr(module, "block_bytes", lambda n_columns: 200)
    monkeypatch.setattr(json_records, "MB", 50)
    monkeypatch.setattr(partition_files, "PARTITION_BYTES", 1700)


def test_the_profile_describes_each_column_and_the_file():
    profile = read("Title\n" + CLEAN_CSV.replace(",", ";")).profile
    city, _, count, _, seen, _ = profile.columns
    assert (city.missing, city.levels) == (1, {"Köln": 2, "New York": 1, "Oslo": 1})
    assert (count.type, count.minimum, count.maximum) == ("numeric", -12, 41)
    assert (seen.type, seen.minimum, seen.maximum) == ("date", "2025-01-31", "2025-12-01")
    assert (profile.rows, profile.layout.delimiter, profile.layout.header_row) == (5, ";", 2)
    assert Profile.model_validate_json(profile.model_dump_json()) == profile


def test_many_levels_are_not_listed():
    assert read(column_file(f"id{n}" for n in range(101))).profile.columns[0].levels is None


@pytest.mark.parametrize(("old", "new"), [("41", "42"), ("Oslo", "Rome"), ("city", "town")])
def test_the_checksum_follows_the_content(old, new):
    assert read(CLEAN_CSV.replace(old, new)).profile.checksum != read(CLEAN_CSV).profile.checksum


@pytest.mark.usefixtures("small_blocks")
def test_a_late_cell_types_the_whole_column_in_every_partition():
    numbers = [*range(249), 1.6]
    records = [{"x": number, "y": "a"} for number in numbers]
    readings = [read(column_file(numbers)), read(json.dumps(records))]
    for reading in readings:
        assert reading.values["x"] == numbers
        assert reading.profile.partition_rows == [100, 100, 50]  # 17 bytes a row
    assert readings[0].profile.checksum == readings[1].profile.checksum


@pytest.mark.usefixtures("small_blocks")
def test_lines_are_counted_across_blocks_and_quoted_line_breaks():
    content = "x,y\n" + '1,"a\n\nb"\n' * 100 + "2,c\n" * 200
    assert read(content).values["y"] == ["a\n\nb"] * 100 + ["c"] * 200
    assert refusal(content + "3\n").detail.startswith("Line 502 ")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("held", [0, 5_000, 10**9])
def test_the_second_pass_has_every_row_however_many_blocks_the_first_kept(held, monkeypatch):
    monkeypatch.setattr(passes, "MAX_HELD_BYTES", held)
    reading = read(column_file(range(500)), column_file([*range(500, 999), 0.5]))
    assert reading.values["x"] == [*range(999), 0.5]


def test_files_with_the_same_columns_are_one_table():
    reading = read("x,y\n1,a\n", parquet({"y": ["b"], "x": [2.5]}))
    assert reading.values == {"x": [1, 2.5], "y": ["a", "b"]}


def test_json_files_may_each_omit_a_key():
    reading = read('{"x": 1}', '{"y": "b", "x": 2}', '{"x": 3}', types={"y": "text"})
    assert reading.values == {"x": [1, 2, 3], "y": [None, "b", None]}
    assert refusal('{"x": 1}', '{"y": 2}').code == "different_columns"


@pytest.mark.usefixtures("small_blocks")
def test_empty_rows_change_neither_the_partitions_nor_the_checksum():
    clean = column_file(["NA", *range(249)])
    spaced = read(clean.replace("\n", "\n\n")).profile
    assert (spaced.partition_rows, spaced.checksum) == (
        [100, 100, 50],
        read(clean).profile.checksum,
    )


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("n_rows", range(300, 350, 7))
def test_a_footer_may_span_blocks(n_rows):
    notes = "Total\t\n\nSource: the ledger\n" + "and a further line of notes\n" * 12
    assert read(column_file(range(n_rows)) + notes).values["x"] == list(range(n_rows))


@pytest.mark.usefixtures("small_blocks")
def test_a_single_column_keeps_its_empty_rows_across_blocks():
    cells = [1, *[None] * 500, *range(300), None, 2]
    content = "x\n" + "".join("\n" if cell is None else f"{cell}\n" for cell in cells)
    assert read(content).values == {"x": cells}


def test_a_fault_among_several_files_names_its_file():
    assert "'part1' has 'y', 'z'" in refusal("x,y\n1,a\n", "x,z\n1,a\n").detail
    assert "Line 3 of 'part1'" in refusal("x,y\n1,a\n", "x,y\n1,a\n2\n").detail


def test_progress_covers_both_passes():
    shares = []
    with holding(CLEAN_CSV) as file:
        convert({"file": file}, ReadOptions(), Limits(), [].append, shares.append)
    assert shares == [0.5, 1]


def test_options_and_profiles_do_not_load_arrow():
    code = "import sys, app.tables.files.profile; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "rows", "name", "kind", "missing"),
    [
        ("telco_churn.csv", 7043, "TotalCharges", "numeric", 11),
        ("house_votes.csv", 435, "V16", "categorical", 104),
        ("bank_semicolon.csv", 4521, "month", "categorical", 0),
        ("german_credit.csv", 1000, "savings_status", "categorical", 0),
        ("sdss.csv", 10000, "specobjid", "numeric", 0),
        ("golub_train.csv", 38, "AFFX-BioB-5_at", "numeric", 0),
        ("zip_test.csv.gz", 2007, "digit", "numeric", 0),
    ],
)
def test_real_files_read_as_they_are(file, rows, name, kind, missing):
    profile = read(data_file(file).read_bytes()).profile
    [column] = [column for column in profile.columns if column.name == name]
    assert (profile.rows, column.type, column.missing, profile.warnings) == (
        rows,
        kind,
        missing,
        [],
    )
