"""The registry's models. A model is a name, its version numbers and its aliases."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from sqlalchemy import ColumnElement, Connection, delete, exists, false, or_, select, update

from app.config.principal import PRINCIPAL
from app.config.roles import Role
from app.core.errors import Conflict, NotFound
from app.core.values import Value, listed, quoted
from app.registry.canary import Canary
from app.registry.monitoring import Monitoring
from app.storage.blobs import Blobs
from app.storage.database import Database
from app.storage.pagination import Page, Paging
from app.storage.schema import (
    alert_checks,
    alias_moves,
    aliases,
    models,
    schedule_runs,
    schedules,
    versions,
    webhook_attempts,
)

NAME = r"^[a-z0-9][a-z0-9_-]{0,62}$"
PRODUCTION = "production"
LATEST = "latest"
MAX_DIGITS = 64

Transaction = AbstractContextManager[Connection]


class Model(Value):
    name: str
    serving: int
    """The version that answers when a request names none: `production`, else the newest that was
    not held back. 0 if there is neither."""
    latest: int
    aliases: dict[str, int]
    canaries: dict[str, Canary]
    """The canary of each alias that has one."""
    revision: int
    """It rises with every change to the model. A move of an alias can be made to depend on it."""


class ModelState(Value):
    """What is needed to route a request. With no versions, the model does not exist."""

    name: str
    revision: int
    """Incremented by every change to the model."""
    versions: frozenset[int]
    latest: int | None
    fallback: int | None
    """The version that serves without `production`: the newest that was not held back."""
    aliases: dict[str, int]
    canaries: dict[str, Canary]
    monitoring: Monitoring
    log_name: str
    """What the prediction log calls the model. A later model of the same name has another."""

    def find(self, selector: str | None = None) -> int | None:
        """Look up a version number, an alias or `latest`. No selector means the serving version."""
        if selector is None:
            return self.aliases.get(PRODUCTION, self.fallback)
        if selector.isdecimal():
            number = int(selector) if len(selector) < MAX_DIGITS else None
            return number if number in self.versions else None
        return self.latest if selector == LATEST else self.aliases.get(selector)

    def canary(self, selector: str | None = None) -> Canary | None:
        """The canary of the alias that the selector names. No selector means `production`."""
        return self.canaries.get(selector or PRODUCTION)

    def route(self, selector: str | None, routing_key: bytes | None) -> str | None:
        """The selector that answers one prediction: the canary's version, or else `selector`."""
        canary = self.canary(selector)
        return str(canary.version) if canary and canary.takes(self.name, routing_key) else selector

    def resolve(self, selector: str | None = None) -> int:
        if (version := self.find(selector)) is not None:
            return version
        self.require_exists()
        if selector is None:
            raise Conflict(
                "not_serving",
                f"No version of {quoted(self.name)} is serving, since none has passed its gate or "
                "been approved. Point the alias `production` at one, train again with `promote`, "
                "or name a version, as in `?version=latest`.",
            )
        if selector.isdecimal():
            newest = listed(sorted(self.versions, reverse=True))
            number = selector[:MAX_DIGITS]
            detail = f"The model {quoted(self.name)} has no version {number}, only {newest}."
            raise NotFound("version_not_found", detail)
        raise self.unknown_alias(selector)

    def serving_or_latest(self) -> int:
        """The version that stands for the model, for work that needs none to be serving."""
        return self.find() or self.resolve(LATEST)

    def require_exists(self) -> None:
        if not self.versions:
            detail = (
                f"There is no model {quoted(self.name)}. Train it first; GET /models lists all."
            )
            raise NotFound("model_not_found", detail)

    def unknown_alias(self, alias: str) -> NotFound:
        return NotFound(
            "alias_not_found",
            f"The model {quoted(self.name)} has no alias {quoted(alias)}. "
            f"It has {listed(self.aliases) or 'none'}.",
        )

    def describe(self) -> Model:
        return Model(
            name=self.name,
            serving=self.find() or 0,
            latest=self.resolve(LATEST),
            aliases=self.aliases,
            canaries=self.canaries,
            revision=self.revision,
        )


def read_state(connection: Connection, name: str) -> ModelState:
    model = connection.execute(select(models).where(models.c.name == name)).first()
    query = select(versions.c.version, versions.c.held_back).where(versions.c.model == name)
    held_back = dict(connection.execute(query).all())
    pointers = connection.execute(
        select(aliases).where(aliases.c.model == name).order_by(aliases.c.alias)
    ).all()
    return ModelState(
        name=name,
        revision=model.revision if model else 0,
        monitoring=Monitoring.from_stored(model.monitoring if model else None),
        log_name=log_name(name, model.deletions if model else 0),
        versions=frozenset(held_back),
        latest=max(held_back, default=None),
        fallback=max((number for number in held_back if not held_back[number]), default=None),
        aliases={row.alias: row.version for row in pointers},
        canaries={
            row.alias: Canary.model_validate_json(row.canary) for row in pointers if row.canary
        },
    )


def begin_change(connection: Connection, name: str) -> ModelState:
    """Increment the model's revision, which replicas poll. This also locks out other writers."""
    connection.execute(
        update(models).where(models.c.name == name).values(revision=models.c.revision + 1)
    )
    return read_state(connection, name)


def change_monitoring(
    connection: Connection, name: str, changes: Monitoring
) -> tuple[Monitoring, Monitoring]:
    """Apply the fields that were set in `changes`. Returns all the settings, before and after."""
    state = begin_change(connection, name)
    state.require_exists()
    monitoring = state.monitoring.with_changes(changes)
    stored = update(models).values(monitoring=monitoring.model_dump_json())
    connection.execute(stored.where(models.c.name == name))
    return state.monitoring, monitoring


def end_monitoring(connection: Connection, name: str) -> None:
    """For a model that is deleted. Its schedule ends, and its log loses its name and is swept."""
    reset = update(models).values(monitoring=None, served_at=None, deletions=models.c.deletions + 1)
    connection.execute(reset.where(models.c.name == name))
    for table in (alert_checks, webhook_attempts, schedules):
        connection.execute(delete(table).filter_by(model=name))
    # A run that has not ended is deleted as it ends.
    connection.execute(delete(schedule_runs).filter_by(model=name, request=None))


def read_log_settings(connection: Connection) -> dict[str, Monitoring]:
    """Every model's settings, by its `log_name`."""
    return {
        log_name(model.name, model.deletions): Monitoring.from_stored(model.monitoring)
        for model in connection.execute(select(models))
    }


def log_name(name: str, deletions: int) -> str:
    return f"{name}/{deletions}" if deletions else name


def matches_any(name: ColumnElement[str], patterns: Iterable[str]) -> ColumnElement[bool]:
    """Whether a model's name matches one of a role's patterns."""
    as_sql = (pattern.replace("_", "/_").replace("*", "%") for pattern in patterns)
    return or_(false(), *(name.like(pattern, escape="/") for pattern in as_sql))


class Models:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs

    def state(self, name: str) -> ModelState:
        with self._database.read() as connection:
            return read_state(connection, name)

    def revisions(self) -> dict[str, int]:
        with self._database.read() as connection:
            return dict(connection.execute(select(models.c.name, models.c.revision)).all())

    def page(self, paging: Paging) -> Page[Model]:
        living = select(models.c.name).where(exists().where(versions.c.model == models.c.name))
        patterns = PRINCIPAL.get().roles.patterns(Role.PREDICT)
        with self._database.read() as connection:
            return paging.page(
                connection,
                living.where(matches_any(models.c.name, patterns)),
                models.c.name,
                lambda row: read_state(connection, row.name).describe(),
            )

    def delete(self, name: str, transaction: Transaction | None = None) -> None:
        with transaction or self._database.write() as connection:
            begin_change(connection, name).require_exists()
            end_monitoring(connection, name)
            for table in (aliases, alias_moves):
                connection.execute(delete(table).where(table.c.model == name))
            removal = delete(versions).where(versions.c.model == name)
            artifacts = connection.scalars(removal.returning(versions.c.artifact)).all()
            self._blobs.discard(connection, artifacts)
