"""The registry's datasets: a profile each, and the blobs that hold its partitions.

A role for some models finds only the datasets that it made, and those that trained its models.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import uuid4

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Connection, Row, Select, delete, exists, insert, select, true

from app.config.principal import PRINCIPAL
from app.config.roles import Role
from app.core.errors import Conflict, Forbidden, NotFound
from app.core.values import Value, listed, quoted
from app.registry.models import matches_any
from app.registry.upgrade import upgrade_profile
from app.storage.blobs import Blob, Blobs
from app.storage.database import Database, Now
from app.storage.pagination import Page, Paging
from app.storage.schema import (
    dataset_files,
    datasets,
    job_datasets,
    jobs,
    partitions,
    version_datasets,
)
from app.tables.files.options import ReadOptions
from app.tables.files.profile import FileProfile, Profile

_HAS_FILE = exists().where(dataset_files.c.dataset == datasets.c.id).label("has_file")
_TRAINED = exists().where(version_datasets.c.dataset == datasets.c.id)


class DatasetIdentity(Value):
    id: str
    name: str
    """The uploaded file's name, the location that was read, or the connection that was queried."""
    created_at: datetime
    options: dict[str, JsonValue]
    """The read options that were given, where they differ from the defaults."""
    has_file: bool
    """Whether the file was kept, and so can be read again."""


class Dataset(FileProfile, DatasetIdentity):
    """A stored table: its columns, and how its file was read."""


class DatasetSummary(DatasetIdentity):
    """A dataset in brief."""

    rows: int
    n_columns: int


@dataclass(frozen=True)
class StoredDataset:
    profile: Profile
    keys: Sequence[str]
    """The blob key of each partition, in order."""
    name: str = ""


class Datasets:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def add(
        self,
        connection: Connection,
        name: str,
        profile: Profile,
        parts: Sequence[Blob],
        options: ReadOptions,
        dataset_id: str | None = None,
        file: Blob | None = None,
        *,
        is_temporary: bool = False,
    ) -> Dataset:
        """Register stored partitions as a new dataset, in the caller's transaction.

        A temporary one lasts for as long as a version that was trained on it.
        """
        given = options.model_dump_json(
            include=set(ReadOptions.model_fields), exclude_defaults=True
        )
        dataset_id = dataset_id or new_dataset_id()
        connection.execute(
            insert(datasets).values(
                id=dataset_id,
                name=name,
                created_at=Now(),
                rows=profile.rows,
                n_columns=len(profile.columns),
                profile=profile.model_dump_json(),
                options=given,
                checksum=profile.checksum,
                is_temporary=is_temporary,
                created_by=PRINCIPAL.get().actor,
            )
        )
        for position, blob in enumerate(parts):
            self._blobs.keep(connection, blob)
            place = {"dataset": dataset_id, "position": position, "blob": blob.key}
            connection.execute(insert(partitions).values(place))
        if file is not None:
            self._blobs.keep(connection, file)
            connection.execute(insert(dataset_files).values(dataset=dataset_id, blob=file.key))
        return _as_dataset(_row(connection, dataset_id))

    def get(self, dataset_id: str) -> Dataset:
        with self._database.read() as connection:
            return _as_dataset(_row(connection, dataset_id))

    def contents(self, dataset_id: str) -> StoredDataset:
        with self._database.read() as connection:
            row = _row(connection, dataset_id)
            keys = _partition_keys(connection, dataset_id)
        profile = upgrade_profile(Profile.model_validate_json(row.profile))
        return StoredDataset(profile, keys, row.name)

    def kept_file(self, dataset_id: str) -> tuple[str, Blob]:
        """The name and the blob of the file that the dataset was read from."""
        query = select(datasets.c.name, dataset_files.c.blob).outerjoin(dataset_files)
        with self._database.read() as connection:
            row = _fetch_row(connection, query, dataset_id)
            if row.blob is None:
                raise Conflict(
                    "file_not_kept",
                    f"The dataset {dataset_id} was uploaded without `keep_file`, so it cannot be "
                    "read again. Upload the file again.",
                )
            return row.name, self._blobs.find(connection, row.blob)

    def find(self, checksum: str) -> str | None:
        """The id of the oldest dataset with this checksum."""
        query = select(datasets.c.id).where(datasets.c.checksum == checksum, _is_own(Role.TRAIN))
        with self._database.read() as connection:
            found: str | None = connection.scalar(query.order_by(datasets.c.serial).limit(1))
        return found

    def page(self, paging: Paging) -> Page[DatasetSummary]:
        query = select(*(column for column in datasets.c if column.name != "profile"), _HAS_FILE)
        with self._database.read() as connection:
            return paging.page(
                connection,
                query.where(_is_own(Role.TRAIN)),
                datasets.c.serial,
                lambda row: DatasetSummary(
                    **_identity(row), rows=row.rows, n_columns=row.n_columns
                ),
            )

    def delete(self, dataset_id: str) -> None:
        with self._database.write() as connection:
            lock_dataset(connection, dataset_id)
            _require_deletable(connection, dataset_id)
            unfinished = select(jobs.c.id).join(job_datasets).where(jobs.c.finished_at.is_(None))
            readers = unfinished.where(job_datasets.c.dataset == dataset_id)
            if users := connection.scalars(readers).all():
                raise Conflict(
                    "dataset_in_use",
                    f"The dataset {dataset_id} is used by the unfinished job {listed(users)}. "
                    "Wait for the job, or cancel it.",
                )
            for table in (partitions, dataset_files):
                removal = delete(table).where(table.c.dataset == dataset_id).returning(table.c.blob)
                self._blobs.discard(connection, connection.scalars(removal).all())
            connection.execute(delete(datasets).where(datasets.c.id == dataset_id))

    def delete_unneeded(self) -> None:
        """Delete the temporary datasets whose versions are gone."""
        with self._database.read() as connection:
            query = select(datasets.c.id).where(datasets.c.is_temporary, ~_TRAINED)
            unneeded = connection.scalars(query).all()
        for dataset_id in unneeded:
            with suppress(Conflict, NotFound):  # A job reads it, or another replica was first.
                self.delete(dataset_id)


def new_dataset_id() -> str:
    return uuid4().hex


def lock_dataset(connection: Connection, dataset_id: str) -> None:
    """Lock the dataset's row, so that it cannot be deleted while a job is being queued for it."""
    _fetch_row(connection, select(datasets.c.id).with_for_update(), dataset_id)


def link_datasets(connection: Connection, model: str, version: int, ids: Sequence[str]) -> None:
    """Record what a version was trained on. An import gains no dataset by naming it."""
    own = select(datasets.c.id).where(
        datasets.c.id.in_([*filter(str.isalnum, ids)]), _is_own(Role.TRAIN)
    )
    for dataset_id in connection.scalars(own).all():
        link = {"model": model, "version": version, "dataset": dataset_id}
        connection.execute(insert(version_datasets).values(link))


def _is_own(role: Role) -> ColumnElement[bool]:
    """Whether the caller made the dataset, or has that role for a model that it trained."""
    actor, roles = PRINCIPAL.get()
    if roles.everywhere >= role:
        return true()
    has_role = matches_any(version_datasets.c.model, roles.patterns(role))
    return (datasets.c.created_by == actor) | _TRAINED.where(has_role)


def _require_deletable(connection: Connection, dataset_id: str) -> None:
    patterns = PRINCIPAL.get().roles.patterns(Role.ADMIN)
    is_shared = _TRAINED.where(~matches_any(version_datasets.c.model, patterns))
    query = select(datasets.c.id).filter_by(id=dataset_id).where(_is_own(Role.ADMIN), ~is_shared)
    if connection.scalar(query) is None:
        raise Forbidden(
            "role_too_low",
            f"The dataset {dataset_id} does not belong to this key's or token's models alone, so "
            "deleting it needs the role `admin` for all models.",
        )


def _row(connection: Connection, dataset_id: str) -> Row[*tuple[Any, ...]]:
    return _fetch_row(connection, select(datasets, _HAS_FILE), dataset_id)


def _fetch_row(
    connection: Connection, query: Select[*tuple[Any, ...]], dataset_id: str
) -> Row[*tuple[Any, ...]]:
    query = query.where(datasets.c.id == dataset_id, _is_own(Role.TRAIN))
    # The id is checked first, because PostgreSQL rejects a query parameter that holds a NUL.
    if not dataset_id.isalnum() or (row := connection.execute(query).first()) is None:
        detail = f"There is no dataset {quoted(dataset_id)}. GET /datasets lists them."
        raise NotFound("dataset_not_found", detail)
    return row


def _partition_keys(connection: Connection, dataset_id: str) -> Sequence[str]:
    query = select(partitions.c.blob).where(partitions.c.dataset == dataset_id)
    return connection.scalars(query.order_by(partitions.c.position)).all()


def _as_dataset(row: Row[*tuple[Any, ...]]) -> Dataset:
    profile = Profile.model_validate_json(row.profile)
    fields = {name: getattr(profile, name) for name in FileProfile.model_fields}
    return Dataset(**_identity(row), **fields)


def _identity(row: Row[*tuple[Any, ...]]) -> dict[str, Any]:
    stored = {name: getattr(row, name) for name in DatasetIdentity.model_fields}
    return stored | {"options": json.loads(row.options or "{}")}
