"""Aggregates that follow from sums of products of their variables."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duckboot.metrics.terms import Family
from duckboot.support.arrays import Floats

# A product of variables, by position: () counts the rows, (0,) sums the first variable, (0, 1) sums a cross product.
Product = tuple[int, ...]
_CANCELLED = 1e-11  # a centred sum this small, beside the raw sum that it came from, is only rounding error


@dataclass
class Moments:
    """Weighted sums of products of the variables, taken about `centres`, as [group, resample]."""

    sums: dict[Product, Floats]
    centres: tuple[Floats, ...]
    n: Floats  # rows, whatever their survey weights

    @property
    def weight(self) -> Floats:
        return self.sums[()]

    def mean(self, i: int = 0) -> Floats:
        mean = self.sums[i,] / self.weight
        return mean + self.centres[i] if self.centres else mean

    def cov(self, i: int = 0, j: int = 0) -> Floats:
        """Return the population covariance of two variables, or the variance of one. Rounding error counts as 0."""
        raw = self.sums[min(i, j), max(i, j)]
        centred = raw - self.sums[i,] * self.sums[j,] / self.weight
        return np.where((centred if i == j else abs(centred)) <= _CANCELLED * abs(raw), 0, centred) / self.weight

    def sample_cov(self, i: int = 0, j: int = 0) -> Floats:
        """Return the covariance with Bessel's correction, which is NaN for fewer than two rows."""
        return self.nan_below(2, self.cov(i, j) * self.n / (self.n - 1))

    def standardised(self, order: int) -> Floats:
        """Return the first variable's central moment of this order, over its standard deviation to that power.

        The central moment comes from the raw sums by the binomial theorem.
        """
        shift = -self.sums[0,] / self.weight
        terms = (math.comb(order, k) * self.sums[(0,) * k] * shift ** (order - k) for k in range(order + 1))
        return sum(terms) / self.weight / positive(self.cov()) ** (order / 2)

    def nan_below(self, rows: int, value: Floats) -> Floats:
        """Return the value where there are at least this many rows, and NaN elsewhere."""
        return np.where(self.n > rows - 0.5, value, np.nan)


@dataclass(frozen=True)
class Formula:
    """An aggregate that is a function of sums: the products to sum, and how the value follows from those sums."""

    products: tuple[Product, ...]
    value: Callable[[Moments], Floats]
    family: Family = "other"
    limits: tuple[float, float] = (-math.inf, math.inf)
    growth: float = 0  # the power of the sample size that the value grows with
    arity: int = 1  # the number of arguments
    variables: tuple[str, ...] | None = None  # SQL over the arguments, where they are not the arguments themselves
    null_is_zero: bool = False  # True if skipping a NULL gives what a zero in its place would
    domain: str | None = None  # what to say if its sums are not finite, where finite values can be the cause

    @property
    def centred(self) -> bool:
        """True if the formula multiplies variables together, so that they must be centred to keep their digits."""
        return any(len(product) > 1 for product in self.products)


def positive(value: Floats) -> Floats:
    """Return the values with NaN in place of any that is not above zero, for use as a denominator."""
    return np.where(value > 0, value, np.nan)


COUNT = Formula(((),), lambda m: m.weight, "mean", (0, math.inf), growth=1)
SUM = Formula(((0,),), lambda m: m.sums[0,], "mean", growth=1, null_is_zero=True)
MEAN = Formula(((), (0,)), Moments.mean, "mean")
