"""What a plan must achieve for one metric, and the units, lift, power and days that follow."""

import math
from dataclasses import dataclass, replace
from functools import partial

from duckboot.inference.sequential import equivalent_tail
from duckboot.notes import Note
from duckboot.request import limits, times
from duckboot.tools.power.request import MOST_UNITS, Planning
from duckboot.tools.power.rows import PowerRow
from duckboot.tools.power.sizing import Sizing


@dataclass(frozen=True)
class Target:
    asked: Planning
    wait: float  # the days from a unit's exposure until its window closes
    harm: float | None  # for a guardrail, the lift to rule out

    def meet(self, plan: PowerRow, sizing: Sizing) -> None:
        """Fills in the plan. `sizing` is that of one final test for a lift."""
        asked = self.asked
        if self.harm:
            sizing = replace(sizing, tail=asked.own_tail, guards=True)
            plan.add(Note("plan_for_guardrail", harm=self.harm))
        length = times.duration(asked.sequential, "sequential") // times.DAY if asked.sequential else 0
        units = asked.units
        if units is None and asked.lift is None and not self.harm and length and asked.units_per_day:
            units = math.floor(asked.units_per_day * (length - self.wait))
            if units < 2:
                plan.add(Note("plan_too_short"))
                return
        self._size(plan, self._with_looks(sizing, length), units)
        if not (plan.units and asked.units_per_day):
            return
        if length:
            # The looks' cost depends a little on their number, which is only now known.
            self._size(plan, self._with_looks(sizing, min(self._days(plan), limits.LOOKS)), units)
        plan.days = self._days(plan)
        if length and plan.days > limits.LOOKS:
            plan.add(Note("plan_too_long", days=limits.LOOKS))
        elif length and plan.days != length:
            plan.add(Note("plan_length", days=plan.days))
        if asked.exposed_at and not self.wait:
            plan.add(Note("plan_without_window"))

    def _days(self, plan: PowerRow) -> int:
        """The last units still need their window."""
        assert plan.units and self.asked.units_per_day
        return math.ceil(round(plan.units / self.asked.units_per_day + self.wait, 9))

    def _with_looks(self, sizing: Sizing, days: int) -> Sizing:
        if not days:
            return sizing
        first = min(math.floor(self.wait) + 1, days)
        return replace(sizing, tail=equivalent_tail(first, days, sizing.tail, self.asked.power or 0.8))

    def _size(self, plan: PowerRow, sizing: Sizing, units: int | None) -> None:
        asked, given = self.asked, units
        lift, power = self.harm or asked.lift, asked.power or 0.8
        if lift is None:
            units = units or plan.past_units
            lift = sizing.lift(units, power, -1 if asked.alternative == "less" else 1)
            if lift is None:
                plan.add(Note("too_few_to_detect", units=units))
        elif abs(lift) > sizing.reach(lift):
            plan.add(Note("lift_too_large"))
            return
        elif units is None:
            units = math.ceil(max(sizing.units(lift, power), 2 / min(sizing.shares)))
            if units > MOST_UNITS:
                plan.add(Note("lift_too_small"))
                return
        else:
            power = sizing.power(lift, units)
        plan.lift, plan.power = lift, power
        plan.curve = partial(sizing.power, lift) if lift else None
        plan.difference = lift and lift * abs(plan.baseline or 0)
        arms = [share * units for share in sizing.shares]
        plan.control_units, plan.variant_units = (round(each) if given else math.ceil(each) for each in arms)
        # Rounding each of two arms up may add a unit.
        solved = not given and (self.harm or asked.lift)
        plan.units = max(units, plan.control_units + plan.variant_units) if solved else units
        if min(arms) < max(20, 10 * sizing.noise):
            plan.add(Note("small_planned_arm"))
