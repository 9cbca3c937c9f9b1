"""Data with two values, and too few of one to resample: no resample can show an event that the sample lacks."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.inference import formulas
from duckboot.inference.roots import root
from duckboot.support.arrays import Floats


@dataclass(frozen=True)
class Events:
    """A metric that goes from `low` to `high` as the share of trials with an event goes from 0 to 1.

    The counts are effective ones.
    """

    events: float
    trials: float
    low: float = 0
    high: float = 1
    mass: float = 1  # for a total, the weight of all the units
    open_ended: bool = False  # whether the number of trials is random too
    assumed: bool = False  # whether the data shows one value, so that the other is taken from a 0/1 outcome

    @property
    def rarer(self) -> float:
        return self.events if self.open_ended else min(self.events, self.trials - self.events)

    @property
    def step(self) -> float:
        """How far one event moves the metric."""
        return abs(self.high - self.low) / self.trials

    @property
    def estimate(self) -> float:
        return self._at(self.events / self.trials)

    def bounds(self, tail: float) -> tuple[float, float]:
        if self.open_ended:
            shares = np.divide(formulas.jeffreys_count(self.events, tail), self.trials)
        else:
            shares = np.array(formulas.jeffreys(self.events, self.trials, tail))
        low, high = sorted(map(self._at, shares))
        return low, high

    def prediction_bounds(self, size: int, is_total: bool, tail: float) -> tuple[float, float]:
        """The range over `size` new trials. Both samples' noise together is that of one smaller sample."""
        part = size / (size + self.trials)
        counts = Events(self.events * part, self.trials * part, 0, size).bounds(tail)
        low, high = sorted(self._at(round(each) / size) * (size / self.trials if is_total else 1) for each in counts)
        return low, high

    def with_prior(self, replicates: Floats, rng: np.random.Generator) -> Floats:
        """Bayesian replicates with half a trial more of each outcome: Jeffreys' prior."""
        seen, lows, highs = (rng.standard_gamma(shape, len(replicates)) for shape in (self.trials, 0.5, 0.5))
        return (seen * replicates + lows * self.low + highs * self.high) / (seen + lows + highs)

    def _at(self, share: float) -> float:
        return float(self.low * (1 - share) + self.high * share)


def matched(variant: Events | None, control: Events | None) -> tuple[Events, Events] | None:
    """The two, if their units take the same two values. An arm that shows only one takes the other arm's second."""
    if not (variant and control):
        return None
    model = control if variant.assumed else variant
    ends, pair = np.array([model.low, model.high]) / model.mass, []
    for arm in (variant, control):
        own = np.array([arm.estimate] * 2 if arm.assumed else [arm.low, arm.high]) / arm.mass
        same = abs(own - ends) <= 1e-9 * abs(ends[1] - ends[0])
        if not (same.any() if arm.assumed else same.all()):
            return None
        events = arm.trials * bool(same[1]) if arm.assumed else arm.events
        pair.append(replace(arm, events=events, low=ends[0] * arm.mass, high=ends[1] * arm.mass))
    return pair[0], pair[1]


@dataclass(frozen=True)
class Score:
    """Miettinen and Nurminen (1985). At no effect, the tests of difference and of lift are the same test."""

    variant: Events
    control: Events

    @property
    def applies(self) -> bool:
        """Whether the metric's difference is a multiple of the shares'. That of totals over unequal arms is not."""
        return math.isclose(self.variant.mass, self.control.mass)

    def tails(self) -> tuple[float, float]:
        z = self._of_difference(0)
        return max(float(ndtr(-z)), 1e-300), max(float(ndtr(z)), 1e-300)

    def bounds(self, tail: float) -> tuple[float, float]:
        z = -float(ndtri(tail))
        low, high = (root(self._of_difference, each, -1, 1) for each in (z, -z))
        span = self.variant.high - self.variant.low
        return low * span, high * span

    def lift(self, tail: float) -> tuple[float, float]:
        """Where one of the two values is zero."""
        if self.variant.low:
            mirrored = (Events(each.trials - each.events, each.trials) for each in (self.variant, self.control))
            low, high = Score(*mirrored).lift(tail)
            return -high, -low
        z = -float(ndtri(tail))
        low, high = (math.expm1(root(self._of_log_ratio, each, -40, 40)) for each in (z, -z))
        return low if self.variant.events else -1, high

    @property
    def _counts(self) -> tuple[float, float, float, float]:
        return self.variant.events, self.variant.trials, self.control.events, self.control.trials

    def _of_difference(self, difference: float) -> float:
        x1, n1, x0, n0 = self._counts
        n, x = n1 + n0, x1 + x0
        if difference == 0:
            return self._z(1, 0, x / n, x / n)
        # The control's most likely rate, given the difference, is a root of a cubic.
        b = ((n1 + 2 * n0) * difference - n - x) / n
        c = ((n0 * difference - n - 2 * x0) * difference + x) / n
        d = x0 * difference * (1 - difference) / n
        q = b**3 / 27 - b * c / 6 + d / 2
        p = math.copysign(math.sqrt(max(b**2 / 9 - c / 3, 1e-100)), q)
        rate = 2 * p * math.cos((math.pi + math.acos(max(-1, min(q / p**3, 1)))) / 3) - b / 3
        return self._z(1, difference, rate + difference, rate)

    def _of_log_ratio(self, log_ratio: float) -> float:
        x1, n1, x0, n0 = self._counts
        ratio, x = math.exp(log_ratio), x1 + x0
        b = n1 * ratio + x1 + n0 + x0 * ratio
        rate = 2 * x / (b + math.sqrt(max(b**2 - 4 * (n1 + n0) * ratio * x, 0)))
        return self._z(ratio, 0, ratio * rate, rate)

    def _z(self, ratio: float, difference: float, rate1: float, rate0: float) -> float:
        x1, n1, x0, n0 = self._counts
        variance = (rate1 * (1 - rate1) / n1 + ratio**2 * rate0 * (1 - rate0) / n0) * (n1 + n0) / (n1 + n0 - 1)
        return (x1 / n1 - ratio * x0 / n0 - difference) / math.sqrt(max(variance, 1e-300))
