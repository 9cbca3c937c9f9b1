"""UNION, INTERSECT and EXCEPT."""

from collections.abc import Sequence
from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.expressions import note_equal
from duckboot.queries.relations import Column, Dependence, Level, Relation, union_of
from duckboot.queries.scopes import Scope


def combined(reading: QueryBinder, query: Node, scope: Scope) -> Relation:
    operation = syntax.set_operation(query)
    if syntax.modifiers(query).orders or syntax.modifiers(query).limited:
        # Its ORDER BY and LIMIT are read as those of a SELECT round it.
        inner = syntax.bracketed(syntax.without_modifiers(query, "ORDER", "LIMIT"), "")
        outer = syntax.with_modifiers_of(syntax.new_select([syntax.filled("*")], inner), query)
        return reading.read(reading, outer if syntax.modifiers(query).limited else syntax.inner_query(inner), scope)
    branches = [reading.read(reading, each, scope) for each in operation.branches]
    name = operation.operator.removesuffix("_BY_NAME")
    stacks = _stacks(branches, operation.operator.endswith("_BY_NAME"))
    columns = tuple(_merged(reading, each, len(branches)) for each in stacks)
    whole = syntax.with_branches(query, [each.query for each in branches])
    keeps_all = name == "UNION" and operation.keeps_duplicates
    levels = {each.level for each in branches}
    if Level.WITHIN in levels:
        if len(levels) > 1:
            reason = "mixes rows that have a unit with rows that have none. Give each side the unit, or aggregate both."
            reading.refuse(name, None, reason)
        parts = {each.unit_part for each in columns if not each.sparse} - {None}
        if not keeps_all and len(parts) < reading.units.parts:
            reading.refuse(name, None, "compares the rows of different units. Select the unit too, or use UNION ALL.")
        return Relation(whole, columns, Level.WITHIN)

    dependence = Dependence()
    for each in branches:
        dependence |= each.dependence
    if name != "UNION":
        dependence |= Dependence(deciding=union_of(each.measures for each in columns) | dependence.counts)
    unpicked = None
    if name == "UNION" and any(each.unpicked for each in branches):
        unpicked = syntax.with_branches(query, [each.unpicked or each.query for each in branches])
    return Relation(whole, columns, Level.ABOVE if Level.ABOVE in levels else Level.FIXED, dependence, unpicked)


def _stacks(branches: list[Relation], by_name: bool) -> list[Sequence[Column]]:
    """For each column of the whole, the branches' columns that fill it."""
    if not by_name:
        return list(zip(*(each.columns for each in branches), strict=True))
    stacks: dict[str, list[Column]] = {}
    for column in (column for each in branches for column in each.columns):
        stacks.setdefault(column.name.lower(), []).append(column)
    return list(stacks.values())


def _merged(reading: QueryBinder, stack: Sequence[Column], branches: int) -> Column:
    first = stack[0]
    for one in stack:
        for other in stack:
            note_equal(reading, one, other)
    is_whole = len(stack) == branches
    return replace(
        Column(first.name, measures=union_of(each.measures for each in stack)),
        unit_part=first.unit_part if is_whole and all(each.unit_part == first.unit_part for each in stack) else None,
        sparse=any(each.sparse for each in stack),
        origin=first.origin if all(each.origin == first.origin for each in stack) else None,
    )
