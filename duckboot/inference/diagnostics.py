"""The measures behind flags, as functions of arrays. Any leading axes are groups."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, stdtr

from duckboot.support.arrays import Floats

UNLIKELY = 0.001  # the p-value below which a check fails


def spreads_beyond_bulk(values: Floats, counts: Floats) -> np.ndarray:
    """Whether the values' standard deviation is far more than that of a normal with the same quartiles.

    The usual value of mostly-zero data is left out, or any purchase at all would count as a tail.
    """
    order = np.argsort(values, axis=-1)
    values, counts = (np.take_along_axis(each, order, axis=-1) for each in (values, counts))
    middle = _quantile(values, counts, 0.5)
    usual = abs(values - middle[..., None]) <= 1e-9 * abs(values).max(axis=-1, keepdims=True)
    counts = counts * ~(usual & (np.vecdot(usual, counts) > counts.sum(axis=-1) / 4)[..., None])
    n, low, high = counts.sum(axis=-1), _quantile(values, counts, 0.25), _quantile(values, counts, 0.75)
    spread = np.sqrt(np.vecdot((values - (np.vecdot(values, counts) / n)[..., None]) ** 2, counts) / n)
    # Small counts may have equal quartiles, and then the step from the usual value is their scale.
    bulk = np.where(high - low <= 1e-9 * spread, np.maximum(high, middle) - np.minimum(low, middle), high - low) / 1.349
    return (n >= 10) & (spread > (1.5 + 4 / np.sqrt(n)) * bulk)


def _quantile(ordered: Floats, counts: Floats, share: float) -> Floats:
    reached = np.cumsum(counts, axis=-1)
    return np.take_along_axis(ordered, (reached >= share * reached[..., -1:]).argmax(axis=-1)[..., None], -1)[..., 0]


def shares_p(shares: Floats, sizes: Floats) -> Floats:
    """Pearson's test that two arms, along the last axis, have the same share."""
    overall = np.vecdot(shares, sizes) / sizes.sum(axis=-1)
    variance = overall * (1 - overall) * (1 / sizes).sum(axis=-1)
    return chdtrc(1, np.nan_to_num((shares[..., 0] - shares[..., 1]) ** 2 / variance))


def balance_t(means: Floats, covariance: Floats, sizes: Floats) -> Floats:
    """The t of two arms' difference in a covariate's mean. The arms run along the last axes.

    Far out in a tail, a skewed covariate fools Welch's t when a small arm lacks the large values, and the pooled t when
    it has one. So this is the smaller of the two.
    """
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    pooled = np.vecdot(variances, sizes**2) / sizes.sum(axis=-1) * (1 / sizes).sum(axis=-1)
    variance = np.maximum(variances.sum(axis=-1), pooled) - 2 * covariance[..., 0, 1]
    gap, rounding = means[..., 0] - means[..., 1], 1e-12 * abs(means).max(axis=-1)
    return np.where(abs(gap) > rounding, gap / np.sqrt(np.maximum(variance, rounding**2)), 0)


def two_sided_p(t: ArrayLike, degrees_of_freedom: ArrayLike) -> Floats:
    return 2 * stdtr(degrees_of_freedom, -np.abs(t))


def spreads_differ(deviations: Floats, squares: Floats, sizes: Floats) -> np.ndarray:
    """Whether two arms differ enough in size and spread to mislead a permutation test, by Brown and Forsythe's test.

    Along the last axis are each arm's mean absolute and squared deviation from its median, and its size.
    """
    n, inverse = sizes.sum(axis=-1), (1 / sizes).sum(axis=-1)
    within = np.vecdot(squares - deviations**2, sizes) / (n - 2)
    t = (deviations[..., 0] - deviations[..., 1]) / np.sqrt(within * inverse)
    # Relabelling gives the difference the pooled variance, where its own is Welch's.
    distortion = (squares / sizes).sum(axis=-1) / (np.vecdot(squares, sizes) / n * inverse)
    return (two_sided_p(t, n - 2) < UNLIKELY) & (abs(np.log(distortion)) > 0.15)


def sample_ratio_p(units: dict[str, int], shares: dict[str, float], buckets: int = 0) -> float:
    """Pearson's chi-squared test of the arms' sizes against their planned shares.

    With `buckets`, the sizes are a sketch's estimates, and one's variance is size² / filled buckets, not size.
    """
    seen, planned = np.array([units.get(arm, 0) for arm in shares]), np.array(list(shares.values()))
    if not seen.any():
        return 1
    expected = planned / planned.sum() * seen.sum()
    precision = -np.expm1(-expected / buckets) * buckets / expected**2 if buckets else 1 / expected
    expected *= (precision * expected) @ seen / (precision @ expected**2)
    return float(chdtrc(len(seen) - 1, precision @ (seen - expected) ** 2))
