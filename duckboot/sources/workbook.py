"""A sheet of a workbook, copied as CSV so that one reader finds headers and types in both."""

import csv
import datetime
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import duckdb

from duckboot.request.errors import DuckbootError, listing, suggestion
from duckboot.request.reading import FileOptions
from duckboot.sources import delimited, totals
from duckboot.sources.paths import File, stand_in
from duckboot.sources.source import Source
from duckboot.support.quoting import identifier
from duckboot.support.stopping import failure

_AS_IS = {str, int, bool, datetime.date, datetime.datetime}
# A cell with a formula, in a sheet's XML: its column, its row, its other attributes and its value.
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b[^<]*(?:</f>)?(?:<v>([^<]*))?')
_BARE_FORMULA = re.compile(rb"<table:table-cell(?![^>]* office:value-type=)[^>]* table:formula=[^>]*/>")  # in .ods
_UNCALCULATED = "has a formula that was never calculated. Open the workbook in a spreadsheet program, and save it."


def read(
    files: list[File], reading: FileOptions, scratch: ExitStack | None, cursor: duckdb.DuckDBPyConnection
) -> Source:
    """Reading a column is an error if one of its formulas has no value."""
    faults: dict[str, str] = {}
    tables = [_table(file, reading, scratch, faults) for file in files]
    source = delimited.read(tables, reading, scratch, cursor)
    errors = [
        f"CASE WHEN {failure(fault)} THEN {identifier(name)} END AS {identifier(name)}"
        for name, fault in faults.items()
    ]
    return replace(source, sql=f"(SELECT * REPLACE ({', '.join(errors)}) FROM {source.sql})") if errors else source


def _table(file: File, reading: FileOptions, scratch: ExitStack | None, faults: dict[str, str]) -> delimited.Table:
    """The copy, whose lines are the sheet's rows."""
    copy = stand_in(file, scratch, "is a workbook")
    import python_calamine as calamine

    try:
        with open(file.path, "rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            sheet, notes = _sheet(book, reading.sheet, file, calamine)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise DuckbootError(f"Cannot read {file.name} as a workbook: {error}. It may be cut short or locked.") from None
    with suppress(calamine.MergedCellsNotSupported):
        for (top, column), (bottom, _) in sheet.merged_cell_ranges:
            _fill_down(rows[top : bottom + 1], column)
    left = sheet.start[1] if sheet.start else 0
    mark = reading.decimal or "."
    with open(copy.path, "w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows(
            [cell if type(cell) in _AS_IS else _text(cell, mark) for cell in row[left:]] for row in rows
        )
    copy = File(copy.path, f"sheet {sheet.name!r} of {file.name}")
    table = delimited.table_of(copy, replace(reading, delimiter=","))
    last = len(rows) - any(totals.LABEL.fullmatch(str(cell)) for cell in rows[-1])  # totals are left out anyway
    for letters, row in _uncalculated(file, sheet.name):
        place = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters[::-1])) - 1 - left
        if table.skip < row <= last and 0 <= place < len(table.names):
            faults.setdefault(table.names[place], f"Cell {letters}{row} of {copy.name} {_UNCALCULATED}")
    return replace(table, notes=(*notes, *table.notes))


def _uncalculated(file: File, sheet: str) -> Iterator[tuple[str, int]]:
    """The cells whose formula has no value. Libraries that write workbooks leave it empty, or write 0 in them all."""
    with (
        suppress(zipfile.BadZipFile, KeyError),
        zipfile.ZipFile(file.path) as archive,
    ):  # .xls and .xlsb lack these parts
        if "content.xml" in archive.namelist() and _BARE_FORMULA.search(archive.read("content.xml")):
            raise DuckbootError(f"A sheet of {file.name} {_UNCALCULATED}")
        book = archive.read("xl/workbook.xml")
        [entry] = (each for each in ElementTree.fromstring(book).findall("{*}sheets/*") if each.get("name") == sheet)
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        part = {each.get("Id"): each.get("Target", "") for each in links}[link]
        xml = archive.read(part[1:] if part.startswith("/") else f"xl/{part}")
        formulas = _FORMULA.findall(xml) if b"<f" in xml else []
        zeros = b'fullCalcOnLoad="1"' in book and all(value == b"0" for *_, value in formulas)
        for letters, row, attributes, value in formulas:
            if zeros or not (value or b't="str"' in attributes):
                yield letters.decode(), int(row)


def _sheet(book: Any, wanted: str | None, file: File, calamine: Any) -> tuple[Any, tuple[str, ...]]:
    names = book.sheet_names

    def load(name: str) -> Any:
        with suppress(calamine.MergedCellsNotSupported):
            return book.get_sheet_by_name(name, load_merged_cells=True)
        return book.get_sheet_by_name(name, load_merged_cells=False)

    if wanted is not None:
        wanted = str(wanted)
        known = {str(number): name for number, name in enumerate(names, 1)} | {name.lower(): name for name in names}
        if wanted.lower() not in known:
            raise DuckbootError(f"There is no sheet {wanted!r} in {file.name}. {suggestion(wanted, names)}")
        return load(known[wanted.lower()]), ()
    shown = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
    sheets = [load(name) for name in shown or names]
    # A sheet of notes has no numbers.
    tables = [each for each in sheets if any(type(c) in (int, float) for row in each.to_python(nrows=100) for c in row)]
    tables = tables or [each for each in sheets if each.height] or sheets[:1]
    if len(tables) > 1:
        raise DuckbootError(
            f"Several sheets of {file.name} hold data: {listing(t.name for t in tables)}. Set [[sheet]]."
        )
    return tables[0], (f"Read sheet {tables[0].name!r}; set [[sheet]] for another.",) if len(sheets) > 1 else ()


def _fill_down(rows: list[list[Any]], column: int) -> None:
    """A label merged down several rows belongs to each. A merged amount is counted once."""
    if rows and column < len(rows[0]) and not isinstance(rows[0][column], int | float):
        for row in rows[1:]:
            if any(cell != "" for cell in row):
                row[column] = rows[0][column]


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))  # an error such as #DIV/0! has a value
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps a stored 1.234 from looking like a thousand.
    return (f"{text}0" if text[-4:-3] == "." else text).replace(".", mark)
