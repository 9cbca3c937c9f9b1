"""A statistic takes weights in and gives values out, by way of sums."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from duckboot.resampling.regression import Coefficients
from duckboot.support.arrays import Floats, Integers


class Statistic(Protocol):
    """One arm's metric. Its values run down the first axis and resamples along the last."""

    @property
    def estimate(self) -> Floats: ...

    @property
    def linear(self) -> bool:
        """Whether its sums are `columns @ weights`, which opens the fast kernels."""

    @property
    def columns(self) -> Floats:
        """What each cell adds to each sum."""

    @property
    def width(self) -> int:
        """About how many values one resample occupies in `reduced`."""

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        """The sums under explicit weights, a row for each resample."""

    def shared(self, sums: Floats) -> dict[object, Floats]:
        """Its part of any sums that several arms add up, as they do to find one cap."""

    def value(self, sums: Floats, resampled: bool = True, shared: Mapping[object, Floats] | None = None) -> Floats: ...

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

    def by_ranks(self, rng: np.random.Generator, count: int) -> Floats | None:
        """Multinomial replicates without weights, if it reads only a few order statistics of independent values."""


def rounding(columns: Floats, frequencies: Floats) -> Floats:
    """For each column, a bound on the error that the kernels leave in its sums."""
    return 1e-13 * (abs(columns) @ frequencies)


def snapped(sums: Floats, noise: Floats) -> Floats:
    """Restores in place the exact zeros, such as an empty denominator, that the kernels leave as `noise`."""
    for row in (sums.min(axis=1) <= noise).nonzero()[0]:
        sums[row, abs(sums[row]) <= noise[row]] = 0
    return sums
