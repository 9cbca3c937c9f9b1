"""The bootstrap's interval methods each turn a `Distribution` into a `Curve`. `METHODS` has those that users can name.

The percentile, basic, normal, BCa and bootstrap-t intervals are the textbook ones (Efron and Tibshirani, 1993).
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

from duckboot.inference import formulas
from duckboot.inference.curves import BcaLevels, Curve, PivotCurve, RankCurve, StudentCurve
from duckboot.inference.distribution import Distribution
from duckboot.resampling.batch import uniform_or_split
from duckboot.support.arrays import Floats

_LEAST_T_CAP = 8  # no resampled t is cut below this size, so that skewed data keeps its long tail
_LUMPY_SHARE = 0.25  # if this share of the replicates equals the estimate, they are nothing like normal
_JUST_PAST = 1 + 1e-9  # keeps rounding from leaving a bound short of the replicate that it is to reach
_SMOOTH_RATIO = 2  # a smooth figure's variance by the jackknife is within this factor of that by the resamples


# Methods that rank the replicates


def constant(distribution: Distribution) -> RankCurve:
    """Return the curve of a metric that every resample gives one value: all its bounds are the middle replicate."""
    groups = len(distribution.ordered)
    middle = distribution.ordered[np.arange(groups), distribution.defined // 2]
    replicates = np.broadcast_to(middle[:, None], distribution.values.shape)
    return RankCurve(replicates, np.full(groups, distribution.resamples))


def percentile(distribution: Distribution) -> RankCurve:
    """Return the curve whose bounds are quantiles of the replicates."""
    return RankCurve(distribution.ordered, distribution.defined)


def basic(distribution: Distribution) -> RankCurve:
    """Return the percentile curve reflected about the estimate."""
    return RankCurve(np.sort(2 * distribution.estimate[:, None] - distribution.ordered), distribution.defined)


def expanded(distribution: Distribution) -> RankCurve:
    """Return the percentile curve at Hesterberg's (2015) expanded levels, which allow for a small sample."""
    return RankCurve(distribution.ordered, distribution.defined, BcaLevels(0, 0, *distribution.small_sample))


def bca(distribution: Distribution) -> RankCurve:
    """Return Efron's (1987) BCa curve: the percentiles, adjusted for median bias and for skew."""
    levels = BcaLevels(_bias_correction(distribution), distribution.acceleration)
    return RankCurve(distribution.ordered, distribution.defined, levels)


def expanded_bca(distribution: Distribution) -> RankCurve:
    """Return the BCa curve at expanded levels, which allow for a small sample."""
    levels = BcaLevels(_bias_correction(distribution), distribution.acceleration, *distribution.small_sample)
    return RankCurve(distribution.ordered, distribution.defined, levels)


def _bias_correction(distribution: Distribution) -> Floats:
    """Return BCa's z0: the normal quantile of the share of the replicates that lie below the estimate.

    A tie with the estimate counts as half, so that negating the data mirrors the interval. At least half a replicate is
    taken to lie on each side, so that z0 is finite.
    """
    groups = zip(distribution.ordered, distribution.estimate.tolist(), strict=True)
    twice_below = [row.searchsorted(estimate, "left") + row.searchsorted(estimate, "right") for row, estimate in groups]
    below = np.clip(np.array(twice_below) / 2, 0.5, distribution.defined - 0.5)
    return ndtri(below / distribution.defined)


# Methods that use a standard error


def normal(distribution: Distribution) -> StudentCurve:
    """Return the curve of the estimate ± z times the replicates' standard deviation."""
    return StudentCurve(distribution.estimate, (distribution.spread, distribution.spread))


def student(distribution: Distribution) -> StudentCurve:
    """Return Student's t curve on the corrected error, stretched on the side of the estimate's skew."""
    lower_factor, upper_factor = formulas.skew_factors(distribution.skewness, distribution.degrees_of_freedom)
    errors = (distribution.corrected_error * lower_factor, distribution.corrected_error * upper_factor)
    return StudentCurve(distribution.estimate, errors, distribution.degrees_of_freedom)


def studentized(distribution: Distribution) -> PivotCurve:
    """Return the bootstrap-t curve, which takes the resamples' own t statistics in place of Student's table."""
    assert distribution.error is not None
    return PivotCurve(distribution.estimate, distribution.error, pivots(distribution), distribution.defined)


def symmetric_t(distribution: Distribution) -> PivotCurve:
    """Return the bootstrap-t curve of a difference, from the absolute values of the resamples' t statistics.

    With no effect, a difference's t is nearly symmetric, and the skew that resamples show is mostly noise. Every second
    |t|, from the largest down, is put on both sides, so that there are still as many pivots as resamples.
    """
    assert distribution.error is not None
    sizes = np.minimum(abs(pivots(distribution)), t_cap(distribution))
    lower_half = np.sort(-sizes)[:, ::2]
    counts = (distribution.defined + 1) // 2 * 2
    return PivotCurve(distribution.estimate, distribution.error, np.hstack([lower_half, -lower_half]), counts)


def pivots(distribution: Distribution) -> Floats:
    """Return minus each resample's t, as [group, resample]: (estimate − replicate) / the resample's standard error.

    A resample with no spread of its own gets 0 if it equals the estimate, and otherwise an infinite pivot.

    The bootstrap-t interval is the estimate plus the sample's standard error times quantiles of these pivots.
    """
    if distribution.t is not None:
        return -distribution.t
    assert distribution.variances is not None
    minus_t = distribution.estimate[:, None] - distribution.replicates
    minus_t /= np.sqrt(distribution.variances)
    for group in np.flatnonzero(~np.isfinite(minus_t.sum(axis=-1))):
        no_spread = np.flatnonzero(~np.isfinite(minus_t[group]) & np.isfinite(distribution.values[group]))
        gaps = distribution.estimate[group] - distribution.values[group, no_spread]
        minus_t[group, no_spread] = np.where(abs(gaps) <= distribution.tolerance[group], 0, np.copysign(np.inf, gaps))
    return minus_t


def t_cap(distribution: Distribution) -> Floats:
    """Return the size at which a difference's resampled t is cut, as [group, 1].

    A resample without spread has an infinite t. The cap is about the largest of as many draws from Student's t as there
    are resamples, and at least `_LEAST_T_CAP`.
    """
    largest = -stdtrit(distribution.degrees_of_freedom, 1 / (distribution.resamples + 1))
    return np.maximum(largest, _LEAST_T_CAP)[:, None]


METHODS: dict[str, Callable[[Distribution], Curve]] = {
    method.__name__: method for method in (percentile, basic, normal, expanded, bca, studentized)
}


# The cheap bootstrap, for few resamples


def cheap_curve(distribution: Distribution, tail: float, smooth: bool) -> Curve:
    """Return Lam's (2022) cheap bootstrap curve, which needs only a few resamples.

    The estimate's error and the replicates' distances from the estimate are independent draws of about one normal
    distribution. So the error over their root mean square is Student's t, with a degree of freedom for each resample.
    Three additions are our own:

    1. A small sample inflates the variance, and its degrees of freedom n combine with the resamples' B as
       1 / (1/B + 1/n), since the noise of the two adds up.
    2. A `smooth` metric's skew is known from its sums, and stretches one side as in `student`.
    3. If many replicates equal the estimate, the bounds at `tail` reach the farthest replicates: a metric that moves in
       steps may be a whole step off, however seldom a resample takes that step.
    """
    if distribution.constant:
        return _cheap_curve_without_spread(distribution)
    distances = distribution.replicates - distribution.estimate[:, None]
    inflation, sample_degrees = distribution.small_sample
    overfit_factor, share_left = _overfit_to_replicates(distribution)
    error = np.sqrt(np.nanmean(distances**2, axis=-1) * inflation * overfit_factor)
    degrees_of_freedom = 1 / (1 / (distribution.defined * share_left) + 1 / sample_degrees)

    skew_factors = formulas.skew_factors(distribution.skewness, degrees_of_freedom) if smooth else (1, 1)
    lower_error, upper_error = (np.fmax(error * factor, error) for factor in skew_factors)

    if tail < 0.5:  # otherwise t is not positive, and no error could take a bound outwards
        ties = np.count_nonzero(abs(distances) <= distribution.tolerance[:, None], axis=-1)
        is_lumpy = ties >= _LUMPY_SHARE * distribution.defined
        farthest = np.where(is_lumpy, (distribution.range - distribution.estimate) * [[-1], [1]], 0)
        lower_needed, upper_needed = farthest * _JUST_PAST / -stdtrit(degrees_of_freedom, tail)
        lower_error, upper_error = np.maximum(lower_error, lower_needed), np.maximum(upper_error, upper_needed)
    return StudentCurve(distribution.estimate, (lower_error, upper_error), degrees_of_freedom)


def _cheap_curve_without_spread(distribution: Distribution) -> Curve:
    """Return a curve of no width. Its t is infinite, and its p-value next to 0, unless the estimate is zero too."""
    if uniform_or_split(abs(distribution.estimate) <= distribution.tolerance):
        return constant(distribution)
    zeros = np.zeros(len(distribution.estimate))
    return StudentCurve(distribution.estimate, (zeros, zeros))


def _overfit_to_replicates(distribution: Distribution) -> tuple[Floats | float, Floats | float]:
    """Return the cost of fitting covariates to the replicates themselves, in the terms of `formulas.overfit`.

    That is how CUPED finds its coefficients where a resample has no variance of its own. With few resamples, the fit
    makes the replicates' spread look smaller than it is.

    The cost is a factor on the variance, and the share of the degrees of freedom that is left. Both are 1 if nothing
    was fitted in that way.
    """
    origin = distribution.origin
    if distribution.variances is not None or not np.any(origin.covariates):
        return 1, 1
    return formulas.overfit(distribution.defined, origin.covariates, origin.imbalance)


# Methods for a figure that a query derives from several aggregates, and that is known only by its replicates


def derived_rank_curve(
    distribution: Distribution, deleted: Floats, shortfall: Floats, degrees_of_freedom: Floats
) -> tuple[str, RankCurve]:
    """Return the method's name and the curve for derived figures: BCa at expanded levels, where that can be trusted.

    `deleted` has each figure's value without each of m random sets of units, which is a grouped jackknife. `shortfall`
    is the share by which the resamples' variance falls short, and `degrees_of_freedom` are those of the aggregates.

    1. If the jackknife's variance is far from the resamples', the figure moves in steps, as a rank or a quantile does.
       BCa then has nothing to go on, and the percentiles are only expanded.
    2. Otherwise the sets' influences u give the acceleration, Σu³ / (6 (Σu²)^1.5).
    3. Heavy tails may lower the degrees of freedom. The jackknife's variance has a relative variance of
       Σu⁴ / (Σu²)² − 1/m, of which 2/m comes of dealing the units at random. Satterthwaite's rule gives 2 over the
       rest, which is held to at least 2.
    """
    if distribution.constant:
        return "percentile", constant(distribution)
    influence = (distribution.estimate[:, None] - deleted) / distribution.spread[:, None]
    influence -= influence.mean(axis=-1, keepdims=True)
    variance_ratio = np.vecdot(influence, influence)
    if not uniform_or_split((variance_ratio > 1 / _SMOOTH_RATIO) & (variance_ratio < _SMOOTH_RATIO)):
        levels = BcaLevels(0, 0, 1 + shortfall, degrees_of_freedom)
        return "expanded", RankCurve(distribution.ordered, distribution.defined, levels)
    squares = influence**2
    acceleration = np.vecdot(squares, influence) / (6 * variance_ratio**1.5)
    tail_noise = np.vecdot(squares, squares) / variance_ratio**2 - 3 / squares.shape[-1]
    degrees_of_freedom = np.minimum(degrees_of_freedom, np.where(tail_noise > 0, np.maximum(2 / tail_noise, 2), np.inf))
    levels = BcaLevels(_bias_correction(distribution), acceleration, 1 + shortfall, degrees_of_freedom)
    return "expanded_bca", RankCurve(distribution.ordered, distribution.defined, levels)


def derived_cheap_curve(distribution: Distribution, shortfall: Floats, degrees_of_freedom: Floats) -> StudentCurve:
    """Return the cheap bootstrap curve for derived figures, with only the first of `cheap_curve`'s additions."""
    distances = distribution.replicates - distribution.estimate[:, None]
    error = np.sqrt(np.nanmean(distances**2, axis=-1) * (1 + shortfall))
    return StudentCurve(distribution.estimate, (error, error), 1 / (1 / distribution.defined + 1 / degrees_of_freedom))
