"""DuckDB 1.5 beside 2. All data is simulated.

The tests that compare the two need OTHER_DUCKDB: the site-packages folder of an environment with the other version.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import version_calls
from click.testing import CliRunner
from version_calls import plain
from versions import DUCKDB_1, FAST_ONLY_IN_DUCKDB_2, only_duckdb_1

import duckboot
from benchmarks.coverage.shop import QUERIES, BruteForce, shop
from duckboot.frontends.commands.sql import install_command

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Runs Python with the other DuckDB. The rest stays ours, since NumPy's draws differ between its versions."""
    if not (packages := os.environ.get("OTHER_DUCKDB")):
        pytest.skip("OTHER_DUCKDB is not set")
    folder = tmp_path_factory.mktemp("other")
    for each in (path for pattern in ("duckdb", "duckdb[-.]*", "_duckdb*") for path in Path(packages).glob(pattern)):
        (folder / each.name).symlink_to(each)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT]))}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout

    assert run("-c", "import duckdb; print(duckdb.__version__)")[0] != duckdb.__version__[0]
    return run


@pytest.fixture(scope="module")
def theirs(other, tmp_path_factory):
    other(version_calls.__file__, folder := tmp_path_factory.mktemp("results"))
    return folder


def test_both_give_the_same_results(theirs):
    expected = json.loads((theirs / "results.json").read_text())
    for name, rows in version_calls.results().items():
        assert rows and rows == [pytest.approx(row) for row in expected[name]], name


def test_a_sketch_of_one_merges_with_a_sketch_of_the_other(theirs):
    halves = zip(version_calls.sketches("order_id % 2 = 1"), version_calls.sketches("true"), strict=True)
    for place, (half, whole) in enumerate(halves):
        merged = pa.concat_tables([half, pq.read_table(theirs / f"sketch{place}.parquet").cast(half.schema)])
        found, expected = (
            duckboot.ci(each, version_calls.SKETCHED, unit="user_id", sketched=True, resamples=200)
            for each in (merged, whole)
        )
        assert plain(found.to_arrow()) == [pytest.approx(row) for row in plain(expected.to_arrow())]


MAKE = """
    CREATE TYPE arm AS ENUM ('A', 'B');
    CREATE TABLE t (id INTEGER PRIMARY KEY, arm arm, x DOUBLE DEFAULT 1.5 CHECK (x >= 0));
    INSERT INTO t SELECT range, if(range % 2, 'A', 'B'), range FROM range(400);
    CREATE MACRO capped(x, most := 100) AS if(x > most, most, x);
    CREATE VIEW v AS SELECT arm, capped(x) AS x FROM t"""
USE = """
    INSERT INTO t (id) VALUES (-1);
    DELETE FROM t WHERE id = -1;
    SELECT m.estimate, r.estimate, t.estimate, d.difference, m.low < m.high, portable_weight(1, 2) >= 0
    FROM portable_mean('t', 'x') m, portable_ratio('t', '(2 * x)', 'id') r,
        portable_total('v', 'x', "by" := '(x >= 0)') t, portable_mean_difference('t', 'x', 'arm', 'B') d"""
RUN = "import duckdb, sys; print(duckdb.connect(sys.argv[1]).execute(sys.argv[2]).fetchall())"


@pytest.mark.parametrize("exists", [True, False])
def test_duckdb_1_can_use_a_database_that_duckdb_2_installed_into(other, tmp_path, exists):
    db = str(tmp_path / "shop.duckdb")

    def execute(sql):
        if not DUCKDB_1:
            return other("-c", RUN, db, sql).strip()
        with duckdb.connect(db) as connection:
            return str(connection.execute(sql).fetchall())

    if exists:
        execute(MAKE)
    if DUCKDB_1:
        other(ROOT / "cli.py", "install", db)
    else:
        assert CliRunner().invoke(install_command, [db]).exit_code == 0
    assert execute(USE if exists else f"{MAKE}; {USE}") == "[(199.5, 2.0, 34950.0, 1.0, True, True)]"


@only_duckdb_1
@pytest.mark.parametrize("name", FAST_ONLY_IN_DUCKDB_2)
def test_what_cannot_run_on_resamples_runs_on_halves(name):
    brute_force = BruteForce(shop(), 24)
    result = duckboot.query(QUERIES[name], unit="user_id", resamples=100, connection=brute_force.connection)
    assert {row.scheme for row in result} == {"half_sample"}
    assert abs(np.log(brute_force.error_ratios(QUERIES[name], result))).max() < 0.6


@only_duckdb_1
def test_a_relation_that_may_hide_an_aggregate_is_refused():
    con = shop()
    con.register("shares", con.sql("SELECT user_id, revenue / sum(revenue) OVER () AS part FROM orders"))
    with pytest.raises(duckboot.UsageError, match="'shares' is a relation"):
        duckboot.query("SELECT sum(part) FROM shares", unit="user_id", connection=con)


@only_duckdb_1
def test_json_keys_in_two_spellings_are_refused_but_a_numbered_key_is_not(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n{"X": 2}\n')
    with pytest.raises(duckboot.DuckbootError, match="other capitals"):
        duckboot.ci(tmp_path / "a.jsonl", "avg(x)")
    (tmp_path / "b.jsonl").write_text('{"x": 1, "x_2": null}\n{"x": 2, "x_1": 5}\n')
    assert duckboot.ci(tmp_path / "b.jsonl", "avg(x_1)")[0].estimate == 5


@pytest.mark.parametrize(
    "call",
    [
        lambda con: con.sql("SELECT estimate FROM boot_ci('s', 'avg(x)', resamples := 100)").fetchall()[0][0],
        lambda con: con.sql(
            "WITH listed AS (SELECT range AS u, 'control' AS arm FROM range(200001) UNION ALL SELECT -1, 'b') "
            "SELECT control_estimate FROM boot_compare('s', 'avg(x)', variant := 'arm', unit := 'u', "
            "assignments := 'listed', resamples := 100)"
        ).fetchall()[0][0],
        lambda con: duckboot.ci("s", "avg(x)", resamples=100, connection=con)[0].estimate,
        lambda con: (
            duckboot.ci("v", "avg(x)", resamples=100, connection=con.execute("CREATE TEMP VIEW v AS FROM s"))[
                0
            ].estimate
        ),
        lambda con: duckboot.query("SELECT avg(x) FROM s", resamples=100, connection=con)[0].estimate,
    ],
    ids=["boot_ci", "assignments", "ci", "view", "query"],
)
def test_a_registered_stream_is_read_whole_or_refused(con, call):
    """It is longer than what a scan reads ahead, so a second scan would find the rest."""
    con.register("s", pa.table({"x": np.arange(200_001.0), "u": np.arange(200_001)}).to_reader(1000))
    try:
        assert call(con) == pytest.approx(100_000)
    except (duckdb.Error, duckboot.DuckbootError) as error:
        assert "once" in str(error) or "consumed" in str(error)


def test_files_under_a_name_that_looks_like_a_glob_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("shop [1]")).mkdir()
    (folder / "a.csv").write_text("item,x\npen,1\nink,2\nTotal,3\n")
    (folder / "b.csv").write_text("item,x\npen,4\nink,6\nTotal,10\n")
    assert duckboot.ci(folder, "sum(x)")[0].estimate == 13


def test_pivot_takes_bare_words_and_constants():
    con, options = shop(), {"unit": "user_id", "resamples": 100}
    for values in ("country IN (US, 'DE' AS de)", "product_id IN (1, 2.0)", "day IN (DATE '2026-01-20')"):
        sql = f"PIVOT (SELECT {values.split()[0]}, revenue FROM orders) ON {values} USING sum(revenue)"
        [expected] = con.sql(sql).to_arrow_table().to_pylist()
        found = duckboot.query(sql, connection=con, **options)
        assert {row.metric: row.estimate for row in found} == pytest.approx(expected)
