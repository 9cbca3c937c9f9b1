"""Flags must stay quiet on healthy data, and speak up on data that has no mean."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import stats

import duckboot
from benchmarks.coverage.cases import Case, one_sample, two_arms
from benchmarks.coverage.populations import EXPONENTIAL, LOGNORMAL, NORMAL, REVENUE, Population
from benchmarks.coverage.simulation import Data, Target, analysed, arms, generator, percent, within

CAUCHY = Population("Cauchy", stats.cauchy())


def flag_rates(case: Case, samples: int, **options: Any) -> Counter[str]:
    result = analysed(case.draw(generator(f"flags {case.name}"), samples), "avg(x)", **options)
    counts = Counter(code for each in result["flags"].to_pylist() for code in each)
    return Counter({code: 100 * count / samples for code, count in counts.items()})


def flags(scale: float) -> Iterator[Target]:
    """A/A tests get the default 15,000 resamples, since `seed_sensitive` depends on their number."""
    for population in (NORMAL, EXPONENTIAL):
        for case, resamples in (
            (one_sample(population, "mean", 100), 200),
            (one_sample(population, "mean", 1000), 200),
            (two_arms(population, 100, 100), 15_000),
        ):
            [(code, rate)] = flag_rates(case, round(1500 * scale), resamples=resamples).most_common(1) or [("none", 0)]
            yield within(f"Commonest flag, {population.name}, {case.design}: {code}", rate, None, 2)
    for n in (100, 1000):
        rate = flag_rates(one_sample(CAUCHY, "mean", n), round(1500 * scale), resamples=200)["heavy_tails"]
        yield within(f"heavy_tails on a Cauchy mean, n = {n:,}", rate, 95, None)


def _raised(code: str, data: Data, metrics: list[str], **options: Any) -> float:
    """The highest rate among the metrics."""
    flags = analysed(data, metrics, resamples=1000, **options)["flags"].to_pylist()
    return max(percent([code in each for each in flags[start :: len(metrics)]]) for start in range(len(metrics)))


def _one_at_a_time(samples: int, draw: Callable[[], Data], raised: Callable[[Any], bool], **options: Any) -> float:
    """For checks that look over all the groups of a call."""
    verb = duckboot.compare if "variant" in options else duckboot.ci
    return percent([any(map(raised, verb(draw(), resamples=99, **options))) for _ in range(samples)])


def checks(scale: float) -> Iterator[Target]:
    """False alarms of the flags that guard a design, on data that has nothing wrong with it."""
    rng, samples = generator("checks"), round(1000 * scale)
    metrics = ["avg(x)", "sum(x) / sum(y)", "stddev(x)", "corr(x, y)", "regr_r2(x, y)", "trimmed_mean(x, 0.1)"]
    for population in (NORMAL, EXPONENTIAL):
        x, y = population.draw(rng, 2, samples, 50)
        rate = _raised("biased", {"x": x, "y": x + y}, metrics)
        yield within(f"`biased`: six metrics of 50 {population.name} values, the worst", rate, None, 1)
    for population, n, m in ((NORMAL, 20, 200), (LOGNORMAL, 50, 500), (REVENUE, 300, 3000)):
        data = arms(population.draw(rng, samples, n), population.draw(rng, samples, m))
        rate = _raised("unequal_spreads", data, ["avg(x)"], test="permutation")
        yield within(f"`unequal_spreads`: {population.name}, arms of {n:,} and {m:,}", rate, None, 1)
    rate = _raised("erased_by_cap", {"x": REVENUE.draw(rng, samples, 500)}, ["winsorized_mean(x, 0, 0.99)"])
    yield within("`erased_by_cap`: 500 users, 5% buyers, capped at 0.99", rate, None, 1)

    for share, size in ((0.5, 400), (0.05, 1000)):

        def experiment(share: float = share, size: int = size) -> Data:
            before = {"spent": REVENUE.draw(rng, size), "visits": LOGNORMAL.draw(rng, size)}
            return before | {"x": before["visits"] + rng.normal(size=size), "arm": (rng.random(size) < share) * 1}

        options = {"variant": "arm", "control": 0, "covariates": ["spent", "visits"], "split": {0: 1 - share, 1: share}}
        metrics = ["avg(x)", "sum(x)"] if share == 0.5 else ["avg(x)"]
        rate = _one_at_a_time(samples, experiment, lambda row: row.verdict == "invalid", metrics=metrics, **options)
        yield within(f"`invalid`: {share:.0%} of {size:,} users treated, two skewed covariates", rate, None, 1)

    for share in (0.05, 0.25, 0.95):

        def orders(share: float = share) -> Data:
            days = np.flatnonzero(rng.random(365) < share)
            return {"day": np.datetime64("2026-01-01") + days, "x": EXPONENTIAL.draw(rng, len(days))}

        rate = _one_at_a_time(samples, orders, lambda row: "calendar_gap" in row.flags, metrics="sum(x)", unit="day")
        yield within(f"`calendar_gap`: orders on {share:.0%} of a year's days", rate, None, 1)
