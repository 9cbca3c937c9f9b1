"""Runs a statement from Python, with progress, a prompt stop on Ctrl-C, and errors as they were raised."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from duckboot.cells.logs.homes import reads_of
from duckboot.engine.failures import explained, within_memory
from duckboot.engine.id_screen import screened
from duckboot.engine.process import single_threaded_blas, workers
from duckboot.engine.pulling import pull
from duckboot.engine.repeated_ids import flag_repeated_ids
from duckboot.engine.runs import Meter, Run
from duckboot.engine.sizing import sized
from duckboot.engine.statement import Statement, macros_of, period_type
from duckboot.engine.subqueries import check_subqueries
from duckboot.metrics.groups import check_groups, grouping
from duckboot.metrics.macros import Macros
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.results.listing import fetched
from duckboot.support import private
from duckboot.support.interfaces import in_this_interface
from duckboot.support.versions import lenient

Progress = Callable[[float | None], None]
T = TypeVar("T")


@contextmanager
def connected(connection: duckdb.DuckDBPyConnection | None) -> Iterator[duckdb.DuckDBPyConnection]:
    """The caller's connection or else one of our own, with DuckDB's errors explained."""
    if connection is not None and not isinstance(connection, duckdb.DuckDBPyConnection):
        raise UsageError(f"connection must come from duckdb.connect(), not be {connection!r:.60}.")
    try:
        with within_memory(), private.cursor() if connection is None else lenient(connection) as chosen:
            yield chosen
    except duckdb.Error as error:
        raise explained(error) from None


def executed(connection: duckdb.DuckDBPyConnection, statement: Statement, run: Run, progress: Progress | None) -> None:
    """Takes the run as far as its checks."""
    spec = statement.spec

    def work() -> None:
        macros = None
        if not private.is_ours(connection) and (listing := macros_of(spec)):
            macros = run.job.evaluator.macros = Macros.of(json.loads(_value(connection, listing) or "[]"))
        check_subqueries(connection, statement, macros)
        run.notes = list(statement.notes)
        ready = replace(screened(connection, sized(connection, statement)), as_text=_as_text(connection, statement))
        if spec.population.sketched:
            from duckboot.cells.sketches.survey import surveyed

            ready = replace(ready, source=surveyed(spec, ready.source, connection))
        context = pull(connection, ready, run)
        flag_repeated_ids(run, context)
        run.check(context)
        if spec.inference.periods:
            run.periods = _typed_periods(connection, statement, run)

    try:
        with single_threaded_blas():  # once, in place of once for each group
            watched(connection, work, lambda: [run.meter], progress)
    except duckdb.Error as error:
        if (
            isinstance(error, duckdb.BinderException)
            and not spec.population.sketched
            and _holds_sketches(connection, statement)
        ):
            raise DuckbootError("The source holds sketches, not rows. Give [[sketched=true]], to read them.") from None
        raise explained(error, spec.given()) from None


def _holds_sketches(connection: duckdb.DuckDBPyConnection, statement: Statement) -> bool:
    with suppress(duckdb.Error):
        return "duckboot_sums" in connection.sql(f"FROM {statement.source.sql} LIMIT 0").columns
    return False


def watched(
    connection: duckdb.DuckDBPyConnection,
    work: Callable[[], T],
    meters: Callable[[], Iterable[Meter]] = list,
    progress: Progress | None = None,
) -> T:
    """Does `work` on a thread of its own, since Python would otherwise see Ctrl-C only when the statement ends."""
    outcome = workers().submit(in_this_interface(work))
    try:
        if not wait([outcome], 1).done:
            with _shown(progress) as show:
                while not wait([outcome], 0.1).done:
                    show(min((min(meter.done, 1) for meter in meters()), default=None) or None)
    finally:
        while not outcome.done():
            connection.interrupt()
            for meter in meters():
                meter.stop()
            wait([outcome], 0.01)
    return outcome.result()


def _as_text(connection: duckdb.DuckDBPyConnection, statement: Statement) -> frozenset[str]:
    """The entries of `by`, in lower case, that must come as text, since Arrow would garble their type."""
    spec, types = statement.spec, dict[str, pa.DataType]()
    check_groups(spec)
    for source in filter(None, [statement.source, statement.assignments]) if spec.population.by else ():
        relation = connection.sql(f"FROM {source.sql} LIMIT 0")
        columns = {name.lower() for name in relation.columns}
        if own := [each for each in spec.population.by if columns >= {name.lower() for name in reads_of(spec, each)}]:
            items = (f"{grouping(spec, each).sql} AS _by{place}" for place, each in enumerate(own))
            schema = fetched(relation.project(", ".join(items))).schema
            types |= {each.lower(): field.type for each, field in zip(own, schema, strict=True)}
    return frozenset(name for name, kind in types.items() if kind == pa.string())


def _typed_periods(connection: duckdb.DuckDBPyConnection, statement: Statement, run: Run) -> pa.Table:
    [kind] = connection.sql(period_type(statement.spec, statement.source)).types
    texts = {answer.row.period for group in run.groups.values() for answer in group.answers}
    periods = connection.from_arrow(pa.table({"text": pa.array(texts, pa.string())}))
    return fetched(periods.project(f"text, text::{kind} AS value"))


def _value(connection: duckdb.DuckDBPyConnection, sql: str) -> Any:
    return connection.execute(f"SELECT {sql}").fetchall()[0][0]


@contextmanager
def _shown(progress: Progress | None) -> Iterator[Progress]:
    if progress:
        yield progress
        return
    from duckboot.report.progress import bar

    with bar() as show:
        yield show
