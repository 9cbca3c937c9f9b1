"""Which cells a request needs. A cell is one unit or, in a large group, a bucket of units.

Every choice is made here, and none of them is SQL. `printing` writes the statement.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from duckboot.cells.calendars import is_named_date
from duckboot.cells.population import named
from duckboot.metrics.layout import CellColumn
from duckboot.metrics.plan import Plan
from duckboot.request.spec import Spec
from duckboot.sources import Source

POOLING_LIMIT = 100_000  # units in a group, past which they are hashed into buckets


class Pooling(Enum):
    """Which groups have their units hashed into buckets."""

    NONE = "none"
    LARGE = "large"  # the statement counts each group's units to find out
    ALL = "all"


class Dates(Enum):
    """Which units are read as points in time."""

    NONE = "none"
    TYPED = "typed"  # those whose type or spelling is a date's
    ANY = "any"  # numbers and months too


@dataclass(frozen=True)
class CellPlan:
    # Columns of duckboot_rows.
    by: tuple[str, ...]
    units: tuple[str, ...]  # none where each row is a unit
    strata: tuple[str, ...]
    has_arms: bool
    segmented: bool  # whether there is an overall group, and each other group has the rest beside it

    # What a cell holds.
    columns: Mapping[str, CellColumn]
    unit_inputs: Mapping[str, str]  # each aggregate over a unit's rows that the columns read
    gathered: tuple[str, ...]  # the list columns that come as one list for each arm

    pooling: Pooling
    buckets: int
    is_series: bool  # whether the units are periods, whose keys are their ranks
    dates: Dates
    counts_strata: bool  # whether a group must know each stratum's size in the whole source
    lists_calendars: bool  # whether a group must know the periods that only other groups have

    # How the source is read.
    keeps_rows: bool  # whether its rows are stored, in place of being read again
    finds_nulls_cheaply: bool
    peeks_at_arms: bool  # whether its first rows are checked for too many arms

    @property
    def groups(self) -> list[str]:
        return [*self.by, *["_overall"] * self.segmented]

    @property
    def arms(self) -> list[str]:
        return ["_arm"] * self.has_arms + ["_rest"] * self.segmented

    @property
    def pools(self) -> bool:
        return self.pooling is not Pooling.NONE

    @property
    def lists_groups(self) -> bool:
        """Whether there is a table of the groups."""
        return bool(self.groups) or self.pooling is Pooling.LARGE

    @property
    def numbers_rows(self) -> bool:
        """A row that is its own unit gets its bucket from its position."""
        return self.pools and not self.units

    @property
    def counts_shared_units(self) -> bool:
        """Buckets hide which units are in several arms."""
        return self.pools and self.has_arms and bool(self.units)

    @property
    def counts_singles_first(self) -> bool:
        """Whether the rows of small groups are sorted into their groups before they widen into cells."""
        return bool(self.groups) and not (self.units or self.counts_strata)

    def arm_constants(self, per_unit: bool) -> dict[str, CellColumn]:
        return {
            name: column
            for name, column in self.columns.items()
            if column.kind == "arm_constant" and column.per_unit == per_unit
        }


def cell_plan(spec: Spec, plan: Plan, source: Source, assigned: bool) -> CellPlan:
    """`assigned` says that the source is joined to assignments."""
    known_rows = None if assigned else source.rows
    pooling = _pooling(spec, known_rows)
    pools = pooling is not Pooling.NONE
    columns = {name: column for column, name in plan.layout.columns.items()}
    of_rows = {name: column for name, column in columns.items() if not column.per_unit}

    # DuckDB builds one long list ten times faster than a list for each of many cells.
    lists = tuple(name for name, column in of_rows.items() if column.kind == "list")
    gathered = lists if spec.unit or pools else ()

    sizes_groups = not spec.clusters and (bool(spec.by) or pooling is Pooling.LARGE)
    has_constants = any(column.kind == "arm_constant" for column in of_rows.values())
    reads_again = sizes_groups or has_constants or spec.heterogeneity or bool(gathered)
    costly_to_read = assigned or not source.rescan
    # Points must find their cells, and a view may give other rows on a second scan.
    may_change = bool(gathered and spec.unit) and source.rows is None
    keeps_rows = (reads_again and costly_to_read) or may_change

    has_totals = _has_totals(plan)
    dates = _dates(spec, has_totals)
    return CellPlan(
        by=tuple(named("by", spec.by)),
        units=tuple(named("unit", spec.clusters)),
        strata=tuple(named("stratum", spec.strata)),
        has_arms=bool(spec.variant),
        segmented=spec.heterogeneity,
        columns=columns,
        unit_inputs={name: sql for sql, name in plan.layout.unit_inputs.items()},
        gathered=gathered,
        pooling=pooling,
        buckets=buckets(spec.resamples),
        is_series=bool(spec.time),
        dates=dates,
        counts_strata=bool(spec.strata and not spec.variant and (spec.by or spec.where)),
        lists_calendars=dates is not Dates.NONE and has_totals and bool(spec.by) and not spec.strata,
        keeps_rows=keeps_rows,
        finds_nulls_cheaply=pools and known_rows is not None,
        peeks_at_arms=bool(spec.variant) and pools and not assigned and (keeps_rows or source.rescan),
    )


def buckets(resamples: int) -> int:
    """Enough that pooling's relative noise, 1 / sqrt(2 buckets), stays near the Monte Carlo noise."""
    return 1 << min(max((resamples // 2 - 1).bit_length(), 12), 17)


def _pooling(spec: Spec, known_rows: int | None) -> Pooling:
    if spec.exact or spec.time or spec.frequency or spec.future or spec.test == "permutation":
        return Pooling.NONE
    if known_rows is None:
        return Pooling.LARGE
    if known_rows <= POOLING_LIMIT:
        return Pooling.NONE
    return Pooling.LARGE if spec.by or spec.where or spec.unit or spec.strata else Pooling.ALL


def _has_totals(plan: Plan) -> bool:
    """A function or a macro may turn out to be a total."""
    opaque = any(term.whole_rows for metric in plan.metrics for term in metric.terms)
    return opaque or any(metric.degree != 0 or metric.calls_macros for metric in plan.metrics)


def _dates(spec: Spec, has_totals: bool) -> Dates:
    """Dates matter to a total, whose calendar may have gaps, and to arms, which may be periods."""
    if len(spec.clusters) != 1 or not (has_totals or spec.variant):
        return Dates.NONE
    return Dates.ANY if spec.time or is_named_date(spec.clusters[0]) else Dates.TYPED
