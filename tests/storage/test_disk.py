import hashlib
import os
from io import BytesIO

import pytest

from app.storage.disk import FileCache


def checksum(content):
    return hashlib.sha256(content).hexdigest()


def fetch(cache, content):
    with cache.open(checksum(content), BytesIO(content)) as copy:
        copy.seek(0)
        return copy.read()


def test_the_least_recently_used_copy_makes_room(tmp_path):
    cache = FileCache(tmp_path, max_bytes=8)
    for age, content in enumerate([b"aaaa", b"bbbb"]):
        fetch(cache, content)
        os.utime(tmp_path / checksum(content), (age, age))
    fetch(cache, b"aaaa")
    fetch(cache, b"cccc")
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {b"aaaa", b"cccc"}


def test_a_damaged_copy_is_made_again(tmp_path):
    cache = FileCache(tmp_path, max_bytes=100)
    fetch(cache, b"aaaa")
    (tmp_path / checksum(b"aaaa")).write_bytes(b"aaab")
    assert fetch(cache, b"aaaa") == b"aaaa"


def test_a_copy_that_fails_leaves_nothing(tmp_path):
    class Failing(BytesIO):
        def read(self, _):
            raise OSError("The disk is failing.")

    with pytest.raises(OSError, match="failing"):
        FileCache(tmp_path, max_bytes=100).open(checksum(b"aaaa"), Failing(b"aaaa"))
    assert list(tmp_path.iterdir()) == []
