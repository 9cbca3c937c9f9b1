"""Data with two values, and few of one, gets its intervals from the counts of events and trials.

A resample can show no event that the sample lacks, so there the bootstrap is a poor guide.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.inference import formulas
from duckboot.inference.formulas import TINY, find_roots
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.seeds import Generators
from duckboot.support.arrays import Floats
from duckboot.support.records import record

_SAME = 1e-9  # two arms' values or total weights that differ by this share differ only by rounding
_MOST_LOG_RATIO = 40  # the search for a ratio's bounds stops at e⁴⁰, or 2e17, which is as good as unbounded
_TINY_SQUARE = 1e-100  # stands in for zero under a root that is then cubed, and must not underflow


@record
class Events:
    """These are the counts behind a metric that goes from `low` to `high` as the share of events goes from 0 to 1.

    The counts are effective ones, and each array has a value for each group.
    """

    events: Floats
    trials: Floats
    low: Floats | float = 0
    high: Floats | float = 1
    mass: Floats | float = 1  # for a total, the weight of all the units
    open_ended: bool = False  # whether the number of trials is random too, which makes the events a Poisson count
    assumed: bool = False  # whether the data shows one value, so that the other is taken from a 0/1 outcome

    @property
    def rarer(self) -> Floats:
        """Return the count of the rarer outcome, which decides whether resampling can be trusted."""
        return self.events if self.open_ended else np.minimum(self.events, self.trials - self.events)

    @property
    def step(self) -> Floats:
        """Return how far one event moves the metric."""
        return np.abs(self.high - self.low) / self.trials

    @property
    def estimate(self) -> Floats:
        return self._metric_at(self.events / self.trials)

    def bounds(self, tail: float) -> Floats:
        """Return Jeffreys' bounds on the metric's own scale, as [lower or upper, group]."""
        if self.open_ended:
            shares = np.divide(formulas.jeffreys_count(self.events, tail), self.trials)
        else:
            shares = np.array(formulas.jeffreys(self.events, self.trials, tail))
        return np.sort(self._metric_at(shares), axis=0)

    def prediction_bounds(self, size: int, is_total: bool, tail: float) -> Floats:
        """Return the range of the metric over `size` new trials, as [lower or upper, group].

        The noise of the n past trials and of the m new ones adds up to that of one sample of nm / (n + m), since
        1/n + 1/m is one over that. Jeffreys' bounds for such a sample are rounded to whole counts of new events.

        With `is_total`, the metric is a total over the past trials, and so is scaled to `size` of them.
        """
        shrinkage = size / (size + self.trials)
        counts = Events(self.events * shrinkage, self.trials * shrinkage, 0, size).bounds(tail)
        bounds = self._metric_at(counts.round() / size)
        if is_total:
            bounds = bounds * (size / self.trials)
        return np.sort(bounds, axis=0)

    def with_prior(self, replicates: Floats, generators: Generators) -> Floats:
        """Return Bayesian replicates, as [group, resample], with Jeffreys' prior of half a trial of each outcome.

        Each becomes a Dirichlet(trials, ½, ½) average of itself, `low` and `high`, drawn as gammas over their sum.

        Without the prior, an arm that had no events would have none in any replicate, and look certain. `low` and
        `high` are the metric's values with no events and with all.
        """
        shape = (3, replicates.shape[1])
        gammas = [
            generators[group].standard_gamma([[trials], [0.5], [0.5]], shape)
            for group, trials in enumerate(self.trials)
        ]
        data_weight, low_weight, high_weight = np.transpose(gammas, (1, 2, 0))
        weighted_sum = data_weight * replicates.T + low_weight * self.low + high_weight * self.high
        return (weighted_sum / (data_weight + low_weight + high_weight)).T

    def of_group(self, group: int) -> "Events":
        """Return the counts of one group, as arrays of one element."""
        fields = np.array(np.broadcast_arrays(self.events, self.trials, self.low, self.high, self.mass), float)
        events, trials, low, high, mass = fields[:, [group]]
        return replace(self, events=events, trials=trials, low=low, high=high, mass=mass)

    def posterior(self, rng: np.random.Generator, count: int) -> Floats:
        """Return `count` draws of one group's metric from its posterior under Jeffreys' prior."""
        if self.open_ended:
            return self._metric_at(rng.standard_gamma(self.events + 0.5, count) / self.trials)
        return self._metric_at(rng.beta(self.events + 0.5, np.maximum(self.trials - self.events, 0) + 0.5, count))

    def _metric_at(self, share: Floats) -> Floats:
        return self.low * (1 - share) + self.high * share


def match_events(variant: Events | None, control: Events | None) -> tuple[Events, Events] | None:
    """Return both arms' counts on one scale if their units take the same two values, and otherwise None.

    An arm that shows a single value matches if that is either of the other arm's two. It then has all events or none.

    The methods for few events compare two shares, so both arms must mean the same by an event. An arm is `assumed` if
    it shows a single value, and `mass` turns a total back into one unit's value.
    """
    if not (variant and control):
        return None
    reference = control if variant.assumed else variant
    unit_values = np.array([reference.low, reference.high]) / reference.mass
    pair = []
    for arm in (variant, control):
        arm_values = np.array([arm.estimate, arm.estimate] if arm.assumed else [arm.low, arm.high]) / arm.mass
        same_low, same_high = abs(arm_values - unit_values) <= _SAME * abs(unit_values[1] - unit_values[0])
        if arm.assumed:
            matches, events = same_low | same_high, np.where(same_high, arm.trials, 0)
        else:
            matches, events = same_low & same_high, arm.events
        if not uniform_or_split(matches):
            return None
        pair.append(replace(arm, events=events, low=unit_values[0] * arm.mass, high=unit_values[1] * arm.mass))
    return pair[0], pair[1]


@record
class ScoreCurve:
    """This curve inverts Miettinen and Nurminen's (1985) score test of two independent shares.

    The interval holds each difference, or ratio, that the test does not reject. At no effect the two tests are the
    same, so the difference and the lift agree about zero. Below, the variant has x1 events in n1 trials, and the
    control x0 in n0.
    """

    variant: Events
    control: Events
    simulated: ClassVar[bool] = False

    @property
    def applies(self) -> bool:
        """Return whether the metric's difference is a multiple of the shares'. For totals of unequal arms it is not."""
        return bool(uniform_or_split(np.isclose(self.variant.mass, self.control.mass, rtol=_SAME, atol=0)))

    def tails(self) -> Floats:
        z = self._z_of_difference(np.zeros(1))
        return np.maximum(ndtr([-z, z]), TINY)

    def bounds(self, tail: float) -> Floats:
        share_bounds = find_roots(self._z_of_difference, self._critical_values(tail), -1, 1)
        return share_bounds * (self.variant.high - self.variant.low)

    def lift(self, tail: float) -> Floats:
        """Return the lift's bounds, as [lower or upper, group], for data in which one of the two values is zero.

        The lift is then the ratio of the shares less 1. If the zero is the higher value, the metric is negative, and
        its lift is minus that of the other outcome. A variant with no events has a lower bound of −100%.
        """
        if uniform_or_split(np.not_equal(self.variant.low, 0)):
            other_outcome = (Events(arm.trials - arm.events, arm.trials) for arm in (self.variant, self.control))
            return -ScoreCurve(*other_outcome).lift(tail)[::-1]
        log_ratios = find_roots(self._z_of_log_ratio, self._critical_values(tail), -_MOST_LOG_RATIO, _MOST_LOG_RATIO)
        low, high = np.expm1(log_ratios)
        return np.array([np.where(self.variant.events == 0, -1, low), high])

    @property
    def _counts(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.variant.events, self.variant.trials, self.control.events, self.control.trials

    def _critical_values(self, tail: float) -> Floats:
        """Return the score statistic at each bound, as [lower or upper, group]."""
        return np.outer([-ndtri(tail), ndtri(tail)], np.ones(len(self.variant.events)))

    def _z_of_difference(self, difference: Floats) -> Floats:
        """Return the score statistic for the hypothesis that the variant's rate is the control's plus `difference`.

        The control's most likely rate r under that hypothesis solves r³ + b r² + c r + d = 0. The root is taken in the
        trigonometric form that Miettinen and Nurminen give. With no difference it is the pooled rate.
        """
        x1, n1, x0, n0 = self._counts
        n, x = n1 + n0, x1 + x0
        b = ((n1 + 2 * n0) * difference - n - x) / n
        c = ((n0 * difference - n - 2 * x0) * difference + x) / n
        d = x0 * difference * (1 - difference) / n
        q = b * b * b / 27 - b * c / 6 + d / 2
        p = np.copysign(np.sqrt(np.maximum(b**2 / 9 - c / 3, _TINY_SQUARE)), q)
        cosine = np.maximum(np.minimum(q / (p * p * p), 1), -1)
        root = 2 * p * np.cos((np.pi + np.arccos(cosine)) / 3) - b / 3
        control_rate = np.where(difference == 0, x / n, root)
        return self._z(1, difference, control_rate + difference, control_rate)

    def _z_of_log_ratio(self, log_ratio: Floats) -> Floats:
        """Return the score statistic for the hypothesis that the variant's rate is the control's times exp(log_ratio).

        The control's most likely rate r under that hypothesis is the smaller root of n × ratio × r² − b r + x = 0,
        where n and x count both arms. The root is taken in the form that does not cancel.
        """
        x1, n1, x0, n0 = self._counts
        ratio, x = np.exp(log_ratio), x1 + x0
        b = (n1 + x0) * ratio + (x1 + n0)
        control_rate = 2 * x / (b + np.sqrt(np.maximum(b**2 - 4 * (n1 + n0) * x * ratio, 0)))
        return self._z(ratio, 0, ratio * control_rate, control_rate)

    def _z(self, ratio: Floats | float, difference: Floats | float, rate1: Floats, rate0: Floats) -> Floats:
        """Return x1/n1 − ratio × x0/n0 − difference, over its standard error at the arms' most likely rates.

        The variance has Miettinen and Nurminen's factor of n / (n − 1).
        """
        x1, n1, x0, n0 = self._counts
        variance = (rate1 * (1 - rate1) / n1 + ratio**2 * rate0 * (1 - rate0) / n0) * ((n1 + n0) / (n1 + n0 - 1))
        return (x1 / n1 - ratio * (x0 / n0) - difference) / np.sqrt(np.maximum(variance, TINY))
