"""A SELECT with its clauses bound, and its *, positions and GROUP BY ALL written out."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.expressions import Binder
from duckboot.queries.relations import distinct_names
from duckboot.queries.resolver.calls import find_aggregates, windows
from duckboot.queries.rows import Rows
from duckboot.queries.scopes import Scope
from duckboot.queries.stars import written_out


@dataclass(frozen=True)
class Clauses:
    modified: Node  # a query with its DISTINCT, ORDER BY and LIMIT
    rows: Rows
    names: list[str]
    items: list[Node]
    where: Node | None
    keys: list[Node]
    grouping_sets: list[list[int]]
    having: Node | None
    qualify: Node | None

    @property
    def modifiers(self) -> syntax.Modifiers:
        return syntax.modifiers(self.modified)

    @property
    def orders(self) -> list[Node]:
        return self._meant([each.expression for each in self.modifiers.orders])

    @property
    def distinct_on(self) -> list[Node]:
        return self._meant(self.modifiers.distinct_on)

    @property
    def later(self) -> list[Node]:
        """The expressions that are worked out after any GROUP BY."""
        return [*self.items, *filter(None, [self.having, self.qualify]), *self.orders, *self.distinct_on]

    @property
    def aggregates(self) -> bool:
        return bool(self.grouping_sets or self.having) or any(find_aggregates(*self.later))

    @property
    def windows(self) -> list[Node]:
        return list(windows(*self.later))

    def changed_later(self, change: Callable[[Node], Node]) -> "Clauses":
        def of_modifier(node: Node) -> Node:
            return node if syntax.kind(node) in ("CONSTANT", "STAR") else change(node)

        return replace(
            self,
            modified=syntax.mapped_modifiers(self.modified, of_modifier, "DISTINCT", "ORDER"),
            items=list(map(change, self.items)),
            having=self.having and change(self.having),
            qualify=self.qualify and change(self.qualify),
        )

    def query(self, **hidden: Node) -> Node:
        """With further columns of ours after the items."""
        items = map(syntax.aliased, [*self.items, *hidden.values()], [*self.names, *hidden])
        clauses = {name: getattr(self, name) for name in ("where", "keys", "grouping_sets", "having", "qualify")}
        query = syntax.new_select(list(items), self.rows.table, **clauses)
        return syntax.with_modifiers_of(query, self.modified)

    def _meant(self, nodes: list[Node]) -> list[Node]:
        """A number stands for an item, and ALL for every item."""
        if any(syntax.kind(each) == "STAR" for each in nodes):
            return self.items
        return [self.items[place - 1] if (place := _place(each)) else each for each in nodes]


def bound(reading: QueryBinder, query: Node, rows: Rows, scope: Scope) -> Clauses:
    select = syntax.select(query)
    given = list(written_out(reading, select.items, scope))
    binder = Binder(reading, scope, {name.lower(): node for name, node in given if name})
    items = [binder.bound(node) for _, node in given]
    names = [name or _default_name(node) for name, node in given]

    if select.groups_by_all:
        keys = [each for each in items if _is_key(reading, each)]
        grouping_sets = [list(range(len(keys)))] if keys else []
    else:
        keys = [items[place - 1] if (place := _place(each)) else binder.bound(each) for each in select.keys]
        grouping_sets = select.grouping_sets
    # A bare number in GROUP BY would be read as a position again.
    keys = [syntax.filled("coalesce(key)", key=each) if _place(each) else syntax.aliased(each, "") for each in keys]
    grouped = bool(grouping_sets) or any(find_aggregates(*items))
    later = replace(binder, is_key=lambda node: any(syntax.alike([node], [key]) for key in keys)) if grouped else binder

    def of_modifier(node: Node) -> Node:
        path, lowered = syntax.column_path(node), [name.lower() for name in names]
        if len(path) == 1 and path[0].lower() in lowered:
            return syntax.filled(str(lowered.index(path[0].lower()) + 1))
        if position := syntax.position_of(node):
            return syntax.filled(str(position))
        return node if syntax.kind(node) == "STAR" else later.bound(node)

    return Clauses(
        modified=syntax.mapped_modifiers(query, of_modifier, "DISTINCT", "ORDER"),
        rows=rows,
        names=distinct_names(names),
        items=items,
        where=select.where and binder.bound(select.where),
        keys=keys,
        grouping_sets=grouping_sets,
        having=select.having and later.bound(select.having),
        qualify=select.qualify and later.bound(select.qualify),
    )


def _default_name(node: Node) -> str:
    return syntax.column_path(node)[-1] if syntax.is_column(node) else syntax.render(node)


def _is_key(reading: QueryBinder, item: Node) -> bool:
    is_grouping = any(syntax.operation(each) == "GROUPING_FUNCTION" for each in syntax.walk(item))
    return any(reading.references(item)) and not (any(find_aggregates(item)) or any(windows(item)) or is_grouping)


def _place(node: Node) -> int | None:
    number = syntax.number(node)
    return None if number is None else int(number)
