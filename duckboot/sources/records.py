"""JSON and JSON Lines. DuckDB finds the structure from every record; strings are then typed as in a CSV file."""

import re
from dataclasses import replace
from functools import partial

import duckdb

from duckboot.request.errors import DuckbootError
from duckboot.request.reading import FileOptions
from duckboot.sources import folders
from duckboot.sources.columns import Cells, typed
from duckboot.sources.paths import File, listed
from duckboot.sources.source import Source
from duckboot.support.quoting import identifier, literal
from duckboot.support.versions import JSON_KEYS

# DuckDB guesses these from strings, the order of day and month included, and calls a mixed column JSON.
_GUESSED = ("VARCHAR", "JSON", "DATE", "TIME", "UUID", '"NULL"')
_FIELD = re.compile(r'("?(\w+)"?) DOUBLE')  # in the type of a nested object


def read(files: list[File], reading: FileOptions, cursor: duckdb.DuckDBPyConnection) -> Source:
    name = files[0].name if len(files) == 1 else f"{files[0].name} and the files beside it"
    # DuckDB rounds a whole number past 2^64 to a DOUBLE, but keeps its digits in text.
    huge = set(re.findall(r'"([^"]+)"\s*:\s*-?\d{19}', _start(files[0])))
    whole = "sample_size = -1, maximum_sample_files = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    schema = cursor.execute(
        f"DESCRIBE FROM read_json({listed(files)}, {whole}{JSON_KEYS}, hive_partitioning = false)"
    ).fetchall()
    if [column for column, *_ in schema] == ["json"] and not schema[0][1].startswith("STRUCT"):
        raise DuckbootError(f"Found no records in {name}. It should hold objects: an array of them, or one a line.")
    if not JSON_KEYS:
        _check_spellings(files, {column: kind for column, kind, *_ in schema}, name, cursor)
    labels, types = {each.lower() for each in reading.as_text}, {}
    doubles = [column for column, kind, *_ in schema if kind == "DOUBLE"]
    for column, kind, *_ in schema:
        exact = kind == "DOUBLE" and (column in huge or column.lower() in reading.keys)
        text = exact or column.lower() in labels or (kind.startswith(_GUESSED) and "[" not in kind)
        types[column] = "VARCHAR" if text else _FIELD.sub(lambda f: f"{f[1]} VARCHAR" if f[2] in huge else f[0], kind)
    headers = _headers(files, types, cursor)
    sql = folders.joined(partial(_reader, files, types), headers, cursor)

    def place(column: str, values: set[str]) -> tuple[str, str]:
        found = cursor.execute(
            f"FROM (SELECT row_number() OVER () AS n, trim({identifier(column)}) AS value FROM {sql}) "
            f"WHERE value IN ({', '.join(map(literal, values))}) ORDER BY n LIMIT 1"
        ).fetchone()
        return (f"in record {found[0]:,} of {name}", found[1]) if found else (f"in {name}", min(values))

    texts = [column for column, kind in types.items() if kind == "VARCHAR"]
    source = typed(Cells(sql, texts, place), reading, cursor) if texts else Source(sql, rescan=False)
    spelt = (*source.spelt, *((column.lower(), column.lower() in reading.keys) for column in doubles))
    return folders.reconciled(replace(source, spelt=spelt), headers)


def _check_spellings(files: list[File], types: dict[str, str], name: str, cursor: duckdb.DuckDBPyConnection) -> None:
    """The second spelling of `Key` is listed as `key_1`, with the type of its values, but no record has that key."""
    for column, kind in types.items():
        key = re.sub(r"_\d+$", "", column)
        if key == column or kind in ("JSON", '"NULL"') or key.lower() not in map(str.lower, types):
            continue
        if not cursor.execute(f"FROM {_reader(files, {column: 'JSON'})} WHERE #1 NOT NULL LIMIT 1").fetchall():
            raise DuckbootError(
                f"The key {key!r} is written with other capitals too in {name}, which DuckDB 1.5 cannot match. "
                "Spell it one way, or use DuckDB 2."
            )


def _reader(files: list[File], types: dict[str, str], options: str = "hive_partitioning = false") -> str:
    columns = ", ".join(f"{literal(column)}: {literal(kind)}" for column, kind in types.items())
    return f"read_json({listed(files)}, format = 'auto', records = true{JSON_KEYS}, {options}, columns = {{{columns}}})"


def _headers(files: list[File], types: dict[str, str], cursor: duckdb.DuckDBPyConnection) -> folders.Headers:
    """The keys of each file. Most files show them all in their first records, which spares reading the rest."""
    headers = {file: list(types) for file in files}
    for file in files if len(files) > 1 else ():
        start = _start(file)
        if unseen := {key: "JSON" for key in types if f'"{key}"' not in start}:
            [counts] = cursor.execute(f"SELECT count(COLUMNS(*)) FROM {_reader([file], unseen)}").fetchall()
            found = dict(zip(unseen, counts, strict=True))
            headers[file] = [key for key in types if found.get(key, 1)]
    return headers


def _start(file: File) -> str:
    with file.text() as stream:
        return stream.read(10_000)
