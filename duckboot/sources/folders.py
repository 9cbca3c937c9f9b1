"""Makes one table of several files: adds the columns that their folders name, and checks those that some lack."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import duckdb

from duckboot.notes import Note
from duckboot.request.errors import quote_names
from duckboot.sources.column_types import is_rounded_by_double
from duckboot.sources.names import Source
from duckboot.sources.paths import SEPARATORS, File
from duckboot.support.sql_text import failure, identifier, literal

PATH_COLUMN = "duckboot_file"  # holds the path of each row's file
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]\d+)?")
Headers = Mapping[File, Sequence[str]]  # the names of each file's own columns


def with_partitions(
    reader_sql: Callable[[str], str], headers: Headers, cursor: duckdb.DuckDBPyConnection, types: str = ""
) -> str:
    """Return SQL for the files' rows, with a column for each folder named key=value. Several files get PATH_COLUMN too.

    `reader_sql` turns further arguments into a call of a DuckDB reader, and `types` is from `partition_types`.
    A file's own column wins over its folder, where DuckDB would let a folder named country=all overwrite it.
    """
    key_sets = {frozenset(file.partitions) for file in headers}
    keys = {key.lower(): key for key in key_sets.pop()} if len(key_sets) == 1 else {}
    file_columns = [{name.lower() for name in names} for names in set(map(tuple, headers.values()))]
    in_some_file = keys.keys() & set.union(*file_columns)
    absent_from_some_file = keys.keys() - set.intersection(*file_columns)
    hive_on, hive_off = f"hive_partitioning = true{types}", "hive_partitioning = false"
    with_path = f", filename = '{PATH_COLUMN}'"
    if not (in_some_file and absent_from_some_file):
        arguments = hive_on if absent_from_some_file else hive_off
        return reader_sql(arguments + with_path if len(headers) > 1 else arguments)

    # DuckDB adds all the folders' columns or none, so here the wanted ones are cut out of the path.
    added, filled_in = [], []
    for name, kind, *_ in cursor.execute(f"DESCRIBE FROM {reader_sql(hive_on)}").fetchall():
        if name.lower() in absent_from_some_file:
            column, value = identifier(name), _partition_value_sql(keys[name.lower()], kind)
            if name.lower() in in_some_file:
                filled_in.append(f"coalesce({column}::VARCHAR, {value}::VARCHAR) AS {column}")
            else:
                added.append(f"{value} AS {column}")
    star = "*" if len(headers) > 1 else f"* EXCLUDE ({PATH_COLUMN})"
    if filled_in:
        star += f" REPLACE ({', '.join(filled_in)})"
    return f"(SELECT {', '.join([star, *added])} FROM {reader_sql(hive_off + with_path)})"


def _partition_value_sql(key: str, kind: str) -> str:
    """Return SQL for the value, of this type, in the folder named key=value on the path of each row's file."""
    separators = re.escape(SEPARATORS)
    pattern = f"(?:^|[{separators}]){re.escape(key)}=([^{separators}]*)"
    text = f"url_decode(regexp_extract({PATH_COLUMN}, {literal(pattern)}, 1))"
    return f"TRY_CAST(nullif({text}, '__HIVE_DEFAULT_PARTITION__') AS {kind})"


def partition_types(files: list[File]) -> str:
    """Return a reader's argument that types the folders' values as fractions or booleans where they are, or ''.

    DuckDB would leave both as text. Versions such as 1.10, and ids too long for a DOUBLE, do stay text.
    """
    types = []
    for key in files[0].partitions:
        values = {file.partitions.get(key, "") for file in files}
        are_fractions = any("." in each for each in values) and all(map(_NUMBER.fullmatch, values))
        are_versions = len(set(map(len, values))) > 1 and any(re.search(r"\.\d+0$", each) for each in values)
        if are_fractions and not are_versions and not any(map(is_rounded_by_double, values)):
            types.append(f"{literal(key)}: 'DOUBLE'")
        elif {each.lower() for each in values} <= {"true", "false"}:
            types.append(f"{literal(key)}: 'BOOLEAN'")
    return f", hive_types = {{{', '.join(types)}}}" if types else ""


def with_uneven_columns_checked(source: Source, headers: Headers) -> Source:
    """Return the files' source without PATH_COLUMN, and with a note on the columns that some files lack.

    Such a column is NULL in those files, unless it seems to have been renamed. Then reading it there is an error.
    """
    if len(headers) == 1:
        return source
    files_by_columns: dict[frozenset[str], list[File]] = {}
    for file, names in headers.items():
        files_by_columns.setdefault(frozenset(map(str.lower, [*names, *file.partitions])), []).append(file)
    spellings = {name.lower(): name for names in reversed(list(headers.values())) for name in names}
    uneven = [name for name in spellings if any(name not in columns for columns in files_by_columns)]
    guards = []
    for name in uneven:
        seen_beside_it = frozenset().union(*(columns for columns in files_by_columns if name in columns))
        cases = []
        for columns, files in files_by_columns.items():
            # A column that never stands in one file with this one may be its new name.
            if new_names := [spellings[other] for other in uneven if other in columns - seen_beside_it]:
                problem = (
                    f"{files[0].name} has no column {spellings[name]!r}, "
                    f"and has {quote_names(new_names)} in its place. "
                    "Give the column one name in all files, or read them with a query that has union_by_name = true."
                )
                paths = ", ".join(literal(file.path) for file in files)
                cases.append(f"WHEN {PATH_COLUMN} IN ({paths}) THEN {failure(problem)}")
        if cases:
            column = identifier(spellings[name])
            guards.append(f"CASE {' '.join(cases)} ELSE {column} END AS {column}")
    guarded = f" REPLACE ({', '.join(guards)})" if guards else ""
    notes = source.notes
    if uneven:
        notes += (Note("columns_in_some_files", columns=[spellings[name] for name in uneven]),)
    return replace(source, sql=f"(SELECT * EXCLUDE ({PATH_COLUMN}){guarded} FROM {source.sql})", notes=notes)
