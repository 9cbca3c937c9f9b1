"""A statistic takes weights in and gives values out, by way of sums."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from duckboot.resampling.regression import Coefficients
from duckboot.support.arrays import Floats, Integers


class Statistic(Protocol):
    """One arm's metric, in a batch of groups."""

    @property
    def estimate(self) -> Floats:
        """[value, group]"""

    @property
    def linear(self) -> bool:
        """Whether its sums are `columns @ weights`, which opens the fast kernels."""

    @property
    def columns(self) -> Floats:
        """What each cell adds to each sum, as [sum, group, cell]."""

    @property
    def width(self) -> int:
        """About how many values one resample occupies in `reduced`."""

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        """One group's sums under explicit weights[resample, cell], as [sum, 1, resample]."""

    def shared(self, sums: Floats) -> dict[object, Floats]:
        """Its part of any sums that several arms add up, as they do to find one cap."""

    def value(self, sums: Floats, resampled: bool = True, shared: Mapping[object, Floats] | None = None) -> Floats:
        """From [sum, group, resample] to [value, group, resample]."""

    @property
    def has_leverage(self) -> bool:
        """Whether it divides by something that the units add up to. A total does not."""

    @property
    def masses(self) -> Floats:
        """What each cell adds to each of those denominators or, for a total, its weight."""

    @property
    def weights(self) -> Floats:
        """Each cell's survey and stratum weight."""

    @property
    def scores(self) -> Floats | None:
        """For a quantile, what each cell adds to the error of the share of the values that lie below it."""

    def regression(self, placed: Callable[[Floats], Floats], counts: Floats) -> Coefficients | None:
        """If it is made of regression coefficients, their leverages among the rows that its cells are `placed` in."""

    def by_ranks(self, count: int) -> Floats | None:
        """Multinomial replicates without weights, if it reads only a few order statistics of independent values."""


def rounding(columns: Floats, frequencies: Floats) -> Floats:
    """For each column and group, a bound on the error that the kernels leave in its sums."""
    return 1e-13 * np.vecdot(abs(columns), frequencies)


def snapped(sums: Floats, noise: Floats) -> Floats:
    """Restores in place the exact zeros, such as an empty denominator, that the kernels leave as `noise`."""
    for row in np.flatnonzero((sums.min(axis=-1) <= noise).any(axis=-1)):
        np.copyto(sums[row], 0, where=abs(sums[row]) <= noise[row, :, None])
    return sums
