"""A SELECT over aggregations' tables, or over fixed ones. It runs as written, on each resample's tables."""

from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.spelling import canonical, unrounded
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.catalog import is_temporal
from duckboot.queries.clauses import Clauses
from duckboot.queries.relations import ROW, Column, Dependence, Level, Measures, Relation
from duckboot.queries.resolver.calls import PICKING, find_aggregates, windows
from duckboot.queries.rows import both


def above(reading: QueryBinder, select: Clauses, is_result: bool, identity: Node | None = None) -> Relation:
    """`identity` tells the rows apart, where their own columns may not."""
    rows, modifiers = select.rows, select.modifiers
    for key in (each for each in select.keys if reading.measures(each)):
        reason = "depends on the sample, so a resample would have other groups. Use FILTER or CASE inside an aggregate."
        reading.refuse("GROUP BY", key, reason)
    reading.summaries += select.aggregates
    entering = rows.dependence.deciding | reading.measures(select.where)
    deciding = entering | reading.measures(select.having, select.qualify)
    if modifiers.limited or select.distinct_on:
        deciding |= reading.measures(*select.orders, *select.distinct_on)

    def column(name: str, item: Node) -> Column:
        measures = reading.measures(item)
        if any(find_aggregates(item)) or any(windows(item)):
            measures |= entering | reading.measures(select.having) | _counts_read(rows.dependence, item)
        if any(binding.alias in rows.nullable for binding, _ in reading.references(item)):
            measures |= rows.dependence.deciding
        own = reading.column(_without_rounding(item))
        return Column(name, measures=measures, direct=own.direct if own and identity else None)

    columns = tuple(map(column, select.names, select.items))
    if modifiers.limited or select.qualify:
        # A count of rows that is picked by may be written out again, and so not be among the columns.
        picked_by = [*select.orders, *filter(None, [select.qualify])]
        deciding = deciding.union(*(column("", each).measures for each in picked_by))
    is_one_row = select.aggregates and not select.keys and not select.having
    dependence = Dependence() if is_one_row else Dependence(rows.dependence.counts, deciding)
    if not is_result:
        return Relation(select.query(), columns, Level.ABOVE, dependence, _unpicked(reading, select, {}))
    if select.keys and not identity:
        identity = _identity(select)
    hidden = {} if identity is None or modifiers.distinct else {ROW: identity}
    pairs = list(zip(select.items, columns, strict=True))
    select = replace(select, items=[_without_rounding(item) if own.measures else item for item, own in pairs])
    columns = tuple(replace(own, decimals=_decimals(item)) for item, own in pairs)
    return Relation(select.query(**hidden), columns, Level.ABOVE, dependence, _unpicked(reading, select, hidden))


def fixed(reading: QueryBinder, select: Clauses) -> Relation:
    """A table that merely lacks the unit may still be a sample, so summing it up needs the user's word."""
    unlinked = select.rows.dependence.unlinked
    for call in [*find_aggregates(*select.later), *select.windows] if unlinked else ():
        if not _is_harmless(reading, select, call):
            reading.summed_alone.append((unlinked, reading.quote(call)))
    columns = (reading.column(each) or Column("") for each in select.items)
    named = tuple(Column(name, origin=own.origin) for own, name in zip(columns, select.names, strict=True))
    return Relation(select.query(), named, Level.FIXED, Dependence(unlinked=unlinked))


def _is_harmless(reading: QueryBinder, select: Clauses, call: Node) -> bool:
    """A date's min or max is fixed. A window that numbers or shifts the rows of each key sums nothing up."""
    if syntax.kind(call) == "WINDOW":
        return bool(syntax.window(call).partitions) and syntax.window(call).function in ("row_number", "lag", "lead")
    if canonical(call) not in ("min", "max") or reading.is_correlated(select.query()):
        return False
    return is_temporal(reading.types([call], select.rows.table)[0])


def _counts_read(dependence: Dependence, item: Node) -> Measures:
    """A sum or a count over groups hangs on which of them a resample has."""
    names = [*map(canonical, find_aggregates(item)), *(syntax.window(each).function for each in windows(item))]
    return dependence.counts if any(name in REGISTRY and name not in PICKING for name in names) else frozenset()


def _unpicked(reading: QueryBinder, select: Clauses, hidden: dict[str, Node]) -> Node | None:
    """Without the clauses that pick rows by the sample, as far as no value of the rows that stay hangs on them."""
    if select.distinct_on and not reading.measures(*select.orders):
        return None
    kinds = ["ORDER", "LIMIT", *["DISTINCT"] * bool(select.distinct_on)]
    loose = replace(select, modified=syntax.without_modifiers(select.modified, *kinds), qualify=None)
    if not any(windows(*select.items)):
        loose = replace(loose, having=None)
        if not select.aggregates:
            rows = replace(select.rows, table=select.rows.unpicked or select.rows.table)
            loose = replace(loose, rows=rows, where=_without_picks(reading, select.where))
    if select.aggregates and not (loose.aggregates or select.keys):
        return None
    is_same = (loose.rows, loose.where, loose.having, loose.qualify) == (
        select.rows,
        select.where,
        select.having,
        select.qualify,
    )
    return None if is_same and not (select.modifiers.limited or select.distinct_on) else loose.query(**hidden)


def _without_picks(reading: QueryBinder, condition: Node | None) -> Node | None:
    if condition is None or not reading.measures(condition):
        return condition
    kept = None
    for each in syntax.conjuncts(condition):
        kept = kept if reading.measures(each) else both(kept, each)
    return kept


def _identity(select: Clauses) -> Node:
    keys = {f"key{position}": each for position, each in enumerate(select.keys)}
    return syntax.filled(f"hash({', '.join(f'{name}, grouping({name})' for name in keys)})", **keys)


def _without_rounding(item: Node) -> Node:
    """Rounding is for show. Resampled, it would turn a smooth figure into one with steps."""
    return unrounded(item, any_value=True)[0]


def _decimals(item: Node) -> int | None:
    return unrounded(item, any_value=True)[1]
