"""The optional prediction outputs that a request selects with `include`."""

from dataclasses import dataclass
from itertools import chain, compress
from typing import TYPE_CHECKING, Any

import numpy as np

from app.classifiers.predictions import Predictions
from app.compute.arrays import Floats, Ints, dense
from app.config.roles import Role
from app.core.errors import Invalid
from app.core.values import as_text
from app.pipeline.batch import Batch
from app.pipeline.counterfactuals import Counterfactuals
from app.pipeline.model import Pipeline
from app.pipeline.rows import RawRows
from app.serving.schemas import Extra, Outputs, PredictRequest

if TYPE_CHECKING:
    from app.serving.predictor import Predictor


def extra_width(pipeline: Pipeline, extra: Extra, outputs: Outputs) -> int:
    """Return how many values `extra` adds per row. Raise if the model does not support it."""
    classifier, reason = pipeline.classifier, None
    if extra == "neighbors" and not classifier.values_per_row:
        reason = f"only `knn` keeps its training rows, and this is `{classifier.name}`"
    elif extra in ("contributions", "reasons") and not pipeline.estimator.has_contributions:
        reason = (
            f"the scores of `{classifier.name}` are not a sum over features. Ask for `neighbors`"
        )
    elif extra == "sets" and not pipeline.probabilistic:
        reason = f"`{classifier.name}` gives no probabilities. Train it with a `calibration`"
    elif extra == "sets" and pipeline.conformal is None:
        reason = "they come from held-out rows, and it was trained without validation"
    if reason:
        raise Invalid.at(
            ["include"], "not_supported", f"This model cannot give `{extra}`: {reason}."
        )
    if extra == "neighbors":
        return (3 if pipeline.identifiers is None else 4) * classifier.values_per_row
    if extra == "reasons":
        return 4 * min(outputs.reasons, len(pipeline.schema.features))
    if extra == "counterfactual":
        return 2 + outputs.changeable
    return 3 + len(pipeline.schema.features) if extra == "contributions" else len(pipeline.classes)


@dataclass
class Extras:
    """Builds the optional outputs as JSON-ready lists. Method names match `include` values."""

    predictor: "Predictor"
    role: Role
    request: PredictRequest
    sent: RawRows
    batch: Batch
    predictions: Predictions

    @property
    def pipeline(self) -> Pipeline:
        return self.predictor.pipeline

    def scores(self) -> Any:
        return np.ascontiguousarray(self.predictions.scores)

    def records(self) -> list[dict[str, Any]]:
        classes, probabilities = self.pipeline.classes, self.predictions.probabilities
        keys = list(map(as_text, classes))
        rows = [None] * len(self.batch) if probabilities is None else probabilities.tolist()
        return [
            {"prediction": classes[k], "probabilities": row and dict(zip(keys, row, strict=True))}
            for k, row in zip(self.predictions.choices.tolist(), rows, strict=True)
        ]

    def neighbors(self) -> list[list[dict[str, Any]]]:
        assert self.predictions.neighbours is not None
        classes, identifiers = self.pipeline.classes, self.pipeline.identifiers
        lines = [
            [{"row": r, "label": classes[k], "distance": d} for r, k, d in zip(*line, strict=True)]
            for line in zip(*(part.tolist() for part in self.predictions.neighbours), strict=True)
        ]
        if identifiers is not None:
            for neighbour in chain.from_iterable(lines):
                neighbour["id"] = identifiers[neighbour["row"]]
        return lines

    def contributions(self) -> list[dict[str, Any]]:
        classes = self.pipeline.classes
        chosen, rivals = self.predictions.choices, self.predictions.runners_up()
        split = self._by_word if self.request.contributions_by == "word" else self._by_feature
        parts = split(chosen, rivals)
        return [
            {"class": classes[k], "against": classes[rival], **part}
            for k, rival, part in zip(chosen.tolist(), rivals.tolist(), parts, strict=True)
        ]

    def _by_feature(self, chosen: Ints, rivals: Ints) -> list[dict[str, Any]]:
        schema = self.pipeline.schema
        bases, parts = self.pipeline.estimator.contributions(self.batch, chosen, rivals)
        names = schema.used_names
        parts = parts if len(names) == parts.shape[1] else parts[:, schema.used]
        return [
            {"base": base, "values": dict(zip(names, values, strict=True))}
            for base, values in zip(bases.tolist(), parts.tolist(), strict=True)
        ]

    @np.errstate(all="ignore")
    def _by_word(self, chosen: Ints, rivals: Ints) -> list[dict[str, Any]]:
        estimator, schema = self.pipeline.estimator, self.pipeline.schema
        layout, entries = estimator.encoder.layout, []
        vocabulary = [(text, word) for text, words in schema.vocabularies.items() for word in words]
        bases, by_feature = estimator.contributions(self.batch, chosen, rivals)
        texts = estimator.encoder.owners[layout.first_word :]
        for rows, _, by_term in estimator.term_contributions(self.batch, chosen, rivals):
            by_word = by_term[:, layout.first_word :]
            if (counts := self.batch[rows].words) is not None:
                # A method that centres its terms gives absent words a part. It joins the base.
                absent = dense(counts) == 0
                bases[rows] += by_word.sum(axis=1, where=absent)
                by_word[absent] = 0
                for text in np.unique(texts):
                    by_feature[rows, text] = by_word[:, texts == text].sum(axis=1)
            found = bases[rows].tolist(), by_feature[rows].tolist(), by_word
            for base, values, parts in zip(*found, strict=True):
                nonzero = dict(compress(zip(schema.names, values, strict=True), values))
                words = _nonzero_words(vocabulary, parts)
                entries.append({"base": base, "values": nonzero, "words": words})
        return entries

    def reasons(self) -> list[list[dict[str, Any]]]:
        reasons, schema = self.predictor.reasons_for(self.role), self.pipeline.schema
        ranking = reasons.rank(self.batch, self.predictions, self.request.reasons)
        columns: dict[int, list[Any]] = {}

        def describe(row: int, phrase: int, contribution: float) -> dict[str, Any]:
            at, name, text = reasons.phrases[phrase]
            if at not in columns:
                columns[at] = self.sent.column(schema.names[at], schema)
            value = None if at in schema.vector_columns else columns[at][row]
            return {"feature": name, "value": value, "contribution": contribution, "text": text}

        lines = zip(ranking.phrases.tolist(), ranking.contributions.tolist(), strict=True)
        return [
            [describe(row, *each) for each in zip(*line, strict=True) if each[0] >= 0]
            for row, line in enumerate(lines)
        ]

    def counterfactual(self) -> list[dict[str, Any] | None]:
        shown, rule = self.predictor.proposals_for(self.role), self.request.threshold
        search = Counterfactuals.of(self.pipeline, shown, self.request.changeable or ())
        found = search.find(self.batch, self.predictions, self.pipeline.rule_with(rule))
        return [each and each._asdict() for each in found]

    def sets(self) -> list[list[Any]]:
        by_class = self.request.coverage_by == "class"
        table = self.pipeline.class_conformal if by_class else self.pipeline.conformal
        if table is None:
            detail = "This version is of release 0.1.0, which kept no table by class. Train again."
            raise Invalid.at(["coverage_by"], "not_supported", detail)
        assert self.predictions.probabilities is not None
        members = table.sets(self.predictions.probabilities, self.request.coverage)
        return [list(compress(self.pipeline.classes, row)) for row in members.tolist()]


def _nonzero_words(vocabulary: list[tuple[str, str]], parts: Floats) -> dict[str, dict[str, float]]:
    """Group one row's contributions by text feature, the largest in size first."""
    texts: dict[str, dict[str, float]] = {}
    terms = np.flatnonzero(parts)
    for term in terms[np.argsort(-np.abs(parts[terms]), kind="stable")].tolist():
        text, word = vocabulary[term]
        texts.setdefault(text, {})[word] = float(parts[term])
    return texts
