"""Columns for what was searched in JSON text: checksums, weak versions and the datasets of jobs."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    connection = op.get_bind()

    op.add_column("datasets", sa.Column("checksum", sa.Text))
    op.create_index("ix_datasets_checksum", "datasets", ["checksum"])
    datasets = sa.table("datasets", *map(sa.column, ["id", "profile", "checksum"]))
    for dataset in connection.scalars(sa.select(datasets.c.id)).all():
        profile = connection.scalars(sa.select(datasets.c.profile).filter_by(id=dataset)).one()
        checksum = json.loads(profile)["checksum"]
        connection.execute(sa.update(datasets).filter_by(id=dataset).values(checksum=checksum))

    op.add_column(
        "versions", sa.Column("weak", sa.Boolean, nullable=False, server_default=sa.false())
    )
    weak = sa.text("UPDATE versions SET weak = TRUE WHERE report LIKE :warning")
    connection.execute(weak, {"warning": '%"code":"no_better_than_baseline"%'})

    job_datasets = op.create_table(
        "job_datasets",
        sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("dataset", sa.Text, primary_key=True, index=True),
    )
    unfinished = "SELECT * FROM jobs WHERE dataset IS NOT NULL AND finished_at IS NULL"
    for job in connection.execute(sa.text(unfinished)).all():
        read = {job.dataset, *json.loads(job.arguments).get("more_datasets", [])}
        op.bulk_insert(job_datasets, [{"job": job.id, "dataset": each} for each in read])
