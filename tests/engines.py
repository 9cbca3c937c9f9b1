"""The engines that the tests of pushdown run on. Each is loaded from DuckDB's tables, which also give the truth."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

# Spark takes a minute, so its tests run only when asked for.
ENGINES = ["postgres", "clickhouse"] + ["spark"] * bool(os.environ.get("DUCKBOOT_TEST_SPARK"))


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


@pytest.fixture(scope="module", params=ENGINES)
def engine(request, tmp_path_factory):
    pytest.importorskip("sqlglot")
    if request.param == "postgres":
        yield from postgres_engine(request.getfixturevalue("postgres"))
    else:
        start = clickhouse_engine if request.param == "clickhouse" else spark_engine
        yield from start(tmp_path_factory.mktemp(request.param))
