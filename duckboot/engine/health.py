"""The health checks: whether an experiment's logs can bear a decision. `compare` and `check` both show what they find.

Each check reads the account alone, as far as one look knew it. A test fails at p < 0.001, over the number of tests and
of looks that it is one of.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from duckboot.analysis.design.labels import find_control, find_label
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
from duckboot.request.times import DAY, WEEK, calendar_time
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_SOME_CROSSED, _MANY_CROSSED = 0.01, 0.1  # shares of an arm, past which crossovers are flagged, and are invalid
_FEWEST_CROSSED = 5  # fewer could pass those shares by chance on a test's first day
_STRAGGLERS = 0.01  # the share of the exposures that may trickle in after a test has stopped
_DAYS_COMPARED = 28  # before the launch, for the share of events without a unit
_UNEXPLAINED_SHARE = 0.05  # of events without a unit, which is flagged if no earlier events show it to be usual
_NEXT_TO_NONE = 0.001  # of the events, and of the units, that match each other
_CLEAR_Z = 2  # from which a difference a week before exposure is taken as real, once one on the day before is certain
_LEAST_P = 1e-300  # is shown in place of a p-value that has underflowed to zero


class LogFault(NamedTuple):
    """A fault is a note for a row, which may cost the row its verdict."""

    note: Note
    is_invalid: bool = False


def check_health(job: Job, groups: Mapping[int, Group], account: Account) -> None:
    """Give each row of a comparison the faults that its logs show, in place."""
    if job.spec.verb != "compare" or not account.entries:
        return
    for look, look_groups in by_look(groups).items():
        health = Health(job.spec, account, look, all(group.periods for group in look_groups.values()))
        for answer in (answer for group in look_groups.values() for answer in group.answers):
            answer.dilution = health.dilution(answer.row)
            for fault in health.faults(answer.row, job.plan.metrics[answer.metric].name):
                if fault.is_invalid:
                    answer.row.invalidate(fault.note)
                else:
                    answer.row.add(fault.note)


@dataclass(frozen=True)
class Health:
    """This is the health of the logs at one look, which is 0 unless the test is sequential."""

    spec: Spec
    account: Account
    look: int = 0
    arms_are_periods: bool = False

    def faults(self, row: Comparison, metric: str) -> Iterator[LogFault]:
        """Yield the faults of one row, which belongs to the named metric."""
        yield from self._stale_source(metric)
        yield from self._sample_ratio
        yield from self._crossover
        if self.spec.population.has_raw_logs and not self.spec.population.sketched and self._enrolled:
            yield from self._exposures_stopped(metric)
            yield from self._unmatched_events(row)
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
            given = {find_label(name, sizes) or name: weight for name, weight in split.items()}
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

    def dilution(self, row: Comparison) -> float:
        """Return the share of a row's effect that flagged crossovers may hide, as if they had swapped at once."""
        shares = self._crossed_shares
        if max(shares.values(), default=0) <= _SOME_CROSSED:
            return 0.0
        return min(shares.get(row.variant, 0) + shares.get(row.control, 0), 1)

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
    def stopped_at(self) -> int | None:
        """The first moment after the exposures, if they stopped a week or more before the last event; or else None."""
        exposures, events = self._ledger("exposures", "read"), self._ledger("events", "read")
        if self.spec.population.ended_at or not (exposures and events):
            return None
        so_far = np.cumsum([entry.number for entry in exposures])
        last_day = exposures[int(np.searchsorted(so_far, (1 - _STRAGGLERS) * so_far[-1]))]
        stop = int(last_day.total) + 1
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
    def _events_without_unit(self) -> tuple[Floats, Floats]:
        """The events before the launch and from it on, each as [day, (those without a unit, all of them)]."""
        launch = self._slots[0] // DAY * DAY
        days = self._ledger("events", "read")
        counts = np.array([(entry.number - entry.total, entry.number) for entry in days], float).reshape(-1, 2)
        moments = np.array([entry.moment for entry in days], int)
        return counts[(launch - _DAYS_COMPARED * DAY <= moments) & (moments < launch)], counts[moments >= launch]

    def _unmatched_events(self, row: Comparison) -> Iterator[LogFault]:
        """Yield a fault if events lose or gain their unit at the launch, or if next to none match an enrolled unit.

        The arm of an event without a unit is unknown. So the worst is supposed: that the whole change lies in one arm.
        The row is invalid if that would make half of its lift.
        """
        before, after = self._events_without_unit
        missing, events = after.sum(axis=0)
        if not events:
            return
        share, matched = missing / events, self._events_after_exposure
        if sum(matched.values()) < _NEXT_TO_NONE * min(events - missing, sum(self._enrolled.values())):
            yield LogFault(Note("few_events_match", matched=sum(matched.values()), events=int(events)))
        if not len(before):
            if share > _UNEXPLAINED_SHARE:
                yield LogFault(Note("events_without_unit", share=share))
        elif (p := log_checks.share_steps_p(before, after)) < self._unlikely:
            earlier = before[:, 0].sum() / before[:, 1].sum()
            false_lift = abs(share - earlier) * events / max(min(matched[row.variant], matched[row.control]), 1)
            note = Note("unmatched_events", before=earlier, after=share, p=max(p, _LEAST_P))
            yield LogFault(note, false_lift >= abs(row.lift or 0) / 2)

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


def withhold_guardrails(job: Job, groups: Mapping[int, Group], account: Account) -> None:
    """Take the verdict from each guardrail that needs a second reading, which one SQL statement cannot make.

    Events from after a test dilute its harm, so without that reading a guardrail could be cleared by them alone.
    """
    if request_at_stop(job.spec, groups, account) is None:
        return
    for answer in (answer for group in groups.values() for answer in group.answers if _is_read_past_stop(answer)):
        if option_for_metric(job.spec.decision.margins, answer.row.metric, job.plan.metrics[answer.metric].name):
            answer.row.invalidate(Note("not_read_at_stop"))


def _comparison(answer: Answer[Comparison]) -> tuple[str, str, str]:
    return answer.row.metric, answer.row.variant, answer.row.control


def _is_read_past_stop(answer: Answer[Comparison]) -> bool:
    return "exposures_stopped" in answer.row.flags
