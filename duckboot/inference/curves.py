"""A curve gives each group's bounds at any level, and so its p-value too."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from duckboot.support.arrays import Floats, Integers, count_true


class Curve(Protocol):
    simulated: ClassVar[bool]  # whether its p-value has Monte Carlo noise

    def bounds(self, tail: float) -> Floats:
        """The lower and the upper bounds, which each miss with chance `tail`."""

    def tails(self) -> Floats:
        """The chances at which the lower bound, and the upper, reach zero: the one-sided p-values."""


@dataclass(frozen=True)
class BcaLevels:
    """Where among the replicates a bound lies: BCa's adjustment (Efron, 1987), after Hesterberg's (2015) expansion."""

    bias: Floats | float = 0
    acceleration: Floats | float = 0
    inflation: Floats | float = 1
    degrees_of_freedom: Floats | float = np.inf

    def adjusted(self, tail: float) -> Floats:
        z = self.bias + np.sqrt(self.inflation) * stdtrit(self.degrees_of_freedom, tail)
        room = 1 - self.acceleration * z
        return np.where(room > 0, ndtr(self.bias + z / room), z > 0)

    def nominal(self, share: Floats) -> Floats:
        z = ndtri(np.minimum(share, 1 - 1e-16)) - self.bias
        room = 1 + self.acceleration * z
        level = np.where(
            room > 0, stdtr(self.degrees_of_freedom, (z / room - self.bias) / np.sqrt(self.inflation)), z > 0
        )
        return np.where(share >= 1, 1, level)

    def mirrored(self) -> "BcaLevels":
        return replace(self, bias=-self.bias, acceleration=-self.acceleration)


def _rank(level: Floats | float, counts: Integers) -> Integers:
    """From 0, at either end. An interval then leaves out zero exactly when p is small."""
    return np.clip(np.ceil(level * (counts + 1) - 1e-9).astype(int) - 2, 0, counts - 1)


@dataclass(frozen=True)
class RankCurve:
    """Bounds that are order statistics of values[group, :]. Each row is sorted, and has `counts` before any NaN."""

    values: Floats
    counts: Integers
    levels: BcaLevels = BcaLevels()
    simulated: ClassVar[bool] = True

    def bounds(self, tail: float) -> Floats:
        low, high = (_rank(each.adjusted(tail), self.counts) for each in (self.levels, self.levels.mirrored()))
        return self.values[np.arange(len(self.values)), [low, self.counts - 1 - high]]

    def tails(self) -> Floats:
        below = np.array([row.searchsorted(0, "right") for row in self.values])
        above = self.counts - np.array([row.searchsorted(0, "left") for row in self.values])
        floor = 1 / (self.counts + 1)
        # Beyond the last replicate the adjustment has nothing to go on, and the interval ends there.
        sides = ((self.levels, below), (self.levels.mirrored(), above))
        return np.array([np.where(n, np.maximum(each.nominal((n + 1) * floor), floor), floor) for each, n in sides])


@dataclass(frozen=True)
class PivotCurve:
    """Bounds that are the estimate plus its error times order statistics of values[group, :], which are minus t.

    The rows are in no order, and are shuffled as the order statistics are picked: that is far quicker than sorting.
    """

    estimate: Floats
    error: Floats
    values: Floats
    counts: Integers  # of those that are not NaN
    _picked: dict[float, Floats] = field(default_factory=dict)
    simulated: ClassVar[bool] = True

    def bounds(self, tail: float) -> Floats:
        if tail not in self._picked:
            lows = _rank(tail, self.counts)
            ranks = np.array([lows, self.counts - 1 - lows])
            if (self.counts == self.counts[0]).all():
                _partition(self.values, *sorted(ranks[:, 0].tolist()))
            else:
                for row, ends in zip(self.values, ranks.T.tolist(), strict=True):
                    _partition(row, *sorted(ends))
            self._picked[tail] = self.values[np.arange(len(lows)), ranks]
        return self.estimate + self.error * self._picked[tail]

    def tails(self) -> Floats:
        zero = (-self.estimate / self.error).astype(self.values.dtype)[:, None]
        return (np.array([count_true(self.values <= zero), count_true(self.values >= zero)]) + 1) / (self.counts + 1)

    def stretched(self, factor: Floats | float) -> Self:
        return replace(self, error=self.error * factor)


def _partition(values: Floats, first: int, last: int) -> None:
    """Puts two order statistics of each row in their places. NumPy is several times as quick with one at a time."""
    values.partition(first)
    if last > first:
        values[..., first + 1 :].partition(last - first - 1)


@dataclass(frozen=True)
class StudentCurve:
    """Student's t, with an error for each side. With infinite degrees of freedom it is the normal interval."""

    estimate: Floats
    errors: tuple[Floats, Floats]
    degrees_of_freedom: Floats | float = np.inf
    simulated: ClassVar[bool] = False

    def bounds(self, tail: float) -> Floats:
        t = -stdtrit(self.degrees_of_freedom, tail)
        return np.array([self.estimate - t * self.errors[0], self.estimate + t * self.errors[1]])

    def tails(self) -> Floats:
        return np.maximum(
            stdtr(self.degrees_of_freedom, np.divide([-self.estimate, self.estimate], self.errors)), 1e-300
        )


def open_one_side(bounds: Floats, alternative: str) -> Floats:
    """A one-sided interval has no bound on its other side."""
    return np.where([[alternative == "less"], [alternative == "greater"]], [[-np.inf], [np.inf]], bounds)


def p_value(tails: Floats, alternative: str) -> Floats:
    greater, less = tails
    return np.minimum({"greater": greater, "less": less}.get(alternative, 2 * np.minimum(greater, less)), 1)
