"""Runs a query over the groups' aggregates on many draws of them at once, by making it the inside of a LATERAL join."""

from collections.abc import Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.metrics.numbers import as_number
from duckboot.metrics.over_groups import slot_name
from duckboot.support.arrays import Floats, Integers

DRAWS = "duckboot_draws"  # a row for each group in each draw
PLACE = "duckboot_place"  # its column with the group's position
OWN_DRAW = "duckboot_draw = duckboot_batch.duckboot_number"  # the condition for the rows of one draw


@dataclass(frozen=True)
class Lateral:
    """`query` reads DRAWS. It gives `key`, which tells its rows apart, and `figures`."""

    connection: duckdb.DuckDBPyConnection
    query: str
    key: str
    figures: Sequence[str]
    keys: Integers  # of the rows that are wanted, in order
    may_vanish: Integers  # the groups that are missing from a draw in which their first slot is zero

    def __call__(self, values: Floats) -> Floats:
        """From [group, slot, draw] to [figure and row, draw]. A row that a draw has twice gets no value there."""
        count = values.shape[-1]
        figures = (f"coalesce({as_number(each)}, 'nan') AS figure{place}" for place, each in enumerate(self.figures))
        sql = (
            f"SELECT duckboot_number AS draw, {self.key} AS key, {', '.join(figures)}\n"
            f"FROM range({count}) AS duckboot_batch(duckboot_number), LATERAL (\n{self.query}\n)"
        )
        self.connection.register(DRAWS, self._table(values))
        try:
            found = self.connection.sql(sql).fetchnumpy()
        finally:
            self.connection.unregister(DRAWS)
        order = np.argsort(self.keys)
        rows = order[np.minimum(np.searchsorted(self.keys[order], found["key"]), len(order) - 1)]
        wanted = self.keys[rows] == found["key"]
        places = (rows * count + found["draw"])[wanted]
        results = np.full((len(self.figures), len(self.keys) * count), np.nan)
        for place, into in enumerate(results):
            into[places] = found[f"figure{place}"][wanted]
        results[:, np.bincount(places, minlength=results.shape[1]) > 1] = np.nan
        return results.reshape(-1, count)

    def _table(self, values: Floats) -> pa.Table:
        groups, slots, count = values.shape
        columns: dict[str, np.ndarray] = {
            "duckboot_draw": np.tile(np.arange(count), groups),
            PLACE: np.repeat(np.arange(groups), count),
        }
        columns |= {slot_name(slot): values[:, slot].ravel() for slot in range(slots)}
        missing = np.zeros((groups, count), bool)
        missing[self.may_vanish] = values[self.may_vanish, 0] < 1e-6
        if missing.any():
            columns = {name: each[~missing.ravel()] for name, each in columns.items()}
        table = pa.table({name: pa.array(each, from_pandas=True) for name, each in columns.items()})
        # DuckDB gives each thread whole batches.
        return pa.Table.from_batches(table.to_batches(1 << 16), table.schema)
