"""A mean of values capped at two quantiles. Arms that are compared share the caps."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from duckboot.resampling.points import Points
from duckboot.resampling.quantiles import OrderStatistic, WeightedEcdf, quantile
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property


class Caps:
    """The floor and the cap of a winsorized mean: two quantiles of a pool of values.

    A share of 0 or 1 means no cap on that side. With `nonzero`, zeros neither count towards the caps nor are capped.
    """

    def __init__(self, shares: tuple[float, ...], points: Points, nonzero: bool, exact: bool) -> None:
        """Sort the values that can be capped into a `pool`, which is None if there are none or no side has a cap.

        `shares` are the quantile levels of the floor and the cap, where 0 or 1 means none. With `nonzero`, zeros are
        left out of the pool. `exact` gives each distinct value its own bin.
        """
        self.shares, self.nonzero = shares, nonzero
        inner = tuple(share for share in shares if 0 < share < 1)
        capped = points.where(points.values != 0) if nonzero else points
        self.pool = (
            OrderStatistic("quantile_cont", inner, capped, exact, jitter=None) if inner and len(capped.values) else None
        )
        if self.pool:
            # This raises an error if a cap would be read from values that were rounded.
            self.pool.check_windows()

    @cached_property
    def estimate(self) -> list[Floats]:
        """Return the sample's floor and cap, each in an array of one. A side with no cap is infinite."""
        if self.pool is None:
            return [np.full(1, -math.inf), np.full(1, math.inf)]
        ecdf = self.pool.ecdf
        return self._floor_and_cap(np.array([round(ecdf.total, 6)]), ecdf.at)

    def resampled(self, masses: Floats) -> list[Floats]:
        """Return each resample's floor and cap, given the pool's masses[bin, resample]."""
        if self.pool is None:
            return self.estimate
        binned = self.pool.binned(masses)
        return self._floor_and_cap(binned.total, binned.at)

    @property
    def erases(self) -> bool:
        """Return whether the caps leave nothing to measure, in which case the row is flagged and gets no interval.

        They do if values that differ are all capped to one, or if all the positive values are capped to zero. With
        `nonzero`, the zeros are kept out of the capping, so they still differ from the capped values. `pool` holds the
        values that the caps come from, if there are any, and `estimate` is the floor and the cap.
        """
        if self.pool is None:
            return False
        least, most = self.pool.ecdf.values[[0, -1]]
        floor, cap = np.clip(np.concatenate(self.estimate), least, most)
        return bool((floor == cap and least < most and not self.nonzero) or cap == 0 < most)

    def _floor_and_cap(self, total: Floats, at: Callable[[Floats], Floats]) -> list[Floats]:
        """Return the floor and the cap of resamples that have this `total` mass, and whose values `at` looks up."""
        return [
            quantile("quantile_cont", share, total, at) if 0 < share < 1 else np.full(len(total), end)
            for share, end in zip(self.shares, (-math.inf, math.inf), strict=True)
        ]


class Winsorized:
    """One arm's mean of values that are held between the caps, as a function of sums.

    Its sums are its own bins' masses and values, the mass of any zeros that stay as they are, and its part of the
    pool's bins. `pooled` holds its points as the pool weighs them.
    """

    def __init__(self, points: Points, caps: Caps, pooled: Points, exact: bool) -> None:
        """Set aside any zeros that are spared, and bin the other values most finely where the caps fall.

        `points` are this arm's values, and `pooled` the same values as they are weighted in finding the `caps`, which
        all the arms share. Zeros are spared from capping if `caps.nonzero`. `exact` gives each distinct value its own
        bin.
        """
        self.points, self.caps, self.exact = points, caps, exact
        is_spared = (points.values == 0) & caps.nonzero
        self.zeros = points.where(is_spared) if caps.nonzero else None
        self.pooled = pooled.where(~is_spared) if caps.nonzero else pooled
        if is_spared.all():  # the bins need some points, so these stay with next to no weight
            cappable = replace(points, weights=np.zeros(len(is_spared)) + 1e-300)
        else:
            cappable = points.where(~is_spared) if caps.nonzero else points
        ecdf = caps.pool.ecdf if caps.pool and caps.pool.points is cappable else WeightedEcdf.of(cappable)
        finite = [cap for cap in caps.estimate if np.isfinite(cap).all()]
        shares = tuple(float(ecdf.below(cap)[0] / ecdf.total) for cap in finite)
        self.own = OrderStatistic("winsorized_mean", shares, cappable, exact, jitter=None, ecdf=ecdf)

    def _stack_tallies(self, tally: Callable[[Points, Integers, int], Floats], own_sums: Floats) -> Floats:
        """Return the sums of the arm's own bins, followed by the tallies of any spared zeros and of the pool's bins."""
        parts, pool = [own_sums], self.caps.pool
        if self.zeros is not None:
            parts.append(tally(self.zeros, np.zeros(len(self.zeros.values), int), 1))
        if pool:
            parts.append(tally(self.pooled, pool.bins_of(self.pooled.values), pool.count))
        return np.vstack(parts)

    def columns(self) -> Floats:
        return self._stack_tallies(Points.tally, self.own.columns())

    def reduced(self, weights: Floats) -> Floats:
        return self._stack_tallies(
            lambda points, *bins: points.tally_weighted(weights, *bins), self.own.reduced(weights)
        )

    def pool_masses(self, sums: Floats) -> Floats:
        """Return the arm's mass in each of the pool's bins, which the arms add up to find their caps."""
        start = 2 * self.own.count
        if self.caps.nonzero:
            start += 1  # past the mass of the zeros
        return sums[start:]

    def estimate(self) -> Floats:
        """Return the sample's own capped mean, in an array of one."""
        values, masses = self.points.values, self.points.masses
        capped = np.where((values == 0) & self.caps.nonzero, 0, np.clip(self.points.summands, *self.caps.estimate))
        return np.array([np.average(capped, weights=masses)])

    def value(self, sums: Floats, resampled: bool, pool_masses: Floats | None = None) -> Floats:
        """Return each resample's capped mean, from its sums[sum, resample].

        `pool_masses` has all the arms' mass in each of the pool's bins, from which each resample finds its own caps.
        Without it the caps stay the sample's, as they do when arms are only relabelled. Values are summed about the
        median, so that a large offset costs no digits.
        """
        count, ecdf = self.own.count, self.own.ecdf
        floor, cap = self.caps.estimate if pool_masses is None else self.caps.resampled(pool_masses)
        binned = self.own.binned(sums[:count])
        total = binned.total
        low, high = (binned.below(np.broadcast_to(end_value, total.shape)) for end_value in (floor, cap))
        excess = binned.between(low, high, sums[count : 2 * count])
        for mass, end in ((low, floor), (total - high, cap)):
            excess = excess + np.where(np.isfinite(end), mass * (end - ecdf.middle), 0)
        zeros = sums[2 * count] if self.caps.nonzero else 0
        return ecdf.middle * (total / (total + zeros)) + np.where(total > 0, excess, 0) / (total + zeros)
