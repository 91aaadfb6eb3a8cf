"""A whole fitted model, and its form as a JSON document with named arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from app.classifiers.arrays import Arrays, from_arrays, to_arrays
from app.classifiers.base import Classifier
from app.classifiers.catalogue import CLASSIFIERS
from app.classifiers.verdict import Verdict
from app.errors import Invalid
from app.pipeline.batch import Batch
from app.pipeline.calibration import CALIBRATORS, Calibration, Calibrator
from app.pipeline.conformal import Conformal
from app.pipeline.decision import Rule, calibrated
from app.pipeline.drift import DECILES, Reference, bin_starts
from app.pipeline.encoder import Encoder
from app.pipeline.layout import Layout
from app.pipeline.preprocess import Expand
from app.pipeline.rows import RowForm, RowValidator
from app.pipeline.schema import Schema
from app.pipeline.scorer import Scorer
from app.values import Label, Value, quoted

if TYPE_CHECKING:
    Parameters = Value
else:
    Parameters = reduce(or_, (method.Parameters for method in CLASSIFIERS.values()))


class _Document(Value):
    algorithm: str
    params: dict[str, Any]
    classes: list[Label]
    inputs: Schema
    expand: Expand | None
    rule: Rule
    calibration: Calibration | None
    conformal: bool


def layout_for(
    method: type[Classifier], params: Any, schema: Schema, expand: Expand | None
) -> Layout:
    types = {feature.type for feature in schema.features if feature.used}
    return Layout(schema, method.encoding(params, types), expand)


@dataclass(frozen=True)
class Pipeline:
    classes: Sequence[Label]
    scorer: Scorer
    rule: Rule
    reference: Reference
    calibrator: Calibrator | None = None
    conformal: Conformal | None = None

    @property
    def classifier(self) -> Classifier:
        return self.scorer.classifier

    @property
    def algorithm(self) -> str:
        return self.classifier.name

    @property
    def schema(self) -> Schema:
        return self.scorer.encoder.layout.schema

    @property
    def probabilistic(self) -> bool:
        return self.classifier.probabilistic or self.calibrator is not None

    def rule_with(self, threshold: float | None) -> Rule:
        """The stored decision rule, or a threshold in its place."""
        if threshold is None:
            return self.rule
        if not self.probabilistic:
            why = f"`{self.algorithm}` gives no probabilities. Train it with a `calibration`"
        elif len(self.classes) > 2:
            why = f"it is for two classes, and this model has {len(self.classes)}"
        elif self.rule.positive is None:
            why = "this model has no positive class. Train it with a `positive_class`"
        else:
            return Rule(positive=self.rule.positive, threshold=threshold)
        raise Invalid.at(["threshold"], "not_supported", f"`threshold` cannot apply: {why}.")

    def predict(self, batch: Batch, rule: Rule | None = None) -> Verdict:
        """A row too extreme for float64 gets scores that are not finite."""
        verdict = self.scorer.judge(batch)
        if self.calibrator is not None:
            with np.errstate(all="ignore"):
                verdict = calibrated(verdict, self.calibrator)
        return (rule or self.rule).decide(verdict)

    def parameters(self) -> Parameters:
        return self.classifier.parameters(self.scorer.encoder.design(self.classes))

    def save(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        kinds = [name for name, kind in CALIBRATORS.items() if isinstance(self.calibrator, kind)]
        document = _Document(
            algorithm=self.algorithm,
            params=self.classifier.params.model_dump(mode="json"),
            classes=list(self.classes),
            inputs=self.schema,
            expand=self.scorer.encoder.layout.expand,
            rule=self.rule,
            calibration=kinds[0] if kinds else None,
            conformal=self.conformal is not None,
        )
        return document.model_dump(mode="json"), self.arrays()

    def arrays(self) -> dict[str, NDArray[Any]]:
        parts = {
            "encoder": self.scorer.encoder,
            "classifier": self.classifier,
            "reference": self.reference,
            "calibrator": self.calibrator,
            "conformal": self.conformal,
        }
        return reduce(or_, (to_arrays(part, name) for name, part in parts.items() if part))

    @classmethod
    def restore(cls, document: dict[str, Any], arrays: Arrays) -> Self:
        """Raises `Invalid` unless the parts fit together into a model that answers."""
        try:
            pipeline = cls._assembled(_Document.model_validate(document), arrays)
            pipeline._check(arrays)
        except ValidationError as error:
            cause = Invalid.from_validation(error, document).detail
        except (ValueError, IndexError, Invalid) as error:
            cause = str(error)
        else:
            return pipeline
        raise Invalid("invalid_artifact", f"The model's parts do not fit together: {cause}.")

    @classmethod
    def _assembled(cls, stored: _Document, arrays: Arrays) -> Self:
        if (method := CLASSIFIERS.get(stored.algorithm)) is None:
            raise ValueError(f"this release has no algorithm {quoted(stored.algorithm)}")
        params, schema = method.Params.model_validate(stored.params), stored.inputs
        layout = layout_for(method, params, schema, stored.expand)
        sizes = {
            "classes": len(stored.classes),
            "features": len(schema.features),
            "terms": layout.n_terms,
            "numbers": len(layout.number_terms),
            "knots": (stored.expand.splines or 0) if stored.expand else 0,
            "edges": len(DECILES),
            "bins": int(bin_starts(schema)[-1]),
        }

        def part(kind: type[Any], name: str, **rest: Any) -> Any:
            return from_arrays(kind, arrays, name, dict(sizes), **rest)

        encoder = part(Encoder, "encoder", layout=layout)
        return cls(
            stored.classes,
            Scorer(encoder, part(method, "classifier", params=params)),
            stored.rule,
            part(Reference, "reference"),
            part(CALIBRATORS[stored.calibration], "calibrator") if stored.calibration else None,
            part(Conformal, "conformal") if stored.conformal else None,
        )

    def _check(self, arrays: Arrays) -> None:
        classes, positive = self.classes, self.rule.positive
        if len(set(classes)) != max(2, len(classes)) or len(set(map(type, classes))) > 1:
            raise ValueError("the classes are not two or more distinct labels of one type")
        if positive is not None and (len(classes) > 2 or positive not in (0, 1)):
            raise ValueError("the positive class is not one of two")
        if self.rule.costs is not None and np.shape(self.rule.costs) != (len(classes),) * 2:
            raise ValueError("the costs do not fit the classes")
        if unknown := arrays.keys() - self.arrays().keys():
            raise ValueError(f"the array {quoted(min(unknown))} belongs to no part")
        self.classifier.check()
        example = RowValidator(self.schema).batch([self.schema.example()], RowForm())
        scores = self.predict(example).scores
        if not np.isfinite(scores).all():
            raise ValueError("it cannot score its own example row")
        if self.conformal is not None:
            self.conformal.sets(scores, 0.9)
