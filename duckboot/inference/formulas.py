"""Intervals in closed form, for what resampling cannot show. Each takes arrays with a value for each group.

Sizes are effective ones, so they need not be whole.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrik, betaincinv, gammaincinv, ndtri, stdtrit

from duckboot.support.arrays import Floats

_PRIOR_EVENTS = 10  # how many events it takes for the design effect that they show to count as much as Kish's


def student_factor(degrees_of_freedom: ArrayLike) -> Floats:
    """How much wider a 95% interval is for having an estimated error."""
    return stdtrit(degrees_of_freedom, 0.025) / ndtri(0.025)


def variance_doubt(units: ArrayLike, degrees_of_freedom: ArrayLike) -> Floats:
    """The factor on a variance that has these degrees of freedom, where equal units would give it all but one."""
    return (student_factor(degrees_of_freedom) / student_factor(np.maximum(np.subtract(units, 1), 1))) ** 2


def effective_trials(kish: ArrayLike, observed: ArrayLike, events: ArrayLike, doubt: ArrayLike) -> Floats:
    """The number of independent trials that would give a share as precisely (Korn and Graubard, 1998).

    `observed` is the share's variance over that of one trial, and `doubt` what its own noise multiplies that by. It is
    too small just when the heavy units happen to have no event, so with few `events` Kish's size takes over.
    """
    trust = np.divide(events, np.add(events, _PRIOR_EVENTS))
    return 1 / np.maximum(np.multiply(observed, doubt), trust * observed + (1 - trust) / kish)


def jeffreys(events: ArrayLike, trials: ArrayLike, tail: float) -> tuple[Floats, Floats]:
    """A share's bounds. None is nearer to 0 or 1 than Clopper and Pearson's for an outcome that never occurs."""
    x, n = np.asarray(events), np.asarray(trials)
    low, high = (betaincinv(x + 0.5, n - x + 0.5, level) for level in (tail, 1 - tail))
    edge = tail ** (1 / n)
    return np.minimum(np.minimum(low, edge), x / n), np.maximum(np.maximum(high, 1 - edge), x / n)


def jeffreys_count(events: ArrayLike, tail: float) -> tuple[Floats, Floats]:
    """The same for a Poisson count."""
    x = np.asarray(events)
    return np.minimum(gammaincinv(x + 0.5, tail), x), gammaincinv(np.maximum(x + 0.5, 1), 1 - tail)


def bonett_price(shares: Floats, covariance: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """Two shares and their covariance, after each arm gains one trial of each outcome. Arms run along the last axes.

    For pairs that is Bonett and Price's (2012) adjustment, and for independent arms Agresti and Caffo's (2000).
    """
    kept = trials / (trials + 2)
    scale = kept * np.sqrt(np.maximum(1 - 1 / trials, 0))
    added = np.eye(2) / (trials[..., None] + 2) ** 2
    return kept * shares + (1 - kept) / 2, covariance * scale[..., :, None] * scale[..., None, :] + added


def newcombe(auc: ArrayLike, positives: ArrayLike, negatives: ArrayLike, variance: ArrayLike, tail: float) -> Floats:
    """Newcombe's (2006) bounds for an AUC: the values whose own standard error puts them near enough to it.

    Where the sample's `variance` is more than the formula's, as with clusters, the formula is scaled up to it.
    """
    half = np.add(positives, negatives) / 2

    def modelled(a: ArrayLike) -> Floats:
        a = np.asarray(a)
        return a * (1 - a) * (1 + (half - 1) * ((1 - a) / (2 - a) + a / (1 + a))) / np.multiply(positives, negatives)

    reach = ndtri(tail) ** 2 * np.fmax(variance / np.maximum(modelled(auc), 1e-12), 1)
    inside = np.array([auc, auc], float)
    outside = np.array([np.zeros_like(inside[0]), np.ones_like(inside[0])])
    for _ in range(45):
        middle = (inside + outside) / 2
        near = (middle - auc) ** 2 <= reach * modelled(middle)
        inside, outside = np.where(near, middle, inside), np.where(near, outside, middle)
    return inside


def quantile_ranks(share: ArrayLike, size: ArrayLike, values: ArrayLike, tail: float) -> Floats:
    """The ranks, from 0, that bound a quantile of so many `values`, which are worth `size` independent ones.

    They are Hutson's (1999) fractional order statistics, at which the binomial's tails are exactly `tail`.
    """
    from_ends = bdtrik(tail, size, np.array([share, np.subtract(1, share)]))
    reached = np.array([np.subtract(1, share), share]) ** size < tail
    low, high = np.where(reached, (from_ends + 0.5) * np.divide(values, size) - 0.5, 0)
    last = np.subtract(values, 1)
    return np.clip([low, last - high], 0, last)


def skew_factors(skewness: ArrayLike, degrees_of_freedom: ArrayLike) -> tuple[Floats, Floats]:
    """What stretches Student's lower and upper margins, for an estimate with this skewness.

    The side of the skew gains the first Cornish–Fisher term of a 95% bound. The other keeps its margin, since the
    sample's skew may be chance.
    """
    z = -ndtri(0.025)
    gain = np.multiply(skewness, (2 * z**2 + 1) / 6) / (z * student_factor(degrees_of_freedom))
    return 1 + np.maximum(-gain, 0), 1 + np.maximum(gain, 0)


def overfit(degrees_of_freedom: ArrayLike, covariates: ArrayLike, imbalance: ArrayLike) -> tuple[Floats, Floats]:
    """What fitting covariates multiplies a difference's variance by, and the share of its degrees of freedom left.

    The fit shrinks the residuals, and its own error counts as far as the arms differ: `imbalance` is their chi-squared.
    """
    left = np.maximum(np.subtract(degrees_of_freedom, covariates), 0.5) / np.asarray(degrees_of_freedom, float)
    return (1 + np.divide(imbalance, degrees_of_freedom)) / left, left


# Solves one equation in one unknown, for each group.


_SECTIONS, _ROUNDS = 16, 9


def find_roots(falling: Callable[[Floats], Floats], targets: Floats, low: float, high: float) -> Floats:
    """Where `falling` passes each of targets[..., group]. It is called with a further axis in front.

    The search cuts the range into many sections at a time, since a call costs much the same for more points. Importing
    scipy.optimize would take longer than a whole small job.
    """
    start, width = np.full(targets.shape, float(low)), float(high - low)
    inner = np.arange(1, _SECTIONS).reshape(-1, *[1] * targets.ndim)
    for _ in range(_ROUNDS):
        width /= _SECTIONS
        start = start + width * np.count_nonzero(falling(start + width * inner) > targets, axis=0)
    first, last = falling(np.array([start, start + width]))
    return start + width * np.clip(np.nan_to_num((first - targets) / (first - last)), 0, 1)
