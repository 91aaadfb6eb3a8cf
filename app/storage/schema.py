"""The database's tables. A change here needs a migration in `migrations/versions`.

Documents are kept as JSON text, in which a NUL is escaped; PostgreSQL's `jsonb` would refuse it.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

from app.storage.database import Instant

VERSION_TABLE = "classifyd_schema_version"

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite numbers rows by itself only for a key declared as INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")

blobs = Table(
    "blobs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("changed_at", Instant, nullable=False),
    Column("writer", Text),
    Index(None, "state", "changed_at"),
)

# A row outlives its model, so that version numbers are never reused.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("monitoring", Text),
)

versions = Table(
    "versions",
    metadata,
    Column("model", Text, ForeignKey("models.name"), primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("artifact", Text, ForeignKey("blobs.key"), nullable=False, index=True),
    Column("created_at", Instant, nullable=False),
    Column("synopsis", Text, nullable=False),
    Column("report", Text, nullable=False),
    Column("held_back", Boolean, nullable=False, server_default=false()),
    Column("weak", Boolean, nullable=False, server_default=false()),  # No better than the baseline.
)

aliases = Table(
    "aliases",
    metadata,
    Column("model", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("canary", Text),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

alias_moves = Table(
    "alias_moves",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("model", Text, ForeignKey("models.name"), nullable=False),
    Column("alias", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("previous", BigInteger),
    Column("version", BigInteger),
    Column("undone", Boolean, nullable=False),
    Column("moved_at", Instant, nullable=False),
    Column("canary", Text),
    Column("previous_serving", BigInteger),
    Column("attribution", Text),
    Index(None, "model", "alias", "serial"),
)

datasets = Table(
    "datasets",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("n_columns", Integer, nullable=False),
    Column("profile", Text, nullable=False),
    Column("options", Text),
    Column("checksum", Text, index=True),
)

dataset_files = Table(
    "dataset_files",
    metadata,
    Column("dataset", Text, ForeignKey("datasets.id"), primary_key=True),
    Column("blob", Text, ForeignKey("blobs.key"), nullable=False, index=True),
)

partitions = Table(
    "partitions",
    metadata,
    Column("dataset", Text, ForeignKey("datasets.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("blob", Text, ForeignKey("blobs.key"), nullable=False, index=True),
)

jobs = Table(
    "jobs",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("model", Text),
    Column("dataset", Text, index=True),
    Column("arguments", Text, nullable=False),
    Column("input", Text, ForeignKey("blobs.key", ondelete="SET NULL"), index=True),
    Column("idempotency_key", Text, unique=True),
    Column("fingerprint", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("handed_back", Integer, nullable=False),
    Column("leased_until", Instant),
    Column("progress", Double, nullable=False),
    Column("stage", Text),
    Column("created_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("finished_at", Instant),
    Column("error", Text),
    Column("result", Text),
    Column("actor", Text),
    Column("result_bytes", BigInteger),
    Column("deleted_at", Instant),
    Column("filename", Text),
    Index(None, "state", "serial"),
    Index(None, "actor", "started_at"),
)

# Every dataset that a job reads. `jobs.dataset` is the first of them.
job_datasets = Table(
    "job_datasets",
    metadata,
    Column("job", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("dataset", Text, primary_key=True, index=True),
)


def _ends_with_its_version() -> ForeignKeyConstraint:
    return ForeignKeyConstraint(
        ["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE"
    )


counts = Table(
    "counts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("seconds", Integer, primary_key=True),
    Column("rows", BigInteger, nullable=False),
    Column("uncounted", BigInteger, nullable=False),
    Column("unlogged", BigInteger, nullable=False),
    Column("histograms", LargeBinary),
    _ends_with_its_version(),
    Index(None, "seconds", "start"),
)

count_writers = Table(
    "count_writers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sequence", BigInteger, nullable=False),
    Column("written_at", Instant, nullable=False),
)

alert_checks = Table(
    "alert_checks",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("checked_at", Instant, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("status", Text),
    _ends_with_its_version(),
)

webhook_deliveries = Table(
    "webhook_deliveries",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("model", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Instant, nullable=False),
    _ends_with_its_version(),
)

# The log outlives the versions that answered its rows, so these tables do not refer to them.
log_layouts = Table(
    "log_layouts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("layout", Text, nullable=False),
)

log_segments = Table(
    "log_segments",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("blob", Text, ForeignKey("blobs.key"), nullable=False, unique=True),
    Column("model", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("number", BigInteger),
    Column("rows", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("oldest", Double, nullable=False),
    Column("newest", Double, nullable=False),
    Column("labelled", BigInteger, nullable=False),
    Column("erased", BigInteger, nullable=False),
    Column("outcomes", LargeBinary),
    Index(None, "model", "number"),
)

log_index = Table(
    "log_index",
    metadata,
    Column("model", Text, primary_key=True),
    Column("prefix", Text, primary_key=True),
    Column("blob", Text, ForeignKey("blobs.key"), nullable=False, index=True),
    Column("entries", BigInteger, nullable=False),
)

log_retired = Table(
    "log_retired",
    metadata,
    Column("blob", Text, ForeignKey("blobs.key"), primary_key=True),
    Column("model", Text, nullable=False),
    Column("retired_at", Instant, nullable=False),
)

log_erasures = Table(
    "log_erasures",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("model", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("erased_at", Double, nullable=False),
    Index(None, "model", "erased_at"),
)

log_leases = Table(
    "log_leases",
    metadata,
    Column("model", Text, primary_key=True),
    Column("until", Instant, nullable=False),
)

outcome_totals = Table(
    "outcome_totals",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("stats", LargeBinary, nullable=False),
)

logouts = Table(
    "logouts",
    metadata,
    Column("session", Text, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("expiry", BigInteger, nullable=False),
)
