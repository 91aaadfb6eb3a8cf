"""Print a `Scoring` as a CSV file that is worked through from top to bottom.

Most lines give points to each class, and a class's score is the sum of its points. The other lines
compute a named result: a term that points depend on, a probability, or the decision.
"""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from app.compute.arithmetic import (
    CategoryInput,
    Elementwise,
    Interpolation,
    Lookup,
    NumberInput,
    Operation,
    Reduction,
    Step,
    WeightedSum,
)
from app.core.values import as_text, listed
from app.export.request import Export
from app.pipeline.cells import FLAGS
from app.tables.files.results import write_results

SCORE = "score"
_FLAGS = ", ".join(map("/".join, FLAGS))
INSTRUCTIONS = [
    "Work from top to bottom. Each line that applies adds its amount to its result.",
    "Lines whose result is score add points to each class. Their totals are named {scores}.",
    "Of an input's 'at' lines, interpolate between the two nearest; past the ends, use the end.",
    "Of its 'from' lines, use the last whose value is not above the input, or else the first.",
    "In a formula, x is the line's input, and argmax is the place of the first maximum, from 0.",
    "A date counts as its days since 1970-01-01. Arithmetic on a missing value is missing.",
    "A text that counts as missing does not do so for a feature that lists it as a level.",
    "Ignore blanks around a cell. Numbers match by value, as levels and as missing values.",
    "A cell that is no level and not missing is the only level that it equals but for letter case.",
    f"Where a feature's two values are one of {_FLAGS}, any of these pairs stands for them.",
]
_FORMULAS: dict[Operation, str] = {
    "subtract": "{0} - {1}",
    "divide": "{0} / {1}",
    "square": "{0} ** 2",
    "exp": "exp({0})",
    "floor": "floor({0})",
    "standardise": "({0} - {1}) * {2}",
    "coalesce": "{1} if missing({0}) else {0}",
    "if_less": "{2} if {0} < {1} else {3}",
    "if_equal": "{2} if {0} == {1} else {3}",
}


class _Line(NamedTuple):
    result: str | None
    rule: str
    input: str | None = None
    value: str | None = None
    amounts: Sequence[float] = ()
    """One for each of a step's results."""


def print_scorecard(export: Export) -> bytes:
    lines, file = list(_Scorecard(export).lines()), io.BytesIO()
    columns = {
        name: pa.array([getattr(line, name) for line in lines], pa.string())
        for name in ("result", "rule", "input", "value")
    }
    amounts = [line.amounts[0] if len(line.amounts) == 1 else None for line in lines]
    columns["amount"] = pa.array(amounts, pa.float64())
    for k, label in enumerate(export.scoring.classes):
        points = [line.amounts[k] if line.result == SCORE else None for line in lines]
        columns[f"points_{as_text(label)}"] = pa.array(points, pa.float64())
    write_results(iter([pa.table(columns)]), file, "csv")
    return file.getvalue()


def print_points(export: Export) -> bytes:
    table, file = pa.Table.from_pylist([line.model_dump() for line in export.points]), io.BytesIO()
    write_results(iter([table]), file, "csv")
    return file.getvalue()


class _Scorecard:
    def __init__(self, export: Export) -> None:
        self.export, self.scoring = export, export.scoring
        self.inputs = {each.name: each for each in export.inputs}

    def lines(self) -> Iterator[_Line]:
        scoring = self.scoring
        notes = [note.format(scores=", ".join(scoring.scores)) for note in INSTRUCTIONS]
        if needed := [self._name(name) for name in scoring.required if name in self.inputs]:
            names = listed(needed, len(needed))
            notes.append(f"Do not score a row if no line applies to its value of {names}.")
        yield from (_Line(None, "note", value=note) for note in self.export.notes + notes)
        for text in filter(None, scoring.missing_values):
            yield _Line(None, "counts as missing", value=text)
        for read in self.inputs.values():
            if isinstance(read, NumberInput) and read.if_missing is not None:
                yield _Line(None, "if missing, use", read.feature, repr(read.if_missing))
        total = next(step for step in scoring.steps if step.results == scoring.scores)
        assert isinstance(total, Elementwise)
        parts = {argument[0] for argument in total.arguments}
        for step in scoring.steps:
            if step is not total:
                yield from self._step(step, gives_points=step.results[0] in parts)
        for label, name in zip(scoring.classes, scoring.probabilities or [], strict=False):
            yield _Line(None, "probability of", name, as_text(label))
        for k, label in enumerate(scoring.classes):
            yield _Line(None, f"predict if it is {k}", scoring.choice, as_text(label))

    def _step(self, step: Step, gives_points: bool) -> Iterator[_Line]:
        if isinstance(step, Reduction):
            yield _Line(step.results[0], "formula", value=f"{step.op}([{', '.join(step.of)}])")
        elif isinstance(step, Elementwise):
            for name, *items in zip(step.results, *step.arguments, strict=True):
                yield self._formula(name, step.op, items)
        elif gives_points:
            yield from self._table(step)
        else:
            lines = list(self._table(step))
            for i, name in enumerate(step.results):
                yield from (line._replace(result=name, amounts=[line.amounts[i]]) for line in lines)

    def _formula(self, name: str, op: Operation, items: list[str | float]) -> _Line:
        """A feature is called x in the formula, since its name may be any text."""
        feature = next((self._name(str(x)) for x in items if x in self.inputs), None)
        operands = ["x" if item in self.inputs else str(item) for item in items]
        if op in ("add", "multiply"):
            formula = (" + " if op == "add" else " * ").join(operands)
        else:
            formula = _FORMULAS[op].format(*operands)
        return _Line(name, "formula", feature, formula)

    def _name(self, value: str) -> str:
        return self.inputs[value].feature if value in self.inputs else value

    def _table(self, step: WeightedSum | Lookup | Interpolation) -> Iterator[_Line]:
        if isinstance(step, WeightedSum):
            if any(step.intercepts) or not step.of:
                yield _Line(SCORE, "always", amounts=step.intercepts)
            for name, centre, *weights in zip(step.of, step.centres, *step.weights, strict=True):
                yield _Line(SCORE, "per unit above", self._name(name), repr(centre), weights)
            return
        name, rows = self._name(step.of), list(zip(*step.table, strict=True))
        if isinstance(step, Interpolation):
            for knot, heights in zip(step.knots, rows, strict=True):
                yield _Line(
                    SCORE, "at" if step.op == "interpolate" else "from", name, repr(knot), heights
                )
            if step.if_missing is not None:
                yield _Line(SCORE, "if missing", name, None, step.if_missing)
            return
        if step.of not in self.inputs:
            for key, amounts in zip(step.keys or range(len(rows)), rows[:-1], strict=False):
                yield _Line(SCORE, "if equal to", name, str(key), amounts)
            yield _Line(SCORE, "if any other number", name, None, rows[-1])
            return
        read = self.inputs[step.of]
        assert isinstance(read, CategoryInput)
        for level, code in read.levels.items():
            yield _Line(SCORE, "if level", name, level, rows[code])
        if read.if_missing is not None:
            yield _Line(SCORE, "if missing", name, None, rows[read.if_missing])
        if read.if_unseen is not None:
            yield _Line(SCORE, "if any other level", name, None, rows[read.if_unseen])
