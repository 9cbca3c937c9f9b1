"""An axis gets its range and its ticks here. Labels that stand for times are recognised, and placed on one."""

import datetime
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from duckboot.support.arrays import Floats
from duckboot.support.records import record

MOST_TICKS = 6
_NO_RANGE = 1e-11  # a range below this share of its values is rounding error, and is widened to be drawn
_TICK_SLACK = 1e-9  # in steps; it keeps a tick that rounding puts just beyond an end
ROOM = 35  # characters along a horizontal axis, where it is narrowest
_MULTIPLES = (("T", 12), ("B", 9), ("M", 6), ("k", 3))


@record
class Tick:
    """A Tick is a labelled value on an axis."""

    value: float
    text: str


@record
class AxisScale:
    """An AxisScale is the range of an axis, with its ticks and its caption."""

    low: float
    high: float
    ticks: Sequence[Tick]
    caption: str = ""

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1. A value beyond an end lies on that end."""
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)


def number_scale(
    least: float,
    most: float,
    caption: str = "",
    *,
    percent: bool = False,
    signed: bool = False,
    padding: float = 0.08,
    upright: bool = False,
    finest: float = 0,
) -> AxisScale:
    """Return an axis that covers `least` to `most`, with round ticks that show all their digits.

    The step is the smallest of 1, 2 or 5 times a power of ten that gives few enough ticks, and is at least `finest`.
    Unless the axis is `upright`, the labels must also fit side by side. `padding` is the share of the range that is
    added at each end, and `signed` puts a plus before positive labels. With `percent`, the values are fractions and are
    labelled as percentages.
    """
    if most - least <= _NO_RANGE * abs(most):
        # A single value gets 5% of its size on each side, or 1 if it is zero.
        least, most = least - (0.05 * abs(least) or 1), most + (0.05 * abs(most) or 1)
    room = padding * (most - least)
    low, high, factor = least - room, most + room, 100 if percent else 1
    ticks: list[Tick] = []
    exponent = math.floor(math.log10(max((high - low) / MOST_TICKS, finest) * factor))
    for power, digit in ((power, digit) for power in range(exponent, exponent + 3) for digit in (1, 2, 5)):
        step = digit * 10.0**power
        counts = range(math.ceil(low * factor / step - _TICK_SLACK), math.floor(high * factor / step + _TICK_SLACK) + 1)
        if len(counts) > MOST_TICKS or step < finest * factor:
            continue
        if len(counts) < 2 and ticks:
            break
        texts = _tick_labels([count * step for count in counts], power, "+" if signed else "", "%" if percent else "")
        ticks = [Tick(count * step / factor, text) for count, text in zip(counts, texts, strict=True)]
        if upright or not ticks or (max(map(len, texts)) + 2) * (high - low) * factor / step <= ROOM:
            break
    return AxisScale(low, high, ticks, caption)


def _tick_labels(values: list[float], power: int, sign: str, unit: str) -> list[str]:
    """Return labels for ticks that are multiples of ten to the `power`, with just the digits that tell them apart.

    Large values get a suffix such as k or M, and extreme ones an exponent.
    """
    # The power of ten of the largest value, taken as 0 if all the values are zero.
    size = math.floor(math.log10(max(map(abs, values), default=0) or 1))
    if size >= 15 or size < -6:
        return [f"{value:{sign}.{max(size - power, 0)}e}{unit}" if value else "0" for value in values]
    fitting = ((name, zeros) for name, zeros in _MULTIPLES if size >= max(zeros, 4) and power >= zeros - 1)
    suffix, zeros = next(fitting, ("", 0))
    spelling = f"{sign},.{max(zeros - power, 0)}f"
    return [f"{value / 10**zeros:{spelling}}{suffix}{unit}" if value else "0" for value in values]


# Labels that have an order in time: where each lies on an axis, and that axis's ticks.


_EPOCH = datetime.datetime(1970, 1, 1)  # matplotlib's too, so a caller can add dates to our axes
_DAY = datetime.timedelta(days=1)
_DATE_FORMATS = ("%Y-%m", "%Y/%m", "%Y/%m/%d", "%b %Y", "%B %Y", "%b-%Y", "%Y-%b", "%d %b %Y", "%Y-%m-%d %H")
# A number is a time only if its column says so. A line through shop numbers would show a trend that is not there.
_COUNTS_TIME = re.compile(r"(?<![a-z])(minute|hour|day|week|month|quarter|year|period|age|tenure)s?(?![a-z]|_id)", re.I)
_COHORT = re.compile("cohort|sign_?up|joined|first", re.I)
_ELAPSED = re.compile("since|after|elapsed|offset|tenure", re.I)
_MONTH_NAMES = tuple("january february march april may june july august september october november december".split())
_CYCLES = (_MONTH_NAMES, tuple("monday tuesday wednesday thursday friday saturday sunday".split()))
_NUMBER = re.compile(r"(?:(?<!\w)-)?[0-9]+(?:\.[0-9]+)?")
_MINUTES = (1, 5, 15, 30, 60, 180, 360, 720, 1440, 2 * 1440, 7 * 1440, 14 * 1440)
_MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 6000)


@record
class TimeAxis:
    """A TimeAxis places the labels that make a time: those of one `by` column, or a year and its part."""

    columns: tuple[str, ...]
    places: dict[tuple[Any, ...], float]  # by the columns' labels, for those that have a place
    dated: bool  # if so, a place is in days since 1970
    names: Sequence[str] = ()  # if the labels name months or weekdays, the names of the places from 1 on

    def place(self, labels: Mapping[str, Any]) -> float | None:
        """Return where a row with these labels, by column, lies on the axis, or None if they are no time."""
        return self.places.get(tuple(labels[column] for column in self.columns))

    def scale(self, places: Floats, caption: str) -> AxisScale:
        scale = time_scale(places, self.dated, caption)
        if not self.names:
            return scale
        named = range(int(places.min()), int(places.max()) + 1)
        step = math.ceil(len(named) / MOST_TICKS)
        return replace(scale, ticks=[Tick(place, self.names[place - 1][:3].title()) for place in named[::step]])


def find_timeline(columns: Mapping[str, Sequence[Any]], ordered: bool, fewest: int) -> TimeAxis | None:
    """Return the time to draw a chart along, given each `by` column's labels, or None if none has `fewest` periods.

    A year and its month or quarter make one time. Otherwise it is the first column of times, except that a cohort's
    date names a curve, and so gives way to the time that has passed since.
    """
    timelines = [line for name, labels in columns.items() if (line := read_timeline(name, labels, ordered))]
    joined = (_join_with_year(year, part, columns) for year in timelines for part in timelines)
    timelines.sort(key=lambda line: (bool(_COHORT.search(line.columns[0])), not _ELAPSED.search(line.columns[0])))
    return next((line for line in (*joined, *timelines) if line and len(line.places) >= fewest), None)


def _join_with_year(year: TimeAxis, part: TimeAxis, columns: Mapping[str, Sequence[Any]]) -> TimeAxis | None:
    """Return one timeline of dates if `year` has calendar years and `part` their months or quarters, or else None."""
    [year_column], [part_column] = year.columns, part.columns
    unit = "month" if part.names == _MONTH_NAMES else _unit_of_time(part_column)
    months = {"month": 1, "quarter": 3}.get(unit, 0)
    is_year = year.dated and _unit_of_time(year_column) == "year" and not _COHORT.search(year_column)
    if not (is_year and months) or _ELAPSED.search(part_column):
        return None
    if not set(part.places.values()) <= set(range(1, 12 // months + 1)):
        return None
    places = {}
    for labels in zip(columns[year_column], columns[part_column], strict=True):
        if labels[:1] in year.places and labels[1:] in part.places:
            start = _EPOCH + year.places[labels[:1]] * _DAY
            places[labels] = days_of(datetime.date(start.year, months * (int(part.places[labels[1:]]) - 1) + 1, 1))
    return TimeAxis((year_column, part_column), places, dated=True)


def _unit_of_time(column: str) -> str:
    """Return the unit of time that a column is named for, such as "month", or ""."""
    match = _COUNTS_TIME.search(column)
    return match[1].lower() if match else ""


def read_timeline(column: str, labels: Sequence[Any], ordered: bool = False) -> TimeAxis | None:
    """Return the column's labels placed on an axis of time, or None unless most of them are times.

    Dates, text that spells a date or names a month or a weekday, and lengths of time count. Numbers count if the column
    is named for a unit of time, or if `ordered` says that they lie along a curve.
    """
    known = [label for label in labels if label is not None]
    if not known or isinstance(known[0], bool | list | dict):
        return None
    distinct, unit = set(known), _unit_of_time(column)
    position_of: Callable[[Any], float | None] = _date_position
    dated, names = True, tuple[str, ...]()
    # Arrow's INTERVAL is known by its `nanoseconds`, and a number of any type by its `__float__`.
    if hasattr(known[0], "nanoseconds"):
        position_of, dated = _interval_days, False
    elif unit and all(_digits_position(unit, label) is not None for label in distinct):
        position_of = partial(_digits_position, unit)
    elif hasattr(known[0], "__float__"):
        if not (ordered or unit):
            return None
        position_of, dated = float, False
    elif cycles := [cycle for cycle in _CYCLES if all(_place_in(cycle, label) for label in distinct)]:
        position_of, dated, names = partial(_place_in, cycles[0]), False, cycles[0]
    elif _date_position(known[0]) is None and _date_position(known[-1]) is None:
        return None
    places = {(each,): place for each in distinct if (place := position_of(each)) is not None and np.isfinite(place)}
    return TimeAxis((column,), places, dated, names) if 2 * len(places) > len(distinct) else None


def _digits_position(unit: str, label: Any) -> float | None:
    """Return a year such as 2022, a month such as 202201 or a day such as 20220131 in days since 1970, or else None."""
    digits = str(label)
    lengths = {"year": (4, 6), "month": (6,), "period": (6,), "day": (8,)}.get(unit, ())
    if len(digits) not in lengths or not re.fullmatch(r"(1[89]|2[01])\d+", digits):
        return None
    with suppress(ValueError):
        return days_of(datetime.date(int(digits[:4]), int(digits[4:6] or 1), int(digits[6:] or 1)))
    return None


def _place_in(cycle: Sequence[str], label: Any) -> int | None:
    """Return the number, from 1, of the month or the weekday that a label names in full or in three letters."""
    return next((number for number, name in enumerate(cycle, 1) if str(label).lower() in (name, name[:3])), None)


def reading_order(rows: Sequence[Any]) -> Sequence[int]:
    """Return the rows' positions in the order in which a report lists them.

    That is the order that they have, but for text that the alphabet sorts badly: times such as "Jan 2022" are put in
    order of time, and Store 2 comes before Store 10. Overall rows come first.
    """
    # Each row's sort key starts with False for an overall row, which sorts first, and grows column by column.
    keys: list[list[Any]] = [["overall" not in row.flags] for row in rows]
    columns = {name: [row.group[name] for row in rows] for name in rows[0].group} if rows else {}
    for name, labels in columns.items():
        is_text = all(isinstance(label, str | None) for label in labels)
        timeline = read_timeline(name, labels) if is_text else None
        first_seen: dict[tuple[Any, ...], int] = {}
        for key, label in zip(keys, labels, strict=True):
            if timeline:
                key.append(timeline.places.get((label,), np.inf))
            elif is_text:
                # Labels that differ only in their numbers stay together, in the order of those numbers.
                key.append(first_seen.setdefault((*key, label and _NUMBER.sub("0", label)), len(first_seen)))
                key.append(tuple(map(float, _NUMBER.findall(label or ""))))
            key.append(first_seen.setdefault((*key, repr(label)), len(first_seen)))
    return sorted(range(len(rows)), key=keys.__getitem__)


def _interval_days(interval: Any) -> float:
    """Return an Arrow INTERVAL in days, with 30 to a month."""
    return float(30 * interval.months + interval.days + interval.nanoseconds / 86_400e9)


def _date_position(value: Any) -> float | None:
    """Return a date, or text that spells one, in days since 1970. Anything else gives None."""
    moment = _parse_date(value) if isinstance(value, str) else value
    if not isinstance(moment, datetime.date) or not 1000 <= moment.year < 3000:  # warehouses write 9999 for "none"
        return None
    return days_of(moment)


def days_of(moment: datetime.date) -> float:
    """Return a date or a time in days since 1970, by its local clock."""
    return (datetime.datetime(*moment.timetuple()[:6]) - _EPOCH) / _DAY


def _parse_date(text: str) -> datetime.datetime | None:
    """Return the moment that a label such as "2024-Q1" or "Jan 2022" starts at, or None if it spells no date."""
    if quarter := re.fullmatch(r"([12]\d{3})[- ]?Q([1-4])", text):
        return datetime.datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
    if text.isdigit():  # as likely a code as a date
        return None
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.datetime.strptime(text, date_format)
    return None


def usual_step(places: Floats) -> float:
    """Return the median distance between neighbouring places, or 1 if there is only one place.

    For dates this is the length of a period. A chart has no ticks finer than that, and takes a much longer distance for
    missing periods.
    """
    steps = np.diff(np.unique(places))
    return float(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 1


def time_scale(places: Floats, dated: bool, caption: str) -> AxisScale:
    """Return a horizontal axis that covers the places, which are days since 1970 if `dated` and else plain numbers.

    The ticks of a dated axis are short, so its caption gains the years or the days that it covers.
    """
    least, most, step = float(places.min()), float(places.max()), usual_step(places)
    if not dated:
        return number_scale(least, most, caption, padding=0.03, finest=1 if (places % 1 == 0).all() else 0)
    # Each end gets 3% of the range as padding, or one day if there is only one date.
    room = 0.03 * (most - least) or 1
    first, last = (_EPOCH + days * _DAY for days in (least - room, most + room))
    ticks = next(choice for choice in _date_tick_choices(first, last, step) if len(choice) <= MOST_TICKS)
    start, end = (_EPOCH + days * _DAY for days in (least, most))
    spelling = "%d %b %Y" if most - least < 4 and step < 1 else "%Y"
    period = " to ".join(dict.fromkeys(f"{moment:{spelling}}" for moment in (start, end)))
    return AxisScale(least - room, most + room, ticks, f"{caption}, {period}")


def _date_tick_choices(first: datetime.datetime, last: datetime.datetime, step: float) -> Iterator[list[Tick]]:
    """Yield sets of ticks between two moments, from fine to coarse, so that the caller can take the first that fits.

    No set is finer than `step`, the days between the data's points. The last set is empty. The ticks are spaced by each
    of _MINUTES in turn, and then by each of _MONTHS.
    """
    low, high = ((moment - _EPOCH) / _DAY for moment in (first, last))
    for days in (minutes / 1440 for minutes in _MINUTES):
        if days >= 0.99 * step and high - low < (MOST_TICKS + 1) * days:
            monday = 4 if days >= 7 else 0  # weekly ticks fall on Mondays, and day 0 was a Thursday
            values = np.arange(np.ceil((low - monday) / days), (high - monday) / days) * days + monday
            moments = [_EPOCH + datetime.timedelta(minutes=round(1440 * value)) for value in values]
            yield [Tick(days_of(moment), _moment_label(moment)) for moment in moments]
    for months in _MONTHS:
        if 31 * months < step:
            continue
        counts = range(12 * first.year + first.month, 12 * last.year + last.month)
        starts = [datetime.date(count // 12, count % 12 + 1, 1) for count in counts if count % months == 0]
        yield [Tick(days_of(moment), f"{moment:%Y}" if moment.month == 1 else f"{moment:%b}") for moment in starts]
    yield []


def _moment_label(moment: datetime.datetime) -> str:
    return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment.day} {moment:%b}"
