"""Scores a row from the `scoring` of `parameters`, by following the manual in plain Python."""

import math
import re

import numpy as np

from tests.exporting import as_level, as_number

OPERATIONS = {
    "add": lambda *terms: sum(terms),
    "subtract": lambda a, b: a - b,
    "multiply": lambda *factors: math.prod(factors),
    "divide": lambda a, b: a / b,
    "square": lambda a: a * a,
    "exp": math.exp,
    "floor": np.floor,
    "standardise": lambda a, b, c: (a - b) * c,
    "coalesce": lambda a, b: b if math.isnan(a) else a,
    "if_less": lambda a, b, c, d: c if a < b else d,
    "if_equal": lambda a, b, c, d: c if a == b else d,
}
REDUCTIONS = {"sum": sum, "max": max, "argmax": lambda items: items.index(max(items))}


def code_of(spec, text, gaps):
    codes = dict.fromkeys(gaps, spec["if_missing"]) | spec["spellings"] | spec["levels"]
    if text in codes or (text := text.strip()) in codes:
        return codes[text]
    if re.fullmatch(r"[-+]?(0|[1-9]\d*|(?=\.))(\.\d*)?([eE][-+]\d+)?", text):
        return dict(spec["numbers"]).get(float(text), spec["if_unseen"])
    return spec["lower_case"].get(text.lower(), spec["if_unseen"])


def read(spec, cell, gaps):
    if spec["type"] == "text":
        return zip(spec["names"], map((cell or "").split().count, spec["words"]), strict=True)
    if spec["type"] == "vector":
        gap = [math.nan] * len(spec["names"])
        return zip(spec["names"], cell or spec["if_missing"] or gap, strict=True)
    if spec["type"] == "categorical":
        return [(spec["name"], code_of(spec, as_level(cell), gaps))]
    return [(spec["name"], as_number(spec["if_missing"] if cell is None else cell))]


def compute(step, values):
    op = step["op"]
    if op in OPERATIONS:
        rows = zip(*step["arguments"], strict=True)
        return [OPERATIONS[op](*(values.get(item, item) for item in row)) for row in rows]
    if op in REDUCTIONS:
        return [REDUCTIONS[op]([values[name] for name in step["of"]])]
    if op == "linear":
        x = np.array([values[name] for name in step["of"]]) - step["centres"]
        return (np.array(step["weights"]) @ x + step["intercepts"]).tolist()
    x = values[step["of"]]
    if op == "lookup":
        keys = step.get("keys")
        at = int(x) if keys is None else [*keys, x].index(x)
        return [row[at] for row in step["table"]]
    if math.isnan(x):
        return step["if_missing"]
    if step["op"] == "step":
        at = max(0, sum(knot <= x for knot in step["knots"]) - 1)
        return [row[at] for row in step["table"]]
    return [np.interp(x, step["knots"], row) for row in step["table"]]


def score(scoring, row):
    values = {}
    for spec in scoring["inputs"]:
        values.update(read(spec, row[spec["feature"]], scoring["missing_values"]))
    for step in scoring["steps"]:
        values.update(zip(step["results"], compute(step, values), strict=True))
    label = scoring["classes"][int(values[scoring["choice"]])]
    return label, [values[name] for name in scoring["probabilities"] or []]
