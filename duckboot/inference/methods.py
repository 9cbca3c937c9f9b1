"""The interval methods. Each turns a distribution into a curve of bounds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from duckboot.inference import formulas
from duckboot.inference.curves import BcaLevels, Curve, PivotCurve, RankCurve, StudentCurve
from duckboot.inference.distribution import Distribution
from duckboot.resampling.batch import agreed
from duckboot.support.arrays import Floats


def constant(d: Distribution) -> RankCurve:
    middle = d.ordered[np.arange(len(d.ordered)), d.defined // 2]
    return RankCurve(np.broadcast_to(middle[:, None], d.values.shape), np.full(len(middle), d.resamples))


def percentile(d: Distribution) -> RankCurve:
    return RankCurve(d.ordered, d.defined)


def basic(d: Distribution) -> RankCurve:
    return RankCurve(np.sort(2 * d.estimate[:, None] - d.ordered), d.defined)


def normal(d: Distribution) -> StudentCurve:
    return StudentCurve(d.estimate, (d.spread, d.spread))


def student(d: Distribution) -> StudentCurve:
    low, high = formulas.skew_factors(d.skewness, d.degrees_of_freedom)
    return StudentCurve(d.estimate, (d.corrected_error * low, d.corrected_error * high), d.degrees_of_freedom)


def expanded(d: Distribution) -> RankCurve:
    return RankCurve(d.ordered, d.defined, BcaLevels(0, 0, *d.small_sample))


def bias_correction(d: Distribution) -> Floats:
    """BCa's z0. Replicates tied with the estimate count as half, so that negating the data mirrors the interval."""
    each = zip(d.ordered, d.estimate.tolist(), strict=True)
    below = np.array([row.searchsorted(value, "left") + row.searchsorted(value, "right") for row, value in each]) / 2
    return ndtri(np.clip(below, 0.5, d.defined - 0.5) / d.defined)


def bca(d: Distribution) -> RankCurve:
    return RankCurve(d.ordered, d.defined, BcaLevels(bias_correction(d), d.acceleration))


def expanded_bca(d: Distribution) -> RankCurve:
    inflation, degrees_of_freedom = d.small_sample
    curve = bca(d)
    return replace(curve, levels=replace(curve.levels, inflation=inflation, degrees_of_freedom=degrees_of_freedom))


def pivots(d: Distribution) -> Floats:
    """Minus each resample's t. It is infinite in a resample that has no spread of its own."""
    if d.t is not None:
        return -d.t
    assert d.variances is not None
    t = d.estimate[:, None] - d.replicates
    t /= np.sqrt(d.variances)
    for group in np.flatnonzero(~np.isfinite(t.sum(axis=-1))):
        odd = np.flatnonzero(~np.isfinite(t[group]) & np.isfinite(d.values[group]))
        moves = d.estimate[group] - d.values[group, odd]
        t[group, odd] = np.where(abs(moves) <= d.tolerance[group], 0, np.copysign(np.inf, moves))
    return t


def studentized(d: Distribution) -> PivotCurve:
    assert d.error is not None
    return PivotCurve(d.estimate, d.error, pivots(d), d.defined)


def farthest_t(d: Distribution) -> Floats:
    """Resamples without spread, whose t is infinite, go no further than Student's t would."""
    return np.maximum(-stdtrit(d.degrees_of_freedom, 1 / (d.resamples + 1)), 8)[:, None]


def symmetric_t(d: Distribution) -> PivotCurve:
    """For a difference. With no effect its t is near symmetric, and a resample's skew is mostly noise."""
    assert d.error is not None
    # Every second one from the largest down, on each side, so that the two sides hold as many as there are resamples.
    sizes = np.sort(-np.minimum(abs(pivots(d)), farthest_t(d)))[:, ::2]
    return PivotCurve(d.estimate, d.error, np.hstack([sizes, -sizes]), (d.defined + 1) // 2 * 2)


METHODS: dict[str, Callable[[Distribution], Curve]] = {
    method.__name__: method for method in (percentile, basic, normal, expanded, bca, studentized)
}


# Lam's (2022) cheap bootstrap: an interval from a few resamples.
# The estimate's error and the replicates' distances from it are independent draws of about one normal distribution. So
# the error over their root mean square is Student's t, with a degree of freedom for each resample.


_LUMPY = 0.25  # the share of replicates that equal the estimate, from which they are nothing like normal


def cheap_curve(d: Distribution, tail: float, smooth: bool) -> Curve:
    """A `smooth` metric's skew is known from its sums, with no resample spent on it."""
    if d.constant:
        return _without_spread(d)
    moves = d.replicates - d.estimate[:, None]
    inflation, of_sample = d.small_sample
    overfit, left = _overfit(d)
    error = np.sqrt(np.nanmean(moves**2, axis=-1) * inflation * overfit)
    degrees_of_freedom = 1 / (1 / (d.defined * left) + 1 / of_sample)
    factors = formulas.skew_factors(d.skewness, degrees_of_freedom) if smooth else (1, 1)
    low, high = (np.fmax(error * each, error) for each in factors)

    # A value that moves in steps may be a whole step off, however seldom a resample takes it.
    lumpy = np.count_nonzero(abs(moves) <= d.tolerance[:, None], axis=-1) >= _LUMPY * d.defined
    below, above = (d.range - d.estimate) * [[-1], [1]] * lumpy * (1 + 1e-9) / -stdtrit(degrees_of_freedom, tail)
    if tail < 0.5:
        low, high = np.maximum(low, below), np.maximum(high, above)
    return StudentCurve(d.estimate, (low, high), degrees_of_freedom)


def _without_spread(d: Distribution) -> Curve:
    """Its t is infinite, unless the estimate is zero too."""
    if agreed(abs(d.estimate) <= d.tolerance):
        return constant(d)
    zeros = np.zeros(len(d.estimate))
    return StudentCurve(d.estimate, (zeros, zeros))


def _overfit(d: Distribution) -> tuple[Floats | float, Floats | float]:
    """Where a resample has no errors of its own, the covariates' coefficients were fitted to these same replicates."""
    if d.variances is not None or not np.any(d.origin.covariates):
        return 1, 1
    return formulas.overfit(d.defined, d.origin.covariates, d.origin.imbalance)


# The interval for a figure that is known only by its replicates and its jackknife.


def derived_curve(
    d: Distribution, deleted: Floats, shortfall: Floats, degrees_of_freedom: Floats
) -> tuple[str, RankCurve]:
    """For one figure: BCa, expanded for a small sample. `deleted` has its value without each random set of units.

    A jackknife that is far from the resamples' spread means steps, as in a rank or a quantile. There BCa has nothing to
    go on, and the percentiles are only expanded.
    """
    if d.constant:
        return "percentile", constant(d)
    influence = (d.estimate - deleted) / d.spread
    influence -= influence.mean()
    variance = float(influence @ influence)
    if not 0.5 < variance < 2:
        return "expanded", RankCurve(d.ordered, d.defined, BcaLevels(0, 0, 1 + shortfall, degrees_of_freedom))
    squares = influence**2
    acceleration = float(squares @ influence) / (6 * variance**1.5)
    # Of the noise in the squares, 2 / sets comes of dealing the units at random, and the rest of their heavy tails.
    noise = float(squares @ squares) / variance**2 - 3 / len(squares)
    fewer = np.minimum(degrees_of_freedom, max(2 / noise, 2) if noise > 0 else np.inf)
    levels = BcaLevels(bias_correction(d), acceleration, 1 + shortfall, fewer)
    return "expanded_bca", RankCurve(d.ordered, d.defined, levels)


def derived_cheap_curve(d: Distribution, shortfall: Floats, degrees_of_freedom: Floats) -> StudentCurve:
    """From a few resamples, as in `cheap`."""
    error = np.sqrt(np.nanmean((d.replicates - d.estimate[:, None]) ** 2, axis=-1) * (1 + shortfall))
    return StudentCurve(d.estimate, (error, error), 1 / (1 / d.defined + 1 / degrees_of_freedom))
