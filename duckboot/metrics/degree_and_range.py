"""What a metric's syntax tree tells of its value, whatever the data holds: its degree, and its range.

The degree is the power of the sample size that the metric grows with. An average has degree 0, and a total 1. The
degree is NaN where no one power fits, as in `5e9 - sum(x)`. The range comes from interval arithmetic.
"""

import math

from duckboot.metrics import syntax
from duckboot.metrics.aggregate import ANY, SHARE, UNSIGNED, Range
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.spelling import canonical_name, has_aggregate, is_aggregate, is_nested
from duckboot.metrics.syntax import Node
from duckboot.support.records import record

# A number up to this size beside a sum is a guard or a correction, as in count(*) - 1, and fades as the sample grows.
_SMALL = 100
_EXACT_DIGITS = 9  # powers and shifts that agree to this many places are equal, as 3 * (1 / 3) and 1 are
_TOLERANCE = 10.0**-_EXACT_DIGITS
_ROOTS = {"sqrt": 1 / 2, "cbrt": 1 / 3}
_POWERS = ("pow", "power", "^", "**")
_LOG_BASES = {"ln": math.e, "log": 10, "log10": 10, "log2": 2}
_LIKE_FIRST = {"abs", "@", "nullif", "round", "round_even", "roundbankers", "floor", "ceil", "ceiling", "trunc", "even"}
_LIKE_ALL = {"greatest", "least", "ifnull", "OPERATOR_COALESCE", "OPERATOR_TRY", "OPERATOR_CAST"}
_SYNONYMS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "//": "/", "fdiv": "/"}


@record
class _Growth:
    """The way that a value grows: with k times the data, v becomes k**power * v + shift * ln(k).

    The shift follows logarithms, so that ln(sum(x)) - ln(count(*)) is seen to be steady. This algebra is our own.
    """

    power: float = 0
    shift: float = 0

    @property
    def degree(self) -> float:
        return round(self.power, _EXACT_DIGITS) if abs(self.shift) < _TOLERANCE else math.nan


_STEADY, _MIXED = _Growth(), _Growth(math.nan)


def degree(node: Node) -> float:
    """Return the power of the sample size that a metric grows with, or NaN if no one power fits."""
    return _growth(node).degree


def _growth(node: Node) -> _Growth:
    """Return how an expression of aggregates grows with the sample, from the growth of its parts.

    A total grows in proportion to the sample, an average is steady, and their sum is mixed: no one power fits. `degree`
    reports that power, which tells totals from averages.
    """
    if is_aggregate(node):
        return _Growth(REGISTRY[canonical_name(node)].growth)
    if not has_aggregate(node):
        return _STEADY
    name = syntax.operation(node)
    name = _SYNONYMS.get(name, name)
    parts = syntax.outcomes(node)
    if not any(map(has_aggregate, parts)):
        # A choice among constants moves with its conditions. Any other CASE moves with its outcomes alone.
        name, parts = "choice", syntax.children(node)
    growths = [_growth(part) for part in parts]
    if name in ("+", "-"):
        return _growth_of_sum(name, parts, growths)
    if name in ("*", "/"):
        return _growth_of_product(name, parts, growths)
    if name in ("CASE_EXPR", "if", *_LIKE_ALL):
        return _common_growth(
            [growth for part, growth in zip(parts, growths, strict=True) if not _is_small_constant(part)]
        )
    if syntax.kind(node) in ("COMPARISON", "BETWEEN"):
        sides = [growth for part, growth in zip(parts, growths, strict=True) if syntax.number(part) != 0]
        return _MIXED if math.isnan(_common_growth(sides).degree) else _STEADY
    return _growth_of_function(name, parts, growths)


def _growth_of_sum(operator: str, parts: list[Node], growths: list[_Growth]) -> _Growth:
    """Return how a sum or difference grows with the sample size, given its operands `parts` and their growths.

    Growth tells a total, which doubles with the sample, from an average, which does not.
    The operands must all grow with one power, or the result's is NaN. Small constants, as in count(*) - 1, are ignored.
    The shifts, which are what logarithms gain as the sample grows, are added or subtracted.
    """
    powers = [
        _Growth(growth.power) for part, growth in zip(parts, growths, strict=True) if not _is_small_constant(part)
    ]
    *first, last = (growth.shift for growth in growths)
    return _Growth(_common_growth(powers).power, sum(first) + (last if operator == "+" else -last))


def _growth_of_product(operator: str, parts: list[Node], growths: list[_Growth]) -> _Growth:
    """Return how a product or quotient grows with the sample size, given its operands `parts` and their growths.

    The operands' powers are added or subtracted, so sum(x) / count(*) does not grow. A logarithm of a total grows by a
    shift and not by a power, and a constant factor scales that shift.
    """
    if len(parts) != 2:
        return _MIXED
    left, right = growths
    sign = 1 if operator == "*" else -1
    if left.shift and (factor := syntax.constant(parts[1])):
        return _Growth(left.power, left.shift * factor**sign)
    if right.shift and sign == 1 and (factor := syntax.constant(parts[0])):
        return _Growth(right.power, right.shift * factor)
    return _Growth(left.degree + sign * right.degree)


def _growth_of_function(name: str, parts: list[Node], growths: list[_Growth]) -> _Growth:
    """Return how a function's value grows with the sample size, given its arguments `parts` and their growths.

    Any function of steady values, which do not grow, is steady. Of growing values, only abs, nullif, rounding, powers,
    roots, logarithms, exp, sign and tests for NULL are understood. Any other is mixed: no one power fits it.
    """
    first, *others = growths
    if name in _LIKE_FIRST:
        return _Growth(first.degree)
    if all(growth.degree == 0 for growth in growths):
        return _STEADY
    if name in _POWERS and others and (exponent := syntax.constant(parts[1])) is not None:
        return _Growth(first.degree * exponent)
    if others:
        return _MIXED
    if name in _ROOTS:
        return _Growth(first.degree * _ROOTS[name])
    if name in _LOG_BASES:
        return _Growth(0, first.degree / math.log(_LOG_BASES[name]))
    if name == "exp" and first.power == 0:
        return _Growth(first.shift)
    if name in ("sign", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL") and not math.isnan(first.degree):
        return _STEADY
    return _MIXED


def _common_growth(growths: list[_Growth]) -> _Growth:
    """Return the growth that all of these have, or the mixed one if they differ."""
    first = growths[0]
    alike = all(abs(other.power - first.power) + abs(other.shift - first.shift) < _TOLERANCE for other in growths)
    return first if alike else _MIXED


def _is_small_constant(node: Node) -> bool:
    """Return True for NULL or a small constant, which stops mattering beside a total as the sample grows."""
    if has_aggregate(node):
        return False
    value = syntax.constant(node)
    return syntax.is_null(node) or (value is not None and abs(value) <= _SMALL)


_NEVER_NEGATIVE = ("sqrt", "exp")


def metric_range(node: Node, idle_rows: bool = False) -> Range:
    """Return the least and the greatest value that an expression can have on any data, so as to clip intervals.

    `idle_rows` is True beside a table of assignments, where a unit with no events has a stand-in row. count(*) skips
    that row while a sum may not, so sum(x) / count(*) need not lie within the range of x.
    """
    if (value := syntax.number(node)) is not None:
        return value, value
    if syntax.is_condition(node):
        return SHARE
    name = canonical_name(node) or syntax.operation(node)
    if name in _NEVER_NEGATIVE or _is_fold(node):
        return UNSIGNED
    parts = [part for part in syntax.outcomes(node) if not syntax.is_null(part)]
    if name == "/" and len(parts) == 2 and (share := _range_over_count(parts[0], _strip_guards(parts[1]), idle_rows)):
        return share
    ranges = [metric_range(part, idle_rows) for part in parts]
    if is_aggregate(node):
        return REGISTRY[name].limits(ranges[0] if ranges else ANY)
    if not ranges or (name in ("nullif", "-") and len(parts) < len(syntax.children(node))):
        return ANY
    if name in ("CASE_EXPR", "if", "OPERATOR_COALESCE", "ifnull"):
        return _hull(*ranges)
    if name in ("greatest", "least"):
        return _range_of_extreme(name, parts, ranges)
    if name == "nullif" or syntax.is_cast(node, "DOUBLE") or (syntax.kind(node) == "CAST" and ranges[0] == SHARE):
        return ranges[0]
    return _range_of_operator(name, ranges)


def _is_fold(node: Node) -> bool:
    """Return True for an absolute value or a square, each of which drops its argument's sign."""
    name, parts = syntax.operation(node), syntax.children(node)
    if name in _POWERS:
        return len(parts) == 2 and syntax.constant(parts[1]) == 2
    return name in ("abs", "@") or (name == "*" and syntax.same_sql(parts[:1], parts[1:]))


def _range_of_extreme(name: str, parts: list[Node], ranges: list[Range]) -> Range:
    """Return the range of `greatest` or `least`. They skip NULLs, so only a constant is sure to hold them back."""
    low, high = _hull(*ranges)
    constants = [value for value in map(syntax.number, parts) if value is not None]
    return (max([low, *constants]), high) if name == "greatest" else (low, min([high, *constants]))


def _range_of_operator(name: str, ranges: list[Range]) -> Range:
    """Return the range of +, -, * or / from its operands' ranges. Any other operation is unbounded.

    So is a quotient whose divisor may be negative. A range is the least and the greatest possible value.
    """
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

    Such a quotient is a share or a mean, which interval arithmetic alone would take for unbounded. `idle_rows` is True
    if units with no events have stand-in rows, which count(*) skips but `top` may add up.
    """
    if canonical_name(bottom) != "count" or syntax.filter_of(bottom):
        return None
    if syntax.is_cast(top, "DOUBLE"):
        return _range_over_count(syntax.children(top)[0], bottom, idle_rows)
    name = canonical_name(top)
    parts = syntax.arguments(top) if name else []
    if name == "*" and len(parts) == 2:
        for factor, other in (parts, parts[::-1]):
            if (value := syntax.number(factor)) is not None and (share := _range_over_count(other, bottom, idle_rows)):
                return _range_of_product(share, (value, value))
    if name not in ("count", "count_if", "sum") or is_nested(top) != is_nested(bottom):
        return None
    counted = syntax.arguments(bottom)
    counts_no_more = syntax.is_distinct(top) or not syntax.is_distinct(bottom)
    if name == "count" and counts_no_more and syntax.same_sql(parts, counted):
        return SHARE
    if counted or idle_rows or not parts:
        return None
    return _hull(metric_range(parts[0]), (0, 0)) if name == "sum" else SHARE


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
