"""An in-memory database of our own, for work that must not touch the caller's: parsing, and arithmetic in a UDF."""

from functools import cache
from weakref import WeakSet

import duckdb

_cursors: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()


@cache
def _database(sealed: bool) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": not sealed, "autoinstall_known_extensions": False})


def cursor(*, sealed: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection for one thread's use. Its temporary objects go when it is closed.

    A `sealed` one reads no files. It is for a user's SQL, which here would escape the caller's settings.
    """
    made = _database(sealed).cursor()
    _cursors.add(made)
    return made


def is_ours(connection: duckdb.DuckDBPyConnection) -> bool:
    return connection in _cursors
