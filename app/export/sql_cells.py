"""The SQL that turns a table's cells into a model's inputs, as `pipeline/cells.py` does."""

from dataclasses import dataclass

from app.compute.arithmetic import CategoryInput, NumberInput, ScalarInput
from app.export.categories import NUMBER, TRIMMED, exceptions, other_forms, unreadable
from app.export.sql_dialects import DialectSyntax
from app.export.sql_stages import Expression, named, reference
from app.pipeline.dates import MICROSECONDS_PER_DAY

NOT_A_NUMBER = ["NaN", "nan", "-nan"]
DIGITS = "0123456789"
_TIME_PARTS = ("text", "day", "clock", "time", "zone")


def table_cell(dialect: DialectSyntax, column: str) -> str:
    # Unqualified, SQLite would take the name of an absent column for a string.
    return f"t.{dialect.column(column)}"


@dataclass(frozen=True)
class CellReader:
    dialect: DialectSyntax
    missing_values: list[str]

    def steps(self, inputs: list[ScalarInput]) -> list[list[Expression]]:
        """The first step reads the table, and the last gives each input its value."""
        cells, halves, clocks, days, values = (list[Expression]() for _ in range(5))
        for read in inputs:
            cell, name = table_cell(self.dialect, read.feature), f"{read.name}_cell"
            if isinstance(read, CategoryInput):
                cells.append(named(name, self._category_text(read, cell)))
                values.append(named(read.name, self._code(read, reference(name))))
                continue
            if read.type == "date":
                text, day, clock, time, zone = (f"{read.name}_{part}" for part in _TIME_PARTS)
                cells.append(named(text, self._time_text(cell)))
                halves.extend(map(named, (day, clock), _split_day(reference(text))))
                clocks.extend(map(named, (time, zone), _split_zone(reference(clock))))
                days.append(named(name, self._days(*map(reference, (text, day, time, zone)))))
            else:
                cells.append(named(name, self._number(read, cell)))
            values.append(named(read.name, self._impute(read, reference(name))))
        return [cells, halves, clocks, days, values]

    def _unless_missing(self, text: str, value: str) -> str:
        markers = dict.fromkeys(self.missing_values + NOT_A_NUMBER)
        return f"CASE WHEN NOT {self.dialect.is_among(text, markers)} THEN {value} END"

    def _category_text(self, read: CategoryInput, cell: str) -> str:
        whole = self.dialect.text(cell)
        text = self.dialect.trim(whole)
        if padded := [level for level in read.levels if level != level.strip(TRIMMED)]:
            text = f"CASE WHEN {self.dialect.is_among(whole, padded)} THEN {whole} ELSE {text} END"
        return f"COALESCE({text}, '')"

    def _code(self, read: CategoryInput, text: str) -> str:
        """Most cells are a level as they stand, and only the others are looked at further."""
        dialect, cases = self.dialect, []
        for pattern in unreadable(read):
            cases.append(f"WHEN {dialect.matches(text, pattern)} THEN {dialect.refusal(text)}")
        if read.numbers:
            number = f"CAST({text} AS {dialect.double})"
            code = dialect.lookup(number, dict(read.numbers), read.if_unseen)
            cases.append(f"WHEN {dialect.matches(text, NUMBER)} THEN {code}")
        letters = sorted(set("".join(read.lower_case)))
        lowered = dialect.lower(text, {form: x for x in letters for form in other_forms(x)})
        code = dialect.lookup(lowered, read.lower_case, read.if_unseen)
        exact = read.levels | exceptions(read, self.missing_values)
        if not dialect.has_booleans:
            digits = {"1": "true", "0": "false"}
            stored = {d: read.codes[word] for d, word in digits.items() if word in read.codes}
            exact = stored | exact
        otherwise = f"CASE {' '.join(cases)} ELSE {code} END" if cases else code
        return dialect.switch(text, exact, otherwise)

    def _number(self, read: NumberInput, cell: str) -> str:
        """NULL for a missing text."""
        dialect = self.dialect
        text = f"TRIM({dialect.text(cell)})"
        if not read.words:
            return self._unless_missing(text, dialect.number(cell))
        # By way of its text, since not every dialect casts a boolean to a number.
        ones, zeros = ([word for word, x in read.words.items() if x == k] for k in (1, 0))
        number = (
            f"CASE WHEN {dialect.is_among(f'LOWER({text})', ones)} THEN 1 "
            f"WHEN {dialect.is_among(f'LOWER({text})', zeros)} THEN 0 "
            f"ELSE {dialect.number(text)} END"
        )
        return self._unless_missing(text, number)

    def _impute(self, read: NumberInput, cell: str) -> str:
        dialect = self.dialect
        marked = f"WHEN {dialect.is_among(cell, read.markers)} THEN NULL " if read.markers else ""
        small = f"WHEN ABS({cell}) < {dialect.literal(read.negligible)} THEN 0"
        number = f"CASE {marked}{small} ELSE {cell} END"
        if read.if_missing is None:
            return number
        return f"COALESCE({number}, {dialect.literal(read.if_missing)})"

    def _time_text(self, cell: str) -> str:
        dialect, template = self.dialect, self.dialect.time_text
        return dialect.trim(dialect.text(cell) if template is None else template.format(cell))

    def _days(self, text: str, day: str, time: str, zone: str) -> str:
        """Each database reads other spellings of a time, and some guess at 03/04/2024. So it gets
        only the one spelling that all read alike, and the fraction and the zone are added here."""
        dialect = self.dialect
        is_iso = (
            f"{day} LIKE '____-__-__' AND LTRIM({day}, '{DIGITS}') LIKE '-__-__' "
            f"AND (LENGTH({time}) IN (0, 2, 4, 6) OR SUBSTR({time}, 7, 1) = '.') "
            f"AND ({zone} = '' OR RTRIM({zone}, '{DIGITS}') IN ('+', '-') "
            f"AND LENGTH({zone}) IN (3, 5, 7))"
        )
        stamp = f"{day} || ' ' || " + " || ':' || ".join(_pairs_of_digits(time))
        hours, minutes, seconds = (
            f"CAST({part} AS {dialect.double})" for part in _pairs_of_digits(f"SUBSTR({zone}, 2)")
        )
        sign = f"CASE WHEN {zone} LIKE '-%' THEN -1 ELSE 1 END"
        fraction = f"SUBSTR(SUBSTR({time}, 8) || '000000', 1, 6)"
        microseconds = (
            f"(CAST({dialect.seconds.format(stamp)} AS {dialect.double}) "
            f"- {sign} * (3600 * {hours} + 60 * {minutes} + {seconds})) * 1000000 "
            f"+ CAST({fraction} AS {dialect.double})"
        )
        days = f"({microseconds}) / {MICROSECONDS_PER_DAY}"
        read = f"CASE WHEN {is_iso} THEN {days} ELSE {dialect.refusal(text)} END"
        return self._unless_missing(f"COALESCE({text}, '')", read)


def _split_day(text: str) -> tuple[str, str]:
    """The day as 2024-03-01, and the rest with no separators, as in 093000.25+0530."""
    has_hyphens = f"SUBSTR({text}, 5, 1) = '-'"
    joined = " || '-' || ".join(f"SUBSTR({text}, {span})" for span in ("1, 4", "5, 2", "7, 2"))
    day = f"CASE WHEN {has_hyphens} THEN SUBSTR({text} || '-01', 1, 10) ELSE {joined} END"
    clock = f"SUBSTR({text}, CASE WHEN {has_hyphens} THEN 12 ELSE 10 END)"
    for old, new in {":": "", " ": "", ",": ".", "Z": "+00", "UTC": "+00"}.items():
        clock = f"REPLACE({clock}, '{old}', '{new}')"
    return day, clock


def _split_zone(clock: str) -> tuple[str, str]:
    zone = f"LTRIM({clock}, '{DIGITS}.')"
    return f"SUBSTR({clock}, 1, LENGTH({clock}) - LENGTH({zone}))", zone


def _pairs_of_digits(digits: str) -> list[str]:
    """The hours, minutes and seconds, of which any may be absent."""
    return [f"SUBSTR({digits} || '000000', {start}, 2)" for start in (1, 3, 5)]
