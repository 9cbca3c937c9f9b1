"""PIVOT as a GROUP BY with filters, and UNPIVOT as a UNION ALL."""

import itertools
from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node, Pivot, PivotAxis
from duckboot.queries.binder import QueryBinder
from duckboot.queries.expressions import Binder
from duckboot.queries.relations import Relation
from duckboot.queries.resolver.calls import find_aggregates, is_aggregate
from duckboot.queries.resolver.parsing import ANY_VALUE
from duckboot.queries.rows import Rows, both
from duckboot.queries.scopes import Scope
from duckboot.queries.stars import written_out
from duckboot.queries.tables import of_relation
from duckboot.request import limits
from duckboot.support.quoting import identifier, literal

_SOURCE = "duckboot_pivoted"


def pivoted(reading: QueryBinder, table: Node, scope: Scope) -> Rows:
    pivot = syntax.pivot(table)
    source = reading.read(reading, syntax.new_select([syntax.filled("*")], pivot.source), scope)
    named = syntax.named_table(_SOURCE, syntax.alias(pivot.source) or "".join(syntax.table_path(pivot.source)[-1:]))
    rows = of_relation(reading, source, named, _SOURCE)
    binder = Binder(reading, scope.inside(rows.bindings, rows.listed))
    query = _stacked(binder, pivot, source) if pivot.value_names else _grouped(binder, pivot, rows, named)
    inner = replace(scope, ctes={**scope.ctes, _SOURCE: lambda: source})
    return of_relation(reading, reading.read(reading, query, inner), table, "")


def _grouped(binder: Binder, pivot: Pivot, rows: Rows, source: Node) -> Node:
    measures = pivot.aggregates or [syntax.filled("count(*)")]
    used = [*measures, *(each for axis in pivot.axes for each in axis.expressions)]
    taken = {column.name for each in used for _, column in binder.reading.references(binder.bound(each))}
    keys = [syntax.reference(name) for name in pivot.groups or (c.name for c in rows.listed if c.name not in taken)]
    combinations = list(itertools.islice(itertools.product(*(_values(binder, a, rows) for a in pivot.axes)), 1 << 16))
    if len(combinations) * len(measures) > limits.METRICS:
        binder.reading.refuse("PIVOT", None, f"gives more than the limit of {limits.METRICS} columns. Use GROUP BY.")
    items = list(keys)
    for combination, measure in itertools.product(combinations, measures):
        condition = None
        for _, own in combination:
            condition = both(condition, own)
        suffix = syntax.alias(measure) or (syntax.render(measure) if measures[1:] else "")
        name = "_".join([*(name for name, _ in combination), *filter(None, [suffix])])
        items.append(syntax.aliased(_filtered(measure, condition), name))
    return syntax.new_select(items, source, keys=keys, grouping_sets=[list(range(len(keys)))] if keys else [])


def _values(binder: Binder, axis: PivotAxis, rows: Rows) -> list[tuple[str, Node]]:
    """Each new column's name, and the condition for its rows."""
    reading = binder.reading
    if len(axis.expressions) != 1 or not axis.values or not all(each.values for each in axis.values):
        reading.refuse("PIVOT ON", axis.expressions[0], "needs one expression, and constants after any IN.")
    [expression] = axis.expressions
    if syntax.text(axis.values[0].values[0]) == ANY_VALUE:
        text = syntax.filled("value::VARCHAR", value=binder.bound(expression))
        listed = (
            f"SELECT DISTINCT #1 FROM ({syntax.render(syntax.new_select([text], rows.table))}) WHERE #1 IS NOT NULL"
        )
        found = reading.catalog.rows(reading.statement(f"{listed} ORDER BY 1 ASC LIMIT {limits.METRICS + 1}"))
        return [(name, syntax.filled(f"value::VARCHAR = {literal(name)}", value=expression)) for (name,) in found]
    values = []
    for each in axis.values:
        [given] = each.values
        if syntax.is_column(given):  # a bare word is text here
            given = syntax.filled(literal(syntax.column_path(given)[-1]))
        [(shown,)] = reading.catalog.rows(f"SELECT coalesce(({syntax.render(given)})::VARCHAR, 'NULL')")
        values.append(
            (each.name or shown, syntax.filled("one IS NOT DISTINCT FROM other", one=expression, other=given))
        )
    return values


def _filtered(node: Node, condition: Node | None) -> Node:
    if is_aggregate(node):
        return syntax.with_filter(node, both(syntax.filter_of(node), condition))
    return syntax.mapped(node, lambda each: _filtered(each, condition)) if any(find_aggregates(node)) else node


def _stacked(binder: Binder, pivot: Pivot, source: Relation) -> Node:
    reading, [axis, *more] = binder.reading, pivot.axes
    given = [(each.name, value) for each in axis.values for value in each.values]
    columns = [
        (name, reading.column(binder.bound(node)))
        for name, value in given
        for _, node in written_out(reading, [value], binder.scope)
    ]
    if more or pivot.value_names[1:] or not all(column for _, column in columns):
        reading.refuse("UNPIVOT", None, "is understood only for plain columns and one value. Use UNION ALL.")
    stacked = {column.name: name or column.name for name, column in columns if column}
    kept = [identifier(each.name) for each in source.columns if each.name not in stacked]
    branches = []
    for column, name in stacked.items():
        items = [*kept, f"{literal(name)} AS {identifier(axis.names[0])}"]
        items.append(f"{identifier(column)} AS {identifier(pivot.value_names[0])}")
        where = "" if pivot.keeps_nulls else f" WHERE {identifier(column)} IS NOT NULL"
        branches.append(f"SELECT {', '.join(items)} FROM {_SOURCE}{where}")
    return syntax.parse_query(" UNION ALL ".join(branches), "UNPIVOT")
