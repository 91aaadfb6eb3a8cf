"""The second approver: whoever trained a version may not give it the model's traffic."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, select

from app.core.errors import Forbidden
from app.registry.models import ModelState, begin_change, read_state
from app.storage.schema import versions
from app.training.report import Report


class ApprovalRule:
    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on

    @contextmanager
    def enforced(self, connection: Connection, name: str, actor: str | None) -> Iterator[None]:
        """Around a change to a model, in its transaction.

        It compares what serves before and after, since a rollback, a canary and a deletion can
        all give a version traffic.
        """
        if not self._is_on:
            yield
            return
        before = begin_change(connection, name)
        yield
        for number in _gaining_traffic(before, read_state(connection, name)):
            stored = select(versions.c.report).filter_by(model=name, version=number)
            authors = Report.model_validate_json(connection.scalars(stored).one()).authors
            if actor is None or actor in authors:
                raise Forbidden(
                    "second_approver_required",
                    f"This would make version {number} serve. Someone other than whoever trained "
                    f"it ({', '.join(authors) or 'unknown'}) must do that, with a key or token of "
                    "their own (CLASSIFYD_SECOND_APPROVER).",
                )


def _gaining_traffic(before: ModelState, after: ModelState) -> Iterator[int]:
    if (serving := after.find()) and serving != before.find():
        yield serving
    old, new = before.canary(), after.canary()
    if new and not (old and old.version == new.version and old.share >= new.share):
        yield new.version
