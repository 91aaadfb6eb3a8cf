"""The name of a job's upload, a dataset's read options, and the file that a dataset keeps."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("filename", sa.Text))
    op.add_column("datasets", sa.Column("options", sa.Text))
    op.create_table(
        "dataset_files",
        sa.Column("dataset", sa.Text, sa.ForeignKey("datasets.id"), primary_key=True),
        sa.Column("blob", sa.Text, sa.ForeignKey("blobs.key"), nullable=False, index=True),
    )
