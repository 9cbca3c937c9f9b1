"""What differs between DuckDB 1.5 and 2, besides the syntax trees, which `metrics.syntax` reads."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from duckboot.support.sql_text import identifier

DUCKDB_1 = duckdb.__version__.startswith("1.")
# Has `read_json` match keys as SQL does names. Without it, a key's second spelling becomes an empty column.
JSON_KEYS = "" if DUCKDB_1 else ", case_insensitive_keys = true"

_POLICY = "current_transaction_invalidation_policy"
_LENIENT = "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE"


@contextmanager
def lenient(connection: duckdb.DuckDBPyConnection) -> Iterator[duckdb.DuckDBPyConnection]:
    """Within the block, let an open transaction survive parser and binder errors, and so all of ours.

    DuckDB 2 needs a setting for that, which is put back afterwards. See also `sql_text.recoverable`. If the
    connection's configuration is locked, the setting is left as it is.
    """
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


def as_globbed(path: str) -> str:
    """Return the name that DuckDB gives this file when it finds it by a glob. Version 1.5 puts ./ before it."""
    return os.path.join(os.curdir if DUCKDB_1 else "", os.path.normpath(path))


def hidden_scan(connection: duckdb.DuckDBPyConnection, *view: str) -> str | None:
    """Return ARROW_SCAN or PANDAS_SCAN if a view stands for a registered frame, and None if it stands for a relation.

    DuckDB 1.5 keeps no SQL for either kind of view, so only the query plan tells them apart.
    """
    [(_, plan)] = connection.execute(f"EXPLAIN (FORMAT json) FROM {'.'.join(map(identifier, view))}").fetchall()
    steps = set(re.findall(r'"name": "(\w+)', plan))
    return steps.pop() if steps in ({"ARROW_SCAN"}, {"PANDAS_SCAN"}) else None


def unguarded_stream(connection: duckdb.DuckDBPyConnection, sql: str) -> str | None:
    """Return the name of a registered Arrow stream that the SQL reads, directly or through views, or None.

    DuckDB 2 refuses to scan a stream twice, but in 1.5 the second scan silently gets whatever rows the first one left.
    A stream is recognised by counting its rows twice, which uses it up, so the caller must then refuse the request.
    """
    if not DUCKDB_1:
        return None
    listing = "SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal"
    views, to_search = connection.execute(listing).fetchall(), [sql]
    while to_search:
        text = to_search.pop()
        for view in [each for each in views if re.search(rf"(?<!\w){re.escape(each[2])}(?!\w)", text, re.I)]:
            views.remove(view)
            *path, definition = view
            if definition:
                to_search.append(definition)
            elif hidden_scan(connection, *path):
                count = f"SELECT count(*) FROM {'.'.join(map(identifier, path))}"
                if connection.execute(count).fetchall() != connection.execute(count).fetchall():
                    return str(path[-1])
    return None
