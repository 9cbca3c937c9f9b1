"""Binds a FROM clause: its tables and subqueries, then its joins, then PIVOT and UNPIVOT.

A join's rows are within a unit if either side's are, and then no row may mix two units.
"""

import itertools
from dataclasses import replace
from functools import partial

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Join, Node, Pivot
from duckboot.queries.binder import FEEDBACK, QueryBinder, SampledTable
from duckboot.queries.expressions import ExpressionBinder, expand_stars
from duckboot.queries.relations import (
    UNIT,
    Binding,
    BoundQuery,
    FromClause,
    QueryColumn,
    RowDependence,
    SampleJoin,
    Scope,
    StarColumn,
    UnitEquality,
    UnitLevel,
    apply_column_aliases,
)
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.tables import (
    GENERATORS,
    StoredTable,
    TableDefinition,
    UnitKind,
    combine_unit_parts,
    pivot_as_group_by,
    pivot_expressions,
    resolve_table_function,
    resolve_table_name,
    without_aliases,
)
from duckboot.queries.unit_checks import are_tied_by_unit, check_same_unit, equated_pairs, find_unit_equalities
from duckboot.support.sql_text import identifier, literal

_FILTERING_JOINS = ("SEMI", "ANTI")  # they test the left side's rows, and add no columns
_PIVOT_SOURCE = "duckboot_pivoted"
_ROW_NUMBERS_PER_TABLE = 1 << 40  # more than any table has rows, so that no two tables share a number


def bind_from(binder: QueryBinder, table: Node, scope: Scope) -> FromClause:
    """Return a FROM clause, or one item of it, bound. `scope` has the tables to its left, which it may read.

    To bind is to give each table a unique alias, and to record whether its rows are fixed, belong to units or come from
    an aggregation. Raise a Refusal for a table that cannot be resampled.
    """
    kind = syntax.kind(table)
    if kind == "PIVOT":
        return _bind_pivot(binder, table, scope)
    if kind == "JOIN":
        return _bind_join(binder, table, scope)
    if syntax.is_sampled(table):
        raise Refusal("TABLESAMPLE picks other rows each time.")
    match kind:
        case "EMPTY":
            return FromClause(table, UnitLevel.FIXED)
        case "SUBQUERY":
            return _query_as_table(binder, binder.bind_subquery(syntax.inner_query(table), scope), table, "")
        case "EXPRESSION_LIST":
            return _bind_generator(binder, table, scope, "")
        case "BASE_TABLE":
            *qualifiers, name = syntax.table_path(table)
            if not qualifiers and name.lower() in scope.ctes:
                return _named_query_as_table(binder, scope.ctes[name.lower()](), table, name)
            return _bind_resolved(binder, resolve_table_name(binder.catalog, binder.units, table, scope.home), table)
        case "TABLE_FUNCTION":
            name = syntax.function(syntax.table_call(table)) or ""
            if name in GENERATORS:
                return _bind_generator(binder, table, scope, name)
            return _bind_resolved(binder, resolve_table_function(binder.catalog, binder.units, table), table)
    raise Refusal("An item of FROM is no table, query or join.")


def _bind_resolved(binder: QueryBinder, resolved: StoredTable | TableDefinition, table: Node) -> FromClause:
    if isinstance(resolved, StoredTable):
        return _bind_stored_table(binder, resolved)
    relation = binder.bind_subquery(resolved.query, Scope(home=resolved.home)).rename_columns(resolved.column_aliases)
    return _named_query_as_table(binder, relation, table, resolved.name)


def _single_table(table: Node, binding: Binding, unit: Node | None, unpicked: Node | None = None) -> FromClause:
    relation = binding.relation
    return FromClause(table, relation.level, (binding,), binding.star_columns(), relation.dependence, unpicked, unit)


def _bind_stored_table(binder: QueryBinder, stored: StoredTable) -> FromClause:
    """Return a table or a file as a FROM clause, and record it as a sample of units or as fixed.

    It is a sample if it has the unit's columns, or if its rows are themselves the units. Each resample redraws a
    sample's units, and leaves a fixed table as it is.
    """
    units, table, name = binder.units, stored.node, stored.name
    binder.stored_tables.setdefault(name, without_aliases(table))
    is_declared_fixed, is_numbered = units.is_fixed(name), name in units.numbered
    is_sampled = bool(stored.unit_columns) or is_numbered or (units.kind is UnitKind.ROW and not is_declared_fixed)
    dependence = RowDependence()
    if not is_sampled and not is_declared_fixed:
        binder.unlinked[name] = None
        dependence = RowDependence(unlinked=frozenset([name]))

    visible_names = apply_column_aliases(stored.columns, syntax.column_aliases(table))
    columns = []
    for visible_name, stored_name in zip(visible_names, stored.columns, strict=True):
        unit_part = stored.unit_columns.index(stored_name) if stored_name in stored.unit_columns else None
        columns.append(QueryColumn(visible_name, unit_part, origin=(name, stored_name)))
    relation = BoundQuery({}, tuple(columns), UnitLevel.WITHIN if is_sampled else UnitLevel.FIXED, dependence)
    binding = binder.add_binding(syntax.alias(table) or stored.default_alias, relation)

    if is_numbered:
        numbered = syntax.named_table(_numbering_cte(binder, without_aliases(table)), "")
        table, unit = syntax.with_column_aliases(numbered, visible_names), binding.reference(UNIT)
    elif stored.unit_columns:
        unit_names = [visible_names[stored.columns.index(column)] for column in stored.unit_columns]
        unit = combine_unit_parts(list(map(binding.reference, unit_names)))
    else:
        unit = syntax.from_template("NULL")
    table = syntax.with_alias(table, binding.alias)
    if is_sampled:
        binder.sampled_tables.append(SampledTable(table, unit, binding))
    return _single_table(table, binding, unit if is_sampled else None)


def _numbering_cte(binder: QueryBinder, table: Node) -> str:
    """Return the name of a CTE that gives each row of a table a number as its unit.

    All the table's uses share the CTE, so that a resample draws the same rows in each of them.
    """
    sql = syntax.render(table)
    if sql not in binder.numbering_ctes:
        row_number = f"row_number() OVER () + {len(binder.numbering_ctes) * _ROW_NUMBERS_PER_TABLE}"
        items = [syntax.from_template("*"), syntax.with_alias(syntax.from_template(row_number), UNIT)]
        binder.numbering_ctes[sql] = binder.add_cte(syntax.new_select(items, table))
    return binder.numbering_ctes[sql]


def _named_query_as_table(binder: QueryBinder, relation: BoundQuery, table: Node, name: str) -> FromClause:
    """Return a bound CTE, view or table macro as a FROM clause, after applying what the `unit` option says of it.

    If `unit` maps it to a column, the stored column behind that is recorded as the unit, and the Refusal that is
    raised starts another pass. The Refusal stands if there is no such stored column.
    """
    mapped_name = binder.units.mapped_column(name)
    if mapped_name is not None:
        column = next((column for column in relation.columns if column.name.lower() == mapped_name.lower()), None)
        if column is None or column.unit_part is None:
            if column and column.origin:
                binder.units.link(column.origin, 0)
            raise Refusal("The unit is mapped to a column that is no copy of a stored one.")
    return _query_as_table(binder, relation, table, name)


def _query_as_table(binder: QueryBinder, relation: BoundQuery, table: Node, default_alias: str) -> FromClause:
    """Return a bound query as a FROM clause, under the alias and the column names that `table` gives it.

    The query becomes a CTE, unless it is correlated and so must stay where it is.
    """
    relation = relation.rename_columns(syntax.column_aliases(table))
    binding = binder.add_binding(syntax.alias(table) or default_alias, relation)
    names = [column.name for column in relation.columns]

    def as_table(query: Node) -> Node:
        if binder.is_correlated(query):
            return syntax.with_column_aliases(syntax.query_as_table(query, binding.alias), names)
        return syntax.with_column_aliases(syntax.named_table(binder.add_cte(query), binding.alias), names)

    unit = binding.reference(UNIT) if relation.level is UnitLevel.WITHIN else None
    return _single_table(as_table(relation.query), binding, unit, relation.unpicked and as_table(relation.unpicked))


def _bind_generator(binder: QueryBinder, table: Node, scope: Scope, default_alias: str) -> FromClause:
    """Return VALUES, or a function such as range or unnest that reads no table, as a FROM clause.

    Raise a Refusal if an argument is resampled, since each resample would then have other rows.
    """
    bind = ExpressionBinder(binder, scope).bind
    if syntax.kind(table) == "TABLE_FUNCTION":
        bound = syntax.map_parts(table, partial(syntax.map_children, change=bind))
    else:
        bound = syntax.map_parts(table, bind)
    if binder.measures(*syntax.parts(bound)):
        raise Refusal("A table function makes its rows from values that depend on the sample.")
    names = _generator_columns(binder, bound)
    level = UnitLevel.ABOVE if binder.subquery_reads_aggregation(syntax.parts(bound)) else UnitLevel.FIXED
    binding = binder.add_binding(
        syntax.alias(table) or default_alias, BoundQuery({}, tuple(map(QueryColumn, names)), level)
    )
    return _single_table(syntax.with_column_aliases(syntax.with_alias(bound, binding.alias), names), binding, None)


def _generator_columns(binder: QueryBinder, table: Node) -> list[str]:
    """Return the column names of VALUES, or of a function such as range or unnest.

    DuckDB cannot describe a call that reads the tables to its left, so a constant stands in for its arguments.
    """
    if binder.is_correlated(table):
        if syntax.kind(table) != "TABLE_FUNCTION":
            return [f"col{position}" for position in range(len(syntax.parts(table)))]
        call = syntax.table_call(table)
        stand_in = {"unnest": "[NULL]", "json_each": "'[]'", "json_tree": "'[]'"}.get(syntax.function(call) or "", "1")
        table = syntax.map_parts(table, lambda _: syntax.with_arguments(call, [syntax.from_template(stand_in)]))
    query = syntax.render(syntax.new_select([syntax.from_template("*")], table))
    return [name for name, _ in binder.catalog.describe(binder.statement(query))]


def _bind_join(binder: QueryBinder, table: Node, scope: Scope) -> FromClause:
    """Return a join, bound. Raise a Refusal if one unit's rows in it could depend on which other units are drawn."""
    join = syntax.join(table)
    left = bind_from(binder, join.left, scope)
    right = bind_from(binder, join.right, scope.enter(left.bindings, left.star_columns))
    if join.form == "POSITIONAL" or syntax.is_ranked_join(table) or syntax.is_sampled(table):
        raise Refusal("A join pairs rows by their place among all the others.")

    using = _shared_names(left, right) if join.form == "NATURAL" else join.using
    both_sides = scope.enter(left.bindings + right.bindings, left.star_columns + right.star_columns)
    condition = join.condition and ExpressionBinder(binder, both_sides).bind(join.condition)
    using_pairs = [[_star_column(side, name).node for side in (left, right)] for name in using]
    join_keys = [*filter(None, [condition]), *itertools.chain(*using_pairs)]
    if join.form == "ASOF":
        using_pairs = using_pairs[:-1]  # its last column is compared by >=
    equalities = find_unit_equalities(binder, [*using_pairs, *equated_pairs(condition)])
    measures = binder.measures(*join_keys)

    is_filter, levels = join.side in _FILTERING_JOINS, (left.level, right.level)
    joined = FromClause(
        table=syntax.with_join_parts(table, left.table, right.table, condition, using),
        level=next(level for level in (UnitLevel.WITHIN, UnitLevel.ABOVE, UnitLevel.FIXED) if level in levels),
        bindings=left.bindings if is_filter else left.bindings + right.bindings,
        star_columns=left.star_columns if is_filter else _joined_star_columns(join, left, right, using),
        dependence=left.dependence | right.dependence,
        nullable=left.nullable | right.nullable | _padded_aliases(join, left, right),
    )
    if joined.level is not UnitLevel.WITHIN:
        joined = replace(joined, dependence=joined.dependence | RowDependence(deciding=measures))
        if condition and binder.subquery_reads_aggregation([condition]):
            joined = replace(joined, level=UnitLevel.ABOVE)
        return replace(joined, unpicked=_join_without_picks(joined.table, left, right))

    if measures or joined.dependence.deciding:
        raise Refusal(FEEDBACK)
    if left.keeps_unmatched or right.keeps_unmatched:
        _check_join_after_outer_join(binder, join, left, right, join_keys)
    unchecked_joins = left.unchecked_joins + right.unchecked_joins
    joined = replace(joined, unchecked_joins=unchecked_joins, equalities=left.equalities + right.equalities)
    if left.level is right.level:
        return _join_two_samples(binder, left, right, joined, equalities)
    return _join_sample_to_fixed(binder, left, right, joined)


def _join_without_picks(table: Node, left: FromClause, right: FromClause) -> Node | None:
    """Return the join of its two sides without their picks, or None if no pick can be left out.

    A pick is a clause that keeps rows by their resampled values, as a top ten does. Resamples run without it, so that a
    row is still found where it would have come eleventh. That is safe only if the pick does no more than drop rows of
    the join. On the optional side of an outer join it would change values.
    """
    join = syntax.join(table)
    new_left = left.unpicked if join.side in ("INNER", "LEFT", *_FILTERING_JOINS) else None
    new_right = right.unpicked if join.form != "ASOF" and join.side in ("INNER", "RIGHT") else None
    if not (new_left or new_right):
        return None
    return syntax.with_join_parts(table, new_left or left.table, new_right or right.table, join.condition, join.using)


def _join_two_samples(
    binder: QueryBinder,
    left: FromClause,
    right: FromClause,
    joined: FromClause,
    equalities: tuple[UnitEquality, ...],
) -> FromClause:
    """Return `joined`, a join of two sides that both have units, with the unit of its rows filled in.

    Raise a Refusal if it may pair different units. `equalities` are those of its own condition. The check of an inner
    join is put off, since WHERE may yet tie its sides by the unit.
    """
    assert left.unit and right.unit
    join, rows_are_units = syntax.join(joined.table), binder.units.kind is UnitKind.ROW
    sample_join = SampleJoin((left.sampled_aliases, right.sampled_aliases), (left.unit, right.unit))
    unit = _joined_value(join, left.unit, right.unit)
    joined = replace(joined, unit=unit, keeps_unmatched=left.keeps_unmatched)
    if rows_are_units and _stored_tables(left) & _stored_tables(right):
        raise Refusal("A join brings together rows of one table, each of which is a unit.")
    if join.form == "ASOF" and not rows_are_units and not are_tied_by_unit(binder, equalities, *sample_join.sides):
        raise Refusal("An ASOF join looks for the nearest row of any unit.")
    if join.side == "INNER":
        unchecked_joins = (*joined.unchecked_joins, sample_join)
        return replace(joined, unchecked_joins=unchecked_joins, equalities=joined.equalities + equalities)
    check_same_unit(binder, sample_join, equalities, syntax.as_inner_join(joined.table))
    for optional_side in {"RIGHT": [left], "FULL": [left, right]}.get(join.side, [right]):
        _check_inner_joins(binder, optional_side)
    still_unchecked = {"RIGHT": right.unchecked_joins, "FULL": ()}.get(join.side, left.unchecked_joins)
    return replace(joined, unchecked_joins=still_unchecked)


def _join_sample_to_fixed(binder: QueryBinder, left: FromClause, right: FromClause, joined: FromClause) -> FromClause:
    """Return `joined`, a join of which one side has units, with its unit and whether it keeps rows that lack one.

    Raise a Refusal if the sample picks among the other side's rows, since a resample would pick other ones.
    """
    join = syntax.join(joined.table)
    sample = left if left.level is UnitLevel.WITHIN else right
    if sample is right and (join.side in _FILTERING_JOINS or join.form == "ASOF"):
        raise Refusal("A join picks fixed rows by which units are in the sample.")
    keeps_fixed_rows = join.side in ("FULL", "LEFT" if sample is right else "RIGHT")
    if not keeps_fixed_rows:
        return replace(joined, unit=sample.unit, keeps_unmatched=sample.keeps_unmatched)
    _check_inner_joins(binder, sample)
    return replace(joined, unit=sample.unit, keeps_unmatched=True, unchecked_joins=())


def _check_inner_joins(binder: QueryBinder, side: FromClause) -> None:
    """Check the inner joins on the optional side of a join now, since WHERE comes too late to tie them by the unit."""
    for join in side.unchecked_joins:
        check_same_unit(binder, join, side.equalities, side.table)


def _check_join_after_outer_join(
    binder: QueryBinder, join: Join, left: FromClause, right: FromClause, keys: list[Node]
) -> None:
    """Raise a Refusal if a join may drop or repeat a fixed row according to whether an earlier outer join matched it.

    That depends on all the units at once. `keys` are the expressions that the join compares.
    """
    reads_sample = any(binding.alias in left.sampled_aliases for key in keys for binding, _ in binder.references(key))
    is_fixed_lookup = join.side == "INNER" and not reads_sample and right.level is UnitLevel.FIXED
    if right.keeps_unmatched or not (join.side == "LEFT" or is_fixed_lookup):
        raise Refusal("A join follows an outer join that keeps rows without a unit.")


def _padded_aliases(join: Join, left: FromClause, right: FromClause) -> frozenset[str]:
    """Return the aliases of the tables whose columns this join may fill with NULLs."""
    sides = {"LEFT": [right], "RIGHT": [left], "FULL": [left, right]}.get(join.side, [])
    return frozenset(binding.alias for side in sides for binding in side.bindings)


def _joined_value(join: Join, left: Node, right: Node) -> Node:
    """Return the expression for a value that is equal on both sides of a join, from a side that is always there."""
    if join.side == "FULL":
        return syntax.from_template("coalesce(one, other)", one=left, other=right)
    return right if join.side == "RIGHT" else left


def _joined_star_columns(join: Join, left: FromClause, right: FromClause, using: list[str]) -> tuple[StarColumn, ...]:
    """Return the columns of `*` over a join. Each that USING names comes once, in the left side's place.

    `using` has those names.
    """
    left_columns, right_columns = list(left.star_columns), list(right.star_columns)
    for name in using:
        one, other = _star_column(left, name), _star_column(right, name)
        merged = StarColumn(one.name, _joined_value(join, one.node, other.node), one.tables | other.tables)
        left_columns[left_columns.index(one)] = merged
        right_columns.remove(other)
    return (*left_columns, *right_columns)


def _star_column(source: FromClause, name: str) -> StarColumn:
    return next(column for column in source.star_columns if column.name.lower() == name.lower())


def _shared_names(left: FromClause, right: FromClause) -> list[str]:
    right_names = {column.name.lower() for column in right.star_columns}
    return [column.name for column in left.star_columns if column.name.lower() in right_names]


def _stored_tables(source: FromClause) -> set[str]:
    return {column.origin[0] for binding in source.bindings for column in binding.relation.columns if column.origin}


def _bind_pivot(binder: QueryBinder, table: Node, scope: Scope) -> FromClause:
    """Return a PIVOT or an UNPIVOT as a FROM clause, by rewriting it as a plain query and binding that."""
    pivot = syntax.pivot(table)
    source_query = binder.bind_subquery(syntax.new_select([syntax.from_template("*")], pivot.source), scope)
    source_path = syntax.table_path(pivot.source)
    source_alias = syntax.alias(pivot.source) or (source_path[-1] if source_path else "")
    source_table = syntax.named_table(_PIVOT_SOURCE, source_alias)
    source = _query_as_table(binder, source_query, source_table, _PIVOT_SOURCE)
    expressions = ExpressionBinder(binder, scope.enter(source.bindings, source.star_columns))
    if pivot.value_names:
        query = _unpivot_as_union(expressions, pivot, source_query)
    else:
        query = _pivot_as_group_by(expressions, pivot, source, source_table)
    with_source = replace(scope, ctes={**scope.ctes, _PIVOT_SOURCE: lambda: source_query})
    return _query_as_table(binder, binder.bind_subquery(query, with_source), table, "")


def _pivot_as_group_by(expressions: ExpressionBinder, pivot: Pivot, source: FromClause, source_table: Node) -> Node:
    """Return a PIVOT as an unbound GROUP BY over `source_table`, with one filtered aggregate for each new column.

    `source` is that table bound, in which the values to pivot on are looked up. The keys and the columns' names are
    those that DuckDB would choose.
    """
    binder = expressions.binder
    read = {column.name for node in pivot_expressions(pivot) for _, column in binder.references(expressions.bind(node))}
    others = [column.name for column in source.star_columns if column.name not in read]

    def select_from_source(expression: Node) -> str:
        return binder.statement(syntax.render(syntax.new_select([expressions.bind(expression)], source.table)))

    return pivot_as_group_by(binder.catalog, pivot, source_table, others, select_from_source)


def _unpivot_as_union(expressions: ExpressionBinder, pivot: Pivot, source: BoundQuery) -> Node:
    """Return an UNPIVOT as an unbound UNION ALL, with one SELECT for each column that it stacks.

    Raise a Refusal unless it stacks plain columns into one column of values.
    """
    binder, axis = expressions.binder, pivot.axes[0]
    labelled_columns = [
        (entry.name, binder.column(expressions.bind(node)))
        for entry in axis.values
        for _, node in expand_stars(entry.values, expressions.scope)
    ]
    if len(pivot.axes) > 1 or len(pivot.value_names) > 1 or not all(column for _, column in labelled_columns):
        raise Refusal("An UNPIVOT has more than plain columns and one value.")
    labels = {column.name: label or column.name for label, column in labelled_columns if column}
    kept = [identifier(column.name) for column in source.columns if column.name not in labels]
    branches = []
    for name, label in labels.items():
        items = [*kept, f"{literal(label)} AS {identifier(axis.names[0])}"]
        items.append(f"{identifier(name)} AS {identifier(pivot.value_names[0])}")
        where = "" if pivot.keeps_nulls else f" WHERE {identifier(name)} IS NOT NULL"
        branches.append(f"SELECT {', '.join(items)} FROM {_PIVOT_SOURCE}{where}")
    return syntax.parse_query(" UNION ALL ".join(branches), "UNPIVOT")
