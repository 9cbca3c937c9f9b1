"""This sees that the events and the assignments can be joined on the unit, whose column each table types for itself."""

from dataclasses import replace

import duckdb

from duckboot.engine.preparation import check_holds_rows
from duckboot.queries.resolver.catalog import Catalog, is_integer
from duckboot.request.errors import DuckbootError, quote_names
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.sql_text import identifier


def matched_events(connection: duckdb.DuckDBPyConnection, spec: Spec, events: Source, assignments: Source) -> Source:
    """Return the events, with no unit in place of a word such as 'guest' if the assignments' ids are not text.

    No unit can have such an id, and the join would fail on it. Raise an error if either table lacks the unit's column.
    """
    if spec.population.sketched:
        return events
    logged = _unit_types(connection, spec, events, "events")
    assigned = _unit_types(connection, spec, assignments, "assignments")
    original, items = assignments.copy_of or assignments, []  # the SQL that a result shows must outlive a copy
    for name in spec.sampling.unit:
        if logged[name] == "VARCHAR" and (is_integer(assigned[name]) or assigned[name] in ("DOUBLE", "UUID")):
            column = identifier(name)
            # In a SQL function, a CTE may stand in the place of the table that was seen here.
            is_other = f"(SELECT column_type FROM (DESCRIBE SELECT {column} FROM {original.sql})) = 'VARCHAR'"
            could_match = f"TRY_CAST({column} AS {assigned[name]}) IS NOT NULL OR {is_other}"
            items.append(f"CASE WHEN {could_match} THEN {column} END AS {column}")
    return _with_columns(events, ", ".join(items)) if items else events


def _unit_types(connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, table: str) -> dict[str, str]:
    """Return the SQL type of each of the unit's columns in a source, which messages call `table`."""
    described = dict(Catalog(connection).describe(f"FROM {source.sql} LIMIT 0"))
    check_holds_rows(spec, described)
    types = {name.lower(): kind for name, kind in described.items()}
    for name in spec.sampling.unit:
        if name.lower() not in types:
            raise DuckbootError(
                f"[[unit]] names a missing column, {name!r}: the {table} have {quote_names(list(described))}. It needs "
                "one name in both the events and the assignments. To rename it, give one of them as a query."
            )
    return {name: types[name.lower()] for name in spec.sampling.unit}


def _with_columns(source: Source, items: str) -> Source:
    """Return the source with some of its columns replaced by these select items."""
    original = source.copy_of and _with_columns(source.copy_of, items)
    return replace(source, sql=f"(SELECT * REPLACE ({items}) FROM {source.sql})", position=None, copy_of=original)
