"""The account says what became of every exposure, unit and event of an experiment's logs.

The statement counts these as it makes the cells (`cells/logs/account.py`). This file reads them, refuses logs that
leave nothing to compare, and words the routine notes. `health.py` judges whether the logs can bear a decision.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, date, time
from typing import NamedTuple

from duckboot.cells.logs.column_ownership import arm, picks_by
from duckboot.metrics.windows import window_of, windows
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, TooEarlyError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, TimeWindow, calendar_time, time_zone
from duckboot.support.caching import cached_property
from duckboot.support.records import record


class Entry(NamedTuple):
    """An entry counts the things of one ledger that share a reason, an arm and a moment, which is mostly a day.

    | Ledger | Counts | Reasons |
    |---|---|---|
    | exposures | the log's rows that `where` picks | read, incomplete, later, not_picked |
    | enrolled | the units in the test, by first exposure | |
    | left_out | all the other units | after_as_of, after_end, before_start, passed_over, not_picked |
    | crossed | enrolled units that were seen in another arm too | |
    | closed | enrolled units whose window has closed | the window's position |
    | events | all the events | read, no_time, later |
    | placeholders | the events of an id that stands for no unit, such as 'guest' | the id |
    | matched | the enrolled units' events | counted, filtered, outside_windows, before_exposure, and those of `early` |
    | early | enrolled units with events shortly before exposure | day_before, week_before |
    | enrolled_by_hour | the enrolled units again, if the split is not known | |
    """

    ledger: str
    reason: str
    arm: str | None
    moment: int | None
    number: int
    total: float  # each ledger's query says what this adds up
    squares: float


@record
class Account:
    """This is the account of one source's logs. A request without logs has the empty account."""

    entries: tuple[Entry, ...] = ()
    events: tuple[int, int] = (0, 0)  # beside a list of assignments: all the events, and those that have one
    until: int | None = None  # the first moment that is not read
    asked: int | None = None  # the first moment after `as_of`, which is later than `until` if the events are stale
    start: int | None = None  # the midnight before a sequential test
    launch: int | None = None  # the midnight before its real first day, if stray rows came earlier
    by_day: bool = False  # whether the events have only dates, and no times of day
    misdated: int = 0  # stray events, dated well after the rest
    matched: bool = True  # whether any event is an enrolled unit's
    one_zone: bool | None = False  # whether only one of the two logs has time zones

    @classmethod
    def from_json(cls, text: str | None) -> "Account":
        fields = json.loads(text or "{}")
        entries = [Entry(*values) for values in fields.get("entries") or ()]
        entries.sort(key=lambda entry: (entry.moment or 0, entry.arm or ""))
        return cls(**fields | {"entries": tuple(entries)})

    # The counts

    def ledger(self, name: str, *reasons: str, look: int = 0) -> list[Entry]:
        """Return a ledger's entries in order of time: those with any of the `reasons`, or all if none is given.

        With a `look`, which is a day of a sequential test, the entries are only those that it knew of.
        """
        entries = [entry for entry in self._ledgers[name] if not reasons or entry.reason in reasons]
        if not look:
            return entries
        until = self.until_at(look)
        return [entry for entry in entries if entry.moment is not None and entry.moment < until]

    def count(self, name: str, *reasons: str, look: int = 0) -> int:
        """Return how many things those entries of a ledger count that `ledger` returns."""
        return sum(entry.number for entry in self.ledger(name, *reasons, look=look))

    def by_arm(self, name: str, *reasons: str, look: int = 0) -> Counter[str]:
        """Return `count` for each arm."""
        counts: Counter[str] = Counter()
        for entry in self.ledger(name, *reasons, look=look):
            counts[entry.arm or ""] += entry.number
        return counts

    @cached_property
    def _ledgers(self) -> dict[str, list[Entry]]:
        ledgers = defaultdict(list)
        for entry in self.entries:
            ledgers[entry.ledger].append(entry)
        return ledgers

    def _unidentified_events(self, look: int = 0) -> int:
        """Return how many of the events that were read have no unit."""
        return round(sum(entry.number - entry.total for entry in self.ledger("events", "read", look=look)))

    def event_fates(self) -> dict[str, int]:
        """Return how many events were kept or dropped for each reason. Each event of a raw log is counted once."""
        unidentified = self._unidentified_events()
        identified = self.count("events", "read") - unidentified
        return {
            "no_time": self.count("events", "no_time"),
            "later": self.count("events", "later"),
            "no_unit": unidentified,
            "other_units": identified - self.count("matched"),
            "before_exposure": self.count("matched", "day_before", "week_before", "before_exposure"),
            **{reason: self.count("matched", reason) for reason in ("filtered", "outside_windows", "counted")},
        }

    def end_of(self, look: int) -> int:
        """Return the first moment after a look's day or, for the look 0 of a test that is not sequential, `as_of`."""
        return (self.start or 0) + look * DAY if look else self.asked or 0

    def until_at(self, look: int) -> int:
        """Return the first moment that a look has not read."""
        return min(self.end_of(look), self.until or 0)

    def day(self, look: int) -> date:
        """Return the date of a sequential test's look. Looks count from 1."""
        return calendar_time(self.end_of(look) - DAY).date()

    def _closed(self, spec: Spec, window: TimeWindow, look: int) -> int:
        """Return how many of the enrolled units count towards a window's metrics."""
        if not window.closes:
            return self.count("enrolled", look=look)
        return self.count("closed", str(windows(spec).index(window)), look=look)

    def share_past_end(self, spec: Spec, window: TimeWindow, look: int) -> float:
        """Return the share of the time in the analysed units' windows that lies past `ended_at`."""
        if spec.population.end is None or not window.end:
            return 0.0
        closed = self.ledger("closed", str(windows(spec).index(window)), look=look)
        return sum(entry.total for entry in closed) / max(sum(entry.number for entry in closed), 1)

    # Logs that leave nothing to compare

    def check(self, spec: Spec) -> None:
        """Raise an error that names the cause if the logs leave no units to compare."""
        population = spec.population
        if population.event_time and self.until is None:
            raise DuckbootError(
                f"No event has a time in {population.event_time!r}, so [[as_of]] is not known. Give [[as_of]]."
            )
        if self.start is not None:
            self._check_looks(spec, self.start)
        has_log = population.exposed_at and not population.sketched
        if has_log:
            self._check_units(spec)
            self._check_ramp_on_dates(spec)
        self._check_dates_with_zones(spec)
        events, assigned = self.events
        if (events and not assigned) or (self.count("enrolled") and not self.matched):
            raise DuckbootError("No event's unit is in the assignments. Check that both write the ids the same way.")
        if has_log and self.count("enrolled") and not population.sequential:
            self._check_windows(spec)

    def _check_looks(self, spec: Spec, start: int) -> None:
        """Raise an error if a sequential test has no look, because stray rows begin it or its first day goes on."""
        if self.launch is not None:
            rows = "exposures" if spec.population.exposed_at else "events"
            launch = calendar_time(self.launch).date()
            cure = f"Give '{launch}' as [[started_at]]."
            if spec.population.sketched and spec.population.exposed_at:
                cure = "Leave them out of the assignments and the sketches."
            raise DuckbootError(
                f"The test seems to have begun on {launch}, but a few {rows} from as early as "
                f"{calendar_time(start).date()} would start its plan. {cure}"
            )
        if self.end_of(0) < self.end_of(1):
            raise TooEarlyError(
                f"The test's first day has not ended by [[as_of]], so there is no look yet. Ask after {self.day(1)}."
            )

    def _check_units(self, spec: Spec) -> None:
        """Raise an error if the log mixes experiments that `where` cannot keep apart, or if no unit was enrolled.

        A condition on the arm is suspect once it loses most units. One on the time may rightly pass over most units, as
        it does to pick the latest week's, so it is suspect only if it leaves none.
        """
        enrolled, passed_over = self.count("enrolled"), self.count("left_out", "passed_over")
        if picks_arms(spec):
            is_mixed = passed_over + 2 * self.count("crossed") > enrolled
        else:
            is_mixed = bool(passed_over) and not enrolled
        if is_mixed:
            raise DuckbootError(
                "Most units that [[where]] picks were also seen in rows that it leaves out. If the arm or the time "
                "tells experiments apart, give [[assignments]] as a query that picks this one's rows."
            )
        if enrolled:
            return
        start = spec.population.start
        if start is not None and self.count("left_out", "before_start") and start >= (self.until or 0):
            option = "started_at" if spec.population.started_at else "ramp"
            raise DuckbootError(
                f"[[{option}]] puts the launch at {calendar_time(start)}, but the logs are read only to "
                f"{self._as_of()}. Check that date."
            )
        if self.count("left_out", "after_as_of"):
            raise self._no_units_yet("No unit had been exposed", "Give a later [[as_of]], or more events.")
        if self.count("left_out", "before_start", "after_end"):
            raise DuckbootError("No unit was first exposed between [[started_at]] and [[ended_at]]. Check the dates.")

    def _check_ramp_on_dates(self, spec: Spec) -> None:
        """Raise an error if the ramp changes within a day whose exposures have only a date, and so have no phase."""
        if not spec.population.ramp or any(entry.total != entry.moment for entry in self.ledger("exposures", "read")):
            return
        days = {entry.moment for entry in self.ledger("enrolled")}
        for start in spec.population.phases:
            if start % DAY and start // DAY * DAY in days:
                day = calendar_time(start).date()
                raise DuckbootError(
                    f"[[ramp]] changes during {day}, but the exposures have only dates, so that day's units have no "
                    f"known phase. Leave them out, with {spec.population.exposed_at} <> '{day}' in [[where]]."
                )

    def _check_dates_with_zones(self, spec: Spec) -> None:
        """Raise an error if the events are dates, stored as midnight in UTC, that `timezone` has made other moments."""
        population, days = spec.population, self.ledger("events", "read")
        if not population.timezone or self.by_day or self.count("events", "read") <= len(days):
            return
        zone = time_zone(population.timezone)
        moments = (calendar_time(int(entry.squares)).replace(tzinfo=zone).astimezone(UTC) for entry in days)
        if all(entry.squares for entry in days) and all(moment.time() == time() for moment in moments):
            raise DuckbootError(
                f"Every event's {population.event_time!r} is midnight in UTC, so these are dates, which [[timezone]] "
                f"would move. Give a query with timezone('UTC', {population.event_time})::DATE in that column's place."
            )

    def _no_units_yet(self, problem: str, cure: str) -> DuckbootError:
        """Return the error for a test with no units to compare. It is merely too early, unless the events are stale."""
        if self.until == self.asked:
            return TooEarlyError(f"{problem} by {self._as_of()}. {cure}")
        return DuckbootError(
            f"{problem} by {self._as_of()}. The events stop there, well before [[as_of]]. Load the missing rows."
        )

    def _check_windows(self, spec: Spec) -> None:
        """Raise an error if no unit is old enough to count towards any metric."""
        if not any(self._closed(spec, window, 0) for window in windows(spec)):
            is_given = min(windows(spec), key=lambda window: window.closes).end
            window = "[[metric_window]]" if is_given else "the time since exposure that a metric or [[where]] asks for"
            raise self._no_units_yet("No unit's window had closed", f"Wait, or shorten {window}.")

    # The routine notes

    def notes(self, spec: Spec, metric: str, look: int) -> Iterator[Note]:
        """Yield the notes that tell a metric's reader which units and events were left out, and why.

        `look` is the day of a sequential test, and otherwise 0.
        """
        population = spec.population
        if population.exposed_at and population.sketched:
            yield Note("sketch_health_not_checked")
        elif population.exposed_at:
            yield from self._notes_on_units(spec, window_of(spec, metric), look)
        events, assigned = self.events
        if events > assigned:
            yield Note("unassigned_events", unassigned=events - assigned, events=events)
        if untimed := self.count("events", "no_time"):
            yield Note("null_in_events", events=untimed, column=population.event_time)
        if unidentified := self._unidentified_events(look):
            yield Note("null_in_events", events=unidentified, column=", ".join(spec.sampling.unit))
        for label in sorted({entry.reason for entry in self.ledger("placeholders", look=look)}):
            yield Note("placeholder_events", events=self.count("placeholders", label, look=look), label=label)
        if self.misdated:
            yield Note("stray_events", events=self.misdated)
        if self.one_zone and not (self.by_day or population.timezone):
            yield Note("one_time_zone")

    def _notes_on_units(self, spec: Spec, window: TimeWindow, look: int) -> Iterator[Note]:
        """Yield the notes that count a log's units: those analysed, those that wait, and those left out."""
        enrolled, analysed = self.count("enrolled", look=look), self._closed(spec, window, look)
        fates = [f"{enrolled - analysed:,} with the window still open"] if window.closes else []
        has_moment = spec.population.event_time or spec.population.as_of
        by_when = f" by {last_moment(self.until_at(look))}" if has_moment else ""
        yield Note(
            "exposed_units", exposed=enrolled, by_when=by_when, fates=", ".join([*fates, f"{analysed:,} analysed"])
        )
        if crossed := self.count("crossed", look=look):
            yield Note("first_arm", units=crossed)
        if past_end := self.share_past_end(spec, window, look):
            yield Note("window_past_end", share=past_end)
        if early := self.count("left_out", "before_start"):
            yield Note("exposed_before_start", units=early)
        if not look:  # an earlier look did not know of these
            if later := self.count("left_out", "after_as_of"):
                yield Note("exposed_later", units=later, as_of=self._as_of())
            if later := self.count("left_out", "after_end"):
                yield Note("exposed_after_end", units=later)
            if passed_over := self.count("left_out", "passed_over"):
                yield Note("first_exposure_filtered", units=passed_over)
        if incomplete := self.count("exposures", "incomplete"):
            yield Note("incomplete_exposures", exposures=incomplete)

    def _as_of(self) -> str:
        return last_moment(self.until or 0)


def picks_arms(spec: Spec) -> bool:
    """Return True if `where` picks units by their first arm, and not by when they were first exposed."""
    return picks_by(spec, arm(spec)) and not picks_by(spec, [spec.population.exposed_at or ""])


def last_moment(until: int) -> str:
    """Return, in words, the last moment before `until`."""
    last = calendar_time(until - 1)
    return f"the end of {last:%Y-%m-%d}" if until % DAY == 0 else f"{last:%Y-%m-%d %H:%M:%S}"
