"""Limits reading to the files that the caller's database may read, and tells a SQL function who its caller is.

A file is examined here before that database opens it, and an error about it may quote its lines.
"""

import glob
import os
from weakref import WeakValueDictionary

import duckdb

from duckboot.request.errors import DuckbootError
from duckboot.sources.paths import File, matching, paths_sql
from duckboot.support.sql_text import literal

# What a macro tells a UDF of the connection that calls it: a ticket that cannot be guessed, for `caller` to read.
CALLER = "duckboot_caller()"
_callers: WeakValueDictionary[str, duckdb.DuckDBPyConnection] = WeakValueDictionary()
# DuckDB's default connection outlives its Python object, so we hold that object to keep its ticket valid.
_held_default: list[duckdb.DuckDBPyConnection] = []


def ticket(connection: duckdb.DuckDBPyConnection) -> str:
    """Give the connection a secret token, and return the statement that defines the macro CALLER to return it.

    A UDF cannot see the connection that calls it. Our macros pass it this token, by which `caller` finds the
    connection, so that its limits on reading files can be applied.
    """
    if connection is duckdb.default_connection():
        _held_default[:] = [connection]
    token = os.urandom(16).hex()
    _callers[token] = connection
    return f"CREATE OR REPLACE TEMP MACRO {CALLER} AS '{token}'"


def caller(token: object) -> duckdb.DuckDBPyConnection:
    """Return the connection that was given this token, which a SQL function got from the macro CALLER."""
    if (connection := _callers.get(str(token))) is None:
        raise DuckbootError("Call duckboot.register on this connection, and use the boot_ functions.")
    return connection


def readable(pattern: str, connection: duckdb.DuckDBPyConnection | None) -> list[File]:
    """Return the files that match a path or glob, or raise an error if the connection's settings forbid reading them.

    The error is the same whether or not any file matches, so that it reveals nothing.
    """
    if connection is None:
        return matching(pattern)
    if may_look(pattern, connection) and _may_list(paths_sql(files := matching(pattern)), connection):
        return files
    raise DuckbootError(
        f"This connection's settings forbid reading {pattern!r}. See enable_external_access and allowed_directories."
    )


def may_look(pattern: str, connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether the connection may read at this path or glob, taken as a file or as a folder."""
    # The pattern is escaped, so that no folder is listed. ** may match no folder, and a .. after it then leads higher.
    place = glob.escape(os.path.expanduser(pattern).replace("**/", ""))
    return any(_may_list(literal(each), connection) for each in (place, f"{place}/file"))


def _may_list(paths: str, connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether the connection's settings let it list these paths, which are given as SQL."""
    try:
        with connection.cursor() as cursor:  # an error would abort the caller's transaction
            cursor.execute(f"SELECT count(*) FROM glob({paths})").fetchall()
    except duckdb.PermissionException:
        return False
    return True
