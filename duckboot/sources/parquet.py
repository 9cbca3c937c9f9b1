"""Parquet files, as one table or a file at a time."""

from dataclasses import replace
from functools import partial

import duckdb

from duckboot.sources import folders
from duckboot.sources.paths import File, listed
from duckboot.sources.source import Source
from duckboot.support import private
from duckboot.support.quoting import identifier, literal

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
        described = cursor.execute(f"DESCRIBE FROM {together}").fetchall()
        blanks = ", ".join(f"NULL AS {identifier(name)}" for name, *_ in described)
        casts = ", ".join(f"{identifier(name)}::{kind} AS {identifier(name)}" for name, kind, *_ in described)
        sources = []
        for file in files:
            own = folders.joined(partial(_reader, [file], "hive_types_autocast = false"), {file: headers[file]}, cursor)
            rows = f"SELECT *, {literal(file.path)} AS {folders.FILE} FROM {own}"
            part = f"(SELECT {casts} FROM ({rows} UNION ALL BY NAME (SELECT {blanks} LIMIT 0)))"
            sources.append(replace(whole, sql=whole.sql.replace(together, part)))
        return sources


def _joined(files: list[File], cursor: duckdb.DuckDBPyConnection) -> tuple[str, folders.Headers]:
    fields = "list((name, num_children, duckdb_type) ORDER BY column_id)"
    schemas = f"SELECT file_name, {fields} AS fields FROM parquet_schema({listed(files)}) GROUP BY 1"
    alike = cursor.execute(f"SELECT list(file_name) FROM ({schemas}) GROUP BY fields").fetchall()
    names: dict[str, list[str]] = {}
    for (paths,) in alike:
        one = _reader([File(paths[0], "")], "hive_partitioning = false")
        names |= dict.fromkeys(paths, cursor.sql(f"FROM {one}").columns)
    headers = {file: names[file.path] for file in files}
    # Without a union, the first file's types are forced on the rest, and fractions are rounded.
    return folders.joined(partial(_reader, files, f"union_by_name = {len(alike) > 1}"), headers, cursor), headers


def _reader(files: list[File], *options: str) -> str:
    return f"read_parquet({listed(files)}, {', '.join(options)})"
