from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from app.errors import Conflict
from app.storage.database import Database
from app.storage.migrate import migrate
from app.storage.schema import metadata


def test_the_migrations_build_the_declared_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_replicas_that_start_together_migrate_once(settings):
    def start(_):
        with closing(Database(settings)) as database:
            migrate(database)
            with database.read() as connection:
                return set(inspect(connection).get_table_names())

    with ThreadPoolExecutor(4) as pool:
        assert all(tables > set(metadata.tables) for tables in pool.map(start, range(4)))


def test_a_schema_from_a_later_release_is_refused(database):
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Conflict, match="schema 9999"):
        migrate(database)
