"""Reads files of any format as one table, and puts what goes wrong into words.

Parquet and JSON need little beyond DuckDB's own readers, and are read here. Text and workbooks have their own modules.
"""

import lzma
import os
import re
import shutil
import time
import zlib
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import duckdb

from duckboot.request.errors import DuckbootError
from duckboot.request.file_options import FileOptions
from duckboot.sources import delimited, folders
from duckboot.sources.column_types import UntypedTable, is_rounded_by_double, rounded_by_double_sql, typed_source
from duckboot.sources.names import Source
from duckboot.sources.paths import File, NeedsCopy, kind_of, paths_sql, temporary_copy
from duckboot.support import private
from duckboot.support.sql_text import identifier, literal
from duckboot.support.versions import JSON_KEYS

# A file's times can be this coarse, in seconds, so a newer file may change again without showing it.
_TIME_RESOLUTION = 2
_FILE_VERSION = attrgetter("st_mtime", "st_ctime", "st_dev", "st_ino", "st_size")
_PARQUET_ROW_NUMBER = "file_row_number"  # a hidden column of read_parquet
_JSON_CHARACTERS_EXAMINED = 10_000
# DuckDB guesses these types from strings, the order of day and month included, and calls a mixed column JSON.
_GUESSED_FROM_STRINGS = ("VARCHAR", "JSON", "DATE", "TIME", "UUID", '"NULL"')
_NESTED_DOUBLE = re.compile(r'("?(\w+)"?) DOUBLE')  # a field in the type of a nested object
_MANY_DIGITS = re.compile(r"[\d.]{17}")  # a DOUBLE holds any shorter fraction
_JSON_FRACTION = re.compile(r'"([^"\\]+)"\s*:\s*(-?\d+\.\d+)(?![\deE])')  # a key and its value


def read(files: list[File], options: FileOptions, scratch: ExitStack | None) -> Source:
    """Return the files as one table, or raise an error that says in plain words why they cannot be read.

    Converted copies last until `scratch` is closed. Without it, a file that needs converting is refused.
    """
    name = files[0].name if len(files) == 1 else f"one of the {len(files):,} files from {files[0].name} on"
    try:
        try:
            return _read_in_place(files, options)
        except NeedsCopy:
            if scratch is None:
                raise
        return _read_by_format(files, options, scratch)
    except UnicodeError:
        raise DuckbootError(
            f"Cannot read {name} as {options.encoding or 'UTF-8'} text. Set [[encoding]], in Python or on the command "
            "line: 'cp1252' for a CSV file from Excel on Windows, 'utf-16' for its Unicode text."
        ) from None
    except (EOFError, zlib.error, lzma.LZMAError, delimited.ParserError) as error:
        raise DuckbootError(f"Cannot read {name}, which may be cut short or damaged: {error}.") from None
    except OSError as error:
        raise DuckbootError(f"Cannot read {name}: {error.strerror or error}.") from None
    except duckdb.InterruptException:
        raise
    except duckdb.Error as error:
        cause = str(error).split("\n")[0].split("Error: ", 1)[-1].strip(". ")
        cause = "".join(each for each in cause[:300] if each.isprintable())
        raise DuckbootError(f"Cannot read {name}, which may be cut short or damaged: {cause}.") from None


def remote(url: str) -> Source:
    """Return a source that leaves a URL to DuckDB's reader, which looks at every row before it chooses types."""
    kind = kind_of(url.split("?")[0])
    if kind == "parquet":
        return Source(f"read_parquet({literal(url)}, union_by_name = true)", rescan=False)
    if kind in ("text", "json"):
        reader = "read_csv" if kind == "text" else "read_json"
        return Source(f"{reader}({literal(url)}, sample_size = -1, union_by_name = true)", rescan=False)
    raise DuckbootError(
        "A URL must end in .parquet, .csv or .json. For any other, give a query that reads it. "
        "A database's URL goes in --warehouse."
    )


def check_ids_keep_their_digits(path: str, column: str, connection: duckdb.DuckDBPyConnection) -> None:
    """Raise an error if a CSV file's column, which a query has DuckDB read as DOUBLE, holds ids too long for that.

    A file that a query names is read by DuckDB and not by us, so ids that differ in their last digits would merge.
    """
    text = identifier(column)
    is_rounded = rounded_by_double_sql(text, f"TRY_CAST({text} AS DOUBLE)")
    sql = f"SELECT {text} FROM read_csv({literal(path)}, all_varchar = true) WHERE {is_rounded} LIMIT 1"
    if example := connection.execute(sql).fetchone():
        raise DuckbootError(
            f"DuckDB reads the key {column!r} of {path!r} as DOUBLE, which rounds ids such as {example[0]}. "
            f"In the query, write read_csv({literal(path)}, types = {{{literal(column)}: 'VARCHAR'}})."
        )


def _read_in_place(files: list[File], options: FileOptions) -> Source:
    """Return the files as one table without copying any, from the cache if they have not changed since a past call.

    A file that changed in the last `_TIME_RESOLUTION` seconds is never cached, since it could change again with the
    same times. Raise NeedsCopy if a file must be converted first.
    """
    versions = tuple(_FILE_VERSION(os.stat(file.path)) for file in files)
    if any(time.time() - max(modified, changed) <= _TIME_RESOLUTION for modified, changed, *_ in versions):
        return _read_by_format(files, options, None)
    # Keys seldom change how a file is read, so calls with different keys share an entry until they do.
    source = _read_cached(tuple(files), options, versions, None)
    if source.suits_keys(options.keys):
        return source
    return _read_cached(tuple(files), options, versions, options.keys.intersection(dict(source.key_sensitive)))


@lru_cache(maxsize=32)
def _read_cached(files: tuple[File, ...], options: FileOptions, versions: Any, keys: frozenset[str] | None) -> Source:
    """Return the files as one table, and remember it, since checking a file means reading all of it.

    `versions` and `keys` serve only to tell the cache's entries apart. Equality of options ignores their keys.
    """
    return _read_by_format(list(files), options, None)


def _read_by_format(files: list[File], options: FileOptions, scratch: ExitStack | None) -> Source:
    """Return the files as one table, from the reader for the format that they must share. Empty files are skipped."""
    first, files = files[0], [file for file in files if os.path.getsize(file.path)]
    if not files:
        raise DuckbootError(f"There is nothing in {first.name}.")
    kinds = {file.kind(): file for file in files}
    if "other" in kinds:
        raise DuckbootError(
            f"{kinds['other'].name} is not a Parquet, CSV, JSON or Excel file. Unpack an archive first; "
            "for a database, name a table and give the database as --db or connection."
        )
    if len(kinds) > 1:
        one, other, *_ = kinds.values()
        raise DuckbootError(f"{one.name} and {other.name} differ in format. Choose one with a glob such as '*.csv'.")
    with private.cursor() as cursor:
        if "parquet" in kinds:
            return _read_parquet(files, cursor)
        if "workbook" in kinds:
            from duckboot.sources import workbook  # its XML parser would slow every command's start

            return workbook.read(files, options, scratch, cursor)
        files = [_as_utf8(file, options.encoding, scratch) for file in files]
        if "json" in kinds:
            return _read_json(files, options, scratch, cursor)
        return delimited.read([delimited.find_layout(file, options) for file in files], options, scratch, cursor)


def _as_utf8(file: File, encoding: str | None, scratch: ExitStack | None) -> File:
    """Return the file if DuckDB can decode it, and otherwise an uncompressed temporary copy in plain UTF-8."""
    is_json_with_bom = file.kind() == "json" and file.first_bytes(3) == b"\xef\xbb\xbf"  # DuckDB refuses this mark
    if not (is_json_with_bom or encoding or file.compression in ("bz2", "xz")):
        return file
    copy = temporary_copy(file, scratch, "is compressed or encoded in a way that DuckDB cannot stream")
    with (
        file.text(None if is_json_with_bom else encoding) as original,
        open(copy.path, "w", encoding="utf-8", newline="") as converted,
    ):
        shutil.copyfileobj(original, converted)
    return copy


# Parquet


def _read_parquet(files: list[File], cursor: duckdb.DuckDBPyConnection) -> Source:
    """Return Parquet files as one table, with its number of rows, which their metadata gives for free."""
    [(rows,)] = cursor.execute(f"SELECT sum(num_rows) FROM parquet_file_metadata({paths_sql(files)})").fetchall()
    sql, headers = _joined_parquet(files, cursor)
    # The hidden column numbers the rows of one file, and is out of reach inside a subquery or behind a real column.
    is_bare_reader = sql.startswith("read_parquet")
    is_numbered = len(files) == 1 and is_bare_reader and _PARQUET_ROW_NUMBER not in map(str.lower, headers[files[0]])
    source = Source(sql, position=_PARQUET_ROW_NUMBER if is_numbered else None, rows=rows)
    return folders.with_uneven_columns_checked(source, headers)


def parquet_parts(files: list[File]) -> list[Source]:
    """Return a source for each Parquet file alone, with the columns, types and errors that it has among the others.

    A cluster's workers each read one. No file may be empty.
    """
    with private.cursor() as cursor:
        together, headers = _joined_parquet(files, cursor)
        described = cursor.execute(f"DESCRIBE FROM {together}").fetchall()
        nulls = ", ".join(f"NULL AS {identifier(name)}" for name, *_ in described)
        casts = ", ".join(f"{identifier(name)}::{kind} AS {identifier(name)}" for name, kind, *_ in described)
        whole = folders.with_uneven_columns_checked(Source(together), headers)
        parts = []
        for file in files:
            reader_sql = partial(_parquet_reader_sql, [file], "hive_types_autocast = false")
            alone = folders.with_partitions(reader_sql, {file: headers[file]}, cursor)
            rows = f"SELECT *, {literal(file.path)} AS {folders.PATH_COLUMN} FROM {alone}"
            # The union with no rows adds the columns that this file lacks.
            part = f"(SELECT {casts} FROM ({rows} UNION ALL BY NAME (SELECT {nulls} LIMIT 0)))"
            parts.append(replace(whole, sql=whole.sql.replace(together, part)))
        return parts


def _joined_parquet(files: list[File], cursor: duckdb.DuckDBPyConnection) -> tuple[str, folders.Headers]:
    """Return SQL for the rows of Parquet files, joined by column name, and the names of each file's own columns."""
    fields = "list((name, num_children, duckdb_type) ORDER BY column_id)"
    schemas = f"SELECT file_name, {fields} AS fields FROM parquet_schema({paths_sql(files)}) GROUP BY 1"
    paths_by_schema = cursor.execute(f"SELECT list(file_name) FROM ({schemas}) GROUP BY fields").fetchall()
    columns: dict[str, list[str]] = {}
    for (paths,) in paths_by_schema:
        first = _parquet_reader_sql([File(paths[0], "")], "hive_partitioning = false")
        columns |= dict.fromkeys(paths, cursor.sql(f"FROM {first}").columns)
    headers = {file: columns[file.path] for file in files}
    # Without a union, the first file's types are forced on the rest, and fractions are rounded.
    reader_sql = partial(_parquet_reader_sql, files, f"union_by_name = {len(paths_by_schema) > 1}")
    return folders.with_partitions(reader_sql, headers, cursor), headers


def _parquet_reader_sql(files: list[File], *arguments: str) -> str:
    """Return a call of read_parquet on the files, with further arguments."""
    return f"read_parquet({paths_sql(files)}, {', '.join(arguments)})"


# JSON and JSON Lines


def _read_json(
    files: list[File], options: FileOptions, scratch: ExitStack | None, cursor: duckdb.DuckDBPyConnection
) -> Source:
    """Return JSON files as one table. DuckDB finds the structure, and the strings are then typed as in a CSV file."""
    name = files[0].name if len(files) == 1 else f"{files[0].name} and the files beside it"
    guessed = _guessed_json_types(files, name, cursor)
    doubles = {column.lower(): column.lower() in options.keys for column, kind in guessed.items() if kind == "DOUBLE"}
    if double_keys := options.keys.intersection(doubles):
        files = [_with_long_keys_quoted(file, double_keys, scratch) for file in files]
    types = _json_types_to_read(guessed, _first_text(files[0]), options)
    headers = _json_headers(files, types, cursor)
    sql = folders.with_partitions(partial(_json_reader_sql, files, types), headers, cursor)

    def locate(column: str, values: set[str]) -> tuple[str, str]:
        """Return the record where the column first holds one of the values, in words, and that value."""
        found = cursor.execute(
            f"FROM (SELECT row_number() OVER () AS record, trim({identifier(column)}) AS value FROM {sql}) "
            f"WHERE value IN ({', '.join(map(literal, values))}) ORDER BY record LIMIT 1"
        ).fetchone()
        return (f"in record {found[0]:,} of {name}", found[1]) if found else (f"in {name}", min(values))

    texts = [column for column, kind in types.items() if kind == "VARCHAR"]
    source = typed_source(UntypedTable(sql, texts, locate), options, cursor) if texts else Source(sql, rescan=False)
    source = replace(source, key_sensitive=(*source.key_sensitive, *doubles.items()))
    return folders.with_uneven_columns_checked(source, headers)


def _guessed_json_types(files: list[File], name: str, cursor: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """Return the type that DuckDB finds for each key from all the records. `name` is what messages call the files."""
    every_record = "sample_size = -1, maximum_sample_files = -1"
    no_maps = "map_inference_threshold = -1, field_appearance_threshold = 0"
    reader = f"read_json({paths_sql(files)}, {every_record}, {no_maps}{JSON_KEYS}, hive_partitioning = false)"
    types = {column: kind for column, kind, *_ in cursor.execute(f"DESCRIBE FROM {reader}").fetchall()}
    if list(types) == ["json"] and not types["json"].startswith("STRUCT"):
        raise DuckbootError(f"Found no records in {name}. It should hold objects: an array of them, or one a line.")
    if not JSON_KEYS:
        _check_capitals_of_keys(files, types, name, cursor)
    return types


def _check_capitals_of_keys(
    files: list[File], types: dict[str, str], name: str, cursor: duckdb.DuckDBPyConnection
) -> None:
    """Raise an error if a JSON key is spelt both as `Key` and as `key`, since DuckDB 1.5 would lose one's values.

    It lists the second spelling as `key_1`, with the type of its values, and then finds no record with that key.
    """
    for column, kind in types.items():
        key = re.sub(r"_\d+$", "", column)
        if key == column or kind in ("JSON", '"NULL"') or key.lower() not in map(str.lower, types):
            continue
        reader = _json_reader_sql(files, {column: "JSON"})
        if not cursor.execute(f"FROM {reader} WHERE #1 NOT NULL LIMIT 1").fetchall():
            raise DuckbootError(
                f"The key {key!r} is written with other capitals too in {name}, which DuckDB 1.5 cannot match. "
                "Spell it one way, or use DuckDB 2."
            )


def _with_long_keys_quoted(file: File, keys: frozenset[str], scratch: ExitStack | None) -> File:
    """Return a JSON file, or a copy with these columns' fractions in quotes if a DOUBLE would round any of them.

    DuckDB parses an unquoted fraction as a DOUBLE even when it is asked for text, which would merge long ids.
    """

    def quoted(pair: re.Match[str]) -> str:
        return f'"{pair[1]}": "{pair[2]}"' if pair[1].lower() in keys else pair[0]

    with file.text() as lines:
        pairs = (pair for line in lines if _MANY_DIGITS.search(line) for pair in _JSON_FRACTION.findall(line))
        if not any(key.lower() in keys and is_rounded_by_double(number) for key, number in pairs):
            return file
    copy = temporary_copy(file, scratch, "has keys with more digits than DuckDB reads from a JSON number")
    with file.text() as lines, open(copy.path, "w", encoding="utf-8", newline="") as converted:
        converted.writelines(_JSON_FRACTION.sub(quoted, line) for line in lines)
    return copy


def _json_types_to_read(guessed: dict[str, str], first_text: str, options: FileOptions) -> dict[str, str]:
    """Return the type to read each JSON key as: DuckDB's guess, or VARCHAR where we choose the type from the text.

    `first_text` is the start of the file, which is searched for whole numbers too long for a DOUBLE.
    """
    # DuckDB rounds a whole number past 2^64 to a DOUBLE, but keeps its digits if it is asked for text.
    huge = set(re.findall(r'"([^"]+)"\s*:\s*-?\d{19}', first_text))
    as_text = {name.lower() for name in options.as_text}
    types = {}
    for column, kind in guessed.items():
        needs_every_digit = kind == "DOUBLE" and (column in huge or column.lower() in options.keys)
        holds_strings = kind.startswith(_GUESSED_FROM_STRINGS) and "[" not in kind
        if needs_every_digit or holds_strings or column.lower() in as_text:
            types[column] = "VARCHAR"
        else:
            types[column] = _NESTED_DOUBLE.sub(lambda each: f"{each[1]} VARCHAR" if each[2] in huge else each[0], kind)
    return types


def _json_headers(files: list[File], types: dict[str, str], cursor: duckdb.DuckDBPyConnection) -> folders.Headers:
    """Return the keys that each JSON file has. Most show them all in their first records, which spares a pass.

    They show which columns only some of the files have.
    """
    headers = {file: list(types) for file in files}
    if len(files) == 1:
        return headers
    for file in files:
        first_text = _first_text(file)
        if unseen := {key: "JSON" for key in types if f'"{key}"' not in first_text}:
            [counts] = cursor.execute(f"SELECT count(COLUMNS(*)) FROM {_json_reader_sql([file], unseen)}").fetchall()
            absent = {key for key, count in zip(unseen, counts, strict=True) if not count}
            headers[file] = [key for key in types if key not in absent]
    return headers


def _json_reader_sql(files: list[File], types: dict[str, str], arguments: str = "hive_partitioning = false") -> str:
    """Return a call of read_json that gives these keys of the files' records, as these types."""
    columns = ", ".join(f"{literal(column)}: {literal(kind)}" for column, kind in types.items())
    layout = f"format = 'auto', records = true{JSON_KEYS}"
    return f"read_json({paths_sql(files)}, {layout}, {arguments}, columns = {{{columns}}})"


def _first_text(file: File) -> str:
    """Return the start of a JSON file, enough for a few records."""
    with file.text() as stream:
        return stream.read(_JSON_CHARACTERS_EXAMINED)
