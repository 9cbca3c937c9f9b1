"""`future` and `forecast` along simulated daily series, and a backtest on the real ones that statsmodels ships.

As a program, it scores a file of the M4 competition's series: python -m benchmarks.coverage.forecasts FILE SEASON
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import duckboot
from benchmarks.coverage.cases import autoregressive
from benchmarks.coverage.populations import NORMAL
from benchmarks.coverage.simulation import RESAMPLES, Target, analysed, bounds, coverage, generator, within
from duckboot.support.arrays import Floats

AHEAD = 30
FIRST_DAY = np.datetime64("2025-01-01")
WEEK = np.array([1.05, 1.1, 1.15, 0.75, 0.7, 1.1, 1.15])
Draw = Callable[[np.random.Generator, int, int], Floats]  # from the numbers of series and of past days


def flat(rng: np.random.Generator, count: int, days: int) -> Floats:
    return rng.normal(100, 10, (count, days + AHEAD))


def trending(rng: np.random.Generator, count: int, days: int, rise: float = 40) -> Floats:
    """By four deviations of the noise over the history."""
    return flat(rng, count, days) + rise * np.arange(days + AHEAD) / days


def drifting(rng: np.random.Generator, count: int, days: int, step: float = 2) -> Floats:
    return flat(rng, count, days) + rng.normal(0, step, (count, days + AHEAD)).cumsum(axis=1) + 100


def weekly(rng: np.random.Generator, count: int, days: int) -> Floats:
    return trending(rng, count, days, 20) * np.resize(WEEK, days + AHEAD)


def intermittent(rng: np.random.Generator, count: int, days: int) -> Floats:
    """Three days in four have no row."""
    shape = (count, days + AHEAD)
    return np.where(rng.random(shape) < 0.25, rng.exponential(100, shape), np.nan)


SERIES: dict[str, Draw] = {
    "flat": flat,
    "trending": trending,
    "drifting": drifting,
    "weekly": weekly,
    "intermittent": intermittent,
}
OTHERS: dict[str, Draw] = {
    "a trend of one deviation": lambda rng, count, days: trending(rng, count, days, 10),
    "a faint drift": lambda rng, count, days: drifting(rng, count, days, 0.6),
    "a random walk": lambda rng, count, days: 500 + rng.normal(0, 5, (count, days + AHEAD)).cumsum(axis=1),
    "AR(1) 0.8": lambda rng, count, days: 100 + 10 * autoregressive(NORMAL, rng, count, days + AHEAD, 0.8),
    "skewed growth": lambda rng, count, days: rng.lognormal(np.arange(days + AHEAD) / 150, 0.5, (count, days + AHEAD)),
    "counts near 2": lambda rng, count, days: rng.poisson(2 * np.resize(WEEK, days + AHEAD), (count, days + AHEAD)),
    "counts that fall to 0": lambda rng, count, days: rng.poisson(np.linspace([30] * count, 0, days + AHEAD).T),
}


def _past(x: Floats) -> dict[str, Any]:
    return {"x": x[:, :-AHEAD].astype(float), "day": FIRST_DAY + np.arange(x.shape[1] - AHEAD)}


def next_month(x: Floats, **options: Any) -> tuple[float, float]:
    """The coverage and median width of the range for the total of the last 30 days."""
    ranges = bounds(analysed(_past(x), "sum(x)", time="day", future=AHEAD, **options))
    return coverage(ranges, np.nansum(x[:, -AHEAD:], axis=1)), float(np.median(ranges[1] - ranges[0]))


def each_day(x: Floats, ahead: int = AHEAD, **options: Any) -> float:
    """Return the coverage of the ranges for each of the last days. A series that gets no forecast misses them all."""
    trials, days = np.nonzero(~np.isnan(x[:, :-ahead]))
    table = pa.table({"trial": trials, "day": FIRST_DAY + days, "x": x[trials, days]})
    result = _forecast(table, "sum(x)", time="day", periods=ahead, by="trial", **options)
    result = result.filter(result["period"].is_valid())
    answered = np.unique(result["trial"])
    return coverage(bounds(result), np.nan_to_num(x[answered, -ahead:]).ravel()) * len(answered) / len(x)


def pooled_rows(metric: str, truth: Callable[..., Floats], count: int, rows: int, days: int = 120) -> float:
    """A metric over all the next month's rows. Days have a trend, a weekly season, and uneven numbers of rows."""
    rng = generator(f"{metric} {rows}")
    x = weekly(rng, count, days)[..., None] * rng.exponential(size=(count, days + AHEAD, rows))
    x[np.arange(rows) >= rng.integers(1, rows + 1, (count, days + AHEAD, 1))] = np.nan
    data = {"x": x[:, :days], "day": FIRST_DAY + np.arange(days)[:, None]}
    return coverage(bounds(analysed(data, metric, time="day", future=AHEAD)), truth(x[:, days:].reshape(count, -1)))


def last_week(past: Floats, periods: int) -> Floats:
    return np.resize(past[-7:], periods)


def _forecast(table: pa.Table, metric: str, **options: Any) -> pa.Table:
    with duckdb.connect(config={"threads": 1}) as connection:
        return duckboot.forecast(table, metric, connection=connection, resamples=RESAMPLES, **options).to_arrow()


def held_out_scores(m4: pa.Table, season: int) -> Floats:
    """Return each series' interval score, coverage of its periods and of their total, and top bound over its top value.

    The result is [figure, series]. The table has series, period, value and held_out, which marks the periods to
    forecast. As in M4, a score is divided by the history's mean absolute change over `season` periods.
    """
    histories = duckdb.sql(
        "SELECT series, period, value, max(period) OVER (PARTITION BY series) AS last FROM m4 WHERE NOT held_out"
    ).to_arrow_table()
    figures = {}
    for last in histories["last"].unique():  # groups are forecast from the end of their call's data
        past = histories.filter(pc.field("last") == last)
        ahead = len(m4.filter(pc.field("held_out"))) // len(m4["series"].unique())
        periods = bounds(_forecast(past, "sum(value)", time="period", periods=ahead, by="series"))
        totals = duckboot.ci(past, "sum(value)", time="period", future=ahead, by="series", resamples=RESAMPLES)
        for total, ranges in zip(totals, np.hsplit(periods, len(totals)), strict=True):
            name = total.group["series"]
            values = m4.filter(pc.field("series") == name).sort_by("period")["value"].to_numpy()
            history, truth = values[:-ahead], values[-ahead:]
            score = interval_score(ranges, truth) / np.mean(abs(history[season:] - history[:-season]))
            is_covered = total.low <= truth.sum() <= total.high
            figures[name] = [score, coverage(ranges, truth), 100 * is_covered, ranges.max() / history.max()]
    return np.transpose([figures[name] for name in sorted(figures)])


def calendar_cases(count: int) -> Iterator[Target]:
    """Yield the coverage of a yearly wave that has come only half round, and of a December after two earlier ones."""
    rng = generator("calendar cases")
    wave = 100 + 20 * np.sin(2 * np.pi * (np.arange(240) / 365 + rng.random((count, 1))))
    wave += rng.normal(size=wave.shape) * rng.choice([3, 5, 10], (count, 1))
    days = FIRST_DAY + np.arange(3 * 365)
    of_december = (days - (days.astype("datetime64[Y]") + np.timedelta64(11, "M"))).astype(int)
    rush = np.select([of_december < 0, of_december < 23, of_december < 27], [100, 160, 40], 100)
    rush = rush * np.resize(WEEK, len(days)) * rng.lognormal(np.arange(len(days)) / 4000, 0.05, (count // 4, len(days)))
    for name, x, ahead in (("a yearly wave, 180 days", wave, 60), ("a December rush, three years", rush, 31)):
        past, truth = {"x": x[:, :-ahead], "day": days[: x.shape[1] - ahead]}, x[:, -ahead:]
        totals = bounds(analysed(past, "sum(x)", time="day", future=ahead))
        yield within(f"`future`: {name}", coverage(totals, truth.sum(axis=1)), 90, None)
        yield within(f"`forecast`: {name}", each_day(x, ahead), 90, None)


def forecasts(scale: float) -> Iterator[Target]:
    count = round(400 * scale)
    yield from calendar_cases(count)
    for name, draw in (SERIES | OTHERS).items():
        for days in (60, 180, 365) if name in SERIES else (60, 180):
            x = draw(generator(f"{name} {days}"), count, days)
            yield within(f"`future`: {name}, {days} days", next_month(x)[0], 90, None)
            yield within(f"`forecast`: {name}, {days} days", each_day(x), 90, None)
    for name, most in (("trending", 0.5), ("flat", 1.5)):
        x = SERIES[name](generator(f"{name} 180"), count, 180)
        ratio = next_month(x)[1] / next_month(x, scheme="stationary")[1]
        yield within(f"Width over that from blocks: {name}, 180 days", ratio, None, most, "{:.2f}")
    for rows in (1, 40):
        for metric, truth in (
            ("avg(x)", lambda x: np.nanmean(x, axis=1)),
            ("quantile_cont(x, 0.9)", lambda x: np.nanquantile(x, 0.9, axis=1)),
        ):
            yield within(f"`future`: `{metric}`, up to {rows} a day", pooled_rows(metric, truth, count, rows), 90, None)
    for name, draw in SERIES.items():
        for days in (60, 180):
            x = draw(generator(f"{name} {days} model"), count // 2, days)
            yield within(f"`model` repeats last week: {name}, {days} days", each_day(x, model=last_week), 90, None)


@dataclass(frozen=True)
class Real:
    name: str
    dates: np.ndarray
    values: Floats
    season: int
    history: int
    ahead: int

    def origins(self, count: int) -> list[int]:
        return sorted(set(np.linspace(self.history, len(self.values) - self.ahead, count).round().astype(int)))


def real_series() -> Iterator[Real]:
    def load(name: str) -> Any:
        return import_module(f"statsmodels.datasets.{name}").load_pandas().data

    def dated(name: str, values: Any, first: str, months: int, history: int, ahead: int) -> Real:
        dates = (np.datetime64(first) + months * np.arange(len(values))).astype("datetime64[D]")
        return Real(name, dates, np.asarray(values, float).ravel(), 12 // months, history, ahead)

    yield dated("co2", load("co2")["co2"].resample("MS").mean().loc["1965":], "1965-01", 1, 96, 12)
    yield dated("elec_equip", load("elec_equip"), "1995-01", 1, 96, 12)
    yield dated("elnino", load("elnino").drop(columns="YEAR").to_numpy().ravel(), "1950-01", 1, 96, 12)
    for column in ("realgdp", "realinv", "cpi", "unemp", "tbilrate"):
        yield dated(f"macrodata {column}", load("macrodata")[column], "1959-01", 3, 60, 8)
    yield dated("interest_inflation Dp", load("interest_inflation")["Dp"], "1972-04", 3, 60, 8)
    yield dated("nile", load("nile")["volume"], "1871-01", 12, 40, 5)
    yield dated("sunspots", load("sunspots")["SUNACTIVITY"], "1700-01", 12, 60, 5)


def our_ranges(series: Real, origins: list[int]) -> Floats:
    tables = []
    for origin in origins:
        past = slice(origin - series.history, origin)
        table = pa.table({"date": series.dates[past], "x": series.values[past]})
        tables.append(bounds(_forecast(table, "avg(x)", time="date", periods=series.ahead)))
    return np.hstack(tables)


def ets_ranges(series: Real, origins: list[int]) -> Floats:
    """Additive errors, with the trend (none, damped or not) and the season that AICc prefers at each origin."""
    import pandas as pd
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    trends = [{}, {"trend": "add"}, {"trend": "add", "damped_trend": True}]
    seasons = [{}, *[{"seasonal": "add", "seasonal_periods": series.season}] * (series.season > 1)]
    found = []
    for origin in origins:
        past = pd.Series(series.values[origin - series.history : origin])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fits = [ETSModel(past, **trend, **season).fit(disp=False) for trend in trends for season in seasons]
            coming = min(fits, key=lambda fit: fit.aicc).get_prediction(len(past), len(past) + series.ahead - 1)
        found.append(coming.summary_frame()[["pi_lower", "pi_upper"]].to_numpy().T)
    return np.hstack(found)


def interval_score(ranges: Floats, truth: Floats) -> float:
    """Gneiting and Raftery's (2007) at 95%: the width, plus 40 times any miss. Less is better."""
    low, high = ranges
    return float(np.mean(high - low + 40 * (np.maximum(low - truth, 0) + np.maximum(truth - high, 0))))


def backtest(scale: float) -> Iterator[Target]:
    covered, ratios = [], []
    for series in real_series():
        origins = series.origins(max(round(10 * scale), 2))
        truth = np.concatenate([series.values[origin : origin + series.ahead] for origin in origins])
        both = our_ranges(series, origins), ets_ranges(series, origins)
        covered.append([coverage(each, truth) for each in both])
        ours, theirs = (interval_score(each, truth) for each in both)
        ratios.append(ours / theirs)
        figures = f"{covered[-1][0]:.1f}% and {ours:.4g}; ETS {covered[-1][1]:.1f}% and {theirs:.4g}"
        yield Target(f"Coverage and interval score: {series.name}", figures, "none", True)
    ours, theirs = np.mean(covered, axis=0)
    yield within("Mean coverage", ours, 92, None)
    yield Target("Mean coverage of ETS", f"{theirs:.1f}%", "none", True)
    yield Target(
        "Interval score over that of ETS, geometric mean", f"{np.exp(np.mean(np.log(ratios))):.2f}", "none", True
    )


if __name__ == "__main__":
    scores, periods, totals, tops = held_out_scores(pq.read_table(sys.argv[1]), int(sys.argv[2]))
    for label, part in (("All", slice(None)), ("First, third, ...", slice(0, None, 2)), ("Others", slice(1, None, 2))):
        print(
            f"{label}: {len(scores[part])} series score {scores[part].mean():.2f}; {periods[part].mean():.1f}% of "
            f"periods and {totals[part].mean():.1f}% of totals are covered; bound over peak {tops[part].max():.1f}"
        )
