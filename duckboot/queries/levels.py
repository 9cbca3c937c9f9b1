"""Rewrites a SELECT at each of the three levels: fixed, within a unit, and above the aggregations.

The first two run once, as written. The third runs on the aggregations' tables of every resample.
"""

from dataclasses import replace
from functools import reduce

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.spelling import canonical_name, strip_rounding
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import FEEDBACK, QueryBinder
from duckboot.queries.expressions import BoundSelect
from duckboot.queries.relations import ROW, UNIT, BoundQuery, Measures, QueryColumn, RowDependence, UnitLevel, conjoin
from duckboot.queries.resolver.calls import PICKING, find_aggregates, find_windows, reads_other_rows
from duckboot.queries.resolver.catalog import is_temporal
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.unit_checks import keys_stay_within_unit, source_column


def plan_fixed(binder: QueryBinder, select: BoundSelect) -> BoundQuery:
    """Return a SELECT that reads nothing of the sample, and so is the same in every resample.

    A table that merely lacks the unit may still be a sample. Any aggregate of one is recorded, to be refused later
    unless the table turns out to have a unit.
    """
    unlinked = select.source.dependence.unlinked
    calls = [*find_aggregates(*select.after_grouping), *select.windows]
    if unlinked and not all(_needs_no_interval(binder, select, call) for call in calls):
        binder.unlinked_aggregates.append(unlinked)
    inputs = (binder.column(item) or QueryColumn("") for item in select.items)
    columns = tuple(QueryColumn(name, origin=column.origin) for column, name in zip(inputs, select.names, strict=True))
    return BoundQuery(select.query(), columns, UnitLevel.FIXED, RowDependence(unlinked=unlinked))


def _needs_no_interval(binder: QueryBinder, select: BoundSelect, call: Node) -> bool:
    """Return whether an aggregate or a window may be taken as fixed even if its table is a sample.

    A date's min or max may, and so may a window that only numbers or shifts the rows of each key.
    """
    if syntax.kind(call) == "WINDOW":
        window = syntax.window(call)
        return bool(window.partitions) and window.function in ("row_number", "lag", "lead")
    if canonical_name(call) not in ("min", "max") or binder.is_correlated(select.query()):
        return False
    return is_temporal(binder.types([call], select.source.table)[0])


def plan_within_unit(binder: QueryBinder, select: BoundSelect) -> BoundQuery:
    """Return a SELECT that keeps each unit's rows apart, with the unit as a further column for later clauses to use.

    Such a SELECT gives a unit the same rows whichever other units are drawn, so it runs once, before any resampling.
    Raise a Refusal if that cannot be shown.
    """
    source = select.source
    assert source.unit
    _check_within_unit(binder, select)
    binder.steady_counts |= source.dependence.counts
    binder.assume_subqueries_steady([*select.after_grouping, *select.keys, select.where])
    unit = syntax.from_template("any_value(unit)", unit=source.unit) if select.is_aggregating else source.unit
    inputs = (source_column(binder, source, item) or QueryColumn("") for item in select.items)
    columns = tuple(replace(column, name=name) for column, name in zip(inputs, select.names, strict=True))
    if len(select.grouping_sets) > 1:  # a subtotal's NULL is no copy of a stored value
        columns = tuple(replace(column, origin=None) for column in columns)
    return BoundQuery(select.query(**{UNIT: unit}), columns, UnitLevel.WITHIN)


def _check_within_unit(binder: QueryBinder, select: BoundSelect) -> None:
    """Raise a Refusal if the rows that a SELECT gives for one unit could depend on which other units are drawn."""
    if select.source.keeps_unmatched:
        raise Refusal("An outer join keeps rows that no unit matches, and they are not aggregated.")
    if binder.measures(*select.after_grouping, *select.keys):
        raise Refusal(FEEDBACK)
    for window in select.windows:
        partitions = syntax.window(window).partitions
        if not (_is_first_or_last_date(binder, select, window) or keys_stay_within_unit(binder, select, partitions)):
            raise Refusal("A window runs over the rows of several units.")
    if select.modifiers.distinct and not keys_stay_within_unit(binder, select, select.distinct_on or select.items):
        raise Refusal("DISTINCT keeps one of several units' rows.")
    if select.modifiers.limited:
        raise Refusal("LIMIT keeps some units' rows at the cost of others'.")


def _is_first_or_last_date(binder: QueryBinder, select: BoundSelect, call: Node) -> bool:
    """Return whether a window is `min(date) OVER ()` or `max(date) OVER ()`, which is taken as fixed.

    Any other window over several units' rows is refused, but this one usually just marks where the data starts or ends.
    """
    window = syntax.window(call)
    if window.function not in ("min", "max") or window.partitions or window.orders:
        return False
    if binder.is_correlated(select.query()):
        return False
    argument = window.arguments[0]
    aggregate = argument if any(find_aggregates(argument)) else syntax.from_template("min(value)", value=argument)
    return is_temporal(binder.types([aggregate], select.source.table)[0])


def plan_above_units(
    binder: QueryBinder, select: BoundSelect, is_result: bool, group_id: Node | None = None
) -> BoundQuery:
    """Return a SELECT over aggregations' tables, with a record of how its columns and rows depend on the sample.

    Such a SELECT is run again on each resample's aggregates (measures). `is_result` says that it is the outermost one,
    which loses its final rounding and gains a column that tells its rows apart. `group_id` is that column for a SELECT
    whose rows are the groups of one aggregation.
    """
    source, modifiers = select.source, select.modifiers
    if binder.measures(*select.keys):
        raise Refusal("A key of GROUP BY depends on the sample, so a resample would have other groups.")
    if select.is_aggregating:
        binder.aggregating_selects += 1
    columns = []
    for name, item in zip(select.names, select.items, strict=True):
        copied = binder.column(strip_rounding(item, any_value=True)[0])
        direct = copied.direct if copied and group_id else None
        columns.append(QueryColumn(name, measures=_measures_behind(binder, select, item), direct=direct))
    is_one_row = select.is_aggregating and not select.keys and not select.having
    dependence = RowDependence()
    if not is_one_row:
        dependence = RowDependence(source.dependence.counts, _deciding_measures(binder, select))

    extra_columns = {}
    if is_result:
        row_id = group_id or (_hash_of_keys(select.keys) if select.keys else None)
        if row_id and not modifiers.distinct:
            extra_columns[ROW] = row_id
        # Rounding is for show. Resampled, it would turn a smooth figure into one with steps.
        items = []
        for position, item in enumerate(select.items):
            exact, decimals = strip_rounding(item, any_value=True)
            items.append(exact if columns[position].measures else item)
            columns[position] = replace(columns[position], decimals=decimals)
        select = replace(select, items=items)
    unpicked = _without_picks(binder, select, extra_columns)
    return BoundQuery(select.query(**extra_columns), tuple(columns), UnitLevel.ABOVE, dependence, unpicked)


def _measures_behind(binder: QueryBinder, select: BoundSelect, expression: Node) -> Measures:
    """Return the resampled aggregates that an expression of a SELECT depends on.

    Besides those that it reads, an aggregate or a window depends on whatever decides which rows reach it, and a column
    on the optional side of an outer join depends on whatever decides the match. A column that depends on none is the
    same in every resample, and gets no interval.
    """
    source = select.source
    measures = binder.measures(expression)
    if reads_other_rows(expression):
        measures |= source.dependence.deciding | binder.measures(select.where, select.having)
        functions = [canonical_name(call) for call in find_aggregates(expression)]
        functions += [syntax.window(call).function for call in find_windows(expression)]
        if any(name in REGISTRY and name not in PICKING for name in functions):
            measures |= source.dependence.counts  # a sum or a count of groups depends on which of them a resample has
    if any(binding.alias in source.nullable for binding, _ in binder.references(expression)):
        measures |= source.dependence.deciding
    return measures


def _deciding_measures(binder: QueryBinder, select: BoundSelect) -> Measures:
    """Return the resampled aggregates that decide which rows a SELECT gives, by a condition, DISTINCT ON or LIMIT.

    If there are any, a resample may give other rows than the sample does.
    """
    deciding = select.source.dependence.deciding | binder.measures(select.where, select.having, select.qualify)
    if select.modifiers.limited or select.distinct_on:
        deciding |= binder.measures(*select.orders, *select.distinct_on)
    if select.modifiers.limited or select.qualify:
        # ORDER BY count(*), say, reads no measure, and yet depends on which groups a resample has.
        for expression in [*select.orders, *filter(None, [select.qualify])]:
            deciding |= _measures_behind(binder, select, expression)
    return deciding


def _without_picks(binder: QueryBinder, select: BoundSelect, extra_columns: dict[str, Node]) -> Node | None:
    """Return a SELECT without the clauses that pick rows by their resampled values, or None if none can be left out.

    Resamples run this query, so that a row of a top ten is still found where it would have come eleventh. A clause
    stays if a window or an aggregate reads the rows that it keeps, since leaving it out would change their values.
    """
    if select.distinct_on and not binder.measures(*select.orders):
        return None
    dropped = ("ORDER", "LIMIT", "DISTINCT") if select.distinct_on else ("ORDER", "LIMIT")
    loose = replace(select, modifier_holder=syntax.without_modifiers(select.modifier_holder, *dropped), qualify=None)
    if not any(find_windows(*select.items)):
        loose = replace(loose, having=None)
        if not select.is_aggregating:
            source = replace(select.source, table=select.source.unpicked or select.source.table)
            loose = replace(loose, source=source, where=_fixed_conditions(binder, select.where))
    if select.is_aggregating and not (loose.is_aggregating or select.keys):
        return None
    lost_a_condition = replace(loose, modifier_holder=select.modifier_holder) != select
    if lost_a_condition or select.modifiers.limited or select.distinct_on:
        return loose.query(**extra_columns)
    return None


def _fixed_conditions(binder: QueryBinder, condition: Node | None) -> Node | None:
    """Return a condition without those of its parts, joined by AND, that read a resampled aggregate."""
    if condition is None or not binder.measures(condition):
        return condition
    return reduce(conjoin, (part for part in syntax.conjuncts(condition) if not binder.measures(part)), None)


def _hash_of_keys(keys: list[Node]) -> Node:
    """Return an expression that identifies a group, and tells a subtotal from a group whose key is NULL."""
    named_keys = {f"key{position}": key for position, key in enumerate(keys)}
    arguments = ", ".join(f"{name}, grouping({name})" for name in named_keys)
    return syntax.from_template(f"hash({arguments})", **named_keys)
