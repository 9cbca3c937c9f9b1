"""The regular calendar that a set of periods lies on, and which of its missing periods are empty ones."""

import numpy as np
from scipy.special import betaln

from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

HOUR, DAY, YEAR = 3600, 86_400, 31_556_952
_STEPS = (YEAR, YEAR / 4, YEAR / 12, 7 * DAY, DAY, HOUR, 1800, 900, 600, 300, 60, 1)
_SLACK = 0.1  # of a step, for months of unequal length and for daylight saving
_SPARSEST = 100  # periods for each that has rows, beyond which the times are taken to be irregular
_UNLIKELY = 0.001  # the chance below which a run of missing periods is taken for an outage
_MANY_GAPS = 10  # from so many, the shortest gap may itself be the calendar's step


@record
class Calendar:
    """Where a series' moments lie on a regular calendar, whose other periods are empty ones."""

    places: Integers  # the period in which each of the given moments lies
    left_out: Integers  # after each moment but the last, the missing periods that are too many to be chance


def infer_calendar(moments: Floats) -> Calendar:
    """Return the position of each timestamp on a regular calendar, so that periods with no rows can count as empty.

    `moments` are the timestamps: distinct, in order, and in seconds. A plain number counts as so many days. A weekday
    or an hour that never occurs is no part of the calendar. Nor is a gap too long to be chance, which is more likely an
    outage than a run of empty periods. Timestamps that keep to no regular spacing are simply numbered in order.
    """
    numbered = Calendar(np.arange(len(moments)), np.zeros(len(moments) - 1, int))
    if (with_years := years_and_numbers(moments)) is not None:
        years, numbers = with_years
        if numbers.max() > 12:  # they are weeks, of which years have unequal numbers
            return numbered
        moments = (years + numbers / 12) * YEAR
    step = _step_if_gaps(moments)
    if step is None:
        return numbered
    places = np.round((moments - moments[0]) / step).astype(int)
    times = moments[0] + np.arange(places[-1] + 1) * step
    occurs = np.ones(len(times), bool)
    for unit, cycle in ((DAY, 7), (HOUR, 24)):
        if step < 1.5 * unit:
            phases = (times // unit % cycle).astype(int)
            occurs &= np.bincount(phases[places], minlength=cycle)[phases] > 0
    gaps = np.diff(np.cumsum(occurs)[places]) - 1
    left_out = np.where(unlikely_gaps(gaps), gaps, 0)
    return Calendar(np.concatenate([[0], np.cumsum(gaps - left_out + 1)]), left_out)


def years_and_numbers(moments: Floats) -> tuple[Floats, Floats] | None:
    """Return each period's year, and its month or week, if all are plain numbers such as 202612; otherwise None."""
    years, numbers = np.divmod(moments / DAY, 100)
    are_such = years.min() >= 1900 and years.max() <= 2100 and numbers.min() >= 1 and numbers.max() <= 53
    return (years, numbers) if are_such else None


def long_absences(periods: Integers, filled: Integers) -> list[Integers]:
    """Return the runs of `periods`, before, between or after the `filled` ones, that are too long to be chance."""
    edges = np.concatenate([[-1], np.searchsorted(periods, filled), [len(periods)]])
    return [periods[edges[run] + 1 : edges[run + 1]] for run in np.flatnonzero(unlikely_gaps(np.diff(edges) - 1))]


def unlikely_gaps(gaps: Integers) -> np.ndarray:
    """Return which runs of empty periods, along the last axis, are too long for the rate at which the others occur."""
    count, others = gaps.shape[-1], gaps.sum(axis=-1, keepdims=True) - gaps + 1
    # The rate is itself uncertain, so the gap's law is beta-geometric.
    return count * np.exp(betaln(count, others + gaps) - betaln(count, others)) < _UNLIKELY


def _step_if_gaps(moments: Floats) -> float | None:
    """Return the calendar's step in seconds, or None if the moments keep to no step or no period is missing."""
    gaps = np.diff(moments)
    return None if len(gaps) < 2 or gaps.max() < 1.5 * gaps.min() else longest_step(moments)


def longest_step(moments: Floats) -> float | None:
    """Return the longest spacing in seconds, such as a day or a week, of a grid that the timestamps lie on, or None.

    That spacing is the length of a period in the series' calendar. `moments` are the timestamps, distinct and in order.
    Each may be off the grid by `_SLACK` of a period, and a grid that would be nearly all empty is passed over.
    """
    gaps = np.diff(moments)
    least, elapsed = float(gaps.min()), moments - moments[0]
    steps = [step for step in _STEPS if step * (1 - _SLACK) <= least]
    # A few sparse days may all be an even number apart, but many are so only by design.
    if len(gaps) >= _MANY_GAPS:
        steps.append(least)
    for step in sorted(steps, reverse=True):
        periods = elapsed / step
        if periods[-1] < _SPARSEST * len(moments) and abs(periods - periods.round()).max() <= _SLACK:
            return step
    return None
