"""Windows in the metrics of `ci` and `compare`, and subqueries that would hold the sample fixed."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import duckboot
from benchmarks.coverage.shop import shop
from duckboot import DuckbootError

SHARE = "sum(revenue) / sum(sum(revenue)) OVER () AS share"
ROLLING = "sum(sum(revenue)) OVER (ORDER BY day ROWS 6 PRECEDING) AS rolling"


@pytest.fixture(scope="module")
def con():
    connection = duckboot.register(shop())
    connection.execute("CREATE TABLE sales AS FROM orders JOIN (SELECT user_id, arm FROM users) USING (user_id)")
    return connection


def ci(con, metrics, source="sales", **options):
    return duckboot.ci(source, metrics, connection=con, **{"unit": "user_id", "resamples": 2000, **options})


def column(result, name):
    return np.array([row[name] for row in result], float)


@pytest.mark.parametrize("metric, by", [(SHARE, "country"), (ROLLING, "day")])
def test_a_window_is_the_same_as_in_a_query_and_in_sql(con, metric, by):
    found = ci(con, [metric, "avg(revenue) AS plain"], by=by)
    sql = f"SELECT {by}, {metric} FROM sales GROUP BY 1 ORDER BY 1"
    expected = duckboot.query(sql, unit="user_id", resamples=2000, connection=con)
    for name, tolerance in [("estimate", 1e-9), ("std_error", 0.08), ("high", 0.04)]:
        np.testing.assert_allclose(column(found[::2], name), column(expected, name), rtol=tolerance)
    assert found[1::2] == list(ci(con, "avg(revenue) AS plain", by=by))
    in_sql = f"FROM boot_ci('sales', '{metric}', by := '{by}', unit := 'user_id', resamples := 2000)"
    np.testing.assert_allclose(con.sql(in_sql).fetchnumpy()["low"], column(found[::2], "low"))


def test_replicates_and_bands(con):
    result = ci(con, [SHARE, "sum(revenue) AS total"], by="country")
    share, total = result.replicates()["estimate"].to_numpy().reshape(3, 2, -1).swapaxes(0, 1)
    np.testing.assert_allclose(share, total / total.sum(axis=0))
    band, points = ci(con, ROLLING, by="day", simultaneous=True), ci(con, ROLLING, by="day")
    assert (column(band, "high") > column(points, "high")).all()
    assert ci(con, SHARE, by="country", wide=True).to_arrow().column_names[1:4] == ["share", "share_low", "share_high"]


def test_a_window_runs_within_each_arm(con):
    options = {"by": "country", "unit": "user_id", "resamples": 2000, "connection": con}
    found = duckboot.compare("sales", SHARE, variant="arm", control="a", correction="max_t", **options)
    a, b = (ci(con, SHARE, by="country", where=f"arm = '{arm}'") for arm in "ab")
    np.testing.assert_allclose(column(found, "difference"), column(b, "estimate") - column(a, "estimate"))
    errors = np.hypot(column(a, "std_error"), column(b, "std_error"))
    np.testing.assert_allclose(column(found, "std_error"), errors, rtol=0.08)
    for row in found:
        assert (
            (row.p_value < 0.05) == (row.difference_low * row.difference_high > 0) == (row.lift_low * row.lift_high > 0)
        )
        assert row.p_value <= row.p_adjusted and row.verdict == "inconclusive"


@pytest.mark.parametrize("events", [(1, 6), (0, 6), (300, 350)])
def test_a_window_that_equals_an_aggregate_gets_the_same_comparison(events):
    table = pa.table({"arm": np.repeat(["a", "b"], 1000), "x": np.hstack([np.arange(1000) < n for n in events]) * 1})
    options = {"variant": "arm", "control": "a", "resamples": 2000}
    plain, window = (
        duckboot.compare(table, f"{metric} AS x", **options) for metric in ("avg(x)", "sum(avg(x)) OVER ()")
    )
    [expected], [found] = plain.to_arrow().to_pylist(), window.to_arrow().to_pylist()
    assert found.pop("flags") == expected.pop("flags") and found == pytest.approx(expected)


def test_a_change_in_few_events_is_judged_as_a_comparison_is():
    table = pa.table({"day": np.repeat([1, 2], 1000), "x": np.hstack([np.arange(1000) < n for n in (1, 6)]) * 1})
    options = {"variant": "day", "control": 1, "resamples": 4000}
    plain, percent = duckboot.compare(table, ["avg(x)", "100 * sum(avg(x)) OVER ()"], correction="none", **options)
    assert percent.p_value == pytest.approx(plain.p_value, abs=0.008)
    assert percent.verdict == plain.verdict == "inconclusive" and percent.lift_low < 0
    lag = "SELECT day, avg(x) - lag(avg(x)) OVER (ORDER BY day) FROM t GROUP BY 1 ORDER BY 1"
    change = duckboot.query(lag, tables={"t": table}, resamples=4000)[1]
    assert change.low < 0 and change.low == pytest.approx(plain.difference_low, abs=2e-4)


def test_a_share_of_no_events_does_not_take_the_interval_of_their_count():
    table = pa.table({"day": np.repeat([1, 2], 500), "x": (np.arange(1000) >= 700) * 1})
    none, _ = duckboot.ci(table, "sum(x) / sum(sum(x)) OVER ()", by="day", resamples=500)
    assert none.estimate == 0 and none.high < 1 and "few_events" in none.flags


def test_a_band_of_a_window_needs_resamples_beyond_its_bounds(con):
    with pytest.raises(DuckbootError, match="needs more resamples"):
        ci(con, "avg(revenue) - avg(avg(revenue)) OVER ()", by="day", simultaneous=True, resamples=100)


@pytest.mark.parametrize("metric, by", [(SHARE, "country"), (ROLLING, "day")])
def test_windows_over_sketches(con, metric, by):
    sketches = duckboot.sketch("sales", "sum(revenue)", by=["day", "country"], unit="user_id", connection=con)
    found, expected = duckboot.ci(sketches, metric, by=by, sketched=True, resamples=2000), ci(con, metric, by=by)
    np.testing.assert_allclose(column(found, "estimate"), column(expected, "estimate"))
    np.testing.assert_allclose(column(found, "std_error"), column(expected, "std_error"), rtol=0.12)


def test_an_enum_keeps_its_order(con):
    source = "SELECT * REPLACE (country::ENUM('US', 'DE', 'FR') AS country) FROM sales"
    result = ci(con, "sum(count(*)) OVER (ORDER BY country)", source, by="country")
    assert [row.country for row in result] == ["US", "DE", "FR"] and (np.diff(column(result, "estimate")) > 0).all()


@pytest.mark.parametrize(
    "metric, options, message",
    [
        (ROLLING, {"by": "country"}, "'day' is no by"),
        ("sum(revenue) OVER ()", {"by": "country"}, "needs an aggregate"),
        (SHARE, {"by": "country", "future": 10}, "Leave future out"),
        ("sum(sum(revenue)) OVER (ORDER BY day RANGE 'x' PRECEDING)", {"by": "day"}, "."),
    ],
)
def test_refusals(con, metric, options, message):
    with pytest.raises(DuckbootError, match=message):
        ci(con, metric, **options)


def test_a_subquery_may_not_read_the_source(con, tmp_path):
    path, frame = tmp_path / "sales.parquet", con.table("sales").to_arrow_table()
    con.execute(f"COPY sales TO '{path}'; CREATE OR REPLACE VIEW large AS FROM sales WHERE revenue > 20")
    con.register("named", frame)
    for source, read in [
        ("sales", "sales"),
        ("large", "sales"),
        ("sales", "large"),
        (path, f"'{path}'"),
        (frame, "named"),
    ]:
        with pytest.raises(DuckbootError, match="subquery .* reads the source.*Use a window"):
            ci(con, f"sum(revenue) / (SELECT sum(revenue) FROM {read})", source, by="country")
    with pytest.raises(duckdb.Error, match="reads the source"):
        con.sql("FROM boot_ci('sales', 'sum(revenue) / (SELECT sum(revenue) FROM sales)')")
    assert ci(con, "sum(revenue) / (SELECT max(cost) FROM products)")[0].low > 0


def test_where_may_read_only_the_units_own_rows(con):
    with pytest.raises(DuckbootError, match="subquery in where .* reads the source.*whole SELECT to"):
        ci(con, "avg(revenue)", where="revenue > (SELECT avg(revenue) FROM sales)")
    own = "user_id IN (SELECT user_id FROM sales GROUP BY 1 HAVING count(*) > 2)"
    [filtered] = ci(con, "avg(revenue)", where=own)
    assert (filtered.estimate,) == pytest.approx(con.sql(f"SELECT avg(revenue) FROM sales WHERE {own}").fetchall()[0])


def test_a_macro_does_not_hide_a_subquery(con):
    con.execute("CREATE MACRO usual() AS (SELECT avg(revenue) FROM sales); CREATE MACRO sold() AS TABLE FROM sales")
    with pytest.raises(DuckbootError, match="subquery in by .* reads the source"):
        ci(con, "avg(revenue)", by="revenue > usual() AS large")
    for constant in ("usual()", "(SELECT avg(revenue) FROM sold())", "(SELECT avg(revenue) FROM query_table('sales'))"):
        with pytest.raises(DuckbootError, match="subquery in metric .* reads the source"):
            ci(con, f"avg(revenue - {constant})")


def test_a_cte_of_the_calling_query_does_not_hide_a_subquery(con):
    call = "SELECT estimate FROM boot_ci('{}', 'sum(revenue) / (SELECT sum(revenue) FROM {})', resamples := 200)"
    for names in [("sales", "recent"), ("recent", "sales")]:
        with pytest.raises(duckdb.Error, match="may read the source through 'recent'"):
            con.sql(f"WITH recent AS (FROM sales) {call.format(*names)}").fetchall()
    con.execute("CREATE TEMP TABLE budget AS SELECT 2 * sum(revenue) AS revenue FROM sales")
    assert con.sql(call.format("sales", "budget")).fetchall()[0] == pytest.approx((0.5,))
