"""A guard against reading an Arrow stream twice in one statement.

DuckDB 1.5 shares a registered stream's rows out among a statement's scans, where 2 refuses the second scan. A macro's
compiler cannot tell a stream from a temporary table or a CTE, since its cursor sees none of them. So on 1.5 a statement
reads each of those once, and keeps the rows.
"""

from dataclasses import dataclass, field

import duckdb

from duckboot.cells.clauses import cte, select, statement
from duckboot.sources import Source
from duckboot.support.versions import DUCKDB_1

_POSITION = "duckboot_kept_position"  # a materialised CTE does not keep the order of its rows


@dataclass
class Kept:
    """The materialised CTEs that hold the rows of those sources of a statement that might be streams."""

    caller: duckdb.DuckDBPyConnection
    ctes: list[str] = field(default_factory=list)

    def source(self, given: Source) -> Source:
        """Return what the statement should read for a source: the source itself, or a new CTE if it may be a stream."""
        if not DUCKDB_1 or given.rows is not None or self._is_visible_to_cursor(given):
            return given
        name = f"duckboot_kept{len(self.ctes)}"
        self.ctes.append(
            cte(name, select(["*", f"row_number() OVER () - 1 AS {_POSITION}"], f"FROM {given.sql}"), True)
        )
        return Source(name, position=_POSITION, notes=given.notes)

    def around(self, sql: str) -> str:
        """Return the statement with the CTEs that `source` has made put before it."""
        return statement(self.ctes, f"FROM (\n{sql}\n)") if self.ctes else sql

    def _is_visible_to_cursor(self, source: Source) -> bool:
        """Return whether a new cursor can read the source, which shows that it is not a registered stream."""
        with self.caller.cursor() as cursor:
            try:
                cursor.sql(f"FROM {source.sql}")
            except duckdb.Error:
                return False
        return True
