"""The aggregates that DuckDB lacks, in a query. The data are simulated, with ties and NULLs."""

import duckdb
import numpy as np
import pytest

import duckboot
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.plain_sql import FORMS

METRICS = [
    "precision_score(y, p > 0.5)",
    "recall_score(y, p > 0.5) FILTER (t > 2)",
    "f1_score(y, p > 0.5)",
    "log_loss(y, p)",
    "auc(score := p, label := y)",
    "average_precision(y, p)",
    "survival(t, y, 4)",
    "trimmed_mean(t, 0.1)",
    "winsorized_mean(t, 0.3, 0.9, nonzero := true)",
]


@pytest.fixture
def con():
    connection = duckdb.connect()
    connection.execute("""CREATE TABLE d AS SELECT i % 2 AS g, i // 6 AS id, nullif(hash(i, 1) % 12, 11)::INT AS t,
        nullif(hash(i, 2) % 12, 11) / 10 AS p, hash(i, 3) % 14 < hash(i, 2) % 12 + 1 AS y FROM range(300) AS r(i)""")
    return connection


def figures(rows):
    return [(row.estimate, row.low, row.high) for row in rows]


def test_each_gets_the_numbers_of_ci(con):
    assert set(FORMS) == {each.name for each in REGISTRY.values() if not (each.in_duckdb or each.outputs)}
    options = {"unit": "id", "connection": con, "resamples": 100}
    found = duckboot.query(f"SELECT g, {', '.join(METRICS)} FROM d GROUP BY ALL ORDER BY g", **options)
    np.testing.assert_allclose(figures(found), figures(duckboot.ci("d", METRICS, by="g", **options)), rtol=1e-9)
    assert found[5].metric == "average_precision(y, p)"


def test_a_macro_of_the_same_name_wins(con):
    con.execute("CREATE MACRO auc(a, b) AS avg(a + b)")
    [row] = duckboot.query("SELECT auc(t, 1) FROM d", connection=con, resamples=100)
    assert row.estimate == pytest.approx(con.sql("SELECT avg(t + 1) FROM d").fetchall()[0][0]) and row.low < row.high


def test_a_list_of_times_is_refused(con):
    with pytest.raises(duckboot.UsageError, match="no list"):
        duckboot.query("SELECT survival(t, y, [1, 2]) FROM d", connection=con)
