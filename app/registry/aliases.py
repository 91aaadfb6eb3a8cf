"""Aliases, which are names that point to versions, and their history."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, insert, select, update

from app.core.errors import Conflict, Invalid
from app.core.values import Value, quoted
from app.registry.approval import ApprovalRule
from app.registry.canary import Canary
from app.registry.models import PRODUCTION, ModelState, begin_change, read_state
from app.storage.database import Database, Now
from app.storage.pagination import Page, Paging
from app.storage.schema import alias_moves, aliases, versions

Action = Literal["set", "delete", "rollback"]
MoveRow = Row[*tuple[Any, ...]]


class Alias(Value):
    model: str
    alias: str
    version: int
    previous: int | None
    """Where the alias pointed before this request."""
    canary: Canary | None = None


class Attribution(Value):
    """Who moved an alias, and why."""

    actor: str | None = None
    """The name or fingerprint of the API key. Null if the service has no keys."""
    reason: str | None = None


UNATTRIBUTED = Attribution()


class Move(Attribution):
    action: Action
    previous: int | None
    version: int | None
    """Where the alias went; null if it was deleted."""
    canary: Canary | None
    """The alias's canary after the move."""
    previous_serving: int | None
    """The version that was serving before the move. Null if an earlier release made the move."""
    undone: bool
    """Whether a rollback has taken this move back."""
    moved_at: datetime


def move_alias(
    connection: Connection,
    name: str,
    alias: str,
    version: int,
    expected: int | None = None,
    by: Attribution = UNATTRIBUTED,
    canary: Canary | None = None,
) -> Alias:
    """Set an alias and its canary, in the caller's transaction.

    Raises `alias_moved` unless the alias now points to `expected`, if given; 0 means unset. The
    transaction remains usable after that error.
    """
    state = begin_change(connection, name)
    state.resolve(str(version))
    if canary and state.resolve(str(canary.version)) == version:
        detail = f"The canary must be another version than {version}, which the alias points to."
        raise Invalid.at(["canary", "version"], "invalid_request", detail)
    _check_expected(state, alias, expected)
    current = state.aliases.get(alias)
    if (version, canary) != (current, state.canaries.get(alias)):
        _move(connection, state, alias, version, "set", by, canary)
    return Alias(model=name, alias=alias, version=version, previous=current, canary=canary)


class Aliases:
    def __init__(self, database: Database, approval: ApprovalRule) -> None:
        self._database = database
        self._approval = approval

    @contextmanager
    def _changing(
        self, name: str, by: Attribution, revision: int | None = None
    ) -> Iterator[Connection]:
        with self._database.write() as connection:
            if revision is not None:
                _check_revision(connection, name, revision)
            with self._approval.enforced(connection, name, by.actor):
                yield connection

    def point(
        self,
        name: str,
        alias: str,
        version: int,
        expected: int | None = None,
        by: Attribution = UNATTRIBUTED,
        canary: Canary | None = None,
        expected_revision: int | None = None,
    ) -> Alias:
        """`move_alias`, in a transaction of its own."""
        with self._changing(name, by, expected_revision) as connection:
            return move_alias(connection, name, alias, version, expected, by, canary)

    def delete(self, name: str, alias: str, by: Attribution = UNATTRIBUTED) -> None:
        with self._changing(name, by) as connection:
            state = begin_change(connection, name)
            state.resolve(alias)
            _move(connection, state, alias, None, "delete", by)

    def roll_back(
        self,
        name: str,
        alias: str,
        expected: int | None = None,
        by: Attribution = UNATTRIBUTED,
        expected_target: int | None = None,
        expected_revision: int | None = None,
    ) -> Alias:
        """End the alias's canary or, if it has none, undo its last change of version.

        Repeated rollbacks go further back. None restores a canary, since the version in it is
        usually the one being withdrawn.
        """
        with self._changing(name, by, expected_revision) as connection:
            state = begin_change(connection, name)
            _check_known(connection, state, alias)
            _check_expected(state, alias, expected)
            last = _last_change(connection, name, alias)
            if alias in state.canaries:
                target = state.aliases[alias]
                undone = (alias_moves.c.serial > last.serial) & alias_moves.c.canary.is_not(None)
            elif last.previous in state.versions:
                target, undone = last.previous, alias_moves.c.serial >= last.serial
            else:
                raise _cannot_roll_back(state, alias, last)
            if expected_target not in (None, target):
                raise _other_target(state, alias, target, expected_target)
            connection.execute(
                update(alias_moves).where(_undoable(name, alias), undone).values(undone=True)
            )
            _move(connection, state, alias, target, "rollback", by)
        return Alias(model=name, alias=alias, version=target, previous=state.aliases.get(alias))

    def last_change(self, name: str, alias: str) -> Move:
        """The last change of version that has not been undone."""
        with self._database.read() as connection:
            _check_known(connection, read_state(connection, name), alias)
            return _as_move(_last_change(connection, name, alias))

    def history(self, name: str, alias: str, paging: Paging) -> Page[Move]:
        moves = select(alias_moves).where(_matches_alias(alias_moves, name, alias))
        with self._database.read() as connection:
            _check_known(connection, read_state(connection, name), alias)
            return paging.page(connection, moves, alias_moves.c.serial, _as_move)

    def moves_of(self, name: str, version: int) -> list[tuple[str, Move]]:
        """Each move to or from a version, or of it as a canary, with its alias. Oldest first."""
        query = select(alias_moves).filter_by(model=name).order_by(alias_moves.c.serial)
        with self._database.read() as connection:
            moves = [(row.alias, _as_move(row)) for row in connection.execute(query)]
        return [
            (alias, move)
            for alias, move in moves
            if version in (move.version, move.previous, move.canary and move.canary.version)
        ]


def _matches_alias(table: Table, name: str, alias: str) -> ColumnElement[bool]:
    return (table.c.model == name) & (table.c.alias == alias)


def _undoable(name: str, alias: str) -> ColumnElement[bool]:
    is_rollback = alias_moves.c.action == "rollback"
    return _matches_alias(alias_moves, name, alias) & ~alias_moves.c.undone & ~is_rollback


def _last_change(connection: Connection, name: str, alias: str) -> MoveRow:
    """There always is one, since the move that first set the alias cannot be undone."""
    changed = alias_moves.c.previous.is_distinct_from(alias_moves.c.version)
    changes = select(alias_moves).where(_undoable(name, alias), changed)
    return connection.execute(changes.order_by(alias_moves.c.serial.desc()).limit(1)).one()


def _check_known(connection: Connection, state: ModelState, alias: str) -> None:
    """Raise NotFound unless the alias has a history, which a deleted alias keeps."""
    state.require_exists()
    moves = select(alias_moves.c.serial).where(_matches_alias(alias_moves, state.name, alias))
    if connection.scalar(moves.limit(1)) is None:
        raise state.unknown_alias(alias)


def _check_revision(connection: Connection, name: str, expected: int) -> None:
    """Beginning the change locks out other writers, and itself adds one to the revision."""
    state = begin_change(connection, name)
    state.require_exists()
    if state.revision != expected + 1:
        detail = f"The model {quoted(name)} has changed since revision {expected}. Read it again."
        raise Conflict("alias_moved", detail)


def _check_expected(state: ModelState, alias: str, expected: int | None) -> None:
    current = state.aliases.get(alias)
    if expected is not None and expected != (current or 0):
        place = f"points to version {current}" if current else "is not set"
        wanted = f"point to version {expected}" if expected else "be unset"
        raise Conflict(
            "alias_moved",
            f"The alias {quoted(alias)} {place}, but was expected to {wanted}. "
            "Someone may have moved it. Look at its history before you move it.",
        )


def _move(
    connection: Connection,
    state: ModelState,
    alias: str,
    version: int | None,
    action: Action,
    by: Attribution,
    canary: Canary | None = None,
) -> None:
    pointer = {
        "model": state.name,
        "alias": alias,
        "version": version,
        "canary": canary and canary.model_dump_json(),
    }
    connection.execute(delete(aliases).where(_matches_alias(aliases, state.name, alias)))
    if version is not None:
        connection.execute(insert(aliases).values(pointer))
        if alias == PRODUCTION:
            promoted = update(versions).filter_by(model=state.name, version=version)
            connection.execute(promoted.values(held_back=False))
    connection.execute(
        insert(alias_moves).values(
            **pointer,
            action=action,
            previous=state.aliases.get(alias),
            previous_serving=state.find(),
            attribution=by.model_dump_json(),
            undone=False,
            moved_at=Now(),
        )
    )


def _cannot_roll_back(state: ModelState, alias: str, last: MoveRow) -> Conflict:
    cause = (
        f"version {last.previous} has been deleted" if last.previous else "it was not set before"
    )
    if not last.previous and last.previous_serving in state.versions - {last.version}:
        cause += f", when version {last.previous_serving} was serving"
    return Conflict(
        "cannot_roll_back",
        f"The alias {quoted(alias)} cannot go back: {cause}. Point it at a version, or delete it.",
    )


def _other_target(state: ModelState, alias: str, target: int, expected: int | None) -> Conflict:
    effect = "end its canary" if alias in state.canaries else f"go to version {target}"
    return Conflict(
        "alias_moved",
        f"A rollback of the alias {quoted(alias)} would {effect}, and expected_target is "
        f"{expected}. Look at its history before moving it.",
    )


def _as_move(row: MoveRow) -> Move:
    return Move(
        **dict(Attribution.model_validate_json(row.attribution or "{}")),
        action=row.action,
        previous=row.previous,
        version=row.version,
        canary=Canary.model_validate_json(row.canary) if row.canary else None,
        previous_serving=row.previous_serving,
        undone=row.undone,
        moved_at=row.moved_at,
    )
