"""Shrinkage: the winners of simulated quarters of tests, and the best and worst of simulated shops."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

import duckboot
from benchmarks.coverage.simulation import Target, generator, percent, within
from duckboot.inference.sequential import Boundary, correlation_of_sums, spent_share
from duckboot.support.arrays import Floats

QUARTERS = 2_000
DAYS = 28
NOISE = 0.02  # the standard error of a typical test's lift, after all its days
# True lifts, in units of that noise.
TRUTHS: dict[str, Callable[[np.random.Generator, int], Floats]] = {
    "normal": lambda rng, tests: rng.normal(size=tests),
    "t(3)": lambda rng, tests: 0.75 * rng.standard_t(3, tests),
    "four in five zero": lambda rng, tests: rng.normal(0, 2.2, tests) * (rng.random(tests) < 0.2),
    "three times the noise": lambda rng, tests: rng.normal(0, 3, tests),
}


def daily_critical_scores() -> Floats:
    """Return the z score that ends a test on each of its days, by the boundary that `sequential` uses."""
    days = np.arange(1.0, DAYS + 1)
    boundary = Boundary.of(correlation_of_sums(days), spent_share(days, DAYS), 0.05, sides=2)
    return -ndtri(boundary.levels[np.searchsorted(boundary.rates, 0.05)] / 2)


def quarter(rng: np.random.Generator, lifts: Floats, critical: Floats) -> pa.Table:
    """Return the stored rows of tests with these true lifts. Each arm's mean is drawn from its normal distribution.

    The tests differ in size. Half are looked at every day, and stop at their first verdict.
    """
    tests, days = len(lifts), np.arange(1, DAYS + 1)
    daily_units = np.round(500 * np.exp(rng.normal(0, 0.6, tests)))[:, None]
    levels = 10 * np.array([1 + lifts, np.ones(tests)])[..., None]
    daily_errors = levels * NOISE * np.sqrt(500 * DAYS / 2 / daily_units)
    means = levels + (daily_errors * rng.normal(size=(2, tests, DAYS))).cumsum(axis=-1) / days
    errors = np.sqrt((daily_errors**2).sum(axis=0) / days)
    scores = (means[0] - means[1]) / errors
    is_daily = rng.random(tests) < 0.5
    crossed = abs(scores) > np.where(is_daily[:, None], critical, np.where(days == DAYS, 1.96, np.inf))
    last = np.arange(tests), np.where(crossed.any(axis=1), crossed.argmax(axis=1), DAYS - 1)
    variant, control, units = means[0][last], means[1][last], (daily_units * days)[last]
    labels = {"test": np.arange(tests), "metric": ["revenue"] * tests, "variant": ["new"] * tests}
    figures = {"variant_estimate": variant, "control_estimate": control, "lift": variant / control - 1}
    sizes = {"std_error": errors[last], "variant_units": units, "control_units": units}
    verdicts = np.where(crossed[last] & (variant > control), "better", "inconclusive")
    return pa.table(labels | {"control": ["old"] * tests} | figures | sizes | {"verdict": verdicts})


def quarters(scale: float) -> Iterator[Target]:
    """Yield how near the winners' shrunk lifts sum to their true ones, and the coverage of rows and totals."""
    critical = daily_critical_scores()
    for name, draw_truths in TRUTHS.items():
        for tests in (12, 50):
            rng = generator(f"{name} {tests}")
            sums, rows_covered, totals_covered = np.zeros(3), [], []
            for _ in range(round(QUARTERS * scale)):
                truths = NOISE * draw_truths(rng, tests)
                stored = quarter(rng, truths, critical)
                won = stored["verdict"].to_numpy() == "better"
                if not won.any():
                    continue
                result = duckboot.shrink(stored)
                winners = result.to_arrow().filter(won)
                lifts, lows, highs = (winners[each].to_numpy() for each in ("lift", "shrunk_low", "shrunk_high"))
                total = result.total(won)
                sums += truths[won].sum(), lifts.sum(), total.estimate
                rows_covered += list((lows <= truths[won]) & (truths[won] <= highs))
                totals_covered.append(total.low <= truths[won].sum() <= total.high)
            case = f"{tests} tests, {name}"
            yield within(
                f"Shrunk ÷ true total, {case} (raw {sums[1] / sums[0]:.2f})", sums[2] / sums[0], 0.8, 1.2, "{:.2f}"
            )
            yield within(f"Winners covered, {case}", percent(rows_covered), 90, None)
            yield within(f"Totals covered, {case}", percent(totals_covered), 90, None)


def shops(scale: float) -> Iterator[Target]:
    """Yield the coverage of the top ten of 100 shops of 10 to 1,000 visits, through `ci`, and their gain in error."""
    rng = generator("shops")
    sets = round(50 * scale)
    shop = np.repeat(np.arange(100 * sets), np.exp(rng.uniform(np.log(10), np.log(1000), 100 * sets)).astype(int))
    rates, spreads, baskets = rng.beta(10, 190, 100 * sets), rng.beta(1, 4, 100 * sets), rng.normal(40, 4, 100 * sets)
    sizes, is_buyer = rng.lognormal(3.5, 1, 100 * sets), rng.random(len(shop)) < 0.05
    cases = {
        "rates near 5%": (rates, rng.random(len(shop)) < rates[shop]),
        "rates from 0 to 60%": (spreads, rng.random(len(shop)) < spreads[shop]),
        "lognormal baskets": (baskets, baskets[shop] * rng.lognormal(-0.5, 1, len(shop))),
        "revenue with 5% buyers": (baskets, baskets[shop] * 20 * is_buyer * rng.lognormal(-0.5, 1, len(shop))),
        "revenue with 5% buyers, all alike": (np.ones(100 * sets), 20 * is_buyer * rng.lognormal(-0.5, 1, len(shop))),
        "baskets from 3 to 400": (sizes, sizes[shop] * rng.lognormal(-0.5, 1, len(shop))),
    }
    for name, (truths, values) in cases.items():
        visits = pa.table({"chain": shop // 100, "shop": shop, "x": values.astype(float)})
        result = duckboot.shrink(duckboot.ci(visits, "avg(x)", by=["chain", "shop"], resamples=400), by="chain")
        raw, shrunk, low, high = (
            result.to_arrow()[each].to_numpy() for each in ("estimate", "shrunk", "shrunk_low", "shrunk_high")
        )
        top = (np.argsort(-raw.reshape(sets, 100))[:, :10] + 100 * np.arange(sets)[:, None]).ravel()
        covered = (low <= truths) & (truths <= high)
        yield within(f"All shops covered, {name}", percent(covered), 90, None)
        yield within(f"The raw top ten covered, {name}", percent(covered[top]), 90, None)
        yield within(f"Shrunk ÷ true sum, {name}", shrunk.sum() / truths.sum(), 0.95, 1.05, "{:.2f}")
        gain = np.sqrt(np.mean((shrunk - truths) ** 2) / np.mean((raw - truths) ** 2))
        yield within(f"Shrunk ÷ raw error, {name}", gain, None, 1, "{:.2f}")
