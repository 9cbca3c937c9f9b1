"""Corrections for leverage, and how many equal, independent units a sample is worth.

To first order, an estimate's error is a sum with a term for each unit: its influence. Weights, uneven clusters and
leverage make a few terms carry much of that sum, and shrink just those units' residuals. A working model of each term's
variance says by how much, and how many degrees of freedom the corrected variance has (Bell and McCaffrey, 2002). Means
come first here, and then least-squares coefficients.

Units run along the last axis, and any leading axes are groups. `counts` says how many units share each position, so
zeros there pad a short group.
"""

import numpy as np

from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

# The shares of the variance that the working model may give to rows of a unit moving together.
_CORRELATIONS = np.array([0, 0.01, 0.03, 0.08, 0.2, 0.45, 0.9])[:, None]
_NO_VARIANCE = 1e-12  # a unit's variance below this share of the largest is rounding, and is not modelled
_NO_RESIDUAL = 1e-14  # a unit's expected squared residual below this share of its variance is rounding

# Leverages add up to the number of coefficients. So beyond this many units for each, none has over a hundredth.
_INFLUENTIAL_UNITS = 100
_MOST_ENTRIES = 1 << 23  # the most that those units' matrices may have in all
_COLLINEAR = 1e-10  # the share of a predictor's variance that the others must leave unexplained
_FULL_LEVERAGE = 1 - 1e-7  # from here a leverage is 1 but for rounding, and the unit's residual shows nothing
_DECISIVE_SHARE = 0.25  # a coefficient rests on single units if more than this share of its variance is theirs


def sum_over_units(values: Floats, counts: Floats) -> Floats:
    """Return the sum of the values over all the units, keeping the last axis so that it can divide them."""
    return np.vecdot(values, counts)[..., None]


def kish_size(masses: Floats, counts: Floats) -> Floats:
    """Return Kish's (1965) effective size: the number of equal units whose mean is as precise as this weighted one."""
    return np.vecdot(masses, counts) ** 2 / np.vecdot(masses**2, counts)


def working_variances(independent: Floats, correlated: Floats, residuals: Floats, counts: Floats) -> Floats:
    """Return each unit's expected squared influence, up to a factor, for a leverage correction to rest on.

    It lies between what it would be if a unit's rows were `independent`, and if they were wholly `correlated`. A grid
    of mixes of the two is averaged by the normal likelihood of the `residuals`. The model is our own.
    """
    independent, correlated = (
        np.nan_to_num(extreme / sum_over_units(extreme, counts)) for extreme in (independent, correlated)
    )
    mixes = independent[..., None, :] + _CORRELATIONS * (correlated - independent)[..., None, :]
    modelled = independent > _NO_VARIANCE * independent.max(axis=-1, keepdims=True)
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
    """Return the corrections to a weighted mean's variance, given each unit's share `leverages` of the weight.

    A heavy unit pulls the mean towards itself, and so its residual understates its error. The three results are the
    factor that makes each squared influence unbiased, the same factor for their sum, and the degrees of freedom of the
    corrected sum. All hold under the working `variances` (Bell and McCaffrey, 2002).
    """
    h, q = leverages, variances / sum_over_units(variances, counts)
    expected = q * (1 - 2 * h) + h**2
    factors = np.where(expected > _NO_RESIDUAL * q, q / expected, 0)
    # The influences have covariance diag(q) + h g' + g h'. Satterthwaite's formula needs the trace of its square.
    g, weights = h / 2 - q, factors * counts
    diagonal = np.vecdot(q * (q + 4 * h * g), factors * weights)
    rest = np.vecdot(h * g, weights) ** 2 + np.vecdot(h * h, weights) * np.vecdot(g * g, weights)
    return factors, 1 / np.vecdot(expected, counts), np.fmax(1 / (diagonal + 2 * rest), 1)


def within_strata(influence: Floats, counts: Floats, starts: Integers, fixed: Floats) -> Floats:
    """Return the influences about their stratum's mean, scaled up for the degree of freedom which that costs.

    `starts` has each stratum's first unit. A stratum whose size is not `fixed` (0 in place of 1) keeps its mean, since
    its count of units is noise too.

    Drawing a fixed number of units from each stratum removes the differences between strata from an estimate's error,
    so they must not count in its variance.
    """
    sizes = np.add.reduceat(counts, starts, axis=-1)
    means = np.add.reduceat(influence * counts, starts, axis=-1) / sizes * fixed
    lengths = np.diff(starts, append=counts.shape[-1])
    scales = np.sqrt(sizes / np.maximum(sizes - fixed, 1))
    return (influence - np.repeat(means, lengths, axis=-1)) * np.repeat(scales, lengths, axis=-1)


def centring_noise(variances: Floats, counts: Floats, starts: Integers, fixed: Floats) -> Floats:
    """Return what centring within strata of `fixed` size adds to the reciprocal of the degrees of freedom.

    Each stratum's mean is estimated from its own units, which leaves the variance less well known, and so widens a t
    interval. `starts` has each stratum's first unit, and `fixed` is 1 for a stratum of fixed size and otherwise 0.
    """
    q = variances / sum_over_units(variances, counts)
    sizes, sums, squares = (np.add.reduceat(power * counts, starts, axis=-1) for power in (1, q, q**2))
    return ((sums**2 - squares) * fixed / np.maximum(sizes - 1, 1) ** 2).sum(axis=-1)


def satterthwaite(variances: Floats, degrees_of_freedom: Floats) -> Floats:
    """Return Satterthwaite's (1946) degrees of freedom for a sum of independent variances along the last axis."""
    shares = variances / variances.sum(axis=-1, keepdims=True)
    return np.fmax(1 / (shares**2 / degrees_of_freedom).sum(axis=-1), degrees_of_freedom.min(axis=-1))


@record
class CoefficientInfluence:
    """Each unit's influence on some regression coefficients, and what the sample is worth for each of them.

    Every array has a position for each coefficient. `influence` and `variances` also have a last axis of units.
    """

    influence: Floats  # its squares add up to the variance
    variances: Floats  # what the working model expects of those squares
    degrees_of_freedom: Floats
    units: Floats  # Kish's effective size; 1 where a single unit decides the coefficient

    @classmethod
    def combined(cls, fits: list["CoefficientInfluence"], slopes: list[float]) -> "CoefficientInfluence":
        """Return the influence on a function of several fits, whose derivatives with respect to them are `slopes`.

        The function gets the degrees of freedom, and the effective size, of the least certain fit.
        """
        return cls(
            np.sum([fit.influence * slope for fit, slope in zip(fits, slopes, strict=True)], axis=0),
            np.sum([fit.variances for fit in fits], axis=0),
            np.min([fit.degrees_of_freedom for fit in fits], axis=0),
            np.min([fit.units for fit in fits], axis=0),
        )


def redundant_predictors(covariance: Floats) -> np.ndarray:
    """Return a mask of the predictors that are constant, or are linear combinations of earlier ones.

    The sweep operator takes the predictors of covariance[..., i, j] in turn, and removes each one's part from the rest.

    A regression drops these predictors, since it could not tell their coefficients apart.
    """
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    unexplained, is_redundant = covariance.copy(), np.zeros(variances.shape, bool)
    for j in range(variances.shape[-1]):
        is_redundant[..., j] = ~(unexplained[..., j, j] > _COLLINEAR * variances[..., j])
        pivot = np.where(is_redundant[..., j], np.inf, unexplained[..., j, j])
        unexplained = unexplained - unexplained[..., :, j, None] * unexplained[..., None, j, :] / pivot[..., None, None]
    return is_redundant


def coefficient_influence(
    products: Floats, places: Integers, outcomes: Floats, contrasts: Floats, weights: Floats, counts: Floats
) -> CoefficientInfluence:
    """Return each unit's influence on least-squares coefficients, corrected for leverage: HC2, and for clusters CR2.

    The influences give robust standard errors, with the degrees of freedom of Bell and McCaffrey (2002). It all follows
    from each unit's sums of products, so rows are never needed. Row `places[i, j]` of `products` holds each unit's sum
    of x_i × x_j, and row i of `outcomes` that of x_i × y. The first x is the constant 1.

    Each row of `contrasts` makes one reported coefficient from the fitted ones. `weights` is the survey weight that a
    unit's sums already include, and `counts` says how many units share each position.
    """
    basis = (places[..., None] == np.arange(products.shape[-2])).astype(float)
    gram = np.vecdot(products, counts[..., None, :])[..., places]
    scale = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))
    # With this root, root' × gram × root is the identity.
    root = np.linalg.inv(np.linalg.cholesky(gram / scale[..., :, None] / scale[..., None, :])).mT / scale[..., :, None]
    inverse = root @ root.mT
    fitted = np.vecdot(inverse, np.vecdot(outcomes, counts[..., None, :])[..., None, :])
    scores = outcomes - np.einsum("ijk,...j->...ik", basis, fitted) @ products
    loadings, unit_counts = contrasts @ inverse, counts[..., None, :]

    # For most units one number, the trace of their block of the hat matrix, is correction enough.
    leverages = (np.einsum("ijk,...ij->...k", basis, inverse)[..., None, :] @ products)[..., 0, :]
    influence = loadings @ scores / np.sqrt(np.maximum(1 - leverages, 0.5))[..., None, :]
    independent = np.maximum(np.tensordot(loadings[..., None] * loadings[..., None, :], basis) @ products, 0)
    shifted = loadings @ products[..., places[0], :]  # the response to a change in all of a unit's outcomes

    # The units of most leverage get the exact correction, which needs a matrix for each.
    top = np.argsort(-leverages, axis=-1)[
        ..., None, : min(_INFLUENTIAL_UNITS * len(places), _MOST_ENTRIES // places.size)
    ]
    top_products, top_scores = (np.take_along_axis(values, top, axis=-1) for values in (products, scores))
    exact, directions, decisive = _exact_influence(top_products.mT[..., places], top_scores.mT, root, contrasts)
    np.put_along_axis(influence, top, exact, axis=-1)

    # A coefficient at a time, since the working model takes many times the memory of its arguments.
    by_coefficient = zip(*(np.moveaxis(array, -2, 0) for array in (independent, shifted, influence)), strict=True)
    variances = np.stack([working_variances(a * weights, b**2, c, counts) for a, b, c in by_coefficient], axis=-2)
    variances /= sum_over_units(variances, unit_counts)
    independent /= sum_over_units(independent, unit_counts)
    top_variances, top_independent, top_counts = (
        np.take_along_axis(values, top, axis=-1) for values in (variances, independent, unit_counts)
    )
    lengths = np.vecdot(directions, directions)
    # The correction assumes equal errors. A unit whose error is larger pulls the fit further, and hides more of it.
    hidden = np.nan_to_num(top_variances * (1 + lengths) / (top_variances + top_independent * lengths), nan=1)
    np.put_along_axis(influence, top, exact * np.sqrt(hidden), axis=-1)
    # The degrees of freedom are the reciprocal of the sum of the influences' squared covariances.
    crossed = directions.mT @ (directions * (top_variances * top_counts)[..., None])
    noise = (
        np.vecdot(variances**2, unit_counts)
        + (crossed**2).sum(axis=(-2, -1))
        - np.vecdot((top_variances * lengths) ** 2, top_counts)
    )
    units = np.where(decisive, 1, np.maximum(kish_size(np.sqrt(variances), unit_counts), 2))
    return CoefficientInfluence(influence, variances, np.fmax(1 / noise, 1), units)


def _exact_influence(grams: Floats, scores: Floats, root: Floats, contrasts: Floats) -> tuple[Floats, Floats, Floats]:
    """Return three arrays for the units of most leverage, of which the first is their CR2 influence on each contrast.

    CR2 is Bell and McCaffrey's (2002) correction for leverage. The second array has vectors whose products are the
    correlations between the influences, from which the degrees of freedom follow. The third says whether single units
    decide each coefficient: such a unit is fitted exactly, and has no residual to show its error.

    `grams` is each unit's X'X, as [..., unit, i, j], and `scores` is its X' × residuals. With `root`, root' × X'X ×
    root is the identity for the whole sample.
    """
    hats, axes = np.linalg.eigh(root.mT[..., None, :, :] @ grams @ root[..., None, :, :])
    loadings = (contrasts @ root)[..., None, :, :] @ axes
    alone = hats > _FULL_LEVERAGE
    stretch = np.where(alone, 0, 1 / np.sqrt(abs(1 - hats)))
    along = ((scores @ root)[..., None, :] @ axes)[..., 0, :]
    influence = np.vecdot(loadings, (stretch * along)[..., None, :])
    variances = np.vecdot(loadings**2, hats[..., None, :])
    directions = (loadings * (hats * stretch)[..., None, :]) @ axes.mT
    directions = np.nan_to_num(directions / np.sqrt(variances)[..., None], posinf=0, neginf=0)
    unseen = np.vecdot(loadings**2, alone[..., None, :]).sum(axis=-2)
    decisive = unseen > _DECISIVE_SHARE * ((contrasts @ root) ** 2).sum(axis=-1)
    return influence.mT, directions.swapaxes(-3, -2), decisive
