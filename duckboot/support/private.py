"""An in-memory database of our own, for work that must not touch the caller's: parsing, and arithmetic in a UDF."""

from functools import cache

import duckdb


@cache
def _database(sealed: bool) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": not sealed, "autoinstall_known_extensions": False})


def cursor(*, sealed: bool = False) -> duckdb.DuckDBPyConnection:
    """A connection for one thread's use. Its temporary objects go when it is closed.

    A `sealed` one reads no files. It is for a user's SQL, which here would escape the caller's settings.
    """
    return _database(sealed).cursor()
