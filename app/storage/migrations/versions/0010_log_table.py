"""The prediction log becomes a table. `app.monitoring.log.upgrade` then moves its rows there."""

import json

import sqlalchemy as sa
from alembic import op

from app.storage.database import Now

revision = "0010"
down_revision = "0009"

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _create_tables()
    _drop_index()
    op.add_column("models", sa.Column("deletions", sa.Integer, nullable=False, server_default="0"))
    for table, name in ("jobs", "committing"), ("versions", "trained_on_log"):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    versions = sa.table(
        "versions", *map(sa.column, ["model", "version", "report", "trained_on_log"])
    )
    connection = op.get_bind()
    for row in connection.execute(sa.select(versions).where(versions.c.report.contains('"log":{'))):
        if (json.loads(row.report).get("data") or {}).get("log"):
            this = sa.update(versions).filter_by(model=row.model, version=row.version)
            connection.execute(this.values(trained_on_log=True))


def _create_tables() -> None:
    has_job = sa.text("job IS NOT NULL")
    op.create_table(
        "predictions",
        sa.Column("serial", Serial, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("id_key", sa.LargeBinary, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("served_at", sa.BigInteger, nullable=False),
        sa.Column("choice", sa.Integer, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("outcome", sa.Integer),
        sa.Column("superseded", sa.Boolean, nullable=False),
        sa.Column("threshold", sa.Double),
        sa.Column("actor", sa.Text),
        sa.Column("job", sa.Text),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("scores", sa.LargeBinary, nullable=False),
        sa.Column("cells", sa.Text, nullable=False),
        sa.Index(None, "id_key", "time"),
        sa.Index(None, "model", "time", "serial"),
        sa.Index(None, "model", "served_at"),
        sa.Index(None, "job", sqlite_where=has_job, postgresql_where=has_job),
    )
    op.create_table(
        "log_totals",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("version", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("outcomes", sa.BigInteger, nullable=False),
        sa.Column("newest", sa.BigInteger, nullable=False),
        sa.Column("labelled_at", sa.BigInteger),
        sa.Column("labelled", sa.LargeBinary),
        sa.Column("unlabelled", sa.LargeBinary),
        sa.Index(None, "model", "labelled_at"),
    )
    op.create_table(
        "kept_outcomes",
        sa.Column("serial", Serial, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("id_key", sa.LargeBinary, nullable=False, index=True),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("time", sa.BigInteger),
        sa.Column("takes_latest", sa.Boolean, nullable=False),
        sa.Column("served_before", sa.BigInteger, nullable=False),
        sa.Column("row", sa.BigInteger),
        sa.Column("replaced", sa.Integer),
        sa.Index(None, "served_before", "model"),
    )
    op.create_table(
        "log_writes",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("written_at", sa.BigInteger, nullable=False, index=True),
    )


def _drop_index() -> None:
    """The index of ids, the files that compaction had replaced, and the totals of outcomes."""
    blobs = sa.table("blobs", *map(sa.column, ["key", "state", "changed_at"]))
    for table in "log_index", "log_retired":
        files = sa.update(blobs).where(
            blobs.c.key.in_(sa.select(sa.table(table, sa.column("blob"))))
        )
        op.execute(files.values(state="deleted", changed_at=Now()))
    for table in "log_index", "log_retired", "log_leases", "outcome_totals":
        op.drop_table(table)
