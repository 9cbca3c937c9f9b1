"""Any Arrow table as CSV, JSON, Markdown or Parquet.

DuckDB spells the values. Its COPY cannot write the files: it puts Infinity in JSON, and leaves formulas live in CSV.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO

import pyarrow as pa

from duckboot.report.wording import ISOLATES, visible
from duckboot.request.errors import DuckbootError
from duckboot.support import private
from duckboot.support.sql_text import literal

BATCH = 50_000  # rows turned into text at a time, which bounds the memory
_TEXT = pa.large_string()


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def records(table: pa.Table) -> Iterator[tuple[str | None, ...]]:
    """Yield each row of the table as text, with None for NULL."""
    for columns in _text_batches(table, _as_text, str):
        yield from zip(*(column.to_pylist() for column in columns), strict=True)


def write_json(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    """Write the tables' rows as one JSON array of objects, a line a row.

    JSON has no infinity, so an open bound is null.
    """
    # What goes before the next rows. If it is still the opening bracket at the end, there were no rows.
    separator = b"["
    for table in tables:
        names = table.column_names
        if len(set(names)) < len(names):
            raise DuckbootError("Two columns have the same name, and JSON can hold only one. Rename one with AS.")
        keys = [f"{', ' if index else '{'}{json.dumps(name)}: " for index, name in enumerate(names)]
        for columns in _text_batches(table, _as_json, _strict_json):
            cells = (column.fill_null("null") for column in columns)
            file.write(separator)
            file.write(_join_rows([*chain(*zip(keys, cells, strict=True)), "}"], "", ",\n "))
            separator = b",\n "
    file.write(b"[]\n" if separator == b"[" else b"]\n")


def write_csv(table: pa.Table, file: BinaryIO) -> None:
    """Write the table as CSV with a header, quoting where needed and defusing text that a spreadsheet would run."""
    blank = '""' if table.num_columns == 1 else ""  # readers skip an empty line

    def field(value: str) -> str:
        text = _defuse_formula(value)
        return '"' + text.replace('"', '""') + '"' if re.search('[,"\n]', text) else text or blank

    file.write(",".join(map(field, table.column_names)).encode() + b"\n")
    for columns in _text_batches(table, _as_text, field):
        file.write(_join_rows([column.fill_null(blank) for column in columns], ",", "\n"))
        file.write(b"\n")


def _as_text(column: str, kind: pa.DataType) -> str:
    """Return the SQL for a column's value in a text cell, where a list or a struct is written as JSON."""
    return f"to_json({column})" if pa.types.is_nested(kind) else column


def _as_json(column: str, kind: pa.DataType) -> str:
    """Return the SQL for a column's value in JSON."""
    if pa.types.is_floating(kind):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    return column if is_number(kind) else f"to_json({column})"


def _strict_json(text: str) -> str:
    """Return the JSON in ASCII and with null for NaN and Infinity, so that any parser or terminal can take it."""
    return json.dumps(json.loads(text, parse_constant=lambda _: None))


def _text_batches(
    table: pa.Table, sql: Callable[[str, pa.DataType], str], finish: Callable[[str], str]
) -> Iterator[list[pa.Array]]:
    """Yield the table's columns as text, a batch of rows at a time.

    DuckDB writes the values, from the expression that `sql` gives for a column's name and type. Every value but a
    number then passes through `finish`, which escapes it for the file's format.
    """
    kinds, names = table.schema.types, [f"c{index}" for index in range(table.num_columns)]
    items = (f"({sql(name, kind)})::VARCHAR" for name, kind in zip(names, kinds, strict=True))
    # A HUGEINT reaches Arrow as a decimal, and may be past the range of DuckDB's own decimals.
    rows = pa.table(
        [column.cast(_TEXT) if pa.types.is_decimal(column.type) else column for column in table.columns], names
    )
    with private.cursor() as cursor:
        for zone in {kind.tz for kind in kinds if pa.types.is_timestamp(kind)} - {None}:
            cursor.execute(f"SET SESSION TimeZone = {literal(zone)}")
        for batch in cursor.from_arrow(rows).project(", ".join(items)).to_arrow_reader(BATCH):
            columns = zip(batch.columns, kinds, strict=True)
            yield [column.cast(_TEXT) if is_number(kind) else _map_distinct(column, finish) for column, kind in columns]


def _map_distinct(column: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Return the column with `change` applied to each value. It is called only once for a repeated value."""
    coded = column.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), _TEXT).take(coded.indices)


def _join_rows(pieces: Sequence[pa.Array | str], within: str, between: str) -> pa.Buffer:
    """Return a batch of rows as one buffer of text, joined by Arrow since a loop in Python is slow.

    A row is made of the `pieces`, which are columns or constants, parted by `within`. Rows are parted by `between`.
    """
    from pyarrow import compute

    typed = (pa.scalar(piece, _TEXT) if isinstance(piece, str) else piece for piece in (*pieces, within))
    rows = compute.binary_join_element_wise(*typed)
    [text] = compute.binary_join(pa.LargeListArray.from_arrays([0, len(rows)], rows), pa.scalar(between, _TEXT))
    return text.as_buffer()


def _defuse_formula(cell: str) -> str:
    """Return the cell, led by an apostrophe if a spreadsheet would run it as a formula (OWASP, CSV Injection)."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(
        r"[-+]\d*\.?\d+([eE][-+]?\d+)?", cell
    )
    text = visible(cell, keep="\t\n")
    return f"'{text}" if is_formula else text


def write_parquet(table: pa.Table, file: BinaryIO) -> None:
    """Write the table as Parquet, or raise DuckbootError if Parquet has no type for one of its columns."""
    from pyarrow import parquet

    try:
        parquet.write_table(table, file, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise DuckbootError(f"A column cannot be written as Parquet; cast it to VARCHAR. {error}") from None


def markdown_text(text: str) -> str:
    """Return the text with Markdown's and HTML's marks escaped. An underscore inside a word is no mark."""
    escaped = re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", visible(text, keep=ISOLATES))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(headings: Sequence[str], numeric: Sequence[bool], rows: Iterable[Iterable[str]]) -> str:
    """Return a Markdown table of cells that are Markdown already, with its `numeric` columns aligned to the right."""
    rule = " | ".join("---:" if is_numeric else "---" for is_numeric in numeric)
    lines = [" | ".join(map(markdown_text, headings)), rule, *map(" | ".join, rows)]
    return "\n".join(f"| {line} |" for line in lines)
