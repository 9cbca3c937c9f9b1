"""A SELECT that sums up across units. It is split into an aggregation, and a SELECT over that aggregation's table.

Each expression after the GROUP BY is taken apart into measures, which are resampled, and labels, which are fixed.
"""

from dataclasses import dataclass, field, replace

from duckboot.cells.ids import is_named_id
from duckboot.metrics import syntax
from duckboot.metrics.aggregates.extremes import EXTREMES
from duckboot.metrics.spelling import canonical, outside_aggregates, unrounded
from duckboot.metrics.syntax import Node
from duckboot.queries import padding
from duckboot.queries.above import above
from duckboot.queries.binder import QueryBinder
from duckboot.queries.catalog import is_number, is_temporal
from duckboot.queries.clauses import Clauses
from duckboot.queries.joins import FEEDBACK
from duckboot.queries.relations import (
    GROUP,
    Aggregation,
    Column,
    Dependence,
    Level,
    Relation,
    label_name,
    measure_name,
)
from duckboot.queries.resolver.calls import PICKING, find_aggregates, is_aggregate, windows
from duckboot.queries.rows import Rows, both
from duckboot.queries.scopes import Binding
from duckboot.queries.units import Kind


def across(reading: QueryBinder, select: Clauses, is_result: bool) -> Relation:
    if reading.is_correlated(select.query()):
        reading.refuse(
            "A correlated subquery with",
            next(find_aggregates(*select.later), select.items[0]),
            "sums up other units' rows for each outer row. Tie it to the outer row by an equality on the unit, or "
            "aggregate in a CTE with GROUP BY and join that.",
        )
    split = _Split(reading, select)
    lifted = split.lifted()
    aggregation, binding = split.finished()
    table = syntax.named_table(aggregation.table, binding.alias)
    rows = Rows(table, binding.relation.level, (binding,), dependence=binding.relation.dependence)
    over_groups = replace(lifted, rows=rows, where=lifted.having, having=None, keys=[], grouping_sets=[])
    relation = above(reading, over_groups, is_result, binding.reference(GROUP))
    return (
        relation if aggregation.measures or reading.reads_above(lifted.later) else replace(relation, level=rows.level)
    )


@dataclass
class _Split:
    reading: QueryBinder
    select: Clauses
    labels: dict[str, Node] = field(default_factory=dict)  # by their SQL
    measures: dict[str, tuple[Node, str]] = field(default_factory=dict)  # with their types
    constant: list[Node] = field(default_factory=list)  # what must have one value in each group
    ridden: set[str] = field(default_factory=set)  # the aliases of the tables whose figures are looked up again
    counts_rows: bool = False  # whether the query itself asks for count(*)

    def __post_init__(self) -> None:
        reading, select = self.reading, self.select
        self.number = len(reading.aggregations)
        self.alias = reading.bind("", Relation({}, (), Level.ABOVE)).alias
        kept = [position for position, key in enumerate(select.keys) if not reading.measures(key)]
        self.keys = [select.keys[position] for position in kept]
        self.sets = [[kept.index(each) for each in own if each in kept] for own in select.grouping_sets or [[]]]
        self.key_labels = {syntax.render(key): self._label(key) for key in self.keys}
        self.measures["count_star()"] = syntax.filled("count(*)"), "BIGINT"
        for key in select.keys:
            self._riding(key, "GROUP BY")
        wholes = [each for each in map(self._whole, select.items) if each]
        calls = {syntax.render(each): each for each in [*find_aggregates(*select.later), *wholes]}
        self.types = dict(zip(calls, reading.types([*calls.values()], select.rows.table) if calls else [], strict=True))

    def lifted(self) -> Clauses:
        """The SELECT's later clauses, over the aggregation's table."""
        return self.select.changed_later(self._lifted)

    def finished(self) -> tuple[Aggregation, Binding]:
        reading, select, rows = self.reading, self.select, self.select.rows
        assert rows.unit
        self._check_constant()
        is_fixed = not self.keys and not self.counts_rows and len(self.measures) == 1
        measures = [] if is_fixed else [node for node, _ in self.measures.values()]
        aggregation = Aggregation(
            number=self.number,
            source=rows.table,
            where=select.where,
            unit=rows.unit,
            keys=self.keys,
            grouping_sets=self.sets,
            labels=list(self.labels.values()),
            measures=measures,
            types=[kind for _, kind in self.measures.values()],
            counts_rows=self.counts_rows,
            matched=padding.matched(reading, select, measures[not self.counts_rows :]) if rows.padded else None,
            ids=self._ids(),
        )
        reading.aggregations.append(aggregation)
        reading.ctes[aggregation.table] = aggregation.query()
        reading.summaries += not is_fixed
        self._note_steady()
        columns = [Column(label_name(position)) for position in range(len(self.labels))]
        for position in range(len(measures)):
            measure = (self.number, position)
            columns.append(Column(measure_name(position), measures=frozenset([measure]), direct=measure))
        counts = frozenset([(self.number, 0)] if aggregation.may_vanish else [])
        level = Level.FIXED if is_fixed else Level.ABOVE
        reading.bindings[self.alias] = Binding(self.alias, "", Relation({}, tuple(columns), level, Dependence(counts)))
        return aggregation, reading.bindings[self.alias]

    def _lifted(self, node: Node) -> Node:
        whole = self._whole(node) if any(node is each for each in self.select.items) else None
        if whole and all(map(self._is_resampled, [whole, *find_aggregates(whole)])):
            return _swapped(node, whole, self._measure(whole))
        if is_aggregate(node):
            return self._aggregate(node)
        if self._is_label(node):
            return self._label(node) if any(self.reading.references(node)) else node
        if syntax.is_column(node):
            return self._riding(node, "")
        if syntax.kind(node) == "SUBQUERY":
            return syntax.mapped_parts(
                node, lambda part: self._inside(part) if syntax.is_query(part) else self._lifted(part)
            )
        return syntax.mapped(node, self._lifted)

    def _inside(self, node: Node) -> Node:
        """A subquery, with the keys that it reads from this SELECT as labels."""
        if syntax.is_expression(node) and syntax.is_column(node):
            is_ours = syntax.column_path(node)[0] in {each.alias for each in self.select.rows.bindings}
            return syntax.aliased(self._lifted(node), syntax.alias(node)) if is_ours else node
        return syntax.mapped_parts(node, self._inside)

    def _whole(self, item: Node) -> Node | None:
        """An item that is a metric as `ci` knows them, without any rounding. It then gets `ci`'s own interval."""
        inner, _ = unrounded(item)
        outside = list(outside_aggregates(inner))
        kinds = ("COLUMN_REF", "SUBQUERY", "WINDOW", "LAMBDA", "STAR")
        is_metric = not any(syntax.kind(each) in kinds or syntax.function(each) in ("//", "%") for each in outside)
        if not (is_metric and any(find_aggregates(inner))) or self.select.rows.padded:
            return None
        return None if self.reading.measures(inner) else syntax.aliased(inner, "")

    def _is_resampled(self, call: Node) -> bool:
        return canonical(call) not in EXTREMES and is_number(self.types[syntax.render(call)])

    def _is_label(self, node: Node) -> bool:
        if any(find_aggregates(node)) or any(windows(node)) or syntax.kind(node) == "STAR":
            return False
        if syntax.kind(node) == "LAMBDA" and syntax.lambda_parameters(node):
            return False
        if syntax.render(node) in self.key_labels:
            return True
        is_spread = any(syntax.function(each) == "unnest" for each in syntax.walk(node))
        return not (is_spread or self.reading.measures(node) or self.reading.reads_above([node]))

    def _aggregate(self, call: Node) -> Node:
        reading, name, kind = self.reading, canonical(call), self.types[syntax.render(call)]
        argument = next(iter(syntax.arguments(call)), None)
        if reading.measures(call):
            if name not in (*PICKING, "avg") or syntax.filter_of(call) or argument is None:
                reading.refuse("", call, FEEDBACK)
            return self._riding(argument, "", call)
        if name in ("min", "max") and is_temporal(kind):
            return self._label(call)
        if name in PICKING and argument and self._may_follow_from_keys(call, kind) and self._is_constant([argument]):
            return self._label(call)
        if not is_number(kind):
            reason = (
                "depends on the sample and is not a number, so it can have no interval. Leave it out, or group by it."
            )
            reading.refuse("", call, reason)
        return self._measure(call)

    def _may_follow_from_keys(self, call: Node, kind: str) -> bool:
        """A name, or a fixed table's figure. A sampled number that happens not to vary is no constant."""
        is_sampled = any(binding.alias in self.select.rows.sampled for binding, _ in self.reading.references(call))
        return not syntax.filter_of(call) and not (is_sampled and (is_number(kind) or kind == "BOOLEAN"))

    def _riding(self, node: Node, clause: str, within: Node | None = None) -> Node:
        """A figure of an earlier aggregation that was joined to the rows, as a cohort's size is to its activity.

        It is looked up again after the GROUP BY, by the labels of the row that it came from.
        """
        reading = self.reading
        if not reading.measures(node):
            return node
        if any(reading.subqueries(node)) or not all(self._is_above(each) for each, _ in reading.references(node)):
            reading.refuse(clause, within or node, FEEDBACK)
        return self._looked_up(node)

    def _is_above(self, binding: Binding) -> bool:
        return binding.relation.level is Level.ABOVE and any(each is binding for each in self.select.rows.bindings)

    def _looked_up(self, node: Node) -> Node:
        if not syntax.is_column(node):
            return syntax.mapped(node, self._looked_up)
        reading, binding = self.reading, self.reading.bindings[syntax.column_path(node)[0]]
        parts = syntax.walk_parts(self.select.rows.table)
        table = next(each for each in parts if syntax.is_table(each) and syntax.alias(each) == binding.alias)
        condition = None
        for label in (binding.reference(each.name) for each in binding.relation.columns if not each.measures):
            self.constant.append(label)
            own = self._label(syntax.filled("first(label)", label=label))
            condition = both(condition, syntax.filled("one IS NOT DISTINCT FROM other", one=label, other=own))
        self.ridden.add(binding.alias)
        query = syntax.new_select([syntax.aliased(node, "figure")], table, where=condition)
        column = replace(reading.column(node) or Column(""), name="figure")
        found = reading.bind("", Relation(query, (column,), Level.ABOVE))
        reading.written[found.alias] = node
        looked_up = syntax.new_select([found.reference("figure")], syntax.bracketed(query, found.alias))
        return syntax.with_query(syntax.filled("(SELECT 1)"), looked_up)

    def _check_constant(self) -> None:
        if self.constant and not self._is_constant(self.constant):
            reason = "takes a figure from several rows of an earlier aggregation. Join to that after the GROUP BY."
            self.reading.refuse("GROUP BY", None, reason)

    def _is_constant(self, nodes: list[Node]) -> bool:
        """Whether each has one value in each group, as the data show."""
        varies = syntax.filled("false")
        for each in nodes:
            varies = syntax.filled("one OR min(hash(value)) <> max(hash(value))", one=varies, value=each)
        rows, grouping = self.select.rows, {"keys": self.keys, "grouping_sets": self.sets if self.keys else []}
        query = syntax.new_select(
            [syntax.filled("count(*)")], rows.table, where=self.select.where, having=varies, **grouping
        )
        return self.reading.finds_none(query)

    def _note_steady(self) -> None:
        """The groups that the rows are joined to, or tested against, are taken to be in every resample."""
        reading, select = self.reading, self.select
        ridden = [each.relation.dependence.counts for each in select.rows.bindings if each.alias in self.ridden]
        reading.steady_counts |= select.rows.dependence.counts.difference(*ridden)
        for each in [*find_aggregates(*select.later), *self.keys, *filter(None, [select.where])]:
            for relation in reading.subqueries(each):
                reading.steady_counts |= relation.dependence.counts

    def _ids(self) -> list[Node]:
        if self.reading.units.kind is Kind.NAMED:
            return []
        return [each.node for each in self.select.rows.listed if is_named_id(each.name, "VARCHAR")]

    def _label(self, node: Node) -> Node:
        sql = syntax.render(node)
        self.labels.setdefault(sql, syntax.aliased(node, ""))
        return syntax.reference(self.alias, label_name(list(self.labels).index(sql)))

    def _measure(self, node: Node) -> Node:
        sql = syntax.render(node)
        self.counts_rows |= sql == "count_star()"
        self.measures.setdefault(sql, (syntax.aliased(node, ""), self.types[sql]))
        return syntax.reference(self.alias, measure_name(list(self.measures).index(sql)))


def _swapped(item: Node, inner: Node, new: Node) -> Node:
    """The item with `new` in place of its unrounded part."""
    if syntax.alike([item], [inner]):
        return new
    return syntax.mapped(item, lambda each: new if syntax.alike([each], [inner]) else each)
