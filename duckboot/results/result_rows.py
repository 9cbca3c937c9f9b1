"""The rows of a result, with the request that they answer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from duckboot.request.spec import Spec
from duckboot.results.listing import Listing, plain
from duckboot.results.rows import ROWS, R, by_columns
from duckboot.support.arrays import Floats


class ResultRows(Listing[R]):
    """A sequence of rows. `spec` is the request, and `sql` the statement that answers it.

    `signed` says of each comparison whether its metric can be negative, which no column does.
    """

    def __init__(
        self,
        spec: Spec,
        table: pa.Table,
        sql: Callable[[], str],
        replicates: Callable[[], pa.Table],
        distribution: Callable[[int], dict[str, Floats]],
        signed: Sequence[bool] = (),
    ) -> None:
        super().__init__(partial(_rows, spec, table, signed), table)
        self.spec, self._sql, self._replicates = spec, sql, replicates
        self.distribution = distribution  # by column, the replicates that the row at a position got its interval from

    @property
    def sql(self) -> str:
        return self._sql()

    def replicates(self) -> pa.Table:
        """A row for each resample of each result row. One resample number is one set of weights in them all."""
        return self._replicates()


def _rows(spec: Spec, table: pa.Table, signed: Sequence[bool]) -> list[Any]:
    by = by_columns(spec)
    groups = {name: list(map(plain, table[name])) for name in by}
    kind: Any = ROWS[spec.verb]
    figures = enumerate(table.drop_columns(by).to_pylist())
    rows = [kind(group={name: groups[name][i] for name in by}, **each) for i, each in figures]
    for row, may_be_negative in zip(rows, signed, strict=False):
        row.signed = may_be_negative
    return rows
