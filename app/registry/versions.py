"""The registry's versions: their database rows, and how the API shows them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from app.core.errors import Conflict
from app.core.notices import Notice
from app.core.values import Value, listed, quoted
from app.evaluation.lead_metric import LeadMetric, lead_metric
from app.registry.approval import ApprovalRule
from app.registry.datasets import link_datasets
from app.registry.models import (
    PRODUCTION,
    ModelState,
    Transaction,
    begin_change,
    end_monitoring,
    read_state,
)
from app.storage.blobs import Blob, Blobs
from app.storage.database import Database, Now, insert_if_absent
from app.storage.pagination import Page, Paging
from app.storage.schema import models, versions
from app.training.report import Report
from app.training.request import Decision

WEAK_VERSION_SERVING = "weak_version_serving"


class VersionStatus(Value):
    """A version's identity and aliases in the registry."""

    model: str
    version: int
    created_at: datetime
    serving: bool
    """Whether this version answers requests that name no version."""
    aliases: list[str]


class Version(Report, VersionStatus):
    """An immutable, trained classifier, and all that its training found."""


class ReportSummary(Value):
    """The report's fields that a list shows, stored apart since a report can be megabytes."""

    algorithm: str
    rows: int
    n_features: int
    n_classes: int
    accuracy: float | None
    balanced_accuracy: float | None
    warning_count: int
    description: str | None
    parent: int | None = None
    decision: Decision | None = None
    average_precision: float | None = None
    lead_metric: LeadMetric = "accuracy"
    """Which of the three figures says most about this version."""

    @classmethod
    def of(cls, report: Report) -> Self:
        metrics = report.metrics
        return cls(
            algorithm=report.algorithm,
            rows=report.rows,
            n_features=sum(feature.used for feature in report.features),
            n_classes=len(report.classes),
            accuracy=metrics.accuracy if metrics else None,
            balanced_accuracy=metrics.balanced_accuracy if metrics else None,
            warning_count=len(report.warnings),
            description=report.description,
            parent=report.parent,
            decision=report.decision,
            average_precision=metrics.average_precision if metrics else None,
            lead_metric=lead_metric(metrics),
        )


class VersionSummary(ReportSummary, VersionStatus):
    """A version in brief."""


@dataclass(frozen=True)
class StoredVersion:
    """A version, and where its artifact is."""

    model: str
    version: int
    blob: Blob


class Versions:
    def __init__(self, database: Database, blobs: Blobs, approval: ApprovalRule) -> None:
        self._database = database
        self._blobs = blobs
        self._approval = approval

    def add(
        self,
        connection: Connection,
        name: str,
        artifact: Blob,
        report: Report,
        *,
        imported: bool = False,
        needs_approval: bool = False,
        rows_checksum: str | None = None,
    ) -> Version:
        """Register an artifact as the model's next version, in the caller's transaction."""
        state, misreads_arrays = begin_addition(connection, name), False
        if state.find() is not None:
            serving = read_version(connection, name, None)
            # An imported version's `features` were not given with this model's callers in mind.
            order_was_asked = not imported and bool((report.request or {}).get("features"))
            misreads_arrays = not order_was_asked and _moves_a_feature(report, serving)
            report = _with_order_warning(report, serving, misreads_arrays)
        was_refused = report.promotion is not None and not report.promotion.moved
        awaits_promotion = needs_approval or (bool(state.versions) and state.find() is None)
        count = update(models).where(models.c.name == name).returning(models.c.last_version)
        number = connection.scalars(count.values(last_version=models.c.last_version + 1)).one()
        self._blobs.keep(connection, artifact)
        connection.execute(
            insert(versions).values(
                model=name,
                version=number,
                artifact=artifact.key,
                created_at=Now(),
                synopsis=ReportSummary.of(report).model_dump_json(),
                report=report.model_dump_json(),
                held_back=was_refused or awaits_promotion or misreads_arrays,
                weak=report.is_no_better_than_baseline,
                trained_on_log=report.data is not None and report.data.log is not None,
                rows_checksum=rows_checksum,
            )
        )
        if report.data is not None:
            link_datasets(connection, name, number, [each.id for each in report.data.datasets])
        return read_version(connection, name, str(number))

    def with_present_status(self, version: Version) -> Version:
        """A version as a job recorded it, with whether it serves now and its present aliases."""
        with self._database.read() as connection:
            return _with_status(version, read_state(connection, version.model))

    def get(self, name: str, selector: str | None) -> Version:
        with self._database.read() as connection:
            return read_version(connection, name, selector)

    def is_held_back(self, name: str, number: int) -> bool:
        """Whether it still waits for someone to promote it, or was deleted."""
        query = select(versions.c.held_back).where(_matches_version(name, number))
        with self._database.read() as connection:
            return connection.scalar(query) is not False

    def find_by_rows(self, name: str, rows_checksum: str) -> list[int]:
        """The versions for which a query or a location gave these rows, newest first."""
        query = select(versions.c.version).filter_by(model=name, rows_checksum=rows_checksum)
        with self._database.read() as connection:
            return sorted(connection.scalars(query), reverse=True)

    def locate(self, name: str, selector: str | None) -> StoredVersion:
        with self._database.read() as connection:
            number = read_state(connection, name).resolve(selector)
            key = connection.scalars(
                select(versions.c.artifact).where(_matches_version(name, number))
            ).one()
            return StoredVersion(name, number, self._blobs.find(connection, key))

    def page(self, name: str, paging: Paging) -> Page[VersionSummary]:
        with self._database.read() as connection:
            state = read_state(connection, name)
            state.require_exists()
            columns = (versions.c[each] for each in ("version", "created_at", "synopsis", "weak"))
            return paging.page(
                connection,
                select(*columns).where(versions.c.model == name),
                versions.c.version,
                lambda row: _summary(connection, state, row),
            )

    def delete(
        self,
        name: str,
        number: int,
        transaction: Transaction | None = None,
        actor: str | None = None,
    ) -> None:
        with (
            transaction or self._database.write() as connection,
            self._approval.enforced(connection, name, actor),
        ):
            state = begin_change(connection, name)
            if aliases := _aliases_of(state, state.resolve(str(number))):
                raise Conflict(
                    "version_in_use",
                    f"Version {number} of {quoted(name)} has the alias {listed(aliases)}. "
                    "Move or delete the alias first.",
                )
            if tried := [alias for alias, one in state.canaries.items() if one.version == number]:
                raise Conflict(
                    "version_in_use",
                    f"Version {number} of {quoted(name)} is the canary of {listed(tried)}. "
                    "End the canary first.",
                )
            if state.versions == {number}:
                end_monitoring(connection, name)
            removal = (
                delete(versions)
                .where(_matches_version(name, number))
                .returning(versions.c.artifact)
            )
            self._blobs.discard(connection, connection.scalars(removal).all())


def begin_addition(connection: Connection, name: str) -> ModelState:
    """`begin_change`, for a model that may not exist yet."""
    insert_if_absent(connection, models, name=name, last_version=0, revision=0)
    return begin_change(connection, name)


def _matches_version(name: str, number: int) -> ColumnElement[bool]:
    return (versions.c.model == name) & (versions.c.version == number)


def read_version(connection: Connection, name: str, selector: str | None) -> Version:
    state = read_state(connection, name)
    row = connection.execute(
        select(versions).where(_matches_version(name, state.resolve(selector)))
    ).one()
    report = Report.model_validate_json(row.report)
    return _with_status(Version(**dict(_placement(state, row)), **dict(report)), state)


def _summary(
    connection: Connection, state: ModelState, row: Row[*tuple[Any, ...]]
) -> VersionSummary:
    summary = ReportSummary.model_validate_json(row.synopsis)
    if summary.model_fields_set != ReportSummary.model_fields.keys():  # An earlier release's.
        stored = select(versions.c.report).where(_matches_version(state.name, row.version))
        summary = ReportSummary.of(Report.model_validate_json(connection.scalars(stored).one()))
    fields = dict(summary)
    fields["warning_count"] += row.weak and row.version == _serving_unpromoted(state)
    return VersionSummary(**dict(_placement(state, row)), **fields)


def _aliases_of(state: ModelState, number: int) -> list[str]:
    return [alias for alias, target in state.aliases.items() if target == number]


def _placement(state: ModelState, row: Row[*tuple[Any, ...]]) -> VersionStatus:
    return VersionStatus(
        model=state.name,
        version=row.version,
        created_at=row.created_at,
        serving=row.version == state.find(),
        aliases=_aliases_of(state, row.version),
    )


def _serving_unpromoted(state: ModelState) -> int | None:
    """The version that serves only because it is the newest."""
    return None if PRODUCTION in state.aliases else state.fallback


def _with_status(version: Version, state: ModelState) -> Version:
    """Whether a version serves can change at any time, so nothing that is stored says it."""
    number = version.version
    warnings = [each for each in version.warnings if each.code != WEAK_VERSION_SERVING]
    if number == _serving_unpromoted(state) and version.is_no_better_than_baseline:
        message = (
            "This version is no better than the baseline, and it is serving because the alias "
            "`production` is not set. Point `production` at a better one, or train with `promote`."
        )
        warnings.insert(0, Notice(code=WEAK_VERSION_SERVING, message=message))
    status = {"serving": number == state.find(), "aliases": _aliases_of(state, number)}
    return version.model_copy(update=status | {"warnings": warnings})


def _moves_a_feature(report: Report, serving: Version) -> bool:
    """Whether an array that suits the serving version would be accepted, and read otherwise."""
    new, old = ([feature.name for feature in each.features] for each in (report, serving))
    return len(new) == len(old) and not set(old).isdisjoint(
        name for name, before in zip(new, old, strict=True) if name != before
    )


def _with_order_warning(report: Report, serving: Version, held_back: bool) -> Report:
    """Rows sent as arrays are matched by position, so a reordering would go unnoticed."""
    new, old = ([feature.name for feature in each.features] for each in (report, serving))
    if new == old:
        return report
    message = (
        f"The feature order is {listed(new)}; in version {serving.version}, which was serving, it "
        f"is {listed(old)}. Callers who send rows as arrays must follow it, or name their "
        "`columns`."
    )
    if held_back:
        message += " So this version was held back. To serve it, point `production` at it."
    warning = Notice(code="feature_order_changed", message=message)
    return report.model_copy(update={"warnings": [*report.warnings, warning]})
