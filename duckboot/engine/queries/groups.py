"""Each of a query's aggregations is worked out once on the sample, and kept as a temporary table while it runs."""

import itertools
from contextlib import ExitStack, suppress

import duckdb

from duckboot.engine.lateral import DRAWS, OWN_DRAW, PLACE
from duckboot.metrics.groups import slot_name
from duckboot.metrics.numbers import as_number
from duckboot.queries.binder import QueryBinder
from duckboot.queries.relations import GROUP, Aggregation, measure_name
from duckboot.queries.resolver.catalog import is_integer, is_temporal
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.sampling import QuerySampling
from duckboot.request.errors import DuckbootError
from duckboot.support.records import record

_serial = itertools.count()


@record
class GroupTable:
    """A group table holds one aggregation's result on the sample: a row for each group, with its keys and measures."""

    aggregation: Aggregation
    name: str
    start: int  # the position of its first row, among those of all the tables
    rows: list[tuple[int, list[float | None]]]  # each group's id and measures
    is_calendar: bool  # whether its keys are all dates

    @property
    def observed(self) -> str:
        """Return SQL for the table's rows as they are on the sample."""
        return f"FROM {self.name}"

    def drawn(self, as_integers: bool) -> str:
        """Return SQL for the table's rows in one draw, with the drawn measures in place of the sample's.

        Whole numbers stay floats unless the query needs them `as_integers`, since HUGEINT is slow.
        """
        if not self.aggregation.measures:
            return self.observed
        values = []
        for slot, kind in enumerate(self.aggregation.types):
            value = slot_name(slot)
            if kind == "INTERVAL":
                value = f"to_microseconds(({value} * 1e6)::BIGINT)"
            elif as_integers and is_integer(kind):
                value = f"TRY_CAST({value} AS {kind})"
            values.append(f"{value} AS {measure_name(slot)}")
        rows = f"FROM {DRAWS} JOIN {self.name} AS own USING ({PLACE}) WHERE {OWN_DRAW}"
        return f"SELECT own.* REPLACE ({', '.join(values)}) {rows}"


def store_tables(
    binder: QueryBinder, sampling: QuerySampling, most_groups: int, shown_rows: int, cleanup: ExitStack
) -> list[GroupTable]:
    """Store each aggregation's result on the sample, and return the tables, which are dropped when `cleanup` closes.

    An aggregation may read earlier ones, so they are stored in order. `most_groups` limits their rows in all. Past
    it, a query whose `shown_rows` are within the limit raises a Refusal, which hands it to halves.
    """
    connection, tables, start = binder.catalog.connection, list[GroupTable](), 0
    for aggregation in binder.aggregations:
        name = f"duckboot_stored{next(_serial)}"
        with_ids = (
            f"SELECT *, {sampling.group_id(aggregation)} AS {GROUP} FROM {aggregation.table} LIMIT {most_groups + 1}"
        )
        body = (
            f"SELECT *, (row_number() OVER (ORDER BY {GROUP} ASC) + {start - 1})::INTEGER AS {PLACE} FROM ({with_ids})"
        )
        earlier = {table.aggregation.table: table.observed for table in tables}
        cleanup.callback(drop_table, connection, name)
        connection.execute(f"CREATE TEMP TABLE {name} AS {binder.statement(body, earlier)}")
        rows = []
        if aggregation.measures:
            measures = ", ".join(as_number(measure_name(slot)) for slot in range(len(aggregation.measures)))
            rows = connection.sql(f"SELECT {GROUP}, [{measures}] FROM {name} ORDER BY {PLACE} ASC").fetchall()
        types = dict(binder.catalog.describe(f"FROM {name}"))
        is_calendar = all(is_temporal(types[key]) for key in aggregation.key_columns)
        tables.append(GroupTable(aggregation, name, start, rows, is_calendar))
        start += len(rows)
        if start > most_groups:
            keys = ", ".join(map(binder.quote, aggregation.keys))
            error = Refusal if shown_rows <= most_groups else DuckbootError
            raise error(
                f"GROUP BY {keys} is past the limit of {most_groups:,} groups. If it is an id, give it as [[unit]]."
            )
    return tables


def drop_table(connection: duckdb.DuckDBPyConnection, name: str) -> None:
    with suppress(duckdb.Error):  # an aborted transaction drops it itself
        connection.execute(f"DROP TABLE IF EXISTS temp.{name}")
