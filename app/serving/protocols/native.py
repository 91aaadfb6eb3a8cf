"""The service's own JSON protocol, which KServe v1 reuses."""

from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np

from app.classifiers.base import SupportsProjection
from app.config.roles import Role
from app.core.errors import Invalid, validate_json
from app.pipeline.batch import Batch
from app.pipeline.input_warnings import InputWarning
from app.pipeline.rows import RawRows, RowFormat
from app.serving.extras import Extras
from app.serving.number_arrays import PLACEHOLDER, NumberArrayParser
from app.serving.protocols.call import (
    Call,
    Protocol,
    Reply,
    as_json,
    format_warnings,
    identify_rows,
    parse_array,
    parse_message,
)
from app.serving.scheduling import UNLIMITED, TimeBudget
from app.serving.schemas import NO_OUTPUTS, PredictRequest, ProjectRequest
from app.serving.typed_rows import split_body

Request = TypeVar("Request", bound=ProjectRequest)

SHORT_ENVELOPE_BYTES = 16 << 10
TYPED_BYTES_PER_MICROSECOND = 50


class RequestParser(Generic[Request]):
    """Parses a body into its request and a validated batch of rows, within the limits."""

    def __init__(self, shape: type[Request]) -> None:
        self._shape = shape
        self._key = shape.model_fields["rows"].alias or "rows"
        self._parser = NumberArrayParser(self._key)
        # The envelope is the body without its rows. Clients repeat it, so it is parsed once.
        self._known_envelope = lru_cache(maxsize=64)(self._read_envelope)

    def read(self, call: Call) -> tuple[Request, Batch, RawRows]:
        return self.parse_numbers(call) or self.parse_typed(call) or self.parse_general(call)

    def parse_general(self, call: Call) -> tuple[Request, Batch, RawRows]:
        request = parse_message(self._shape, call.body, call.budget)
        _check_allowed(call, request, len(request.rows))
        batch = call.predictor.validate(request.rows, request.form, call.budget)
        return request, batch, RawRows(request.rows, request.columns)

    def parse_numbers(self, call: Call) -> tuple[Request, Batch, RawRows] | None:
        if not call.predictor.rows.schema.all_numeric:
            return None
        if (found := parse_array(call, self._parser, call.body)) is None:
            return None
        if (parsed := self._envelope(found.envelope, call.budget)) is None:
            return None
        request, form = parsed
        if (batch := call.predictor.as_batch(found.numbers, form)) is None:
            return None
        _check_allowed(call, request, len(found.numbers))
        return request, batch, RawRows(batch.values)

    def parse_typed(self, call: Call) -> tuple[Request, Batch, RawRows] | None:
        call.budget.allow(len(call.body) / TYPED_BYTES_PER_MICROSECOND)
        if (split := split_body(call.body, self._key)) is None:
            return None
        if (parsed := self._envelope(split.envelope, call.budget)) is None:
            return None
        request, form = parsed
        if (decoder := call.predictor.decoders.get(form, split.has_objects)) is None:
            return None
        rows = call.decoded = call.decoded or decoder.decode(split.rows)
        if not rows:
            return None
        _check_allowed(call, request, len(rows))
        read = decoder.read(rows)
        return None if read is None else (request, *read)

    def _envelope(self, envelope: bytes, budget: TimeBudget) -> tuple[Request, RowFormat] | None:
        # No two envelopes with ids or times are alike, so none of those is cached.
        if len(envelope) > SHORT_ENVELOPE_BYTES or b'"ids"' in envelope or b'"times"' in envelope:
            return self._read_envelope(envelope, budget)
        return self._known_envelope(envelope)

    def _read_envelope(
        self, envelope: bytes, budget: TimeBudget = UNLIMITED
    ) -> tuple[Request, RowFormat] | None:
        budget.allow(len(envelope) / TYPED_BYTES_PER_MICROSECOND)  # Ids parse quicker than cells.
        try:
            request = validate_json(self._shape, envelope)
        except Invalid:
            return None
        return (request, request.form) if request.rows == PLACEHOLDER else None


PREDICTIONS, PROJECTIONS = RequestParser(PredictRequest), RequestParser(ProjectRequest)


def reply(call: Call, request: PredictRequest, batch: Batch, sent: RawRows) -> Reply:
    predictor = call.predictor
    keys = identify_rows(call, request.ids, request.times, sent)
    scored = batch.memoised() if request.include else batch
    predictions, warnings = predictor.answer(scored, request.threshold)
    probabilities = predictions.probabilities
    fields: dict[str, Any] = {
        "classes": predictor.pipeline.classes,
        "predictions": predictor.labels[predictions.choices].tolist(),
        "probabilities": None if probabilities is None else np.ascontiguousarray(probabilities),
    }
    if keys.ids is not None:
        fields["ids"] = keys.ids
    if keys.id_column is not None:
        fields["id_column"] = keys.id_column
    if request.include:
        if request.contributions_by == "word" and "contributions" in request.include:
            predictor.check_word_limit(batch)
        extras = Extras(predictor, call.role, request, sent, scored, predictions)
        fields |= {extra: getattr(extras, extra)() for extra in dict.fromkeys(request.include)}
    body = _response_body(call, fields, warnings)
    return Reply(body, warnings, batch, predictions, sent, keys, request.threshold)


def _read_projection(call: Call) -> tuple[ProjectRequest, Batch, RawRows]:
    if not isinstance(call.predictor.pipeline.classifier, SupportsProjection):
        algorithm = call.predictor.pipeline.algorithm
        detail = f"`{algorithm}` has no discriminant axes. Train `fisher` or `lda` to project."
        raise Invalid("not_supported", detail)
    return PROJECTIONS.read(call)


def _reply_coordinates(call: Call, request: ProjectRequest, batch: Batch, sent: RawRows) -> Reply:
    coordinates, warnings = call.predictor.coordinates(batch), call.predictor.warnings(batch)
    body = _response_body(call, {"coordinates": coordinates}, warnings)
    return Reply(body, warnings, batch, None, sent)


predict = Protocol(PREDICTIONS.read, reply)
project = Protocol(_read_projection, _reply_coordinates)


def _check_allowed(call: Call, request: ProjectRequest, rows: int) -> None:
    extras = request if isinstance(request, PredictRequest) and request.include else None
    outputs = extras.outputs if extras else NO_OUTPUTS
    if "neighbors" in outputs.include:
        call.role.require(Role.TRAIN, "`neighbors`, which shows training rows,")
    call.budget.allow(call.predictor.admit(rows, outputs))


def _response_body(call: Call, fields: dict[str, Any], warnings: list[InputWarning]) -> bytes:
    count = len(call.notices) + len(warnings)
    return as_json(
        {
            "model": call.predictor.model,
            "version": call.predictor.version,
            **fields,
            "warnings": format_warnings(call, warnings) if count else (),
            "warning_count": count,
        }
    )
