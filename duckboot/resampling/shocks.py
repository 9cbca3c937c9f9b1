"""Resamples of a series' past shocks, for the periods to come.

The shocks are shuffled into one long pool, and each coming period reads the pool from a place of its own. A place holds
the same past period in every series of the same span, so series that moved together in the past do so in each resample.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from duckboot.resampling.seeds import Seeds, Stream
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_SMALLEST_POOL = 1 << 13
_PLACES_A_PERIOD = 50  # so that reading without replacement costs a total under 2% of its variance
_AVERAGED = 16  # shocks in an error that is to be near normal
_NORMAL_SHOCKS = 4  # the past shocks are blurred as if this many normal ones were among them


def shared_order(size: int, seeds: Seeds, purpose: str = "origins") -> Integers:
    """Return a random order of range(size) that is the same in every group, and differs by purpose."""
    return seeds.named(purpose).common(np.random.Generator.permutation, (size,))


def deviation_ratios(rng: np.random.Generator, count: int, degrees_of_freedom: float) -> Floats:
    """Return draws of the true standard deviation over an estimated one. They turn normal errors into Student's t."""
    return np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom, count))


@record
class Shocks:
    """Pools of shocks with a mean of 0 and a variance of 1. Each is written twice, so that a read can wrap."""

    count: int  # of resamples
    pool: Floats
    normal_pool: Floats  # averages of the shocks
    kurtosis: float
    seeds: Seeds

    @classmethod
    def of(cls, residuals: Floats, known: Integers, periods: int, count: int, seeds: Seeds) -> "Shocks":
        """Return pools of the `known` periods' residuals, large enough for `count` resamples of so many periods."""
        size = max(count, _SMALLEST_POOL, _PLACES_A_PERIOD * periods)
        # All groups pick the same periods, counted from the last, and replace any that they lack.
        by_age = np.full(np.ptp(known) + 1, np.nan)
        by_age[known[-1] - known] = residuals
        picked = by_age[shared_order(size, seeds, "shocks") % len(by_age)]
        lacking = np.isnan(picked)
        picked[lacking] = seeds.generator(Stream.RESAMPLES).choice(residuals, lacking.sum())
        pool = np.tile(_standardise(picked), 2)
        starts = 1 + shared_order(size - 1, seeds, "averages")[:_AVERAGED]
        normal = np.tile(_standardise(sum(pool[start : start + size] for start in starts)), 2)
        # A few shocks end short of the tails that the next ones will have.
        blur = _NORMAL_SHOCKS / (len(known) + _NORMAL_SHOCKS)
        blurred = np.sqrt(1 - blur) * pool + np.sqrt(blur) * normal
        return cls(count, blurred, normal, float(np.mean(_standardise(residuals) ** 4)), seeds)

    def scales(self, degrees_of_freedom: float) -> Floats:
        """Return each resample's true deviation over the estimated one. Heavy tails leave it less well known."""
        fewer = max(degrees_of_freedom * 2 / max(self.kurtosis - 1, 2), min(degrees_of_freedom, 4))
        return deviation_ratios(self.seeds.generator(Stream.FUTURE), self.count, fewer)

    def parameter_errors(self, parameters: int) -> Floats:
        """Return errors as [parameter, resample]. They are negated: the truth lies below what high shocks suggest."""
        return -np.array(list(self._read(self.normal_pool, parameters, "parameters")))

    def by_period(self, periods: int) -> Iterator[Floats]:
        """Yield each coming period's shock in every resample."""
        return self._read(self.pool, periods, "periods")

    def _read(self, pool: Floats, times: int, purpose: str) -> Iterator[Floats]:
        return (pool[start : start + self.count] for start in shared_order(len(pool) // 2, self.seeds, purpose)[:times])


def _standardise(values: Any) -> Floats:
    return (values - values.mean()) / (values.std() or 1)
