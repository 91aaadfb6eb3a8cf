"""Which versions a gate held back, and no more stored warnings that a version is serving."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

# What serves today goes on serving, so an upgrade takes no model off the air.
HOLD_BACK = """
UPDATE versions SET held_back = TRUE
WHERE report LIKE :refused
AND NOT EXISTS (
    SELECT 1 FROM alias_moves m
    WHERE m.model = versions.model AND m.alias = 'production' AND m.version = versions.version
)
AND (
    EXISTS (SELECT 1 FROM aliases a WHERE a.model = versions.model AND a.alias = 'production')
    OR version < (SELECT max(v.version) FROM versions v WHERE v.model = versions.model)
)
"""
STALE_WARNING = "weak_version_serving"


def upgrade() -> None:
    op.add_column(
        "versions", sa.Column("held_back", sa.Boolean, nullable=False, server_default=sa.false())
    )
    connection = op.get_bind()
    connection.execute(sa.text(HOLD_BACK), {"refused": '%"moved":false,"verdict":%'})
    versions = sa.table("versions", *map(sa.column, ["model", "version", "report", "synopsis"]))
    warned = sa.select(versions).where(versions.c.report.contains(f'"code":"{STALE_WARNING}"'))
    for row in connection.execute(warned).all():
        report = json.loads(row.report)
        report["warnings"] = [one for one in report["warnings"] if one["code"] != STALE_WARNING]
        synopsis = json.loads(row.synopsis) | {"warning_count": len(report["warnings"])}
        connection.execute(
            sa.update(versions)
            .filter_by(model=row.model, version=row.version)
            .values(report=json.dumps(report, separators=(",", ":")), synopsis=json.dumps(synopsis))
        )
