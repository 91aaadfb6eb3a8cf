"""Canaries, who submitted a job, and who moved an alias and why."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("aliases", sa.Column("canary", sa.Text))
    op.add_column("alias_moves", sa.Column("canary", sa.Text))
    op.add_column("alias_moves", sa.Column("previous_serving", sa.BigInteger))
    op.add_column("alias_moves", sa.Column("attribution", sa.Text))
    op.add_column("jobs", sa.Column("actor", sa.Text))
