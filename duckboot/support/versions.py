"""What differs between DuckDB 1.5 and 2, besides the syntax trees, which `metrics.syntax` reads."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

DUCKDB_1 = duckdb.__version__.startswith("1.")

_POLICY = "current_transaction_invalidation_policy"
_LENIENT = "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE"


@contextmanager
def lenient(connection: duckdb.DuckDBPyConnection) -> Iterator[duckdb.DuckDBPyConnection]:
    """Lets an open transaction outlive parser and binder errors, and so all of ours. See `stopping.recoverable`."""
    if DUCKDB_1:  # which always does
        yield connection
        return
    names = (_POLICY, "default_transaction_invalidation_policy", "lock_configuration")
    settings = ", ".join(f"current_setting('{name}')" for name in names)
    [(current, default, locked)] = connection.execute(f"SELECT {settings}").fetchall()
    if locked or default == _LENIENT:
        yield connection
        return
    connection.execute(f"SET {_POLICY} = '{_LENIENT}'")
    try:
        yield connection
    finally:
        with suppress(duckdb.Error):  # an aborted transaction takes no statement, and the next starts afresh
            connection.execute(f"SET {_POLICY} = '{current}'")
