"""Expressions in `by` give what the same column, worked out beforehand, gives."""

import duckdb
import pytest

import duckboot

WEEK = "date_trunc('week', day)::DATE AS week"
QUICK = {"resamples": 200}


@pytest.fixture(scope="module")
def con():
    with duckboot.register(duckdb.connect()) as connection:
        connection.sql("""CREATE TABLE sales AS
            SELECT range AS who, DATE '2026-01-05' + (range % 14)::INT AS day, range // 14 % 2 AS arm,
                range * 7 % 11 AS x
            FROM range(280)""")
        connection.sql(f"CREATE TABLE ready AS SELECT *, {WEEK} FROM sales")
        yield connection


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("ci", {"wide": True, **QUICK}),
        ("compare", {"variant": "arm", "control": 0, "heterogeneity": True, **QUICK}),
        ("power", {"lift": 0.1, "splits": 0, **QUICK}),
        ("check", QUICK),
    ],
)
def test_every_verb_takes_an_expression(con, verb, options):
    call = getattr(duckboot, verb)
    ours = call("sales", "avg(x)", by=WEEK, connection=con, **options)
    assert ours.to_arrow() == call("ready", "avg(x)", by="week", connection=con, **options).to_arrow()


def test_with_assignments_it_reads_their_columns(con):
    options = {"variant": "arm", "control": 0, "unit": "who", "connection": con, **QUICK}
    events, listed = "SELECT who, x FROM sales WHERE x > 3", "SELECT * EXCLUDE (x) FROM ready"
    ours, theirs = (duckboot.compare(events, "sum(x)", by=by, assignments=listed, **options) for by in (WEEK, "week"))
    assert ours.to_arrow() == theirs.to_arrow()
    with pytest.raises(duckboot.DuckbootError, match="by column 'x' must be in the assignments"):
        duckboot.compare(events, "sum(x)", by="x > 5 AS large", assignments=listed, **options)


def test_sketches_store_it_and_are_read_by_it(con):
    weekly, daily = (duckboot.sketch("sales", "avg(x)", by=by, unit="who", connection=con) for by in (WEEK, "day"))
    assert weekly == duckboot.sketch("ready", "avg(x)", by="week", unit="who", connection=con)
    rows = duckboot.ci(daily, "avg(x)", by=WEEK, sketched=True, **QUICK)
    assert [(row.week, row.estimate) for row in rows] == con.sql(
        "SELECT week, avg(x) FROM ready GROUP BY 1 ORDER BY 1"
    ).fetchall()


def test_an_id_that_it_reads_is_still_checked():
    source = "SELECT range % 60 AS user_id, user_id * 7 % 13 AS x FROM range(900)"
    assert all("repeated_id" in row.flags for row in duckboot.ci(source, "avg(x)", by="user_id % 2", resamples=999))


@pytest.mark.parametrize("name", ["a+b", "sum(a)", "Revenue (USD)", "a b", "a AS b", 'a"; --', "a.b"])
def test_a_column_wins_over_the_expression_that_its_name_spells(con, name):
    quoted = '"' + name.replace('"', '""') + '"'
    source = f"SELECT 1 AS a, 2 AS b, 'own' AS {quoted}, range AS x FROM range(9)"
    [row] = duckboot.ci(source, "avg(x)", by=name, independent=True, **QUICK)
    assert row.group == {name: "own"}


def test_sql_takes_them_and_needs_a_name_only_where_it_cannot_see(con):
    def first(source, by):
        own = 'WITH own AS (SELECT *, 0 AS "x>5" FROM sales)'
        call = f"{own} FROM boot_ci('{source}', 'avg(x)', by := ?, resamples := 99)"
        result = con.sql(call, params=[by])
        return result.columns[0], [row[0] for row in result.fetchall()]

    assert first("sales", "x>5") == ("x>5", [False, True])
    assert first("own", "x>5") == ("x>5", [0])
    assert first("own", '\'--\' AS "a""; b"') == ('a"; b', ["--"])


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("ntile(4) OVER (ORDER BY x) AS q", "could change with the sample"),
        ("x > (SELECT avg(x) FROM sales)", "could change with the sample"),
        ("random() < 0.5 AS half", "one fixed value"),
        ("x; DROP TABLE sales; SELECT 1 AS y", "not one SQL expression"),
        (["x % 2 AS day", "day"], "two columns named"),
        ("lower(nope) AS n", "no column 'nope'"),
        ("sales region", "by names a missing column"),
    ],
)
def test_refusals_name_the_cause(con, by, message):
    with pytest.raises(duckboot.DuckbootError, match=message):
        duckboot.ci("sales", "avg(x)", by=by, connection=con)


STRATIFIED = """
    SELECT i AS user_id, if(i % 5 < 1 + i // 200, 'new', 'control') AS arm, i // 20 AS age, i // 100 + i % 7 AS x,
        age // 10 AS decade
    FROM range(600) AS t(i)"""


@pytest.mark.parametrize("expression", ["age // 10", "age // 10 AS band"])
@pytest.mark.parametrize("options", [{}, {"where": "x > 2"}, {"variant": "arm", "split": "any"}])
def test_strata_by_an_expression_are_those_of_its_column(expression, options):
    verb = duckboot.compare if "variant" in options else duckboot.ci
    rows = [
        verb(STRATIFIED, "avg(x)", strata=each, resamples=200, **options)[0] for each in (expression, "decade", None)
    ]
    assert rows[0] == rows[1] != rows[2]


def test_strata_by_an_expression_in_sql(con):
    con.execute(f"CREATE TABLE people AS {STRATIFIED}")
    call = "FROM boot_ci('people', 'avg(x)', strata := '{}', resamples := 200)"
    assert con.sql(call.format("age // 10")).fetchall() == con.sql(call.format("decade")).fetchall()


def test_strata_must_not_change_with_the_sample():
    with pytest.raises(duckboot.UsageError, match=r"strata .* holds an aggregate, a window"):
        duckboot.ci(STRATIFIED, "avg(x)", strata="ntile(3) OVER (ORDER BY age)")


def test_strata_by_an_expression_read_the_assignments():
    units, events = f"SELECT * EXCLUDE (x) FROM ({STRATIFIED})", f"SELECT user_id, x FROM ({STRATIFIED}) WHERE x > 2"
    options = {"assignments": units, "unit": "user_id", "variant": "arm", "split": "any", "resamples": 200}
    rows = [
        duckboot.compare(events, "avg(sum(x))", strata=each, **options)[0] for each in ("age // 10", "decade", None)
    ]
    assert rows[0] == rows[1] != rows[2]
    with pytest.raises(duckboot.DuckbootError, match="'x' must be in the assignments"):
        duckboot.compare(events, "avg(sum(x))", strata="x // 10", **options)
