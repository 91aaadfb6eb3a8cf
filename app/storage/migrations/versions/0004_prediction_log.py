"""The prediction log: its segments, its index, erasures, and the totals of outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "log_layouts",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("version", sa.BigInteger, primary_key=True),
        sa.Column("layout", sa.Text, nullable=False),
    )
    op.create_table(
        "log_segments",
        sa.Column("serial", Serial, primary_key=True),
        sa.Column("blob", sa.Text, sa.ForeignKey("blobs.key"), nullable=False, unique=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("number", sa.BigInteger),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("oldest", sa.Double, nullable=False),
        sa.Column("newest", sa.Double, nullable=False),
        sa.Column("labelled", sa.BigInteger, nullable=False),
        sa.Column("erased", sa.BigInteger, nullable=False),
        sa.Column("outcomes", sa.LargeBinary),
        sa.Index(None, "model", "number"),
    )
    op.create_table(
        "log_index",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("prefix", sa.Text, primary_key=True),
        sa.Column("blob", sa.Text, sa.ForeignKey("blobs.key"), nullable=False, index=True),
        sa.Column("entries", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "log_retired",
        sa.Column("blob", sa.Text, sa.ForeignKey("blobs.key"), primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("retired_at", sa.Double, nullable=False),
    )
    op.create_table(
        "log_erasures",
        sa.Column("serial", Serial, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("erased_at", sa.Double, nullable=False),
        sa.Index(None, "model", "erased_at"),
    )
    op.create_table(
        "log_leases",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("until", sa.Double, nullable=False),
    )
    op.create_table(
        "outcome_totals",
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("version", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("stats", sa.LargeBinary, nullable=False),
    )
