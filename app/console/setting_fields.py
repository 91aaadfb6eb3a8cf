"""The controls of the training form, drawn from the JSON Schemas of the request."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel

from app.console.formatting import setting
from app.pipeline.preprocess import Expand, Preprocess, Select
from app.training.request import ALGORITHMS, Decision, TrainingSpec, Validation

Schema = dict[str, Any]
Kind = Literal["choice", "boolean", "number", "range", "column", "class", "text", "costs"]

# What a schema cannot say: which strings name a column or a class.
_KINDS: dict[str, Kind] = {
    "id_column": "column",
    "time_column": "column",
    "weights": "column",
    "validation.group_by": "column",
    "validation.order_by": "column",
    "validation.segments": "column",
    "positive_class": "class",
    "params.reference_class": "class",
    "preprocess.range": "range",
    "decision.costs": "costs",
}
_LABELS = {
    "weights": "Row weights",
    "preprocess.missing": "Missing values",
    "preprocess.select.top": "Top features",
}
_HELP = {
    "preprocess.expand.bins": "For a scorecard of points: up to this many steps for each feature, "
    "such as 8.",
    "decision.costs": "Each is a number, or the column that holds each row's cost. The answer with "
    "the least expected cost wins.",
}


@dataclass(frozen=True)
class SettingField:
    name: str
    """Its path in the request. That of a list ends in `[]`."""
    label: str
    help: str
    default: str
    """Blank where the help says what happens without a value."""
    kind: Kind
    words: list[str]
    """The words that it takes, alone or beside numbers."""
    minimum: float | None
    maximum: float | None
    is_whole: bool
    by_class: bool
    """Whether it also takes a number for each class."""


@dataclass(frozen=True)
class TrainingFields:
    methods: dict[str, list[SettingField]]
    rows: list[SettingField]
    points: list[SettingField]
    preprocess: list[SettingField]
    expand: list[SettingField]
    validation: list[SettingField]
    decision: list[SettingField]
    probabilities: list[SettingField]
    weights: list[SettingField]
    notes: list[SettingField]


@cache
def training_fields() -> TrainingFields:
    request = {field.name: field for field in _fields(TrainingSpec, "")}
    expand = {field.name: field for field in _fields(Expand, "preprocess.expand.")}
    bins = expand.pop("preprocess.expand.bins")
    return TrainingFields(
        points=[bins],
        methods={name: _fields(params, "params.") for name, (_, params) in ALGORITHMS.items()},
        rows=[request[name] for name in ("id_column", "time_column", "window_days")],
        preprocess=_fields(Preprocess, "preprocess.") + _fields(Select, "preprocess.select."),
        expand=list(expand.values()),
        validation=_fields(Validation, "validation."),
        decision=_fields(Decision, "decision."),
        probabilities=[request["positive_class"], request["calibration"]],
        weights=[request["weights"]],
        notes=[request["description"]],
    )


def _fields(shape: type[BaseModel], prefix: str) -> list[SettingField]:
    """One for each property but those that are shapes of their own."""
    return [
        _field(prefix, key, schema)
        for key, schema in shape.model_json_schema()["properties"].items()
        if not any("$ref" in one for one in _alternatives(schema))
    ]


def _alternatives(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf", [schema]))


def _field(prefix: str, key: str, schema: Schema) -> SettingField:
    path, alternatives = prefix + key, _alternatives(schema)
    types = {one.get("type") for one in alternatives}
    words = [word for one in alternatives for word in one.get("enum", [one.get("const")]) if word]
    number = next((one for one in alternatives if one.get("type") in ("integer", "number")), {})
    kind: Kind = (
        "number" if number else "choice" if words else "boolean" if "boolean" in types else "text"
    )
    default = schema.get("default")
    return SettingField(
        name=path + "[]" * ("array" in types),
        label=_LABELS.get(path, key if len(key) == 1 else key.replace("_", " ").capitalize()),
        help=_HELP.get(path) or " ".join(schema.get("description", "").split()),
        default="" if default in (None, []) else setting(default),
        kind=_KINDS.get(path, kind),
        words=words,
        minimum=number.get("minimum", number.get("exclusiveMinimum")),
        maximum=number.get("maximum", number.get("exclusiveMaximum")),
        is_whole=number.get("type") == "integer",
        by_class="object" in types,
    )
