"""A gap is a segment's effect minus that of the other segments. This file bounds the gaps of smooth metrics.

A small segment of skewed data often lacks the large units, and then has both a low estimate and a low error. Its own
resamples lack them too, so no bootstrap of the segment alone can hold its level. The other segments do show those
units, so a gap takes Student's t on errors that allow for them. The allowance is our own.

The four arms are always in this order: the segment's variant and control, then those of the rest.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy.special import stdtr, stdtrit

from duckboot.inference import effects
from duckboot.inference.curves import Curve, StudentCurve
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.estimates import Estimates
from duckboot.inference.formulas import TINY, find_roots
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_SIGNS = np.array([1, -1, -1, 1])  # of the four arms in a gap
_UNSEEN_UNITS = 0.5  # the large units that an arm is taken to have missed, as Jeffreys' prior adds half an event
_UNSEEN_EVENTS = 4  # a 95% score interval for no events reaches 1.96² of them
_LARGEST_T = 40  # a normal tail beyond this is too small for double precision


@record
class SegmentArms:
    """These are the four arms that a gap is made of."""

    estimates: Estimates  # adjusted for any covariates
    distributions: Sequence[Distribution]  # each arm's own, before that adjustment
    summaries: list[MetricSummary]
    is_total: bool

    @cached_property
    def gap(self) -> Distribution:
        """Return the distribution of the segment's difference minus that of the rest."""
        return self.estimates.contrast(*_SIGNS.tolist())


def student_curve(arms: SegmentArms, of_lifts: bool) -> Curve:
    """Return the curve of the gap between the two differences or, with `of_lifts`, between the two lifts."""
    gap, covariance = arms.gap, _covariance_with_unseen_units(arms)
    if of_lifts:
        least_lift = np.where(np.any([summary.signed for summary in arms.summaries], axis=0), -np.inf, -1)
        return _LiftGapCurve(arms.estimates.estimate, covariance, gap.degrees_of_freedom, least_lift)
    error = np.sqrt(_variance_of_gap(covariance))
    return StudentCurve(gap.estimate, (error, error), gap.degrees_of_freedom)


def _variance_of_gap(covariance: Floats) -> Floats:
    return np.maximum(np.einsum("a,abg,b->g", _SIGNS, covariance, _SIGNS), 0)


def _covariance_with_unseen_units(arms: SegmentArms) -> Floats:
    """Return the arms' covariance, as [arm, arm, group], with each variance raised for large units that it may lack.

    1. An arm's twin is the same arm on the other side of the gap. If the two were alike, the arm's variance would be
       the one that they give when pooled.
    2. The arm's variance is raised towards that, by at most what half of one of the twin's large units would add or,
       in mostly-zero data, four of its usual events. So the allowance fades as a segment grows, and a segment that
       really varies less keeps its narrower interval.
    3. Pairing and covariates cancel a share of the arms' variances, and the same share of the allowance.
    """
    covariance = arms.estimates.corrected_covariance.copy()
    variances = np.array([arm.corrected_error**2 for arm in arms.distributions])
    share_left = np.fmin(_variance_of_gap(covariance) / variances.sum(axis=0), 1)
    for arm, twin in enumerate((2, 3, 0, 1)):
        size_ratio = arms.summaries[twin].units / arms.summaries[arm].units
        scale = 1 if arms.is_total else size_ratio**2  # a unit moves a smaller sample's mean further, but not its total
        to_pooled = (variances[twin] * scale / size_ratio - variances[arm]) * size_ratio / (1 + size_ratio)
        large_units = _UNSEEN_UNITS * _variance_of_large_unit(arms.distributions[twin])
        events, units = arms.summaries[twin].nonzero, arms.summaries[twin].units
        usual_events = _UNSEEN_EVENTS * variances[twin] * (1 / events - 1 / units)  # nothing, if no unit is zero
        most = np.fmax(large_units, usual_events) * scale
        covariance[arm, arm] += share_left * np.fmax(np.minimum(to_pooled, most), 0)
    return covariance


def _variance_of_large_unit(arm: Distribution) -> Floats:
    """Return what one of the units in an arm's long tail adds to its variance, which is about 0 for normal data.

    That is the fourth cumulant of the influences u over their second: Σu⁴ / Σu² − 3 Σu² / n. For a rare event it is one
    event's squared step. Cumulants add up, so buckets of units give the same answer as the units would.
    """
    error = arm.corrected_error
    fourth_powers = sum(np.vecdot((values / error[:, None]) ** 4, counts) for values, counts in arm.corrected_influence)
    return error**2 * (fourth_powers - 3 / (arm.degrees_of_freedom + 1))


@record
class _LiftGapCurve:
    """This curve joins two lifts' Fieller intervals into one for their difference (Zou and Donner's MOVER, 2008).

    A lift's error grows with the lift, so the error at the estimate misjudges how far off a noisy lift may be. Each
    bound of the gap instead adds, as errors add, the distances from the two lifts to their own bounds on its side.
    """

    estimates: Floats  # [arm, group]
    covariance: Floats  # [arm, arm, group]
    degrees_of_freedom: Floats
    least_lift: Floats  # −1 if the metric cannot be negative
    simulated: ClassVar[bool] = False

    def bounds(self, tail: float) -> Floats:
        t = -stdtrit(self.degrees_of_freedom, tail)
        return self._bounds_at(np.array([t, t]))

    def tails(self) -> Floats:
        """Return the one-sided p-values, from the numbers of standard errors at which each bound reaches zero."""
        at_zero = np.zeros((2, self.estimates.shape[1]))
        t = find_roots(lambda t: self._bounds_at(t) * [[1], [-1]], at_zero, -_LARGEST_T, _LARGEST_T)
        return np.maximum(stdtr(self.degrees_of_freedom, -t), TINY)

    def _bounds_at(self, t: Floats) -> Floats:
        """Return the bounds that lie t[..., lower or upper, group] standard errors out, in the same shape.

        A negative t takes each bound across the estimate, to the place of the other one.
        """
        segment, rest = effects.lifts(self.estimates[::2], self.estimates[1::2])
        segment_reach = abs(self._lift_bounds(slice(0, 2), abs(t)) - segment)
        # The gap's lower bound takes the rest's upper one, and the other way round.
        rest_reach = abs(self._lift_bounds(slice(2, 4), abs(t)[..., ::-1, :]) - rest)[..., ::-1, :]
        variance = segment_reach**2 + rest_reach**2 - 2 * self._correlation * segment_reach * rest_reach
        reach = np.where(np.isfinite(segment_reach + rest_reach), np.sqrt(np.maximum(variance, 0)), np.inf)
        return segment - rest + np.copysign(reach, t) * [[-1], [1]]

    def _lift_bounds(self, pair: slice, t: Floats) -> Floats:
        """Return Fieller's bounds for the lift of one pair of arms, at t[..., lower or upper, group]."""
        (variant, control), covariance = self.estimates[pair], self.covariance[pair, pair]
        differences = variant - control + t * [[-1], [1]] * effects.error_of_difference(covariance)
        return np.maximum(effects.fieller_lift(self.estimates[pair], covariance, differences), self.least_lift)

    @cached_property
    def _correlation(self) -> Floats:
        """Return the two lifts' correlation by the delta method. It is 0 unless the sides share units or covariates."""
        slopes = effects.lift_slopes(self.estimates)  # [side, arm, group]
        of_lifts = np.einsum("sag,satbg,tbg->stg", slopes, self.covariance.reshape(2, 2, 2, 2, -1), slopes)
        return np.nan_to_num(of_lifts[0, 1] / np.sqrt(of_lifts[0, 0] * of_lifts[1, 1]))
