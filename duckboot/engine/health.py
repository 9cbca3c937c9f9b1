"""The health checks: whether an experiment's logs can bear a decision. `compare` and `check` both show what they find.

Each check reads the account alone, as far as one look knew it. A test fails at p < 0.001, over the number of tests and
of looks that it is one of.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from duckboot.analysis.design.labels import find_control, shares_by_label
from duckboot.analysis.job import Answer, Group, Job, by_look
from duckboot.cells.logs.exposures import PERIOD
from duckboot.engine.account import Account, Entry, last_moment, picks_arms
from duckboot.inference import log_checks
from duckboot.inference.diagnostics import UNLIKELY, sample_ratio_p, two_sided_p
from duckboot.metrics.plan import option_for_metric
from duckboot.metrics.windows import groups_by_time, window_of
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, quote_names
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, WEEK, TimeWindow, calendar_time
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_SOME_CROSSED, _MANY_CROSSED = 0.01, 0.1  # shares of an arm, past which crossovers are flagged, and are invalid
_FEWEST_CROSSED = 5  # fewer could pass those shares by chance on a test's first day
_STRAGGLERS = 0.01  # the share of the exposures that may trickle in after a test has stopped
_DAYS_COMPARED = 28  # before the launch, for the share of events without a unit
_UNEXPLAINED_SHARE = 0.05  # of events without a unit, which is flagged if no earlier events show it to be usual
_DAYS_FOR_A_TREND = 5  # in fewer, no trend in that share could be clear
_LIKELY_TREND = 0.05  # a p-value; the test's own days say so little that a weaker trend must cast doubt on a verdict
_TREND_ERRORS = 2.5  # standard errors, by which the true trend may exceed the one seen at a daily look
_OPENING_UNITS = 20  # the days before so many units had come, or 1% of them, do not count towards `min_days`
_LONGEST_LULL = 3 * DAY  # by which the exposures may outlast the events, as over a weekend
_MISSED_EVENTS = 20  # so many are not absent by chance
_NEXT_TO_NONE = 0.001  # of the events, and of the units, that match each other
_MOST = 0.75  # of the events since the launch follow an exposure, if a table logs only exposed units and a few bots
_CLEAR_Z = 2  # from which a difference a week before exposure is taken as real, once one on the day before is certain
_LEAST_P = 1e-300  # is shown in place of a p-value that has underflowed to zero


class LogFault(NamedTuple):
    """A fault is a note for a row, which may cost the row its verdict."""

    note: Note
    is_invalid: bool = False
    could_explain: bool = False  # whether it could have made the row's lift, so that no clear verdict may stand
    waits: bool = False  # whether a clear verdict must wait for a later look, which may rule that out


class _UnknownUnits(NamedTuple):
    """This describes the test's events whose unit is not known, and how their share has changed with the test."""

    events: int  # all those since the launch
    share: float  # of them, whose unit is not known
    change: float  # the part of that share which came with the test, and is negative if the share fell
    largest_change: float  # the size of the largest change that the days so far do not rule out
    p: float  # the p-value that there is no such change
    has_history: bool  # whether there are events from before the launch
    is_testable: bool  # whether those, or the first days of a gradual enrolment, could show a change


def check_health(job: Job, groups: Mapping[int, Group], account: Account) -> None:
    """Give each row of a comparison the faults that its logs show, in place."""
    if job.spec.verb != "compare" or not account.entries:
        return
    for look, look_groups in by_look(groups).items():
        health = Health(job.spec, account, look, all(group.periods for group in look_groups.values()))
        for answer in (answer for group in look_groups.values() for answer in group.answers):
            metric = job.plan.metrics[answer.metric].name
            answer.dilution = health.dilution(answer.row, metric)
            if look:
                answer.days_of_data, answer.is_complete = health.days_of_data(metric), health.is_complete(metric)
            if health.has_mixed_arms:
                answer.row.remove_flag("sample_ratio")
            for fault in health.faults(answer.row, metric):
                answer.is_in_doubt |= fault.could_explain
                answer.waits_for_ids |= fault.waits
                if fault.is_invalid:
                    answer.row.invalidate(fault.note)
                else:
                    answer.row.add(fault.note)


@record
class Health:
    """This is the health of the logs at one look, which is 0 unless the test is sequential."""

    spec: Spec
    account: Account
    look: int = 0
    arms_are_periods: bool = False

    def faults(self, row: Comparison, metric: str) -> Iterator[LogFault]:
        """Yield the faults of one row, which belongs to the named metric."""
        yield from self._stale_source(metric)
        if not self.has_mixed_arms:
            yield from self._sample_ratio
        yield from self._crossover
        if self.spec.population.has_raw_logs and not self.spec.population.sketched and self._enrolled:
            yield from self._missing_days(row, metric)
            yield from self._exposures_outlast_events
            yield from self._exposures_stopped(metric)
            yield from self._unmatched_events(row, metric)
            yield from self._early_difference(row)

    @property
    def _unlikely(self) -> float:
        return UNLIKELY / (self.spec.population.planned_days or 1)

    def _ledger(self, name: str, *reasons: str) -> list[Entry]:
        return self.account.ledger(name, *reasons, look=self.look)

    @cached_property
    def _enrolled(self) -> dict[str, int]:
        """Each arm's number of units, in the order of the labels."""
        return dict(sorted(self.account.by_arm("enrolled", look=self.look).items()))

    @cached_property
    def _slots(self) -> list[int]:
        """The start of each day on which units were enrolled, and of each phase of a ramp that began within one."""
        return _moments(self._ledger("enrolled"))

    def _table(self, entries: Sequence[Entry], moments: Sequence[int], field: str = "number") -> Floats:
        """Return one field of some entries as [moment, arm]."""
        rows, arms = ({key: position for position, key in enumerate(keys)} for keys in (moments, self._enrolled))
        table = np.zeros((len(rows), len(arms)))
        for entry in entries:
            table[rows[entry.moment], arms[entry.arm]] += getattr(entry, field)
        return table

    def _by_day(self, entries: Sequence[Entry], days: range) -> Integers:
        """Return how many things some entries count on each of these days, which are numbered from 1970."""
        counts = np.zeros(len(days), np.int64)
        for entry in entries:
            if entry.moment is not None and entry.moment // DAY in days:
                counts[entry.moment // DAY - days.start] += entry.number
        return counts

    def _could_explain(self, false_lift: float, row: Comparison, metric: str) -> bool:
        """Return True if a fault that moves a lift by so much could make half of a row's, or use half of its margin."""
        margin = option_for_metric(self.spec.decision.margins, row.metric, metric)
        return false_lift >= max(abs(row.lift or 0), margin or 0) / 2

    # How much of the test a metric has seen

    def _read_until(self, window: TimeWindow) -> int:
        """Return the first moment whose events this look does not count. An open window stops at `ended_at`."""
        until, end = self.account.until_at(self.look), self.spec.population.end
        return until if end is None else min(until, end + window.end)

    @cached_property
    def _first_day(self) -> int:
        """The day, numbered from 1970, on which the data began: the first with more than a few early units."""
        entries = self._ledger("enrolled")
        if not self.spec.population.exposed_at:
            start = self.account.start or 0
            entries = [entry for entry in self._ledger("events", "read") if (entry.moment or 0) >= start]
        if not entries:
            return self.account.end_of(self.look) // DAY
        so_far = np.cumsum([entry.number for entry in entries])
        return (entries[int(np.searchsorted(so_far, min(_OPENING_UNITS, _STRAGGLERS * so_far[-1])))].moment or 0) // DAY

    def days_of_data(self, metric: str) -> int:
        """Return the number of days, whole or not, on which a metric's events have counted."""
        return (self._read_until(window_of(self.spec, metric)) - 1) // DAY - self._first_day + 1

    def is_complete(self, metric: str) -> bool:
        """Return True if the test has ended, and no later look can have more of a metric's events."""
        end = self.spec.population.end
        return end is not None and end + window_of(self.spec, metric).end <= self.account.until_at(self.look)

    def dilution(self, row: Comparison, metric: str) -> float:
        """Return the share of a row's effect that may be hidden by time in which the arms did not differ.

        That is the part of its windows past `ended_at`, and the time of flagged crossovers, as if they swapped at once.
        """
        shares, crossed = self._crossed_shares, 0.0
        if max(shares.values(), default=0) > _SOME_CROSSED:
            crossed = min(shares.get(row.variant, 0) + shares.get(row.control, 0), 1)
        past_end = self.account.share_past_end(self.spec, window_of(self.spec, metric), self.look)
        return crossed + (1 - crossed) * past_end

    # sample_ratio. The readout tests the arms' sizes as a whole, and these checks follow them through time.

    @cached_property
    def _sample_ratio(self) -> list[LogFault]:
        """The faults in the arms' shares: a phase that misses its plan, or a change that no stratum allows for."""
        spec, split = self.spec, self.spec.decision.split
        if len(self._enrolled) < 2 or self.arms_are_periods:
            return []
        if spec.population.ramp:
            return list(self._phases_off_plan())
        if split == "any" and spec.sampling.strata:
            return list(self._jump_within_a_day()) if PERIOD in spec.sampling.strata else []
        p, slot = log_checks.shares_change(self._table(self._ledger("enrolled"), self._slots))
        if p >= self._unlikely:
            return []
        code = "shares_change_unstratified" if split == "any" else "shares_change"
        return [
            LogFault(Note(code, day=calendar_time(self._slots[slot]).date(), p=max(p, _LEAST_P)), split is not None)
        ]

    def _phases_off_plan(self) -> Iterator[LogFault]:
        """Yield a fault for each phase of the ramp in which the arms' sizes do not match the plan."""
        phases = self.spec.population.phases
        units = self._table(self._ledger("enrolled"), self._slots)
        phase_of_slot = np.searchsorted(list(phases), self._slots, "right") - 1
        for position, (start, share) in enumerate(phases.items()):
            sizes = dict(zip(self._enrolled, map(int, units[phase_of_slot == position].sum(axis=0)), strict=True))
            p = self._phase_p(sizes, share)
            if p < self._unlikely / len(phases):
                listed = ", ".join(f"{name!r} {size:,}" for name, size in sizes.items())
                scope, plan = (
                    f" from {calendar_time(start)}",
                    f"the {share:.1%} that the ramp plans outside the control",
                )
                cure = "Check the dates in [[ramp]], or find out why units are missing."
                yield LogFault(
                    Note("sample_ratio", scope=scope, sizes=listed, plan=plan, p=max(p, _LEAST_P), reason=cure), True
                )

    def _phase_p(self, sizes: dict[str, int], share: float) -> float:
        """Return the p-value that the variants had this `share` of a phase's units, divided as `split` says."""
        split = self.spec.decision.split
        control = find_control(self.spec.decision, sizes)
        if control is None:
            return 1.0
        weights = {name: 1.0 for name in sizes if name != control}
        if isinstance(split, dict):
            given = shares_by_label(split, sizes)
            if missing := [name for name in weights if name not in given]:
                raise DuckbootError(f"[[split]] has no share for {quote_names(missing)}. Give one for every variant.")
            weights = {name: weight for name, weight in given.items() if name != control}
        elif split == "any":  # only the variants' sum is planned
            first = next(iter(weights))
            sizes, weights = {control: sizes[control], first: sum(sizes[name] for name in weights)}, {first: 1.0}
        shares = {name: share * weight / sum(weights.values()) for name, weight in weights.items()}
        shares[control] = 1 - share
        return sample_ratio_p(sizes, shares) if log_checks.expects_enough(sum(sizes.values()), shares.values()) else 1.0

    def _jump_within_a_day(self) -> Iterator[LogFault]:
        """Yield a fault if the shares jump within some day, so that its arms come from different hours."""
        jumps = []
        for _, of_day in groupby(self._ledger("enrolled_by_hour"), lambda entry: (entry.moment or 0) // DAY):
            entries = list(of_day)
            hours = _moments(entries)
            p, hour = log_checks.share_jumps(self._table(entries, hours))
            jumps.append((p, hours[hour]))
        p, moment = min(jumps)
        if p < self._unlikely / len(jumps):
            yield LogFault(Note("share_jumps", moment=calendar_time(moment), p=max(p, _LEAST_P)), True)

    # crossover

    @cached_property
    def has_mixed_arms(self) -> bool:
        """True if so many units are in several arms that the arms' sizes are only a symptom, and go unreported."""
        return max(self._crossed_shares.values(), default=0) > _MANY_CROSSED

    @cached_property
    def _crossed_shares(self) -> dict[str, float]:
        """Each arm's share of units that were later seen in another, where those are more than a few."""
        crossed = self.account.by_arm("crossed", look=self.look)
        return {
            name: crossed[name] / units for name, units in self._enrolled.items() if crossed[name] >= _FEWEST_CROSSED
        }

    @cached_property
    def _crossover(self) -> list[LogFault]:
        """The faults of units that left their first arm, and of those that came from an arm that `where` leaves out."""
        faults = []
        share, arm = max(((share, name) for name, share in self._crossed_shares.items()), default=(0.0, ""))
        if share > _SOME_CROSSED:
            is_invalid = share > _MANY_CROSSED
            faults.append(
                LogFault(Note("many_crossovers" if is_invalid else "crossover", share=share, arm=arm), is_invalid)
            )
        passed_over = self.account.count("left_out", "passed_over")
        if passed_over >= _FEWEST_CROSSED and picks_arms(self.spec):
            share = passed_over / (passed_over + self.account.count("enrolled"))
            if share > _SOME_CROSSED:
                faults.append(LogFault(Note("first_arm_filtered", share=share), share > _MANY_CROSSED))
        return faults

    # stale_source and exposures_stopped

    def _stale_source(self, metric: str) -> Iterator[LogFault]:
        """Yield a fault if the events ended before this look did, and before the last moment that the metric reads."""
        population, needed = self.spec.population, self.account.end_of(self.look)
        if population.end is not None and not window_of(self.spec, metric).end:
            needed = min(needed, population.end)
        until = self.account.until_at(self.look)
        if needed - until > DAY:
            yield LogFault(Note("stale_source", column=population.event_time, end=last_moment(until)))

    @cached_property
    def _short_days(self) -> Integers:
        """The whole days of the test, numbered from 1970, that have far fewer events than they should."""
        days = range(self._first_day - 7 * log_checks.WEEKS_COMPARED, self.account.until_at(self.look) // DAY)
        events, exposures = (self._by_day(self._ledger(name, "read"), days) for name in ("events", "exposures"))
        weekday, launch = calendar_time(days.start * DAY).weekday(), self._first_day - days.start
        short = log_checks.short_days(events, exposures, weekday, launch, self._opening_events())
        return days.start + np.array(short, np.int64)

    def _opening_events(self) -> int | None:
        """Return the usual daily events of the first day's units, if the table has only exposed units since the launch.

        Such a table falls at the launch, with nothing missing, and grows as units enrol. Any other table gets None.
        """
        unknown, matched = self._unknown_units, sum(self._events_after_exposure.values())
        if unknown is None or matched < _MOST * unknown.events * (1 - unknown.share):
            return None
        first_day = range(self._first_day, self._first_day + 1)
        earlier = (self._ledger("matched", reason) for reason in ("day_before", "week_before"))
        return max(int(self._by_day(entries, first_day)[0]) for entries in earlier)

    def _missing_days(self, row: Comparison, metric: str) -> Iterator[LogFault]:
        """Yield a fault if a metric reads days whose events are missing, as after an outage or a stall.

        Both arms lose those days. That makes a false lift if one arm acts sooner after exposure than the other. At
        worst, one arm acts only at the age at which most units met the gap, and the other never does.
        """
        if not len(self._short_days):
            return
        window = window_of(self.spec, metric)
        read_until = self._read_until(window)
        days = range(self._first_day, (read_until - window.closes - 1) // DAY + 1)
        units = self._by_day(self._ledger("enrolled"), days)
        gap = self._short_days[self._short_days * DAY < read_until]
        ages = gap[:, None] - np.array(days, np.int64)  # [day of the gap, day of exposure]
        is_read = (ages >= window.start // DAY) & (ages * DAY < (window.end + DAY if window.end else read_until))
        is_read &= units > 0
        if not is_read.any():
            return
        lost = np.bincount(ages[is_read], np.broadcast_to(units, ages.shape)[is_read]).max() / units.sum()
        gap = gap[is_read.any(axis=1)]
        first, last = (calendar_time(int(day) * DAY).date() for day in (gap[0], gap[-1]))
        note = Note("days_missing", column=self.spec.population.event_time, days=len(gap), first=first, last=last)
        yield LogFault(note, could_explain=lost == 1 or self._could_explain(lost / (1 - lost), row, metric))

    @cached_property
    def _exposures_outlast_events(self) -> list[LogFault]:
        """The fault of events that end well before the exposures, where no `as_of` says when they should end."""
        population, until, later = (
            self.spec.population,
            self.account.until or 0,
            self.account.ledger("exposures", "later"),
        )
        if population.as_of or population.ended_at or not later or self.account.end_of(self.look) + DAY <= until:
            return []
        last_week = self._by_day(self._ledger("events", "read"), range(until // DAY - 7, until // DAY)).sum()
        lull = int(_last_busy_day(later).total) - until
        if lull <= _LONGEST_LULL or last_week * min(lull / WEEK, 1) < _MISSED_EVENTS:
            return []
        return [LogFault(Note("exposures_outlast_events", end=last_moment(until), days=lull // DAY))]

    @cached_property
    def stopped_at(self) -> int | None:
        """The first moment after the exposures, if they stopped a week or more before the last event; or else None."""
        exposures, events = self._ledger("exposures", "read"), self._ledger("events", "read")
        if self.spec.population.ended_at or not (exposures and events):
            return None
        stop = int(_last_busy_day(exposures).total) + 1
        events_end = min((events[-1].moment or 0) + DAY, self.account.until_at(self.look))
        return stop if events_end - stop >= WEEK else None

    def _exposures_stopped(self, metric: str) -> Iterator[LogFault]:
        """Yield a fault if a metric goes on counting events long after the exposures stopped."""
        spec = self.spec
        is_bounded = window_of(spec, metric).closes or any(groups_by_time(spec, by) for by in spec.population.by)
        if self.stopped_at is not None and not is_bounded:
            yield LogFault(Note("exposures_stopped", day=calendar_time(self.stopped_at - 1).date()))

    # unmatched_events

    @cached_property
    def _unknown_units(self) -> _UnknownUnits | None:
        """The events that have a NULL or a placeholder for their unit, or None if the test has had no events.

        Their share is followed across the launch. With no earlier events it is followed against the share of the units
        that had been exposed, since a variant can only change the ids of those.
        """
        days = range(self._first_day - _DAYS_COMPARED, (self.account.until_at(self.look) - 1) // DAY + 1)
        entries = self._ledger("events", "read")
        events = self._by_day(entries, days)
        nulls = [entry._replace(number=entry.number - round(entry.total)) for entry in entries]
        unknown = self._by_day([*nulls, *self._ledger("placeholders")], days)
        in_test = np.array(days) >= self._first_day
        if not events[in_test].any():
            return None
        # A few earlier events, as from a wrong clock, are too few to tell by.
        has_history = events[~in_test].sum() > _UNEXPLAINED_SHARE * events[in_test].sum()
        if has_history:
            doses, is_used = in_test.astype(float), events > 0
        else:
            doses = np.cumsum(self._by_day(self._ledger("enrolled"), days)) / sum(self._enrolled.values())
            is_used = in_test & (events > 0)
        parts, wholes = unknown[is_used].astype(float), events[is_used].astype(float)
        slope, error, p = log_checks.share_trend(parts, wholes, doses[is_used])
        shows_trend = np.ptp(doses[is_used]) >= 1 / 2 and is_used.sum() >= _DAYS_FOR_A_TREND
        total = int(events[in_test].sum())
        share, mean_dose = unknown[in_test].sum() / total, float(events @ doses) / total
        largest = min(share, (abs(slope) + _TREND_ERRORS * error) * mean_dose)
        return _UnknownUnits(total, share, slope * mean_dose, largest, p, has_history, has_history or shows_trend)

    def _unmatched_events(self, row: Comparison, metric: str) -> Iterator[LogFault]:
        """Yield a fault if events lose or gain their unit with the test, or if next to none match an enrolled unit.

        The arm of an event without a unit is unknown. So the worst is supposed: that the whole change lies in one arm.
        Where the logs could not show a change, it may be as large as the share itself. With no earlier events, a
        daily look waits until no likely change could explain the lift, and the last look goes by the trend.
        """
        unknown, matched = self._unknown_units, self._events_after_exposure
        if unknown is None:
            return
        if sum(matched.values()) < _NEXT_TO_NONE * min(
            unknown.events * (1 - unknown.share), sum(self._enrolled.values())
        ):
            yield LogFault(Note("few_events_match", matched=sum(matched.values()), events=unknown.events))
        lift_per_share = unknown.events / max(min(matched[row.variant], matched[row.control]), 1)
        # A trend within the test understates a change, since exposed units have more than their share of early events.
        change = unknown.largest_change if unknown.p < UNLIKELY and not unknown.has_history else abs(unknown.change)
        could_be_change = self._could_explain(change * lift_per_share, row, metric)
        if unknown.p < self._unlikely:
            before = min(max(unknown.share - unknown.change, 0), 1)
            note = Note("unmatched_events", before=before, after=unknown.share, p=max(unknown.p, _LEAST_P))
            yield LogFault(note, could_be_change)
        elif unknown.share > _UNEXPLAINED_SHARE and not unknown.has_history:
            note = Note("events_without_unit", share=unknown.share)
            if not unknown.is_testable:
                could_explain = self._could_explain(unknown.share * lift_per_share, row, metric)
                yield LogFault(note, could_explain=could_explain)
            elif self.look < self.spec.population.planned_days and not self.is_complete(metric):
                yield LogFault(note, waits=self._could_explain(unknown.largest_change * lift_per_share, row, metric))
            else:
                # A variant that fills ids in gains events. A guardrail can be wrongly cleared whatever its lift.
                is_guardrail = option_for_metric(self.spec.decision.margins, row.metric, metric)
                fits_lift = bool(is_guardrail) or unknown.change * (row.lift or 0) <= 0
                yield LogFault(note, could_explain=unknown.p < _LIKELY_TREND and could_be_change and fits_lift)

    @cached_property
    def _events_after_exposure(self) -> Mapping[str, int]:
        return self.account.by_arm("matched", "counted", "filtered", "outside_windows", look=self.look)

    # early_difference

    @cached_property
    def _early_activity(self) -> dict[str, Floats]:
        """The arguments of `stratified_difference`, as [argument, slot, arm], for a day and a week before exposure."""
        units = self._table(self._ledger("enrolled"), self._slots)
        activity = {}
        for reason in ("day_before", "week_before"):
            entries = self._ledger("early", reason)
            activity[reason] = np.array(
                [units, *(self._table(entries, self._slots, name) for name in ("number", "total", "squares"))]
            )
        return activity

    def _early_difference(self, row: Comparison) -> Iterator[LogFault]:
        """Yield a fault if a row's arms differ in their events of the day before exposure.

        If they differed at least half as much a week before, the cause is no clock but an earlier test's effect. Arms
        that may differ by nature keep their verdict in that case, and periods always do.
        """
        arms = list(self._enrolled)
        if row.variant not in arms or row.control not in arms:
            return
        pair = [arms.index(row.variant), arms.index(row.control)]
        excess, z = log_checks.stratified_difference(*self._early_activity["day_before"][..., pair])
        p = float(two_sided_p(z, np.inf))
        if p >= self._unlikely / (len(arms) - 1):
            return
        earlier_excess, earlier_z = log_checks.stratified_difference(*self._early_activity["week_before"][..., pair])
        carries_over = earlier_excess / excess >= 1 / 2 and abs(earlier_z) > _CLEAR_Z
        may_differ_by_nature = self.spec.decision.split == "any" and not self.spec.population.ramp
        is_explained = carries_over and (may_differ_by_nature or self.spec.population.pre_period)
        note = Note(
            "carry_over" if carries_over else "early_difference", more="more" if z > 0 else "fewer", p=max(p, _LEAST_P)
        )
        yield LogFault(note, not (self.arms_are_periods or is_explained))


def _last_busy_day(exposures: Sequence[Entry]) -> Entry:
    """Return the entry for the last day of some exposures, passing over the few that may trickle in after it."""
    so_far = np.cumsum([entry.number for entry in exposures])
    return exposures[int(np.searchsorted(so_far, (1 - _STRAGGLERS) * so_far[-1]))]


def _moments(entries: Sequence[Entry]) -> list[int]:
    """Return the distinct moments of some entries, in order."""
    return sorted({entry.moment for entry in entries if entry.moment is not None})


# The second reading of a test whose exposures stopped


def request_at_stop(spec: Spec, groups: Mapping[int, Group], account: Account) -> Spec | None:
    """Return the request that reads a test as at its last exposure, or None if no row is flagged `exposures_stopped`.

    There is none either if the exposures all came within a day, as a mailing's do, since no events would be read.
    """
    flagged = [group.look for group in groups.values() if any(map(_is_read_past_stop, group.answers))]
    if not flagged:
        return None
    stop, [first, *_] = Health(spec, account, max(flagged)).stopped_at, _moments(account.ledger("enrolled"))
    if stop is None or stop - first <= DAY:
        return None
    return spec.changed(ended_at=str(calendar_time(stop)), sequential=None, history=False)


def set_beside(groups: Mapping[int, Group], at_stop: Mapping[int, Group]) -> None:
    """Give each row flagged `exposures_stopped` its own row from the reading `at_stop`, for its verdict to heed."""
    for number, group in groups.items():
        # Every look has its own id, and shares its `series` with the group of any request that has the same `by`.
        earlier = at_stop.get(group.series if group.look else number) or at_stop.get(0, Group([]))
        rows = {_comparison(answer): answer.row for answer in earlier.answers}
        for answer in filter(_is_read_past_stop, group.answers):
            answer.at_stop = rows.get(_comparison(answer))


def _comparison(answer: Answer[Comparison]) -> tuple[str, str, str]:
    return answer.row.metric, answer.row.variant, answer.row.control


def _is_read_past_stop(answer: Answer[Comparison]) -> bool:
    return "exposures_stopped" in answer.row.flags
