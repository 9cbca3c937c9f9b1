"""A SELECT over rows of the sample that keeps each unit's apart. It runs once, as written."""

from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.catalog import is_temporal
from duckboot.queries.clauses import Clauses
from duckboot.queries.joins import FEEDBACK
from duckboot.queries.relations import UNIT, Column, Dependence, Level, Relation
from duckboot.queries.resolver.calls import find_aggregates
from duckboot.queries.rows import names_the_unit, stays_within
from duckboot.queries.units import Kind


def groups_within(reading: QueryBinder, select: Clauses, is_result: bool) -> bool:
    """Whether each of its groups lies within a unit."""
    sets = [[select.keys[position] for position in each] for each in select.grouping_sets or [[]]]
    named = [names_the_unit(reading, select.rows, each) for each in sets]
    if any(named) and not all(named):
        reading.refuse("GROUP BY", None, "has the unit in some of its grouping sets only. Leave the unit out of them.")
    if all(named) or is_result or sets[1:] or select.rows.padded or reading.measures(*select.keys):
        return all(named)
    return stays_within(reading, select.rows, select.where, sets[0])


def within(reading: QueryBinder, select: Clauses) -> Relation:
    rows, modifiers = select.rows, select.modifiers
    assert rows.unit
    cure = "Add the unit to it" if reading.units.kind is Kind.NAMED else "Give [[unit]], and add that to it"
    if rows.padded:
        reason = "keeps rows that no unit matches. Aggregate in the same SELECT, or aggregate first and then join."
        reading.refuse("An outer join from a table without the unit", None, reason)
    for each in [*select.later, *select.keys]:
        if reading.measures(each):
            reading.refuse("", each, FEEDBACK)
    for each in select.windows:
        partitions = syntax.window(each).partitions
        if not (_is_calendar_end(reading, select, each) or stays_within(reading, rows, select.where, partitions)):
            reason = f"runs over the rows of several units. {cure} as PARTITION BY, or use the window after a GROUP BY."
            reading.refuse("The window", each, reason)
    if modifiers.distinct and not stays_within(reading, rows, select.where, select.distinct_on or select.items):
        reading.refuse("DISTINCT", None, f"keeps one of several units' rows. {cure}, or use GROUP BY.")
    if modifiers.limited:
        reading.refuse(
            "LIMIT",
            None,
            "keeps some units' rows at the cost of others', so a resample would keep different ones. "
            "Pick them by a condition on their own values.",
        )
    note_steady(reading, select)
    unit = syntax.filled("any_value(unit)", unit=rows.unit) if select.aggregates else rows.unit
    columns = (rows.column(reading, each) or Column("") for each in select.items)
    named = tuple(replace(column, name=name) for column, name in zip(columns, select.names, strict=True))
    if select.grouping_sets[1:]:
        named = tuple(replace(each, origin=None) for each in named)
    return Relation(select.query(**{UNIT: unit}), named, Level.WITHIN, Dependence())


def note_steady(reading: QueryBinder, select: Clauses) -> None:
    """The groups that rows of the sample are joined to, or tested against, are taken to be in every resample."""
    reading.steady_counts |= select.rows.dependence.counts
    for each in [*select.later, *select.keys, *filter(None, [select.where])]:
        for relation in reading.subqueries(each):
            reading.steady_counts |= relation.dependence.counts


def _is_calendar_end(reading: QueryBinder, select: Clauses, node: Node) -> bool:
    """Whether it is the first or last date of all, which is fixed."""
    window = syntax.window(node)
    if window.function not in ("min", "max") or window.partitions or window.orders:
        return False
    [argument] = window.arguments[:1]
    if reading.is_correlated(select.query()):
        return False
    dated = argument if any(find_aggregates(argument)) else syntax.filled("min(value)", value=argument)
    return is_temporal(reading.types([dated], select.rows.table)[0])
