"""Terms that need each resample's actual rows: any other SQL aggregate, and Python functions."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.metrics.estimators.terms import NOT_FINITE, Estimator, Fault, Setting, Term
from duckboot.metrics.numbers import as_number
from duckboot.request.errors import DuckbootError
from duckboot.resampling.batch import only_group
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, sums_by
from duckboot.support.caching import cached_property

HASH_BITS = 52  # of each row's hash, which travels as a DOUBLE
_LEAST_FUNCTION_WIDTH = 1 << 13  # keeps a batch of resamples short when each one calls a Python function
_LONG_CELL = 40  # rows in the average cell, from which it is quicker to copy cells whole than row by row
_CALL_COST = 2_000  # rows that take as long to copy as it takes to make a small table and call a function on it


@dataclass(frozen=True, kw_only=True)
class RowsTerm(Term):
    """A term that is evaluated on whole rows: by DuckDB if it has `sql`, or else by the user's Python `function`."""

    points: str  # a list of STRUCT(value, whole): a row's hash, and the row
    sql: str | None = None
    function: Callable[..., Any] | None = None
    whole_rows: bool = True
    costly: bool = True

    @property
    def columns(self) -> list[str]:
        return [self.points]

    def work(self, sample: Sample, rows: str) -> float:
        return float(sample.total(rows)[0]) + (_CALL_COST if self.function else 0)

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        return WholeRows(self, sample, setting)


class WholeRows(Estimator):
    """An estimator that copies out each resample's rows and evaluates the term on them. Its sums are its values."""

    linear = False

    def __init__(self, term: RowsTerm, sample: Sample, setting: Setting) -> None:
        """Gather one group's rows into a table, in order of cell and hash, and evaluate the term on it.

        A cell is a set of rows that is drawn together. Sorting by hash keeps seeded results the same in whatever order
        the source gives its rows. Our own columns are dropped, so that a user's function does not see them.
        """
        self.term, self.setting, self.frequencies = term, setting, only_group(sample.frequencies)
        elements, owners = sample.elements(term.points)
        self.sizes = np.bincount(owners, minlength=sample.length)
        order = _order_by_cell_and_hash(owners, elements.field("value").to_numpy(), sample.length)
        self.owners = owners[order]
        table = pa.Table.from_struct_array(elements.field("whole").take(order))
        self.table = table.drop_columns([name for name in table.column_names if name.startswith("duckboot_")])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.outputs = setting.outputs or ("",)
        self._estimate = (
            self._call_on_sample(setting.outputs) if term.function else self._evaluate_sql(self.frequencies[None])[:, 0]
        )

    def faults(self) -> Iterator[Fault]:
        """Yield a fault if an SQL term reads a value that is not finite, or hides an aggregate such as max.

        A Python function is not checked. It may have its own use for NaN, and gets columns that it never reads.
        """
        if self.term.sql is None:
            return
        floats = (column for column in self.table.columns if pa.types.is_floating(column.type))
        if not all(np.isfinite(column.drop_null().to_numpy()).all() for column in floats):
            yield NOT_FINITE
        if name := self.setting.evaluator.extreme_in(self.term.sql):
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
        return max(int(self.sizes @ self.frequencies) * 2, _LEAST_FUNCTION_WIDTH if self.term.function else 0)

    def _variables(self) -> list[Floats]:
        """Return the values of each numeric column that has any, other than the time.

        In a time series, their autocorrelation stands for that of the metric, whose own formula is unknown.
        """
        time = (self.setting.options.time or "").lower()
        tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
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
        """Return the term's values on each resample's rows, as [value, 1, resample]; NaN where a function fails."""
        if self.term.function is None:
            return self._evaluate_sql(weights)[:, None]
        tables = self._resampled_tables(weights, order)
        attempt = partial(_call_on_resample, self.term.function)
        outcomes = (self.setting.executor.map if self.setting.executor else map)(attempt, tables)
        return np.array([[outcome.get(name, math.nan) for name in self.outputs] for outcome in outcomes]).T[:, None]

    def _take_cells(self, cells: Integers) -> pa.Table:
        """Return the rows of these cells, in this order. A cell that is listed twice gives its rows twice.

        Cells of one row are taken directly, long cells are copied whole, and the rest are taken row by row.
        """
        if len(self.table) == len(self.sizes):
            return self.table.take(cells)
        if len(self.table) >= _LONG_CELL * len(self.sizes) and len(cells):
            rows_by_cell = self._rows_by_cell
            return pa.Table.from_struct_array(pa.concat_arrays([rows_by_cell[cell] for cell in cells.tolist()]))
        sizes = self.sizes[cells]
        rows = np.repeat(self.starts[cells] - np.cumsum(sizes) + sizes, sizes)
        rows += np.arange(len(rows))
        return self.table.take(rows)

    @cached_property
    def _rows_by_cell(self) -> list[pa.StructArray]:
        """The table's rows, as one slice for each cell."""
        rows = pa.StructArray.from_arrays(
            [each.combine_chunks() for each in self.table.columns], self.table.column_names
        )
        return [rows.slice(start, size) for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True)]

    def _evaluate_sql(self, weights: Floats) -> Floats:
        """Return the SQL's values as [1, resample], from whole-number weights[resample, cell].

        All the resamples' rows go to DuckDB in one table, and are grouped by resample. An empty resample gives NaN.
        """
        count, cells = weights.shape
        counts = weights.astype(int)
        batch = self._take_cells(np.repeat(np.tile(np.arange(cells), count), counts.ravel()))
        if count == 1:
            aggregated = f"SELECT 0 AS resample, {self.term.sql} AS value FROM batch HAVING count(*) > 0"
        else:
            batch = batch.append_column("resample", [np.repeat(np.arange(count), counts @ self.sizes)])
            aggregated = f"SELECT resample, {self.term.sql} AS value FROM batch GROUP BY resample"
        number = as_number("value")
        query = f"SELECT resample::DOUBLE, {number} AS number, (value IS NOT NULL AND number IS NULL)::DOUBLE"
        resamples, numbers, not_numbers = self.setting.evaluator.numbers(f"{query} FROM ({aggregated})", batch)
        if not_numbers.any():
            self.failure = "its value is not a number. For a category, ask for a share: avg(column = 'value')."
        values = np.full((1, count), math.nan)
        values[0, resamples.astype(int)] = numbers
        return values

    def _resampled_tables(self, weights: Floats, order: Integers | None) -> Iterator[pa.Table]:
        """Yield the table of each resample's rows, for a Python function.

        weights[resample, cell] says how often each cell was drawn. A series keeps its cells in the `order` drawn, in
        which a negative entry is padding. A unit that is drawn again gets a new id.
        """
        for position, counts in enumerate(weights.astype(int)):
            self.setting.advance(0)  # raises if the run has been stopped
            cells = np.repeat(np.arange(len(counts)), counts) if order is None else order[position]
            cells = cells[cells >= 0]
            table = self._take_cells(cells)
            if unit := self.setting.options.unit:
                copy = np.arange(len(cells)) - np.repeat(np.cumsum(counts) - counts, counts)
                table = self._relabel_copies(table, unit, np.repeat(copy, self.sizes[cells]))
            yield table

    def _relabel_copies(self, table: pa.Table, unit: str, copy: Integers) -> pa.Table:
        """Return the table with a new id in the column `unit` for each further copy of a unit.

        A function that groups by unit then counts a unit twice if it was drawn twice. `copy` says which copy each row
        belongs to, from 0. Numbers are moved past the range of the real ids, and text gets a suffix such as "#2".
        """
        import pyarrow.compute as pc

        position = [name.lower() for name in table.column_names].index(unit.lower())
        ids, sample_ids = table.column(position), self.table.column(position)
        has_ids = sample_ids.null_count < len(sample_ids)
        if has_ids and pa.types.is_integer(ids.type):
            ends = pc.min_max(sample_ids).as_py()
            ids = pc.add(ids.cast(pa.int64(), safe=False), copy * np.int64((ends["max"] - ends["min"] + 1) % 2**62))
        elif has_ids and (pa.types.is_floating(ids.type) or pa.types.is_decimal(ids.type)):
            ends = pc.min_max(sample_ids.cast(pa.float64(), safe=False)).as_py()
            ids = pc.add(ids.cast(pa.float64(), safe=False), copy * (ends["max"] - ends["min"] + 1))
        elif pa.types.is_string(ids.type) or pa.types.is_dictionary(ids.type) or pa.types.is_binary(ids.type):
            kind = pa.binary() if pa.types.is_binary(ids.type) else pa.string()
            suffixes = pa.array(["", *(f"#{number + 2}" for number in range(copy.max(initial=0)))]).cast(kind)
            ids = pc.binary_join_element_wise(ids.cast(kind), suffixes.take(copy), pa.scalar("").cast(kind))
        return table.set_column(position, table.column_names[position], ids)

    def _call_on_sample(self, names: tuple[str, ...] | None) -> Floats:
        """Return the Python function's values on the sample itself, and set `outputs` to their names.

        `names` fixes those names, where another arm has already given them. An error in the function gives NaN and is
        recorded as this group's failure. A result that is no number raises DuckbootError.
        """
        assert self.term.function
        try:
            outcome = self.term.function(next(self._resampled_tables(self.frequencies[None], None)))
        except Exception as error:
            self.setting.advance(0)  # raises if the run has been stopped
            self.setting.failures.append(error)
            self.failure = f"the function raised {type(error).__name__}: {error}"
            return np.full(len(self.outputs), math.nan)
        try:
            values = _as_floats(outcome)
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


def _order_by_cell_and_hash(owners: Integers, hashes: Floats, cells: int) -> Integers:
    """Return the order that sorts rows by their cell and then by their hash.

    One key that holds the cell and the top of the hash sorts five times as fast as two keys.
    """
    room = min(63 - cells.bit_length(), HASH_BITS)
    return np.argsort((owners.astype(np.int64) << room) | (hashes.astype(np.int64) >> (HASH_BITS - room)))


def _as_floats(outcome: Any) -> dict[str, float]:
    """Return a function's result as floats by name, where a single number has the name "" and None is NaN."""
    named = outcome if isinstance(outcome, Mapping) else {"": outcome}
    plain = {str(name): value.as_py() if isinstance(value, pa.Scalar) else value for name, value in named.items()}
    return {name: math.nan if value is None else float(value) for name, value in plain.items()}


def _call_on_resample(function: Callable[..., Any], table: pa.Table) -> dict[str, float]:
    """Return a function's values on one resample, or none if it fails. The result counts such resamples."""
    try:
        return _as_floats(function(table))
    except Exception:
        return {}
