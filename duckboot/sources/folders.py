"""Several files as one table: the columns that their folders' names give, and those that some files lack."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import duckdb

from duckboot.request.errors import listing
from duckboot.sources.paths import File
from duckboot.sources.source import Source
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import failure

FILE = "duckboot_file"  # the column that holds each row's path
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]\d+)?")
Headers = Mapping[File, Sequence[str]]
Reader = Callable[[str], str]  # from more of DuckDB's options, as text, to SQL


def joined(reader: Reader, headers: Headers, cursor: duckdb.DuckDBPyConnection, types: str = "") -> str:
    """The files' rows. Those of several files have the column FILE.

    DuckDB would let a folder named country=all overwrite a file's own column.
    """
    layouts = {frozenset(file.partitions) for file in headers}
    keys = {key.lower(): key for key in layouts.pop()} if len(layouts) == 1 else {}
    owned = [{name.lower() for name in names} for names in set(map(tuple, headers.values()))]
    own, absent = keys.keys() & set.union(*owned), keys.keys() - set.intersection(*owned)
    named, on, off = f", filename = '{FILE}'", f"hive_partitioning = true{types}", "hive_partitioning = false"
    if not (own and absent):
        return reader((on if absent else off) + named * (len(headers) > 1))
    added, shared = "", []
    for name, kind, *_ in cursor.execute(f"DESCRIBE FROM {reader(on)}").fetchall():
        if name.lower() in absent:
            folder = f"split_part(split_part('/' || {FILE}, {literal(f'/{keys[name.lower()]}=')}, 2), '/', 1)"
            value = f"TRY_CAST(nullif(url_decode({folder}), '__HIVE_DEFAULT_PARTITION__') AS {kind})"
            if name.lower() in own:
                shared.append(f"coalesce({identifier(name)}::VARCHAR, {value}::VARCHAR) AS {identifier(name)}")
            else:
                added += f", {value} AS {identifier(name)}"
    star = "*" + f" EXCLUDE ({FILE})" * (len(headers) == 1) + f" REPLACE ({', '.join(shared)})" * bool(shared)
    return f"(SELECT {star}{added} FROM {reader(off + named)})"


def types(files: list[File]) -> str:
    """An option for the folders that hold fractions or booleans, which DuckDB leaves as text. 1.10 is a version."""
    found = []
    for key in files[0].partitions:
        values = {file.partitions.get(key, "") for file in files}
        fractions = any("." in each for each in values) and all(map(_DECIMAL.fullmatch, values))
        if fractions and (len(set(map(len, values))) == 1 or not any(re.search(r"\.\d+0$", each) for each in values)):
            found.append(f"{literal(key)}: 'DOUBLE'")
        elif {each.lower() for each in values} <= {"true", "false"}:
            found.append(f"{literal(key)}: 'BOOLEAN'")
    return f", hive_types = {{{', '.join(found)}}}" if found else ""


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
