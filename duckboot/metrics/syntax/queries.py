"""Reads the clauses and the tables of a query, and makes copies of a query with some of them changed."""

from collections.abc import Callable, Sequence
from typing import Any

from duckboot.metrics.syntax.expressions import SortKey, column_path, orders_in, substitute_columns
from duckboot.metrics.syntax.sql import parse, parse_query
from duckboot.metrics.syntax.trees import Node, alias, is_query, kind, map_parts, parts, walk, with_alias
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal
from duckboot.support.versions import DUCKDB_1

# These are DuckDB's names for the fields of `Select`.
_CLAUSES = {
    "items": "select_list",
    "source": "from_table",
    "where": "where_clause",
    "keys": "group_expressions",
    "grouping_sets": "group_sets",
    "having": "having",
    "qualify": "qualify",
}


@record
class Cte:
    """One named query of a WITH clause."""

    name: str
    columns: list[str]  # the names in brackets after its own
    query: Node
    is_keyed: bool  # by USING KEY, with which a recursive CTE replaces its earlier rows


@record
class Select:
    """The clauses of a SELECT, other than its WITH and its modifiers."""

    items: list[Node]
    source: Node  # an EMPTY table if there is no FROM
    where: Node | None
    keys: list[Node]  # the expressions of GROUP BY
    grouping_sets: list[list[int]]  # positions in `keys`; ROLLUP and CUBE are written out
    groups_by_all: bool
    having: Node | None
    qualify: Node | None
    sampled: bool  # by USING SAMPLE


@record
class Modifiers:
    """The DISTINCT, ORDER BY and LIMIT of any query, which apply last to its rows."""

    distinct: bool
    distinct_on: list[Node]
    orders: list[SortKey]
    limited: bool  # by LIMIT or OFFSET
    limits: list[Node]  # the expressions after those
    is_percentage: bool  # whether the LIMIT is a share of the rows


@record
class SetOperation:
    """The parts of a UNION, an INTERSECT or an EXCEPT."""

    operator: str  # UNION, UNION_BY_NAME, EXCEPT or INTERSECT
    keeps_duplicates: bool
    branches: list[Node]  # two or more; a longer chain may nest


@record
class Join:
    """The parts of a join of two tables."""

    left: Node
    right: Node
    side: str  # INNER, LEFT, RIGHT, FULL, SEMI or ANTI
    form: str  # REGULAR, NATURAL, CROSS, POSITIONAL or ASOF
    condition: Node | None
    using: list[str]


@record
class Star:
    """The parts of a * or a COLUMNS. The names that it looks up are in lower case."""

    table: str  # empty if it is not qualified
    excluded: list[tuple[str, str]]  # each column's table, which may be empty, and its name
    replaced: dict[str, Node]
    renamed: dict[str, str]
    pattern: Node | None  # what COLUMNS picks by


@record
class PivotValue:
    """One entry in the IN list of a PIVOT or an UNPIVOT."""

    values: list[Node]  # one for each expression that is pivoted on; in UNPIVOT, the columns
    name: str  # empty if there is no AS


@record
class PivotAxis:
    """One expression after the ON of a PIVOT or an UNPIVOT, with its IN list."""

    expressions: list[Node]
    values: list[PivotValue]
    names: list[str]  # in UNPIVOT, the column that holds the old columns' names


@record
class Pivot:
    """The parts of a PIVOT or an UNPIVOT."""

    source: Node
    aggregates: list[Node]
    axes: list[PivotAxis]
    groups: list[str]
    value_names: list[str]  # only an UNPIVOT has any
    keeps_nulls: bool


def ctes(query: Node) -> list[Cte]:
    """Return the CTEs of a query's own WITH, in order."""
    entries = [(each["key"], each["value"]) for each in query["cte_map"]["map"]]
    return [Cte(name, body["aliases"], inner_query(body), bool(body["key_targets"])) for name, body in entries]


def select(query: Node) -> Select:
    """Return the clauses of a SELECT_NODE, under names that are the same in every version of DuckDB."""
    return Select(
        items=query["select_list"],
        source=query["from_table"],
        where=query["where_clause"],
        keys=query["group_expressions"],
        grouping_sets=query["group_sets"],
        groups_by_all=query["aggregate_handling"] == "FORCE_AGGREGATES",
        having=query["having"],
        qualify=query["qualify"],
        sampled=query["sample"] is not None,
    )


def modifiers(query: Node) -> Modifiers:
    """Return what a query's DISTINCT, ORDER BY and LIMIT say."""
    by_type = {each["type"]: each for each in query["modifiers"]}
    distinct, order = by_type.get("DISTINCT_MODIFIER"), by_type.get("ORDER_MODIFIER")
    return Modifiers(
        distinct=distinct is not None,
        distinct_on=distinct["distinct_on_targets"] if distinct else [],
        orders=orders_in(order) if order else [],
        limited=any(name.startswith("LIMIT") for name in by_type),
        limits=[part for name, each in by_type.items() if name.startswith("LIMIT") for part in parts(each)],
        is_percentage="LIMIT_PERCENT_MODIFIER" in by_type
        or (not DUCKDB_1 and "LIMIT_MODIFIER" in by_type and by_type["LIMIT_MODIFIER"]["limit_type"] == "PERCENTAGE"),
    )


def set_operation(query: Node) -> SetOperation:
    """Return the parts of a SET_OPERATION_NODE, or of a RECURSIVE_CTE_NODE, whose second branch is repeated."""
    if kind(query) == "RECURSIVE_CTE_NODE":
        return SetOperation("UNION", query["union_all"], [query["left"], query["right"]])
    branches = query.get("children") or [query["left"], query["right"]]
    return SetOperation(query["setop_type"], query["setop_all"], branches)


def join(table: Node) -> Join:
    """Return the parts of a JOIN node. A comma in FROM is a join too."""
    return Join(
        left=table["left"],
        right=table["right"],
        side=table["join_type"],
        form=table["ref_type"],
        condition=table["condition"],
        using=table["using_columns"],
    )


def table_path(table: Node) -> list[str]:
    """Return the qualifiers and the name of a table, view, CTE or file, or an empty list for any other node."""
    if kind(table) != "BASE_TABLE":
        return []
    if "qualified_name" in table:
        return table["qualified_name"]["path"]
    return [name for name in (table["catalog_name"], table["schema_name"], table["table_name"]) if name]


def inner_query(subquery: Node) -> Node:
    """Return the query in the brackets of a SUBQUERY, be that an expression or a table."""
    return next(filter(is_query, parts(subquery)))


def from_template(template: str, **given: Node) -> Node:
    """Return our own SQL expression `template` as a tree, with the `given` nodes in place of the columns so named."""
    return substitute_columns(parse(template, "An expression"), given)


def new_select(items: Sequence[Node], source: Node, **clauses: Any) -> Node:
    """Return a SELECT of the items from a table. Its other `clauses` are named as the fields of `Select` are."""
    return with_clauses(parse_query("SELECT 1", "A query"), items=list(items), source=source, **clauses)


def with_clauses(query: Node, **clauses: Any) -> Node:
    """Return a copy of a SELECT with other clauses, named as in `Select`. New `keys` replace a GROUP BY ALL."""
    changed = {**query, **{_CLAUSES[name]: value for name, value in clauses.items()}}
    return {**changed, "aggregate_handling": "STANDARD_HANDLING"} if "keys" in clauses else changed


def without_ctes(query: Node) -> Node:
    return {**query, "cte_map": {"map": []}}


def without_modifiers(query: Node, *kinds: str) -> Node:
    """Return a copy of a query without its modifiers of these kinds, among DISTINCT, ORDER and LIMIT."""
    return {**query, "modifiers": [each for each in query["modifiers"] if not each["type"].startswith(kinds)]}


def with_modifiers_of(query: Node, other: Node) -> Node:
    return {**query, "modifiers": other["modifiers"]}


def map_modifiers(query: Node, change: Callable[[Node], Node], *kinds: str) -> Node:
    """Return a copy of a query with `change` applied to the expressions in its modifiers of these kinds."""
    changed = [
        map_parts(modifier, change) if modifier["type"].startswith(kinds) else modifier
        for modifier in query["modifiers"]
    ]
    return {**query, "modifiers": changed}


def with_branches(query: Node, branches: list[Node]) -> Node:
    """Return a copy of a set operation with these queries as its branches."""
    if query.get("children"):
        return {**query, "children": branches}
    return {**query, "left": branches[0], "right": branches[1]}


def with_query(subquery: Node, query: Node) -> Node:
    """Return a copy of a SUBQUERY, be that an expression or a table, with another query in its brackets."""
    return map_parts(subquery, lambda part: query if is_query(part) else part)


def with_partitions(window: Node, partitions: list[Node]) -> Node:
    return {**window, "partitions": partitions}


def subquery_form(subquery: Node) -> str:
    """Return how a subquery is used: SCALAR, EXISTS, IN, or ANY for the other comparisons."""
    is_in = subquery["subquery_type"] == "ANY" and subquery["comparison_type"] == "COMPARE_EQUAL"
    return "IN" if is_in else subquery["subquery_type"].removeprefix("NOT_")


def named_table(name: str, table_alias: str) -> Node:
    return with_alias(select(parse_query(f"FROM {identifier(name)}", "A query")).source, table_alias)


def query_as_table(query: Node, table_alias: str) -> Node:
    """Return a query as a table that can follow FROM."""
    return with_alias(with_query(select(parse_query("FROM (SELECT 1)", "A query")).source, query), table_alias)


def column_aliases(table: Node) -> list[str]:
    """Return the column names in brackets after a table's alias."""
    return [] if kind(table) in ("JOIN", "EXPRESSION_LIST", "EMPTY") else table["column_name_alias"]


def with_column_aliases(table: Node, names: list[str]) -> Node:
    return {**table, "column_name_alias": names}


def is_sampled(table: Node) -> bool:
    """Return whether a table has TABLESAMPLE."""
    return table["sample"] is not None


def table_call(table: Node) -> Node:
    """Return the call of a TABLE_FUNCTION."""
    return table["function"]


def with_join_parts(table: Node, left: Node, right: Node, condition: Node | None, using: list[str]) -> Node:
    """Return a copy of a join with other sides and conditions. A NATURAL join becomes one that lists its columns.

    The caller must give those columns in `using`.
    """
    form = "REGULAR" if table["ref_type"] == "NATURAL" else table["ref_type"]
    return {**table, "left": left, "right": right, "condition": condition, "using_columns": using, "ref_type": form}


def as_inner_join(table: Node) -> Node:
    return {**table, "join_type": "INNER"}


def is_ranked_join(table: Node) -> bool:
    """Return whether a join has NEAREST."""
    return not DUCKDB_1 and table["ranking_expression"] is not None


def position_of(node: Node) -> int | None:
    """Return the number in a positional reference such as #2, or None for any other node."""
    return node["index"] if kind(node) == "POSITIONAL_REFERENCE" else None


def lambda_parameters(node: Node) -> list[str]:
    """Return a lambda's parameters in lower case. JSON's `column -> 'key'` is parsed as a lambda too, and has none."""
    if DUCKDB_1 or node["syntax_type"] != "LAMBDA_KEYWORD":  # the trees of 1.5 do not tell the two apart
        return []
    return [path[0].lower() for each in walk(node["lhs"]) if (path := column_path(each))]


def star(node: Node) -> Star:
    """Return the parts of a STAR node: its table, its EXCLUDE, REPLACE and RENAME, and the pattern of a COLUMNS."""
    qualified = [(each["table"].lower(), each["column"].lower()) for each in node["qualified_exclude_list"]]
    return Star(
        table=node["relation_name"].lower(),
        excluded=[("", name.lower()) for name in node["exclude_list"]] + qualified,
        replaced={each["key"].lower(): each["value"] for each in node["replace_list"]},
        renamed={each["key"]["column"].lower(): each["value"] for each in node["rename_list"]},
        pattern=node["expr"],
    )


def pivot(table: Node) -> Pivot:
    """Return the parts of a PIVOT node, which may be an UNPIVOT, with the values of its IN lists as expressions."""

    def read_entry(entry: dict[str, Any]) -> PivotValue:
        if expression := entry["star_expr"]:
            return PivotValue([with_alias(expression, "")], entry["alias"] or alias(expression))
        return PivotValue(list(map(as_expression, entry["values"])), entry["alias"])

    def as_expression(given: dict[str, Any]) -> Node:
        """Return a value of an IN list as an expression: a constant or, in an UNPIVOT, a column.

        The parser turns a bare word into text, and that of DuckDB 1.5 works out every constant too.
        """
        if given["type"]["id"] != "VARCHAR" or given["is_null"]:
            return {**from_template("NULL"), "value": given}
        quote = identifier if table["unpivot_names"] else literal
        return from_template(quote(given["value"]))

    axes = [
        PivotAxis(each["pivot_expressions"], list(map(read_entry, each["entries"])), each["unpivot_names"])
        for each in table["pivots"]
    ]
    return Pivot(
        table["source"], table["aggregates"], axes, table["groups"], table["unpivot_names"], table["include_nulls"]
    )
