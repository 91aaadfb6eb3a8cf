import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from app.core.errors import Conflict
from app.storage.database import Database
from app.storage.migrate import MIGRATIONS, migrate
from app.storage.schema import VERSION_TABLE, metadata


def test_the_migrations_build_the_declared_schema(database):
    with database.read() as connection:
        assert (
            compare_metadata(
                MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}),
                metadata,
            )
            == []
        )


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
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(Conflict, match="schema 9999"):
        migrate(database)


def run(database, *statements):
    with database.write() as connection:
        return [connection.execute(text(statement)) for statement in statements][-1]


def upgrade(database, revision):
    with database.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, revision)


def tables_of(database):
    with database.read() as connection:
        return set(inspect(connection).get_table_names())


def test_another_applications_version_table_is_left_alone(settings):
    with closing(Database(settings)) as database:
        run(database, "CREATE TABLE alembic_version (version_num TEXT)")
        run(database, "INSERT INTO alembic_version VALUES ('0001')")
        migrate(database)
        migrate(database)
        with database.read() as connection:
            assert connection.scalars(text("SELECT * FROM alembic_version")).all() == ["0001"]
        assert tables_of(database) > set(metadata.tables)


def test_another_applications_table_of_the_same_name_is_named(settings):
    with closing(Database(settings)) as database:
        run(database, "CREATE TABLE jobs (title TEXT)")
        with pytest.raises(Conflict, match="another application's table 'jobs'"):
            migrate(database)
        assert tables_of(database) == {"jobs"}


def test_the_first_releases_version_table_is_moved(settings):
    with closing(Database(settings)) as database:
        upgrade(database, "0001")
        run(database, f"CREATE TABLE alembic_version AS SELECT * FROM {VERSION_TABLE}")
        run(database, f"DROP TABLE {VERSION_TABLE}", "INSERT INTO models VALUES ('kept', 1, 1)")
        migrate(database)
        assert tables_of(database) == {VERSION_TABLE, *metadata.tables}
        with database.read() as connection:
            assert connection.scalars(text("SELECT name FROM models")).all() == ["kept"]


def test_a_gates_losers_are_held_back_unless_they_serve_or_were_promoted(settings):
    weak = {"code": "weak_version_serving"}
    report = {"warnings": [weak, {"code": "other"}], "promotion": {"moved": False, "verdict": None}}
    stored = json.dumps(report, separators=(",", ":")).replace(":", r"\:")
    with closing(Database(settings)) as database:
        upgrade(database, "0007")
        run(
            database,
            "INSERT INTO blobs VALUES ('b', 'kept', 0, '', 0, NULL)",
            "INSERT INTO models VALUES ('alone', 1, 1, NULL), ('pinned', 2, 1, NULL)",
            *(
                f"INSERT INTO versions VALUES ({key}, 'b', 0, '{{}}', '{stored}')"
                for key in ("'alone', 1", "'pinned', 1", "'pinned', 2")
            ),
            "INSERT INTO aliases VALUES ('pinned', 'production', 1, NULL)",
            "INSERT INTO alias_moves (model, alias, action, version, undone, moved_at) "
            "VALUES ('pinned', 'production', 'set', 1, FALSE, 0)",
        )
        migrate(database)
        with database.read() as connection:
            rows = connection.execute(text("SELECT * FROM versions ORDER BY model, version")).all()
    assert [row.held_back for row in rows] == [False, False, True]
    assert json.loads(rows[0].report) == report | {"warnings": [{"code": "other"}]}
    assert json.loads(rows[0].synopsis) == {"warning_count": 1}


def test_what_was_searched_in_json_gets_its_columns(settings):
    def stored(**document):
        return json.dumps(document, separators=(",", ":")).replace(":", r"\:")

    weak = stored(warnings=[{"code": "no_better_than_baseline"}])
    reads = stored(dataset="a", more_datasets=["b"])
    trained = stored(warnings=[], data={"datasets": [{"id": "a"}, {"id": "a"}]})
    with closing(Database(settings)) as database:
        upgrade(database, "0008")
        run(
            database,
            "INSERT INTO blobs VALUES ('b', 'kept', 0, '', 0, NULL)",
            "INSERT INTO models VALUES ('m', 2, 1, NULL)",
            f"INSERT INTO versions VALUES ('m', 1, 'b', 0, '', '{weak}', FALSE)",
            f"INSERT INTO versions VALUES ('m', 2, 'b', 0, '', '{trained}', FALSE)",
            f"INSERT INTO datasets VALUES (1, 'a', '', 0, 1, 1, '{stored(checksum='c1')}', NULL)",
            "INSERT INTO jobs (id, kind, dataset, arguments, fingerprint, state, attempt, "
            "handed_back, progress, created_at) "
            f"VALUES ('j', 'train', 'a', '{reads}', '', 'queued', 0, 0, 0, 0)",
        )
        migrate(database)
        with database.read() as connection:
            found = [
                connection.scalars(text(query)).all()
                for query in (
                    "SELECT version FROM versions WHERE weak",
                    "SELECT checksum FROM datasets",
                    "SELECT dataset FROM job_datasets WHERE job = 'j' ORDER BY dataset",
                    "SELECT dataset FROM version_datasets WHERE version = 2",
                )
            ]
    assert found == [[1], ["c1"], ["a", "b"], ["a"]]
