"""Joining true labels to logged rows.

A row may still be in another process's buffer when its label comes. So labels are kept for a while,
with what they did. When a row that one of them fits is stored, they are undone and joined again.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection, delete, exists, select

from app.core.errors import Invalid
from app.core.ids import MAX_ID_LENGTH, RowId
from app.core.notices import Notice
from app.core.values import Cell, Label, as_text
from app.monitoring.log.lookup import absence_hint
from app.monitoring.log.rows import change_rows
from app.monitoring.log.schemas import OutcomesReceipt
from app.monitoring.log.store import (
    LogLayout,
    LogRow,
    LogStore,
    id_key,
    logged_versions,
    now,
    retention_start,
    rows_with_ids,
)
from app.pipeline.cells import ClassMatcher, LabelMap
from app.registry.models import ModelState
from app.storage.database import insert_rows, slices
from app.storage.schema import kept_outcomes, predictions

UNMATCHED_SHOWN = 10

Result = Literal["changed", "unchanged", "unmatched", "foreign"]


class Outcome(Struct, gc=False):
    """A row of the table `kept_outcomes`, which describes the fields."""

    id_key: bytes
    label: str
    served_before: int
    row: int | None = None
    replaced: int | None = None


class OutcomeJoin:
    """Takes ids and labels in batches. A label goes to the latest row with its id."""

    def __init__(
        self, store: LogStore, state: ModelState, serving: LogLayout, renamed: Mapping[str, Label]
    ) -> None:
        self._store, self._state, self._serving, self._renamed = store, state, serving, renamed
        self._received_at = now()
        self._classes: dict[str, str] = {}
        """By a label's text, its class as JSON. A blank label has none."""
        self._counts: Counter[str] = Counter()
        self._unmatched_ids: list[RowId] = []

    def check_labels(self, labels: Iterable[Cell]) -> None:
        """Refuse a label that is no class of the serving version, nor of any in the log."""
        texts = {as_text(label) for label in labels if label is not None}
        texts = self._find_classes(self._serving, texts)
        texts = {x for x in texts if LabelMap(self._renamed)(x) not in self._serving.inputs.markers}
        log = self._state.log_name
        with self._store.database.read() as connection:
            for version in logged_versions(connection, log):
                if texts:
                    texts = self._find_classes(self._store.layout(connection, log, version), texts)
        try:
            self._matcher(self._serving).match(list(texts))
        except Invalid as error:
            raise Invalid.at(["labels"], error.code, error.detail) from None

    def add(self, ids: Sequence[RowId], labels: Sequence[Cell]) -> None:
        """For labels that have been checked. Of two labels for one row, the later counts."""
        classes = (None if label is None else self._classes.get(as_text(label)) for label in labels)
        entries = [(x, label) for x, label in zip(ids, classes, strict=True) if x != "" and label]
        self._counts["skipped"] += len(ids) - len(entries)
        log, start = self._state.log_name, retention_start(self._state.monitoring)
        for some in slices(entries):
            outcomes = [Outcome(id_key(x), label, self._received_at) for x, label in some]
            with self._store.changing(log) as connection:
                rows = _fitting_rows(connection, log, outcomes, start)
                results = _join(self._store, connection, log, outcomes, rows)
                if self._state.monitoring.log:
                    _keep(connection, log, outcomes)
            self._counts.update(results)
            for (row_id, _), result in zip(some, results, strict=True):
                if result == "unmatched" and len(self._unmatched_ids) < UNMATCHED_SHOWN:
                    is_text = isinstance(row_id, str)
                    self._unmatched_ids.append(str(row_id)[:MAX_ID_LENGTH] if is_text else row_id)

    def receipt(self) -> OutcomesReceipt:
        counts, warnings = self._counts, []
        matched = counts["changed"] + counts["unchanged"]
        if counts["unmatched"] and not matched + counts["foreign"]:
            message = f"No logged row has any of these ids. {absence_hint(self._state)}"
            warnings.append(Notice(code="nothing_matched", message=message))
        if counts["foreign"]:
            message = (
                f"{counts['foreign']:,} of the labels were skipped, since the version that "
                "answered their rows has no such class."
            )
            warnings.append(Notice(code="class_of_other_version", message=message))
        return OutcomesReceipt(
            matched=matched,
            unmatched=counts["unmatched"],
            skipped=counts["skipped"] + counts["foreign"],
            changed=counts["changed"],
            unmatched_ids=self._unmatched_ids,
            warnings=warnings,
        )

    def _find_classes(self, layout: LogLayout, texts: set[str]) -> set[str]:
        """Note the texts that are classes of a version, and return the others."""
        matcher = self._matcher(layout)
        for text in texts:
            if (position := matcher.find(text)) is not None:
                self._classes[text] = json.dumps(layout.classes[position])
        return texts - self._classes.keys()

    def _matcher(self, layout: LogLayout) -> ClassMatcher:
        return ClassMatcher(layout.classes, layout.inputs.missing_values, self._renamed)


def join_kept(store: LogStore, connection: Connection, log: str, new: Sequence[LogRow]) -> None:
    """Join again the labels that came while these rows were on their way to the log."""
    kept, oldest = kept_outcomes.c, min(row.served_at for row in new)
    came_later = (kept.model == log) & (kept.served_before >= oldest)
    if not connection.scalar(select(exists().where(came_later))):
        return
    fields = kept["serial", *Outcome.__struct_fields__]
    removal = delete(kept_outcomes).where(came_later).returning(*fields)
    found = [
        row
        for some in slices(list({row.id_key for row in new}))
        for row in connection.execute(removal.where(kept.id_key.in_(some)))
    ]
    if outcomes := [Outcome(*row[1:]) for row in sorted(found)]:
        _join(store, connection, log, outcomes, _fitting_rows(connection, log, outcomes, 0))
        _keep(connection, log, outcomes)


def _fitting_rows(
    connection: Connection, log: str, outcomes: Sequence[Outcome], start: int
) -> list[LogRow]:
    keys = (outcome.id_key for outcome in outcomes)
    return rows_with_ids(connection, log, keys, predictions.c.served_at >= start)


def _join(
    store: LogStore, connection: Connection, log: str, outcomes: list[Outcome], stored: list[LogRow]
) -> list[Result]:
    """Undo what the outcomes did before, if anything, and then apply them in order."""
    rows = {row.serial: copy(row) for row in stored}
    by_id = defaultdict(list)
    for row in rows.values():
        by_id[row.id_key].append(row)
    for outcome in reversed(outcomes):
        if outcome.row in rows:
            rows[outcome.row].outcome = outcome.replaced

    @cache
    def position(version: int, label: str) -> int | None:
        return store.layout(connection, log, version).matcher.find(json.loads(label))

    def apply(outcome: Outcome) -> Result:
        outcome.row = None
        fitting = [row for row in by_id[outcome.id_key] if row.served_at <= outcome.served_before]
        if not fitting:
            return "unmatched"
        row = fitting[-1]
        if (found := position(row.version, outcome.label)) is None:
            return "foreign"
        outcome.row, outcome.replaced, row.outcome = row.serial, row.outcome, found
        return "unchanged" if found == outcome.replaced else "changed"

    results = list(map(apply, outcomes))
    change_rows(store, connection, log, stored, list(rows.values()))
    return results


def _keep(connection: Connection, log: str, outcomes: Sequence[Outcome]) -> None:
    rows = [(log, *astuple(outcome)) for outcome in outcomes]
    insert_rows(connection, kept_outcomes, ["model", *Outcome.__struct_fields__], rows)
