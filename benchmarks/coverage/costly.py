"""The cheap bootstrap, and the aggregates that are worked out from a histogram."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import stats

from benchmarks.coverage.simulation import Data, Target, analysed, arms, bounds, coverage, generator, within
from duckboot.support.arrays import Floats

FEW = 30  # the fewest resamples that a default gives
_AT_ONCE = 2_000_000  # rows

Draw = Callable[[np.random.Generator, int], Data]


def inequality(table: pa.Table) -> dict[str, float]:
    x = np.sort(table["x"].to_numpy())
    ranks = np.arange(1 - len(x), len(x), 2) / len(x)
    steeper, place = x * np.sqrt(x), 0.999 * (len(x) - 1)
    return {
        "gini": ranks @ x / x.sum(),
        "steeper": ranks @ steeper / steeper.sum(),
        "far": x[int(place)] + place % 1 * (x[int(place) + 1] - x[int(place)]),
    }


def _inequality_of_lognormal(sigma: float) -> Floats:
    ginis = 2 * stats.norm.cdf(np.array([1, 1.5]) * sigma / np.sqrt(2)) - 1
    return np.array([*ginis, np.exp(sigma * stats.norm.ppf(0.999))])


def _covered(
    names: list[str], draw: Draw, metrics: Any, truths: Any, samples: int, most: float | None = 97, **options: Any
) -> Iterator[Target]:
    """Each sample gives a row for each of the names. Those that get no interval count as misses."""
    rng = generator(names[0])
    step = max(_AT_ONCE // draw(rng, 1)["x"].size, 1)
    counts = [min(step, samples - done) for done in range(0, samples, step)]
    found = np.hstack([bounds(analysed(draw(rng, count), metrics, **options)) for count in counts])
    for position, (name, truth) in enumerate(zip(names, np.atleast_1d(truths), strict=True)):
        yield within(name, coverage(found[:, position :: len(names)], truth), 93, most)


def _functions(samples: int) -> Iterator[Target]:
    names = ["Gini, σ = 1", "Gini, σ = 1.5", "0.999 quantile"]
    yield from _covered(
        [f"Function, 20,000 lognormal values: {each}" for each in names],
        lambda rng, count: {"x": rng.lognormal(size=(count, 20_000))},
        inequality,
        _inequality_of_lognormal(1),
        samples,
        resamples=FEW,
    )
    yield from _covered(
        [f"Function, a difference, 10,000 an arm: {each}" for each in names],
        lambda rng, count: arms(rng.lognormal(0, 1.1, (count, 10_000)), rng.lognormal(size=(count, 10_000))),
        inequality,
        _inequality_of_lognormal(1.1) - _inequality_of_lognormal(1),
        samples,
        resamples=FEW,
    )


def _far_quantile(samples: int) -> Iterator[Target]:
    """With 100 values beyond it, as a 0.9999 quantile of a million rows has."""

    def far(table: pa.Table) -> float:
        rank = round(0.99 * len(table))
        return float(np.partition(table["x"].to_numpy(), rank)[rank])

    def one(rng: np.random.Generator, count: int) -> Data:
        return {"x": rng.lognormal(size=(count, 10_000))}

    def two(rng: np.random.Generator, count: int) -> Data:
        return arms(2 * one(rng, count)["x"], one(rng, count)["x"])

    for kind, draw in {"10,000 lognormal values": one, "a difference, 10,000 an arm": two}.items():
        name = f"Function, {kind}: 0.99 quantile"
        yield from _covered([name], draw, far, np.exp(stats.norm.ppf(0.99)), samples, resamples=FEW)


def _few_resamples(samples: int) -> Iterator[Target]:
    def one(rng: np.random.Generator, count: int) -> Data:
        return {"x": rng.exponential(size=(count, 200))}

    def two(rng: np.random.Generator, count: int) -> Data:
        return arms(2 * rng.exponential(size=(count, 200)), rng.exponential(size=(count, 200)))

    def with_covariate(rng: np.random.Generator, count: int) -> Data:
        data = arms(*rng.normal(size=(2, count, 200)))
        return data | {"pre": data["x"] + rng.normal(size=(count, 400))}

    metrics, truths = ["avg(x)", "median(x)", "mad(x)"], [1, np.log(2), np.arcsinh(0.5)]
    for kind, draw in {"200 exponential values": one, "a difference, 200 an arm": two}.items():
        names = [f"{FEW} resamples, {kind}: `{each}`" for each in metrics]
        yield from _covered(names, draw, metrics, truths, samples, resamples=FEW)
    name = f"{FEW} resamples, a difference with a covariate: `median(x)`"
    yield from _covered([name], with_covariate, "median(x)", 0, samples, resamples=FEW, covariates="pre")


def _histograms(samples: int) -> Iterator[Target]:
    """A mode moves in steps, and the entropy of even shares is at its maximum, so their intervals may cover more."""

    def categories(shares: Floats, size: int) -> Draw:
        return lambda rng, count: {"x": rng.choice(len(shares), (count, size), p=shares).astype(float)}

    def exponential(rng: np.random.Generator, count: int) -> Data:
        return {"x": rng.exponential(size=(count, 100))}

    yield from _covered(["`mad` of 100 exponential values"], exponential, "mad(x)", np.arcsinh(0.5), samples)
    zipf, even, close = 1 / np.arange(1, 31), np.ones(10), np.array([10, 20, 33, 32, 5])
    for name, metric, weights, most, resamples in (
        ("`entropy` of 500 values in 30 Zipf categories", "entropy(x)", zipf, 97, 200),
        ("`entropy` of 500 values in 10 even categories", "entropy(x)", even, None, 200),
        ("`mode` of 500 ratings, with a close second", "mode(x)", close, None, 2000),
        (f"The same from {FEW} resamples", "mode(x)", close, None, FEW),
    ):
        shares = weights / weights.sum()
        truth = shares.argmax() if metric == "mode(x)" else stats.entropy(shares, base=2)
        yield from _covered([name], categories(shares, 500), metric, truth, samples, most, resamples=resamples)


def costly(scale: float) -> Iterator[Target]:
    samples = max(round(1000 * scale), 10)
    yield from _functions(samples)
    yield from _far_quantile(samples)
    yield from _few_resamples(samples)
    yield from _histograms(samples)
