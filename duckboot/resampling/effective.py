"""How many equal, independent units a sample is worth.

To first order, an estimate's error is a sum with a term for each unit: its influence. Weights, uneven clusters and
leverage make a few terms carry much of that sum, and shrink just those units' residuals. A working model of each
term's variance says by how much, and how many degrees of freedom the corrected variance has (Bell and McCaffrey, 2002).

Units run along the last axis, and any leading axes are groups. `counts` says how many units share each position, so
zeros there pad a short group.
"""

from dataclasses import dataclass

import numpy as np

from duckboot.support.arrays import Floats, Integers

# The shares of the variance that the working model may give to rows of a unit moving together.
_CORRELATIONS = np.array([0, 0.01, 0.03, 0.08, 0.2, 0.45, 0.9])[:, None]


def sum_over_units(values: Floats, counts: Floats) -> Floats:
    return np.vecdot(values, counts)[..., None]


def kish_size(masses: Floats, counts: Floats) -> Floats:
    """Kish's effective size: the number of equal units whose mean is as precise as that of these."""
    return np.vecdot(masses, counts) ** 2 / np.vecdot(masses**2, counts)


def working_variances(independent: Floats, correlated: Floats, residuals: Floats, counts: Floats) -> Floats:
    """Each unit's expected squared influence, up to a factor.

    It lies between what it would be if a unit's rows were `independent`, and if they were wholly `correlated`. The
    mixes of the two are averaged by the residuals' likelihood.
    """
    independent, correlated = (np.nan_to_num(each / sum_over_units(each, counts)) for each in (independent, correlated))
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
    h, q = leverages, variances / sum_over_units(variances, counts)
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
    q = variances / sum_over_units(variances, counts)
    sizes, sums, squares = (np.add.reduceat(each * counts, starts, axis=-1) for each in (1, q, q**2))
    return ((sums**2 - squares) * fixed / np.maximum(sizes - 1, 1) ** 2).sum(axis=-1)


def satterthwaite(variances: Floats, degrees_of_freedom: Floats) -> Floats:
    """The degrees of freedom of a sum of independent variances, which run along the last axis."""
    shares = variances / variances.sum(axis=-1, keepdims=True)
    return np.fmax(1 / (shares**2 / degrees_of_freedom).sum(axis=-1), degrees_of_freedom.min(axis=-1))


# Each unit's influence on least-squares coefficients, corrected for leverage: HC2, and for clusters CR2.
# It all follows from each unit's sums of products, so rows are never needed. Units run along the last axis, and any
# leading axes are groups.


# Leverages add up to the number of coefficients. So beyond this many units for each, none has over a hundredth.
_INFLUENTIAL = 100
_ENTRIES = 1 << 23  # the most that those units' matrices may have in all
_COLLINEAR = 1e-10  # the share of a predictor's variance that the others must leave unexplained


@dataclass(frozen=True)
class Coefficients:
    """Arrays with a position for each coefficient."""

    influence: Floats  # its squares add up to the variance
    variances: Floats  # what the working model expects of those squares
    degrees_of_freedom: Floats
    units: Floats  # Kish's effective size; 1 where a single unit decides the coefficient

    @classmethod
    def combined(cls, fits: list["Coefficients"], slopes: list[float]) -> "Coefficients":
        """Of a function of several fits, which has these derivatives. It is as uncertain as the least of them."""
        return cls(
            np.sum([fit.influence * slope for fit, slope in zip(fits, slopes, strict=True)], axis=0),
            np.sum([fit.variances for fit in fits], axis=0),
            np.min([fit.degrees_of_freedom for fit in fits], axis=0),
            np.min([fit.units for fit in fits], axis=0),
        )


def redundant_predictors(covariance: Floats) -> np.ndarray:
    """Which predictors are constant, or are combinations of earlier ones. The sweep operator takes them in turn."""
    own = np.diagonal(covariance, axis1=-2, axis2=-1)
    left, found = covariance.copy(), np.zeros(own.shape, bool)
    for j in range(own.shape[-1]):
        found[..., j] = ~(left[..., j, j] > _COLLINEAR * own[..., j])
        pivot = np.where(found[..., j], np.inf, left[..., j, j])
        left = left - left[..., :, j, None] * left[..., None, j, :] / pivot[..., None, None]
    return found


def coefficient_influence(
    products: Floats, places: Integers, outcomes: Floats, contrasts: Floats, weights: Floats, counts: Floats
) -> Coefficients:
    """Row `places[i, j]` of `products` holds each unit's sum of x_i × x_j, and row i of `outcomes` that of x_i × y.

    The first x is the constant 1. Each row of `contrasts` makes one reported coefficient from the fitted ones.
    `weights` is the survey weight that a unit's sums already include.
    """
    basis = (places[..., None] == np.arange(products.shape[-2])).astype(float)
    gram = np.vecdot(products, counts[..., None, :])[..., places]
    scale = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))
    # With this root, root' × gram × root is the identity.
    root = np.linalg.inv(np.linalg.cholesky(gram / scale[..., :, None] / scale[..., None, :])).mT / scale[..., :, None]
    inverse = root @ root.mT
    fitted = np.vecdot(inverse, np.vecdot(outcomes, counts[..., None, :])[..., None, :])
    scores = outcomes - np.einsum("ijk,...j->...ik", basis, fitted) @ products
    loadings, each = contrasts @ inverse, counts[..., None, :]

    leverages = (np.einsum("ijk,...ij->...k", basis, inverse)[..., None, :] @ products)[..., 0, :]
    influence = loadings @ scores / np.sqrt(np.maximum(1 - leverages, 0.5))[..., None, :]
    independent = np.maximum(np.tensordot(loadings[..., None] * loadings[..., None, :], basis) @ products, 0)
    shifted = loadings @ products[..., places[0], :]  # the response to a change in all of a unit's outcomes

    top = np.argsort(-leverages, axis=-1)[..., None, : min(_INFLUENTIAL * len(places), _ENTRIES // places.size)]
    top_products, top_scores = (np.take_along_axis(values, top, axis=-1) for values in (products, scores))
    exact, directions, decisive = _influential(top_products.mT[..., places], top_scores.mT, root, contrasts)
    np.put_along_axis(influence, top, exact, axis=-1)

    # A coefficient at a time, since the working model takes many times the memory of its arguments.
    by_coefficient = zip(*(np.moveaxis(own, -2, 0) for own in (independent, shifted, influence)), strict=True)
    variances = np.stack([working_variances(a * weights, b**2, c, counts) for a, b, c in by_coefficient], axis=-2)
    variances /= sum_over_units(variances, each)
    independent /= sum_over_units(independent, each)
    q, even, top_counts = (np.take_along_axis(values, top, axis=-1) for values in (variances, independent, each))
    lengths = np.vecdot(directions, directions)
    # The correction assumes equal errors. A unit whose error is larger pulls the fit further, and hides more of it.
    hidden = np.nan_to_num(q * (1 + lengths) / (q + even * lengths), nan=1)
    np.put_along_axis(influence, top, exact * np.sqrt(hidden), axis=-1)
    crossed = directions.mT @ (directions * (q * top_counts)[..., None])
    noise = np.vecdot(variances**2, each) + (crossed**2).sum(axis=(-2, -1)) - np.vecdot((q * lengths) ** 2, top_counts)
    units = np.where(decisive, 1, np.maximum(kish_size(np.sqrt(variances), each), 2))
    return Coefficients(influence, variances, np.fmax(1 / noise, 1), units)


def _influential(grams: Floats, scores: Floats, root: Floats, contrasts: Floats) -> tuple[Floats, Floats, Floats]:
    """For the units of most leverage, which here come before the axes of their matrices.

    Returns their influence, vectors whose products are the correlations between those influences, and whether some
    unit alone decides each coefficient. Such a unit has no residual to show its error.
    """
    hats, axes = np.linalg.eigh(root.mT[..., None, :, :] @ grams @ root[..., None, :, :])
    loadings = (contrasts @ root)[..., None, :, :] @ axes
    alone = hats > 1 - 1e-7
    stretch = np.where(alone, 0, 1 / np.sqrt(abs(1 - hats)))
    along = ((scores @ root)[..., None, :] @ axes)[..., 0, :]
    influence = np.vecdot(loadings, (stretch * along)[..., None, :])
    variances = np.vecdot(loadings**2, hats[..., None, :])
    directions = (loadings * (hats * stretch)[..., None, :]) @ axes.mT
    directions = np.nan_to_num(directions / np.sqrt(variances)[..., None], posinf=0, neginf=0)
    unseen = np.vecdot(loadings**2, alone[..., None, :]).sum(axis=-2)
    return influence.mT, directions.swapaxes(-3, -2), unseen > 0.25 * ((contrasts @ root) ** 2).sum(axis=-1)
