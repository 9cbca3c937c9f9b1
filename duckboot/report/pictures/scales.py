"""An axis gets its range and its ticks here. Labels that stand for times are recognised, and placed on one."""

import datetime
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.support.arrays import Floats

MOST_TICKS = 6
_NO_RANGE = 1e-11  # a range below this share of its values is rounding error, and is widened to be drawn
_TICK_SLACK = 1e-9  # in steps; it keeps a tick that rounding puts just beyond an end
ROOM = 35  # characters along a horizontal axis, where it is narrowest
_MULTIPLES = (("T", 12), ("B", 9), ("M", 6), ("k", 3))


@dataclass(frozen=True)
class Tick:
    """A Tick is a labelled value on an axis."""

    value: float
    text: str


@dataclass(frozen=True)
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
_MINUTES = (1, 5, 15, 30, 60, 180, 360, 720, 1440, 2 * 1440, 7 * 1440, 14 * 1440)
_MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 6000)


@dataclass(frozen=True)
class TimeColumn:
    """A TimeColumn is a `by` column whose labels are times, with the place of each on an axis."""

    column: str
    places: dict[Any, float]  # of the labels that have one
    dated: bool  # if so, a place is in days since 1970


def read_time_column(column: str, labels: Sequence[Any], ordered: bool = False) -> TimeColumn | None:
    """Return the column's labels placed on an axis of time, or None unless most of them are times.

    Dates, text that spells a date, and lengths of time count. Numbers count if the column is named for a unit of time,
    or if `ordered` says that they lie along a curve. A report uses this to tell whether a `by` column can be a chart's
    horizontal axis, and to sort rows by it.
    """
    known = [label for label in labels if label is not None]
    if not known or isinstance(known[0], bool | list | dict):
        return None
    position_of: Callable[[Any], float | None] = _date_position
    # Arrow's INTERVAL is known by its `nanoseconds`, and a number of any type by its `__float__`.
    if hasattr(known[0], "nanoseconds"):
        position_of = _interval_days
    elif hasattr(known[0], "__float__"):
        if not (ordered or _COUNTS_TIME.search(column)):
            return None
        position_of = float
    elif _date_position(known[0]) is None and _date_position(known[-1]) is None:
        return None
    distinct = set(known)
    places = {label: place for label in distinct if (place := position_of(label)) is not None and np.isfinite(place)}
    return TimeColumn(column, places, position_of is _date_position) if 2 * len(places) > len(distinct) else None


def in_order_of_time(rows: Sequence[Any]) -> Sequence[int]:
    """Return the rows' positions in the order in which a report lists them.

    That is the order that they have, unless a `by` column holds dates as text, such as "Jan 2022". Such a column is put
    in order of time and not of the alphabet. Overall rows then come first, and other labels keep the order in which
    they first appear.
    """
    # Each row's sort key starts with False for an overall row, which sorts first, and grows column by column.
    keys: list[list[float]] = [["overall" not in row.flags] for row in rows]
    columns = {name: [row.group[name] for row in rows] for name in rows[0].group} if rows else {}
    texts = {name: labels for name, labels in columns.items() if all(isinstance(label, str | None) for label in labels)}
    timelines = {name: time_column for name, labels in texts.items() if (time_column := read_time_column(name, labels))}
    if not timelines:
        return range(len(rows))
    for name, labels in columns.items():
        first_seen: dict[tuple[Any, ...], int] = {}
        for key, label in zip(keys, labels, strict=True):
            if name in timelines:
                key.append(timelines[name].places.get(label, np.inf))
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
