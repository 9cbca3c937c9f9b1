"""What a request may do to a warehouse's connection, and what it may say of it."""

import json
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

import duckboot
from duckboot.frontends.commands import cli
from duckboot.request.errors import DuckbootError, UsageError

pytest.importorskip("sqlglot")
psycopg = pytest.importorskip("psycopg")

TABLE = """
    CREATE SCHEMA "Warehouse";
    CREATE DOMAIN "Warehouse".money AS NUMERIC(10, 2);
    CREATE COLLATION "Warehouse".any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE TABLE "Warehouse"."Orders" AS SELECT
        CAST(md5((i % 100)::text) AS UUID) AS customer, (i % 2)::numeric AS arm, (i / 10.0)::"Warehouse".money AS paid,
        i * INTERVAL '1 second' AS wait, (ARRAY['a', 'A', 'b'])[i % 3 + 1] COLLATE "Warehouse".any_case AS "odd ""tag",
        TIMESTAMPTZ '2026-01-01 12:00+00' + i % 2 * INTERVAL '1 day' AS at
    FROM generate_series(1, 600) AS i;
    CREATE TABLE warehouse_log (n INT);
    CREATE FUNCTION warehouse_writes() RETURNS INT LANGUAGE SQL AS 'INSERT INTO warehouse_log VALUES (1) RETURNING n'"""
ORDERS = '"Warehouse"."Orders"'


@pytest.fixture(scope="module")
def url(postgres):
    with psycopg.connect(postgres) as connection:
        connection.execute(TABLE)
    return postgres


@pytest.fixture(params=["psycopg", "adbc_driver_postgresql.dbapi"])
def connect(request, url):
    return lambda **options: pytest.importorskip(request.param).connect(url, **options)


def value(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()[0][0]


def is_idle(connection):
    if isinstance(connection, psycopg.Connection):
        return connection.info.transaction_status.name == "IDLE"
    return connection.adbc_connection.get_option("adbc.postgresql.transaction_status") == "idle"


def succeed_and_fail(connection, source):
    with pytest.raises(DuckbootError, match="division by zero"):
        duckboot.ci(source, "avg(1 // (n - n))", warehouse=connection)
    return duckboot.ci(source, "sum(n)", warehouse=connection)[0].estimate


def test_an_open_transaction_is_seen_and_left_as_it_was(url):
    with psycopg.connect(url) as connection:
        value(connection, "INSERT INTO warehouse_log VALUES (2), (3) RETURNING n")
        assert succeed_and_fail(connection, "warehouse_log") == 5
        assert value(connection, "SELECT current_setting('jit')") == "on"
        assert value(connection, "SELECT warehouse_writes()") == 1
        connection.rollback()
        assert value(connection, "SELECT count(*) FROM warehouse_log") == 0


def test_adbc_puts_no_changes_at_risk(url):
    with pytest.importorskip("adbc_driver_postgresql.dbapi").connect(url) as connection:
        value(connection, "SELECT 1")
        assert succeed_and_fail(connection, "SELECT generate_series(1, 4) AS n") == 10
        value(connection, "INSERT INTO warehouse_log VALUES (2) RETURNING n")
        with pytest.raises(DuckbootError, match="Commit them first"):
            duckboot.ci("warehouse_log", "sum(n)", warehouse=connection)
        assert value(connection, "SELECT sum(n) FROM warehouse_log") == 2
        connection.rollback()


@pytest.mark.parametrize("autocommit", [False, True])
def test_no_transaction_is_left_open(connect, autocommit):
    with connect(autocommit=autocommit) as connection:
        assert succeed_and_fail(connection, "SELECT generate_series(1, 4) AS n;  -- four rows") == 10
        assert is_idle(connection)
        with pytest.raises(DuckbootError, match="read-only transaction"):
            duckboot.ci("SELECT warehouse_writes() AS n", "sum(n)", warehouse=connection)
        assert value(connection, "SELECT count(*) FROM warehouse_log") == 0


def test_the_types_of_postgres(connect):
    with connect() as connection:
        options = {"warehouse": connection, "unit": "customer"}
        rows = duckboot.ci(ORDERS, ["sum(paid)", "avg(wait)"], by='odd "tag', **options)
        [test] = duckboot.compare(ORDERS, "avg(paid)", variant="arm", control=0, **options)
        days = duckboot.ci(ORDERS, "count(*)", by="at", **options).to_arrow()["at"].cast("int64").to_pylist()
    assert [row['odd "tag'] for row in rows[::2]] == ["A", "a", "b"]
    assert [row.estimate for row in rows[:2]] == pytest.approx([5990, 299.5])
    assert (test.variant, test.difference, test.variant_units) == ("1", pytest.approx(-0.1), 50)
    assert days == [1_767_268_800_000_000, 1_767_355_200_000_000]


@pytest.mark.parametrize(
    "source",
    [
        "DROP TABLE warehouse_log",
        "SELECT 1 AS n; DELETE FROM warehouse_log",
        "SELECT 1 AS n) AS a; COMMIT; DELETE FROM warehouse_log; SELECT * FROM (SELECT 1",
        "WITH gone AS (DELETE FROM warehouse_log RETURNING n) SELECT n FROM gone",
        "SELECT n INTO other FROM warehouse_log",
        "SELECT n FROM warehouse_log FOR UPDATE",
        "warehouse_log, other",
        "data/orders.parquet",
        "",
        {"n": [1]},
    ],
)
def test_a_source_is_one_select(url, source):
    with pytest.raises(UsageError, match="a table's name or one SELECT"):
        duckboot.ci(source, "sum(n)", warehouse=url)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("avg(x)", {"time": "t"}, "time cannot be used in a warehouse"),
        ("avg(x)", {"exact": True}, "exact cannot be used in a warehouse"),
        ("avg(x)", {"delimiter": ";"}, "delimiter is for reading a file"),
        ("mad(x)", {}, "'mad.x.' cannot be worked out in a warehouse"),
        ("auc(y, x)", {}, "'auc.y, x.' cannot be worked out in a warehouse"),
        (len, {}, "'len' cannot be worked out in a warehouse"),
        ("avg(x)", {"dialect": "oracle"}, "dialect is not known"),
        ("avg(x)", {}, "takes a URL, a DB-API or ADBC connection"),
        ("avg(x)", {"warehouse": "oracle://me:secret@127.0.0.1"}, "takes a URL that starts with"),
        ("avg(x)", {"warehouse": None, "dialect": "spark"}, "dialect needs warehouse"),
    ],
)
def test_the_rest_is_refused_before_connecting(metric, options, message):
    with pytest.raises(UsageError, match=message):
        duckboot.ci("events", metric, **{"warehouse": object()} | options)


def test_an_unknown_driver_needs_its_dialect(url):
    class Wrapped:
        def __init__(self, connection):
            self.cursor = connection.cursor

    with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as connection:
        with pytest.raises(UsageError, match="does not tell its dialect"):
            duckboot.ci(ORDERS, "count(*)", warehouse=Wrapped(connection))
        with pytest.raises(UsageError, match="the connection is to postgres"):
            duckboot.ci(ORDERS, "count(*)", warehouse=connection, dialect="spark")
        assert duckboot.ci(ORDERS, "count(*)", warehouse=Wrapped(connection), dialect="postgres")[0].estimate == 600


def test_the_check_that_is_skipped_is_named(url):
    arguments = ["ci", ORDERS, "-mavg(paid)", "--warehouse", url, "--unit=customer"]
    assert "Not checked in a warehouse" in CliRunner().invoke(cli, arguments).output
    assert "Not checked" not in CliRunner().invoke(cli, [*arguments, "--by=at"]).output


def test_uuids_times_and_money_are_not_mere_text(url):
    source = (
        f"""SELECT *, paid::numeric::money AS cash, TIME '09:00' + arm * INTERVAL '1 hour' AS opens FROM {ORDERS}"""
    )
    conditions = ["customer = 'C4CA4238-A0B9-2382-0DCC-509A6F75849B'", "opens > '9:30'", "cash > 50"]
    rows = duckboot.ci(source, [f"count_if({each})" for each in conditions], warehouse=url, independent=True)
    assert [row.estimate for row in rows] == [6, 300, 100]
    assert duckboot.ci(source, "avg(max(opens) > '9:30')", unit="customer", warehouse=url)[0].estimate == 0.5
    listed = f"SELECT DISTINCT upper(customer::text) AS customer, arm FROM {ORDERS}"
    options = {"assignments": listed, "variant": "arm", "control": 0, "unit": "customer"}
    assert duckboot.compare(ORDERS, "avg(count(*))", warehouse=url, **options)[0].control_estimate == 6


def test_a_time_with_no_offset_is_in_the_zone_of_the_warehouse(url):
    """The orders are at noon in UTC, which is 2 in the next morning on Kiritimati."""
    conditions = ["\"at\" >= '2026-01-03'", "\"at\" >= DATE '2026-01-03'", "\"at\"::DATE >= '2026-01-03'"]
    metrics = [f"sum(count_if({each}))" for each in (*conditions, "\"at\" >= '2026-01-02 13:00:00Z'")]
    with psycopg.connect(url, options="-c timezone=Pacific/Kiritimati") as connection:
        rows = duckboot.ci(ORDERS, [*metrics, 'avg(max("at") - min("at"))'], unit="customer", warehouse=connection)
    assert [row.estimate for row in rows] == [300, 300, 300, 0, 0]


def test_workers_share_the_grouping_of_a_stored_table(url):
    with psycopg.connect(url) as connection:
        for setting in ("parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size"):
            connection.execute(f"SET {setting} = 0")
        result = duckboot.compare(ORDERS, "avg(paid)", variant="arm", control=0, warehouse=connection, independent=True)
        steps = [step for (step,) in connection.execute(f"EXPLAIN {result.sql}")]
    assert result[0].difference == pytest.approx(-0.1)
    assert sum("Parallel Seq Scan" in step for step in steps) == 2  # one counts the rows, and one makes the cells


def test_the_clock_is_read_for_each_request(url):
    first, second = (duckboot.ci(ORDERS, "avg(epoch(now()) + 0 * arm)", warehouse=url)[0].estimate for _ in range(2))
    assert second > first


def test_a_printed_query_cannot_read_the_clock():
    arguments = ["sketch", "events", "-mavg(x)", "--where=day = current_date - 1", "--dialect=postgres", "--show-sql"]
    assert "current_date would stay as it is today" in CliRunner().invoke(cli, arguments).output


def test_saved_analyses(url, tmp_path):
    plan, page = tmp_path / "plan.toml", tmp_path / "page.html"
    plan.write_text(f"""
        metrics.paid = {{ sql = "avg(paid)", source = '{ORDERS}' }}
        metrics.n = {{ sql = "avg(n)", source = "SELECT generate_series(1, 9) AS n" }}
        analyses.one = {{ metrics = ["paid"], unit = "customer" }}
        analyses.two = {{ metrics = ["paid", "n"] }}""")
    arguments = ["run", str(plan), "--warehouse", url, f"-o{page}", "--format=json"]
    [row] = json.loads(CliRunner().invoke(cli, [*arguments, "--only=one"]).stdout)
    assert row["estimate"] == pytest.approx(30.05) and urlsplit(url).password not in page.read_text()
    rows = json.loads(CliRunner().invoke(cli, [*arguments, "--only=two"]).stdout)
    assert [row["metric"] for row in rows] == ["paid", "n"] and rows[0]["estimate"] == pytest.approx(30.05)


def test_a_url_given_as_the_database_is_not_shown():
    done = CliRunner().invoke(cli, ["ci", "events", "-mavg(x)", "--db=postgresql://me:sesame@127.0.0.1/shop"])
    assert "--warehouse" in done.output and "sesame" not in done.output


@pytest.mark.parametrize("misplaced", ["postgresql://me:open/@sesame@127.0.0.1/shop", "chdb://memory?password=sesame"])
def test_a_url_in_the_wrong_place_shows_no_password(misplaced):
    request = ["ci", "SELECT 1 AS x", "-mavg(x)"]
    for before in ([], ["run"], ["query"], ["sql"], request, *([*request, each] for each in ("--by", "--level", "-m"))):
        done = CliRunner().invoke(cli, [*before, misplaced])
        assert "***" in done.output and "sesame" not in done.output, done.output
    with pytest.raises(UsageError, match="connection must come from") as caught:
        duckboot.ci("events", "avg(x)", connection=misplaced)
    assert "sesame" not in "".join(traceback.format_exception(caught.value))


def test_the_password_is_in_no_output(url, tmp_path, caplog):
    files = [tmp_path / f"result.{kind}" for kind in ("html", "md", "json", "csv")]
    arguments = ["compare", ORDERS, "-mavg(paid)", "--variant=arm", "--control=0", "--unit=customer", "--show-sql"]
    with caplog.at_level("DEBUG"):
        for given in (["--warehouse", url], [f"--warehouse={url}"]):
            done = CliRunner().invoke(cli, [*arguments, *given, *(f"-o{each}" for each in files)])
            assert done.exit_code == 0, done.output
            assert "--warehouse" in files[0].read_text()
            assert urlsplit(url).password not in done.output + "".join(each.read_text() for each in files)
        result = duckboot.ci(ORDERS, "avg(paid)", warehouse=url)
    assert urlsplit(url).password not in caplog.text + repr(result) + result._repr_html_() + repr(vars(result))


def test_the_password_is_in_no_error(url):
    pytest.importorskip("clickhouse_connect")
    port, word = urlsplit(url).port, "sesame"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = unheard.getsockname()[1]
        wrong = {
            f"postgresql://postgres:{word}@127.0.0.1:{port}/postgres": "did not accept the user and password",
            f"postgresql://postgres:{word}%zz@127.0.0.1:{port}/postgres": "did not accept the URL",
            f"postgresql://postgres@127.0.0.1:{closed}/postgres?password={word}": "Nothing answers",
            f"clickhouse://default:{word}@127.0.0.1:{closed}/default": "Nothing answers",
            f"{url}_{word}": "no such database",
        }
        for given, message in wrong.items():
            with pytest.raises(DuckbootError, match=message) as caught:
                duckboot.ci(ORDERS, "avg(paid)", warehouse=given)
            assert word not in "".join(traceback.format_exception(caught.value)) and not caught.value.__context__


def test_the_keys_of_a_table_function_are_not_shown(url, tmp_path):
    with psycopg.connect(url) as connection:
        connection.execute("CREATE FUNCTION s3(TEXT, TEXT) RETURNS TABLE (n INT) LANGUAGE SQL AS 'VALUES (1), (2)'")
    source, page = "SELECT n FROM s3('bucket (a)', 'open''sesame') WHERE 'kept' <> ''", tmp_path / "page.html"
    done = CliRunner().invoke(cli, ["ci", source, "-mavg(n)", "--warehouse", url, "--show-sql", f"-o{page}"])
    assert "'kept'" in done.output and "sesame" not in done.output + page.read_text()


def test_clickhouse_by_its_own_driver():
    """In a process of its own, since chDB takes one database in each."""
    pytest.importorskip("chdb"), pytest.importorskip("clickhouse_connect")
    source = "SELECT number % 50 AS id, toLowCardinality(toString(id % 2)) AS g, number AS n FROM numbers(1000)"
    arguments = [
        "ci",
        source,
        "-mavg(n % 7 - 3 < 0)",
        "--by=g",
        "--unit=id",
        "--warehouse=chdb://memory",
        "--format=json",
    ]
    program = Path(__file__).parents[1] / "cli.py"
    rows = json.loads(subprocess.run([sys.executable, program, *arguments], capture_output=True, check=True).stdout)
    assert [(row["g"], row["estimate"], row["units"]) for row in rows] == [("0", 0.43, 25), ("1", 0.428, 25)]


def test_a_clickhouse_client():
    pytest.importorskip("chdb"), pytest.importorskip("clickhouse_connect")
    program = """import clickhouse_connect, duckboot
client = clickhouse_connect.get_client(dsn='chdb://memory')
print(duckboot.ci('SELECT number AS n FROM numbers(10)', 'sum(n % 4)', warehouse=client)[0].estimate)"""
    assert float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout) == 13


def test_sqlalchemy_handles_are_left_as_they_were(url):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    assert duckboot.ci(ORDERS, "count(*)", warehouse=engine)[0].estimate == 600
    assert engine.pool.checkedout() == 0
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TEMP TABLE uncommitted AS SELECT generate_series(1, 4) AS n")
        assert succeed_and_fail(connection, "uncommitted") == 10
        assert connection.exec_driver_sql("DELETE FROM uncommitted").rowcount == 4
    engine.dispose()
    with pytest.raises(DuckbootError, match="Cannot connect"):
        duckboot.ci(ORDERS, "count(*)", warehouse=connection)


def test_a_sketch_that_psql_would_write_as_csv(url, tmp_path):
    arguments = ["sketch", ORDERS, "-mavg(paid)", "--unit=customer", "--dialect=postgres", "--show-sql"]
    query = CliRunner().invoke(cli, arguments).stdout
    with psycopg.connect(url) as connection, connection.cursor().copy(f"COPY ({query}) TO STDOUT CSV HEADER") as copy:
        (tmp_path / "sketch.csv").write_bytes(b"".join(copy))
    [row] = duckboot.ci(tmp_path / "sketch.csv", "avg(paid)", sketched=True)
    assert (row.estimate, row.n) == (pytest.approx(30.05), 600)


@pytest.mark.parametrize("missing", ["sqlglot", "psycopg"])
def test_without_the_extra_the_error_names_it(monkeypatch, missing):
    import duckboot.api.warehouse

    loaded = [name for name in sys.modules if name.startswith(("duckboot.warehouses", "duckboot.api.warehouse"))]
    for name in loaded if missing == "sqlglot" else ():
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(
        DuckbootError, match=rf"needs {missing}. In duckboot's clone, run: pip install '.\[warehouse\]'"
    ):
        duckboot.ci("events", "avg(x)", warehouse="postgresql://127.0.0.1/none")


def test_a_failure_in_java_shows_its_own_words():
    class Gateway:
        def cursor(self):
            raise RuntimeError(
                "An error occurred while calling o38.sql.\n: java.lang.OutOfMemoryError: Java heap space\n\tat Plan"
            )

    with pytest.raises(duckboot.DuckbootError, match=r"says: java.lang.OutOfMemoryError: Java heap space\.$"):
        duckboot.ci("orders", "avg(x)", warehouse=Gateway(), dialect="spark")
