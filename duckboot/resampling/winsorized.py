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
    """The quantiles of a pool of values. With `nonzero`, zeros neither count towards the caps nor are capped."""

    def __init__(self, shares: tuple[float, ...], points: Points, nonzero: bool, exact: bool) -> None:
        self.shares, self.nonzero = shares, nonzero
        inner = tuple(share for share in shares if 0 < share < 1)
        capped = points.where(points.values != 0) if nonzero else points
        self.pool = (
            OrderStatistic("quantile_cont", inner, capped, exact, None) if inner and len(capped.values) else None
        )
        if self.pool:
            self.pool.check_windows()

    @cached_property
    def estimate(self) -> list[Floats]:
        ecdf = self.pool and self.pool.ecdf
        return self._at(np.array([round(ecdf.total, 6)]), ecdf.at) if ecdf else self._at(np.zeros(1), np.abs)

    def resampled(self, masses: Floats) -> list[Floats]:
        """The floor and the cap, given the pool's mass in each bin."""
        if self.pool is None:
            return self.estimate
        binned = self.pool.binned(masses)
        return self._at(binned.total, binned.at)

    @property
    def erases(self) -> bool:
        """Whether values that differ are all capped to one, or all the positive ones to zero."""
        if self.pool is None:
            return False
        least, most = self.pool.ecdf.values[[0, -1]]
        floor, cap = np.clip(np.concatenate(self.estimate), least, most)
        return bool((floor == cap and least < most and not self.nonzero) or cap == 0 < most)

    def _at(self, total: Floats, at: Callable[[Floats], Floats]) -> list[Floats]:
        return [
            quantile("quantile_cont", share, total, at) if self.pool and 0 < share < 1 else np.full(len(total), end)
            for share, end in zip(self.shares, (-math.inf, math.inf), strict=True)
        ]


class Winsorized:
    """One arm's mean under the caps.

    Its sums are its own bins' masses and values, the mass of any zeros that stay as they are, and its part of the
    pool's bins. `pooled` holds its points as the pool weighs them.
    """

    def __init__(self, points: Points, caps: Caps, pooled: Points, exact: bool) -> None:
        self.points, self.caps, self.exact = points, caps, exact
        spared = (points.values == 0) & caps.nonzero
        self.zeros = points.where(spared) if caps.nonzero else None
        self.pooled = pooled.where(~spared) if caps.nonzero else pooled
        if spared.all():
            own = replace(points, weights=np.zeros(len(spared)) + 1e-300)
        else:
            own = points.where(~spared) if caps.nonzero else points
        ecdf = caps.pool.ecdf if caps.pool and caps.pool.points is own else WeightedEcdf.of(own)
        finite = [cap for cap in caps.estimate if np.isfinite(cap).all()]
        shares = tuple(float(ecdf.below(cap)[0] / ecdf.total) for cap in finite)
        self.own = OrderStatistic("winsorized_mean", shares, own, exact, None, ecdf)

    def _stacked(self, tally: Callable[[Points, Integers, int], Floats], own: Floats) -> Floats:
        parts, pool = [own], self.caps.pool
        if self.zeros is not None:
            parts.append(tally(self.zeros, np.zeros(len(self.zeros.values), int), 1))
        if pool:
            parts.append(tally(self.pooled, pool.bins_of(self.pooled.values), pool.count))
        return np.vstack(parts)

    def columns(self) -> Floats:
        return self._stacked(Points.tally, self.own.columns())

    def reduced(self, weights: Floats) -> Floats:
        return self._stacked(lambda points, *bins: points.tally_weighted(weights, *bins), self.own.reduced(weights))

    def pool_masses(self, sums: Floats) -> Floats:
        return sums[2 * self.own.count + self.caps.nonzero :]

    def estimate(self) -> Floats:
        values, masses = self.points.values, self.points.masses
        capped = np.where((values == 0) & self.caps.nonzero, 0, np.clip(self.points.summands, *self.caps.estimate))
        return np.array([np.average(capped, weights=masses)])

    def value(self, sums: Floats, resampled: bool, pool_masses: Floats | None = None) -> Floats:
        """Without the whole pool's masses the caps stay the sample's, as they do when arms are only relabelled."""
        count, ecdf = self.own.count, self.own.ecdf
        floor, cap = self.caps.estimate if pool_masses is None else self.caps.resampled(pool_masses)
        binned = self.own.binned(sums[:count])
        total = binned.total
        low, high = (binned.below(np.broadcast_to(each, total.shape)) for each in (floor, cap))
        excess = binned.between(low, high, sums[count : 2 * count])
        for mass, end in ((low, floor), (total - high, cap)):
            excess = excess + np.where(np.isfinite(end), mass * (end - ecdf.middle), 0)
        zeros = sums[2 * count] if self.caps.nonzero else 0
        return ecdf.middle * (total / (total + zeros)) + np.where(total > 0, excess, 0) / (total + zeros)
