"""One group's series on its calendar: which periods are known, which are empty, and which are no guide."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.periods import LEFT_OUT, empty_periods_note
from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.analysis.forecast.period_values import slopes_over, sums_over, values_over
from duckboot.analysis.forecast.spellings import Spelling
from duckboot.inference.series_model import Regressors
from duckboot.notes import Note
from duckboot.resampling.batch import only_group
from duckboot.resampling.calendars import unlikely_gaps
from duckboot.resampling.timeline import Cycle, Timeline
from duckboot.support.arrays import Floats, Integers

LONGEST = 2200  # the latest periods that are read: six years of days, or thirteen weeks of hours
_NEIGHBOURS = 14  # periods that show how many rows a whole one has


class Calendars:
    """A cache of what the groups of a batch can share. A series of hours takes tens of megabytes, so few are kept."""

    def __init__(self) -> None:
        self.timeline, self.design = lru_cache(3)(_timeline), lru_cache(3)(_design)


def _timeline(moments: bytes, coming: int, dated: bool) -> Timeline:
    return Timeline.of(np.frombuffer(moments), coming, dated)


def _design(timeline: Timeline, periods: bytes) -> tuple[Regressors, list[Cycle]]:
    """Return the model's regressors and the rules' cycles, for a series that is known in these periods.

    A cycle must leave half of itself, and twice the periods to come, on which to judge its rules.
    """
    known = np.frombuffer(periods, int)
    span, horizons = np.ptp(known) + 1, len(timeline.times) - known[-1] - 1
    cycles = timeline.cycles(known[0], max(min(span / 1.5, span - 2 * horizons), 1))
    return Regressors.of(len(timeline.times), known, timeline.seasons(known)), cycles


@dataclass(frozen=True)
class History:
    """Arrays run over the timeline's past periods.

    A total is scaled as if each period were repeated `scale` times, so that any metric over that many periods is near
    the mean of their values.
    """

    timeline: Timeline
    spelling: Spelling | None  # None if the periods keep to no calendar
    statistic: MetricStatistic  # its cells are in the order of time
    starts: Integers  # of each period's cells
    stops: Integers
    scale: int
    values: Floats  # [output, period], with NaN for what is not known
    empty: Floats | None  # each output of a total in a period without rows
    has_rows: NDArray[np.bool_]
    notes: list[Note]

    @classmethod
    def of(cls, arm: Arm, calendars: Calendars, coming: int, scale: int) -> "History":
        timeline, spelling, places = _placed(arm, calendars, coming)
        order = np.argsort(places, kind="stable")
        order = order[places[order] > places.max() - LONGEST]
        statistic = arm.statistic
        if not np.array_equal(order, np.arange(len(places))):
            statistic = arm.job.statistic(arm.metric, arm.sample.take(order[None]), arm.seeds, statistic.names)
        periods = np.arange(timeline.past)
        starts, stops = np.searchsorted(places[order], [periods, periods + 1])
        is_total = arm.statistic.is_total
        scale = scale if is_total else 1

        # Only the periods with rows are evaluated, and one that has none.
        filled = np.flatnonzero(stops > starts)
        found = values_over(statistic, np.append(starts[filled], 0), np.append(stops[filled], 0), scale)
        values = np.full((len(found), timeline.past), np.nan)
        values[:, filled] = found[:, :-1]
        counts = [statistic.sample.numbers(name) for name in arm.metric.value_counts or [arm.job.plan.rows]]
        rows = sums_over(only_group(np.max(counts, axis=0)), starts, stops)
        empty, notes = np.nan_to_num(found[:, -1]) if is_total else None, list[Note]()
        if empty is not None and rows.any():
            read = (periods > places.max() - LONGEST) & ~timeline.idle(rows > 0)[: timeline.past]
            outages = _outages(rows > 0, read, notes)
            values[:, rows == 0] = empty[:, None]
            values[:, outages | (periods <= places.max() - LONGEST)] = np.nan
            values[:, stops - starts > 1] = np.nan  # the hour that comes twice when the clocks go back
            values[:, _partial(rows, notes)] = np.nan
        return cls(timeline, spelling, statistic, starts, stops, scale, values, empty, rows > 0, notes)

    def of_empty_periods(self, values: Floats) -> list[Note]:
        """For the values of one output, as they are finally used."""
        count = np.count_nonzero(np.isfinite(values) & ~self.has_rows) if self.empty is not None else 0
        return [empty_periods_note(None, int(count))] if count else []

    def weighted(self, output: int, length: int) -> "History":
        """For a mean or a ratio over so many periods' rows, in which a small period counts for little.

        Each value becomes the metric over the periods round it, plus its own pull on that (Tukey's pseudo-value, from
        the infinitesimal jackknife). The plain mean of those is then the metric over their rows.
        """
        metric, known = self.statistic.metric, np.flatnonzero(np.isfinite(self.values[output]))
        length = min(length, len(known))
        if (
            self.empty is not None
            or not (metric.smooth and metric.family == "mean" and metric.degree == 0)
            or length < 2
        ):
            return self
        firsts = np.clip(np.arange(len(known)) - length // 2, 0, len(known) - length)
        stretches = np.array([self.starts[known[firsts]], self.stops[known[firsts + length - 1]]])
        pulls = length * slopes_over(self.statistic, stretches, np.array([self.starts[known], self.stops[known]]))
        own, pseudo = self.values[output, known], (values_over(self.statistic, *stretches) + pulls)[output]
        if not np.isfinite(pseudo).all() or np.allclose(pseudo, own, rtol=1e-9, atol=1e-5 * np.ptp(own)):
            return self
        values = self.values.copy()
        values[output, known] = pseudo
        return replace(self, values=values)

    def pooling_gaps(self, output: int, length: int, most: int) -> Floats:
        """In stretches of so many known periods: the metric over all their rows, less the mean of their own values."""
        known = np.flatnonzero(np.isfinite(self.values[output]))
        firsts = np.unique(np.linspace(0, len(known) - length, most).round().astype(int))
        starts, stops = self.starts[known[firsts]], self.stops[known[firsts + length - 1]]
        scale = 1 if self.empty is None else self.scale / length
        gaps = values_over(self.statistic, starts, stops, scale)[output]
        gaps -= sums_over(self.values[output, known], firsts, firsts + length) / length
        return gaps[np.isfinite(gaps)]


def _placed(arm: Arm, calendars: Calendars, coming: int) -> tuple[Timeline, Spelling | None, Integers]:
    """Each cell's period, on a calendar that also has those of the other groups."""
    sample = arm.sample
    assert sample.cells.periods is not None
    own, example = only_group(sample.moments), sample.cells.periods[only_group(sample.index)[-1]].as_py()
    every = np.unique(np.concatenate([own, sample.calendar]))
    if spelling := Spelling.of(example, every):
        timeline = calendars.timeline(spelling.in_seconds(every).tobytes(), coming, spelling.dated)
        if timeline.step:
            return timeline, spelling, timeline.places(spelling.in_seconds(own))
    return Timeline.unspaced(sample.length, coming), None, np.arange(sample.length)


def _outages(has_rows: NDArray[np.bool_], read: NDArray[np.bool_], notes: list[Note]) -> NDArray[np.bool_]:
    """The runs without rows that are too long to be chance, as before a group began."""
    slots = np.flatnonzero(read)
    edges = np.concatenate([[-1], np.flatnonzero(has_rows[slots]), [len(slots)]])
    outages = np.zeros(len(has_rows), bool)
    for run in np.flatnonzero(unlikely_gaps(np.diff(edges) - 1)):
        absent = slots[edges[run] + 1 : edges[run + 1]]
        outages[absent[0] : absent[-1] + 1] = True
        notes.append(Note("calendar_gap", count=len(absent), reason=LEFT_OUT))
    return outages


def _partial(rows: Floats, notes: list[Note]) -> list[int]:
    """An extract seldom starts or ends on a period's edge, and a total for part of one would pass for a slump."""
    found, filled = [], np.flatnonzero(rows)
    for end, inwards in (("first", filled), ("last", filled[::-1])):
        own, others = rows[inwards[0]], rows[inwards[1:-1][:_NEIGHBOURS]]
        if len(others) < 4:
            break
        # Against the fewest, for quiet weekdays, and against the next one, for a trend.
        least, step = others.min(), np.median(abs(np.diff(others)))
        if least >= 10 and own < 0.9 * least and own < least - 3 * step:
            found.append(int(inwards[0]))
            reason = f"It has {own:,.0f} rows where its neighbours have {least:,.0f} or more, so it was left out."
            notes.append(Note("partial_period", end=end, reason=reason))
    return found
