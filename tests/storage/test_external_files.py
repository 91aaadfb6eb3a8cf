from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from pydantic import ValidationError

from app.config.locations import require_allowed
from app.core.errors import Conflict, Forbidden, Invalid, TooLarge
from app.settings import Settings
from app.storage.external_files import LocationFiles
from tests.backends import open_store
from tests.conftest import WITH_SERVICES

FILES = ["in/b", "in/a", "in/deep/c %41", "in/_SUCCESS", "in/.hidden/d", "inner/e", "out/f"]


@pytest.fixture(params=["folder", "s3"] if WITH_SERVICES else ["folder"])
def root(request, tmp_path):
    """Each file holds its own name."""
    url = request.getfixturevalue("s3").new_storage() if request.param == "s3" else str(tmp_path)
    for name in FILES:
        write(url, name, name)
    return url


def write(root, name, text):
    open_store(root if root.startswith("s3:") else f"file://{root}").put(name, text.encode())


@pytest.fixture
def open_location(root, tmp_path):
    def opened(path, **limits):
        settings = Settings(data_dir=tmp_path, dataset_prefixes=f"{root}/in", **limits)
        return closing(LocationFiles(f"{root}/{path}", settings))

    return opened


def content(file):
    file.seek(0)
    return file.read().decode()


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("in", ["in/a", "in/b", "in/deep/c %41"]),
        ("in/deep/", ["in/deep/c %41"]),
        ("in/b", ["in/b"]),
    ],
)
def test_the_visible_files_come_in_order(open_location, path, names):
    with open_location(path) as files:
        assert list(map(content, files.values())) == names


def test_only_the_first_file_and_the_latest_are_open(open_location):
    with open_location("in") as files:
        opened = list(files.values())
        assert [file.closed for file in opened] == [False, True, False]
    assert all(file.closed for file in opened)


def test_a_file_that_changes_between_passes_is_refused(open_location, root):
    with open_location("in") as files:
        write(root, "in/b", "something else")
        with pytest.raises(Conflict, match="changed while it was read"):
            files["b"]


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("inner", Forbidden),
        ("out/f", Forbidden),
        ("in/../out/f", Invalid),
        ("in/%2e%2e/out/f", Invalid),
        ("in/%252e%252e/out/f", Invalid),
        ("in/absent", Invalid),
    ],
)
def test_no_path_leads_out_of_the_prefix(open_location, path, error):
    with pytest.raises(error):
        open_location(path)


@pytest.mark.parametrize(
    ("sign", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00002-5c1f0a9e-3b7d-4c55-9a10-0f6e2d8b7c41.gz.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("_spark_metadata/0", "Spark streaming"),
    ],
)
def test_a_table_with_a_log_is_refused_from_above_and_from_inside(open_location, root, sign, kind):
    write(root, f"in/lake/{sign}", "{}")
    write(root, "in/lake/data/day=1/part", "x")
    for path in "in", "in/lake", "in/lake/data", "in/lake/data/day=1/part":
        with pytest.raises(Invalid, match=f"holds an? {kind} table") as raised:
            open_location(path)
        assert raised.value.code == "unsupported_table"
    with open_location("in/deep") as files:
        assert len(files) == 1


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("delta_0000001_0000001_0000/000000_0", "Hive"),
        ("base_0000004/000000_0", "Hive"),
        ("ducklake-0197a3c1-5d2e-7f10-8a44-6b1c9e0d2f35.parquet", "DuckLake"),
    ],
)
def test_a_table_is_told_by_the_names_of_its_data_too(open_location, root, name, kind):
    write(root, f"in/lake/{name}", "x")
    with pytest.raises(Invalid, match=kind):
        open_location("in/lake")


def test_a_table_that_starts_above_the_prefix_is_refused(open_location, root):
    write(root, "_delta_log/00000000000000000000.json", "{}")
    with pytest.raises(Invalid, match="Delta Lake"):
        open_location("in")


def test_folders_that_only_resemble_a_tables_are_read(open_location, root):
    names = ["base_20240301/a", "delta_20240101_20240131/a", "metadata/a.json", "snapshot/a"]
    for name in [*names, "_temporary/x/_delta_log/0.json"]:
        write(root, f"in/plain/{name}", "x")
    with open_location("in/plain") as files:
        assert list(files) == names


def test_folders_stand_for_columns(open_location, root):
    write(root, "in/run=7/sales/_day=1/extra/city=S%C3%A3o%2FP/a=b", "x")
    write(root, "in/run=7/sales/_day=2/city=__HIVE_DEFAULT_PARTITION__/part", "x")
    for path, expected in {
        "sales": [{"_day": "1", "city": "São/P"}, {"_day": "2", "city": None}],
        "sales/_day=2": [{"_day": "2", "city": None}],
        "sales/_day=2/city=__HIVE_DEFAULT_PARTITION__/part": [{"_day": "2", "city": None}],
    }.items():
        with open_location(f"in/run=7/{path}") as files:
            assert list(files.folder_columns.values()) == expected


def test_a_prefix_does_not_open_the_services_own_storage(open_location, root):
    storage = f"{root}/in/deep" if root.startswith("s3:") else f"file://{root}/in/deep"
    for path in "in", "in/deep", "in/deep/c %41":
        with pytest.raises(Forbidden, match="own data"):
            open_location(path, storage_url=storage)
    with open_location("in/a", storage_url=storage) as files:
        assert len(files) == 1


def test_a_prefix_does_not_open_the_data_folder(tmp_path):
    write(str(tmp_path), "data/blobs/result", "x")
    (tmp_path / "link").symlink_to("data/blobs/result")
    settings = Settings(data_dir=tmp_path / "data", dataset_prefixes=str(tmp_path))
    for path in "data/blobs", "link":
        with pytest.raises(Forbidden, match="own data"):
            LocationFiles(f"{tmp_path}/{path}", settings)


def test_credentials_that_may_list_nothing_still_read_a_file(tmp_path, monkeypatch):
    class Bucket(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", "1")
            self.send_header("ETag", '"1"')
            self.send_header("Last-Modified", "Fri, 01 Mar 2024 00:00:00 GMT")
            self.end_headers()

        def do_GET(self):
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Bucket) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for variable in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            monkeypatch.setenv(variable, "test")
        settings = Settings(data_dir=tmp_path, dataset_prefixes="s3://tables/in")
        try:
            assert len(LocationFiles("s3://tables/in/a", settings)) == 1
        finally:
            server.shutdown()


def test_a_bucket_is_matched_by_its_whole_name():
    with pytest.raises(Forbidden):
        require_allowed("s3://data-private/in", "s3://data")


def test_a_file_past_the_limit_is_refused_unread(open_location):
    with pytest.raises(TooLarge, match="MAX_UPLOAD_BYTES"):
        open_location("in", max_upload_bytes=5)


def test_a_prefix_that_is_no_location_stops_the_start():
    with pytest.raises(ValidationError, match="'data' is no location"):
        Settings(dataset_prefixes="/srv, data")
