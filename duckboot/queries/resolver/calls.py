"""Writes out the aggregates that DuckDB lacks, wherever DuckDB itself must run a query or a part of one."""

import re
from collections.abc import Container, Iterator

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.plain_sql import FORMS, in_plain_sql
from duckboot.metrics.syntax import Node
from duckboot.queries.catalog import Catalog
from duckboot.queries.resolver.parsing import ANY_VALUE, parse_query

_CALLED = re.compile(rf"\b({'|'.join(FORMS)})\"?\s*\(", re.IGNORECASE)


def own_aggregates_in(text: str) -> set[str]:
    """Those that the text may call."""
    return set(map(str.lower, _CALLED.findall(text)))


def expand_own_aggregates(text: str, catalog: Catalog) -> str:
    """A macro of the same name wins. A PIVOT without IN cannot be printed again, so its query stays as it is."""
    if not (names := {name for name in own_aggregates_in(text) if name not in catalog.macros.overloads}):
        return text
    query = parse_query(text, "The query")
    if not _calls(query, names) or ANY_VALUE in syntax.render(query):
        return text
    return syntax.render(_written_out(query, names))


def _is_call(node: Node, names: Container[str]) -> bool:
    return syntax.is_expression(node) and syntax.function(node) in names and not syntax.is_macro(node)


def _calls(node: Node, names: Container[str]) -> bool:
    return any(_is_call(each, names) for each in syntax.walk_parts(node))


def _written_out(node: Node, names: Container[str]) -> Node:
    if syntax.kind(node) == "PIVOT":
        return node  # its USING takes only a single aggregate
    if syntax.kind(node) == "SELECT_NODE":
        items = [_named(each) if _calls(each, names) else each for each in syntax.select(node).items]
        node = syntax.changed_select(node, items=items)
    node = syntax.mapped_parts(node, lambda part: _written_out(part, names))
    return syntax.aliased(in_plain_sql(node), syntax.alias(node)) if _is_call(node, names) else node


def _named(item: Node) -> Node:
    """A column without a name is called after its expression, which is about to change."""
    return item if syntax.alias(item) or syntax.kind(item) == "STAR" else syntax.aliased(item, syntax.render(item))


PICKING = ("min", "max", "any_value", "first", "last", "arbitrary")  # aggregates that give one of their values
# DuckDB's macros that hold an aggregate, besides those in the registry.
_COLLECTING = ("json_group_array", "json_group_object", "json_group_structure", "variant_group_array")


def is_aggregate(node: Node) -> bool:
    return syntax.function(node) in REGISTRY or syntax.function(node) in _COLLECTING


def find_aggregates(*nodes: Node | None) -> Iterator[Node]:
    return (each for node in filter(None, nodes) for each in syntax.walk(node) if is_aggregate(each))


def windows(*nodes: Node | None) -> Iterator[Node]:
    return (each for node in filter(None, nodes) for each in syntax.walk(node) if syntax.kind(each) == "WINDOW")
