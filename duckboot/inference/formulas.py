"""These intervals and corrections have closed forms, and serve where resampling cannot show the answer.

Each takes arrays with a value for each group. Sizes are effective ones, so they need not be whole.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrik, betaincinv, gammaincinv, ndtri, stdtrit

from duckboot.support.arrays import Floats

TINY = 1e-300  # stands in for zero in a divisor, a logarithm or a p-value
USUAL_TAIL = 0.025  # a correction that must serve at every level is worked out for a two-sided 95% interval

_PRIOR_EVENTS = 10  # how many events it takes for the design effect that they show to count as much as Kish's
_LEAST_DEGREES_LEFT = 0.5  # keeps a variance finite when there are as many covariates as degrees of freedom
_LEAST_AUC_VARIANCE = 1e-12  # stands in for the model's variance at an AUC of 0 or 1, where it vanishes
_BISECTIONS = 45  # these place an AUC's bound to within 2⁻⁴⁵, or 3e-14
_SECTIONS, _ROUNDS = 16, 9  # these narrow a root's range 16⁹ = 7e10 times, after which a straight line fits


# Corrections for a small sample


def student_factor(degrees_of_freedom: ArrayLike) -> Floats:
    """Return how many times wider a 95% interval is for having an estimated error: Student's t over the normal z."""
    return stdtrit(degrees_of_freedom, USUAL_TAIL) / ndtri(USUAL_TAIL)


def variance_doubt(units: ArrayLike, degrees_of_freedom: ArrayLike) -> Floats:
    """Return the factor on a variance that makes up for its having fewer degrees of freedom than `units` − 1.

    It is the squared ratio of the two t quantiles, as in Korn and Graubard (1998).
    """
    return (student_factor(degrees_of_freedom) / student_factor(np.maximum(np.subtract(units, 1), 1))) ** 2


def effective_trials(kish: ArrayLike, observed: ArrayLike, events: ArrayLike, doubt: ArrayLike) -> Floats:
    """Return the number of independent trials that would give a share as precisely as a weighted or clustered sample.

    `observed` is the share's variance over that of one trial, and `doubt` is from `variance_doubt`. Korn and Graubard's
    (1998) number is 1 / (observed × doubt). But the observed variance is too small just when the heavy units happen to
    have no event. So, by a rule of our own, it is blended with the variance at Kish's effective size, `kish`, trusting
    the observed one more as the `events` grow. The larger of the two variances is used.
    """
    trust = np.divide(events, np.add(events, _PRIOR_EVENTS))
    blended = trust * observed + (1 - trust) / kish
    return 1 / np.maximum(np.multiply(observed, doubt), blended)


def skew_factors(skewness: ArrayLike, degrees_of_freedom: ArrayLike) -> tuple[Floats, Floats]:
    """Return the factors that stretch Student's lower and upper margins, for an estimate with this skewness γ.

    The first Cornish–Fisher term moves a quantile of t by γ (2z² + 1) / 6. The side of the skew gains that much, taken
    as a share of its margin at 95%. The other side keeps its margin, since the sample's skew may be chance.
    """
    z = -ndtri(USUAL_TAIL)
    gain = np.multiply(skewness, (2 * z**2 + 1) / 6) / (z * student_factor(degrees_of_freedom))
    return 1 + np.maximum(-gain, 0), 1 + np.maximum(gain, 0)


def overfit(degrees_of_freedom: ArrayLike, covariates: ArrayLike, imbalance: ArrayLike) -> tuple[Floats, Floats]:
    """Return what fitting covariates multiplies a difference's variance by, and the share of degrees of freedom left.

    As in the analysis of covariance, k covariates leave the share (ν − k) / ν of ν degrees of freedom, and shrink the
    residuals' variance by as much. The coefficients' own error adds the share χ² / ν, where `imbalance` is the χ² of
    the covariates' differences between the arms. So the factor is (1 + χ² / ν) over the share left.
    """
    degrees_left = np.maximum(np.subtract(degrees_of_freedom, covariates), _LEAST_DEGREES_LEFT)
    share_left = degrees_left / np.asarray(degrees_of_freedom, float)
    return (1 + np.divide(imbalance, degrees_of_freedom)) / share_left, share_left


# Intervals


def jeffreys(events: ArrayLike, trials: ArrayLike, tail: float) -> tuple[Floats, Floats]:
    """Return Jeffreys' lower and upper bounds for a share of x events in n trials (Brown, Cai and DasGupta, 2001).

    They are quantiles of Beta(x + ½, n − x + ½), widened to hold x / n. They also reach Clopper and Pearson's (1934)
    bounds for an outcome that never occurs: the lower is at most tail^(1/n), and the upper at least 1 less that.
    """
    x, n = np.asarray(events), np.asarray(trials)
    low, high = (betaincinv(x + 0.5, n - x + 0.5, level) for level in (tail, 1 - tail))
    low_if_all_events = tail ** (1 / n)
    low, high = np.minimum(low, low_if_all_events), np.maximum(high, 1 - low_if_all_events)
    return np.minimum(low, x / n), np.maximum(high, x / n)


def jeffreys_count(events: ArrayLike, tail: float) -> tuple[Floats, Floats]:
    """Return Jeffreys' lower and upper bounds for the mean of a Poisson count x, which are quantiles of Gamma(x + ½).

    The lower is at most x, and the upper at least the exact bound for no events, which is a quantile of Gamma(1).
    """
    x = np.asarray(events)
    return np.minimum(gammaincinv(x + 0.5, tail), x), gammaincinv(np.maximum(x + 0.5, 1), 1 - tail)


def bonett_price(shares: Floats, covariance: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """Return two arms' shares and their covariance after each arm gains one trial of each outcome.

    For pairs that is Bonett and Price's (2012) adjustment, and for independent arms Agresti and Caffo's (2000). A share
    becomes (x + 1) / (n + 2). The covariance is taken from the divisor n − 1 to n, and shrunk as the shares are, and
    the added trials bring each arm a variance of 1 / (n + 2)². The arms run along the last axes.
    """
    real_share = trials / (trials + 2)
    scale = real_share * np.sqrt(np.maximum(1 - 1 / trials, 0))
    added_variance = np.eye(2) / (trials[..., None] + 2) ** 2
    new_shares = real_share * shares + (1 - real_share) / 2
    return new_shares, covariance * scale[..., :, None] * scale[..., None, :] + added_variance


def newcombe(auc: ArrayLike, positives: ArrayLike, negatives: ArrayLike, variance: ArrayLike, tail: float) -> Floats:
    """Return Newcombe's (2006) bounds for an AUC, as [lower or upper, group].

    The interval holds each θ with (θ − auc)² ≤ z² V(θ), and its ends are found by bisection. V is Hanley and McNeil's
    variance for m positives and n negatives, with both counts replaced by their mean N inside the brackets:

        V(θ) = θ (1 − θ) [1 + (N − 1) ((1 − θ) / (2 − θ) + θ / (1 + θ))] / (m n)

    Where the sample's own `variance` is more than V(auc), as with clusters, V is scaled up to match it.
    """
    mean_count = np.add(positives, negatives) / 2

    def model_variance(candidate: ArrayLike) -> Floats:
        theta = np.asarray(candidate)
        brackets = 1 + (mean_count - 1) * ((1 - theta) / (2 - theta) + theta / (1 + theta))
        return theta * (1 - theta) * brackets / np.multiply(positives, negatives)

    design_effect = np.fmax(variance / np.maximum(model_variance(auc), _LEAST_AUC_VARIANCE), 1)
    critical = ndtri(tail) ** 2 * design_effect
    inside = np.array([auc, auc], float)
    outside = np.array([np.zeros_like(inside[0]), np.ones_like(inside[0])])
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        is_inside = (middle - auc) ** 2 <= critical * model_variance(middle)
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return inside


def quantile_ranks(share: ArrayLike, size: ArrayLike, values: ArrayLike, tail: float) -> Floats:
    """Return the ranks, from 0, of the values that bound the `share` quantile, as [lower or upper, group].

    The sample has so many `values`, which are worth `size` independent ones. The ranks are Hutson's (1999) fractional
    order statistics:

    1. Counting from each end, find the k at which a binomial of `size` trials has exactly the chance `tail` of k or
       fewer values beyond the quantile.
    2. Rescale k from `size` to `values`, about the middle of each value's step.
    3. If even the chance of none beyond is `tail` or more, there is no such k, and the bound is the end value.
    """
    counts_beyond = bdtrik(tail, size, np.array([share, np.subtract(1, share)]))
    is_in_sample = np.array([np.subtract(1, share), share]) ** size < tail
    from_bottom, from_top = np.where(is_in_sample, (counts_beyond + 0.5) * np.divide(values, size) - 0.5, 0)
    last = np.subtract(values, 1)
    return np.clip([from_bottom, last - from_top], 0, last)


def find_roots(falling: Callable[[Floats], Floats], targets: Floats, low: float, high: float) -> Floats:
    """Return where a decreasing function passes each of targets[..., group], between `low` and `high`.

    `falling` is called with a further axis in front. Each round cuts the range into many sections, since a call costs
    much the same for more points, and the last section is interpolated. Importing scipy.optimize would take longer than
    a whole small job.
    """
    start, width = np.full(targets.shape, float(low)), float(high - low)
    cuts = np.arange(1, _SECTIONS).reshape(-1, *[1] * targets.ndim)
    for _ in range(_ROUNDS):
        width /= _SECTIONS
        sections_passed = np.count_nonzero(falling(start + width * cuts) > targets, axis=0)
        start = start + width * sections_passed
    at_start, at_end = falling(np.array([start, start + width]))
    return start + width * np.clip(np.nan_to_num((at_start - targets) / (at_start - at_end)), 0, 1)
