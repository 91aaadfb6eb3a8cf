"""The registry's versions: their database rows, and how the API shows them."""

import logging
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from app.errors import Conflict
from app.notices import Notice
from app.registry.models import PRODUCTION, ModelState, begin_change, read_state, store_monitoring
from app.registry.monitoring import delete_log
from app.storage.blobs import Blob, Blobs
from app.storage.database import Database, Now, insert_if_absent
from app.storage.pagination import Page, Paging
from app.storage.schema import models, versions
from app.training.report import Report
from app.values import Value, listed, quoted

log = logging.getLogger(__name__)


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
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def add(self, connection: Connection, name: str, artifact: Blob, report: Report) -> Version:
        """Register an artifact as the model's next version, in the caller's transaction."""
        state = begin_addition(connection, name)
        if (serving := state.find()) is not None:
            report = _with_order_warning(report, read_version(connection, name, str(serving)))
        if PRODUCTION not in state.aliases:
            report = _with_weak_version_warning(report, state)
        count = update(models).where(models.c.name == name).returning(models.c.last_version)
        number = connection.scalar(count.values(last_version=models.c.last_version + 1))
        self._blobs.keep(connection, artifact)
        connection.execute(
            insert(versions).values(
                model=name,
                version=number,
                artifact=artifact.key,
                created_at=Now(),
                synopsis=ReportSummary.of(report).model_dump_json(),
                report=report.model_dump_json(),
            )
        )
        return read_version(connection, name, str(number))

    def get(self, name: str, selector: str | None) -> Version:
        with self._database.read() as connection:
            return read_version(connection, name, selector)

    def locate(self, name: str, selector: str | None) -> StoredVersion:
        with self._database.read() as connection:
            number = read_state(connection, name).resolve(selector)
            key = connection.scalars(
                select(versions.c.artifact).where(_matches_version(name, number))
            ).one()
            return StoredVersion(name, number, self._blobs.find(connection, key))

    def page(self, name: str, paging: Paging) -> Page[VersionSummary]:
        query = select(versions.c.version, versions.c.created_at, versions.c.synopsis)
        with self._database.read() as connection:
            state = read_state(connection, name)
            state.resolve()
            return paging.page(
                connection,
                query.where(versions.c.model == name),
                versions.c.version,
                lambda row: VersionSummary(
                    **dict(_placement(state, row)),
                    **dict(ReportSummary.model_validate_json(row.synopsis)),
                ),
            )

    def delete(self, name: str, number: int) -> None:
        with self._database.write() as connection:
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
                store_monitoring(connection, name, None)
                delete_log(connection, self._blobs, name)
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
    return Version(**dict(_placement(state, row)), **dict(Report.model_validate_json(row.report)))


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


def _with_weak_version_warning(report: Report, state: ModelState) -> Report:
    """For a version that is about to serve only because it is the newest."""
    if not report.is_no_better_than_baseline:
        return report
    message = "This version is no better than the baseline, and it is NOW SERVING"
    if state.latest is None:
        message += ", since it is the model's only version."
    else:
        message += (
            f" in place of version {state.latest}, since the alias `production` is not set. Point "
            f"`production` at version {state.latest} to go back, and train with `promote`."
        )
    log.warning(message, extra={"fields": {"model": state.name}})
    warning = Notice(code="weak_version_serving", message=message)
    return report.model_copy(update={"warnings": [warning, *report.warnings]})


def _with_order_warning(report: Report, serving: Version) -> Report:
    """Rows sent as arrays are matched by position, so a reordering would go unnoticed."""
    new, old = ([feature.name for feature in each.features] for each in (report, serving))
    if new == old:
        return report
    warning = Notice(
        code="feature_order_changed",
        message=f"The feature order is {listed(new)}; in version {serving.version}, which was "
        f"serving, it is {listed(old)}. Callers who send rows as arrays must follow it, or name "
        "their `columns`.",
    )
    return report.model_copy(update={"warnings": [*report.warnings, warning]})
