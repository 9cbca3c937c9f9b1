"""Labels that have an order in time: where each lies on an axis, and that axis's ticks."""

import datetime
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.report.pictures.scales import MOST_TICKS, Scale, Tick, numbers
from duckboot.support.arrays import Floats

_EPOCH = datetime.datetime(1970, 1, 1)  # matplotlib's too, so a caller can add dates to our axes
_DAY = datetime.timedelta(days=1)
_SPELLINGS = ("%Y-%m", "%Y/%m", "%Y/%m/%d", "%b %Y", "%B %Y", "%b-%Y", "%Y-%b", "%d %b %Y", "%Y-%m-%d %H")
# A number is a time only if its column says so. A line through shop numbers would show a trend that is not there.
_COUNTS_TIME = re.compile(r"(?<![a-z])(minute|hour|day|week|month|quarter|year|period|age|tenure)s?(?![a-z]|_id)", re.I)
_MINUTES = (1, 5, 15, 30, 60, 180, 360, 720, 1440, 2 * 1440, 7 * 1440, 14 * 1440)
_MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 6000)


@dataclass(frozen=True)
class Timeline:
    column: str
    places: dict[Any, float]  # of the labels that have one
    dated: bool  # if so, a place is in days since 1970


def timeline_of(column: str, labels: Sequence[Any], ordered: bool = False) -> Timeline | None:
    """`ordered` says that numbers lie along a curve, whatever their column is called."""
    known = [each for each in labels if each is not None]
    if not known or isinstance(known[0], bool | list | dict):
        return None
    read: Callable[[Any], float | None] = _date
    if hasattr(known[0], "nanoseconds"):
        read = _length
    elif hasattr(known[0], "__float__"):
        if not (ordered or _COUNTS_TIME.search(column)):
            return None
        read = float
    elif _date(known[0]) is None and _date(known[-1]) is None:
        return None
    distinct = set(known)
    places = {each: place for each in distinct if (place := read(each)) is not None and np.isfinite(place)}
    return Timeline(column, places, read is _date) if 2 * len(places) > len(distinct) else None


def in_order_of_time(rows: Sequence[Any]) -> Sequence[int]:
    """The rows' positions, with labels such as Jan 2022 by their dates. Other labels keep their order."""
    keys: list[list[float]] = [["overall" not in row.flags] for row in rows]
    columns = {name: [row.group[name] for row in rows] for name in (rows[0].group if rows else ())}
    texts = {name: labels for name, labels in columns.items() if all(isinstance(each, str | None) for each in labels)}
    timelines = {name: found for name, labels in texts.items() if (found := timeline_of(name, labels))}
    if not timelines:
        return range(len(rows))
    for name, labels in columns.items():
        firsts: dict[tuple[Any, ...], int] = {}
        for key, label in zip(keys, labels, strict=True):
            key += [timelines[name].places.get(label, np.inf)] if name in timelines else []
            key.append(firsts.setdefault((*key, repr(label)), len(firsts)))
    return sorted(range(len(rows)), key=keys.__getitem__)


def _length(interval: Any) -> float:
    return float(30 * interval.months + interval.days + interval.nanoseconds / 86_400e9)


def _date(value: Any) -> float | None:
    moment = _parsed(value) if isinstance(value, str) else value
    if not isinstance(moment, datetime.date) or not 1000 <= moment.year < 3000:  # warehouses write 9999 for "none"
        return None
    return days_of(moment)


def days_of(moment: datetime.date) -> float:
    """By the clock on the wall."""
    return (datetime.datetime(*moment.timetuple()[:6]) - _EPOCH) / _DAY


def _parsed(text: str) -> datetime.datetime | None:
    if quarter := re.fullmatch(r"([12]\d{3})[- ]?Q([1-4])", text):
        return datetime.datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
    if text.isdigit():  # as likely a code as a date
        return None
    with suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    for spelling in _SPELLINGS:
        with suppress(ValueError):
            return datetime.datetime.strptime(text, spelling)
    return None


def usual_step(places: Floats) -> float:
    steps = np.diff(np.unique(places))
    return float(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 1


def axis_for(places: Floats, dated: bool, caption: str) -> Scale:
    least, most, step = float(places.min()), float(places.max()), usual_step(places)
    if not dated:
        return numbers(least, most, caption, padding=0.03, finest=float((places % 1 == 0).all()))
    room = 0.03 * (most - least) or 1
    first, last = (_EPOCH + each * _DAY for each in (least - room, most + room))
    ticks = next(each for each in _ticks(first, last, step) if len(each) <= MOST_TICKS)
    start, end = (_EPOCH + each * _DAY for each in (least, most))
    spelling = "%d %b %Y" if most - least < 4 and step < 1 else "%Y"
    period = " to ".join(dict.fromkeys(f"{each:{spelling}}" for each in (start, end)))
    return Scale(least - room, most + room, ticks, f"{caption}, {period}")


def _ticks(first: datetime.datetime, last: datetime.datetime, step: float) -> Iterator[list[Tick]]:
    """From the finest set that is no finer than the data's `step`."""
    low, high = ((each - _EPOCH) / _DAY for each in (first, last))
    for days in (minutes / 1440 for minutes in _MINUTES):
        if days >= 0.99 * step and high - low < (MOST_TICKS + 1) * days:
            monday = 4 if days >= 7 else 0
            values = np.arange(np.ceil((low - monday) / days), (high - monday) / days) * days + monday
            moments = [_EPOCH + datetime.timedelta(minutes=round(1440 * value)) for value in values]
            yield [Tick(days_of(each), _moment(each)) for each in moments]
    for months in (each for each in _MONTHS if 31 * each >= step):
        counts = range(12 * first.year + first.month, 12 * last.year + last.month)
        starts = [datetime.date(count // 12, count % 12 + 1, 1) for count in counts if count % months == 0]
        yield [Tick(days_of(each), f"{each:%Y}" if each.month == 1 else f"{each:%b}") for each in starts]
    yield []


def _moment(moment: datetime.datetime) -> str:
    return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment.day} {moment:%b}"
