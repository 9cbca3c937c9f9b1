"""The range that a metric keeps whatever the data holds, by interval arithmetic on its syntax tree."""

import math

from duckboot.metrics import syntax
from duckboot.metrics.aggregate import ANY, SHARE, UNSIGNED, Range
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.spelling import canonical, has_aggregate, is_aggregate
from duckboot.metrics.syntax import Node

_NEVER_NEGATIVE = ("abs", "sqrt", "exp")
_ASSOCIATIONS = ("corr", "covar_pop", "covar_samp", "regr_slope", "regr_sxy")


def metric_range(node: Node, idle_rows: bool = False) -> Range:
    """Return the least and the greatest value that an expression can have on any data, so as to clip intervals.

    `idle_rows` is True if some rows stand for units with no events, which count(*) leaves out.
    """
    if (value := syntax.number(node)) is not None:
        return value, value
    if syntax.is_condition(node):
        return SHARE
    name = canonical(node) or syntax.operation(node)
    if name in _NEVER_NEGATIVE:
        return UNSIGNED
    parts = [part for part in syntax.outcomes(node) if not syntax.is_null(part)]
    if name == "/" and len(parts) == 2 and (share := _range_over_count(parts[0], _strip_guards(parts[1]), idle_rows)):
        return share
    ranges = [metric_range(part, idle_rows) for part in parts]
    if is_aggregate(node):
        return REGISTRY[name].limits(ranges[0] if ranges else ANY)
    if not ranges or (name in ("nullif", "-") and len(parts) < len(syntax.children(node))):
        return ANY
    if name in ("CASE_EXPR", "if", "OPERATOR_COALESCE", "ifnull", "greatest", "least"):
        return _hull(*ranges)
    if name == "nullif" or syntax.is_cast(node, "DOUBLE") or (syntax.kind(node) == "CAST" and ranges[0] == SHARE):
        return ranges[0]
    return _range_of_operator(name, ranges)


def has_pole(node: Node) -> bool:
    """Return True if the metric divides by a difference or an association, which noise can take near zero."""
    if is_aggregate(node):
        return False
    parts = syntax.children(node)
    return (syntax.operation(node) == "/" and _is_contrast(parts[-1])) or any(map(has_pole, parts))


def _is_contrast(node: Node) -> bool:
    """Return True if the expression holds a difference of two aggregates, or an association such as a slope."""
    if is_aggregate(node):
        return canonical(node) in _ASSOCIATIONS
    parts = syntax.children(node)
    return (syntax.operation(node) == "-" and sum(map(has_aggregate, parts)) == 2) or any(map(_is_contrast, parts))


def _range_of_operator(name: str, ranges: list[Range]) -> Range:
    """Return the range of +, -, * or / from its operands' ranges. Any other operation is unbounded."""
    if name == "-" and len(ranges) == 1:
        ranges = [(0, 0), *ranges]
    if len(ranges) != 2:
        return ANY
    left, (low, high) = ranges
    if name == "+":
        return left[0] + low, left[1] + high
    if name == "-":
        return left[0] - high, left[1] - low
    if name == "*":
        return _range_of_product(left, (low, high))
    if name == "/" and low >= 0 and high > 0:
        return _range_of_product(left, (1 / high, 1 / low if low else math.inf))
    return ANY


def _range_over_count(top: Node, bottom: Node, idle_rows: bool) -> Range | None:
    """Return the range of top / bottom if `bottom` counts every row that `top` adds up, or else None.

    Such a quotient is a share or a mean, which interval arithmetic alone would take for unbounded.
    """
    if canonical(bottom) != "count" or syntax.filter_of(bottom):
        return None
    if syntax.is_cast(top, "DOUBLE"):
        return _range_over_count(syntax.children(top)[0], bottom, idle_rows)
    name = canonical(top)
    parts = syntax.arguments(top) if name else []
    if name == "*" and len(parts) == 2:
        for factor, other in (parts, parts[::-1]):
            if (value := syntax.number(factor)) is not None and (share := _range_over_count(other, bottom, idle_rows)):
                return _range_of_product(share, (value, value))
    if name not in ("count", "count_if", "sum") or _is_nested(top) != _is_nested(bottom):
        return None
    counted = syntax.arguments(bottom)
    counts_no_more = syntax.is_distinct(top) or not syntax.is_distinct(bottom)
    if name == "count" and counts_no_more and syntax.alike(parts, counted):
        return SHARE
    if counted or idle_rows or not parts:
        return None
    return _hull(metric_range(parts[0]), (0, 0)) if name == "sum" else SHARE


def _is_nested(call: Node) -> bool:
    return any(map(has_aggregate, syntax.children(call)))


def _strip_guards(node: Node) -> Node:
    """Return a denominator without the cast or the nullif that is often written round it."""
    wrapped = syntax.function(node) == "nullif" or syntax.is_cast(node, "DOUBLE")
    return _strip_guards(syntax.children(node)[0]) if wrapped and syntax.children(node) else node


def _range_of_product(left: Range, right: Range) -> Range:
    """Return the range of a product. Zero times infinity is zero here, since no value is really infinite."""
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _hull(*ranges: Range) -> Range:
    """Return the least range that holds all of these."""
    return min(low for low, _ in ranges), max(high for _, high in ranges)
