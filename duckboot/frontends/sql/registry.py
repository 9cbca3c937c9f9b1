"""The creation of duckboot's UDFs and macros on a connection."""

import threading
from contextlib import suppress
from typing import Any

import duckdb

from duckboot.engine.failures import explained
from duckboot.frontends.sql import building_blocks, queries, running, verbs
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.sources import access

# Held here for good: DuckDB goes on calling them after the connection that registered them has closed.
UDFS = {**verbs.UDFS, **building_blocks.UDFS, **queries.UDFS}
_lock = threading.Lock()


def register(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Load duckboot's SQL functions, and return the connection.

    Call it on each connection or cursor that needs them. Nothing is stored in the database.
    """
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise UsageError(f"connection must come from duckdb.connect(), not be {connection!r:.60}.")
    try:
        register_udfs(connection)
        macros = [access.ticket(connection), *verbs.macros(), *building_blocks.macros(), *queries.macros()]
        connection.execute(";\n".join(macros))
    except duckdb.Error as error:
        raise explained(error) from None
    # Let Ctrl-C stop this connection's runs. The query fetches its ticket, the name by which UDFs find it.
    running.heed_interrupts(connection.execute(f"SELECT {access.CALLER}").fetchall()[0][0])
    return connection


def register_udfs(connection: duckdb.DuckDBPyConnection) -> None:
    """Create the UDFs unless they exist. They belong to the whole database, so another cursor may have made them."""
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
    """Create every UDF on this connection. Each is given NULL arguments too, since NULL stands for a default."""
    for name, udf in UDFS.items():
        options: dict[str, Any] = {"type": "arrow" if udf.arrow else "native", "null_handling": "special"}
        connection.create_function(
            name, udf.outcome, udf.parameters, udf.outcome_type, side_effects=not udf.pure, **options
        )


def _has_udfs(connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether this connection can see the UDFs, by binding a call to one without running it."""
    try:
        connection.sql("SELECT duckboot_begin(NULL, NULL, NULL, NULL)")
    except duckdb.CatalogException:
        return False
    return True
