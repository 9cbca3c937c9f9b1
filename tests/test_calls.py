"""Calls that are one step off the usual path give the right value, or an error that names the true cause."""

import copy
import errno
import io
import pickle
import re
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import duckdb
import pytest

import duckboot
from duckboot import DuckbootError
from duckboot.metrics.syntax import sql as parser
from duckboot.report.readout import Readout

ROWS = """
    SELECT i AS person, if(i % 2 = 0, 'control', 'new') AS arm, i % 3 AS g, DATE '2026-01-01' + (i // 8)::INT AS day,
        (i * 37 % 101) / 7.3 AS x
    FROM range(240) r(i)
"""
FEW = {"resamples": 200}
GOALS = {"variant": "arm", "goals": {"avg(x)": "higher"}, "margins": {"avg(x)": 0.5}, **FEW}
CALLS = {
    "ci": lambda rows: duckboot.ci(rows, ["avg(x)", "median(x)"], by="g", **FEW),
    "wide": lambda rows: duckboot.ci(rows, ["avg(x)", "median(x)"], by="g", wide=True, **FEW),
    "function": lambda rows: duckboot.ci(rows, lambda table: table["x"].to_numpy().mean(), **FEW),
    "compare": lambda rows: duckboot.compare(rows, "avg(x)", **GOALS),
    "assignments": lambda rows: duckboot.compare(
        rows.select("person, x"), "avg(x)", assignments=rows.select("person, arm"), unit="person", **GOALS
    ),
    "query": lambda rows: duckboot.query(
        "SELECT g, sum(x) / sum(sum(x)) OVER () AS share FROM t GROUP BY g ORDER BY g", tables={"t": rows}, **FEW
    ),
    "forecast": lambda rows: duckboot.forecast(
        rows, "sum(x)", time="day", periods=2, model=lambda past, count: [past[-1]] * count, **FEW
    ),
    "check": lambda rows: duckboot.check(rows.union(rows), "avg(x)", **FEW),
    "power": lambda rows: duckboot.power(
        rows.select("person, x"), "avg(x)", assignments=rows.select("person"), unit="person", lift=0.1, splits=0, **FEW
    ),
}


def called(name):
    """Return the result of a call on a connection that has been closed since."""
    with duckdb.connect() as connection:
        return CALLS[name](connection.sql(ROWS))


def shown(result):
    """Return all that a result shows, without the ids that are new on each page."""
    page = re.sub(r"duckboot-[0-9a-f]+", "", result._repr_html_())
    return list(result), result.to_arrow(), repr(result), page, getattr(result, "sql", None)


@pytest.mark.parametrize("name", CALLS)
def test_a_result_can_be_pickled_and_copied(name):
    result = called(name)
    restored = pickle.loads(pickle.dumps(result))
    assert len(result) and shown(restored) == shown(copy.deepcopy(result)) == shown(result)
    assert shown(pickle.loads(pickle.dumps(restored))) == shown(result)


def test_a_result_comes_back_from_a_process_pool():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(duckboot.compare, ROWS, "avg(x)", **GOALS).result()
    assert shown(result) == shown(duckboot.compare(ROWS, "avg(x)", **GOALS))
    assert result.decisions.keys() == {"new"} and result.plot("distribution").axes[0].patches
    with pytest.raises(DuckbootError, match=r"Call replicates\(\) on the original"):
        result.replicates()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"goals": {"load": "lower", "q": "higher"}, "margins": {"load": 0.1, "q": 0.2}},
            {"load": ("guardrail", "lower", 0.1), "load.mobile": ("primary", None, None)}
            | {"q.p50": ("guardrail", "higher", -0.2)},
        ),
        (
            {"primary": ["load", "q"]},
            {"load": ("primary", None, None), "load.mobile": ("secondary", None, None)}
            | {"q.p50": ("primary", None, None)},
        ),
    ],
)
def test_a_report_gives_each_metric_the_role_of_its_rows(options, expected):
    metrics = ["avg(x) AS load", 'avg(x) FILTER (g = 0) AS "load.mobile"', "quantile_cont(x, [0.5]) AS q"]
    result = duckboot.compare(ROWS, metrics, variant="arm", **options, **FEW)
    assert {each.metric: (each.role, each.goal, each.margin) for each in Readout(result).sections} == expected
    assert {row.metric: row.metric_role for row in result} == {name: each[0] for name, each in expected.items()}


@pytest.mark.parametrize(
    ("arms", "options", "message"),
    [(101, {"against": "all"}, "up to 100 arms, and 'arm' holds 101"), (1001, {"control": 0}, "limit of 1,000 values")],
)
def test_too_many_arms_are_not_blamed_on_memory(arms, options, message):
    rows = f"SELECT i % {arms} AS arm, i AS x FROM range(3000) r(i)"
    with duckdb.connect(config={"memory_limit": "500MB"}) as connection, pytest.raises(DuckbootError, match=message):
        duckboot.compare(rows, "avg(x)", variant="arm", resamples=100_000, connection=connection, **options)


def test_many_arms_are_ranked_without_holding_every_pairs_replicates():
    rows, pairs, resamples = "SELECT i % 12 AS arm, sin(i) AS x FROM range(480) r(i)", 66, 70_000
    tracemalloc.start()
    try:
        result = duckboot.compare(rows, "avg(x)", variant="arm", against="all", correction="max_t", resamples=resamples)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(result) == pairs
    assert peak < pairs * 2 * resamples * 8  # one copy of both arms' replicates


def test_groups_that_only_their_looks_make_too_many():
    rows = """
        SELECT i % 300 AS g, i // 300 % 2 AS arm, DATE '2025-01-01' + 359 * (i // 600)::INT AS day, i AS x
        FROM range(1200) r(i)
    """
    with pytest.raises(DuckbootError, match="each day's look at each by group counts as a group.*100,000"):
        duckboot.compare(rows, "avg(x)", by="g", variant="arm", control=0, event_time="day", sequential="360 days")


def test_a_full_disk_is_named_with_its_folder(monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    folder = tempfile.gettempdir()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: FullDisk())
    shares = "SELECT i % 600 AS g, sum(i) / sum(sum(i)) OVER () FROM t GROUP BY g"
    with pytest.raises(DuckbootError, match=f"MB in {re.escape(folder)}.*No space left on device.*TMPDIR"):
        duckboot.query(shares, tables={"t": {"i": list(range(6000))}})


def test_a_lack_of_room_to_spill_is_not_blamed_on_memory(tmp_path):
    settings = {"memory_limit": "80MB", "temp_directory": str(tmp_path), "threads": 1}
    with duckdb.connect(config=settings) as connection, pytest.raises(DuckbootError, match="room for temporary files"):
        connection.execute("SET max_temp_directory_size = '1MB'")
        connection.execute("CREATE VIEW t AS SELECT hash(i) AS person, i AS x FROM range(5_000_000) r(i)")
        duckboot.ci("t", "avg(x)", unit="person", connection=connection)


@pytest.mark.parametrize(
    ("field", "metric"), [("distinct", "count(DISTINCT x)"), ("filter", "avg(x) FILTER (x > 1)"), ("alias", "avg(x)")]
)
def test_a_duckdb_that_renames_a_field_of_its_trees_is_refused(monkeypatch, field, metric):
    convert = parser._convert

    def renaming(function, text):
        return convert(function, text.replace('"renamed":', f'"{field}":')).replace(f'"{field}":', '"renamed":')

    monkeypatch.setattr(parser, "_convert", renaming)
    with pytest.raises(DuckbootError, match=f"DuckDB {duckdb.__version__} lack the field '{field}'"):
        duckboot.ci({"x": [1, 1, 2, 3]}, f"{metric} AS without_{field}")


def test_a_literal_keeps_its_type():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE t AS SELECT 9_000_000_000_000_000_000 - i * 10 ** 16 AS big FROM range(30) r(i)")
    connection.execute("ALTER TABLE t ALTER big TYPE BIGINT")
    for metric in ("avg(big * 1e0 * big)", "avg(big * -25e-1 * big)", "avg(big * 2.)", "avg(least(big, 1e999))"):
        [(expected,)] = connection.execute(f"SELECT {metric} FROM t").fetchall()
        [plain] = duckboot.ci("t", metric, connection=connection, resamples=100)
        [queried] = duckboot.query(f"SELECT {metric} AS m FROM t", connection=connection, resamples=100)
        assert [plain.estimate, queried.estimate] == pytest.approx([expected] * 2)
        assert plain.low < expected < plain.high and queried.low < expected < queried.high


@pytest.mark.parametrize("kind", ["DECIMAL(12, 2)", "DECIMAL(30, 1)", "DECIMAL(4, 0)", "DOUBLE"])
def test_an_aggregate_that_keeps_its_type_has_one_answer(kind):
    metrics = ["quantile_cont(x, 0.37)", "quantile_cont(x, 0.93) FILTER (person > 9)", "median(x)", "median(-x) / 3"]
    metrics += ["quantile_disc(x, 0.37)", "sum(x)", "max(x)"]
    items = ", ".join(f"{each} AS m{place}" for place, each in enumerate(metrics))
    sql = f"SELECT g, {items} FROM t GROUP BY g ORDER BY g"
    connection = duckdb.connect()
    duckboot.register(connection)
    connection.execute(f"CREATE TABLE t AS SELECT person, g, (x * x - 60)::{kind} AS x FROM ({ROWS}) WHERE person < 60")
    expected = pytest.approx([float(value) for row in connection.execute(sql).fetchall() for value in row[1:]])
    for options in ({}, {"unit": "person"}):
        result = duckboot.ci("t", metrics, by="g", connection=connection, **options, **FEW)
        assert [row.estimate for row in result] == expected
    assert connection.sql(result.sql).to_arrow_table()["estimate"].to_pylist() == expected
    assert [row.estimate for row in duckboot.query(sql, connection=connection, **FEW)] == expected


@pytest.mark.parametrize("options", [{}, {"frequency": "copies"}])
def test_a_large_or_counted_group_of_decimals_is_cut_too(options):
    connection = duckdb.connect()
    rows = "SELECT (i * 0.07)::DECIMAL(12, 2) AS x, 1 AS copies FROM range(120_000) r(i)"
    [row] = duckboot.ci(rows, "median(x)", connection=connection, **options, **FEW)
    [(expected,)] = connection.execute(f"SELECT median(x) FROM ({rows})").fetchall()
    assert row.estimate == float(expected) == 4199.96 and row.low < row.estimate < row.high


def test_a_permutation_test_keeps_every_place_of_a_median_of_decimals():
    """The relabelled arms' medians are not cut, so the observed ones must not be either."""
    rows = "SELECT (i * i * 0.07)::DECIMAL(12, 2) AS x, (i < 11)::INTEGER AS arm FROM range(41) r(i)"
    options = {"variant": "arm", "control": 0, "split": "any", "test": "permutation", "resamples": 200}
    decimals, doubles = duckboot.compare(rows, ["median(x)", "median(x::DOUBLE)"], **options)
    assert decimals.difference == pytest.approx(doubles.difference)
