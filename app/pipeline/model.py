"""A fitted pipeline, and its stored form: a JSON document with named arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, NonNegativeInt, ValidationError

from app.classifiers.base import Classifier, Linear, SupportsContributions, SupportsProjection
from app.classifiers.catalogue import CLASSIFIERS
from app.classifiers.predictions import Predictions
from app.compute.arrays import Arrays, Floats, Ints, Matrix, from_arrays, row_slices, to_arrays
from app.core.errors import Invalid
from app.core.values import Label, Value, quoted
from app.pipeline.batch import Batch
from app.pipeline.drift import DECILES, DriftReference, bin_starts
from app.pipeline.effects import Effects
from app.pipeline.encoder import Encoder
from app.pipeline.identifiers import Identifiers
from app.pipeline.layout import EncodingRules, TermLayout
from app.pipeline.postprocessing import (
    CALIBRATORS,
    Calibration,
    Calibrator,
    ClassConformal,
    Conformal,
    DecisionRule,
    calibrate,
)
from app.pipeline.preprocess import Expand
from app.pipeline.rows import RowFormat, RowValidator
from app.pipeline.schema import Schema
from app.pipeline.score_histogram import score_bin_count
from app.pipeline.score_reference import ScoreReference
from app.pipeline.scorer import LinearScorer

if TYPE_CHECKING:
    Parameters = Value
else:
    Parameters = reduce(or_, (method.Parameters for method in CLASSIFIERS.values()))


@dataclass(frozen=True)
class Estimator:
    """Rows that overflow float64 get non-finite results, which the caller must check for."""

    encoder: Encoder
    classifier: Classifier

    @cached_property
    def _values_per_row(self) -> int:
        return 1 + self.encoder.layout.row_width + 4 * self.classifier.values_per_row

    @cached_property
    def scorer(self) -> LinearScorer:
        """The scores of other methods are no sum over the terms, so they need the whole matrix."""
        assert isinstance(self.classifier, Linear)
        return LinearScorer(self.encoder, self.classifier.weights, self.classifier.intercepts)

    @cached_property
    def _linear(self) -> Linear | None:
        return self.classifier if isinstance(self.classifier, Linear) else None

    @cached_property
    def has_contributions(self) -> bool:
        return isinstance(self.classifier, SupportsContributions)

    def _encode_chunks(self, batch: Batch, width: int) -> Iterator[tuple[slice, Matrix]]:
        return ((r, self.encoder.encode(batch[r])) for r in row_slices(len(batch), width, 1 << 20))

    @np.errstate(all="ignore")
    def predict(self, batch: Batch) -> Predictions:
        if self._linear:
            return self._linear.classify(self.scorer.scores(batch))
        if len(batch) == 1:
            return self.classifier.predict(self.encoder.encode(batch))
        return Predictions.concatenate(
            [
                self.classifier.predict(x)
                for _, x in self._encode_chunks(batch, self._values_per_row)
            ]
        )

    @np.errstate(all="ignore")
    def project(self, batch: Batch) -> Floats:
        assert isinstance(self.classifier, SupportsProjection)
        return np.vstack(
            [
                self.classifier.project(x)
                for _, x in self._encode_chunks(batch, self._values_per_row)
            ]
        )

    @np.errstate(all="ignore")
    def contributions(self, batch: Batch, chosen: Ints, rival: Ints) -> tuple[Floats, Floats]:
        """Return each row's base value, and the contributions as rows by features."""
        if self._linear:
            return self.scorer.contributions(batch, chosen, rival)
        bases, by_feature = np.empty(len(batch)), np.zeros(batch.values.shape)
        for rows, base, by_term in self.term_contributions(batch, chosen, rival):
            bases[rows] = base
            self.encoder.feature_sums.add(by_term, by_feature[rows])
        return bases, by_feature

    def term_contributions(
        self, batch: Batch, chosen: Ints, rival: Ints
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield chunks of rows, with their base values and their contributions as rows by terms."""
        classifier = cast(SupportsContributions, self.classifier)
        for rows, x in self._encode_chunks(batch, self.encoder.layout.n_terms):
            yield rows, *classifier.contributions(x, chosen[rows], rival[rows])


class _Document(Value):
    algorithm: str
    params: dict[str, Any]
    classes: list[Label]
    inputs: Schema
    expand: Expand | None
    rule: DecisionRule
    calibration: Calibration | None
    conformal: bool
    class_conformal: bool = False
    identifiers: bool = False
    score_reference: bool = False
    selected: tuple[int, ...] | None = None
    encoding_rules: EncodingRules = EncodingRules()
    basis: list[str] = []
    """The names of the fitted expansions."""
    groups: dict[int, list[NonNegativeInt]] = {}
    worst: dict[NonNegativeInt, FiniteFloat | None] = {}


def layout_for(
    method: type[Classifier],
    params: Any,
    schema: Schema,
    expand: Expand | None,
    selected: tuple[int, ...] | None = None,
) -> TermLayout:
    if expand and expand.pieces and not issubclass(method, Linear):
        detail = (
            f"`bins`, `ramps`, `pairs` and `kernel` do not suit `{method.name}`, since their terms "
            "overlap and are far from Gaussian. Use a linear method, such as `logistic`."
        )
        raise Invalid.at(["preprocess", "expand"], "not_supported", detail)
    if expand and expand.rules and method.name != "logistic":
        detail = f"`rules` add to log odds, so they need `logistic`, and not `{method.name}`."
        raise Invalid.at(["preprocess", "expand"], "not_supported", detail)
    wants_worst = any(each.is_constrained and not each.monotone for each in schema.features)
    if (schema.special_values or wants_worst) and not issubclass(method, Linear):
        detail = (
            f"`{method.name}` cannot give a feature an effect of its own, as `special_values` and "
            "`worst` need. Use a linear method, such as `logistic`."
        )
        raise Invalid.at(["feature_options"], "not_supported", detail)
    if any(each.monotone for each in schema.features) and not method.can_be_monotone(params):
        detail = (
            f"`{method.name}` with these settings cannot guarantee a direction. Use `auto`, or "
            "`logistic` with the penalty `l2`."
        )
        raise Invalid.at(["monotone"], "not_supported", detail)
    types = {feature.type for feature in schema.features if feature.is_predictor}
    return TermLayout(schema, method.encoding(params, types), expand, selected)


@dataclass(frozen=True)
class Pipeline:
    classes: Sequence[Label]
    estimator: Estimator
    rule: DecisionRule
    reference: DriftReference
    calibrator: Calibrator | None = None
    conformal: Conformal | None = None
    class_conformal: ClassConformal | None = field(default=None, kw_only=True)
    identifiers: Identifiers | None = field(default=None, kw_only=True)
    """Of the training table's rows, where the classifier keeps them."""
    score_reference: ScoreReference | None = None

    @property
    def classifier(self) -> Classifier:
        return self.estimator.classifier

    @property
    def algorithm(self) -> str:
        return self.classifier.name

    @property
    def schema(self) -> Schema:
        return self.estimator.encoder.layout.schema

    @property
    def probabilistic(self) -> bool:
        return self.classifier.probabilistic or self.calibrator is not None

    def rule_with(self, threshold: float | None) -> DecisionRule:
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
            return DecisionRule(positive=self.rule.positive, threshold=threshold)
        raise Invalid.at(["threshold"], "not_supported", f"`threshold` cannot apply: {why}.")

    def predict(self, batch: Batch, rule: DecisionRule | None = None) -> Predictions:
        """A row too extreme for float64 gets scores that are not finite."""
        return self.decide(self.estimator.predict(batch), batch, rule)

    def decide(
        self, predictions: Predictions, batch: Batch, rule: DecisionRule | None = None
    ) -> Predictions:
        """Calibrate the classifier's predictions for these rows, and apply the rule."""
        if self.calibrator is not None:
            with np.errstate(all="ignore"):
                predictions = calibrate(predictions, self.calibrator)
        return (rule or self.rule).decide(self.schema.attach_amounts(predictions, batch))

    def parameters(self) -> Parameters:
        encoder, classifier = self.estimator.encoder, self.classifier
        parameters = classifier.parameters(encoder.design(self.classes))
        if encoder.basis and isinstance(classifier, Linear):
            return parameters.model_copy(update=dict(Effects(encoder, classifier).describe()))
        return parameters

    def save(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        kinds = [name for name, kind in CALIBRATORS.items() if isinstance(self.calibrator, kind)]
        document = _Document(
            algorithm=self.algorithm,
            params=self.classifier.params.model_dump(mode="json"),
            classes=list(self.classes),
            inputs=self.schema,
            expand=self.estimator.encoder.layout.expand,
            rule=self.rule,
            calibration=kinds[0] if kinds else None,
            conformal=self.conformal is not None,
            class_conformal=self.class_conformal is not None,
            identifiers=self.identifiers is not None,
            score_reference=self.score_reference is not None,
            selected=self.estimator.encoder.layout.selected,
            encoding_rules=self.estimator.encoder.layout.rules,
            basis=list(self.estimator.encoder.basis),
            groups=dict(self.estimator.encoder.layout.groups),
            worst=dict(self.estimator.encoder.layout.worst),
        )
        return document.model_dump(mode="json"), self.arrays()

    def arrays(self) -> dict[str, NDArray[Any]]:
        parts = {
            "classifier": self.classifier,
            "reference": self.reference,
            "calibrator": self.calibrator,
            "conformal": self.conformal,
            "class_conformal": self.class_conformal,
            "identifiers": self.identifiers,
            "score_reference": self.score_reference,
        }
        arrays = (to_arrays(part, name) for name, part in parts.items() if part)
        return reduce(or_, arrays, self.estimator.encoder.arrays())

    @classmethod
    def restore(cls, document: dict[str, Any], arrays: Arrays) -> Self:
        """Raises `Invalid` unless the parts fit together into a model that can predict."""
        try:
            pipeline = cls._assemble(_Document.model_validate(document), arrays)
            pipeline._check(arrays)
        except ValidationError as error:
            cause = Invalid.from_validation(error, document).detail
        except (ValueError, IndexError, Invalid) as error:
            cause = str(error)
        else:
            return pipeline
        raise Invalid("invalid_artifact", f"The model's parts do not fit together: {cause}.")

    @classmethod
    def _assemble(cls, stored: _Document, arrays: Arrays) -> Self:
        if (method := CLASSIFIERS.get(stored.algorithm)) is None:
            raise ValueError(f"this release has no algorithm {quoted(stored.algorithm)}")
        params, schema = method.Params.model_validate(stored.params), stored.inputs
        layout = layout_for(method, params, schema, stored.expand, stored.selected)
        layout = replace(
            layout, rules=stored.encoding_rules, groups=stored.groups, worst=stored.worst
        )
        encoder = Encoder.restore(layout, stored.basis, arrays)
        sizes = {
            "classes": len(stored.classes),
            "features": len(schema.features),
            "terms": encoder.layout.n_terms,
            "numbers": len(layout.number_terms),
            "score_bins": score_bin_count(len(stored.classes)),
            "edges": len(DECILES),
            "bins": int(bin_starts(schema)[-1]),
        }

        def part(kind: type[Any], name: str, **rest: Any) -> Any:
            return from_arrays(kind, arrays, name, dict(sizes), **rest)

        return cls(
            stored.classes,
            Estimator(encoder, part(method, "classifier", params=params)),
            stored.rule,
            part(DriftReference, "reference"),
            part(CALIBRATORS[stored.calibration], "calibrator") if stored.calibration else None,
            part(Conformal, "conformal") if stored.conformal else None,
            part(ScoreReference, "score_reference") if stored.score_reference else None,
            class_conformal=part(ClassConformal, "class_conformal")
            if stored.class_conformal
            else None,
            identifiers=part(Identifiers, "identifiers") if stored.identifiers else None,
        )

    def _check(self, arrays: Arrays) -> None:
        classes, positive = self.classes, self.rule.positive
        if len(set(classes)) != max(2, len(classes)) or len(set(map(type, classes))) > 1:
            raise ValueError("the classes are not two or more distinct labels of one type")
        if positive is not None and (len(classes) > 2 or positive not in (0, 1)):
            raise ValueError("the positive class is not one of two")
        if self.rule.costs is not None and np.shape(self.rule.costs) != (len(classes),) * 2:
            raise ValueError("the costs do not fit the classes")
        if set(self.rule.amounts) - set(self.schema.amounts):
            raise ValueError("the costs name a column that the model does not read")
        if (factors := self.rule.correction) and (
            len(factors) != len(classes) or min(factors) <= 0
        ):
            raise ValueError("the correction does not fit the classes")
        if unknown := arrays.keys() - self.arrays().keys():
            raise ValueError(f"the array {quoted(min(unknown))} belongs to no part")
        self.classifier.check()
        if self.score_reference is not None:
            self.score_reference.check()
        example = RowValidator(self.schema).batch([self.schema.example()], RowFormat())
        scores = self.predict(example).scores
        if not np.isfinite(scores).all():
            raise ValueError("it cannot score its own example row")
        for table in self.conformal, self.class_conformal:
            if table is not None:
                table.sets(scores, 0.9)
