"""The table macros boot_ci, boot_compare, boot_forecast, boot_replicates and boot_sketch, and their UDFs."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.cells.clauses import cte, select, statement
from duckboot.cells.sketches import building, compatibility
from duckboot.cells.sketches.contents import Contents
from duckboot.engine.budget import Resources, resources_of
from duckboot.engine.context import Context
from duckboot.engine.experiments import NO_REPLICATES, statement_for_all, unread_rows
from duckboot.engine.health import request_at_stop
from duckboot.engine.matching import matched_events
from duckboot.engine.preparation import prepare_for_macro, with_visible_groups
from duckboot.engine.readout import CheckedRun, check_run, conclude_run
from duckboot.engine.runs import Keep, Meter, Run, Scheduler
from duckboot.engine.tables import sql_type, struct_list, ungrouped_struct_list
from duckboot.frontends.sql import running
from duckboot.frontends.sql.definitions import Udf, checked_source, compiler_udf, table_macro
from duckboot.metrics.evaluation import Macros
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.options import options_declared_by
from duckboot.request.spec import SKETCH_OPTIONS, Spec, build_spec, verb_for
from duckboot.results.rows import ROWS
from duckboot.sources import Source, access
from duckboot.support.sql_text import literal
from duckboot.support.versions import DUCKDB_1

_POSITION = "duckboot_kept_position"  # numbers the rows that a StreamGuard keeps, since a CTE may lose their order


def macros() -> list[str]:
    """Return the statements that create the table macros. boot_replicates takes the options of every verb."""
    required = ["source", "metrics"]
    statements = []
    for name in (*ROWS, "replicates"):
        options = list(options_declared_by(Spec, None if name == "replicates" else name))
        statements.append(table_macro(name, required, options, "duckboot_compile", {"verb": literal(name)}))
    return [*statements, table_macro("sketch", required, list(SKETCH_OPTIONS), "duckboot_compile_sketch")]


def compile_call(call: str) -> str:
    """Return the statement that boot_VERB stands for. `call` has the verb and the macro's arguments as JSON.

    The statement reduces the rows to cells, and passes them through the UDFs `begin`, `collect` and `finish`. Cells are
    the summaries of the rows that the bootstrap resamples. For boot_replicates, the options tell which verb is meant.
    """
    options = json.loads(call)
    verb, source, metrics = options.pop("verb"), options.pop("source"), options.pop("metrics")
    replicates = verb == "replicates"
    caller = access.caller(ticket := options.pop("caller"))
    running.heed_interrupts(ticket)
    if replicates:
        verb = verb_for(options)
    spec = build_spec(verb, metrics, {name: value for name, value in options.items() if value is not None})
    rows, assignments = _sources(spec, source, caller, options)
    statement = prepare_for_macro(caller, spec, rows, assignments)
    guard = StreamGuard(caller)
    if spec.population.experiment:
        if replicates:
            raise UsageError(NO_REPLICATES)
        statement = replace(
            statement, source=guard.stored(statement.source), assignments=assignments and guard.stored(assignments)
        )
        return guard.around(statement_for_all(statement))
    statement = replace(
        statement, source=guard.source(statement.source), assignments=assignments and guard.source(assignments)
    )
    return guard.around(statement.sql(replicates=replicates))


def _sources(
    spec: Spec, source: str, caller: duckdb.DuckDBPyConnection, options: dict[str, Any]
) -> tuple[Source, Source | None]:
    """Return the source that a macro was given, and its assignments if it has any."""
    rows = checked_source(source, caller, options)
    if spec.population.assignments is None:
        return rows, None
    assignments = checked_source(spec.population.assignments, caller, options)
    # A cursor sees no CTE, and may see another table of its name. So the statement is left to meet any fault.
    with caller.cursor() as cursor, suppress(duckdb.Error, DuckbootError):
        rows = matched_events(cursor, spec, rows, assignments)
    return rows, assignments


def begin(requests: pa.Array, groups: pa.Array, macros: pa.Array, origins: pa.Array) -> pa.Array:
    """Start a statement's run, and return the number by which `collect` and `finish` find it.

    Each argument has one value: the request as JSON, the number of groups, the definitions of the caller's macros, and
    the connection and query that the run belongs to.
    """
    # DuckDB passes several values only if the macro is called once for each row of an outer query.
    if len(requests) > 1:
        raise DuckbootError(
            "The source or an option reads a column of the outer query. For each group's result, use [[by]]."
        )
    request = json.loads(requests[0].as_py())
    if None in request["metrics"] or "model" in request:
        raise DuckbootError("This statement has a Python function as a metric or a model, so only Python can run it.")
    spec = build_spec(request["verb"], request["metrics"], request["options"])
    callers_macros = Macros.of(json.loads(macros[0].as_py() or "[]"))
    origin = running.StartingStatement(*json.loads(origins[0].as_py()))
    scheduler = Scheduler(cache(partial(_resources, origin.ticket)), Meter(groups[0].as_py() or 1))
    # Nobody can ask this run for replicates later, and if the statement fails it stays until the next one.
    keep = Keep.CELLS_FOR_TABLE if "replicates" in request else Keep.NOTHING
    notes = [Note(code, **values) for code, values in request.get("notes", [])]
    run = Run(spec, scheduler, keep, callers_macros, notes)
    return pa.array([running.start_run(run, origin)], pa.int64())


def _resources(ticket: str) -> Resources:
    return resources_of(access.caller(ticket))


def collect(runs: pa.Array, cells: pa.Array) -> pa.Array:
    """Hand a batch of cells (the summaries of rows that are resampled) to the run whose number is in `runs`.

    The run analyses each group once all of its cells have come. A UDF must return something, so each cell gets a NULL.
    """
    with running.resume_run(runs[0].as_py()) as run:
        for chunk in cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]:
            run.add(chunk)
    return pa.nulls(len(runs), pa.bool_())


def _finisher(kind: str) -> Callable[..., pa.Array]:
    """Return the UDF that ends a run, and gives its rows as one list of structs of this kind.

    Its argument `collected` is not read: it only makes DuckDB wait until `collect` has seen every cell. One of
    several experiments does not stop the statement if it cannot be read, but gets flagged rows.
    """

    def finish(runs: pa.Array, collected: pa.Array, contexts: pa.Array) -> pa.Array:
        with running.resume_run(runs[0].as_py(), last=True) as run:
            try:
                checked = check_run(run.finish(Context.from_struct(contexts[0])))
                _withhold_unconfirmed_verdicts(checked)
                return struct_list(conclude_run(checked), kind)
            except DuckbootError as error:
                if isinstance(error, UsageError) or not run.spec.population.experiment:
                    raise
                return ungrouped_struct_list([answer.row for answer in unread_rows(run.spec, error)], kind)

    return finish


def _withhold_unconfirmed_verdicts(run: CheckedRun) -> None:
    """Take the verdict from each row that needs a second reading, as at the last exposure, which SQL cannot make.

    Events from after a test dilute its effect or add a rebound, so that reading could overturn any verdict.
    """
    if request_at_stop(run.job.spec, run.groups, run.context.account) is None:
        return
    for row in (answer.row for group in run.groups.values() for answer in group.answers):
        if "exposures_stopped" in row.flags:
            row.invalidate(Note("not_read_at_stop"))


def compile_sketch(call: str) -> str:
    """Return the statement that a call of boot_sketch stands for. `call` has the macro's arguments as JSON."""
    options = json.loads(call)
    source, metrics, caller = options.pop("source"), options.pop("metrics"), access.caller(options.pop("caller"))
    spec = building.sketch_request(metrics, options)
    rows, assignments = _sources(spec, source, caller, options)
    spec, guard = with_visible_groups(caller, spec, rows, assignments), StreamGuard(caller)
    return guard.around(building.sketch_statement(spec, guard.source(rows), assignments and guard.source(assignments)))


def sketch_places(requests: pa.Array, surveys: pa.Array) -> pa.Array:
    """Return, as one list, the position in a stored sketch of each sum that a request needs.

    This UDF lets a statement read sketches whose layout is not known until it runs. `requests` holds the request as
    JSON, and `surveys` a struct of what the statement found in the sketches, such as their headers.
    """
    options = json.loads(requests[0].as_py())
    metrics, given = options.pop("metrics"), {name: value for name, value in options.items() if value}
    spec = build_spec("compare" if "variant" in given else "ci", metrics, given)
    return pa.array([compatibility.find_places(Contents(spec), surveys[0])], pa.list_(pa.int32()))


UDFS = {
    "duckboot_compile": compiler_udf(compile_call),
    "duckboot_begin": Udf(begin, "BIGINT", ["VARCHAR", "BIGINT", "VARCHAR", "VARCHAR"]),
    "duckboot_collect": Udf(collect, "BOOLEAN"),
    **{f"duckboot_finish_{kind}": Udf(_finisher(kind), sql_type(kind)) for kind in (*ROWS, "replicates", "wide")},
    "duckboot_compile_sketch": compiler_udf(compile_sketch),
    "duckboot_sketch_places": Udf(sketch_places, "INTEGER[]"),
}


@dataclass
class StreamGuard:
    """This guard keeps a statement from scanning an Arrow stream twice, by reading it once into a materialised CTE.

    DuckDB 1.5 shares a registered stream's rows out among a statement's scans, where 2 refuses the second scan. A
    macro's compiler cannot tell a stream from a temporary table or a CTE, since its cursor sees none of them. So on 1.5
    it keeps the rows of all three.
    """

    caller: duckdb.DuckDBPyConnection
    ctes: list[str] = field(default_factory=list)

    def source(self, given: Source) -> Source:
        """Return what the statement should read for a source: the source itself, or a new CTE if it may be a stream.

        A stream can be read only once, so the CTE stores its rows. It is added to `self.ctes`, for `around` to put
        before the statement. Only DuckDB 1.5 needs this.
        """
        if not DUCKDB_1 or given.rows is not None or self._is_visible_to_cursor(given):
            return given
        return self.stored(given)

    def stored(self, given: Source) -> Source:
        """Return a new CTE that stores a source's rows, so that the statement scans the source only once."""
        name = f"duckboot_kept{len(self.ctes)}"
        self.ctes.append(
            cte(name, select(["*", f"row_number() OVER () - 1 AS {_POSITION}"], f"FROM {given.sql}"), kept=True)
        )
        return Source(name, position=_POSITION, notes=given.notes)

    def around(self, sql: str) -> str:
        """Return the statement with the CTEs that `source` has made put before it."""
        return statement(self.ctes, f"FROM (\n{sql}\n)") if self.ctes else sql

    def _is_visible_to_cursor(self, source: Source) -> bool:
        """Return whether a new cursor can read the source, which shows that it is not a registered stream."""
        with self.caller.cursor() as cursor:
            try:
                cursor.sql(f"FROM {source.sql}")
            except duckdb.Error:
                return False
        return True
