"""The simulated designs. `auto` was chosen on `TUNING`, and is only confirmed on `HELD_OUT`.

A design draws a normal `z` for each row, with the dependence that it stands for. The metrics are made from that.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.signal import lfilter

from benchmarks.coverage.simulation import Data
from duckboot.support.arrays import Floats, Integers

Generator = np.random.Generator


@dataclass(frozen=True)
class Sampling:
    """`draw` takes a multiple of the design's size, since rare events need more rows than means do.

    In the population, z is one of the `levels` plus a standard normal. The variant's has `spread` times that noise.
    """

    name: str
    draw: Callable[[Generator, int], Data]
    options: dict[str, Any]
    levels: Floats = field(default_factory=lambda: np.zeros(1))
    spread: float = 1
    for_rare: int = 1


def _clustered(rng: Generator, units: Integers, correlation: float) -> Floats:
    shared = rng.normal(size=units.max() + 1)[units]
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=len(units))


def phases(name: str, *splits: tuple[int, int], drift: float = 0.15) -> Sampling:
    """Strata that each have so many units in the variant and in the control."""
    stratum = np.repeat(np.arange(len(splits)), np.sum(splits, axis=1))
    arm = np.repeat([1, 0] * len(splits), np.ravel(splits))

    def draw(rng: Generator, size: int) -> Data:
        return {"z": drift * stratum + rng.normal(size=len(arm)), "arm": arm, "stratum": stratum}

    return Sampling(name, draw, {"strata": "stratum"})


def matched(count: int, controls: int, correlation: float, for_rare: int) -> Sampling:
    def draw(rng: Generator, size: int) -> Data:
        stratum, place = np.divmod(np.arange(size * count * (controls + 1)), controls + 1)
        return {"z": _clustered(rng, stratum, correlation), "arm": (place == 0) * 1, "stratum": stratum}

    return Sampling(f"{count} strata of 1:{controls}", draw, {"strata": "stratum"}, for_rare=for_rare)


def survey(strata: int, clusters: int, rows: int, correlation: float, sigma: float) -> Sampling:
    """Each cluster has a weight of its own, and its rows vary about that."""
    unit = np.repeat(np.arange(strata * clusters), rows)
    levels = np.linspace(-0.4, 0.4, strata)

    def draw(rng: Generator, size: int) -> Data:
        z = levels[unit // clusters] + _clustered(rng, unit, correlation)
        return {"z": z, "unit": unit, "stratum": unit // clusters, "w": np.exp(sigma * _clustered(rng, unit, 0.5))}

    options = {"strata": "stratum", "unit": "unit", "weight": "w"}
    return Sampling(f"{strata} strata of {clusters} clusters, weighted", draw, options, levels)


def weighted(sigma: float, *sizes: int) -> Sampling:
    def draw(rng: Generator, size: int) -> Data:
        data = {"z": rng.normal(size=sum(sizes)), "w": rng.lognormal(0, sigma, sum(sizes))}
        return data | ({"arm": np.repeat([1, 0], sizes)} if sizes[1:] else {})

    return Sampling(f"{_sizes(sizes)} rows, weights σ = {sigma:g}", draw, {"weight": "w"})


def uneven(sigma: float, correlation: float, *counts: int, spread: float = 1) -> Sampling:
    """Clusters of lognormal size, with a median of 8 rows."""

    def draw(rng: Generator, size: int) -> Data:
        unit = np.repeat(np.arange(sum(counts)), np.ceil(8 * rng.lognormal(0, sigma, sum(counts))).astype(int))
        first = unit < counts[0]
        data = {"z": _clustered(rng, unit, correlation) * np.where(first, spread, 1), "unit": unit}
        return data | ({"arm": first * 1} if counts[1:] else {})

    name = f"{_sizes(counts)} clusters, σ = {sigma:g}, correlation {correlation:g}"
    return Sampling(name + f", {spread:g}× the spread" * (spread != 1), draw, {"unit": "unit"}, spread=spread)


def adjusted(covariates: int, explained: float, *sizes: int, for_rare: int) -> Sampling:
    names = [f"c{i}" for i in range(covariates)]

    def draw(rng: Generator, size: int) -> Data:
        before = rng.normal(size=(covariates + 1, size * sum(sizes)))
        z = np.sqrt(explained / covariates) * before[1:].sum(axis=0) + np.sqrt(1 - explained) * before[0]
        return {"z": z, "arm": np.repeat([1, 0], np.multiply(size, sizes)), **dict(zip(names, before[1:], strict=True))}

    return Sampling(f"{_sizes(sizes)} rows, {covariates} covariates", draw, {"covariates": names}, for_rare=for_rare)


def paired(count: int, correlation: float, for_rare: int, overlap: float = 1) -> Sampling:
    def draw(rng: Generator, size: int) -> Data:
        ids = np.arange(size * count)
        unit = np.concatenate([ids, ids + round((1 - overlap) * len(ids))])
        return {"z": _clustered(rng, unit, correlation), "unit": unit, "arm": np.repeat([1, 0], len(ids))}

    name = f"{count} pairs" if overlap == 1 else f"{count} units an arm, {overlap:.0%} of them in both"
    return Sampling(name, draw, {"unit": "unit"}, for_rare=for_rare)


def series(periods: int, coefficient: float, for_rare: int = 1, arms: int = 1) -> Sampling:
    """AR(1). For rare events, each period has several rows."""

    def draw(rng: Generator, size: int) -> Data:
        noise = rng.normal(size=(arms, periods + 100)) * np.sqrt(1 - coefficient**2)
        level = np.repeat(lfilter([1], [1, -coefficient], noise)[:, 100:], size)
        z = level if size == 1 else np.sqrt(0.2) * level + np.sqrt(0.8) * rng.normal(size=len(level))
        data = {"z": z, "t": np.tile(np.repeat(np.arange(periods), size), arms)}
        return data | ({"arm": np.repeat([1, 0], periods * size)} if arms == 2 else {})

    name = f"{periods} periods of AR({coefficient:g})" + ", two arms" * (arms == 2)
    return Sampling(name, draw, {"time": "t"}, for_rare=for_rare)


def _sizes(sizes: tuple[int, ...]) -> str:
    return " against ".join(f"{each:,}" for each in sizes)


TUNING = (
    phases("ramp from 1% to 50%, 2,000 a phase", (20, 1980), (1000, 1000)),
    phases("strata of 1:199 and 100:100", (1, 199), (100, 100), drift=0.5),
    phases("strata of 2:198 and 100:100", (2, 198), (100, 100), drift=0.5),
    phases("12 strata of 3:40", *[(3, 40)] * 12, drift=0.04),
    matched(30, 1, 0.7, 10),
    survey(15, 2, 20, 0.1, 0.5),
    weighted(1, 100),
    weighted(0.7, 300, 300),
    uneven(1, 0.3, 30),
    uneven(1, 0.3, 100),
    uneven(1, 0.3, 8, 50, spread=2),
    uneven(1.5, 0.1, 20, 100, spread=2),
    adjusted(5, 0.5, 20, 20, for_rare=15),
    paired(25, 0.8, 4),
    series(28, 0.5, 20),
    series(100, 0.9, 10),
)
HELD_OUT = (
    phases("ramp over 5%, 20% and 50%, 600 a phase", (30, 570), (120, 480), (300, 300)),
    phases("20 strata of 2:15", *[(2, 15)] * 20, drift=0.03),
    matched(50, 2, 0.4, 5),
    survey(10, 4, 15, 0.08, 0.6),
    survey(25, 2, 12, 0.2, 0.4),
    weighted(1.2, 250),
    weighted(0.9, 80, 400),
    uneven(1.4, 0.05, 50),
    uneven(0.9, 0.5, 35, 35),
    uneven(1.1, 0.15, 10, 60, spread=1.7),
    adjusted(4, 0.6, 25, 50, for_rare=8),
    paired(45, 0.7, 5, overlap=0.6),
    series(35, 0.6, 15),
    series(56, 0.4, 10, arms=2),
    series(150, 0.2, 4),
)
