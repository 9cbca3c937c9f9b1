"""Proves that a join or a key stays within one unit, and that the unmatched rows of an outer join add nothing.

The second matters in `calendar LEFT JOIN events`, which keeps a fixed row that no unit matches, with NULLs for the
sample's columns. Such a row is there or not according to all the units at once, so it must affect no aggregate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from duckboot.metrics import syntax
from duckboot.metrics.spelling import canonical_name
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.expressions import BoundSelect
from duckboot.queries.relations import FromClause, QueryColumn, SampleJoin, UnitEquality, conjoin
from duckboot.queries.resolver.calls import reads_other_rows
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.tables import UnitKind

_FIRST_TRY_ROWS = 20_000  # enough to show that most keys span several units, without a scan of the whole table
# These operations give NULL whenever an operand is NULL.
_NULL_PROPAGATING = set(
    "+ - * / // % abs ~~ OPERATOR_CAST OPERATOR_NOT COMPARE_BETWEEN COMPARE_EQUAL COMPARE_NOTEQUAL COMPARE_LESSTHAN "
    "COMPARE_GREATERTHAN COMPARE_LESSTHANOREQUALTO COMPARE_GREATERTHANOREQUALTO".split()
)


def equated_pairs(condition: Node | None) -> list[list[Node]]:
    """Return the two sides of each equality that a condition requires."""
    conjuncts = syntax.conjuncts(condition) if condition else []
    equalities = ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM")
    return [syntax.children(conjunct) for conjunct in conjuncts if syntax.operation(conjunct) in equalities]


def find_unit_equalities(binder: QueryBinder, pairs: Iterable[Sequence[Node]]) -> tuple[UnitEquality, ...]:
    """Return those `pairs` of equated expressions that are the same column of the unit on both sides.

    They show that a join keeps each unit's rows apart. Where only one side is known to be the unit, the other is
    recorded as its table's unit, for the next pass over the query.
    """
    equalities = []
    for pair in pairs:
        binder.link_equal_columns(*(binder.column(_without_cast(side)) for side in pair))
        one, other = map(binder.column, pair)
        if one and other and one.unit_part is not None and one.unit_part == other.unit_part:
            equalities.append(UnitEquality(one.unit_part, frozenset(syntax.column_path(side)[0] for side in pair)))
    return tuple(equalities)


def _without_cast(node: Node) -> Node:
    return syntax.children(node)[0] if syntax.kind(node) == "CAST" else node


def are_tied_by_unit(
    binder: QueryBinder, equalities: Sequence[UnitEquality], these: frozenset[str], those: frozenset[str]
) -> bool:
    """Return whether the equalities force the tables in `these` and in `those` to have the same unit in each row.

    Both are sets of table aliases. For each of the unit's columns (its parts), a chain of equalities must lead from one
    set to the other.
    """
    for part in range(binder.units.part_count):
        links = [equality.aliases for equality in equalities if equality.part == part]
        reached = set(these)
        for _ in links:  # no chain is longer than the number of links
            reached.update(*(aliases for aliases in links if aliases & reached))
        if not reached & those:
            return False
    return True


def check_same_unit(
    binder: QueryBinder, join: SampleJoin, equalities: Sequence[UnitEquality], table: Node, where: Node | None = None
) -> None:
    """Raise a Refusal if a join of two samples may put different units in one row, so that neither can be drawn alone.

    A join that is not on the unit, but on an order's id, say, passes if no row of `table` that meets `where` does so.
    """
    if binder.units.kind is UnitKind.ROW or are_tied_by_unit(binder, equalities, *join.sides):
        return
    if binder.units.kind is UnitKind.NAMED:
        units_differ = syntax.from_template("one IS DISTINCT FROM other", one=join.units[0], other=join.units[1])
        if binder.is_known_empty(
            syntax.new_select([syntax.from_template("1")], table, where=conjoin(where, units_differ))
        ):
            return
    raise Refusal("A join brings together the rows of different units.")


def source_column(binder: QueryBinder, source: FromClause, node: Node) -> QueryColumn | None:
    """Return the column of a FROM clause that an expression is, or None if it is not simply a column.

    An expression that works out a part of the unit counts as a column too.
    """
    for part, expression in enumerate(source.computed_unit):
        if syntax.same_sql([node], [expression]):
            return QueryColumn("", part)
    column = binder.column(node)
    if column and syntax.column_path(node)[0] in source.nullable:
        return replace(column, may_be_padded=True)
    return column


def covers_unit(binder: QueryBinder, columns: Iterable[QueryColumn | None]) -> bool:
    """Return whether the columns hold every part of the unit. One that an outer join may set to NULL does not count."""
    parts = {column.unit_part for column in columns if column and not column.may_be_padded} - {None}
    return len(parts) == binder.units.part_count


def keys_include_unit(binder: QueryBinder, source: FromClause, keys: Iterable[Node]) -> bool:
    return covers_unit(binder, (source_column(binder, source, key) for key in keys))


def keys_stay_within_unit(binder: QueryBinder, select: BoundSelect, keys: list[Node]) -> bool:
    """Return whether the rows of a SELECT's source that agree on the keys always belong to one unit.

    They do if the keys include the unit. Other keys, such as a session's id, are checked against the data. A GROUP BY,
    a window or a DISTINCT on such keys gives a unit the same rows in any resample, so it can run just once.
    """
    source = select.source
    if keys_include_unit(binder, source, keys):
        return True
    keys = [key for key in keys if not reads_other_rows(key)]
    if binder.units.kind is not UnitKind.NAMED or not keys or source.unit is None:
        return False
    key_names = [f"key{position}" for position in range(len(keys))]
    items = map(syntax.with_alias, [source.unit, *keys], ["unit", *key_names])
    rows = syntax.new_select(list(items), source.table, where=select.where)
    if binder.is_correlated(rows):
        return False
    for limit in (f"LIMIT {_FIRST_TRY_ROWS}", ""):
        groups = f"SELECT 1 FROM ({syntax.render(rows)} {limit}) GROUP BY {', '.join(key_names)}"
        if binder.catalog.has_rows(binder.statement(f"{groups} HAVING min(unit) <> max(unit)"), presumed=True):
            return False
    return True


def apply_where_to_unmatched(binder: QueryBinder, select: BoundSelect) -> BoundSelect:
    """Return the SELECT, marked as keeping no unmatched rows if its WHERE drops all that an outer join kept.

    Raise a Refusal if WHERE reads the sample and may keep such a row, since it then tests all the units at once. An
    unmatched row is one that an outer join keeps from a fixed table, as a calendar's day with no events.
    """
    source = select.source
    if not (source.keeps_unmatched and select.where):
        return select
    conditions = [test for test in syntax.conjuncts(select.where) if _sampled_columns(binder, source, test)]
    if any(_rejects_unmatched(binder, source, condition) for condition in conditions):
        return replace(select, source=replace(source, keeps_unmatched=False))
    if conditions:
        raise Refusal("WHERE asks whether any unit of the sample matches a fixed row.")
    return select


def matched_condition(binder: QueryBinder, select: BoundSelect, measures: list[Node]) -> Node:
    """Return the condition for the rows of an outer join that some unit matches, which are all that is resampled.

    Raise a Refusal if leaving out the unmatched rows would change a group or one of the aggregates in `measures`.
    """
    source = select.source
    for key in select.keys:
        if _sampled_columns(binder, source, key):
            raise Refusal("A key of GROUP BY is NULL for the rows that an outer join keeps without a unit.")
    for call in measures:
        if not _ignores_unmatched(binder, source, call):
            raise Refusal("An aggregate would take in the rows that an outer join keeps without a unit.")
    assert source.unit
    # A row of the sample whose unit is NULL still counts, if it has a value for some measure.
    condition = syntax.from_template("unit IS NOT NULL", unit=source.unit)
    for alias, name in dict.fromkeys(column for call in measures for column in _sampled_columns(binder, source, call)):
        condition = syntax.from_template("one OR other IS NOT NULL", one=condition, other=syntax.reference(alias, name))
    return condition


def _ignores_unmatched(binder: QueryBinder, source: FromClause, call: Node) -> bool:
    """Return whether an outer join's unmatched rows add nothing to an aggregate: they are filtered, NULL or add 0.

    Only then may those rows, which belong to no unit, be left out of what is resampled.
    """
    condition = syntax.filter_of(call)
    if condition and _rejects_unmatched(binder, source, condition):
        return True
    values = [_value_if_unmatched(binder, source, argument) for argument in syntax.arguments(call)]
    is_sum = canonical_name(call) in ("sum", "count_if")
    return any(syntax.is_null(value) or (is_sum and syntax.number(value) == 0) for value in values)


def _rejects_unmatched(binder: QueryBinder, source: FromClause, condition: Node) -> bool:
    """Return whether a condition's form shows that it is never true in a row whose sampled columns are all NULL."""
    if syntax.operation(condition) == "CONJUNCTION_AND":
        return any(_rejects_unmatched(binder, source, conjunct) for conjunct in syntax.conjuncts(condition))
    if syntax.operation(condition) in ("OPERATOR_IS_NOT_NULL", "COMPARE_IN"):
        condition = syntax.children(condition)[0]  # these fail if their operand is NULL
    return syntax.is_null(_value_if_unmatched(binder, source, condition))


def _value_if_unmatched(binder: QueryBinder, source: FromClause, node: Node) -> Node:
    """Return an expression simplified for a row that an outer join left unmatched, whose sampled columns are NULL.

    The expression comes back as it is where its form does not show the value. Callers test the result for NULL or 0, to
    prove that such a row changes no aggregate.
    """
    null, children, operation = syntax.from_template("NULL"), syntax.children(node), syntax.operation(node)
    if syntax.is_column(node):
        return null if _sampled_columns(binder, source, node) else node
    values = [_value_if_unmatched(binder, source, child) for child in children]
    if operation in _NULL_PROPAGATING and any(map(syntax.is_null, values)):
        return null
    if operation in ("OPERATOR_COALESCE", "ifnull"):
        return next((value for value in values if not syntax.is_null(value)), null)
    if syntax.kind(node) == "CASE" or operation == "if":
        outcomes = syntax.outcomes(node)
        conditions = [child for child in children if not any(child is outcome for outcome in outcomes)]
        if all(_rejects_unmatched(binder, source, condition) for condition in conditions):
            return _value_if_unmatched(binder, source, outcomes[-1])
    return node


def _sampled_columns(binder: QueryBinder, source: FromClause, node: Node) -> list[tuple[str, str]]:
    """Return the table's alias and the name of each column that an expression reads from the sampled tables."""
    sampled = source.sampled_aliases
    return [(binding.alias, column.name) for binding, column in binder.references(node) if binding.alias in sampled]
