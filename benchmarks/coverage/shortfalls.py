"""The cases in which the default is known to miss too often, and how many of those misses carry no flag."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy import stats

from benchmarks.coverage.cases import METRICS, one_sample, two_arms
from benchmarks.coverage.experiments import RARE_REVENUE
from benchmarks.coverage.populations import EXPONENTIAL, LOGNORMAL, REVENUE, Population
from benchmarks.coverage.simulation import Target, analysed, arms, bounds, generator, numbers, percent, within
from duckboot.support.arrays import Floats

SAMPLES = 2_000


def _unflagged(name: str, result: pa.Table, intervals: Floats, truth: float) -> Target:
    """Return the share of samples that miss with no flag, named with all the misses and their commonest flag."""
    missed = (truth < intervals[0]) | (intervals[1] < truth)
    flags_of_misses = result["flags"].filter(missed).to_pylist()
    commonest = Counter(flag for flags in flags_of_misses for flag in flags).most_common(1)
    unflagged = 100 * sum(not flags for flags in flags_of_misses) / len(result)
    about = f"misses {percent(missed):.1f}%, commonest flag {commonest[0][0] if commonest else 'none'}"
    return within(f"{name} ({about}): misses with no flag", unflagged, None, 8)


def shortfalls(scale: float) -> Iterator[Target]:
    """Yield the unflagged misses of samples that often lack their population's tail."""
    samples = round(SAMPLES * scale)
    for case in (
        *(one_sample(LOGNORMAL, "mean", size) for size in (10, 20, 50, 200)),
        one_sample(REVENUE, "mean", 50),
        *(two_arms(RARE_REVENUE, 1000, 1000, factor) for factor in (2, 3)),
        one_sample(EXPONENTIAL, "variance", 10),
        *(one_sample(LOGNORMAL, "variance", size) for size in (10, 50, 200)),
        two_arms(EXPONENTIAL, 50, 50, 2, "variance"),
    ):
        result = analysed(case.draw(generator(f"shortfall {case.name}"), samples), METRICS[case.metric].sql)
        yield _unflagged(f"{case.metric}, {case.population}, {case.design}", result, bounds(result), case.truth)

    result = analysed({"x": LOGNORMAL.draw(generator("variation"), samples, 100)}, "stddev(x) / avg(x)")
    truth = LOGNORMAL.law.std() / LOGNORMAL.mean
    yield _unflagged("coefficient of variation, lognormal, n = 100", result, bounds(result), truth)

    variant, control = (Population("", stats.lognorm(1), share) for share in (0.01, 0.05))
    rng = generator("sparse lift")
    result = analysed(arms(variant.draw(rng, samples, 200), control.draw(rng, samples, 1000)), "avg(x)")
    lifts, truth = numbers(result, "lift_low", "lift_high"), variant.mean / control.mean - 1
    yield _unflagged("lift in revenue, 1% buyers of 200 against 5% of 1,000", result, lifts, truth)


def bends(scale: float) -> Iterator[Target]:
    """Yield the worst rate of misses of each metric that bends at zero or has a pole there, over true means near it."""
    size, population = 150, stats.gamma(4, loc=-4)
    error = population.std() / size**0.5
    functions = {
        "avg(x)": lambda mean: mean,
        "greatest(avg(x), 0)": lambda mean: max(mean, 0),
        "abs(avg(x))": abs,
        "avg(x) ** 2": np.square,
        "1 / avg(x)": lambda mean: 1 / mean if mean else np.nan,
    }
    noise = population.rvs((round(500 * scale), size), random_state=generator("bends"))
    for metric, function in functions.items():
        misses, unbounded = [], []
        for errors in (0, 1, 2, 4):
            low, high = bounds(analysed({"x": noise + errors * error}, metric))
            truth = function(errors * error)
            misses.append(percent((truth < low) | (high < truth)))
            unbounded.append(f"{percent(~np.isfinite(high - low)):.0f}%")
        name = f"`{metric}` (no bounds at 0, 1, 2 and 4 errors from zero: {', '.join(unbounded)}): misses, at worst"
        yield within(name, max(misses), None, 8)
