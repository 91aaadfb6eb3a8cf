"""What differs between SQL dialects: quoting, types, limits, and reading numbers and dates."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from app.export.builder import not_supported
from app.export.request import SqlDialect
from app.values import quoted

_HAS_ZONE = "':[0-9.]+ ?(Z|[-+][0-9:]+)$'"
# SQLite casts any text to a number without complaint, and has no function that raises an error.
# It does name a bad JSON path.
_SQLITE_REFUSAL = "JSON_EXTRACT('{{}}', 'cannot read the cell ' || {text})"
_SQLITE_FRACTION = (
    "CASE SUBSTR({text}, 20, 1) WHEN '.' THEN CAST(SUBSTR({text}, 20) AS REAL) ELSE 0 END"
)


@dataclass(frozen=True)
class DialectSyntax:
    """In the templates, `cell` is a column of the table and `text` is that column as text."""

    sqlglot_name: str
    seconds: str
    """Since 1970. A time without a zone is in UTC, whatever the session's zone."""
    number: str = "CAST({cell} AS {double})"
    constant: str = "{}"
    """A literal with an exponent, as a double. Some dialects would read it as a decimal."""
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

    def text(self, cell: str) -> str:
        return f"CAST({cell} AS {exp.DataType.build('text').sql(self.sqlglot_name)})"

    def literal(self, value: bool | int | str) -> str:
        return exp.convert(_check_text(value) if isinstance(value, str) else value).sql(
            self.sqlglot_name
        )

    def identifier(self, name: str) -> str:
        if not name:
            raise not_supported("SQL cannot name a table or a column with an empty text.")
        if self.sqlglot_name == "bigquery" and ("\\" in name or "`" in name or "\n" in name):
            raise not_supported(f"BigQuery does not allow the name {quoted(name)}.")
        return exp.to_identifier(_check_text(name), quoted=True).sql(self.sqlglot_name)

    def check_distinct(self, names: Iterable[str]) -> None:
        """Refuse names that the database would take for one column."""
        seen: dict[bytes, str] = {}
        for name in names:
            key = (name.encode().lower() if self.ignores_case else name.encode())[
                : self.max_name_bytes
            ]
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


DIALECTS: dict[SqlDialect, DialectSyntax] = {
    "postgresql": DialectSyntax(
        "postgres",
        # JSON writes a time in ISO 8601, whatever the session's DateStyle.
        seconds=f"CASE WHEN TRIM(TO_JSON({{cell}}) #>> '{{{{}}}}') ~ {_HAS_ZONE} "
        "THEN EXTRACT(EPOCH FROM CAST({cell} AS TIMESTAMPTZ)) "
        "ELSE EXTRACT(EPOCH FROM CAST({cell} AS TIMESTAMP)) END",
        constant="{}::float8",
        fence=" OFFSET 0",
        max_columns=1_664,
        max_name_bytes=63,
        ignores_case=False,
        advice="Run SET jit = off first, or PostgreSQL may spend time compiling the query.",
    ),
    "sqlite": DialectSyntax(
        "sqlite",
        # JULIANDAY keeps milliseconds only, so the fraction of a second is read apart.
        seconds="CASE WHEN {text} LIKE '____-__-__%' AND JULIANDAY({text}) IS NOT NULL "
        f"THEN ROUND((JULIANDAY({{text}}) - 2440587.5) * 86400 - {_SQLITE_FRACTION}) "
        f"+ {_SQLITE_FRACTION} ELSE {_SQLITE_REFUSAL} END",
        number="CASE WHEN {cell} = CAST({cell} AS NUMERIC) THEN CAST({cell} AS REAL) "
        f"WHEN {{cell}} IS NOT NULL THEN {_SQLITE_REFUSAL} END",
        greatest="MAX",
        fence=" LIMIT -1 OFFSET 0",
        max_columns=2_000,
        has_booleans=False,
    ),
    "duckdb": DialectSyntax(
        "duckdb",
        seconds=f"CASE WHEN REGEXP_MATCHES({{text}}, {_HAS_ZONE}) "
        "THEN EPOCH_US(CAST({text} AS TIMESTAMPTZ)) "
        "ELSE EPOCH_US(CAST({text} AS TIMESTAMP)) END / 1e6",
    ),
    "bigquery": DialectSyntax(
        "bigquery",
        seconds="UNIX_MICROS(CAST({cell} AS TIMESTAMP)) / 1e6",
        max_query_bytes=1_024_000,
    ),
    "snowflake": DialectSyntax(
        "snowflake",
        seconds=f"CASE WHEN REGEXP_INSTR({{text}}, {_HAS_ZONE}) > 0 "
        "THEN DATE_PART(EPOCH_MICROSECOND, CAST({cell} AS TIMESTAMP_TZ)) "
        "ELSE DATE_PART(EPOCH_MICROSECOND, CAST({cell} AS TIMESTAMP_NTZ)) END / 1e6::double",
        constant="{}::double",
        ignores_case=False,
    ),
}
