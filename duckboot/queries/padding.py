"""`calendar LEFT JOIN events`: a fixed row that no unit matches is kept, with NULLs for the sample's columns.

Whether such a row is there depends on all the units at once. That is harmless only if it adds nothing to any aggregate.
"""

from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.spelling import canonical
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.clauses import Clauses

_CURE = "Aggregate the sample first, and then join."
_STRICT = {"+", "-", "*", "/", "//", "%", "OPERATOR_CAST", "OPERATOR_NOT", "abs", "~~", "COMPARE_BETWEEN"}
_STRICT |= {f"COMPARE_{each}" for each in "EQUAL NOTEQUAL LESSTHAN GREATERTHAN".split()}
_STRICT |= {"COMPARE_LESSTHANOREQUALTO", "COMPARE_GREATERTHANOREQUALTO"}


def after_where(reading: QueryBinder, select: Clauses) -> Clauses:
    """A condition that NULLs cannot meet drops the unmatched rows."""
    if not (select.rows.padded and select.where):
        return select
    conditions = [each for each in syntax.conjuncts(select.where) if _reads_sample(reading, select, each)]
    if any(_is_false(reading, select, each) for each in conditions):
        return replace(select, rows=replace(select.rows, padded=False))
    if conditions:
        reading.refuse("WHERE", conditions[0], f"asks whether any unit of the sample matches a fixed row. {_CURE}")
    return select


def matched(reading: QueryBinder, select: Clauses, measures: list[Node]) -> Node:
    """The condition for the rows that count. The others must add nothing to the measures."""
    for key in (each for each in select.keys if _reads_sample(reading, select, each)):
        reading.refuse("GROUP BY", key, f"is NULL for the rows that an outer join keeps without a unit. {_CURE}")
    for call in measures:
        if not _ignores(reading, select, call):
            cure = "Aggregate a column of the sample, as in count(id)."
            reading.refuse("", call, f"would take in the rows that an outer join keeps without a unit. {cure}")
    assert select.rows.unit
    condition = syntax.filled("unit IS NOT NULL", unit=select.rows.unit)
    for binding, column in {each: None for call in measures for each in _sampled(reading, select, call)}:
        condition = syntax.filled("one OR other IS NOT NULL", one=condition, other=syntax.reference(binding, column))
    return condition


def _ignores(reading: QueryBinder, select: Clauses, call: Node) -> bool:
    condition = syntax.filter_of(call)
    if condition and _is_false(reading, select, condition):
        return True
    values = [_unmatched(reading, select, each) for each in syntax.arguments(call)]
    adds_up = canonical(call) in ("sum", "count_if")
    return any(syntax.is_null(each) or (adds_up and syntax.number(each) == 0) for each in values)


def _is_false(reading: QueryBinder, select: Clauses, condition: Node) -> bool:
    if syntax.operation(condition) in ("OPERATOR_IS_NOT_NULL", "COMPARE_IN"):
        condition = syntax.children(condition)[0]
    elif syntax.operation(condition) == "CONJUNCTION_AND":
        return any(_is_false(reading, select, each) for each in syntax.conjuncts(condition))
    return syntax.is_null(_unmatched(reading, select, condition))


def _unmatched(reading: QueryBinder, select: Clauses, node: Node) -> Node:
    """The expression in a row that no unit matches, as far as its form shows that."""
    null, parts, operation = syntax.filled("NULL"), syntax.children(node), syntax.operation(node)
    if syntax.is_column(node):
        return null if _reads_sample(reading, select, node) else node
    values = [_unmatched(reading, select, each) for each in parts]
    if operation in _STRICT and any(map(syntax.is_null, values)):
        return null
    if operation in ("OPERATOR_COALESCE", "ifnull"):
        return next((each for each in values if not syntax.is_null(each)), null)
    if syntax.kind(node) == "CASE" or operation == "if":
        conditions = [each for each in parts if not any(each is other for other in syntax.outcomes(node))]
        if all(_is_false(reading, select, each) for each in conditions):
            return _unmatched(reading, select, syntax.outcomes(node)[-1])
    return node


def _sampled(reading: QueryBinder, select: Clauses, node: Node) -> list[tuple[str, str]]:
    found = reading.references(node)
    return [(binding.alias, column.name) for binding, column in found if binding.alias in select.rows.sampled]


def _reads_sample(reading: QueryBinder, select: Clauses, node: Node) -> bool:
    return bool(_sampled(reading, select, node))
