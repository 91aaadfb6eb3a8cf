"""What a role for some models needs: who made a dataset, and which versions were trained on it."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

READ = "SELECT report FROM versions WHERE model = :model AND version = :version"
LINK = """
INSERT INTO version_datasets (model, version, dataset) VALUES (:model, :version, :dataset)
ON CONFLICT DO NOTHING
"""


def upgrade() -> None:
    op.add_column("datasets", sa.Column("created_by", sa.Text))
    op.add_column("schedules", sa.Column("roles", sa.Text))
    connection = op.get_bind()
    for model, number in connection.execute(sa.text("SELECT model, version FROM versions")).all():
        version = {"model": model, "version": number}
        report = json.loads(connection.scalars(sa.text(READ), version).one())
        for source in (report.get("data") or {}).get("datasets", []):
            connection.execute(sa.text(LINK), version | {"dataset": source["id"]})
