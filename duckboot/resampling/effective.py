"""How many equal, independent units a sample is worth.

To first order, an estimate's error is a sum with a term for each unit: its influence. Weights, uneven clusters and
leverage make a few terms carry much of that sum, and shrink just those units' residuals. A working model of each
term's variance says by how much, and how many degrees of freedom the corrected variance has (Bell and McCaffrey, 2002).

Units run along the last axis, and any leading axes are groups. `counts` says how many units share each position, so
zeros there pad a short group.
"""

import numpy as np

from duckboot.support.arrays import Floats, Integers

# The shares of the variance that the working model may give to rows of a unit moving together.
_CORRELATIONS = np.array([0, 0.01, 0.03, 0.08, 0.2, 0.45, 0.9])[:, None]


def total(values: Floats, counts: Floats) -> Floats:
    return np.vecdot(values, counts)[..., None]


def kish(masses: Floats, counts: Floats) -> Floats:
    """Kish's effective size: the number of equal units whose mean is as precise as that of these."""
    return np.vecdot(masses, counts) ** 2 / np.vecdot(masses**2, counts)


def working_variances(independent: Floats, correlated: Floats, residuals: Floats, counts: Floats) -> Floats:
    """Each unit's expected squared influence, up to a factor.

    It lies between what it would be if a unit's rows were `independent`, and if they were wholly `correlated`. The
    mixes of the two are averaged by the residuals' likelihood.
    """
    independent, correlated = (np.nan_to_num(each / total(each, counts)) for each in (independent, correlated))
    mixes = independent[..., None, :] + _CORRELATIONS * (correlated - independent)[..., None, :]
    modelled = independent > 1e-12 * independent.max(axis=-1, keepdims=True)
    present = (counts * modelled)[..., None, :]
    variances = np.where(modelled[..., None, :], mixes, 1)
    squares = residuals[..., None, :] ** 2 / variances
    size, scale = present.sum(axis=-1), np.vecdot(squares, present)
    deviance = np.vecdot(np.log(variances), present) + size * np.log(scale)
    # Heavy tails make a normal likelihood too sure of itself.
    kurtosis = (size * np.vecdot(squares**2, present) / scale**2).min(axis=-1, keepdims=True)
    likelihoods = np.nan_to_num(
        np.exp((deviance.min(axis=-1, keepdims=True) - deviance) / np.maximum(kurtosis - 1, 2)), nan=1
    )
    return (likelihoods[..., None, :] @ mixes)[..., 0, :] / likelihoods.sum(axis=-1, keepdims=True)


def leverage_correction(leverages: Floats, variances: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
    """For a weighted mean, in which each unit has a share `leverages` of the weight.

    Returns the factor that makes each squared influence unbiased, the same for their sum, and the degrees of freedom.
    """
    h, q = leverages, variances / total(variances, counts)
    expected = q * (1 - 2 * h) + h**2
    factors = np.where(expected > 1e-14 * q, q / expected, 0)
    # The influences have covariance diag(q) + h g' + g h'. Satterthwaite's formula needs the trace of its square.
    g, weights = h / 2 - q, factors * counts
    diagonal = np.vecdot(q * (q + 4 * h * g), factors * weights)
    rest = np.vecdot(h * g, weights) ** 2 + np.vecdot(h * h, weights) * np.vecdot(g * g, weights)
    return factors, 1 / np.vecdot(expected, counts), np.fmax(1 / (diagonal + 2 * rest), 1)


def within_strata(influence: Floats, counts: Floats, starts: Integers, fixed: Floats) -> Floats:
    """Influences about their stratum's mean, scaled for the degree of freedom which that costs.

    A stratum whose size is not `fixed` keeps its mean, since its count of units is noise too.
    """
    sizes = np.add.reduceat(counts, starts, axis=-1)
    means = np.add.reduceat(influence * counts, starts, axis=-1) / sizes * fixed
    lengths = np.diff(starts, append=counts.shape[-1])
    scales = np.sqrt(sizes / np.maximum(sizes - fixed, 1))
    return (influence - np.repeat(means, lengths, axis=-1)) * np.repeat(scales, lengths, axis=-1)


def centring_noise(variances: Floats, counts: Floats, starts: Integers, fixed: Floats) -> Floats:
    """What centring within strata adds to the reciprocal of the degrees of freedom."""
    q = variances / total(variances, counts)
    sizes, sums, squares = (np.add.reduceat(each * counts, starts, axis=-1) for each in (1, q, q**2))
    return ((sums**2 - squares) * fixed / np.maximum(sizes - 1, 1) ** 2).sum(axis=-1)


def satterthwaite(variances: Floats, degrees_of_freedom: Floats) -> Floats:
    """The degrees of freedom of a sum of independent variances, which run along the last axis."""
    shares = variances / variances.sum(axis=-1, keepdims=True)
    return np.fmax(1 / (shares**2 / degrees_of_freedom).sum(axis=-1), degrees_of_freedom.min(axis=-1))
