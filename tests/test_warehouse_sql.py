"""An expression gives, in each warehouse, the value that DuckDB gives it. The rows are chosen to be awkward."""

import math

import duckdb
import pytest
from engines import engine  # noqa: F401  (a fixture)
from versions import only_duckdb_2

from duckboot.request.errors import DuckbootError

ROWS = r"""
    SELECT k, i::INTEGER AS i, j::BIGINT AS j, x::DOUBLE AS x, f::FLOAT AS f, m::DECIMAL(10, 2) AS m, b, s,
        d::DATE AS d, t::TIMESTAMP AS t, n
    FROM (VALUES
        (1, 7, 2, '2.5', 0.1, 0.29, true, 'Apple', '2024-02-29', '2024-03-03 23:59:59.5', '12'),
        (2, -7, 2, '-2.5', 1.5, -2.50, false, 'apple', '2023-12-31', '2024-01-01 00:00:00', ' 1e3 '),
        (3, 2000000000, -3, '0', 0.3, 10.10, NULL, 'Éa_%\b', '2024-01-01', '1999-12-31 12:30:00', 'none'),
        (4, NULL, 5, NULL, NULL, NULL, true, NULL, NULL, NULL, NULL),
        (5, 0, 9007199254740993, 'nan', 0, 0, false, 'it''s ${x} ', '1969-07-20', '2024-06-09 01:02:03', '-.5'),
        (6, 1, 1, 'inf', 2, 1.005, true, '', '2024-06-09', '2024-06-09 00:00:00', ''),
        (7, 100, 7, '1000', 7, 99.99, true, 'Zebra', '2024-06-10', '2024-06-12 00:00:00', '7')
    ) AS rows(k, i, j, x, f, m, b, s, d, t, n)"""

EXPRESSIONS = r"""
    i / j; i // j; i % j; j / i; x / i; i / 0; i / 2; x // 2; -i; - -i; i - -1; i::BIGINT * i
    j + 1; j = 9007199254740992; (d::VARCHAR)::DATE; (j::VARCHAR)::BIGINT; (x::FLOAT)::DOUBLE
    m * 100; floor(m * 100); m + 0.01 = 0.3; m / 3; m * i; round(m); round(m, 1); m::INTEGER; ceil(m); m > 0.29
    f = 0.1; f > 0.1; f > 0.1::DOUBLE; f * f; f / 3; f + x; f::INTEGER
    x > 1; x < 1; x >= 0; x <= 0; x = x; x <> 0; x BETWEEN 0 AND 3; isnan(x); isfinite(x); abs(x); sign(i)
    round(x); round(x / 7, 2); round(i, -1); floor(x); ceil(x); trunc(x); log2(abs(m) + 0.5); exp(f)
    f ** 2; CASE WHEN isfinite(x) THEN x END::INTEGER; CASE WHEN isfinite(x) THEN x END % 2; (f * 1.234)::DECIMAL(9, 1)
    greatest(i, j); least(i, f, 3); coalesce(i, m); coalesce(i, 0.5); nullif(i, 7); if(b, i, x); coalesce(b, false)
    CASE WHEN b THEN 1 WHEN i > 0 THEN 2.5 END; CASE i WHEN 7 THEN 'a' ELSE s END; CASE WHEN i THEN 1 ELSE 0 END
    b; NOT b; b::INTEGER; b::DOUBLE; b AND i > 0; b OR i > 0; b IS NOT TRUE; b = 1; b::VARCHAR; i::BOOLEAN
    i IN (7, 1); i NOT IN (7, NULL); i IS DISTINCT FROM 7; i IS NULL; i = '7'; i = NULL; s IN ('apple', '')
    s = 'apple'; s < 'a'; s > 'Zebra'; lower(s); upper(s); length(s); trim(s); s || i; concat(s, '-', i); s.lower()
    s LIKE 'a%'; s ILIKE 'A%'; s NOT LIKE '_pple'; s LIKE '%\b'; contains(s, '_%'); starts_with(s, 'É')
    s = 'it''s ${x} '; greatest(s, 'a'); d < current_date; ends_with(s, '\b')
    left(s, 2); substr(s, 2, 2); substring(s, 3); strpos(s, 'a'); TRY_CAST(n AS DOUBLE)
    d > '2024-01-01'; d = t; t >= d; t > DATE '2024-01-01' + INTERVAL 3 DAY; d - DATE '2024-01-01'; t::DATE; d::VARCHAR
    date_trunc('week', t); date_trunc('month', d); date_trunc('hour', t); year(d); extract(hour FROM t); dayofweek(d)
    isodow(t); quarter(t); epoch(t); epoch(d); epoch(t - d); t - d > INTERVAL 1 DAY; date_diff('day', d, t)
    d >= '2024-06-09T22:00:00-05:00'; d < now(); t < now() - INTERVAL 1 DAY
"""
OUT_OF_RANGE = pytest.param("ln(x); sqrt(x); log10(x); log2(abs(m))", marks=only_duckdb_2)


@pytest.fixture(scope="module")
def source(engine):  # noqa: F811
    from duckboot.warehouses.sessions import session
    from duckboot.warehouses.tables import describe_table

    engine.load("warehouse_awkward", duckdb.sql(ROWS))
    with session(engine.connection, None) as opened:
        yield opened, describe_table("warehouse_awkward", "source", opened.dialect, opened)


def translated(table, sql, operations):
    from duckboot.request.spec import Spec
    from duckboot.warehouses.tables import WarehousePopulation

    return WarehousePopulation(Spec("ci", ("count(*)",)), table, operations=operations).rows({sql: "_x"}).values["_x"]


@pytest.mark.parametrize("line", [*EXPRESSIONS.strip().splitlines(), OUT_OF_RANGE], ids=lambda line: line.strip()[:20])
def test_an_expression_means_what_it_does_in_duckdb(source, line):
    from duckboot.warehouses.server_check import check_operations
    from duckboot.warehouses.values import text_of

    opened, table = source
    texts = [each.strip() for each in line.split(";")]
    operations = []
    values = [translated(table, each, operations) for each in texts]
    check_operations(opened, operations)  # which must find no fault with a healthy server
    items = [f"{text_of(each, opened.dialect)} AS v{place}" for place, each in enumerate(values)]
    sent = opened.rows(f"SELECT {', '.join(items)} FROM {table.sql} AS duckboot_source ORDER BY k")[1]
    wrong = {}
    for text, value, column in zip(texts, values, zip(*sent, strict=True), strict=True):
        kind = "DOUBLE" if value.kind in ("DECIMAL", "FLOAT") else value.type
        truth = [each for (each,) in duckdb.sql(f"SELECT ({text})::{kind} FROM ({ROWS}) ORDER BY k").fetchall()]
        [(found,)] = duckdb.execute(f"SELECT ?::VARCHAR[]::{kind}[]", [list(column)]).fetchall()
        if not all(map(same, found, truth)):
            wrong[text] = found, truth
    assert not wrong


def same(found, truth):
    if isinstance(found, float) and isinstance(truth, float):
        return math.isclose(found, truth, rel_tol=1e-14) or (math.isnan(found) and math.isnan(truth))
    return found == truth


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("regexp_matches(s, 'a')", "regexp_matches cannot be used in a warehouse"),
        ("i > random()", "random.. cannot be used"),
        ("i IN (SELECT 1)", "cannot be used in a warehouse"),
        ("x::VARCHAR", "would not cast DOUBLE to VARCHAR"),
        ("right(s, 2)", "right cannot be used"),
        ("substr(s, -2)", "count from the end"),
        ("d + 1", "to move a date"),
        ("s + 1", "No function matches"),
        ("nothing", "There is no column 'nothing'"),
    ],
)
def test_what_might_mean_something_else_is_refused(source, sql, message):
    with pytest.raises(DuckbootError, match=message):
        translated(source[1], sql, [])
