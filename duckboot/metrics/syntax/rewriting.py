"""Copies of queries and tables with some clauses changed, and the rarer nodes that only a whole query holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from duckboot.metrics.syntax.expressions import column_path, substituted
from duckboot.metrics.syntax.queries import select
from duckboot.metrics.syntax.sql import parse, parse_query
from duckboot.metrics.syntax.trees import Node, alias, aliased, is_query, kind, mapped_parts, walk
from duckboot.support.quoting import identifier, literal
from duckboot.support.versions import DUCKDB_1

_CLAUSES = {
    "items": "select_list",
    "source": "from_table",
    "where": "where_clause",
    "keys": "group_expressions",
    "grouping_sets": "group_sets",
    "having": "having",
    "qualify": "qualify",
}


@dataclass(frozen=True)
class Star:
    """A * or a COLUMNS. Names are in lower case."""

    table: str  # empty if it is not qualified
    excluded: list[tuple[str, str]]  # each column's table, which may be empty, and its name
    replaced: dict[str, Node]
    renamed: dict[str, str]
    pattern: Node | None  # what COLUMNS picks by


@dataclass(frozen=True)
class PivotValue:
    values: list[Node]  # one for each expression that is pivoted on; in UNPIVOT, the columns
    name: str  # empty if there is no AS


@dataclass(frozen=True)
class PivotAxis:
    expressions: list[Node]
    values: list[PivotValue]
    names: list[str]  # in UNPIVOT, the column that holds the old columns' names


@dataclass(frozen=True)
class Pivot:
    source: Node
    aggregates: list[Node]
    axes: list[PivotAxis]
    groups: list[str]
    value_names: list[str]  # only an UNPIVOT has any
    keeps_nulls: bool


def filled(template: str, **given: Node) -> Node:
    """An expression of our own, with nodes in place of the columns of those names."""
    return substituted(parse(template, "An expression"), given)


def new_select(items: Sequence[Node], source: Node, **clauses: Any) -> Node:
    return changed_select(parse_query("SELECT 1", "A query"), items=list(items), source=source, **clauses)


def changed_select(query: Node, **clauses: Any) -> Node:
    """The clauses have the names of `Select`'s fields. New `keys` take the place of GROUP BY ALL."""
    changed = {**query, **{_CLAUSES[name]: value for name, value in clauses.items()}}
    return {**changed, "aggregate_handling": "STANDARD_HANDLING"} if "keys" in clauses else changed


def without_ctes(query: Node) -> Node:
    return {**query, "cte_map": {"map": []}}


def without_modifiers(query: Node, *kinds: str) -> Node:
    """The kinds are DISTINCT, ORDER and LIMIT."""
    return {**query, "modifiers": [each for each in query["modifiers"] if not each["type"].startswith(kinds)]}


def with_modifiers_of(query: Node, other: Node) -> Node:
    return {**query, "modifiers": other["modifiers"]}


def mapped_modifiers(query: Node, change: Callable[[Node], Node], *kinds: str) -> Node:
    """A copy with the expressions of DISTINCT ON, ORDER BY or LIMIT changed."""
    each = (mapped_parts(own, change) if own["type"].startswith(kinds) else own for own in query["modifiers"])
    return {**query, "modifiers": list(each)}


def with_branches(query: Node, branches: list[Node]) -> Node:
    """A set operation of these queries."""
    if query.get("children"):
        return {**query, "children": branches}
    return {**query, "left": branches[0], "right": branches[1]}


def with_query(subquery: Node, query: Node) -> Node:
    """A SUBQUERY, be that an expression or a table, round another query."""
    return mapped_parts(subquery, lambda part: query if is_query(part) else part)


def with_partitions(window: Node, partitions: list[Node]) -> Node:
    return {**window, "partitions": partitions}


def subquery_form(subquery: Node) -> str:
    """SCALAR, EXISTS, IN, or ANY for the other comparisons with a subquery."""
    is_in = subquery["subquery_type"] == "ANY" and subquery["comparison_type"] == "COMPARE_EQUAL"
    return "IN" if is_in else subquery["subquery_type"].removeprefix("NOT_")


def named_table(name: str, called: str) -> Node:
    return aliased(select(parse_query(f"FROM {identifier(name)}", "A query")).source, called)


def bracketed(query: Node, called: str) -> Node:
    """A query as a table."""
    return aliased(with_query(select(parse_query("FROM (SELECT 1)", "A query")).source, query), called)


def column_aliases(table: Node) -> list[str]:
    """The names in brackets after a table's alias."""
    return [] if kind(table) in ("JOIN", "EXPRESSION_LIST", "EMPTY") else table["column_name_alias"]


def with_column_aliases(table: Node, names: list[str]) -> Node:
    return {**table, "column_name_alias": names}


def is_sampled(table: Node) -> bool:
    """Whether it has TABLESAMPLE."""
    return table["sample"] is not None


def table_call(table: Node) -> Node:
    """The call of a TABLE_FUNCTION."""
    return table["function"]


def changed_join(table: Node, left: Node, right: Node, condition: Node | None, using: list[str]) -> Node:
    """A NATURAL join becomes one that lists its columns."""
    form = "REGULAR" if table["ref_type"] == "NATURAL" else table["ref_type"]
    return {**table, "left": left, "right": right, "condition": condition, "using_columns": using, "ref_type": form}


def as_inner_join(table: Node) -> Node:
    return {**table, "join_type": "INNER"}


def is_ranked_join(table: Node) -> bool:
    """Whether it has NEAREST."""
    return not DUCKDB_1 and table["ranking_expression"] is not None


def position_of(node: Node) -> int | None:
    """The number in #2."""
    return node["index"] if kind(node) == "POSITIONAL_REFERENCE" else None


def lambda_parameters(node: Node) -> list[str]:
    """In lower case. The parser also takes JSON's `column -> 'key'` for a lambda, which has none."""
    if DUCKDB_1 or node["syntax_type"] != "LAMBDA_KEYWORD":  # the trees of 1.5 do not tell the two apart
        return []
    return [path[0].lower() for each in walk(node["lhs"]) if (path := column_path(each))]


def star(node: Node) -> Star:
    qualified = [(each["table"].lower(), each["column"].lower()) for each in node["qualified_exclude_list"]]
    return Star(
        table=node["relation_name"].lower(),
        excluded=[("", name.lower()) for name in node["exclude_list"]] + qualified,
        replaced={each["key"].lower(): each["value"] for each in node["replace_list"]},
        renamed={each["key"]["column"].lower(): each["value"] for each in node["rename_list"]},
        pattern=node["expr"],
    )


def pivot(table: Node) -> Pivot:
    def value(entry: dict[str, Any]) -> PivotValue:
        if given := entry["star_expr"]:
            return PivotValue([aliased(given, "")], entry["alias"] or alias(given))
        return PivotValue(list(map(worked_out, entry["values"])), entry["alias"])

    def worked_out(given: dict[str, Any]) -> Node:
        """The parser makes a bare word text, and that of DuckDB 1.5 works out every constant too."""
        if given["type"]["id"] != "VARCHAR" or given["is_null"]:
            return {**filled("NULL"), "value": given}
        return filled((identifier if table["unpivot_names"] else literal)(given["value"]))

    axes = [
        PivotAxis(each["pivot_expressions"], list(map(value, each["entries"])), each["unpivot_names"])
        for each in table["pivots"]
    ]
    return Pivot(
        table["source"], table["aggregates"], axes, table["groups"], table["unpivot_names"], table["include_nulls"]
    )
