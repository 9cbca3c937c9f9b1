"""A sequential test looks at the results every day. This file gives each look's level, and p-values that allow for all.

The error rate is spent as (day / planned days)³, one of Kim and DeMets's (1987) power family. Each look gets the level
at which it uses up its part, given how it correlates with the earlier looks. Nothing here reads a later look, so a
day's result never changes afterwards.
"""

from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from duckboot.inference.formulas import TINY
from duckboot.support.arrays import Floats
from duckboot.support.records import record

_SPENDING_POWER = 3  # the first half of a test spends an eighth of the error rate, which leaves most for the last look
_LEVEL_PATHS = 2_048  # the simulated paths behind each level, which is found in steps of 1 / 2,048 of its budget
_POWER_PATHS = 20_000  # the simulated paths behind a plan, whose power then has a standard error of at most 0.4%
_RATES = (1e-6, 1e-3, 0.01, 0.2, 0.99)  # the error rates between which a p-value is interpolated
_TIE_BREAK = 1e-9  # the share by which each rate's levels are raised over the last's, to keep them apart
_RIDGE = 1e-9  # added to the correlation's diagonal, since two looks may be the same


def spent_share(days: Floats, planned: int) -> Floats:
    """Return the share of the error rate that is used up by each of the days, in a test of `planned` days."""
    return (days / planned) ** _SPENDING_POWER


@record
class Boundary:
    """A boundary gives, for several overall error rates, the level below which each look's own p-value crosses."""

    rates: Floats  # in rising order
    levels: Floats  # [rate, look]

    @classmethod
    def of(cls, correlation: Floats, shares: Floats, alpha: float, sides: int) -> "Boundary":
        """Return the boundary for looks with this correlation, by which these `shares` of the error rate are spent.

        `alpha` is among its rates, so the test itself needs no interpolation. The levels are made to rise with the rate
        in spite of simulation noise, since a higher rate must cross whatever a lower one does.
        """
        rates = np.unique([*_RATES, alpha])
        levels = _look_levels(correlation, rates[:, None] * shares, sides)
        return cls(rates, np.maximum.accumulate(levels * (1 + _TIE_BREAK * np.arange(len(rates)))[:, None]))

    def at(self, alpha: float) -> Floats:
        """Return each look's level at the error rate `alpha`, which must be one of the boundary's rates."""
        return self.levels[np.searchsorted(self.rates, alpha)]

    def rates_crossed(self, p_values: Floats) -> Floats:
        """Return the least error rate at which each look's p-value crosses: its repeated p-value.

        The term is Jennison and Turnbull's (2000). The rate is interpolated on logarithmic scales. Above the highest
        level it is 1, and below the lowest it falls in proportion to the p-value.
        """
        log_p_values = np.log(np.maximum(p_values, TINY))
        log_rates = [
            np.interp(log_p, log_levels, np.log(self.rates), right=0)
            for log_p, log_levels in zip(log_p_values, np.log(self.levels.T), strict=True)
        ]
        below_lowest = np.minimum(log_p_values - np.log(self.levels[0]), 0)
        return np.exp(np.array(log_rates) + below_lowest)


def _look_levels(correlation: Floats, budgets: Floats, sides: int) -> Floats:
    """Return the level at which to test each look, as [rate, look], taking the looks' statistics to be jointly normal.

    `budgets[rate, look]` is the allowed chance of having crossed by that look, if nothing differs. The first look's
    level is its budget. The later ones come from a simulation of our own, which draws only from the tail, and so is as
    precise for a rate of one in a million as for one in twenty:

    1. A look's level is at most its budget, so its statistic is spread evenly over the tail of that size.
    2. The earlier looks' statistics are drawn given that one, by their regression on it.
    3. The level reaches into the tail, from the far end, until the paths that have not crossed before make up the part
       of the budget that is new at this look.
    """
    looks = len(correlation)
    paths = _cholesky_factor(correlation).astype(np.float32) @ _fixed_normals(looks)
    tail_ranks = (np.arange(_LEVEL_PATHS) + 0.5) / _LEVEL_PATHS  # as shares of the tail, from its far end
    levels = budgets.copy()
    for look in range(1, looks):
        budget, slopes = budgets[:, look], correlation[:look, look, None].astype(np.float32)
        z = -ndtri(budget[:, None] * tail_ranks / sides).astype(np.float32)  # [rate, path]
        earlier_z = (paths[:look] - slopes * paths[look]) + slopes * z[:, None, :]  # [rate, earlier look, path]
        if sides == 2:
            earlier_z = abs(earlier_z)
        earlier_critical = -ndtri(levels[:, :look, None] / sides).astype(np.float32)
        not_yet_crossed = (earlier_z < earlier_critical).all(axis=1)
        paths_wanted = (1 - budgets[:, look - 1] / budget) * _LEVEL_PATHS
        paths_passed = (not_yet_crossed.cumsum(axis=1) < paths_wanted[:, None]).sum(axis=1)
        levels[:, look] = budget * np.minimum(paths_passed + 0.5, _LEVEL_PATHS) / _LEVEL_PATHS
    return levels


def _cholesky_factor(correlation: Floats) -> Floats:
    """Return the lower triangular root of the looks' correlation, whose rows do not change when a look is added."""
    return np.linalg.cholesky(correlation + _RIDGE * np.eye(len(correlation)))


@lru_cache(maxsize=64)
def _fixed_normals(looks: int) -> Floats:
    """Return standard normal draws, as [look, path]. A look's row does not depend on the number of looks.

    They only serve an integral, so they are the same whatever the user's seed.
    """
    return np.random.default_rng(0).standard_normal((looks, _LEVEL_PATHS), dtype=np.float32)


def look_correlation(replicates: Floats) -> Floats:
    """Return the correlation between looks, as [look, look], from their joint replicates[look, resample].

    A replicate that is not finite counts as its look's mean. A look that does not vary is taken as independent of the
    others, which errs on the safe side.
    """
    defined = np.isfinite(replicates)
    values = np.where(defined, replicates, 0).astype(float)
    means = values.sum(axis=1, keepdims=True) / np.maximum(defined.sum(axis=1, keepdims=True), 1)
    centred = np.where(defined, values - means, 0)
    scaled = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), TINY)
    correlation = scaled @ scaled.T
    np.fill_diagonal(correlation, 1)
    return correlation


def correlation_of_sums(variances: Floats) -> Floats:
    """Return the correlation between running sums of independent terms, as [look, look], from each sum's variance.

    Two such sums have the correlation √(earlier variance / later variance). A variance that falls is held level.
    """
    growing = np.maximum.accumulate(np.maximum(variances, TINY))
    return np.sqrt(np.minimum.outer(growing, growing) / np.maximum.outer(growing, growing))


def equivalent_tail(first: int, planned: int, tail: float, power: float, units: Floats | None = None) -> float:
    """Return the tail at which one final test needs as many units as daily looks do, from day `first` to `planned`.

    A plan for daily looks can then use the usual formula for a sample's size. `units` has the number that count at
    each of those looks, each with one value. Without it they are taken to arrive evenly.

    1. Simulate paths of the looks' statistics with no effect, and find the least effect at which each would cross.
    2. The `power` quantile of those is the effect, in final standard errors, that the daily looks detect.
    3. One final test detects its critical value plus the `power` quantile of its noise, so take that quantile away.
       It is measured on the same paths, so that most of the simulation's error cancels.
    """
    days = np.arange(first, planned + 1.0)
    units = np.arange(1.0, len(days) + 1) if units is None else units
    information = units / units[-1]
    correlation = correlation_of_sums(information)
    critical = -ndtri(_look_levels(correlation, tail * spent_share(days, planned)[None], sides=1)[0])
    paths = _cholesky_factor(correlation) @ np.random.default_rng(1).standard_normal((len(days), _POWER_PATHS))
    least_effects = ((critical[:, None] - paths) / np.sqrt(information)[:, None]).min(axis=0)
    equivalent_critical = np.quantile(least_effects, power) - np.quantile(-paths[-1], power)
    return float(ndtr(-equivalent_critical))
