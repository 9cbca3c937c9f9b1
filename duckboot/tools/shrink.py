"""`shrink`: takes the luck out of the best and worst of many experiments or groups."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.analysis.shrinkage import SHRUNK_COLUMNS, Shrinkage, Total
from duckboot.engine.execution import connected
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.results.listing import Listing, fetched
from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import by_columns, naming
from duckboot.sources import FileOptions, connection_of, opened
from duckboot.support import private

_SHARED_VARIANCE = 1.5  # the variance of rows' sum, over that of independent rows', past which they share their units
_CHECKED_REPLICATES = 10_000_000  # the most that are drawn to see whether they do


class ShrunkRow(dict[str, Any]):
    """A shrunk row's columns read as `row.shrunk` or `row["shrunk"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a shrunk row has no column {name!r}")
        return self[name]


class ShrunkResult(Listing[ShrunkRow]):
    """These are a result's rows, in their order, with the columns `shrunk`, `shrunk_low` and `shrunk_high`."""

    def __init__(self, shrinkage: Shrinkage) -> None:
        super().__init__(list(map(ShrunkRow, shrinkage.table.to_pylist())), shrinkage.table)
        self._shrinkage = shrinkage

    def total(self, mask: Any) -> Total:
        """Return the `estimate`, `low` and `high` of the sum over the chosen rows, such as a quarter's launches.

        `mask` has true or false for each row. A number in place of true weights the row, as by a test's reach.
        """
        if not getattr(getattr(mask, "index", None), "is_monotonic_increasing", True):  # a Series that was sorted
            raise UsageError(
                "mask is read in the order of the rows, and this Series has an index in another order. "
                "Give mask.sort_index() or, if it is in the rows' order as it is, mask.to_numpy()."
            )
        try:
            weights = np.asarray(mask, float)
        except (TypeError, ValueError):
            weights = np.zeros(0)
        if weights.shape != (len(self),) or not np.isfinite(weights).all():
            raise UsageError(f"mask must have true, false or a weight for each of the {len(self):,} rows, and no NULL.")
        return self._shrinkage.total(weights)

    def __repr__(self) -> str:
        names = self._table.column_names
        shown = names[: names.index("metric") + 1]
        shown += [name for name in ("variant", "lift", "estimate", *SHRUNK_COLUMNS) if name in names]
        columns = {name: self._table[name] for name in shown}
        for name in {"lift", "estimate", *SHRUNK_COLUMNS} & set(columns):
            columns[name] = [None if value is None else float(f"{value:.4g}") for value in columns[name].to_pylist()]
        with private.cursor() as cursor:
            return str(cursor.from_arrow(pa.table(columns)))


def shrink(
    source: Any, by: str | Sequence[str] | None = None, *, connection: duckdb.DuckDBPyConnection | None = None
) -> ShrunkResult:
    """Return the rows of many experiments or groups, each with an estimate that allows for its luck.

    `source` is a result of `compare`, `ci` or `run`, or a table, file or frame of stored results. Each metric's rows,
    within each value of the columns `by`, inform one another. That takes 8 experiments or groups, losers included.
    """
    are_segments = False
    if isinstance(source, ResultRows):
        _check_groups_are_disjoint(source.long)
        table, are_segments = source.long.to_arrow(), not source.spec.population.experiment
    elif isinstance(source, Mapping) and source and all(isinstance(each, ResultRows) for each in source.values()):
        table = _stacked(source)
    else:
        with connected(connection or connection_of(source)) as chosen, opened(source, chosen, FileOptions()) as stored:
            table = fetched(chosen.sql(f"FROM {stored.sql}"))
    shrinkage = Shrinkage(table, [by] if isinstance(by, str) else list(by or ()), are_segments=are_segments)
    refusals = [f"{name!r} cannot be shrunk. {reason}" for name, reason in shrinkage.refusals.items()]
    if shrinkage.table["shrunk"].null_count == len(table):
        raise DuckbootError(refusals[0])
    for refusal in refusals:
        warnings.warn(refusal, stacklevel=2)
    return ShrunkResult(shrinkage)


def _stacked(results: Mapping[str, ResultRows[Any]]) -> pa.Table:
    """Return several results as one table, which a column `analysis` leads with each one's name."""
    tables = [result.long.to_arrow() for result in results.values()]
    named = [
        table.add_column(0, "analysis", pa.repeat(name, len(table)))
        for name, table in zip(results, tables, strict=True)
    ]
    return pa.concat_tables(named, promote_options="permissive")


def _check_groups_are_disjoint(result: ResultRows[Any]) -> None:
    """Raise an error if a result's groups share their units, as the months of the same users do.

    Such groups rise and fall together over the joint resamples, so their sum varies more than they would give apart.
    """
    spec = result.spec
    may_share = spec.sampling.unit or spec.sampling.time or result.query
    is_known_apart = spec.population.experiment or spec.population.heterogeneity
    if not may_share or is_known_apart or spec.decision.history or spec.inference.periods or not by_columns(spec):
        return
    if sum(row.resamples for row in result) > _CHECKED_REPLICATES:
        return
    figure = "difference" if spec.verb == "compare" else "estimate"
    by_row = result.replicates().group_by([*by_columns(spec), *naming(spec)], use_threads=False)
    rows = by_row.aggregate([(figure, "list")])
    kinds = rows.select(naming(spec)).to_pylist()
    # The groups of the first metric and variant stand for them all.
    draws = [each.values for each, kind in zip(rows[f"{figure}_list"], kinds, strict=True) if kind == kinds[0]]
    varying = [values for each in draws if np.nanstd(values := each.to_numpy(zero_copy_only=False)) > 0]
    scores = [np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)) for values in varying]
    if scores and np.var(np.sum(scores, axis=0)) > _SHARED_VARIANCE * len(scores):
        raise DuckbootError(
            "These groups share their units, so their luck is shared too, and shrinkage cannot take it out. "
            "Use groups that no unit is in twice."
        )
