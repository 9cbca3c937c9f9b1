"""What a source of cells tells its run once, besides the cells: the groups' labels, and what became of the units."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from duckboot.cells.logs.exposures import picks_by
from duckboot.cells.logs.homes import arm
from duckboot.metrics.windows import window_of, windows
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, calendar_time


class Tally(NamedTuple):
    """A tally counts an experiment's units that were exposed before the moment `until`, in microseconds."""

    until: int
    exposed: int
    crossed: int  # those of them that were seen in several arms
    waiting: list[int]  # for each metric window, those in one arm for whom the window is still open


@dataclass(frozen=True)
class Account:
    """The account says what became of every unit and event of an experiment's logs, so that none is lost silently.

    The statement counts these as it makes the cells. A request without logs has the empty account.
    """

    events: tuple[int, int] = (0, 0)  # beside a list of assignments: all the events, and those that have one
    until: int | None = None  # the first moment that is not yet known
    start: int | None = None  # the midnight before a sequential test
    by_day: bool = False  # whether the logs have only dates, and no times of day
    untimed: int = 0  # events with no time
    misdated: int = 0  # stray events, dated well after the rest
    tallies: tuple[Tally, ...] = ()  # one for each daily look, or just one
    later: int = 0  # units first exposed after as_of
    passed_over: int = 0  # units of which only a later exposure meets `where`
    incomplete: int = 0  # exposures with no unit, arm or time
    matched: bool = True  # whether any event is an exposed unit's
    one_zone: bool | None = False  # whether only one of the two logs has time zones

    @classmethod
    def from_json(cls, text: str | None) -> "Account":
        counts = json.loads(text or "{}")
        tallies = tuple(Tally(*tally) for tally in counts.get("tallies") or ())
        return cls(**counts | {"tallies": tallies})

    def check(self, spec: Spec) -> None:
        """Raise an error that names the cause if the logs leave no units to compare."""
        if spec.population.event_time and self.until is None:
            raise DuckbootError(
                f"No event has a time in {spec.population.event_time!r}, so [[as_of]] is not known. Give [[as_of]]."
            )
        tally = self.tallies[-1] if self.tallies else None
        if tally and self._mixes_experiments(spec, tally):
            raise DuckbootError(
                "Most units that [[where]] picks were also seen in rows that it leaves out. If the arm or the time "
                "tells experiments apart, give [[assignments]] as a query that picks this one's rows."
            )
        if tally and not tally.exposed and self.later:
            raise DuckbootError(f"No unit had been exposed by {self._as_of()}. Give a later [[as_of]], or more events.")
        events, assigned = self.events
        if (events and not assigned) or (tally and tally.exposed and not self.matched):
            raise DuckbootError("No event's unit is in the assignments. Check that both write the ids the same way.")
        if not (tally and tally.exposed):
            return
        if tally.exposed == tally.crossed:
            raise DuckbootError(
                "Every unit was seen in several arms. If the log holds several experiments, pick one with [[where]]."
            )
        if not spec.population.sequential and tally.exposed == tally.crossed + min(tally.waiting):
            is_given = min(windows(spec), key=lambda window: window.closes).end
            window = "[[metric_window]]" if is_given else "the time since exposure that a metric or [[where]] asks for"
            raise DuckbootError(f"No unit's window had closed by {self._as_of()}. Wait, or shorten {window}.")

    def _mixes_experiments(self, spec: Spec, tally: Tally) -> bool:
        """Return True if the log seems to hold other experiments, whose exposures `where` cannot keep apart.

        A condition on the arm is suspect once it loses most units. One on the time may rightly pass over most units, as
        it does to pick the latest week's, so it is suspect only if it leaves none.
        """
        if picks_by(spec, [spec.population.exposed_at or ""]) or not picks_by(spec, arm(spec)):
            return bool(self.passed_over and not tally.exposed)
        return self.passed_over + tally.crossed > tally.exposed - tally.crossed

    def day(self, look: int) -> date:
        """Return the date of a sequential test's look. Looks count from 1."""
        assert self.start is not None
        return calendar_time(self.start + (look - 1) * DAY).date()

    def notes(self, spec: Spec, metric: str, look: int) -> Iterator[Note]:
        """Yield the notes that tell a metric's reader which units and events were left out, and why.

        `look` is the day of a sequential test, and otherwise 0.
        """
        if self.tallies:
            yield self._units_note(spec, self.tallies[max(look - 1, 0)], metric)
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

    def _units_note(self, spec: Spec, tally: Tally, metric: str) -> Note:
        """Return the note that splits the exposed units into crossovers, those still waiting and those analysed."""
        window = window_of(spec, metric)
        waiting = tally.waiting[windows(spec).index(window)]
        fates = []
        if arm(spec):
            fates.append(f"{tally.crossed:,} seen in several arms")
        if window.closes:
            fates.append(f"{waiting:,} with the window still open")
        fates.append(f"{tally.exposed - tally.crossed - waiting:,} analysed")
        by_when = f" by {_last_moment(tally.until)}" if spec.population.event_time or spec.population.as_of else ""
        return Note("exposed_units", exposed=tally.exposed, by_when=by_when, fates=", ".join(fates))

    def _as_of(self) -> str:
        return _last_moment(self.until or 0)


def _last_moment(until: int) -> str:
    """Return, in words, the last moment before `until`."""
    last = calendar_time(until - 1)
    return f"the end of {last:%Y-%m-%d}" if until % DAY == 0 else f"{last:%Y-%m-%d %H:%M:%S}"


@dataclass(frozen=True)
class Context:
    """The context holds the facts about a whole source, which no single cell could tell."""

    groups: pa.Table | None = None  # with `by`: each one's _group and, for Python, its labels, in the result's order
    account: Account = field(default_factory=Account)
    arm_units: dict[int, dict[str, int]] = field(default_factory=dict)  # each arm's distinct units, at each look
    ids: pa.Table | None = None  # the columns that may be ids: the rows of duckboot_ids
    id_sample: pa.Table | None = None  # all the rows of a sample of those ids: the rows of duckboot_id_rows

    @classmethod
    def from_struct(cls, value: pa.StructScalar) -> "Context":
        """Return the context that the SQL of `CellSource.context_fields` packed into one value."""
        ids = value.get("ids", {})
        account, arm_units = (value[name].as_py() if name in value else None for name in ("account", "arm_units"))
        return cls(
            groups=_as_table(value.get("groups")),
            account=Account.from_json(account),
            arm_units={int(look): units for look, units in json.loads(arm_units or "{}").items()},
            ids=_as_table(ids.get("ids")),
            id_sample=_as_table(ids.get("sample")),
        )

    @property
    def looks(self) -> dict[int, tuple[int, int]]:
        """Return, by the id of each group of a sequential test, its day and the id that it shares with other days."""
        if self.groups is None or "_look" not in self.groups.column_names:
            return {}
        days, series = (self.groups[name].to_pylist() for name in ("_look", "_series"))
        return dict(zip(self.order, zip(days, series, strict=True), strict=True))

    @property
    def order(self) -> list[int]:
        """Return the groups' ids in the result's order. Without `by`, the one group has the id 0."""
        return [0] if self.groups is None else self.groups["_group"].to_pylist()


def _as_table(rows: pa.ListScalar | None) -> pa.Table | None:
    """Return a list of structs as a table, or None for a list that is missing or NULL."""
    if rows is None or not rows.is_valid:
        return None
    table = pa.Table.from_arrays(rows.values.flatten(), schema=pa.schema(rows.values.type))
    return table.cast(pa.schema(map(without_views, table.schema)))


def without_views(field: pa.Field) -> pa.Field:
    """Return the field with plain strings and bytes in place of Arrow's view types, at any depth.

    A connection's settings can ask for views, and Arrow cannot take or filter their rows.
    """
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(without_views, kind)))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(without_views(kind.value_field)))
    return field.with_type({pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind))
