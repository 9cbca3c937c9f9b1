"""Several files as one table: the columns that their folders' names give, and those that some files lack."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import duckdb

from duckboot.errors import listing
from duckboot.quoting import identifier, literal
from duckboot.sources.paths import File
from duckboot.sources.source import Source
from duckboot.stopping import failure

FILE = "duckboot_file"  # the column that holds each row's path
Headers = Mapping[File, Sequence[str]]
Reader = Callable[[str], str]  # from more of DuckDB's options, as text, to SQL


def joined(reader: Reader, headers: Headers, cursor: duckdb.DuckDBPyConnection) -> str:
    """The files' rows. Those of several files have the column FILE.

    DuckDB would let a folder named country=all overwrite a file's own column.
    """
    layouts = {frozenset(file.partitions) for file in headers}
    keys = {key.lower(): key for key in layouts.pop()} if len(layouts) == 1 else {}
    owned = [{name.lower() for name in names} for names in set(map(tuple, headers.values()))]
    absent = {key for key in keys if any(key not in names for names in owned)}
    own = set(keys) & set.union(*owned)
    named = f", filename = '{FILE}'"
    if not (own and absent):
        return reader(f"hive_partitioning = {bool(absent)}" + named * (len(headers) > 1))
    items = ["*" if len(headers) > 1 else f"* EXCLUDE ({FILE})"]
    shared = []
    for name, kind, *_ in cursor.execute(f"DESCRIBE FROM {reader('hive_partitioning = true')}").fetchall():
        if name.lower() not in absent:
            continue
        folder = f"split_part(split_part('/' || {FILE}, {literal(f'/{keys[name.lower()]}=')}, 2), '/', 1)"
        value = f"TRY_CAST(nullif(url_decode({folder}), '__HIVE_DEFAULT_PARTITION__') AS {kind})"
        if name.lower() in own:
            shared.append(f"coalesce({identifier(name)}::VARCHAR, {value}::VARCHAR) AS {identifier(name)}")
        else:
            items.append(f"{value} AS {identifier(name)}")
    items[0] += f" REPLACE ({', '.join(shared)})" if shared else ""
    return f"(SELECT {', '.join(items)} FROM {reader('hive_partitioning = false' + named)})"


def reconciled(source: Source, headers: Headers) -> Source:
    """A column that a file lacks is NULL there, unless it seems to have been renamed. Then reading it is an error."""
    if len(headers) == 1:
        return source
    layouts: dict[frozenset[str], list[File]] = {}
    for file, names in headers.items():
        layouts.setdefault(frozenset(map(str.lower, [*names, *file.partitions])), []).append(file)
    spelt = {name.lower(): name for names in reversed(list(headers.values())) for name in names}
    uneven = [name for name in spelt if any(name not in layout for layout in layouts)]
    guards = []
    for name in uneven:
        beside = frozenset().union(*(layout for layout in layouts if name in layout))
        cases = []
        for layout, files in layouts.items():
            if others := [spelt[other] for other in uneven if other in layout - beside]:
                problem = (
                    f"{files[0].name} has no column {spelt[name]!r}, and has {listing(others)} in its place. Give the "
                    "column one name in all files, or read them with a query that has union_by_name = true."
                )
                paths = ", ".join(literal(file.path) for file in files)
                cases.append(f"WHEN {FILE} IN ({paths}) THEN {failure(problem)}")
        if cases:
            column = identifier(spelt[name])
            guards.append(f"CASE {' '.join(cases)} ELSE {column} END AS {column}")
    guarded = f" REPLACE ({', '.join(guards)})" if guards else ""
    note = f"Some files lack {listing(map(spelt.__getitem__, uneven))}; their rows count as missing there."
    notes = (*source.notes, note) if uneven else source.notes
    return replace(source, sql=f"(SELECT * EXCLUDE ({FILE}){guarded} FROM {source.sql})", notes=notes)
