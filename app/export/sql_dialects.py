"""What differs between SQL dialects: quoting, types, limits, and functions of text and time."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from app.core.values import quoted
from app.export.categories import TRIMMED, Pattern
from app.export.request import SqlDialect
from app.pipeline.steps import not_supported

Table = Mapping[str, int | None] | Mapping[float, int | None] | Mapping[int, float | str]

# SQLite has no function that raises an error, but it does name a bad JSON path.
_SQLITE_REFUSAL = "JSON_EXTRACT('{{}}', 'cannot read the cell ' || {0})"


@dataclass(frozen=True)
class DialectSyntax:
    """The defaults are what most dialects do. In the templates, {0} is the operand."""

    sqlglot_name: str
    seconds: str
    """Since 1970, of a text such as 2024-03-01 09:30:00 in UTC. Any other fails the query."""
    regex_match: str = ""
    """Whether {0} matches the regular expression {1}."""
    time_text: str | None = None
    """A column's dates and times in ISO 8601, where a cast to text does not give that."""
    constant: str = "{0}"
    """A literal with an exponent, as a double. Some dialects would read it as a decimal."""
    element: str | None = None
    """Of the numbers {0}, the double at the index {1}, where the dialect has arrays."""
    greatest: str = "GREATEST"
    fence: str = ""
    """Stops the planner from copying a subquery's expressions into each place that uses them."""
    max_columns: int = 10_000
    max_name_bytes: int | None = None
    max_query_bytes: int | None = None
    ignores_case: bool = True
    has_booleans: bool = True
    advice: str | None = None

    @cached_property
    def double(self) -> str:
        return exp.DataType.build("double").sql(self.sqlglot_name)

    @cached_property
    def _text_type(self) -> str:
        return exp.DataType.build("text").sql(self.sqlglot_name)

    def text(self, cell: str) -> str:
        return f"CAST({cell} AS {self._text_type})"

    def number(self, cell: str) -> str:
        """Fails the query if the cell is no number."""
        return f"CAST({cell} AS {self.double})"

    def refusal(self, text: str) -> str:
        """Fails the query with a message that shows the text."""
        return self.number(f"'cannot read the cell ' || {text}")

    def literal(self, value: bool | int | float | str | None) -> str:
        if isinstance(value, float):
            digits = self.constant.format(repr(value) if "e" in repr(value) else f"{value!r}e0")
            return f"({digits})" if digits.startswith("-") else digits
        return exp.convert(_check_text(value) if isinstance(value, str) else value).sql(
            self.sqlglot_name
        )

    def trim(self, text: str) -> str:
        """The blanks are written by number, since an editor may lose what cannot be seen."""
        return f"TRIM({text}, {' || '.join(f'CHR({ord(blank)})' for blank in TRIMMED)})"

    def matches(self, text: str, pattern: Pattern) -> str:
        return self.regex_match.format(text, self.literal(f"^({pattern.regex})$"))

    def is_among(self, value: str, constants: Iterable[str] | Iterable[float]) -> str:
        return f"{value} IN ({', '.join(map(self.literal, constants))})"

    def lookup(self, value: str, table: Table, default: float | None) -> str:
        return self.switch(value, table, self.literal(default))

    def switch(self, column: str, table: Table, otherwise: str) -> str:
        """As `lookup`, where `otherwise` is computed only if it is needed."""
        cases = [f"WHEN {self.literal(key)} THEN {self.literal(x)}" for key, x in table.items()]
        return f"CASE {column} {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise

    def lower(self, text: str, forms: Mapping[str, str]) -> str:
        """Replace each key of `forms` by its value. LOWER would depend on the database's locale."""
        before, after = (self.literal("".join(each)) for each in (forms, forms.values()))
        return f"TRANSLATE({text}, {before}, {after})"

    def column_name(self, name: str) -> str:
        """The name that such a column has in this database."""
        return name

    def column(self, name: str) -> str:
        return self.identifier(self.column_name(name))

    def identifier(self, name: str) -> str:
        if not name:
            raise not_supported("SQL cannot name a table or a column with an empty text.")
        return exp.to_identifier(_check_text(name), quoted=True).sql(self.sqlglot_name)

    def check_distinct(self, names: Iterable[str]) -> None:
        """Refuse names that the database would take for one column."""
        seen: dict[bytes, str] = {}
        for name in names:
            key = self.column_name(name).encode()[: self.max_name_bytes]
            key = key.lower() if self.ignores_case else key
            if seen.get(key) == name:
                raise not_supported(f"The query would give the column {quoted(name)} twice.")
            if key in seen:
                raise not_supported(
                    f"This dialect takes {quoted(seen[key])} and {quoted(name)} for the same "
                    "column. Rename one of them."
                )
            seen[key] = name


def _check_text(text: str) -> str:
    if "\0" in text:
        raise not_supported(f"SQL cannot hold the NUL character in {quoted(text)}.")
    return text


class _Sqlite(DialectSyntax):
    def number(self, cell: str) -> str:
        """SQLite casts any text to a number without complaint."""
        return (
            f"CASE WHEN {cell} = CAST({cell} AS NUMERIC) THEN CAST({cell} AS REAL) "
            f"WHEN {cell} IS NOT NULL THEN {self.refusal(cell)} END"
        )

    def refusal(self, text: str) -> str:
        return _SQLITE_REFUSAL.format(text)

    def trim(self, text: str) -> str:
        return f"TRIM({text}, CHAR({', '.join(str(ord(blank)) for blank in TRIMMED)}))"

    def matches(self, text: str, pattern: Pattern) -> str:
        return f"({pattern.sqlite.format(text)})"

    def lower(self, text: str, forms: Mapping[str, str]) -> str:
        """LOWER knows only ASCII, there is no TRANSLATE, and calls cannot be nested deeply. So a
        recursive query replaces the other letters one at a time."""
        if not (others := {key: x for key, x in forms.items() if not key.isascii()}):
            return f"LOWER({text})"
        before, after = (self.literal("".join(each)) for each in (others, others.values()))
        return (
            f"(WITH RECURSIVE letters(i, s) AS (SELECT 1, LOWER({text}) UNION ALL SELECT i + 1, "
            f"REPLACE(s, SUBSTR({before}, i, 1), SUBSTR({after}, i, 1)) FROM letters "
            f"WHERE i <= {len(others)}) SELECT s FROM letters WHERE i > {len(others)})"
        )


class _DuckDb(DialectSyntax):
    """It makes a join of each IN with over five items, even when written as LIST_CONTAINS, and
    copies x into every branch of `CASE x WHEN`. LIST_POSITION does neither."""

    def is_among(self, value: str, constants: Iterable[str] | Iterable[float]) -> str:
        return f"(LIST_POSITION({self._list(constants)}, {value}) IS NOT NULL)"

    def lookup(self, value: str, table: Table, default: float | None) -> str:
        position = f"COALESCE(LIST_POSITION({self._list(table)}, {value}), {len(table) + 1})"
        return (
            f"{self._list([*table.values(), default])}[{position}]"
            if table
            else self.literal(default)
        )

    def trim(self, text: str) -> str:
        """Its TRIM is slow with a list of characters, and few texts need it."""
        is_trimmed = " AND ".join(f"UNICODE({text}[{end}]) BETWEEN 33 AND 126" for end in (1, -1))
        return f"CASE WHEN {is_trimmed} THEN {text} ELSE {super().trim(text)} END"

    def _list(self, items: Iterable[str | float | None]) -> str:
        return f"[{', '.join(map(self.literal, items))}]"


class _BigQuery(DialectSyntax):
    def refusal(self, text: str) -> str:
        return f"ERROR('cannot read the cell ' || {text})"

    def column_name(self, name: str) -> str:
        """Even in quotes, a name has at most 300 characters, and only of some kinds."""

        def is_allowed(character: str) -> bool:
            kind = unicodedata.category(character)
            return kind[0] in "LMN" or kind in ("Pc", "Pd") or character in " &%=+:'<>#|"

        return "".join(character if is_allowed(character) else "_" for character in name[:300])

    def identifier(self, name: str) -> str:
        if any(character in name for character in "\\`\n"):
            raise not_supported(f"BigQuery does not allow the name {quoted(name)}.")
        return super().identifier(name)


DIALECTS: dict[SqlDialect, DialectSyntax] = {
    "postgresql": DialectSyntax(
        "postgres",
        seconds="EXTRACT(EPOCH FROM CAST({0} AS TIMESTAMP))",
        regex_match="{0} ~ {1}",
        # JSON writes a time in ISO 8601, whatever the session's DateStyle.
        time_text="TO_JSON({0}) #>> '{{}}'",
        constant="{0}::float8",
        element="('{{{0}}}'::float8[])[1 + ({1})::integer]",
        fence=" OFFSET 0",
        max_columns=1_664,
        max_name_bytes=63,
        ignores_case=False,
        advice="Run SET jit = off first, or PostgreSQL may spend time compiling the query.",
    ),
    "sqlite": _Sqlite(
        "sqlite",
        # Without the test, 30 February would be a day in March.
        seconds="CASE WHEN DATETIME({0}, '+0 days') = {0} THEN STRFTIME('%s', {0}) "
        f"ELSE {_SQLITE_REFUSAL} END",
        greatest="MAX",
        fence=" LIMIT -1 OFFSET 0",
        max_columns=2_000,
        has_booleans=False,
    ),
    "duckdb": _DuckDb(
        "duckdb",
        seconds="EPOCH(CAST({0} AS TIMESTAMP))",
        regex_match="REGEXP_MATCHES({0}, {1})",
        element="CAST('[{0}]' AS DOUBLE[])[1 + CAST({1} AS INTEGER)]",
    ),
    "bigquery": _BigQuery(
        "bigquery",
        seconds="UNIX_SECONDS(TIMESTAMP({0}, 'UTC'))",
        regex_match="REGEXP_CONTAINS({0}, {1})",
        element="[{0}][OFFSET(CAST({1} AS INT64))]",
        max_query_bytes=1_024_000,
    ),
    "snowflake": DialectSyntax(
        "snowflake",
        seconds="DATE_PART(EPOCH_SECOND, TO_TIMESTAMP_NTZ({0}, 'YYYY-MM-DD HH24:MI:SS'))",
        regex_match="REGEXP_LIKE({0}, {1})",
        constant="{0}::double",
        ignores_case=False,
    ),
}
