"""The UDFs and macros, and their registration on a connection."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.engine.budget import Resources, resources_of
from duckboot.engine.context import Context
from duckboot.engine.failures import explained
from duckboot.engine.preparation import prepare_for_macro
from duckboot.engine.readout import check_run, conclude_run
from duckboot.engine.runs import Keep, Meter, Run, Scheduler
from duckboot.engine.tables import sql_type, struct_list
from duckboot.frontends.sql import building_blocks, queries, running, sketches
from duckboot.frontends.sql.macros import table_macros
from duckboot.frontends.sql.streams import Kept
from duckboot.frontends.sql.udf import Udf
from duckboot.metrics.macros import Macros
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.reading import keys_among
from duckboot.request.spec import build, verb_for
from duckboot.results.rows import ROWS
from duckboot.sources import access, resolve


def compile_call(verb: str, call: str) -> str:
    """The statement that a table macro stands for."""
    options = json.loads(call)
    source, metrics, replicates = options.pop("source"), options.pop("metrics"), verb == "replicates"
    caller = access.caller(ticket := options.pop("caller"))
    running.heed_interrupts(ticket)
    if replicates:
        verb = verb_for(options)
    spec = build(verb, metrics, {name: value for name, value in options.items() if value is not None})
    keys = keys_among(options)
    assignments = None if spec.population.assignments is None else resolve(spec.population.assignments, caller, keys)
    rows = resolve(source, caller, keys)
    statement = prepare_for_macro(caller, spec, rows, assignments)
    kept = Kept(caller)
    statement = replace(
        statement, source=kept.source(statement.source), assignments=assignments and kept.source(assignments)
    )
    return kept.around(statement.sql(replicates=replicates))


def begin(requests: pa.Array, groups: pa.Array, macros: pa.Array, origins: pa.Array) -> pa.Array:
    if len(requests) > 1:
        raise DuckbootError(
            "The source or an option reads a column of the outer query. For each group's result, use [[by]]."
        )
    request = json.loads(requests[0].as_py())
    if None in request["metrics"] or "model" in request:
        raise DuckbootError("This statement has a Python function as a metric or a model, so only Python can run it.")
    spec = build(request["verb"], request["metrics"], request["options"])
    callers_macros = Macros.of(json.loads(macros[0].as_py() or "[]"))
    origin = running.StartingStatement(*json.loads(origins[0].as_py()))
    scheduler = Scheduler(cache(partial(_resources, origin.ticket)), Meter(groups[0].as_py() or 1))
    # Nobody can ask this run for replicates later, and if the statement fails it stays until the next one.
    keep = Keep.CELLS_FOR_TABLE if "replicates" in request else Keep.NOTHING
    notes = [Note(code, **values) for code, values in request.get("notes", [])]
    run = Run(spec, scheduler, keep, callers_macros, notes)
    return pa.array([running.started(run, origin)], pa.int64())


def _resources(ticket: str) -> Resources:
    return resources_of(access.caller(ticket))


def collect(runs: pa.Array, cells: pa.Array) -> pa.Array:
    with running.resumed(runs[0].as_py()) as run:
        for chunk in cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]:
            run.add(chunk)
    return pa.nulls(len(runs), pa.bool_())


def _finisher(kind: str) -> Callable[..., pa.Array]:
    def finish(runs: pa.Array, collected: pa.Array, contexts: pa.Array) -> pa.Array:
        with running.resumed(runs[0].as_py(), last=True) as run:
            analysed = run.finish(Context.from_struct(contexts[0]))
            return struct_list(conclude_run(check_run(analysed)), kind)

    return finish


# Held here for good: DuckDB goes on calling them after the connection that registered them has closed.
UDFS = {
    "duckboot_compile": Udf(compile_call, "VARCHAR", ["VARCHAR", "VARCHAR"], arrow=False, pure=True),
    "duckboot_begin": Udf(begin, "BIGINT", ["VARCHAR", "BIGINT", "VARCHAR", "VARCHAR"]),
    "duckboot_collect": Udf(collect, "BOOLEAN"),
    **{f"duckboot_finish_{kind}": Udf(_finisher(kind), sql_type(kind)) for kind in (*ROWS, "replicates", "wide")},
    **building_blocks.UDFS,
    **queries.UDFS,
    **sketches.UDFS,
}
_lock = threading.Lock()


def register(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Loads duckboot's SQL functions. Call it on each connection or cursor; nothing is stored in the database."""
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise UsageError(f"connection must come from duckdb.connect(), not be {connection!r:.60}.")
    try:
        register_udfs(connection)
        macros = [
            access.ticket(connection),
            *table_macros(),
            *building_blocks.macros(),
            *sketches.macros(),
            *queries.macros(),
        ]
        connection.execute(";\n".join(macros))
    except duckdb.Error as error:
        raise explained(error) from None
    running.heed_interrupts(connection.execute(f"SELECT {access.CALLER}").fetchall()[0][0])
    return connection


def register_udfs(connection: duckdb.DuckDBPyConnection) -> None:
    """UDFs belong to the whole database, so another cursor may have brought them already."""
    with _lock:
        if _has_udfs(connection):
            return
        # A connection cannot create a function again once a ROLLBACK has undone it, but its cursor can.
        with connection.cursor() as cursor:
            for creator in (connection, cursor):
                if not _has_udfs(cursor) and not _has_udfs(connection):
                    with suppress(duckdb.NotImplementedException):
                        _create_udfs(creator)
        if not _has_udfs(connection):
            raise DuckbootError("This transaction is older than duckboot's functions. Register them before BEGIN.")


def _create_udfs(connection: duckdb.DuckDBPyConnection) -> None:
    for name, udf in UDFS.items():
        options: dict[str, Any] = {"type": "arrow" if udf.arrow else "native", "null_handling": "special"}
        connection.create_function(
            name, udf.outcome, udf.parameters, udf.outcome_type, side_effects=not udf.pure, **options
        )


def _has_udfs(connection: duckdb.DuckDBPyConnection) -> bool:
    try:
        connection.sql("SELECT duckboot_begin(NULL, NULL, NULL, NULL)")
    except duckdb.CatalogException:
        return False
    return True
