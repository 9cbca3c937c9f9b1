"""Which cells a request needs. A cell is one unit or, in a large group, a bucket of units.

Every choice is made here, and none of them is SQL. `printing` writes the statement.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

from duckboot.cells.calendars import is_named_date
from duckboot.cells.logs import settled
from duckboot.cells.population import group_columns, named
from duckboot.cells.segments import SMALLEST_POOLED_REST
from duckboot.metrics.layout import CellColumn, Window
from duckboot.metrics.numbers import checked_amount
from duckboot.metrics.plan import Plan
from duckboot.metrics.points import PointsTerm
from duckboot.request.spec import Spec
from duckboot.sources import Source

POOLING_LIMIT = 100_000  # units in a group, past which they are hashed into buckets

_QUICKLY_REDUCED = 2_000_000  # rows whose cells are made in about a second
_WINDOWS = 24  # on one list; more would leave little to round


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
class Rounding:
    """What a large group must keep of a list of values."""

    value: str
    windows: tuple[Window, ...]
    summed: bool  # whether the values outside the windows are added up too


@dataclass(frozen=True)
class Placing:
    """A list of labelled scores, of which a large group need keep only how each label ranks among the other."""

    score: str
    label: str


@dataclass(frozen=True)
class CellPlan:
    # Columns of duckboot_rows.
    by: tuple[str, ...]
    units: tuple[str, ...]  # none where each row is a unit
    strata: tuple[str, ...]
    has_arms: bool
    one_arm_each: bool  # whether no unit can be in two
    segmented: bool  # whether there is an overall group, and each other group has the rest beside it

    # What a cell holds.
    columns: Mapping[str, CellColumn]
    unit_inputs: Mapping[str, str]  # each aggregate over a unit's rows that the columns read
    gathered: tuple[str, ...]  # the list columns that come as one list for each arm
    # Those of them that a large group need not list in full.
    rounded: Mapping[str, Rounding]
    placed: Mapping[str, Placing]
    carrier: str | None  # a rounded list whose merged points carry the buckets' sums too, which spares a scan
    fewest_rounded: int  # no group with fewer rows is rounded
    weight: str | None  # a row's survey weight
    stratum_sizes: tuple[str, ...]  # if strata are reweighted, the columns that some metric takes as their sizes

    waits: Mapping[str, int]  # where units are worked out once for all the looks, how long each value takes to settle

    pooling: Pooling
    pooled_past: int  # units in a large group
    buckets: int
    counts_ties: bool  # whether rows that are alike come as one cell, with their count
    is_series: bool  # whether the units are periods, whose keys are their ranks
    dates: Dates
    names_periods: bool  # whether a cell has its period as text, to show how the coming ones are written
    counts_strata: bool  # whether a group must know each stratum's size in the whole source
    lists_calendars: bool  # whether a group must know the periods that only other groups have

    # How the source is read.
    keeps_rows: bool  # whether its rows are stored, in place of being read again
    finds_nulls_cheaply: bool
    counts_cells_first: bool  # whether a light scan looks for a group with too many, before the work of making them
    peeks_at_arms: bool  # whether its first rows are checked for too many arms

    @property
    def groups(self) -> list[str]:
        return [*self.by, *["_overall"] * self.segmented]

    @property
    def arms(self) -> list[str]:
        return ["_arm"] * self.has_arms + ["_rest"] * self.segmented

    @property
    def sides(self) -> list[str]:
        """The columns that tell apart the sets of units that are pooled alike."""
        return self.groups + ["_rest"] * self.segmented

    @property
    def arm_keys(self) -> list[str]:
        """The columns that say which group and arm a cell is in."""
        return ["_group"] * bool(self.groups) + self.arms

    @property
    def pools(self) -> bool:
        return self.pooling is not Pooling.NONE

    @property
    def lists_groups(self) -> bool:
        """Whether there is a table of the groups."""
        return bool(self.groups) or self.pooling is Pooling.LARGE

    @property
    def numbers_rows(self) -> bool:
        """A row's position decides whether it is sampled and, if it is its own unit, its key."""
        return bool(self.rounded) or ((self.pools or self.segmented) and not self.units)

    @property
    def condensed(self) -> list[str]:
        return [*self.rounded, *self.placed]

    @property
    def reweights_strata(self) -> bool:
        return bool(self.strata) and self.has_arms

    @property
    def counts_shared_units(self) -> bool:
        """Buckets hide which units are in several arms."""
        return self.pools and self.has_arms and bool(self.units) and not self.one_arm_each

    @property
    def counts_singles_first(self) -> bool:
        """Whether the rows of small groups are sorted into their groups before they widen into cells."""
        return bool(self.groups) and not (self.units or self.counts_strata or self.segmented)

    @property
    def adds_up_rests(self) -> bool:
        """Whether the buckets of a segment's rest can be the sums of the other segments' buckets."""
        return self.segmented and self.pools and all(each.kind in ("sum", "count") for each in self.columns.values())

    @property
    def has_even_buckets(self) -> bool:
        """Whether all that is pooled has the plan's own number of buckets."""
        return not (self.strata or self.segmented)

    def before_looks(self) -> "CellPlan":
        """Return the plan as it applies to duckboot_rows, which has no look where units are worked out only once."""
        return replace(self, by=self.by[:-1], waits={}) if self.waits else self

    def arm_constants(self, per_unit: bool) -> dict[str, CellColumn]:
        return {
            name: column
            for name, column in self.columns.items()
            if column.kind == "arm_constant" and column.per_unit == per_unit
        }


def cell_plan(spec: Spec, plan: Plan, source: Source, assigned: bool) -> CellPlan:
    """`assigned` says that the source is joined to assignments."""
    known_rows = None if assigned or spec.population.event_time else source.rows
    pooling = _pooling(spec, known_rows)
    pools = pooling is not Pooling.NONE
    columns = {name: column for column, name in plan.layout.columns.items()}
    of_rows = {name: column for name, column in columns.items() if not column.per_unit}

    # DuckDB builds one long list ten times faster than a list for each of many cells.
    lists = tuple(name for name, column in of_rows.items() if column.kind == "list")
    gathered = lists if spec.sampling.unit or pools else ()

    may_be_large = pools and (source.likely_rows is None or source.likely_rows > POOLING_LIMIT)
    needed = {name: needs(plan, name) for name in gathered} if may_be_large else {}
    rounded = {name: need for name, need in needed.items() if isinstance(need, Rounding) and not spec.inference.smooth}
    # Reweighting the strata would change every placement.
    placed = {name: need for name, need in needed.items() if isinstance(need, Placing)}
    placed = {} if spec.sampling.strata and spec.population.variant else placed

    rows_at_most = known_rows or source.likely_rows
    may_be_large = rows_at_most is None or rows_at_most > _QUICKLY_REDUCED
    # Rows that are cells as they stand reach the run at once, and it refuses them sooner than a count could.
    streams = not (spec.population.has_groups or spec.clusters or _may_pool(spec))
    counts_cells_first = grows_with_units(spec) and may_be_large and not streams
    sizes_groups = not spec.clusters and (spec.population.has_groups or pooling is Pooling.LARGE)
    has_constants = any(column.kind == "arm_constant" for column in of_rows.values())
    reads_again = sizes_groups or has_constants or spec.population.heterogeneity or bool(gathered) or counts_cells_first
    costly_to_read = assigned or not source.rescan
    # Points must find their cells, and a view may give other rows on a second scan.
    may_change = bool(gathered) and source.rows is None
    keeps_rows = (reads_again and costly_to_read) or may_change

    has_totals = _has_totals(plan) or spec.models_series  # a forecast needs the calendar as a total does
    dates = _dates(spec, has_totals)
    shares_a_calendar = bool(spec.population.by) and not (spec.sampling.strata or spec.population.sequential)
    return CellPlan(
        by=tuple(group_columns(spec)),
        units=tuple(named("unit", spec.clusters)),
        strata=tuple(named("stratum", spec.sampling.strata)),
        has_arms=bool(spec.population.variant),
        one_arm_each=assigned,
        segmented=spec.population.heterogeneity,
        columns=columns,
        unit_inputs={name: sql for sql, name in plan.layout.unit_inputs.items()},
        gathered=gathered,
        rounded=rounded,
        placed=placed,
        carrier=None
        if spec.sampling.unit or spec.sampling.strata or spec.population.heterogeneity
        else next(iter(rounded), None),
        fewest_rounded=1 if spec.population.heterogeneity else POOLING_LIMIT,
        weight=plan.layout.inputs.get(checked_amount("weight", spec.sampling.weight)) if spec.sampling.weight else None,
        stratum_sizes=_stratum_sizes(plan),
        waits=settled.waits(spec, plan) if settled.is_settled(spec, plan) else {},
        pooling=pooling,
        pooled_past=buckets(spec.inference.resamples)
        if source.is_joint and not (gathered or spec.sampling.strata)
        else POOLING_LIMIT,
        buckets=buckets(spec.inference.resamples),
        counts_ties=not (pools or assigned) and _is_tied(spec, plan, source),
        is_series=bool(spec.sampling.time),
        dates=dates,
        names_periods=spec.models_series,
        counts_strata=bool(
            spec.sampling.strata and not spec.population.variant and (spec.population.by or spec.population.where)
        ),
        lists_calendars=dates is not Dates.NONE and has_totals and shares_a_calendar,
        keeps_rows=keeps_rows,
        finds_nulls_cheaply=pools and known_rows is not None,
        counts_cells_first=counts_cells_first,
        peeks_at_arms=bool(spec.population.variant) and pools and not assigned and (keeps_rows or source.rescan),
    )


def prepares_for_size(spec: Spec, plan: Plan) -> bool:
    """Whether the statement has steps that a small source can do without."""
    has_lists = any(column.kind == "list" for column in plan.layout.columns)
    return has_lists or grows_with_units(spec)


def grows_with_units(spec: Spec) -> bool:
    """Whether a group's cells have no bound."""
    return bool(spec.sampling.strata) or not _may_pool(spec)


def buckets(resamples: int) -> int:
    """Enough that pooling's relative noise, 1 / sqrt(2 buckets), stays near the Monte Carlo noise."""
    return 1 << min(max((resamples // 2 - 1).bit_length(), 12), 17)


def _may_pool(spec: Spec) -> bool:
    return not (
        spec.inference.exact
        or spec.sampling.time
        or spec.sampling.frequency
        or spec.inference.future
        or spec.inference.test == "permutation"
    )


def _pooling(spec: Spec, known_rows: int | None) -> Pooling:
    if not _may_pool(spec):
        return Pooling.NONE
    if known_rows is None or (spec.population.heterogeneity and known_rows > SMALLEST_POOLED_REST):
        return Pooling.LARGE
    if known_rows <= POOLING_LIMIT:
        return Pooling.NONE
    return (
        Pooling.LARGE
        if spec.population.by or spec.population.where or spec.sampling.unit or spec.sampling.strata
        else Pooling.ALL
    )


def needs(plan: Plan, name: str) -> Rounding | Placing | None:
    """What the terms that read this list need of it, unless that is all of it."""
    terms = [term for metric in plan.metrics for term in metric.terms if name in term.columns]
    of_points = [term for term in terms if isinstance(term, PointsTerm)]
    if len(of_points) < len(terms) or not (value := terms[0].present):
        return None
    if all(term.method.by_placements for term in of_points) and (label := of_points[0].label):
        return Placing(value, label)
    windows = tuple(dict.fromkeys(window for term in of_points for window in term.method.windows))
    if not all(term.method.windows for term in of_points) or len(windows) > _WINDOWS:
        return None
    return Rounding(value, windows, any(term.family != "quantile" for term in of_points))


def _is_tied(spec: Spec, plan: Plan, source: Source) -> bool:
    """Whether the cells are plain rows of few values. The analysis would merge them anyway, but more slowly."""
    plain = not (spec.clusters or spec.population.has_groups or spec.inference.covariates or grows_with_units(spec))
    if not (source.tied and plain) or any(column.kind not in ("sum", "count") for column in plan.layout.columns):
        return False
    read = {name.lower() for name in plan.layout.source_columns()}
    others = {name.lower() for name in source.columns or ()} - source.tied
    return read.isdisjoint(others)


def _stratum_sizes(plan: Plan) -> tuple[str, ...]:
    if plan.mass:
        return (plan.mass,)
    counts = (name for metric in plan.metrics for name in (metric.units, metric.eligible) if name)
    return ("_size", *dict.fromkeys(counts))


def _has_totals(plan: Plan) -> bool:
    """A function or a macro may turn out to be a total."""
    opaque = any(term.whole_rows for metric in plan.metrics for term in metric.terms)
    return opaque or any(metric.degree != 0 or metric.calls_macros for metric in plan.metrics)


def _dates(spec: Spec, has_totals: bool) -> Dates:
    """Dates matter to a total, whose calendar may have gaps, and to arms, which may be periods."""
    if len(spec.clusters) != 1 or not (has_totals or spec.population.variant):
        return Dates.NONE
    return Dates.ANY if spec.sampling.time or is_named_date(spec.clusters[0]) else Dates.TYPED
