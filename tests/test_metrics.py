"""What a metric means, and what its syntax tree says of it. All data is simulated."""

import math
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from versions import only_duckdb_2

import duckboot
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import plan
from duckboot.request.spec import build_spec

INF, NAN = math.inf, math.nan


def planned(metric, **options):
    return plan(build_spec("ci", metric, options)).metrics[0]


@pytest.fixture
def shop(con):
    """Three rows for each of 2,000 users. A quarter buy, and everyone else has NULLs."""
    con.execute("""
        CREATE TABLE shop AS
        SELECT u, if(u % 2 = 0, 'control', 'b') AS arm, k,
            CASE WHEN hash(u) % 4 = 0 AND k > 0 THEN 10.0 + hash(u, k) % 30 END AS revenue,
            CASE WHEN revenue > 0 THEN 1 END AS bought, CASE WHEN revenue > 0 THEN true END AS paid
        FROM range(2000) AS a(u), range(3) AS b(k);
        CREATE TABLE users AS SELECT DISTINCT u, arm FROM shop""")
    return con


@pytest.mark.parametrize(
    "metric, degree",
    {
        "avg(x)": 0,
        "sum(x) / nullif(count(*), 0)": 0,
        "sum(x) / greatest(count(*), 1)": 0,
        "(sum(x) + 1) / (count(*) + 2)": 0,
        "(sum(x * x) - sum(x) ^ 2 / count(*)) / (count(*) - 1)": 0,
        "100 * (ln(sum(x)) - ln(sum(y)))": 0,
        "2 * log10(sum(x)) - log10(sum(y) * count(*))": 0,
        "CASE WHEN count(*) >= 5000 THEN avg(x) END": 0,
        "sum(x) > sum(y)": 0,
        "sin(avg(x))": 0,
        "round(sum(x) / 1e12, 2)": 1,
        "coalesce(sum(x), 0)::DOUBLE": 1,
        "avg(x) * count(*)": 1,
        "exp(ln(sum(x)))": 1,
        "power(sum(x), 1 / 3)": round(1 / 3, 9),
        "stddev(x) / sqrt(count(*))": -0.5,
        "5e9 / count(*)": -1,
        "5e9 - sum(x)": NAN,
        "sum(x) / (sum(x) + 5e9)": NAN,
        "sum(x) - (SELECT 5)": NAN,
        "ln(sum(x))": NAN,
        "if(count(*) > 50, 1, 0)": NAN,
    }.items(),
)
def test_degree(metric, degree):
    assert planned(metric).degree == pytest.approx(degree, nan_ok=True)
    assert planned(metric).grows(Evaluator()) == (degree != 0)


@pytest.mark.parametrize(
    "metric, limits",
    {
        "avg(x)": (-INF, INF),
        "avg(x > 2)": (0, 1),
        "1 - avg((x IN (1, 2))::INT)": (0, 1),
        "avg(CASE WHEN x > 2 THEN 5 WHEN x > 1 THEN -1 END)": (-1, 5),
        "avg(x > 2) - avg(y > 2)": (-1, 1),
        "avg(max(x > 2))": (0, 1),
        "count(*) FILTER (x LIKE 'a%') / count(*)": (0, 1),
        "100.0 * count_if(x) / nullif(count(*), 0)": (0, 100),
        "count(DISTINCT u) FILTER (x > 1) / count(DISTINCT u)": (0, 1),
        "count(*) / count(DISTINCT u)": (0, INF),
        "count(*) / count(x)": (0, INF),
        "sum(abs(x))": (0, INF),
        "stddev(x) / avg(x)": (-INF, INF),
        "2 * auc(y, x) - 1": (-1, 1),
    }.items(),
)
def test_limits(metric, limits):
    assert planned(metric, unit="u").limits == limits


def test_smoothness():
    smooth = ["avg(x > 1)", "sum(round(x)) / sum(y)", "CASE WHEN count(*) > 5 THEN avg(x) END", "avg(x) * round(2.5)"]
    steps = ["2 * round(avg(x))", "(avg(x) > 1)::DOUBLE", "if(avg(x) > 1, 1, 0)", "count(*) // 2", "median(x)"]
    assert [planned(each).smooth for each in smooth + steps] == [True] * 4 + [False] * 5


def test_families_and_divisors():
    metrics = ["ols(y, x)", "2 * regr_slope(y, x)", "regr_slope(y, x) * avg(x)", "sum(x) / sum(y)"]
    assert [planned(each).family for each in metrics] == ["regression", "regression", "other", "mean"]
    assert planned("sum(x) / nullif(count(y), 0)::DOUBLE - avg(z) / (2 * avg(w))").divisors == {1, 3}


def test_text_in_a_string_is_not_an_operator():
    [row] = duckboot.ci({"url": ["ftp://a"] * 400}, "count(*) FILTER (url LIKE 'https://%') / count(*)")
    assert (row.low, row.high) == (0, pytest.approx(0.009, abs=0.0005))


@pytest.mark.parametrize("metric", ["5e9 - sum(x)", "sum(x) + (SELECT 5e9)", "left_of(sum(x))"])
def test_a_budget_less_a_total_has_the_totals_error(con, rng, metric):
    con.execute("CREATE MACRO left_of(spent) AS 5e9 - spent")
    total, rest = duckboot.ci({"x": rng.normal(100, 10, 500)}, ["sum(x)", metric], connection=con)
    assert rest.std_error == pytest.approx(total.std_error, rel=0.03)


def test_a_macro_is_read_afresh_on_each_connection(rng):
    data = {"x": rng.normal(100, 10, 500)}
    for body, plain in [("a / b", "avg(x)"), ("a + 0 * b", "sum(x)"), ("a / b", "avg(x)")]:
        with duckdb.connect() as con:
            con.execute(f"CREATE MACRO m(a, b) AS {body}")
            ours, expected = duckboot.ci(data, ["m(sum(x), count(*))", plain], connection=con, resamples=4000)
        assert ours.std_error == pytest.approx(expected.std_error, rel=0.05)


@pytest.mark.parametrize(
    "metric",
    [
        "weighted_avg(weight := k, value := u)",
        "wavg(u, weight := k)",
        pytest.param("geomean(k)", marks=only_duckdb_2),  # 1.5 has no ln(0)
        "u.sum()",
        "u.sqrt().avg() / main.avg(k)",
        "u.quantile_cont(0.3)",
        "u.mad()",
        "epoch(avg(to_seconds(u)))",
        pytest.param("extract(epoch FROM median(to_minutes(u)))", marks=only_duckdb_2),
    ],
)
def test_other_spellings_give_duckdbs_answer(shop, metric):
    [(expected,)] = shop.sql(f"SELECT {metric} FROM shop").fetchall()
    assert duckboot.ci("shop", metric, connection=shop, resamples=50)[0].estimate == pytest.approx(expected)


@pytest.mark.parametrize("aggregate", ["avg", "median", "sum", "stddev", "max"])
def test_an_interval_is_seconds(shop, aggregate):
    metrics = [f"{aggregate}(to_minutes(u))", f"{aggregate}(60 * u)"]
    waited, seconds = duckboot.ci("shop", metrics, where="u < 100", connection=shop, resamples=100)
    assert (waited.estimate, waited.low, waited.high) == pytest.approx((seconds.estimate, seconds.low, seconds.high))


def test_a_list_of_quantiles_gives_a_row_for_each(shop):
    listed = "quantile_cont(revenue, [0.25, 0.999]) AS q"
    singly = duckboot.ci("shop", ["quantile_cont(revenue, 0.25)", "quantile_cont(revenue, 0.999)"], connection=shop)
    rows = shop.execute("SELECT metric, estimate, low, high FROM boot_ci('shop', ?)", [listed]).fetchall()
    assert rows == [(name, r.estimate, r.low, r.high) for name, r in zip(["q.p25", "q.p99.9"], singly, strict=True)]
    assert [row.metric for row in duckboot.power("shop", listed, splits=0, connection=shop)] == ["q.p25", "q.p99.9"]
    compared = duckboot.compare("shop", listed, variant="arm", unit="u", primary="q", connection=shop)
    assert all(row.p_adjusted is not None for row in compared)


@pytest.mark.parametrize(
    "metric, message",
    {
        "regr_slope(x := a, y := b)": "by position",
        "weighted_avg(value := a, wait := b)": r"weighted_avg\(value, weight\)",
        "weighted_avg(a, value := b)": r"weighted_avg\(value, weight\)",
        "2 * quantile_cont(a, [0.1, 0.9])[1]": "whole metric",
        "quantile_cont(a, [0.1, 9])": "from 0 to 1",
        "winsorized_mean(a, 0, 0.9, nonzero := b)": "true or false",
    }.items(),
)
def test_misspelt_calls_are_refused(metric, message):
    with pytest.raises(duckboot.UsageError, match=message):
        planned(metric)


def test_nonzero_is_parsed():
    calls = ["x, 0, 0.99", "x, 0, 0.99, nonzero := false", "x, nonzero := true, high := 0.99, low := 0"]
    data = {"x": [0] * 200 + [*range(1, 51)]}
    plain, named, nonzero = (duckboot.ci(data, f"winsorized_mean({each})", resamples=100)[0] for each in calls)
    caps = np.quantile(data["x"], 0.99), np.quantile(data["x"][200:], 0.99)
    assert plain.estimate == named.estimate == pytest.approx(np.minimum(data["x"], caps[0]).mean())
    assert nonzero.estimate == pytest.approx(np.minimum(data["x"], caps[1]).mean())


@pytest.mark.parametrize("other", ["mode(arm)", "max(arm)", "min(DATE '2024-01-01' + k::INT)", "mode(arm) = 'b'"])
def test_a_metric_that_is_no_number_loses_only_its_row(shop, other):
    lost, mean = duckboot.ci("shop", [other, "avg(k)"], connection=shop, resamples=100)
    assert lost.estimate is None and lost.note and mean.low < mean.estimate == 1


@pytest.mark.parametrize("bad", [-1.0, None, INF])
@pytest.mark.parametrize("unit", [None, "u"])
def test_a_bad_weight_loses_only_its_group(rng, bad, unit):
    data = {"g": [0] * 50 + [1] * 50, "u": np.arange(100) // 2, "x": rng.normal(size=100), "w": [bad] + [2.0] * 99}
    for row in duckboot.ci(data, ["avg(x)", "median(x)", "count(*)"], by="g", unit=unit, weight="w", resamples=100):
        assert (row.estimate is None, row.low is None) == (row.g == 0, row.g == 0)
        assert row.flags or row.g


@pytest.mark.parametrize(
    "shape", ["{} + 1", "abs({})", "coalesce({}, 0)", "CASE WHEN true THEN {} END"], ids=lambda shape: shape[:4]
)
@pytest.mark.parametrize("place", ["outside", "inside", "between"])
def test_expressions_as_deep_as_the_limit(shape, place):
    metric = {"outside": "avg(x)", "inside": "x", "between": "sum(x)"}[place]
    for _ in range(97):
        metric = shape.format(metric)
    metric = metric if place == "outside" else f"avg({metric})"
    [row] = duckboot.ci({"x": [1.0, 2.0, 3.0], "u": [1, 2, 3]}, metric, unit="u", resamples=50)
    assert row.estimate == 2 + 97 * shape.endswith("1")


PER_USER = {
    "avg(sum(revenue))": "coalesce(sum(revenue), 0)",
    "avg(sum(revenue) FILTER (k = 2))": "coalesce(sum(revenue) FILTER (k = 2), 0)",
    "avg(sum(revenue) > 0)": "(count(revenue) > 0)::INT",
    "avg(sum(revenue) IS NOT NULL)": "(count(revenue) > 0)::INT",
    "avg(coalesce(sum(revenue), -1))": "coalesce(sum(revenue), -1)",
    "avg(count_if(revenue > 20))": "count(*) FILTER (revenue > 20)",
    "avg(max(bought))": "(count(revenue) > 0)::INT",
    "avg(max(paid))": "(count(revenue) > 0)::INT",
    "avg(max(revenue > 0) FILTER (k = 1))": "(count(revenue) > 0)::INT",
    "avg(bool_or(paid))": "(count(revenue) > 0)::INT",
    "avg(sum(revenue) / count(*))": "coalesce(sum(revenue), 0) / 3",
    "avg(sum(revenue) / count(revenue))": "avg(revenue)",
    "avg(sum(revenue) / sum(bought))": "avg(revenue)",
    "avg(count(*) / (sum(revenue) / 2))": "6 / sum(revenue)",
}


@pytest.mark.parametrize("assignments", [None, "users"])
def test_a_units_sum_of_no_values_is_zero(shop, assignments):
    options = {"variant": "arm", "unit": "u", "assignments": assignments, "resamples": 100}
    rows = duckboot.compare("shop", list(PER_USER), connection=shop, **options)
    for row, inner in zip(rows, PER_USER.values(), strict=True):
        per_user = f"SELECT {inner} AS v FROM shop WHERE arm = 'b' GROUP BY u"
        expected = shop.sql(f"SELECT avg(v), count(v) FROM ({per_user})").fetchall()[0]
        assert (row.variant_estimate, row.variant_units) == pytest.approx(expected), row.metric


def test_a_unit_with_no_score_has_no_best_score(shop):
    [(expected,)] = shop.sql("SELECT avg(v) FROM (SELECT max(revenue) AS v FROM shop GROUP BY u)").fetchall()
    assert duckboot.ci("shop", "avg(max(revenue))", unit="u", connection=shop)[0].estimate == pytest.approx(expected)


def test_the_shell_and_power_count_users_who_bought_nothing(shop, tmp_path):
    shop.execute(f"COPY shop TO '{tmp_path}/shop.parquet'")
    [(expected,)] = shop.sql("SELECT sum(revenue) / 2000 FROM shop").fetchall()
    command = ["ci", f"{tmp_path}/shop.parquet", "-m", "avg(sum(revenue))", "--unit", "u", "-o", f"{tmp_path}/out.csv"]
    subprocess.run([sys.executable, Path(__file__).parents[1] / "cli.py", *command], check=True)
    assert shop.sql(f"SELECT estimate FROM '{tmp_path}/out.csv'").fetchall()[0] == pytest.approx((expected,))
    metrics = ["avg(sum(revenue))", "avg(sum(coalesce(revenue, 0)))"]
    nulls, zeros = duckboot.power("shop", metrics, unit="u", lift=0.1, splits=0, connection=shop)
    assert (nulls.baseline, nulls.units) == pytest.approx((expected, zeros.units))


def test_nulls_are_counted_where_they_differ_from_zeros():
    skipping = ["avg(x)", "median(x)", "mad(x)", "sum(x) / count(x)", "avg(x) FILTER (k = 1)", "avg(avg(x))"]
    others = ["sum(x) / count(DISTINCT u)", "count(x) / count(*)", "count_if(x)", "avg(sum(x))", "avg(nullif(x, 0))"]
    assert [each for each in skipping + others if planned(each, unit="u").null_counts] == skipping


@pytest.mark.parametrize(
    "value",
    [
        "sum(x) > 0",
        "sum(x) >= 0.3",
        "avg(x) = 0.1",
        "floor(sum(x) FILTER (WHERE n > 1) * 2)",
        "sum(n) / nullif(sum(x), 0)",
        "sum(n) // 2",
    ],
)
def test_a_units_decimals_add_up_exactly(con, rng, value):
    """Refunds cancel purchases, where as DOUBLEs they would leave a trace."""
    rows = pa.table(
        {"u": rng.integers(400, size=2000), "k": rng.integers(-3, 4, 2000), "n": rng.integers(5, size=2000)}
    )
    con.from_arrow(rows).project("u, n, (k / 10)::DECIMAL(9, 2) AS x").create("refunds")
    filled = f"coalesce({value}, 0)" if "FILTER" in value else value
    [(expected,)] = con.sql(f"SELECT avg(v::DOUBLE) FROM (SELECT {filled} AS v FROM refunds GROUP BY u)").fetchall()
    [row] = duckboot.ci("refunds", f"avg({value})", unit="u", resamples=200, connection=con)
    assert row.estimate == pytest.approx(expected, rel=1e-10)


def test_integer_division_is_duckdbs_or_is_refused(con):
    con.execute("CREATE TABLE t AS SELECT range % 8 AS k FROM range(1000)")
    for metric in ("sum(k)::BIGINT // count(*)", "sum(k)::DOUBLE // count(*)", "trunc(sum(k) / count(*))"):
        [row] = duckboot.ci("t", metric, connection=con, resamples=200)
        assert [(row.estimate,)] == con.sql(f"SELECT {metric} FROM t").fetchall()
    with pytest.raises(duckboot.UsageError, match=r"trunc\(a / b\)"):
        duckboot.ci("t", "sum(k) // count(*)", connection=con)
