"""Each aggregate gives DuckDB's own estimate, and the distribution of a plain resampling loop."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from versions import only_duckdb_2

import duckboot
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.aggregates.formulas import FORMULAS

ARITIES = {name: formula.arity for name, formula in FORMULAS.items()} | {"regr_slope": 2, "regr_intercept": 2}
OF_SUMS = [
    f"{name}({'y, x' if ARITIES[aggregate.name] == 2 else 'x > 1' if 'if' in name else 'x'})"
    for name, aggregate in REGISTRY.items()
    if aggregate.name in ARITIES and name != "count_star"
]
OTHERS = [
    "count(*)",
    "median(x)",
    "quantile_cont(x, 0.83)",
    "quantile_disc(x, 0.3)",
    "quantile(k, 0.5)",
    "percentile_cont(0.2) WITHIN GROUP (ORDER BY x DESC)",
    "percentile_disc(0.2) WITHIN GROUP (ORDER BY x DESC)",
    "percentile_disc(0.2) WITHIN GROUP (ORDER BY x)",
    "avg(x) FILTER (WHERE k > 2) - avg(x) FILTER (WHERE k <= 2)",
    "count(*) FILTER (WHERE k = 1) / count(*)",
    "median(x) FILTER (WHERE k > 1) / avg(y)",
    "quantile_cont(x, 0.75) - quantile_cont(x, 0.25)",
    "ln(avg(x)) + power(stddev(y), 2)",
    "CASE WHEN count(x) > 0 THEN sum(x) / nullif(count(x), 0) END",
    "round(100 * avg(x), 1)",
    "coalesce(sum(x) FILTER (WHERE k > 99), 0) + avg(x)",
    "avg(x) / (SELECT 4)",
    "count(*) // 7",
    "quantile_cont(x, 1 - 0.9 ORDER BY x DESC)",
    "mad(x)",
    "entropy(k) + avg(x)",
    "list_sum(list(x)) / count(*)",
    "avg(CASE WHEN k > 2 THEN x END)",
    "max(x) - min(x)",
    "count(DISTINCT k)",
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x = rng.lognormal(size=400)
    y = 2 * x + rng.normal(size=400) + 5
    gaps = {"x": pa.array(x, mask=rng.random(400) < 0.1), "y": pa.array(y, mask=rng.random(400) < 0.1)}
    return pa.table({**gaps, "k": rng.integers(0, 6, 400), "u": rng.integers(0, 60, 400), "g": rng.integers(0, 2, 400)})


@only_duckdb_2
def test_every_duckdb_aggregate_is_known():
    listed = duckdb.sql("SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'").fetchall()
    assert {name for (name,) in listed} <= set(REGISTRY)


@pytest.mark.parametrize("unit", [None, "u"])
def test_estimates_are_duckdbs(table, unit):
    metrics = OF_SUMS + OTHERS
    result = duckboot.ci(table, metrics, by="g", unit=unit, resamples=50)
    for row in result:
        [(expected,)] = duckdb.sql(f'SELECT ({row.metric})::DOUBLE FROM "table" WHERE g = {row.g}').fetchall()
        assert row.estimate == pytest.approx(expected, rel=1e-10), row.metric
    assert len(result) == 2 * len(metrics)


@pytest.mark.parametrize("unit", [None, "u"])
def test_pooled_estimates_are_duckdbs(con, unit):
    con.execute("""
        CREATE TABLE big AS
        SELECT i // 2 AS u, i % 6 AS k, nullif(1 + hash(i) % 997, 7) / 100 AS x, x + hash(i, 1) % 13 AS y
        FROM range(230000) AS t(i)""")
    for row in duckboot.ci("big", [*OF_SUMS, *OTHERS[:4], OTHERS[10]], unit=unit, resamples=50, connection=con):
        [(expected,)] = con.sql(f"SELECT ({row.metric})::DOUBLE FROM big").fetchall()
        assert row.estimate == pytest.approx(expected, rel=1e-8, abs=1e-10), row.metric


def winsorized(x, low, high):
    return np.clip(x, *np.quantile(x, [low, high])).mean()


def auc(label, score):
    return stats.mannwhitneyu(score[label], score[~label]).statistic / label.sum() / (~label).sum()


LOOPS = {
    "trimmed_mean(x, 0.1)": lambda d: stats.trim_mean(d["x"], 0.1),
    "winsorized_mean(x, 0.05, 0.9)": lambda d: winsorized(d["x"], 0.05, 0.9),
    "winsorized_mean(x, 0, 0.95) / avg(x)": lambda d: winsorized(d["x"], 0, 0.95) / d["x"].mean(),
    "auc(label, x)": lambda d: auc(d["label"], d["x"]),
    "auc(label, round(x))": lambda d: auc(d["label"], np.floor(d["x"] + 0.5)),
    "median(x)": lambda d: np.median(d["x"]),
    "avg(x) / median(x)": lambda d: d["x"].mean() / np.median(d["x"]),
    "quantile_cont(x, 0.75) - quantile_cont(x, 0.25)": lambda d: stats.iqr(d["x"]),
    "mad(x)": lambda d: stats.median_abs_deviation(d["x"]),
    "skewness(z)": lambda d: stats.skew(d["z"], bias=False),
    "ols(y, x, z)": lambda d: np.linalg.lstsq(np.column_stack([d["x"] * 0 + 1, d["x"], d["z"]]), d["y"])[0],
}


@pytest.mark.parametrize("design", ["rows", "units", "exact"])
@pytest.mark.parametrize("metric", LOOPS)
@pytest.mark.slow
def test_replicates_match_a_plain_loop(metric, design, rng):
    unit = np.repeat(np.arange(60), 5)
    x, z = rng.lognormal(rng.normal(size=60)[unit] / 2), rng.normal(size=300)
    data = {"x": x, "z": z, "y": x - z + rng.normal(size=300), "label": np.log(x) + z > 0.5, "unit": unit}
    members = np.arange(300).reshape((60, 5) if design == "units" else (300, 1))
    picks = members[rng.integers(len(members), size=(1200, len(members)))].reshape(1200, -1)
    loop = np.array([np.atleast_1d(LOOPS[metric]({k: v[each] for k, v in data.items()})) for each in picks]).T
    result = duckboot.ci(
        data, metric, unit="unit" if design == "units" else None, exact=design == "exact", resamples=4000
    )
    ours = result.replicates()["estimate"].to_numpy().reshape(len(result), -1)
    np.testing.assert_allclose([row.estimate for row in result], np.atleast_1d(LOOPS[metric](data)), rtol=1e-9)
    for mine, theirs in zip(ours, loop, strict=True):
        assert mine.std() == pytest.approx(theirs.std(), rel=0.1)
        np.testing.assert_allclose(
            *(np.quantile(each, [0.1, 0.9]) for each in (mine, theirs)), atol=0.25 * theirs.std()
        )


def test_user_macros_are_resampled(con, table):
    con.register("t", table)
    con.execute(
        "CREATE MACRO half(v) AS v / 2; CREATE MACRO half_mean(v) AS half(avg(v)); CREATE MACRO total(v) AS sum(v)"
    )
    metrics = ["avg(x) / 2", "half_mean(x)", "half(avg(x))", "avg(half(x))", "total(x)"]
    plain, *others, total = con.execute("FROM boot_ci('t', ?, resamples := 4000)", [metrics]).fetchall()
    for row in others:
        assert row[1] == pytest.approx(plain[1])
        assert row[4] == pytest.approx(plain[4], rel=0.08)
    assert "poisson" in total


def test_macros_resolve_as_in_sql(con, table):
    con.register("t", table)
    con.execute("CREATE SCHEMA other; CREATE MACRO other.m(a) AS 100 * avg(a); CREATE MACRO m(a) AS 2 * avg(a)")
    for statement in ("SET threads = 2", "CREATE TEMP MACRO m(a) AS 3 * avg(a)"):
        con.execute(statement)
        [(expected,)] = con.sql("SELECT m(x) FROM t").fetchall()
        assert duckboot.ci("t", "m(x)", connection=con, resamples=50)[0].estimate == pytest.approx(expected)


def test_hidden_extremes_get_no_interval(con, table):
    con.register("t", table)
    con.execute("CREATE MACRO users(u) AS count(DISTINCT u); CREATE MACRO arpu(x, u) AS sum(x) / users(u)")
    functions = [lambda t: np.nanmax(t["x"].to_numpy()), lambda t: len(t["x"].unique())]
    rows = duckboot.ci("t", ["arpu(x, u)", "list_max(list(x))", *functions], unit="u", connection=con, resamples=1000)
    assert all(row.estimate and row.low is None and row.flags == ["invalid_bootstrap"] for row in rows)


def test_nested_aggregates_are_per_unit(table):
    for nested, inner, outer in [
        ("avg(max(k > 4))", "max(k > 4)::INT", "avg(v)"),
        ("median(sum(x))", "sum(x)", "median(v)"),
        ("stddev(sum(x) / count(*))", "sum(x) / count(*)", "stddev(v)"),
        ("avg(count(DISTINCT k)) FILTER (WHERE count(*) > 5)", "if(count(*) > 5, count(DISTINCT k), NULL)", "avg(v)"),
    ]:
        [events] = duckboot.ci(table, nested, unit="u")
        [units] = duckboot.ci(duckdb.sql(f'SELECT {inner} AS v FROM "table" GROUP BY u').to_arrow_table(), outer)
        assert (events.estimate, events.units) == (pytest.approx(units.estimate), units.units)
        assert events.std_error == pytest.approx(units.std_error, rel=0.05)


def test_distinct_values_within_units_add_up(table):
    rows = duckdb.sql('SELECT *, u * 10 + k AS session FROM "table"').to_arrow_table()
    distinct, nested = duckboot.ci(rows, ["count(DISTINCT session)", "sum(count(DISTINCT session))"], unit="u")
    assert (distinct.estimate, distinct.low) == pytest.approx((nested.estimate, nested.low))


def test_survey_weights(rng):
    x, w = rng.lognormal(size=500), rng.integers(1, 9, 500)
    metrics = ["avg(x)", "sum(x)", "var_pop(x)", "quantile_disc(x, 0.7)", "var_samp(x)", "median(x)"]
    result = duckboot.ci({"x": x, "w": w}, metrics, weight="w")
    repeated = np.repeat(x, w)
    expected = [repeated.mean(), repeated.sum(), repeated.var(), np.quantile(repeated, 0.7, method="inverted_cdf")]
    np.testing.assert_allclose([row.estimate for row in result[:4]], expected)
    assert result[0].std_error == pytest.approx(np.linalg.norm(w * (x - repeated.mean())) / w.sum(), rel=0.04)
    scaled = duckboot.ci({"x": x, "w": w * 1000.0}, metrics, weight="w")
    for one, other in zip(result[2:], scaled[2:], strict=True):
        assert (one.estimate, one.low, one.high, one.n) == pytest.approx((other.estimate, other.low, other.high, 500))


@pytest.mark.parametrize("unit", [None, "id"])
def test_smoothing_fills_the_gaps_between_values(rng, unit):
    data = {"x": rng.normal(size=15), "id": np.arange(15), "y": np.ones(15)}
    metric = "median(x)" if unit is None else "median(x) / avg(y)"
    plain, smooth = (duckboot.ci(data, metric, smooth=each, unit=unit) for each in (False, True))
    assert smooth[0].estimate == plain[0].estimate
    assert len(set(plain.replicates()["estimate"].to_numpy().round(9))) <= 15
    assert len(set(smooth.replicates()["estimate"].to_numpy().round(9))) > 300
    assert smooth[0].std_error == pytest.approx(plain[0].std_error, rel=0.3)
