"""Brings the database's schema up to date. Migrations are named `NNNN_subject.py`."""

from pathlib import Path

from sqlalchemy import Connection, func, inspect, select, text

from app.errors import Conflict
from app.storage.database import Database

MIGRATIONS = Path(__file__).with_name("migrations")
ADVISORY_LOCK = int.from_bytes(b"classify")


def migrate(database: Database) -> None:
    known = sorted(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
    with database.write() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(ADVISORY_LOCK)))
        current = _revision(connection)
        if current is not None and current not in known:
            raise Conflict(
                "database_too_new",
                f"The database has schema {current}, and this release knows up to {known[-1]}. "
                "Upgrade classifyd.",
            )
        if current != known[-1]:
            _upgrade(connection)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(connection: Connection) -> None:
    # Alembic costs start-up time and memory that an up-to-date server should not pay.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
