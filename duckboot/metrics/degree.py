"""A metric's degree: the power of the sample size that it grows with, read from its syntax tree.

An average has degree 0, and a total 1. The degree is NaN where no one power fits, as in `5e9 - sum(x)`.
"""

import math
from dataclasses import dataclass

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.spelling import canonical, has_aggregate, is_aggregate
from duckboot.metrics.syntax import Node

# A number up to this size beside a sum is a guard or a correction, as in count(*) - 1, and fades as the sample grows.
_SMALL = 100
_ROOTS = {"sqrt": 1 / 2, "cbrt": 1 / 3}
_LOG_BASES = {"ln": math.e, "log": 10, "log10": 10, "log2": 2}
_LIKE_FIRST = {"abs", "@", "nullif", "round", "round_even", "roundbankers", "floor", "ceil", "ceiling", "trunc", "even"}
_LIKE_ALL = {"greatest", "least", "ifnull", "OPERATOR_COALESCE", "OPERATOR_TRY", "OPERATOR_CAST"}
_SYNONYMS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "//": "/", "fdiv": "/"}


@dataclass(frozen=True)
class _Growth:
    """With k times the data, a value v becomes k**power * v + shift * ln(k)."""

    power: float = 0
    shift: float = 0

    @property
    def degree(self) -> float:
        return round(self.power, 9) if abs(self.shift) < 1e-9 else math.nan


_STEADY, _MIXED = _Growth(), _Growth(math.nan)


def degree(node: Node) -> float:
    return _growth(node).degree


def _growth(node: Node) -> _Growth:
    if is_aggregate(node):
        return _Growth(REGISTRY[canonical(node)].growth)
    if not has_aggregate(node):
        return _STEADY
    name = syntax.operation(node)
    name = _SYNONYMS.get(name, name)
    parts = syntax.outcomes(node)
    if not any(map(has_aggregate, parts)):
        # Only the conditions move it, where otherwise they guard it.
        name, parts = "choice", syntax.children(node)
    growths = [_growth(each) for each in parts]
    if name in ("+", "-"):
        return _of_sum(name, parts, growths)
    if name in ("*", "/"):
        return _of_product(name, parts, growths)
    if name in ("CASE_EXPR", "if", *_LIKE_ALL):
        return _shared([growth for part, growth in zip(parts, growths, strict=True) if not _is_small(part)])
    if syntax.kind(node) in ("COMPARISON", "BETWEEN"):
        sides = [growth for part, growth in zip(parts, growths, strict=True) if syntax.number(part) != 0]
        return _MIXED if math.isnan(_shared(sides).degree) else _STEADY
    return _of_function(name, parts, growths)


def _of_sum(operator: str, parts: list[Node], growths: list[_Growth]) -> _Growth:
    powers = [_Growth(growth.power) for part, growth in zip(parts, growths, strict=True) if not _is_small(part)]
    *first, last = (each.shift for each in growths)
    return _Growth(_shared(powers).power, sum(first) + (last if operator == "+" else -last))


def _of_product(operator: str, parts: list[Node], growths: list[_Growth]) -> _Growth:
    if len(parts) != 2:
        return _MIXED
    left, right = growths
    sign = 1 if operator == "*" else -1
    if left.shift and (factor := syntax.constant(parts[1])):
        return _Growth(left.power, left.shift * factor**sign)
    if right.shift and sign == 1 and (factor := syntax.constant(parts[0])):
        return _Growth(right.power, right.shift * factor)
    return _Growth(left.degree + sign * right.degree)


def _of_function(name: str, parts: list[Node], growths: list[_Growth]) -> _Growth:
    first, *others = growths
    if name in _LIKE_FIRST:
        return _Growth(first.degree)
    if all(each.degree == 0 for each in growths):
        return _STEADY
    if name in ("pow", "power", "^", "**") and others and (exponent := syntax.constant(parts[1])) is not None:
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


def _shared(growths: list[_Growth]) -> _Growth:
    first = growths[0]
    alike = all(abs(each.power - first.power) + abs(each.shift - first.shift) < 1e-9 for each in growths)
    return first if alike else _MIXED


def _is_small(node: Node) -> bool:
    if has_aggregate(node):
        return False
    value = syntax.constant(node)
    return syntax.is_null(node) or (value is not None and abs(value) <= _SMALL)
