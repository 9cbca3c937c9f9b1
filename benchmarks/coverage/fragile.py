"""Figures on which a plain bootstrap fails: gaps of small segments, near ties, tied medians and skewed data.

Gaps and bands hang on far tails, so they get the default number of resamples.
"""

from collections.abc import Callable, Iterator

import duckdb
import numpy as np
import pyarrow as pa
from scipy import stats

import duckboot
from benchmarks.coverage.simulation import Target, analysed, arms, bounds, generator, numbers, percent, within
from duckboot.support.arrays import Floats

Population = Callable[[np.random.Generator, Floats], Floats]  # from each unit's arm to its value

# Each has its population, its units, and the variant's share of them. The effect is the same in all 20 segments.
SEGMENTS: dict[str, tuple[Population, int, float]] = {
    "normal": (lambda rng, arm: rng.normal(10 + arm), 2000, 0.5),
    "lognormal, +30%, split 80/20": (lambda rng, arm: rng.lognormal(0, 1.2, len(arm)) * (1 + 0.3 * arm), 4000, 0.8),
    "2% buyers, doubled": (
        lambda rng, arm: rng.binomial(1, 0.02 * (1 + arm)) * rng.weibull(0.8, len(arm)),
        20_000,
        0.5,
    ),
    "5% conversion, split 10/90": (lambda rng, arm: rng.binomial(1, 0.05, len(arm)) * 1.0, 30_000, 0.1),
    "rare counts, split 20/80": (lambda rng, arm: rng.poisson(0.04, len(arm)) * 1.0, 20_000, 0.2),
}


def segments(scale: float) -> Iterator[Target]:
    """Yield how often the gaps of segments that are all alike miss zero, on the worse side and in the far tail."""
    with duckdb.connect(config={"threads": 1}) as connection:
        options = {"variant": "arm", "control": 0, "split": "any", "by": "g", "heterogeneity": True}
        for name, (population, units, share) in SEGMENTS.items():
            rng, results = generator(f"segments {name}"), []
            for seed in range(round(50 * scale)):
                arm = (rng.random(units) < share) * 1
                data = {"arm": arm, "x": population(rng, arm), "g": rng.integers(20, size=units)}
                results.append(duckboot.compare(data, "avg(x)", connection=connection, seed=seed, **options).to_arrow())
            for gap in ("gap", "lift_gap"):
                figures = numbers(pa.concat_tables(results), f"{gap}_low", f"{gap}_high", f"{gap}_p_value")
                low, high, p = figures[:, np.isfinite(figures[2])]
                yield within(f"`{gap}`, {name}: worse side", max(percent(low > 0), percent(high < 0)), None, 3.5)
                yield within(f"`{gap}`, {name}: p under 0.001", percent(p < 0.001), None, 0.25, "{:.2f}%")


def near_ties(scale: float) -> Iterator[Target]:
    """Yield how often the leader's rank, the greatest mean and the median mean miss, among groups of 100 values."""
    metrics = ["rank() OVER (ORDER BY avg(x) DESC)", "max(avg(x)) OVER ()", "median(avg(x)) OVER ()"]
    with duckdb.connect(config={"threads": 1}) as connection:
        for groups, step in ((20, 0.01), (10, 0.001), (5, 0.1)):
            rng, means, misses = generator(f"near ties {groups}"), np.arange(groups) * step, []
            for seed in range(round(100 * scale)):
                data = {"x": rng.normal(means, 1, (100, groups)).ravel(), "g": np.tile(np.arange(groups), 100)}
                result = duckboot.ci(data, metrics, by="g", resamples=2000, seed=seed, connection=connection).to_arrow()
                estimates, low, high = numbers(result, "estimate", "low", "high").reshape(3, groups, len(metrics))
                leader = estimates[:, 0].argmin()
                truths = np.array([groups - leader, means.max(), np.median(means)])
                misses.append(~((low[leader] <= truths) & (truths <= high[leader])))
            for figure, missed in zip(("Leader's rank", "Greatest", "Median"), np.transpose(misses), strict=True):
                yield within(f"{figure} of {groups} means, {step:g} apart: misses", percent(missed), None, 7)


def tied_medians(scale: float) -> Iterator[Target]:
    """Yield the false findings and the power of a difference in medians of whole numbers, with 2,000 an arm."""
    populations = {
        "geometric": stats.geom(0.025),
        "negative binomial": stats.nbinom(2, 0.04),
        "Poisson": stats.poisson(4.67),
    }
    for name, population in populations.items():
        variant, control = population.rvs((2, round(1000 * scale), 2000), random_state=generator(f"ties {name}")) * 1.0
        for shift in (0, 2):
            [p] = numbers(analysed(arms(variant + shift, control), "median(x)"), "p_value")
            rival = percent(_price_bonett_finds(variant + shift, control))
            label = f"Median, {name}, shifted by {shift}: findings (Price and Bonett: {rival:.1f}%)"
            yield within(label, percent(p < 0.05), *((0.85 * rival, None) if shift else (None, 6)))


def _price_bonett_finds(variant: Floats, control: Floats) -> np.ndarray:
    """Return whether Price and Bonett's 95% interval for each difference in medians leaves out zero."""
    n = variant.shape[1]
    rank = round((n + 1) / 2 - n**0.5)
    z = stats.norm.isf(stats.binom.cdf(rank - 1, n, 0.5))
    errors = [np.ptp(np.sort(arm)[:, [rank - 1, n - rank]], axis=1) / (2 * z) for arm in (variant, control)]
    return abs(np.median(variant, axis=1) - np.median(control, axis=1)) > 1.96 * np.hypot(*errors)


def skew(scale: float) -> Iterator[Target]:
    """Yield how often a standard deviation, or a band over 30 means, misses without the flag `skewed`."""
    populations = {
        "normal": stats.norm(),
        "gamma(2)": stats.gamma(2),
        "Weibull(0.7)": stats.weibull_min(0.7),
        "lognormal(0.8)": stats.lognorm(0.8),
    }
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, population in populations.items():
            rng = generator(f"skew {name}")
            for size in (50, 200):
                result = analysed({"x": population.rvs((round(1000 * scale), size), random_state=rng)}, "stddev(x)")
                yield _unflagged_misses(f"stddev of {size}, {name}", result, population.std(), 1)
            for size in (30, 200):
                bands, points = [], np.repeat(np.arange(30), size)
                for seed in range(round(200 * scale)):
                    data = {"x": population.rvs(len(points), random_state=rng), "g": points}
                    band = duckboot.ci(data, "avg(x)", by="g", simultaneous=True, seed=seed, connection=connection)
                    bands.append(band.to_arrow())
                yield _unflagged_misses(
                    f"Band of means of {size}, {name}", pa.concat_tables(bands), population.mean(), 30
                )


def _unflagged_misses(name: str, result: pa.Table, truth: float, rows_together: int) -> Target:
    """Return the share of samples that miss with no flag. A sample is a run of `rows_together` rows."""
    low, high = bounds(result).reshape(2, -1, rows_together)
    missed = ((truth < low) | (high < truth)).any(axis=1)
    flagged = np.array(["skewed" in flags for flags in result["flags"].to_pylist()[::rows_together]])
    name = f"{name} (misses {percent(missed):.1f}%, flagged {percent(flagged):.0f}%): misses unflagged"
    return within(name, percent(missed & ~flagged), None, 7)
