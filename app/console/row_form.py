"""One row typed into a form, and the request that it stands for."""

import math
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import orjson

from app.config.roles import Role
from app.console.features import leading
from app.core.values import Cell, as_text
from app.pipeline.model import Pipeline
from app.pipeline.schema import Feature
from app.serving.predictor import Predictor
from app.training.report import Report


@dataclass(frozen=True)
class FormField:
    name: str
    """By position, since a browser may alter the line breaks in a feature's own name."""
    feature: Feature
    text: str
    may_change: bool
    """Whether a counterfactual may propose another value."""

    @property
    def value(self) -> Cell | list[float]:
        """What is no number stays text, for the model's own validation to refuse."""
        if self.feature.type == "vector":
            with suppress(orjson.JSONDecodeError):
                return cast(list[float], orjson.loads(self.text))
        if not self.text or self.feature.type != "numeric":
            return self.text or None
        try:
            number = float(self.text)
        except ValueError:
            return self.text
        return number if math.isfinite(number) else self.text


def form_fields(report: Report, pipeline: Pipeline, typed: Mapping[str, str]) -> list[FormField]:
    """The leading features, in the table's order, each as typed or else as its example."""
    offered = {feature.name for feature in leading(report, pipeline)}
    return [
        FormField(
            name=f"f{n}",
            feature=f,
            text=_match_category(typed.get(f"f{n}", _format_example(f.example_cell)), f),
            may_change=f"change-f{n}" in typed,
        )
        for n, f in enumerate(report.features)
        if f.name in offered
    ]


def _match_category(text: str, feature: Feature) -> str:
    """A browser sends every line break as CRLF, which would make a known category a new one."""
    alike = [known for known in feature.categories or () if known.splitlines() == text.splitlines()]
    return alike[0] if alike and text not in alike else text


def _format_example(example: Cell | list[float]) -> str:
    """A median of two middle values can end in rounding noise."""
    if isinstance(example, list):
        return orjson.dumps(example).decode()
    if isinstance(example, float) and not example.is_integer():
        return f"{example:.15g}"
    return "" if example is None else as_text(example)


def request_body(predictor: Predictor, fields: list[FormField], role: Role) -> bytes:
    pipeline, typical = predictor.pipeline, predictor.schema_for(role).example()
    row = typical | {field.feature.name: field.value for field in fields}
    changeable = [field.feature.name for field in fields if field.may_change]
    extras = {
        "scores": not pipeline.probabilistic,
        "contributions": pipeline.estimator.has_contributions,
        "reasons": pipeline.estimator.has_contributions and pipeline.rule.positive is not None,
        "counterfactual": bool(changeable),
        "neighbors": pipeline.classifier.keeps_rows and role >= Role.TRAIN,
    }
    body = {"rows": [row], "include": [extra for extra, given in extras.items() if given]}
    by_word = extras["contributions"] and pipeline.schema.vocabularies
    split = {"contributions_by": "word"} if by_word else {}
    changes = {"changeable": changeable} if changeable else {}
    return orjson.dumps(body | split | changes, option=orjson.OPT_INDENT_2)


def curl_command(url: str, body: bytes, has_keys: bool) -> str:
    """A quoted here-document: the shell expands nothing in it, and no row is too wide for it."""
    key = ' \\\n  -H "Authorization: Bearer $KEY"' * has_keys
    return f"curl {shlex.quote(url)}{key} \\\n  --json @- <<'JSON'\n{body.decode()}\nJSON"
