"""Aliases, which are names that point to versions, and their history."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, Table, delete, insert, select, update

from app.errors import Conflict
from app.registry.models import ModelState, begin_change, read_state
from app.storage.database import Database, Now
from app.storage.pagination import Page, Paging
from app.storage.schema import alias_moves, aliases
from app.values import Value, quoted

Action = Literal["set", "delete", "rollback"]


class Alias(Value):
    model: str
    alias: str
    version: int
    previous: int | None
    """Where the alias pointed before this request."""


class Move(Value):
    action: Action
    previous: int | None
    version: int | None
    """Where the alias went; null if it was deleted."""
    undone: bool
    """Whether a rollback has taken this move back."""
    moved_at: datetime


class Aliases:
    def __init__(self, database: Database) -> None:
        self._database = database

    def point(self, name: str, alias: str, version: int, expected: int | None = None) -> Alias:
        """Set the alias. Fails unless it now points to `expected`, if given; 0 means unset."""
        with self._database.write() as connection:
            state = begin_change(connection, name)
            state.resolve(str(version))
            current = state.aliases.get(alias)
            if expected is not None and expected != (current or 0):
                place = f"points to version {current}" if current else "is not set"
                raise Conflict(
                    "alias_moved",
                    f"The alias {quoted(alias)} {place}, and expected_version is {expected}. "
                    "Look at its history before moving it.",
                )
            if version != current:
                _move(connection, state, alias, version, "set")
        return Alias(model=name, alias=alias, version=version, previous=current)

    def delete(self, name: str, alias: str) -> None:
        with self._database.write() as connection:
            state = begin_change(connection, name)
            state.resolve(alias)
            _move(connection, state, alias, None, "delete")

    def roll_back(self, name: str, alias: str) -> Alias:
        """Undo the last move not yet undone, so that repeated rollbacks go further back."""
        undoable = select(alias_moves).where(
            _matches_alias(alias_moves, name, alias), ~alias_moves.c.undone
        )
        undoable = undoable.where(alias_moves.c.action != "rollback")
        with self._database.write() as connection:
            state = begin_change(connection, name)
            _check_known(connection, state, alias)
            last = connection.execute(undoable.order_by(alias_moves.c.serial.desc()).limit(1)).one()
            if last.previous not in state.versions:
                raise _cannot_roll_back(alias, last.previous)
            connection.execute(
                update(alias_moves).where(alias_moves.c.serial == last.serial).values(undone=True)
            )
            _move(connection, state, alias, last.previous, "rollback")
        return Alias(model=name, alias=alias, version=last.previous, previous=last.version)

    def history(self, name: str, alias: str, paging: Paging) -> Page[Move]:
        moves = select(alias_moves).where(_matches_alias(alias_moves, name, alias))
        with self._database.read() as connection:
            _check_known(connection, read_state(connection, name), alias)
            return paging.page(connection, moves, alias_moves.c.serial, _as_move)


def _matches_alias(table: Table, name: str, alias: str) -> ColumnElement[bool]:
    return (table.c.model == name) & (table.c.alias == alias)


def _check_known(connection: Connection, state: ModelState, alias: str) -> None:
    """Raise NotFound unless the alias has a history, which a deleted alias keeps."""
    state.resolve()
    moves = select(alias_moves.c.serial).where(_matches_alias(alias_moves, state.name, alias))
    if connection.scalar(moves.limit(1)) is None:
        raise state.unknown_alias(alias)


def _move(
    connection: Connection, state: ModelState, alias: str, version: int | None, action: Action
) -> None:
    pointer = {"model": state.name, "alias": alias, "version": version}
    connection.execute(delete(aliases).where(_matches_alias(aliases, state.name, alias)))
    if version is not None:
        connection.execute(insert(aliases).values(pointer))
    connection.execute(
        insert(alias_moves).values(
            **pointer,
            action=action,
            previous=state.aliases.get(alias),
            undone=False,
            moved_at=Now(),
        )
    )


def _cannot_roll_back(alias: str, previous: int | None) -> Conflict:
    reason = f"version {previous} has been deleted" if previous else "it was not set before"
    return Conflict(
        "cannot_roll_back",
        f"The alias {quoted(alias)} cannot go back: {reason}. Point it at a version, or delete it.",
    )


def _as_move(row: Row[*tuple[Any, ...]]) -> Move:
    return Move.model_validate(row, from_attributes=True)
