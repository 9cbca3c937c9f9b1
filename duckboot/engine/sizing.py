"""Counts a table's rows, where that is free and would spare the statement the steps that only large sources need."""

from dataclasses import replace

import duckdb

from duckboot.cells.plan import prepares_for_size
from duckboot.engine.statement import Statement
from duckboot.metrics.plan import plan
from duckboot.sources import Source


def sized(connection: duckdb.DuckDBPyConnection, asked: Statement) -> Statement:
    """For a statement that will run on this same connection."""
    if (counted := _counted(connection, asked)) is None:
        return asked
    return replace(asked, source=counted)


def with_likely_size(cursor: duckdb.DuckDBPyConnection, asked: Statement) -> Statement:
    """For a statement inside a query, to which the name may mean something else."""
    if (counted := _counted(cursor, asked)) is None:
        return asked
    return replace(asked, source=replace(asked.source, likely_rows=counted.rows))


def _counted(connection: duckdb.DuckDBPyConnection, asked: Statement) -> Source | None:
    spec, source = asked.spec, asked.source
    if source.rows is not None or not source.rescan or asked.assignments or spec.population.sketched:
        return None
    if not prepares_for_size(spec, plan(spec)):
        return None
    try:
        # Only a stored table has a rowid that is none of its columns.
        if "rowid" in map(str.lower, connection.sql(f"FROM {source.sql} LIMIT 0").columns):
            return None
        [(rows, last)] = connection.sql(f"SELECT count(*), max(rowid) FROM {source.sql}").fetchall()
    except (duckdb.BinderException, duckdb.CatalogException):
        return None
    return replace(source, rows=rows, position="rowid" if last == rows - 1 else None)
