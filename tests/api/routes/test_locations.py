"""Registering a dataset from this machine's files."""

import os

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from tests.service import refusal, running
from tests.uploads import PENGUINS, created, upload


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Only `open` is listed. Each file outside it is a sound table, so a leak would be a 201."""
    root = tmp_path_factory.mktemp("locations")
    for folder in "open", "open-not", "closed":
        (root / folder).mkdir()
        (root / folder / "penguins.csv").write_bytes(PENGUINS.read_bytes())
    (root / "open/file-out.csv").symlink_to(root / "closed/penguins.csv")
    (root / "open/folder-out").symlink_to(root / "closed")
    (root / "open/holds-link").mkdir()
    (root / "open/holds-link/part.csv").symlink_to(root / "closed/penguins.csv")
    return root


@pytest.fixture(scope="module")
def reader(root):
    with running(root / "data", dataset_prefixes=f"s3://unused/x, file://{root}/open") as client:
        yield client


@pytest.fixture
def folder(root, name):
    (folder := root / "open" / name).mkdir()
    return folder


def register(client, location, **options):
    return client.post("/datasets?wait=120", json={"location": str(location), **options})


@pytest.mark.slow
def test_a_file_is_read_as_its_upload_is_however_it_is_named(reader, folder):
    (path := folder / "100% a.csv").symlink_to("../penguins.csv")
    answers = [
        upload(reader, "/datasets", PENGUINS.read_bytes()),
        register(reader, path),
        register(reader, path.as_uri()),
        reader.post("/datasets", data={"location": str(path)}),
        reader.post("/datasets", files={"location": (None, str(path))}),
    ]
    assert len({created(answer)["checksum"] for answer in answers}) == 1
    assert answers[1].json()["name"] == str(path)


def test_a_folder_is_one_table_in_the_order_of_its_names(reader, folder):
    for name in "b/inner", "_temporary":
        (folder / name).mkdir(parents=True)
    for name, n in {"c.parquet": 3, "a.parquet": 1, "b/inner/x": 2, "_temporary/y": 9}.items():
        pq.write_table(pa.table({"n": [n, n], "m": [0.5, 1.5]}), folder / name)
    for name, content in {"_SUCCESS": "ok", ".a.parquet.crc": "x", "d.parquet": ""}.items():
        (folder / name).write_text(content)
    same = "n,m\n" + "".join(f"{n},0.5\n{n},1.5\n" for n in (1, 2, 3))
    found, sent = created(register(reader, folder)), created(upload(reader, "/datasets", same))
    assert (found["rows"], found["checksum"]) == (6, sent["checksum"])


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_a_partitioned_folder_is_the_table_that_was_written(reader, folder, file_format):
    table = pa.table(
        {"n": [1, 2, 3], "region": ["New York", None, "a/b=c"], "year": [2023, 2024, 2025]}
    )
    ds.write_dataset(
        table,
        folder,
        format=file_format,
        partitioning=["year", "region"],
        partitioning_flavor="hive",
    )
    (folder / "latest").symlink_to("year=2025")
    same = "n,year,region\n1,2023,New York\n2,2024,\n3,2025,a/b=c\n"
    found, sent = created(register(reader, folder)), created(upload(reader, "/datasets", same))
    assert (found["columns"], found["checksum"]) == (sent["columns"], sent["checksum"])


def test_a_files_own_column_wins_over_its_folders(reader, folder):
    (folder / "Zone=7").mkdir()
    (folder / "Zone=7/part.csv").write_text("n,zone\n1,007\n")
    columns = created(register(reader, folder))["columns"]
    assert [(each["name"], each["levels"]) for each in columns[1:]] == [("zone", {"007": 1})]


def test_a_delta_tables_files_are_never_read_without_its_log(reader, folder):
    (folder / "table/_delta_log").mkdir(parents=True)
    (folder / "table/part.csv").write_text("n\n1\n")
    (folder / "link.csv").symlink_to("table/part.csv")
    assert refusal(register(reader, folder / "link.csv")) == (422, "unsupported_table")
    assert refusal(register(reader, folder / "table")) == (422, "invalid_location")


def test_read_options_apply_and_a_fault_names_its_file(reader, folder):
    (folder / "a.csv").write_text("n,m\n1,2\n3,-9\n")
    assert created(register(reader, folder, missing_values=["-9"]))["columns"][1]["missing"] == 1
    (folder / "b.csv").write_text("n,other\n1,2\n")
    assert refusal(response := register(reader, folder)) == (422, "different_columns")
    assert "b.csv" in response.text


def test_nothing_may_be_read_by_default(client, root):
    assert refusal(register(client, root / "open/penguins.csv")) == (403, "location_forbidden")


@pytest.mark.parametrize(
    "location",
    [
        "{}",
        "{}/closed/penguins.csv",
        "{}/closed/absent.csv",
        "{}/open-not/penguins.csv",
        "{}/open%2dnot/penguins.csv",
        "file://{}/open%2dnot/penguins.csv",
        "{}/open/file-out.csv",
        "{}/open/folder-out",
        "{}/open/folder-out/penguins.csv",
        "{}/open/folder-out/absent.csv",
        "{}/open/holds-link",
    ],
)
def test_what_lies_outside_the_prefixes_is_forbidden(reader, root, location):
    assert refusal(register(reader, location.format(root))) == (403, "location_forbidden")


@pytest.mark.parametrize(
    "location",
    [
        "{}/open/../closed/penguins.csv",
        "file://{}/open/%2e%2e/closed/penguins.csv",
        "file://{}/open/..%2fclosed/penguins.csv",
        "file://{}/open/%252e%252e/closed/penguins.csv",
        "file://{}/open/penguins.csv%00",
        "{}/open/penguins.csv\0",
        "{}/open/absent.csv",
        "{}/open/" + "x" * 300,
        "other://{}/open/penguins.csv",
        "file:/{}/open/penguins.csv",
        "open/penguins.csv",
        "",
    ],
)
def test_what_names_no_file_is_invalid(reader, root, location):
    assert refusal(register(reader, location.format(root))) == (422, "invalid_location")


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to(".")])
def test_a_folder_with_nothing_to_read_is_refused_without_hanging(reader, folder, make):
    make(folder / "odd")
    assert refusal(register(reader, folder)) == (422, "invalid_location")


def test_a_file_and_a_location_together_are_refused(reader, folder):
    response = upload(reader, "/datasets", PENGUINS.read_bytes(), location=str(folder))
    assert refusal(response) == (422, "invalid_request")


def test_a_loop_of_links_hides_no_way_out(reader, folder):
    (folder / "loop").symlink_to("loop")
    (folder / "part.csv").symlink_to("loop/../../file-out.csv")
    # Newer Pythons resolve the links after a loop, and so see where they lead.
    refusals = (422, "invalid_location"), (403, "location_forbidden")
    assert refusal(register(reader, folder / "part.csv")) in refusals


def test_a_file_reached_by_two_paths_is_read_once(reader, folder):
    (folder / "2025").mkdir()
    (folder / "2025/part.csv").write_bytes(PENGUINS.read_bytes())
    (folder / "latest").symlink_to("2025")
    assert created(register(reader, folder))["rows"] == 344
