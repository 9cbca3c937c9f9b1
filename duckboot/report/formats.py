"""Any Arrow table as CSV, JSON, Markdown or Parquet.

DuckDB spells the values. Its COPY cannot write the files: it puts Infinity in JSON, and leaves formulas live in CSV.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO

import pyarrow as pa

from duckboot.report.wording import visible
from duckboot.request.errors import DuckbootError
from duckboot.support import private
from duckboot.support.quoting import literal

BATCH = 50_000
_TEXT = pa.large_string()


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def records(table: pa.Table) -> Iterator[tuple[str | None, ...]]:
    """The rows as text."""
    for columns in _text_batches(table, _as_text, str):
        yield from zip(*(column.to_pylist() for column in columns), strict=True)


def write_json(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    """One array of row objects, a line a row. JSON has no infinity, so an open bound is null."""
    lead = b"["
    for table in tables:
        names = table.column_names
        if len(set(names)) < len(names):
            raise DuckbootError("Two columns have the same name, and JSON can hold only one. Rename one with AS.")
        keys = [f"{', ' if place else '{'}{json.dumps(name)}: " for place, name in enumerate(names)]
        for columns in _text_batches(table, _as_json, _strict_json):
            cells = (column.fill_null("null") for column in columns)
            file.write(lead)
            file.write(_join_rows([*chain(*zip(keys, cells, strict=True)), "}"], "", ",\n "))
            lead = b",\n "
    file.write(b"[]\n" if lead == b"[" else b"]\n")


def write_csv(table: pa.Table, file: BinaryIO) -> None:
    blank = '""' if table.num_columns == 1 else ""  # readers skip an empty line

    def field(value: str) -> str:
        text = _defuse_formula(value)
        return '"' + text.replace('"', '""') + '"' if re.search('[,"\n]', text) else text or blank

    file.write(",".join(map(field, table.column_names)).encode() + b"\n")
    for columns in _text_batches(table, _as_text, field):
        file.write(_join_rows([column.fill_null(blank) for column in columns], ",", "\n"))
        file.write(b"\n")


def _as_text(column: str, kind: pa.DataType) -> str:
    return f"to_json({column})" if pa.types.is_nested(kind) else column


def _as_json(column: str, kind: pa.DataType) -> str:
    if pa.types.is_floating(kind):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    return column if is_number(kind) else f"to_json({column})"


def _strict_json(text: str) -> str:
    """JSON that any parser takes, and that no terminal obeys."""
    return json.dumps(json.loads(text, parse_constant=lambda _: None))


def _text_batches(
    table: pa.Table, sql: Callable[[str, pa.DataType], str], finish: Callable[[str], str]
) -> Iterator[list[pa.Array]]:
    """A batch of columns at a time, as DuckDB shows `sql` of each. All but numbers then pass through `finish`."""
    kinds, names = table.schema.types, [f"c{place}" for place in range(table.num_columns)]
    items = (f"({sql(name, kind)})::VARCHAR" for name, kind in zip(names, kinds, strict=True))
    # A HUGEINT reaches Arrow as a decimal, and may be past the range of DuckDB's own decimals.
    rows = pa.table([each.cast(_TEXT) if pa.types.is_decimal(each.type) else each for each in table.columns], names)
    with private.cursor() as cursor:
        for zone in {kind.tz for kind in kinds if pa.types.is_timestamp(kind)} - {None}:
            cursor.execute(f"SET SESSION TimeZone = {literal(zone)}")
        for batch in cursor.from_arrow(rows).project(", ".join(items)).to_arrow_reader(BATCH):
            columns = zip(batch.columns, kinds, strict=True)
            yield [column.cast(_TEXT) if is_number(kind) else _map_distinct(column, finish) for column, kind in columns]


def _map_distinct(column: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Changes a repeated label only once."""
    coded = column.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), _TEXT).take(coded.indices)


def _join_rows(pieces: Sequence[pa.Array | str], within: str, between: str) -> pa.Buffer:
    """A batch's text, from the columns and constants that make up each row."""
    from pyarrow import compute

    typed = (pa.scalar(each, _TEXT) if isinstance(each, str) else each for each in (*pieces, within))
    rows = compute.binary_join_element_wise(*typed)
    [text] = compute.binary_join(pa.LargeListArray.from_arrays([0, len(rows)], rows), pa.scalar(between, _TEXT))
    return text.as_buffer()


def _defuse_formula(cell: str) -> str:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text (OWASP, CSV Injection)."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+]\d*\.?\d+([eE][-+]?\d+)?", cell)
    return "'" * formula + visible(cell, keep="\t\n")


def write_parquet(table: pa.Table, file: BinaryIO) -> None:
    from pyarrow import parquet

    try:
        parquet.write_table(table, file, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise DuckbootError(f"A column cannot be written as Parquet; cast it to VARCHAR. {error}") from None


def markdown_text(text: str) -> str:
    """Text with Markdown's marks escaped. An underscore inside a word is no mark."""
    escaped = re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", visible(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(headings: Sequence[str], numeric: Sequence[bool], rows: Iterable[Iterable[str]]) -> str:
    head, *body = (" | ".join(map(markdown_text, row)) for row in (headings, *rows))
    rule = " | ".join("---:" if each else "---" for each in numeric)
    return "".join(f"| {line} |\n" for line in (head, rule, *body))
