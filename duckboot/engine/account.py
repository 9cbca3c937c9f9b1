"""What became of every unit and row of the logs, in words."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from duckboot.cells.logs.exposures import picks_by
from duckboot.cells.logs.homes import arm
from duckboot.metrics.windows import window_of, windows
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, calendar_time


class Tally(NamedTuple):
    """The units exposed before a moment."""

    until: int
    exposed: int
    crossed: int
    waiting: list[int]  # for each window, the others for whom it is still open


@dataclass(frozen=True)
class Account:
    events: tuple[int, int] = (0, 0)  # beside a list of assignments: all the events, and those that have one
    until: int | None = None  # the first moment that is not yet known
    start: int | None = None  # the midnight before a sequential test
    by_day: bool = False
    untimed: int = 0  # events with no time
    misdated: int = 0  # stray events, dated well after the rest
    tallies: tuple[Tally, ...] = ()
    later: int = 0  # units first exposed after as_of
    passed_over: int = 0  # units of which only a later exposure meets `where`
    incomplete: int = 0  # exposures with no unit, arm or time
    matched: bool = True  # whether any event is an exposed unit's
    one_zone: bool | None = False  # whether only one of the two logs has time zones

    @classmethod
    def of(cls, text: str | None) -> "Account":
        counts = json.loads(text or "{}")
        return cls(**counts | {"tallies": tuple(Tally(*each) for each in counts.get("tallies") or ())})

    def check(self, spec: Spec) -> None:
        """Names the cause where the logs leave nothing to compare."""
        if spec.population.event_time and self.until is None:
            raise DuckbootError(
                f"No event has a time in {spec.population.event_time!r}, so [[as_of]] is not known. Give [[as_of]]."
            )
        tally = self.tallies[-1] if self.tallies else None
        if tally and self._has_other_tests(spec, tally):
            raise DuckbootError(
                "Most units that [[where]] picks were also seen in rows that it leaves out. If the arm or the time "
                "tells experiments apart, give [[assignments]] as a query that picks this one's rows."
            )
        if tally and not tally.exposed and self.later:
            raise DuckbootError(f"No unit had been exposed by {self._as_of()}. Give a later [[as_of]], or more events.")
        if (self.events[0] and not self.events[1]) or (tally and tally.exposed and not self.matched):
            raise DuckbootError("No event's unit is in the assignments. Check that both write the ids the same way.")
        if tally and tally.exposed and tally.exposed == tally.crossed:
            raise DuckbootError(
                "Every unit was seen in several arms. If the log holds several experiments, pick one with [[where]]."
            )
        if (
            tally
            and tally.exposed
            and not spec.population.sequential
            and tally.exposed == tally.crossed + min(tally.waiting)
        ):
            is_given = min(windows(spec), key=lambda each: each.closes).end
            window = "[[metric_window]]" if is_given else "the time since exposure that a metric or [[where]] asks for"
            raise DuckbootError(f"No unit's window had closed by {self._as_of()}. Wait, or shorten {window}.")

    def _has_other_tests(self, spec: Spec, tally: Tally) -> bool:
        """A condition on the time may rightly pass over most units, as it does to pick the latest week's."""
        if picks_by(spec, [spec.population.exposed_at or ""]) or not picks_by(spec, arm(spec)):
            return bool(self.passed_over and not tally.exposed)
        return self.passed_over + tally.crossed > tally.exposed - tally.crossed

    def day(self, look: int) -> date:
        assert self.start is not None
        return calendar_time(self.start + (look - 1) * DAY).date()

    def notes(self, spec: Spec, metric: str, look: int) -> Iterator[Note]:
        if self.tallies:
            yield self._of_units(spec, self.tallies[max(look - 1, 0)], metric)
        if spec.population.sketched and spec.population.exposed_at:
            yield Note("sketch_keeps_crossovers")
        events, assigned = self.events
        if events > assigned:
            yield Note("unassigned_events", unassigned=events - assigned, events=events)
        if self.later and not look:
            yield Note("exposed_later", units=self.later, as_of=self._as_of())
        if self.passed_over and not look:
            yield Note("first_exposure_filtered", units=self.passed_over)
        if self.incomplete:
            yield Note("incomplete_exposures", exposures=self.incomplete)
        if self.untimed:
            yield Note("null_in_events", events=self.untimed, column=spec.population.event_time)
        if self.misdated:
            yield Note("stray_events", events=self.misdated)
        if self.one_zone and not self.by_day:
            yield Note("one_time_zone")

    def _of_units(self, spec: Spec, tally: Tally, metric: str) -> Note:
        waiting = tally.waiting[windows(spec).index(window_of(spec, metric))]
        parts = [f"{tally.crossed:,} seen in several arms"] if arm(spec) else []
        parts += [f"{waiting:,} with the window still open"] if window_of(spec, metric).closes else []
        by = f" by {_moment(tally.until)}" if spec.population.event_time or spec.population.as_of else ""
        left = tally.exposed - tally.crossed - waiting
        fates = ", ".join([*parts, f"{left:,} analysed"])
        return Note("exposed_units", exposed=tally.exposed, by_when=by, fates=fates)

    def _as_of(self) -> str:
        return _moment(self.until or 0)


def _moment(until: int) -> str:
    last = calendar_time(until - 1)
    return f"the end of {last:%Y-%m-%d}" if until % DAY == 0 else f"{last:%Y-%m-%d %H:%M:%S}"
