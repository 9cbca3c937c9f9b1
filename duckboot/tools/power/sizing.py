"""This file sizes a test from a metric's noise. Any two of units, lift and power give the third, and so the days."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.inference.formulas import find_roots
from duckboot.inference.sequential import equivalent_tail
from duckboot.notes import Note
from duckboot.request import limits, times
from duckboot.results.rows import Row
from duckboot.support.records import record
from duckboot.tools.power.request import MOST_UNITS, Planning

_UNBOUNDED = 1e9  # stands for a lift that has no limit, since the search for a root needs an end
# The normal approximation is in doubt in an arm with fewer units than this, or than this many times the noise. For a
# rare event, the second means that the arm expects fewer than ten events.
_FEWEST_IN_ARM = 20
_FEWEST_PER_NOISE = 10
_LOW_POWER = 0.5  # below this, a test more often misses a real lift than finds it


@dataclass(slots=True, kw_only=True)
class PowerRow(Row):
    """A row of `power`. `units` is the total; `variant_units` is that of the smallest variant."""

    baseline: float | None = None
    lift: float | None = None
    difference: float | None = None
    units: int | None = None
    control_units: int | None = None
    variant_units: int | None = None
    power: float | None = None
    days: int | None = None
    level: float
    past_units: int = 0
    false_positive_rate: float | None = None
    false_positive_low: float | None = None
    false_positive_high: float | None = None
    splits: int = 0
    split_units: int | None = None
    # The power that any number of units would have for this lift. It is no column.
    curve: Callable[[float], float] | None = field(default=None, compare=False, repr=False)


@record
class PowerModel:
    """The normal approximation to a test of the lift between two arms. Units are counted over all arms."""

    noise: float  # with m units in an arm, the metric's variance over its squared value is noise / m
    shares: tuple[float, float]  # the control's and the variant's share of the units
    tail: float  # the test's one-sided error rate
    variance_scales: bool = False  # whether a lift raises the variance in step, as when more units have an event
    rate: float | None = None  # the mean of a 0/1 outcome, whose variance is binomial
    is_guardrail: bool = False  # whether the lift is a harm to rule out, when nothing has really changed

    def units(self, lift: float, power: float) -> float:
        """Return the units at which a true `lift` is detected with the chance `power`."""
        return float((ndtri(power) - ndtri(self.tail)) ** 2 * self._variance(lift) / lift**2 + self._lost_units)

    def power(self, lift: float, units: float) -> float:
        """Return the chance of a verdict in the right direction, if the true lift is `lift`."""
        standard_errors = abs(lift) * math.sqrt(max(units - self._lost_units, 0) / self._variance(lift))
        return float(ndtr(standard_errors + ndtri(self.tail)))

    def lift(self, units: float, power: float, sign: int) -> float | None:
        """Return the smallest rise (`sign` 1) or fall (-1) that can be detected, or None if no possible one can."""
        largest = self.largest_lift(sign)
        if self.power(sign * largest, units) < power:
            return None
        falling = np.vectorize(lambda size: -self.power(sign * size, units))
        return sign * find_roots(falling, np.array([-power]), 0, largest).item()

    def largest_lift(self, sign: float) -> float:
        """Return the size of the largest possible rise or fall: a rate stops at 1, and an unsigned metric at 0.

        A guardrail's harm stops at 1, which is 100%. `_UNBOUNDED` stands for no limit.
        """
        if self.is_guardrail:
            return 1
        if sign < 0:
            return 1 if self.variance_scales else _UNBOUNDED
        return 1 / self.rate - 1 if self.rate else _UNBOUNDED

    def _variance(self, lift: float) -> float:
        """Return the variance of the estimated lift, times the units. It is the sum of the two arms' variances.

        A guardrail is tested on the variant less (1 + lift) times the control, hence the square. Otherwise the lift
        is real, and may change the variant's variance.
        """
        control, variant = self.shares
        if self.is_guardrail:
            return self.noise * ((1 + lift) ** 2 / control + 1 / variant)
        growth = 1 + lift if self.variance_scales else 1
        if self.rate:
            growth *= (1 - self.rate * (1 + lift)) / (1 - self.rate)
        return self.noise * (1 / control + max(growth, 0) / variant)

    @property
    def _lost_units(self) -> float:
        """The units that estimating the variance costs, by Guenther's (1981) correction from z to t."""
        return float(ndtri(self.tail)) ** 2 / 2


@record
class Enrolment:
    """An enrolment curve says how many units a test has after any number of days.

    It follows `daily`, the new units on each day of a past log, and then goes on at an even `pace`.
    """

    pace: float
    daily: tuple[float, ...] = ()

    @classmethod
    def of_log(cls, daily: Sequence[float]) -> "Enrolment":
        """Return the curve of a log of two days or more, which goes on at the pace of its last week or its last half.

        The log's last day may be cut short, so the pace is taken without it if that is higher.
        """
        span = min(7, len(daily) // 2)
        paces = [fmean(daily[-span:])]
        if len(daily) > 2 * span:
            paces.append(fmean(daily[-span - 1 : -1]))
        return cls(max(paces), tuple(daily))

    def units_after(self, days: float) -> float:
        logged = np.interp(days, np.arange(len(self.daily) + 1), np.cumsum([0, *self.daily]))
        return float(logged) + self.pace * max(days - len(self.daily), 0)

    def days_for(self, units: float) -> float:
        """Return the days, with their fraction, after which the test has so many units."""
        wanted = units
        for day, new_units in enumerate(self.daily):
            if wanted <= new_units:
                return day + wanted / new_units
            wanted -= new_units
        return len(self.daily) + wanted / self.pace


@record
class PlanTarget:
    """What an experiment must achieve for one metric."""

    planning: Planning
    wait: float  # the days from a unit's exposure until its window closes
    harm: float | None  # for a guardrail, the lift to rule out
    enrolment: Enrolment | None  # without one, the plan has no days

    def fill_in(self, plan: PowerRow, model: PowerModel) -> None:
        """Write into `plan` the units, lift, power and days that meet the target, or a note on why none can.

        `model` describes one final test for a lift. It is adapted here to a guardrail, and to daily looks.
        """
        planning, enrolment = self.planning, self.enrolment
        if self.harm:
            model = replace(model, tail=planning.uncorrected_tail, is_guardrail=True)
            plan.add(Note("plan_for_guardrail", harm=self.harm))
        looks = times.duration(planning.sequential, "sequential") // times.DAY if planning.sequential else 0
        units = planning.units
        if units is None and planning.lift is None and not self.harm and looks and enrolment:
            # The test's length is all that is given, so it sets the units.
            units = math.floor(enrolment.units_after(looks - self.wait))
            if units < 2:
                plan.add(Note("plan_too_short"))
                return
        self._solve(plan, self._allow_for_looks(model, looks), units)
        if not (plan.units and enrolment):
            return
        if looks:
            # The looks' cost depends a little on their number, which is only now known.
            self._solve(plan, self._allow_for_looks(model, min(self._days(plan), limits.LOOKS)), units)
        plan.days = self._days(plan)
        if looks and plan.days > limits.LOOKS:
            plan.add(Note("plan_too_long", days=limits.LOOKS))
        elif looks and plan.days != looks:
            plan.add(Note("plan_length", days=plan.days))
        if enrolment.daily and plan.units > sum(enrolment.daily):
            plan.add(Note("plan_past_log", days=len(enrolment.daily), pace=enrolment.pace))
        if planning.exposed_at and not self.wait:
            plan.add(Note("plan_without_window"))

    def _days(self, plan: PowerRow) -> int:
        """Return the days that it takes to enrol the plan's units, and for the last ones' window to close."""
        assert plan.units and self.enrolment
        return math.ceil(round(self.enrolment.days_for(plan.units) + self.wait, 9))

    def _allow_for_looks(self, model: PowerModel, days: int) -> PowerModel:
        """Return the model of a single, stricter test that has the power of a look on each of `days` days."""
        if not days:
            return model
        first_look = min(math.floor(self.wait) + 1, days)
        units = None
        if self.enrolment and self.enrolment.daily:
            units = np.array(
                [max(self.enrolment.units_after(day - self.wait), 1) for day in range(first_look, days + 1)]
            )
        return replace(model, tail=equivalent_tail(first_look, days, model.tail, self.planning.wanted_power, units))

    def _solve(self, plan: PowerRow, model: PowerModel, given_units: int | None) -> None:
        """Work out whichever of lift, units and power is not given, and write all three into `plan`.

        With neither a lift nor units, the experiment is taken to be as large as the past data.
        """
        given_lift = self.harm or self.planning.lift
        units, lift, power = given_units, given_lift, self.planning.wanted_power
        if lift is None:
            units = units or plan.past_units
            lift = model.lift(units, power, -1 if self.planning.alternative == "less" else 1)
            if lift is None:
                plan.add(Note("too_few_to_detect", units=units))
        elif abs(lift) > model.largest_lift(lift):
            plan.add(Note("lift_too_large"))
            return
        elif units is None:
            units = math.ceil(max(model.units(lift, power), 2 / min(model.shares)))  # each arm needs two units
            if units > MOST_UNITS:
                plan.add(Note("lift_too_small"))
                return
        else:
            power, wanted = model.power(lift, units), power
            if power < min(_LOW_POWER, wanted):
                plan.add(Note("low_power", power=power, wanted=wanted, units=math.ceil(model.units(lift, wanted))))
        plan.lift, plan.power, plan.units = lift, power, units
        plan.curve = partial(model.power, lift) if lift else None
        plan.difference = lift and lift * abs(plan.baseline or 0)
        arms = [share * units for share in model.shares]
        plan.control_units, plan.variant_units = (round(arm) if given_units else math.ceil(arm) for arm in arms)
        if given_lift and not given_units:  # rounding each of two arms up may add a unit
            plan.units = max(units, plan.control_units + plan.variant_units)
        if min(arms) < max(_FEWEST_IN_ARM, _FEWEST_PER_NOISE * model.noise):
            plan.add(Note("small_planned_arm"))
