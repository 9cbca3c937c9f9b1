"""The aggregations' tables, as DuckDB works them out on the sample. They are temporary tables while a query runs."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import duckdb

from duckboot.engine.lateral import DRAWS, OWN_DRAW, PLACE
from duckboot.metrics.numbers import as_number
from duckboot.metrics.over_groups import slot_name
from duckboot.queries.binder import QueryBinder
from duckboot.queries.catalog import is_integer, is_temporal
from duckboot.queries.relations import GROUP, Aggregation, measure_name
from duckboot.queries.sampling import Sampling
from duckboot.request.errors import DuckbootError

_serial = itertools.count()


@dataclass(frozen=True)
class GroupTable:
    aggregation: Aggregation
    name: str
    start: int  # the position of its first row, among those of all the tables
    rows: list[tuple[int, list[float | None]]]  # each group's id and measures
    is_calendar: bool  # whether its keys are all dates

    @property
    def observed(self) -> str:
        return f"FROM {self.name}"

    def drawn(self, as_integers: bool) -> str:
        """SQL for its rows in one draw. Whole numbers come as floats if they can, since HUGEINT is slow."""
        if not self.aggregation.measures:
            return self.observed
        values = []
        for place, kind in enumerate(self.aggregation.types):
            value = slot_name(place)
            if kind == "INTERVAL":
                value = f"to_microseconds(({value} * 1e6)::BIGINT)"
            elif as_integers and is_integer(kind):
                value = f"TRY_CAST({value} AS {kind})"
            values.append(f"{value} AS {measure_name(place)}")
        rows = f"FROM {DRAWS} JOIN {self.name} AS own USING ({PLACE}) WHERE {OWN_DRAW}"
        return f"SELECT own.* REPLACE ({', '.join(values)}) {rows}"


@contextmanager
def stored(connection: duckdb.DuckDBPyConnection) -> Iterator[list[GroupTable]]:
    """A list for `store` to fill. Its tables are dropped at the end."""
    tables: list[GroupTable] = []
    try:
        yield tables
    finally:
        for each in tables:
            with suppress(duckdb.Error):  # an aborted transaction drops them itself
                connection.execute(f"DROP TABLE IF EXISTS temp.{each.name}")


def store(binder: QueryBinder, sampling: Sampling, tables: list[GroupTable], most: int) -> None:
    """`most` is the limit on the groups of all the tables."""
    connection, start = binder.catalog.connection, 0
    for aggregation in binder.aggregations:
        name = f"duckboot_stored{next(_serial)}"
        identified = f"SELECT *, {sampling.group_id(aggregation)} AS {GROUP} FROM {aggregation.table} LIMIT {most + 1}"
        body = f"SELECT *, row_number() OVER (ORDER BY {GROUP} ASC) + {start - 1} AS {PLACE} FROM ({identified})"
        earlier = {each.aggregation.table: each.observed for each in tables}
        keys = aggregation.key_columns
        rows: list[tuple[int, list[float | None]]] = []
        tables.append(GroupTable(aggregation, name, start, rows, False))
        connection.execute(f"CREATE TEMP TABLE {name} AS {binder.statement(body, earlier)}")
        if aggregation.measures:
            measures = ", ".join(as_number(measure_name(place)) for place in range(len(aggregation.measures)))
            rows += connection.sql(f"SELECT {GROUP}, [{measures}] FROM {name} ORDER BY {PLACE} ASC").fetchall()
        types = dict(binder.catalog.describe(f"FROM {name}"))
        tables[-1] = GroupTable(aggregation, name, start, rows, all(is_temporal(types[each]) for each in keys))
        start += len(rows)
        if start > most:
            keys_shown = ", ".join(map(binder.quote, aggregation.keys))
            raise DuckbootError(
                f"GROUP BY {keys_shown} is past the limit of {most:,} groups. If it is an id, give it as [[unit]]."
            )
