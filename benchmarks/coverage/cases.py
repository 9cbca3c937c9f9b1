"""The grid of cases: population × metric × design × size, each with its truth and SciPy's way to bootstrap it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.coverage.populations import Population
from benchmarks.coverage.simulation import Data, arms
from duckboot.support.arrays import Floats

Generator = np.random.Generator
LARGEST_COMPARED = 200  # SciPy's jackknife is quadratic in the sample's size


@dataclass(frozen=True)
class Metric:
    """`statistic` reads x, and any y, along the last axis. `second` makes column y from x."""

    sql: str
    statistic: Callable[..., Any]
    truth: Callable[[Population], float]
    second: Callable[[Floats, Population, Generator], Floats] | None = None


def _correlation(x: Floats, y: Floats, axis: int) -> Floats:
    x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


def _quantile(share: float) -> Metric:
    return Metric(f"quantile_cont(x, {share})", partial(np.quantile, q=share), lambda p: p.law.ppf(share))


METRICS = {
    "mean": Metric("avg(x)", np.mean, lambda p: p.mean),
    "ratio": Metric(
        "sum(x * y) / sum(y)",
        lambda x, y, axis: np.vecdot(x, y) / y.sum(axis),
        lambda p: p.mean,
        lambda x, p, rng: rng.geometric(0.4, x.shape).astype(float),
    ),
    "variance": Metric("var_samp(x)", partial(np.var, ddof=1), lambda p: p.law.var()),
    "correlation": Metric(
        "corr(x, y)", _correlation, lambda p: 0.5, lambda x, p, rng: x + math.sqrt(3) * p.draw(rng, *x.shape)
    ),
    "median": _quantile(0.5),
    "0.9 quantile": _quantile(0.9),
}


@dataclass(frozen=True)
class Case:
    """`peer` turns the data into arguments of `scipy.stats.bootstrap`."""

    metric: str
    design: str
    population: str
    truth: float
    draw: Callable[[Generator, int], Data]
    peer: Callable[[Data], tuple[list[Floats], Callable[..., Floats], bool]] | None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.metric} | {self.design} | {self.population}"


def one_sample(population: Population, name: str, n: int) -> Case:
    metric = METRICS[name]

    def draw(rng: Generator, samples: int) -> Data:
        x = population.draw(rng, samples, n)
        return {"x": x, "y": metric.second(x, population, rng)} if metric.second else {"x": x}

    peer = (lambda data: (list(data.values()), metric.statistic, True)) if n <= LARGEST_COMPARED else None
    return Case(name, f"n = {n:,}", population.name, metric.truth(population), draw, peer)


def two_arms(population: Population, n: int, m: int, factor: float = 1, name: str = "mean") -> Case:
    """The variant's values are `factor` times the control's, which changes the spread along with the mean."""
    metric = METRICS[name]

    def draw(rng: Generator, samples: int) -> Data:
        data = arms(factor * population.draw(rng, samples, n), population.draw(rng, samples, m))
        return {**data, "y": metric.second(data["x"], population, rng)} if metric.second else data

    def peer(data: Data) -> tuple[list[Floats], Callable[..., Floats], bool]:
        return np.split(data["x"], [n], axis=1), lambda a, b, axis: a.mean(axis) - b.mean(axis), False

    design = f"arms of {n:,} and {m:,}" + (f", ×{factor:g}" if factor != 1 else "")
    truth = (factor ** (2 if name == "variance" else 1) - 1) * metric.truth(population)
    return Case(name, design, population.name, truth, draw, peer if max(n, m) <= LARGEST_COMPARED else None)


def uneven_units(population: Population, units: int) -> Case:
    """Each unit has 1 to 25 rows. A row is the mean of its unit's draw and its own."""

    def draw(rng: Generator, samples: int) -> Data:
        x = (population.draw(rng, samples, units, 1) + population.draw(rng, samples, units, 25)) / 2
        x[np.arange(25) >= rng.geometric(0.2, (samples, units, 1))] = np.nan
        return {"x": x, "unit": np.arange(units)[:, None]}

    def peer(data: Data) -> tuple[list[Floats], Callable[..., Floats], bool]:
        return (
            [np.nanmean(data["x"], axis=2), (~np.isnan(data["x"])).sum(axis=2) * 1.0],
            METRICS["ratio"].statistic,
            True,
        )

    return Case("mean", f"{units} uneven units", population.name, population.mean, draw, peer, {"unit": "unit"})


def autoregressive(population: Population, rng: Generator, samples: int, n: int, coefficient: float) -> Floats:
    """AR(1) series with the population's mean, past their burn-in."""
    x = population.draw(rng, n + 50, samples) - population.mean
    for t in range(1, len(x)):
        x[t] += coefficient * x[t - 1]
    return x[50:].T + population.mean


def series(population: Population, n: int, coefficient: float) -> Case:
    def draw(rng: Generator, samples: int) -> Data:
        return {"x": autoregressive(population, rng, samples, n, coefficient), "t": np.arange(n)}

    design = f"series of {n}, AR(1) {coefficient}"
    return Case("mean", design, population.name, population.mean, draw, None, {"time": "t"})


def cases(population: Population) -> Iterator[Case]:
    """Mostly-zero populations start at 50 values, since most samples of 10 are all zero."""
    for n in (50, 200, 5000) if population.sparse else (10, 20, 50, 200, 5000):
        yield one_sample(population, "mean", n)
    if population.sparse:
        yield two_arms(population, 200, 200)
        if not population.binary:
            yield two_arms(population, 200, 200, 2)
            yield from (one_sample(population, "ratio", n) for n in (50, 200))
        return
    yield from (two_arms(population, 20, m, factor) for m in (20, 200) for factor in (1, 2))
    yield from (uneven_units(population, units) for units in (10, 50))
    yield series(population, 100, 0.3)
    for name in list(METRICS)[1:]:
        yield from (one_sample(population, name, n) for n in (10, 50, 200)[name == "0.9 quantile" :])
