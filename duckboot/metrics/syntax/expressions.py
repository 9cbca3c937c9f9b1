"""Reads and builds expressions: columns, calls and conditions first, then literals and casts.

DuckDB 2 keeps literals and casts as they were written, and 1.5 keeps their values and resolved types.
"""

import math
from decimal import Decimal
from functools import partial
from typing import Any

from duckboot.metrics.syntax.trees import Node, alias, children, kind, map_children, with_alias
from duckboot.support.records import record

_FILTER_FIELDS = {"FUNCTION": "filter", "WINDOW": "filter_expr"}  # for each kind of call
_BUILT_IN_SCHEMAS = ("main", "system", "pg_catalog")
_TESTS = ("OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN", "COMPARE_NOT_IN")
_MATCHES = ("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "regexp_matches", "regexp_full_match")
_NUMBER_KINDS = ("INTEGER", "NUMERIC")
_NUMBER_TYPES = ("INTEGER", "BIGINT", "HUGEINT", "UHUGEINT", "DECIMAL", "DOUBLE")
_TYPE_SYNONYMS = {"FLOAT4": "FLOAT", "FLOAT8": "DOUBLE"}
_DEFAULT_SCALE = 3  # a bare DECIMAL is DECIMAL(18, 3) in DuckDB


@record
class SortKey:
    """One key of an ORDER BY."""

    expression: Node
    descending: bool


@record
class WindowCall:
    """The parts of a window function's call, other than its frame."""

    function: str
    arguments: list[Node]
    partitions: list[Node]
    orders: list[SortKey]


def column(name: str) -> Node:
    """Return a reference to a column that we generate, whose name is printed as it is, without quotes."""
    return {**reference(name), "ours": True}


def reference(*path: str) -> Node:
    """Return a reference to a column of any name, from its qualifiers and then its name."""
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(path)}


def is_column(node: Node) -> bool:
    return kind(node) == "COLUMN_REF"


def column_path(node: Node) -> list[str]:
    """Return a column's qualifiers and name, or an empty list for anything but a column."""
    return node["column_names"] if is_column(node) else []


def substitute_columns(node: Node, given: dict[str, Node]) -> Node:
    """Return a copy of an expression with the `given` expressions in place of the columns of those lower-case names."""
    if is_column(node):
        return given.get(".".join(column_path(node)).lower(), node)
    return map_children(node, partial(substitute_columns, given=given))


def function(node: Node) -> str | None:
    """Return the name of the function that a node calls, in lower case, or None for any other node or a window."""
    return node["function_name"].lower() if kind(node) == "FUNCTION" else None


def operation(node: Node) -> str:
    """Return a function's name in lower case, or else DuckDB's name for the operation, such as OPERATOR_COALESCE."""
    return function(node) or node["type"]


def is_operator(node: Node) -> bool:
    """Return whether a node is a function that is written as a symbol, such as +."""
    return kind(node) == "FUNCTION" and node["is_operator"]


def arguments(call: Node) -> list[Node]:
    """Return the arguments of a function or a window, in order."""
    if "arguments" in call:
        return [each["expression"] for each in call["arguments"]]
    if kind(call) == "WINDOW":  # DuckDB 1.5 keeps the later arguments of lag and lead apart
        return [*call["children"], *filter(None, [call["offset_expr"], call["default_expr"]])]
    return list(call["children"])


def argument_names(call: Node) -> list[str]:
    """Return the name of each argument of a call, which is empty if the argument is given by position."""
    if "arguments" in call:
        return [each["name"].lower() for each in call["arguments"]]
    return [alias(each).lower() for each in arguments(call)]


def with_arguments(call: Node, given: list[Node]) -> Node:
    """Return a copy of a call with other arguments, given by position."""
    return {**call, **_argument_fields(call, given)}


def is_distinct(call: Node) -> bool:
    return kind(call) in _FILTER_FIELDS and call["distinct"]


def filter_of(call: Node) -> Node | None:
    """Return the condition of an aggregate's or a window's FILTER, if it has one."""
    return call[_FILTER_FIELDS[kind(call)]] if kind(call) in _FILTER_FIELDS else None


def with_filter(call: Node, condition: Node | None) -> Node:
    return {**call, _FILTER_FIELDS[kind(call)]: condition}


def orders(call: Node) -> list[SortKey]:
    """Return the keys of an aggregate's own ORDER BY, or of its WITHIN GROUP."""
    return orders_in(call["order_bys"])


def orders_in(holder: Node) -> list[SortKey]:
    return [SortKey(each["expression"], each["type"] == "DESCENDING") for each in holder["orders"]]


def window(node: Node) -> WindowCall:
    return WindowCall(node["function_name"].lower(), arguments(node), node["partitions"], orders_in(node))


def has_row_frame(window: Node) -> bool:
    """Return whether a window's frame reaches a set number of rows, or of groups of them, from the current one."""
    return any(edge.startswith("EXPR_") and not edge.endswith("_RANGE") for edge in (window["start"], window["end"]))


def receiver(node: Node) -> list[str]:
    """Return the path of the column before the dot in `x.sum()`, or an empty list if the node has none.

    The parser takes that column for a schema, which it may also be.
    """
    if kind(node) != "FUNCTION" or not node["schema"] or node["schema"].lower() in _BUILT_IN_SCHEMAS:
        return []
    if "qualified_name" in node:
        return node["qualified_name"]["path"][:-1]
    return [name for name in (node["catalog"], node["schema"]) if name]


def as_macro(call: Node) -> Node:
    """Return a copy of a call that is marked as one of the user's macros. It is printed as before."""
    return {**call, "macro": True}


def is_macro(call: Node) -> bool:
    """Return whether a call is marked by `as_macro`, or is written as `main.f(x)`."""
    return call.get("macro", False) or call["schema"].lower() == "main"


def without_receiver(node: Node) -> Node:
    """Return `x.f(y)` rewritten as `f(x, y)`, and any other node as it is.

    DuckDB allows both spellings. After this, the column before the dot is an argument like any other.
    """
    if not (path := receiver(node)):
        return node
    plain = {**node, "schema": "", "catalog": ""}
    if "qualified_name" in node:
        plain["qualified_name"] = {"path": [node["function_name"]]}
    [(field, first)] = _argument_fields(node, [reference(*path)]).items()
    return {**plain, field: [*first, *node[field]]}


def outcomes(node: Node) -> list[Node]:
    """Return the subexpressions whose values may reach the result, which leaves out the conditions of CASE and if.

    A metric's range and growth follow from these alone: `if(a > 0, b, c)` gives b and c.
    """
    if kind(node) == "CASE":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if function(node) == "if":
        return arguments(node)[1:]
    return arguments(node) if kind(node) == "FUNCTION" else children(node)


def conjuncts(condition: Node) -> list[Node]:
    """Return the conditions that AND joins, or else the one condition."""
    return children(condition) if operation(condition) == "CONJUNCTION_AND" else [condition]


def is_condition(node: Node) -> bool:
    """Return whether an expression's form shows it to be true or false."""
    if kind(node) in ("COMPARISON", "CONJUNCTION", "BETWEEN"):
        return True
    return operation(node) in (*_TESTS, *_MATCHES) or is_cast(node, "BOOLEAN")


def _argument_fields(call: Node, given: list[Node]) -> dict[str, list[Node]]:
    """Return the field of a call that holds these positional arguments, in the layout of the call's DuckDB version."""
    unnamed = [with_alias(each, "") for each in given]
    if "arguments" in call:
        return {"arguments": [{"name": "", "expression": each} for each in unnamed]}
    return {"children": unnamed}


def is_null(node: Node) -> bool:
    if kind(node) != "CONSTANT":
        return False
    return node["literal"]["kind"] == "NULL_LITERAL" if "literal" in node else node["value"]["is_null"]


def text(node: Node) -> str:
    """Return the value of a string literal, or an empty string for any other node."""
    if kind(node) != "CONSTANT" or is_null(node):
        return ""
    if "literal" in node:
        return node["literal"]["text"] if node["literal"]["kind"] == "STRING" else ""
    return node["value"]["value"] if node["value"]["type"]["id"] == "VARCHAR" else ""


def number(node: Node) -> float | None:
    """Return the value of a numeric literal, or None for any other node."""
    if kind(node) != "CONSTANT":
        return None
    if "literal" not in node:
        return _typed_number(node["value"])
    if node["literal"]["kind"] not in _NUMBER_KINDS:
        return None
    try:
        return float(node["literal"]["text"])
    except ValueError:
        return None


def typed_spelling(node: Node) -> str | None:
    """Return SQL that keeps the type of a literal which DuckDB 1.5 would print as another, or else None.

    That version prints the DOUBLE 1e0 as the DECIMAL 1.0, and the DECIMAL 1. as the INTEGER 1.
    """
    if kind(node) != "CONSTANT" or "literal" in node or is_null(node):
        return None
    value = node["value"]
    if value["type"]["id"] == "DECIMAL" and value["type"]["type_info"]["scale"] == 0:
        return f"{_digits(value)}."
    if value["type"]["id"] != "DOUBLE":
        return None
    if math.isinf(value["value"]):
        return "1e999" if value["value"] > 0 else "-1e999"
    written = repr(value["value"])
    return written if "e" in written else f"{written.removesuffix('.0')}e0"


def cast_type(node: Node) -> str:
    """Return the type that a cast gives, in capitals and without its size, or an empty string for any other node."""
    if kind(node) != "CAST":
        return ""
    if "type_expr" in node:
        name = node["type_expr"]["type_name"]
    elif node["cast_type"]["id"] == "UNBOUND":
        name = node["cast_type"]["type_info"]["name"]
    else:
        name = node["cast_type"]["id"]
    return _TYPE_SYNONYMS.get(name.upper(), name.upper())


def is_cast(node: Node, *types: str) -> bool:
    return kind(node) == "CAST" and cast_type(node) in types


def decimal_places(node: Node) -> int | None:
    """Return the decimal places that a cast to DECIMAL rounds to, or None for any other node."""
    if not is_cast(node, "DECIMAL", "NUMERIC"):
        return None
    if "cast_type" in node:
        return node["cast_type"]["type_info"]["scale"] if node["cast_type"]["id"] == "DECIMAL" else None
    sizes = children(node["type_expr"])
    if not sizes:
        return _DEFAULT_SCALE
    scale = number(sizes[1]) if len(sizes) > 1 else 0
    return None if scale is None else int(scale)


def _typed_number(value: dict[str, Any]) -> float | None:
    """Return the number in a literal's value as DuckDB 1.5 stores it, or None if it holds no number.

    A DECIMAL is stored as its digits, with the place of the point in its type.
    """
    if value["is_null"] or value["type"]["id"] not in _NUMBER_TYPES:
        return None
    digits = _digits(value)
    if value["type"]["id"] == "DECIMAL":
        return float(Decimal(f"{digits}e-{value['type']['type_info']['scale']}"))
    return float(digits)


def _digits(value: dict[str, Any]) -> float:
    """Return the stored number of a DuckDB 1.5 literal, which for a DECIMAL is its digits without the point."""
    digits = value["value"]
    if isinstance(digits, dict):  # the two halves of 128 bits
        return (digits["upper"] << 64) + digits["lower"]
    return digits
