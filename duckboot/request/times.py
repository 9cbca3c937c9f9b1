"""Lengths of time, windows and moments, as options give them. All are counted in microseconds."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from duckboot.request.errors import UsageError

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3_600 * SECOND, 86_400 * SECOND
WEEK = 7 * DAY
LONGEST = 3_660 * DAY

_UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}
_AMOUNT = rf"(\d{{1,12}}(?:\.\d+)?) *({'|'.join(_UNITS)})s?"
_CLOCK = r"(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?)"  # as DuckDB prints an INTERVAL's hours
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True, order=True)
class TimeWindow:
    """A stretch of time from a unit's exposure, with its start and without its end. An `end` of 0 leaves it open."""

    start: int = 0
    end: int = 0
    wait: int = 0  # in an open window, how long after exposure the metric's own conditions on time are settled

    @property
    def closes(self) -> int:
        """The microseconds from a unit's exposure until it counts: the window's `end`, or `wait` if it has no end."""
        return self.end or self.wait

    @classmethod
    def of(cls, text: str | None, name: str = "metric_window") -> "TimeWindow":
        """Return the window that text such as '7 days' or '7 days to 8 days' describes. None gives an open one.

        `name` is what an error calls the option.
        """
        if text is None:
            return cls()
        start, to, end = text.lower().rpartition(" to ")
        window = cls(duration(start, name, may_be_zero=True) if to else 0, duration(end, name))
        if window.start >= window.end:
            raise UsageError(f"{name} {text!r} must start before it ends, as '7 days to 8 days' does.")
        return window


@lru_cache(maxsize=256)  # the checks of each daily look ask for the same few lengths
def duration(text: str, name: str, may_be_zero: bool = False) -> int:
    """Return a length such as '1 day 12 hours' in microseconds. `name` is what an error calls the option.

    Months and years are refused, since their length would differ from unit to unit. So is a length above LONGEST, or of
    zero unless `may_be_zero`.
    """
    text = text.strip().lower()
    if not text or not re.fullmatch(rf"(?:{_AMOUNT} *)*(?:{_CLOCK})?", text):
        raise UsageError(f"{name} takes a length in weeks, days, hours, minutes or seconds, as '7 days', not {text!r}.")
    length = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_AMOUNT, text))
    for hours, minutes, seconds in re.findall(_CLOCK, text):
        length += int(hours) * HOUR + int(minutes) * MINUTE + float(seconds) * SECOND
    if length > LONGEST or (round(length) == 0 and not may_be_zero):
        raise UsageError(f"{name} must be above zero and at most {LONGEST // DAY:,} days, not {text!r}.")
    return round(length)


def length_text(value: Any, name: str) -> str:
    """Return a length or a window as text, which is how a request holds it. Python may give a timedelta."""
    if isinstance(value, timedelta):
        days = value / timedelta(days=1)
        return f"{days:.0f} days" if days.is_integer() else f"{value.total_seconds():f} seconds"
    if not isinstance(value, str):
        raise UsageError(f"{name} takes a length of time with its unit, such as '7 days', not {value!r}.")
    return value


def moment_text(value: Any, name: str) -> str:
    """Return a date or a timestamp as text. One that has a time zone is put in UTC, and keeps that zone."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, date | str) or type(value).__name__ == "datetime64":
            parsed = datetime.fromisoformat(str(value).strip())
            return str(parsed.astimezone(UTC) if parsed.tzinfo else parsed)
    raise UsageError(f"{name} takes a date or a timestamp, such as '2026-11-30 06:00', not {value!r}.")


def moment(text: str, zone: str | None = None) -> int:
    """Return a timestamp from `moment_text` as microseconds since 1970, on the clock of a `zone` or else of UTC.

    A timestamp without a zone of its own is on that clock already.
    """
    parsed = datetime.fromisoformat(text)
    if parsed.tzinfo:
        parsed = parsed.astimezone(time_zone(zone) if zone else UTC).replace(tzinfo=None)
    return (parsed - _EPOCH) // timedelta(microseconds=1)


def time_zone(name: str) -> ZoneInfo:
    """Return the time zone of this name, or raise an error that shows how one is written."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(f"[[timezone]] takes a zone's name, such as 'Europe/Berlin', not {name!r}.") from None


def calendar_time(microseconds: int) -> datetime:
    """Return the date and time that lies this many microseconds after the start of 1970."""
    return _EPOCH + timedelta(microseconds=microseconds)
