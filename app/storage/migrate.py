"""Brings the database's schema up to date. Migrations are named `NNNN_subject.py`."""

from pathlib import Path

from sqlalchemy import Connection, func, inspect, select, text

from app.core.errors import Conflict
from app.core.values import listed
from app.storage.database import Database
from app.storage.schema import VERSION_TABLE, metadata

MIGRATIONS = Path(__file__).with_name("migrations")
ADVISORY_LOCK = int.from_bytes(b"classify")


def migrate(database: Database) -> None:
    """Waits for another replica's migration, however long it takes."""
    with database.write(slow=True) as connection:
        if connection.dialect.name == "postgresql":  # SQLite's writers take turns.
            connection.execute(select(func.pg_advisory_xact_lock(ADVISORY_LOCK)))
        tables = set(inspect(connection).get_table_names())
        if VERSION_TABLE not in tables:
            _adopt(connection, tables)
        known = sorted(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
        current = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if current is not None and current not in known:
            raise Conflict(
                "database_too_new",
                f"The database has schema {current}, and this release knows up to {known[-1]}. "
                "Upgrade classifyd.",
            )
        if current != known[-1]:
            _upgrade(connection)


def _adopt(connection: Connection, tables: set[str]) -> None:
    """Make the version table. Release 0.1.0 used `alembic_version`, as other applications do."""
    is_first_release = {"alembic_version", "alias_moves", "blobs"} <= tables
    if not is_first_release and (taken := sorted(tables & metadata.tables.keys())):
        raise Conflict(
            "database_in_use",
            f"The database has another application's table {listed(taken)}. Give classifyd a "
            "database of its own or, with `?options=-csearch_path%3DNAME` in its URL, a schema.",
        )
    connection.execute(text(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) PRIMARY KEY)"))
    if is_first_release:
        connection.execute(text(f"INSERT INTO {VERSION_TABLE} VALUES ('0001')"))
        connection.execute(text("DELETE FROM alembic_version WHERE version_num = '0001'"))
        if not connection.scalar(text("SELECT count(*) FROM alembic_version")):
            connection.execute(text("DROP TABLE alembic_version"))


def _upgrade(connection: Connection) -> None:
    # Alembic costs start-up time and memory that an up-to-date server should not pay.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
