"""The manual's Postgres and S3 examples, against servers on 127.0.0.1. All data is simulated."""

import http.client
import re
from pathlib import Path

import duckdb
import pytest
from version_calls import plain

import duckboot

ROOT = Path(__file__).parents[1]
EXPERIMENT = f"'{ROOT / 'examples' / 'experiment.csv'}'"


def example(word, **names):
    """Runs the block of docs/files.md that holds the word, and gives its variables."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "files.md").read_text(), re.S)
    [code] = [each for each in blocks if word in each]
    exec(code, names)
    return names


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Gives new connections an extension from its Python package. DuckDB checks its signature, and downloads none."""
    connect = duckdb.connect
    config = {"extension_directory": str(tmp_path), "autoinstall_known_extensions": False}

    def install(name):
        package = Path(pytest.importorskip(f"duckdb_extension_{name}").__file__).parent
        path = package / "extensions" / f"v{duckdb.__version__}" / f"{name}.duckdb_extension"
        if not path.exists():
            pytest.skip(f"{name} is for another version of DuckDB")
        connect(config=config).install_extension(str(path))
        monkeypatch.setattr(duckdb, "connect", lambda **given: connect(config=given.get("config", {}) | config))

    return install


@pytest.fixture
def s3(monkeypatch):
    """A server with the bucket my-bucket. The environment names it, with made-up keys."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    for name in ("HTTP_PROXY", "http_proxy", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    server.start()
    try:
        endpoint = f"127.0.0.1:{server.get_host_and_port()[1]}"
        for name, value in {"S3_ENDPOINT": endpoint, "S3_KEY_ID": "test", "S3_SECRET": "test", "S3_SSL": "0"}.items():
            monkeypatch.setenv(name, value)
        client = http.client.HTTPConnection(endpoint)
        client.request("PUT", "/my-bucket")
        assert client.getresponse().status == 200
        yield endpoint
    finally:
        server.stop()


def assert_as_from_the_file(result, metric="avg(revenue)", **options):
    expected = duckboot.ci(EXPERIMENT, metric, **options or {"unit": "user_id"})
    assert plain(result.to_arrow()) == [pytest.approx(row) for row in plain(expected.to_arrow())]


def test_an_attached_postgres(installed, request, monkeypatch):
    installed("postgres_scanner")
    monkeypatch.setenv("DATABASE_URL", url := request.getfixturevalue("postgres"))
    with duckdb.connect() as writer:
        writer.execute(f"ATTACH '{url}' AS shop (TYPE postgres); CREATE TABLE shop.public.events AS FROM {EXPERIMENT}")
    names = example("TYPE postgres")
    assert_as_from_the_file(names["result"])
    connection, table = duckboot.register(names["connection"]), "shop.public.events"
    found = duckboot.ci(table, "median(load_seconds)", by="country", connection=connection)
    assert_as_from_the_file(found, "median(load_seconds)", by="country")
    in_sql = connection.sql(f"SELECT low FROM boot_ci('{table}', 'avg(revenue)', unit := 'user_id')").fetchall()
    assert in_sql == [(pytest.approx(names["result"][0].low),)]
    sketch = duckboot.sketch(table, "avg(revenue)", where="day = DATE '2026-11-09'", connection=connection)
    assert sketch.equals(duckboot.sketch(EXPERIMENT, "avg(revenue)", where="day = DATE '2026-11-09'"))


def test_files_in_s3(installed, request):
    installed("httpfs")
    endpoint = request.getfixturevalue("s3")
    with duckdb.connect() as writer:
        secret = f"KEY_ID 'test', SECRET 'test', ENDPOINT '{endpoint}', URL_STYLE 'path', USE_SSL false"
        writer.execute(f"CREATE SECRET (TYPE s3, {secret})")
        writer.execute(f"COPY (FROM {EXPERIMENT}) TO 's3://my-bucket/events.csv'")
        for arm in (0, 1):
            part = f"FROM {EXPERIMENT} WHERE (arm = 'control')::INTEGER = {arm}"
            writer.execute(f"COPY ({part}) TO 's3://my-bucket/events/{arm}.parquet'")
    names = example("s3://")
    assert_as_from_the_file(names["result"])
    connection = duckboot.register(names["connection"])
    call = "boot_ci('s3://my-bucket/events.csv', 'avg(revenue)', unit := 'user_id')"
    assert connection.sql(f"SELECT low FROM {call}").fetchall() == [(pytest.approx(names["result"][0].low),)]
    with pytest.raises(duckboot.DuckbootError, match="my-bucket/none"):
        duckboot.ci("s3://my-bucket/none/*.parquet", "avg(revenue)", connection=connection)


def test_adbc_from_postgres(request):
    driver = pytest.importorskip("adbc_driver_postgresql.dbapi")
    with driver.connect(request.getfixturevalue("postgres")) as database, database.cursor() as cursor:
        cursor.adbc_ingest("adbc_events", duckdb.sql(f"FROM {EXPERIMENT}").to_arrow_table(), temporary=True)
        cursor.execute("SELECT user_id, revenue FROM adbc_events")
        assert_as_from_the_file(duckboot.ci(cursor.fetch_record_batch(), "avg(revenue)", unit="user_id"))
