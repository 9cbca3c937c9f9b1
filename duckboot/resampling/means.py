"""A shortcut for a mean, a ratio or a total: its resamples follow from two numbers for each unit.

Let u be a unit's influence, and w its share of the denominator. With U and W their weighted sums, a resample moves the
estimate by d = U / W, and its own variance is that of the sum of u − d × w, over W². Both are scaled to about 1, so
single precision can serve, at twice the speed. Where a resample would be left with next to no spread or denominator,
the general route is taken. The derivation is our own.
"""

import numpy as np

from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.bootstrap import Bootstrap, Progress, ReplicateMoments, replicate_moments
from duckboot.resampling.draws import batch_sizes
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.linearisation import Linearisation
from duckboot.resampling.seeds import Stream
from duckboot.support.arrays import Floats, concatenate_parts

SINGLE_FLOOR = 1e-4  # of a variance or denominator that is about 1: below it, single precision leaves too few digits
# With so many units that differ from the commonest value, and that have a denominator, every resample draws some.
_FEWEST_UNLIKE = 12
_ADDS_UP = 1e-7  # in standard errors: how nearly the influences must add up, for the metric to be a plain ratio


def bootstrap_mean(
    linearisation: Linearisation, count: int, studentize: bool, single: bool, progress: Progress
) -> Bootstrap | None:
    """Return the bootstrap of one arm's mean, ratio or total by a shortcut, or None if the general route is needed.

    With u for a unit's scaled influence, and `shares` for its part of the denominator, a resample moves the estimate by
    sum(u) / sum(shares), so only those columns are resampled. `studentize` adds each resample's t, and `single` asks
    for single precision. None comes back if the metric is no ratio of two sums, or if a resample could be left with
    next to no spread or denominator.
    """
    design = linearisation.design
    [member], [stratum], frequencies = design.members, design.strata, design.frequencies
    masses = member.statistic.masses
    if len(masses) > 1:
        return None
    shares = 0 * masses[0] if member.is_total else masses[0] / np.vecdot(masses[0], frequencies)[:, None]
    influence = linearisation.jackknife.changes[0] * (1 - shares)
    error = np.sqrt(np.vecdot(influence**2, frequencies))
    # The influences add up exactly in a plain ratio, to nothing, and in a plain total, to the whole.
    expected_sum = design.estimate[0] if member.is_total else 0
    is_ratio = abs(np.vecdot(influence, frequencies) - expected_sum) < _ADDS_UP * error
    # The units outside the commonest cell or, if they are fewer, those that add to the denominator.
    unlike = np.minimum(design.units - frequencies.max(axis=-1), np.vecdot(masses[0] > 0, frequencies))
    if not uniform_or_split(is_ratio & (unlike >= _FEWEST_UNLIKE) & np.isfinite(error)):
        return None

    n = design.units[:, None]
    if member.is_total and stratum.scheme != "poisson":  # a fixed number of units adds no error
        influence = influence - design.estimate[0, :, None] / n
        error = np.sqrt(np.vecdot(influence**2, frequencies))
    u = influence / error[:, None]
    # Whether the denominator is the same in every resample, so that it need not be resampled.
    is_affine = member.is_total or uniform_or_split((shares == shares[:, :1]).all(axis=-1))
    bessel_factor = n / (n - 1) if stratum.scheme == "multinomial" else np.ones(n.shape)
    columns = [u] if is_affine else [u, shares]
    if studentize:
        squares = [u * u] if is_affine else [u * u, -2 * u * shares, shares * shares]
        columns += [square * bessel_factor for square in squares]
    seeds = design.seeds.numbered(stratum.number)
    sampler = IidSampler.seeded(frequencies, stratum.scheme, seeds, Stream.RESAMPLES, exact=False, size=None)
    # `lowest` is the least denominator or variance of any resample, on a scale where the sample's are about 1.
    moves, pivots, lowest = [], [], np.ones(len(n))
    for batch in batch_sizes(count, len(columns)):
        sums = sampler.plain_sums(np.array(columns), batch, single)
        if member.is_total:
            sums[0] -= np.vecdot(u, frequencies)[:, None]
        moves.append(sums[0] if is_affine else sums[0] / sums[1])
        if not is_affine:
            lowest = np.minimum(lowest, sums[1].min(axis=-1))
        if studentize:
            variance = _resample_variance(sums, moves[-1], is_affine, (bessel_factor - 1).astype(sums.dtype))
            lowest = np.minimum(lowest, variance.min(axis=-1))
            pivots.append(np.divide(sums[0], np.sqrt(variance, out=variance), out=variance))
        progress(batch / count)
    if not uniform_or_split(lowest > SINGLE_FLOOR):
        return None

    moved = concatenate_parts(moves, -1)
    values, spread = moved * error[:, None], replicate_moments(moved)
    values += design.estimate[0, :, None]
    known = {0: ReplicateMoments(spread.defined, design.estimate[0] + spread.mean * error, spread.variance * error**2)}
    if not studentize:
        return Bootstrap(linearisation, values[None], known=known)
    covariance = (error**2 * bessel_factor[:, 0])[None, None]
    return Bootstrap(linearisation, values[None], covariance, t=concatenate_parts(pivots, -1), known=known)


def _resample_variance(sums: Floats, moves: Floats, is_affine: bool, centring: Floats) -> Floats:
    """Return each resample's variance of its summed influences, as [group, resample]. This overwrites `sums`.

    If the denominator is the same in every resample (`is_affine`), the sums are of u and u², and the spread is taken
    about the resample's own mean. In a ratio they are of u, w, u², −2uw and w², and the variance is the sum of (u −
    move × w)², where u is a unit's influence and w its share of the denominator.

    The root of this variance is the divisor of the resample's t. `moves` is how far each resample moves the estimate,
    and `centring` is 1 / (n − 1), or 0 where no Bessel correction applies.
    """
    if is_affine:
        squares = moves * moves
        squares *= centring
        return np.subtract(sums[1], squares, out=sums[1])
    variance = sums[4]
    variance *= moves
    variance += sums[3]
    variance *= moves
    variance += sums[2]
    return variance
