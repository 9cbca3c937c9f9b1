"""The table macro `boot_query`, which puts intervals on a whole query.

Its statement runs the query itself, and hands the rows to a UDF that works out their intervals. That UDF works on a
cursor of the caller's connection, so it is also handed the rows of any temporary table, which a cursor cannot see.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.cells.calendars import is_named_date
from duckboot.cells.clauses import cte, select, statement
from duckboot.engine.failures import explained
from duckboot.engine.queries.rows import QueryRows
from duckboot.engine.queries.running import QueryRun
from duckboot.engine.queries.shown import column_name, labels_hash
from duckboot.engine.statement import RESULT
from duckboot.engine.tables import arrow_type, sql_type
from duckboot.frontends.sql import running
from duckboot.frontends.sql.definitions import Udf, compiler_udf, table_macro
from duckboot.metrics import syntax
from duckboot.metrics.numbers import as_number
from duckboot.metrics.spelling import canonical_name
from duckboot.metrics.syntax import Node
from duckboot.queries.halves import trace_lineage
from duckboot.queries.plans import outline_query, plan_either_way
from duckboot.queries.relations import distinct_names
from duckboot.queries.resolver.calls import PICKING, expand_own_aggregates, find_aggregates, own_aggregates_in
from duckboot.queries.resolver.catalog import FRAME, Catalog
from duckboot.queries.resolver.parsing import Refusal, as_subquery, parse_query
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, UsageError, quote_names
from duckboot.request.query import QueryRequest, query_options
from duckboot.results.rows import columns, unreserved
from duckboot.results.wide import ENDINGS, wide_columns, wide_rows
from duckboot.sources import access
from duckboot.support.records import record
from duckboot.support.sql_text import failure, identifier, literal

CURE = "Use duckboot.query in Python, or duckboot query in the shell."
_CTE_CURE = "Move a CTE inside boot_query's own text, where dbt's ref() and source() work too."
_EPHEMERAL = "__dbt__cte__"  # dbt writes an ephemeral model as a CTE of the calling query, with this before its name
_SETTINGS = ("search_path", "TimeZone")  # those of a session that change what a query means
_KINDS = ("ci", "wide", "replicates")
# Two runs of one query may add up in different orders, so their figures may differ by this much.
_ROUNDING = {"rtol": 1e-9, "atol": 1e-12}


@record
class QueryOutline:
    """What `boot_query` must know of a query to write its statement, before any row is read."""

    names: list[str]  # of the result's columns
    metrics: list[int]  # the positions of the columns that depend on the sample
    unseen: list[str]  # the tables that the statement must hand over
    text: str  # the query as DuckDB can run it


def macros() -> list[str]:
    """Return the statement that creates boot_query, which also passes on the session's settings."""
    settings = {name: f"current_setting('{name}')" for name in _SETTINGS}
    options = [*query_options(), "replicates", "params"]
    return [table_macro("query", ["sql"], options, "duckboot_compile_query", settings)]


def compile_query(call: str) -> str:
    """Return the statement that a call of boot_query stands for. `call` has the macro's arguments as JSON.

    The statement runs the user's query, passes its figures and any temporary tables to the UDF that resamples, and
    joins the intervals that come back to the query's own labels.
    """
    given = json.loads(call)
    request = _request(given)
    running.heed_interrupts(given["caller"])
    if given["replicates"] and request.spec.wide:
        raise UsageError("[[replicates]] cannot be used with [[wide]]. Choose one.")
    with _cursor(given) as cursor:
        outline = _read_outline(cursor, request)
    if given["replicates"]:
        kind = "replicates"
    elif request.spec.wide:
        kind = "wide"
    else:
        kind = "ci"
    labels = [position for position in range(len(outline.names)) if position not in outline.metrics]
    names = ", ".join(map(column_name, range(len(outline.names))))
    numbered = select(["*", "row_number() OVER () - 1 AS _place"], f"FROM {as_subquery(outline.text)} AS own({names})")
    figures = ", ".join(as_number(column_name(position)) for position in outline.metrics)
    listed = f"list({{'labels': {labels_hash(labels)}, 'figures': [{figures}]::DOUBLE[]}} ORDER BY _place ASC)"
    handed = [f"{literal(name)}: {_table_as_list(name)}" for name in outline.unseen]
    arguments = [literal(json.dumps(given | {"metrics": outline.metrics, "unseen": outline.unseen}))]
    arguments += [
        _query_id(own_aggregates_in(request.text)),
        f"(SELECT {listed} FROM duckboot_given)",
        # A struct cannot be empty, so with no tables to pass, the UDF gets a 0 that it does not read.
        f"{{{', '.join(handed)}}}" if handed else "0",
    ]
    ctes = [
        cte("duckboot_given", numbered, kept=True),
        cte("duckboot_finished", f"SELECT duckboot_query_{kind}({', '.join(arguments)}) AS _rows"),
        RESULT,
    ]
    join = "LEFT JOIN duckboot_given ON _place = _row.group_id"
    order = "ORDER BY _row.position ASC"
    if kind == "replicates":
        order += ", resample ASC"
    return statement(ctes, select(_result_columns(request, outline, labels, kind), "FROM duckboot_result", join, order))


def _query_id(own_aggregates: set[str]) -> str:
    """Return SQL for the id of the running query, which raises if a temporary macro hides one of our aggregates.

    `own_aggregates` are those of duckboot's that the query calls. The UDF's cursor would not see the macro, and so
    would compute something other than the caller's query does.
    """
    if not own_aggregates:
        return "current_query_id()"
    names = ", ".join(map(literal, sorted(own_aggregates)))
    hidden = f"FROM duckdb_functions() WHERE database_name = 'temp' AND lower(function_name) IN ({names})"
    refusal = failure(f"boot_query cannot see into a temporary macro. {CURE}")
    return f"CASE WHEN EXISTS ({hidden}) THEN {refusal} ELSE current_query_id() END"


def _request(given: dict[str, Any]) -> QueryRequest:
    return QueryRequest.of(given["sql"], {name: given[name] for name in [*query_options(), "params"]})


@contextmanager
def _cursor(given: dict[str, Any]) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a cursor of the calling connection, with the settings that make a query mean the same on it.

    `given` has the macro's arguments, with the caller's ticket (the name of its connection) and its values of
    _SETTINGS. DuckDB's errors within the block come out as duckboot's.
    """
    try:
        with access.caller(given["caller"]).cursor() as cursor:
            for name in _SETTINGS:
                if cursor.sql(f"SELECT current_setting('{name}')").fetchall()[0][0] != given[name]:
                    cursor.execute(f"SET {name} = {literal(given[name])}")
            yield cursor
    except duckdb.Error as error:
        raise explained(error) from None


def _table_as_list(name: str) -> str:
    """Return SQL for the rows of a temporary table or a frame as one list, for the UDF whose cursor cannot see it.

    It raises if there are too many, or if the name is a temporary view or an outer CTE, which might hide an aggregate.
    """
    is_table = f"EXISTS (FROM duckdb_tables() WHERE lower(table_name) = {literal(name)})"
    frame = f"lower(view_name) = {literal(name)} AND regexp_matches(sql, {literal(' AS ' + FRAME)})"
    hidden = failure(_hidden_table_message(name))
    many = failure(f"boot_query takes up to {limits.HANDED_OVER:,} rows of a temporary table such as {name!r}. {CURE}")
    checked = f"""CASE WHEN NOT ({is_table} OR EXISTS (FROM duckdb_views() WHERE {frame})) THEN {hidden}
        WHEN count(*) > {limits.HANDED_OVER} THEN {many} ELSE list(duckboot_own) END"""
    return f"(SELECT {checked} FROM (FROM {identifier(name)} LIMIT {limits.HANDED_OVER + 1}) AS duckboot_own)"


def _hidden_table_message(name: str) -> str:
    """Return the refusal of a temporary view or a CTE of the calling query, in dbt's terms if dbt wrote the CTE."""
    if name.startswith(_EPHEMERAL):
        model, cure = name.removeprefix(_EPHEMERAL), "Give that model {{ config(materialized='view') }}."
        return f"boot_query cannot see into the ephemeral model {model!r}. {cure}"
    return f"boot_query cannot see into {name!r}, a CTE outside it or a temporary view. {_CTE_CURE} Or: {CURE}"


def _result_columns(request: QueryRequest, outline: QueryOutline, labels: list[int], kind: str) -> list[str]:
    """Return the SELECT list of boot_query's result: the query's labels, then the columns of this kind of result.

    `labels` has the positions of the query's columns that are not metrics. `kind` is "ci" for a row for each metric,
    "wide" for the metrics side by side, or "replicates" for a row for each resample.
    """
    values, by = list(map(column_name, labels)), [outline.names[position] for position in labels]
    if kind == "wide":
        names = wide_columns(by, [outline.names[position] for position in outline.metrics])
        values += [
            *(f"_row.figures[{position + 1}]" for position in range(len(ENDINGS) * len(outline.metrics))),
            "_row.flags",
            "_row.note",
        ]
    elif kind == "replicates":
        names = [*unreserved(request.spec, by), "metric", "resample", "estimate"]
        values += ["_row.metric", "unnest(range(1, len(_row.values[1]) + 1))", "unnest(_row.values[1])"]
    else:
        names = [*unreserved(request.spec, by), *columns(request.spec)]
        values += [f"_row.{name}" for name in columns(request.spec)]
    return [f"{sql} AS {identifier(name)}" for sql, name in zip(values, names, strict=True)]


def _query_udf(kind: str) -> Callable[..., pa.Array]:
    """Return the UDF that resamples a query, and gives the result's rows as one list of structs of this kind."""

    def run(calls: pa.Array, queries: pa.Array, results: pa.Array, tables: pa.Array) -> pa.Array:
        """Rerun the query with resampling on a cursor, and return a record for each figure of the caller's rows.

        Each argument has one value: the macro's arguments as JSON, the query's id, the rows that the query gave the
        caller, and the rows of the tables that the cursor cannot see.
        """
        given = json.loads(calls[0].as_py())
        with _cursor(given) as cursor:
            for name in given["unseen"]:
                rows = tables[0][name]
                structs = rows.values if rows.is_valid else pa.array([], rows.type.value_type)
                cursor.register(name, pa.Table.from_struct_array(structs))
            work = QueryRun(Catalog(cursor), _request(given), lambda done: None, kind == "replicates")
            number = running.start_run(work, running.StartingStatement(given["caller"], queries[0].as_py()))
            with running.resume_run(number, last=True):
                query_rows = work.rows()
        if query_rows.plan.metrics != given["metrics"]:
            raise DuckbootError(
                "boot_query cannot see a temporary table until it runs, and so could not tell which of this query's "
                f"columns are figures. Store the table. Or: {CURE}"
            )
        records = list(_records(query_rows, _match_rows(query_rows, results[0].as_py() or []), kind))
        return pa.array([records], arrow_type(kind))

    return run


def _match_rows(query_rows: QueryRows, given: list[dict[str, Any]]) -> list[int]:
    """Return the position in `query_rows` of each row in `given`, matched by labels and figures.

    boot_query runs the user's query twice: in the caller's statement, which gave `given`, and on a cursor with
    resampling, which gave `query_rows`. The two may be in different orders, and the positions put each interval on the
    right row. Raise if the rows differ, since the cursor has then seen other data than the caller does.
    """
    ours, positions = defaultdict(list), []
    for position, labels in enumerate(query_rows.shown.hashes.tolist()):
        ours[labels].append(position)
    for row in given:
        figures, candidates = np.array(row["figures"], float), ours[row["labels"]]
        same = (
            candidate
            for candidate in candidates
            if np.allclose(query_rows.shown.figures[:, candidate], figures, equal_nan=True, **_ROUNDING)
        )
        if (position := next(same, -1)) >= 0:
            candidates.remove(position)
            positions.append(position)
    if not len(positions) == len(given) == len(query_rows.shown.hashes):
        raise DuckbootError(
            "boot_query got other rows than the query does here. It cannot see uncommitted changes, variables, or a "
            f"temporary table or CTE that hides a stored one, and a LIMIT must not fall among ties. {_CTE_CURE} "
            f"Or: {CURE}"
        )
    return positions


def _records(query_rows: QueryRows, positions: list[int], kind: str) -> Iterator[dict[str, Any]]:
    """Yield the records of the result, in the order of the caller's rows, which lie at `positions` among ours.

    A wide result has one record for each row, and the others have one for each metric of each row. `group_id` is the
    number of the caller's row, by which the statement joins a record to its labels. `query_rows` are ours: the query's
    rows with their intervals, as a cursor worked them out.
    """
    metrics = len(query_rows.by_metric)
    if kind == "replicates":
        query_rows.check_returned()
    for number, position in enumerate(positions):
        rows = [each[position] for each in query_rows.by_metric]
        if kind == "wide":
            [row] = wide_rows(rows, [0] * metrics, [each.metric for each in rows])
            yield {"group_id": number, "position": number, "figures": row.figures, "flags": row.flags, "note": row.note}
            continue
        for offset, each in enumerate(rows):
            record: dict[str, Any] = {"group_id": number, "position": number * metrics + offset, "metric": each.metric}
            if kind == "replicates":
                values = query_rows.replicates(position * metrics + offset)
                yield record | {"values": [np.where(np.isfinite(values), values, None)]}  # type: ignore[call-overload]
            else:
                yield record | {name: each[name] for name in columns(query_rows.spec)}


UDFS = {
    "duckboot_compile_query": compiler_udf(compile_query),
    **{f"duckboot_query_{kind}": Udf(_query_udf(kind), sql_type(kind)) for kind in _KINDS},
}


# What `boot_query` can tell of a query before it runs.
# A macro's compiler sees the database through a cursor, which lacks the caller's temporary tables and frames. It
# guesses at their columns, only to learn which of the result's columns are metrics. The run checks that guess.


@dataclass
class _GuessingCatalog(Catalog):
    """This catalog guesses at the tables that its cursor cannot see, and records their names in `unseen`."""

    guessed: list[str] = field(default_factory=list)
    unseen: dict[str, None] = field(default_factory=dict)

    def columns(self, table: Node) -> dict[str, str]:
        """Return a table's columns with their types. A table that the cursor cannot see is given the guessed ones."""
        try:
            return super().columns(table)
        except duckdb.CatalogException:
            if not (path := syntax.table_path(table)):
                raise
        self.unseen[path[-1].lower()] = None
        return {name: "DATE" if _may_be_date(name) else "VARCHAR" for name in self.guessed}

    def types(self, query: str, expressions: list[Node]) -> list[str]:
        try:
            return super().types(query, expressions)
        except duckdb.CatalogException:
            return list(map(_likely_type, expressions))

    def has_rows(self, query: str, presumed: bool) -> bool:
        return presumed if self.unseen else super().has_rows(query, presumed)

    def count_rows(self, table: Node) -> int:
        return 0 if self.unseen else super().count_rows(table)


def _read_outline(cursor: duckdb.DuckDBPyConnection, request: QueryRequest) -> QueryOutline:
    """Return the query's columns, which of them are metrics, and the tables that the cursor cannot see.

    If a table is missing, it may be the caller's temporary one, so the query is read again with its columns guessed.
    """
    try:
        plan = plan_either_way(request, Catalog(cursor))
        return QueryOutline(plan.names, plan.metrics, [], expand_own_aggregates(request.text, Catalog(cursor)))
    except duckdb.CatalogException as error:
        missing = str(error).splitlines()[0].partition("Error: ")[2].rstrip("!.")
    catalog = _GuessingCatalog(cursor, guessed=_likely_columns(parse_query(request.text, "The query"), request))
    try:
        columns = _guess_result(request, catalog)
    except (UsageError, duckdb.Error) as error:
        raise UsageError(_unplanned_message(list(catalog.unseen), missing, error)) from None
    if not catalog.unseen:
        raise UsageError(f"boot_query cannot see into a temporary macro ({missing}). {CURE}")
    names = distinct_names(name for name, _ in columns)
    metrics = [position for position, (_, is_metric) in enumerate(columns) if is_metric]
    return QueryOutline(names, metrics, list(catalog.unseen), expand_own_aggregates(request.text, catalog))


def _guess_result(request: QueryRequest, catalog: _GuessingCatalog) -> list[tuple[str, bool]]:
    """Return the name of each of the result's columns, and whether it is a metric, by the route that seems to apply."""
    with suppress(Refusal):
        return [(column.name, bool(column.measures)) for column in outline_query(request, catalog).result.columns]
    columns = trace_lineage(request, catalog).result.columns
    return [(column.name, column.is_figure and not column.is_time) for column in columns]


def _unplanned_message(unseen: list[str], missing: str, error: Exception) -> str:
    """Return the refusal of a query that fails with `error` when the columns of the `unseen` tables are guessed.

    `missing` is DuckDB's message about the first thing that the cursor could not find.
    """
    for name in unseen:
        if name.startswith(_EPHEMERAL):
            return _hidden_table_message(name)
    cause = f"cannot see all that this query reads ({missing})."
    if unseen:
        cause = (
            f"cannot see a temporary table or an outer CTE until it runs, and must see {quote_names(unseen)} to plan "
            "this query. Check the name, or store the table."
        )
    reason = f" As far as it can tell: {error}" if isinstance(error, UsageError) else ""
    return f"boot_query {cause} {_CTE_CURE} Or: {CURE}{reason}"


def _likely_columns(query: Node, request: QueryRequest) -> list[str]:
    """Return the columns that a table may have, if it is a temporary one that our cursor cannot see.

    They are the unit, the strata, and every name that the query reads except its own aliases. The guess is enough to
    tell which of the query's output columns are metrics, and is checked when the query runs.
    """
    nodes = list(syntax.walk_parts(query))
    expressions = list(filter(syntax.is_expression, nodes))
    mapped = (column.rpartition(".")[2] for column in request.mapped.values() if column)
    names = [*request.spec.sampling.unit, *mapped, *request.spec.sampling.strata]
    names += [name for node in nodes if syntax.kind(node) == "JOIN" for name in syntax.join(node).using]
    names += [path[-1] for path in map(syntax.column_path, expressions) if len(path) > 1]
    aliases = {syntax.alias(expression).lower() for expression in expressions}
    for expression in expressions:
        if alias := syntax.alias(expression).lower():  # in `sum(x) AS x`, x is a column as well as an alias
            names += [name for name in _names_in(expression) if name.lower() == alias]
        names += [name for name in syntax.column_path(expression)[:1] if name.lower() not in aliases]
    return list({name.lower(): name for name in names}.values())


def _names_in(node: Node) -> list[str]:
    return [path[-1] for each in syntax.walk(node) if (path := syntax.column_path(each))]


def _likely_type(node: Node) -> str:
    """Guess the SQL type of an aggregate over an unseen table, since only a number can be a metric.

    Aggregates are taken to give numbers, except those that pick one value: `min` or `max` of what is named like a date
    gives a date, and the likes of `any_value` give text.
    """
    name = canonical_name(node)
    if name not in PICKING or any(find_aggregates(*syntax.children(node))):
        return "DOUBLE"
    if name not in ("min", "max"):
        return "VARCHAR"
    return "DATE" if any(map(_may_be_date, _names_in(node))) else "DOUBLE"


def _may_be_date(column: str) -> bool:
    return is_named_date(column) or column.lower().endswith(("_at", "ts", "time"))
