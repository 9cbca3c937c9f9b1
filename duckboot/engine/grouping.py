"""Tells a `by` column from an expression, by the columns that the sources have."""

from contextlib import suppress

import duckdb

from duckboot.metrics.groups import needs_schema, resolve_groups
from duckboot.request.spec import Spec
from duckboot.sources import Source


def with_groups(connection: duckdb.DuckDBPyConnection, spec: Spec, *sources: Source | None) -> Spec:
    """Return the request with each entry of `by` settled as a column or an expression, by the sources' columns."""
    if not any(map(needs_schema, spec.population.by)):
        return spec
    relations = [connection.sql(f"FROM {source.sql} LIMIT 0") for source in sources if source]
    return resolve_groups(spec, {name.lower() for relation in relations for name in relation.columns})


def with_visible_groups(caller: duckdb.DuckDBPyConnection, spec: Spec, *sources: Source | None) -> Spec:
    """Return `with_groups` for a table macro, or the request as it is if a cursor cannot see the sources."""
    if any(map(needs_schema, spec.population.by)):
        with caller.cursor() as cursor, suppress(duckdb.Error):
            return with_groups(cursor, spec, *sources)
    return spec
