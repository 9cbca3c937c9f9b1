"""Finds a query's aggregates and windows, and expands its scalar macros and the aggregates that DuckDB lacks."""

import re
from collections.abc import Container, Iterator

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.evaluation import is_built_in
from duckboot.metrics.plain_sql import FORMS, in_plain_sql
from duckboot.metrics.syntax import Node
from duckboot.queries.resolver.catalog import Catalog
from duckboot.queries.resolver.parsing import PIVOT_PLACEHOLDER, parse_query, refuse

PICKING = ("min", "max", "any_value", "first", "last", "arbitrary")  # aggregates that return one of their inputs
VOLATILE = "random uuid uuidv4 uuidv7 gen_random_uuid nextval currval setval setseed".split()  # they differ each run
# These are DuckDB's built-in macros that hold an aggregate, besides those in the registry.
_AGGREGATING_MACROS = ("json_group_array", "json_group_object", "json_group_structure", "variant_group_array")
_OWN_AGGREGATE_CALL = re.compile(rf"\b({'|'.join(FORMS)})\"?\s*\(", re.IGNORECASE)


def is_aggregate(node: Node) -> bool:
    return syntax.function(node) in REGISTRY or syntax.function(node) in _AGGREGATING_MACROS


def find_aggregates(*expressions: Node | None) -> Iterator[Node]:
    """Yield the aggregate calls in the expressions, without looking into subqueries."""
    return (node for tree in filter(None, expressions) for node in syntax.walk(tree) if is_aggregate(node))


def find_windows(*expressions: Node | None) -> Iterator[Node]:
    """Yield the window calls in the expressions, without looking into subqueries."""
    return (node for tree in filter(None, expressions) for node in syntax.walk(tree) if syntax.kind(node) == "WINDOW")


def reads_other_rows(expression: Node) -> bool:
    """Return whether an expression holds an aggregate or a window."""
    return any(find_aggregates(expression)) or any(find_windows(expression))


def expand_macro(catalog: Catalog, call: Node) -> Node:
    """Return the body of a user's macro in place of its call, if the body hides something that matters to resampling.

    That is an aggregate, a window, a subquery or a volatile function. Any other call comes back as it is. Raise a
    Refusal for a call that cannot be seen into.
    """
    name = syntax.function(call) or ""
    is_named_as_ours = name in REGISTRY and not REGISTRY[name].in_duckdb
    if is_built_in(name) and not is_named_as_ours:
        return call
    macros = catalog.macros
    if name.startswith("boot_"):
        refuse("", call, "gives an interval of its own. Use the plain aggregate.")
    if name not in macros.overloads:
        if syntax.receiver(call):
            refuse("", call, "is a macro outside the search path, which is not seen into. Write it out.")
        return call
    body = macros.expanded(call)
    has_subquery = any(syntax.kind(node) == "SUBQUERY" for node in syntax.walk(body))
    if has_subquery and syntax.arguments(call):
        refuse("", call, "is a macro that holds a subquery. Write it out.")
    if is_named_as_ours:
        return body  # left as a call, it would pass for our aggregate of that name
    is_volatile = any(syntax.function(node) in VOLATILE for node in syntax.walk(body))
    return body if has_subquery or is_volatile or reads_other_rows(body) else call


def own_aggregates_in(text: str) -> set[str]:
    """Return the aggregates that the text may call among those that only duckboot has, such as `auc`."""
    return set(map(str.lower, _OWN_AGGREGATE_CALL.findall(text)))


def expand_own_aggregates(text: str, catalog: Catalog) -> str:
    """Return the query with plain SQL in place of each aggregate that DuckDB lacks, so that DuckDB can run it.

    A user's macro of the same name wins. A PIVOT without IN cannot be printed again, so its query stays as it is.
    """
    names = {name for name in own_aggregates_in(text) if name not in catalog.macros.overloads}
    if not names:
        return text
    query = parse_query(text, "The query")
    if not _holds_call(query, names) or PIVOT_PLACEHOLDER in syntax.render(query):
        return text
    return syntax.render(_replace_with_plain_sql(query, names))


def _is_call(node: Node, names: Container[str]) -> bool:
    return syntax.is_expression(node) and syntax.function(node) in names and not syntax.is_macro(node)


def _holds_call(tree: Node, names: Container[str]) -> bool:
    return any(_is_call(node, names) for node in syntax.walk_parts(tree))


def _replace_with_plain_sql(node: Node, names: Container[str]) -> Node:
    """Return a copy of a tree with plain SQL for each call of the named aggregates. Its columns keep their names.

    Those are our own aggregates, such as auc, which DuckDB could not run. A PIVOT is left as it is.
    """
    if syntax.kind(node) == "PIVOT":
        return node  # its USING takes only a single aggregate
    if syntax.kind(node) == "SELECT_NODE":
        items = [_pin_name(item) if _holds_call(item, names) else item for item in syntax.select(node).items]
        node = syntax.with_clauses(node, items=items)
    node = syntax.map_parts(node, lambda part: _replace_with_plain_sql(part, names))
    return syntax.with_alias(in_plain_sql(node), syntax.alias(node)) if _is_call(node, names) else node


def _pin_name(item: Node) -> Node:
    """Return a SELECT item with an alias. Without one it is named after its expression, which is about to change."""
    return item if syntax.alias(item) or syntax.kind(item) == "STAR" else syntax.with_alias(item, syntax.render(item))
