"""Sketches Parquet files on a Dask cluster: DuckDB reduces each file on a worker, and the results merge in a tree.

Every task is a pure function of its arguments, so Dask reruns those that a lost worker held.
"""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.cells.clauses import cte, statement
from duckboot.cells.population import condition
from duckboot.cells.quantile_brackets import LARGE, SAMPLE
from duckboot.cells.sketches import building, macro_versions
from duckboot.cells.sketches.cluster_quantiles import ClusterPoints
from duckboot.cells.sketches.contents import readable_contents
from duckboot.cells.sketches.merging import merge_buckets
from duckboot.engine.execution import connected, opened_sources
from duckboot.engine.failures import explained
from duckboot.engine.preparation import with_groups
from duckboot.metrics.evaluation import LISTING, Macros
from duckboot.metrics.groups import as_column, grouping
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import SKETCH_OPTIONS, Spec
from duckboot.results.listing import fetched
from duckboot.sources import Source, access, connection_of, files, opened, paths, rereadable
from duckboot.sources.frames import is_instance
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal, recoverable

FAN_IN = 8  # results merged in one task
_ASSIGNMENTS = "duckboot_assignments"  # the name under which a task registers them
_SETTINGS = ("TimeZone", "Calendar", "default_collation", "integer_division", "ieee_floating_point_ops")

logger = logging.getLogger("duckboot")


@record
class TaskRequest:
    """This is what every task is sent: the request, and as much of the caller's connection as can change a sum."""

    spec: Spec
    settings: dict[str, str]
    macros: Macros


def sketch_for_request(
    client: Any, spec: Spec, source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection | None
) -> tuple[Spec, pa.Table]:
    """Sketch the source on the cluster for `ci` or `compare`, and return the request that reads it, and the sketch.

    What a sketch cannot answer is refused first, before any work is done.
    """
    if spec.population.sketched:
        raise UsageError("A cluster makes sketches from rows, and these are made already. Leave it out.")
    if spec.population.event_time or spec.population.exposed_at:
        raise UsageError("On a cluster, sketch the rows first, with their day as [[by]], and then read the sketch.")
    if spec.population.where and spec.population.assignments is not None:
        raise UsageError(
            "On a cluster, [[where]] cannot be used with [[assignments]]. Sketch first, with the filter's columns as "
            "[[by]], and read the sketch with [[where]]."
        )
    if spec.population.assignments is not None and any(grouping(spec, by).expression for by in spec.population.by):
        raise UsageError("On a cluster, [[by]] takes no expression beside [[assignments]]. Add it to them as a column.")
    spec = spec.changed(with_points=True)
    try:
        contents = readable_contents(spec.changed(sketched=True))
    except UsageError as error:
        raise UsageError(f"On a cluster, which works through sketches: {error}") from None
    for option in ("heterogeneity", "smooth"):
        if contents.lists and spec.option(option):
            raise UsageError(
                f"On a cluster, [[{option}]] cannot be used with quantiles. Leave it out, or use one machine."
            )
    if spec.population.assignments is not None:
        spec = spec.changed(assignments=rereadable(spec.population.assignments))
    request = building.sketch_request(spec.metrics, {name: spec.option(name) for name in SKETCH_OPTIONS}, True)
    table = sketch(client, request, source, reading, connection)
    if spec.population.where and not len(table):
        raise DuckbootError(f"No rows meet [[where]] {spec.population.where!r}. Loosen the filter.")
    by = tuple(map(as_column, table.column_names[: len(spec.population.by)]))
    return spec.changed(sketched=True, where=None, by=by), table


def sketch(
    client: Any, spec: Spec, source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection | None
) -> pa.Table:
    """Return the sketch of some Parquet files, made on the cluster, with the points of any quantiles beside it."""
    if not is_instance(client, "distributed", "Client"):
        raise UsageError(f"client must be a dask.distributed.Client, not {client!r:.60}.")
    with connected(connection or connection_of(spec.population.assignments)) as chosen:
        sources, assignments = _sources(source, reading, chosen), None
        with opened_sources(spec, next(iter(sources.values())), chosen, reading) as (first, listed):
            if listed is not None:
                # The tasks get the fetched table on its own. What the user gave may not be fit to send to a worker.
                assignments = chosen.sql(recoverable(f"FROM {listed.sql}")).to_arrow_table()
                spec = spec.changed(assignments=_ASSIGNMENTS)
            spec = with_groups(chosen, spec, first, listed)
        points = ClusterPoints.of(spec) if building.contents_of(spec).lists else None
        with _explaining_dead_workers():
            tasks = _Tasks.of(client, request_of(spec, chosen), sources, assignments)
            buckets, tables = client.gather(client.compute([tasks.buckets(), tasks.points(points) if points else {}]))
        logger.info("sketch: %d files on the cluster", len(sources))
        with opened(buckets, chosen, reading) as held:
            ctes = [cte("duckboot_buckets", f"FROM {held.sql}")]
            table = fetched(chosen.sql(recoverable(building.stored_format(spec, ctes))))
        if points is None:
            return table
        return _run_query(tasks.request, "the points", points.beside_sketch(), tables | {"duckboot_sketch": table})


def request_of(spec: Spec, connection: duckdb.DuckDBPyConnection) -> TaskRequest:
    """Return the request with the connection's settings and, if it calls any function that may be one, its macros."""
    expressions = [*spec.metrics, f"count({condition(spec.population.where or 'true')})"]
    listing = LISTING if macro_versions.macros_called(expressions) else "NULL"
    settings = ", ".join(f"current_setting('{name}')::VARCHAR" for name in _SETTINGS)
    [(macros, *values)] = connection.sql(f"SELECT {listing}, {settings}").fetchall()
    return TaskRequest(spec, dict(zip(_SETTINGS, values, strict=True)), Macros.of(json.loads(macros or "[]")))


@contextmanager
def _explaining_dead_workers() -> Iterator[None]:
    """Explain Dask's error for a task that has killed its worker several times, which is most often for memory."""
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker:
        raise DuckbootError("Workers kept dying on one task. Give them more memory, or use smaller files.") from None


@record
class _Tasks:
    """This builds Dask's graph of tasks. `shared`, which is the request, and `assignments` are nodes, so sent once."""

    request: TaskRequest
    shared: Any
    assignments: Any
    has_assignments: bool
    files: list[tuple[str, str, int]]  # each one's name, its SQL, and the position of its first row

    @classmethod
    def of(
        cls, client: Any, request: TaskRequest, sources: dict[str, Source], assignments: pa.Table | None
    ) -> "_Tasks":
        """Return the builder for these files. Where rows need their positions, the cluster first counts each file's."""
        from dask import delayed

        shared, listed = (delayed(value, traverse=False) for value in (request, assignments))
        firsts = [0] * len(sources)
        # Its position among all the files' rows gives a row without a unit its bucket, and any row its draw.
        if not request.spec.sampling.unit or building.contents_of(request.spec).lists:
            counting = [delayed(_count_rows)(shared, file, source.sql) for file, source in sources.items()]
            firsts = list(accumulate(client.gather(client.compute(counting))[:-1], initial=0))
        files = [(file, source.sql, first) for (file, source), first in zip(sources.items(), firsts, strict=True)]
        return cls(request, shared, listed, assignments is not None, files)

    def buckets(self) -> Any:
        """Return the task whose result is all the files' buckets, merged."""
        from dask import delayed

        tasks = [delayed(reduced)(self.shared, file, sql, self.assignments, first) for file, sql, first in self.files]
        return _in_a_tree(tasks, partial(delayed(_merge_buckets), self.shared))

    def points(self, points: ClusterPoints) -> Any:
        """Return the task whose result is the tables, by name, that `ClusterPoints.beside_sketch` reads.

        A quantile takes three passes over the files: one finds the large groups, one samples them to bracket the
        quantile, and one keeps the values inside those brackets and merges the rest.
        """
        from dask import delayed

        def gathered(sql: str, name: str, tables: list[Any]) -> Any:
            """Return the task that runs `sql` over other tasks' results, stacked as the table `name`."""
            return delayed(_run_query)(self.shared, "the files' points", sql, {name: tables})

        def for_each_file(sql: str, tables: dict[str, Any]) -> list[Any]:
            """Return a task for each file, which runs `sql` over that file's rows and these other tables."""
            listed = Source(_ASSIGNMENTS) if self.has_assignments else None
            tables = tables | ({listed.sql: self.assignments} if listed else {})
            statements = {
                file: statement([points.rows(Source(reader), listed, first)], sql) for file, reader, first in self.files
            }
            return [delayed(_run_query)(self.shared, file, query, tables) for file, query in statements.items()]

        groups = {LARGE: gathered(points.groups(), "duckboot_files", for_each_file(points.sizes(), {}))}
        samples, tables = for_each_file(points.sample(), groups), dict(groups)
        for name in points.plan.rounded:
            windows = {f"duckboot_windows{name}": gathered(points.windows(name), SAMPLE, samples)}
            parts = for_each_file(points.merged(name), groups | windows)
            added = _in_a_tree(parts, partial(gathered, points.added(), "duckboot_files"))
            tables |= windows | {f"duckboot_merged{name}": added}
        return delayed(tables)


def _in_a_tree(tasks: list[Any], merge: Callable[[list[Any]], Any]) -> Any:
    """Return one task that merges all these, a few at a time, so that no worker holds every result at once."""
    while len(tasks) > 1:
        tasks = [merge(tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
    return tasks[0]


def _run_query(
    request: TaskRequest, subject: str, sql: str, tables: Mapping[str, pa.Table | list[pa.Table]]
) -> pa.Table:
    """Run a query on a worker over these tables, and return its result. A list of tables is read as one.

    `subject` says what is being read, for an error's message.
    """
    with _database(request, subject) as connection:
        for name, table in tables.items():
            connection.register(name, pa.concat_tables(table) if isinstance(table, list) else table)
        return fetched(connection.sql(sql))


def reduced(
    request: TaskRequest, file: str, sql: str, assignments: pa.Table | None = None, first_row: int = 0
) -> pa.Table:
    """Return the buckets of one file, which `sql` reads. `first_row` is its first row's position in the source."""
    with _database(request, file) as connection:
        if assignments is not None:
            connection.register(_ASSIGNMENTS, assignments)
        listed = None if assignments is None else Source(_ASSIGNMENTS)
        ctes = building.bucket_ctes(request.spec, Source(sql), listed, first_row)
        return fetched(connection.sql(statement(ctes, "FROM duckboot_buckets")))


def _count_rows(request: TaskRequest, file: str, sql: str) -> int:
    """Return the number of a file's rows that meet `where`."""
    with _database(request, file) as connection:
        where = condition(request.spec.population.where or "true")
        return connection.sql(f"SELECT count(*) FROM {sql} WHERE {where}").fetchall()[0][0]


def _merge_buckets(request: TaskRequest, tables: list[pa.Table]) -> pa.Table:
    """Return several tables of buckets as one, with the sums of equal buckets added up."""
    with _database(request, "the files' sums") as connection:
        for number, table in enumerate(tables):
            connection.register(f"duckboot_file{number}", table)
        union = cte("duckboot_files", "\nUNION ALL\n".join(f"FROM duckboot_file{i}" for i in range(len(tables))))
        extra = ["sum(_print) AS _print", "any_value(_collation) AS _collation"]
        ctes = merge_buckets(
            building.contents_of(request.spec), "duckboot_files", building.keys_of(request.spec.population), extra
        )
        return connection.sql(statement([union, *ctes], "FROM duckboot_buckets")).to_arrow_table()


@contextmanager
def _database(request: TaskRequest, subject: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a cursor for one task, set up as the caller's connection is. Its macros and frames go with it."""
    try:
        with _worker_database(tuple(request.settings.items())).cursor() as connection:
            for name, value in request.settings.items():
                connection.execute(f"SET {name} = {literal(value)}")
            request.macros.create(connection)
            yield connection
    except duckdb.Error as error:
        raise DuckbootError(f"In {subject!r}: {explained(error)}") from None


@lru_cache(maxsize=4)
def _worker_database(settings: tuple[tuple[str, str], ...]) -> duckdb.DuckDBPyConnection:
    """Return a worker's database. Tasks share it, since it takes longer to open than a small file takes to reduce.

    Some `settings` hold for a whole database, so only tasks that agree on them share one.
    It has one thread, since Dask already runs a task on each core, and it keeps no file in memory between tasks.
    """
    return duckdb.connect(
        config={"threads": 1, "autoinstall_known_extensions": False, "enable_external_file_cache": False}
    )


def _sources(source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection) -> dict[str, Source]:
    """Return a source for each Parquet file, by its absolute path, since a worker may start in another folder.

    Each has the columns and types that one process would give it when reading all the files together.
    """
    refusal = UsageError("On a cluster, source must be Parquet files that every worker can read: a glob or a folder.")
    if not isinstance(source, str | os.PathLike):
        raise refusal
    text = os.fsdecode(source)
    if paths.is_url(text):
        return _remote_sources(text, connection)
    if not (paths.looks_like_path(text) or os.path.exists(text)):
        raise refusal
    matches = access.readable(text, connection)
    filled = [file for file in matches if os.path.getsize(file.path)]
    if any(file.kind() != "parquet" for file in filled):
        raise refusal
    for note in files.read(matches, reading, None).notes:  # this also refuses a damaged file
        logger.warning(note)
    placed = [replace(file, path=os.path.abspath(file.path)) for file in filled]
    return {file.path: part for file, part in zip(placed, files.parquet_parts(placed), strict=True)}


def _remote_sources(pattern: str, connection: duckdb.DuckDBPyConnection) -> dict[str, Source]:
    """Return a source for each file that a URL matches, with the columns of them all: NULL where it lacks one."""
    columns = connection.sql(f"DESCRIBE FROM read_parquet({literal(pattern)}, union_by_name = true)").fetchall()
    casts = ", ".join(f"CAST({identifier(name)} AS {kind}) AS {identifier(name)}" for name, kind, *_ in columns)
    blank = f"SELECT {', '.join(f'NULL AS {identifier(name)}' for name, *_ in columns)} LIMIT 0"
    urls = [url for (url,) in connection.sql(f"FROM glob({literal(pattern)}) ORDER BY file").fetchall()] or [pattern]
    readers = {url: f"FROM read_parquet({literal(url)}, hive_types_autocast = false)" for url in urls}
    return {url: Source(f"(SELECT {casts} FROM ({sql} UNION ALL BY NAME ({blank})))") for url, sql in readers.items()}
