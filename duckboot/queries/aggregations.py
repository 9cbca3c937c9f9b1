"""Splits a SELECT that aggregates across units into an aggregation, and a SELECT over that aggregation's table.

Each expression after the GROUP BY is taken apart into measures, which are resampled, and labels, which are fixed.
"""

from dataclasses import replace

from duckboot.cells.calendars import is_named_date
from duckboot.ids.columns import is_named_id
from duckboot.metrics import syntax
from duckboot.metrics.aggregates.extremes import EXTREMES
from duckboot.metrics.spelling import canonical_name, outside_aggregates, strip_rounding
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import FEEDBACK, QueryBinder
from duckboot.queries.expressions import BoundSelect
from duckboot.queries.levels import plan_above_units
from duckboot.queries.relations import (
    GROUP,
    Aggregation,
    Binding,
    BoundQuery,
    FromClause,
    QueryColumn,
    RowDependence,
    UnitLevel,
    conjoin,
    label_name,
    measure_name,
)
from duckboot.queries.resolver.calls import PICKING, find_aggregates, is_aggregate, reads_other_rows
from duckboot.queries.resolver.catalog import is_number, is_temporal
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.tables import UnitKind
from duckboot.queries.unit_checks import matched_condition

_COUNT_ROWS = "count_star()"  # how DuckDB prints count(*)
# A metric of `ci` has none of these outside its aggregates.
_NON_METRIC_KINDS = ("COLUMN_REF", "SUBQUERY", "WINDOW", "LAMBDA", "STAR")
_NON_METRIC_OPERATORS = ("//", "%")


def plan_across_units(binder: QueryBinder, select: BoundSelect, is_result: bool) -> BoundQuery:
    """Record a SELECT's GROUP BY as an aggregation to resample, and return the rest as a query over its groups.

    The rest is the SELECT list, HAVING, ORDER BY and so on, which can then be run on each resample's table of groups.
    `is_result` says that it is the outermost SELECT. Raise a Refusal if it is correlated, and so has no one table.
    """
    if binder.is_correlated(select.query()):
        raise Refusal("A correlated subquery sums up other units' rows for each outer row.")
    aggregation, binding, rest = _AggregationSplitter(binder, select).split()
    table = syntax.named_table(aggregation.table, binding.alias)
    groups = FromClause(table, binding.relation.level, (binding,), dependence=binding.relation.dependence)
    over_groups = replace(rest, source=groups, where=rest.having, having=None, keys=[], grouping_sets=[])
    relation = plan_above_units(binder, over_groups, is_result, binding.reference(GROUP))
    if aggregation.measures or binder.subquery_reads_aggregation(rest.after_grouping):
        return relation
    return replace(relation, level=UnitLevel.FIXED)  # it has only labels, such as max(date)


class _AggregationSplitter:
    """Collects the labels and the measures of one GROUP BY across units, as it rewrites the clauses that follow it.

    A *carried* figure is a measure of an earlier aggregation that was joined to the rows, as a cohort's size is to its
    activity. It cannot enter this aggregation, since each resample changes it, so it is looked up again afterwards.
    """

    def __init__(self, binder: QueryBinder, select: BoundSelect) -> None:
        """Start from the GROUP BY's keys and count(*), and look up the type of every aggregate.

        The keys are the first labels, which are columns that no resample changes. count(*) is the first measure, which
        is an aggregate that is resampled. A key that reads an earlier aggregation's measure is not grouped by.
        """
        self.binder, self.select, self.source = binder, select, select.source
        self.number = len(binder.aggregations)
        self.alias = binder.add_binding("", BoundQuery({}, (), UnitLevel.ABOVE)).alias  # that of the groups' table
        self.labels: dict[str, Node] = {}  # by their SQL
        self.measures = {_COUNT_ROWS: (syntax.from_template("count(*)"), "BIGINT")}  # by their SQL, with their types
        self.counts_rows = False  # whether the query itself asks for count(*)
        self.carried_aliases: set[str] = set()  # the tables that carried figures come from
        self.lookup_keys: list[Node] = []  # those tables' labels, which must have one value in each group

        fixed_positions = [position for position, key in enumerate(select.keys) if not binder.measures(key)]
        self.keys = [select.keys[position] for position in fixed_positions]
        self.grouping_sets = [
            [fixed_positions.index(position) for position in grouping_set if position in fixed_positions]
            for grouping_set in select.grouping_sets or [[]]
        ]
        self.key_labels = {syntax.render(key): self._add_label(key) for key in self.keys}
        # These calls only record the look-ups for keys that read an earlier aggregation, or refuse them.
        for key in select.keys:
            self._carry(key)
        metrics = filter(None, map(self._as_metric, select.items))
        calls = {syntax.render(call): call for call in [*find_aggregates(*select.after_grouping), *metrics]}
        types = binder.types(list(calls.values()), self.source.table) if calls else []
        self.types = dict(zip(calls, types, strict=True))

    def split(self) -> tuple[Aggregation, Binding, BoundSelect]:
        """Record the aggregation in the binder. Return it, its table's binding, and the SELECT over that table.

        The aggregation is the GROUP BY and its aggregates, which are resampled. The returned SELECT is all that follows
        them, rewritten to read the table of groups.
        """
        binder, select = self.binder, self.select
        assert self.source.unit
        rest = select.map_after_grouping(self._rewrite)
        if self.lookup_keys and not self._are_constant_in_groups(self.lookup_keys):
            raise Refusal("A group takes a figure from several rows of an earlier aggregation.")
        is_fixed = not self.keys and not self.counts_rows and len(self.measures) == 1
        measures = [] if is_fixed else [measure for measure, _ in self.measures.values()]
        requested_measures = measures if self.counts_rows else measures[1:]
        aggregation = Aggregation(
            number=self.number,
            source=self.source.table,
            where=select.where,
            unit=self.source.unit,
            keys=self.keys,
            grouping_sets=self.grouping_sets,
            labels=list(self.labels.values()),
            measures=measures,
            types=[sql_type for _, sql_type in self.measures.values()],
            counts_rows=self.counts_rows,
            matched=matched_condition(binder, select, requested_measures) if self.source.keeps_unmatched else None,
            ids=self._possible_ids(),
            date_counts=[position for position, measure in enumerate(measures) if self._counts_dates(measure)],
        )
        binder.aggregations.append(aggregation)
        binder.ctes[aggregation.table] = aggregation.query()
        binder.bindings[self.alias] = Binding(self.alias, "", _describe_groups(aggregation))
        if not is_fixed:
            binder.aggregating_selects += 1
        self._assume_joined_groups_steady()
        return aggregation, binder.bindings[self.alias], rest

    def _rewrite(self, node: Node) -> Node:
        """Return an expression that follows GROUP BY, rewritten to read the labels and measures of the groups' table.

        A label is the same in every resample, as a key is, and a measure is an aggregate that is resampled. New ones
        are recorded as they are met. A SELECT item that `ci` could take as a metric becomes one measure, so that it
        gets `ci`'s own interval.
        """
        metric = self._as_metric(node) if any(node is item for item in self.select.items) else None
        if metric and all(map(self._can_resample, [metric, *find_aggregates(metric)])):
            return _replace_unrounded(node, metric, self._add_measure(metric))
        if is_aggregate(node):
            return self._rewrite_aggregate(node)
        if self._is_label(node):
            return self._add_label(node) if any(self.binder.references(node)) else node
        if syntax.is_column(node):
            return self._carry(node)
        if syntax.kind(node) == "SUBQUERY":
            return syntax.map_parts(
                node, lambda part: self._rewrite_outer_columns(part) if syntax.is_query(part) else self._rewrite(part)
            )
        return syntax.map_children(node, self._rewrite)

    def _rewrite_outer_columns(self, node: Node) -> Node:
        """Return a part of a subquery, with the columns that it reads from this SELECT taken from the groups' table."""
        if syntax.is_expression(node) and syntax.is_column(node):
            is_outer = syntax.column_path(node)[0] in {binding.alias for binding in self.source.bindings}
            return syntax.with_alias(self._rewrite(node), syntax.alias(node)) if is_outer else node
        return syntax.map_parts(node, self._rewrite_outer_columns)

    def _rewrite_aggregate(self, call: Node) -> Node:
        """Return the expression that reads an aggregate call's value once the GROUP BY has become a table of groups.

        Most calls become a column that is resampled (a measure), and must be numbers. A first or last date, or a pick
        of a value that the keys determine, becomes a fixed column (a label). A call that only passes on an earlier
        aggregation's figure becomes a subquery that looks that figure up.
        """
        binder, name, sql_type = self.binder, canonical_name(call), self.types[syntax.render(call)]
        argument = next(iter(syntax.arguments(call)), None)
        if binder.measures(call):
            if name not in (*PICKING, "avg") or syntax.filter_of(call) or argument is None:
                raise Refusal(FEEDBACK)
            return self._carry(argument)
        if name in ("min", "max") and is_temporal(sql_type):
            return self._add_label(call)
        may_be_label = name in PICKING and self._may_follow_from_keys(call, sql_type)
        if may_be_label and argument and self._are_constant_in_groups([argument]):
            return self._add_label(call)
        if not is_number(sql_type):
            raise Refusal("An aggregate of the sample is not a number.")
        return self._add_measure(call)

    def _as_metric(self, item: Node) -> Node | None:
        """Return a SELECT item without its rounding if `ci` could take it as a metric, and else None.

        A metric is made only of constants and aggregates of the sample's own columns, as `sum(x) / count(*)` is.
        """
        exact, _ = strip_rounding(item)
        for node in outside_aggregates(exact):
            if syntax.kind(node) in _NON_METRIC_KINDS or syntax.function(node) in _NON_METRIC_OPERATORS:
                return None
        if not any(find_aggregates(exact)) or self.source.keeps_unmatched or self.binder.measures(exact):
            return None
        return syntax.with_alias(exact, "")

    def _can_resample(self, call: Node) -> bool:
        if canonical_name(call) in EXTREMES or self._counts_dates(call):
            return False
        return is_number(self.types[syntax.render(call)])

    def _counts_dates(self, call: Node) -> bool:
        """Return whether a call is count(DISTINCT date), of dates that are not the units."""
        if canonical_name(call) != "count" or not syntax.is_distinct(call) or not self.source.unit:
            return False
        counted = syntax.arguments(call)[0]
        if syntax.same_sql([counted], [self.source.unit]):
            return False
        if syntax.is_column(counted) and is_named_date(syntax.column_path(counted)[-1]):
            return True
        latest = syntax.from_template("max(value)", value=counted)
        return is_temporal(self.binder.types([latest], self.source.table)[0])

    def _is_label(self, node: Node) -> bool:
        """Return whether an expression has one value in each group that is the same in every resample, as a key has.

        Such an expression is worked out once, beside the keys, and needs no interval.
        """
        if reads_other_rows(node) or syntax.kind(node) == "STAR":
            return False
        if syntax.kind(node) == "LAMBDA" and syntax.lambda_parameters(node):
            return False
        if syntax.render(node) in self.key_labels:
            return True
        makes_rows = any(syntax.function(part) == "unnest" for part in syntax.walk(node))
        return not (makes_rows or self.binder.measures(node) or self.binder.subquery_reads_aggregation([node]))

    def _may_follow_from_keys(self, call: Node, sql_type: str) -> bool:
        """Return whether a call such as any_value(x) may count as a label, provided that x is constant in each group.

        A name may, and so may a fixed table's figure. A sampled number that happens not to vary is no constant.
        """
        is_sampled = any(binding.alias in self.source.sampled_aliases for binding, _ in self.binder.references(call))
        is_sampled_figure = is_sampled and (is_number(sql_type) or sql_type == "BOOLEAN")
        return not syntax.filter_of(call) and not is_sampled_figure

    def _are_constant_in_groups(self, expressions: list[Node]) -> bool:
        """Return whether the data show that each expression has just one value in each group.

        It runs a query to find out. If they have, any one row's value can stand for its group.
        """
        varies = syntax.from_template("false")
        for expression in expressions:
            varies = syntax.from_template("one OR min(hash(value)) <> max(hash(value))", one=varies, value=expression)
        varying_groups = syntax.new_select(
            [syntax.from_template("count(*)")],
            self.source.table,
            where=self.select.where,
            keys=self.keys,
            grouping_sets=self.grouping_sets if self.keys else [],
            having=varies,
        )
        return self.binder.is_known_empty(varying_groups)

    def _carry(self, node: Node) -> Node:
        """Return an expression with each figure of an earlier aggregation looked up again after the GROUP BY.

        Such a figure, as a cohort's size that was joined to its rows, changes with each resample, so it cannot be a
        fixed input of this aggregation. An expression with no such figure comes back as it is. Raise a Refusal if it
        mixes one with a unit's rows.
        """
        binder = self.binder
        if not binder.measures(node):
            return node
        reads_only_aggregations = all(self._is_joined_aggregation(binding) for binding, _ in binder.references(node))
        if any(binder.subqueries(node)) or not reads_only_aggregations:
            raise Refusal(FEEDBACK)
        return self._replace_with_lookups(node)

    def _is_joined_aggregation(self, binding: Binding) -> bool:
        return binding.relation.level is UnitLevel.ABOVE and any(joined is binding for joined in self.source.bindings)

    def _replace_with_lookups(self, node: Node) -> Node:
        """Return an expression with a scalar subquery in place of each column of an earlier aggregation.

        The subquery finds the row that the column came from by that row's labels, which become labels of this
        aggregation too. Each resample then reads its own value of the column.
        """
        if not syntax.is_column(node):
            return syntax.map_children(node, self._replace_with_lookups)
        binder = self.binder
        earlier = binder.bindings[syntax.column_path(node)[0]]
        tables = filter(syntax.is_table, syntax.walk_parts(self.source.table))
        table = next(table for table in tables if syntax.alias(table) == earlier.alias)
        same_row = None
        for label in (earlier.reference(column.name) for column in earlier.relation.columns if not column.measures):
            self.lookup_keys.append(label)
            copy = self._add_label(syntax.from_template("first(label)", label=label))
            same_row = conjoin(same_row, syntax.from_template("one IS NOT DISTINCT FROM other", one=label, other=copy))
        self.carried_aliases.add(earlier.alias)
        query = syntax.new_select([syntax.with_alias(node, "figure")], table, where=same_row)
        figure = replace(binder.column(node) or QueryColumn(""), name="figure")
        lookup = binder.add_binding("", BoundQuery(query, (figure,), UnitLevel.ABOVE))
        subquery = syntax.new_select([lookup.reference("figure")], syntax.query_as_table(query, lookup.alias))
        return syntax.with_query(syntax.from_template("(SELECT 1)"), subquery)

    def _assume_joined_groups_steady(self) -> None:
        """Record that this SELECT takes the groups of earlier aggregations to be present in every resample.

        Those are the groups that its rows are joined to, or tested against. The rows are read only once, though a
        resample could lose a small group. A group whose figure is looked up again after the GROUP BY needs no such
        assumption. The query is refused later if an assumed group has few units.
        """
        binder, select = self.binder, self.select
        carried = [table.relation for table in self.source.bindings if table.alias in self.carried_aliases]
        binder.steady_counts |= self.source.dependence.counts.difference(
            *(table.dependence.counts for table in carried)
        )
        binder.assume_subqueries_steady([*find_aggregates(*select.after_grouping), *self.keys, select.where])

    def _possible_ids(self) -> list[Node]:
        """Return the columns that are named like ids, but for the unit, so that `ci` can check one that repeats.

        Of a unit that is named by several columns, the first is checked too.
        """
        units = self.binder.units
        names = [name.lower() for name in units.names] if units.kind is UnitKind.NAMED else []
        whole, first_part = (names, []) if len(names) == 1 else ([], names[:1])
        return [
            column.node
            for column in self.source.star_columns
            if column.name.lower() in first_part
            or (is_named_id(column.name, "VARCHAR") and column.name.lower() not in whole)
        ]

    def _add_label(self, node: Node) -> Node:
        """Add an expression to the labels unless it is there, and return the column that holds it."""
        sql = syntax.render(node)
        self.labels.setdefault(sql, syntax.with_alias(node, ""))
        return syntax.reference(self.alias, label_name(list(self.labels).index(sql)))

    def _add_measure(self, node: Node) -> Node:
        """Add an expression to the measures unless it is there, and return the column that holds it."""
        sql = syntax.render(node)
        if sql == _COUNT_ROWS:
            self.counts_rows = True
        self.measures.setdefault(sql, (syntax.with_alias(node, ""), self.types[sql]))
        return syntax.reference(self.alias, measure_name(list(self.measures).index(sql)))


def _describe_groups(aggregation: Aggregation) -> BoundQuery:
    """Return what later clauses must know of an aggregation's table of groups.

    That is which columns are fixed (labels), which are resampled (measures), and whether a resample may lack a group
    because it draws none of its units.
    """
    columns = [QueryColumn(label_name(position)) for position in range(len(aggregation.labels))]
    for position in range(len(aggregation.measures)):
        measure = (aggregation.number, position)
        columns.append(QueryColumn(measure_name(position), measures=frozenset([measure]), direct=measure))
    counts = frozenset([(aggregation.number, 0)] if aggregation.may_vanish else [])
    level = UnitLevel.ABOVE if aggregation.measures else UnitLevel.FIXED
    return BoundQuery({}, tuple(columns), level, RowDependence(counts))


def _replace_unrounded(item: Node, exact: Node, replacement: Node) -> Node:
    """Return a SELECT item, which is `exact` or a rounding of it, with `replacement` in place of `exact`."""
    if syntax.same_sql([item], [exact]):
        return replacement
    return syntax.map_children(item, lambda child: replacement if syntax.same_sql([child], [exact]) else child)
