"""Calls that are one step off the usual path give the right value, or an error that names the true cause."""

import duckdb
import pytest

import duckboot
from duckboot import DuckbootError
from duckboot.metrics.syntax import sql as parser


@pytest.mark.parametrize(
    ("field", "metric"), [("distinct", "count(DISTINCT x)"), ("filter", "avg(x) FILTER (x > 1)"), ("alias", "avg(x)")]
)
def test_a_duckdb_that_renames_a_field_of_its_trees_is_refused(monkeypatch, field, metric):
    convert = parser._converted

    def renaming(function, text):
        return convert(function, text.replace('"renamed":', f'"{field}":')).replace(f'"{field}":', '"renamed":')

    monkeypatch.setattr(parser, "_converted", renaming)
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
