"""Says what the clauses of one SELECT can see: its tables, their columns, its own items and its groups."""

from dataclasses import dataclass, field

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.resolver.expansion import NOT_WITH_HALVES
from duckboot.queries.resolver.parsing import refuse
from duckboot.queries.resolver.values import (
    Rows,
    ValueFacts,
    merged,
)
from duckboot.support.records import record


@record
class RelationFacts:
    """What is known of the rows and the columns of a table or a query."""

    columns: list[ValueFacts]
    rows: Rows = Rows.FIXED
    choice: ValueFacts = ValueFacts()  # what decides which rows there are; every aggregate of them rests on it
    unlinked: frozenset[str] = frozenset()  # the sources without a link to the unit that fixed rows come from


@record
class CrossUnitGrouping:
    """An aggregation across units, with what it takes to count each group's units and to see its largest."""

    source: Node
    where: Node | None
    keys: list[Node]
    unit: list[Node]  # the columns that identify a row's unit; empty if they are not in sight
    totals: list[Node]  # its sums, counts and means


@dataclass(frozen=True, eq=False)
class ScopeTable:
    """An item of FROM, under its alias in lower case."""

    alias: str
    relation: RelationFacts


@dataclass
class Scope:
    """The names that the clauses of one SELECT can see, and what has been found of its rows."""

    outer: "Scope | None"
    tables: list[ScopeTable] = field(default_factory=list)
    star: list[tuple[ScopeTable, ValueFacts]] = field(default_factory=list)  # the columns that * stands for
    aliases: dict[str, Node] = field(default_factory=dict)  # the items of the SELECT, by their names
    equalities: list[tuple[ScopeTable, ValueFacts, ScopeTable, ValueFacts]] = field(default_factory=list)
    rows: Rows = Rows.FIXED  # those that an aggregate takes in
    window_rows: Rows = Rows.FIXED  # those that a window runs over, after any GROUP BY
    choice: ValueFacts = ValueFacts()
    keys: list[tuple[Node, ValueFacts]] = field(default_factory=list)  # of GROUP BY, with each one's value after it
    grouping: CrossUnitGrouping | None = None
    number: int = -1  # of its aggregation, if that is across units

    def find(self, path: list[str]) -> tuple[ScopeTable, ValueFacts] | None:
        """Return the table and the column that a dotted name stands for here. A struct's field has no origins."""
        names = [name.lower() for name in path]
        qualified = [
            (table, column, names[2:])
            for table in self.tables
            for column in table.relation.columns
            if [table.alias, column.name.lower()] == names[:2]
        ]
        bare = [(table, column, names[1:]) for table, column in self.star if column.name.lower() == names[0]]
        for table, column, fields in qualified + bare:
            return table, merged([column]) if fields else column
        return None

    def find_anywhere(self, path: list[str]) -> tuple[ScopeTable, ValueFacts] | None:
        return self.find(path) or (self.outer.find_anywhere(path) if self.outer else None)


def expand_star(item: Node, scope: Scope) -> list[Node]:
    """Return the expressions that an item of SELECT stands for, which are several if it is a *."""
    if syntax.kind(item) != "STAR":
        return [item]
    star = syntax.star(item)
    if star.pattern:
        refuse("", item, f"{NOT_WITH_HALVES} Name the columns.")
    columns = scope.star
    if star.table:
        columns = [
            (table, each) for table in scope.tables if table.alias == star.table for each in table.relation.columns
        ]
    items = []
    for table, column in columns:
        name = column.name.lower()
        if name in star.replaced:
            items.append(syntax.with_alias(star.replaced[name], column.name))
        elif ("", name) not in star.excluded and (table.alias, name) not in star.excluded:
            reference = syntax.reference(*filter(None, [table.alias, column.name]))
            items.append(syntax.with_alias(reference, star.renamed.get(name, column.name)))
    return items


def item_name(item: Node) -> str:
    return syntax.alias(item) or (syntax.column_path(item) or [syntax.render(item)])[-1]


def resolve_item(node: Node, items: list[Node], scope: Scope, aliases_first: bool = False) -> Node:
    """Return the item of a SELECT that an entry of GROUP BY or ORDER BY names or numbers, or else the entry itself."""
    position, path = syntax.number(node) or syntax.position_of(node), syntax.column_path(node)
    if position and 1 <= position <= len(items):
        return items[int(position) - 1]
    if len(path) == 1 and (aliases_first or not scope.find(path)):
        return scope.aliases.get(path[0].lower(), node)
    return node
