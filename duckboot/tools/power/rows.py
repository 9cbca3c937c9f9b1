"""A row of a plan."""

from collections.abc import Callable
from dataclasses import dataclass, field

from duckboot.results.rows import Row


@dataclass(slots=True, kw_only=True)
class PowerRow(Row):
    """A row of `power`. `units` is the total; `variant_units` is that of the smallest variant."""

    baseline: float | None = None
    lift: float | None = None
    difference: float | None = None
    units: int | None = None
    control_units: int | None = None
    variant_units: int | None = None
    power: float | None = None
    days: int | None = None
    level: float
    past_units: int = 0
    false_positive_rate: float | None = None
    false_positive_low: float | None = None
    false_positive_high: float | None = None
    splits: int = 0
    split_units: int | None = None
    # The power that any number of units would have for this lift. It is no column.
    curve: Callable[[float], float] | None = field(default=None, compare=False, repr=False)
