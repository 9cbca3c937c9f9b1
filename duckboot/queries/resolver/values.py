"""Describes how a value depends on the sample, and how an aggregate or a window changes that.

A *figure* is a value that depends on which units are in the sample, as an average or a customer's decile does. Any
other value is a *label*. A figure's *degree* is the power of the sample's size that it grows with.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum

from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.aggregates.extremes import EXTREMES
from duckboot.queries.resolver.sample import Origin
from duckboot.support.records import record

# These are the reasons for which a figure gets no interval.
DOES_NOT_SCALE = (
    "This figure does not keep its meaning in a sample of another size, as the sum of the ten largest units does not, "
    "so resampling cannot bound it."
)
EXTREME = "This figure rests on single rows, as a maximum does, so resampling cannot bound it."
AMONG_GROUPS = (
    "This figure ranks groups by their estimates, or sets those against a cut-off, and noise alone can change the "
    "outcome. Read the groups' own intervals."
)
OCCURRENCE = "This figure rests on which values occur at all, and a resample can only lose some, so it has no bounds."

RANKS = ("row_number", "rank", "dense_rank", "rank_dense", "ntile", "percent_rank", "cume_dist")
_SUMS = ("sum", "fsum", "kahan_sum", "sumkahan")
_COUNTS = ("count", "count_star", "count_if", "countif")
_SPREADS = ("var_pop", "var_samp", "variance")
# These aggregates and windows are on the scale of their first argument.
_ON_OWN_SCALE = (
    "avg mean favg weighted_avg wavg geomean geometric_mean median quantile quantile_cont quantile_disc mad stddev "
    "stddev_pop stddev_samp min max any_value first last arbitrary lag lead first_value last_value nth_value"
).split()


class Rows(Enum):
    """The ways in which the rows of a query can depend on the sample."""

    FIXED = 0  # they are the same in every sample
    GROUPS = 1  # each sums up many units, so half of the sample has the same rows with other figures
    UNITS = 2  # each belongs to one unit, so half of the sample has about half of them


@record
class ValueFacts:
    """What is known of a column or an expression."""

    name: str = ""
    origins: frozenset[Origin] = frozenset()  # the stored columns that it is a copy of
    degrees: frozenset[float] = frozenset()  # empty for a label; a UNION may give a figure several
    by_unit: bool = False  # whether it differs from one unit's rows to another's
    is_time: bool = False
    blocker: str | None = None  # why it can have no interval
    is_selected: bool = False  # whether it rests on groups that were picked by their own results
    aggregations: frozenset[int] = frozenset()  # the numbers of the aggregations across units that it rests on
    keys: frozenset[tuple[int, int]] = frozenset()  # the aggregations' keys that it is a copy of, by their positions

    @property
    def is_figure(self) -> bool:
        return bool(self.degrees)

    @property
    def is_group_figure(self) -> bool:
        """Return whether it is an estimate for a whole group, as opposed to a unit's standing among the others."""
        return self.is_figure and not self.by_unit


def merged(values: Iterable[ValueFacts]) -> ValueFacts:
    """Return what is known of a value that is worked out from these, with all of their degrees."""
    values = list(values)
    return ValueFacts(
        degrees=frozenset[float]().union(*(value.degrees for value in values)),
        by_unit=any(value.by_unit for value in values),
        blocker=next((value.blocker for value in values if value.blocker), None),
        is_selected=any(value.is_selected for value in values),
        aggregations=frozenset[int]().union(*(value.aggregations for value in values)),
    )


def stacked(values: list[ValueFacts]) -> ValueFacts:
    """Return what is known of a column whose every row has one of these values, as after UNION or coalesce."""
    origins = frozenset[Origin]().union(*(value.origins for value in values))
    return replace(
        merged(values),
        name=values[0].name,
        origins=origins if all(value.origins for value in values) else frozenset(),
        is_time=all(value.is_time for value in values),
        keys=frozenset[tuple[int, int]]().union(*(value.keys for value in values)),
    )


def with_degrees(value: ValueFacts, degrees: Iterable[float]) -> ValueFacts:
    """Return the value as a figure of these degrees. If one is NaN, it does not scale, and gets no interval."""
    degrees = frozenset(degrees)
    if any(map(math.isnan, degrees)):
        return blocked(replace(value, degrees=frozenset({0.0})), DOES_NOT_SCALE)
    return replace(value, degrees=degrees)


def blocked(value: ValueFacts, reason: str) -> ValueFacts:
    return replace(value, degrees=value.degrees or frozenset({0.0}), blocker=value.blocker or reason)


def summary_degrees(name: str, arguments: list[ValueFacts], rows_grow: bool) -> set[float]:
    """Return the degrees of an aggregate or a window of these arguments, with NaN where no power is known to fit.

    `rows_grow` says that it takes in more rows in a larger sample, as it does across units but not across groups.
    """
    growth = REGISTRY[name].growth if rows_grow and name in REGISTRY else 0
    first = (arguments[0].degrees if arguments else None) or {0.0}
    if name in _COUNTS or merged(arguments).degrees <= {0}:
        return {growth}
    if name in _SUMS or name in _ON_OWN_SCALE:
        return {degree + growth for degree in first}
    if name in _SPREADS:
        return {2 * degree for degree in first}
    return {0 if name == "corr" else math.nan}


def is_additive(name: str) -> bool:
    """Return whether an aggregate is a total or a mean, which one extreme unit can drive."""
    return name in (*_SUMS, *_COUNTS, "avg", "mean")


def is_extreme(name: str) -> bool:
    """Return whether an aggregate or a window gives the value of single rows, or a list of them all."""
    return (
        name in EXTREMES or name not in REGISTRY or not (REGISTRY[name].numeric or name in (*_COUNTS, *_ON_OWN_SCALE))
    )
