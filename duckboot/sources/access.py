"""Keeps to the files that the caller's database may read.

A file is examined here before that database opens it, and an error about it may quote its lines.
"""

import glob
import os
from weakref import WeakValueDictionary

import duckdb

from duckboot.request.errors import DuckbootError
from duckboot.sources.paths import File, listed, matching
from duckboot.support.quoting import literal

# What a macro tells a UDF of the connection that calls it: a ticket that cannot be guessed, for `caller` to read.
CALLER = "duckboot_caller()"
_callers: WeakValueDictionary[str, duckdb.DuckDBPyConnection] = WeakValueDictionary()
_default: list[duckdb.DuckDBPyConnection] = []  # DuckDB's default connection outlives its Python object, unless held


def ticket(connection: duckdb.DuckDBPyConnection) -> str:
    """The statement that defines CALLER on this connection."""
    if connection is duckdb.default_connection():
        _default[:] = [connection]
    _callers[token := os.urandom(16).hex()] = connection
    return f"CREATE OR REPLACE TEMP MACRO {CALLER} AS '{token}'"


def caller(token: object) -> duckdb.DuckDBPyConnection:
    if (connection := _callers.get(str(token))) is None:
        raise DuckbootError("Call duckboot.register on this connection, and use the boot_ functions.")
    return connection


def readable(pattern: str, connection: duckdb.DuckDBPyConnection | None) -> list[File]:
    """The files that match. The refusal is the same whether or not there are any."""
    if connection is None:
        return matching(pattern)
    if may_look(pattern, connection) and _allows(listed(files := matching(pattern)), connection):
        return files
    raise DuckbootError(
        f"This connection's settings forbid reading {pattern!r}. See enable_external_access and allowed_directories."
    )


def may_look(pattern: str, connection: duckdb.DuckDBPyConnection) -> bool:
    # Escaped, so that nothing is listed. ** may stand for no folder, and a .. after it then leads further up.
    place = glob.escape(os.path.expanduser(pattern).replace("**/", ""))
    return any(_allows(literal(each), connection) for each in (place, f"{place}/file"))


def _allows(paths: str, connection: duckdb.DuckDBPyConnection) -> bool:
    try:
        with connection.cursor() as cursor:  # an error would abort the caller's transaction
            cursor.execute(f"SELECT count(*) FROM glob({paths})").fetchall()
    except duckdb.PermissionException:
        return False
    return True
