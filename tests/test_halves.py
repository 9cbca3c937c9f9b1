"""Queries that are run again on halves of the units, against brute force, theory and the other route."""

from contextlib import ExitStack

import duckdb
import numpy as np
import pytest

import duckboot
from benchmarks.coverage.shop import QUERIES, BruteForce, shop
from duckboot import DuckbootError
from duckboot.engine.queries.halves import HalvesRun
from duckboot.engine.runs import Meter
from duckboot.queries.halves import plan_halves
from duckboot.queries.resolver.catalog import Catalog
from duckboot.request.query import QueryRequest
from duckboot.request.tuning import Tuning

SPEND = "WITH spend AS (SELECT user_id, sum(revenue) AS x FROM orders GROUP BY 1) "
QUARTILES = SPEND + (
    "SELECT tier, avg(x) AS mean, sum(x) / sum(sum(x)) OVER () AS share "
    "FROM (SELECT x, ntile(4) OVER (ORDER BY x) AS tier FROM spend) GROUP BY tier ORDER BY tier"
)
ABOVE_AVERAGE = "SELECT avg(revenue) AS a FROM orders WHERE revenue > (SELECT avg(revenue) FROM orders)"
ANALYSTS = {
    "quartiles": QUARTILES,
    "above the average": SPEND + "SELECT count(*), avg(x) FROM spend WHERE x > (SELECT avg(x) FROM spend)",
    "a top fifth's share": SPEND + "SELECT sum(x) FILTER (k <= n / 5) / sum(x) "
    "FROM (SELECT x, row_number() OVER (ORDER BY x DESC) AS k, count(*) OVER () AS n FROM spend)",
    "Gini": SPEND + "SELECT 2 * sum(k * x) / (count(*) * sum(x)) - (count(*) + 1) / count(*) "
    "FROM (SELECT x, row_number() OVER (ORDER BY x) AS k FROM spend)",
    "recency and money": """
        SELECT r, m, count(*) FROM (
            SELECT ntile(2) OVER (ORDER BY (SELECT max(day) FROM orders) - max(day), hash(sum(revenue))) AS r,
                ntile(2) OVER (ORDER BY sum(revenue)) AS m
            FROM orders GROUP BY user_id)
        GROUP BY ALL ORDER BY ALL""",
    "a figure among the keys": """
        WITH daily AS (SELECT month(day) AS m, day, count(DISTINCT user_id) AS dau FROM orders GROUP BY ALL),
            monthly AS (SELECT month(day) AS m, count(DISTINCT user_id) AS mau FROM orders GROUP BY 1)
        SELECT m, mau, avg(dau) / mau FROM daily JOIN monthly USING (m) WHERE m = 1 GROUP BY m, mau""",
    "daily over weekly users, by a window": """
        SELECT day, dau / wau FROM (
            SELECT DISTINCT seen_at::DATE AS day, count(DISTINCT user_id) OVER (PARTITION BY seen_at::DATE) AS dau,
                count(DISTINCT user_id) OVER (ORDER BY seen_at::DATE RANGE INTERVAL 6 DAYS PRECEDING) AS wau
            FROM events)
        WHERE day(day) IN (14, 20) ORDER BY day""",
    "a top tenth by LIMIT": SPEND + "SELECT avg(x) FROM (FROM spend ORDER BY x DESC LIMIT 10%)",
    "a pivot of last week's large orders": """
        PIVOT (SELECT country, revenue FROM orders WHERE revenue > (SELECT avg(revenue) FROM orders)
            AND day > (SELECT max(day) - INTERVAL 7 DAYS FROM orders))
        ON country USING sum(revenue)""",
    "figures of several degrees": f"""
        SELECT 'count' AS name, count(*) FROM orders WHERE revenue > (SELECT median(revenue) FROM orders)
        UNION ALL SELECT 'mean', a FROM ({ABOVE_AVERAGE}) ORDER BY 1""",
}


@pytest.fixture(scope="module")
def con():
    con = shop()
    con.execute("""
        SET threads = 1;
        CREATE TABLE items AS SELECT order_id, revenue / 2 AS price FROM orders, range(2);
        CREATE TABLE returns AS SELECT order_id, revenue AS amount FROM orders WHERE user_id % 3 = 0""")
    return con


def run(con, sql, **options):
    return duckboot.query(sql, connection=con, **{"unit": "user_id", "resamples": 30, **options})


def by_halves(con, sql, **options):
    return run(con, sql, tuning=Tuning(by_halves=True), **options)


def errors(result):
    return [row.std_error for row in result]


@pytest.fixture(scope="module")
def brute_force():
    return BruteForce(shop(), 40)


@pytest.mark.parametrize("name", ANALYSTS)
@pytest.mark.slow
def test_errors_agree_with_brute_force(brute_force, name):
    result = run(brute_force.connection, ANALYSTS[name])
    ratios = np.log(brute_force.error_ratios(ANALYSTS[name], result))
    assert {(row.scheme, row.resamples) for row in result} == {("half_sample", 30)}
    assert len(ratios) == len(result) and abs(ratios).max() < 0.6 and abs(ratios.mean()) < 0.4


def test_a_mean_and_a_total_have_the_errors_of_theory(con):
    mean, total = by_halves(con, "SELECT avg(day(signed_up)), sum(day(signed_up)) FROM users", resamples=200)
    x = con.sql("SELECT day(signed_up) AS x FROM users").fetchnumpy()["x"]
    assert errors([mean, total]) == pytest.approx([x.std() / 20, np.sqrt(x @ x)], rel=0.15)
    assert mean.high - mean.estimate == pytest.approx(1.97 * mean.std_error, rel=0.03)


def test_with_empty_halves_no_sampled_row_gets_through(con, tmp_path):
    path = tmp_path / "orders.parquet"
    con.execute(f"""
        COPY orders TO '{path}';
        CREATE TEMP VIEW seen AS FROM main.orders;
        CREATE TEMP MACRO listed() AS TABLE FROM seen;
        CREATE TEMP MACRO counted() AS (SELECT count(*) FROM memory.main.orders)""")
    tables = ["main.orders", "seen", "listed()", f"'{path}'", f"read_parquet('{path}')", "users", "returns"]
    counts = [f"(SELECT count(*) FROM {table})" for table in tables]
    sql = f"""WITH orders AS (FROM orders), hidden AS (WITH users AS (FROM orders) FROM users)
        SELECT {", ".join(counts)}, counted(), (SELECT count(*) FROM hidden),
            (SELECT count(*) FROM orders RIGHT JOIN items USING (order_id)), (SELECT count(*) FROM products)"""
    request = QueryRequest.of(sql, {"unit": ["user_id", {"returns": "orders.order_id", "products": None}]})
    plan = plan_halves(request, Catalog(con))
    with ExitStack() as cleanup:
        halves, text = HalvesRun(plan, request.spec, Meter(), cleanup), plan.half_sql(plan.lineage.expanded.query, {})
        empty, whole = (con.sql(halves.on_units(f"FROM ({text})", keeps)).fetchall() for keeps in ("false", "true"))
    assert empty == [(0,) * 10 + (7,)] and whole == con.sql(sql).fetchall()


def test_tables_follow_their_orders(con):
    expected = errors(by_halves(con, "SELECT sum(revenue) FROM orders"))
    joined = """SELECT sum(total) FROM (SELECT order_id, sum(price) AS total FROM items GROUP BY 1)
        JOIN orders USING (order_id) JOIN users USING (user_id)"""
    assert errors(run(con, joined)) == pytest.approx(expected)
    unit = {"orders": "user_id", "items": "orders.order_id"}
    assert errors(run(con, "SELECT sum(price) FROM items", unit=unit)) == pytest.approx(expected)


def test_refunds_over_sales_names_the_mapping_through_orders(con):
    sql = "SELECT (SELECT sum(amount) FROM returns) / sum(revenue) FROM orders"
    with pytest.raises(DuckbootError, match="map 'returns' to 'orders.order_id'"):
        run(con, sql)
    expected = by_halves(con, "SELECT sum(revenue) FILTER (user_id % 3 = 0) / sum(revenue) FROM orders")
    assert errors(run(con, sql, unit=["user_id", {"returns": "orders.order_id"}])) == pytest.approx(errors(expected))
    for mapped, message in [("orders.id", "'id', which 'returns' lacks"), ("returns.order_id", "lead back")]:
        with pytest.raises(DuckbootError, match=message):
            run(con, sql, unit=["user_id", {"returns": mapped}])


@pytest.mark.parametrize(
    ("recursive", "plain"),
    [
        pytest.param(
            """WITH RECURSIVE up(product, ancestor) AS (
                SELECT product_id, product_id FROM products
                UNION ALL SELECT product, ancestor // 2 FROM up WHERE ancestor > 1)
            SELECT sum(revenue) FROM orders JOIN up ON product = product_id WHERE ancestor = 2""",
            "SELECT sum(revenue) FROM orders WHERE product_id IN (2, 4, 5)",
            id="a hierarchy",
        ),
        pytest.param(
            """WITH RECURSIVE days AS (
                SELECT date_trunc('month', min(day)) AS d FROM orders
                UNION ALL SELECT d + INTERVAL 1 DAY FROM days WHERE d < (SELECT max(day) FROM orders))
            SELECT month(d), sum(revenue) FROM days JOIN orders ON day = d GROUP BY 1 ORDER BY 1""",
            "SELECT month(day), sum(revenue) FROM orders GROUP BY 1 ORDER BY 1",
            id="a calendar",
        ),
        pytest.param(
            """WITH RECURSIVE numbered AS (
                SELECT user_id, revenue, row_number() OVER (PARTITION BY user_id ORDER BY order_id) AS k FROM orders),
            running AS (
                SELECT user_id, k, revenue AS balance FROM numbered WHERE k = 1
                UNION ALL SELECT n.user_id, n.k, balance + revenue
                FROM running r JOIN numbered n ON n.user_id = r.user_id AND n.k = r.k + 1)
            SELECT avg(x) FROM (SELECT arg_max(balance, k) AS x FROM running GROUP BY user_id)""",
            SPEND + "SELECT avg(x) FROM spend",
            id="each unit's balance",
        ),
        pytest.param(
            """WITH RECURSIVE grown AS (
                SELECT 0 AS year, sum(revenue) AS x FROM orders
                UNION ALL SELECT year + 1, x * (SELECT avg(revenue) FROM orders) FROM grown WHERE year < 2)
            SELECT x FROM grown WHERE year = 2""",
            "SELECT sum(revenue) * avg(revenue) ^ 2 FROM orders",
            id="a figure of figures",
        ),
    ],
)
def test_a_recursive_cte_has_the_errors_of_the_query_that_it_equals(con, recursive, plain):
    expected = errors(by_halves(con, plain))
    assert all(expected) and errors(run(con, recursive)) == pytest.approx(expected)


def test_a_unit_that_the_query_works_out_must_be_stored(con):
    sql = "SELECT avg(revenue) FROM {} WHERE revenue > (SELECT avg(revenue) FROM {})"
    rows = "(SELECT user_id // 2 AS household, revenue FROM orders)"
    with pytest.raises(DuckbootError, match="works out, as it does 'household'.*Store the table"):
        run(con, sql.format(rows, rows), unit="household")
    con.execute(f"CREATE TEMP TABLE stored AS {rows}")
    assert 0 < run(con, sql.format("stored", "stored"), unit="household")[0].units <= 200


def test_a_unit_is_in_one_half_whatever_its_type(con):
    con.execute("CREATE TEMP TABLE people AS SELECT user_id::DOUBLE AS id FROM users")
    joined = by_halves(con, "SELECT avg(revenue) FROM orders JOIN people ON id = user_id")
    assert errors(joined) == pytest.approx(errors(by_halves(con, "SELECT avg(revenue) FROM orders")))


def test_text_passes_through_and_a_round_is_undone(con):
    sql = """SELECT country, avg(revenue) AS exact, round(exact) AS whole, round(exact, 1) || '%' AS shown,
        CASE WHEN exact > 25 THEN 'high' ELSE 'low' END AS band FROM orders GROUP BY 1 ORDER BY 1"""
    exact, whole, *_ = run(con, sql)
    assert (exact.country, exact.shown, exact.band) == tuple(con.sql(sql).fetchall()[0][place] for place in (0, 3, 4))
    assert whole.std_error == pytest.approx(exact.std_error) and whole.low <= exact.low < exact.high <= whole.high


def test_a_picked_list_stays_the_same_in_every_half(con):
    weekly = (
        "SELECT product_id, week(day) AS w, sum(revenue) FROM orders WHERE product_id IN ({}) GROUP BY ALL ORDER BY ALL"
    )
    top = "SELECT product_id FROM orders GROUP BY 1 ORDER BY sum(revenue) DESC LIMIT 2"
    picked = run(con, weekly.format(top))
    named = by_halves(con, weekly.format(", ".join(str(product) for (product,) in con.sql(top).fetchall())))
    assert errors(picked) == pytest.approx(errors(named)) and all("selected" in row.flags for row in picked)
    assert not any("selected" in row.flags for row in named)


@pytest.mark.parametrize(
    "sql",
    [
        SPEND + "SELECT avg(x) FROM (FROM spend ORDER BY x DESC LIMIT 10)",
        SPEND + "SELECT avg(x) FROM (FROM spend QUALIFY rank() OVER (ORDER BY x) <= 150)",
        SPEND + "SELECT max(x) FROM spend WHERE x > (SELECT avg(x) FROM spend)",
        SPEND + "SELECT avg(gap) FROM (SELECT x - lag(x) OVER (ORDER BY x) AS gap FROM spend)",
        SPEND + "SELECT 5000 - sum(x) FROM spend",
        "SELECT count(*) FROM (SELECT avg(revenue) AS a FROM orders GROUP BY day) WHERE a > 24",
        "SELECT country, rank() OVER (ORDER BY avg(revenue)) FROM orders GROUP BY 1",
        "SELECT avg(cost) FROM products SEMI JOIN (FROM orders WHERE revenue > 70) USING (product_id)",
        "SELECT avg(revenue) FROM (SELECT DISTINCT ON (day) * FROM orders)",
        "SELECT count(DISTINCT revenue::DECIMAL(9, 1)) FROM orders",
        "SELECT avg(revenue) FROM orders WHERE user_id < 3",
        """WITH RECURSIVE grown AS (
            SELECT avg(revenue) AS x FROM orders UNION ALL SELECT x + 0.1 FROM grown WHERE x < 50)
            SELECT count(*) FROM grown""",
    ],
)
def test_figures_that_do_not_scale_get_no_interval(con, sql):
    assert all(row.estimate and row.low is None and "invalid_bootstrap" in row.flags for row in by_halves(con, sql))


def test_only_the_outer_edges_of_tiers_are_extremes(con):
    sql = QUARTILES.replace("avg(x) AS mean, sum(x) / sum(sum(x)) OVER () AS share", "min(x), max(x)")
    assert [row.low is None for row in run(con, sql, resamples=60)] == [True, *[False] * 6, True]


def test_rows_have_their_own_units_and_flags(con):
    few, many = by_halves(con, "SELECT user_id >= 15 AS g, avg(revenue) FROM orders GROUP BY 1 ORDER BY 1")
    counts = con.sql(
        "SELECT count(*), count(DISTINCT user_id) FROM orders GROUP BY user_id >= 15 ORDER BY 1"
    ).fetchall()
    assert [(few.n, few.units), (many.n, many.units)] == counts and (few.flags, many.flags) == (["few_units"], [])
    values = {"user_id": np.arange(200), "revenue": np.random.default_rng(3).lognormal(0, 1.5, 200)}
    rows = run(None, QUARTILES, tables={"orders": values})
    assert "heavy_tails" in rows[6].flags and "heavy_tails" not in rows[0].flags


def test_pairs_replicates_and_bands(con):
    usual = duckboot.query(ABOVE_AVERAGE, unit="user_id", connection=con)
    assert usual[0].resamples == 100 and run(con, ABOVE_AVERAGE, resamples=20)[0].resamples == 30
    assert errors(run(con, ABOVE_AVERAGE)) != errors(run(con, ABOVE_AVERAGE, seed=1))
    result = run(con, QUARTILES)
    shares = result.replicates()["estimate"].to_numpy().reshape(4, 2, 30)[:, 1]
    np.testing.assert_allclose(shares.sum(axis=0), 1)
    np.testing.assert_allclose(shares.std(axis=1, ddof=1), errors(result)[1::2], rtol=0.03)
    band, point = (run(con, QUARTILES, resamples=120, level=0.6, simultaneous=each)[0] for each in (True, False))
    assert (band.high - band.low) / (point.high - point.low) == pytest.approx(1.645 / 0.842, rel=0.02)


def test_what_halves_cannot_do_is_refused_by_name(con):
    for sql, options, message in [
        (ABOVE_AVERAGE, {"strata": "country"}, "strata cannot be used"),
        (ABOVE_AVERAGE, {"unit": None}, "Give unit"),
        (SPEND + "SELECT avg(abs(a.x - b.x)) FROM spend a, spend b", {}, "different units"),
        ("SELECT count(*) FROM orders a JOIN orders b ON a.revenue::INT = b.revenue::INT", {}, "different units"),
        ("SELECT count(*) FROM users a JOIN orders b ON a.user_id = b.order_id", {}, "different units"),
        (SPEND + "SELECT user_id, ntile(4) OVER (ORDER BY x) FROM spend", {}, "belongs to one unit"),
        (
            """WITH RECURSIVE chain AS (SELECT user_id, 0 AS k FROM users UNION ALL SELECT user_id + 1, k + 1 FROM chain
                WHERE k < 2) SELECT avg(revenue) FROM chain JOIN orders USING (user_id)""",
            {},
            "different units",
        ),
    ]:
        with pytest.raises(DuckbootError, match=message):
            run(con, sql, **options)
    assert run(con, ABOVE_AVERAGE, unit=None, independent=True)[0].std_error < run(con, ABOVE_AVERAGE)[0].std_error


@pytest.mark.parametrize("name", ["first touch", "EXISTS and IN on the unit", "lateral latest order"])
def test_both_routes_agree(con, name):
    ratios = np.divide(errors(by_halves(con, QUERIES[name])), errors(run(con, QUERIES[name], resamples=300)))
    assert 0.7 < np.median(ratios) < 1.4


def test_a_read_only_database_and_boot_query(con, tmp_path):
    con.execute(f"ATTACH '{tmp_path}/shop.db' AS kept; CREATE TABLE kept.orders AS FROM orders; DETACH kept")
    with duckdb.connect(tmp_path / "shop.db", read_only=True) as stored:
        expected = errors(run(stored, QUARTILES))
        assert stored.sql("SELECT name FROM (SHOW ALL TABLES)").fetchall() == [("orders",)]
        duckboot.register(stored)
        found = stored.execute("SELECT std_error FROM boot_query(?, unit := 'user_id', resamples := 30)", [QUARTILES])
        assert [error for (error,) in found.fetchall()] == pytest.approx(expected)


def test_ci_says_to_use_query_for_a_window_across_units(con):
    source = "SELECT user_id, revenue, ntile(2) OVER ({} ORDER BY revenue) AS tier FROM orders"
    options = {"by": "tier", "unit": "user_id", "resamples": 100, "connection": con}
    across, within = (
        duckboot.ci(source.format(by), "avg(revenue)", **options)[0] for by in ("", "PARTITION BY user_id")
    )
    assert "fixed_window" in across.flags and "query" in across.note and "fixed_window" not in within.flags
    duckboot.register(con)
    [(flags,)] = con.execute(
        "SELECT flags FROM boot_ci(?, 'avg(tier)', resamples := 100)", [source.format("")]
    ).fetchall()
    assert "fixed_window" in flags


@pytest.mark.parametrize("sql", [QUARTILES, ABOVE_AVERAGE])
def test_boot_query_runs_halves_of_a_temporary_table(con, sql):
    with con.cursor() as own:
        duckboot.register(own)
        own.execute("CREATE TEMP TABLE copied AS FROM orders")
        call = "SELECT std_error FROM boot_query(?, unit := 'user_id', resamples := 30)"
        found = own.execute(call, [sql.replace("orders", "copied")]).fetchall()
        assert [error for (error,) in found] == pytest.approx(errors(run(con, sql)))
        with pytest.raises(duckdb.Error, match="must see 'copied' to plan this query. Check the name, or store"):
            own.execute(call, ["PIVOT copied ON country USING avg(revenue)"])


def test_each_branch_of_a_union_has_its_own_size(con):
    sql = """SELECT 'few' AS g, {0} FROM orders WHERE user_id < 15 UNION ALL SELECT 'all', {0} FROM orders
        UNION ALL SELECT country, {0} FROM orders GROUP BY 1"""
    sizes = con.sql(sql.format("count(*), count(DISTINCT user_id)")).fetchall()
    assert {(row.g, row.n, row.units) for row in by_halves(con, sql.format("avg(revenue)"))} == set(sizes)
