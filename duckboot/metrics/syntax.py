"""SQL expressions as trees, parsed and printed by DuckDB itself."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import duckdb

from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.support import private

Node = dict[str, Any]

_OPAQUE = ("subquery", "type_expr")
_OWN_SCHEMAS = ("main", "system", "pg_catalog")
_TESTS = ("OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "COMPARE_IN", "COMPARE_NOT_IN")
_MATCHES = ("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "regexp_matches", "regexp_full_match")


def parse(text: str, role: str) -> Node:
    """One expression and nothing else. `role` names it in errors."""
    if len(text) > limits.EXPRESSION_LENGTH:
        raise UsageError(f"{role} is longer than the limit of {limits.EXPRESSION_LENGTH:,} characters. Use a view.")
    try:
        parsed = _serialized(f"SELECT {text}")
    except RecursionError:
        raise _too_deep(role) from None
    if parsed["error"] and "depth" in parsed["error_message"].partition('"')[0]:
        raise _too_deep(role)
    if parsed["error"]:
        raise UsageError(f"{role} {text!r} is not one SQL expression: {parsed['error_message'].splitlines()[0]}.")
    select, bare = parsed["statements"][0]["node"], _frame()["statements"][0]["node"]
    clauses = (name for name in bare if name != "select_list" and not name.startswith("query_location"))
    if len(parsed["statements"]) > 1 or any(select.get(name) != bare[name] for name in clauses):
        raise UsageError(f"{role} {text!r} must be one expression, with no other clause or statement.")
    if len(select["select_list"]) > 1:
        raise UsageError(f"{role} {text!r} holds several expressions. Give each on its own.")
    node: Node = select["select_list"][0]
    level = [node]
    for _ in range(limits.EXPRESSION_DEPTH):
        level = [child for each in level for child in children(each)]
    if level:
        raise _too_deep(role)
    if any(each["class"] == "PARAMETER" for each in walk(node)):
        raise UsageError(f"{role} {text!r} holds a parameter. Write the value in its place.")
    return node


def render(node: Node) -> str:
    if node["class"] == "COLUMN_REF" and node.get("ours"):
        return str(node["column_names"][0])
    statement = _frame()["statements"][0]
    whole = {**_frame(), "statements": [{**statement, "node": {**statement["node"], "select_list": [_bare(node)]}}]}
    try:
        with private.cursor() as cursor:
            [(sql,)] = cursor.execute("SELECT json_deserialize_sql(?)", [json.dumps(whole)]).fetchall()
    except duckdb.SerializationException:
        return _rendered_in_parts(node)
    return str(sql).removeprefix("SELECT ")


def _rendered_in_parts(node: Node) -> str:
    """DuckDB reads JSON only 256 levels deep, which is some 85 of an expression's."""
    parts: dict[str, Node] = {}

    def held(child: Node) -> Node:
        if child["class"] == "LAMBDA":
            return {**child, "expr": held(child["expr"])}
        if not children(child):
            return child
        parts[name := f"part_{uuid.uuid4().hex}"] = child
        return {**column(name), "alias": child["alias"]}

    top = mapped(node, held)
    if not parts:
        raise _too_deep("An expression")
    sql = render(top)
    for name, part in parts.items():
        sql = sql.replace(name, f"({render(part)})")
    return sql


def column(name: str) -> Node:
    """A reference to a generated column."""
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": [name], "ours": True}


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    waiting = [value for key, value in reversed(node.items()) if key not in _OPAQUE]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += reversed(value)
        elif isinstance(value, dict) and "class" in value:
            found.append(value)
        elif isinstance(value, dict):
            waiting += reversed(value.values())
    return found


def walk(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (each := waiting.pop())
        waiting += reversed(children(each))


def mapped(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy with each direct subexpression changed. Subqueries and type names stay as they are.

    The changes are made before the copy, so that a deep tree takes few of Python's frames for each level.
    """
    changed = iter(list(map(change, children(node))))

    def copied(value: Any) -> Any:
        if isinstance(value, list):
            return [copied(each) for each in value]
        if not isinstance(value, dict):
            return value
        return next(changed) if "class" in value else {key: copied(each) for key, each in value.items()}

    return {key: value if key in _OPAQUE else copied(value) for key, value in node.items()}


def substituted(node: Node, given: dict[str, Node]) -> Node:
    """A copy with the given expressions in place of the columns of those names."""
    if node["class"] == "COLUMN_REF":
        return given.get(".".join(node["column_names"]).lower(), node)
    return mapped(node, partial(substituted, given=given))


def function(node: Node) -> str | None:
    return node["function_name"].lower() if node["class"] == "FUNCTION" else None


def arguments(node: Node) -> list[Node]:
    return [each["expression"] for each in node["arguments"]]


def argument_names(node: Node) -> list[str]:
    """Each argument's name, which is empty if it is given by position."""
    return [each["name"].lower() for each in node["arguments"]]


def called_with(node: Node, given: list[Node]) -> Node:
    return {**node, "arguments": [{"name": "", "expression": _bare(each)} for each in given]}


def receiver(node: Node) -> list[str]:
    """The column before the dot in `x.sum()`. The parser takes it for a schema, which it may also be."""
    if node["class"] != "FUNCTION" or not node["schema"] or node["schema"].lower() in _OWN_SCHEMAS:
        return []
    return list(node["qualified_name"]["path"][:-1])


def undotted(node: Node) -> Node:
    """`x.f(y)` as `f(x, y)`."""
    if not (names := receiver(node)):
        return node
    first = {"name": "", "expression": {**column(""), "column_names": names, "ours": False}}
    plain = {"schema": "", "catalog": "", "qualified_name": {"path": [node["function_name"]]}}
    return {**node, **plain, "arguments": [first, *node["arguments"]]}


def outcomes(node: Node) -> list[Node]:
    """The subexpressions, without the conditions of a CASE or an if."""
    if node["class"] == "CASE":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if node["class"] == "FUNCTION":
        return arguments(node)[function(node) == "if" :]
    return children(node)


def alike(these: list[Node], those: list[Node]) -> bool:
    return list(map(render, these)) == list(map(render, those))


def is_condition(node: Node) -> bool:
    """Whether its form shows it to be true or false."""
    compares = node["class"] in ("COMPARISON", "CONJUNCTION", "BETWEEN") or node["type"] in _TESTS
    return compares or function(node) in _MATCHES or is_cast(node, "BOOLEAN")


def is_cast(node: Node, *types: str) -> bool:
    return node["class"] == "CAST" and node["type_expr"].get("type_name", "").upper() in types


def is_null(node: Node) -> bool:
    return node["class"] == "CONSTANT" and node["literal"]["kind"] == "NULL_LITERAL"


def text(node: Node) -> str:
    """A literal as it was written, without quotes; empty for anything else."""
    return str(node["literal"]["text"]) if node["class"] == "CONSTANT" else ""


def number(node: Node) -> float | None:
    """The value of a numeric literal."""
    if node["class"] == "CONSTANT" and node["literal"]["kind"] in ("INTEGER", "NUMERIC"):
        try:
            return float(node["literal"]["text"])
        except ValueError:
            return None
    return None


def constant(node: Node) -> float | None:
    """The value of a constant expression, if it is a number."""
    if (value := number(node)) is not None:
        return value
    if any(each["class"] in ("COLUMN_REF", "SUBQUERY") for each in walk(node)):
        return None
    with private.cursor(sealed=True) as cursor, suppress(duckdb.Error):
        return cursor.execute(f"SELECT ({render(node)})::DOUBLE").fetchall()[0][0]
    return None


def _bare(node: Node) -> Node:
    return {**node, "alias": ""}


def _too_deep(role: str) -> UsageError:
    return UsageError(f"{role} nests deeper than the limit of {limits.EXPRESSION_DEPTH}. Move part of it into a view.")


def _serialized(sql: str) -> Any:
    with private.cursor() as cursor:
        [(text,)] = cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    return json.loads(text)


@cache
def _frame() -> Any:
    return _serialized("SELECT 1")
