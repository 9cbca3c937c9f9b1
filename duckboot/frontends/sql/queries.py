"""`boot_query`. Its statement runs the query itself, and hands the rows to a UDF that works out their intervals.

The UDF works on a cursor of the caller's. It is given the rows of any table that a cursor cannot see.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.cells.clauses import cte, select, statement
from duckboot.engine.failures import explained
from duckboot.engine.queries.rows import QueryRows
from duckboot.engine.queries.running import QueryRun
from duckboot.engine.queries.shown import column_name, labels_hash
from duckboot.engine.statement import RESULT
from duckboot.engine.tables import arrow_type, sql_type
from duckboot.frontends.sql import running
from duckboot.frontends.sql.macros import table_macro
from duckboot.frontends.sql.udf import Udf
from duckboot.frontends.sql.unseen import CURE, Outline, outline
from duckboot.metrics.numbers import as_number
from duckboot.queries.catalog import FRAME, Catalog
from duckboot.queries.resolver.calls import own_aggregates_in
from duckboot.queries.resolver.parsing import as_subquery
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.querying import Querying, query_options
from duckboot.results.rows import columns, unreserved
from duckboot.results.wide import wide_columns, wide_rows
from duckboot.sources import access
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import failure

_SETTINGS = ("search_path", "TimeZone")  # those of a session that change what a query means
_KINDS = ("ci", "wide", "replicates")


def macros() -> list[str]:
    settings = {name: f"current_setting('{name}')" for name in _SETTINGS}
    return [table_macro("query", ["sql"], [*query_options(), "replicates"], "duckboot_compile_query", settings)]


def compile_query(verb: str, call: str) -> str:
    given = json.loads(call)
    request = _request(given)
    running.heed_interrupts(given["caller"])
    if given["replicates"] and request.spec.wide:
        raise UsageError("[[replicates]] cannot be used with [[wide]]. Choose one.")
    with _cursor(given) as cursor:
        shape = outline(cursor, request)
    kind = "replicates" if given["replicates"] else "wide" if request.spec.wide else "ci"
    labels = [place for place in range(len(shape.names)) if place not in shape.metrics]
    names = ", ".join(map(column_name, range(len(shape.names))))
    numbered = select(["*", "row_number() OVER () - 1 AS _place"], f"FROM {as_subquery(shape.text)} AS own({names})")
    figures = ", ".join(as_number(column_name(place)) for place in shape.metrics)
    listed = f"list({{'labels': {labels_hash(labels)}, 'figures': [{figures}]::DOUBLE[]}} ORDER BY _place ASC)"
    handed = [f"{literal(name)}: {_handed_over(name)}" for name in shape.unseen]
    arguments = [literal(json.dumps(given | {"metrics": shape.metrics, "unseen": shape.unseen}))]
    arguments += [
        _query_id(own_aggregates_in(request.text)),
        f"(SELECT {listed} FROM duckboot_given)",
        f"{{{', '.join(handed)}}}" if handed else "0",
    ]
    ctes = [
        cte("duckboot_given", numbered, True),
        cte("duckboot_finished", f"SELECT duckboot_query_{kind}({', '.join(arguments)}) AS _rows"),
        RESULT,
    ]
    join = "LEFT JOIN duckboot_given ON _place = _row.group_id"
    order = "ORDER BY _row.position ASC" + ", resample ASC" * (kind == "replicates")
    return statement(ctes, select(_items(request, shape, labels, kind), "FROM duckboot_result", join, order))


def _query_id(own_aggregates: set[str]) -> str:
    """SQL that fails if a temporary macro, which a cursor cannot see, has the name of one of those."""
    if not own_aggregates:
        return "current_query_id()"
    names = ", ".join(map(literal, sorted(own_aggregates)))
    hidden = f"FROM duckdb_functions() WHERE database_name = 'temp' AND lower(function_name) IN ({names})"
    refusal = failure(f"boot_query cannot see into a temporary macro. {CURE}")
    return f"CASE WHEN EXISTS ({hidden}) THEN {refusal} ELSE current_query_id() END"


def _request(given: dict[str, Any]) -> Querying:
    return Querying.of(given["sql"], {name: given[name] for name in query_options()})


@contextmanager
def _cursor(given: dict[str, Any]) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with access.caller(given["caller"]).cursor() as cursor:
            for name in _SETTINGS:
                if cursor.sql(f"SELECT current_setting('{name}')").fetchall()[0][0] != given[name]:
                    cursor.execute(f"SET {name} = {literal(given[name])}")
            yield cursor
    except duckdb.Error as error:
        raise explained(error) from None


def _handed_over(name: str) -> str:
    """SQL for a table's rows. A temporary view, or a CTE of the calling query, might hide an aggregate."""
    is_table = f"EXISTS (FROM duckdb_tables() WHERE lower(table_name) = {literal(name)})"
    frame = f"lower(view_name) = {literal(name)} AND regexp_matches(sql, {literal(' AS ' + FRAME)})"
    hidden = failure(f"boot_query cannot see into {name!r}, a temporary view or a CTE outside it. {CURE}")
    many = failure(f"boot_query takes up to {limits.HANDED_OVER:,} rows of a temporary table such as {name!r}. {CURE}")
    checked = f"""CASE WHEN NOT ({is_table} OR EXISTS (FROM duckdb_views() WHERE {frame})) THEN {hidden}
        WHEN count(*) > {limits.HANDED_OVER} THEN {many} ELSE list(duckboot_own) END"""
    return f"(SELECT {checked} FROM (FROM {identifier(name)} LIMIT {limits.HANDED_OVER + 1}) AS duckboot_own)"


def _items(request: Querying, shape: Outline, labels: list[int], kind: str) -> list[str]:
    values, by = list(map(column_name, labels)), [shape.names[place] for place in labels]
    if kind == "wide":
        names = wide_columns(by, [shape.names[place] for place in shape.metrics])
        values += [
            *(f"_row.figures[{place + 1}]" for place in range(3 * len(shape.metrics))),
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


def _runner(kind: str) -> Callable[..., pa.Array]:
    def run(calls: pa.Array, queries: pa.Array, results: pa.Array, tables: pa.Array) -> pa.Array:
        given = json.loads(calls[0].as_py())
        with _cursor(given) as cursor:
            for name in given["unseen"]:
                rows = tables[0][name]
                own = rows.values if rows.is_valid else pa.array([], rows.type.value_type)
                cursor.register(name, pa.Table.from_struct_array(own))
            work = QueryRun(Catalog(cursor), _request(given), lambda done: None, kind == "replicates")
            with running.resumed(
                running.started(work, running.StartingStatement(given["caller"], queries[0].as_py())), True
            ):
                found = work.rows()
        if found.plan.metrics != given["metrics"]:
            raise DuckbootError(f"boot_query cannot tell this query's metrics without its temporary tables. {CURE}")
        records = list(_records(found, _places(found, results[0].as_py() or []), kind))
        return pa.array([records], arrow_type(kind))

    return run


def _places(found: QueryRows, given: list[dict[str, Any]]) -> list[int]:
    """For each row that the caller's query gave, the same row of ours. A cursor that saw other data lacks it."""
    ours, places = defaultdict(list), []
    for place, labels in enumerate(found.shown.hashes.tolist()):
        ours[labels].append(place)
    for row in given:
        figures, alike = np.array(row["figures"], float), ours[row["labels"]]
        same = (each for each in alike if np.allclose(found.shown.figures[:, each], figures, 1e-9, 1e-12, True))
        if (place := next(same, -1)) >= 0:
            alike.remove(place)
            places.append(place)
    if not len(places) == len(given) == len(found.shown.hashes):
        raise DuckbootError(
            "boot_query got other rows than the query does here. It cannot see uncommitted changes, variables, or a "
            f"temporary table or CTE that hides a stored one, and a LIMIT must not fall among ties. {CURE}"
        )
    return places


def _records(found: QueryRows, places: list[int], kind: str) -> Iterator[dict[str, Any]]:
    metrics = len(found.by_metric)
    if kind == "replicates":
        found.check_returned()
    for number, place in enumerate(places):
        rows = [each[place] for each in found.by_metric]
        if kind == "wide":
            [row] = wide_rows(rows, [0] * metrics, [each.metric for each in rows])
            yield {"group_id": number, "position": number, "figures": row.figures, "flags": row.flags, "note": row.note}
            continue
        for offset, each in enumerate(rows):
            record: dict[str, Any] = {"group_id": number, "position": number * metrics + offset, "metric": each.metric}
            if kind == "replicates":
                values = found.replicates(place * metrics + offset)
                yield record | {"values": [np.where(np.isfinite(values), values, None)]}  # type: ignore[call-overload]
            else:
                yield record | {name: each[name] for name in columns(found.spec)}


UDFS = {
    "duckboot_compile_query": Udf(compile_query, "VARCHAR", ["VARCHAR", "VARCHAR"], arrow=False, pure=True),
    **{f"duckboot_query_{kind}": Udf(_runner(kind), sql_type(kind)) for kind in _KINDS},
}
