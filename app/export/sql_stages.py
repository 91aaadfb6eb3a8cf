"""Arrange named expressions into a chain of subqueries, so that none is computed twice.

An expression that is used once is written where it is used. Any other becomes a column, which
only a later stage can read. Each stage passes on just the columns that are still needed.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MARK = "\0"
"""Surrounds the name of a value within SQL. No quoted text can hold it."""


class Expression(NamedTuple):
    name: str
    parts: Sequence[str]
    """SQL and the names of values, in turn. It starts and ends with SQL."""
    is_cheap: bool = False
    """Whether to repeat it at each use, and not to spend a column on it."""

    @property
    def reads(self) -> Sequence[str]:
        return self.parts[1::2]


def reference(name: str) -> str:
    """How an expression's SQL reads an earlier one."""
    return f"{MARK}{name}{MARK}"


def named(name: str, sql: str, is_cheap: bool = False) -> Expression:
    return Expression(name, sql.split(MARK), is_cheap)


def arrange(
    steps: Sequence[Sequence[Expression]], outputs: Sequence[Expression]
) -> list[list[str]]:
    """Return the select list of each stage. The first step reads the table."""
    uses = _count_uses(steps, outputs)
    used = [[each for each in step if uses[each.name]] for step in steps]
    stage_of = _assign_stages([*used, outputs], uses)
    last = stage_of[outputs[0].name] if len(used) else 0
    expressions = {each.name: each for step in used for each in step}
    # A column's name, with the last stage that reads it.
    needed_until: dict[str, int] = {}

    def write(expression: Expression, stage: int) -> str:
        parts = list(expression.parts)
        for at in range(1, len(parts), 2):
            read = expressions[parts[at]]
            if read.is_cheap or stage_of[read.name] == stage:
                parts[at] = f"({write(read, stage)})"
            else:
                needed_until[read.name] = max(stage, needed_until.get(read.name, 0))
        return "".join(parts)

    stages: list[list[str]] = [[] for _ in range(last)]
    stages.append([f"{write(each, last)} AS {each.name}" for each in outputs])
    for name, expression in reversed(expressions.items()):
        if name in needed_until:
            stages[stage_of[name]].append(f"{write(expression, stage_of[name])} AS {name}")
            for stage in range(stage_of[name] + 1, needed_until[name]):
                stages[stage].append(name)
    return [columns[::-1] for columns in stages[:-1]] + stages[-1:]


def _count_uses(
    steps: Sequence[Sequence[Expression]], outputs: Iterable[Expression]
) -> Counter[str]:
    uses = Counter(name for each in outputs for name in each.reads)
    for step in reversed(steps):
        for each in step:
            copies = uses[each.name] if each.is_cheap else min(uses[each.name], 1)
            for name in each.reads:
                uses[name] += copies
    return uses


def _assign_stages(steps: Sequence[Sequence[Expression]], uses: Counter[str]) -> dict[str, int]:
    """A stage starts after the first step, and at each that reads a column of the current one."""
    stage_of = {each.name: 0 for each in steps[0]}
    stage, columns = 1, set[str]()
    for step in steps[1:]:
        if any(name in columns for each in step for name in each.reads):
            stage, columns = stage + 1, set()
        stage_of |= {each.name: stage for each in step}
        columns |= {each.name for each in step if uses[each.name] > 1 and not each.is_cheap}
    return stage_of
