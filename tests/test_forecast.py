"""`forecast`, and `future` along a series, on data as it arrives. All of it is simulated."""

import datetime as dt
import json
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import duckboot
from duckboot.frontends.commands import cli

MONDAY = dt.date(2026, 1, 5)


def daily(values, **columns):
    """A NaN is a day without a row."""
    values = np.asarray(values, float)
    kept = ~np.isnan(values)
    table = {"day": np.datetime64(MONDAY) + np.flatnonzero(kept), "x": values[kept]}
    return pa.table(table | {name: [value] * int(kept.sum()) for name, value in columns.items()})


def forecast(source, metric="sum(x)", **options):
    return duckboot.forecast(source, metric, **{"time": "day", "periods": 7, "resamples": 2000} | options)


def figures(rows):
    return np.array([[row.estimate, row.low, row.high] for row in rows], float).T


def test_it_follows_a_trend_and_a_season_and_says_so(rng):
    truth = 100 + 0.5 * np.arange(147) - 30 * (np.arange(147) % 7 > 4)
    data = daily(truth[:140] + rng.normal(0, 2, 140))
    rows = forecast(data)
    estimate, low, high = figures(rows)
    assert [row.period for row in rows] == [MONDAY + dt.timedelta(140 + each) for each in range(7)]
    assert estimate == pytest.approx(truth[140:], abs=2) and high - low == pytest.approx([8.4] * 7, rel=0.25)
    assert rows[0].note.startswith("Found a rising trend and a weekly season. The forecast rests most on a model")
    assert rows[0].flags == []
    [week] = duckboot.ci(data, "sum(x)", time="day", future=7)
    assert (week.estimate, week.note) == (pytest.approx(estimate.sum()), rows[0].note)
    assert (
        rows.to_arrow().column_names
        == "metric period estimate low high method scheme level resamples seed flags note".split()
    )


def test_it_tells_a_flat_series_from_a_drifting_one(rng):
    assert forecast(daily(rng.normal(50, 5, 200)))[0].note.startswith("Found no trend, drift or season.")
    rows = forecast(daily(rng.normal(size=200).cumsum()), periods=25)
    _, low, high = figures(rows)
    assert "a drifting level" in rows[0].note and high[-1] - low[-1] > 2.5 * (high[0] - low[0])


def test_steady_growth_is_followed_in_proportion(rng):
    truth = 10 * 1.02 ** np.arange(207)
    estimate, low, high = figures(forecast(daily(truth[:200] * rng.lognormal(0, 0.05, 200))))
    assert estimate == pytest.approx(truth[200:], rel=0.04) and high / low == pytest.approx([1.23] * 7, abs=0.06)


def test_units_and_row_order_do_not_matter(rng):
    x = rng.normal(size=80)
    plain = figures(forecast(daily(x)))
    assert figures(forecast(daily(1e9 * x).take(rng.permutation(80)))) == pytest.approx(1e9 * plain)
    assert figures(forecast(daily(x * 1e-9 - 1e-6))) == pytest.approx(plain * 1e-9 - 1e-6, rel=1e-6, abs=0)


def month(i):
    return dt.date(2020 + i // 12, i % 12 + 1, 1)


CALENDARS = {
    "months": month,
    "month ends": lambda i: month(i + 1) - dt.timedelta(1),
    "quarters": lambda i: month(3 * i),
    "months as text": lambda i: month(i).strftime("%Y-%m"),
    "months as numbers": lambda i: int(month(i).strftime("%Y%m")),
    "the 1st and the 15th": lambda i: month(i // 2) + dt.timedelta(14 * (i % 2)),
    "the 15th and the last": lambda i: month(i // 2 + 1) - dt.timedelta(1) if i % 2 else month(i // 2).replace(day=15),
    "weeks": lambda i: MONDAY + dt.timedelta(weeks=i),
    "business days": lambda i: MONDAY + dt.timedelta(i // 5 * 7 + i % 5),
    "office hours": lambda i: dt.datetime(2026, 1, 5 + i // 8 + 2 * (i // 40), 9 + i % 8),
    "five minutes": lambda i: dt.datetime(2026, 1, 5) + dt.timedelta(minutes=5 * i),
    "zoned hours": lambda i: dt.datetime(2026, 1, 5, tzinfo=dt.UTC) + dt.timedelta(hours=i),
    "dates as text": lambda i: str(MONDAY + dt.timedelta(i)),
    "dates as numbers": lambda i: int((MONDAY + dt.timedelta(i)).strftime("%Y%m%d")),
    "every fifth year": lambda i: 1700 + 5 * i,
    "numbers as text": str,
    "fractions": lambda i: i / 4,
}


@pytest.mark.parametrize("name", CALENDARS)
def test_the_calendar_carries_on_in_the_columns_type(name, rng):
    period, kept = CALENDARS[name], np.delete(np.arange(60), [7, 23])
    data = {"day": list(map(period, kept.tolist())), "x": kept + rng.normal(0, 0.1, 58)}
    rows = forecast(data, "avg(x)", periods=9)
    assert [row.period for row in rows] == [period(each) for each in range(60, 69)]
    assert figures(rows)[0] == pytest.approx(np.arange(60, 69), abs=0.3)


@pytest.mark.parametrize(
    ("step", "cycle", "count", "found"), [("h", 24, 150, "daily"), ("M", 12, 48, "yearly"), ("W", 52.18, 130, "yearly")]
)
def test_each_calendar_has_its_season(step, cycle, count, found, rng):
    truth = 20 * np.sin(2 * np.pi * np.arange(count + 7) / cycle)
    times = (np.datetime64("2020", step) + np.arange(count)).astype("datetime64[s]")
    rows = forecast({"day": times, "x": truth[:count] + rng.normal(size=count)})
    assert f"a {found} season" in rows[0].note and figures(rows)[0] == pytest.approx(truth[count:], abs=2)


def test_a_shop_that_closes_on_sundays_and_holidays(rng):
    x = np.where(np.arange(140) % 7 == 6, 0, rng.normal(100, 3, 140))
    x[[10, 38, 59, 81, 113]] = np.nan
    rows = forecast(daily(x))
    estimate, low, high = figures(rows)
    assert (estimate[6], high[6]) == (0, 0) and low[:6].min() > 90 and "5 periods without a value" in rows[0].note
    [weeks] = duckboot.ci(daily(x), "sum(x)", time="day", future=14)
    assert weeks.estimate == pytest.approx(1200 * 115 / 120, rel=0.02) and weeks.low < 1100 < 1200 < weeks.high


def test_a_total_counts_its_empty_days_but_not_an_outage(rng):
    sparse = np.tile([0, 90, np.nan, np.nan, 110], 40)
    [row] = duckboot.ci(daily(sparse), "sum(x)", time="day", future=30)
    assert (row.units, row.estimate) == (200, pytest.approx(1200, rel=0.06)) and "80 periods without rows" in row.note
    steady = rng.normal(100, 2, 200)
    steady[150:180] = np.nan
    [row] = duckboot.ci(daily(steady), "sum(x)", time="day", future=30)
    assert (row.units, row.estimate, row.flags) == (170, pytest.approx(3000, rel=0.02), ["calendar_gap"])


def test_bounds_keep_to_what_the_metric_can_take(rng):
    sparse = np.where(rng.random(120) < np.linspace(0.1, 0.5, 120), rng.exponential(50, 120), np.nan)
    rows = forecast(daily(sparse))
    assert not figures(rows)[1].any() and 0.35 < np.mean(rows.replicates()["estimate"].to_numpy() == 0) < 0.8
    _, low, high = figures(forecast(daily(rng.poisson(np.linspace(30, 1, 90))), periods=30))
    assert low.min() == 0 and not (high[:5] % 1).any()
    days = np.repeat(np.arange(60), 30)
    rates = {"day": days, "won": rng.random(1800) < 0.5 + days / 125}
    for metric in ("avg(won)", "count_if(won) / count(*)", "sum(won::INT) / count(won)"):
        assert figures(forecast(rates, metric, periods=20)).max() == 1
    profit = {"day": np.arange(60), "a": 100 - np.arange(60) + rng.normal(size=60), "b": np.full(60, 35)}
    assert forecast(profit, "sum(a) - sum(b)", periods=20)[-1].high < 0


@pytest.fixture
def orders(rng):
    days = np.repeat(np.arange(50), rng.poisson(30, 50))
    columns = {"x": rng.exponential(size=len(days)) + days / 20, "who": rng.integers(60, size=len(days))}
    return pa.table(columns | {"day": np.datetime64(MONDAY) + days})


@pytest.mark.parametrize(
    "metric",
    [
        "count(DISTINCT who)",
        "sum(x) / sum(who)",
        "quantile_cont(x, 0.9)",
        "quantile_disc(x, 0.5)",
        "stddev(x)",
        "mad(x)",
    ],
)
def test_several_rows_a_period_give_what_the_periods_own_values_do(metric, orders):
    grouped = duckdb.sql(f"SELECT day, {metric} AS x FROM orders GROUP BY day").to_arrow_table()
    assert figures(forecast(orders, metric)) == pytest.approx(figures(forecast(grouped)), rel=1e-6)


def test_functions_weights_and_counted_rows(orders):
    mean = figures(forecast(orders, "avg(x)"))
    assert figures(forecast(orders, lambda table: table["x"].to_numpy().mean())) == pytest.approx(mean)
    assert figures(forecast(orders, "trimmed_mean(x, 0)")) == pytest.approx(mean)
    weighted = figures(forecast(orders, "sum(x * who) / sum(who)"))
    for option in ("weight", "frequency"):
        assert figures(forecast(orders, "avg(x)", **{option: "who"})) == pytest.approx(weighted)


def test_a_future_ratio_weighs_its_days(rng):
    busy = np.arange(140) % 7 < 2
    visits = np.where(busy, 1000, 100)
    data = {"day": np.arange(140), "visits": visits, "sales": rng.binomial(visits, np.where(busy, 0.1, 0.3))}
    [row] = duckboot.ci(data, "sum(sales) / sum(visits)", time="day", future=28)
    assert row.estimate == pytest.approx(0.14, abs=0.01) and row.high < 0.2 < np.mean(data["sales"] / visits)


def test_an_incomplete_period_is_no_slump(rng):
    counts = rng.poisson(200, 40)
    counts[[0, -1]] = 60, 70
    rows = forecast({"day": np.repeat(np.arange(40), counts)}, "count(*)")
    assert rows[0].period == 40 and rows[0].flags == ["partial_period"] and figures(rows)[1].min() > 150
    assert "was kept" in forecast(daily(counts[1:]))[0].note


def test_groups_share_the_coming_periods_and_not_each_others_results(rng):
    x = rng.normal(100, 5, (3, 90))
    x[1, :50] = x[2, -6:] = np.nan
    data = pa.concat_tables(
        [*(daily(each, shop=name) for each, name in zip(x, "abc", strict=True)), daily([5], shop="d")]
    )
    for metric in ("sum(x)", "avg(x)"):
        rows = forecast(data, metric, by="shop")
        assert [row.period for row in rows[:21]] == [MONDAY + dt.timedelta(90 + each) for each in range(7)] * 3
        assert figures(rows[:21])[0] == pytest.approx([100] * 21, abs=6)
        assert (len(rows), rows[21].period, rows[21].low, rows[21].flags) == (22, None, None, ["single_unit"])
        assert rows[:7] == list(forecast(data, metric, by="shop", where="shop = 'a'"))


def test_replicates_are_paths_and_move_together_as_their_series_did(rng):
    common, other = rng.normal(size=(2, 150))
    series = {"a": common, "b": common + rng.normal(0, 0.3, 150), "c": other}
    data = pa.concat_tables(daily(x, shop=name) for name, x in series.items())
    rows = forecast(data, by="shop", periods=3)
    replicates = rows.replicates()
    assert replicates.column_names == ["shop", "metric", "period", "resample", "estimate"]
    paths = replicates["estimate"].to_numpy().reshape(3, 3, -1)
    assert np.sort(paths)[..., -50].ravel() == pytest.approx(figures(rows)[2])
    totals = duckboot.ci(data, "sum(x)", by="shop", time="day", future=3, resamples=2000).replicates()
    assert totals["estimate"].to_numpy().reshape(3, -1) == pytest.approx(paths.sum(axis=1))
    correlations = np.corrcoef(paths.sum(axis=1))
    assert correlations[0, 1] > 0.75 and abs(correlations[0, 2]) < 0.25


def test_level_and_side(rng):
    data = daily(rng.normal(size=100))
    both, upper = forecast(data, level=0.8), forecast(data, level=0.9, alternative="less")
    assert (upper[0].low, upper[0].high) == (-np.inf, both[0].high) and both[0].high < forecast(data)[0].high
    assert upper.plot().axes[0].get_ylim()[0] > -5


@pytest.mark.parametrize(
    ("data", "metric", "flag", "words"),
    [
        (daily(range(7)), "sum(x)", "short_series", "7 periods, and it takes 8"),
        (daily(range(30)), "stddev(x)", "short_series", "enough rows"),
        (daily(range(30)), "max(x)", "invalid_bootstrap", "put avg() round it"),
        (daily([*range(30), np.inf]), "avg(x)", "not_finite", "infinite"),
        ({"day": [*range(30), None]}, "count(*)", "invalid_design", "NULL 'day'"),
        ({"day": np.arange(30) ** 1.5}, "count(*)", "invalid_design", "date_trunc"),
        ({"day": np.datetime64("2026", "s") + np.arange(40) ** 2}, "count(*)", "invalid_design", "date_trunc"),
        ({"day": [f"2026-W{each:02}" for each in range(1, 30)]}, "count(*)", "invalid_design", "no regular calendar"),
    ],
)
def test_what_cannot_be_forecast_is_named(data, metric, flag, words):
    result = forecast(data, metric)
    [row] = result
    assert (row.period, row.estimate, row.low, row.flags) == (None, None, None, [flag]) and words in row.note
    assert words.split()[0] in repr(result)


def test_thin_histories_are_flagged(rng):
    assert forecast(daily(rng.normal(size=12)), "avg(max(x))", periods=20)[0].flags == ["few_units", "far_ahead"]
    row = forecast(daily([0.1] * 30), "avg(x)")[0]
    assert (row.low, row.high, row.flags) == (pytest.approx(0.1), pytest.approx(0.1), ["no_variation"])
    [row] = duckboot.ci(daily(rng.normal(size=50)), "stddev(x)", time="day", future=20)
    assert "assumed_stable" in row.flags and row.low < 1 < row.high


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": None}, "forecast needs time"),
        ({"periods": 10_001}, "from 1 to 10,000"),
        ({"periods": 10_000, "by": "x"}, "past the limit of 2,000,000"),
        ({"future": 3}, "It belongs to ci"),
        ({"model": "ets"}, "model must be a function"),
        ({"model": lambda past, periods: past[-1]}, "must return 7 finite numbers"),
        ({"model": lambda past, periods: 1 / 0}, "model raised ZeroDivisionError"),
    ],
)
def test_mistaken_requests(options, words):
    with pytest.raises(duckboot.DuckbootError, match=words):
        forecast(daily(range(300)), **options)


def test_a_models_range_is_that_of_its_own_errors(rng):
    x = rng.normal(size=400).cumsum()
    rows = forecast(daily(x), model=lambda past, periods: [past[-1]] * periods, periods=4)
    estimate, low, high = figures(rows)
    assert (estimate == x[-1]).all() and high - low == pytest.approx(3.92 * np.sqrt([1, 2, 3, 4]), rel=0.25)
    biased = figures(forecast(daily(x), model=lambda past, periods: [past[-1] - 1] * periods, periods=4))
    assert biased == pytest.approx(np.array([estimate - 1, low, high]))
    with pytest.raises(duckdb.Error, match="only Python can run it"):
        duckboot.register(duckdb.connect()).execute(forecast("SELECT 1 AS day, 1 AS x", model=np.resize).sql)


def test_a_model_needs_enough_past_to_be_tested_on(rng):
    def fussy(past, periods):
        return past[-45:].reshape(45)[:periods]

    assert "no answer at 14 more" in forecast(daily(rng.normal(size=90)), model=fussy)[0].note
    [row] = forecast(daily(rng.normal(size=20)), model=np.resize)
    assert row.flags == ["short_series"] and "it takes 26" in row.note
    x = rng.normal(size=50)
    untested = forecast(daily(x), model=fussy)
    assert untested[0].flags == ["far_ahead"] and figures(untested)[0] == pytest.approx(x[5:12])


def test_a_model_that_knows_more_narrows_the_range(rng):
    plan = rng.uniform(50, 150, 207)
    data = daily(plan[:200] + rng.normal(0, 2, 200))
    estimate, low, high = figures(forecast(data, model=lambda past, periods: plan[len(past) :][:periods]))
    assert estimate == pytest.approx(plan[200:]) and high - low == pytest.approx([3.92 * 2] * 7, rel=0.3)


@pytest.mark.parametrize("rule", [lambda past: past.mean(), lambda past: past[-7], lambda past: -1])
def test_a_model_that_falls_ever_further_behind_is_still_covered(rng, rule):
    x = 100 * 1.01 ** np.arange(134) * rng.lognormal(0, 0.05, (10, 134))
    data = {"shop": np.arange(10).repeat(120), "day": np.tile(np.arange(120), 10), "x": x[:, :120].ravel()}
    _, low, high = figures(forecast(data, by="shop", periods=14, model=lambda past, periods: [rule(past)] * periods))
    assert np.mean((low <= x[:, 120:].ravel()) & (x[:, 120:].ravel() <= high)) > 0.92


def test_a_bill_on_the_first_of_the_month_is_foreseen(rng):
    days = np.datetime64(MONDAY) + np.arange(231)
    truth = np.where(days == days.astype("datetime64[M]"), 5000, 100)
    rows = forecast(daily(truth[:200] + rng.normal(0, 5, 200)), periods=31)
    assert figures(rows)[0] == pytest.approx(truth[200:], rel=0.05) and "a monthly season" in rows[0].note


def test_a_leap_in_the_last_two_days_may_last_or_not(rng):
    x = rng.normal(100, 5, 200)
    x[-2:] = 150
    _, low, high = figures(forecast(daily(x)))
    assert low.max() < 100 and np.median(high) > 150


def test_sql_and_the_command_line_agree_with_python(orders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duckdb.sql("SELECT *, CASE WHEN who < 30 THEN '<b>$a$' ELSE 'b' END AS shop FROM orders").write_parquet("o.parquet")
    result = forecast("o.parquet", "count(*)", by="shop")
    connection = duckboot.register(duckdb.connect())
    arguments = "('o.parquet', 'count(*)', \"time\" := 'day', periods := 7, resamples := 2000, \"by\" := 'shop')"
    assert connection.sql(f"FROM boot_forecast{arguments}").to_arrow_table().equals(result.to_arrow())
    assert connection.sql(f"FROM boot_replicates{arguments}").to_arrow_table().equals(result.replicates())
    command = "forecast o.parquet -m count(*) --time day --periods 7 --resamples 2000 --by shop --format json -o f.html"
    printed = json.loads(CliRunner().invoke(cli, command.split(), catch_exceptions=False).stdout)
    assert [(row["period"], row["high"]) for row in printed] == [(str(row.period), row.high) for row in result]
    page = (tmp_path / "f.html").read_text()
    assert "Forecast for 7 periods by shop" in page and "<svg" in page and "<b>$a$" not in page


def test_the_fan_follows_the_history(rng):
    x = rng.normal(size=50)
    result = forecast(daily(x))
    [axes] = result.plot().axes
    history, expected = axes.lines
    assert history.get_ydata() == pytest.approx(x) and history.get_xdata()[-1] < expected.get_xdata()[0]
    outer, inner = (each.get_paths()[0].vertices[:, 1] for each in axes.collections)
    assert (outer.min(), outer.max()) == (figures(result).min(), figures(result).max())
    assert outer.min() < inner.min() < inner.max() < outer.max()


@pytest.mark.parametrize("metric", ["sum(x)", "avg(x)"])
def test_a_trend_that_runs_into_a_limit_does_not_cancel_earlier_periods(rng, metric):
    """The line reaches 0 halfway through the coming periods."""
    line = 135.0 - np.arange(150)
    [row] = duckboot.ci(daily(line[:120] + rng.normal(0, 3, 120)), metric, time="day", future=30, resamples=1000)
    futures = np.maximum(line[120:] + rng.normal(0, 3, (1000, 30)), 0)
    outcomes = futures.sum(axis=1) if metric == "sum(x)" else futures.mean(axis=1)
    assert np.mean((row.low <= outcomes) & (outcomes <= row.high)) > 0.8
    assert row.estimate / 2 < row.low < row.estimate < row.high


@pytest.mark.parametrize(("first", "last"), [(30, 0), (0.2, 12)])
def test_counts_near_zero_are_covered_as_their_noise_follows_their_level(rng, first, last):
    counts = rng.poisson(np.linspace(first, last, 90), (40, 90))
    data = {"series": np.arange(40).repeat(60), "day": np.tile(np.arange(60), 40), "x": counts[:, :60].ravel()}
    _, low, high = figures(forecast(data, by="series", periods=30, resamples=500))
    assert np.mean((low <= counts[:, 60:].ravel()) & (counts[:, 60:].ravel() <= high)) > 0.93
    _, low, high = figures(duckboot.ci(data, "sum(x)", by="series", time="day", future=30, resamples=500))
    assert np.mean((low <= counts[:, 60:].sum(axis=1)) & (counts[:, 60:].sum(axis=1) <= high)) >= 0.9


def test_small_days_do_not_widen_a_future_ratio(rng):
    visits = np.where(np.arange(140) % 7 > 4, 2, 400)

    def width(visits):
        data = daily(rng.binomial(visits, 0.2)).append_column("visits", [visits])
        [row] = duckboot.ci(data, "sum(x) / sum(visits)", time="day", future=28, resamples=2000)
        assert row.low < 0.2 < row.high
        return row.high - row.low

    binomial = 2 * 1.96 * np.sqrt(0.2 * 0.8 / visits[:28].sum())
    assert binomial < width(visits) < 2.5 * binomial


@pytest.mark.parametrize(("kind", "last"), [("TINYINT", 129), ("days", "129")])
def test_a_type_without_room_for_the_coming_periods_is_widened(con, kind, last):
    con.execute("CREATE TYPE days AS ENUM (SELECT range::VARCHAR FROM range(100, 128))")
    con.execute(f"CREATE TABLE t AS SELECT range::VARCHAR::{kind} AS day, range % 3 AS x FROM range(100, 128)")
    in_sql = con.sql("""FROM boot_forecast('t', 'sum(x)', "time" := 'day', periods := 2)""")["period"].fetchall()
    assert in_sql[-1][0] == forecast("t", periods=2, connection=con)[-1].period == last


def test_a_simultaneous_band_holds_whole_paths(rng, con, tmp_path):
    path = str(tmp_path / "days.parquet")
    duckdb.from_arrow(daily(rng.normal(100, 5, 120))).to_parquet(path)
    band = forecast(path, simultaneous=True)
    _, low, high = figures(band)
    paths = band.replicates().sort_by([("resample", "ascending"), ("period", "ascending")])["estimate"].to_numpy()
    inside = (low <= paths.reshape(-1, 7)) & (paths.reshape(-1, 7) <= high)
    assert inside.all(axis=1).mean() == pytest.approx(0.95, abs=0.015) and "hold together" in band[0].note
    options = """"time" := 'day', periods := 7, resamples := 2000, simultaneous := true"""
    in_sql = con.sql(f"SELECT low FROM boot_forecast('{path}', 'sum(x)', {options})").fetchall()
    flags = ["--time=day", "--periods=7", "--resamples=2000", "--simultaneous", "--format=json"]
    printed = json.loads(CliRunner().invoke(cli, ["forecast", path, "-m", "sum(x)", *flags]).stdout)
    assert [each for (each,) in in_sql] == [row["low"] for row in printed] == list(low)


def test_a_pattern_that_the_model_lacks_is_followed_by_a_rule(rng):
    """Three years have a December rush and a Christmas lull, and the last has a leap day."""
    days = np.arange("2022-01-01", "2025-01-01", dtype="datetime64[D]")
    of_december = (days - (days.astype("datetime64[Y]") + np.timedelta64(11, "M"))).astype(int)
    truth = np.select([of_december < 0, of_december < 23, of_december < 27], [100, 150, 50], 100)
    x = truth * np.resize([1, 1.1, 1.2, 1, 1, 0.7, 0.8], len(days)) * rng.lognormal(0, 0.04, (5, len(days)))
    data = {"shop": np.arange(5).repeat(len(days) - 31), "day": np.tile(days[:-31], 5), "x": x[:, :-31].ravel()}
    rows = forecast(data, by="shop", periods=31)
    (_, low, high), december = figures(rows), x[:, -31:].ravel()
    assert np.mean((low <= december) & (december <= high)) >= 0.9 and np.median(high / low) < 1.4
    assert "year" in rows[0].note.split("rests most on")[1] and rows[0].flags == []


def test_a_spike_is_named_and_left_out_but_a_new_level_is_not(rng):
    hours, x = np.datetime64("2026-01-05T00", "s") + 3600 * np.arange(400), rng.normal(1100, 30, 400)
    x[390] = 350_000
    rows = forecast({"day": hours, "x": x}, periods=24)
    assert figures(rows) == pytest.approx(np.full((3, 24), 1100), rel=0.1)
    assert "1 spike, most recently 350,000 in period 2026-01-21 06:00:00" in rows[0].note
    assert rows.plot().axes[0].get_ylim()[1] < 2000
    x[390:] = rng.normal(350_000, 30, 10)
    row = forecast({"day": hours, "x": x})[0]
    assert "spike" not in row.note and row.low < 350_000 < row.high and 175_000 < row.estimate < 700_000


def test_a_wild_series_gets_no_absurd_bound(rng):
    x = np.exp(np.sin(np.arange(100) / 6) * 4 + rng.normal(0, 0.7, 100))
    estimate, _, high = figures(forecast(daily(x), periods=60))
    assert (high < 10 * np.maximum(x.max(), estimate)).all() and high.max() > x.max()


@pytest.mark.parametrize("last", ["2026-03-28 20:00", "2026-10-24 20:00", "2026-03-30 20:00"])
@pytest.mark.parametrize("told_by", ["arrow", "pandas", "option", "session"])
def test_hours_keep_to_the_columns_clock(last, told_by, rng):
    berlin = ZoneInfo("Europe/Berlin")
    end = dt.datetime.fromisoformat(last).replace(tzinfo=berlin).astimezone(dt.UTC)
    hours = [(end - dt.timedelta(hours=back)).astimezone(berlin) for back in range(250)]
    data = pa.table({"day": hours, "x": [100 * (9 <= hour.hour < 17) + rng.normal(20) for hour in hours]})
    connection = duckdb.connect()
    connection.execute(f"SET TimeZone = '{berlin if told_by == 'session' else 'UTC'}'")
    connection.execute("CREATE TABLE hours AS FROM data")
    source = {"arrow": data, "pandas": data.to_pandas()}.get(told_by, "hours")
    rows = forecast(
        source, periods=24, connection=connection, timezone="Europe/Berlin" if told_by == "option" else None
    )
    assert len({row.period.timestamp() for row in rows}) == 24
    office = [9 <= row.period.astimezone(berlin).hour < 17 for row in rows]
    assert figures(rows)[0] == pytest.approx(20 + 100 * np.array(office), abs=3)


def test_a_report_dates_its_periods_by_the_forecasts_clock(rng):
    days = [dt.datetime(2026, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")) + dt.timedelta(each) for each in range(31)]
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'")
    data = pa.table({"day": days, "x": rng.normal(size=31)})
    for zone in (None, "Asia/Tokyo"):
        result = forecast(data, periods=1, connection=connection, timezone=zone)
        for text in (str(result), result._repr_html_()):
            assert "2026-02-01" in text and "2026-01-31" not in text and "00:00" not in text


def test_timezone_must_be_a_zone_and_have_a_forecast():
    with pytest.raises(duckboot.DuckbootError, match="takes a zone's name"):
        forecast(daily(range(30)), timezone="Berlin")
    with pytest.raises(duckboot.DuckbootError, match="needs time and future"):
        duckboot.ci(daily(range(30)), "avg(x)", timezone="UTC")
