"""Sketches Parquet files on a Dask cluster: DuckDB reduces each file on a worker, and the results merge in a tree.

Every task is a pure function of its arguments, so Dask reruns those that a lost worker held.
"""

import glob
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.compiler.clauses import cte, statement
from duckboot.compiler.rows import condition
from duckboot.errors import DuckbootError, UsageError
from duckboot.execution import connected
from duckboot.quoting import literal
from duckboot.reading import Reading
from duckboot.sketches import building
from duckboot.sketches.buckets import merged
from duckboot.sketches.refusals import checked
from duckboot.sources import Source, connection_of, kept, opened, paths
from duckboot.sources.frames import is_instance
from duckboot.spec import Spec
from duckboot.udfs import explained

FAN_IN = 8  # results merged in one task

logger = logging.getLogger("duckboot")


def for_reading(
    client: Any, spec: Spec, source: Any, reading: Reading, connection: duckdb.DuckDBPyConnection | None
) -> tuple[Spec, pa.Table]:
    """The request and the source with which `ci` or `compare` gets its answer from a cluster's sketch."""
    if spec.sketched:
        raise UsageError("A cluster makes sketches from rows, and these are made already. Leave it out.")
    if spec.where and spec.assignments is not None:
        raise UsageError(
            "On a cluster, where cannot be used with assignments. Sketch first, with the filter's columns as by, and "
            "read the sketch with where."
        )
    try:
        checked(replace(spec, sketched=True))
    except UsageError as error:
        raise UsageError(f"On a cluster, which works through sketches: {error}") from None
    if spec.assignments is not None:
        spec = replace(spec, assignments=kept(spec.assignments))
    request = building.requested(spec.metrics, {name: getattr(spec, name) for name in building.OPTIONS})
    table = sketch(client, request, source, reading, connection)
    if spec.where and not len(table):
        raise DuckbootError(f"No rows meet where {spec.where!r}. Loosen the filter.")
    return replace(spec, sketched=True, where=None), table


def sketch(
    client: Any, spec: Spec, source: Any, reading: Reading, connection: duckdb.DuckDBPyConnection | None
) -> pa.Table:
    if not is_instance(client, "distributed", "Client"):
        raise UsageError(f"client must be a dask.distributed.Client, not {client!r:.60}.")
    from dask import delayed
    from distributed import KilledWorker

    files, assignments = _files(source), None
    if spec.assignments is not None:
        with (
            connected(connection or connection_of(spec.assignments)) as chosen,
            opened(spec.assignments, chosen, reading) as listed,
        ):
            assignments = delayed(chosen.sql(f"FROM {listed.sql}").to_arrow_table(), traverse=False)
        spec = replace(spec, assignments=True)
    request = delayed(spec, traverse=False)
    try:
        firsts = [0] * len(files)
        if not spec.unit:  # a row's bucket follows from its position among all the files' rows
            counts = client.gather(client.compute([delayed(_counted)(request, file) for file in files]))
            firsts = list(accumulate(counts[:-1], initial=0))
        tasks = [delayed(reduced)(request, file, assignments, first) for file, first in zip(files, firsts, strict=True)]
        while len(tasks) > 1:
            tasks = [delayed(_merged)(request, tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        buckets = client.compute(tasks[0]).result()
    except KilledWorker:
        raise DuckbootError("Workers kept dying on one task. Give them more memory, or use smaller files.") from None
    logger.info("sketch: %d files on the cluster", len(files))
    with connected(None) as cursor:
        cursor.register("duckboot_buckets", buckets)
        return cursor.sql(building.stored(spec, [])).to_arrow_table()


def reduced(spec: Spec, file: str, assignments: pa.Table | None = None, first_row: int = 0) -> pa.Table:
    """One file's buckets."""
    with _database(file) as connection:
        if assignments is not None:
            connection.register("duckboot_assignments", assignments)
        listed = None if assignments is None else Source("duckboot_assignments")
        ctes = building.bucketed(spec, _source(file), listed, first_row)
        return connection.sql(statement(ctes, "FROM duckboot_buckets")).to_arrow_table()


def _counted(spec: Spec, file: str) -> int:
    with _database(file) as connection:
        where = condition(spec.where) if spec.where else "true"
        return connection.sql(f"SELECT count(*) FROM {_source(file).sql} WHERE {where}").fetchall()[0][0]


def _merged(spec: Spec, tables: list[pa.Table]) -> pa.Table:
    with _database("the files' sums") as connection:
        for number, table in enumerate(tables):
            connection.register(f"duckboot_file{number}", table)
        union = cte("duckboot_files", "\nUNION ALL\n".join(f"FROM duckboot_file{i}" for i in range(len(tables))))
        ctes = merged(
            building.contents_of(spec),
            "duckboot_files",
            building.keys_of(spec),
            ["sum(_print) AS _print", "any_value(_collation) AS _collation"],
        )
        return connection.sql(statement([union, *ctes], "FROM duckboot_buckets")).to_arrow_table()


def _source(file: str) -> Source:
    return Source(f"read_parquet({literal(file if paths.is_url(file) else glob.escape(file))})")


@contextmanager
def _database(reading: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """One thread, since Dask already runs a task on each core."""
    try:
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
            yield connection
    except duckdb.Error as error:
        raise DuckbootError(f"In {reading!r}: {explained(error)}") from None


def _files(source: Any) -> list[str]:
    """Each file by a name that does not depend on a worker's folder."""
    refusal = UsageError("On a cluster, source must be Parquet files that every worker can read: a glob or a folder.")
    if not isinstance(source, str | os.PathLike):
        raise refusal
    text = os.fsdecode(source)
    if paths.is_url(text):
        with connected(None) as cursor:
            return [file for (file,) in cursor.execute("FROM glob(?) ORDER BY file", [text]).fetchall()] or [text]
    if not (paths.looks_like_path(text) or os.path.exists(text)):
        raise refusal
    files = paths.matching(text)
    if any(file.kind() != "parquet" for file in files):
        raise refusal
    return [os.path.abspath(file.path) for file in files]
