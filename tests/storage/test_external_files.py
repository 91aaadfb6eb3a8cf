from contextlib import closing

import pytest
from pydantic import ValidationError

from app.errors import Conflict, Forbidden, Invalid, TooLarge
from app.locations import require_allowed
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


def test_a_bucket_is_matched_by_its_whole_name():
    with pytest.raises(Forbidden):
        require_allowed("s3://data-private/in", "s3://data")


def test_a_file_past_the_limit_is_refused_unread(open_location):
    with pytest.raises(TooLarge, match="MAX_UPLOAD_BYTES"):
        open_location("in", max_upload_bytes=5)


def test_a_prefix_that_is_no_location_stops_the_start():
    with pytest.raises(ValidationError, match="'data' is no location"):
        Settings(dataset_prefixes="/srv, data")
