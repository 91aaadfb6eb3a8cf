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
    text,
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
    Column("deletions", Integer, nullable=False, server_default="0"),
    Column("served_at", Double),  # When it last predicted a row.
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
    Column("trained_on_log", Boolean, nullable=False, server_default=false()),
    Column("rows_checksum", Text),  # Of the rows that a query or a location gave, in any order.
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
    Column("created_by", Text),
    Column("is_temporary", Boolean, nullable=False, server_default=false()),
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
    Column("committing", Boolean, nullable=False, server_default=false()),
    Column("parent", Text),  # The run that queued it.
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


# The datasets that each version was trained on, since there have been temporary ones.
version_datasets = Table(
    "version_datasets",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("dataset", Text, primary_key=True, index=True),
    _ends_with_its_version(),
)

counts = Table(
    "counts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("seconds", Integer, primary_key=True),
    Column("job", Text, primary_key=True, server_default=""),
    Column("served_at", Double, nullable=False, server_default="0"),
    Column("rows", BigInteger, nullable=False),
    Column("uncounted", BigInteger, nullable=False),
    Column("unlogged", BigInteger, nullable=False),
    Column("histograms", LargeBinary),
    _ends_with_its_version(),
    Index(None, "seconds", "start"),
    Index(None, "model", "served_at"),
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
    Column("model", Text, ForeignKey("models.name"), primary_key=True),
    Column("checked_at", Double, nullable=False),
    Column("due_at", Double),
    Column("evidence", Text),
    Column("status", Text),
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

# How the last attempt to reach each model's webhook went.
webhook_attempts = Table(
    "webhook_attempts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("attempted_at", Instant, nullable=False),
    Column("failure", Text),
)

schedules = Table(
    "schedules",
    metadata,
    Column("model", Text, ForeignKey("models.name"), primary_key=True),
    Column("request", Text, nullable=False),
    Column("actor", Text),
    Column("roles", Text),  # The actor's, if they are for some models only.
    Column("needs_approval", Boolean, nullable=False),
    Column("updated_at", Instant, nullable=False),
    Column("due_at", Instant),
    Column("last_due_at", Double),  # Of the last run that was started for being due.
    Column("alerts", Text),
)

_IS_OPEN = text("request IS NOT NULL")

schedule_runs = Table(
    "schedule_runs",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("model", Text, nullable=False),
    Column("record", Text, nullable=False),
    Column("request", Text),  # The schedule as it was at the start, until the run ends.
    Column("step_job", Text),
    Index(None, "model", "serial"),
    Index(None, "model", unique=True, sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN),
)

# The prediction log. On SQLite these tables are used in a second file, which has the same schema,
# so they refer to no others. Their `model` is a `ModelState.log_name`, and their times are in
# microseconds.
_HAS_JOB = text("job IS NOT NULL")

predictions = Table(
    "predictions",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("model", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("id_key", LargeBinary, nullable=False),
    Column("time", BigInteger, nullable=False),  # When the row was true.
    Column("served_at", BigInteger, nullable=False),
    Column("choice", Integer, nullable=False),  # A position among the version's classes.
    Column("size", Integer, nullable=False),  # The bytes that count toward `max_bytes`.
    Column("outcome", Integer),  # A position too.
    Column("superseded", Boolean, nullable=False),  # By a later row with this id and time.
    Column("threshold", Double),
    Column("actor", Text),
    Column("job", Text),
    Column("id", Text, nullable=False),  # As JSON.
    # float64: each class's probability or else its score, and then the amounts that costs name.
    Column("scores", LargeBinary, nullable=False),
    Column("cells", Text, nullable=False),  # A JSON array, in the order of the layout's names.
    Index(None, "id_key", "time"),
    Index(None, "model", "time", "serial"),
    Index(None, "model", "served_at"),
    Index(None, "job", sqlite_where=_HAS_JOB, postgresql_where=_HAS_JOB),
)

log_layouts = Table(
    "log_layouts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("layout", Text, nullable=False),
)

log_totals = Table(
    "log_totals",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),  # In seconds, as in `counts`.
    Column("size", BigInteger, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("outcomes", BigInteger, nullable=False),
    Column("newest", BigInteger, nullable=False),  # The latest of the rows' times.
    Column("labelled_at", BigInteger),  # When an outcome last came.
    Column("labelled", LargeBinary),  # The statistics of the rows that have an outcome.
    Column("unlabelled", LargeBinary),
    Index(None, "model", "labelled_at"),
)

kept_outcomes = Table(
    "kept_outcomes",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("model", Text, nullable=False),
    Column("id_key", LargeBinary, nullable=False, index=True),
    Column("label", Text, nullable=False),  # As JSON.
    Column("time", BigInteger),  # That of its row, if it was given.
    Column("takes_latest", Boolean, nullable=False),
    Column("served_before", BigInteger, nullable=False),  # It fits no row that is served later.
    Column("row", BigInteger),  # The `serial` of the row that it was given to.
    Column("replaced", Integer),  # The `outcome` that the row had.
    Index(None, "served_before", "model"),
)

log_writes = Table(
    "log_writes",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("written_at", BigInteger, nullable=False, index=True),
)

log_erasures = Table(
    "log_erasures",
    metadata,
    Column("serial", Serial, primary_key=True),
    Column("model", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("erased_at", Double, nullable=False),  # In seconds.
    Index(None, "model", "erased_at"),
)

# The files in which release 0.2.0 kept the log, until they have been moved into `predictions`.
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

logouts = Table(
    "logouts",
    metadata,
    Column("session", Text, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("expiry", BigInteger, nullable=False),
)
