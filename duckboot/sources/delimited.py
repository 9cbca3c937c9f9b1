"""Reads CSV files and their kin: finds the delimiter and the header, and writes the SQL for the rows below it.

DuckDB streams a file in place if it can. Any other file is first copied as plain CSV.
"""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.util import find_spec, module_from_spec
from itertools import chain, groupby, islice, takewhile
from operator import attrgetter
from statistics import median_low
from typing import Any

import duckdb

from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.request.file_options import FileOptions
from duckboot.sources import folders, totals
from duckboot.sources.column_types import MISSING, TEXT, TextColumn, UntypedTable, typed_source
from duckboot.sources.names import Source
from duckboot.sources.paths import File, paths_sql, temporary_copy
from duckboot.support.records import record
from duckboot.support.sql_text import literal

_LINES_EXAMINED = 60  # at each end of a file
_NO_DELIMITER = "\x1f"  # for a file of one column, where a comma is a decimal mark
_LONGEST_LINE = 2_000_000  # that DuckDB reads
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?\s*|" + "|".join(map(re.escape, MISSING)))
_CELL_KINDS = re.compile(
    rf"(?P<year>19\d\d|20\d\d)|(?P<whole>-?\d+)|(?P<number>{_NUMBER.pattern})|(?P<time>\d+[-/:][-\d/:.+ TZ]+)"
    "|(?P<truth>(?i:true|false))"
)

# The csv module's limit on a field's size holds for the whole process. We raise it on a private instance of its parser,
# so that long fields can be read and the user's own program is left as it was.
_parser_spec: Any = find_spec("_csv")
_parser = module_from_spec(_parser_spec)
_parser_spec.loader.exec_module(_parser)
_parser.field_size_limit(_LONGEST_LINE)
ParserError = _parser.Error


@record
class DelimitedFile:
    """A text file whose delimiter and header have been found."""

    file: File
    delimiter: str
    skip: int  # how many rows come before the data
    columns: tuple[str, ...]
    head: list[list[str]]  # the first rows, from the top of the file
    can_stream: bool  # whether DuckDB can read it in place
    notes: tuple[Note, ...] = ()

    def rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield each row of data that is not blank, with the line that it starts on. `strict` refuses stray quotes."""
        with self.file.text() as stream:
            reader, line = _parsed(stream, self.delimiter, strict), 1
            try:
                for index, row in enumerate(reader):
                    if index >= self.skip and "".join(row).strip():
                        yield line, row
                    line = reader.line_num + 1
            except ParserError:
                raise DuckbootError(
                    f"The quotes on line {line:,} of {self.file.name} do not pair up. The file may be cut short; "
                    "if not, double each quote inside a quoted value."
                ) from None

    def ends(self) -> Iterator[totals.FileEnd]:
        """Yield the rows at the top of the file and at its bottom, which is where a row of totals would stand.

        Only rows of the header's width that hold a digit or a total's label are kept, and an end needs two of them.
        """
        above_data = self.head[: self.skip]
        tail = list(_parsed(self.file.last_lines(_LINES_EXAMINED), self.delimiter))
        for end in (self.head, tail[::-1]):
            rows = [list(map(str.strip, row)) for row in end if len(row) == len(self.columns) and row not in above_data]
            rows = [
                row for row in rows if re.search(r"\d", "".join(row)) or any(map(totals.TOTAL_LABEL.fullmatch, row))
            ]
            if len(rows) > 1:
                reader = _reader_sql([self], "hive_partitioning = false")
                yield totals.FileEnd(self.file.path, self.file.name, reader, self.columns, rows)


def find_layout(file: File, options: FileOptions) -> DelimitedFile:
    """Return a UTF-8 file with its delimiter and header, found from its first lines unless the options give them.

    Raise UnicodeError if the first line shows that it is not UTF-8.
    """
    with file.text() as stream:
        lines = list(islice(stream, _LINES_EXAMINED + (options.header_row or 0)))
    if lines and "\0" in lines[0]:  # UTF-16 without a byte-order mark passes for UTF-8 with NUL characters
        raise UnicodeError
    delimiter = options.delimiter or _likely_delimiter(lines[(options.header_row or 1) - 1 :], options.decimal)
    rows = list(_parsed(lines, delimiter))
    skip, columns = _header(rows, options.header_row, file.name)
    has_title = any("".join(row).strip() for row in rows[: max(skip - 1, 0)])
    notes = (Note("header_below_title", row=skip),) if has_title else ()
    return DelimitedFile(file, delimiter, skip, tuple(columns), rows, _can_stream(lines, delimiter, skip), notes)


def read(
    tables: list[DelimitedFile], options: FileOptions, scratch: ExitStack | None, cursor: duckdb.DuckDBPyConnection
) -> Source:
    """Return the files as one typed table. They are read in place if DuckDB can, and otherwise from mended copies."""
    if all(table.can_stream for table in tables):
        # If DuckDB fails, the copy mends mixed line ends and lines of spaces, and names the line of any real fault.
        with suppress(duckdb.InvalidInputException):
            return _joined(tables, tables, options, cursor)
    return _joined([_mended_copy(table, options, scratch) for table in tables], tables, options, cursor)


def _parsed(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    """Return a csv reader that splits the lines into rows of fields, skipping the spaces after each delimiter."""
    return _parser.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _can_stream(lines: list[str], delimiter: str, skip: int) -> bool:
    """Return whether a file's first lines are free of two things that DuckDB misreads without an error.

    It skips only one space before a quote, and it loses rows if the lines that it skips end in different ways.
    """
    has_padded_quotes = any(f"{delimiter}  " in line and '  "' in line for line in lines)
    reader = _parsed(lines, delimiter)
    list(islice(reader, max(skip, 1)))  # a row may span lines, so the reader counts them
    line_ends = {line[len(line.rstrip("\r\n")) :] for line in lines[: reader.line_num]}
    return not has_padded_quotes and len(line_ends) <= 1


def _likely_delimiter(lines: list[str], decimal: str | None) -> str:
    """Return the delimiter that gives the most rows their header's width. A comma loses a tie, having other uses.

    `decimal` is the user's decimal mark, which is taken for the delimiter only if it gives a plausible header. A file
    that nothing splits gets `_NO_DELIMITER`.
    """
    best, best_score = _NO_DELIMITER, 0
    text = "".join(lines)
    for delimiter in (each for each in "\t;|," if each in text):
        rows = [row for row in _parsed(lines, delimiter) if _filled_width(row)]
        header = _likely_header(rows)
        if header is None and delimiter != decimal:
            header = 0
        if header is None or not rows or len(rows[header]) < 2:
            continue
        split_widths = [len(row) for row in rows[header:] if len(row) > 1]
        score = len(split_widths) + split_widths.count(len(rows[header]))
        splits_most_rows = len(split_widths) > max(1, (len(rows) - header) / 2)
        if score > best_score and (header == 0 or splits_most_rows):
            best, best_score = delimiter, score
    return best


def _header(rows: list[list[str]], header_row: int | None, file_name: str) -> tuple[int, list[str]]:
    """Return how many rows come before the data, and the columns' names. `header_row` counts from 1; 0 means none."""
    if not any(map(_filled_width, rows)):
        raise DuckbootError(f"There is nothing in {file_name}.")
    if header_row == 0:
        return 0, _column_names([""] * max(map(len, rows)))
    index = _likely_header(rows) if header_row is None else header_row - 1
    if index is None or (header_row is None and _looks_like_data(rows[index], rows[index + 1 :])):
        raise DuckbootError(
            f"Found no column names in {file_name}. "
            "Set [[header_row]] to the row that holds them, or to 0 if none does."
        )
    if index >= len(rows) or not _filled_width(rows[index]):
        raise DuckbootError(f"[[header_row]] is {header_row}, but that row of {file_name} is empty.")
    return index + 1, _column_names(rows[index])


def _likely_header(rows: list[list[str]]) -> int | None:
    """Return the index of the row that seems to name the columns, below any titles, or None if no row does.

    That is the widest row of words above the first numbers, or else the first wide row unless it holds only numbers.
    """
    widths = [_filled_width(row) for row in rows]
    filled = sorted(filter(None, widths))
    if not filled:
        return None
    usual_width = median_low(filled[len(filled) // 2 :])  # of the wider half, since titles and footnotes are narrow
    wide = [index for index, width in enumerate(widths) if width > usual_width / 2]

    def has_number(index: int) -> bool:
        return index < len(rows) and any(map(_NUMBER.fullmatch, rows[index]))

    def likeness_to_header(index: int) -> tuple[int, bool, bool]:
        """Rank a row by its width; a title has a gap below it, and a comment starts with a mark."""
        return widths[index], widths[index + 1] > 0, not rows[index][0].startswith("# ")

    rows_of_words = list(takewhile(lambda index: not has_number(index), wide))
    if rows_of_words and has_number(rows_of_words[-1] + 1):
        return max(rows_of_words, key=likeness_to_header)
    holds_only_numbers = all(_cell_kind(cell) in ("whole", "number") for cell in rows[wide[0]] if cell.strip())
    return None if holds_only_numbers else wide[0]


def _looks_like_data(row: list[str], below: list[list[str]]) -> bool:
    """Return whether a supposed header is like the rows below it: values of their kinds, or labels that come again.

    The caller then asks for `header_row`, since taking the row for names would silently lose it.
    """
    others = [each for each in below if len(each) == len(row)]
    names, shares_alike = [], []  # for the columns that mostly hold numbers, times or booleans
    for cell, *rest in zip(row, *others, strict=True):
        kinds = [_cell_kind(each) for each in rest if each.strip()]
        if cell.strip() and kinds.count(None) < len(kinds) / 2:
            if not _cell_kind(cell):
                return False
            names.append(cell.strip())
            shares_alike.append(kinds.count(_cell_kind(cell)) / len(kinds))
    if not names:
        others = [each for each in others if each != row]  # files joined end to end repeat their header
        return len(row) > 1 and all(cell in rest for cell, *rest in zip(row, *others, strict=True))
    # Years and dates may name columns of numbers; so may 1, 2, 3, and 10, 20 above fractions.
    most_alike = 0.5 if len(names) > 1 else 0
    are_periods = all(_cell_kind(name) in ("year", "time") for name in names) and max(shares_alike) <= most_alike
    count_up = len(names) > 2 and any(names == list(map(str, range(first, first + len(names)))) for first in (0, 1))
    are_of_another_kind = len(set(names)) == len(names) > 1 and not any(shares_alike)
    return not (are_periods or count_up or are_of_another_kind)


def _cell_kind(cell: str) -> str | None:
    """Return what a cell looks like: 'year', 'whole', 'number', 'time' or 'truth'; or None for any other text."""
    found = _CELL_KINDS.fullmatch(cell.strip())
    return found.lastgroup if found else None


def _column_names(header: list[str]) -> list[str]:
    """Return a distinct name for each cell of a header. Blanks and repeats are named as in DuckDB: column2, price_1."""
    names: dict[str, str] = {}
    for index, cell in enumerate(header):
        name = base = unicodedata.normalize("NFC", cell.strip().lstrip("\ufeff")) or f"column{index}"
        copies = 0
        while name.lower() in names:
            copies += 1
            name = f"{base}_{copies}"
        names[name.lower()] = name
    return list(names.values())


def _filled_width(row: list[str]) -> int:
    """Return how many cells of a row hold something, or 0 for a blank row.

    The first cell counts even if it is blank, since a data frame's index is saved without a name.
    """
    filled = len([cell for cell in row if cell.strip()])
    return filled + 1 if filled and not row[0].strip() else filled


def _mended_copy(table: DelimitedFile, options: FileOptions, scratch: ExitStack | None) -> DelimitedFile:
    """Return a copy of a file's data that DuckDB can stream, with one kind of line end and rows of one width."""
    notes = list(table.notes)
    rows = _rows_of_one_width(table, options, notes)
    if scratch is None:
        for _ in rows:  # the copy will be refused, but a fault in the file is the more useful error
            pass
    copy = temporary_copy(table.file, scratch, "has line ends or spacing that DuckDB cannot stream")
    head = list(islice(rows, _LINES_EXAMINED))
    with open(copy.path, "w", encoding="utf-8", newline="") as stream:
        stream.write("header\r\n")  # DuckDB takes the kind of line end from the first line
        csv.writer(stream, delimiter=table.delimiter).writerows(chain(head, rows))
    return replace(table, file=copy, skip=1, head=[[], *head], notes=tuple(notes))


def _rows_of_one_width(table: DelimitedFile, options: FileOptions, notes: list[Note]) -> Iterator[list[str]]:
    """Yield each row of data with as many fields as the header, and raise an error for one that has more or fewer.

    Blank fields at the end do not count. A total whose label stands past the last column is left out, with a note. That
    note is appended to `notes`.
    """
    width = fewest = len(table.columns)
    if table.skip:
        fewest = max(place for place, cell in enumerate(table.head[table.skip - 1], 1) if cell.strip())
    for line, row in table.rows(strict=True):
        surplus = "".join(row[width:]).strip()
        if not surplus and len(row) >= fewest:
            yield row[:width] + [""] * (width - len(row))
            continue
        others = (other for _, other in table.rows() if not "".join(other[width:]).strip())
        is_labelled = options.totals != "keep" and totals.POSSIBLE_TOTAL_LABEL.fullmatch(surplus)
        if is_labelled and (options.totals == "drop" or totals.adds_up(row[:width], others)):
            notes.append(totals.left_out(1, row))
            continue
        raise DuckbootError(
            f"Line {line:,} of {table.file.name} should have {width} fields like the header, but has "
            f"{len(row)}: {table.delimiter.join(row)[:60]!r}. The file may be cut short; if not, mend the line, "
            "or set [[delimiter]] or [[header_row]]."
        )


def _joined(
    tables: list[DelimitedFile], originals: list[DelimitedFile], options: FileOptions, cursor: duckdb.DuckDBPyConnection
) -> Source:
    """Return the files as one typed table, joined by column name. Errors cite lines of `originals`, not of copies.

    `tables` are the files to read, which may be mended copies of the `originals`.
    """
    # Neighbouring files that are laid out alike share one call of read_csv.
    layout = attrgetter("delimiter", "skip", "columns", "file.compression")
    batches = [list(batch) for _, batch in groupby(tables, layout)]
    headers = {table.file: table.columns for table in tables}
    first = tables[0]

    def reader_sql(arguments: str) -> str:
        readers = [_reader_sql(batch, arguments) for batch in batches]
        return readers[0] if len(readers) == 1 else "(FROM " + "\n  UNION ALL BY NAME FROM ".join(readers) + ")"

    def locate(column: str, values: set[str]) -> tuple[str, str]:
        """Return the line and file where the column first holds one of the values, in words, and that value."""
        for table in (table for table in originals if column in table.columns):
            index = table.columns.index(column)
            for line, row in table.rows():
                if index < len(row) and row[index].strip() in values:
                    return f"on line {line:,} of {table.file.name}", row[index].strip()
        return f"in {first.file.name} or a file beside it", min(values)

    first_spellings = {name.lower(): name for batch in reversed(batches) for name in batch[0].columns}
    text = UntypedTable(
        folders.with_partitions(reader_sql, headers, cursor, folders.partition_types(list(headers))),
        list(first_spellings.values()),
        locate,
        is_tidy=lambda columns: len(batches) == 1 and _all_lines_fit(tables, columns, cursor),
        ends=tuple(end for table in tables for end in table.ends()),
        path_sql=folders.PATH_COLUMN if len(tables) > 1 else literal(first.file.path),
        has_semicolons=first.delimiter == ";",
        notes=tuple({str(note): note for table in tables for note in table.notes}.values()),
    )
    return folders.with_uneven_columns_checked(typed_source(text, options, cursor), headers)


def _reader_sql(tables: list[DelimitedFile], arguments: str) -> str:
    """Return a call of read_csv that gives every column of these files as text. They must be laid out alike."""
    columns = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in tables[0].columns)
    return (
        f"read_csv({_file_arguments(tables)}, delim = {literal(tables[0].delimiter)}, quote = '\"', escape = '\"',\n"
        f"    {arguments}, columns = {{{columns}}})"
    )


def _file_arguments(tables: list[DelimitedFile]) -> str:
    """Return the arguments of read_csv that name these files, skip to their data and turn off DuckDB's guessing."""
    paths, skip, compression = paths_sql([table.file for table in tables]), tables[0].skip, tables[0].file.compression
    return f"{paths}, auto_detect = false, header = false, skip = {skip}, compression = '{compression}'"


def _all_lines_fit(tables: list[DelimitedFile], columns: list[TextColumn], cursor: duckdb.DuckDBPyConnection) -> bool:
    """Return True if every line matches its columns' formats, and none is blank or might be a subtotal.

    One pattern for a whole line makes a call on a clean file over twice as quick as a check of each cell does.
    False means only that the cells must be checked.
    """
    delimiter = re.escape(tables[0].delimiter)
    if not delimiter.isascii() or delimiter.isalnum():
        return False
    any_text = f'[^{delimiter}"]*|"(?:[^"]|"")*"'
    cells = (
        any_text if each.format is TEXT else f'{each.format.pattern}|"(?:{each.format.pattern})?"|' for each in columns
    )
    pattern = delimiter.join(f"(?:{cell})" for cell in cells)
    empty_quotes = tables[0].delimiter.join(['""'] * len(columns))
    is_blank = f"strlen(line) < {len(columns)} OR line = {literal(empty_quotes)}"
    if len(columns) == 1:  # only then is an empty line a row
        is_blank += " OR line IS NULL OR trim(line) = ''"
    sql = f"""
        SELECT 1 FROM read_csv({_file_arguments(tables)}, delim = '\x1e', quote = '', escape = '',
            hive_partitioning = false, columns = {{line: 'VARCHAR'}})
        WHERE NOT regexp_full_match(line, {literal(pattern)})
            OR {is_blank} OR contains(line, 'otal') OR contains(line, 'OTAL')
        LIMIT 1"""
    try:
        return not cursor.execute(sql).fetchall()
    except duckdb.InvalidInputException:  # a line that this reader cannot take, or too many columns for one pattern
        return False
