"""The clauses of a query, and the tables that it reads.

To change a query, write its new SQL round the `render` of the parts that stay, or swap parts with `mapped_parts`.
"""

from dataclasses import dataclass

from duckboot.metrics.syntax.expressions import Order, orders_in
from duckboot.metrics.syntax.trees import Node, is_query, kind, parts


@dataclass(frozen=True)
class Cte:
    name: str
    columns: list[str]  # the names in brackets after its own
    query: Node


@dataclass(frozen=True)
class Select:
    items: list[Node]
    source: Node  # an EMPTY table if there is no FROM
    where: Node | None
    keys: list[Node]  # the expressions of GROUP BY
    grouping_sets: list[list[int]]  # positions in `keys`; ROLLUP and CUBE are written out
    groups_by_all: bool
    having: Node | None
    qualify: Node | None
    sampled: bool  # by USING SAMPLE


@dataclass(frozen=True)
class Modifiers:
    """What is done last to the rows of any query."""

    distinct: bool
    distinct_on: list[Node]
    orders: list[Order]
    limited: bool  # by LIMIT or OFFSET


@dataclass(frozen=True)
class SetOperation:
    operator: str  # UNION, UNION_BY_NAME, EXCEPT or INTERSECT
    keeps_duplicates: bool
    branches: list[Node]  # two or more; a longer chain may nest


@dataclass(frozen=True)
class Join:
    left: Node
    right: Node
    side: str  # INNER, LEFT, RIGHT, FULL, SEMI or ANTI
    form: str  # REGULAR, NATURAL, CROSS, POSITIONAL or ASOF
    condition: Node | None
    using: list[str]


def ctes(query: Node) -> list[Cte]:
    """Those of the query's own WITH, in order."""
    entries = query["cte_map"]["map"]
    return [Cte(each["key"], each["value"]["aliases"], inner_query(each["value"])) for each in entries]


def select(query: Node) -> Select:
    """The clauses of a SELECT_NODE."""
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
    found = {each["type"]: each for each in query["modifiers"]}
    distinct, order = found.get("DISTINCT_MODIFIER"), found.get("ORDER_MODIFIER")
    return Modifiers(
        distinct=distinct is not None,
        distinct_on=distinct["distinct_on_targets"] if distinct else [],
        orders=orders_in(order) if order else [],
        limited=any(name.startswith("LIMIT") for name in found),
    )


def set_operation(query: Node) -> SetOperation:
    """The parts of a SET_OPERATION_NODE."""
    branches = query.get("children") or [query["left"], query["right"]]
    return SetOperation(query["setop_type"], query["setop_all"], branches)


def join(table: Node) -> Join:
    """The parts of a JOIN, which a comma in FROM is too."""
    return Join(
        left=table["left"],
        right=table["right"],
        side=table["join_type"],
        form=table["ref_type"],
        condition=table["condition"],
        using=table["using_columns"],
    )


def table_path(table: Node) -> list[str]:
    """The qualifiers and name of a table, view, CTE or file; empty for anything else."""
    if kind(table) != "BASE_TABLE":
        return []
    if "qualified_name" in table:
        return table["qualified_name"]["path"]
    return [name for name in (table["catalog_name"], table["schema_name"], table["table_name"]) if name]


def inner_query(subquery: Node) -> Node:
    """The query in the brackets of a SUBQUERY, be that an expression or a table."""
    return next(filter(is_query, parts(subquery)))
