"""The interval methods. Each turns a distribution into a curve of bounds, which also gives the p-value."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from duckboot.inference import formulas
from duckboot.inference.distribution import Distribution
from duckboot.support.arrays import Floats


class Curve(Protocol):
    def bounds(self, tail: float) -> tuple[float, float]:
        """The bounds that each miss with chance `tail`."""

    def tails(self) -> tuple[float, float]:
        """The chances at which the lower bound, and the upper, reach zero: the one-sided p-values."""


@dataclass(frozen=True)
class Levels:
    """Where among the replicates a bound lies: BCa's adjustment (Efron, 1987), after Hesterberg's (2015) expansion."""

    bias: float = 0
    acceleration: float = 0
    inflation: float = 1
    freedom: float = math.inf

    def adjusted(self, tail: float) -> float:
        z = self.bias + math.sqrt(self.inflation) * float(stdtrit(self.freedom, tail))
        room = 1 - self.acceleration * z
        return float(ndtr(self.bias + z / room)) if room > 0 else float(z > 0)

    def nominal(self, share: float) -> float:
        if share >= 1:
            return 1
        z = float(ndtri(share)) - self.bias
        room = 1 + self.acceleration * z
        return float(stdtr(self.freedom, (z / room - self.bias) / math.sqrt(self.inflation))) if room > 0 else z > 0

    def mirrored(self) -> "Levels":
        return Levels(-self.bias, -self.acceleration, self.inflation, self.freedom)


@dataclass(frozen=True)
class Ranked:
    """Bounds that are order statistics of `values`, so that an interval leaves out zero exactly when p is small."""

    values: Floats
    levels: Levels = Levels()

    def bounds(self, tail: float) -> tuple[float, float]:
        count = len(self.values)
        low, high = (
            min(max(math.ceil(levels.adjusted(tail) * (count + 1) - 1e-9) - 2, 0), count - 1)
            for levels in (self.levels, self.levels.mirrored())
        )
        return float(self.values[low]), float(self.values[-1 - high])

    def tails(self) -> tuple[float, float]:
        count = len(self.values)
        below, above = np.searchsorted(self.values, 0, "right"), count - np.searchsorted(self.values, 0, "left")
        shares = ((self.levels, int(below)), (self.levels.mirrored(), int(above)))
        floor = 1 / (count + 1)
        # Beyond the last replicate the adjustment has nothing to go on, and the interval ends there.
        first, second = (max(each.nominal((n + 1) * floor), floor) if n else floor for each, n in shares)
        return first, second

    def stretched(self, estimate: float, factor: float) -> "Ranked":
        return self if factor == 1 else replace(self, values=estimate + (self.values - estimate) * factor)


@dataclass(frozen=True)
class Student:
    """Student's t, with an error for each side. With infinite degrees of freedom it is the normal interval."""

    estimate: float
    errors: tuple[float, float]
    freedom: float = math.inf

    def bounds(self, tail: float) -> tuple[float, float]:
        t = -float(stdtrit(self.freedom, tail))
        return self.estimate - t * self.errors[0], self.estimate + t * self.errors[1]

    def tails(self) -> tuple[float, float]:
        greater, less = stdtr(self.freedom, np.divide([-self.estimate, self.estimate], self.errors))
        return max(float(greater), 1e-300), max(float(less), 1e-300)


def constant(d: Distribution) -> Ranked:
    return Ranked(np.full(d.resamples, d.ordered[len(d.ordered) // 2]))


def percentile(d: Distribution) -> Ranked:
    return Ranked(d.ordered)


def basic(d: Distribution) -> Ranked:
    return Ranked(2 * d.estimate - d.ordered[::-1])


def normal(d: Distribution) -> Student:
    return Student(d.estimate, (d.spread, d.spread))


def student(d: Distribution) -> Student:
    low, high = formulas.skew_factors(d.skewness, d.degrees_of_freedom)
    return Student(d.estimate, (d.corrected_error * float(low), d.corrected_error * float(high)), d.degrees_of_freedom)


def expanded(d: Distribution) -> Ranked:
    return Ranked(d.ordered, Levels(0, 0, *d.small_sample))


def bca(d: Distribution) -> Ranked:
    """Replicates tied with the estimate count as half, so that negating the data mirrors the interval."""
    count = len(d.ordered)
    below = sum(np.searchsorted(d.ordered, d.estimate, side) for side in ("left", "right")) / 2
    return Ranked(d.ordered, Levels(float(ndtri(np.clip(below, 0.5, count - 0.5) / count)), d.acceleration))


def expanded_bca(d: Distribution) -> Ranked:
    inflation, freedom = d.small_sample
    return Ranked(d.ordered, replace(bca(d).levels, inflation=inflation, freedom=freedom))


def pivots(d: Distribution) -> Floats:
    """Each resample's t. It is infinite in a resample that has no spread of its own."""
    assert d.errors is not None
    moves = d.replicates - d.estimate
    t = moves / d.errors
    odd = ~np.isfinite(t)
    if odd.any():
        t[odd] = np.where(abs(moves[odd]) <= d.tolerance, 0, np.copysign(np.inf, moves[odd]))
    return t


def inverted(t: Floats, estimate: float, error: float) -> Floats:
    """Turns each t into the bound that it stands for, in place, and sorts them."""
    t *= -error
    t += estimate
    t.sort()
    return t


def studentized(d: Distribution) -> Ranked:
    assert d.error is not None
    return Ranked(inverted(pivots(d), d.estimate, d.error))


def finitely_inverted(t: Floats, error: float, d: Distribution) -> Floats:
    """As `inverted`, but resamples without spread, whose t is infinite, go no further than Student's t would."""
    cap = max(-float(stdtrit(d.degrees_of_freedom, 1 / (d.resamples + 1))), 8)
    return inverted(np.clip(t, -cap, cap, out=t), d.estimate, error)


def symmetric_t(d: Distribution) -> Ranked:
    """For a difference. With no effect its t is near symmetric, and a resample's skew is mostly noise."""
    assert d.error is not None
    sizes = np.sort(abs(pivots(d)))[::-2]
    return Ranked(finitely_inverted(np.concatenate([sizes, -sizes[::-1]]), d.error, d))


METHODS: dict[str, Callable[[Distribution], Curve]] = {
    method.__name__: method for method in (percentile, basic, normal, expanded, bca, studentized)
}


def opened(low: float, high: float, alternative: str) -> tuple[float, float]:
    return -math.inf if alternative == "less" else low, math.inf if alternative == "greater" else high


def p_value(tails: tuple[float, float], alternative: str) -> float:
    greater, less = tails
    return float(min({"greater": greater, "less": less}.get(alternative, 2 * min(tails)), 1))
