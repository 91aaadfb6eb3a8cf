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
from app.core.values import Cell, Label, as_text, quoted
from app.monitoring.log.lookup import absence_hint
from app.monitoring.log.rows import change_rows
from app.monitoring.log.schemas import Match, OutcomesReceipt
from app.monitoring.log.store import (
    DAY,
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

Result = Literal["changed", "unchanged", "unmatched", "other_time", "ambiguous", "foreign"]
_UNMATCHED = ("unmatched", "other_time")
_WARNINGS = {
    "ambiguous": (
        "ambiguous_outcomes",
        "were not applied, since each fits several rows. Send each row's time too, as `times` or "
        "in the file's time column, or set `match` to `latest` to label the newest.",
    ),
    "other_time": (
        "other_times",
        "were not applied, since their ids are in the log only at other times. A row that was "
        "scored without a time has that of its serving.",
    ),
    "foreign": (
        "class_of_other_version",
        "were skipped, since the version that answered their rows has no such class.",
    ),
}


class Outcome(Struct, gc=False):
    """A row of the table `kept_outcomes`, which describes the fields."""

    id_key: bytes
    label: str
    time: int | None
    takes_latest: bool
    served_before: int
    row: int | None = None
    replaced: int | None = None


class OutcomeJoin:
    """Takes labels in batches. A label fits the rows with its id and, if it has one, its time."""

    def __init__(
        self,
        store: LogStore,
        state: ModelState,
        serving: LogLayout,
        renamed: Mapping[str, Label],
        match: Match = "unique",
    ) -> None:
        self._store, self._state, self._serving, self._renamed = store, state, serving, renamed
        self._received_at, self._takes_latest = now(), match == "latest"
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
            raise Invalid.at(
                ["labels"], error.code, error.detail, error.errors[0].choices
            ) from None

    def add(
        self,
        ids: Sequence[RowId],
        labels: Sequence[Cell],
        times: Sequence[int | None] | None = None,
    ) -> None:
        """For labels that have been checked. Of two labels for one row, the later counts."""
        classes = (None if label is None else self._classes.get(as_text(label)) for label in labels)
        entries = [
            (row_id, self._outcome(row_id, label, time))
            for row_id, label, time in zip(ids, classes, times or [None] * len(ids), strict=True)
            if row_id != "" and label
        ]
        self._counts["skipped"] += len(ids) - len(entries)
        entries.sort(key=lambda entry: entry[1].time or 0)  # So each slice changes few totals.
        log, start = self._state.log_name, retention_start(self._state.monitoring)
        for some in slices(entries):
            outcomes = [outcome for _, outcome in some]
            with self._store.changing(log) as connection:
                results = _join(self._store, connection, log, outcomes, start, self._received_at)
                if self._state.monitoring.log:
                    _keep(connection, log, outcomes, results)
            self._counts.update(results)
            for (row_id, _), result in zip(some, results, strict=True):
                if result in _UNMATCHED and len(self._unmatched_ids) < UNMATCHED_SHOWN:
                    shown = row_id[:MAX_ID_LENGTH] if isinstance(row_id, str) else row_id
                    self._unmatched_ids.append(shown)

    def receipt(self) -> OutcomesReceipt:
        counts = self._counts
        warnings = [
            Notice(code=code, message=f"{counts[result]:,} of the labels {text}")
            for result, (code, text) in _WARNINGS.items()
            if counts[result]
        ]
        schema = self._serving.inputs
        if counts["ambiguous"] and schema.time_column and not schema.has_dated_rows:
            message = (
                f"{quoted(schema.time_column)} holds no dates, so it cannot tell an id's rows "
                "apart. Give the rows dates when they are scored, as `time` or `times`."
            )
            warnings.append(Notice(code="undated_rows", message=message))
        if counts["unmatched"] and counts["unmatched"] + counts["skipped"] == counts.total():
            message = (
                f"No logged row has any of these ids. {absence_hint(self._state)} If the rows "
                "were scored without their ids, score them again and name the `id_column`."
            )
            warnings.append(Notice(code="nothing_matched", message=message))
        return OutcomesReceipt(
            matched=counts["changed"] + counts["unchanged"],
            unmatched=counts["unmatched"] + counts["other_time"],
            ambiguous=counts["ambiguous"],
            skipped=counts["skipped"] + counts["foreign"],
            changed=counts["changed"],
            unmatched_ids=self._unmatched_ids,
            warnings=warnings,
        )

    def _outcome(self, row_id: RowId, label: str, time: int | None) -> Outcome:
        """Without a time, a label cannot be about a row that is served after it."""
        served_before = self._received_at + (0 if time is None else DAY)
        return Outcome(id_key(row_id), label, time, self._takes_latest, served_before)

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
        _keep(connection, log, outcomes, _join(store, connection, log, outcomes))


def _join(
    store: LogStore,
    connection: Connection,
    log: str,
    outcomes: list[Outcome],
    start: int = 0,
    received_at: int | None = None,
) -> list[Result]:
    """Undo what the outcomes did before, if anything, and then apply them in order."""
    keys, current = (outcome.id_key for outcome in outcomes), ~predictions.c.superseded
    stored = rows_with_ids(connection, log, keys, current, predictions.c.served_at >= start)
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
        fitting = [row for row in fitting if outcome.time in (None, row.time)]
        if not fitting:
            return (
                "other_time" if outcome.time is not None and by_id[outcome.id_key] else "unmatched"
            )
        if len(fitting) > 1 and not outcome.takes_latest:
            return "ambiguous"
        row = max(reversed(fitting), key=lambda row: row.time)
        if (found := position(row.version, outcome.label)) is None:
            return "foreign"
        outcome.row, outcome.replaced, row.outcome = row.serial, row.outcome, found
        return "unchanged" if found == outcome.replaced else "changed"

    results = list(map(apply, outcomes))
    change_rows(store, connection, log, stored, list(rows.values()), received_at)
    return results


def _keep(
    connection: Connection, log: str, outcomes: Sequence[Outcome], results: Sequence[Result]
) -> None:
    """Keep those whose result another row could change."""
    rows = [
        (log, *astuple(outcome))
        for outcome, result in zip(outcomes, results, strict=True)
        if result in _UNMATCHED or (outcome.time is None and result != "ambiguous")
    ]
    insert_rows(connection, kept_outcomes, ["model", *Outcome.__struct_fields__], rows)
