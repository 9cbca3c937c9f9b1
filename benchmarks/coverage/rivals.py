"""Textbook intervals for each design, worked out from the rows and sharing no code with duckboot.

A mean, a ratio, a share and their differences are all coefficients of a weighted regression. A quantile's interval is
Woodruff's: the share of the values below it gets an interval, which is read back through the sorted values.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from benchmarks.coverage.simulation import Data
from duckboot.support.arrays import Floats, Integers

Z = 1.959964
Intervals = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Fit:
    """The first coefficient, with a standard error and degrees of freedom by each method."""

    estimate: float
    errors: dict[str, tuple[float, float]]

    def margins(self) -> dict[str, float]:
        return {name: float(stdtrit(df, 0.975)) * error for name, (error, df) in self.errors.items()}


def regression(data: Data, y: Floats, weights: Floats, slope: Floats | None = None) -> Intervals:
    fit = _fit(data, y, weights, slope)
    return {name: (fit.estimate - margin, fit.estimate + margin) for name, margin in fit.margins().items()}


def share(data: Data, y: Floats, weights: Floats) -> Intervals:
    """Beside the regression's: Wilson's at the effective size, and Newcombe's or Bonett and Price's for two arms."""
    found = regression(data, y, weights)
    if "arm" not in data:
        rate, size = np.average(y, weights=weights), _kish(weights)
        error, df = next(iter(_fit(data, y, weights, None).errors.values()))
        if error > 0 and ("unit" in data or "t" in data):
            size = min(size, rate * (1 - rate) / error**2 * (Z / stdtrit(df, 0.975)) ** 2)
        return found | {"Wilson": _wilson(rate, size)}
    variant, control = data["arm"] == 1, data["arm"] == 0
    pairs = data.get("unit", data.get("stratum"))
    if pairs is not None and np.array_equal(pairs[variant], pairs[control]) and (np.diff(pairs[variant]) > 0).all():
        changes, n = y[variant] - y[control], variant.sum() + 2
        up, down = ((changes > 0).sum() + 1) / n, ((changes < 0).sum() + 1) / n
        margin = Z * np.sqrt((up + down - (up - down) ** 2) / n)
        return found | {"Bonett–Price": (up - down - margin, up - down + margin)}
    weights = weights * _mantel_haenszel(data)
    rates = [np.average(y[arm], weights=weights[arm]) for arm in (variant, control)]
    (low1, high1), (low0, high0) = map(_wilson, rates, (_kish(weights[variant]), _kish(weights[control])))
    below, above = np.hypot(rates[0] - low1, high0 - rates[1]), np.hypot(high1 - rates[0], rates[1] - low0)
    return found | {"Newcombe": (rates[0] - rates[1] - below, rates[0] - rates[1] + above)}


def quantile(data: Data, y: Floats, weights: Floats, level: float) -> Intervals:
    standard = weights * _mantel_haenszel(data)

    def at(shares: Floats | float, rows: np.ndarray | slice = slice(None)) -> Floats:
        return np.quantile(y[rows], np.clip(shares, 0, 1), weights=standard[rows], method="inverted_cdf")

    if "arm" not in data:
        margins = _fit(data, (y <= at(level)) * 1.0, weights, None).margins()
        return {f"Woodruff, {name}": tuple(at(level + np.array([-1, 1]) * each)) for name, each in margins.items()}
    arms = data["arm"] == 1, data["arm"] == 0
    variant, control = (at(level, arm) for arm in arms)
    # Each arm's slope of value against share, over its own Woodruff interval.
    reaches = [min(Z * np.sqrt(level * (1 - level) / _kish(standard[arm])), level, 1 - level) for arm in arms]
    slopes = [np.ptp(at(level + np.array([-r, r]), arm)) / (2 * r) for r, arm in zip(reaches, arms, strict=True)]
    scores = ((y <= np.where(arms[0], variant, control)) - level) * np.where(arms[0], *slopes)
    margins = _fit(data, scores, weights, None).margins()
    return {f"Woodruff, {name}": (variant - control - each, variant - control + each) for name, each in margins.items()}


def _fit(data: Data, y: Floats, weights: Floats, slope: Floats | None) -> Fit:
    """Two arms get a dummy for each stratum and the covariates, except that many small strata are clusters."""
    clusters, strata = data.get("t", data.get("unit", np.arange(len(y)))), data.get("stratum", np.zeros(len(y), int))
    columns = [np.ones(len(y))] if slope is None else [slope, np.ones(len(y))]
    if "arm" in data:
        columns = [each * data["arm"] for each in columns] + columns
        columns += [each for name, each in data.items() if name[0] == "c"]
        if len(y) < 5 * strata.max():
            clusters = strata
        else:
            columns += [(strata == each) * 1.0 for each in range(1, strata.max() + 1)]
        strata = np.zeros(len(y), int)
    x, y = np.column_stack(columns) * np.sqrt(weights)[:, None], y * np.sqrt(weights)
    q, r = np.linalg.qr(x)
    loadings, residuals = q @ np.linalg.inv(r)[0], y - q @ (q.T @ y)
    scores = np.bincount(clusters, loadings * residuals)
    count = len(scores)
    if "t" in data:
        waves = np.cos(np.pi * np.outer(np.arange(1, count), np.arange(count) + 0.5) / count) @ scores
        usual = max(round(0.4 * count ** (2 / 3)), 4)
        errors = {f"cosine t, {k} terms": (np.sqrt(2 * np.mean(waves[:k] ** 2)), k) for k in (usual, 4)}
        return Fit(loadings @ y, errors)
    own = np.zeros(count, int)
    own[clusters] = strata
    sizes = np.bincount(own)[own]
    centred = scores - np.bincount(own, scores)[own] / sizes
    errors = {"linearised t": (np.sqrt((centred**2 * sizes / (sizes - 1)).sum()), count - own.max() - 1)}
    return Fit(loadings @ y, errors | {"CR2, Bell–McCaffrey": _bell_mccaffrey(q, loadings, residuals, clusters)})


def _bell_mccaffrey(q: Floats, loadings: Floats, residuals: Floats, clusters: Integers) -> tuple[float, float]:
    if clusters.max() + 1 == len(clusters):
        adjusted = loadings / np.sqrt(np.maximum(1 - (q**2).sum(axis=1), 1e-12))
    else:
        adjusted = loadings.copy()
        order = np.argsort(clusters, kind="stable")
        for rows in np.split(order, np.cumsum(np.bincount(clusters))[:-1]):
            u, s, _ = np.linalg.svd(q[rows], full_matrices=False)
            adjusted[rows] += u @ ((1 / np.sqrt(np.maximum(1 - s**2, 1e-12)) - 1) * (u.T @ loadings[rows]))
    own = np.bincount(clusters, adjusted**2)
    shared = np.array([np.bincount(clusters, adjusted * each) for each in q.T])
    lengths = (shared**2).sum(axis=0)
    df = (own - lengths).sum() ** 2 / ((own**2 - 2 * own * lengths).sum() + ((shared @ shared.T) ** 2).sum())
    return float(np.linalg.norm(np.bincount(clusters, adjusted * residuals))), float(df)


def _mantel_haenszel(data: Data) -> Floats | float:
    """Each row's weight: the other arm's share of its stratum."""
    if "arm" not in data or "stratum" not in data:
        return 1
    treated = (np.bincount(data["stratum"], data["arm"]) / np.bincount(data["stratum"]))[data["stratum"]]
    return np.where(data["arm"] == 1, 1 - treated, treated)


def _kish(weights: Floats) -> float:
    return weights.sum() ** 2 / (weights**2).sum()


def _wilson(rate: float, size: float) -> tuple[float, float]:
    margin = Z * np.sqrt(rate * (1 - rate) / size + Z**2 / (4 * size**2))
    centre, shrink = rate + Z**2 / (2 * size), 1 + Z**2 / size
    return (centre - margin) / shrink, (centre + margin) / shrink
