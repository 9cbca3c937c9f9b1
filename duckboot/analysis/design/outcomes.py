"""A mean, a ratio or a total as the weighted average of its units' own values, however the metric is written."""

import math
from dataclasses import dataclass

import numpy as np

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.inference.events import Events
from duckboot.inference.rule import FEW_EVENTS
from duckboot.resampling.batch import uniform_or_split
from duckboot.support.arrays import Floats


@dataclass(frozen=True)
class Outcomes:
    """Arrays are [group, cell]. A cell with no mass is padding."""

    values: Floats  # what the metric would be if every unit were like this cell
    masses: Floats
    frequencies: Floats

    @classmethod
    def of(cls, statistic: MetricStatistic, empty: float) -> "Outcomes":
        """`empty` counts further units that add nothing to a total."""
        columns, masses, frequencies = statistic.columns, abs(statistic.masses[0]), statistic.sample.frequencies
        if not masses.all():
            places = np.where(masses > 0, np.arange(masses.shape[1]), masses.argmax(axis=-1, keepdims=True))
            frequencies = frequencies * (masses > 0)
            columns, masses = np.take_along_axis(columns, places[None], -1), np.take_along_axis(masses, places, -1)
        if empty:
            columns = np.pad(columns, [(0, 0), (0, 0), (0, 1)])
            masses = np.append(masses, np.vdot(masses, frequencies) / frequencies.sum())[None]
            frequencies = np.append(frequencies, empty)[None]
        scales = np.vecdot(masses, frequencies)[:, None] / masses
        return cls(statistic.value(columns * scales, False)[0], masses, frequencies)

    @property
    def mass(self) -> Floats:
        return np.vecdot(self.masses, self.frequencies)

    @property
    def two_sided(self) -> bool:
        """Whether most units are at zero, and the rest lie on both sides of it, as the changes in a rare event do."""
        if not self.values.min() < 0:
            return False
        below, above = np.vecdot(self.values < 0, self.frequencies), np.vecdot(self.values > 0, self.frequencies)
        mostly_zero = below + above < self.frequencies.sum(axis=-1) / 2
        return bool(uniform_or_split(mostly_zero & (np.minimum(below, above) > (below + above) / 10)))


def two_valued(statistic: MetricStatistic, outcomes: Outcomes, open_ended: bool, contrast: bool) -> Events | None:
    """The two values and the share of each, as if the units were equal and independent."""
    values, sample = outcomes.values, statistic.sample
    low, high = values.min(axis=-1), values.max(axis=-1)
    if not uniform_or_split(np.isfinite(high - low)):
        return None
    rounding = 1e-12 * np.maximum(abs(low), abs(high))
    units = sample.units if sample.pooled else outcomes.frequencies.sum(axis=-1)
    mass = outcomes.mass if statistic.is_total else 1
    if uniform_or_split(high - low <= rounding):
        return _of_one_value(statistic, outcomes, units, open_ended, contrast)
    if sample.pooled:
        ends = [_in_buckets(outcomes, group, sample.sizes[group], rounding[group]) for group in range(len(units))]
        if uniform_or_split([each is None for each in ends]):
            return None
        low, high = np.array(ends).T
    elif not uniform_or_split(
        (np.minimum(values - low[:, None], high[:, None] - values) <= rounding[:, None]).all(axis=-1)
    ):
        return None
    estimate = statistic.estimate[0]
    average = np.vecdot(values, outcomes.masses * outcomes.frequencies) / outcomes.mass
    # Any two values are two-valued, so two units show nothing unless they are 0 and 1.
    binary = (np.sort(abs(np.array([low, high]) / mass), axis=0) == [[0], [1]]).all(axis=0)
    if uniform_or_split((abs(average - estimate) > 100 * rounding) | ((units < 3) & ~binary)):
        return None
    if open_ended:
        zero = _with_no_units(statistic)
        low, high = np.where(abs(low - zero) <= rounding, [low, high], [high, low])
        if uniform_or_split(abs(low - zero) > rounding):
            return None
    return Events(np.clip((estimate - low) / (high - low), 0, 1) * units, units, low, high, mass, open_ended)


def _of_one_value(
    statistic: MetricStatistic, outcomes: Outcomes, units: Floats, open_ended: bool, contrast: bool
) -> Events | None:
    estimate, value = statistic.estimate[0], outcomes.values.max(axis=-1)
    mass = outcomes.mass if statistic.is_total else 1
    if open_ended and uniform_or_split(abs(value - (zero := _with_no_units(statistic))) > 1e-12 * abs(value)):
        return Events(units, units, zero, value, mass, open_ended)
    if contrast or (statistic.is_total and uniform_or_split(estimate != 0)):
        return None
    other = _other_value(statistic, outcomes.mass)
    if uniform_or_split(np.isnan(other)):
        return None
    low, high = np.where(open_ended | (estimate < other), [estimate, other], [other, estimate])
    return Events(units * (high == estimate), units, low, high, mass, open_ended, assumed=True)


def _with_no_units(statistic: MetricStatistic) -> Floats:
    return statistic.value(np.zeros((*statistic.columns.shape[:2], 1)), False)[0, :, 0]


def _other_value(statistic: MetricStatistic, mass: Floats) -> Floats:
    """For data that is all 0 or all 1, the metric if it were all the other, provided that it moves in proportion."""
    totals, found = np.vecdot(statistic.columns, statistic.sample.frequencies), np.full(len(mass), math.nan)
    at_an_end = (totals == 0) | (abs(abs(totals) - mass) <= 1e-12 * mass)
    for column in np.flatnonzero(at_an_end.any(axis=-1)):
        sums = np.repeat(totals[..., None], 3, axis=-1)
        sums[column] = np.linspace(totals[column], np.where(totals[column], 0, mass), 3, axis=-1)
        seen, halfway, other = statistic.value(sums, False)[0].T
        fits = at_an_end[column] & np.isfinite(other) & (other != seen) & np.isclose(2 * halfway, seen + other, 1e-9, 0)
        found = np.where(np.isnan(found) & fits, other, found)
    return found


def _in_buckets(outcomes: Outcomes, group: int, sizes: Floats, rounding: float) -> tuple[float, float] | None:
    """A bucket's sum hides its units' values, unless events are so few that nearly all are alone in theirs."""
    if len(sizes) != outcomes.values.shape[-1]:
        return None
    real = outcomes.frequencies[group] > 0
    values, masses = outcomes.values[group, real], outcomes.masses[group, real]
    if (masses > sizes[real]).any():
        return None
    usual = float(np.median(values))
    unusual = abs(values - usual) > rounding
    if unusual.sum() > 2 * FEW_EVENTS:
        return None
    excess = (values - usual)[unusual] * masses[unusual]
    step = excess[np.argmin(abs(excess))]
    events = excess / step
    if events.min() < 0 or abs(events - events.round()).max() > 1e-6 or len(events) < 0.8 * events.sum():
        return None
    low, high = sorted([usual, usual + float(step)])
    return low, high
