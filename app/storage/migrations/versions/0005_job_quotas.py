"""What a job's result takes in storage, deleted jobs, and which attempt wrote a pending blob."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("result_bytes", sa.BigInteger))
    op.add_column("jobs", sa.Column("deleted_at", sa.Double))
    op.create_index("ix_jobs_actor_started_at", "jobs", ["actor", "started_at"])
    op.add_column("blobs", sa.Column("writer", sa.Text))
