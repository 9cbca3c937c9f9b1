"""Gives a type to each column of text, after checking every row against it.

DuckDB's own sniffer trusts a sample, and rounds a late 1.6 in a column that began with whole numbers. Here a sample
only proposes a format. A column with a value that cannot be read raises its error when a query uses it, and not before.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from unicodedata import normalize

import duckdb

from duckboot.notes import Note
from duckboot.request.file_options import FileOptions
from duckboot.request.times import time_zone
from duckboot.sources import totals
from duckboot.sources.names import Source
from duckboot.support.records import record
from duckboot.support.sql_text import failure, identifier, literal

MISSING = ("NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NULL", "null", "Null", "None", r"\N")
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key))$|[a-z]I[dD]$")  # such as user_id, order key and userId
_MISSING_SQL = f"({', '.join(map(literal, MISSING))})"
_SAMPLE_ROWS = 300
_FITTING_SHARE = 0.8  # a column is text unless this share of its values, or all but one, fit a format
_STRAYS_FETCHED = 9  # how many of a column's smallest and largest misfits one pass brings back
_COLUMNS_NAMED = 8  # the most that a note lists
_SPACES = " \u00a0\u202f\u3000"  # the usual ones among those that trim() removes

# Each pattern means the same to Python, which chooses a format from a sample, and to DuckDB, which checks every row.
_WHOLE = r"[+-]?(?:0|[1-9]\d{0,17})"
_LEADING_GROUP = r"[+-]?[1-9]\d{0,2}"  # the digits before the first separator of thousands
_GROUP_SEPARATORS = " \u00a0\u202f'\u2019"  # those that cannot be decimal marks
_NOT_FINITE = "[+-]?(?i:nan|inf|infinity)"
_DAY, _MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[012])"
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_ISO_DATE = rf"\d{{4}}(?:-{_MONTH}-|/{_MONTH}/){_DAY}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_BARE_TIME = rf"{_ISO_DATE}(?:[ T]{_CLOCK})?"  # one without a zone
_LONG_FRACTION = re.compile(r"\d+\.\d{8,}|\d{8,}\.\d+")  # a DOUBLE holds any other
_MAY_FIT_A_FORMAT = re.compile(r"\d|(?i:\b(?:true|false|t|f|yes|no)\b|nan|inf)")


@record
class ValueFormat:
    """One way in which a file writes numbers, dates or booleans: how to recognise it, and how to convert it."""

    pattern: str
    type: str
    conversion: str = "CAST({} AS TYPE)"  # SQL in which {} stands for the text, and TYPE for the type
    noun: str = "a number"  # what messages call such a value
    convention: str | None = None  # the decimal mark or date order that a column in this format proves
    needed_option: str | None = None  # if the format can be read in two ways, the option that tells which

    def converted(self, text_sql: str) -> str:
        """Return SQL that converts text in this format to its type."""
        return self.conversion.replace("TYPE", self.type).replace("{}", text_sql)

    def fitting(self, values: Counter[str]) -> list[str]:
        """Return those of the values that are written in this format."""
        return list(filter(re.compile(self.pattern, re.ASCII).fullmatch, values))


TEXT = ValueFormat("", "VARCHAR", "nfc_normalize({})")
_EMPTY = ValueFormat("", "DOUBLE")
_INTEGER = ValueFormat(_WHOLE, "BIGINT")
_DIGITS = ValueFormat(r"\d+", "VARCHAR", "{}")  # 007 is a label
_YES_OR_NO = [ValueFormat(f"(?i:{pair})", "BOOLEAN", noun="true or false") for pair in ("t|f", "yes|no")]
_AMBIGUOUS_POINT = ValueFormat(rf"{_WHOLE}|{_NOT_FINITE}|{_LEADING_GROUP}\.\d{{3}}", "DOUBLE", needed_option="decimal")
_AMBIGUOUS_COMMA = ValueFormat(rf"{_WHOLE}|{_NOT_FINITE}|{_LEADING_GROUP},\d{{3}}", "DOUBLE", needed_option="decimal")


@dataclass
class TextColumn:
    """What has been learnt so far of one column of text."""

    name: str
    values: Counter[str] = field(default_factory=Counter)  # the sample, and values found not to fit
    format: ValueFormat = TEXT
    missing: int = 0  # how many values are written like NA
    strays: tuple[str, ...] = ()  # examples of the other values that do not fit the format

    @property
    def trimmed(self) -> str:
        """Return SQL for the column's text without surrounding spaces, which is NULL where it is blank."""
        return f"nullif(trim({identifier(self.name)}), '')"

    @property
    def fits(self) -> str:
        """Return a SQL condition that holds where the column's text is written in its format."""
        return f"regexp_full_match({self.trimmed}, {literal(self.format.pattern)})"


@record
class UntypedTable:
    """A table whose columns, or some of them, are still text."""

    sql: str
    columns: list[str]  # the columns of text
    # Given a column and some values, it returns where one of them first stands, in words, and which one.
    locate: Callable[[str, set[str]], tuple[str, str]]
    # The rest is for tables that people may have typed, which can have blank rows and totals.
    is_tidy: Callable[[list[TextColumn]], bool] | None = None  # a quick proof that all rows are data, and fit
    ends: tuple[totals.FileEnd, ...] = ()
    path_sql: str = ""  # SQL for each row's file
    has_semicolons: bool = False  # as its delimiter
    notes: tuple[Note, ...] = ()


def typed_source(table: UntypedTable, options: FileOptions, cursor: duckdb.DuckDBPyConnection) -> Source:
    """Return a source that converts each column of text to the type that its values call for, with notes."""
    columns = _sampled_columns(table, cursor)
    as_text = {name.lower() for name in options.as_text}
    untyped = [column for column in columns if column.name.lower() not in as_text]
    for column in untyped:
        column.format = _best_format(column.values, options.decimal, options.date_order)

    is_tidy = table.is_tidy is not None and table.is_tidy(columns)
    rows, notes = table.sql, list(table.notes)
    if table.is_tidy is not None:
        rows, notes_on_totals = _data_rows(table, columns, is_tidy, options, cursor)
        notes += notes_on_totals
    if not is_tidy:
        _widen_formats(rows, untyped, options, cursor)
    notes += _settle_formats(untyped, table.has_semicolons)

    key_sensitive = {}
    for column in untyped:
        if column.format.type == "TIMESTAMPTZ" and options.zone:
            column.format = _with_bare_times_in(options.zone, column.format)
        if column.format in _YES_OR_NO or (column.format.type == "DOUBLE" and column.format.convention):
            key_sensitive[column.name.lower()] = is_key = column.name.lower() in options.keys
            column.format = _format_for_keys(rows, column, is_key, options, cursor)

    notes += filter(None, map(_note_on_similar_labels, columns))
    notes += filter(None, map(_note_on_equal_numbers, columns))
    notes += _notes_on_missing_values(columns)
    if unknown := as_text - {name.lower() for name in table.columns}:
        notes.append(Note("as_text_unused", columns=sorted(unknown)))
    values = ",\n    ".join(f"{_value_sql(each, table, is_tidy)} AS {identifier(each.name)}" for each in columns)
    sql = f"(SELECT * REPLACE (\n    {values}\n  ) FROM {rows})"
    return Source(sql, rescan=False, notes=tuple(notes), key_sensitive=tuple(key_sensitive.items()))


def _with_bare_times_in(zone: str, times: ValueFormat) -> ValueFormat:
    """Return a format of times with zones, changed so that a time without one is read on the clock of `zone`."""
    time_zone(zone)  # this raises unless the text is a zone's name
    is_bare = f"regexp_full_match({{}}, {literal(_BARE_TIME)})"
    in_zone = f"timezone({literal(zone)}, CAST({{}} AS TIMESTAMP))"
    return replace(times, conversion=f"CASE WHEN {is_bare} THEN {in_zone} ELSE {times.conversion} END")


def is_rounded_by_double(number: str) -> bool:
    """Return whether a number, written with a decimal point, has more digits than a DOUBLE gives back."""
    return Decimal(number) != Decimal(repr(float(number)))


def rounded_by_double_sql(text: str, double: str) -> str:
    """Return a SQL condition that holds where a number's text has digits that its DOUBLE does not give back.

    A number with a signed exponent, such as 1.000000000000000056e-01, was printed from a DOUBLE and so loses nothing.
    """
    written, kept = (rf"trim(regexp_replace({each}::VARCHAR, '[eE].*|\D', '', 'g'), '0')" for each in (text, double))
    return f"({written} <> {kept} AND NOT regexp_matches({text}, '[eE][+-]'))"


def _sampled_columns(table: UntypedTable, cursor: duckdb.DuckDBPyConnection) -> list[TextColumn]:
    """Return the table's columns of text, each with the values of its first rows and no format yet."""
    columns = [TextColumn(name) for name in table.columns]
    names = ", ".join(map(identifier, table.columns))
    sample = cursor.execute(f"SELECT {names} FROM {table.sql} LIMIT {_SAMPLE_ROWS}").fetchall()
    for column, values in zip(columns, zip(*sample, strict=True), strict=False):  # the sample may have no rows
        column.values.update(filter(None, (value.strip(_SPACES) for value in values if value)))
    return columns


def _data_rows(
    table: UntypedTable,
    columns: list[TextColumn],
    is_tidy: bool,
    options: FileOptions,
    cursor: duckdb.DuckDBPyConnection,
) -> tuple[str, list[Note]]:
    """Return SQL for the table without its blank rows and totals, and notes on the totals.

    A tidy table has no blank row and never says Total. Subtotals under another label would show at one of its ends.
    """
    rows = table.sql if is_tidy else totals.without_blank_rows(table.sql, table.columns, cursor)
    formats, marks = [column.format for column in columns], {}
    for column in columns:
        likely = _like_other_columns(column, formats, table.has_semicolons)
        if likely.type in ("BIGINT", "HUGEINT", "DOUBLE"):
            marks[column.name] = likely.convention or "."
    if options.totals == "keep" or not marks:
        return rows, []
    outermost_cells = (cell for end in table.ends for row in end.rows[:2] for cell in row)
    if not is_tidy or any(map(totals.TOTAL_LABEL.fullmatch, outermost_cells)):
        rows, notes = totals.without_subtotals(rows, table.columns, marks, options.totals == "drop", cursor)
        if notes:
            return rows, notes
    return totals.without_end_totals(rows, table.path_sql, table.ends, marks, options.totals == "drop", cursor)


def _widen_formats(
    rows: str, columns: list[TextColumn], options: FileOptions, cursor: duckdb.DuckDBPyConnection
) -> None:
    """Check every row against each column's format, and widen the format until no misfit would change it.

    The formats came from the first rows, so a late 1.6 may turn whole numbers into fractions. The `columns` are changed
    in place. Each also gets its count of missing values, and its strays: examples of the values that still do not fit.
    """
    while columns := [column for column in columns if column.format is not TEXT]:
        misfits, summaries = [], []
        for column in columns:
            name = identifier(column.name)
            fits_untrimmed = f"regexp_full_match({name}, {literal(column.format.pattern)})"  # spares most rows a trim
            misfits.append(
                f"CASE WHEN {fits_untrimmed} THEN NULL WHEN NOT {column.fits} THEN {column.trimmed} END AS {name}"
            )
            stray = f"CASE WHEN {name} NOT IN {_MISSING_SQL} THEN {name} END"
            examples = f"min({stray}, {_STRAYS_FETCHED}), max({stray}, {_STRAYS_FETCHED})"
            summaries.append(f"(count({name}) - count({stray}), {examples})")
        sql = f"SELECT {', '.join(summaries)} FROM (SELECT {', '.join(misfits)} FROM {rows})"
        [found] = cursor.execute(sql).fetchall()
        widened = []
        for column, (missing, lowest, highest) in zip(columns, found, strict=True):
            column.missing, column.strays = missing, (*(lowest or ()), *(highest or ()))
            column.values.update(set(column.strays) - column.values.keys())
            best = _best_format(column.values, options.decimal, options.date_order)
            if best is not column.format:
                column.format, column.strays = best, ()
                widened.append(column)
        columns = widened


def _settle_formats(columns: list[TextColumn], has_semicolons: bool) -> list[Note]:
    """Give a format to the columns whose own values leave it in doubt, and return notes on the guesses made.

    The `columns` are changed in place. A value such as 1,234 or 01/02/2026 is read as the file's other columns are.
    `has_semicolons` says that the delimiter is a semicolon, which goes with decimal commas.
    """
    formats, notes = [column.format for column in columns], []
    for column in columns:
        before = column.format
        if before.needed_option:
            column.format = _like_other_columns(column, formats, has_semicolons)
            convention = column.format.convention
            is_the_usual_reading = before is _AMBIGUOUS_POINT and convention == "."
            if convention and not is_the_usual_reading:
                notes.append(Note("format_guessed", column=column.name, option=before.needed_option, value=convention))
        elif before is _EMPTY and column.missing:
            column.format = TEXT  # a column of nothing but NA may hold Namibia's code
        elif column.strays and ID_NAME.search(column.name):
            column.format = TEXT  # a word among ids is an id too
    return notes


def _like_other_columns(column: TextColumn, formats: list[ValueFormat], has_semicolons: bool) -> ValueFormat:
    """Return a column's format, with any doubt over its decimal mark or date order settled by the file's other formats.

    If they do not agree, the doubt stays. If they show nothing, 1.234 is a fraction, unless the file has the semicolons
    that go with decimal commas.
    """
    option = column.format.needed_option
    if option is None:
        return column.format
    conventions = {each.convention for each in formats} & ({".", ","} if option == "decimal" else {"dmy", "mdy"})
    if not conventions and column.format is _AMBIGUOUS_POINT and not has_semicolons:
        conventions = {"."}
    if len(conventions) != 1:
        return column.format
    if option == "decimal":
        return _best_format(column.values, conventions.pop(), None)
    return _best_format(column.values, None, conventions.pop())


def _format_for_keys(
    rows: str, column: TextColumn, is_key: bool, options: FileOptions, cursor: duckdb.DuckDBPyConnection
) -> ValueFormat:
    """Return the format for a column of fractions or of yes and no, which stays as written if it identifies rows.

    A column of fractions that is named like an id counts as a key, since a metric may count it or a query join on it.
    So does one with long values that a DOUBLE would merge, whatever its name and its use. `is_key` says that the
    request identifies or groups rows by the column.
    """
    if column.format in _YES_OR_NO:
        return TEXT if is_key and not options.boolean_keys else column.format
    is_id = is_key or ID_NAME.search(column.name)
    if (is_id and _double_would_blur(rows, column, cursor)) or _double_would_merge(rows, column, cursor):
        return TEXT if column.strays else replace(column.format, type="VARCHAR", conversion="{}")
    return column.format


def _double_would_merge(rows: str, column: TextColumn, cursor: duckdb.DuckDBPyConnection) -> bool:
    """Return whether a column has two long values that differ, and that a DOUBLE would make equal.

    Measurements that were printed from DOUBLEs cannot merge, so a column whose sample has only those needs no pass.
    """
    long_values = (value for value in column.values if _LONG_FRACTION.fullmatch(value))
    if not any(is_rounded_by_double(value) and Decimal(value) != _as_printed(value) for value in long_values):
        return False
    text, number = column.trimmed, f"TRY_CAST({column.trimmed} AS DOUBLE)"
    is_long = f"regexp_full_match({text}, {literal(_LONG_FRACTION.pattern)})"
    sql = f"SELECT count(DISTINCT rtrim({text}, '0')) > count(DISTINCT {number}) FROM {rows} WHERE {is_long}"
    return bool(cursor.execute(sql).fetchall()[0][0])


def _as_printed(number: str) -> Decimal:
    """Return the DOUBLE nearest to a fraction, written to as many places as the fraction has."""
    return Decimal(f"{float(number):.{len(number.partition('.')[2])}f}")


def _double_would_blur(rows: str, column: TextColumn, cursor: duckdb.DuckDBPyConnection) -> bool:
    """Return whether reading a column of keys as DOUBLE would drop digits, or make two different labels equal.

    Two ids that became one number would be counted as one unit.
    """
    number = f"TRY({column.format.converted('label')})"
    labels = f"SELECT DISTINCT {column.trimmed} AS label FROM {rows} WHERE {column.fits}"
    numbers = f"SELECT label, {number} AS number, nullif(split_part(label, '.', 2), '') AS decimals FROM ({labels})"
    tests = [f"bool_or({rounded_by_double_sql('label', 'number')})"]
    if column.format.convention == ".":
        # 12.450 and 12.45 are two labels, though 1 and 1.0 are one number.
        spelling = r"regexp_replace(label, '\.0*$', '')"
        tests.append(f"count(DISTINCT {spelling}) > count(DISTINCT number)")
        # A final zero, as in version 1.10, is part of a label unless it pads all the decimals to one width.
        has_final_zero = "bool_or(regexp_full_match(decimals, '[1-9][0-9]?0'))"
        tests.append(f"({has_final_zero} AND min(length(decimals)) < max(length(decimals)))")
    return bool(cursor.execute(f"SELECT {' OR '.join(tests)} FROM ({numbers})").fetchall()[0][0])


def _note_on_similar_labels(column: TextColumn) -> Note | None:
    """Return a note if a column of repeating labels has two spellings of one, such as Web and web, in its sample."""
    labels_repeat = 2 * len(column.values) <= column.values.total()
    if column.format is not TEXT or not labels_repeat:
        return None
    first_spellings: dict[str, str] = {}
    for label in column.values:
        first = first_spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        if normalize("NFC", first) != normalize("NFC", label):
            return Note("similar_labels", column=column.name, first=first, second=label)
    return None


def _note_on_equal_numbers(column: TextColumn) -> Note | None:
    """Return a note if a column of fractions has both 1.1 and 1.10 in its sample, which may be two versions."""
    if column.format.type != "DOUBLE":
        return None
    for value in column.values:
        if value.endswith("0") and re.fullmatch(r"\d+\.\d*[1-9]0", value) and value[:-1] in column.values:
            return Note("equal_numbers", column=column.name, first=value[:-1], second=value)
    return None


def _notes_on_missing_values(columns: list[TextColumn]) -> list[Note]:
    """Return one note that counts, by column, the values such as NA that are read as NULL; or none if none are."""
    counts = [f"{each.missing:,} in {each.name!r}" for each in columns if each.missing and each.format is not TEXT]
    if not counts:
        return []
    rest = f" and more in {len(counts) - _COLUMNS_NAMED} other columns" if len(counts) > _COLUMNS_NAMED else ""
    return [Note("read_as_missing", counts=", ".join(counts[:_COLUMNS_NAMED]) + rest)]


def _value_sql(column: TextColumn, table: UntypedTable, is_tidy: bool) -> str:
    """Return SQL for a column's typed value. It raises an error, when it is run, on text that cannot be converted.

    `is_tidy` says that every value is known to fit as it stands, so none need be trimmed.
    """
    if column.format is TEXT:
        return TEXT.converted(column.trimmed)
    if option := column.format.needed_option:
        example = next(each for each in column.format.fitting(column.values) if not each.lstrip("+-").isalnum())
        place, _ = table.locate(column.name, {example})
        cure = "[[decimal]] to '.' or ','" if option == "decimal" else "[[date_order]] to 'dmy' or 'mdy'"
        problem = f"Column {column.name!r} holds {example!r} {place}, which can be read in two ways. Set {cure}."
        return f"CAST({failure(problem)} AS {column.format.type})"
    value = column.format.converted(identifier(column.name) if is_tidy else column.trimmed)
    is_present = f"{column.trimmed} NOT IN {_MISSING_SQL}"
    if column.strays:
        place, stray = table.locate(column.name, set(column.strays))
        problem = (
            f"Column {column.name!r} holds {stray[:60]!r} {place}, which is not {column.format.noun} like the others. "
            "Correct it, or name the column in [[as_text]] if it holds labels."
        )
        return f"CASE WHEN {column.fits} THEN {value} WHEN {is_present} THEN {failure(problem)} END"
    return f"CASE WHEN {is_present} THEN {value} END" if column.missing else value


def _best_format(values: Counter[str], decimal: str | None, date_order: str | None) -> ValueFormat:
    """Return the narrowest format that fits all the values but those like NA, or else nearly all of them, or TEXT.

    `decimal` and `date_order` are the user's options, which rule out the other readings. Nearly all means
    `_FITTING_SHARE` of them, or all but one.
    """
    values = Counter({value: count for value, count in values.items() if value not in MISSING})
    total = values.total()
    if not total:
        return _EMPTY
    if not _MAY_FIT_A_FORMAT.search(" ".join(values)):
        return TEXT
    best, most_fitting = TEXT, 0
    for candidate in _formats(decimal, date_order):
        fitting = sum(values[each] for each in candidate.fitting(values))
        if fitting == total:
            return candidate
        if fitting > most_fitting:
            best, most_fitting = candidate, fitting
    all_but_one = max(2, total - 1)
    if best in (_DIGITS, *_YES_OR_NO) or most_fitting < min(_FITTING_SHARE * total, all_but_one):
        return TEXT
    strays = values.keys() - best.fitting(values)
    # Codes such as C536379 or 4+ among whole numbers make a column of labels.
    return TEXT if best is _INTEGER and all(re.fullmatch(r"(?=.*\d)[\w+<>-]+", each) for each in strays) else best


@cache
def _formats(decimal: str | None, date_order: str | None) -> list[ValueFormat]:
    """Return the formats that these options allow, from narrow to wide. An ambiguous one precedes both its readings."""
    grouped_integer = rf"{_WHOLE}|{_LEADING_GROUP}(?:[{_GROUP_SEPARATORS}]\d{{3}}){{1,5}}"
    formats = [
        _INTEGER,
        ValueFormat(r"[+-]?(?:0|[1-9]\d{0,37})", "HUGEINT"),
        _DIGITS,
        ValueFormat("(?i:true|false)", "BOOLEAN", noun="true or false"),
        *_YES_OR_NO,
        ValueFormat(grouped_integer, "BIGINT", _number_conversion(".", _GROUP_SEPARATORS)),
    ]
    if decimal is None:
        formats += [_AMBIGUOUS_POINT, _AMBIGUOUS_COMMA]
    for mark in decimal or ".,":
        formats += _fraction_formats(mark)
    formats += [
        ValueFormat(_ISO_DATE, "DATE", noun="a date"),
        ValueFormat(_BARE_TIME, "TIMESTAMP", noun="a time"),
        ValueFormat(rf"{_ISO_DATE}(?:[ T]{_CLOCK}(?:Z| UTC|[+-]\d\d(?::?\d\d)?)?)?", "TIMESTAMPTZ", noun="a time"),
        ValueFormat(r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?", "TIME", noun="a time"),
        _date_format(rf"{_DAY}[ -]{_MONTH_NAME}[ -]\d\d(?:\d\d)?", "DATE", ["%d/%b/%y", "%d/%b/%Y"], " -"),
        _date_format(rf"{_MONTH_NAME} {_DAY}, \d{{4}}", "DATE", ["%b/%d,/%Y"], " "),
    ]
    if date_order is None:
        ambiguous = _numeric_date_formats(_MONTH, _MONTH, "dmy", "/-")  # no part is above 12
        formats += [replace(each, needed_option="date_order", convention=None) for each in ambiguous]
    if date_order != "mdy":
        formats += _numeric_date_formats(_DAY, _MONTH, "dmy", "/.-")
    if date_order != "dmy":
        formats += _numeric_date_formats(_MONTH, _DAY, "mdy", "/.-")
    return formats


def _fraction_formats(mark: str) -> list[ValueFormat]:
    """Return the two formats of fractions with this decimal mark: without separators of thousands, and with them."""
    separators = ("," if mark == "." else ".") + _GROUP_SEPARATORS
    plain = rf"[+-]?(?:\d+(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][+-]?\d+)?|{_NOT_FINITE}"
    lakhs = r"(?:,\d\d)*" if mark == "." else ""  # India groups digits as in 12,34,567
    grouped = rf"{plain}|{_LEADING_GROUP}{lakhs}(?:[{separators}]\d{{3}})+(?:\{mark}\d*)?"
    plain_conversion = ValueFormat.conversion if mark == "." else _number_conversion(mark, "")
    return [
        ValueFormat(plain, "DOUBLE", plain_conversion, convention=mark),
        ValueFormat(grouped, "DOUBLE", _number_conversion(mark, separators), convention=mark),
    ]


def _number_conversion(mark: str, separators: str) -> str:
    """Return a format's conversion that turns the decimal mark into a point, and drops the separators of thousands."""
    return f"CAST(translate({{}}, {literal(mark + separators)}, '.') AS TYPE)"


def _numeric_date_formats(first: str, second: str, order: str, separators: str) -> list[ValueFormat]:
    """Return the formats of dates such as 31/01/2026, without and with a time, from patterns for their first two parts.

    Only slashes take a two-digit year, since 1.2.10 is a version.
    """
    date = rf"(?:{first}[{separators}]{second}[{separators}]\d{{4}}|{first}/{second}/\d\d)"
    days = [("%d/%m/" if order == "dmy" else "%m/%d/") + year for year in ("%y", "%Y")]
    times = [day + clock for day in days for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")]
    timed = rf"{date}(?: \d\d?:\d\d(?::\d\d)?(?: [AP]M)?)?"
    return [_date_format(date, "DATE", days, ".-", order), _date_format(timed, "TIMESTAMP", times, ".-", order)]


def _date_format(pattern: str, type: str, layouts: list[str], separators: str, order: str | None = None) -> ValueFormat:
    """Return a format that reads dates by the first of strptime's layouts to fit, once the separators are slashes."""
    slashes = "/" * len(separators)
    conversion = f"CAST(strptime(translate({{}}, '{separators}', '{slashes}'), {layouts}) AS TYPE)"
    return ValueFormat(pattern, type, conversion, "a date", order)
