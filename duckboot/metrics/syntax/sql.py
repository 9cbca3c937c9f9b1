"""From SQL to a tree and back, by DuckDB's own parser and printer."""

import json
import re
import uuid
from contextlib import suppress
from functools import lru_cache
from typing import Any

import duckdb

from duckboot.metrics.syntax.expressions import column, column_path, is_column
from duckboot.metrics.syntax.literals import number, text, typed_spelling
from duckboot.metrics.syntax.trees import (
    Fields,
    Node,
    alias,
    aliased,
    children,
    is_expression,
    is_query,
    is_table,
    kind,
    mapped_parts,
    parts,
    walk,
    walk_parts,
)
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.support import private
from duckboot.support.versions import DUCKDB_1

_READING = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_REMEMBERED_LENGTH = 20_000  # characters
_VERBATIM = f"verbatim_{uuid.uuid4().hex}:"  # starts the name of a column that stands for the SQL after the colon


def parse(text: str, role: str) -> Node:
    """One expression and nothing else. `role` names it in errors."""
    parsed = _parsed(f"SELECT {text}", len(text), role)
    if parsed["error"]:
        raise UsageError(f"{role} {text!r} is not one SQL expression: {parsed['error_message'].splitlines()[0]}.")
    query, bare = parsed["statements"][0]["node"], _bare_query()
    clauses = (name for name in bare if name != "select_list" and not name.startswith("query_location"))
    if len(parsed["statements"]) > 1 or any(query.get(name) != bare[name] for name in clauses):
        raise UsageError(f"{role} {text!r} must be one expression, with no other clause or statement.")
    if len(query["select_list"]) > 1:
        raise UsageError(f"{role} {text!r} holds several expressions. Give each on its own.")
    node: Node = query["select_list"][0]
    _check_depth(node, role)
    if any(kind(each) == "PARAMETER" for each in walk_parts(node)):
        raise UsageError(f"{role} {text!r} holds a parameter. Write the value in its place.")
    return node


def parse_query(text: str, role: str) -> Node:
    """One statement that only reads. A PIVOT must list its values with IN, or DuckDB makes it several statements."""
    parsed = _parsed(text, len(text), role)
    if parsed["error"] and parsed["error_type"] == "parser":
        raise UsageError(f"{role} cannot be parsed: {parsed['error_message'].splitlines()[0]}.")
    statements = parsed.get("statements", [])
    nodes = list(walk_parts(statements[0]["node"])) if len(statements) == 1 else []
    if not nodes or any(is_query(each) and kind(each) not in _READING for each in nodes):
        raise UsageError(f"{role} must be one SELECT, with no other statement. A PIVOT in it needs IN and its values.")
    _check_depth(nodes[0], role)
    if any(kind(each) == "PARAMETER" for each in nodes):
        raise UsageError(f"{role} holds a parameter. Write the value in its place.")
    return nodes[0]


def render(node: Node) -> str:
    """SQL for a query, for a table with its alias, or for an expression without its alias."""
    if is_column(node) and node.get("ours"):
        return column_path(node)[0]
    try:
        if is_query(node):
            return _printed(node)
        if is_table(node):
            return _printed({**_bare_query(), "from_table": node}).removeprefix("SELECT 1").removeprefix(" FROM ")
        return _printed({**_bare_query(), "select_list": [aliased(node, "")]}).removeprefix("SELECT ")
    except duckdb.SerializationException:
        return _rendered_in_parts(node)


def alike(these: list[Node], those: list[Node]) -> bool:
    return list(map(render, these)) == list(map(render, those))


def constant(node: Node) -> float | None:
    """The value of a constant expression, if it is a number."""
    if (value := number(node)) is not None:
        return value
    evaluated: float | None = _evaluated(node, "DOUBLE")
    return evaluated


def constant_text(node: Node) -> str | None:
    """The value of a constant expression, as DuckDB writes it."""
    written: str | None = text(node) or _evaluated(node, "VARCHAR")
    return written


def _evaluated(node: Node, cast: str) -> Any:
    if any(kind(each) in ("COLUMN_REF", "SUBQUERY") for each in walk(node)):
        return None
    with private.cursor(sealed=True) as cursor, suppress(duckdb.Error):
        return cursor.execute(f"SELECT ({render(node)})::{cast}").fetchall()[0][0]
    return None


def _parsed(sql: str, length: int, role: str) -> Any:
    if length > limits.EXPRESSION_LENGTH:
        raise UsageError(f"{role} is longer than the limit of {limits.EXPRESSION_LENGTH:,} characters. Use a view.")
    try:
        parsed = json.loads(_converted("json_serialize_sql", sql), object_hook=Fields)
    except RecursionError:
        raise _too_deep(role) from None
    if parsed["error"] and "depth" in parsed["error_message"].partition('"')[0]:
        raise _too_deep(role)
    return parsed


def _check_depth(node: Node, role: str) -> None:
    step = children if is_expression(node) else parts
    level = [node]
    for _ in range(limits.EXPRESSION_DEPTH):
        level = [child for each in level for child in step(each)]
    if level:
        raise _too_deep(role)


def _too_deep(role: str) -> UsageError:
    return UsageError(f"{role} nests deeper than the limit of {limits.EXPRESSION_DEPTH}. Move part of it into a view.")


def _printed(query: Node) -> str:
    tree = json.dumps({"error": False, "statements": [{"node": query, "named_param_map": []}]})
    if DUCKDB_1:
        tree = json.dumps(json.loads(tree, object_hook=_with_type_kept))
    return re.sub(f'"{_VERBATIM}(.*?)"', r"\1", _converted("json_deserialize_sql", tree))


def _with_type_kept(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a stand-in for a literal whose type DuckDB's printer would change, and anything else as it is."""
    if is_expression(fields) and (spelling := typed_spelling(fields)):
        return aliased(column(_VERBATIM + spelling), alias(fields))
    return fields


def _rendered_in_parts(node: Node) -> str:
    """DuckDB reads JSON only 256 levels deep, which is some 85 of an expression's."""
    held: dict[str, Node] = {}

    def hollowed(parent: Node) -> Node:
        if kind(parent) == "TABLE_FUNCTION":  # its call cannot stand in brackets
            return mapped_parts(parent, hollowed)
        if kind(parent) == "LAMBDA":  # nor can its parameters
            return {**parent, "expr": stand_in(parent["expr"])}
        return mapped_parts(parent, stand_in)

    def stand_in(part: Node) -> Node:
        if not is_expression(part) or kind(part) in ("LAMBDA", "STAR"):
            return hollowed(part)
        if not parts(part):
            return part
        name = f"part_{uuid.uuid4().hex}"
        held[name] = part
        return aliased(column(name), alias(part))

    top = hollowed(node)
    if not held:
        raise _too_deep("An expression")
    sql = render(top)
    for name, part in held.items():
        sql = sql.replace(name, f"({render(part)})")
    return sql


def _bare_query() -> Node:
    return json.loads(_converted("json_serialize_sql", "SELECT 1"))["statements"][0]["node"]


def _converted(function: str, text: str) -> str:
    """A call costs DuckDB half a millisecond, and a request that is repeated makes the same ones."""
    return (_remembered if len(text) <= _REMEMBERED_LENGTH else _called)(function, text)


def _called(function: str, text: str) -> str:
    with private.cursor() as cursor:
        return cursor.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0]


_remembered = lru_cache(maxsize=256)(_called)
