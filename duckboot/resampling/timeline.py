"""A series' calendar, carried on into the periods to come, and the seasons that it may have."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duckboot.resampling.calendars import DAY, HOUR, YEAR, longest_step
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_SAME_DAY = 4 * DAY  # how far a weekend or a holiday may move a month's date
_FEW_DATES = 4  # a series that keeps to so few dates of the month, such as the 1st and 15th, has no others
_PAYDAYS = (0, 1, 15)  # the dates on which bills and wages most often fall; 0 is a month's last day
_UNLIKELY = 0.01  # the chance below which a weekday or an hour without rows is taken to be idle
_NUMBERED_SEASONS = (7, 12)  # a period's number may count days or months
_DEEPEST = 24  # the most cycles that a rule looks back over
_HARMONICS = 6  # of a year; a day that has too many periods for a level each gets twice as many


@record
class Cycle:
    """A stretch after which a series may repeat itself, such as a week."""

    name: str
    length: int  # in periods
    earlier: Integers  # [period, cycles back]: the period at the same point of each earlier cycle, or -1 if none


@dataclass(frozen=True, eq=False)
class Timeline:
    """The periods of a regular calendar, past and coming, without the weekdays or hours that never occur."""

    times: Floats  # of each period, past and coming, in seconds; a plain number counts as so many days
    past: int
    step: float | None  # None if the times keep to no calendar, and are only an order
    dated: bool

    @classmethod
    def of(cls, moments: Floats, coming: int, dated: bool) -> "Timeline":
        """Return the calendar that the moments keep to, with `coming` more periods. They are distinct and in order."""
        if len(moments) > 2 and dated and (monthly := _monthly(moments, coming)):
            return monthly
        gaps = np.diff(moments)
        if len(gaps) < 2:
            return cls.unspaced(len(moments), coming)
        step = float(gaps.mean()) if np.ptp(gaps) <= 1e-6 * gaps.min() else longest_step(moments)
        # The times of single events all keep to the second, or to the minute, but fill few of those.
        if step is None or (dated and step <= 60 and np.median(gaps) > 1.5 * step):
            return cls.unspaced(len(moments), coming)
        places = np.round((moments - moments[0]) / step).astype(int)
        past, ahead = places[-1] + 1, coming
        occurs = np.zeros(past, bool)
        occurs[places] = True
        while True:
            whole = cls(moments[-1] + np.arange(1 - past, ahead + 1) * step, past, step, dated)
            is_open = ~whole.idle(occurs)
            if dated and step == DAY:
                dates = whole._dates()
                if len(np.unique(dates[places])) <= min(_FEW_DATES, len(places) / 3):
                    is_open = np.isin(dates, dates[places])
            if is_open[past:].sum() >= coming:
                past = int(is_open[:past].sum())
                return cls(whole.times[is_open][: past + coming], past, step, dated)
            ahead *= 2

    @classmethod
    def unspaced(cls, past: int, coming: int) -> "Timeline":
        """Return periods that are only numbered, for times that keep to no calendar."""
        return cls(np.arange(past + coming, dtype=float), past, None, False)

    def places(self, moments: Floats) -> Integers:
        """Return the nearest period to each moment."""
        return np.searchsorted((self.times[1:] + self.times[:-1]) / 2, moments)

    def idle(self, occurs: NDArray[np.bool_], counted: NDArray[np.bool_] | None = None) -> NDArray[np.bool_]:
        """Return which periods fall on a weekday or an hour when nothing `occurs`, too often for that to be chance.

        Only the past periods that are `counted` are evidence.
        """
        idle = np.zeros(len(self.times), bool)
        counted = np.ones(self.past, bool) if counted is None else counted
        for unit, cycle in ((HOUR, 24), (DAY, 7)):
            if self.step is None or self.step > 1.5 * unit:
                continue
            phases, evidence = self._phases(unit, cycle), counted & ~idle[: self.past]
            periods = np.bincount(phases[: self.past][evidence], minlength=cycle)
            never = (periods > 0) & (np.bincount(phases[: self.past][occurs], minlength=cycle) == 0)
            misses, others = periods[never].sum(), periods[~never].sum()
            chance = math.comb(cycle, never.sum()) * (1 - occurs.sum() / (others + 1)) ** misses
            if misses > 1 and (chance < _UNLIKELY or occurs.sum() == others > misses):
                idle |= never[phases]
        return idle

    def cycles(self, first: int, longest: float) -> list[Cycle]:
        """Return the cycles of up to `longest` periods, the single period first. Periods count from the `first`."""
        times, step = self.times[first:], self.step or 1
        durations = {"period": step}
        if self.dated:
            durations |= {"day": DAY, "week": 7 * DAY, "year": YEAR}
        elif self.step:
            durations |= {f"{count}-period cycle": count * step for count in _NUMBERED_SEASONS}
        periods, cycles = np.arange(len(times)), dict[int, Cycle]()
        for name, duration in durations.items():
            length = np.max(np.searchsorted(times, times + duration - step / 2) - periods)
            if 0 < length <= longest and length not in cycles:
                previous = periods - length
                if name == "year":  # a leap day must not move Christmas
                    months = _months(times)
                    same_date = times - month_starts(months) + month_starts(months - 12)
                    previous = np.minimum(previous, self.places(same_date) - first)
                previous = np.append(np.maximum(previous, -1), -1)
                earlier = [previous[:-1]]
                while len(earlier) < _DEEPEST:
                    earlier.append(previous[earlier[-1]])
                cycles[length] = Cycle(name, length, np.column_stack(earlier))
        return list(cycles.values())

    def seasons(self, known: Integers) -> dict[str, Floats]:
        """Return the regressors of each season that has come round twice in the known periods, by its description."""
        span = self.times[known[-1]] - self.times[known[0]] + (self.step or 0)
        return {name: columns for name, cycle, columns in self._seasons(known) if span > 1.9 * cycle}

    def _seasons(self, known: Integers) -> Iterator[tuple[str, float, Floats]]:
        """Yield each season that periods of this length may have: its description, duration and regressors."""
        step = self.step
        if step is None:
            return
        if not self.dated:
            for cycle in _NUMBERED_SEASONS:
                yield f"a season of {cycle} periods", cycle * step, _levels(self._phases(step, cycle), known)
            return
        weekdays = self._phases(DAY, 7)
        if step < DAY:
            hours = self._phases(HOUR, 24)
            daily = _levels(hours, known) if step >= HOUR else self._waves(DAY, 2 * _HARMONICS)
            yield "a daily season", DAY, daily
            weekend = np.isin(weekdays, (2, 3))  # 1 January 1970 was a Thursday
            if weekend[known].any() and not weekend[known].all():
                yield "weekend hours of their own", 7 * DAY, daily * weekend
        if step < 7 * DAY:
            yield "a weekly season", 7 * DAY, _levels(weekdays, known)
        if step == DAY:
            dates = self._dates()
            yield "a monthly season", YEAR / 12, _levels(np.where(np.isin(dates, _PAYDAYS), dates, -1), known)
        if step >= YEAR / 12:
            yield "a yearly season", YEAR, _levels(_months(self.times) % 12, known)
        elif step >= DAY:
            yield "a yearly season", YEAR, self._waves(YEAR, _HARMONICS)

    def _dates(self) -> Integers:
        """Return each period's day of the month, with 0 for the last, so that it is one date in every month."""
        return (self.times + DAY - month_starts(_months(self.times + DAY))).astype(int) // DAY

    def _phases(self, unit: float, cycle: int) -> Integers:
        """Return each period's place in a cycle of so many units, such as its weekday."""
        return (np.floor(self.times / unit + 1e-6) % cycle).astype(int)

    def _waves(self, cycle: float, harmonics: int) -> Floats:
        """Return sines and cosines as [wave, period], but no more than the periods of one cycle can tell apart."""
        assert self.step
        harmonics = min(harmonics, int((cycle / self.step - 1) // 2))
        angles = np.outer(np.arange(1, harmonics + 1), 2 * np.pi * self.times / cycle)
        return np.vstack([np.sin(angles), np.cos(angles)])


def _levels(phases: Integers, known: Integers) -> Floats:
    """Return an indicator of each phase that is known, but the first, as [phase, period]."""
    return (np.unique(phases[known])[1:, None] == phases).astype(float)


def _months(moments: Floats) -> Integers:
    """Return each moment's month, counted from January 1970."""
    return moments.astype("datetime64[s]").astype("datetime64[M]").astype(int)


def month_starts(months: Integers) -> Floats:
    """Return the first moment, in seconds, of months that are counted from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[s]").astype(float)


def _monthly(moments: Floats, coming: int) -> Timeline | None:
    """Return a calendar of months, quarters or years, or None if the moments keep to no day of the month.

    The day is counted from the start of the month or from its end, whichever varies less.
    """
    months = _months(moments)
    after, before = moments - month_starts(months), month_starts(months + 1) - moments
    if np.diff(months).min() < 1 or min(np.ptp(after), np.ptp(before)) > _SAME_DAY:
        return None
    stride = int(np.gcd.reduce(np.diff(months)))
    every = np.arange(months[0], months[-1] + stride * coming + 1, stride)
    starts, ends = month_starts(every), month_starts(every + 1)
    if np.ptp(before) < np.ptp(after):
        times = ends - before.min()
    else:
        usual = float(np.quantile(after, 0.5, method="lower"))
        times = np.minimum(starts + usual, ends - DAY + usual % DAY)
    return Timeline(times, len(every) - coming, stride * YEAR / 12, True)
