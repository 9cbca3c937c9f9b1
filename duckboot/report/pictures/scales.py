"""An axis: its range, its ticks and their text."""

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
ROOM = 35  # characters along a horizontal axis, where it is narrowest
_MULTIPLES = (("T", 12), ("B", 9), ("M", 6), ("k", 3))


@dataclass(frozen=True)
class Tick:
    value: float
    text: str


@dataclass(frozen=True)
class AxisScale:
    low: float
    high: float
    ticks: Sequence[Tick]
    caption: str = ""

    def share(self, value: float) -> float:
        """How far along a value lies. One beyond an end lies on it."""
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
    """Ticks have all their digits, with no offset to overlook. They lie at least `finest` apart."""
    if most - least <= 1e-11 * abs(most):
        least, most = least - (0.05 * abs(least) or 1), most + (0.05 * abs(most) or 1)
    room = padding * (most - least)
    low, high, factor = least - room, most + room, 100 if percent else 1
    ticks: list[Tick] = []
    exponent = math.floor(math.log10(max((high - low) / MOST_TICKS, finest) * factor))
    for power, digit in ((power, digit) for power in range(exponent, exponent + 3) for digit in (1, 2, 5)):
        step = digit * 10.0**power
        counts = range(math.ceil(low * factor / step - 1e-9), math.floor(high * factor / step + 1e-9) + 1)
        if len(counts) > MOST_TICKS or step < finest * factor:
            continue
        if len(counts) < 2 and ticks:
            break
        texts = _tick_labels([count * step for count in counts], power, "+" * signed, "%" * percent)
        ticks = [Tick(count * step / factor, text) for count, text in zip(counts, texts, strict=True)]
        if upright or not ticks or (max(map(len, texts)) + 2) * (high - low) * factor / step <= ROOM:
            break
    return AxisScale(low, high, ticks, caption)


def _tick_labels(values: list[float], power: int, sign: str, unit: str) -> list[str]:
    """The values are multiples of ten to the `power`."""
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
    column: str
    places: dict[Any, float]  # of the labels that have one
    dated: bool  # if so, a place is in days since 1970


def read_time_column(column: str, labels: Sequence[Any], ordered: bool = False) -> TimeColumn | None:
    """`ordered` says that numbers lie along a curve, whatever their column is called."""
    known = [each for each in labels if each is not None]
    if not known or isinstance(known[0], bool | list | dict):
        return None
    read: Callable[[Any], float | None] = _date_position
    if hasattr(known[0], "nanoseconds"):
        read = _interval_days
    elif hasattr(known[0], "__float__"):
        if not (ordered or _COUNTS_TIME.search(column)):
            return None
        read = float
    elif _date_position(known[0]) is None and _date_position(known[-1]) is None:
        return None
    distinct = set(known)
    places = {each: place for each in distinct if (place := read(each)) is not None and np.isfinite(place)}
    return TimeColumn(column, places, read is _date_position) if 2 * len(places) > len(distinct) else None


def in_order_of_time(rows: Sequence[Any]) -> Sequence[int]:
    """The rows' positions, with labels such as Jan 2022 by their dates. Other labels keep their order."""
    keys: list[list[float]] = [["overall" not in row.flags] for row in rows]
    columns = {name: [row.group[name] for row in rows] for name in (rows[0].group if rows else ())}
    texts = {name: labels for name, labels in columns.items() if all(isinstance(each, str | None) for each in labels)}
    timelines = {name: found for name, labels in texts.items() if (found := read_time_column(name, labels))}
    if not timelines:
        return range(len(rows))
    for name, labels in columns.items():
        firsts: dict[tuple[Any, ...], int] = {}
        for key, label in zip(keys, labels, strict=True):
            key += [timelines[name].places.get(label, np.inf)] if name in timelines else []
            key.append(firsts.setdefault((*key, repr(label)), len(firsts)))
    return sorted(range(len(rows)), key=keys.__getitem__)


def _interval_days(interval: Any) -> float:
    return float(30 * interval.months + interval.days + interval.nanoseconds / 86_400e9)


def _date_position(value: Any) -> float | None:
    moment = _parse_date(value) if isinstance(value, str) else value
    if not isinstance(moment, datetime.date) or not 1000 <= moment.year < 3000:  # warehouses write 9999 for "none"
        return None
    return days_of(moment)


def days_of(moment: datetime.date) -> float:
    """By the clock on the wall."""
    return (datetime.datetime(*moment.timetuple()[:6]) - _EPOCH) / _DAY


def _parse_date(text: str) -> datetime.datetime | None:
    if quarter := re.fullmatch(r"([12]\d{3})[- ]?Q([1-4])", text):
        return datetime.datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
    if text.isdigit():  # as likely a code as a date
        return None
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    for spelling in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.datetime.strptime(text, spelling)
    return None


def usual_step(places: Floats) -> float:
    steps = np.diff(np.unique(places))
    return float(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 1


def time_scale(places: Floats, dated: bool, caption: str) -> AxisScale:
    least, most, step = float(places.min()), float(places.max()), usual_step(places)
    if not dated:
        return number_scale(least, most, caption, padding=0.03, finest=float((places % 1 == 0).all()))
    room = 0.03 * (most - least) or 1
    first, last = (_EPOCH + each * _DAY for each in (least - room, most + room))
    ticks = next(each for each in _date_tick_choices(first, last, step) if len(each) <= MOST_TICKS)
    start, end = (_EPOCH + each * _DAY for each in (least, most))
    spelling = "%d %b %Y" if most - least < 4 and step < 1 else "%Y"
    period = " to ".join(dict.fromkeys(f"{each:{spelling}}" for each in (start, end)))
    return AxisScale(least - room, most + room, ticks, f"{caption}, {period}")


def _date_tick_choices(first: datetime.datetime, last: datetime.datetime, step: float) -> Iterator[list[Tick]]:
    """From the finest set that is no finer than the data's `step`."""
    low, high = ((each - _EPOCH) / _DAY for each in (first, last))
    for days in (minutes / 1440 for minutes in _MINUTES):
        if days >= 0.99 * step and high - low < (MOST_TICKS + 1) * days:
            monday = 4 if days >= 7 else 0
            values = np.arange(np.ceil((low - monday) / days), (high - monday) / days) * days + monday
            moments = [_EPOCH + datetime.timedelta(minutes=round(1440 * value)) for value in values]
            yield [Tick(days_of(each), _moment_label(each)) for each in moments]
    for months in (each for each in _MONTHS if 31 * each >= step):
        counts = range(12 * first.year + first.month, 12 * last.year + last.month)
        starts = [datetime.date(count // 12, count % 12 + 1, 1) for count in counts if count % months == 0]
        yield [Tick(days_of(each), f"{each:%Y}" if each.month == 1 else f"{each:%b}") for each in starts]
    yield []


def _moment_label(moment: datetime.datetime) -> str:
    return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment.day} {moment:%b}"
