"""The macros that need no Python, on connections that duckboot has not touched. All data is simulated."""

import json
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import duckboot
from duckboot.frontends.commands.sql import install_command
from duckboot.support.sql_text import identifier, literal

SCRIPT = Path(__file__).parents[1] / "sql" / "portable.sql"
MACROS = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE NOT internal"


@pytest.fixture(scope="module")
def con():
    rng, user = np.random.default_rng(1), np.arange(3000) // 5
    views = rng.integers(1, 9, 3000)
    columns = {"user": user, "arm": np.array(["A", "B"])[user % 2], "my group": user % 3, "views": views}
    columns["x"] = views * (rng.gamma(4, size=600)[user] + rng.normal(size=3000) + user % 2)
    with duckdb.connect() as connection:
        connection.execute(SCRIPT.read_text())
        connection.from_arrow(pa.table(columns)).create("t")
        yield connection


def rows(con, sql):
    return con.sql(sql).to_arrow_table().to_pylist()


def assert_close(found, expected, point, *bounds):
    low, high = (expected[each] for each in bounds)
    assert found[point] == pytest.approx(expected[point], rel=1e-9)
    assert [found[each] for each in bounds] == pytest.approx([low, high], abs=0.07 * (high - low))


@pytest.mark.parametrize("unit", [None, "user"])
@pytest.mark.parametrize(
    ("call", "metric"), [("mean('t', 'x'", "avg(x)"), ("ratio('t', 'x', 'views'", "sum(x) / sum(views)")]
)
def test_intervals_agree_with_the_package(con, call, metric, unit):
    found = rows(con, f"FROM portable_{call}, by := 'my group', unit := {repr(unit) if unit else 'NULL'})")
    expected = duckboot.ci(
        con.table("t").to_arrow_table(), metric, by="my group", unit=unit, independent=not unit, method="percentile"
    )
    assert [(row["my group"], row["n"], row["note"]) for row in found] == [(g, 1000, None) for g in range(3)]
    for own, other in zip(found, expected, strict=True):
        assert_close(own, other, "estimate", "low", "high")


@pytest.mark.parametrize(
    ("call", "metric"),
    [("mean_difference('t', 'x'", "avg(x)"), ("ratio_difference('t', 'x', 'views'", "sum(x) / sum(views)")],
)
def test_differences_agree_with_the_package(con, call, metric):
    [found] = rows(con, f"FROM portable_{call}, 'arm', 'A', unit := 'user', level := 0.9)")
    options = {"variant": "arm", "control": "A", "unit": "user", "level": 0.9, "method": "percentile"}
    [expected] = duckboot.compare(con.table("t").to_arrow_table(), metric, **options)
    assert (found["variant"], found["control"]) == ("B", "A")
    assert_close(found, expected, "difference", "difference_low", "difference_high")
    assert_close(found, expected, "lift", "lift_low", "lift_high")


@pytest.mark.parametrize("unit", [None, "user"])
def test_totals_agree_with_the_package(con, unit):
    found = rows(con, f"FROM portable_total('t', 'x', by := 'arm', unit := {repr(unit) if unit else 'NULL'})")
    expected = duckboot.ci(
        con.table("t").to_arrow_table(), "sum(x)", by="arm", unit=unit, independent=not unit, method="percentile"
    )
    for own, other in zip(found, expected, strict=True):
        assert_close(own, other, "estimate", "low", "high")


@pytest.mark.parametrize("count", [300, 100_000])
def test_a_count_has_poissons_error(con, count):
    [row] = rows(con, f"WITH ones AS (FROM range({count})) FROM portable_total('ones', '(1)')")
    assert row["estimate"] == count
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * count**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("call", "truth"),
    [("mean('s', 'x'", 1), ("total('s', 'x'", 600), ("mean_difference('s', 'x', 'arm', 0", 0)],
)
def test_coverage(con, call, truth):
    """400 samples, each of a Poisson number of units with two rows that are alike. The error of the share is 1.1%."""
    rng = np.random.default_rng(2)
    sample = np.repeat(np.arange(400), rng.poisson(300, 400))
    units = {"g": sample, "u": np.arange(len(sample)), "arm": rng.integers(2, size=len(sample))}
    units["x"] = rng.exponential(size=len(sample))
    con.register("s", pa.concat_tables([pa.table(units)] * 2))
    found = rows(con, f"FROM portable_{call}, by := 'g', unit := 'u', resamples := 400)")
    low, high = ("difference_low", "difference_high") if "difference" in call else ("low", "high")
    assert 0.915 <= np.mean([row[low] <= truth <= row[high] for row in found]) <= 0.98


def test_an_expression_is_as_good_as_its_column(con):
    texts = ["x - 1", "views + (arm = 'A')::INT", '"my group" = 0', "(views > 4)", "user // 2"]
    call = "portable_ratio_difference('{}', {}, {}, {}, false, by := [{}], unit := {}, resamples := 200)"
    stored = ", ".join(f"{text} AS c{place}" for place, text in enumerate(texts))
    names = (f"'c{place}'" for place in range(5))
    expected = con.sql(f"WITH stored AS (SELECT {stored} FROM t) FROM {call.format('stored', *names)}").fetchall()
    found = con.sql(f"FROM {call.format('t', *(f'$${text}$$' for text in texts))}")
    assert found.columns[0] == "(views > 4)" and len(expected) == 2
    assert found.fetchall() == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize(
    "text",
    ["x*2", "(x-1)", "ln(abs(x) + 1)", "coalesce(x, 0)", "x>1", "x IS NULL", "views IN (1, 2)", "x::INT", "x / views"]
    + ["CASE WHEN x IS NULL THEN 0 ELSE x END", "arm LIKE 'A%'", '"my group"'],
)
def test_the_ways_to_write_an_expression(con, text):
    [row] = rows(con, f"FROM portable_mean('t', {literal(text)}, resamples := 50)")
    assert row["estimate"] == pytest.approx(con.sql(f"SELECT avg(({text})::DOUBLE) FROM t").fetchall()[0][0])


def test_a_name_that_reads_as_an_expression_can_be_quoted(con):
    [row] = rows(
        con, """WITH d AS (SELECT 7 AS "Revenue - EU") FROM portable_mean('d', '"Revenue - EU"', resamples := 50)"""
    )
    assert row["estimate"] == 7


NAMES = ["a-b", "a - b", "Price (USD)", "sum(a)", "2024", "order", 'it\'s "é"', "a.b", "(a)", "time in app", "age 65+"]


@pytest.mark.parametrize("name", NAMES)
def test_a_columns_name_stays_a_name(con, name):
    columns = f"1 AS a, 2 AS b, 7 AS {identifier(name)}"
    call = f"portable_mean('d', {literal(name)}, by := {literal(name)}, resamples := 50)"
    [row] = rows(con, f"WITH d AS (SELECT {columns}) FROM {call}")
    assert (row[name], row["estimate"]) == (7, 7)


def test_a_group_does_not_depend_on_the_others(con):
    among = rows(con, "FROM portable_mean('t', 'x', by := 'views', unit := 'user')")
    alone = rows(con, "WITH d AS (FROM t WHERE views = 1) FROM portable_mean('d', 'x', by := 'views', unit := 'user')")
    assert alone == [pytest.approx(among[0])]


def test_a_unit_in_both_arms_is_paired(con):
    both = "SELECT user, a AS arm, x + a AS x FROM t, range(2) AS r(a)"
    [row] = rows(con, f"WITH b AS ({both}) FROM portable_mean_difference('b', 'x', 'arm', 0, unit := 'user')")
    assert (row["difference_low"], row["difference_high"]) == pytest.approx((1, 1))


def test_pooling_keeps_the_standard_error_of_sorted_rows(con):
    [row] = rows(con, "WITH big AS (FROM range(300000)) FROM portable_mean('big', 'range')")
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * (300_000 / 12) ** 0.5, rel=0.08)


def test_degenerate_groups_get_a_note_and_spare_the_rest(con):
    values = "('one', 1), ('nan', 1), ('nan', 'nan'::DOUBLE), (NULL, 10), (NULL, NULL), (NULL, 30)"
    found = rows(con, f"WITH d(g, x) AS (VALUES {values}) FROM portable_mean('d', 'x', by := ['g'])")
    assert [(row["g"], row["estimate"], row["low"], row["n"]) for row in found] == [
        ("nan", None, None, 2),
        ("one", 1, None, 1),
        (None, 20, 10, 2),
    ]
    assert all(row["note"] for row in found)


def test_a_control_that_may_be_zero_leaves_the_lift_unbounded(con):
    centred = "SELECT arm, x - avg(x) OVER (PARTITION BY arm) + 0.01 AS x FROM t"
    [row] = rows(con, f"WITH c AS ({centred}) FROM portable_mean_difference('c', 'x', 'arm', 'A', resamples := 200)")
    assert row["difference_low"] < 0 < row["difference_high"]
    assert row["lift_low"] is row["lift_high"] is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("mean('t', 'x', level := 95)", "level"),
        ("mean('t', 'x', resamples := 10)", "too few"),
        ("mean('t', 'x', by := 'nowhere')", "nowhere"),
        ("mean('t', 'x-1')", "put an expression in brackets"),
        ("total('t', '(nowhere - 1)')", "nowhere"),
        ("mean_difference('t', 'x', 'arm', 'C')", "control arm"),
    ],
)
def test_mistakes_are_named(con, call, message):
    with pytest.raises(duckdb.Error, match=message):
        rows(con, f"FROM portable_{call}")


def test_names_differ_from_the_registered_ones_and_weights_do_not(con):
    weights = "SELECT list({}_weight(range, 2, 3)) FROM range(100)"
    with duckboot.register(duckdb.connect()) as registered:
        assert registered.sql(weights.format("boot")).fetchall() == con.sql(weights.format("portable")).fetchall()
        assert not set(registered.sql(MACROS).fetchall()) & set(con.sql(MACROS).fetchall())


def test_installed_macros_work_in_a_process_without_duckboot(tmp_path):
    db = str(tmp_path / "shop.duckdb")
    with duckdb.connect(db) as connection:
        connection.execute("CREATE TABLE orders AS SELECT range AS x FROM range(1000)")
    assert [CliRunner().invoke(install_command, [db]).exit_code for _ in range(2)] == [0, 0]
    program = """
import json, sys
sys.modules["duckboot"] = None
import duckdb
print(json.dumps(duckdb.connect(sys.argv[1], read_only=True).sql("FROM portable_mean('orders', 'x')").fetchall()[0]))
"""
    done = subprocess.run([sys.executable, "-c", program, db], stdout=subprocess.PIPE, check=True)
    margin = 1.96 * (1000 / 12) ** 0.5
    assert json.loads(done.stdout)[:4] == pytest.approx([499.5, 499.5 - margin, 499.5 + margin, 1000], abs=2)


def test_install_refuses_a_data_file_and_leaves_it_alone(tmp_path):
    path = tmp_path / "orders.csv"
    path.write_text("x\n1\n")
    assert isinstance(CliRunner().invoke(install_command, [str(path)]).exception, duckboot.DuckbootError)
    assert path.read_text() == "x\n1\n"
