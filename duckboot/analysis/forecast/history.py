"""One group's series on its calendar: which periods are known, which are empty, and which are no guide."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.periods import LEFT_OUT, empty_periods_note
from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.analysis.forecast.period_format import PeriodFormat
from duckboot.analysis.forecast.period_values import sums_over, values_over
from duckboot.inference.series_model import Regressors
from duckboot.notes import Note
from duckboot.resampling.batch import only_group
from duckboot.resampling.calendars import long_absences
from duckboot.resampling.timeline import Cycle, Timeline
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_LONGEST = 2200  # the latest periods that are read: six years of days, or thirteen weeks of hours
_STRETCHES = 48  # at most, on which a metric's pooled value is set against its periods' own
_NEIGHBOURS = 14  # periods that show how many rows a whole one has


class Calendars:
    """A cache of what the groups of a batch can share. A series of hours takes tens of megabytes, so few are kept."""

    def __init__(self) -> None:
        self.timeline = lru_cache(3)(_timeline)
        self.regressors_and_cycles = lru_cache(3)(_regressors_and_cycles)


def _timeline(moments: bytes, coming: int, dated: bool) -> Timeline:
    """Return the timeline of these moments, which come as bytes so that they can be a cache's key."""
    return Timeline.of(np.frombuffer(moments), coming, dated)


def _regressors_and_cycles(timeline: Timeline, periods: bytes) -> tuple[Regressors, list[Cycle]]:
    """Return the model's regressors and the rules' cycles, for a series that is known in these periods.

    A cycle must leave half of itself, and twice the periods to come, on which to judge its rules.
    """
    known = np.frombuffer(periods, int)
    span, horizons = np.ptp(known) + 1, len(timeline.times) - known[-1] - 1
    cycles = timeline.cycles(known[0], max(min(span / 1.5, span - 2 * horizons), 1))
    return Regressors.of(len(timeline.times), known, timeline.seasons(known)), cycles


@record
class History:
    """The value of one group's metric in each past period of a calendar.

    A total is scaled as if each period were repeated `scale` times, so that any metric over that many periods is near
    the mean of their values.
    """

    timeline: Timeline
    coming: Integers  # the timeline's periods that are to be forecast
    format: PeriodFormat | None  # None if the periods keep to no calendar
    statistic: MetricStatistic  # its cells are in the order of time
    starts: Integers  # of each past period's cells
    stops: Integers
    scale: int
    values: Floats  # [output, past period], with NaN for what is not known
    is_total: bool
    empty: Floats  # each output in a period without rows, which is NaN unless it is a total
    has_rows: NDArray[np.bool_]
    notes: list[Note]

    @classmethod
    def of(cls, arm: Arm, calendars: Calendars, count: int, scale: int) -> "History":
        """Return the history of the arm's metric, on a calendar that has `count` coming periods.

        A total is 0 in a period without rows, but is unknown in an outage or in a period that the data only partly has.
        """
        timeline, coming, period_format, places = _place_cells(arm, calendars, count)
        statistic, is_total = arm.statistic, arm.statistic.is_total
        periods = np.arange(timeline.past)
        is_recent = periods > places.max() - _LONGEST
        order = np.argsort(places, kind="stable")
        order = order[is_recent[places[order]]]  # the recent periods' cells, in the order of time
        if not np.array_equal(order, np.arange(len(places))):
            statistic = arm.job.statistic(arm.metric, arm.sample.take(order[None]), arm.seeds, statistic.names)
        starts, stops = np.searchsorted(places[order], [periods, periods + 1])
        scale = scale if is_total else 1

        # Only the periods with rows are evaluated, and one that has none.
        filled = np.flatnonzero(stops > starts)
        evaluated = values_over(statistic, np.append(starts[filled], 0), np.append(stops[filled], 0), scale)
        values = np.full((len(evaluated), timeline.past), np.nan)
        values[:, filled] = evaluated[:, :-1]
        counts = [statistic.sample.numbers(name) for name in arm.metric.value_counts or [arm.job.plan.rows]]
        rows = sums_over(only_group(np.max(counts, axis=0)), starts, stops)
        has_rows, notes = rows > 0, list[Note]()
        empty = np.where(is_total, np.nan_to_num(evaluated[:, -1]), np.nan)
        if is_total and has_rows.any():
            outages = _outages(has_rows, is_recent & ~timeline.idle(has_rows)[periods], notes)
            is_doubled = stops - starts > 1  # the hour that comes twice when the clocks go back
            values[:, ~has_rows] = empty[:, None]
            values[:, outages | ~is_recent | is_doubled] = np.nan
            values[:, _partial_periods(rows, notes)] = np.nan
        return cls(
            timeline, coming, period_format, statistic, starts, stops, scale, values, is_total, empty, has_rows, notes
        )

    def empty_notes(self, values: Floats) -> list[Note]:
        """Return a note of how many periods without rows count as zeros among one output's values, if any do."""
        count = np.count_nonzero(np.isfinite(values) & ~self.has_rows)
        return [empty_periods_note(None, int(count))] if count and self.is_total else []

    def with_pseudo_values(self, output: int, length: int) -> "History":
        """Return this history made ready for a mean or a ratio over the rows of `length` periods together.

        A small period counts for little in such a metric. So each value becomes Tukey's jackknife pseudo-value in the
        stretch that it ends (or starts, if it is early). The plain mean of those is near the metric over their rows.
        """
        metric, values = self.statistic.metric, self.values.copy()
        known = np.flatnonzero(np.isfinite(values[output]))
        length, ranks = min(length, len(known) // 2), np.arange(len(known))
        if self.is_total or length < 2 or not (metric.smooth and metric.family == "mean" and metric.degree == 0):
            return self
        whole = self._over_stretches(output, np.where(ranks < length, ranks, ranks - length + 1), length)
        others = self._over_stretches(output, np.where(ranks < length, ranks + 1, ranks - length + 1), length - 1)
        plain, pseudo = values[output, known], length * whole - (length - 1) * others
        if np.isfinite(pseudo).all() and not np.allclose(pseudo, plain, rtol=1e-9, atol=1e-5 * np.ptp(plain)):
            values[output, known] = pseudo
        return replace(self, values=values)

    def pooling_gaps(self, output: int, length: int) -> Floats:
        """Return, for stretches of so many known periods, the metric over all their rows less their values' mean."""
        values = self.values[output, np.isfinite(self.values[output])]
        firsts = np.unique(np.linspace(0, len(values) - length, _STRETCHES).round().astype(int))
        gaps = self._over_stretches(output, firsts, length) - sums_over(values, firsts, firsts + length) / length
        return gaps[np.isfinite(gaps)]

    def _over_stretches(self, output: int, firsts: Integers, length: int) -> Floats:
        """Return the metric over the rows of `length` known periods, from each of the `firsts` among those."""
        known = np.flatnonzero(np.isfinite(self.values[output]))
        starts, stops = self.starts[known[firsts]], self.stops[known[firsts + length - 1]]
        return values_over(self.statistic, starts, stops, self.scale / length if self.is_total else 1)[output]


def _place_cells(
    arm: Arm, calendars: Calendars, count: int
) -> tuple[Timeline, Integers, PeriodFormat | None, Integers]:
    """Return a calendar that also has the other groups' periods, its coming periods, its format and each cell's period.

    The calendar keeps to the wall clock. An hour that a clock change skips stays on it, but is not among the `count`.
    """
    sample = arm.sample
    assert sample.cells.periods is not None
    moments, example = only_group(sample.moments), sample.cells.periods[only_group(sample.index)[-1]].as_py()
    every, ahead = np.union1d(moments, sample.calendar), count
    if form := PeriodFormat.of(example, every):
        while (timeline := calendars.timeline(form.to_seconds(every).tobytes(), ahead, form.dated)).step:
            coming = timeline.past + np.flatnonzero(form.exist(timeline.times[timeline.past :], timeline.step))
            if len(coming) == count:
                return timeline, coming, form, timeline.places(form.to_seconds(moments))
            ahead += count - len(coming)
    return Timeline.unspaced(sample.length, count), sample.length + np.arange(count), None, np.arange(sample.length)


def _outages(has_rows: NDArray[np.bool_], read: NDArray[np.bool_], notes: list[Note]) -> NDArray[np.bool_]:
    """Return which periods lie in a run without rows that is too long to be chance, and add a note for each run.

    Such a run is an outage, or the time before a group began. Only the periods that are `read` count.
    """
    outages = np.zeros(len(has_rows), bool)
    for absent in long_absences(np.flatnonzero(read), np.flatnonzero(read & has_rows)):
        outages[absent[0] : absent[-1] + 1] = True
        notes.append(Note("calendar_gap", count=len(absent), reason=LEFT_OUT))
    return outages


def _partial_periods(rows: Floats, notes: list[Note]) -> list[int]:
    """Return the first and the last period if they have too few `rows` to be whole, and add a note for each.

    An extract seldom starts or ends on a period's edge, and a total for part of one would pass for a slump.
    """
    partial, filled = [], np.flatnonzero(rows)
    for end, inwards in (("first", filled), ("last", filled[::-1])):
        count, others = rows[inwards[0]], rows[inwards[1:-1][:_NEIGHBOURS]]
        if len(others) < 4:
            break
        # The fewest rows allow for quiet weekdays, and the usual step allows for noise and a trend.
        least, step = others.min(), np.median(abs(np.diff(others)))
        if least >= 10 and count < 0.9 * least and count < least - 3 * step:
            partial.append(int(inwards[0]))
            reason = f"It has {count:,.0f} rows where its neighbours have {least:,.0f} or more, so it was left out."
            notes.append(Note("partial_period", end=end, reason=reason))
    return partial
