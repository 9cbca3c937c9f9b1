"""Errors and notes speak of the user's own job, in the user's own interface. All data is simulated."""

import duckdb
import pytest

from duckboot.engine.failures import explained
from duckboot.request.errors import UsageError

ROWS = "CREATE TABLE t AS SELECT i AS id, i % 7 AS x, ['a', 'b'][i % 2 + 1] AS arm FROM range(200) AS rows(i)"


@pytest.mark.parametrize(
    ("sql", "start", "usage"),
    [
        ("SELECT low FROM boot_ci('t', 'avg(x)', level := 95)", "level must be", True),
        ("FROM boot_ci('none.csv', 'avg(x)')", "There is no file", False),
        ("SELECT count(*) FROM boot_compare('t', 'avg(x)', variant := 'arm')", "No arm reads", False),
        ("FROM boot_ci('t', 'avg(x)', by := 'arm', \"where\" := 'x < 0')", "No rows meet", False),
        ("FROM boot_forecast('t', 'avg(x)')", "forecast needs", True),
        ("FROM boot_query('SELECT avg(x) FROM t WHERE x < 0 GROUP BY arm')", "The query returns no rows", False),
        ("FROM boot_query('SELECT avg(x) FROM t', level := 95)", "level must be", True),
        ("FROM boot_sketch('t', 'median(x)')", "metric 'median(x)' cannot", True),
        ("FROM boot_resample('t', 0)", "resamples must be", True),
        ("SELECT boot_mean(x, level := 95) FROM t GROUP BY arm", "level must be", True),
        ("SELECT boot_interval(1, [1, 2])", "2 replicates are too few", True),
    ],
)
def test_our_sentence_opens_an_error_in_sql(con, sql, start, usage):
    con.execute(ROWS)
    with pytest.raises(duckdb.Error) as raised:
        con.execute(sql).fetchall()
    text = str(raised.value)
    assert text.startswith(f"Invalid Input Error: duckboot{' usage' * usage}: {start}")
    assert "Python" not in text and ".py" not in text
    assert isinstance(explained(raised.value), UsageError) == usage
