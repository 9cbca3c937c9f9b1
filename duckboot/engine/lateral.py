"""A query over the groups' aggregates is run on many draws of them at once, as the inside of a LATERAL join."""

from collections.abc import Sequence

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.metrics.groups import slot_name
from duckboot.metrics.numbers import as_number
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

DRAWS = "duckboot_draws"  # a row for each group in each draw
PLACE = "duckboot_place"  # its column with the group's position
OWN_DRAW = "duckboot_draw = duckboot_batch.duckboot_number"  # the condition for the rows of one draw
_NO_ROWS = 1e-6  # a resampled count of rows below this is zero, but for rounding
_BATCH_ROWS = 1 << 16  # DuckDB gives each thread whole batches of an Arrow table, so a large table is cut up


@record
class Lateral:
    """This is a query as a function of arrays: it takes draws of the aggregates, and gives those of the figures."""

    connection: duckdb.DuckDBPyConnection
    query: str  # it reads the table DRAWS, under the condition OWN_DRAW
    key: str  # SQL for a number that tells the query's rows apart
    figures: Sequence[str]  # the names of the query's columns that are wanted
    keys: Integers  # of the rows that are wanted, in order
    may_vanish: Integers  # the groups that are missing from a draw in which their first slot is zero

    def __call__(self, values: Floats) -> Floats:
        """Return the query's results as [figure and row, draw], given the aggregates as [group, slot, draw].

        A row gets NaN in a draw that lacks it, and in one that has it twice, where neither copy is known to be it.
        """
        import pyarrow.compute as pc  # here, since it would slow every command's start

        count = values.shape[-1]
        figures = (f"coalesce({as_number(name)}, 'nan') AS figure{index}" for index, name in enumerate(self.figures))
        # DuckDB sorts a window's rows by their draw, which takes a third less time by an INTEGER than by a BIGINT.
        numbers = f"(SELECT range::INTEGER FROM range({count})) AS duckboot_batch(duckboot_number)"
        sql = (
            f"SELECT duckboot_number AS draw, {self.key} AS key, {', '.join(figures)}\n"
            f"FROM {numbers}, LATERAL (\n{self.query}\n)"
        )
        self.connection.register(DRAWS, self._draws_table(values))
        try:
            returned = self.connection.sql(sql).fetchnumpy()
        finally:
            self.connection.unregister(DRAWS)
        # Rows that are not wanted go to a last, spare column.
        rows = pc.index_in(pa.array(returned["key"]), pa.array(self.keys)).fill_null(len(self.keys)).to_numpy()
        cells = returned["draw"].astype(np.intp) * (len(self.keys) + 1) + rows
        results = np.full((len(self.figures), count * (len(self.keys) + 1)), np.nan)
        for index, figure in enumerate(results):
            figure[cells] = returned[f"figure{index}"]
        results[:, np.bincount(cells, minlength=results.shape[1]) > 1] = np.nan
        return results.reshape(len(self.figures), count, -1)[..., :-1].transpose(0, 2, 1).reshape(-1, count)

    def _draws_table(self, values: Floats) -> pa.Table:
        """Return values[group, slot, draw] as the table DRAWS. As in a GROUP BY, a group with no rows is left out."""
        groups, slots, count = values.shape
        # The rows go draw by draw, since DuckDB then has less to sort for a window.
        columns: dict[str, np.ndarray] = {
            "duckboot_draw": np.repeat(np.arange(count, dtype=np.int32), groups),
            PLACE: np.tile(np.arange(groups, dtype=np.int32), count),
        }
        columns |= {slot_name(slot): values[:, slot].T.ravel() for slot in range(slots)}
        missing = np.zeros((groups, count), bool)
        missing[self.may_vanish] = values[self.may_vanish, 0] < _NO_ROWS
        if missing.any():
            is_kept = ~missing.T.ravel()
            columns = {name: column[is_kept] for name, column in columns.items()}
        table = pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
        return pa.Table.from_batches(table.to_batches(_BATCH_ROWS), table.schema)
