"""From a table and a request to a study, in two passes over the rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from app.limits import MB, Limits
from app.notices import Notice
from app.pipeline.batch import UNSEEN
from app.pipeline.schema import Schema
from app.tables.features import FeatureColumns
from app.training.census import Census, check_class_count, take_census
from app.training.dealing import Dealer, dealers
from app.training.examples import Examples
from app.training.features import drafted, measured, schema_notices
from app.training.labels import check_na_is_no_class, classes_of, unlabelled_notices
from app.training.misreadings import misreading_notices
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
    check_na_is_no_class(roles.target, list(counts))
    classes = classes_of(counts, typed_by_hand=table.from_file and not declared)
    spec.params.check(classes)
    draft = drafted(roles, census, table, spec.types, strict=spec.preprocess.missing == "refuse")
    scheme = Scheme.of(asked, counts.total(), width)

    features = FeatureColumns.of_training(draft, roles.features)
    examples = pieces.labelled(roles.target, features.names + roles.keys, roles.relabel).map_each(
        partial(_examples, features, classes, deal)
        for deal in dealers(scheme, roles, census, classes, asked.seed)
    )
    if _bytes(draft, census) <= min(MAX_HELD_BYTES, limits.job_memory_bytes // 4):
        examples = examples.held()
    share = min(SAMPLE_ROWS, SAMPLE_CELLS / width) / counts.total()
    survey = examples.fold(partial(Survey.of, draft, (len(scheme.slots), len(classes)), share))
    schema = measured(draft, survey.summary(scheme.slots).spread, survey.some.batch.values)

    study = Study(classes, schema, spec.preprocess, scheme, not roles.keys, examples, survey)
    notices = unlabelled_notices(table.rows - counts.total(), roles.target) + schema_notices(schema)
    return study, notices + misreading_notices(
        schema, survey.some.batch.values, census, table, spec.types
    )


def _examples(
    features: FeatureColumns, classes: Sequence[Label], deal: Dealer, piece: Piece
) -> Examples:
    positions = {label: k for k, label in enumerate(classes)}
    y = np.array([positions[label] for label in piece.labels], np.int64)[piece.y]
    batch, schema = features.batch(piece.columns), features.schema
    for name in schema.pooled:  # Categories too rare to be stored by name are pooled too.
        at = schema.names.index(name)
        codes = batch.values[:, at]
        codes[codes == UNSEEN] = len(schema.features[at].categories or ())
    return Examples(batch, y, piece.rows, deal(piece, y))


def _bytes(schema: Schema, census: Census) -> int:
    words = sum(census.columns[name].cells for name in schema.vocabularies)
    return 8 * (len(schema.features) + 3) * census.label_counts.total() + 12 * words
