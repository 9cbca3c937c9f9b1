"""Runs a request from Python, with progress, a prompt stop on Ctrl-C, and errors that name their cause."""

import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import duckdb

from duckboot.engine.cell_source import CellSource
from duckboot.engine.failures import explained, within_memory
from duckboot.engine.matching import matched_events
from duckboot.engine.preparation import prepare_to_run
from duckboot.engine.queries.keys import check_keys_of_source
from duckboot.engine.readout import CheckedRun, check_run
from duckboot.engine.runs import Keep, Meter, Scheduler, analyse_source, single_threaded_blas
from duckboot.engine.statement import Statement
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import Spec
from duckboot.sources import Source, files_of, opened
from duckboot.support import private
from duckboot.support.messages import in_this_interface
from duckboot.support.sql_text import can_fail, literal, recoverable
from duckboot.support.versions import lenient

Progress = Callable[[float | None], None]  # told the share of the work that is done, or None while that is not known
T = TypeVar("T")

_QUIET_SECONDS = 1  # before progress is shown
_REFRESH_SECONDS = 0.1
_STOPPING_SECONDS = 0.01  # between interrupts, since one that comes between two statements is lost


def execute(
    connection: duckdb.DuckDBPyConnection,
    source: CellSource,
    scheduler: Scheduler,
    keep: Keep = Keep.WHAT_FITS,
    progress: Progress | None = None,
) -> CheckedRun:
    """Read a source's cells on this connection, resample them and check the rows. Every Python call goes this way.

    Cells are the sums of each unit or bucket. `keep` says what to hold on to for replicates that may be asked for
    later.
    """
    spec = source.spec

    def work() -> CheckedRun:
        ready = prepare_to_run(connection, source) if isinstance(source, Statement) else source
        return check_run(analyse_source(connection, ready, scheduler, keep))

    try:
        with single_threaded_blas():  # once, in place of once for each batch
            run = watched(connection, work, lambda: [scheduler.meter], progress)
    except duckdb.Error as error:
        raise explained(error, spec.given()) from None
    rows = sum(len(group.answers) for group in run.groups.values())
    if rows > 1 or spec.inference.resamples > spec.tuning.kept_values:
        # Such replicates go by DuckDB's settings, and may be asked for once the connection is closed.
        scheduler.resources()  # called only to cache those settings now
    return run


@contextmanager
def connected(connection: duckdb.DuckDBPyConnection | None) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield the caller's connection, or else one of our own, and explain any error that DuckDB raises meanwhile."""
    if connection is not None and not isinstance(connection, duckdb.DuckDBPyConnection):
        raise UsageError(f"connection must come from duckdb.connect(), not be {connection!r:.60}.")
    try:
        with within_memory(), private.cursor() if connection is None else lenient(connection) as chosen:
            yield chosen
    except duckdb.Error as error:
        raise explained(error) from None


@contextmanager
def opened_sources(
    spec: Spec, source: Any, connection: duckdb.DuckDBPyConnection, reading: FileOptions
) -> Iterator[tuple[Source, Source | None]]:
    """Yield a request's source and its assignments, if it has any. Raise if a query among them would round its ids."""
    with ExitStack() as stack:
        rows, assignments = stack.enter_context(opened(source, connection, reading)), None
        if spec.population.assignments is not None:
            assignments = stack.enter_context(opened(spec.population.assignments, connection, reading))
        for each in filter(None, [rows, assignments]):
            check_keys_of_source(each, reading.keys, connection)
        yield matched_events(connection, spec, rows, assignments) if assignments else rows, assignments


@contextmanager
def scanned_once(
    source: Any, connection: duckdb.DuckDBPyConnection, reading: FileOptions, database: str = "temp"
) -> Iterator[Source]:
    """Yield a source that many statements can read. Unless it is cheap to scan again (`rescan`), that is a copy.

    The copy is a table in `database`. Any transaction may write a temporary one, which spills to disk if it must. The
    original stays in the SQL as an unused CTE, which lets a subquery that reads the same rows be refused.
    """
    with opened(source, connection, reading) as original:
        if original.rescan:
            yield original
            return
        table = f"{database}.duckboot_copy_{uuid.uuid4().hex}"
        kind = "TEMP TABLE" if database == "temp" else "TABLE"
        copying = recoverable(f"CREATE {kind} {table} AS FROM {original.sql}")
        origin = f"FROM {original.sql}"
        if can_fail(origin) and not original.query:  # the copy has passed its files' checks, so only their names stay
            origin = f"SELECT [{', '.join(literal(str(path)) for path in files_of(origin))}]"
        sql = f"(WITH duckboot_copied_from AS ({origin}) FROM {table})"
        try:
            try:
                watched(connection, lambda: connection.execute(copying))
                readable = replace(original, sql=sql, rescan=True, copy_of=original)
            except duckdb.Error:
                if not can_fail(original.sql):
                    raise
                readable = original  # a file's value does not fit its type, which must stop only those who read it
            yield readable
        finally:
            with suppress(duckdb.Error):  # in an aborted transaction nothing can be dropped, and the rollback drops it
                connection.execute(f"DROP TABLE IF EXISTS {table}")


def watched(
    connection: duckdb.DuckDBPyConnection,
    work: Callable[[], T],
    meters: Callable[[], Iterable[Meter]] = list,
    progress: Progress | None = None,
) -> T:
    """Return what `work` returns, while showing its progress and letting Ctrl-C stop it.

    The work is done on another thread, since Python would otherwise see Ctrl-C only when DuckDB's statement ends.
    `meters` gives those of the runs that the work has begun so far.
    """
    outcome = workers().submit(in_this_interface(work))
    try:
        if not wait([outcome], _QUIET_SECONDS).done:
            with _progress_display(progress) as show:
                while not wait([outcome], _REFRESH_SECONDS).done:
                    least_done = min((min(meter.done, 1) for meter in meters()), default=0)
                    show(least_done or None)
    finally:
        while not outcome.done():
            connection.interrupt()
            for meter in meters():
                meter.stop()
            wait([outcome], _STOPPING_SECONDS)
    return outcome.result()


@contextmanager
def _progress_display(progress: Progress | None) -> Iterator[Progress]:
    """Yield the caller's function for progress, or else one that draws a bar."""
    if progress:
        yield progress
        return
    from duckboot.report.progress import bar

    with bar() as show:
        yield show


@cache
def workers() -> ThreadPoolExecutor:
    """Return the threads that calls share, since a new one is slow to start. The pool grows only when all are busy."""
    return ThreadPoolExecutor(sys.maxsize, "duckboot")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.cache_clear)  # a child has none of its parent's threads
