"""Refuses work that would not fit in memory, before it is done. The costs are peaks measured on simulated data."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from duckboot.analysis.design import labels
from duckboot.metrics.plan import Plan
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, counted
from duckboot.request.spec import Spec
from duckboot.support.caching import cached_property
from duckboot.support.interfaces import spelt
from duckboot.support.quoting import literal

# In bytes.
FLOOR = 700_000_000  # what a run may use, however low DuckDB's memory_limit is
_CELL = 200
_CELL_VALUE = 26
_RESAMPLE = 45  # while one row is worked out
_KEPT = 8  # for each resample of each estimate, until its group is done
_RETURNED = 60  # the same, in a table of replicates
_RANKED = 4  # the same, as a rank
_WHOLE_ROW = 64  # for each row of a resample that is built in full
_JOINT = 5  # for each byte of the cells that joint resamples are drawn from
_SIDE_BY_SIDE = 8  # groups that the budget must hold for them to be analysed at once

_MEMORY_LIMIT = "TRY(parse_formatted_bytes(current_setting('memory_limit')))"
_PAST = "would pass the limit of"


@dataclass(frozen=True)
class Resources:
    """What DuckDB is allowed."""

    memory: int
    threads: int


def resources_of(connection: duckdb.DuckDBPyConnection) -> Resources:
    """They are read on a cursor, since the connection may be in the middle of a statement."""
    settings = f"{_MEMORY_LIMIT}, current_setting('threads')"
    with connection.cursor() as cursor:
        [(size, threads)] = cursor.execute(f"SELECT {settings}").fetchall()
    return Resources(2**63 if size is None else size, threads)


@dataclass
class Budget:
    """A run may use as much again as DuckDB's `memory_limit`."""

    spec: Spec
    plan: Plan
    read_resources: Callable[[], Resources]

    @cached_property
    def resources(self) -> Resources:
        return self.read_resources()

    def check_cells(self, count: int, columns: int) -> None:
        if not self._holds(_of_cells(count, columns)):
            self._refuse(f"A group of {count:,} {_or_more_units(self.spec)}", _cure_for_cells(self.spec))

    def check_group(self, chunks: list[pa.StructArray]) -> bool:
        """Whether the group is small enough to be analysed beside others."""
        spec = self.spec
        cells = sum(map(len, chunks))
        estimates = self._outputs * (2 if spec.population.variant else 1)
        if spec.population.variant and not self._fits_anywhere(estimates * self._pairs(min(cells, limits.ARMS))):
            arms = len(pa.chunked_array([each.field("_arm") for each in chunks]).unique().drop_null())
            labels.check_count(spec, arms)  # first, since no amount of memory would cure that
            estimates *= self._pairs(arms)
        rows = estimates // (2 if spec.population.variant else 1)
        size: float = (_RESAMPLE + _KEPT * estimates) * spec.inference.resamples
        if not self._holds(size):
            work = f"{counted(rows, 'result row')} in a group × {spec.inference.resamples:,} resamples"
            self._refuse(
                work,
                f"Ask for fewer {'resamples, metrics or arms' if spec.population.variant else 'resamples or metrics'}",
            )
        if spec.sampling.frequency or spec.inference.future:
            size += self._check_counted(chunks, cells)
        return self._holds(_SIDE_BY_SIDE * (size + _of_cells(cells, chunks[0].type.num_fields)))

    def check_returned(self, rows: int, resamples: int) -> None:
        """For a table of these rows' replicates."""
        count, cure = rows * resamples, "Ask for fewer resamples, metrics or groups"
        if count > limits.REPLICATES:
            raise DuckbootError(f"That is past the limit of {limits.REPLICATES:,} replicates. {cure}.")
        if not self._holds(_RETURNED * count * (2 if self.spec.population.variant else 1)):
            self._refuse(f"{count:,} replicates", cure)

    def check_ranked(self, rows: int) -> None:
        """For the ranks of these rows' joint replicates."""
        if not self._holds(_RANKED * rows * self.spec.inference.resamples):
            work = f"Joint resamples of {rows:,} result rows × {self.spec.inference.resamples:,}"
            self._refuse(work, "Ask for fewer resamples, metrics or groups")

    def check_forecast(self, groups: int) -> None:
        if (rows := groups * self._outputs * (self.spec.inference.periods or 0)) > limits.FORECAST_ROWS:
            raise DuckbootError(
                f"A forecast of {rows:,} rows is past the limit of {limits.FORECAST_ROWS:,}. "
                "Ask for fewer groups, metrics or periods."
            )

    def check_kept(self, size: int) -> None:
        """For cells of this many bytes that are all held at once."""
        if not self._holds(_JOINT * size):
            self._refuse("Joint resamples of so many units", "Ask for fewer metrics or groups")

    @cached_property
    def _outputs(self) -> int:
        return sum(len(metric.outputs) or 1 for metric in self.plan.metrics)

    @cached_property
    def _size(self) -> int:
        return max(self.resources.memory, FLOOR)

    def _pairs(self, arms: int) -> int:
        if self.spec.decision.against == "all":
            return max(math.comb(min(arms, limits.PAIRED_ARMS), 2), 1)
        return max(arms - 1, 1)

    def _holds(self, size: float) -> bool:
        return size <= FLOOR or size <= self._size

    def _fits_anywhere(self, estimates: int) -> bool:
        return (_RESAMPLE + _KEPT * estimates) * self.spec.inference.resamples <= FLOOR

    def _check_counted(self, chunks: list[pa.StructArray], cells: int) -> float:
        """The memory for resamples that stand for more rows than the cells hold."""
        spec, plan = self.spec, self.plan
        rows = _total(chunks, plan.frequency or plan.rows)
        if spec.inference.test == "permutation" and rows > limits.PERMUTED:
            raise DuckbootError(
                f"A permutation test takes up to {limits.PERMUTED:,} units, and [[frequency]] counts {rows:,.0f}. "
                "Leave [[test]] out."
            )
        whole = [each.name for each in plan.metrics if each.whole_rows]
        if not whole:
            return 0
        if spec.inference.future:
            rows = max(rows, spec.inference.future * (rows / cells if spec.clusters else 1))
        if not self._holds(size := _WHOLE_ROW * rows):
            work = f"{whole[0]!r} is worked out on whole rows, and {rows:,.0f} of them in each resample"
            self._refuse(work, "Use a metric made of sums or quantiles")
        return size

    def _refuse(self, work: str, cure: str) -> None:
        raise DuckbootError(f"{work} {_PAST} {self._size / 1e6:,.0f} {_in_megabytes(cure)}")


def cells_fit(spec: Spec, count: str, columns: int) -> str:
    """`Budget.check_cells` as a condition in SQL, which stops a statement before it has made the cells."""
    size = f"greatest(coalesce({_MEMORY_LIMIT}, 1e19), {FLOOR})"
    message = [
        literal("duckboot: A group of "),
        "format('{:,}', _count)",
        literal(f" {_or_more_units(spec)} {_PAST} "),
        "format('{:,}', round(_size / 1e6)::BIGINT)",
        literal(f" {_in_megabytes(spelt(_cure_for_cells(spec)))}"),
    ]
    fits = f"CASE WHEN _count * {_of_cells(1, columns)} > _size THEN error({' || '.join(message)}) ELSE true END"
    return f"(SELECT {fits} FROM (SELECT {count} AS _count, {size} AS _size))"


def _or_more_units(spec: Spec) -> str:
    return f"or more units, with {counted(len(spec.metrics), 'metric')},"


def _cure_for_cells(spec: Spec) -> str:
    cures = {
        f"Use fewer units, or leave out [[{name}]]": spec.option(name)
        for name in ("exact", "time", "frequency", "future")
    }
    cures |= {"Leave out [[test]]": spec.inference.test == "permutation", "Use coarser strata": spec.sampling.strata}
    return next((each for each, applies in cures.items() if applies), "Split the metrics over several runs")


def _in_megabytes(cure: str) -> str:
    return f"MB. {cure}, or raise DuckDB's memory_limit."


def _of_cells(count: int, columns: int) -> int:
    return count * (_CELL + _CELL_VALUE * columns)


def _total(chunks: list[pa.StructArray], name: str) -> float:
    import pyarrow.compute as pc

    return sum(pc.sum(each.field(name)).as_py() or 0 for each in chunks)
