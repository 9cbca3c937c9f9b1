"""What every way of drawing resamples provides."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from duckboot.support.arrays import Floats, Integers


class Draws(Protocol):
    """Resamples of one stratum's cells. Columns are [sum, group, cell], and axes [axis, sum, group]."""

    def weights(self, count: int) -> tuple[Any, Integers | None]:
        """For one group, a row of weights for each resample and, in a series, a row of the cells as they were drawn."""

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """Each resample's sums, and its own estimate of the covariance of `axes @ sums`, listed as by `products`."""

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        """The sample's estimate of the covariance of `axes @ sums`, as [axis, axis, group]."""

    def deviations(self, columns: Floats) -> Floats:
        """The columns about the value that does not vary between resamples."""


def batches(count: int, width: int, values: int = 1 << 21) -> Iterator[int]:
    """Splits `count` resamples so that an array with `width` values for each stays small."""
    step = max(1, values // max(width, 16))
    return (min(step, count - start) for start in range(0, count, step))


def tallies(picks: Integers, cells: int) -> Integers:
    """How often each cell occurs in each row of `picks`, which is overwritten."""
    picks += np.arange(0, len(picks) * cells, cells)[:, None]
    return np.bincount(picks.ravel(), minlength=len(picks) * cells).reshape(-1, cells)


def products(values: Floats) -> Floats:
    """Each pair of rows multiplied, once."""
    pairs = np.empty((len(values) * (len(values) + 1) // 2, *values.shape[1:]))
    for i, row in enumerate(values):
        np.multiply(row, values[: i + 1], out=pairs[i * (i + 1) // 2 :][: i + 1])
    return pairs


def diagonal(size: int) -> list[int]:
    """Where `products` lists the squares."""
    return [i * (i + 3) // 2 for i in range(size)]


def symmetric(pairs: Floats, size: int) -> Floats:
    """The square array whose lower triangle `products` lists."""
    if size == 1:
        return pairs[None]
    index = [[max(i, j) * (max(i, j) + 1) // 2 + min(i, j) for j in range(size)] for i in range(size)]
    return pairs[np.array(index, dtype=int).reshape(size, size)]
