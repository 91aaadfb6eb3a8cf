"""Describe how each feature's cell becomes a number."""

import math
import unicodedata
from collections.abc import Iterator
from itertools import chain

import numpy as np

from app.compute.arithmetic import CategoryInput, NumberInput, ScoringInput, TextInput, VectorInput
from app.core.values import as_text
from app.pipeline import dates
from app.pipeline.batch import UNSEEN
from app.pipeline.cells import BLANKS, FLAGS, TRUTHS, caseless_key, clean_category, is_number
from app.pipeline.encoder import Encoder
from app.pipeline.schema import Feature, Schema
from app.pipeline.steps import component_names, input_name
from app.pipeline.terms.special_values import cell_name

NEGLIGIBLE = 1e-40
"""As a share of a feature's magnitude. Its fifth power is still far from underflow."""


def describe_inputs(encoder: Encoder) -> Iterator[ScoringInput]:
    schema = encoder.layout.schema
    numbers = {feature: n for n, feature in enumerate(encoder.layout.number_features.tolist())}
    for position, feature in enumerate(schema.features):
        if not feature.used:
            continue
        if feature.type == "categorical":
            yield _describe_category(encoder, position, feature)
        elif feature.type in ("numeric", "date"):
            yield _describe_number(encoder, position, feature, numbers.get(position))
        elif feature.type == "vector":
            yield _describe_vector(encoder, position, feature)
        else:
            words = schema.vocabularies[feature.name]
            names = component_names(position, len(words))
            yield TextInput(names=names, feature=feature.name, type=feature.type, words=words)


def _imputes(encoder: Encoder, feature: Feature) -> bool:
    return encoder.layout.imputes_inputs and not encoder.layout.schema.needs_value(feature)


def _describe_vector(encoder: Encoder, position: int, feature: Feature) -> VectorInput:
    means = next(encoder.means[v.terms] for v in encoder.layout.vectors if v.feature == position)
    return VectorInput(
        names=component_names(position, len(means)),
        feature=feature.name,
        type="vector",
        if_missing=means.tolist() if _imputes(encoder, feature) else None,
    )


def _describe_number(
    encoder: Encoder, position: int, feature: Feature, number: int | None
) -> NumberInput:
    """`number` is the feature's index among the layout's numbers, if it was selected."""
    layout, markers = encoder.layout, encoder.layout.schema.markers
    magnitudes, imputed = [max(map(abs, feature.bounds or (1,)))], None
    if number is not None and encoder.basis:
        magnitudes += np.abs(encoder.ramps.knots[number]).tolist()
    elif number is not None and _imputes(encoder, feature):
        imputed = float(encoder.means[layout.number_terms[number]])
    if (worst := layout.worst.get(position)) is not None:
        imputed = worst
    is_date = feature.type == "date"
    days = [marker / dates.MICROSECONDS_PER_DAY for marker in markers.microseconds]
    words = {word: int(truth) for word, truth in TRUTHS.items() if isinstance(word, str)}
    return NumberInput(
        name=cell_name(layout.schema, position),
        feature=feature.name,
        type="date" if is_date else "numeric",
        markers=days if is_date else list(filter(math.isfinite, markers.numbers)),
        if_missing=imputed,
        negligible=NEGLIGIBLE * min(filter(None, magnitudes), default=1),
        words=words if feature.is_flag else {},
    )


def _describe_category(encoder: Encoder, position: int, feature: Feature) -> CategoryInput:
    schema = encoder.layout.schema
    levels, matcher = schema.levels(feature), schema.matchers[feature.name]
    known = [*(feature.categories or []), *schema.pooled.get(feature.name, [])]
    # A missing value and an unseen level have the two codes after the levels.
    stand_ins = np.full((2, len(schema.features)), [[np.nan], [UNSEEN]])
    if_missing, if_unseen = (
        len(levels) + (code == UNSEEN) if not code >= 0 else int(code)
        for code in encoder.layout.substitute(stand_ins)[0][:, position].tolist()
    )
    if_missing = None if schema.needs_value(feature) else if_missing
    usual = (text for level in [*known, *chain(*FLAGS)] for text in spellings(level))
    codes = {text: matcher.code(text) for text in dict.fromkeys(usual)}
    keys = [*map(caseless_key, map(clean_category, known)), *matcher.alternatives]
    values = [key for key in [*keys, *schema.markers.keys] if isinstance(key, float)]
    numbers = {value: matcher.code(f"{value:.16e}") for value in sorted(values)}
    return CategoryInput(
        name=input_name(position),
        feature=feature.name,
        type="categorical",
        levels={level: int(codes.pop(level)) for level in known},
        spellings={text: int(code) for text, code in codes.items() if code >= 0},
        numbers=[(x, int(code) if code >= 0 else if_missing) for x, code in numbers.items()],
        lower_case={
            text: code
            for key, code in matcher.alternatives.items()
            if isinstance(key, str)
            for text in (key, unicodedata.normalize("NFD", key))
        },
        if_missing=if_missing,
        if_unseen=None if feature.options.unseen == "refuse" else if_unseen,
    )


def missing_texts(schema: Schema) -> list[str]:
    texts = (text for marker in schema.markers.texts for text in spellings(marker))
    return [text for text in dict.fromkeys(texts) if text in schema.markers]


def spellings(level: str) -> list[str]:
    """How a database or a data frame may write a level. The caller checks what each one means."""
    clean = clean_category(level)
    texts = [level, level.strip(BLANKS), clean, unicodedata.normalize("NFD", clean)]
    if not is_number(clean):
        return [*texts, clean.lower(), clean.upper(), clean.title()]
    if math.isfinite(number := float(clean)):
        texts += [as_text(number), repr(number), f"{number:.2f}"]
    return texts
