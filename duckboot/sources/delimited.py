"""CSV and its kin. DuckDB streams a file in place if it can; any other is first copied as plain UTF-8."""

import csv
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from operator import attrgetter

import duckdb

from duckboot.request.errors import DuckbootError
from duckboot.request.reading import FileOptions
from duckboot.sources import folders, layout, totals
from duckboot.sources.columns import Cells, Column, typed
from duckboot.sources.forms import TEXT
from duckboot.sources.paths import File, listed, stand_in
from duckboot.sources.source import Source
from duckboot.support.quoting import literal

_HEAD = 60
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Table:
    file: File
    delimiter: str
    skip: int  # rows before the data
    names: tuple[str, ...]
    head: list[list[str]]  # the first rows, from the top of the file
    streams: bool  # whether DuckDB can read it in place
    notes: tuple[str, ...] = ()

    def rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Every row of data, with the line that it starts on."""
        with self.file.text() as stream:
            reader, line = layout.parsed(stream, self.delimiter, strict), 1
            try:
                for index, row in enumerate(reader):
                    if index >= self.skip and "".join(row).strip():
                        yield line, row
                    line = reader.line_num + 1
            except layout.csv.Error:
                raise DuckbootError(
                    f"The quotes on line {line:,} of {self.file.name} do not pair up. The file may be cut short; "
                    "if not, double each quote inside a quoted value."
                ) from None

    def ends(self) -> Iterator[totals.End]:
        """The first rows and the last, of those that hold a number or a total's label."""
        above, tail = self.head[: self.skip], list(layout.parsed(self.file.last_lines(_HEAD), self.delimiter))
        for rows in (self.head, tail[::-1]):
            rows = [list(map(str.strip, row)) for row in rows if len(row) == len(self.names) and row not in above]
            rows = [row for row in rows if _DIGIT.search("".join(row)) or any(map(totals.LABEL.fullmatch, row))]
            if len(rows) > 1:
                yield totals.End(self.file.path, _reader([self], "hive_partitioning = false"), self.names, rows)


def table_of(file: File, reading: FileOptions) -> Table:
    with file.text() as stream:
        lines = list(islice(stream, _HEAD + (reading.header_row or 0)))
    if lines and "\0" in lines[0]:
        raise UnicodeError
    delimiter = reading.delimiter or layout.delimiter_of(lines[(reading.header_row or 1) - 1 :], reading.decimal)
    rows = list(layout.parsed(lines, delimiter))
    skip, names = layout.header(rows, reading.header_row, file.name)
    # DuckDB skips only one space before a quote, and loses rows if the lines that it skips end in different ways.
    aligned = any(f"{delimiter}  " in line and '  "' in line for line in lines)
    reader = layout.parsed(lines, delimiter)
    list(islice(reader, max(skip, 1)))
    mixed = len({line[len(line.rstrip("\r\n")) :] for line in lines[: reader.line_num]}) > 1
    titled = any("".join(row).strip() for row in rows[: max(skip - 1, 0)])
    notes = (f"Took the column names from row {skip}, and left out the text above it.",) if titled else ()
    return Table(file, delimiter, skip, tuple(names), rows, not (aligned or mixed), notes)


def read(
    tables: list[Table], reading: FileOptions, scratch: ExitStack | None, cursor: duckdb.DuckDBPyConnection
) -> Source:
    if all(table.streams for table in tables):
        # The copy mends mixed line ends and lines of spaces, and names the line of any real fault.
        with suppress(duckdb.InvalidInputException):
            return _joined(tables, tables, reading, cursor)
    return _joined([_copy(table, scratch) for table in tables], tables, reading, cursor)


def _copy(table: Table, scratch: ExitStack | None) -> Table:
    notes = list(table.notes)
    rows = _even_rows(table, notes)
    if scratch is None:
        for _ in rows:  # a fault in the file matters more than the need to convert it
            pass
    copy = stand_in(table.file, scratch, "has line ends or spacing that DuckDB cannot stream")
    with open(copy.path, "w", encoding="utf-8", newline="") as stream:
        stream.write("header\r\n")  # DuckDB takes the kind of line end from the first line
        head = list(islice(rows, _HEAD))
        for some in (head, rows):
            csv.writer(stream, delimiter=table.delimiter).writerows(some)
    return replace(table, file=copy, skip=1, head=[[], *head], notes=tuple(notes))


def _even_rows(table: Table, notes: list[str]) -> Iterator[list[str]]:
    width = least = len(table.names)
    if table.skip:
        least = max(place for place, cell in enumerate(table.head[table.skip - 1], 1) if cell.strip())
    for line, row in table.rows(strict=True):
        extra = "".join(row[width:]).strip()
        if extra and totals.PHRASE.fullmatch(extra):
            notes.append(totals.note(1))
        elif extra or len(row) < least:
            raise DuckbootError(
                f"Line {line:,} of {table.file.name} should have {width} fields like the header, but has "
                f"{len(row)}: {table.delimiter.join(row)[:60]!r}. The file may be cut short; if not, mend the line, "
                "or set [[delimiter]] or [[header_row]]."
            )
        else:
            yield row[:width] + [""] * (width - len(row))


def _joined(
    tables: list[Table], originals: list[Table], reading: FileOptions, cursor: duckdb.DuckDBPyConnection
) -> Source:
    """Neighbours that are laid out alike share a reader, and the readers are joined by column name."""
    runs = [list(run) for _, run in groupby(tables, attrgetter("delimiter", "skip", "names", "file.compression"))]
    headers = {table.file: table.names for table in tables}
    first = tables[0]

    def reader(options: str) -> str:
        readers = [_reader(run, options) for run in runs]
        return readers[0] if len(runs) == 1 else "(FROM " + "\n  UNION ALL BY NAME FROM ".join(readers) + ")"

    def place(name: str, values: set[str]) -> tuple[str, str]:
        for table in (table for table in originals if name in table.names):
            index = table.names.index(name)
            for line, row in table.rows():
                if index < len(row) and row[index].strip() in values:
                    return f"on line {line:,} of {table.file.name}", row[index].strip()
        return f"in {first.file.name} or a file beside it", min(values)

    cells = Cells(
        folders.joined(reader, headers, cursor, folders.types(list(headers))),
        list({name.lower(): name for run in reversed(runs) for name in run[0].names}.values()),
        place,
        plain=lambda columns: len(runs) == 1 and _all_lines_fit(tables, columns, cursor),
        # DuckDB's usual buffer would take in 32 MB for a few rows.
        sample=reader("hive_partitioning = false, buffer_size = 2_100_000"),
        path=folders.FILE if len(tables) > 1 else literal(first.file.path),
        semicolons=first.delimiter == ";",
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
    )
    # A compressed file must be read through to reach its end, so that runs beside DuckDB's pass.
    pool = ThreadPoolExecutor(1, "duckboot")
    try:
        ends: Iterator[totals.End] = chain.from_iterable(pool.map(list, map(Table.ends, tables)))
        return folders.reconciled(typed(replace(cells, ends=ends), reading, cursor), headers)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _reader(tables: list[Table], options: str) -> str:
    columns = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in tables[0].names)
    return (
        f"read_csv({_options(tables)}, delim = {literal(tables[0].delimiter)}, quote = '\"', escape = '\"',\n"
        f"    {options}, columns = {{{columns}}})"
    )


def _options(tables: list[Table]) -> str:
    files, skip, compression = listed([table.file for table in tables]), tables[0].skip, tables[0].file.compression
    return f"{files}, auto_detect = false, header = false, skip = {skip}, compression = '{compression}'"


def _all_lines_fit(tables: list[Table], columns: list[Column], cursor: duckdb.DuckDBPyConnection) -> bool:
    """One pattern for a whole line is several times quicker than one for each cell."""
    delimiter = re.escape(tables[0].delimiter)
    if not delimiter.isascii() or delimiter.isalnum():
        return False
    text = f'[^{delimiter}"]*|"(?:[^"]|"")*"'
    cells = (text if each.form is TEXT else f'{each.form.pattern}|"(?:{each.form.pattern})?"|' for each in columns)
    pattern = delimiter.join(f"(?:{cell})" for cell in cells)
    empty = tables[0].delimiter.join(['""'] * len(columns))
    blank = f"strlen(line) < {len(columns)} OR line = {literal(empty)}"
    if len(columns) == 1:  # only then is an empty line a row
        blank += " OR line IS NULL OR trim(line) = ''"
    sql = f"""
        SELECT 1 FROM read_csv({_options(tables)}, delim = '\x1e', quote = '', escape = '',
            hive_partitioning = false, columns = {{line: 'VARCHAR'}})
        WHERE NOT regexp_full_match(line, {literal(pattern)})
            OR {blank} OR contains(line, 'otal') OR contains(line, 'OTAL')
        LIMIT 1"""
    try:
        return not cursor.execute(sql).fetchall()
    except duckdb.InvalidInputException:  # a line that this reader cannot take, or too many columns for one pattern
        return False
