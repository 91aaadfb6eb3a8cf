"""The browser sessions that were ended by logging out."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "logouts",
        sa.Column("session", sa.Text, primary_key=True),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("expiry", sa.BigInteger, nullable=False),
    )
