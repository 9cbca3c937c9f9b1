"""The engines that the tests of pushdown run on. Each is loaded from DuckDB's tables, which also give the truth."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

# Spark and Trino take a minute, so their tests run only when asked for.
ENGINES = ["postgres", "clickhouse"]
ENGINES += [name for name in ("spark", "trino") if os.environ.get(f"DUCKBOOT_TEST_{name.upper()}")]


@dataclass
class Engine:
    name: str
    connection: Any
    load: Callable[[str, duckdb.DuckDBPyRelation], None]
    fetch: Callable[[str], pa.Table]


def postgres_engine(url):
    psycopg, adbc = pytest.importorskip("psycopg"), pytest.importorskip("adbc_driver_postgresql.dbapi")
    with psycopg.connect(url, autocommit=True) as connection, adbc.connect(url, autocommit=True) as arrow:

        def load(name, relation):
            with arrow.cursor() as cursor:
                cursor.adbc_ingest(name, relation.to_arrow_table(), "replace")
            connection.execute(f'ANALYZE "{name}"')

        def fetch(sql):
            cursor = connection.execute(sql)
            return pa.table(list(map(list, zip(*cursor, strict=True))), [each.name for each in cursor.description])

        connection.execute("SET jit = off")  # compiling would take longer than these small queries do
        yield Engine("postgres", connection, load, fetch)


def clickhouse_engine(folder):
    connection = pytest.importorskip("chdb.dbapi").connect()

    def load(name, relation):
        path = folder / f"{name}.parquet"
        table = relation.to_arrow_table()
        # Its columns are not nullable unless they must be, which is where its joins and aggregates are unusual.
        schema = pa.schema(each.with_nullable(bool(table[each.name].null_count)) for each in table.schema)
        pq.write_table(table.cast(schema), path)
        rows = f"SELECT * FROM file('{path}') SETTINGS schema_inference_make_columns_nullable = 'auto'"
        connection.cursor().execute(f'DROP TABLE IF EXISTS "{name}"')
        connection.cursor().execute(f'CREATE TABLE "{name}" ENGINE = Memory AS {rows}')

    def fetch(sql):
        path = folder / "fetched.parquet"
        connection.cursor().execute(f"{sql} INTO OUTFILE '{path}' TRUNCATE FORMAT Parquet")
        return pq.read_table(path)

    yield Engine("clickhouse", connection, load, fetch)
    connection.close()


def spark_engine(folder):
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:

        def load(name, relation):
            path = str(folder / f"{name}.parquet")
            relation.write_parquet(path)
            spark.read.parquet(path).createOrReplaceTempView(name)

        yield Engine("spark", spark, load, lambda sql: spark.sql(sql).toArrow())


def trino_engine(url, folder):
    import trino

    connection = trino.dbapi.connect(url, user="test", catalog="memory", schema="default", timezone="UTC")

    def run(sql):
        cursor = connection.cursor().execute(sql)
        return cursor.fetchall(), cursor.description

    def load(name, relation):
        """The rows go through a Parquet file, which Trino can read only without time zones."""
        place = Path(tempfile.mkdtemp(dir=folder))
        stored, declared, read = [], [], []
        for column, kind in zip(relation.columns, map(str, relation.types), strict=True):
            quoted, is_zoned = f'"{column}"', kind == "TIMESTAMP WITH TIME ZONE"
            stored.append(f"timezone('UTC', {quoted}) AS {quoted}" if is_zoned else quoted)
            declared.append(f"{quoted} {'TIMESTAMP(6)' if 'TIMESTAMP' in kind else kind.replace('FLOAT', 'REAL')}")
            read.append(f"with_timezone({quoted}, 'UTC') AS {quoted}" if is_zoned else quoted)
        relation.project(", ".join(stored)).write_parquet(str(place / "rows.parquet"))
        staged, properties = f'hive.staged."{place.name}"', f"format = 'PARQUET', external_location = 'file://{place}'"
        run(f"CREATE TABLE {staged} ({', '.join(declared)}) WITH ({properties})")
        run(f'DROP TABLE IF EXISTS "{name}"')
        run(f'CREATE TABLE "{name}" AS SELECT {", ".join(read)} FROM {staged}')

    def fetch(sql):
        rows, description = run(sql)
        return pa.table(list(map(list, zip(*rows, strict=True))), [each.name for each in description])

    run("CREATE SCHEMA IF NOT EXISTS hive.staged")
    yield Engine("trino", connection, load, fetch)


@pytest.fixture(scope="module", params=ENGINES)
def engine(request, tmp_path_factory):
    pytest.importorskip("sqlglot")
    if request.param == "postgres":
        yield from postgres_engine(request.getfixturevalue("postgres"))
    elif request.param == "trino":
        yield from trino_engine(os.environ["DUCKBOOT_TEST_TRINO"], tmp_path_factory.mktemp("trino"))
    else:
        start = clickhouse_engine if request.param == "clickhouse" else spark_engine
        yield from start(tmp_path_factory.mktemp(request.param))
