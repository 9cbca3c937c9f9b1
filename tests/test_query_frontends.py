"""`boot_query` and `duckboot query` give what `duckboot.query` does."""

import json
from datetime import date

import duckdb
import numpy as np
import pytest
from click.testing import CliRunner
from versions import DUCKDB_1, only_duckdb_2

import duckboot
from benchmarks.coverage.shop import shop
from duckboot.frontends.commands import cli

SQL = """SELECT date_trunc('week', day) AS week, min(day) AS since, sum(revenue) AS revenue,
    round(sum(revenue) / lag(sum(revenue)) OVER (ORDER BY week) - 1, 3) AS growth
FROM orders JOIN products USING (product_id) GROUP BY 1 ORDER BY 1 DESC; -- a comment"""


@pytest.fixture
def con():
    return duckboot.register(shop())


def in_sql(con, sql=SQL, more=""):
    return con.sql(f"FROM boot_query($${sql}$$, unit := 'user_id', resamples := 500 {more})").to_arrow_table()


def in_python(con, **options):
    return duckboot.query(SQL, unit="user_id", resamples=500, connection=con, **options)


def test_sql_gives_the_same_in_each_shape(con):
    assert in_sql(con).to_pylist() == in_python(con).to_arrow().to_pylist()
    assert in_sql(con, more=", wide := true").to_pylist() == in_python(con, wide=True).to_arrow().to_pylist()
    assert in_sql(con, more=", replicates := true").to_pylist() == in_python(con).replicates().to_pylist()
    mapped = "FROM boot_query('SELECT sum(revenue) / (SELECT count(*) FROM products) FROM orders', unit := {})"
    assert con.sql(mapped.format("{'orders': 'user_id', 'products': NULL}")).to_arrow_table()["low"][0].is_valid


@pytest.mark.parametrize("name", ["copied", pytest.param("frame", marks=only_duckdb_2)])
def test_sql_reads_temporary_tables_and_frames(con, name):
    expected = in_sql(con).to_pylist()
    con.register("frame", con.table("orders").to_arrow_table())
    con.execute("CREATE TEMP TABLE copied AS FROM orders")
    if DUCKDB_1:  # which joins the rows that it is handed in another order, so their sums round otherwise
        expected = [
            {key: pytest.approx(v, 1e-9) if isinstance(v, float) else v for key, v in row.items()} for row in expected
        ]
    assert in_sql(con, SQL.replace("orders", name)).to_pylist() == expected


@pytest.mark.parametrize(
    "setup, table",
    [
        (
            "CREATE TEMP VIEW hidden AS SELECT * REPLACE (revenue / sum(revenue) OVER () AS revenue) FROM orders",
            "hidden",
        ),
        ("CREATE TEMP TABLE orders AS FROM orders WHERE user_id > 3", "orders"),
        ("BEGIN; DELETE FROM orders WHERE user_id < 9", "orders"),
        ("CREATE TEMP MACRO hidden() AS TABLE FROM orders", "hidden()"),
    ],
)
def test_sql_refuses_what_it_cannot_see(con, setup, table):
    con.execute(setup)
    with pytest.raises(duckdb.Error, match=r"Use duckboot\.query"):
        in_sql(con, SQL.replace("orders", table))


@pytest.mark.parametrize(
    "condition, params",
    [
        ("country <> $Name AND 5-$n < revenue AND '$n ?' <> $tag$?$tag$ -- $n", {"name": "U'S é", "n": -3}),
        ("'é' < 'z' OR country IN ? AND day >= ? AND product_id>?", [["US", "DE"], date(2026, 1, 9), 2]),
        ("revenue BETWEEN $2 AND $1 * $2 AND country <> $3", (2.5, 10, "') OR true --")),
    ],
)
def test_params_mean_what_they_do_to_duckdb(con, condition, params):
    sql = f"SELECT sum(revenue) AS revenue FROM orders WHERE {condition}"
    result = duckboot.query(sql, params=params, unit="user_id", resamples=200, connection=con)
    [(expected,)] = con.execute(sql, params).fetchall()
    assert result[0].low < result[0].estimate == pytest.approx(expected)
    assert con.sql(result.sql).fetchall() == [(pytest.approx(expected),)]


def test_params_are_the_same_in_sql_and_the_shell(con, tmp_path):
    con.table("orders").to_parquet(str(tmp_path / "orders.parquet"))
    sql = f"SELECT avg(revenue) AS basket FROM '{tmp_path}/orders.parquet' WHERE product_id > $n AND day >= $since"
    params = {"n": np.float64(2.5), "since": np.datetime64("2026-01-09", "ns")}
    [row] = duckboot.query(sql, params=params, unit="user_id", resamples=500)
    assert in_sql(con, sql, ", params := {'n': 2.5, 'since': DATE '2026-01-09'}")["low"].to_pylist() == [row.low]
    words = ["--params", "n=2.5", "--params", "since=2026-01-09", "--unit", "user_id", "--resamples", "500"]
    done = CliRunner().invoke(cli, ["query", "-c", sql, *words, "--format", "json"])
    assert json.loads(done.stdout)[0]["low"] == row.low


@pytest.mark.parametrize(
    "params, message",
    [(None, r"\$n has no value"), ({"n": 1, "m": 2}, r"'\$m', which"), ({"n": object()}, "must be a"), (3, "must map")],
)
def test_wrong_params_are_named(con, params, message):
    with pytest.raises(duckboot.UsageError, match=message):
        duckboot.query("SELECT avg(revenue) * $n FROM orders", params=params, connection=con)


def test_a_frame_is_found_by_its_variable_where_duckdb_would_find_it(con):
    sales = con.sql("FROM orders WHERE country = 'DE'").to_arrow_table()
    sql, orders = "SELECT count(*) FROM sales", sales
    assert duckboot.query(sql, unit="user_id", resamples=200)[0].estimate == len(sales)
    [stored] = duckboot.query("SELECT count(*) FROM orders", unit="user_id", resamples=200, connection=con)
    assert stored.estimate > len(orders)
    con.execute("SET python_enable_replacements = false")
    with pytest.raises(duckboot.DuckbootError, match="sales does not exist"):
        duckboot.query(sql, unit="user_id", connection=con)


@only_duckdb_2
def test_a_relation_may_be_the_query(con):
    expected = duckboot.query("SELECT avg(revenue) FROM orders", unit="user_id", resamples=200, connection=con)[0]
    for rows in (con.table("orders"), con.from_arrow(con.table("orders").to_arrow_table())):
        assert duckboot.query(rows.aggregate("avg(revenue)"), unit="user_id", resamples=200)[0].low == expected.low


def test_the_command_writes_every_format(con, tmp_path):
    database, script = str(tmp_path / "shop.duckdb"), tmp_path / "growth.sql"
    con.execute(f"ATTACH '{database}' AS shop; COPY FROM DATABASE memory TO shop; DETACH shop")
    script.write_text(SQL)
    files = [tmp_path / f"result.{kind}" for kind in ("json", "csv", "parquet", "md", "html", "svg")]
    common = ["query", str(script), "--db", database, "--unit", "orders=user_id", "--resamples", "500"]
    outputs = [word for each in files for word in ("-o", str(each))]
    done = CliRunner().invoke(cli, [*common, *outputs, "--replicates", str(tmp_path / "draws.csv"), "--into", "saved"])
    assert done.exit_code == 0, done.output
    assert all(each.stat().st_size for each in [*files, tmp_path / "draws.csv"])
    assert [row["low"] for row in json.loads(files[0].read_text())] == pytest.approx(
        [row.low for row in in_python(con)]
    )
    wide = CliRunner().invoke(cli, [*common, "--wide", "--format", "csv", "--fail-on", "undefined"])
    assert wide.exit_code == 3 and wide.stdout.startswith("week,since,revenue,revenue_low,revenue_high,growth,")


def test_a_figure_that_never_moves_has_the_units_of_its_own_group(con):
    con.execute("""
        CREATE TABLE weeks AS SELECT i AS user_id, if(i < 900, 'a', 'b') AS cohort, week
        FROM range(1000) AS users(i), range(2) AS weeks(week) WHERE week = 0 OR i % 2 = 0""")
    retention = """
        SELECT cohort, week, count(*) / first_value(count(*)) OVER (PARTITION BY cohort ORDER BY week) AS retained
        FROM weeks GROUP BY 1, 2 ORDER BY 1, 2"""
    assert in_sql(con, retention)["units"].to_pylist() == [900, 450, 100, 50]
