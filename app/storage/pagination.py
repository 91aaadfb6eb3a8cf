"""Keyset pagination. The cursor is the last key seen, so concurrent writes shift no page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field
from sqlalchemy import Column, Connection, Row, Select

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: Sequence[Item]
    next: str | None = Field(description="The `cursor` of the next page; null on the last.")


@dataclass(frozen=True)
class Paging:
    """Up to `limit` rows after `cursor`. Text keys ascend, and integer keys descend."""

    limit: int = 100
    cursor: str | None = None

    def page(
        self,
        connection: Connection,
        query: Select[*tuple[Any, ...]],
        key: Column[Any],
        item: Callable[[Row[*tuple[Any, ...]]], Item],
    ) -> Page[Item]:
        numbered = key.type.python_type is int
        if self.cursor is not None:
            query = query.where(key < int(self.cursor) if numbered else key > self.cursor)
        query = query.order_by(key.desc() if numbered else key).limit(self.limit + 1)
        rows = connection.execute(query).all()
        shown = rows[: self.limit]
        following = str(shown[-1]._mapping[key]) if len(rows) > self.limit else None
        return Page(items=[item(row) for row in shown], next=following)
