"""How a time column writes its periods, so that the coming ones can be written alike."""

import re
from typing import Literal

import numpy as np

from duckboot.request.times import time_zone
from duckboot.resampling.calendars import DAY, years_and_numbers
from duckboot.resampling.timeline import month_starts
from duckboot.support.arrays import Floats
from duckboot.support.records import record

_LAST_MOMENT = 253_402_300_800  # the end of the year 9999


@record
class PeriodFormat:
    """The way in which a time column writes its periods: as dates, cut to a `unit` of NumPy's, or as numbers."""

    unit: Literal["M", "D", "us"] | None
    compact: bool = False  # whether a date has no dashes
    whole: bool = False  # whether a number has no decimal point
    zone: str = ""  # the name that follows a time, if the column has a time zone

    @classmethod
    def of(cls, example: str, moments: Floats) -> "PeriodFormat | None":
        """Return the format of one period's text, or None for labels that we cannot continue, such as 2026-W05.

        `moments` are all the periods, as the cells give them. They tell a month such as 202612 from a week or a count.
        """
        if not (abs(moments) < 1e6 * _LAST_MOMENT).all():
            return None
        if re.fullmatch(r"\d{4}-\d\d", example):
            return cls("M")
        if re.match(r"\d{4}\D\d\d?\D\d\d?", example):
            zone = "".join(re.findall(r"(?<=\d) ([A-Z]\S+)$", example))
            return cls("us" if len(example) > 10 else "D", zone=zone) if moments.max() < _LAST_MOMENT else None
        if re.fullmatch(r"(19|20)\d{6}", example) and moments.max() < _LAST_MOMENT:
            return cls("D", compact=True)
        if (with_years := years_and_numbers(moments)) is not None:
            _, numbers = with_years
            return cls("M", compact=True) if numbers.max() <= 12 else None
        return cls(None, whole=bool(re.fullmatch(r"-?\d+", example)))

    @property
    def dated(self) -> bool:
        return self.unit is not None

    def to_seconds(self, moments: Floats) -> Floats:
        """Return the cells' moments in seconds since 1970. The cells take a month such as 202612 for a number."""
        if not (self.compact and self.unit == "M"):
            return moments
        years, months = np.divmod(np.round(moments / DAY).astype(int), 100)
        return month_starts(12 * (years - 1970) + months - 1)

    def points(self, moments: Floats) -> np.ndarray:
        """Return the moments as dates or numbers, for a plot."""
        return np.round(moments * 1e6).astype("datetime64[us]") if self.dated else moments / DAY

    def exist(self, moments: Floats, step: float) -> list[bool]:
        """Return which periods, `step` seconds long, the zone's clocks show. They skip an hour when they go forward."""
        if not self.zone or step >= DAY:
            return [True] * len(moments)
        offset = time_zone(self.zone).utcoffset
        return [offset(time) >= offset(time.replace(fold=1)) for time in self.points(moments).tolist()]  # type: ignore[operator]

    def write(self, moments: Floats) -> list[str]:
        """Return the moments as text that casts to the column's type."""
        points = self.points(moments)
        if not self.dated:
            return [f"{each:.0f}" if self.whole else f"{each:.15g}" for each in points]
        texts = [each.replace("T", " ").removesuffix(".000000") for each in np.datetime_as_string(points, self.unit)]
        if self.compact:
            return [each.replace("-", "") for each in texts]
        return [f"{each} {self.zone}".strip() for each in texts]
