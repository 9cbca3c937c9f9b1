"""A look every day: the level at which each look is tested, and p-values that allow for all the looks so far.

The error rate is spent as (day / planned days)³, one of Kim and DeMets's power family. Each look gets the level at
which it uses up its part, given how it correlates with the earlier ones. Nothing here reads a later look.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.support.arrays import Floats

_DRAWS = 2_048
_RATES = (1e-6, 1e-3, 0.01, 0.2, 0.99)  # error rates between which a p-value is interpolated


def spent_share(days: Floats, planned: int) -> Floats:
    """The share of the error rate that is used up by each day."""
    return (days / planned) ** 3


@dataclass(frozen=True)
class Boundary:
    """For each of several overall error rates, the level below which a look's own p-value crosses."""

    rates: Floats
    levels: Floats  # [rate, look]

    @classmethod
    def of(cls, correlation: Floats, shares: Floats, alpha: float, sides: int) -> "Boundary":
        rates = np.unique([*_RATES, alpha])
        levels = _levels(correlation, rates[:, None] * shares, sides)
        # A higher rate must cross whatever a lower one does, in spite of the noise in each.
        return cls(rates, np.maximum.accumulate(levels * (1 + 1e-9 * np.arange(len(rates)))[:, None]))

    def at(self, alpha: float) -> Floats:
        return self.levels[np.searchsorted(self.rates, alpha)]

    def rates_crossed(self, p_values: Floats) -> Floats:
        """The least error rate at which each look would cross. Its running minimum is the sequential p-value."""
        logs = np.log(np.maximum(p_values, 1e-300))
        found = [
            np.interp(p, levels, np.log(self.rates), right=0)
            for p, levels in zip(logs, np.log(self.levels.T), strict=True)
        ]
        return np.exp(np.array(found) + np.minimum(logs - np.log(self.levels[0]), 0))


def _levels(correlation: Floats, budgets: Floats, sides: int) -> Floats:
    """`budgets[rate, look]` is the chance of having crossed by that look, if nothing differs.

    A look's level lies below its budget, so its statistic is drawn evenly from the tail of that size, and the earlier
    looks given it. The level reaches as far into that tail as it takes for the draws that have not crossed before to
    make up the look's part. This is as precise for a rate of one in a million as for one in twenty.
    """
    looks = len(correlation)
    paths = _root(correlation).astype(np.float32) @ _normals(looks)
    depths = (np.arange(_DRAWS) + 0.5) / _DRAWS
    levels = budgets.copy()
    for look in range(1, looks):
        budget, slopes = budgets[:, look], correlation[:look, look, None].astype(np.float32)
        own = -ndtri(budget[:, None] * depths / sides).astype(np.float32)
        earlier = (paths[:look] - slopes * paths[look]) + slopes * own[:, None, :]
        critical = -ndtri(levels[:, :look, None] / sides).astype(np.float32)
        fresh = ((abs(earlier) if sides == 2 else earlier) < critical).all(axis=1)
        wanted = (1 - budgets[:, look - 1] / budget) * _DRAWS
        reached = np.minimum((fresh.cumsum(axis=1) < wanted[:, None]).sum(axis=1) + 0.5, _DRAWS)
        levels[:, look] = budget * reached / _DRAWS
    return levels


def _root(correlation: Floats) -> Floats:
    """Cholesky's factor, whose rows do not change when a look is added. Two looks may be the same."""
    return np.linalg.cholesky(correlation + 1e-9 * np.eye(len(correlation)))


@lru_cache(maxsize=64)
def _normals(looks: int) -> Floats:
    """They only serve an integral, so they are the same for every seed. A look's row does not depend on the count."""
    return np.random.default_rng(0).standard_normal((looks, _DRAWS), dtype=np.float32)


def look_correlation(replicates: Floats) -> Floats:
    """Between looks, from their joint resamples. A look that does not vary is taken as independent, which is safe."""
    defined = np.isfinite(replicates)
    values = np.where(defined, replicates, 0).astype(float)
    centred = defined * (values - values.sum(axis=1, keepdims=True) / np.maximum(defined.sum(axis=1, keepdims=True), 1))
    scaled = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
    correlation = scaled @ scaled.T
    np.fill_diagonal(correlation, 1)
    return correlation


def correlation_of_sums(variances: Floats) -> Floats:
    """Between the running sums of independent terms, from the variance of each sum."""
    growing = np.maximum.accumulate(np.maximum(variances, 1e-300))
    return np.sqrt(np.minimum.outer(growing, growing) / np.maximum.outer(growing, growing))


def equivalent_tail(first: int, planned: int, tail: float, power: float) -> float:
    """The tail at which one final test needs as many units as daily looks do, from day `first` on.

    Units are taken to arrive evenly, each with one value.
    """
    days = np.arange(first, planned + 1.0)
    information = np.arange(1, len(days) + 1) / len(days)
    correlation = correlation_of_sums(information)
    critical = -ndtri(_levels(correlation, tail * spent_share(days, planned)[None], 1)[0])
    paths = _root(correlation) @ np.random.default_rng(1).standard_normal((len(days), 20_000))
    drifts = ((critical[:, None] - paths) / np.sqrt(information)[:, None]).min(axis=0)
    # Measured against the final look alone on the same paths, most of their noise cancels.
    surplus = np.quantile(drifts, power) - np.quantile(-paths[-1], power)
    return float(ndtr(-surplus))
