"""Holds the state of one pass over a query: the tables that it has bound, its CTEs, and what it has found.

To *bind* a query is to give every table a unique alias and to write every column with its table's alias. Any node of a
bound query then says what it reads, wherever it is moved to.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from duckboot.cells.clauses import cte, statement
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.relations import (
    Aggregation,
    Binding,
    BoundQuery,
    Measure,
    Measures,
    QueryColumn,
    Scope,
    UnitLevel,
)
from duckboot.queries.resolver.calls import expand_own_aggregates
from duckboot.queries.resolver.catalog import Catalog
from duckboot.queries.resolver.parsing import quote_sql
from duckboot.queries.resolver.tables import UnitColumns
from duckboot.support.records import record

# This is the reason for refusing a query in which an aggregate of all units flows back to the rows of one.
FEEDBACK = "A unit's rows are set against a figure from the whole sample, which each resample would change."
_CTE_NAME = re.compile(r"duckboot_(?:step|groups)\d+")


@record
class SampledTable:
    """A stored table that has the unit, as it stands before any filter."""

    table: Node
    unit: Node
    binding: Binding


@dataclass
class QueryBinder:
    """Collects what one pass over a query finds, and answers questions about the nodes that it has bound."""

    catalog: Catalog
    units: UnitColumns
    # This is `plans.bind_query`. It is handed in because the files that it calls must call it back for subqueries.
    bind_query: Callable[["QueryBinder", Node, Scope], BoundQuery]
    bindings: dict[str, Binding] = field(default_factory=dict)  # by alias
    ctes: dict[str, Node] = field(default_factory=dict)  # those of the rewritten query, each after those that it reads
    aggregations: list[Aggregation] = field(default_factory=list)
    stored_tables: dict[str, Node] = field(default_factory=dict)  # all that the query reads, by name
    sampled_tables: list[SampledTable] = field(default_factory=list)
    numbering_ctes: dict[str, str] = field(default_factory=dict)  # by a table's SQL, the CTE that numbers its rows
    unlinked: dict[str, None] = field(default_factory=dict)  # the tables taken as fixed, for want of a link to the unit
    # Each entry has some unlinked tables that are aggregated with no sampled table.
    unlinked_aggregates: list[frozenset[str]] = field(default_factory=list)
    steady_counts: set[Measure] = field(default_factory=set)  # the counts of groups assumed to be in every resample
    aggregating_selects: int = 0  # how many SELECTs aggregate something that depends on the sample
    _cte_sql: dict[str, str] = field(default_factory=dict)

    def bind_subquery(self, query: Node, scope: Scope) -> BoundQuery:
        return self.bind_query(self, query, scope)

    def add_binding(self, name: str, relation: BoundQuery) -> Binding:
        """Give a new alias to a table that the user calls `name`, and return its binding."""
        binding = Binding(f"duckboot_table{len(self.bindings)}", name.lower(), relation)
        self.bindings[binding.alias] = binding
        return binding

    def add_cte(self, query: Node) -> str:
        """Return the name of the CTE that holds this very query, which is added if there is none yet."""
        for name, existing in self.ctes.items():
            if existing is query:
                return name
        name = f"duckboot_step{len(self.ctes)}"
        self.ctes[name] = query
        return name

    def link_equal_columns(self, one: QueryColumn | None, other: QueryColumn | None) -> None:
        """Learn from two columns that the query equates: if one is the unit, the other is the unit of its own table.

        This is noted in `self.units`, for the next pass over the query, and only for a stored table whose unit is not
        yet known.
        """
        if one is None or other is None:
            return
        for known, unknown in [(one, other), (other, one)]:
            if known.unit_part is not None and unknown.origin and unknown.origin[0] in self.unlinked:
                self.units.link(unknown.origin, known.unit_part)

    def assume_subqueries_steady(self, expressions: Iterable[Node | None]) -> None:
        """Record that the groups which the expressions' subqueries read are assumed to be in every resample."""
        for expression in filter(None, expressions):
            for subquery in self.subqueries(expression):
                self.steady_counts |= subquery.dependence.counts

    def statement(self, body: str, replaced: Mapping[str, str] | None = None, inlined: bool = False) -> str:
        """Return SQL that DuckDB can run: the query `body` under the CTEs that it reads, directly or through others.

        `replaced` gives other SQL for some CTEs, by name. `inlined` marks them all as NOT MATERIALIZED.
        """
        needed: dict[str, str] = {}
        waiting = _CTE_NAME.findall(body)
        while waiting:
            name = waiting.pop()
            if name in self.ctes and name not in needed:
                needed[name] = (replaced or {}).get(name) or self._render_cte(name)
                waiting += _CTE_NAME.findall(needed[name])
        ctes = [cte(name, needed[name], False if inlined else None) for name in self.ctes if name in needed]
        return expand_own_aggregates(statement(ctes, body) if ctes else body, self.catalog)

    def _render_cte(self, name: str) -> str:
        if name not in self._cte_sql:
            self._cte_sql[name] = syntax.render(self.ctes[name])
        return self._cte_sql[name]

    def types(self, expressions: list[Node], source: Node) -> list[str]:
        """Return the SQL type of each expression over a table. Either all of them are aggregates, or none is."""
        query = syntax.new_select([syntax.with_alias(expression, "") for expression in expressions], source)
        return self.catalog.types(self.statement(syntax.render(query)), expressions)

    def is_known_empty(self, query: Node) -> bool:
        """Return whether the data show that a query has no rows. A correlated query cannot be run, so is not known."""
        if self.is_correlated(query):
            return False
        return not self.catalog.has_rows(self.statement(f"SELECT 1 FROM ({syntax.render(query)})"), presumed=False)

    def is_correlated(self, query: Node) -> bool:
        return any(self.references(query))

    def references(self, node: Node) -> Iterator[tuple[Binding, QueryColumn]]:
        """Yield the table and the column of each reference that a bound node makes to a table outside itself.

        A bound node has each column written with its table's unique alias. A query with any such reference is
        correlated.
        """
        parts = list(syntax.walk_parts(node))
        inner_aliases = {syntax.alias(part) for part in parts if syntax.is_table(part)}
        for path in map(syntax.column_path, filter(syntax.is_expression, parts)):
            binding = self.bindings.get(path[0]) if len(path) > 1 and path[0] not in inner_aliases else None
            if binding and (column := binding.column(path[1])):
                yield binding, column

    def column(self, node: Node) -> QueryColumn | None:
        """Return the column that a bound expression is, or None if it is more than a bare reference."""
        path = syntax.column_path(node)
        return self.bindings[path[0]].column(path[1]) if len(path) == 2 and path[0] in self.bindings else None

    def subqueries(self, expression: Node) -> Iterator[BoundQuery]:
        """Yield what is known of each subquery in a bound expression."""
        for node in syntax.walk(expression):
            if syntax.kind(node) == "SUBQUERY" and (binding := self.bindings.get(_subquery_alias(node))):
                yield binding.relation

    def measures(self, *expressions: Node | None) -> Measures:
        """Return the resampled aggregates that bound expressions depend on, through their columns or subqueries.

        An empty set means that none of the values changes with a resample's aggregates. An expression that is None is
        skipped.
        """
        measures: set[Measure] = set()
        for expression in filter(None, expressions):
            for _, column in self.references(expression):
                measures |= column.measures
            for subquery in self.subqueries(expression):
                measures.update(subquery.dependence.deciding, *(column.measures for column in subquery.columns))
        return frozenset(measures)

    def subquery_reads_aggregation(self, expressions: Iterable[Node]) -> bool:
        """Return whether a subquery in any of the expressions reads an aggregation across units."""
        return any(subquery.level is UnitLevel.ABOVE for node in expressions for subquery in self.subqueries(node))

    def quote(self, node: Node) -> str:
        """Return a bound node for a message, near to how the user wrote it."""
        return quote_sql(self._unbind(node))

    def _unbind(self, node: Node) -> Node:
        """Return a bound expression with the user's own table names put back, for a message."""
        if not syntax.is_expression(node):
            return node
        path = syntax.column_path(node)
        if len(path) > 1 and path[0] in self.bindings:
            table = self.bindings[path[0]].name
            return syntax.reference(table, *path[1:]) if table.isidentifier() else syntax.reference(*path[1:])
        return syntax.map_children(node, self._unbind)


def _subquery_alias(subquery: Node) -> str:
    """Return the alias of a bound subquery, which has the form `(SELECT ... FROM (the user's query) AS alias)`."""
    query = syntax.inner_query(subquery)
    return syntax.alias(syntax.select(query).source) if syntax.kind(query) == "SELECT_NODE" else ""
