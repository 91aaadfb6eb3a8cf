"""Counts know when they were served and by which job, and alerts are checked for a whole model."""

import json
import time
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    with op.batch_alter_table("counts") as counts:
        counts.add_column(sa.Column("job", sa.Text, nullable=False, server_default=""))
        counts.add_column(sa.Column("served_at", sa.Double, nullable=False, server_default="0"))
        counts.drop_constraint("pk_counts", type_="primary")
        counts.create_primary_key("pk_counts", ["model", "version", "start", "seconds", "job"])
    op.create_index(None, "counts", ["model", "served_at"])
    op.add_column("models", sa.Column("served_at", sa.Double))
    connection = op.get_bind()
    ended = "CASE WHEN start + seconds < :now THEN start + seconds ELSE :now END"
    connection.execute(sa.text(f"UPDATE counts SET served_at = {ended}"), {"now": time.time()})
    op.execute(
        "UPDATE models SET served_at = (SELECT max(served_at) FROM counts WHERE model = name)"
    )

    # The statuses say which alerts a webhook has been told of, so they are kept.
    statuses: defaultdict[str, dict[int, object]] = defaultdict(dict)
    checked = "SELECT model, version, status FROM alert_checks WHERE status IS NOT NULL"
    for model, version, status in connection.execute(sa.text(checked)):
        statuses[model][version] = json.loads(status)
    op.drop_table("alert_checks")
    checks = op.create_table(
        "alert_checks",
        sa.Column("model", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
        sa.Column("checked_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double),
        sa.Column("evidence", sa.Text),
        sa.Column("status", sa.Text),
    )
    rows = [{"model": k, "checked_at": 0, "status": json.dumps(v)} for k, v in statuses.items()]
    op.bulk_insert(checks, rows)
