"""The rows of a result, with the request that they answer."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from duckboot.metrics.groups import group_names
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.results.listing import Listing, plain
from duckboot.results.rows import ROWS, Fan, R, by_columns
from duckboot.results.wide import records, wide_table
from duckboot.support.arrays import Floats


class ResultRows(Listing[R]):
    """A sequence of rows. `spec` is the request, and `sql` the statement that answers it.

    `signed` says of each comparison whether its metric can be negative, which no column does.

    `table` has a row for each metric. With `wide` that result is `long`, and this one joins its rows that have the same
    value in `groups`.
    """

    def __init__(
        self,
        spec: Spec,
        table: pa.Table,
        sql: Callable[[], str],
        replicates: Callable[[], pa.Table],
        distribution: Callable[[int], dict[str, Floats]],
        signed: Sequence[bool] = (),
        groups: Sequence[Hashable] = (),
        fans: Mapping[int, Fan] | None = None,
        query: str | None = None,
        subtotals: Mapping[int, Collection[int]] | None = None,
    ) -> None:
        self._long: Any = None
        if spec.wide:
            self._long = type(self)(
                replace(spec, wide=False), table, sql, replicates, distribution, query=query, subtotals=subtotals
            )
            labels = table.select(by_columns(spec)).rename_columns(group_names(spec))
            long: list[Any] = list(self._long)
            table = wide_table(labels, long, groups)
        super().__init__(partial(records, table) if spec.wide else partial(_rows, spec, table, signed), table)
        self.groups = groups
        self.spec, self._sql, self._replicates = spec, sql, replicates
        self.fans = fans or {}  # in a forecast, each series', by the position of its first row
        self.query = query  # the user's own, if the result is of one
        self.subtotals = subtotals or {}  # by a row's position, the places of the `by` columns that it sums over
        self.distribution = distribution  # by column, the replicates that the row at a position got its interval from
        self.titles: dict[str, str] = {}  # what a report calls a metric, in place of its name

    @property
    def long(self) -> Self:
        """The result with a row for each metric in each group."""
        return self if self._long is None else self._long

    @property
    def sql(self) -> str:
        return self._sql()

    @property
    def decisions(self) -> dict[Any, str]:
        """Each variant's decision. With `by`, a key is a tuple of the group's values and then the variant.

        With `heterogeneity`, the decision is the overall one. Among all pairs, it is the one against the first arm.
        """
        if not self.spec.goals:
            raise UsageError("A decision needs goals: which way is better for each metric that it rests on.")
        rows: list[Any] = self.latest()
        if self.spec.against == "all":
            rows = [row for row in rows if row.control == rows[0].control]
        if self.spec.heterogeneity or not self.spec.by:
            return {row.variant: row.decision for row in rows if "overall" in row.flags or not self.spec.by}
        return {_in_group(row): row.decision for row in rows}

    def latest(self) -> list[R]:
        """The rows of the last look."""
        rows: list[Any] = list(self)
        last = max(self.to_arrow()["look"].to_pylist()) if self.spec.history else None
        return [each for each in rows if not last or each.look == last]

    def replicates(self) -> pa.Table:
        """A row for each resample of each result row. One resample number is one set of weights in them all."""
        return self._replicates()


def _in_group(row: Any) -> tuple[Any, ...]:
    return (*row.group.values(), row.variant)


def _rows(spec: Spec, table: pa.Table, signed: Sequence[bool]) -> list[Any]:
    by = by_columns(spec)
    groups = {name: list(map(plain, table[name])) for name in by}
    kind: Any = ROWS[spec.verb]
    figures = enumerate(table.drop_columns(by).to_pylist())
    rows = [kind(group={name: groups[name][i] for name in by}, **each) for i, each in figures]
    for row, may_be_negative in zip(rows, signed, strict=False):
        row.signed = may_be_negative
    return rows
