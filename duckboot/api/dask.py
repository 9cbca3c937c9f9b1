"""Sketches Parquet files on a Dask cluster: DuckDB reduces each file on a worker, and the results merge in a tree.

Every task is a pure function of its arguments, so Dask reruns those that a lost worker held.
"""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.cells.clauses import cte, statement
from duckboot.cells.population import condition
from duckboot.cells.sketches import building, definitions
from duckboot.cells.sketches.buckets import merged
from duckboot.cells.sketches.points import ClusterPoints
from duckboot.cells.sketches.refusals import checked
from duckboot.cells.windows import LARGE, SAMPLE
from duckboot.engine.execution import connected
from duckboot.engine.failures import explained
from duckboot.engine.grouping import with_groups
from duckboot.metrics.groups import as_column, grouping
from duckboot.metrics.macros import LISTING, Macros
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.reading import FileOptions
from duckboot.request.spec import Spec
from duckboot.results.listing import fetched
from duckboot.sources import Source, access, connection_of, files, kept, opened, paths
from duckboot.sources.frames import is_instance
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import recoverable

FAN_IN = 8  # results merged in one task
_SETTINGS = ("TimeZone", "Calendar", "default_collation", "integer_division", "ieee_floating_point_ops")

logger = logging.getLogger("duckboot")


@dataclass(frozen=True)
class Request:
    """What every task needs, with as much of the caller's connection as can change a sum."""

    spec: Spec
    settings: dict[str, str]
    macros: Macros


def sketch_for_request(
    client: Any, spec: Spec, source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection | None
) -> tuple[Spec, pa.Table]:
    """The request and the source with which `ci` or `compare` gets its answer from a cluster's sketch."""
    if spec.population.sketched:
        raise UsageError("A cluster makes sketches from rows, and these are made already. Leave it out.")
    if spec.population.event_time or spec.population.exposed_at:
        raise UsageError("On a cluster, sketch the rows first, with their day as [[by]], and then read the sketch.")
    if spec.population.where and spec.population.assignments is not None:
        raise UsageError(
            "On a cluster, [[where]] cannot be used with [[assignments]]. Sketch first, with the filter's columns as "
            "[[by]], and read the sketch with [[where]]."
        )
    if spec.population.assignments is not None and any(grouping(spec, each).expression for each in spec.population.by):
        raise UsageError("On a cluster, [[by]] takes no expression beside [[assignments]]. Add it to them as a column.")
    spec = spec.changed(with_points=True)
    try:
        contents = checked(spec.changed(sketched=True))
    except UsageError as error:
        raise UsageError(f"On a cluster, which works through sketches: {error}") from None
    for option in ("heterogeneity", "smooth"):
        if contents.lists and spec.option(option):
            raise UsageError(
                f"On a cluster, [[{option}]] cannot be used with quantiles. Leave it out, or use one machine."
            )
    if spec.population.assignments is not None:
        spec = spec.changed(assignments=kept(spec.population.assignments))
    request = building.requested(spec.metrics, {name: spec.option(name) for name in building.OPTIONS}, True)
    table = sketch(client, request, source, reading, connection)
    if spec.population.where and not len(table):
        raise DuckbootError(f"No rows meet [[where]] {spec.population.where!r}. Loosen the filter.")
    by = tuple(map(as_column, table.column_names[: len(spec.population.by)]))
    return spec.changed(sketched=True, where=None, by=by), table


def sketch(
    client: Any, spec: Spec, source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection | None
) -> pa.Table:
    if not is_instance(client, "distributed", "Client"):
        raise UsageError(f"client must be a dask.distributed.Client, not {client!r:.60}.")
    with connected(connection or connection_of(spec.population.assignments)) as chosen:
        sources, assignments = _sources(source, reading, chosen), None
        first = next(iter(sources.values()))
        if spec.population.assignments is not None:
            with opened(spec.population.assignments, chosen, reading) as listed:
                assignments = chosen.sql(recoverable(f"FROM {listed.sql}")).to_arrow_table()
                spec = with_groups(chosen, spec.changed(assignments=True), first, listed)
        else:
            spec = with_groups(chosen, spec, first)
        points = ClusterPoints.of(spec) if building.contents_of(spec).lists else None
        with _surviving():
            tasks = _Tasks.of(client, request_of(spec, chosen), sources, assignments)
            buckets, tables = client.gather(client.compute([tasks.buckets(), tasks.points(points) if points else {}]))
        logger.info("sketch: %d files on the cluster", len(sources))
        with opened(buckets, chosen, reading) as held:
            ctes = [cte("duckboot_buckets", f"FROM {held.sql}")]
            table = fetched(chosen.sql(recoverable(building.stored(spec, ctes))))
        if points is None:
            return table
        return queried(tasks.request, "the points", points.beside_sketch(), tables | {"duckboot_sketch": table})


def request_of(spec: Spec, connection: duckdb.DuckDBPyConnection) -> Request:
    listing = (
        LISTING
        if definitions.called([*spec.metrics, f"count({condition(spec.population.where or 'true')})"])
        else "NULL"
    )
    settings = ", ".join(f"current_setting('{name}')::VARCHAR" for name in _SETTINGS)
    [(macros, *values)] = connection.sql(f"SELECT {listing}, {settings}").fetchall()
    return Request(spec, dict(zip(_SETTINGS, values, strict=True)), Macros.of(json.loads(macros or "[]")))


@contextmanager
def _surviving() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker:
        raise DuckbootError("Workers kept dying on one task. Give them more memory, or use smaller files.") from None


@dataclass(frozen=True)
class _Tasks:
    """Builds the graph. `shared` and `assignments` are nodes of it, so that each is sent once."""

    request: Request
    shared: Any
    assignments: Any
    has_assignments: bool
    files: list[tuple[str, str, int]]  # each one's name, its SQL, and the position of its first row

    @classmethod
    def of(cls, client: Any, request: Request, sources: dict[str, Source], assignments: pa.Table | None) -> "_Tasks":
        from dask import delayed

        shared, listed = (delayed(each, traverse=False) for each in (request, assignments))
        firsts = [0] * len(sources)
        # Its position among all the files' rows gives a row without a unit its bucket, and any row its draw.
        if not request.spec.sampling.unit or building.contents_of(request.spec).lists:
            counting = [delayed(_counted)(shared, file, source.sql) for file, source in sources.items()]
            firsts = list(accumulate(client.gather(client.compute(counting))[:-1], initial=0))
        files = [(file, source.sql, first) for (file, source), first in zip(sources.items(), firsts, strict=True)]
        return cls(request, shared, listed, assignments is not None, files)

    def buckets(self) -> Any:
        from dask import delayed

        tasks = [delayed(reduced)(self.shared, file, sql, self.assignments, first) for file, sql, first in self.files]
        return _in_a_tree(tasks, partial(delayed(_merged), self.shared))

    def points(self, points: ClusterPoints) -> Any:
        """The tables that `ClusterPoints.beside_sketch` reads."""
        from dask import delayed

        def gathered(sql: str, name: str, tables: list[Any]) -> Any:
            return delayed(queried)(self.shared, "the files' points", sql, {name: tables})

        def of_files(sql: str, tables: dict[str, Any]) -> list[Any]:
            listed = Source("duckboot_assignments") if self.has_assignments else None
            tables = tables | ({listed.sql: self.assignments} if listed else {})
            statements = {
                file: statement([points.rows(Source(reader), listed, first)], sql) for file, reader, first in self.files
            }
            return [delayed(queried)(self.shared, file, each, tables) for file, each in statements.items()]

        groups = {LARGE: gathered(points.groups(), "duckboot_files", of_files(points.sizes(), {}))}
        samples, tables = of_files(points.sample(), groups), dict(groups)
        for name in points.plan.rounded:
            windows = {f"duckboot_windows{name}": gathered(points.windows(name), SAMPLE, samples)}
            parts = of_files(points.merged(name), groups | windows)
            added = _in_a_tree(parts, partial(gathered, points.added(), "duckboot_files"))
            tables |= windows | {f"duckboot_merged{name}": added}
        return delayed(tables)


def _in_a_tree(tasks: list[Any], merge: Callable[[list[Any]], Any]) -> Any:
    while len(tasks) > 1:
        tasks = [merge(tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
    return tasks[0]


def queried(request: Request, reading: str, sql: str, tables: Mapping[str, pa.Table | list[pa.Table]]) -> pa.Table:
    """A query's result. A list of tables is read as one."""
    with _database(request, reading) as connection:
        for name, table in tables.items():
            connection.register(name, pa.concat_tables(table) if isinstance(table, list) else table)
        return fetched(connection.sql(sql))


def reduced(request: Request, file: str, sql: str, assignments: pa.Table | None = None, first_row: int = 0) -> pa.Table:
    """The buckets of one file, which `sql` reads."""
    with _database(request, file) as connection:
        if assignments is not None:
            connection.register("duckboot_assignments", assignments)
        listed = None if assignments is None else Source("duckboot_assignments")
        ctes = building.bucketed(request.spec, Source(sql), listed, first_row)
        return fetched(connection.sql(statement(ctes, "FROM duckboot_buckets")))


def _counted(request: Request, file: str, sql: str) -> int:
    with _database(request, file) as connection:
        where = condition(request.spec.population.where or "true")
        return connection.sql(f"SELECT count(*) FROM {sql} WHERE {where}").fetchall()[0][0]


def _merged(request: Request, tables: list[pa.Table]) -> pa.Table:
    with _database(request, "the files' sums") as connection:
        for number, table in enumerate(tables):
            connection.register(f"duckboot_file{number}", table)
        union = cte("duckboot_files", "\nUNION ALL\n".join(f"FROM duckboot_file{i}" for i in range(len(tables))))
        extra = ["sum(_print) AS _print", "any_value(_collation) AS _collation"]
        ctes = merged(building.contents_of(request.spec), "duckboot_files", building.keys_of(request.spec), extra)
        return connection.sql(statement([union, *ctes], "FROM duckboot_buckets")).to_arrow_table()


@contextmanager
def _database(request: Request, reading: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """A cursor for one task. Its macros and frames are temporary, and go with it."""
    try:
        with _shared(tuple(request.settings.items())).cursor() as connection:
            for name, value in request.settings.items():
                connection.execute(f"SET {name} = {literal(value)}")
            request.macros.create(connection)
            yield connection
    except duckdb.Error as error:
        raise DuckbootError(f"In {reading!r}: {explained(error)}") from None


@lru_cache(maxsize=4)
def _shared(settings: tuple[tuple[str, str], ...]) -> duckdb.DuckDBPyConnection:
    """A worker's database, which takes longer to open than a small file takes to reduce.

    Some `settings` hold for a whole database, so only tasks that agree on them share one.
    It has one thread, since Dask already runs a task on each core, and it keeps no file in memory between tasks.
    """
    return duckdb.connect(
        config={"threads": 1, "autoinstall_known_extensions": False, "enable_external_file_cache": False}
    )


def _sources(source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection) -> dict[str, Source]:
    """Each file, by a name that does not depend on a worker's folder, as one process would read it among the rest."""
    refusal = UsageError("On a cluster, source must be Parquet files that every worker can read: a glob or a folder.")
    if not isinstance(source, str | os.PathLike):
        raise refusal
    text = os.fsdecode(source)
    if paths.is_url(text):
        return _remote(text, connection)
    if not (paths.looks_like_path(text) or os.path.exists(text)):
        raise refusal
    found = access.readable(text, connection)
    filled = [file for file in found if os.path.getsize(file.path)]
    if any(file.kind() != "parquet" for file in filled):
        raise refusal
    for note in files.read(found, reading, None).notes:  # this also refuses a damaged file
        logger.warning(note)
    placed = [replace(file, path=os.path.abspath(file.path)) for file in filled]
    return {file.path: part for file, part in zip(placed, files.parquet_parts(placed), strict=True)}


def _remote(pattern: str, connection: duckdb.DuckDBPyConnection) -> dict[str, Source]:
    columns = connection.sql(f"DESCRIBE FROM read_parquet({literal(pattern)}, union_by_name = true)").fetchall()
    casts = ", ".join(f"CAST({identifier(name)} AS {kind}) AS {identifier(name)}" for name, kind, *_ in columns)
    blank = f"SELECT {', '.join(f'NULL AS {identifier(name)}' for name, *_ in columns)} LIMIT 0"
    urls = [url for (url,) in connection.sql(f"FROM glob({literal(pattern)}) ORDER BY file").fetchall()] or [pattern]
    readers = {url: f"FROM read_parquet({literal(url)}, hive_types_autocast = false)" for url in urls}
    return {url: Source(f"(SELECT {casts} FROM ({sql} UNION ALL BY NAME ({blank})))") for url, sql in readers.items()}
