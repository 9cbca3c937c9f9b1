"""Intervals for a whole query, from Python."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from typing import Any, Unpack

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.api.result import Result
from duckboot.engine.execution import Progress, connected
from duckboot.engine.queries.keys import key_columns
from duckboot.engine.queries.rows import QueryRows
from duckboot.engine.queries.running import QueryRun
from duckboot.engine.tables import TYPES
from duckboot.metrics import syntax
from duckboot.metrics.groups import as_column
from duckboot.queries.resolver.catalog import Catalog
from duckboot.queries.resolver.parsing import parse_query
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions, split_file_options
from duckboot.request.keywords import QueryKeywords
from duckboot.request.query import QueryRequest
from duckboot.results.result_rows import OnDemand, ReportFacts
from duckboot.results.rows import Interval, by_columns, column_types, columns
from duckboot.sources import Source, connection_of, opened, rereadable
from duckboot.sources.frames import is_frame
from duckboot.support.records import record


def query(
    sql: str | duckdb.DuckDBPyRelation,
    *,
    tables: Mapping[str, Any] | None = None,
    connection: duckdb.DuckDBPyConnection | None = None,
    progress: Progress | None = None,
    **options: Unpack[QueryKeywords],
) -> Result[Interval]:
    """Return a confidence interval for each number in a query's result that depends on the sample.

    The query's other columns are the result's `by` columns. `unit` is the column whose rows are resampled together, or
    maps tables to theirs. `tables` gives names to frames, or to any other source, and a frame is also found by
    its variable's name. The options for files apply to those in `tables`.
    `params` has the values of `$name` or `?`. docs/queries.md has the rest.
    """
    if isinstance(sql, duckdb.DuckDBPyRelation):
        sql, connection = sql.sql_query(), connection or connection_of(sql)
    reading, others = split_file_options(options)
    request = QueryRequest.of(sql, others)
    if tables is not None and not (isinstance(tables, Mapping) and all(isinstance(name, str) for name in tables)):
        raise UsageError(f"tables must map names to frames or files, not be {tables!r:.60}.")
    given = {name.lower(): source for name, source in (tables or {}).items()}
    caller = sys._getframe(1)
    frames = _frames_named_in(request.text, ChainMap(caller.f_locals, caller.f_globals))
    frames = {name: frame for name, frame in frames.items() if name.lower() not in given}
    connection = connection or next(filter(None, map(connection_of, [*given.values(), *frames.values()])), None)
    sources = {name: rereadable(source) for name, source in (_found_by_duckdb(frames, connection) | given).items()}
    return _QueryCall(request, sources, reading, connection, progress).result()


def _frames_named_in(text: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the caller's variables that hold a frame or a relation, and that the query names as tables."""
    nodes = list(syntax.walk_parts(parse_query(text, "The query")))
    ctes = {cte.name.lower() for node in nodes if syntax.is_query(node) for cte in syntax.ctes(node)}
    paths = [syntax.table_path(node) for node in nodes if syntax.is_table(node)]
    names = [path[0] for path in paths if len(path) == 1 and path[0].lower() not in ctes]
    return {name: variables[name] for name in names if is_frame(variables.get(name))}


def _found_by_duckdb(frames: dict[str, Any], connection: duckdb.DuckDBPyConnection | None) -> dict[str, Any]:
    """Return the frames that DuckDB would read by their names: its settings allow it, and no table has the name."""
    if not frames:
        return {}
    with connected(connection) as chosen:
        allowed = "SELECT current_setting('enable_external_access') AND current_setting('python_enable_replacements')"
        if not chosen.sql(allowed).fetchall()[0][0]:
            return {}
        return {name: frame for name, frame in frames.items() if not Catalog(chosen).has_table([name])}


@record
class _QueryCall:
    """This is a valid query with its sources, by name. It can be run again, for its joint replicates."""

    request: QueryRequest
    sources: dict[str, Any]
    reading: FileOptions
    connection: duckdb.DuckDBPyConnection | None
    progress: Progress | None

    def result(self) -> Result[Interval]:
        """Run the query, and return a result row for each figure of each of its rows, beside that row's labels."""
        answered = self._run(jointly=False)
        plan, rows = answered.plan, answered.rows
        metrics = tuple(plan.names[column] for column in plan.metrics)
        spec = self.request.spec.changed(
            metrics=metrics, by=tuple(as_column(plan.names[column]) for column in plan.labels)
        )
        query_rows = np.arange(len(rows)) // len(metrics)  # the row of the query that each result row is from
        types = column_types("ci")
        arrays = [labels.take(query_rows) for labels in answered.shown.labels.columns]
        arrays += [pa.array([row[name] for row in rows], TYPES[types[name]][1]) for name in columns(spec)]
        table = pa.table(arrays, [*by_columns(spec), *columns(spec)])

        def replicates() -> pa.Table:
            # A plain GROUP BY needed no joint resamples, so it is run again for them.
            answered.check_returned()
            whole = answered if answered.drawn else self._run(jointly=True)
            return _replicates(whole, answered, table.select([*by_columns(spec), "metric"]))

        def distribution(position: int) -> dict[str, Any]:
            return {"estimate": answered.replicates(position)}

        groups = query_rows.tolist()
        subtotals = {
            position: answered.subtotals[row] for position, row in enumerate(groups) if row in answered.subtotals
        }
        facts = ReportFacts([row.for_reports() for row in rows], groups, query=self.request.text, subtotals=subtotals)
        return Result(spec, table, OnDemand(lambda: self.request.text, replicates, distribution), facts)

    def _run(self, jointly: bool) -> QueryRows:
        """Open the sources and run the query. `jointly` asks for joint replicates even if the intervals need none."""
        options = replace(self.reading, keys=key_columns(self.request), boolean_keys=True)
        with connected(self.connection) as connection, ExitStack() as stack:
            sources = {
                name: stack.enter_context(opened(given, connection, options)) for name, given in self.sources.items()
            }
            tables = {name.lower(): _as_table(source) for name, source in sources.items()}
            answered = QueryRun(Catalog(connection, tables), self.request, self.progress, jointly).rows()
        for row, source in product(answered.rows, sources.values()):
            for note in source.notes:
                row.add(note)
        return answered


def _as_table(source: Source) -> str:
    """Return SQL for a source without the columns that reading it added, which `SELECT *` must not show."""
    return f"(SELECT COLUMNS(lambda name: name NOT LIKE 'duckboot\\_%' ESCAPE '\\') FROM {source.sql})"


def _replicates(joint: QueryRows, shown: QueryRows, naming: pa.Table) -> pa.Table:
    """Return the table of a query's replicates: a row for each resample of each result row.

    `shown` is the run whose result the user has, and `naming` has its rows' labels. `joint` is a run that drew all the
    rows with one set of weights. The two may be different runs, which without an ORDER BY may give their rows in
    different orders, so rows are matched by key.
    """
    metrics, joint_rows = len(shown.by_metric), {key: row for row, key in enumerate(joint.keys.tolist())}
    values = [
        joint.replicates(joint_rows[key] * metrics + metric) if key in joint_rows else np.zeros(0)
        for key in shown.keys.tolist()
        for metric in range(metrics)
    ]
    table = naming.take(np.repeat(np.arange(len(values)), list(map(len, values))))
    table = table.append_column("resample", [np.concatenate([np.arange(1, len(each) + 1) for each in values])])
    estimates = np.concatenate(values)
    return table.append_column("estimate", pa.array(estimates, mask=~np.isfinite(estimates)))
