"""Shrinkage: many noisy estimates of like things inform one another, so that the luckiest are not taken at face value.

The model is Bayesian and hierarchical (Gelman and others, Bayesian Data Analysis, chapter 5):

1. An estimate is its true value plus normal noise, whose standard error is known.
2. The true values are drawn from one population, which has a centre, a spread and a shape. The shapes are normal,
   long-tailed and, for the effects of changes, mostly zero. Each is as likely as the others beforehand.
3. The spread has a half-Cauchy prior, whose scale is the median standard error. The centre of effects has a Cauchy
   prior about zero with that scale, and any other centre a flat one. Their posterior is worked out on a grid.
4. Each shape is a mixture of normals, so given the population a true value's posterior is one too, in closed form.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp, softmax

from duckboot.support.arrays import Floats
from duckboot.support.records import record

DRAWS = 2_000
_PARTS = 5  # the normals in each shape's mixture, which are equally likely
# A shape is the standard deviations of those normals, as multiples of the spread. One of 0 stands for no effect.
_NORMAL = np.ones(_PARTS)
_LONG_TAILS = np.array([0.6, 0.8, 1, 1.4, 2.6])  # near Student's t with 3 degrees of freedom
_MOSTLY_ZERO = np.array([0, 0, 0, 0, 2.0])
_NO_EFFECT = 0.2  # the spread of effects that are as good as zero, in median standard errors
_GRID_POINTS = 16  # along each of the grid's two axes
_ZOOMS = 8  # the most times that the grid is narrowed to where the posterior lies
_NEGLIGIBLE = 9  # a point of the grid is left behind if its log density is this far below the greatest
_FITTED_ESTIMATES = 2_000  # more would not move the population, so an even spread of this many stands for them all
_CHUNK = 100  # the estimates whose draws are held at once


@record
class Posterior:
    """This is what the estimates, taken together, say of their true values."""

    estimates: Floats
    errors: Floats
    centres: Floats  # [part, draw] of the means of the normals in the population's mixture
    spreads: Floats  # [part, draw] of their standard deviations

    def summarise(self, level: float) -> Floats:
        """Return the true values' posterior means and central intervals, as [mean or low or high, estimate]."""
        summary = np.empty((3, len(self.estimates)))
        for positions, means, draws in self.draw(np.arange(len(self.estimates))):
            summary[0, positions] = means
            summary[1:, positions] = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
        summary[1], summary[2] = summary[:2].min(axis=0), summary[::2].max(axis=0)  # a far tail can pull a mean outside
        return summary

    def draw(self, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Floats, Floats]]:
        """Yield, a chunk at a time, the `chosen` positions with their true values' means and draws[position, draw].

        All the values share each draw of the population, so a sum of draws allows for the doubt about it. They are
        drawn in order of size, so that the order of a table's rows cannot matter.
        """
        rng = np.random.default_rng(1)
        chosen = chosen[np.lexsort((self.errors[chosen], self.estimates[chosen]))]
        for positions in np.array_split(chosen, len(chosen) // _CHUNK + 1):
            estimates, noise = self.estimates[positions, None], self.errors[positions, None] ** 2
            centres, signal = self.centres[:, None], self.spreads[:, None] ** 2
            # These three are [part, position, draw]. `kept` is the share of a gap from the centre that is real.
            chances = softmax(_log_normal(estimates - centres, signal + noise), axis=0)
            kept = signal / (signal + noise)
            means = centres + kept * (estimates - centres)
            part = (rng.random(chances.shape[1:]) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
            draws = np.choose(part, means) + np.sqrt(np.choose(part, kept) * noise) * rng.standard_normal(part.shape)
            yield positions, (chances * means).sum(axis=0).mean(axis=1), draws


def fit_population(
    estimates: Floats,
    errors: Floats,
    weights: Floats | float = 1,
    *,
    are_effects: bool = False,
    may_have_long_tails: bool = True,
) -> Posterior:
    """Return the posterior for these estimates, whose standard `errors` are all above zero.

    `weights` says how much each counts towards the population: less than 1 for estimates that share their noise.
    `are_effects` says that they are the effects of changes, for which zero is a likely value. Where the noise
    is itself skewed, `may_have_long_tails` is false, or its far values would be taken for real.
    """
    weights = np.broadcast_to(weights, estimates.shape)
    order = np.lexsort((errors, estimates))
    fitted = order[np.linspace(0, len(order) - 1, min(len(order), _FITTED_ESTIMATES)).round().astype(int)]
    shapes = [_NORMAL]
    if may_have_long_tails:
        shapes.append(_LONG_TAILS)
    if are_effects:
        shapes.append(_MOSTLY_ZERO)
    grids = [_fit_shape(estimates[fitted], errors[fitted], weights[fitted], shape, are_effects) for shape in shapes]
    centres, spreads, log_masses = (np.concatenate(values, axis=-1) for values in zip(*grids, strict=True))
    # Evenly spaced steps through the posterior give each point its share of the draws, with no sampling noise.
    points = np.searchsorted(softmax(log_masses).cumsum(), (np.arange(DRAWS) + 0.5) / DRAWS)
    return Posterior(estimates, errors, centres[:, points], spreads[:, points])


def _fit_shape(
    estimates: Floats, errors: Floats, weights: Floats, shape: Floats, are_effects: bool
) -> tuple[Floats, Floats, Floats]:
    """Return a grid of populations of one shape, as centres[part, point], spreads[part, point] and log masses[point].

    The grid starts wide enough for any population, and is narrowed until the posterior fills it. The spread's axis
    is asinh(spread / typical error), which is even near zero and logarithmic far from it.
    """
    typical_error = np.median(errors)
    reach = np.ptp(estimates) + typical_error
    lows = np.array([estimates.min() - typical_error, 0])
    highs = np.array([estimates.max() + typical_error, np.arcsinh(2 * reach / typical_error)])
    for _ in range(_ZOOMS):
        steps = (highs - lows) / _GRID_POINTS
        axes = lows[:, None] + steps[:, None] * (np.arange(_GRID_POINTS) + 0.5)
        points = np.reshape(np.meshgrid(*axes), (2, -1))
        centres = np.where(shape[:, None] > 0, points[0], 0)
        spreads = typical_error * np.where(shape[:, None] > 0, shape[:, None] * np.sinh(points[1]), _NO_EFFECT)
        by_part = _log_normal(estimates - centres[..., None], spreads[..., None] ** 2 + errors**2)
        log_prior = -np.log(np.cosh(points[1]))  # the half-Cauchy's density on this axis
        if are_effects:
            log_prior -= np.log1p((points[0] / typical_error) ** 2)
        log_masses = logsumexp(by_part, axis=0) @ weights + log_prior + np.log(steps).sum()
        likely = points[:, log_masses > log_masses.max() - _NEGLIGIBLE]
        lows, highs = np.maximum(likely.min(axis=1) - steps, lows), np.minimum(likely.max(axis=1) + steps, highs)
        if (highs - lows > steps * _GRID_POINTS / 2).all():
            break
    return centres, spreads, log_masses


def _log_normal(gaps: Floats, variances: Floats) -> Floats:
    """Return the log density of a normal distribution about zero, less its constant."""
    return -(gaps**2 / variances + np.log(variances)) / 2
