"""The five promises. The first, that estimates are DuckDB's, has test_aggregates.py to itself."""

import json
import math
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import duckboot
from duckboot.frontends.sql.running import RUNS

METRICS = ["avg(x)", "sum(x) / sum(y)", "stddev(x)", "median(x)", "sum(x)", "corr(x, y)", "trimmed_mean(x, 0.1)"]


def events(n, seed=0):
    rng = np.random.default_rng(seed)
    unit = rng.integers(0, int(n * 0.7), n)
    return pa.table(
        {
            "x": rng.lognormal(size=n).round(2),
            "y": rng.poisson(3, n) + 1,
            "u": unit,
            "arm": np.where(unit % 2, "b", "control"),
            "g": np.where(unit % 7 == 0, "small", "large"),
        }
    )


def assert_same(one, other):
    one, other = (each if isinstance(each, list) else each.to_arrow().to_pylist() for each in (one, other))
    assert len(one) == len(other) > 0
    for first, second in zip(one, other, strict=True):
        assert first.keys() == second.keys()
        for name, value in second.items():
            if name == "note" and value:  # each interface spells an option in its own way
                value = value.replace("scheme := 'multinomial'", "scheme='multinomial'")
                value = value.replace("--scheme multinomial", "scheme='multinomial'")
            assert first[name] == (pytest.approx(value, rel=1e-9) if isinstance(value, float) else value), (name, first)


@pytest.mark.parametrize("rows", [3_000, 300_000])
@pytest.mark.parametrize("unit", [None, "u"])
@pytest.mark.slow
def test_threads_and_interfaces_agree(tmp_path, con, rows, unit):
    table, path = events(rows), str(tmp_path / "events.parquet")
    pq.write_table(table, path, row_group_size=rows // 7)
    options = {"variant": "arm", "by": "g", "unit": unit, "resamples": 1000}
    first = duckboot.compare(table, METRICS, **options)
    for threads in (1, 5):
        con.execute(f"SET threads = {threads}; CREATE OR REPLACE TABLE events AS FROM '{path}'")
        assert_same(first, duckboot.compare("events", METRICS, connection=con, **options))
    call = "FROM boot_compare(?, ?, variant := 'arm', by := 'g', unit := ?, resamples := 1000)"
    assert_same(first, con.sql(call, params=[path, METRICS, unit]).to_arrow_table().to_pylist())
    assert_same(first, con.sql(duckboot.compare(path, METRICS, **options).sql).to_arrow_table().to_pylist())
    command = [
        "compare",
        path,
        "--variant=arm",
        "--by=g",
        "--resamples=1000",
        "--format=json",
        *(f"-m{m}" for m in METRICS),
    ]
    done = subprocess.run(
        [sys.executable, "cli.py", *command, *([f"--unit={unit}"] if unit else [])], capture_output=True
    )
    rows = [
        {k: None if v in (math.inf, -math.inf) else v for k, v in row.items()} for row in first.to_arrow().to_pylist()
    ]
    assert_same(rows, json.loads(done.stdout))
    assert not RUNS


@pytest.mark.parametrize("rows", [3_000, 300_000])
@pytest.mark.parametrize(
    "options", [{}, {"unit": "u"}, {"variant": "arm"}, {"variant": "arm", "against": "previous", "unit": "u"}]
)
def test_a_single_group_gets_the_statements_own_table(con, rows, options):
    con.register("t", events(rows))
    verb = duckboot.compare if "variant" in options else duckboot.ci
    result = verb("t", METRICS, connection=con, resamples=300, **options)
    table = con.sql(result.sql).to_arrow_table()
    assert result.to_arrow().schema == table.schema
    assert_same(result, table.to_pylist())


def test_rows_without_a_unit_count_alike_in_a_frame_and_a_table(con, rng):
    ids = pa.array(np.arange(330_000) // 3, mask=np.arange(330_000) % 1000 == 0)
    frame = pa.table({"x": rng.exponential(size=330_000), "id": ids})
    con.register("t", frame)
    asked = {"metrics": ["avg(x)", "median(x)", "avg(sum(x))"], "unit": "id", "resamples": 300}
    result = duckboot.ci(frame, **asked)
    assert_same(result, duckboot.ci("t", connection=con, **asked).to_arrow().to_pylist())
    assert [(row.n, row.units) for row in result] == [(330_000, 110_330)] * 3


@pytest.mark.parametrize("rows", [3_000, 300_000])
@pytest.mark.parametrize("unit", [None, "u"])
def test_other_metrics_move_nothing(rows, unit):
    table = events(rows)
    together = duckboot.ci(table, METRICS, unit=unit, resamples=500).to_arrow().to_pylist()
    for metric, row in zip(METRICS, together, strict=True):
        assert_same([row], duckboot.ci(table, metric, unit=unit, resamples=500))


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (3_000, {}),
        (100_000, {}),
        (3_000, {"unit": "u"}),
        (300_000, {"unit": "u"}),
        (3_000, {"strata": "arm"}),
        (900, {"time": "u"}),
    ],
)
@pytest.mark.slow
def test_row_order_and_other_groups_move_nothing(rows, options, rng):
    table = events(rows)
    metrics = METRICS + ["mad(x)"] * (rows < 10_000)
    whole = duckboot.ci(table, metrics, by="g", resamples=500, **options).to_arrow().to_pylist()
    shuffled = table.take(rng.permutation(rows))
    assert_same(whole, duckboot.ci(shuffled, metrics, by="g", resamples=500, **options))
    alone = duckboot.ci(shuffled, metrics, by="g", where="g = 'small'", resamples=500, **options)
    assert_same(whole[len(metrics) :], alone)


def test_trouble_stays_in_its_own_row():
    good = {"g": ["good"] * 30, "x": np.arange(30.0).tolist(), "y": [None] * 30}
    bad = {
        "g": ["nan", "nan", "one", "empty", "huge", "huge"],
        "x": [np.nan, 1, 2, None, 1e308, -1e308],
        "y": [1.0] * 6,
    }
    metrics = ["avg(x)", "var_samp(x)", "median(x)", "avg(y)", "geomean(x)", "ln(avg(x) - 20)", "mad(x)"]
    result = duckboot.ci({name: pa.array(good[name] + bad[name]) for name in good}, metrics, by="g", resamples=500)
    assert len(result) == 5 * len(metrics)
    assert all(row.flags for row in result if row.low is None)
    alone = duckboot.ci(good | {"y": pa.nulls(30, pa.float64())}, metrics, by="g", resamples=500)
    assert [row for row in result if row.g == "good"] == list(alone)


def test_sql_sees_what_its_caller_sees(con):
    con.register("frame", pa.table({"x": [1, 2, 3]}))
    con.execute("CREATE TEMP TABLE scratch AS SELECT 10 + x AS x FROM frame; CREATE TABLE kept AS FROM frame")
    con.execute("BEGIN; INSERT INTO kept VALUES (10)")
    for name, mean in {"frame": 2, "scratch": 12, "kept": 4, "recent": 20}.items():
        query = f"WITH recent AS (SELECT 10 * x AS x FROM frame) SELECT estimate FROM boot_ci('{name}', 'avg(x)')"
        assert con.sql(query).fetchall() == [(mean,)]
    con.execute("ROLLBACK")


def test_a_call_inside_a_transaction_leaves_it_open():
    con = duckdb.connect()
    con.execute("CREATE TABLE t AS SELECT 1 AS x; BEGIN; INSERT INTO t SELECT sum(range) FROM range(3)")
    assert duckboot.ci("t", "avg(x)", connection=con)[0].estimate == 2
    con.execute("INSERT INTO t VALUES (5); ROLLBACK")
    assert duckboot.ci("t", "avg(x)", connection=con)[0].estimate == 1


def test_nothing_is_written_or_fetched(tmp_path, monkeypatch):
    path = tmp_path / "warehouse.duckdb"
    with duckdb.connect(path) as con:
        con.execute("CREATE TABLE t AS SELECT range AS x FROM range(50)")
    before = path.read_bytes()
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    for read_only in (True, False):
        with duckdb.connect(path, read_only=read_only, config={"enable_external_access": False}) as con:
            assert duckboot.register(con).sql("SELECT n FROM boot_ci('t', 'avg(x)')").fetchall() == [(50,)]
            assert duckboot.ci({"x": [1, 2]}, "mad(x)", connection=con, resamples=50)[0].n == 2
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_threads_and_cursors_at_once():
    database = duckdb.connect()
    database.execute("CREATE TABLE t AS SELECT range % 5 AS g, sqrt(range) AS x FROM range(5000)")

    def job(seed):
        with database.cursor() as cursor:
            if seed % 2:
                return duckboot.ci("t", "avg(x)", by="g", seed=seed // 2, connection=cursor).to_arrow()
            return (
                duckboot.register(cursor)
                .sql(f"FROM boot_ci('t', 'avg(x)', by := 'g', seed := {seed // 2})")
                .to_arrow_table()
            )

    with ThreadPoolExecutor(6) as pool:
        tables = list(pool.map(job, range(12)))
    assert tables[::2] == tables[1::2] and tables[0] != tables[2]


def test_two_calls_in_one_query_and_a_view(con):
    con.execute(
        "CREATE TABLE t AS SELECT range AS x FROM range(100); CREATE TEMP VIEW v AS FROM boot_ci('t', 'avg(x)')"
    )
    assert con.sql("SELECT a.low = b.low FROM v AS a, boot_ci('t', 'avg(x)') AS b WHERE a.low < a.high").fetchall() == [
        (True,)
    ]
    con.execute("INSERT INTO t VALUES (1000)")
    assert con.sql("SELECT n FROM v").fetchall() == [(101,)]


def test_replicates_agree_between_python_and_sql(con):
    con.register("t", events(500))
    for verb, extra, call in ((duckboot.ci, {}, ""), (duckboot.compare, {"variant": "arm"}, ", variant := 'arm'")):
        python = verb(
            "t", ["avg(x)", "max(x)", "median(x)"], by="g", resamples=100, connection=con, **extra
        ).replicates()
        sql = con.sql(
            f"FROM boot_replicates('t', ['avg(x)', 'max(x)', 'median(x)'], by := 'g', resamples := 100{call})"
        )
        assert_same(python.to_pylist(), sql.to_arrow_table().to_pylist())
        assert len(python) == 400


def test_a_stream_that_can_be_read_only_once_is_never_misread(con):
    table = events(1000)
    con.register("stream", table.to_reader())
    try:
        [(n,)] = con.sql("SELECT n FROM boot_ci('stream', 'avg(x)')").fetchall()
    except duckdb.Error as error:
        assert "once" in str(error) or "consumed" in str(error)
    else:
        assert n == 1000
