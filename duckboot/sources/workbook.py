"""Reads a sheet of a workbook. It is copied as CSV, so that one reader finds the headers and types of both."""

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

from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, quote_names, suggestion
from duckboot.request.file_options import FileOptions
from duckboot.sources import delimited, totals
from duckboot.sources.names import Source
from duckboot.sources.paths import File, temporary_copy
from duckboot.support.sql_text import failure, identifier

_WRITTEN_AS_THEY_ARE = {str, int, bool, datetime.date, datetime.datetime}
_ROWS_EXAMINED = 100  # of each sheet, to tell which holds the data
# A cell with a formula, in a sheet's XML: its column, its row, its other attributes and its value.
_XLSX_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b[^<]*(?:</f>)?(?:<v>([^<]*))?')
_ODS_FORMULA_WITHOUT_VALUE = re.compile(rb"<table:table-cell(?![^>]* office:value-type=)[^>]* table:formula=[^>]*/>")
_UNCALCULATED = "has a formula that was never calculated. Open the workbook in a spreadsheet program, and save it."


def read(
    files: list[File], options: FileOptions, scratch: ExitStack | None, cursor: duckdb.DuckDBPyConnection
) -> Source:
    """Return a sheet of each workbook as one table, in which reading a column with an uncalculated formula fails."""
    tables, faults = [], dict[str, str]()
    for file in files:
        table, own_faults = _copied_as_csv(file, options, scratch)
        tables.append(table)
        faults = own_faults | faults
    source = delimited.read(tables, options, scratch, cursor)
    if not faults:
        return source
    failing = [
        f"CASE WHEN {failure(fault)} THEN {identifier(name)} END AS {identifier(name)}"  # the CASE keeps its type
        for name, fault in faults.items()
    ]
    return replace(source, sql=f"(SELECT * REPLACE ({', '.join(failing)}) FROM {source.sql})")


def _copied_as_csv(
    file: File, options: FileOptions, scratch: ExitStack | None
) -> tuple[delimited.DelimitedFile, dict[str, str]]:
    """Return a CSV copy of a workbook's sheet, and an error message for each column with an uncalculated formula.

    The copy's lines are the sheet's rows, so that a message about a line also names the row.
    """
    path = temporary_copy(file, scratch, "is a workbook").path
    sheet, rows, notes = _sheet_and_rows(file, options.sheet)
    copy = File(path, f"sheet {sheet.name!r} of {file.name}")
    margin = sheet.start[1] if sheet.start else 0  # the empty columns on the left

    may_end_in_total = options.totals != "keep" and rows and any(map(totals.TOTAL_LABEL.fullmatch, map(str, rows[-1])))
    uncalculated = []
    for letters, row_number in _uncalculated_cells(file, sheet.name):
        if may_end_in_total and row_number == len(rows):  # a total is left out, so it need not be calculated
            index = _column_index(letters)
            rows[-1] = ["" if place == index else cell for place, cell in enumerate(rows[-1])]
        elif row_number <= len(rows):
            uncalculated.append((letters, row_number))

    mark = options.decimal or "."
    with open(copy.path, "w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(
            [cell if type(cell) in _WRITTEN_AS_THEY_ARE else _cell_text(cell, mark) for cell in row[margin:]]
            for row in rows
        )
    table = delimited.find_layout(copy, replace(options, delimiter=","))
    faults: dict[str, str] = {}
    for letters, row_number in uncalculated:
        place = _column_index(letters) - margin
        if row_number > table.skip and 0 <= place < len(table.columns):
            faults.setdefault(table.columns[place], f"Cell {letters}{row_number} of {copy.name} {_UNCALCULATED}")
    return replace(table, notes=(*notes, *table.notes)), faults


def _sheet_and_rows(file: File, wanted: str | None) -> tuple[Any, list[list[Any]], tuple[Note, ...]]:
    """Return a workbook's sheet of data, its cells from A1 on with merged labels repeated, and notes on the choice."""
    import python_calamine as calamine

    try:
        with open(file.path, "rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            sheet, notes = _chosen_sheet(book, wanted, file.name)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise DuckbootError(f"Cannot read {file.name} as a workbook: {error}. It may be cut short or locked.") from None
    with suppress(calamine.MergedCellsNotSupported):
        for (top, column), (bottom, _) in sheet.merged_cell_ranges:
            _repeat_merged_label(rows[top : bottom + 1], column)
    return sheet, rows, notes


def _chosen_sheet(book: Any, wanted: str | None, file_name: str) -> tuple[Any, tuple[Note, ...]]:
    """Return the sheet with this name or number, or else the one visible sheet with data; and notes on the choice."""
    import python_calamine as calamine

    def load(name: str) -> Any:
        with suppress(calamine.MergedCellsNotSupported):
            return book.get_sheet_by_name(name, load_merged_cells=True)
        return book.get_sheet_by_name(name, load_merged_cells=False)

    def has_numbers(sheet: Any) -> bool:
        return any(type(cell) in (int, float) for row in sheet.to_python(nrows=_ROWS_EXAMINED) for cell in row)

    names = book.sheet_names
    if wanted is not None:
        wanted = str(wanted)
        known = {str(number): name for number, name in enumerate(names, 1)} | {name.lower(): name for name in names}
        if wanted.lower() not in known:
            raise DuckbootError(f"There is no sheet {wanted!r} in {file_name}. {suggestion(wanted, names)}")
        return load(known[wanted.lower()]), ()
    visible = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
    sheets = [load(name) for name in visible or names]
    # A sheet without numbers is taken for a page of notes, unless all are so.
    with_data = list(filter(has_numbers, sheets)) or [each for each in sheets if each.height] or sheets[:1]
    if len(with_data) > 1:
        choices = quote_names(each.name for each in with_data)
        raise DuckbootError(f"Several sheets of {file_name} hold data: {choices}. Set [[sheet]].")
    notes = (Note("sheet_chosen", sheet=with_data[0].name),) if len(sheets) > 1 else ()
    return with_data[0], notes


def _uncalculated_cells(file: File, sheet_name: str) -> Iterator[tuple[str, int]]:
    """Yield the column letters and row number of each cell in an .xlsx sheet whose formula has no stored value.

    Libraries that write workbooks leave the value empty, or write 0 in all and ask for a recalculation on opening. For
    an .ods file, such a formula is an error at once. The .xls and .xlsb formats have no XML, and yield nothing. Read as
    they are, such cells would pass for blanks or zeros.
    """
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(file.path) as archive:
        if "content.xml" in archive.namelist() and _ODS_FORMULA_WITHOUT_VALUE.search(archive.read("content.xml")):
            raise DuckbootError(f"A sheet of {file.name} {_UNCALCULATED}")
        book = archive.read("xl/workbook.xml")
        entries = ElementTree.fromstring(book).findall("{*}sheets/*")
        [entry] = (each for each in entries if each.get("name") == sheet_name)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        part = {each.get("Id"): each.get("Target", "") for each in links}[link]
        xml = archive.read(part[1:] if part.startswith("/") else f"xl/{part}")
        formulas = _XLSX_FORMULA.findall(xml) if b"<f" in xml else []
        are_placeholders = b'fullCalcOnLoad="1"' in book and all(value == b"0" for *_, value in formulas)
        for letters, row, attributes, value in formulas:
            gives_text = b't="str"' in attributes  # which may rightly be empty
            if are_placeholders or not (value or gives_text):
                yield letters.decode(), int(row)


def _column_index(letters: str) -> int:
    """Return the position, from 0, of the sheet's column with these letters: 0 for A, and 26 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _repeat_merged_label(rows: list[list[Any]], column: int) -> None:
    """Copy a label that is merged down these rows into each that is not blank. A merged amount still counts once."""
    if rows and column < len(rows[0]) and not isinstance(rows[0][column], int | float):
        for row in rows[1:]:
            if any(cell != "" for cell in row):
                row[column] = rows[0][column]


def _cell_text(cell: Any, mark: str) -> str:
    """Return the text for a sheet's number, duration in seconds, time or error, with this decimal mark.

    It is written to the CSV copy of the sheet. A whole number loses its .0, so that its column can be read as integers.
    """
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))  # an error such as #DIV/0! has a value
    text = repr(cell).removesuffix(".0")
    if text[-4:-3] == ".":  # a fourth decimal keeps a stored 1.234 from looking like a thousand
        text += "0"
    return text.replace(".", mark)
