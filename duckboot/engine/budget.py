"""Refuses work that would not fit in memory, before it is done. The costs are peaks measured on simulated data."""

import math
from collections.abc import Callable
from typing import NoReturn

import duckdb
import pyarrow as pa

from duckboot.analysis.design import labels
from duckboot.metrics.plan import Plan
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, count_noun
from duckboot.request.spec import Spec
from duckboot.request.tuning import Tuning
from duckboot.support.caching import cached_property
from duckboot.support.messages import spell_marks
from duckboot.support.records import record
from duckboot.support.sql_text import literal

_CELL_VALUE_BYTES = 26  # for each column of a cell, on top of `Tuning.cell_bytes`
_RESAMPLE_BYTES = 45  # while one row is worked out
_KEPT_BYTES = 8  # for each resample of each estimate, until its group is done
_RETURNED_BYTES = 60  # the same, in a table of replicates
_RANKED_BYTES = 4  # the same, as a rank
_WHOLE_ROW_BYTES = 64  # for each row that is held in full, or built in full for a resample
_JOINT_BYTES = 5  # for each byte of the cells that joint resamples are drawn from
_SIDE_BY_SIDE = 8  # groups that the budget must hold for them to be analysed at once

_MEMORY_LIMIT = "TRY(parse_formatted_bytes(current_setting('memory_limit')))"  # NULL if there is none
_PAST_LIMIT = "would pass the limit of"


@record
class Resources:
    """These are the bytes of memory and the threads that DuckDB is allowed."""

    memory: int
    threads: int


def resources_of(connection: duckdb.DuckDBPyConnection) -> Resources:
    """Return a connection's settings. They are read on a cursor, since it may be in the middle of a statement."""
    with connection.cursor() as cursor:
        [(memory, threads)] = cursor.execute(f"SELECT {_MEMORY_LIMIT}, current_setting('threads')").fetchall()
    return Resources(2**63 if memory is None else memory, threads)


@record
class Budget:
    """A budget lets a run use as much again as DuckDB's `memory_limit`, and never less than `Tuning.memory_floor`.

    Each of its checks raises an error that says what would not fit, and how to ask for less.
    """

    spec: Spec
    plan: Plan
    resources: Callable[[], Resources]  # called only for work that is past the floor

    def check_cells(self, count: int, columns: int) -> None:
        """Refuse a group with this many cells, each of this many columns, if they would not fit."""
        if not self._holds(_cell_bytes(self.spec.tuning, count, columns)):
            self._refuse(f"A group of {count:,} {_or_more_units(self.spec)}", _cure_for_cells(self.spec))

    def check_listed(self, rows: int) -> None:
        """Refuse a group with this many rows, if a metric must hold them all and they would not fit."""
        if not self._holds(_WHOLE_ROW_BYTES * rows):
            work = f"A metric that holds every value, in a group of {rows:,} or more rows,"
            self._refuse(work, "Use a sample of the units")

    def check_group(self, chunks: list[pa.StructArray]) -> bool:
        """Refuse a group whose resamples would not fit. Return True if it is small enough to run beside others."""
        spec = self.spec
        cells = sum(map(len, chunks))
        rows = self._rows_in_group(chunks, cells)
        size: float = self._resample_bytes(rows)
        if not self._holds(size):
            work = f"{count_noun(rows, 'result row')} in a group × {spec.inference.resamples:,} resamples"
            choices = "resamples, metrics or arms" if spec.population.variant else "resamples or metrics"
            self._refuse(work, f"Ask for fewer {choices}")
        if spec.sampling.frequency or spec.inference.future:
            size += self._check_expanded_rows(chunks, cells)
        return self._holds(_SIDE_BY_SIDE * (size + _cell_bytes(spec.tuning, cells, chunks[0].type.num_fields)))

    def check_returned(self, rows: int, resamples: int) -> None:
        """Refuse a table of the replicates of this many result rows, if it would be too long or would not fit."""
        count, cure = rows * resamples, "Ask for fewer resamples, metrics or groups"
        if count > limits.REPLICATES:
            raise DuckbootError(f"That is past the limit of {limits.REPLICATES:,} replicates. {cure}.")
        if not self._holds(_RETURNED_BYTES * count * self._estimates_a_row):
            self._refuse(f"{count:,} replicates", cure)

    def check_ranked(self, rows: int) -> None:
        """Refuse to rank the joint replicates of this many result rows, if the ranks would not fit."""
        if not self._holds(_RANKED_BYTES * rows * self.spec.inference.resamples):
            work = f"Joint resamples of {rows:,} result rows × {self.spec.inference.resamples:,}"
            self._refuse(work, "Ask for fewer resamples, metrics or groups")

    def check_forecast(self, groups: int) -> None:
        """Refuse a forecast for this many groups if it would have too many rows. Any other request passes."""
        if (rows := groups * self._outputs * (self.spec.inference.periods or 0)) > limits.FORECAST_ROWS:
            raise DuckbootError(
                f"A forecast of {rows:,} rows is past the limit of {limits.FORECAST_ROWS:,}. "
                "Ask for fewer groups, metrics or periods."
            )

    def check_kept(self, size: int) -> None:
        """Refuse joint resamples of cells that take this many bytes, if they would not fit all at once."""
        if not self._holds(_JOINT_BYTES * size):
            self._refuse("Joint resamples of so many units", "Ask for fewer metrics or groups")

    @cached_property
    def _outputs(self) -> int:
        """Return the number of values that the metrics give. A regression, for one, gives several."""
        return sum(len(metric.outputs) or 1 for metric in self.plan.metrics)

    @property
    def _estimates_a_row(self) -> int:
        return 2 if self.spec.population.variant else 1

    def _resample_bytes(self, rows: int) -> int:
        return (_RESAMPLE_BYTES + _KEPT_BYTES * rows * self._estimates_a_row) * self.spec.inference.resamples

    def _rows_in_group(self, chunks: list[pa.StructArray], cells: int) -> int:
        """Return the number of a group's result rows, as far as it matters to memory.

        Counting a comparison's arms takes time, so two are assumed if even the most that it could have would fit.
        """
        if not self.spec.population.variant:
            return self._outputs
        most_rows = self._outputs * self.pairs(min(cells, limits.ARMS))
        if self._resample_bytes(most_rows) <= self.spec.tuning.memory_floor:
            return self._outputs
        arms = len(pa.chunked_array([chunk.field("_arm") for chunk in chunks]).unique().drop_null())
        labels.check_count(self.spec, arms)  # first, since no amount of memory would cure that
        return self._outputs * self.pairs(arms)

    def pairs(self, arms: int) -> int:
        """Return the number of comparisons among this many arms."""
        if self.spec.decision.against == "all":
            return max(math.comb(min(arms, limits.PAIRED_ARMS), 2), 1)
        return max(arms - 1, 1)

    def _check_expanded_rows(self, chunks: list[pa.StructArray], cells: int) -> float:
        """Return the bytes for resamples that write out more rows than the cells hold, or refuse them if too many.

        A counted row stands for many, and `future` asks for new ones. Only a permutation test, or a metric that is
        worked out on whole rows, must write those out.
        """
        import pyarrow.compute as pc

        spec, plan = self.spec, self.plan
        rows = sum(pc.sum(chunk.field(plan.frequency or plan.rows)).as_py() or 0 for chunk in chunks)
        if spec.inference.test == "permutation" and rows > limits.PERMUTED:
            raise DuckbootError(
                f"A permutation test takes up to {limits.PERMUTED:,} units, and [[frequency]] counts {rows:,.0f}. "
                "Leave [[test]] out."
            )
        on_whole_rows = [metric.name for metric in plan.metrics if metric.whole_rows]
        if not on_whole_rows:
            return 0
        if spec.inference.future:
            rows_a_unit = rows / cells if spec.clusters else 1
            rows = max(rows, spec.inference.future * rows_a_unit)
        if not self._holds(size := _WHOLE_ROW_BYTES * rows):
            work = f"{on_whole_rows[0]!r} is worked out on whole rows, and {rows:,.0f} of them in each resample"
            self._refuse(work, "Use a metric made of sums or quantiles")
        return size

    def _holds(self, size: float) -> bool:
        return size <= self.spec.tuning.memory_floor or size <= self.resources().memory

    def _refuse(self, work: str, cure: str) -> NoReturn:
        limit = max(self.resources().memory, self.spec.tuning.memory_floor)
        raise DuckbootError(f"{work} {_PAST_LIMIT} {limit / 1e6:,.0f} {_after_megabytes(cure)}")


def cells_fit(spec: Spec, count: str, columns: int) -> str:
    """Return `Budget.check_cells` as a SQL condition, which stops a statement before it has made the cells.

    `count` is SQL for the number of cells in the largest group.
    """
    limit = f"greatest(coalesce({_MEMORY_LIMIT}, 1e19), {spec.tuning.memory_floor})"
    message = [
        literal("duckboot: A group of "),
        "format('{:,}', _count)",
        literal(f" {_or_more_units(spec)} {_PAST_LIMIT} "),
        "format('{:,}', round(_size / 1e6)::BIGINT)",
        literal(f" {_after_megabytes(spell_marks(_cure_for_cells(spec)))}"),
    ]
    size = f"_count * {_cell_bytes(spec.tuning, 1, columns)}"
    fits = f"CASE WHEN {size} > _size THEN error({' || '.join(message)}) ELSE true END"
    return f"(SELECT {fits} FROM (SELECT {count} AS _count, {limit} AS _size))"


def _cell_bytes(tuning: Tuning, count: int, columns: int) -> int:
    return count * (tuning.cell_bytes + _CELL_VALUE_BYTES * columns)


def _or_more_units(spec: Spec) -> str:
    return f"or more units, with {count_noun(len(spec.metrics), 'metric')},"


def _cure_for_cells(spec: Spec) -> str:
    """Return advice for a group with too many cells, naming any option that kept its units from being pooled."""
    for name in ("exact", "time", "frequency", "future"):
        if spec.option(name):
            return f"Use fewer units, or leave out [[{name}]]"
    if spec.inference.test == "permutation":
        return "Leave out [[test]]"
    if spec.sampling.strata:
        return "Use coarser strata"
    return "Split the metrics over several runs"


def _after_megabytes(cure: str) -> str:
    """Return the end of a refusal, which follows the limit's number of megabytes."""
    return f"MB. {cure}, or raise DuckDB's memory_limit."
