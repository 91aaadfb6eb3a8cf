"""Joining true labels to logged rows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa
from sqlalchemy import select, update

from app.compute.arrays import Flags, Ints
from app.core.errors import Invalid
from app.core.notices import Notice
from app.core.values import Cell, Label, as_text
from app.monitoring.log.ids import RowId, plain_id
from app.monitoring.log.lookup import absence_hint, find_latest
from app.monitoring.log.schemas import OutcomesReceipt
from app.monitoring.log.segment_files import decode_predictions, read_segment
from app.monitoring.log.store import (
    ERASED,
    NO_OUTCOME,
    Codes,
    LogLayout,
    LogStore,
    Segment,
    outcome_columns,
    reread,
    retrying,
)
from app.monitoring.outcome_totals import change_totals
from app.pipeline.cells import ClassMatcher, LabelMap
from app.registry.models import ModelState
from app.storage.schema import log_layouts, log_segments

UNMATCHED_SHOWN = 10


def set_codes(store: LogStore, segment: Segment, rows: Ints, codes: Codes) -> int:
    """Give distinct rows their outcomes, or erase them, and keep the totals in step.

    Returns how many rows changed. An erased row stays erased.
    """
    layout = store.layout(segment.model, segment.version)
    read = partial(read_segment, store.bucket, segment.blob, layout, ["time", "choice", "scores"])
    table = read() if segment.labelled or (codes >= 0).any() else None
    with store.changing(segment.model) as connection:
        current = reread(connection, segment).codes()
        changing = (current[rows] != codes) & (current[rows] != ERASED)
        rows, old, new = rows[changing], current[rows[changing]], codes[changing]
        if (old >= 0).any() or (new >= 0).any():
            table = read() if table is None else table
            answers = decode_predictions(layout, table, rows)
            times = table["time"].to_numpy()[rows]
            change_totals(connection, segment.model, segment.version, times, answers, old, new)
        if len(rows):
            current[rows] = new
            this = log_segments.c.blob == segment.blob
            connection.execute(update(log_segments).where(this).values(outcome_columns(current)))
    return len(rows)


class OutcomeJoin:
    """Takes ids and labels in batches. A label goes to the latest row with its id."""

    def __init__(
        self, store: LogStore, state: ModelState, serving: LogLayout, renamed: Mapping[str, Label]
    ) -> None:
        self._store, self._state, self._serving, self._renamed = store, state, serving, renamed
        self._matched = self._unmatched = self._skipped = self._changed = self._foreign = 0
        self._unmatched_ids: list[RowId] = []

    def check_labels(self, labels: Iterable[Cell]) -> None:
        """Refuse a label that is no class of the serving version, nor of any in the log."""
        texts = sorted({as_text(label) for label in labels if label is not None})
        with self._store.database.read() as connection:
            query = select(log_layouts.c.version).filter_by(model=self._state.name)
            versions = connection.scalars(query).all()
        for version in versions:
            matcher = self._matcher(self._store.layout(self._state.name, version))
            texts = [text for text in texts if matcher.find(text) is None]
        try:
            self._matcher(self._serving).match(texts)
        except Invalid as error:
            raise Invalid.at(["labels"], error.code, error.detail) from None

    def add(self, ids: Sequence[RowId], labels: Sequence[Cell]) -> None:
        """For labels that have been checked. Of two labels for one id, the later counts."""
        texts = [None if label is None else as_text(label) for label in labels]
        present = {text for text in set(texts) if text is not None and not self._is_blank(text)}
        pairs = zip(ids, texts, strict=True)
        entries = [(row_id, text) for row_id, text in pairs if row_id != "" and text in present]
        self._skipped += len(ids) - len(entries)
        if not entries:
            return
        keys = [plain_id(str(row_id)) for row_id, _ in entries]
        by_id = dict(zip(keys, entries, strict=True))
        wanted = [str(row_id) for row_id, _ in by_id.values()]
        given = pa.array([text for _, text in by_id.values()]).dictionary_encode()
        found, foreign = np.zeros((2, len(by_id)), bool)
        retrying(partial(self._join_rest, wanted, given, found, foreign))
        absent, misfits = (set(compress(by_id, mask.tolist())) for mask in (~found, foreign))
        unmatched = [entry[0] for key, entry in zip(keys, entries, strict=True) if key in absent]
        skipped = sum(key in misfits for key in keys)
        self._matched += len(entries) - len(unmatched) - skipped
        self._unmatched += len(unmatched)
        self._foreign += skipped
        self._unmatched_ids = [*self._unmatched_ids, *unmatched][:UNMATCHED_SHOWN]

    def receipt(self) -> OutcomesReceipt:
        warnings = []
        if self._unmatched and not self._matched + self._foreign:
            message = f"No logged row has any of these ids. {absence_hint(self._state)}"
            warnings.append(Notice(code="nothing_matched", message=message))
        if self._foreign:
            message = (
                f"{self._foreign:,} of the labels were skipped, since the version that answered "
                "their rows has no such class."
            )
            warnings.append(Notice(code="class_of_other_version", message=message))
        return OutcomesReceipt(
            matched=self._matched,
            unmatched=self._unmatched,
            skipped=self._skipped + self._foreign,
            changed=self._changed,
            unmatched_ids=self._unmatched_ids,
            warnings=warnings,
        )

    def _join_rest(self, ids: list[str], labels: pa.Array, found: Flags, foreign: Flags) -> None:
        """Join the ids that are not yet `found`, and mark them, so that a retry skips them."""
        rest, distinct = np.flatnonzero(~found), labels.dictionary.to_pylist()
        remaining = [ids[at] for at in rest.tolist()]
        for segment, rows, wanted in find_latest(self._store, self._state, remaining):
            matcher = self._matcher(self._store.layout(segment.model, segment.version))
            classes = [NO_OUTCOME if (k := matcher.find(text)) is None else k for text in distinct]
            codes = np.array(classes, np.int16)[labels.indices.to_numpy()[rest[wanted]]]
            self._changed += set_codes(self._store, segment, rows[codes >= 0], codes[codes >= 0])
            found[rest[wanted]], foreign[rest[wanted]] = True, codes < 0

    def _is_blank(self, text: str) -> bool:
        is_marker = LabelMap(self._renamed)(text) in self._serving.inputs.markers
        return is_marker and self._matcher(self._serving).find(text) is None

    def _matcher(self, layout: LogLayout) -> ClassMatcher:
        return ClassMatcher(layout.classes, layout.inputs.missing_values, self._renamed)
