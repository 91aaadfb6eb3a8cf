"""Print a `Scoring` as one SELECT. Users' text enters it only as sqlglot quotes it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from statistics import mode

from app.compute.arithmetic import (
    LEAST_EXPONENT,
    Elementwise,
    Interpolation,
    Lookup,
    Operation,
    Reduction,
    Step,
    WeightedSum,
)
from app.core.values import as_text
from app.export.request import Export
from app.export.sql_cells import CellReader, table_cell
from app.export.sql_dialects import DIALECTS
from app.export.sql_stages import Expression, arrange, named, reference
from app.pipeline.reasons import reason_columns
from app.pipeline.steps import not_supported

GROUP = 32
"""Longer sums are nested, since databases limit expression depth and function arguments."""

_TEMPLATES: dict[Operation, str] = {
    "subtract": "{0} - {1}",
    "divide": "{0} / {1}",
    "square": "POWER({0}, 2)",
    "exp": f"CASE WHEN {{0}} < {LEAST_EXPONENT:.0f} THEN 0 ELSE EXP({{0}}) END",
    "floor": "FLOOR({0})",
    "standardise": "({0} - {1}) * {2}",
    "coalesce": "COALESCE({0}, {1})",
    "if_less": "CASE WHEN {0} < {1} THEN {2} ELSE {3} END",
    "if_equal": "CASE WHEN {0} = {1} THEN {2} ELSE {3} END",
}


def print_sql(export: Export) -> bytes:
    return _Query(export).text().encode()


def _nest(items: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    if len(items) <= GROUP:
        return join(items) if len(items) > 1 else items[0]
    groups = (items[start : start + GROUP] for start in range(0, len(items), GROUP))
    return _nest([f"({_nest(group, join)})" for group in groups], join)


def _maximum_for(argmax: Reduction) -> Reduction:
    return Reduction(op="max", results=[f"{argmax.results[0]}_max"], of=argmax.of)


def _with_maxima(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Reduction) and step.op == "argmax":
            yield _maximum_for(step)
        yield step


class _Query:
    """`CASE x WHEN` is used only on a column, since DuckDB copies x into every branch."""

    def __init__(self, export: Export) -> None:
        self.export, self.scoring, self.options = export, export.scoring, export.sql
        self.dialect = DIALECTS[export.sql.dialect]

    def text(self) -> str:
        dialect, inputs = self.dialect, self.export.inputs
        dialect.check_distinct(each.feature for each in inputs)
        arithmetic = self.scoring.steps
        if reasons := self.export.reasons:
            inputs, arithmetic = inputs + reasons.inputs, arithmetic + reasons.steps
        cells, *values = CellReader(dialect, self.scoring.missing_values).steps(inputs)
        keep = enumerate(self.options.keep)
        steps = [
            [named(f"keep_{i}", table_cell(dialect, name)) for i, name in keep] + cells,
            *values,
            *(list(self._step(step)) for step in _with_maxima(arithmetic)),
            [named("is_scored", self._is_scored())],
        ]
        stages = arrange(steps, list(self._outputs()))
        if (width := max(map(len, stages))) > dialect.max_columns:
            raise not_supported(
                f"The query would need {width:,} columns at once, and {self.options.dialect} "
                f"allows {dialect.max_columns:,}. Train on fewer terms, or export `onnx`."
            )
        notes = filter(None, [*self.export.notes, dialect.advice])
        text = "".join(f"-- {note}\n" for note in notes) + self._chain(stages)
        if (limit := dialect.max_query_bytes) and (size := len(text.encode())) > limit:
            raise not_supported(
                f"The query would have {size:,} bytes, and {self.options.dialect} allows "
                f"{limit:,}. Train on fewer terms, or export `onnx`."
            )
        return text

    def _chain(self, stages: list[list[str]]) -> str:
        # A subquery must not hide the table.
        prefix = "part" if self.options.table.lower().startswith("stage") else "stage"
        source = f"{self.dialect.identifier(self.options.table)} AS t"
        if self.options.table_schema is not None:
            source = f"{self.dialect.identifier(self.options.table_schema)}.{source}"
        subqueries = []
        for number, columns in enumerate(stages[:-1], 1):
            listed = ",\n    ".join(columns or ["1 AS one"])
            select = f"  SELECT\n    {listed}\n  FROM {source}{self.dialect.fence}"
            subqueries.append(f"{(source := f'{prefix}_{number}')} AS (\n{select}\n)")
        outputs = ",\n  ".join(stages[-1])
        return f"WITH {', '.join(subqueries)}\nSELECT\n  {outputs}\nFROM {source}\n"

    def _outputs(self) -> Iterator[Expression]:
        scoring, dialect = self.scoring, self.dialect
        labels = " ".join(
            f"WHEN {reference(scoring.choice)} = {k} THEN {dialect.literal(label)}"
            for k, label in enumerate(scoring.classes)
        )
        answers = [("prediction", f"CASE {labels} END")]
        for label, name in zip(scoring.classes, scoring.probabilities or [], strict=False):
            answers.append((f"probability_{as_text(label)}", reference(name)))
        answers += self._reasons()
        dialect.check_distinct([*self.options.keep, *(name for name, _ in answers)])
        for i, name in enumerate(self.options.keep):
            yield named(dialect.column(name), reference(f"keep_{i}"))
        for name, sql in answers:
            yield named(dialect.column(name), f"CASE WHEN {reference('is_scored')} THEN {sql} END")

    def _reasons(self) -> Iterator[tuple[str, str]]:
        if (reasons := self.export.reasons) is None:
            return
        names, texts = (list(enumerate(each)) for each in zip(*reasons.phrases, strict=True))
        for rank, (phrase, contribution) in enumerate(reasons.ranked, 1):
            index = reference(phrase)
            values = (
                self._search(index, names, None),
                f"CASE WHEN {index} >= 0 THEN {reference(contribution)} END",
                self._search(index, texts, None),
            )
            yield from zip(reason_columns(rank), values, strict=True)

    def _is_scored(self) -> str:
        largest = self._constant(sys.float_info.max)
        tests = [f"ABS({reference(name)}) <= {largest}" for name in self.scoring.required]
        return _nest(tests, " AND ".join)

    def _constant(self, number: float) -> str:
        return self.dialect.literal(float(number))

    def _step(self, step: Step) -> Iterator[Expression]:
        for i, name in enumerate(step.results):
            match step:
                case Elementwise():
                    sql = self._elementwise(step.op, [argument[i] for argument in step.arguments])
                case Reduction():
                    sql = self._reduction(step)
                case WeightedSum():
                    sql = self._weighted_sum(step, i)
                case Lookup():
                    sql = self._lookup(step, step.table[i])
                case Interpolation():
                    sql = self._interpolation(step, i)
            yield named(name, sql, is_cheap=step.op == "multiply")

    def _elementwise(self, op: Operation, items: list[str | float]) -> str:
        operands = [reference(x) if isinstance(x, str) else self._constant(x) for x in items]
        if op in ("add", "multiply"):
            return _nest(operands, (" + " if op == "add" else " * ").join)
        return _TEMPLATES[op].format(*operands)

    def _reduction(self, step: Reduction) -> str:
        values = list(map(reference, step.of))
        if step.op == "sum":
            return _nest(values, " + ".join)
        if step.op == "max":
            return _nest(values, lambda group: f"{self.dialect.greatest}({', '.join(group)})")
        greatest = reference(_maximum_for(step).results[0])
        cases = " ".join(f"WHEN {value} = {greatest} THEN {k}" for k, value in enumerate(values))
        return f"CASE {cases} END"

    def _weighted_sum(self, step: WeightedSum, i: int) -> str:
        terms = [self._constant(step.intercepts[i])]
        for name, centre, weight in zip(step.of, step.centres, step.weights[i], strict=True):
            if weight:
                value = (
                    f"({reference(name)} - {self._constant(centre)})" if centre else reference(name)
                )
                terms.append(f"{value} * {self._constant(weight)}")
        return _nest(terms, " + ".join)

    def _lookup(self, step: Lookup, table: list[float]) -> str:
        value = reference(step.of)
        if step.keys is not None:
            return self._search(value, list(zip(step.keys, table, strict=False)), table[-1])
        if self.dialect.element is None:
            usual = mode(table)
            return self._search(
                value, [each for each in enumerate(table) if each[1] != usual], usual
            )
        return self.dialect.element.format(", ".join(map(repr, table)), value)

    def _search(
        self, value: str, entries: Sequence[tuple[int, float | str]], default: float | None
    ) -> str:
        """A binary search, since a category may have thousands of levels."""
        if len(entries) <= GROUP:
            return self.dialect.lookup(value, dict(entries), default)
        half = len(entries) // 2
        low, high = (
            self._search(value, each, default) for each in (entries[:half], entries[half:])
        )
        return f"CASE WHEN {value} < {entries[half][0]} THEN {low} ELSE {high} END"

    def _interpolation(self, step: Interpolation, i: int) -> str:
        x, constant, knots, heights = reference(step.of), self._constant, step.knots, step.table[i]
        if_missing = None if step.if_missing is None else step.if_missing[i]
        is_linear = step.op == "interpolate"
        if {*heights} == {if_missing}:
            return constant(heights[0])
        cases = [f"WHEN {x} < {constant(knots[0])} THEN {constant(heights[0])}"]
        for start, end, low, high in zip(knots, knots[1:], heights, heights[1:], strict=False):
            if start < end:
                rise = f" + ({x} - {constant(start)}) * {constant((high - low) / (end - start))}"
                height = constant(low) + rise * (is_linear and low != high)
                cases.append(f"WHEN {x} < {constant(end)} THEN {height}")
        cases.append(f"WHEN {x} IS NOT NULL THEN {constant(heights[-1])}")
        otherwise = "" if if_missing is None else f" ELSE {constant(if_missing)}"
        return f"CASE {' '.join(cases)}{otherwise} END"
