"""Each unit's own value of a mean, a ratio or a total, and whether those take only two values, as conversions do.

This is read from the data, so it holds however the metric is written. The rules here are our own.
"""

import math

import numpy as np

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.inference.events import Events
from duckboot.inference.rule import FEW_EVENTS
from duckboot.resampling.batch import uniform_or_split
from duckboot.support.arrays import Floats
from duckboot.support.records import record

_MOSTLY_ALONE = 0.8  # the least number of buckets with events, for each event, at which buckets show the units' values
# Relative tolerances for rounding: in one value, in a figure derived from many, and in a count found by division.
_VALUE_ROUNDING, DERIVED_ROUNDING, _COUNT_ROUNDING = 1e-12, 1e-9, 1e-6


@record
class Outcomes:
    """A mean, a ratio or a total as the weighted average of its units' own values. Arrays are [group, cell]."""

    values: Floats  # what the metric would be if every unit were like this cell
    masses: Floats  # the cell's weight in the average
    frequencies: Floats

    @classmethod
    def of(cls, statistic: MetricStatistic, empty: float) -> "Outcomes":
        """Return each cell's own value of a metric with one denominator. `empty` more units add nothing to a total.

        A cell's own value is what the metric would be if every unit were like it. These show whether the data takes
        only two values, or can be negative.
        """
        columns, masses, frequencies = statistic.columns, abs(statistic.masses[0]), statistic.sample.frequencies
        if not masses.all():
            # A cell with no mass has no value, so it becomes padding: a copy of the heaviest, at a frequency of 0.
            places = np.where(masses > 0, np.arange(masses.shape[1]), masses.argmax(axis=-1, keepdims=True))
            frequencies = np.where(masses > 0, frequencies, 0)
            columns, masses = np.take_along_axis(columns, places[None], -1), np.take_along_axis(masses, places, -1)
        if empty:
            columns = np.pad(columns, [(0, 0), (0, 0), (0, 1)])
            masses = np.append(masses, np.vdot(masses, frequencies) / frequencies.sum())[None]
            frequencies = np.append(frequencies, empty)[None]
        scales = np.vecdot(masses, frequencies)[:, None] / masses
        return cls(statistic.value(columns * scales, resampled=False)[0], masses, frequencies)

    @property
    def mass(self) -> Floats:
        """Return each group's total mass."""
        return np.vecdot(self.masses, self.frequencies)

    def is_two_sided(self) -> bool:
        """Return whether most units are at zero, and the rest lie on both sides, as the changes in a rare event do.

        The rarer side must hold over a tenth of them. This splits a batch whose groups differ in the answer.
        """
        if not self.values.min() < 0:
            return False
        below, above = np.vecdot(self.values < 0, self.frequencies), np.vecdot(self.values > 0, self.frequencies)
        mostly_zero = below + above < self.frequencies.sum(axis=-1) / 2
        return bool(uniform_or_split(mostly_zero & (np.minimum(below, above) > (below + above) / 10)))


def two_valued_events(
    statistic: MetricStatistic, outcomes: Outcomes, open_ended: bool, is_contrast: bool
) -> Events | None:
    """Return the data as counts of events, as if its units were independent equals, or None unless it has two values.

    Counts have exact intervals, which the bootstrap's cannot match when events are few. `open_ended` says that the
    metric is a total over a random number of units, so one of the values must be that of a unit that adds nothing.

    `is_contrast` says that the metric sets some rows against others. Data with a single value is then not assumed to be
    a 0/1 outcome.
    """
    values, sample = outcomes.values, statistic.sample
    low, high = values.min(axis=-1), values.max(axis=-1)
    if not uniform_or_split(np.isfinite(high - low)):
        return None
    rounding = _VALUE_ROUNDING * np.maximum(abs(low), abs(high))
    units = sample.units if sample.pooled else outcomes.frequencies.sum(axis=-1)
    mass = outcomes.mass if statistic.is_total else 1
    if uniform_or_split(high - low <= rounding):
        return _one_valued_events(statistic, outcomes, units, open_ended, is_contrast)
    if sample.pooled:
        ends = [
            _two_values_in_buckets(outcomes, group, sample.sizes[group], rounding[group]) for group in range(len(units))
        ]
        if uniform_or_split([pair is None for pair in ends]):
            return None
        low, high = np.array(ends).T
    else:
        is_at_an_end = np.minimum(values - low[:, None], high[:, None] - values) <= rounding[:, None]
        if not uniform_or_split(is_at_an_end.all(axis=-1)):
            return None
    estimate = statistic.estimate[0]
    average = np.vecdot(values, outcomes.masses * outcomes.frequencies) / outcomes.mass
    is_no_average = abs(average - estimate) > 100 * rounding  # a sum gathers more rounding than one value has
    # Any two values are two-valued, so two units show nothing unless they are 0 and 1.
    is_binary = (np.sort(abs(np.array([low, high]) / mass), axis=0) == [[0], [1]]).all(axis=0)
    if uniform_or_split(is_no_average | ((units < 3) & ~is_binary)):
        return None
    if open_ended:
        zero = _value_with_no_units(statistic)
        low, high = np.where(abs(low - zero) <= rounding, [low, high], [high, low])
        if uniform_or_split(abs(low - zero) > rounding):
            return None
    return Events(np.clip((estimate - low) / (high - low), 0, 1) * units, units, low, high, mass, open_ended)


def _one_valued_events(
    statistic: MetricStatistic, outcomes: Outcomes, units: Floats, open_ended: bool, is_contrast: bool
) -> Events | None:
    """Return data whose units all have one value as counts of events, or None if no second value suggests itself.

    In an `open_ended` total, such as a count of rows, each unit is an event. Data that is all 0 or all 1 is assumed to
    be able to take the other value.

    So a rate with no conversions yet still gets an interval of some width. That is not assumed if the metric sets some
    rows against others (`is_contrast`), or is a total other than zero.
    """
    estimate, value = statistic.estimate[0], outcomes.values.max(axis=-1)
    mass = outcomes.mass if statistic.is_total else 1
    if open_ended:
        zero = _value_with_no_units(statistic)
        if uniform_or_split(abs(value - zero) > _VALUE_ROUNDING * abs(value)):
            return Events(units, units, zero, value, mass, open_ended)
    if is_contrast or (statistic.is_total and uniform_or_split(estimate != 0)):
        return None
    opposite = _opposite_value(statistic, outcomes.mass)
    if uniform_or_split(np.isnan(opposite)):
        return None
    low, high = np.where(open_ended | (estimate < opposite), [estimate, opposite], [opposite, estimate])
    return Events(np.where(high == estimate, units, 0), units, low, high, mass, open_ended, assumed=True)


def _value_with_no_units(statistic: MetricStatistic) -> Floats:
    return statistic.value(np.zeros((*statistic.columns.shape[:2], 1)), resampled=False)[0, :, 0]


def _opposite_value(statistic: MetricStatistic, mass: Floats) -> Floats:
    """Return what the metric would be if a column that is all 0 were all 1, or the reverse; NaN if it has no such one.

    The metric must move in proportion to that column's sum, which is checked halfway. `mass` is a sum of all ones.

    Data in which no unit, or every unit, has converted shows only one of its two outcomes. This gives the other, so
    that an interval can be made from the counts.
    """
    totals, opposite = np.vecdot(statistic.columns, statistic.sample.frequencies), np.full(len(mass), math.nan)
    at_an_end = (totals == 0) | (abs(abs(totals) - mass) <= _VALUE_ROUNDING * mass)
    for column in np.flatnonzero(at_an_end.any(axis=-1)):
        sums = np.repeat(totals[..., None], 3, axis=-1)
        sums[column] = np.linspace(totals[column], np.where(totals[column], 0, mass), 3, axis=-1)
        seen, halfway, flipped = statistic.value(sums, resampled=False)[0].T
        in_proportion = np.isclose(2 * halfway, seen + flipped, rtol=DERIVED_ROUNDING, atol=0)
        fits = at_an_end[column] & np.isfinite(flipped) & (flipped != seen) & in_proportion
        opposite = np.where(np.isnan(opposite) & fits, flipped, opposite)
    return opposite


def _two_values_in_buckets(
    outcomes: Outcomes, group: int, sizes: Floats, rounding: float
) -> tuple[float, float] | None:
    """Return the two values that one group's units take, as far as their buckets of these `sizes` show, or None.

    A bucket's sum hides its units' values, unless events are so few that nearly all are alone in theirs. Most buckets
    then have the usual value, and the others differ from it by whole numbers of one step.

    A bucket holds the sums of many units of a large group. Finding the two values lets a rare event there still get its
    interval from counts. Values within `rounding` of each other are equal.
    """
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
    are_counts = events.min() >= 0 and abs(events - events.round()).max() <= _COUNT_ROUNDING
    if not are_counts or len(events) < _MOSTLY_ALONE * events.sum():
        return None
    low, high = sorted([usual, usual + float(step)])
    return low, high
