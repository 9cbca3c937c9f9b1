"""Decides which level a query is at, and hands it to the file for that level."""

from dataclasses import replace
from functools import cache, partial

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Cte, Node
from duckboot.queries import clauses
from duckboot.queries.above import above, fixed
from duckboot.queries.across import across
from duckboot.queries.binder import QueryBinder
from duckboot.queries.clauses import Clauses
from duckboot.queries.joins import FEEDBACK, rows_of
from duckboot.queries.padding import after_where
from duckboot.queries.relations import Column, Dependence, Level, Relation
from duckboot.queries.resolver.calls import find_aggregates, windows
from duckboot.queries.rows import check_paired, connects, equal_pairs, equalities
from duckboot.queries.scopes import Scope
from duckboot.queries.tables import packed, renamed
from duckboot.queries.unions import combined
from duckboot.queries.within import groups_within, within
from duckboot.support.quoting import identifier


def read(reading: QueryBinder, query: Node, scope: Scope) -> Relation:
    is_result, scope = scope.is_result, replace(scope, is_result=False)
    for cte in syntax.ctes(query):
        scope = replace(scope, ctes={**scope.ctes, cte.name.lower(): cache(partial(_of_cte, reading, cte, scope))})
    query = syntax.without_ctes(query)
    syntax.mapped_modifiers(query, partial(_check_constant, reading), "LIMIT")
    if syntax.kind(query) == "SET_OPERATION_NODE":
        return combined(reading, query, scope)
    if syntax.select(query).sampled:
        reading.refuse("USING SAMPLE", None, "picks other rows each time. Filter by a hash of the unit.")
    rows = rows_of(reading, syntax.select(query).source, scope)
    select = clauses.bound(reading, query, rows, scope.inside(rows.bindings, rows.listed))
    known = rows.equalities + equalities(reading, equal_pairs(select.where))
    if rows.level is Level.FIXED and reading.units.computed:
        select = _with_computed_unit(reading, select)
    if select.rows.level is Level.WITHIN:
        for pairing in rows.pairings:
            check_paired(reading, pairing, known, rows.table, select.where)
        if reading.measures(select.where):
            reading.refuse("WHERE", _first_varying(reading, select.where), FEEDBACK)
        outside = frozenset(each.alias for each, _ in reading.references(select.query())) - rows.sampled
        if not connects(reading, known, rows.sampled, outside):
            return _of_sample(reading, after_where(reading, select), is_result)
        return _of_outer_unit(reading, select)
    everything = [*select.later, *select.keys, *filter(None, [select.where])]
    if rows.level is Level.ABOVE or reading.reads_above(everything) or reading.measures(*everything):
        return above(reading, select, is_result)
    return fixed(reading, select)


def _of_sample(reading: QueryBinder, select: Clauses, is_result: bool) -> Relation:
    if select.modifiers.distinct and not select.distinct_on and not (select.aggregates or select.windows):
        positions = list(range(len(select.items)))
        plain = syntax.without_modifiers(select.modified, "DISTINCT")
        keys = [syntax.filled("coalesce(key)", key=e) if syntax.kind(e) == "CONSTANT" else e for e in select.items]
        select = replace(select, modified=plain, keys=keys, grouping_sets=[positions])
    if select.aggregates and not groups_within(reading, select, is_result):
        return across(reading, select, is_result)
    return within(reading, select)


def _of_outer_unit(reading: QueryBinder, select: Clauses) -> Relation:
    """A subquery that is tied to the outer row's unit sees no other, so to that row it is as good as fixed."""
    for each in select.later:
        if reading.measures(each):
            reading.refuse("", each, FEEDBACK)
    reading.steady_counts |= select.rows.dependence.counts
    rows = replace(select.rows, level=Level.FIXED, dependence=Dependence())
    return fixed(reading, replace(select, rows=rows))


def _with_computed_unit(reading: QueryBinder, select: Clauses) -> Clauses:
    """No table has the unit, so it begins at the SELECT that gives an expression its name."""
    items = dict(zip(map(str.lower, select.names), select.items, strict=True))
    parts = [items.get(name.lower()) for name in reading.units.names]
    found = [each for each in parts if each and not (any(find_aggregates(each)) or any(windows(each)))]
    if len(found) < len(parts) or not select.rows.dependence.unlinked:
        return select
    columns = [reading.column(each) for each in found]
    if all(each and each.origin for each in columns):
        for part, column in enumerate(columns):
            assert column and column.origin
            reading.units.link(column.origin, part)
    for name in select.rows.dependence.unlinked:
        reading.unlinked.pop(name, None)
    return replace(select, rows=replace(select.rows, level=Level.WITHIN, unit=packed(found), computed=tuple(found)))


def _of_cte(reading: QueryBinder, cte: Cte, scope: Scope) -> Relation:
    if syntax.kind(cte.query) == "RECURSIVE_CTE_NODE":
        return _recursive(reading, cte)
    return renamed(read(reading, cte.query, scope), cte.columns)


def _recursive(reading: QueryBinder, cte: Cte) -> Relation:
    """One that reads no table, as a calendar does, is fixed."""
    parts = list(filter(syntax.is_table, syntax.walk_parts(cte.query)))
    names = {".".join(syntax.table_path(each)).lower() for each in parts} - {"", cte.name.lower()}
    if names or any(syntax.kind(each) == "TABLE_FUNCTION" for each in parts):
        reading.refuse(f"WITH RECURSIVE {cte.name!r}", None, "reads a table. Store its rows in a table first.")
    name = identifier(cte.name)
    columns = f"({', '.join(map(identifier, cte.columns))})" if cte.columns else ""
    sql = f"WITH RECURSIVE {name}{columns} AS ({syntax.render(cte.query)}) FROM {name}"
    columns_found = tuple(Column(each) for each, _ in reading.catalog.describe(sql))
    return Relation(syntax.parse_query(sql, "A query"), columns_found, Level.FIXED)


def _check_constant(reading: QueryBinder, limit: Node) -> Node:
    if any(syntax.kind(each) in ("SUBQUERY", "COLUMN_REF") for each in syntax.walk(limit)):
        reading.refuse("LIMIT", limit, "is worked out from the data. Write it as a number.")
    return limit


def _first_varying(reading: QueryBinder, condition: Node | None) -> Node:
    assert condition
    return next(each for each in syntax.conjuncts(condition) if reading.measures(each))
