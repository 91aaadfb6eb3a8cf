import fcntl
import io
import os
from io import SEEK_END, BytesIO

import pytest
from sqlalchemy import delete, select, update

from app.core.errors import Unavailable
from app.storage import schema
from app.storage.blobs import Blobs, Damaged
from app.storage.bucket import FolderBucket, open_bucket
from app.storage.database import Now
from app.storage.disk import linkable_file
from tests.backends import stored_keys


@pytest.mark.parametrize("content", [b"", b"abc", bytes(range(256)) * 50_000], ids=len)
def test_a_blob_reads_back_as_written(blobs, content):
    blob = blobs.put(BytesIO(content))
    with blobs.open(blob, "It") as file:
        assert (file.read(), blob.size) == (content, len(content))


@pytest.mark.parametrize("can_link", [True, False])
def test_a_draft_outlives_its_file_once_it_is_put(blobs, monkeypatch, can_link):
    if not can_link:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with blobs.draft() as draft:
        draft.write(b"abc")
        blob = blobs.put(draft)
    with blobs.open(blob, "It") as file:
        assert (file.read(), blob.size) == (b"abc", 3)


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="only Linux links a file with no name")
@pytest.mark.parametrize(("folder", "links"), [("data/blobs", 1), ("elsewhere", 0)])
def test_a_draft_is_copied_only_to_leave_the_data_folder(tmp_path, folder, links):
    (data := tmp_path / "data").mkdir(exist_ok=True)
    bucket = FolderBucket(tmp_path / folder)
    with linkable_file(data) as draft:
        draft.write(b"abc")
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
        bucket.write("key", draft)
        assert os.fstat(draft.fileno()).st_nlink == links
    assert (tmp_path / folder / "key").read_bytes() == b"abc"


@pytest.mark.parametrize(
    "harm",
    [
        lambda bucket, key: bucket.write(key, BytesIO(b"abd")),
        lambda bucket, key: bucket.delete(key),
    ],
)
def test_a_changed_or_missing_file_is_refused_by_name(blobs, settings, harm):
    blob = blobs.put(BytesIO(b"abc"))
    harm(open_bucket(settings), blob.key)
    with pytest.raises(Damaged, match="The thing is damaged"), blobs.open(blob, "The thing"):
        pass


def test_no_file_is_kept_if_one_of_them_was_abandoned(blobs, database):
    files = [blobs.put(BytesIO(b"x")) for _ in range(2)]
    with database.write() as connection:
        blobs.discard(connection, [files[0].key])
    with pytest.raises(Unavailable), database.write() as connection:
        blobs.keep(connection, *files)
    with database.read() as connection:
        pending = select(schema.blobs.c.key).filter_by(state="pending")
        assert connection.scalars(pending).all() == [files[1].key]


def test_the_sweep_takes_the_deleted_and_the_abandoned_only(blobs, database, settings):
    kept, deleted, abandoned = (blobs.put(BytesIO(b"x")) for _ in range(3))
    with database.write() as connection:
        blobs.keep(connection, kept)
        blobs.discard(connection, [deleted.key])
        connection.execute(update(schema.blobs).values(changed_at=Now() - 2 * 86400))
    underway = blobs.put(BytesIO(b"x"))
    blobs.sweep()
    assert stored_keys(settings) == {kept.key, underway.key}
    with pytest.raises(Unavailable), database.write() as connection:
        blobs.keep(connection, abandoned)


def test_a_deleted_blob_stays_for_the_grace_period(database, settings):
    blobs = Blobs(database, settings.model_copy(update={"blob_grace_seconds": 3600}))
    blob = blobs.put(BytesIO(b"x"))
    with database.write() as connection:
        blobs.discard(connection, [blob.key])
    blobs.sweep()
    assert stored_keys(settings) == {blob.key}


def test_an_empty_database_does_not_empty_the_bucket(blobs, database, settings):
    blob = blobs.put(BytesIO(b"x"))
    with database.write() as connection:
        connection.execute(delete(schema.blobs))
    blobs.sweep()
    assert stored_keys(settings) == {blob.key}


def test_a_bucket_gives_any_range_of_a_key_and_nothing_of_a_missing_one(settings):
    bucket = open_bucket(settings)
    bucket.write("digits", BytesIO(b"0123456789"))
    with bucket.open("digits") as file:
        assert (file.seek(-7, SEEK_END), bytes(file.read(2)), file.tell()) == (3, b"34", 5)
        assert (bytes(file.read(99)), bytes(file.read(1))) == (b"56789", b"")
    assert bytes(bucket.open("absent").read()) == b""


def test_a_file_and_its_folder_are_fully_synced_where_the_system_needs_that(tmp_path, monkeypatch):
    """As macOS does."""
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    FolderBucket(tmp_path).write("key", io.BytesIO(b"content"))
    assert commands == [51, 51]
