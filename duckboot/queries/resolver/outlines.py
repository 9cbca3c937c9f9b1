"""Reads an outline: an expression in which each column, aggregate, window or subquery has become `operandN`.

An outline shows how a figure grows with the sample, and whether it jumps at a cut-off.
"""

from duckboot.metrics import syntax
from duckboot.metrics.degree_and_range import degree
from duckboot.metrics.syntax import Node
from duckboot.queries.resolver.values import (
    ValueFacts,
    merged,
)

_STEPS = ("COMPARE_IN", "COMPARE_NOT_IN", "sign", "floor", "ceil", "ceiling", "trunc")  # they jump at cut-offs


def operands_in(outline: Node, operands: list[ValueFacts]) -> list[ValueFacts]:
    """Return those of an expression's operands that a part of its outline reads."""
    paths = filter(None, map(syntax.column_path, syntax.walk(outline)))
    return [operands[int(path[0].removeprefix("operand"))] for path in paths]


def has_cut_off(outline: Node, operands: list[ValueFacts]) -> bool:
    """Return whether an expression compares groups' figures with each other or with a cut-off, and not with units'.

    A test for zero is taken to guard a division, and the first and the last date are all but fixed.
    """
    for node in syntax.walk(outline):
        if syntax.kind(node) in ("COMPARISON", "BETWEEN") or syntax.operation(node) in _STEPS:
            compared = operands_in(node, operands)
            is_guard = any(syntax.number(side) == 0 for side in syntax.children(node)) and all(
                operand.degrees == {1} for operand in compared
            )
            if merged(each for each in compared if not each.is_time).is_group_figure and not is_guard:
                return True
    return False


def degree_of(outline: Node, degrees: tuple[float | None, ...]) -> float:
    """Return the degree of an expression whose operands have these degrees, with None for a label."""
    powers = {
        f"operand{position}": syntax.from_template(f"pow(sum(x), {power})")
        for position, power in enumerate(degrees)
        if power is not None
    }
    return degree(syntax.substitute_columns(outline, powers))
