"""Parquet files, as one table or a file at a time."""

from dataclasses import replace

import duckdb

from duckboot import private
from duckboot.quoting import identifier, literal
from duckboot.sources import folders
from duckboot.sources.paths import File, listed
from duckboot.sources.source import Source

_NUMBER = "file_row_number"


def read(files: list[File], cursor: duckdb.DuckDBPyConnection) -> Source:
    [(rows,)] = cursor.execute(f"SELECT sum(num_rows) FROM parquet_file_metadata({listed(files)})").fetchall()
    sql, headers = _joined(files, cursor)
    numbered = len(files) == 1 and sql.startswith("read") and _NUMBER not in map(str.lower, headers[files[0]])
    return folders.reconciled(Source(sql, position=_NUMBER if numbered else None, rows=rows), headers)


def parts(files: list[File]) -> list[Source]:
    """Each file alone, with the columns, types and errors that it has among the others. None may be empty."""
    with private.cursor() as cursor:
        together, headers = _joined(files, cursor)
        whole = folders.reconciled(Source(together), headers)
        types = {identifier(name): kind for name, kind, *_ in cursor.execute(f"DESCRIBE FROM {together}").fetchall()}
        casts = ", ".join(f"CAST({name} AS {kind}) AS {name}" for name, kind in types.items())
        blanks = ", ".join(f"NULL AS {name}" for name in types)
        sources = []
        for file in files:
            own = folders.joined(_reader([file], "hive_types_autocast = false"), {file: headers[file]}, cursor)
            rows = f"SELECT *, {literal(file.path)} AS {folders.FILE} FROM {own}"
            part = f"(SELECT {casts} FROM ({rows} UNION ALL BY NAME (SELECT {blanks} LIMIT 0)))"
            sources.append(replace(whole, sql=whole.sql.replace(together, part)))
        return sources


def _joined(files: list[File], cursor: duckdb.DuckDBPyConnection) -> tuple[str, folders.Headers]:
    fields = "list((name, coalesce(num_children, 0), duckdb_type) ORDER BY column_id)"
    found = cursor.execute(f"SELECT file_name, {fields} FROM parquet_schema({listed(files)}) GROUP BY 1")
    schemas = dict(found.fetchall())
    headers = {file: _top_level(schemas[file.path]) for file in files}
    # Without a union, the first file's types are forced on the rest, and fractions are rounded.
    differ = len(set(map(tuple, schemas.values()))) > 1
    return folders.joined(_reader(files, f"union_by_name = {differ}"), headers, cursor), headers


def _reader(files: list[File], option: str) -> folders.Reader:
    return lambda options: f"read_parquet({listed(files)}, {option}, {options})"


def _top_level(fields: list[tuple[str, int, str]]) -> list[str]:
    """Parquet lists the root, then each field followed by those within it."""
    names: list[str] = []
    within = 0
    for name, children, _ in fields[1:]:
        names += [] if within else [name]
        within += children - bool(within)
    return names
