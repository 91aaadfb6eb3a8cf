"""Schedules with their runs and datasets, and a secret and a status for each webhook."""

import base64
import json
import secrets

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "schedules",
        sa.Column("model", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("actor", sa.Text),
        sa.Column("needs_approval", sa.Boolean, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double),
        sa.Column("last_due_at", sa.Double),
        sa.Column("alerts", sa.Text),
    )
    op.create_table(
        "schedule_runs",
        sa.Column("serial", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.Column("request", sa.Text),
        sa.Column("step_job", sa.Text),
    )
    op.create_index(None, "schedule_runs", ["model", "serial"])
    is_open = sa.text("request IS NOT NULL")
    op.create_index(
        None,
        "schedule_runs",
        ["model"],
        unique=True,
        sqlite_where=is_open,
        postgresql_where=is_open,
    )
    op.create_table(
        "version_datasets",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("version", sa.BigInteger, primary_key=True),
        sa.Column("dataset", sa.Text, primary_key=True),
        sa.ForeignKeyConstraint(
            ["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE"
        ),
    )
    op.create_index(None, "version_datasets", ["dataset"])
    op.create_table(
        "webhook_attempts",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("attempted_at", sa.Double, nullable=False),
        sa.Column("failure", sa.Text),
    )
    op.add_column("jobs", sa.Column("parent", sa.Text))
    op.add_column("versions", sa.Column("rows_checksum", sa.Text))
    op.add_column(
        "datasets", sa.Column("is_temporary", sa.Boolean, nullable=False, server_default=sa.false())
    )

    connection = op.get_bind()
    monitored = sa.text("SELECT name, monitoring FROM models WHERE monitoring IS NOT NULL")
    store = sa.text("UPDATE models SET monitoring = :settings WHERE name = :name")
    for name, text in connection.execute(monitored).all():
        if (settings := json.loads(text)).get("webhook"):
            secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
            settings |= {"webhook_secret": secret}
            connection.execute(store, {"name": name, "settings": json.dumps(settings)})
