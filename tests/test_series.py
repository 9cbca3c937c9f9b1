"""Blocks, their length, and ranges for future data."""

import numpy as np
import pyarrow as pa
import pytest
from engines import engine  # noqa: F401  (a fixture)
from scipy.signal import lfilter

import duckboot
from duckboot.resampling.time_series import Blocks, lagged_products, measure_dependence

SCHEMES = ["stationary", "circular", "moving"]


def ar1(rng, n, coefficient=0.6):
    return lfilter([1], [1, -coefficient], rng.normal(size=n + 100))[100:]


@pytest.mark.parametrize("n", [60, 500, 20_000])
@pytest.mark.parametrize("coefficient", [0, 0.3, 0.6, 0.9, -0.5])
def test_block_lengths_agree_with_arch(n, coefficient, rng):
    arch = pytest.importorskip("arch.bootstrap")
    x = ar1(rng, n, coefficient)
    for scheme, length in arch.optimal_block_length(x).iloc[0].items():
        assert measure_dependence(x).block_length(scheme) == pytest.approx(max(length, 1), rel=1e-6)


def test_block_length_nears_the_theoretical_best(rng):
    [row] = duckboot.ci({"t": np.arange(50_000), "x": ar1(rng, 50_000)}, "avg(x)", time="t")
    assert row.block_length == pytest.approx((2 * 0.6 / (1 - 0.36)) ** (2 / 3) * 50_000 ** (1 / 3), rel=0.25)
    assert row.std_error == pytest.approx(1 / 0.4 / 50_000**0.5, rel=0.1)
    assert (row.scheme, row.units) == ("stationary", 50_000)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("n", "length"), [(50, 7), (3000, 5)])
def test_prefix_sums_and_pooled_blocks_match_explicit_series(scheme, n, length, rng):
    x = np.exp(ar1(rng, n) / 2)
    blocks = Blocks(n, length, scheme, rng, False, n)
    weights, order = blocks.weights(3000)
    assert (weights.sum(axis=1) == n).all() and (np.diff(order) % n == 1).mean() == pytest.approx(
        1 - 1 / length, abs=0.03
    )
    explicit, [[fast]] = weights @ x, blocks.sums(x[None, None], 20_000, None)[0]
    assert fast.std() == pytest.approx(explicit.std(), rel=0.05)
    assert fast.mean() == pytest.approx(explicit.mean(), abs=0.08 * explicit.std())
    if scheme != "moving":
        assert blocks.covariance(x[None, None], np.ones((1, 1, 1))).item() == pytest.approx(fast.var(), rel=0.05)


@pytest.mark.parametrize("method", ["auto", "bca", "studentized", "expanded", "normal"])
def test_every_method_respects_the_blocks(method, rng):
    data = {"t": np.arange(2000), "x": ar1(rng, 2000, 0.8)}
    for series, rows in zip(
        *(duckboot.ci(data, ["avg(x)", "median(x)"], method=method, time=t) for t in ("t", None)), strict=True
    ):
        assert series.high - series.low > 1.8 * (rows.high - rows.low)


def test_rows_of_one_period_stay_together(rng):
    x = ar1(rng, 200)
    [single] = duckboot.ci({"t": np.arange(200), "x": x}, "avg(x)", time="t")
    [tripled] = duckboot.ci({"t": np.tile(np.arange(200), 3), "x": np.tile(x, 3)}, "avg(x)", time="t")
    assert (tripled.low, tripled.high, tripled.n) == pytest.approx((single.low, single.high, 600))


def test_arms_that_share_periods_share_blocks(rng):
    trend = 20 * ar1(rng, 300, 0.9)
    data = {
        "t": np.tile(np.arange(300), 2),
        "arm": np.repeat(["control", "b"], 300),
        "x": np.tile(trend, 2) + rng.normal(size=600),
    }
    [row] = duckboot.compare(data, "avg(x)", variant="arm", time="t")
    assert row.std_error == pytest.approx((2 / 300) ** 0.5, rel=0.25)


@pytest.mark.parametrize("options", [{}, {"unit": "t"}, {"time": "t", "scheme": "stationary"}])
def test_future_covers_both_samples_noise(options, rng):
    x = rng.normal(5, 2, 400)
    mean, total = duckboot.ci({"t": np.arange(400), "x": x}, ["avg(x)", "sum(x)"], future=100, **options)
    margin = 1.96 * x.std() * (1 / 400 + 1 / 100) ** 0.5
    assert (mean.low, mean.high) == pytest.approx((x.mean() - margin, x.mean() + margin), abs=0.2 * margin)
    assert (total.estimate, total.low, total.high) == pytest.approx(
        (100 * x.mean(), 100 * mean.low, 100 * mean.high), rel=0.01
    )


def test_future_profit_after_a_fixed_cost(rng):
    total, profit = duckboot.ci({"x": rng.exponential(10, 400)}, ["sum(x)", "sum(x) - 3900"], future=100)
    assert (profit.estimate, profit.low, profit.high) == pytest.approx(
        [each - 3900 for each in (total.estimate, total.low, total.high)]
    )


@pytest.mark.parametrize("circular", [False, True])
@pytest.mark.parametrize(("n", "most"), [(5, 4), (100, 0), (8192, 3), (20_011, 70)])
def test_lagged_products(n, most, circular, rng):
    rows = rng.normal(size=(2, n))
    later = np.roll(rows, -most, axis=1) * (circular | (np.arange(n) < n - most))
    assert lagged_products(rows, most, circular)[..., most] == pytest.approx(rows @ later.T, abs=1e-8)


@pytest.mark.parametrize("scheme", ["stationary", "circular", "moving"])
def test_a_long_series_matches_theory(scheme, rng):
    noise = rng.exponential(size=600_001)
    data = {"x": noise[1:] + noise[:-1], "t": np.arange(600_000)}
    [row] = duckboot.ci(data, "avg(x)", time="t", scheme=scheme, block_length=50)
    assert row.std_error == pytest.approx(2 / 600_000**0.5, rel=0.04)
    assert (row.high - row.low) / 2 == pytest.approx(1.96 * 2 / 600_000**0.5, rel=0.05)
    assert abs(row.bias) < 0.05 * row.std_error


WEEK = np.array([3, 4, 3, 3, 2, -7, -8])


def days(values, arms=None):
    columns = {"day": np.datetime64("2026-01-05") + np.arange(len(values)), "x": 50 + values}
    return columns if arms is None else columns | {"arm": np.where(arms, "new", "control")}


@pytest.mark.parametrize("metric", ["avg(x)", "sum(x)", "median(x)"])
def test_arms_that_are_runs_of_dates_are_a_series(metric, rng):
    data, options = days(ar1(rng, 56), np.arange(56) >= 28), {"variant": "arm", "resamples": 1000}
    result, [series] = (duckboot.compare(data, metric, **options, **{name: "day"}) for name in ("unit", "time"))
    assert (result[0].scheme, result[0].p_value) == ("stationary", series.p_value)
    assert result[0].difference_low == pytest.approx(series.difference_low)
    assert duckboot.compare(data, metric, unit="day", scheme="multinomial", **options)[0].scheme == "multinomial"


def test_a_band_over_runs_of_dates_is_that_of_the_series(rng):
    data = days(ar1(rng, 112), np.arange(112) >= 56) | {"g": np.arange(112) % 2}
    options = {"variant": "arm", "by": "g", "simultaneous": True, "resamples": 1000}
    by_unit, by_time = (duckboot.compare(data, "avg(x)", **options, **{name: "day"}) for name in ("unit", "time"))
    assert [row.difference_low for row in by_unit] == pytest.approx([row.difference_low for row in by_time])


@pytest.mark.parametrize("weeks", [4, 13])
def test_a_weekly_pattern_adds_nothing_to_the_error_of_whole_weeks(weeks, rng):
    noise = rng.normal(size=7 * weeks)
    plain, patterned = (
        duckboot.ci(days(noise + size * np.tile(WEEK, weeks)), "avg(x)", time="day", resamples=1000)[0]
        for size in (0, 1)
    )
    assert patterned.estimate == pytest.approx(plain.estimate)
    assert patterned.high - patterned.low == pytest.approx(plain.high - plain.low, rel=0.25)


def test_days_beyond_whole_weeks_keep_their_part_of_the_pattern(rng):
    values = rng.normal(size=30) / 10 + np.resize(np.roll(WEEK, 2), 30)  # the two odd days are a weekend
    [row] = duckboot.ci(days(values), "avg(x)", time="day", resamples=1000)
    assert row.estimate < 49.6 and row.low < 50 < row.high


def test_a_switchback_is_refused_as_a_series_unless_its_arms_take_turns(rng):
    options = {"variant": "arm", "time": "day", "resamples": 1000}
    [row] = duckboot.compare(days(ar1(rng, 200), rng.random(200) < 0.5), "avg(x)", **options)
    assert row.p_value is None and "Give 'day' as unit in place of time" in row.note
    for spell in (1, 14):
        assert duckboot.compare(days(ar1(rng, 200), np.arange(200) // spell % 2), "avg(x)", **options)[0].p_value


@pytest.mark.parametrize("options", [{"strata": "dayofweek(day) AS weekday"}, {"test": "permutation"}])
def test_runs_of_dates_that_cannot_be_a_series_are_flagged(options, rng):
    values, later = ar1(rng, 56), np.arange(56) >= 28
    for arms, is_flagged in [(later, True), (rng.permutation(later), False)]:
        [row] = duckboot.compare(days(values, arms), "avg(x)", variant="arm", unit="day", resamples=1000, **options)
        assert ("date_variant" in row.flags) == ("Give the date as time" in (row.note or "")) == is_flagged
        assert (row.verdict == "invalid") == is_flagged


@pytest.mark.parametrize("metric", ["avg(x)", "sum(x)"])
def test_a_planned_split_leaves_runs_of_dates_a_series(metric, rng):
    data, options = days(ar1(rng, 56), np.arange(56) >= 28), {"variant": "arm", "resamples": 1000}
    [row] = duckboot.compare(data, metric, unit="day", split="equal", **options)
    [series] = duckboot.compare(data, metric, time="day", **options)
    assert (row.scheme, row.p_value) == ("stationary", series.p_value)


@pytest.mark.parametrize("unit", [None, "customer"])
def test_arms_that_are_runs_of_an_unused_date_column_are_flagged(unit, rng):
    day = np.repeat(np.arange(56), 50)
    data = {"day": np.datetime64("2026-01-05") + day, "customer": np.arange(2800), "x": rng.normal(size=2800)}
    for arms, is_flagged in [(day >= 45, True), (np.arange(2800) % 2 > 0, False)]:
        [row] = duckboot.compare(data | {"arm": arms}, "avg(x)", variant="arm", control=False, unit=unit, split="any")
        assert ("date_variant" in row.flags) == ("Give the day of 'day' as time" in (row.note or "")) == is_flagged
        assert (row.verdict == "invalid") == is_flagged


def launch(rng, strays=0):
    """Fourteen days of 200 rows, in which the new arm starts at noon on the eighth."""
    is_new = np.arange(2800) >= 1500
    is_new[rng.choice(2800, strays, replace=False)] ^= True
    day = np.arange(2800) // 200
    return {"day": np.datetime64("2026-01-05") + day, "arm": is_new, "x": ar1(rng, 14)[day] + rng.normal(size=2800)}


@pytest.mark.parametrize("strays", [0, 30])
@pytest.mark.parametrize(
    "source",
    [
        "t",
        "SELECT arm, x, day::TIMESTAMPTZ AS seen FROM t",
        "SELECT arm, x, day::VARCHAR AS order_date FROM t",
        "stamped",
    ],
)
def test_a_launch_gets_no_verdict_whatever_the_source_and_the_interface(source, strays, con, rng):
    con.from_arrow(pa.table(launch(rng, strays))).create("t")
    con.execute("CREATE TEMP TABLE stamped AS SELECT x, arm, day::TIMESTAMP AS orderedAt FROM t")
    [row] = duckboot.compare(source, "avg(x)", variant="arm", control=False, resamples=500, connection=con)
    assert (row.verdict, row.flags.count("date_variant")) == ("invalid", 1)
    call = f"FROM boot_compare('{source}', 'avg(x)', variant := 'arm', control := 'false', resamples := 500)"
    assert con.sql(call).select("verdict, flags").fetchall() == [(row.verdict, row.flags)]


def launch_and_test(con, rng):
    """Two tests in one log. In `launch` the arms are runs of days, and in `coin` they ran together."""
    con.from_arrow(pa.table(launch(rng))).create("t")
    con.execute("""
        CREATE TABLE users AS SELECT rowid AS user_id, day, hash(rowid) % 2 = 1 AS arm, x, 'coin' AS test FROM t
        UNION ALL SELECT rowid, day, arm, x, 'launch' FROM t""")
    con.execute("CREATE TABLE orders AS SELECT rowid AS user_id, day + 1 AS paid_on, x AS paid FROM t")


@pytest.mark.parametrize("logs", [{}, {"exposed_at": "day", "event_time": "paid_on"}], ids=["list", "log"])
@pytest.mark.parametrize("test", ["launch", "coin"])
def test_units_that_were_assigned_in_runs_of_days_get_no_verdict(con, rng, logs, test):
    launch_and_test(con, rng)
    options = logs | {"variant": "arm", "control": "false", "unit": "user_id", "where": f"test = '{test}'"}
    [row] = duckboot.compare("orders", "avg(sum(paid))", assignments="users", resamples=500, connection=con, **options)
    assert ("date_variant" in row.flags) == (row.verdict == "invalid") == (test == "launch")
    named = "".join(f', "{name}" := ${name}' for name in options)
    call = f"boot_compare('orders', 'avg(sum(paid))', assignments := 'listed', resamples := 500{named})"
    [(flags,)] = con.sql(f"WITH listed AS (FROM users) SELECT flags FROM {call}", params=options).fetchall()
    assert flags == row.flags


def test_runs_of_days_are_seen_in_a_warehouse(engine, con, rng):  # noqa: F811
    launch_and_test(con, rng)
    for name in ("users", "orders"):
        engine.load(f"dated_{name}", con.table(name))
    options = {"variant": "arm", "control": False, "resamples": 500, "warehouse": engine.connection}
    for test in ("launch", "coin"):
        options["where"] = f"test = '{test}'"
        [row] = duckboot.compare("dated_users", "avg(x)", **options)
        [assigned] = duckboot.compare("dated_orders", "avg(paid)", assignments="dated_users", unit="user_id", **options)
        assert ("date_variant" in row.flags) == ("date_variant" in assigned.flags) == (test == "launch")
        assert (row.verdict == "invalid") == ("'day' as unit" in (row.note or "")) == (test == "launch")
    [by_day] = duckboot.compare("dated_users", "avg(x)", unit="day", **options | {"where": "test = 'launch'"})
    assert by_day.scheme == "stationary" and by_day.verdict != "invalid"


def test_only_the_chosen_rows_are_judged_as_runs_of_days(con, rng):
    con.from_arrow(pa.table(launch(rng))).create("t")
    both = "WITH log AS (SELECT *, 1 AS test FROM t UNION ALL SELECT day, x * 1000 % 2 > 1, x, 2 FROM t)"
    for test, is_flagged in [(1, True), (2, False)]:
        options = f"""variant := 'arm', control := 'false', "where" := 'test = {test}', resamples := 500"""
        [(flags,)] = con.sql(f"{both} SELECT flags FROM boot_compare('log', 'avg(x)', {options})").fetchall()
        assert ("date_variant" in flags) == is_flagged


@pytest.mark.parametrize("strays", [0, 30])
def test_runs_of_dates_that_share_the_day_of_a_launch_are_a_series(strays, rng):
    data, options = launch(rng, strays), {"variant": "arm", "control": False, "resamples": 1000}
    [row], [series] = (duckboot.compare(data, "avg(x)", **options, **{name: "day"}) for name in ("unit", "time"))
    assert (row.scheme, row.p_value) == ("stationary", series.p_value)


def test_a_date_that_follows_from_the_arm_leaves_a_planned_test_its_verdict(rng):
    is_new, joined = np.arange(400) % 2 > 0, np.datetime64("2026-01-05") + rng.integers(14, size=400)
    data = {"arm": is_new, "trial_ends": joined + np.where(is_new, 30, 7), "x": rng.normal(size=400) + is_new}
    options = {"variant": "arm", "control": False, "resamples": 1000}
    assert duckboot.compare(data, "avg(x)", split="equal", **options)[0].verdict == "higher"
    assert duckboot.compare(data, "avg(x)", **options)[0].verdict == "invalid"


def test_a_metric_that_sets_one_run_of_dates_against_another_is_flagged(rng):
    values, later = ar1(rng, 56), np.arange(56) >= 28
    change = "avg(x) FILTER (arm = 'new') - avg(x) FILTER (arm = 'control')"
    for arms, is_flagged in [(later, True), (rng.permutation(later), False)]:
        [row] = duckboot.ci(days(values, arms), change, unit="day", resamples=1000)
        assert ("date_variant" in row.flags) == is_flagged


def test_arms_labelled_as_dates_have_a_verdict_only_if_an_option_settles_the_doubt(con, rng):
    months = {"month": ["2026-01", "2026-02"] * 100, "x": rng.normal(size=200) + np.tile([0, 1], 100)}
    con.from_arrow(pa.table(months)).create("t")
    options = {"variant": "month", "against": "previous", "resamples": 1000, "connection": con}
    [row] = duckboot.compare("t", "avg(x)", goals={"avg(x)": "higher"}, **options)
    assert (row.verdict, row.decision) == ("invalid", "invalid")
    assert "as time" in row.note and "independent=True" in row.note and row.note.count("stretches of time") == 1
    call = "SELECT verdict FROM boot_compare('t', 'avg(x)', variant := 'month', against := 'previous')"
    assert con.sql(call).fetchall() == [("invalid",)]
    for settled in ({"independent": True}, {"split": "equal"}, {"scheme": "multinomial"}):
        assert duckboot.compare("t", "avg(x)", **options, **settled)[0].verdict == "higher"


@pytest.mark.parametrize(
    "text",
    [
        "SELECT avg(x) FILTER (arm = 'new') - avg(x) FILTER (arm = 'control') AS change FROM t",
        "SELECT arm, avg(x) - lag(avg(x)) OVER (ORDER BY arm) AS change FROM t GROUP BY arm ORDER BY arm",
    ],
)
def test_a_query_that_sets_one_run_of_dates_against_another_is_flagged(text, rng):
    values, later = ar1(rng, 56), np.arange(56) >= 28
    for arms, is_flagged in [(later, True), (rng.permutation(later), False)]:
        row = duckboot.query(text, tables={"t": days(values, arms)}, unit="day", resamples=1000)[-1]
        assert ("date_variant" in row.flags) == is_flagged


def test_arms_in_long_spells_of_the_unit_are_a_series(rng):
    values, options = ar1(rng, 196), {"variant": "arm", "resamples": 1000}
    by_week = days(values, np.repeat(rng.permutation(28) % 2, 7))
    [row], [series] = (duckboot.compare(by_week, "avg(x)", **options, **{name: "day"}) for name in ("unit", "time"))
    assert (row.scheme, row.p_value) == ("stationary", series.p_value) and "give the spell as unit" in row.note
    [by_day] = duckboot.compare(days(values, rng.permutation(196) % 2), "avg(x)", unit="day", **options)
    assert by_day.scheme == "multinomial"


def test_a_series_worth_few_periods_says_what_to_do(rng):
    [row] = duckboot.ci(days(ar1(rng, 70)), "avg(x)", time="day", block_length=5, resamples=1000)
    assert "the worth of" in row.note and "use a longer stretch of time" in row.note


def test_runs_of_dates_are_seen_in_a_csv_file(tmp_path):
    path = tmp_path / "orders.csv"
    lines = (f"2026-01-{day:02},{'new' if day > 14 else 'control'},{day % 5}\n" for day in range(1, 29))
    path.write_text("day,arm,x\n" + "".join(lines))
    assert "date_variant" in duckboot.compare(path, "avg(x)", variant="arm", resamples=1000)[0].flags
