"""The service's own JSON protocol, which KServe v1 reuses."""

from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np

from app.classifiers.base import Projects
from app.errors import Invalid
from app.pipeline.batch import Batch
from app.pipeline.doubts import Doubt
from app.pipeline.rows import RowForm
from app.roles import Role
from app.serving.budget import UNLIMITED
from app.serving.extras import Extras
from app.serving.grids import STAND_IN, Lifter
from app.serving.messages import PredictRequest, ProjectRequest
from app.serving.protocols.call import Call, Reply, as_json, lifted, parsed, warnings

Request = TypeVar("Request", bound=ProjectRequest)

SHORT_ENVELOPE_BYTES = 16 << 10


class Reader(Generic[Request]):
    """Parses a body into its request and a validated batch of rows, within the limits."""

    def __init__(self, shape: type[Request]) -> None:
        self._shape = shape
        self._lifter = Lifter(shape.model_fields["rows"].alias or "rows")
        # The envelope is the body without its numbers. Clients repeat it, so it is parsed once.
        self._envelope = lru_cache(maxsize=64)(self._read_envelope)

    def read(self, call: Call) -> tuple[Request, Batch]:
        return self.by_shortcut(call) or self.by_schema(call)

    def by_schema(self, call: Call) -> tuple[Request, Batch]:
        request = parsed(self._shape, call.body, call.budget)
        _check_allowed(call, request, len(request.rows))
        return request, call.predictor.validated(request.rows, request.form, call.budget)

    def by_shortcut(self, call: Call) -> tuple[Request, Batch] | None:
        if not call.predictor.rows.schema.all_numeric:
            return None
        found = lifted(self._lifter, call.body, call.budget)
        if found is None or len(found.envelope) > SHORT_ENVELOPE_BYTES:
            return None
        if (cached := self._envelope(found.envelope)) is None:
            return None
        request, form = cached
        if (batch := call.predictor.as_batch(found.numbers, form)) is None:
            return None
        _check_allowed(call, request, len(found.numbers))
        return request, batch

    def _read_envelope(self, envelope: bytes) -> tuple[Request, RowForm] | None:
        try:
            request = parsed(self._shape, envelope, UNLIMITED)
        except Invalid:
            return None
        return (request, request.form) if request.rows == STAND_IN else None


PREDICTIONS, PROJECTIONS = Reader(PredictRequest), Reader(ProjectRequest)


def predict(call: Call) -> Reply:
    return reply(call, *PREDICTIONS.read(call))


def reply(call: Call, request: PredictRequest, batch: Batch) -> Reply:
    predictor = call.predictor
    verdict, doubts = predictor.answer(batch, request.threshold)
    probabilities = verdict.probabilities
    fields = {
        "classes": predictor.pipeline.classes,
        "predictions": predictor.labels[verdict.choices].tolist(),
        "probabilities": None if probabilities is None else np.ascontiguousarray(probabilities),
    }
    if request.include:
        extras = Extras(predictor.pipeline, batch, verdict, request.coverage)
        fields |= {extra: getattr(extras, extra)() for extra in dict.fromkeys(request.include)}
    return Reply(_response_body(call, fields, doubts), doubts, verdict.choices)


def project(call: Call) -> Reply:
    predictor = call.predictor
    if not isinstance(predictor.pipeline.classifier, Projects):
        algorithm = predictor.pipeline.algorithm
        detail = f"`{algorithm}` has no discriminant axes. Train `fisher` or `lda` to project."
        raise Invalid("not_supported", detail)
    _, batch = PROJECTIONS.read(call)
    coordinates, doubts = predictor.coordinates(batch), predictor.doubts(batch)
    return Reply(_response_body(call, {"coordinates": coordinates}, doubts), doubts, None)


def _check_allowed(call: Call, request: ProjectRequest, rows: int) -> None:
    include = request.include if isinstance(request, PredictRequest) else ()
    if "neighbors" in include:
        call.role.require(Role.TRAIN, "`neighbors`, which shows training rows,")
    call.predictor.admit(rows, include)
    call.budget.allow(call.predictor.microseconds(rows, include))


def _response_body(call: Call, fields: dict[str, Any], doubts: list[Doubt]) -> bytes:
    count = len(call.notices) + len(doubts)
    return as_json(
        {
            "model": call.predictor.model,
            "version": call.predictor.version,
            **fields,
            "warnings": warnings(call, doubts) if count else (),
            "warning_count": count,
        }
    )
