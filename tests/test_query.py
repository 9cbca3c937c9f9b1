"""`query` against brute force, and what it makes of units, picks and options."""

import numpy as np
import pyarrow as pa
import pytest

import duckboot
from benchmarks.coverage.shop import QUERIES, BruteForce, composed, shop
from duckboot import DuckbootError
from duckboot.request.tuning import Tuning

SHARE = QUERIES["share of total"]


@pytest.fixture(scope="module")
def con():
    return shop()


def run(con, sql, **options):
    return duckboot.query(sql, connection=con, **{"unit": "user_id", "resamples": 1000, **options})


def figures(result):
    return [(row.estimate, row.low, row.high, row.std_error) for row in result]


@pytest.fixture(scope="module")
def brute_force():
    return BruteForce(shop(), 24)


@pytest.mark.parametrize("name", [name for place, name in enumerate(QUERIES) if place % 5])
def test_every_row_of_an_analysts_query_gets_an_interval(con, name):
    """A row whose value the rewritten query does not give again would get none."""
    rows = [row for row in run(con, QUERIES[name], resamples=100) if row.estimate is not None]
    assert rows and all(row.low - 1e-9 <= row.estimate <= row.high + 1e-9 for row in rows)


@pytest.mark.parametrize("case", [*list(QUERIES)[::5], *range(5)])
@pytest.mark.slow
def test_queries_agree_with_brute_force(brute_force, case):
    """Queries as analysts write them, and others composed at random. benchmarks/coverage has them all."""
    sql = QUERIES.get(case) or composed(np.random.default_rng(case))
    ratios = np.log(brute_force.error_ratios(sql, run(brute_force.connection, sql, resamples=500)))
    assert abs(ratios).max() < 0.6 and abs(ratios.mean()) < 0.45


@pytest.mark.parametrize("unit", ["user_id", None])
def test_a_plain_group_by_gets_the_numbers_of_ci(con, unit):
    metrics = [
        "avg(revenue) AS a",
        "sum(revenue) / count(*) AS b",
        "median(revenue) AS c",
        "round(avg((revenue > 90)::INT), 3) AS d",
    ]
    found = run(con, f"SELECT country, {', '.join(metrics)} FROM orders GROUP BY 1 ORDER BY 1", unit=unit)
    expected = duckboot.ci("orders", metrics, by="country", unit=unit, connection=con, resamples=1000)
    np.testing.assert_allclose(figures(found), figures(expected), rtol=1e-6)
    assert [(r.country, r.n, r.units, r.method, r.flags) for r in found] == [
        (r.country, r.n, r.units, r.method, r.flags) for r in expected
    ]
    assert found.to_arrow().schema == expected.to_arrow().schema
    assert unit or "repeated_id" in found[0].flags


def test_an_aggregate_that_is_passed_on_keeps_its_own_method(con):
    inner = "SELECT country, avg((revenue > 500)::INT) AS rare FROM orders GROUP BY 1"
    passed = run(con, f"WITH g AS ({inner} ) SELECT country, avg FROM (SELECT country, rare AS avg FROM g) ORDER BY 1")
    assert figures(passed) == figures(run(con, f"{inner} ORDER BY 1")) and passed[0].high > 0


def test_rounded_bounds_hold_the_exact_ones(con):
    exact, rounded = run(con, "SELECT avg(product_id) - 0.3, round(avg(product_id) - 0.3) FROM orders")
    assert 2 < exact.low < exact.high < 2.5 and (rounded.low, rounded.estimate, rounded.high) == (2, 2, 3)


def test_a_count_of_busy_days_is_fixed(con):
    days, daily, by_hand = run(con, "SELECT count(DISTINCT day) AS days, count(*) / days, count(*) / 28 FROM orders")
    assert (days.estimate, days.low, days.flags) == (28, None, [])
    assert (daily.low, daily.high) == pytest.approx((by_hand.low, by_hand.high), rel=0.02)
    [sparse] = run(con, "SELECT count(*) / count(DISTINCT day) FROM orders WHERE user_id < 15")
    assert sparse.low is None


def test_a_daily_average_rests_on_the_units_of_all_its_days(con):
    daily = (
        "SELECT avg(users) FROM (SELECT count(DISTINCT user_id) AS users FROM orders WHERE user_id < {} GROUP BY day)"
    )
    [(rows, users)] = con.sql("SELECT count(*), count(DISTINCT user_id) FROM orders WHERE user_id < 150").fetchall()
    [row] = run(con, daily.format(150))
    assert row.estimate < 20 and (row.n, row.units, row.flags) == (rows, users, [])
    assert "few_units" in run(con, daily.format(18))[0].flags


def test_replicates_are_joint(con):
    replicates = run(con, SHARE).replicates()
    assert (
        con.sql(
            "SELECT max(abs(total - 1)) FROM (SELECT sum(estimate) AS total FROM replicates GROUP BY resample)"
        ).fetchall()[0][0]
        < 1e-9
    )
    assert replicates.column_names == ["country", "metric", "resample", "estimate"] and len(replicates) == 3000
    plain = run(con, "SELECT sum(revenue) AS a, sum(2 * revenue) AS b FROM orders").replicates()["estimate"].to_numpy()
    np.testing.assert_allclose(2 * plain[:1000], plain[1000:])


def test_level_seed_and_shape(con):
    usual, narrow, other = run(con, SHARE), run(con, SHARE, level=0.5), run(con, SHARE, seed=1)
    assert usual[0].low < narrow[0].low < narrow[0].high < usual[0].high
    assert figures(usual) == figures(run(con, SHARE)) != figures(other)
    wide = run(con, SHARE, wide=True).to_arrow()
    assert wide.column_names == ["country", "share", "share_low", "share_high", "flags", "note"]
    assert wide["share_low"].to_pylist() == [row.low for row in usual]


@pytest.mark.parametrize("metric", ["avg(revenue)", "sum(sum(revenue)) OVER (ORDER BY day)"])
def test_a_band_is_wider_than_its_points(con, metric):
    sql = f"SELECT day, {metric} AS y FROM orders GROUP BY day ORDER BY day"
    pairs = zip(run(con, sql, simultaneous=True, resamples=3000), run(con, sql, resamples=3000), strict=True)
    assert all(1.1 < (band.high - band.low) / (point.high - point.low) < 2.5 for band, point in pairs)


def test_unit_maps_tables_and_joins_carry_it(con):
    con.execute("CREATE OR REPLACE TEMP TABLE people AS SELECT user_id AS id, arm FROM users")
    sql = """SELECT arm, count(order_id) / (SELECT count(*) FROM {0}) AS rate
             FROM {0} p LEFT JOIN orders o ON o.user_id = p.{1} GROUP BY 1 ORDER BY 1"""
    expected = figures(run(con, sql.format("users", "user_id")))
    for unit in ("user_id", "id", {"people": "id"}, {"people": "id", "orders": "user_id", "unread": "id"}):
        np.testing.assert_allclose(figures(run(con, sql.format("people", "id"), unit=unit)), expected)


def test_a_table_without_the_unit_is_fixed_only_by_the_users_word(con):
    sql = "SELECT sum(revenue) / (SELECT count(*) FROM products) AS each FROM orders"
    with pytest.raises(DuckbootError, match="sums up 'products' without the unit.*to NULL"):
        run(con, sql)
    [row], [total] = run(con, sql, unit=["user_id", {"products": None}]), run(con, "SELECT sum(revenue) FROM orders")
    assert row.std_error == pytest.approx(total.std_error / 7, rel=0.1)
    assert "'products'" in run(con, "SELECT avg(cost) FROM orders JOIN products USING (product_id)")[0].note


def test_a_unit_may_be_worked_out_or_have_several_columns(con):
    expected = [row.std_error for row in run(con, SHARE, resamples=4000)]
    for columns, unit in [("'u' || user_id AS who", "who"), ("user_id // 20 AS a, user_id % 20 AS b", ["a", "b"])]:
        sql = SHARE.replace("FROM orders", f"FROM (SELECT {columns}, country, revenue FROM orders)")
        assert [row.std_error for row in run(con, sql, unit=unit, resamples=4000)] == pytest.approx(expected, rel=0.08)


def test_rows_as_units(con):
    """A share of independent rows has the binomial error, however it is written."""
    queries = [
        ("SELECT arm, count(*) / sum(count(*)) OVER () FROM users GROUP BY 1", {}),
        ("SELECT arm, count(*) / max(count(*)) OVER () FROM users GROUP BY ROLLUP (arm) ORDER BY 1", {}),
        ("SELECT arm, count(*) / (SELECT count(*) FROM users) FROM users GROUP BY 1", {"independent": True}),
    ]
    for sql, options in queries:
        assert run(con, sql, unit=None, resamples=4000, **options)[0].std_error == pytest.approx(0.025, rel=0.06)
    with pytest.raises(DuckbootError, match="aggregates more than once.*Give unit"):
        run(con, queries[2][0], unit=None)
    assert "repeated_id" in run(con, SHARE, unit=None)[0].flags
    assert "repeated_id" in run(con, "SELECT avg(revenue) FROM orders GROUP BY ROLLUP (country)", unit=None)[0].flags


def test_strata_keep_their_sizes_before_any_filter(con):
    sql = "SELECT country, count(*) / sum(count(*)) OVER () AS share FROM users {} GROUP BY 1 ORDER BY 1"
    assert run(con, sql.format(""), strata="country")[0].std_error < 1e-9
    [row] = run(con, "SELECT count(*) + 0 * sum(count(*)) OVER () FROM users WHERE arm = 'a'", strata="country")
    assert row.std_error == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize(
    "picked",
    [
        "FROM g ORDER BY revenue DESC LIMIT 2",
        "FROM (FROM g ORDER BY revenue DESC LIMIT 2)",
        "FROM g QUALIFY rank() OVER (ORDER BY revenue DESC) <= 2",
        "SELECT * EXCLUDE (k) FROM (SELECT *, rank() OVER (ORDER BY revenue DESC) AS k FROM g) WHERE k <= 2",
    ],
)
def test_rows_picked_by_their_result_are_flagged_and_keep_their_own_interval(con, picked):
    groups = "WITH g AS (SELECT product_id, sum(revenue) AS revenue FROM orders GROUP BY 1) "
    every = {row.product_id: row for row in run(con, groups + "FROM g ORDER BY product_id LIMIT 6")}
    assert not any("selected" in row.flags for row in every.values())
    top = run(con, groups + picked)
    assert len(top) == 2 and all("selected" in row.flags and row.low == every[row.product_id].low for row in top)


def test_a_least_size_does_not_pick_averages(con):
    mean, total = run(con, "SELECT avg(revenue), sum(revenue) FROM orders GROUP BY country HAVING count(*) > 400")
    assert "selected" not in mean.flags and "selected" in total.flags


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(revenue) / max(revenue) FROM orders",
        "SELECT sum(revenue) / count(DISTINCT product_id) FROM orders",
        "SELECT CASE WHEN top > 1 THEN total END FROM (SELECT max(revenue) AS top, sum(revenue) AS total FROM orders)",
        "SELECT count(*) FROM (SELECT DISTINCT day, product_id, country FROM orders)",
    ],
)
def test_what_no_resample_can_bound_gets_no_interval(con, sql):
    [row] = run(con, sql)
    assert row.estimate is not None and row.low is None and "invalid_bootstrap" in row.flags


def test_a_small_group_flags_only_the_rows_that_rest_on_it(con):
    sql = "SELECT few, ln(y) FROM (SELECT user_id < 8 AS few, avg(revenue) AS y FROM orders GROUP BY 1) ORDER BY 1"
    many, few = run(con, sql)
    assert "few_units" in few.flags and "few_units" not in many.flags and few.units <= 8 < many.units


def test_views_macros_files_and_frames(con, tmp_path):
    expected, path = figures(run(con, SHARE)), tmp_path / "orders.parquet"
    con.execute(f"""
        COPY orders TO '{path}';
        CREATE TEMP VIEW sold(country, total) AS SELECT country, sum(revenue) FROM orders GROUP BY 1;
        CREATE TEMP MACRO share_of(x) AS sum(x) / sum(sum(x)) OVER ();
        CREATE TEMP MACRO sold_above(least) AS TABLE SELECT country, revenue FROM orders WHERE revenue > least""")
    for sql in [
        "SELECT country, total / sum(total) OVER () FROM sold ORDER BY 1",
        "SELECT country, share_of(revenue) FROM sold_above(0) GROUP BY 1 ORDER BY 1",
        SHARE.replace("orders", f"'{path}'"),
        SHARE.replace("orders", f"read_parquet('{path}')"),
    ]:
        np.testing.assert_allclose(figures(run(con, sql)), expected)
    for source in (con.table("orders").to_arrow_table(), path):
        np.testing.assert_allclose(figures(run(None, SHARE, tables={"orders": source})), expected)
    assert not con.sql("FROM (SHOW ALL TABLES) WHERE name LIKE 'duckboot%'").fetchall()


REFUSALS = {
    "SELECT count(*) FROM orders a JOIN orders b USING (day)": "join of 'a' and 'b'.*Join on the unit",
    "SELECT count(*) FROM orders a, orders b WHERE a.day = b.day": "join of 'a' and 'b'.*Join on the unit",
    "SELECT count(*) FROM orders a ASOF JOIN orders b ON a.day > b.day": "join of 'a' and 'b'.*different units",
    "SELECT count(*) FROM products WHERE product_id IN (SELECT product_id FROM orders)": "sums up 'products'",
    "SELECT n, count(*) FROM (SELECT day, count(*) AS n FROM orders GROUP BY 1) GROUP BY 1": "cannot be told apart",
    "SELECT n / 2 FROM (SELECT day, count(*) AS n FROM orders GROUP BY 1)": "cannot be told apart",
    "SELECT country, avg(revenue) > 25 AS high FROM orders GROUP BY 1": "No column .* is a number",
    "SELECT user_id, sum(revenue) FROM orders GROUP BY 1": "belongs to one unit",
    "SELECT count(*) FROM orders GROUP BY ROLLUP (user_id)": "some of its grouping sets",
    "SELECT DISTINCT country FROM orders": "No column",
    "SELECT avg(revenue) FROM orders WHERE random() < 0.5": "random.*differs each time",
    "SELECT avg(revenue) FROM orders USING SAMPLE 10%": "USING SAMPLE",
    "SELECT avg(revenue) FROM query('FROM orders')": "hides the query",
    "SELECT avg(revenu) FROM orders": "no column 'revenu'. Did you mean 'revenue'",
    "SELECT count(*) FROM orders; DROP TABLE orders": "must be one SELECT",
    "SELECT country, count(*) FROM orders WHERE false GROUP BY 1": "no rows",
}


@pytest.mark.parametrize("sql", REFUSALS)
def test_refusals_name_the_clause_and_the_cure(con, sql):
    with pytest.raises(DuckbootError, match=REFUSALS[sql]) as caught:
        run(con, sql)
    assert "duckboot_" not in str(caught.value)


def test_bad_options(con):
    for options, message in [
        ({"unit": "user"}, "no table of the query has. Did you mean 'user_id'"),
        ({"unit": {"order": "user_id"}}, "unit names 'order', but the query reads only 'orders'"),
        ({"unit": {"orders": "user"}}, "which 'orders' lacks"),
        ({"by": "country"}, "Write it in the query"),
        ({"strata": "arm"}, "strata names 'arm'"),
    ]:
        with pytest.raises(DuckbootError, match=message):
            run(con, SHARE, **options)


def test_too_many_groups_are_refused(con):
    with pytest.raises(DuckbootError, match="past the limit of 20,000 groups"):
        run(
            con,
            "SELECT i, sum(count(*)) OVER () FROM users, range(21000) r(i) WHERE user_id < 2 GROUP BY 1",
        )


@pytest.mark.parametrize("sessions", [700, 21_000])
def test_one_shared_session_leaves_the_error_of_sessions_as_it_was(con, sessions):
    def pages(key):
        clicks = f"""SELECT user_id, {key} AS visit FROM users, range({sessions // 400 + 1}) v(i), range(4) p(page)
            WHERE page <= user_id % 4"""
        sql = "SELECT avg(pages) FROM (SELECT count(*) AS pages FROM clicks GROUP BY visit)"
        return run(con, sql, resamples=60, tables={"clicks": con.sql(clicks).to_arrow_table()})[0]

    apart, shared = pages("100 * user_id + i"), pages("if(user_id = 1 AND i = 0, 0, 100 * user_id + i)")
    assert shared.std_error == pytest.approx(apart.std_error, rel=0.3) and not shared.flags


def test_grouping_by_the_key_of_a_left_join_gives_the_inner_joins_error(con):
    sql = """SELECT avg(spent) FROM (SELECT o.user_id, sum(revenue) AS spent
        FROM users u {} JOIN orders o ON o.user_id = u.user_id GROUP BY o.user_id)"""
    [left], [inner] = run(con, sql.format("LEFT"), resamples=100), run(con, sql.format("INNER"))
    assert left.estimate == pytest.approx(inner.estimate) and left.std_error == pytest.approx(inner.std_error, rel=0.2)


# A difference such as count(*) - avg(x) does not scale, so only the fast plan can bound it.
RANDOM_QUERIES = [sql for sql in (composed(np.random.default_rng(seed)) for seed in range(10, 18)) if "y - " not in sql]


@pytest.mark.parametrize("sql", RANDOM_QUERIES, ids=range(len(RANDOM_QUERIES)))
@pytest.mark.slow
def test_halves_agree_with_the_fast_plan_on_random_queries(con, sql):
    """The two routes share no resampling, so each is an oracle for the other. With 50 pairs, the noise is 10%."""
    fast, halved = run(con, sql, resamples=500), run(con, sql, resamples=50, tuning=Tuning(by_halves=True))
    assert [row.estimate for row in halved] == pytest.approx([row.estimate for row in fast])
    assert "half_sample" not in {row.scheme for row in fast}
    pairs = [(one, other) for one, other in zip(fast, halved, strict=True) if one.std_error]
    ratios = [other.std_error / one.std_error for one, other in pairs if other.std_error]
    assert len(ratios) >= 0.8 * len(pairs) > 0
    assert 0.75 < np.median(ratios) < 1.33 and min(ratios) > 0.6 and max(ratios) < 1.6


def test_keys_from_json_and_a_lookup_table_without_its_repeats(con):
    sql = """SELECT doc -> 'c' AS c, avg(revenue) FROM (SELECT *, to_json({'c': country}) AS doc FROM orders)
        JOIN (FROM products QUALIFY row_number() OVER (PARTITION BY product_id) = 1) USING (product_id) GROUP BY 1"""
    assert sorted(row.c for row in run(con, sql) if row.low) == ['"DE"', '"FR"', '"US"']


def test_tiles_give_the_same_from_a_file(con):
    share, options = "sum(revenue) / sum(sum(revenue)) OVER ()", {"by": "country", "resamples": 1000, "connection": con}
    from_a_file = duckboot.ci("orders", share, tuning=Tuning(derived_in_memory=0, derived_batch=3000), **options)
    np.testing.assert_allclose(figures(from_a_file), figures(duckboot.ci("orders", share, **options)))


@pytest.mark.slow
def test_many_groups_are_probed_in_sets_as_they_would_be_one_by_one(con):
    """A rolling mean has no leading group, so with it every aggregate is probed alone."""
    rng = np.random.default_rng(26)
    sizes = np.maximum(3000 // np.arange(1, 1001), np.where(rng.random(1000) < 0.02, 12, 50))
    groups = np.repeat(np.arange(1000), sizes)
    tables = {
        "t": pa.table({"g": groups, "user_id": rng.permutation(len(groups)) // 2, "x": rng.gamma(2, size=len(groups))})
    }
    sql = """SELECT g, x / sum(x) OVER () AS share, x / lag(x, 1, 50) OVER (ORDER BY g) AS growth, x {}
        FROM (SELECT g, sum(x) AS x FROM t GROUP BY g) ORDER BY g"""
    in_sets = run(con, sql.format(""), tables=tables, resamples=200)
    rolling = ", avg(x) OVER (ORDER BY g ROWS 19 PRECEDING) AS rolling"
    alone = run(con, sql.format(rolling), tables=tables, resamples=200)
    assert alone[-1].n == sizes[-20:].sum()
    pairs = list(zip(in_sets, (row for row in alone if row.metric != "rolling"), strict=True))
    assert all(one.n == other.n for one, other in pairs if one.metric != "growth")
    # Two neighbours may move a growth rate about as far, so that either leads it or just passes its flag on.
    assert np.mean([(one.n, one.flags) == (other.n, other.flags) for one, other in pairs]) > 0.99
    widths = np.array([(one.high - one.low) / (other.high - other.low) for one, other in pairs])
    assert np.mean(abs(widths - 1) < 0.03) > 0.95 and abs(widths.mean() - 1) < 0.005
