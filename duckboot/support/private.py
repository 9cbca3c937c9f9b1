"""An in-memory database of our own, for work that must not touch the caller's: parsing, and arithmetic in a UDF."""

from functools import cache
from weakref import WeakSet

import duckdb

_cursors: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()


@cache
def _database(sealed: bool) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": not sealed, "autoinstall_known_extensions": False})


def cursor(*, sealed: bool = False) -> duckdb.DuckDBPyConnection:
    """Return a new connection to our private database, for one thread. Its temporary objects go when it is closed.

    A `sealed` one can read no files. Use that for a user's SQL, which here is outside the limits of their own
    connection.
    """
    connection = _database(sealed).cursor()
    _cursors.add(connection)
    return connection


def is_ours(connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether the connection is to our private database, and not to the user's."""
    return connection in _cursors
