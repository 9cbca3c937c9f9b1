"""What every way of drawing resamples provides."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from scipy.special import gammaln

from duckboot.support.arrays import Floats, Integers


class Draws(Protocol):
    """Resamples of one stratum's cells. Columns are [sum, group, cell], and axes [axis, sum, group]."""

    def weights(self, count: int) -> tuple[Any, Integers | None]:
        """For one group, a row of weights for each resample and, in a series, a row of the cells as they were drawn."""

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """Each resample's sums, and its estimate of the covariance of `axes @ sums`, listed as by `pair_products`."""

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        """The sample's estimate of the covariance of `axes @ sums`, as [axis, axis, group]."""

    def deviations(self, columns: Floats) -> Floats:
        """The columns about the value that does not vary between resamples."""


def batches(count: int, width: int, values: int = 1 << 21) -> Iterator[int]:
    """Splits `count` resamples so that an array with `width` values for each stays small."""
    step = max(1, values // max(width, 16))
    return (min(step, count - start) for start in range(0, count, step))


def count_picks(picks: Integers, cells: int) -> Integers:
    """How often each cell occurs in each row of `picks`, which is overwritten."""
    picks += np.arange(0, len(picks) * cells, cells)[:, None]
    return np.bincount(picks.ravel(), minlength=len(picks) * cells).reshape(-1, cells)


def pair_products(values: Floats) -> Floats:
    """Each pair of rows multiplied, once."""
    pairs = np.empty((len(values) * (len(values) + 1) // 2, *values.shape[1:]))
    for i, row in enumerate(values):
        np.multiply(row, values[: i + 1], out=pairs[i * (i + 1) // 2 :][: i + 1])
    return pairs


def square_positions(size: int) -> list[int]:
    """Where `pair_products` lists the squares."""
    return [i * (i + 3) // 2 for i in range(size)]


def unpack_pairs(pairs: Floats, size: int) -> Floats:
    """The square array whose lower triangle `pair_products` lists."""
    if size == 1:
        return pairs[None]
    index = [[max(i, j) * (max(i, j) + 1) // 2 + min(i, j) for j in range(size)] for i in range(size)]
    return pairs[np.array(index, dtype=int).reshape(size, size)]


# One group's multinomial, Poisson and Bayesian weights: drawn afresh, or as a few draws to be shifted.


def fresh_weights(frequencies: Floats, scheme: str, rng: np.random.Generator, size: int, count: int) -> Any:
    """A row for each resample of `size` units, from cells that each stand for `frequencies` identical ones."""
    cells, units = len(frequencies), int(frequencies.sum())
    if scheme == "poisson":
        return rng.poisson(frequencies, (count, cells))
    if scheme == "bayesian":
        gammas = rng.standard_gamma(frequencies, (count, cells))
        return gammas * (size / gammas.sum(axis=1, keepdims=True))
    if counts_by_cell(cells, units, size):
        if cells == 1:
            return np.full((count, 1), size)
        firsts = _binomials(rng, size, float(frequencies[0]) / units, count)
        others = (
            size - firsts if cells == 2 else rng.multinomial(size - firsts, frequencies[1:] / frequencies[1:].sum())
        )
        return np.column_stack([firsts, others])
    picks = rng.integers(units, size=(count, size))
    if cells < units:
        picks = np.repeat(np.arange(cells), frequencies.astype(int))[picks]
    return count_picks(picks, cells)


def counts_by_cell(cells: int, units: int, size: int) -> bool:
    """Whether it is quicker to draw each cell's count than to pick units one by one."""
    return 8 * cells < max(size, units)


def _binomials(rng: np.random.Generator, trials: int, share: float, count: int) -> Integers:
    """Where the outcomes are few, drawing how often each comes up is several times as fast as drawing them in turn."""
    reach = 8 * math.sqrt(trials * share * (1 - share)) + 20
    if 6 * reach > count or trials > 10**8:
        return rng.binomial(trials, share, count)
    outcomes = np.arange(max(int(trials * share - reach), 0), min(int(trials * share + reach), trials) + 1)
    logs = outcomes * math.log(share / (1 - share)) - gammaln(outcomes + 1) - gammaln(trials - outcomes + 1)
    chances = np.exp(logs - logs.max())
    return rng.permutation(np.repeat(outcomes, rng.multinomial(count, chances / chances.sum())))
