"""One loaded version, and the one path from rows to its answers. Knows no transport."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import orjson
from pydantic import ValidationError

from app.classifiers.arrays import Floats
from app.classifiers.base import Projects
from app.classifiers.verdict import Verdict
from app.errors import Invalid
from app.limits import Limits
from app.pipeline.batch import Batch
from app.pipeline.doubts import Doubt, Expectations
from app.pipeline.model import Pipeline
from app.pipeline.rows import RowForm, RowValidator
from app.serving.extras import Extras, extra_width
from app.serving.messages import Extra, PredictRequest, ProjectRequest

MAX_WARNINGS = 50
QUICK_BYTES = 64 << 10
QUICK_WORK = 5_000_000
BYTES_A_FEATURE = 6_000
BYTES_A_WORD = 250

_Request = TypeVar("_Request", bound=ProjectRequest)
_TO_FILE = "Send fewer rows at a time, or score them with `predict/file`."


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    doubts: list[Doubt]


class Predictor:
    def __init__(self, model: str, version: int, pipeline: Pipeline, limits: Limits) -> None:
        self.model, self.version, self.pipeline, self._limits = model, version, pipeline, limits
        schema = pipeline.schema
        self.rows = RowValidator(schema)
        self._expectations = Expectations.of(schema)
        self._labels = np.array(pipeline.classes, object)
        stored = sum(array.nbytes for array in pipeline.arrays().values())
        self._work = max(stored // 8, pipeline.classifier.search_work)
        texts = [*schema.vocabularies.values(), *schema.pooled.values()]
        texts += [feature.categories or [] for feature in schema.features]
        self.nbytes = (
            stored
            + 4 * pipeline.classifier.search_work
            + BYTES_A_FEATURE * len(schema.features)
            + BYTES_A_WORD * sum(map(len, texts))
        )
        # Whatever is built or imported on first use is then ready before the first request.
        pipeline.predict(self.rows.batch([schema.example()], RowForm()))

    def is_quick(self, body_size: int) -> bool:
        """Whether any body of this size is answered in about a millisecond."""
        most_rows = 1 + body_size // (2 + 2 * len(self.pipeline.schema.features))
        return body_size <= QUICK_BYTES and most_rows * self._work <= QUICK_WORK

    def admit(self, rows: int, include: Sequence[Extra] = ()) -> None:
        """Refuse a request that is past a limit, before any of its work."""
        limits, pipeline = self._limits, self.pipeline
        width = 1 + len(pipeline.classes) + sum(extra_width(pipeline, e) for e in set(include))
        limits.enforce("max_predict_rows", rows, "There are {} rows", _TO_FILE)
        limits.enforce(
            "max_answer_values", rows * width, "The answer would hold {} values", _TO_FILE
        )
        work = rows * pipeline.classifier.search_work
        limits.enforce("max_knn_work", work, "The search would compare {} values", _TO_FILE)

    def answer(self, batch: Batch, threshold: float | None = None) -> Answer:
        """For rows that were admitted."""
        verdict = self.pipeline.predict(batch, self.pipeline.rule_with(threshold))
        _require_finite(verdict.scores)
        return Answer(verdict, self._expectations.doubts(batch))

    def predict(self, body: bytes) -> bytes:
        request = _parsed(PredictRequest, body)
        self.admit(len(request.rows), request.include)
        batch = self.rows.batch(request.rows, request.form)
        answer = self.answer(batch, request.threshold)
        probabilities = answer.verdict.probabilities
        extras = Extras(self.pipeline, batch, answer.verdict, request.coverage)
        return self._written(
            answer.doubts,
            classes=self.pipeline.classes,
            predictions=self._labels[answer.verdict.choices].tolist(),
            probabilities=None if probabilities is None else np.ascontiguousarray(probabilities),
            **{extra: getattr(extras, extra)() for extra in dict.fromkeys(request.include)},
        )

    def project(self, body: bytes) -> bytes:
        if not isinstance(self.pipeline.classifier, Projects):
            algorithm = self.pipeline.algorithm
            detail = f"`{algorithm}` has no discriminant axes. Train `fisher` or `lda` to project."
            raise Invalid("not_supported", detail)
        request = _parsed(ProjectRequest, body)
        self.admit(len(request.rows))
        batch = self.rows.batch(request.rows, request.form)
        coordinates = np.ascontiguousarray(self.pipeline.scorer.project(batch))
        _require_finite(coordinates)
        return self._written(self._expectations.doubts(batch), coordinates=coordinates)

    def _written(self, doubts: list[Doubt], **fields: Any) -> bytes:
        document = {
            "model": self.model,
            "version": self.version,
            **fields,
            "warnings": [doubt.notice().model_dump() for doubt in doubts[:MAX_WARNINGS]],
            "warning_count": len(doubts),
        }
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)

    def row_schema(self) -> dict[str, Any]:
        """The JSON Schema of a row as an object."""
        return self.rows.json_schema() | {"examples": [self.pipeline.schema.example()]}

    def request_schema(self) -> dict[str, Any]:
        """The JSON Schema of a prediction request."""
        request = PredictRequest.model_json_schema()
        forms = [self.row_schema(), self.rows.json_schema(array=True)]
        request["properties"]["rows"]["items"] = {"anyOf": forms}
        return request | {"examples": [{"rows": [self.pipeline.schema.example()]}]}


def _parsed(kind: type[_Request], body: bytes) -> _Request:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise Invalid.from_validation(error) from None


def _require_finite(results: Floats) -> None:
    if not (finite := np.isfinite(results)).all():
        row = int(finite.all(axis=1).argmin())
        detail = f"Row {row} lies so far from the training data that its scores overflow."
        raise Invalid.at(["rows", row], "invalid_rows", detail)
