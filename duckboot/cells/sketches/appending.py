"""The checks that a new batch must pass before it joins a table of sketches, so that no row is lost or doubled."""

from collections.abc import Sequence

import duckdb

from duckboot.cells.sketches.compatibility import check_together
from duckboot.cells.sketches.contents import key_names
from duckboot.cells.sketches.repeats import is_date
from duckboot.metrics.groups import group_names
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

_FEWEST_MISSED_ROWS = 10  # a smaller group may vanish from a rerun because its rows were corrected


def check_append(
    connection: duckdb.DuckDBPyConnection, spec: Spec, table: str, batch: str, on_conflict: str
) -> str | None:
    """Raise an error if appending a batch of sketches to the table would count rows twice, or lose some.

    Return the statement that deletes the rows which the batch replaces, or None if there is nothing to delete.
    `on_conflict` says what to do with a date that the table already holds: 'refuse', 'replace' or 'add'.
    """
    types = {name.lower(): kind for name, kind, *_ in connection.execute(f"DESCRIBE {table}").fetchall()}
    keys = key_names(spec)
    if any(name.lower() not in types for name in [*keys, "duckboot_part"]):
        return None  # another kind of table, which the insert refuses
    append = _Append(connection, table, batch, types)
    dates = [name for name in group_names(spec) if is_date(name, append.example_value(name))]
    if on_conflict == "replace" and not dates:
        raise DuckbootError(
            "--on-conflict replace needs a date among the --by columns, to tell which rows it replaces."
        )
    if dates and on_conflict != "add":
        append.check_dates(dates, on_conflict)

    has_batch_date = append.matches_batch(dates, "=")
    may_overlap = append.matches_batch(keys, "IS NOT DISTINCT FROM")
    if on_conflict == "replace":
        append.check_no_group_is_lost(keys, dates)
        may_overlap += f" AND NOT {has_batch_date}"
    check_together(Source(f"(FROM {table} AS held WHERE {may_overlap} UNION ALL BY NAME FROM {batch})"), connection)
    return f"DELETE FROM {table} AS held WHERE {has_batch_date}" if on_conflict == "replace" else None


@record
class _Append:
    """A batch of sketches, and the table that it is about to join."""

    connection: duckdb.DuckDBPyConnection
    table: str
    batch: str
    types: dict[str, str]  # the type of each of the table's columns, by its name in lower case

    def check_dates(self, dates: list[str], on_conflict: str) -> None:
        """Raise an error if the table holds one of the batch's dates, unless the batch may safely replace it.

        `dates` are the `by` columns that hold dates. With `on_conflict` 'refuse', any date that the table holds is an
        error. Otherwise it is one only if the batch has under half as many rows for it.
        """
        label = " || ' ' || ".join(f"{self._cast(identifier(name), name)}::VARCHAR" for name in dates)
        held, new = (
            f"(SELECT {label} AS date, sum(duckboot_sums[1]) AS n FROM {sketches} GROUP BY 1)"
            for sketches in (self.table, self.batch)
        )
        query = f"SELECT date, held.n, batch.n FROM {held} AS held JOIN {new} AS batch USING (date) ORDER BY 1"
        for date, held_rows, new_rows in self.connection.execute(query).fetchall():
            named = f"{', '.join(dates)} {date!r}"
            if on_conflict == "refuse":
                raise DuckbootError(
                    f"The table already holds {named}. Give --on-conflict replace if this batch has all of that date's "
                    "rows, or --on-conflict add if they are new rows."
                )
            # A day's file often holds a few stragglers from the day before, and they must not take its place.
            if 2 * new_rows < held_rows:
                raise DuckbootError(
                    f"This would replace the {held_rows:,.0f} rows of {named} with {new_rows:,.0f}. Leave that date "
                    "out with --where, give --on-conflict add, or delete its rows from the table first."
                )

    def check_no_group_is_lost(self, keys: list[str], dates: list[str]) -> None:
        """Raise an error if replacing the batch's dates would delete a group that the batch lacks.

        A rerun for some countries or arms must not delete the others. A group that was only renamed passes, since its
        date keeps as many rows as before. So does one of fewer than `_FEWEST_MISSED_ROWS` rows.
        """
        same_date = " AND ".join(self._same_value(name, "=") for name in dates)
        names = ", ".join(map(identifier, keys))
        held = f"""
            SELECT {names}, sum(duckboot_sums[1]) AS duckboot_rows,
                sum(duckboot_rows) OVER (PARTITION BY {", ".join(map(identifier, dates))}) AS duckboot_total
            FROM {self.table} AS held WHERE {self.matches_batch(dates, "=")} GROUP BY {names}"""
        largest_lost = f"""
            SELECT duckboot_rows, [{", ".join(f"{identifier(name)}::VARCHAR" for name in keys)}] FROM ({held}) AS held
            WHERE duckboot_rows >= {_FEWEST_MISSED_ROWS} AND NOT {self.matches_batch(keys, "IS NOT DISTINCT FROM")}
                AND duckboot_total > (SELECT sum(duckboot_sums[1]) FROM {self.batch} AS batch WHERE {same_date})
            ORDER BY 1 DESC, 2 ASC LIMIT 1"""
        for rows, values in self.connection.execute(largest_lost).fetchall():
            named = ", ".join(f"{name} {value!r}" for name, value in zip(keys, values, strict=True))
            raise DuckbootError(
                f"This would delete the {rows:,.0f} rows of {named}, and the batch has none. Sketch all of that date's "
                "rows, or delete that group from the table first."
            )

    def example_value(self, column: str) -> str | None:
        """Return one of the batch's values of this column, as text."""
        query = f"SELECT max({identifier(column)}::VARCHAR) FROM {self.batch}"
        text: str | None = self.connection.execute(query).fetchall()[0][0]
        return text

    def matches_batch(self, columns: Sequence[str], operator: str) -> str:
        """Return SQL for whether the table's row `held` has values in these columns that the batch has too."""
        same = " AND ".join(self._same_value(name, operator) for name in columns) or "true"
        distinct = f"SELECT DISTINCT {', '.join(map(identifier, columns)) or 1} FROM {self.batch}"
        return f"EXISTS (FROM ({distinct}) AS batch WHERE {same})"

    def _same_value(self, column: str, operator: str) -> str:
        return f"held.{identifier(column)} {operator} {self._cast(f'batch.{identifier(column)}', column)}"

    def _cast(self, sql: str, column: str) -> str:
        """Return SQL that casts a value to the type of the table's column, as the insert will."""
        return f"TRY_CAST({sql} AS {self.types[column.lower()]})"
