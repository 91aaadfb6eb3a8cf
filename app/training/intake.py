"""From a table and a request to a study, in two passes over the rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from app.limits import MB, Limits
from app.notices import Notice
from app.pipeline.schema import Schema
from app.training.census import Census, check_class_count, take_census
from app.training.dealing import Dealer, dealers
from app.training.examples import Examples
from app.training.features import drafted, measured, schema_notices
from app.training.labels import classes_of, unlabelled_notices
from app.training.pieces import Piece, Pieces
from app.training.request import TrainingSpec, Validation
from app.training.roles import roles_of
from app.training.splits import Scheme
from app.training.study import Study, Survey
from app.values import Label

MAX_HELD_BYTES = 360 * MB
"""Rows that take more are read again from storage in every pass."""
SAMPLE_ROWS = 30_000
SAMPLE_CELLS = 4_000_000


def study_of(pieces: Pieces, spec: TrainingSpec, limits: Limits) -> tuple[Study, list[Notice]]:
    table, asked = pieces.table, spec.validation or Validation()
    roles = roles_of(table, spec)
    census = take_census(pieces, roles, limits)
    counts, width = census.label_counts, len(roles.features)
    check_class_count(len(counts), limits)
    declared = {roles.target.name, spec.target} & spec.types.keys()
    classes = classes_of(counts, typed_by_hand=table.from_file and not declared)
    spec.params.check(classes)
    draft = drafted(roles, census, spec.types, strict=spec.preprocess.missing == "refuse")
    scheme = Scheme.of(asked, counts.total(), width)

    names = [feature.name for feature in draft.features if feature.used] + roles.keys
    examples = pieces.labelled(roles.target, names).map_each(
        partial(_examples, draft, classes, deal)
        for deal in dealers(scheme, roles, census, classes, asked.seed)
    )
    if _bytes(draft, census) <= min(MAX_HELD_BYTES, limits.job_memory_bytes // 4):
        examples = examples.held()
    share = min(SAMPLE_ROWS, SAMPLE_CELLS / width) / counts.total()
    survey = examples.fold(partial(Survey.of, draft, (len(scheme.slots), len(classes)), share))
    schema = measured(draft, survey.summary(scheme.slots).spread, survey.some.batch.values)

    study = Study(classes, schema, spec.preprocess, scheme, not roles.keys, examples, survey)
    return study, unlabelled_notices(table.rows - counts.total()) + schema_notices(schema)


def _examples(schema: Schema, classes: Sequence[Label], deal: Dealer, piece: Piece) -> Examples:
    positions = {label: k for k, label in enumerate(classes)}
    y = np.array([positions[label] for label in piece.labels], np.int64)[piece.y]
    return Examples(piece.batch(schema), y, piece.rows, deal(piece, y))


def _bytes(schema: Schema, census: Census) -> int:
    words = sum(census.columns[name].cells for name in schema.vocabularies)
    return 8 * (len(schema.features) + 3) * census.label_counts.total() + 12 * words
