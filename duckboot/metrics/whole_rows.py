"""Terms that need each resample's actual rows: any other SQL aggregate, and Python functions."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.metrics.numbers import as_number
from duckboot.metrics.terms import NOT_FINITE, Estimator, Fault, Setting, Term
from duckboot.request.errors import DuckbootError
from duckboot.resampling.batch import only_group
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, sums_by
from duckboot.support.caching import cached_property

_RUN = 40  # rows in the average cell, from which it is quicker to copy cells whole than row by row
_CALL = 2_000  # rows that take as long to copy as it takes to make a small table and call a function on it


@dataclass(frozen=True, kw_only=True)
class RowsTerm(Term):
    """Evaluated by DuckDB or by a Python function."""

    points: str  # a list of STRUCT(value, whole): a row's hash, and the row
    sql: str | None = None
    function: Callable[..., Any] | None = None
    whole_rows: bool = True
    costly: bool = True

    @property
    def columns(self) -> list[str]:
        return [self.points]

    def work(self, sample: Sample, rows: str) -> float:
        return float(sample.total(rows)[0]) + (_CALL if self.function else 0)

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        return WholeRows(self, sample, setting)


class WholeRows(Estimator):
    """Its sums are simply its values."""

    linear = False

    def __init__(self, term: RowsTerm, sample: Sample, setting: Setting) -> None:
        self.term, self.setting, self.frequencies = term, setting, only_group(sample.frequencies)
        elements, owners = sample.elements(term.points)
        self.sizes = np.bincount(owners, minlength=sample.length)
        order = _by_cell_and_hash(owners, elements.field("value").to_numpy(), sample.length)
        self.owners = owners[order]
        table = pa.Table.from_struct_array(elements.field("whole").take(order))
        self.table = table.drop_columns([name for name in table.column_names if name.startswith("duckboot_")])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.outputs = setting.outputs or ("",)
        self._estimate = self._first(setting.outputs) if term.function else self._in_sql(self.frequencies[None])[:, 0]

    def faults(self) -> Iterator[Fault]:
        """A Python function may have its own use for NaN, and gets columns that it never reads."""
        floats = [] if self.term.function else [each for each in self.table.columns if pa.types.is_floating(each.type)]
        if not all(np.isfinite(each.drop_null().to_numpy()).all() for each in floats):
            yield NOT_FINITE
        if self.term.sql and (name := self.setting.evaluator.extreme_in(self.term.sql)):
            yield Fault(
                "invalid_bootstrap",
                f"This metric holds {name}, which resampled rows get wrong. If it counts distinct units, write it "
                "out in place of the macro; otherwise use a quantile or an average.",
            )

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.sizes.astype(float)[None]]

    def levels(self) -> list[Floats]:
        return [sums_by(self.owners, each - np.nanmean(each), len(self.sizes)) for each in self._variables()]

    @property
    def width(self) -> int:
        return max(int(self.sizes @ self.frequencies) * 2, 1 << 13 if self.term.function else 0)

    def _variables(self) -> list[Floats]:
        """The numeric columns that have values, other than the time."""
        time, tests = (
            (self.setting.spec.sampling.time or "").lower(),
            (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal),
        )
        return [
            column.cast("double", safe=False).to_numpy()
            for name, column in zip(self.table.column_names, self.table.columns, strict=True)
            if name.lower() != time and column.null_count < len(column) and any(test(column.type) for test in tests)
        ]

    def estimate(self) -> Floats:
        return self._estimate[:, None]

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        return sums

    def columns(self) -> Floats:
        raise NotImplementedError("rows that are evaluated whole have no columns to sum")

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        if self.term.function is None:
            return self._in_sql(weights)[:, None]
        tables = self._tables(weights, order)
        attempt = partial(_attempt, self.term.function)
        outcomes = (self.setting.executor.map if self.setting.executor else map)(attempt, tables)
        return np.array([[each.get(name, math.nan) for name in self.outputs] for each in outcomes]).T[:, None]

    def _taken(self, cells: Integers) -> pa.Table:
        """The rows of these cells, in this order."""
        if len(self.table) == len(self.sizes):
            return self.table.take(cells)
        if len(self.table) >= _RUN * len(self.sizes) and len(cells):
            runs = self._runs
            return pa.Table.from_struct_array(pa.concat_arrays([runs[each] for each in cells.tolist()]))
        sizes = self.sizes[cells]
        rows = np.repeat(self.starts[cells] - np.cumsum(sizes) + sizes, sizes)
        rows += np.arange(len(rows))
        return self.table.take(rows)

    @cached_property
    def _runs(self) -> list[pa.StructArray]:
        """Each cell's rows."""
        rows = pa.StructArray.from_arrays(
            [each.combine_chunks() for each in self.table.columns], self.table.column_names
        )
        return [rows.slice(start, size) for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True)]

    def _in_sql(self, weights: Floats) -> Floats:
        count, cells = weights.shape
        counts = weights.astype(int)
        batch = self._taken(np.repeat(np.tile(np.arange(cells), count), counts.ravel()))
        if count == 1:
            aggregated = f"SELECT 0 AS resample, {self.term.sql} AS value FROM batch HAVING count(*) > 0"
        else:
            batch = batch.append_column("resample", [np.repeat(np.arange(count), counts @ self.sizes)])
            aggregated = f"SELECT resample, {self.term.sql} AS value FROM batch GROUP BY resample"
        number = as_number("value")
        query = f"SELECT resample::DOUBLE, {number} AS number, (value IS NOT NULL AND number IS NULL)::DOUBLE"
        resamples, found, not_numbers = self.setting.evaluator.numbers(f"{query} FROM ({aggregated})", batch)
        if not_numbers.any():
            self.failure = "its value is not a number. For a category, ask for a share: avg(column = 'value')."
        values = np.full((1, count), math.nan)
        values[0, resamples.astype(int)] = found
        return values

    def _tables(self, weights: Floats, order: Integers | None) -> Iterator[pa.Table]:
        for position, counts in enumerate(weights.astype(int)):
            self.setting.advance(0)
            cells = np.repeat(np.arange(len(counts)), counts) if order is None else order[position]
            cells = cells[cells >= 0]
            table = self._taken(cells)
            if self.setting.spec.sampling.unit:
                copy = np.arange(len(cells)) - np.repeat(np.cumsum(counts) - counts, counts)
                table = self._relabelled(table, np.repeat(copy, self.sizes[cells]))
            yield table

    def _relabelled(self, table: pa.Table, copy: Integers) -> pa.Table:
        """Gives each further copy of a unit a new id, so that a function that groups by unit counts it again."""
        import pyarrow.compute as pc

        position = [name.lower() for name in table.column_names].index(self.setting.spec.sampling.unit[-1].lower())
        ids, everyone = table.column(position), self.table.column(position)
        if pa.types.is_integer(ids.type) and everyone.null_count < len(everyone):
            ends = pc.min_max(everyone).as_py()
            ids = pc.add(ids.cast(pa.int64(), safe=False), copy * np.int64((ends["max"] - ends["min"] + 1) % 2**62))
        elif (pa.types.is_floating(ids.type) or pa.types.is_decimal(ids.type)) and everyone.null_count < len(everyone):
            ends = pc.min_max(everyone.cast(pa.float64(), safe=False)).as_py()
            ids = pc.add(ids.cast(pa.float64(), safe=False), copy * (ends["max"] - ends["min"] + 1))
        elif pa.types.is_string(ids.type) or pa.types.is_dictionary(ids.type) or pa.types.is_binary(ids.type):
            kind = pa.binary() if pa.types.is_binary(ids.type) else pa.string()
            suffixes = pa.array(["", *(f"#{each + 2}" for each in range(copy.max(initial=0)))]).cast(kind).take(copy)
            ids = pc.binary_join_element_wise(ids.cast(kind), suffixes, pa.scalar("").cast(kind))
        return table.set_column(position, table.column_names[position], ids)

    def _first(self, names: tuple[str, ...] | None) -> Floats:
        assert self.term.function
        try:
            outcome = self.term.function(next(self._tables(self.frequencies[None], None)))
        except Exception as error:
            self.setting.advance(0)
            self.setting.failures.append(error)
            self.failure = f"the function raised {type(error).__name__}: {error}"
            return np.full(len(self.outputs), math.nan)
        try:
            values = _numbers(outcome)
        except (TypeError, ValueError):
            values = {}
        if not values:
            raise DuckbootError(
                f"A metric function must return a number, or a dict or array of them, not {outcome!r:.60}."
            )
        if math.isnan(values.get("", 0)):
            self.failure = f"the function returned {outcome!r:.60}. Make it return a number."
        self.outputs = names or tuple(values)
        return np.array([values.get(name, math.nan) for name in self.outputs])


def _by_cell_and_hash(owners: Integers, hashes: Floats, cells: int) -> Integers:
    """The rows' order. One key that holds the cell and the top of the 52-bit hash sorts five times as fast as two."""
    room = min(63 - cells.bit_length(), 52)
    return np.argsort((owners.astype(np.int64) << room) | (hashes.astype(np.int64) >> (52 - room)))


def _numbers(outcome: Any) -> dict[str, float]:
    named = outcome if isinstance(outcome, Mapping) else {"": outcome}
    plain = {str(name): each.as_py() if isinstance(each, pa.Scalar) else each for name, each in named.items()}
    return {name: math.nan if each is None else float(each) for name, each in plain.items()}


def _attempt(function: Callable[..., Any], table: pa.Table) -> dict[str, float]:
    """A resample on which the function fails is undefined, and the result says how many were."""
    try:
        return _numbers(function(table))
    except Exception:
        return {}
