"""The interface of every sampler, and the plain way to resample: a fresh row of weights for each resample.

A resample is a weight for each cell, and a statistic needs only the weighted sums of the cells' columns. Where each
resample also needs its own standard error, a sampler estimates the covariance of those sums along a few `axes`. That
estimate is called the resample's scatter.
"""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from scipy.special import gammaln

from duckboot.support.arrays import Floats, Integers

_CELL_COST = 8  # drawing one cell's count takes about as long as picking this many units
_MOST_TABULATED_TRIALS = 10**8  # beyond this, differences of log-gammas leave a binomial's chances too few digits


class Sampler(Protocol):
    """A sampler of one stratum's cells. Columns are [sum, group, cell], and axes are [axis, sum, group]."""

    def weights(self, count: int) -> tuple[Any, Integers | None]:
        """Return one group's weights[resample, cell] and, for a series, each resample's cells in the order drawn."""

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """Return the sums as [sum, group, resample] and, given axes, the scatter as [pair, group, resample].

        The scatter is each resample's estimate of the covariance of `axes @ sums`, in the order of `pair_products`.
        """

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        """Return the sample's estimate of the covariance of `axes @ sums`, as [axis, axis, group]."""

    def deviations(self, columns: Floats) -> Floats:
        """Return the columns less the part that adds the same to every resample's sums: usually the mean."""


def batch_sizes(count: int, width: int, values: int = 1 << 21) -> Iterator[int]:
    """Yield batch sizes that add up to `count`, so that an array of [batch, width] holds at most about `values`."""
    step = max(1, values // max(width, 16))
    return (min(step, count - start) for start in range(0, count, step))


def count_picks(picks: Integers, cells: int) -> Integers:
    """Return how often each cell occurs in each row of `picks`, as [row, cell]. This overwrites `picks`."""
    picks += np.arange(0, len(picks) * cells, cells)[:, None]
    return np.bincount(picks.ravel(), minlength=len(picks) * cells).reshape(-1, cells)


def pair_products(values: Floats) -> Floats:
    """Return the product of each pair of rows, once, in the order (0, 0), (1, 0), (1, 1), (2, 0) and so on.

    That is the lower triangle of a symmetric matrix, which halves the work on covariances.
    """
    pairs = np.empty((len(values) * (len(values) + 1) // 2, *values.shape[1:]))
    for i, row in enumerate(values):
        np.multiply(row, values[: i + 1], out=pairs[i * (i + 1) // 2 :][: i + 1])
    return pairs


def square_positions(size: int) -> list[int]:
    """Return the positions at which `pair_products` lists the square of each of `size` rows."""
    return [i * (i + 3) // 2 for i in range(size)]


def unpack_pairs(pairs: Floats, size: int) -> Floats:
    """Return the symmetric [size, size, ...] array whose lower triangle is listed in the order of `pair_products`."""
    if size == 1:
        return pairs[None]
    index = [[max(i, j) * (max(i, j) + 1) // 2 + min(i, j) for j in range(size)] for i in range(size)]
    return pairs[np.array(index, dtype=int).reshape(size, size)]


def fresh_weights(frequencies: Floats, scheme: str, rng: np.random.Generator, size: int, count: int) -> Any:
    """Return weights[resample, cell] for `count` independent resamples of `size` units each.

    Each cell stands for `frequencies[cell]` identical units. The scheme is "poisson" (whose size is random), "bayesian"
    (Rubin, 1981) or "multinomial", the ordinary bootstrap.
    """
    cells, units = len(frequencies), int(frequencies.sum())
    if scheme == "poisson":
        return rng.poisson(frequencies, (count, cells))
    if scheme == "bayesian":
        gammas = rng.standard_gamma(frequencies, (count, cells))
        return gammas * (size / gammas.sum(axis=1, keepdims=True))
    if counts_by_cell(cells, units, size):
        if cells == 1:
            return np.full((count, 1), size)
        # The first cell's count is binomial, and the other cells share what is left.
        firsts = _binomials(rng, size, float(frequencies[0]) / units, count)
        others = size - firsts
        if cells > 2:
            others = rng.multinomial(others, frequencies[1:] / frequencies[1:].sum())
        return np.column_stack([firsts, others])
    picks = rng.integers(units, size=(count, size))
    if cells < units:
        picks = np.repeat(np.arange(cells), frequencies.astype(int))[picks]
    return count_picks(picks, cells)


def counts_by_cell(cells: int, units: int, size: int) -> bool:
    """Return whether it is quicker to draw each cell's count than to pick `size` of the `units` one by one."""
    return _CELL_COST * cells < max(size, units)


def _binomials(rng: np.random.Generator, trials: int, share: float, count: int) -> Integers:
    """Return `count` independent draws from Binomial(trials, share).

    Where the likely outcomes are few, it is several times as fast to draw how often each comes up, and shuffle them.
    """
    # Outcomes further than this from the mean have no chance that a float can show beside 1.
    reach = 8 * math.sqrt(trials * share * (1 - share)) + 20
    # The table has up to 2 × reach outcomes, and pays only with at least three draws for each.
    if 6 * reach > count or trials > _MOST_TABULATED_TRIALS:
        return rng.binomial(trials, share, count)
    outcomes = np.arange(max(int(trials * share - reach), 0), min(int(trials * share + reach), trials) + 1)
    log_chances = outcomes * math.log(share / (1 - share)) - gammaln(outcomes + 1) - gammaln(trials - outcomes + 1)
    chances = np.exp(log_chances - log_chances.max())
    return rng.permutation(np.repeat(outcomes, rng.multinomial(count, chances / chances.sum())))
