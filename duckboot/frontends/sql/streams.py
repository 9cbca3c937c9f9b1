"""DuckDB 1.5 shares a registered stream's rows out among a statement's scans, where 2 refuses the second scan.

A macro's compiler cannot tell a stream from a temporary table or a CTE, since its cursor sees none of them. So on 1.5
a statement reads each of those once, and keeps the rows.
"""

from dataclasses import dataclass, field

import duckdb

from duckboot.cells.clauses import cte, select, statement
from duckboot.sources import Source
from duckboot.support.versions import DUCKDB_1

_POSITION = "duckboot_kept_position"  # a materialised CTE does not keep the order of its rows


@dataclass
class Kept:
    caller: duckdb.DuckDBPyConnection
    ctes: list[str] = field(default_factory=list)

    def source(self, given: Source) -> Source:
        """What the statement should read in its place."""
        if not DUCKDB_1 or given.rows is not None or self._is_seen(given):
            return given
        name = f"duckboot_kept{len(self.ctes)}"
        self.ctes.append(
            cte(name, select(["*", f"row_number() OVER () - 1 AS {_POSITION}"], f"FROM {given.sql}"), True)
        )
        return Source(name, position=_POSITION, notes=given.notes)

    def around(self, sql: str) -> str:
        return statement(self.ctes, f"FROM (\n{sql}\n)") if self.ctes else sql

    def _is_seen(self, source: Source) -> bool:
        with self.caller.cursor() as cursor:
            try:
                cursor.sql(f"FROM {source.sql}")
            except duckdb.Error:
                return False
        return True
