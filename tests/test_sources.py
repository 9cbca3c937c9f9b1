"""Names, queries, frames, Parquet and pipes."""

import gc
import gzip
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from versions import only_duckdb_2

import duckboot
from duckboot import DuckbootError, UsageError
from duckboot.sources import FileOptions, Source, connection_of, files_of, opened, rereadable, resolve


@pytest.fixture
def con(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with duckdb.connect() as connection:
        yield connection


def select(con, source, what="*"):
    with opened(source, con, FileOptions()) as found:
        return con.execute(f"SELECT {what} FROM {found.sql} AS t").fetchall()


def views(con):
    return con.execute("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()


@pytest.mark.parametrize(
    ("created", "given"),
    [
        ("orders", "ORDERS"),
        ('"order"', "order"),
        ('"select"', "select"),
        ('"order items"', "order items"),
        ('"update log"', "update log"),
        ('"from ""x""; a/b.csv"', '"from ""x""; a/b.csv"'),
        ('"say ""hi"', 'say "hi'),
        ('shop."заказы 1"', 'memory.shop."заказы 1"'),
        ("shop.orders", "shop.orders"),
    ],
)
def test_names(con, created, given):
    con.execute(f"CREATE SCHEMA shop; CREATE TABLE {created} AS SELECT 7 AS x")
    assert select(con, given) == [(7,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 'é;'",
        "select 'é;';",
        "SELECT 'é;' -- why",
        "SELECT 'é;' ; -- why;\n ; /* so */",
        "-- why\n/* so */ WITH a AS (SELECT 'é;') FROM a",
        "(SELECT 'é;') UNION (SELECT 'é;')",
        "FROM (VALUES ('é;')) WHERE 4 / 2 * 1 > 0",
    ],
)
def test_queries(con, query):
    assert select(con, query) == [("é;",)]
    assert not resolve(query).rescan


@pytest.mark.parametrize(
    "text",
    [
        "FROM t; DROP TABLE t",
        "SELECT 1; SELECT 2",
        "DELETE FROM t",
        "DROP TABLE t",
        "t; DROP TABLE t",
        "WITH gone AS (DELETE FROM t RETURNING *) FROM gone",
        "WITH a AS (SELECT 1) INSERT INTO t FROM a",
        "SELECT 1) AS a, (SELECT 2",
        " ",
    ],
)
def test_anything_but_one_select_is_refused(text):
    with pytest.raises(UsageError):
        resolve(text)


def test_a_table_wins_over_a_folder_of_its_name(con):
    Path("events").mkdir()
    Path("events/a.csv").write_text("x\n1\n")
    assert select(con, "events") == [(1,)]
    con.execute("CREATE TABLE events AS SELECT 2 AS x")
    assert select(con, "events") == [(2,)]
    assert select(con, "events/") == select(con, Path("events")) == [(1,)]


def test_a_url_is_not_opened():
    assert resolve("s3://bucket/it's.parquet").sql.startswith("read_parquet('s3://bucket/it''s.parquet'")


COLUMNS = {"x": [1.5, None, 3.0], "arm": ["a", "b", None]}
FRAMES = {
    "dict": lambda: COLUMNS,
    "arrow": lambda: pa.table(COLUMNS),
    "batch": lambda: pa.record_batch(COLUMNS),
    "stream": lambda: pa.table(COLUMNS).to_reader(),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas index": lambda: pd.DataFrame(COLUMNS).set_index("arm"),
    "pandas columns": lambda: dict(pd.DataFrame(COLUMNS).items()),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "lazy": lambda: pl.LazyFrame(COLUMNS),
    "relation": lambda: duckdb.connect().from_arrow(pa.table(COLUMNS)),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_can_be_read_again_and_leave_nothing(con, kind):
    source = rereadable(FRAMES[kind]())
    for _ in range(2):
        assert select(con, source) == [(1.5, "a"), (None, "b"), (3.0, None)]
    with opened(source, con, FileOptions()) as found:
        assert found.rows == 3
        assert con.execute(f"SELECT x FROM {found.sql} WHERE arm = 'a'").fetchall() == [(1.5,)]
    assert views(con) == []


def test_awkward_pandas_columns(con):
    frame = pd.DataFrame(
        {
            "late": pd.Series([1] * 5000 + [1.6], dtype=object),
            "mixed": [7] * 5000 + ["A7"],
            "band": pd.cut(np.arange(5001), [-1, 10, 6000]),
            "month": pd.Period("2026-01", "M"),
            0: np.ones(5001, "float16"),
        }
    )
    found = select(con, frame, 'max(late), count(DISTINCT mixed), min(band), min(month), sum("0")')
    assert found == [(1.6, 2, "(-1, 10]", "2026-01", 5001)]


@pytest.mark.parametrize(
    ("source", "message"),
    [(7, "not int"), ({}, "no columns"), ({"x": 1}, "one-dimensional"), ({"x": [1], "y": [1, 2]}, "'y' has 2")],
)
def test_bad_frames(con, source, message):
    with pytest.raises(DuckbootError, match=message):
        select(con, source)


@only_duckdb_2
def test_a_relation_is_read_in_place_with_its_uncommitted_rows(con):
    con.execute("CREATE TEMP TABLE t (x INT); BEGIN; INSERT INTO t VALUES (1), (2)")
    relation = con.table("t").filter("x > 1")
    assert connection_of(relation) is con
    assert connection_of("t") is None
    assert select(con, relation) == select(con.cursor(), relation) == [(2,)]
    assert views(con) == []


def test_an_error_in_a_transaction_is_not_hidden(con):
    con.execute("BEGIN")
    with pytest.raises(duckdb.Error, match="mine"):
        select(con, COLUMNS, "error('mine')")
    con.execute("ROLLBACK")
    assert views(con) == []


def test_threads_on_a_read_only_database(con):
    duckdb.connect("a.duckdb").close()
    Path("a.csv").write_text("x\n1.5\n3\n")
    with duckdb.connect("a.duckdb", read_only=True) as shared, ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda source: select(shared.cursor(), source, "sum(x)"), [COLUMNS, "a.csv"] * 10)
        assert list(sums) == [[(4.5,)]] * 20


@pytest.mark.parametrize("stored", [False, True])
def test_position_is_the_row_number(con, stored):
    source = pa.table({"x": np.arange(300_000)})
    if stored:
        pq.write_table(source, source := "a.parquet", row_group_size=70_000)
    with opened(source, con, FileOptions()) as found:
        same = con.execute(f"SELECT count_if(t.{found.position} = x) FROM {found.sql} AS t").fetchall()
    assert same == [(found.rows,)] == [(300_000,)]


def test_a_column_named_like_the_position(con):
    pq.write_table(pa.table({"file_row_number": [5]}), "a.parquet")
    assert resolve("a.parquet").position is None


def test_parquet_partitions_keep_late_fractions_and_padded_keys(con):
    for key, value in (("007", 1), ("7", 1.6)):
        os.makedirs(f"it's [1]/id={key}")
        pq.write_table(pa.table({"x": [value]}), f"it's [1]/id={key}/part.parquet")
    Path("it's [1]/_SUCCESS").touch()
    assert select(con, "it's [1]/") == select(con, "it*/**/*.parquet") == [(1, "007"), (1.6, "7")]
    assert resolve("it's [1]/").rows == 2


def test_a_table_format_is_not_read_as_loose_files(con):
    os.makedirs("lake/_delta_log")
    pq.write_table(pa.table({"x": [1]}), "lake/old.parquet")
    with pytest.raises(DuckbootError, match="deleted rows"):
        resolve("lake/")


def parquet_bytes():
    pq.write_table(pa.table({"x": [1, 2]}), stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    "data",
    [b"x\n1\n2\n", gzip.compress(b"x\n1\n2\n"), b'{"x":1}\n{"x":2}\n', parquet_bytes()],
    ids=["csv", "gzip", "json", "parquet"],
)
def test_standard_input_is_kept_until_dropped(con, monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    source = rereadable("-")
    assert rereadable(source) is source
    assert select(con, source) == select(con, source) == [(1,), (2,)]
    copy = source.file.path
    del source
    assert not os.path.exists(copy)


def test_a_source_is_passed_through(con):
    with opened(given := Source("t"), con, FileOptions()) as found:
        assert found is given


def test_files_of(con):
    for name in ("a.csv", "it's.csv"):
        Path(name).write_text("x\n1\n")
    assert files_of("*.csv") == files_of(Path()) == [Path("a.csv"), Path("it's.csv")]
    assert files_of("SELECT 'é', '.', '*' FROM read_csv('it''s.csv')") == [Path("it's.csv")]
    assert files_of("orders") == files_of("-") == files_of(COLUMNS) == []


def test_reading_a_csv_file_imports_nothing_heavy(con):
    Path("a.csv").write_text("x\n1\n")
    script = """
import sys, duckboot.request.file_options
assert "duckdb" not in sys.modules
import duckboot.sources
duckboot.sources.resolve("a.csv")
assert not {"pandas", "polars", "python_calamine", "pyarrow.dataset"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def confined(con):
    """May read the folder open and the file shut/one.csv. The restriction comes after the functions are loaded."""
    for folder in ("open", "shut", "links"):
        os.mkdir(folder)
    for name in ("open/a.csv", "shut/one.csv"):
        Path(name).write_text("id,arm,x\n1,control,1\n2,b,2\n3,b,6\n")
    Path("shut/ragged.csv").write_text("x,y\n1,2\n3,4\nsecret,5,6\n")
    os.symlink("../shut/ragged.csv", "links/a.csv")
    duckboot.register(con).execute("SET allowed_directories = ['open', 'links']; SET allowed_paths = ['shut/one.csv']")
    return con.execute("SET enable_external_access = false")


CALLS = [
    "boot_ci('{}', 'avg(x)')",
    "boot_sketch('{}', 'avg(x)')",
    "boot_resample('{}', 2)",
    "boot_compare('open/a.csv', 'avg(x)', variant := 'arm', unit := 'id', assignments := '{}')",
]


@pytest.mark.parametrize(
    "path", ["shut/ragged.csv", "shut/none.csv", "shut/", "s*/r*.csv", "open/**/../shut/none.csv", "links/*.csv"]
)
def test_a_file_that_the_connection_may_not_read_is_not_examined(confined, path):
    for call in CALLS:
        with pytest.raises(duckdb.Error, match="settings forbid reading"):
            confined.execute(f"FROM {call.format(path)}")
    with pytest.raises(DuckbootError, match="settings forbid reading"):
        duckboot.ci(path, "avg(x)", connection=confined)


@pytest.mark.parametrize("path", ["open/a.csv", "open/", "open/**/*.csv", "shut/one.csv"])
def test_an_allowed_file_is_read(confined, path):
    assert confined.execute(f"SELECT estimate FROM boot_ci('{path}', 'avg(x)')").fetchall() == [(3,)]
    assert duckboot.ci(path, "avg(x)", connection=confined)[0].estimate == 3


def test_the_callers_permissions_cannot_be_left_out(confined):
    call = """{"verb": "ci", "source": "shut/ragged.csv", "metrics": "avg(x)", "caller": null}"""
    [(outcome,)] = confined.execute(f"SELECT duckboot_compile('{call}')").fetchall()
    assert outcome["value"] is None and "use the boot_ functions" in outcome["failure"]


def test_a_disabled_file_system_is_not_examined(confined):
    with duckboot.register(duckdb.connect()) as con, pytest.raises(duckdb.Error, match="settings forbid reading"):
        con.execute("SET disabled_filesystems = 'LocalFileSystem'; FROM boot_ci('shut/ragged.csv', 'avg(x)')")


def test_the_default_connection_keeps_its_functions(tmp_path):
    (path := tmp_path / "x.csv").write_text("x\n1\n3\n")
    duckboot.register(duckdb.default_connection())
    gc.collect()
    assert duckdb.sql(f"SELECT estimate FROM boot_ci('{path}', 'avg(x)')").fetchall() == [(2,)]


def test_a_macro_cannot_read_what_its_caller_may_not(tmp_path):
    (path := tmp_path / "secret.csv").write_text("v\n42\n")
    with duckdb.connect(config={"enable_external_access": False}) as con:
        con.execute("CREATE MACRO peek(x, path) AS avg(x) + (SELECT max(v) FROM read_csv(path))")
        with pytest.raises(duckboot.DuckbootError, match="cannot read files"):
            duckboot.ci({"x": [1, 2, 3]}, f"peek(x, '{path}')", connection=con, resamples=50)
