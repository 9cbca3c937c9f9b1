"""Writes a query out in full, so that every table that it reads is in plain sight.

Each stored table becomes a *source* and each CTE, view or table macro becomes a *step*, under names of ours that
nothing in the query can hide. Whoever runs the query says what each source stands for, such as half of its rows.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cache, partial

from duckboot.cells.clauses import cte, statement
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Cte, Node
from duckboot.queries.resolver.calls import VOLATILE, expand_macro, expand_own_aggregates
from duckboot.queries.resolver.catalog import Catalog
from duckboot.queries.resolver.parsing import refuse
from duckboot.queries.resolver.tables import (
    GENERATORS,
    StoredTable,
    TableDefinition,
    UnitColumns,
    pivot_as_group_by,
    pivot_expressions,
    resolve_table_function,
    resolve_table_name,
    without_aliases,
)
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

# This ends the refusal of a part that is fine in itself, but that the route by halves cannot see through.
NOT_WITH_HALVES = "cannot be used in a query that must be run again on halves of the units."


@record
class Step:
    """A CTE, a view or a table macro, with the name that the user knows it by."""

    name: str
    query: Node
    columns: Sequence[str] = ()  # the names that a recursive CTE gives its columns; any other query has them itself

    @property
    def is_recursive(self) -> bool:
        return syntax.kind(self.query) == "RECURSIVE_CTE_NODE"


@record
class _Names:
    """The names of tables that a part of a query can see."""

    ctes: Mapping[str, Callable[[], str]] = field(default_factory=dict)  # each gives the name of its step or source
    home: tuple[str, ...] = ()  # inside a view, the database and schema that are searched first
    qualifiers: frozenset[str] = frozenset()  # the databases and schemas that may stand before a column's table


class ExpandedQuery:
    """A query that reads only sources and steps. The steps are in an order in which they can be run."""

    def __init__(self, query: Node, catalog: Catalog, units: UnitColumns) -> None:
        self.catalog, self.units = catalog, units
        self.sources: dict[str, StoredTable] = {}
        self.steps: dict[str, Step] = {}
        self._serial = itertools.count(1)
        self.query = self._expand_definition(query, ())

    @property
    def nodes(self) -> list[Node]:
        """Return every node of the query and of its steps."""
        trees = [self.query, *(step.query for step in self.steps.values())]
        return [node for tree in trees for node in syntax.walk_parts(tree)]

    def sql(self, query: Node, change: Callable[[Node], Node] = lambda step: step) -> str:
        """Return a query under all the steps, with `change` applied to each. The sources are left to the caller."""
        ctes = []
        for name, step in self.steps.items():
            changed = change(step.query)
            sql = recursive_sql(name, step.columns, changed) if step.is_recursive else syntax.render(changed)
            ctes.append(cte(name, sql))
        body = syntax.render(change(query))
        return expand_own_aggregates(statement(ctes, f"FROM (\n{body}\n)") if ctes else body, self.catalog)

    def on_whole_sample(self, query: Node) -> str:
        """Return SQL that runs a part of the expanded query on the stored tables."""
        sources = [cte(name, f"FROM {syntax.render(table.node)}", False) for name, table in self.sources.items()]
        return statement(sources, f"FROM (\n{self.sql(query)}\n)") if sources else self.sql(query)

    def add_source(self, table: StoredTable) -> str:
        """Return the name of a stored table's source, which is added if it is new."""
        bare = without_aliases(table.node)
        for name, source in self.sources.items():
            if syntax.same_sql([source.node], [bare]):
                return name
        name = f"duckboot_source{len(self.sources)}"
        self.sources[name] = replace(table, node=bare)
        return name

    def _expand_definition(self, query: Node, home: tuple[str, ...]) -> Node:
        """Return the whole query, or that of a view, expanded. It sees no CTE but its own."""
        paths = [syntax.table_path(node) for node in syntax.walk_parts(query) if syntax.is_table(node)]
        qualifiers = frozenset({"main", *(name.lower() for path in paths for name in path[:-1])})
        return self._expand(query, _Names(home=home, qualifiers=qualifiers))

    def _expand(self, node: Node, names: _Names) -> Node:
        """Return any node with its tables and macros expanded. Raise a Refusal if it differs from run to run."""
        if syntax.is_query(node):
            for each in syntax.ctes(node):
                step = cache(partial(self._add_cte, each, names))
                names = replace(names, ctes={**names.ctes, each.name.lower(): step})
            node = syntax.without_ctes(node)
            if syntax.kind(node) == "SELECT_NODE" and syntax.select(node).sampled:
                refuse("USING SAMPLE", None, "picks other rows each time. Filter by a hash of the unit.")
        elif syntax.is_table(node):
            if syntax.is_sampled(node):
                refuse("TABLESAMPLE", None, "picks other rows each time. Filter by a hash of the unit.")
            if syntax.kind(node) == "BASE_TABLE" or (syntax.kind(node) == "TABLE_FUNCTION" and not is_generator(node)):
                return self._expand_table(node, names)
            if syntax.kind(node) == "PIVOT":
                node = self._pivot_as_subquery(node, names)
            if syntax.kind(node) == "SUBQUERY" and not syntax.alias(node):  # so that its columns can be qualified
                node = syntax.with_alias(node, f"subquery {next(self._serial)}")
        elif path := syntax.column_path(node):
            while len(path) > 2 and path[0].lower() in names.qualifiers:
                path = path[1:]
            return syntax.with_alias(syntax.reference(*path), syntax.alias(node))
        elif syntax.function(node):
            body = expand_macro(self.catalog, node)
            if body is not node:
                return syntax.with_alias(self._expand(body, names), syntax.alias(node))
            if syntax.function(node) in VOLATILE:
                refuse("", node, "differs each time that the query is run. Use a hash of the unit.")
            node = syntax.without_receiver(node)
        return syntax.map_parts(node, partial(self._expand, names=names))

    def _expand_table(self, table: Node, names: _Names) -> Node:
        """Return a reference to the source or the step that an item of FROM stands for, under the item's alias."""
        path = syntax.table_path(table)
        if len(path) == 1 and path[0].lower() in names.ctes:
            name, default_alias = names.ctes[path[0].lower()](), path[0]
        else:
            if path:
                found = resolve_table_name(self.catalog, self.units, table, names.home)
            else:
                found = resolve_table_function(self.catalog, self.units, table)
            if isinstance(found, TableDefinition):
                query = self._expand_definition(found.query, found.home)
                name, default_alias = self._add_step(found.name, query, found.column_aliases), found.name
            else:
                name, default_alias = self.add_source(found), found.default_alias
        reference = syntax.named_table(name, syntax.alias(table) or default_alias)
        return syntax.with_column_aliases(reference, syntax.column_aliases(table))

    def _pivot_as_subquery(self, table: Node, names: _Names) -> Node:
        """Return a PIVOT as a GROUP BY with the columns that it has on the whole sample, still to be expanded."""
        pivot = syntax.pivot(table)
        if pivot.value_names:
            refuse("UNPIVOT", None, f"{NOT_WITH_HALVES} Use UNION ALL.")
        source = self._expand(pivot.source, names)

        def select_from_source(expression: Node) -> str:
            return self.on_whole_sample(syntax.new_select([self._expand(expression, names)], source))

        nodes = (node for expression in pivot_expressions(pivot) for node in syntax.walk(expression))
        read = {name.lower() for node in nodes for name in syntax.column_path(node)}
        columns = self.catalog.describe(select_from_source(syntax.from_template("*")))
        unread = [name for name, _ in columns if name.lower() not in read]
        query = pivot_as_group_by(self.catalog, pivot, pivot.source, unread, select_from_source)
        return syntax.with_column_aliases(
            syntax.query_as_table(query, syntax.alias(table)), syntax.column_aliases(table)
        )

    def _add_cte(self, definition: Cte, names: _Names) -> str:
        """Return the name of a CTE's step. A recursive one reads itself under that name too."""
        if self.units.is_fixed(definition.name):
            refuse(f"The CTE {definition.name!r}, which [[unit]] maps to NULL,", None, NOT_WITH_HALVES)
        if syntax.kind(definition.query) != "RECURSIVE_CTE_NODE":
            return self._add_step(definition.name, self._expand(definition.query, names), definition.columns)
        if definition.is_keyed:
            refuse("USING KEY", None, f"{NOT_WITH_HALVES} Keep every round's rows, and then pick each key's last.")
        name = f"duckboot_recursion{next(self._serial)}"
        names = replace(names, ctes={**names.ctes, definition.name.lower(): lambda: name})
        self.steps[name] = Step(definition.name, self._expand(definition.query, names), definition.columns)
        return name

    def _add_step(self, user_name: str, query: Node, columns: Sequence[str]) -> str:
        if columns:
            renamed = syntax.with_column_aliases(syntax.query_as_table(query, user_name), list(columns))
            query = syntax.new_select([syntax.from_template("*")], renamed)
        name = f"duckboot_step{len(self.steps)}"
        self.steps[name] = Step(user_name, query)
        return name


def is_generator(table: Node) -> bool:
    return syntax.function(syntax.table_call(table)) in GENERATORS


def recursive_sql(name: str, columns: Sequence[str], union: Node) -> str:
    """Return a query for the rows of a recursive CTE, whose `union` reads itself under this name."""
    column_list = f"({', '.join(map(identifier, columns))})" if columns else ""
    return f"WITH RECURSIVE {identifier(name)}{column_list} AS ({syntax.render(union)}) FROM {identifier(name)}"
