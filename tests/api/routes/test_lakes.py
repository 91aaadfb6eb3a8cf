"""Delta tables, globs, and folders whose files gain a column: on disk, and with services in S3."""

import io
import json
import struct
import sys
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from app.config.locations import Location
from app.core.errors import Invalid
from app.storage.delta import read_delta
from tests.backends import open_store
from tests.conftest import WITH_SERVICES
from tests.service import refusal, running
from tests.uploads import created, records, upload
from tests.warehouses import PANEL, month


@pytest.fixture(scope="module", params=["folder", "s3"] if WITH_SERVICES else ["folder"])
def root(request, tmp_path_factory):
    if request.param == "s3":
        return request.getfixturevalue("s3").new_storage()
    return str(tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def service(root, tmp_path_factory):
    prefixes = f"{root}/open,{root}/[ab]"
    with running(tmp_path_factory.mktemp("service"), dataset_prefixes=prefixes) as client:
        yield client


@pytest.fixture
def put(root, name):
    store = open_store(root if root.startswith("s3:") else f"file://{root}")

    def put(path, content):
        store.put(f"open/{name}/{path}", content.encode() if isinstance(content, str) else content)

    put.store = store
    return put


@pytest.fixture
def read(service, root, name):
    return lambda path: service.post("/datasets", json={"location": f"{root}/open/{name}/{path}"})


@pytest.fixture
def table(tmp_path):
    """Rows 1 and 2 were replaced, 4 was deleted, and the column `new` came with row 6."""
    path, by_zone = tmp_path / "table", {"partition_by": ["zone"]}
    write_deltalake(path, pa.table({"n": [1, 2], "zone": ["a", "b"]}), **by_zone)
    rows = pa.table({"n": [3, 4, 5], "zone": ["007", "007", "x: y"]})
    write_deltalake(path, rows, mode="overwrite", **by_zone)
    DeltaTable(path).delete("n = 4")
    rows = pa.table({"n": [6], "zone": ["007"], "new": [0.5]})
    write_deltalake(path, rows, mode="append", schema_mode="merge", **by_zone)
    return path


def copy(table, put):
    for file in filter(lambda path: path.is_file(), table.rglob("*")):
        put(f"a table/{file.relative_to(table)}", file.read_bytes())


def profile(response):
    return {column["name"]: column for column in created(response)["columns"]}


def test_a_delta_table_is_read_at_its_current_version(table, put, read):
    copy(table, put)
    found = profile(read("a table"))
    assert (found["n"]["minimum"], found["n"]["maximum"], found["new"]["missing"]) == (3, 6, 2)
    assert found["zone"]["levels"] == {"007": 2, "x: y": 1}
    for part in "", "a table/zone=007", "a t*", "a table/*/*.parquet":
        assert refusal(response := read(part)) == (422, "unsupported_table")
        assert "Give that folder itself" in response.text


def test_a_delta_table_leaves_out_its_deleted_rows_and_maps_its_columns(put, read):
    """Written by hand from the Delta protocol, as Databricks writes tables by default."""
    field = pa.field("col-1", pa.int64(), metadata={"PARQUET:field_id": "1"})
    pq.write_table(pa.table([range(10)], pa.schema([field])), file := io.BytesIO())
    put("t/0.parquet", file.getvalue())
    # One 64-bit Roaring bitmap, with one array container that holds the rows 0, 1 and 9.
    bitmap = struct.pack("<IQI IIHHI 3H", 1681511377, 1, 0, 12346, 1, 0, 2, 16, 0, 1, 9)
    stored = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    put("t/deletion_vector_00000000-0000-0000-0000-000000000000.bin", stored)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "cardinality": 3}
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    column = {"name": "my n", "type": "long", "nullable": True, "metadata": mapping}
    features = ["deletionVectors", "columnMapping"]
    actions = {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7}
        | {"readerFeatures": features, "writerFeatures": features},
        "metaData": {
            "id": "t",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": [column]}),
            "partitionColumns": [],
            "configuration": {"delta.columnMapping.mode": "name"},
        },
        "add": {
            "path": "0.parquet",
            "partitionValues": {},
            "size": len(file.getvalue()),
            "modificationTime": 1,
            "dataChange": True,
            "stats": '{"numRecords": 10}',
            "deletionVector": vector | {"sizeInBytes": len(bitmap)},
        },
    }
    put(f"t/_delta_log/{0:020d}.json", "\n".join(json.dumps(dict([x])) for x in actions.items()))
    found = profile(response := read("t"))["my n"]
    assert (response.json()["rows"], found["minimum"], found["maximum"]) == (7, 2, 8)


def test_a_delta_table_whose_log_names_a_file_elsewhere_is_refused(table, put, read, tmp_path):
    pq.write_table(pa.table({"n": [9]}), outside := tmp_path / "outside.parquet")
    add = {"path": outside.as_uri(), "partitionValues": {"zone": "a"}, "dataChange": True}
    add |= {"size": outside.stat().st_size, "modificationTime": 1}
    (table / f"_delta_log/{4:020d}.json").write_text(json.dumps({"add": add}))
    copy(table, put)
    assert refusal(read("a table")) == (403, "location_forbidden")


def test_without_the_extra_a_delta_table_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(Invalid, match=r"classifyd\[delta\]"):
        next(read_delta(Location.parse("/table"), None))


def test_a_column_that_newer_files_have_is_missing_in_the_older_rows(put, read):
    put("1.csv", "a,b\n1,x\n2,y\n")
    pq.write_table(pa.table({"new": [0.5], "b": ["x"], "a": [3]}), file := io.BytesIO())
    put("2.parquet", file.getvalue())
    found = profile(response := read(""))
    assert [(x, each["missing"]) for x, each in found.items()] == [("a", 0), ("b", 0), ("new", 2)]
    assert (found["new"]["type"], found["a"]["maximum"]) == ("numeric", 3)
    assert [each["code"] for each in response.json()["warnings"]] == ["added_columns"]


@pytest.mark.parametrize("other", ["a,b,renamed", "a", "a,b,c,d,e,f"])
def test_files_that_differ_otherwise_are_refused(put, read, other):
    put("1.csv", "a,b,c\n1,2,3\n")
    put("2.csv", f"{other}\n{','.join('4' for _ in other.split(','))}\n")
    assert refusal(read("")) == (422, "different_columns")


@pytest.mark.parametrize(
    ("glob", "rows"),
    [("*.csv", 1 + 16), ("**/*.csv", 31), ("m=2025-0[12]", 6), ("m=*/?.csv", 14), ("x[1].csv", 16)],
)
def test_a_glob_takes_the_files_that_it_matches(put, read, glob, rows):
    paths = ["x1.csv", "m=2025-01/a.csv", "m=2025-02/a.csv", "m=2025-03/a.csv", "x[1].csv"]
    for at, path in enumerate(paths):
        own = "" if "=" in path else ",2025-04"
        put(path, f"n{',m' * bool(own)}\n" + f"{at}{own}\n" * 2**at)
    put("notes.txt", "no table")
    found = created(read(glob))
    assert (found["rows"], len(found["columns"])) == (rows, 2)
    assert refusal(read("*.parquet")) == (422, "invalid_location")


def test_a_glob_reaches_nothing_outside_the_prefixes(service, root, put):
    put.store.put("a/1.csv", b"n\n1\n")
    for location, status in (f"{root}/*/1.csv", 403), (f"{root}/[ab]/1.csv", 422):
        assert refusal(service.post("/datasets", json={"location": location}))[0] == status


def test_a_location_is_trained_on_and_scored_as_one_file(service, root, name, put):
    put("1.csv", month(1).to_csv(index=False))
    put("2.parquet", month(2).assign(extra=1).to_parquet())
    data = {"data": {"location": f"{root}/open/{name}"}}
    assert created(service.post(f"/models/{name}/train", json=PANEL | data))["rows"] == 600
    path = f"/models/{name}/predict/file"
    apart = [records(upload(service, path, month(n).to_csv(index=False))) for n in (1, 2)]
    assert records(service.post(path, json=data)) == apart[0] + apart[1]
