"""Resamples of a series' past shocks, for the periods to come.

The shocks are dealt round one long circle, and each coming period reads it from a place of its own. A place holds the
same past period in every series of the same span, so series that moved together in the past do so in each resample.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from duckboot.resampling.seeds import Seeds, Stream, generator
from duckboot.support.arrays import Floats, Integers

_SHORTEST_CIRCLE = 1 << 13
_PLACES_A_PERIOD = 50  # so that reading without replacement costs a total under 2% of its variance
_AVERAGED = 16  # shocks in an error that is to be near normal
_NORMAL_SHOCKS = 4  # the past shocks are blurred as if this many normal ones were among them


class _Order(IntEnum):
    """The random orders that all groups share."""

    DEAL = 0
    AVERAGES = 1
    ERRORS = 2
    PERIODS = 3
    RESAMPLES = 4


def _shuffled(rng: np.random.Generator, size: int, purpose: int) -> Integers:
    return rng.permutation(size)


def dealt(known: Integers, size: int, seeds: Seeds) -> Integers:
    """`size` positions among the `known` periods. All groups pick the same periods, and replace any that they lack."""
    positions = np.full(known[-1] - known[0] + 1, -1)
    positions[known[-1] - known] = np.arange(len(known))
    picks = positions[seeds.common(_shuffled, (size, _Order.DEAL)) % len(positions)]
    if lacking := np.count_nonzero(picks < 0):
        picks[picks < 0] = seeds.generator(Stream.RESAMPLES).integers(len(known), size=lacking)
    return picks


def in_random_order(resamples: Floats, seeds: Seeds) -> Floats:
    """They are drawn model by model. Every group mixes them alike."""
    return resamples[seeds.common(_shuffled, (len(resamples), _Order.RESAMPLES))]


@dataclass(frozen=True)
class Shocks:
    """They have a mean of 0 and a variance of 1."""

    count: int  # of resamples
    circle: Floats
    normal: Floats  # a circle of averages of the first
    kurtosis: float
    seeds: Seeds
    exact: bool

    @classmethod
    def of(cls, past: Floats, known: Integers, periods: int, count: int, seeds: Seeds, exact: bool) -> "Shocks":
        size = max(count, _SHORTEST_CIRCLE, _PLACES_A_PERIOD * periods)
        circle = _standardised(past[dealt(known, size, seeds)])
        twice = np.tile(circle, 2)
        starts = 1 + seeds.common(_shuffled, (size - 1, _Order.AVERAGES))[:_AVERAGED]
        normal = _standardised(np.sum([twice[start : start + size] for start in starts], axis=0))
        # A few shocks end short of the tails that the next ones will have.
        blur = _NORMAL_SHOCKS / (len(past) + _NORMAL_SHOCKS)
        blurred = np.sqrt(1 - blur) * circle + np.sqrt(blur) * normal
        kurtosis = float(np.mean(np.square(np.square(_standardised(past)))))
        return cls(count, np.tile(blurred, 2), np.tile(normal, 2), kurtosis, seeds, exact)

    def scales(self, degrees_of_freedom: float) -> Floats:
        """The true deviation over the estimated one. Heavy tails leave it less well known."""
        fewer = max(degrees_of_freedom * 2 / max(self.kurtosis - 1, 2), min(degrees_of_freedom, 4))
        return np.sqrt(fewer / self.seeds.generator(Stream.FUTURE).chisquare(fewer, self.count))

    def errors(self, parameters: int) -> Floats:
        """[parameter, resample]. The truth lies below an estimate that high shocks have raised, hence the sign."""
        return -np.array(list(self._read(self.normal, parameters, _Order.ERRORS)))

    def in_turn(self, periods: int) -> Iterator[Floats]:
        return self._read(self.circle, periods, _Order.PERIODS)

    def _read(self, circle: Floats, times: int, order: _Order) -> Iterator[Floats]:
        size = len(circle) // 2
        if self.exact:
            rng = generator(*self.seeds.shared, Stream.FUTURE, size, order)
            return (circle[rng.integers(size, size=self.count)] for _ in range(times))
        return (circle[start : start + self.count] for start in self.seeds.common(_shuffled, (size, order))[:times])


def _standardised(values: Floats) -> Floats:
    centred = values - values.mean()
    return centred / (np.sqrt(np.vdot(centred, centred) / len(values)) or 1)
