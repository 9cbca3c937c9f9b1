"""The syntax adapter gives the same answers on every DuckDB."""

import duckdb
import pytest

from duckboot import UsageError
from duckboot.metrics import syntax


def parse(text):
    return syntax.parse(text, "metric")


def rendered(nodes):
    return [syntax.render(each) for each in nodes]


@pytest.fixture(scope="module")
def shop():
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE orders AS SELECT i AS id, i % 4 AS buyer, i * 1.5 AS x FROM range(20) t(i)")
        connection.execute("CREATE TABLE buyers AS SELECT i AS buyer, 'c' || i % 2 AS country FROM range(5) t(i)")
        yield connection


@pytest.mark.parametrize(
    "text", ["7", "-3", "0.1", "-2.50", "1e-3", "1_000", "5000000000", "9" * 25, "-1234567890123456789012.345"]
)
def test_numbers(text):
    assert syntax.number(parse(text)) == float(text)


def test_other_literals():
    nodes = [parse(each) for each in ("'1'", "NULL", "true", "x", "1 / 4")]
    assert [syntax.number(each) for each in nodes] == [None] * 5
    assert [syntax.text(each) for each in nodes] == ["1", "", "", "", ""]
    assert [syntax.is_null(each) for each in nodes] == [False, True, False, False, False]
    assert [syntax.constant(each) for each in nodes] == [1, None, 1, None, 0.25]


@pytest.mark.parametrize(
    ("written", "name", "places"),
    [
        ("DOUBLE PRECISION", "DOUBLE", None),
        ("float8", "DOUBLE", None),
        ("REAL", "FLOAT", None),
        ("boolean", "BOOLEAN", None),
        ("mood", "MOOD", None),
        ("NUMERIC", "DECIMAL", 3),
        ("DECIMAL(10)", "DECIMAL", 0),
        ("DECIMAL(10, 2)", "DECIMAL", 2),
    ],
)
def test_casts(written, name, places):
    node = parse(f"x::{written}")
    assert (syntax.cast_type(node), syntax.decimal_places(node)) == (name, places)
    assert rendered(syntax.children(node)) == ["x"]


def test_calls():
    call = parse("Fn(DISTINCT a, Size := b ORDER BY c DESC) FILTER (d) AS total")
    assert (syntax.function(call), syntax.alias(call), syntax.is_distinct(call)) == ("fn", "total", True)
    assert (rendered(syntax.arguments(call)), syntax.argument_names(call)) == (["a", "b"], ["", "size"])
    assert [(syntax.render(each.expression), each.descending) for each in syntax.orders(call)] == [("c", True)]
    assert syntax.render(syntax.filter_of(call)) == "d"
    changed = syntax.with_filter(syntax.with_arguments(call, syntax.arguments(call)[::-1]), None)
    assert syntax.same_sql([changed], [parse("fn(DISTINCT b, a ORDER BY c DESC)")])


def test_a_changed_argument_keeps_its_name():
    changed = syntax.substitute_columns(parse("struct_pack(size := x)"), {"x": parse("2 AS other")})
    assert duckdb.sql(f"SELECT {syntax.render(changed)}").fetchall() == [({"size": 2},)]


def test_a_call_after_a_dot():
    assert syntax.same_sql([syntax.without_receiver(parse("t.x.fn(size := 1)"))], [parse("fn(t.x, size := 1)")])
    assert syntax.receiver(parse("main.sum(x)")) == syntax.receiver(parse("[x]")) == []


def test_conditions_and_outcomes():
    assert all(syntax.is_condition(parse(each)) for each in ("x NOT IN (1)", "x LIKE 'a'", "x IS TRUE", "x::BOOLEAN"))
    assert not syntax.is_condition(parse("x + 1"))
    assert rendered(syntax.outcomes(parse("if(a, b, c)"))) == ["b", "c"]
    assert rendered(syntax.conjuncts(parse("a AND b AND c"))) == ["a", "b", "c"]


def test_windows():
    window = syntax.window(parse("lag(x, 2, y) OVER (PARTITION BY g ORDER BY day)"))
    assert (window.function, rendered(window.arguments)) == ("lag", ["x", "2", "y"])
    assert rendered([*window.partitions, window.orders[0].expression]) == ["g", '"day"']


def test_the_clauses_of_a_query():
    query = syntax.parse_query(
        """WITH big(n) AS (SELECT id FROM main.orders)
        SELECT DISTINCT ON (a) a, b FROM big LEFT JOIN (FROM 'x.csv') AS f USING (n) WHERE c
        GROUP BY ROLLUP (a, b) HAVING d QUALIFY e ORDER BY b DESC LIMIT 10%;""",
        "query",
    )
    [cte], select, last = syntax.ctes(query), syntax.select(query), syntax.modifiers(query)
    assert (cte.name, cte.columns) == ("big", ["n"])
    assert syntax.table_path(syntax.select(cte.query).source) == ["main", "orders"]
    assert rendered([*select.items, select.where, *select.keys, select.having, select.qualify]) == list("abcabde")
    assert (select.grouping_sets, select.groups_by_all, select.sampled) == ([[], [0], [0, 1]], False, False)
    assert (rendered(last.distinct_on), last.orders[0].descending, last.limited) == (["a"], True, True)
    join = syntax.join(select.source)
    assert (join.side, join.form, join.using, syntax.alias(join.right)) == ("LEFT", "REGULAR", ["n"], "f")
    assert syntax.table_path(syntax.select(syntax.inner_query(join.right)).source) == ["x.csv"]


def test_set_operations():
    union = syntax.set_operation(syntax.parse_query("SELECT a UNION ALL SELECT b GROUP BY ALL", "query"))
    assert (union.operator, union.keeps_duplicates) == ("UNION", True)
    assert [syntax.select(each).groups_by_all for each in union.branches] == [False, True]


QUERIES = [
    "SELECT country, sum(x) / sum(sum(x)) OVER () FROM orders JOIN buyers USING (buyer) GROUP BY ALL ORDER BY 1",
    "WITH b AS (SELECT buyer, sum(x) AS s FROM orders GROUP BY 1) SELECT s - lag(s, 1, 0) OVER (ORDER BY s) FROM b",
    "SELECT buyer, count(*) FROM orders WHERE x > (SELECT avg(x) FROM orders) GROUP BY ROLLUP (buyer) ORDER BY ALL",
    "SELECT max(x) FROM orders UNION ALL SELECT min(x) FROM orders UNION ALL SELECT 1 ORDER BY 1",
    "PIVOT (SELECT buyer, x FROM orders) ON buyer IN (1, 2) USING sum(x)",
    "SELECT * REPLACE (x + 1 AS x) FROM orders, range(1 + 1) r(b) ORDER BY id, b LIMIT 3",
    f"SELECT * REPLACE (-x AS x), {'abs(' * 90}x{')' * 90} AS deep FROM orders, range(1 + 1) ORDER BY ALL",
]


@pytest.mark.parametrize("sql", QUERIES, ids=range(len(QUERIES)))
def test_a_query_is_printed_with_a_table_replaced(shop, sql):
    recent = "(FROM main.orders WHERE id > 6)"
    table = syntax.select(syntax.parse_query(f"FROM {recent} AS orders", "query")).source
    assert shop.sql(f"SELECT count(orders.id) FROM {syntax.render(table)}").fetchall() == [(13,)]

    def replaced(node):
        return table if syntax.table_path(node) == ["orders"] else syntax.map_parts(node, replaced)

    query = syntax.parse_query(sql, "query")
    assert shop.sql(syntax.render(query)).fetchall() == shop.sql(sql).fetchall()
    expected = shop.sql(sql.replace("FROM orders", f"FROM {recent} AS orders")).fetchall()
    assert shop.sql(syntax.render(replaced(query))).fetchall() == expected != shop.sql(sql).fetchall()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 1 +", "cannot be parsed"),
        ("", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("DELETE FROM orders", "one SELECT"),
        ("WITH gone AS (DELETE FROM orders RETURNING *) FROM gone", "one SELECT|cannot be parsed"),
        ("PIVOT orders ON buyer", "PIVOT"),
        ("FROM (SELECT $1)", "parameter"),
        ("SELECT " + "1 + " * 400 + "1", "nests deeper"),
    ],
    ids=range(8),
)
def test_what_is_not_one_query_is_refused(sql, message):
    with pytest.raises(UsageError, match=message):
        syntax.parse_query(sql, "query")
