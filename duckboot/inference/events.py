"""Data with two values, and too few of one to resample: no resample can show an event that the sample lacks."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.inference import formulas
from duckboot.inference.formulas import find_roots
from duckboot.resampling.batch import agreed
from duckboot.resampling.seeds import Generators
from duckboot.support.arrays import Floats


@dataclass(frozen=True)
class Events:
    """A metric that goes from `low` to `high` as the share of trials with an event goes from 0 to 1.

    The counts are effective ones, and each array has a value for each group.
    """

    events: Floats
    trials: Floats
    low: Floats | float = 0
    high: Floats | float = 1
    mass: Floats | float = 1  # for a total, the weight of all the units
    open_ended: bool = False  # whether the number of trials is random too
    assumed: bool = False  # whether the data shows one value, so that the other is taken from a 0/1 outcome

    @property
    def rarer(self) -> Floats:
        return self.events if self.open_ended else np.minimum(self.events, self.trials - self.events)

    @property
    def step(self) -> Floats:
        """How far one event moves the metric."""
        return np.abs(self.high - self.low) / self.trials

    @property
    def estimate(self) -> Floats:
        return self._at(self.events / self.trials)

    def bounds(self, tail: float) -> Floats:
        if self.open_ended:
            shares = np.divide(formulas.jeffreys_count(self.events, tail), self.trials)
        else:
            shares = np.array(formulas.jeffreys(self.events, self.trials, tail))
        return np.sort(self._at(shares), axis=0)

    def prediction_bounds(self, size: int, is_total: bool, tail: float) -> Floats:
        """The range over `size` new trials. Both samples' noise together is that of one smaller sample."""
        part = size / (size + self.trials)
        counts = Events(self.events * part, self.trials * part, 0, size).bounds(tail)
        return np.sort(self._at(counts.round() / size) * (size / self.trials if is_total else 1), axis=0)

    def with_prior(self, replicates: Floats, generators: Generators) -> Floats:
        """Bayesian replicates with half a trial more of each outcome: Jeffreys' prior."""
        each = ((generators[group], trials) for group, trials in enumerate(self.trials))
        gammas = [rng.standard_gamma([[trials], [0.5], [0.5]], (3, replicates.shape[1])) for rng, trials in each]
        seen, lows, highs = np.transpose(gammas, (1, 2, 0))
        return ((seen * replicates.T + lows * self.low + highs * self.high) / (seen + lows + highs)).T

    def of_group(self, group: int) -> "Events":
        fields = np.array(np.broadcast_arrays(self.events, self.trials, self.low, self.high, self.mass), float)
        events, trials, low, high, mass = fields[:, [group]]
        return replace(self, events=events, trials=trials, low=low, high=high, mass=mass)

    def posterior(self, rng: np.random.Generator, count: int) -> Floats:
        """Draws of one group's metric under Jeffreys' prior."""
        if self.open_ended:
            return self._at(rng.standard_gamma(self.events + 0.5, count) / self.trials)
        return self._at(rng.beta(self.events + 0.5, np.maximum(self.trials - self.events, 0) + 0.5, count))

    def _at(self, share: Floats) -> Floats:
        return self.low * (1 - share) + self.high * share


def match_events(variant: Events | None, control: Events | None) -> tuple[Events, Events] | None:
    """The two, if their units take the same two values. An arm that shows only one takes the other arm's second."""
    if not (variant and control):
        return None
    model = control if variant.assumed else variant
    ends, pair = np.array([model.low, model.high]) / model.mass, []
    for arm in (variant, control):
        own = np.array([arm.estimate] * 2 if arm.assumed else [arm.low, arm.high]) / arm.mass
        same = abs(own - ends) <= 1e-9 * abs(ends[1] - ends[0])
        if not agreed(same.any(axis=0) if arm.assumed else same.all(axis=0)):
            return None
        events = arm.trials * same[1] if arm.assumed else arm.events
        pair.append(replace(arm, events=events, low=ends[0] * arm.mass, high=ends[1] * arm.mass))
    return pair[0], pair[1]


@dataclass(frozen=True)
class ScoreCurve:
    """Miettinen and Nurminen (1985). At no effect, the tests of difference and of lift are the same test."""

    variant: Events
    control: Events
    simulated: ClassVar[bool] = False

    @property
    def applies(self) -> bool:
        """Whether the metric's difference is a multiple of the shares'. That of totals over unequal arms is not."""
        return bool(agreed(np.isclose(self.variant.mass, self.control.mass, 1e-9, 0)))

    def tails(self) -> Floats:
        z = self._of_difference(np.zeros(1))
        return np.maximum(ndtr([-z, z]), 1e-300)

    def bounds(self, tail: float) -> Floats:
        return find_roots(self._of_difference, self._targets(tail), -1, 1) * (self.variant.high - self.variant.low)

    def lift(self, tail: float) -> Floats:
        """Where one of the two values is zero."""
        if agreed(np.not_equal(self.variant.low, 0)):
            mirrored = (Events(each.trials - each.events, each.trials) for each in (self.variant, self.control))
            return -ScoreCurve(*mirrored).lift(tail)[::-1]
        low, high = np.expm1(find_roots(self._of_log_ratio, self._targets(tail), -40, 40))
        return np.array([np.where(self.variant.events, low, -1), high])

    @property
    def _counts(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.variant.events, self.variant.trials, self.control.events, self.control.trials

    def _targets(self, tail: float) -> Floats:
        return np.outer([-ndtri(tail), ndtri(tail)], np.ones(len(self.variant.events)))

    def _of_difference(self, difference: Floats) -> Floats:
        x1, n1, x0, n0 = self._counts
        n, x = n1 + n0, x1 + x0
        # The control's most likely rate, given the difference, is a root of a cubic.
        b = ((n1 + 2 * n0) * difference - n - x) / n
        c = ((n0 * difference - n - 2 * x0) * difference + x) / n
        d = x0 * difference * (1 - difference) / n
        q = b * b * b / 27 - b * c / 6 + d / 2
        p = np.copysign(np.sqrt(np.maximum(b**2 / 9 - c / 3, 1e-100)), q)
        cosine = np.maximum(np.minimum(q / (p * p * p), 1), -1)
        rate = np.where(difference, 2 * p * np.cos((np.pi + np.arccos(cosine)) / 3) - b / 3, x / n)
        return self._z(1, difference, rate + difference, rate)

    def _of_log_ratio(self, log_ratio: Floats) -> Floats:
        x1, n1, x0, n0 = self._counts
        ratio, x = np.exp(log_ratio), x1 + x0
        b = (n1 + x0) * ratio + (x1 + n0)
        rate = 2 * x / (b + np.sqrt(np.maximum(b**2 - 4 * (n1 + n0) * x * ratio, 0)))
        return self._z(ratio, 0, ratio * rate, rate)

    def _z(self, ratio: Floats | float, difference: Floats | float, rate1: Floats, rate0: Floats) -> Floats:
        x1, n1, x0, n0 = self._counts
        variance = (rate1 * (1 - rate1) / n1 + ratio**2 * rate0 * (1 - rate0) / n0) * ((n1 + n0) / (n1 + n0 - 1))
        return (x1 / n1 - ratio * (x0 / n0) - difference) / np.sqrt(np.maximum(variance, 1e-300))
