"""Decides which cells a request needs. A cell is one unit or, in a large group, a bucket of units.

Every choice is made here, and none of them is SQL. The printers write the statement from the plan alone.
"""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum

from duckboot.cells.calendars import is_named_date
from duckboot.cells.logs import closed_windows
from duckboot.cells.population import group_columns, named
from duckboot.cells.segments import FEWEST_REST_BUCKETS
from duckboot.metrics.estimators.points import PointsTerm
from duckboot.metrics.layout import CellColumn, QuantileWindow
from duckboot.metrics.numbers import checked_amount
from duckboot.metrics.plan import Plan
from duckboot.request.spec import Spec
from duckboot.request.tuning import Tuning
from duckboot.sources import Source
from duckboot.support.records import record

_QUICKLY_REDUCED = 2_000_000  # rows whose cells are made in about a second
_MOST_BRACKETS = 24  # quantiles of one list; more would leave little to round


class Pooling(Enum):
    """The groups whose units are hashed into buckets."""

    NONE = "none"
    LARGE = "large"  # the statement counts each group's units to find out
    ALL = "all"


class Dates(Enum):
    """The units that are read as points in time."""

    NONE = "none"
    TYPED = "typed"  # those whose type or spelling is a date's
    ANY = "any"  # numbers and months too


@record
class Rounding:
    """What a large group must keep of a list of values: those near its quantiles exactly, and the rest roughly."""

    value: str
    windows: tuple[QuantileWindow, ...]
    summed: bool  # whether the values outside the windows are added up too


@record
class Placing:
    """A list of labelled scores, of which a large group need keep only how each label ranks among the other."""

    score: str
    label: str


@record
class CellPlan:
    """Every choice about how a request's rows become cells, for a printer to write as SQL."""

    # Columns of duckboot_rows.
    by: tuple[str, ...]
    units: tuple[str, ...]  # none where each row is a unit
    strata: tuple[str, ...]
    has_arms: bool
    one_arm_each: bool  # whether no unit can be in two arms
    segmented: bool  # whether there is an overall group, and each other group has the rest beside it

    # What a cell holds.
    columns: Mapping[str, CellColumn]
    unit_inputs: Mapping[str, str]  # each aggregate over a unit's rows that the columns read
    gathered: tuple[str, ...]  # the list columns that come as one list for each arm
    rounded: Mapping[str, Rounding]  # the gathered lists whose values a large group rounds away from its quantiles
    placed: Mapping[str, Placing]  # the gathered lists whose scores a large group reduces to placements
    carrier: str | None  # a rounded list whose merged points carry the buckets' sums too, which spares a scan
    weight: str | None  # a row's survey weight
    stratum_sizes: tuple[str, ...]  # if strata are reweighted, the columns that some metric takes as their sizes

    waits: Mapping[str, int]  # where units are worked out once for all the looks, how long each value takes to settle

    tuning: Tuning
    pooling: Pooling
    pooled_past: int  # a group with more units than this is pooled
    buckets: int  # in a pooled group
    is_series: bool  # whether the units are periods, whose keys are their ranks
    dates: Dates
    names_periods: bool  # whether a cell has its period as text, to show how the coming ones are written
    zone: str | None  # the clock by which a forecast reads times that have a zone; None for the session's
    counts_strata: bool  # whether a group must know each stratum's size in the whole source
    lists_calendars: bool  # whether a group must know the periods that only other groups have

    # How the source is read.
    keeps_rows: bool  # whether its rows are stored, in place of being read again
    counts_cells_first: bool  # whether a light scan looks for a group with too many, before the work of making them
    peeks_at_arms: bool  # whether its first rows are checked for too many arms

    @property
    def groups(self) -> list[str]:
        """The columns that tell the groups apart."""
        return [*self.by, "_overall"] if self.segmented else list(self.by)

    @property
    def arms(self) -> list[str]:
        """The columns that tell apart the samples within a group: its arms, and a segment from its rest."""
        return arm_columns(self.has_arms, self.segmented)

    @property
    def sides(self) -> list[str]:
        """The columns that tell apart the sets of units that are pooled alike: each group, and each segment's rest."""
        return [*self.groups, "_rest"] if self.segmented else self.groups

    @property
    def arm_keys(self) -> list[str]:
        """The columns that say which group and arm a cell is in."""
        return ["_group", *self.arms] if self.groups else self.arms

    @property
    def pools(self) -> bool:
        return self.pooling is not Pooling.NONE

    @property
    def pooled_among_many(self) -> tuple[int, int]:
        """Two limits, on a group's units and on all the groups' units. A warehouse pools a group that passes both.

        Each cell must be sent, so among very many units it pays to pool any group that buckets would halve.
        """
        return 2 * self.buckets, self.tuning.many_units

    @property
    def lists_groups(self) -> bool:
        """True if the statement has the table duckboot_groups."""
        return bool(self.groups) or self.pooling is Pooling.LARGE

    @property
    def numbers_rows(self) -> bool:
        """True if rows need positions, which decide whether a row is sampled and, if it is its own unit, its key."""
        return bool(self.rounded) or ((self.pools or self.segmented) and not self.units)

    @property
    def condensed(self) -> list[str]:
        return [*self.rounded, *self.placed]

    @property
    def reweights_strata(self) -> bool:
        return bool(self.strata) and self.has_arms

    @property
    def counts_shared_units(self) -> bool:
        """True if the statement must count the units that are in several arms, since buckets would hide them."""
        return self.pools and self.has_arms and bool(self.units) and not self.one_arm_each

    @property
    def counts_singles_first(self) -> bool:
        """True if the rows of small groups are sorted into their groups before they widen into cells."""
        return bool(self.groups) and not (self.units or self.counts_strata or self.segmented)

    @property
    def adds_up_rests(self) -> bool:
        """True if the buckets of a segment's rest can be the sums of the other segments' buckets."""
        return self.segmented and self.pools and all(each.kind in ("sum", "count") for each in self.columns.values())

    @property
    def has_even_buckets(self) -> bool:
        """True if everything that is pooled has the plan's own number of buckets."""
        return not (self.strata or self.segmented)

    def before_looks(self) -> "CellPlan":
        """Return the plan as it applies to duckboot_rows, which may not yet have the column of the daily look.

        That is so when `waits` is set: each unit is then worked out once, and only afterwards repeated for each look.
        """
        return replace(self, by=self.by[:-1], waits={}) if self.waits else self

    def arm_constants(self, per_unit: bool) -> dict[str, CellColumn]:
        """Return the columns that are one aggregate over a whole arm's units or, without `per_unit`, over its rows."""
        return {
            name: column
            for name, column in self.columns.items()
            if column.kind == "arm_constant" and column.per_unit == per_unit
        }


def arm_columns(has_arms: bool, segmented: bool) -> list[str]:
    """Return the columns that tell apart the samples within a group.

    `_arm` is the arm. `segmented` is True with `heterogeneity`, where `_rest` tells a segment from all the others
    together.
    """
    columns = ["_arm"] if has_arms else []
    return [*columns, "_rest"] if segmented else columns


def cell_plan(spec: Spec, plan: Plan, source: Source, assigned: bool) -> CellPlan:
    """Return the plan of a request's cells: what they hold, which groups are pooled, and how the source is read.

    `plan` is that of the metrics, and `assigned` says that the source is joined to assignments.
    """
    population, sampling, tuning = spec.population, spec.sampling, spec.tuning
    known_rows = None if assigned or population.event_time else source.rows
    pooling = _choose_pooling(spec, known_rows)
    pools = pooling is not Pooling.NONE
    bucket_count = tuning.buckets or buckets(spec.inference.resamples)
    columns = {name: column for column, name in plan.layout.columns.items()}
    row_columns = {name: column for name, column in columns.items() if not column.per_unit}

    # DuckDB builds one long list ten times faster than a list for each of many cells.
    lists = tuple(name for name, column in row_columns.items() if column.kind == "list")
    gathered = lists if sampling.unit or pools else ()
    may_be_large = pools and (source.likely_rows is None or source.likely_rows > tuning.pooled_past)
    rounded, placed = _condensed_lists(spec, plan, gathered if may_be_large else ())
    cells_are_plain_buckets = not (sampling.unit or sampling.strata or population.heterogeneity)

    counts_cells_first = _counts_cells_first(spec, known_rows or source.likely_rows)
    sizes_groups = not spec.clusters and (population.has_groups or pooling is Pooling.LARGE)
    has_constants = any(column.kind == "arm_constant" for column in row_columns.values())
    reads_again = sizes_groups or has_constants or population.heterogeneity or bool(gathered) or counts_cells_first
    costly_to_read = assigned or not source.rescan
    # Points must find their cells, and a view may give other rows on a second scan.
    may_change = bool(gathered) and source.rows is None
    keeps_rows = (reads_again and costly_to_read) or may_change

    has_totals = _has_totals(plan) or spec.models_series  # a forecast needs the calendar as a total does
    dates = _choose_dates(spec, plan, has_totals)
    shares_a_calendar = bool(population.by) and not (sampling.strata or population.sequential)
    # Where all the groups will be resampled together, by bucket, pooling any that has more units loses nothing.
    pools_early = source.is_joint and not (gathered or sampling.strata)
    return CellPlan(
        by=tuple(group_columns(spec.population)),
        units=tuple(named("unit", spec.clusters)),
        strata=tuple(named("stratum", sampling.strata)),
        has_arms=bool(population.variant),
        one_arm_each=assigned,
        segmented=population.heterogeneity,
        columns=columns,
        unit_inputs={name: sql for sql, name in plan.layout.unit_inputs.items()},
        gathered=gathered,
        rounded=rounded,
        placed=placed,
        carrier=next(iter(rounded), None) if cells_are_plain_buckets else None,
        weight=plan.layout.inputs.get(checked_amount("weight", sampling.weight)) if sampling.weight else None,
        stratum_sizes=_stratum_sizes(plan),
        waits=closed_windows.waits(spec, plan) if closed_windows.is_settled(spec, plan) else {},
        tuning=tuning,
        pooling=pooling,
        pooled_past=bucket_count if pools_early else tuning.pooled_past,
        buckets=bucket_count,
        is_series=bool(sampling.time),
        dates=dates,
        names_periods=spec.models_series,
        zone=population.timezone if spec.models_series else None,
        counts_strata=bool(sampling.strata and not population.variant and (population.by or population.where)),
        lists_calendars=dates is not Dates.NONE and has_totals and shares_a_calendar,
        keeps_rows=keeps_rows,
        counts_cells_first=counts_cells_first,
        peeks_at_arms=bool(population.variant) and pools and not assigned and (keeps_rows or source.rescan),
    )


def _condensed_lists(spec: Spec, plan: Plan, names: tuple[str, ...]) -> tuple[dict[str, Rounding], dict[str, Placing]]:
    """Return which of these lists a large group can round, and which it can reduce to an AUC's placements.

    Both keep a list of every row's value from growing with the group. Rounding merges the values that are far from any
    quantile, and the smoothed bootstrap rules it out. A placement says how a score ranks among those of the other
    label.
    """
    reweights_strata = spec.sampling.strata and spec.population.variant  # which would change every placement
    rounded, placed = {}, {}
    for name in names:
        need = condensing_of(plan, name)
        if isinstance(need, Rounding) and not spec.inference.smooth:
            rounded[name] = need
        elif isinstance(need, Placing) and not reweights_strata:
            placed[name] = need
    return rounded, placed


def _counts_cells_first(spec: Spec, rows_at_most: int | None) -> bool:
    """Return whether to count the cells before making them, so that a request with too many is refused quickly.

    That pays only if the cells grow with the units and the source may be large. `rows_at_most` is None if its size is
    unknown.
    """
    may_be_slow = rows_at_most is None or rows_at_most > _QUICKLY_REDUCED
    # Rows that are cells as they stand reach the run at once, and it refuses them sooner than a count could.
    streams = not (spec.population.has_groups or spec.clusters or _may_pool(spec))
    return grows_with_units(spec) and may_be_slow and not streams


def prepares_for_size(spec: Spec, plan: Plan) -> bool:
    """Return whether the statement has steps that it could leave out if the source were known to be small."""
    has_lists = any(column.kind == "list" for column in plan.layout.columns)
    return has_lists or grows_with_units(spec)


def grows_with_units(spec: Spec) -> bool:
    """Return whether a group's number of cells has no bound, since its units cannot all go into fixed buckets."""
    return bool(spec.sampling.strata) or not _may_pool(spec)


def buckets(resamples: int) -> int:
    """Return the number of buckets to pool a large group into: a power of two, from 4,096 to 131,072.

    There are enough that pooling's relative noise, 1 / sqrt(2 buckets), stays near the resamples' Monte Carlo noise.
    That is the least power of two that is at least half the `resamples`.
    """
    return 1 << min(max((resamples // 2 - 1).bit_length(), 12), 17)


def _may_pool(spec: Spec) -> bool:
    """Return whether units may be pooled into buckets. The options here all need to draw single units, or periods."""
    return not (
        spec.inference.exact
        or spec.sampling.time
        or spec.sampling.frequency
        or spec.inference.future
        or spec.inference.test == "permutation"
    )


def _choose_pooling(spec: Spec, known_rows: int | None) -> Pooling:
    """Return which groups are pooled into buckets. Unless the number of rows settles that, the statement must count.

    `known_rows` is the source's number of rows, or None if it is unknown. Pooling.LARGE leaves the choice to that
    count, group by group.
    """
    population, sampling = spec.population, spec.sampling
    if not _may_pool(spec):
        return Pooling.NONE
    if known_rows is None:
        return Pooling.LARGE
    if population.heterogeneity and known_rows > FEWEST_REST_BUCKETS * spec.tuning.units_in_rest_bucket:
        return Pooling.LARGE  # a segment's rest may be pooled, even if no group is
    if known_rows <= spec.tuning.pooled_past:
        return Pooling.NONE
    if population.by or population.where or sampling.unit or sampling.strata:
        return Pooling.LARGE
    return Pooling.ALL


def condensing_of(plan: Plan, name: str) -> Rounding | Placing | None:
    """Return how a large group can condense this list for the terms that read it, or None if they need all of it.

    An AUC needs only placements, which say how each score ranks among those of the other label. Quantiles need exact
    values only near themselves, but more than `_MOST_BRACKETS` of them would leave little to round.
    """
    terms = [term for metric in plan.metrics for term in metric.terms if name in term.columns]
    point_terms = [term for term in terms if isinstance(term, PointsTerm)]
    if len(point_terms) < len(terms) or not (value := terms[0].present):
        return None
    if all(term.method.by_placements for term in point_terms) and (label := point_terms[0].label):
        return Placing(value, label)
    windows = tuple(dict.fromkeys(window for term in point_terms for window in term.method.windows))
    if not all(term.method.windows for term in point_terms) or len(windows) > _MOST_BRACKETS:
        return None
    return Rounding(value, windows, any(term.family != "quantile" for term in point_terms))


def _stratum_sizes(plan: Plan) -> tuple[str, ...]:
    """Return the cell columns that some metric takes as a stratum's size, when it reweights the strata."""
    if plan.mass:
        return (plan.mass,)
    counts = (name for metric in plan.metrics for name in (metric.units, metric.eligible) if name)
    return ("_size", *dict.fromkeys(counts))


def _has_totals(plan: Plan) -> bool:
    """Return whether any metric is a total, or may turn out to be one because it calls a function or a macro."""
    return any(metric.degree != 0 or metric.whole_rows or metric.calls_macros for metric in plan.metrics)


def _choose_dates(spec: Spec, plan: Plan, has_totals: bool) -> Dates:
    """Return which units to read as dates. Dates matter to a total, whose calendar may have gaps, and to arms.

    Arms that follow one another in time are periods, and no randomised test. A series may have a weekly pattern. A
    metric's aggregates that use different rows may set one period against another.
    """
    may_compare = spec.population.variant or any(len(metric.row_counts) > 1 for metric in plan.metrics)
    if len(spec.clusters) != 1 or not (has_totals or may_compare or spec.sampling.time):
        return Dates.NONE
    return Dates.ANY if spec.sampling.time or is_named_date(spec.clusters[0]) else Dates.TYPED
