"""Follows the rows and the columns of an expanded query from its sources to its result.

It tells labels from figures, finds each figure's degree or the reason why it can have no interval, and learns which
tables follow which. It changes nothing in the query. Whatever it does not know to be safe is refused.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import duckdb

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.relations import apply_column_aliases, conjoin
from duckboot.queries.resolver.calls import PICKING, find_aggregates, find_windows, is_aggregate
from duckboot.queries.resolver.catalog import is_temporal
from duckboot.queries.resolver.expansion import NOT_WITH_HALVES
from duckboot.queries.resolver.outlines import degree_of, has_cut_off, operands_in
from duckboot.queries.resolver.parsing import quote_sql, refuse
from duckboot.queries.resolver.sample import SampledTables
from duckboot.queries.resolver.scope import (
    CrossUnitGrouping,
    RelationFacts,
    Scope,
    ScopeTable,
    expand_star,
    item_name,
    resolve_item,
)
from duckboot.queries.resolver.values import (
    AMONG_GROUPS,
    DOES_NOT_SCALE,
    EXTREME,
    OCCURRENCE,
    RANKS,
    Rows,
    ValueFacts,
    blocked,
    is_additive,
    is_extreme,
    merged,
    stacked,
    summary_degrees,
    with_degrees,
)
from duckboot.support.records import record

_CLOCKS = ("current_date", "current_timestamp", "current_time", "localtime", "localtimestamp")  # parsed as columns
_TIME_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE", "DATETIME")
_ID_TYPES = ("VARCHAR", "TEXT", "STRING", "UUID", "INT", "INTEGER", "BIGINT", "UBIGINT", "HUGEINT")
_MOST_DEGREE_CHOICES = 64  # combinations of its operands' degrees that are tried for one expression
_MOST_ROUNDS = 20  # of a recursion that are followed; what is known of its columns settles within a few
_MIXES_UNITS = (
    "brings together the rows of different units, which cannot be resampled apart. Join on the unit too; or, if one "
    "of the tables is not a sample, map it to NULL in [[unit]]."
)


@record
class Pick:
    """A SELECT that keeps some of its groups, by a LIMIT or by their figures. Every half must keep the same ones."""

    query: Node
    labels: list[int]  # the positions of the columns that tell its rows apart
    conditions: list[Node]  # the conjuncts of its WHERE and HAVING that read figures


class Lineage:
    """One pass over an expanded query. What it finds amiss stands only if the pass has learnt nothing about units."""

    def __init__(self, sample: SampledTables) -> None:
        self.sample, self.expanded = sample, sample.expanded
        self.picks: dict[int, Pick] = {}  # by the id of the SELECT's node, inner ones first
        self.groupings: list[CrossUnitGrouping] = []
        self.unlinked_aggregates: list[tuple[frozenset[str], str]] = []  # the sources, and the call as it is quoted
        self.mixtures: list[str] = []  # a refusal for each place where the rows of different units meet
        self._steps: dict[str, RelationFacts] = {}
        self.result = self._query(self.expanded.query, None)

    # Queries

    def _query(self, query: Node, outer: Scope | None, may_pick: bool = True) -> RelationFacts:
        """Return the relation of any query. Unless it `may_pick`, its WHERE is applied anew in every half."""
        if syntax.kind(query) == "SET_OPERATION_NODE":
            return self._union(query, [self._query(branch, outer) for branch in syntax.set_operation(query).branches])
        select, scope = syntax.select(query), Scope(outer)
        scope.star = self._from(select.source, scope)
        scope.aliases = {syntax.alias(item).lower(): item for item in select.items if syntax.alias(item)}
        self._note_equalities(select.where, scope)
        scope.rows = scope.window_rows = self._rows_of_join(scope)
        nodes = [node for item in select.items for node in expand_star(item, scope)]
        calls = list(find_aggregates(*nodes, select.having, select.qualify))
        is_aggregating = bool(calls or select.keys or select.groups_by_all)
        unlinked = frozenset[str]().union(*(table.relation.unlinked for table in scope.tables))
        if scope.rows is Rows.FIXED and unlinked and calls:
            self.unlinked_aggregates.append((unlinked, quote_sql(calls[0])))

        picking = self._filter(select.where, scope, may_pick=may_pick and not is_aggregating)
        if is_aggregating:
            self._group(query, nodes, calls, scope)
        picking += self._filter(select.having, scope) + self._filter(select.qualify, scope)
        columns = [replace(self._value(node, scope), name=item_name(node)) for node in nodes]
        if scope.number >= 0:
            columns = [self._with_constant_key(*pair, scope.number) for pair in zip(columns, nodes, strict=True)]
        for column in columns:
            if column.name.lower() in (parts := [name.lower() for name in self.sample.units.names]):
                self.sample.link_unit(column.origins, parts.index(column.name.lower()))
        rows = scope.window_rows
        if rows is Rows.FIXED and any(column.is_group_figure for column in columns):
            rows = Rows.GROUPS
        relation = RelationFacts(columns, rows, scope.choice, unlinked if rows is Rows.FIXED else frozenset())
        return self._modify(query, relation, nodes, picking, scope)

    def _with_constant_key(self, column: ValueFacts, item: Node, number: int) -> ValueFacts:
        """Return a column of an aggregation, recorded as one more of its keys if it is a constant.

        After a UNION, such a label tells which aggregation a row comes from, and so how many units it rests on.
        """
        if syntax.kind(item) != "CONSTANT":
            return column
        grouping = self.groupings[number]
        self.groupings[number] = replace(grouping, keys=[*grouping.keys, item])
        return replace(column, keys=frozenset({(number, len(grouping.keys))}))

    def _filter(self, clause: Node | None, scope: Scope, may_pick: bool = True) -> list[Node]:
        """Record what a condition makes the rows depend on, and return its conjuncts that pick groups by figures."""
        picking = []
        for condition in syntax.conjuncts(clause) if clause else []:
            value = self._value(condition, scope)
            if value.is_figure and scope.window_rows is Rows.FIXED and not value.by_unit:
                scope.rows = scope.window_rows = Rows.GROUPS
            if value.is_figure and scope.window_rows is Rows.GROUPS and may_pick:
                picking.append(condition)
            else:
                scope.choice = merged([scope.choice, value])
        return picking

    def _group(self, query: Node, items: list[Node], calls: list[Node], scope: Scope) -> None:
        """Record in the scope whether a SELECT's groups lie within units or across them, and what its keys become."""
        select = syntax.select(query)
        if select.groups_by_all:
            keys = [item for item in items if not any(find_aggregates(item)) and not any(find_windows(item))]
        else:
            keys = [resolve_item(key, items, scope) for key in select.keys]
        values = [self._value(key, scope) for key in keys]
        key_sets = select.grouping_sets if select.keys else [list(range(len(keys)))]
        if scope.rows is Rows.UNITS:
            are_within = {self._identifies_unit([values[position] for position in each]) for each in key_sets}
            if len(are_within) > 1:
                refuse("GROUP BY", None, "has the unit in some of its grouping sets only. Leave the unit out of them.")
            if are_within == {True}:
                scope.rows = Rows.FIXED  # to an aggregate, a unit's own rows are the same in every sample
                return
        if scope.rows is Rows.FIXED:
            return
        totals = [call for call in calls if is_additive(syntax.function(call) or "")]
        scope.grouping = CrossUnitGrouping(select.source, select.where, keys, self._unit_in_sight(scope), totals)
        if scope.rows is Rows.UNITS:
            scope.number = len(self.groupings)
            self.groupings.append(scope.grouping)
        scope.window_rows, scope.choice = Rows.GROUPS, merged([scope.choice, *map(_as_choice, values)])
        for position, (key, value) in enumerate(zip(keys, values, strict=True)):
            label = _as_key(value)
            scope.keys.append((key, replace(label, keys=label.keys | {(scope.number, position)})))

    def _modify(
        self, query: Node, relation: RelationFacts, items: list[Node], picking: list[Node], scope: Scope
    ) -> RelationFacts:
        """Return a SELECT's relation after its DISTINCT and its LIMIT, and record it if it picks among groups."""
        modifiers = syntax.modifiers(query)

        def values_of(nodes: Iterable[Node]) -> list[ValueFacts]:
            return [self._value(resolve_item(node, items, scope, aliases_first=True), scope) for node in nodes]

        orders = [key.expression for key in modifiers.orders]
        if any(syntax.kind(order) == "STAR" for order in orders):  # ORDER BY ALL
            order = merged(relation.columns)
        else:
            order = merged(values_of(orders))
        if modifiers.distinct_on and relation.rows is not Rows.FIXED:
            if relation.rows is Rows.UNITS and not self._identifies_unit(values_of(modifiers.distinct_on)):
                relation = _chosen_by(self._distinct(relation), blocked(order, EXTREME))
            elif order.is_figure:
                relation = _chosen_by(relation, blocked(order, AMONG_GROUPS))
        elif modifiers.distinct:
            relation = self._distinct(relation)
        sizes = [self._value(limit, scope) for limit in modifiers.limits]
        if modifiers.limited and relation.rows is Rows.UNITS:
            # Only a limit that grows with the sample keeps the same share of it.
            counts = sizes[1:] if modifiers.is_percentage else sizes
            scales = bool(modifiers.orders) and all(count.degrees == {1} for count in counts)
            choice = merged([order, *sizes])
            return _chosen_by(relation, choice if scales else blocked(choice, DOES_NOT_SCALE))
        if relation.rows is Rows.GROUPS and (picking or modifiers.limited):
            labels = [position for position, column in enumerate(relation.columns) if not column.is_figure]
            self.picks[id(query)] = Pick(query, labels, picking)
            is_selected = bool(picking) or (order.is_figure and not order.is_time)
            return _chosen_by(relation, ValueFacts(is_selected=is_selected))
        if modifiers.limited and order.is_figure:
            return _chosen_by(relation, order)
        return relation

    def _distinct(self, relation: RelationFacts) -> RelationFacts:
        """Return a relation without its repeated rows, which are those of groups unless they name their unit."""
        if relation.rows is not Rows.UNITS or self._identifies_unit(relation.columns):
            return relation
        choice = merged([relation.choice, *map(_as_choice, relation.columns)])
        return RelationFacts(list(map(_as_key, relation.columns)), Rows.GROUPS, choice)

    def _recursion(self, name: str) -> RelationFacts:
        """Return the relation of a recursive step, by following its rounds until one shows nothing new.

        A series that starts at the sample's first or last date is a calendar, so its days are labels.
        """
        step = self.expanded.steps[name]
        start, repeated = syntax.set_operation(step.query).branches
        relation = self._query(start, None)
        names = apply_column_aliases([column.name for column in relation.columns], list(step.columns))
        columns = [
            ValueFacts(name, is_time=True) if column.is_time and column.is_group_figure else replace(column, name=name)
            for column, name in zip(relation.columns, names, strict=False)
        ]
        relation = replace(relation, columns=columns)
        for _ in range(_MOST_ROUNDS):
            self._steps[name] = relation
            before, relation = relation, self._union(step.query, [relation, self._query(repeated, None, False)])
            if any(id(node) in self.picks for node in syntax.walk_parts(repeated)):
                refuse("A LIMIT, HAVING or QUALIFY in a recursion", None, f"{NOT_WITH_HALVES} Apply it afterwards.")
            if _likeness(relation) == _likeness(before):
                return relation
        # A figure is multiplied by a total in every round, and so has no one degree.
        return _chosen_by(relation, blocked(ValueFacts(), DOES_NOT_SCALE))

    def _union(self, query: Node, branches: list[RelationFacts]) -> RelationFacts:
        """Return the relation of a UNION, an INTERSECT or an EXCEPT, from those of its branches."""
        operation = syntax.set_operation(query)
        stacks: dict[object, list[ValueFacts]] = defaultdict(list)
        for branch in branches:
            for position, column in enumerate(branch.columns):
                stacks[column.name.lower() if operation.operator.endswith("BY_NAME") else position].append(column)
        for stack in stacks.values():
            for one, other in itertools.combinations(stack, 2):
                self.sample.link_equal(one.origins, other.origins, units_only=True)
        kinds = {branch.rows for branch in branches}
        unlinked = frozenset[str]().union(*(branch.unlinked for branch in branches))
        if Rows.UNITS in kinds and len(kinds) > 1:
            self.mixtures.append(
                f"{operation.operator.removesuffix('_BY_NAME')} mixes rows that have a unit with rows that have none. "
                "Give each side the unit, or aggregate both."
            )
        rows = max(kinds, key=lambda kind: kind.value)
        choice = merged(branch.choice for branch in branches)
        relation = RelationFacts(list(map(stacked, stacks.values())), rows, choice, unlinked)
        is_union = operation.operator.startswith("UNION")
        if not (is_union and operation.keeps_duplicates):
            relation = self._distinct(relation)
        if not is_union and relation.rows is Rows.GROUPS:
            relation = _chosen_by(relation, blocked(ValueFacts(), OCCURRENCE))
        if syntax.modifiers(query).limited and relation.rows is not Rows.FIXED:
            refuse("A LIMIT straight after UNION", None, f"{NOT_WITH_HALVES} Put the UNION in a subquery.")
        return relation

    # Tables and joins

    def _from(self, table: Node, scope: Scope) -> list[tuple[ScopeTable, ValueFacts]]:
        """Add the tables of a FROM clause to the scope, and return the columns that * stands for."""
        kind = syntax.kind(table)
        if kind == "EMPTY":
            return []
        if kind == "JOIN":
            return self._join(table, scope)
        if kind == "BASE_TABLE":
            relation = self._named_table(syntax.table_path(table)[0])
        elif kind == "SUBQUERY":
            relation = self._query(syntax.inner_query(table), scope)
        elif kind == "TABLE_FUNCTION":
            call = syntax.table_call(table)
            value = merged(self._value(argument, scope) for argument in syntax.arguments(call))
            # A series between figures is a calendar, whose days are labels, unless an end rests on single rows.
            choice = blocked(value, DOES_NOT_SCALE) if value.degrees - {0} else value
            relation = RelationFacts([ValueFacts(syntax.function(call) or "", by_unit=value.by_unit)], choice=choice)
        elif kind == "EXPRESSION_LIST" and all(syntax.kind(node) != "SUBQUERY" for node in syntax.walk_parts(table)):
            relation = RelationFacts([ValueFacts(name) for name in self.sample.catalog.columns(table)])
        else:
            refuse("A subquery in VALUES, or a DESCRIBE in FROM,", None, f"{NOT_WITH_HALVES} Use SELECT.")
        names = apply_column_aliases([column.name for column in relation.columns], syntax.column_aliases(table))
        columns = [replace(column, name=name) for column, name in zip(relation.columns, names, strict=False)]
        scope.tables.append(added := ScopeTable(syntax.alias(table).lower(), replace(relation, columns=columns)))
        scope.choice = merged([scope.choice, relation.choice])
        return [(added, column) for column in columns]

    def _named_table(self, name: str) -> RelationFacts:
        """Return the relation of a source or a step."""
        sample = self.sample
        if name in sample.sources:
            is_sampled = sample.is_sampled(name)
            columns = [
                ValueFacts(
                    column, frozenset({(name, column.lower())}), by_unit=is_sampled, is_time=is_temporal(sql_type)
                )
                for column, sql_type in sample.catalog.columns(sample.sources[name].node).items()
            ]
            unlinked = frozenset({name} if sample.is_unlinked(name) else ())
            return RelationFacts(columns, Rows.UNITS if is_sampled else Rows.FIXED, unlinked=unlinked)
        if name not in self._steps:
            step = self.expanded.steps[name]
            self._steps[name] = self._recursion(name) if step.is_recursive else self._query(step.query, None)
            for column in self._steps[name].columns:
                if column.name.lower() == (sample.units.mapped_column(step.name) or "").lower():
                    sample.link_unit(column.origins)
        return self._steps[name]

    def _join(self, table: Node, scope: Scope) -> list[tuple[ScopeTable, ValueFacts]]:
        join, before = syntax.join(table), scope.star
        if join.form == "POSITIONAL" or syntax.is_ranked_join(table):
            refuse("A POSITIONAL or NEAREST join", None, NOT_WITH_HALVES)
        left = self._from(join.left, scope)
        scope.star = before + left  # the right side may be lateral
        right = self._from(join.right, scope)
        scope.star = left + right
        picks_by_units = _has_units(right) and not _has_units(left)
        shared = [name.lower() for name in join.using]
        if join.form == "NATURAL":
            on_right = {column.name.lower() for _, column in right}
            shared = [column.name.lower() for _, column in left if column.name.lower() in on_right]
        for name in shared:
            on_left, on_other = ([pair for pair in side if pair[1].name.lower() == name] for side in (left, right))
            if not (on_left and on_other):
                refuse(f"USING ({name})", None, f"{NOT_WITH_HALVES} Name that column with AS on both sides.")
            (owner, one), (other_owner, other) = on_left[0], on_other[0]
            self.sample.link_equal(one.origins, other.origins)
            scope.equalities.append((owner, one, other_owner, other))
            scope.choice = merged([scope.choice, _as_choice(one), _as_choice(other)])
            # Either side names the merged column, so it is known by the side that says more about units.
            is_right_better = other_owner.relation.rows.value > owner.relation.rows.value
            owner, column = on_other[0] if is_right_better else on_left[0]
            left[left.index(on_left[0])] = owner, replace(column, keys=one.keys | other.keys)
            right.remove(on_other[0])
        self._note_equalities(join.condition, scope)
        if join.condition:
            scope.choice = merged([scope.choice, self._value(join.condition, scope)])
        scope.star = before
        if join.side not in ("SEMI", "ANTI"):
            return left + right
        if picks_by_units:
            scope.choice = blocked(scope.choice, OCCURRENCE)
        return left

    def _note_equalities(self, condition: Node | None, scope: Scope) -> None:
        """Record each two columns that a condition requires to be equal, and learn from them."""
        for conjunct in syntax.conjuncts(condition) if condition else []:
            if syntax.operation(conjunct) in ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"):
                one, other = (self._equated_column(side, scope) for side in syntax.children(conjunct))
                if one and other:
                    self.sample.link_equal(one[1].origins, other[1].origins)
                    scope.equalities.append((*one, *other))

    def _equated_column(self, side: Node, scope: Scope) -> tuple[ScopeTable, ValueFacts] | None:
        """Return the table and the value of one side of an equality, if that is a column or a cast of one."""
        path = syntax.column_path(syntax.children(side)[0] if syntax.kind(side) == "CAST" else side)
        found = scope.find_anywhere(path) if path else None
        return (found[0], self._value(side, scope)) if found else None

    def _rows_of_join(self, scope: Scope) -> Rows:
        """Return what sort of rows a SELECT's tables make together, and record it if they mix different units.

        The rows of a subquery that is tied to the outer row's unit count as fixed, since no other unit changes them.
        """
        sampled = [table for table in scope.tables if table.relation.rows is Rows.UNITS]
        if not sampled:
            return max((table.relation.rows for table in scope.tables), key=lambda rows: rows.value, default=Rows.FIXED)
        pairs = defaultdict(list)
        for one, one_column, other, other_column in scope.equalities:
            if one is not other:
                pairs[frozenset({one, other})].append((one_column.origins, other_column.origins))
        ties = [tables for tables, columns in pairs.items() if self.sample.is_same_unit(columns)]
        reached = {sampled[0]}
        for _ in ties:  # no chain is longer than the number of ties
            reached.update(*(tables for tables in ties if tables & reached))
        for table in sampled:
            if table not in reached:
                self.mixtures.append(f"The join of {sampled[0].alias!r} and {table.alias!r} {_MIXES_UNITS}")
        return Rows.UNITS if reached <= set(scope.tables) else Rows.FIXED

    def _identifies_unit(self, values: list[ValueFacts]) -> bool:
        return self.sample.identifies_unit(value.origins for value in values)

    def _unit_in_sight(self, scope: Scope) -> list[Node]:
        """Return references to the unit's columns in the first of a SELECT's tables that has them all."""
        for table in scope.tables:
            parts = {}
            for column in table.relation.columns:
                for source, name in column.origins:
                    if name in (names := self.sample.unit_columns(source)):
                        parts[names.index(name)] = syntax.reference(*filter(None, [table.alias, column.name]))
            if len(parts) == self.sample.units.part_count:
                return list(parts.values())
        return []

    # Expressions

    def _value(self, node: Node, scope: Scope) -> ValueFacts:
        """Return what is known of an expression in a SELECT, before or after its GROUP BY as far as that is read."""
        if (value := self._operand(node, scope)) is not None:
            return value
        is_time = syntax.is_cast(node, *_TIME_TYPES) or syntax.function(node) in ("date_trunc", "datetrunc")
        if is_time or syntax.kind(node) == "CAST":
            inner = self._value(syntax.children(node)[-1], scope)
            if not inner.is_figure or inner.is_time:
                # A cast may merge values, as a timestamp's to a date does, and then says nothing of their unit.
                keeps_ids = syntax.is_cast(node, *_ID_TYPES) and all(map(self.sample.may_be_id, inner.origins))
                return inner if keeps_ids else replace(merged([inner]), is_time=is_time)
        operands: list[ValueFacts] = []
        outline = self._outline(node, scope, operands)
        value = merged(operands)
        is_either = syntax.operation(node) == "OPERATOR_COALESCE" and all(map(syntax.is_column, syntax.children(node)))
        if is_either and not value.is_figure:
            return stacked(operands)
        if syntax.function(node) in ("+", "-"):  # a date that is moved by some days is still a date
            sides = [operands_in(side, operands) for side in syntax.children(outline) if syntax.is_column(side)]
            value = replace(value, is_time=[side.is_time for [side] in sides].count(True) == 1)
        choices: list[list[float | None]] = [[*sorted(operand.degrees)] or [None] for operand in operands]
        if not value.is_figure:
            return value
        if math.prod(map(len, choices)) > _MOST_DEGREE_CHOICES:
            return blocked(value, DOES_NOT_SCALE)
        if has_cut_off(outline, operands):
            value = blocked(value, AMONG_GROUPS)
        return with_degrees(value, (degree_of(outline, chosen) for chosen in itertools.product(*choices)))

    def _outline(self, node: Node, scope: Scope, operands: list[ValueFacts]) -> Node:
        """Return an expression with a column `operandN` for each of its operands, which are added to `operands`."""
        if syntax.kind(node) == "LAMBDA":  # its parameters are no columns, and stand for the other arguments' values
            paths = filter(None, map(syntax.column_path, syntax.walk(node)))
            value = merged(found[1] for found in map(scope.find_anywhere, paths) if found)
            value = blocked(value, DOES_NOT_SCALE) if value.is_figure else value
        elif (known := self._operand(node, scope)) is not None:
            value = known
        else:
            return syntax.map_children(node, lambda child: self._outline(child, scope, operands))
        operands.append(value)
        return syntax.reference(f"operand{len(operands) - 1}")

    def _operand(self, node: Node, scope: Scope) -> ValueFacts | None:
        """Return the value of a key, a column, an aggregate, a window or a subquery, or None for any other node."""
        path, kind = syntax.column_path(node), syntax.kind(node)
        for key, value in scope.keys:
            key_path = syntax.column_path(key)
            if path and key_path:
                if (found := scope.find(path)) and found == scope.find(key_path):
                    return value
            elif kind == syntax.kind(key) and syntax.same_sql([node], [key]):
                return value
        if path:
            return self._column(node, scope)
        if is_aggregate(node):
            return self._aggregate(node, scope)
        if kind == "WINDOW":
            return self._window(node, scope)
        if kind == "SUBQUERY":
            return self._subquery(node, scope)
        if kind in ("STAR", "POSITIONAL_REFERENCE"):
            refuse("", node, f"{NOT_WITH_HALVES} Name the columns.")
        return None

    def _column(self, node: Node, scope: Scope) -> ValueFacts:
        """Return the value of a name: a column of the SELECT's tables, one of its items, or an outer query's column."""
        path = syntax.column_path(node)
        name = path[0].lower()
        if found := scope.find(path):
            return found[1]
        if name in scope.aliases:
            others = {alias: item for alias, item in scope.aliases.items() if alias != name}
            value = self._value(scope.aliases[name], replace(scope, aliases=others))
            return value if len(path) == 1 else merged([value])
        if scope.outer:
            return self._column(node, scope.outer)
        if name not in _CLOCKS:
            refuse("", node, f"{NOT_WITH_HALVES} Name columns one by one, and name each that is worked out with AS.")
        return ValueFacts(is_time=True)

    def _aggregate(self, call: Node, scope: Scope) -> ValueFacts:
        name, before_grouping = syntax.function(call) or "", replace(scope, keys=[])
        arguments = [self._value(argument, before_grouping) for argument in syntax.arguments(call)]
        inputs = merged(self._value(child, before_grouping) for child in syntax.children(call))
        is_time = name in PICKING and arguments[0].is_time
        if scope.rows is Rows.FIXED:
            value = replace(inputs, by_unit=inputs.by_unit or scope.window_rows is Rows.UNITS, is_time=is_time)
            return with_degrees(value, summary_degrees(name, arguments, False)) if value.is_figure else value
        is_across_units = scope.rows is Rows.UNITS
        rows_grow = is_across_units and (not syntax.is_distinct(call) or self._identifies_unit(arguments))
        value = replace(merged([inputs, scope.choice]), by_unit=False, is_time=is_time)
        if is_across_units:
            value = replace(value, aggregations=value.aggregations | {scope.number})
        value = with_degrees(value, summary_degrees(name, arguments, rows_grow))
        if is_time or not is_extreme(name) or (name in PICKING and self._is_repeated(call, scope)):
            return value
        # The least and the greatest value in a decile are quantiles. The halves show which of them is an extreme.
        has_classes = any(self._value(key, before_grouping).is_figure for key, _ in scope.keys)
        if name in ("min", "max") and has_classes and inputs.by_unit:
            return value
        return blocked(value, AMONG_GROUPS if inputs.is_group_figure else EXTREME)

    def _is_repeated(self, call: Node, scope: Scope) -> bool:
        """Return whether a call such as max(total) only picks a value that is the same in all the rows of a group."""
        assert scope.grouping
        keys = scope.grouping.keys
        varies = syntax.from_template("min(value) <> max(value)", value=syntax.arguments(call)[0])
        groups = syntax.new_select(
            [syntax.from_template("1")],
            scope.grouping.source,
            where=conjoin(scope.grouping.where, syntax.filter_of(call)),
            keys=keys,
            grouping_sets=[list(range(len(keys)))] if keys else [],
            having=varies,
        )
        with suppress(duckdb.BinderException):  # a correlated query cannot be run alone
            return not self.sample.catalog.has_rows(self.expanded.on_whole_sample(groups), presumed=True)
        return False

    def _window(self, node: Node, scope: Scope) -> ValueFacts:
        call = syntax.window(node)
        arguments, partitions = (
            [self._value(each, scope) for each in nodes] for nodes in (call.arguments, call.partitions)
        )
        orders = [self._value(key.expression, scope) for key in call.orders]
        order = merged(orders)
        value, name = merged(self._value(child, scope) for child in syntax.children(node)), call.function
        if scope.window_rows is Rows.UNITS and not self._identifies_unit(partitions):
            value = merged([value, scope.choice, *map(_as_choice, partitions)])
            # A figure that runs along the dates, as monthly users do, is that of a date and not of a unit.
            value = replace(value, by_unit=name in RANKS or not all(key.is_time for key in orders))
            if name in RANKS:
                degrees = {"row_number": 1, "rank": 1, "dense_rank": math.nan, "rank_dense": math.nan}
                value = with_degrees(value, [degrees.get(name, 0)])
                return blocked(value, AMONG_GROUPS) if order.is_group_figure else value
            rows_grow = not syntax.is_distinct(node) or self._identifies_unit(arguments)
            value = with_degrees(value, summary_degrees(name, arguments, rows_grow))
            if name in ("min", "max") and arguments[0].is_time:
                return replace(value, is_time=True)
            # A neighbouring row, or a frame of a few rows, belongs to whichever units happen to be in the sample.
            return blocked(value, EXTREME) if is_extreme(name) or syntax.has_row_frame(node) else value
        if scope.window_rows is Rows.UNITS:
            value = replace(value, by_unit=True)
        elif scope.window_rows is Rows.GROUPS and name not in RANKS and (value.is_figure or is_additive(name)):
            value = with_degrees(merged([value, scope.choice]), [0])
        if not value.is_figure:
            return value
        value = with_degrees(value, [0] if name in RANKS else summary_degrees(name, arguments, False))
        is_ranking = order.is_group_figure or (name in ("min", "max") and arguments[0].is_group_figure)
        return blocked(value, AMONG_GROUPS) if is_ranking else value

    def _subquery(self, node: Node, scope: Scope) -> ValueFacts:
        """Return the value of a subquery, and record it if the subquery looks at the single rows of other units."""
        relation, form = self._query(syntax.inner_query(node), scope), syntax.subquery_form(node)
        tested = [self._value(child, scope) for child in syntax.children(node)]
        column = ValueFacts() if form == "EXISTS" else relation.columns[0]
        value = merged([column, relation.choice, *tested])
        if form == "IN":
            self.sample.link_equal(tested[0].origins, column.origins)
        if relation.rows is Rows.UNITS and not (
            form == "IN" and self.sample.is_same_unit([(tested[0].origins, column.origins)])
        ):
            if scope.rows is not Rows.UNITS and form in ("IN", "EXISTS"):
                return blocked(replace(value, by_unit=False), OCCURRENCE)
            self.mixtures.append(f"A subquery {_MIXES_UNITS}")
        if form == "SCALAR":
            return replace(value, degrees=column.degrees or value.degrees, is_time=column.is_time)
        if form == "ANY" and value.is_figure:
            return blocked(value, AMONG_GROUPS)
        return with_degrees(value, [0]) if value.is_figure else value


def _has_units(columns: list[tuple[ScopeTable, ValueFacts]]) -> bool:
    return any(table.relation.rows is Rows.UNITS for table, _ in columns)


def _as_key(value: ValueFacts) -> ValueFacts:
    """Return what a value becomes as a key of groups: a label, as a decile does, unless it is a group's own figure."""
    if value.is_group_figure and not value.blocker:
        return value
    return ValueFacts(value.name, value.origins, is_time=value.is_time, keys=value.keys)


def _as_choice(key: ValueFacts) -> ValueFacts:
    """Return what rows depend on if they are grouped or joined by a key. A rank names other units in another sample."""
    return blocked(key, DOES_NOT_SCALE) if key.by_unit and key.degrees - {0} else key


def _chosen_by(relation: RelationFacts, choice: ValueFacts) -> RelationFacts:
    return replace(relation, choice=merged([relation.choice, choice]))


def _likeness(relation: RelationFacts) -> list[object]:
    """Return what is known of a relation but for its aggregations' numbers, which are new each time that it is read."""
    values = [*relation.columns, relation.choice]
    return [relation.rows, *(replace(value, aggregations=frozenset(), keys=frozenset()) for value in values)]
