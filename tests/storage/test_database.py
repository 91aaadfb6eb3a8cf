from contextlib import closing

import pytest
from sqlalchemy import exc, insert, select

from app.core.errors import Invalid, Unavailable
from app.settings import Settings
from app.storage.database import Database, insert_if_absent
from app.storage.schema import aliases, models

ROW = {"name": "m", "last_version": 0, "revision": 0}


def test_a_transaction_that_raises_leaves_nothing(database):
    def fail():
        with database.write() as connection:
            connection.execute(insert(models).values(ROW))
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with database.read() as connection:
        assert connection.execute(select(models)).all() == []


def test_a_read_sees_one_snapshot(database):
    with database.read() as reader:
        assert reader.execute(select(models)).all() == []
        with database.write() as writer:
            assert insert_if_absent(writer, models, **ROW)
            assert not insert_if_absent(writer, models, **ROW)
        assert reader.execute(select(models)).all() == []


def test_foreign_keys_are_enforced(database):
    with pytest.raises(exc.IntegrityError), database.write() as connection:
        connection.execute(insert(aliases).values(model="m", alias="a", version=1))


def test_a_database_that_cannot_be_reached_is_unavailable(tmp_path):
    settings = Settings(database_url=f"sqlite:///{tmp_path}/absent/db")
    with closing(Database(settings)) as database, pytest.raises(Unavailable):
        database.read().__enter__()


@pytest.mark.parametrize("url", ["mysql://x/y", "sqlite://", "sqlite:///:memory:", "nonsense"])
def test_a_database_that_processes_cannot_share_is_refused(url):
    with pytest.raises(Invalid, match="CLASSIFYD_DATABASE_URL"):
        Database(Settings(database_url=url))
