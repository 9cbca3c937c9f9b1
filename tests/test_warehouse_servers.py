"""A server's settings, types and drivers give DuckDB's answer or a refusal, and never another number."""

import datetime
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from engines import engine  # noqa: F401  (a fixture)

import duckboot
from duckboot.request.errors import DuckbootError

# ruff: noqa: F811
pytest.importorskip("sqlglot")


def run(engine, sql):
    return engine.connection.sql(sql) if engine.name == "spark" else engine.connection.cursor().execute(sql)


def only(engine, name):
    if engine.name != name:
        pytest.skip(f"Only {name} has this.")


def twice(items):
    return f"SELECT {items} UNION ALL SELECT {items}"


def estimates(connection, source, *metrics, **options):
    return [row.estimate for row in duckboot.ci(source, list(metrics), warehouse=connection, **options)]


def altered(engine, right, wrong):
    """A connection that changes each statement on its way, as a faulty driver or another server might."""

    class Cursor:
        def execute(self, sql):
            sql = sql.replace(right, wrong)
            if engine.name == "spark":
                frame = engine.connection.sql(sql)
                self.description, self.fetchall = [(name,) for name in frame.columns], frame.collect
            else:
                cursor = engine.connection.cursor()
                cursor.execute(sql)
                self.description, self.fetchall = cursor.description, cursor.fetchall

        def close(self):
            pass

    return SimpleNamespace(cursor=Cursor)


@pytest.mark.parametrize(
    ("metric", "right", "wrong", "answer", "named"),
    [
        ("avg(abs(n))", "abs(", "-abs(", 7, r"abs\(7\) as DuckDB does: on test values it gave -7.0 for 7.0"),
        ("avg(contains(promo, '50%'))", "%%", "%", 1, r"contains\('50% off', '50%'\)"),
        ("avg(round(n / 2))", "0.5e0", "0.49e0", 4, r"round\(2.5\)"),
        ("avg(min(n))", "min(", "max(", 7, r"min\(NULL, 7, 2"),
    ],
    ids=["a function", "a percent sign", "a half", "an aggregate"],
)
def test_a_broken_spelling_is_refused_by_name(engine, metric, right, wrong, answer, named):
    source = "SELECT 1 AS id, 7 AS n, '50% off' AS promo UNION ALL SELECT 2 AS id, 7 AS n, '50% on' AS promo"
    options = {"unit": "id", "dialect": engine.name}
    assert estimates(altered(engine, right, right), source, metric, **options) == [answer]
    with pytest.raises(DuckbootError, match=f"does not work out {named}"):
        estimates(altered(engine, right, wrong), source, metric, **options)


@contextmanager
def in_los_angeles(engine):
    if engine.name == "trino":
        run(engine, "SET TIME ZONE 'America/Los_Angeles'").fetchall()
        yield
        run(engine, "SET TIME ZONE 'UTC'").fetchall()
        return
    setting = {"postgres": "timezone", "clickhouse": "session_timezone", "spark": "spark.sql.session.timeZone"}
    quote = "" if engine.name == "spark" else "'"
    run(engine, f"SET {setting[engine.name]} = {quote}America/Los_Angeles{quote}")
    try:
        yield
    finally:
        run(engine, "SET session_timezone = ''" if engine.name == "clickhouse" else f"RESET {setting[engine.name]}")


def test_a_date_taken_from_an_instant_is_in_the_same_zone(engine):
    instant = {"postgres": "to_timestamp", "clickhouse": "toDateTime", "spark": "timestamp_seconds"}
    instant = instant.get(engine.name, "from_unixtime")
    ten = int(datetime.datetime.fromisoformat("2024-06-01 10:00-07:00").timestamp())
    columns = f"{instant}({ten}) AS seen, CAST('2024-06-01' AS DATE) AS day"
    source = f"SELECT 1 AS id, {columns} UNION ALL SELECT 2 AS id, {columns}"
    differences = ["seen - day", "seen - DATE '2024-06-01'", "seen - seen::DATE", "seen - TIMESTAMP '2024-06-01'"]
    differences += ["max(seen) - min(day)", "date_trunc('hour', seen) - day", "seen::TIMESTAMP - day"]
    with in_los_angeles(engine):
        found = estimates(engine.connection, source, *(f"avg(epoch({each}))" for each in differences), unit="id")
        assert found == [10 * 3600] * len(differences)
        assert estimates(engine.connection, source, "avg(epoch(seen))", unit="id") == [ten]


def test_a_trino_url_names_the_schema_and_passes_its_parameters_on(engine):
    only(engine, "trino")
    run(
        engine, "CREATE TABLE IF NOT EXISTS server_noon AS SELECT TIMESTAMP '2024-06-01 12:00 Asia/Tokyo' AS seen"
    ).fetchall()
    url = f"trino://me@{urlsplit(os.environ['DUCKBOOT_TEST_TRINO']).netloc}/memory/default"
    assert estimates(f"{url}?timezone=Europe/Berlin", "server_noon", "avg(hour(seen))") == [5]
    with pytest.raises(DuckbootError, match="Cannot connect") as refusal:  # a password is sent only over TLS
        estimates(url.replace("me@", "me:swordfish@"), "server_noon", "count(*)")
    assert "swordfish" not in str(refusal.value)


def test_a_time_with_no_zone_knows_no_change_of_the_clock(engine):
    if engine.name == "clickhouse":
        pytest.skip("All its timestamps have a zone.")
    plain = "TIMESTAMP_NTZ" if engine.name == "spark" else "TIMESTAMP"
    source = twice(f"{plain} '2024-03-10 00:00:00' AS opened, {plain} '2024-03-10 10:00:00' AS closed")
    metrics = ["avg(closed - opened)", "avg(closed - closed::DATE)", "avg(epoch(closed) % 86400)"]
    with in_los_angeles(engine):
        assert estimates(engine.connection, source, *metrics) == [10 * 3600] * 3
        assert estimates(engine.connection, source, "avg(closed < '2024-03-10 11:00:00+00')") == [1]


def test_exact_numbers_keep_their_digits(engine):
    wide = "DECIMAL(38, 18)"
    columns = f"CAST('15.4' AS {wide}) AS a, CAST('0.00000015' AS {wide}) AS tiny, CAST(3 AS BIGINT) AS n"
    source = twice(f"{columns}, nullif(CAST(1 AS DECIMAL(10, 2)), 1) AS price")
    assert estimates(engine.connection, source, "avg(coalesce(price, 0))", "avg(coalesce(price, 0.125))") == [0, 0.125]
    if engine.name == "spark":  # which keeps 6 places of a product that could pass 38 digits
        with pytest.raises(DuckbootError, match=r"does not work out .*0.00000015.* \* "):
            estimates(engine.connection, source, "avg(tiny * n)")
    elif engine.name == "trino":  # whose product of 36 places leaves room for two digits before the point
        with pytest.raises(DuckbootError, match="overflow"):
            estimates(engine.connection, source, "avg(a * a)")
        assert estimates(engine.connection, source, "avg(tiny * n)") == pytest.approx([4.5e-7], rel=1e-12, abs=0)
    else:
        found = estimates(engine.connection, source, "avg(a * a)", "avg(tiny * n)")
        assert found == pytest.approx([237.16, 4.5e-7], rel=1e-12, abs=0)


def test_whole_numbers_never_wrap_round(engine):
    source = " UNION ALL ".join(f"SELECT {n} AS id, CAST(4000000000 AS BIGINT) AS j" for n in (1, 2))
    if engine.name in ("postgres", "trino"):
        with pytest.raises(DuckbootError, match="out of range|overflow"):
            estimates(engine.connection, source, "avg(j * j)")
    else:
        assert estimates(engine.connection, source, "avg(j * j)", "avg(sum(j * j))", unit="id") == [1.6e19, 1.6e19]


def test_an_enum_is_not_put_in_the_order_of_its_labels(engine):
    if engine.name in ("spark", "trino"):
        pytest.skip("It has no enums.")
    tier = "Enum8('free' = 1, 'basic' = 2)"
    if engine.name == "postgres":
        run(engine, f"CREATE TYPE {(tier := 'server_tier')} AS ENUM ('free', 'basic')")
    source = f"SELECT 1 AS id, CAST('free' AS {tier}) AS tier UNION ALL SELECT 2 AS id, CAST('basic' AS {tier}) AS tier"
    for metric in ("avg(tier > 'free')", "avg(coalesce(tier, 'free') <= 'free')", "avg(max(tier) = 'free')"):
        with pytest.raises(DuckbootError, match="An enum cannot be put in order"):
            estimates(engine.connection, source, metric, unit="id")
    assert estimates(engine.connection, source, "avg(tier IN ('basic'))", "avg(tier::VARCHAR > 'c')") == [0.5, 0.5]


@pytest.mark.parametrize(
    ("name", "value", "default"),
    [
        ("limit", 5, 0),
        ("offset", 5, 0),
        ("additional_result_filter", "'rand() % 2 = 0'", "''"),
        ("read_overflow_mode", "'break'", "'throw'"),
        ("group_by_overflow_mode", "'any'", "'throw'"),
    ],
)
def test_a_setting_that_cuts_results_short_is_refused(engine, name, value, default):
    only(engine, "clickhouse")
    run(engine, f"SET {name} = {value}")
    try:
        with pytest.raises(
            DuckbootError, match=f"partial result, because of its settings: {name.split('_result_')[-1]}"
        ):
            estimates(engine.connection, "SELECT number AS n FROM numbers(10)", "sum(n)")
    finally:
        run(engine, f"SET {name} = {default}")


def test_a_table_that_keeps_old_versions_is_refused_by_name(engine):
    only(engine, "clickhouse")
    run(engine, "CREATE DATABASE server_shop")
    run(engine, "CREATE TABLE server_shop.orders (k Int32, paid Int32) ENGINE = ReplacingMergeTree ORDER BY k")
    run(engine, "INSERT INTO server_shop.orders VALUES (1, 10), (2, 20)")
    run(engine, "INSERT INTO server_shop.orders VALUES (1, 15)")
    with pytest.raises(DuckbootError, match=r"is a ReplacingMergeTree.* SELECT \* FROM server_shop.orders FINAL"):
        estimates(engine.connection, "server_shop.orders", "sum(paid)")
    assert estimates(engine.connection, "SELECT * FROM server_shop.orders FINAL", "sum(paid)") == [35]


def test_clickhouse_connect_keeps_percent_signs():
    """In a process of its own, since chDB takes one database in each."""
    pytest.importorskip("chdb"), pytest.importorskip("clickhouse_connect")
    source = "SELECT arrayJoin(['50% off', 'now 50%', '500%%']) AS promo"
    metrics = ["count_if(contains(promo, '50%'))", "sum(length(promo))"]
    program = (
        f"import duckboot; print([r.estimate for r in duckboot.ci({source!r}, {metrics}, warehouse='chdb://memory')])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[2.0, 19.0]"


def test_secure_asks_for_tls_on_any_port():
    pytest.importorskip("clickhouse_connect")
    heard = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def listen():
            with server.accept()[0] as client:
                heard.append(client.recv(4096))
                server.close()

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        url = f"clickhouse://me:sesame@127.0.0.1:{server.getsockname()[1]}/shop?connect_timeout=2&secure="
        with pytest.raises(DuckbootError, match="secure must be true or false"):
            estimates(f"{url}ture", "events", "avg(x)")
        with pytest.raises(DuckbootError, match="Cannot connect"):
            estimates(f"{url}true", "events", "avg(x)")
    assert heard[0].startswith(b"\x16\x03")  # the start of a TLS handshake


def test_a_grant_of_some_columns_is_enough(engine):
    only(engine, "postgres")
    run(engine, "CREATE TABLE server_staff AS SELECT n, n AS salary, n AS person_id FROM generate_series(1, 4) AS n")
    run(engine, "CREATE ROLE server_reader; GRANT SELECT (n) ON server_staff TO server_reader; SET ROLE server_reader")
    try:
        assert estimates(engine.connection, "server_staff", "sum(n)") == [10]
        with pytest.raises(DuckbootError, match="no column 'salary'.* that you may read it"):
            estimates(engine.connection, "server_staff", "sum(salary)")
    finally:
        run(engine, "RESET ROLE")


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_an_infinite_date(engine, kind):
    only(engine, "postgres")
    days = "unnest(ARRAY['2024-01-01', '2024-01-02', 'infinity', '-infinity'])"
    source = f"SELECT CAST(day AS {kind}) AS day, n FROM {days} AS day, generate_series(1, 3) AS n"
    assert estimates(engine.connection, source, "avg(day > '2024-06-01')", "sum(n)", unit="day") == [0.25, 24]
    result = duckboot.ci(source, "sum(n)", by="day", warehouse=engine.connection)
    assert [row.estimate for row in result] == [6] * 4 and "sum(n)" in str(result)
    if kind == "DATE":
        with pytest.raises(DuckbootError, match="pandas cannot hold this result"):
            result.to_pandas()
    with pytest.raises(DuckbootError, match="cannot convert infinity"):
        estimates(engine.connection, source, "avg(year(day))")


def test_a_database_with_no_encoding(engine, postgres):
    only(engine, "postgres")
    run(engine, "CREATE DATABASE server_ascii ENCODING 'SQL_ASCII' TEMPLATE template0")
    url = urlsplit(postgres)._replace(path="/server_ascii").geturl()
    source = "SELECT unnest(ARRAY['Genève', 'Bern']) AS city, n FROM generate_series(1, 3) AS n"
    with pytest.importorskip("psycopg").connect(url) as connection:
        rows = duckboot.ci(source, "sum(n)", by="city", where="city <> 'Bern'", warehouse=connection)
        assert [(row.city, row.estimate) for row in rows] == [("Genève", 6)]
        with pytest.raises(DuckbootError, match="does not work out length"):  # it counts bytes
            estimates(connection, source, "avg(length(city))")
        assert connection.info.parameter_status("client_encoding") == "SQL_ASCII"


def test_pg8000_is_left_in_no_transaction(engine, postgres):
    only(engine, "postgres")
    url, source = urlsplit(postgres), "SELECT generate_series(1, 4) AS n"
    options = {"host": url.hostname, "port": url.port, "password": url.password, "application_name": "server_pg8000"}
    with pytest.importorskip("pg8000.dbapi").connect(url.username, **options) as connection:
        assert estimates(connection, source, "sum(n)") == [10]
        with pytest.raises(DuckbootError, match="The warehouse says: division by zero"):
            estimates(connection, source, "sum(1 // (n - n))")
        state = run(engine, "SELECT state FROM pg_stat_activity WHERE application_name = 'server_pg8000'")
        assert state.fetchall() == [("idle",)]
