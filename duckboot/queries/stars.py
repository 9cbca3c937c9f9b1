"""Writes out * and COLUMNS."""

import re
from collections.abc import Iterator
from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.scopes import Listed, Scope

_CURE = "cannot be written out here. List its columns."


def written_out(reading: QueryBinder, items: list[Node], scope: Scope) -> Iterator[tuple[str, Node]]:
    """Each column's name and expression. The name is empty where DuckDB makes one up."""
    for item in items:
        stars = list(_stars(item))
        if not stars:
            yield syntax.alias(item), item
            continue
        if syntax.is_operator(item) and syntax.arguments(item)[0] is stars[0] and "~" in syntax.operation(item):
            reading.refuse("SELECT", item, _CURE)
        for each, found in _columns(reading, stars[0], scope):
            name = syntax.alias(item)
            yield (
                found.expand(name.replace("\\0", r"\g<0>")) if found and name else name or each.name,
                _with(item, each),
            )


def _stars(node: Node) -> Iterator[Node]:
    """That of count(*) is none."""
    if syntax.kind(node) == "STAR":
        yield node
    elif syntax.function(node) != "count" or any(syntax.kind(each) != "STAR" for each in syntax.arguments(node)):
        for child in syntax.children(node):
            yield from _stars(child)
    else:
        yield from (each for each in syntax.arguments(node) if syntax.star(each).pattern)


def _with(node: Node, column: Listed) -> Node:
    return column.node if syntax.kind(node) == "STAR" else syntax.mapped(node, lambda each: _with(each, column))


def _columns(reading: QueryBinder, node: Node, scope: Scope) -> Iterator[tuple[Listed, re.Match[str] | None]]:
    star = syntax.star(node)
    if star.pattern and syntax.kind(star.pattern) == "STAR":
        yield from _columns(reading, star.pattern, scope)
        return
    pattern = _pattern(reading, node, star.pattern)
    for each in _of_table(reading, node, scope) if star.table else scope.listed:
        name = each.name.lower()
        if any(own == name and (not table or table in each.tables) for table, own in star.excluded):
            continue
        if found := re.search(pattern, each.name):
            changed = replace(each, name=star.renamed.get(name, each.name), node=star.replaced.get(name, each.node))
            yield changed, found if star.pattern else None


def _pattern(reading: QueryBinder, star: Node, given: Node | None) -> str:
    if given is None:
        return ""
    if syntax.text(given):
        return syntax.text(given)
    return reading.refuse("SELECT", star, _CURE)


def _of_table(reading: QueryBinder, star: Node, scope: Scope) -> list[Listed]:
    name = syntax.star(star).table
    for binding in scope.bindings:
        if binding.name == name:
            return [Listed(c.name, binding.reference(c.name), frozenset([name])) for c in binding.relation.columns]
    return reading.refuse("SELECT", star, _CURE)
