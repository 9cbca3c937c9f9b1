"""Parses SQL into a tree and prints a tree as SQL, by DuckDB's own parser and printer."""

import json
import re
import uuid
from contextlib import suppress
from functools import lru_cache
from typing import Any

import duckdb

from duckboot.metrics.syntax.expressions import column, column_path, is_column, number, text, typed_spelling
from duckboot.metrics.syntax.trees import (
    Fields,
    Node,
    alias,
    children,
    is_expression,
    is_query,
    is_table,
    kind,
    map_parts,
    parts,
    walk,
    walk_parts,
    with_alias,
)
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.support import private
from duckboot.support.versions import DUCKDB_1

_READ_ONLY_QUERIES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_CACHED_LENGTH = 20_000  # characters; longer texts are not cached, so that the cache stays small
_VERBATIM = f"verbatim_{uuid.uuid4().hex}:"  # starts the name of a column that stands for the SQL after the colon


def parse(text: str, role: str) -> Node:
    """Return the tree of one SQL expression. `role` names the text in errors.

    Raise UsageError if the text holds anything more, so that it can safely be placed in a query of ours.
    """
    parsed = _parse_statements(f"SELECT {text}", len(text), role)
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
    """Return the tree of one statement that only reads, or raise UsageError. `role` names the text in errors.

    A PIVOT must list its values with IN, or DuckDB makes it several statements.
    """
    parsed = _parse_statements(text, len(text), role)
    if parsed["error"] and parsed["error_type"] == "parser":
        raise UsageError(f"{role} cannot be parsed: {parsed['error_message'].splitlines()[0]}.")
    statements = parsed.get("statements", [])
    nodes = list(walk_parts(statements[0]["node"])) if len(statements) == 1 else []
    if not nodes or any(is_query(each) and kind(each) not in _READ_ONLY_QUERIES for each in nodes):
        raise UsageError(f"{role} must be one SELECT, with no other statement. A PIVOT in it needs IN and its values.")
    _check_depth(nodes[0], role)
    if any(kind(each) == "PARAMETER" for each in nodes):
        raise UsageError(f"{role} holds a parameter. Write the value in its place.")
    return nodes[0]


def render(node: Node) -> str:
    """Return the SQL for a query, for a table with its alias, or for an expression without its alias.

    DuckDB prints only whole queries, so a smaller node is printed inside a bare SELECT, which is then cut off.
    """
    if is_column(node) and node.get("ours"):
        return column_path(node)[0]
    try:
        if is_query(node):
            return _print_query(node)
        if is_table(node):
            return _print_query({**_bare_query(), "from_table": node}).removeprefix("SELECT 1").removeprefix(" FROM ")
        return _print_query({**_bare_query(), "select_list": [with_alias(node, "")]}).removeprefix("SELECT ")
    except duckdb.SerializationException:
        return _render_in_parts(node)


def same_sql(these: list[Node], those: list[Node]) -> bool:
    """Return whether two lists of nodes are printed as the same SQL."""
    return list(map(render, these)) == list(map(render, those))


def constant(node: Node) -> float | None:
    """Return the value of a constant expression, or None if it is no constant or no number."""
    if (value := number(node)) is not None:
        return value
    evaluated: float | None = _evaluate_constant(node, "DOUBLE")
    return evaluated


def constant_text(node: Node) -> str | None:
    """Return the value of a constant expression as DuckDB writes it, or None if it is no constant."""
    written: str | None = text(node) or _evaluate_constant(node, "VARCHAR")
    return written


def _evaluate_constant(node: Node, cast: str) -> Any:
    """Return an expression's value as the type `cast`, or None if it reads any data or DuckDB cannot work it out."""
    if any(kind(each) in ("COLUMN_REF", "SUBQUERY") for each in walk(node)):
        return None
    with private.cursor(sealed=True) as cursor, suppress(duckdb.Error):
        return cursor.execute(f"SELECT ({render(node)})::{cast}").fetchall()[0][0]
    return None


def _parse_statements(sql: str, length: int, role: str) -> Any:
    """Return DuckDB's parse of some SQL, which holds its statements or its syntax error.

    Raise UsageError if it nests too deep, or if `length`, that of the user's own text in it, is past the limit.
    """
    if length > limits.EXPRESSION_LENGTH:
        raise UsageError(f"{role} is longer than the limit of {limits.EXPRESSION_LENGTH:,} characters. Use a view.")
    try:
        parsed = json.loads(_convert("json_serialize_sql", sql), object_hook=Fields)
    except RecursionError:
        raise _depth_error(role) from None
    if parsed["error"] and "depth" in parsed["error_message"].partition('"')[0]:
        raise _depth_error(role)
    return parsed


def _check_depth(node: Node, role: str) -> None:
    """Raise UsageError if a tree nests deeper than the limit, which keeps our recursive walks within Python's stack.

    `role` names the text in the error.
    """
    step = children if is_expression(node) else parts
    level = [node]
    for _ in range(limits.EXPRESSION_DEPTH):
        level = [child for each in level for child in step(each)]
    if level:
        raise _depth_error(role)


def _depth_error(role: str) -> UsageError:
    return UsageError(f"{role} nests deeper than the limit of {limits.EXPRESSION_DEPTH}. Move part of it into a view.")


def _print_query(query: Node) -> str:
    """Return a query's SQL from DuckDB's own printer, with each literal keeping its type.

    DuckDB 1.5 would print the DOUBLE 1e0 as the DECIMAL 1.0. So there such a literal is printed as a specially named
    column, which is then replaced by the right spelling.
    """
    tree = json.dumps({"error": False, "statements": [{"node": query, "named_param_map": []}]})
    if DUCKDB_1:
        tree = json.dumps(json.loads(tree, object_hook=_with_type_kept))
    return re.sub(f'"{_VERBATIM}(.*?)"', r"\1", _convert("json_deserialize_sql", tree))


def _with_type_kept(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a stand-in for a literal whose type DuckDB's printer would change, and anything else as it is."""
    if is_expression(fields) and (spelling := typed_spelling(fields)):
        return with_alias(column(_VERBATIM + spelling), alias(fields))
    return fields


def _render_in_parts(node: Node) -> str:
    """Return the SQL for a tree that is too deep for DuckDB to print at once.

    DuckDB reads JSON only 256 levels deep, which is some 85 of an expression's. So the top is printed with a unique
    name in place of each subexpression, and each name is then replaced by that subexpression's own SQL.
    """
    cut_parts: dict[str, Node] = {}

    def hollow_out(parent: Node) -> Node:
        """Return a node with a stand-in for each subexpression that may be printed apart, in brackets."""
        if kind(parent) == "TABLE_FUNCTION":  # its call cannot stand in brackets
            return map_parts(parent, hollow_out)
        if kind(parent) == "LAMBDA":  # nor can its parameters
            return {**parent, "expr": stand_in(parent["expr"])}
        return map_parts(parent, stand_in)

    def stand_in(part: Node) -> Node:
        """Return a uniquely named column in place of a subexpression, which is kept to be printed apart."""
        if not is_expression(part) or kind(part) in ("LAMBDA", "STAR"):
            return hollow_out(part)
        if not parts(part):
            return part
        name = f"part_{uuid.uuid4().hex}"
        cut_parts[name] = part
        return with_alias(column(name), alias(part))

    top = hollow_out(node)
    if not cut_parts:
        raise _depth_error("An expression")
    sql = render(top)
    for name, part in cut_parts.items():
        sql = sql.replace(name, f"({render(part)})")
    return sql


def _bare_query() -> Node:
    """Return a new tree of `SELECT 1`, which has every other clause empty."""
    return json.loads(_convert("json_serialize_sql", "SELECT 1"))["statements"][0]["node"]


def _convert(function: str, text: str) -> str:
    """Return the result of DuckDB's function that turns SQL into JSON, or JSON into SQL.

    Short texts are cached: a call costs half a millisecond, and a request that is repeated makes the same ones.
    """
    if len(text) <= _CACHED_LENGTH:
        return _call_duckdb_cached(function, text)
    return _call_duckdb(function, text)


def _call_duckdb(function: str, text: str) -> str:
    with private.cursor() as cursor:
        return cursor.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0]


_call_duckdb_cached = lru_cache(maxsize=256)(_call_duckdb)
