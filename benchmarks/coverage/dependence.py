"""Series, clustered quantiles, and ranges for `future` data."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from benchmarks.coverage.cases import autoregressive, series
from benchmarks.coverage.populations import EXPONENTIAL, LOGNORMAL, NORMAL
from benchmarks.coverage.simulation import Target, analysed, bounds, coverage, generator, percent, within
from duckboot.support.arrays import Floats


def series_mean(samples: int, **options: str) -> float:
    case = series(NORMAL, 500, 0.6)
    data = case.draw(generator(case.name), samples)
    return coverage(bounds(analysed(data, "avg(x)", resamples=1000, **options)), case.truth)


def days_with_weekends(name: str, samples: int, days: int) -> Floats:
    """Return series[sample, day] of normal noise, whose weekends are low by 7 standard deviations of the noise."""
    week = np.array([2, 2, 2, 2, 2, -5, -5])
    return autoregressive(NORMAL, generator(name), samples, days, 0) + np.resize(week, days)


def month_against_month(samples: int) -> float:
    x = autoregressive(NORMAL, generator("month against month"), samples, 56, 0.6)
    result = analysed({"x": x, "day": np.arange(56), "arm": np.arange(56) // 28}, "avg(x)", unit="day", resamples=1000)
    return percent(result["p_value"].to_numpy() >= 0.05)


def weekly_pattern(samples: int, weeks: int) -> Iterator[Target]:
    """Yield the coverage of a mean over whole weeks, and its width over that of Student's t on the weekly means."""
    name = f"{7 * weeks} days with a weekly pattern"
    x = days_with_weekends(name, samples, 7 * weeks)
    result = analysed({"x": x, "day": np.arange(7 * weeks)}, "avg(x)", time="day", resamples=1000)
    errors = stats.sem(x.reshape(samples, weeks, 7).mean(axis=2), axis=1)
    ratio = np.mean(result["high"].to_numpy() - result["low"].to_numpy()) / np.mean(
        2 * stats.t.ppf(0.975, weeks - 1) * errors
    )
    yield within(f"Mean of {name}, with `time`", coverage(bounds(result), NORMAL.law.mean()), 93, None)
    yield within("Its width over that of a t on weekly means", ratio, None, 1.3, "{:.2f}")


def clustered_quantile(samples: int, **options: str) -> float:
    """Lognormal rows, 1 to 15 to a unit, with half the variance of their logarithm between units."""
    rng = generator("clustered quantile")
    x = np.sqrt(LOGNORMAL.draw(rng, samples, 200, 1) * LOGNORMAL.draw(rng, samples, 200, 15)) ** np.sqrt(2)
    x[np.arange(15) >= rng.geometric(0.2, (samples, 200, 1))] = np.nan
    result = analysed({"x": x, "unit": np.arange(200)[:, None]}, "quantile_cont(x, 0.9)", **options)
    return coverage(bounds(result), LOGNORMAL.law.ppf(0.9))


def future_rows(samples: int) -> float:
    x = EXPONENTIAL.draw(generator("future rows"), samples, 250)
    return coverage(bounds(analysed({"x": x[:, :200]}, "avg(x)", future=50)), x[:, 200:].mean(axis=1))


def future_days(samples: int) -> float:
    """The next 30 days from 60, where days differ in level and in their number of rows."""
    rng = generator("future days")
    x = rng.lognormal(0, 0.3, (samples, 90, 1)) * EXPONENTIAL.draw(rng, samples, 90, 20)
    x[np.arange(20) >= rng.integers(5, 21, (samples, 90, 1))] = np.nan
    result = analysed({"x": x[:, :60], "day": np.arange(60)[:, None]}, "avg(x)", unit="day", future=30)
    return coverage(bounds(result), np.nanmean(x[:, 60:], axis=(1, 2)))


def future_series(samples: int) -> float:
    x = autoregressive(NORMAL, generator("future series"), samples, 395, 0.6)
    result = analysed({"x": x[:, :365], "t": np.arange(365)}, "avg(x)", time="t", future=30, resamples=1000)
    return coverage(bounds(result), x[:, 365:].mean(axis=1))


def dependence(scale: float) -> Iterator[Target]:
    samples = round(2000 * scale)
    yield within("Mean of 500 points of AR(1) 0.6, with `time`", series_mean(round(5000 * scale), time="t"), 92, None)
    yield within("28 days against the next 28 of AR(1) 0.6, as `unit`", month_against_month(samples), 93, None)
    for weeks in (4, 13):
        yield from weekly_pattern(samples, weeks)
    yield within("0.9 quantile of 200 uneven units", clustered_quantile(samples, unit="unit"), 93, 97)
    yield within("`future`: 50 rows from 200", future_rows(samples), 93, 97)
    yield within("`future`: 30 days from 60, as `unit`", future_days(samples), 93, 97)
    yield within("`future`: 30 points from 365 of AR(1) 0.6, with `time`", future_series(samples), 93, 97)
