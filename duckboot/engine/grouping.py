"""Tells a `by` column from an expression, by the columns that the sources have."""

from contextlib import suppress

import duckdb

from duckboot.metrics.groups import is_in_doubt, resolved
from duckboot.request.spec import Spec
from duckboot.sources import Source


def with_groups(connection: duckdb.DuckDBPyConnection, spec: Spec, *sources: Source | None) -> Spec:
    if not any(map(is_in_doubt, spec.population.by)):
        return spec
    relations = [connection.sql(f"FROM {each.sql} LIMIT 0") for each in sources if each]
    return resolved(spec, {name.lower() for each in relations for name in each.columns})


def with_visible_groups(caller: duckdb.DuckDBPyConnection, spec: Spec, *sources: Source | None) -> Spec:
    """For a table macro. Its caller is busy, and a cursor sees none of the caller's CTEs and temporary tables."""
    if any(map(is_in_doubt, spec.population.by)):
        with caller.cursor() as cursor, suppress(duckdb.Error):
            return with_groups(cursor, spec, *sources)
    return spec
