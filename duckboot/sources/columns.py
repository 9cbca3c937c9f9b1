"""Gives a type to each column of text, after checking every row against it.

DuckDB's own sniffer trusts a sample, and rounds a late 1.6 in a column that began with whole numbers. Here a sample
only proposes. A column with a value that cannot be read raises its error when a query uses it, and not before.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from unicodedata import normalize

import duckdb

from duckboot.request.errors import listing
from duckboot.request.reading import FileOptions
from duckboot.sources import totals
from duckboot.sources.forms import ANSWERS, EMPTY, MISSING, POINT_IN_DOUBT, TEXT, Form, chosen, settled
from duckboot.sources.source import Source
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import failure

_SAMPLE = 300
_MISSING = f"({', '.join(map(literal, MISSING))})"
_ID = re.compile(r"(?i:(^|[\W_])(id|key))$|[a-z]I[dD]$")
_SPACES = " \u00a0\u202f\u3000"  # the usual ones among those that trim() removes


@dataclass
class Column:
    name: str
    values: Counter[str] = field(default_factory=Counter)  # the sample, and values found not to fit
    form: Form = TEXT
    missing: int = 0
    strays: tuple[str, ...] = ()

    @property
    def cell(self) -> str:
        return f"nullif(trim({identifier(self.name)}), '')"

    @property
    def fits(self) -> str:
        return f"regexp_full_match({self.cell}, {literal(self.form.pattern)})"


@dataclass(frozen=True)
class Cells:
    """A table whose columns, or some of them, are still text."""

    sql: str
    names: list[str]  # the columns of text
    place: Callable[[str, set[str]], tuple[str, str]]  # where a column first holds one of these values, and which
    # The rest is for tables that people may have typed.
    plain: Callable[[list[Column]], bool] | None = None  # a quick proof that every row fits
    ends: Iterable[totals.End] = ()
    sample: str | None = None  # a quicker way to the first rows
    path: str = ""  # SQL for a row's file
    semicolons: bool = False
    notes: tuple[str, ...] = ()


def typed(cells: Cells, reading: FileOptions, cursor: duckdb.DuckDBPyConnection) -> Source:
    columns = [Column(name) for name in cells.names]
    labels = {name.lower() for name in reading.as_text}
    names = ", ".join(map(identifier, cells.names))
    sample = cursor.execute(f"SELECT {names} FROM {cells.sample or cells.sql} LIMIT {_SAMPLE}")
    for column, values in zip(columns, zip(*sample.fetchall(), strict=True), strict=False):
        column.values.update(filter(None, (value.strip(_SPACES) for value in values if value)))
    open_columns = [column for column in columns if column.name.lower() not in labels]
    for column in open_columns:
        column.form = chosen(column.values, reading.decimal, reading.date_order)

    checked = not (cells.plain and cells.plain(columns))
    rows, notes = _data_rows(cells, columns, checked, cursor) if cells.plain else (cells.sql, [])
    notes[:0] = cells.notes
    if checked:
        _check(rows, open_columns, reading, cursor)
    forms = [column.form for column in columns]
    for column in open_columns:
        if column.form.doubt:
            doubt, column.form = column.form, settled(column.form, column.values, forms, cells.semicolons)
            if column.form.shows and (doubt, column.form.shows) != (POINT_IN_DOUBT, "."):
                notes.append(f"Read {column.name!r} with {doubt.doubt} {column.form.shows!r}, like the other columns.")
        elif (column.form is EMPTY and column.missing) or (column.strays and _ID.search(column.name)):
            column.form = TEXT  # nothing but NA may be a country, and a word among ids is an id too

    spelt = [each for each in columns if each.form in ANSWERS or (each.form.type, each.form.shows) == ("DOUBLE", ".")]
    for column in spelt:
        if column.name.lower() in reading.keys and (column.form in ANSWERS or _holds_versions(rows, column, cursor)):
            column.form = TEXT

    notes += filter(None, map(_alike, columns))
    if counts := [f"{each.missing:,} in {each.name!r}" for each in columns if each.missing and each.form is not TEXT]:
        rest = f" and more in {len(counts) - 8} other columns" if len(counts) > 8 else ""
        notes.append(f"Values such as NA were read as missing: {', '.join(counts[:8])}{rest}.")
    if unknown := labels - {name.lower() for name in cells.names}:
        notes.append(f"[[as_text]] names no column of text in the file: {listing(sorted(unknown))}.")
    values_sql = ",\n    ".join(f"{_value(each, cells, checked)} AS {identifier(each.name)}" for each in columns)
    keyed = tuple((each.name.lower(), each.name.lower() in reading.keys) for each in spelt)
    return Source(f"(SELECT * REPLACE (\n    {values_sql}\n  ) FROM {rows})", False, notes=tuple(notes), spelt=keyed)


def _check(rows: str, columns: list[Column], reading: FileOptions, cursor: duckdb.DuckDBPyConnection) -> None:
    """Widens each form until no value that it misses would change it."""
    while columns := [column for column in columns if column.form is not TEXT]:
        odd, parts = [], []
        for column in columns:
            name = identifier(column.name)
            quick = f"regexp_full_match({name}, {literal(column.form.pattern)})"
            odd.append(f"CASE WHEN {quick} THEN NULL WHEN NOT {column.fits} THEN {column.cell} END AS {name}")
            stray = f"CASE WHEN {name} NOT IN {_MISSING} THEN {name} END"
            parts.append(f"(count({name}) - count({stray}), min({stray}, 9), max({stray}, 9))")
        [found] = cursor.execute(f"SELECT {', '.join(parts)} FROM (SELECT {', '.join(odd)} FROM {rows})").fetchall()
        changed = []
        for column, (missing, lowest, highest) in zip(columns, found, strict=True):
            column.missing, column.strays = missing, (*(lowest or ()), *(highest or ()))
            column.values.update(set(column.strays) - column.values.keys())
            form = chosen(column.values, reading.decimal, reading.date_order)
            if form is not column.form:
                column.form, column.strays = form, ()
                changed.append(column)
        columns = changed


def _data_rows(
    cells: Cells, columns: list[Column], untidy: bool, cursor: duckdb.DuckDBPyConnection
) -> tuple[str, list[str]]:
    """Leaves out blank rows and totals. Only an `untidy` table can have them between its first row and its last."""
    forms, marks = [column.form for column in columns], {}
    for column in columns:
        form = settled(column.form, column.values, forms, cells.semicolons) if column.form.doubt else column.form
        if form.type in ("BIGINT", "HUGEINT", "DOUBLE"):
            marks[column.name] = form.shows or "."
    rows, count = totals.without_subtotals(cells.sql, cells.names, marks, cursor) if untidy else (cells.sql, 0)
    return (rows, [totals.note(count)]) if count else totals.without_ends(rows, cells.ends, marks, cells.path, cursor)


def _holds_versions(rows: str, column: Column, cursor: duckdb.DuckDBPyConnection) -> bool:
    """A final zero, as in 1.10, is part of a label unless it pads all fractions to one width."""
    fractions = f"SELECT nullif(split_part({column.cell}, '.', 2), '') AS f FROM {rows}"
    test = "bool_or(regexp_full_match(f, '[1-9][0-9]?0')) AND min(length(f)) < max(length(f))"
    return bool(cursor.execute(f"SELECT {test} FROM ({fractions})").fetchall()[0][0])


def _alike(column: Column) -> str | None:
    """Points out two spellings of one label, in a column whose labels repeat."""
    if column.form is TEXT and 2 * len(column.values) <= column.values.total():
        seen: dict[str, str] = {}
        for label in column.values:
            first = seen.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
            if normalize("NFC", first) != normalize("NFC", label):
                return f"Column {column.name!r} holds both {first!r} and {label!r}, which count as different labels."
    return None


def _value(column: Column, cells: Cells, checked: bool) -> str:
    form = column.form
    if form is TEXT:
        return form.sql(column.cell)
    if form.doubt:
        example = next(each for each in form.fitting(column.values) if not each.lstrip("+-").isalnum())
        place, _ = cells.place(column.name, {example})
        cure = "[[decimal]] to '.' or ','" if form.doubt == "decimal" else "[[date_order]] to 'dmy' or 'mdy'"
        problem = f"Column {column.name!r} holds {example!r} {place}, which can be read in two ways. Set {cure}."
        return f"CAST({failure(problem)} AS {form.type})"
    value = form.sql(column.cell if checked else identifier(column.name))
    if column.strays:
        place, stray = cells.place(column.name, set(column.strays))
        problem = (
            f"Column {column.name!r} holds {stray[:60]!r} {place}, which is not {form.noun} like the others. "
            "Correct it, or name the column in [[as_text]] if it holds labels."
        )
        return f"CASE WHEN {column.fits} THEN {value} WHEN {column.cell} NOT IN {_MISSING} THEN {failure(problem)} END"
    if column.missing and form.value == Form.value and form.type in ("BIGINT", "DOUBLE"):
        return f"TRY_{value}"  # the same, since all else fits, and quicker
    return f"CASE WHEN {column.cell} NOT IN {_MISSING} THEN {value} END" if column.missing else value
