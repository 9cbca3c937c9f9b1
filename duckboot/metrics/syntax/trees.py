"""Walks and copies DuckDB's syntax tree, whatever the names of a node's fields.

A node is an expression, a table (anything that may follow FROM) or a query.
"""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import duckdb

from duckboot.request.errors import DuckbootError

Node = dict[str, Any]

_TYPE_FIELDS = ("type_expr", "cast_type")  # in DuckDB 2 and in 1.5


class Fields(dict[str, Any]):
    """An object of the tree, which raises an error that names the cause when a field is missing.

    Read a field by subscript and never with a default, or a DuckDB that renames it would silently change a metric.
    """

    def __missing__(self, name: str) -> NoReturn:
        raise DuckbootError(
            f"The syntax trees of DuckDB {duckdb.__version__} lack the field {name!r}, which duckboot needs to read "
            "SQL. Upgrade duckboot, or install an earlier DuckDB."
        )


def is_expression(node: Node) -> bool:
    return "class" in node


def is_query(node: Node) -> bool:
    return "cte_map" in node


def is_table(node: Node) -> bool:
    return "sample" in node and "alias" in node


def kind(node: Node) -> str:
    """Return DuckDB's name for the sort of node.

    An expression is a FUNCTION, COLUMN_REF, CONSTANT, CAST, CASE, OPERATOR, WINDOW, SUBQUERY, STAR and so on.
    A table is a BASE_TABLE, JOIN, SUBQUERY, TABLE_FUNCTION, PIVOT, EXPRESSION_LIST or EMPTY.
    A query is a SELECT_NODE, SET_OPERATION_NODE or RECURSIVE_CTE_NODE.
    """
    return node["class"] if is_expression(node) else node["type"]


def alias(node: Node) -> str:
    """Return the name that AS gives an expression or a table, which is empty if there is none."""
    return "" if is_query(node) else node["alias"]


def with_alias(node: Node, name: str) -> Node:
    """Return a copy of an expression or a table with this alias. An empty name removes the alias."""
    return Fields(node, alias=name)


def children(node: Node) -> list[Node]:
    """Return an expression's direct subexpressions, without looking into a subquery."""
    return _nodes_inside(node, (*_TYPE_FIELDS, "subquery"))


def walk(node: Node) -> Iterator[Node]:
    """Yield an expression and all of its subexpressions, parents first, without looking into a subquery."""
    return _walk_by(node, children)


def map_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a copy of an expression with `change` applied to each of its `children`."""
    return _copy_with(node, list(map(change, children(node))), (*_TYPE_FIELDS, "subquery"))


def parts(node: Node) -> list[Node]:
    """Return the expressions, tables and queries directly inside any node."""
    return _nodes_inside(node, _TYPE_FIELDS)


def walk_parts(node: Node) -> Iterator[Node]:
    """Yield a node and everything in it, through subqueries and CTEs too, parents first."""
    return _walk_by(node, parts)


def map_parts(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a copy of any node with `change` applied to each of its `parts`."""
    return _copy_with(node, list(map(change, parts(node))), _TYPE_FIELDS)


def _is_node(fields: dict[str, Any]) -> bool:
    return is_expression(fields) or is_query(fields) or is_table(fields)


def _nodes_inside(node: Node, skipped: tuple[str, ...]) -> list[Node]:
    """Return the nearest nodes below a node, in order, leaving out the fields named in `skipped`.

    Lists and other objects are searched through, so that no field need be known by name.
    """
    nodes: list[Node] = []
    waiting = [value for key, value in reversed(node.items()) if key not in skipped]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += reversed(value)
        elif isinstance(value, dict) and _is_node(value):
            nodes.append(value)
        elif isinstance(value, dict):
            waiting += reversed(value.values())
    return nodes


def _walk_by(node: Node, step: Callable[[Node], list[Node]]) -> Iterator[Node]:
    """Yield a node and its descendants, parents first. `step` returns the nodes directly below a node."""
    waiting = [node]
    while waiting:
        current = waiting.pop()
        yield current
        waiting += reversed(step(current))


def _copy_with(node: Node, replacements: list[Node], skipped: tuple[str, ...]) -> Node:
    """Return a copy of a node with `replacements`, in order, in place of the nodes directly below it.

    The fields named in `skipped` stay as they are. The replacements are made before the copy, so that a deep tree takes
    few of Python's frames for each level.
    """
    remaining = iter(replacements)

    def copy_value(value: Any) -> Any:
        """Return a copy of a field's value, with the next replacement in place of each node in it."""
        if isinstance(value, list):
            return [copy_value(each) for each in value]
        if not isinstance(value, dict):
            return value
        if _is_node(value):
            return next(remaining)
        return {key: copy_value(each) for key, each in value.items()}

    copy = Fields({key: value if key in skipped else copy_value(value) for key, value in node.items()})
    if kind(node) == "FUNCTION" and "children" in node:
        # DuckDB 1.5 keeps an argument's name in the argument, where a replacement would lose it.
        pairs = zip(copy["children"], node["children"], strict=True)
        copy["children"] = [with_alias(new, alias(old)) for new, old in pairs]
    return copy
