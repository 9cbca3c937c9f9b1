"""A mean, a ratio or a total as the weighted average of its units' own values, however the metric is written."""

import math
from dataclasses import dataclass

import numpy as np

from duckboot.analysis.statistics import MetricStatistic
from duckboot.inference.events import Events
from duckboot.inference.rule import FEW_EVENTS
from duckboot.support.arrays import Floats


@dataclass(frozen=True)
class Outcomes:
    values: Floats  # what the metric would be if every unit were like this cell
    masses: Floats
    frequencies: Floats

    @classmethod
    def of(cls, statistic: MetricStatistic, empty: float) -> "Outcomes":
        """`empty` counts further units that add nothing to a total."""
        columns, masses, frequencies = statistic.columns, abs(statistic.masses[0]), statistic.sample.frequencies
        if not masses.all():
            columns, masses, frequencies = columns[:, masses > 0], masses[masses > 0], frequencies[masses > 0]
        if empty:
            columns, masses = (
                np.pad(columns, [(0, 0), (0, 1)]),
                np.append(masses, masses @ frequencies / frequencies.sum()),
            )
            frequencies = np.append(frequencies, empty)
        return cls(statistic.value(columns * (masses @ frequencies / masses), False)[0], masses, frequencies)

    @property
    def mass(self) -> float:
        return float(self.masses @ self.frequencies)

    @property
    def two_sided(self) -> bool:
        """Whether most units are at zero, and the rest lie on both sides of it, as the changes in a rare event do."""
        if not self.values.min() < 0 < self.values.max():
            return False
        below, above = (self.values < 0) @ self.frequencies, (self.values > 0) @ self.frequencies
        return bool(below + above < self.frequencies.sum() / 2 and min(below, above) > (below + above) / 10)


def two_valued(statistic: MetricStatistic, outcomes: Outcomes, open_ended: bool, contrast: bool) -> Events | None:
    """The two values and the share of each, as if the units were equal and independent."""
    values, estimate = outcomes.values, float(statistic.estimate[0])
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        return None
    units = statistic.sample.units if statistic.sample.pooled else float(outcomes.frequencies.sum())
    mass, rounding = outcomes.mass if statistic.is_total else 1, 1e-12 * max(abs(low), abs(high))
    zero = float(statistic.value(np.zeros((len(statistic.columns), 1)), False)[0, 0]) if open_ended else math.nan
    if high - low <= rounding:
        if open_ended and abs(high - zero) > rounding:
            return Events(units, units, zero, high, mass, open_ended)
        other = None if contrast or (statistic.is_total and estimate) else _other_value(statistic, outcomes.mass)
        if other is None:
            return None
        low, high = (estimate, other) if open_ended or estimate < other else (other, estimate)
        return Events(units * (high == estimate), units, low, high, mass, open_ended, assumed=True)
    if statistic.sample.pooled:
        ends = _in_buckets(outcomes, statistic.sample.numbers("_size")[abs(statistic.masses[0]) > 0], rounding)
    else:
        ends = (low, high) if (np.minimum(values - low, high - values) <= rounding).all() else None
    if (
        ends is None
        or abs(values @ (outcomes.masses * outcomes.frequencies) / outcomes.mass - estimate) > 100 * rounding
    ):
        return None
    # Any two values are two-valued, so two units show nothing unless they are 0 and 1.
    if units < 3 and sorted(abs(each / mass) for each in ends) != [0, 1]:
        return None
    if open_ended:
        ends = ends if abs(ends[0] - zero) <= rounding else ends[::-1]
        if abs(ends[0] - zero) > rounding:
            return None
    share = float(np.clip((estimate - ends[0]) / (ends[1] - ends[0]), 0, 1))
    return Events(share * units, units, *ends, mass, open_ended)


def _other_value(statistic: MetricStatistic, mass: float) -> float | None:
    """For data that is all 0 or all 1, the metric if it were all the other, provided that it moves in proportion."""
    totals = statistic.columns @ statistic.sample.frequencies
    for column in np.flatnonzero((totals == 0) | np.isclose(abs(totals), mass, rtol=1e-12, atol=0)):
        sums = np.repeat(totals[:, None], 3, axis=1)
        sums[column] = np.linspace(totals[column], 0 if totals[column] else mass, 3)
        seen, halfway, other = statistic.value(sums, False)[0]
        if math.isfinite(other) and other != seen and math.isclose(2 * halfway, seen + other):
            return float(other)
    return None


def _in_buckets(outcomes: Outcomes, sizes: Floats, rounding: float) -> tuple[float, float] | None:
    """A bucket's sum hides its units' values, unless events are so few that nearly all are alone in theirs."""
    if len(sizes) != len(outcomes.values) or (outcomes.masses > sizes).any():
        return None
    usual = float(np.median(outcomes.values))
    unusual = abs(outcomes.values - usual) > rounding
    if unusual.sum() > 2 * FEW_EVENTS:
        return None
    excess = (outcomes.values - usual)[unusual] * outcomes.masses[unusual]
    step = excess[np.argmin(abs(excess))]
    events = excess / step
    if events.min() < 0 or abs(events - events.round()).max() > 1e-6 or len(events) < 0.8 * events.sum():
        return None
    low, high = sorted([usual, usual + float(step)])
    return low, high
