"""Lam's (2022) cheap bootstrap: an interval from a few resamples.

The estimate's error and the replicates' distances from it are independent draws of about one normal distribution. So
the error over their root mean square is Student's t, with a degree of freedom for each resample.
"""

import numpy as np
from scipy.special import stdtrit

from duckboot.inference import formulas, methods
from duckboot.inference.curves import Curve, Student
from duckboot.inference.distribution import Distribution
from duckboot.resampling.batch import agreed
from duckboot.support.arrays import Floats

_LUMPY = 0.25  # the share of replicates that equal the estimate, from which they are nothing like normal


def curve(d: Distribution, tail: float, smooth: bool) -> Curve:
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
    return Student(d.estimate, (low, high), degrees_of_freedom)


def _without_spread(d: Distribution) -> Curve:
    """Its t is infinite, unless the estimate is zero too."""
    if agreed(abs(d.estimate) <= d.tolerance):
        return methods.constant(d)
    zeros = np.zeros(len(d.estimate))
    return Student(d.estimate, (zeros, zeros))


def _overfit(d: Distribution) -> tuple[Floats | float, Floats | float]:
    """Where a resample has no errors of its own, the covariates' coefficients were fitted to these same replicates."""
    if d.variances is not None or not np.any(d.origin.covariates):
        return 1, 1
    return formulas.overfit(d.defined, d.origin.covariates, d.origin.imbalance)
