"""Columns, calls and conditions."""

from dataclasses import dataclass
from functools import partial

from duckboot.metrics.syntax.literals import is_cast
from duckboot.metrics.syntax.trees import Node, alias, aliased, children, kind, mapped

_FILTER_FIELDS = {"FUNCTION": "filter", "WINDOW": "filter_expr"}  # for each kind of call
_OWN_SCHEMAS = ("main", "system", "pg_catalog")
_TESTS = ("OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN", "COMPARE_NOT_IN")
_MATCHES = ("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "regexp_matches", "regexp_full_match")


@dataclass(frozen=True)
class Order:
    """One key of an ORDER BY."""

    expression: Node
    descending: bool


@dataclass(frozen=True)
class Window:
    function: str
    arguments: list[Node]
    partitions: list[Node]
    orders: list[Order]


def column(name: str) -> Node:
    """A reference to a generated column."""
    return {**reference(name), "ours": True}


def reference(*path: str) -> Node:
    """A reference to a column of any name, after its qualifiers."""
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(path)}


def is_column(node: Node) -> bool:
    return kind(node) == "COLUMN_REF"


def column_path(node: Node) -> list[str]:
    """A column's qualifiers and name; empty for anything but a column."""
    return node["column_names"] if is_column(node) else []


def substituted(node: Node, given: dict[str, Node]) -> Node:
    """A copy with the given expressions in place of the columns of those names."""
    if is_column(node):
        return given.get(".".join(column_path(node)).lower(), node)
    return mapped(node, partial(substituted, given=given))


def function(node: Node) -> str | None:
    return node["function_name"].lower() if kind(node) == "FUNCTION" else None


def operation(node: Node) -> str:
    """A function's name in lower case, or else DuckDB's name for the operation, such as OPERATOR_COALESCE."""
    return function(node) or node["type"]


def is_operator(node: Node) -> bool:
    """Whether it is a function that is written as a symbol, such as +."""
    return kind(node) == "FUNCTION" and node["is_operator"]


def arguments(call: Node) -> list[Node]:
    if "arguments" in call:
        return [each["expression"] for each in call["arguments"]]
    if kind(call) == "WINDOW":  # DuckDB 1.5 keeps the later arguments of lag and lead apart
        return [*call["children"], *filter(None, [call["offset_expr"], call["default_expr"]])]
    return list(call["children"])


def argument_names(call: Node) -> list[str]:
    """Each argument's name, which is empty if it is given by position."""
    if "arguments" in call:
        return [each["name"].lower() for each in call["arguments"]]
    return [alias(each).lower() for each in arguments(call)]


def called_with(call: Node, given: list[Node]) -> Node:
    """The same call with these arguments, by position."""
    return {**call, **_argument_fields(call, given)}


def is_distinct(call: Node) -> bool:
    return kind(call) in _FILTER_FIELDS and call["distinct"]


def filter_of(call: Node) -> Node | None:
    """The condition of an aggregate's or a window's FILTER."""
    return call[_FILTER_FIELDS[kind(call)]] if kind(call) in _FILTER_FIELDS else None


def with_filter(call: Node, condition: Node | None) -> Node:
    return {**call, _FILTER_FIELDS[kind(call)]: condition}


def orders(call: Node) -> list[Order]:
    """An aggregate's own ORDER BY, or that of its WITHIN GROUP."""
    return orders_in(call["order_bys"])


def orders_in(holder: Node) -> list[Order]:
    return [Order(each["expression"], each["type"] == "DESCENDING") for each in holder["orders"]]


def window(node: Node) -> Window:
    return Window(node["function_name"].lower(), arguments(node), node["partitions"], orders_in(node))


def receiver(node: Node) -> list[str]:
    """The column before the dot in `x.sum()`. The parser takes it for a schema, which it may also be."""
    if kind(node) != "FUNCTION" or not node["schema"] or node["schema"].lower() in _OWN_SCHEMAS:
        return []
    if "qualified_name" in node:
        return node["qualified_name"]["path"][:-1]
    return [name for name in (node["catalog"], node["schema"]) if name]


def as_macro(call: Node) -> Node:
    """The same call, marked as one of the user's macros. It is printed as before."""
    return {**call, "macro": True}


def is_macro(call: Node) -> bool:
    """Whether it is so marked, or is written as `main.f(x)`."""
    return call.get("macro", False) or call["schema"].lower() == "main"


def undotted(node: Node) -> Node:
    """`x.f(y)` as `f(x, y)`."""
    if not (path := receiver(node)):
        return node
    plain = {**node, "schema": "", "catalog": ""}
    if "qualified_name" in node:
        plain["qualified_name"] = {"path": [node["function_name"]]}
    [(field, first)] = _argument_fields(node, [reference(*path)]).items()
    return {**plain, field: [*first, *node[field]]}


def outcomes(node: Node) -> list[Node]:
    """The subexpressions, without the conditions of a CASE or an if."""
    if kind(node) == "CASE":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if function(node) == "if":
        return arguments(node)[1:]
    return arguments(node) if kind(node) == "FUNCTION" else children(node)


def conjuncts(condition: Node) -> list[Node]:
    """The conditions that AND joins, or else the one."""
    return children(condition) if operation(condition) == "CONJUNCTION_AND" else [condition]


def is_condition(node: Node) -> bool:
    """Whether its form shows it to be true or false."""
    if kind(node) in ("COMPARISON", "CONJUNCTION", "BETWEEN"):
        return True
    return operation(node) in (*_TESTS, *_MATCHES) or is_cast(node, "BOOLEAN")


def _argument_fields(call: Node, given: list[Node]) -> dict[str, list[Node]]:
    unnamed = [aliased(each, "") for each in given]
    if "arguments" in call:
        return {"arguments": [{"name": "", "expression": each} for each in unnamed]}
    return {"children": unnamed}
