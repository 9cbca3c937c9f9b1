"""These tests lie behind the flags and the validity checks. In their arrays, any leading axes are groups."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, stdtr

from duckboot.support.arrays import Floats

UNLIKELY = 0.001  # the p-value below which a check fails; it is low, since every report runs many checks

_NORMAL_QUARTILE_RANGE = 1.349  # the distance between a normal distribution's quartiles, in standard deviations
_USUAL_SHARE = 0.25  # a median that over this share of the units have is a lump, such as the zeros of revenue
_FEWEST_FOR_QUARTILES = 10  # the quartiles of fewer units say too little of the bulk
# Tails are heavy if the standard deviation is over 1.5 + 4 / √n times the bulk's. The second term allows for noise.
_HEAVY_RATIO, _HEAVY_RATIO_NOISE = 1.5, 4
_SKEWNESS_ERRORS, _KURTOSIS_ERRORS = 2.2, 3  # together, these are passed by about 3% of normal samples
_VALUE_ROUNDING = 1e-9  # influence values that differ by this share of their scale are the same value
_MEAN_ROUNDING = 1e-12  # means that differ by this share of their size differ only by rounding
_MATERIAL_LOG_RATIO = 0.15  # a variance that is too small by this much takes a 5% test to about 7%

# A figure's shape is seen along straight paths from its inputs' estimates, at 0, to their values in some resamples, at
# 1. These are the stops on a path, which reach two steps past each end.
PATH_STOPS = np.arange(-2, 11) / 8
_BEND = 0.07  # of a figure's moves, by which it leaves a straight line if it divides by a mean six errors from zero


def spreads_beyond_bulk(values: Floats, counts: Floats) -> np.ndarray:
    """Return whether the values' standard deviation is far more than that of a normal with the same quartiles.

    This test of heavy tails is our own. `counts` says how many units have each value. The usual value of mostly-zero
    data is left out first, or any purchase at all would count as a tail.
    """
    order = np.argsort(values, axis=-1)
    values, counts = np.take_along_axis(values, order, axis=-1), np.take_along_axis(counts, order, axis=-1)
    median = _quantile(values, counts, 0.5)
    at_median = abs(values - median[..., None]) <= _VALUE_ROUNDING * abs(values).max(axis=-1, keepdims=True)
    has_lump = np.vecdot(at_median, counts) > counts.sum(axis=-1) * _USUAL_SHARE
    counts = np.where(at_median & has_lump[..., None], 0, counts)

    n = counts.sum(axis=-1)
    mean = np.vecdot(values, counts) / n
    deviation = np.sqrt(np.vecdot((values - mean[..., None]) ** 2, counts) / n)
    low, high = _quantile(values, counts, 0.25), _quantile(values, counts, 0.75)
    # Small counts may have equal quartiles, and then the step from the usual value is their scale.
    step = np.maximum(high, median) - np.minimum(low, median)
    bulk_deviation = np.where(high - low <= _VALUE_ROUNDING * deviation, step, high - low) / _NORMAL_QUARTILE_RANGE
    most_ratio = _HEAVY_RATIO + _HEAVY_RATIO_NOISE / np.sqrt(n)
    return (n >= _FEWEST_FOR_QUARTILES) & (deviation > most_ratio * bulk_deviation)


def is_bent(paths: Floats) -> np.ndarray:
    """Return whether a figure is far from a straight line, either halfway to its resamples or at its estimate.

    `paths` has its values as [stop of `PATH_STOPS`, ..., resample]. This test, and that for a pole, are our own.
    """
    behind, start, ahead, middle, end = paths[np.isin(PATH_STOPS, [-0.25, 0, 0.25, 0.5, 1])]
    departures = np.hypot(start - (behind + ahead) / 2, middle - (start + end) / 2)
    is_known = np.isfinite(departures)
    departure, move = (np.linalg.norm(np.where(is_known, each, 0), axis=-1) for each in (departures, end - start))
    return departure > _BEND * move + _MEAN_ROUNDING * np.linalg.norm(start, axis=-1)


def share_past_pole(paths: Floats) -> Floats:
    """Return the share of a figure's `paths`, laid out as for `is_bent`, on which a denominator changes sign.

    There the figure runs off ever faster, leaps back in one step, and slows down again. Its step more than doubles on
    the way in and more than halves on the way out, as that of 1 / x does. A kink or a plain jump does neither.
    """
    steps = np.diff(np.where(np.isfinite(paths), paths, np.nan), axis=0)
    far_before, before, leap, after, far_after = (steps[place : len(steps) - 4 + place] for place in range(5))
    runs_off = (before * far_before > 2 * far_before**2) & (after * far_after > 2 * far_after**2)
    return (runs_off & (leap * before < 0) & (leap * after < 0)).any(axis=0).mean(axis=-1)


def has_long_tail(deviations: Floats, counts: Floats) -> np.ndarray:
    """Return whether values that are centred on zero have more skewness, or more kurtosis, than normal ones would.

    For n normal values these have standard errors of about √(6 / n) and √(24 / n). `counts` says how many units have
    each value.
    """
    n = counts.sum(axis=-1)
    scores = deviations / np.sqrt(np.vecdot(deviations**2, counts) / n)[..., None]
    squares = scores**2
    skewness, kurtosis = np.vecdot(squares * scores, counts) / n, np.vecdot(squares**2, counts) / n
    return (abs(skewness) > _SKEWNESS_ERRORS * np.sqrt(6 / n)) | (kurtosis - 3 > _KURTOSIS_ERRORS * np.sqrt(24 / n))


def _quantile(ordered: Floats, counts: Floats, share: float) -> Floats:
    """Return the first of the sorted values at which the running count reaches `share` of the whole."""
    running = np.cumsum(counts, axis=-1)
    position = (running >= share * running[..., -1:]).argmax(axis=-1)
    return np.take_along_axis(ordered, position[..., None], -1)[..., 0]


def shares_p(shares: Floats, sizes: Floats) -> Floats:
    """Return the p-value of Pearson's χ² test that two arms, along the last axis, have the same share."""
    overall = np.vecdot(shares, sizes) / sizes.sum(axis=-1)
    variance = overall * (1 - overall) * (1 / sizes).sum(axis=-1)
    return chdtrc(1, np.nan_to_num((shares[..., 0] - shares[..., 1]) ** 2 / variance))


def sample_ratio_p(
    units: dict[str, int], shares: dict[str, float], buckets: int = 0, design_effect: float = 1
) -> float:
    """Return the p-value of Pearson's χ² test that the arms' numbers of `units` follow their planned `shares`.

    With `buckets`, the numbers are a sketch's estimates from that many buckets. An estimate's variance is then its
    square over the buckets expected to be filled, where a count's is the count itself. So each arm is weighted by one
    over its variance, and the overall size is fitted with those weights, which changes nothing for exact counts.

    Units that were dealt in clusters have their χ² divided by the `design_effect` (Rao and Scott, 1981).
    """
    observed, planned = np.array([units.get(arm, 0) for arm in shares]), np.array(list(shares.values()))
    if not observed.any():
        return 1
    expected = planned / planned.sum() * observed.sum()
    if buckets:
        filled_buckets = -np.expm1(-expected / buckets) * buckets
        precision = filled_buckets / expected**2
    else:
        precision = 1 / expected
    expected *= (precision * expected) @ observed / (precision @ expected**2)
    return float(chdtrc(len(observed) - 1, precision @ (observed - expected) ** 2 / design_effect))


def balance_t(means: Floats, covariance: Floats, sizes: Floats) -> Floats:
    """Return the t statistic of two arms' difference in a covariate's mean. The arms run along the last axes.

    Far out in a tail, a skewed covariate fools Welch's t when a small arm lacks the large values, and the pooled t when
    it has one. So this is the smaller of the two. A difference that is only rounding has a t of 0.
    """
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    welch_variance = variances.sum(axis=-1)
    pooled_variance = np.vecdot(variances, sizes**2) / sizes.sum(axis=-1) * (1 / sizes).sum(axis=-1)
    variance = np.maximum(welch_variance, pooled_variance) - 2 * covariance[..., 0, 1]
    gap, rounding = means[..., 0] - means[..., 1], _MEAN_ROUNDING * abs(means).max(axis=-1)
    return np.where(abs(gap) > rounding, gap / np.sqrt(np.maximum(variance, rounding**2)), 0)


def two_sided_p(t: ArrayLike, degrees_of_freedom: ArrayLike) -> Floats:
    """Return the chance that Student's t lies at least as far from zero as `t`."""
    return 2 * stdtr(degrees_of_freedom, -np.abs(t))


def spreads_differ(deviations: Floats, squares: Floats, sizes: Floats) -> np.ndarray:
    """Return whether two arms differ enough in size and spread to mislead a permutation test.

    Along the last axis are each arm's mean absolute and mean squared deviation from its median, and its size. Both of
    these must hold:

    1. The spreads differ by Brown and Forsythe's (1974) test, which is a t test of the absolute deviations.
    2. It matters: relabelling gives the difference the pooled variance, and that is far from its true one, Welch's.
    """
    n, inverse_sizes = sizes.sum(axis=-1), (1 / sizes).sum(axis=-1)
    within_variance = np.vecdot(squares - deviations**2, sizes) / (n - 2)
    t = (deviations[..., 0] - deviations[..., 1]) / np.sqrt(within_variance * inverse_sizes)
    welch_variance = (squares / sizes).sum(axis=-1)
    pooled_variance = np.vecdot(squares, sizes) / n * inverse_sizes
    return (two_sided_p(t, n - 2) < UNLIKELY) & (abs(np.log(welch_variance / pooled_variance)) > _MATERIAL_LOG_RATIO)
