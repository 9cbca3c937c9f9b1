"""One reading of a query: the tables that it has bound, the CTEs that it has written, and what it has found."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from duckboot.cells.clauses import cte, statement
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.catalog import Catalog
from duckboot.queries.relations import Aggregation, Column, Level, Measure, Measures, Relation, union_of
from duckboot.queries.resolver.calls import expand_own_aggregates
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.scopes import Binding, Scope
from duckboot.queries.units import Units

_GENERATED = re.compile(r"duckboot_(?:step|groups)\d+")
_QUOTED_LENGTH = 90


@dataclass(frozen=True)
class Population:
    """A table that has the unit, as it stands before any filter."""

    table: Node
    unit: Node
    binding: Binding


@dataclass
class QueryBinder:
    """Every table gets an alias of its own, and every column is written with it. So a node says what it reads."""

    catalog: Catalog
    units: Units
    read: Callable[["QueryBinder", Node, Scope], Relation]  # for any query inside the one that is being read
    bindings: dict[str, Binding] = field(default_factory=dict)
    ctes: dict[str, Node] = field(default_factory=dict)  # CTEs, each after those that it reads
    aggregations: list[Aggregation] = field(default_factory=list)
    populations: list[Population] = field(default_factory=list)
    tables: dict[str, Node] = field(default_factory=dict)  # all that it reads, by name
    numbered: dict[str, str] = field(default_factory=dict)  # the step that numbers each table's rows
    unlinked: dict[str, None] = field(default_factory=dict)  # those taken as fixed, unasked
    summed_alone: list[tuple[frozenset[str], str]] = field(default_factory=list)  # unlinked tables, and by what
    steady_counts: set[Measure] = field(default_factory=set)  # counts of groups that are taken never to go missing
    summaries: int = 0  # the SELECTs that aggregate what depends on the sample
    written: dict[str, Node] = field(default_factory=dict)  # by alias, a subquery as the user wrote it
    _rendered: dict[str, str] = field(default_factory=dict)

    def bind(self, name: str, relation: Relation) -> Binding:
        binding = Binding(f"duckboot_table{len(self.bindings)}", name.lower(), relation)
        self.bindings[binding.alias] = binding
        return binding

    def step(self, query: Node) -> str:
        name = f"duckboot_step{len(self.ctes)}"
        self.ctes[name] = query
        return name

    def statement(self, body: str, replaced: Mapping[str, str] | None = None, inlined: bool = False) -> str:
        """The query under the CTEs that it needs. `replaced` has other SQL for some of them."""
        needed: dict[str, str] = {}
        waiting = _GENERATED.findall(body)
        while waiting:
            name = waiting.pop()
            if name in self.ctes and name not in needed:
                needed[name] = (replaced or {}).get(name) or self._sql_of(name)
                waiting += _GENERATED.findall(needed[name])
        ctes = [cte(name, needed[name], False if inlined else None) for name in self.ctes if name in needed]
        return expand_own_aggregates(statement(ctes, body) if ctes else body, self.catalog)

    def types(self, expressions: list[Node], source: Node) -> list[str]:
        """The expressions must be all aggregates, or none."""
        query = syntax.new_select([syntax.aliased(each, "") for each in expressions], source)
        return self.catalog.types(self.statement(syntax.render(query)), expressions)

    def finds_none(self, query: Node) -> bool:
        """Whether the data show the query to have no rows. One that reads an outer query's columns cannot be tried."""
        if self.is_correlated(query):
            return False
        return not self.catalog.has_rows(self.statement(f"SELECT 1 FROM ({syntax.render(query)})"), presumed=False)

    def is_correlated(self, query: Node) -> bool:
        return any(self.references(query))

    def references(self, node: Node) -> Iterator[tuple[Binding, Column]]:
        """The columns that a node reads from tables outside it."""
        parts = list(syntax.walk_parts(node))
        own = {syntax.alias(each) for each in parts if syntax.is_table(each)}
        for path in map(syntax.column_path, filter(syntax.is_expression, parts)):
            binding = self.bindings.get(path[0]) if path[1:] and path[0] not in own else None
            if binding and (column := binding.column(path[1])):
                yield binding, column

    def column(self, node: Node) -> Column | None:
        """What a bare reference stands for."""
        path = syntax.column_path(node)
        return self.bindings[path[0]].column(path[1]) if len(path) == 2 and path[0] in self.bindings else None

    def subqueries(self, node: Node) -> Iterator[Relation]:
        """Of an expression. Each was bound as a table under its own brackets."""
        for each in syntax.walk(node):
            if syntax.kind(each) == "SUBQUERY" and (binding := self.bindings.get(_inner_alias(each))):
                yield binding.relation

    def measures(self, *nodes: Node | None) -> Measures:
        """Those that the expressions' values depend on."""
        found: list[Measures] = []
        for node in filter(None, nodes):
            found += [column.measures for _, column in self.references(node)]
            for relation in self.subqueries(node):
                found += [relation.dependence.deciding, *(column.measures for column in relation.columns)]
        return union_of(found)

    def reads_above(self, nodes: Iterable[Node]) -> bool:
        return any(relation.level is Level.ABOVE for node in nodes for relation in self.subqueries(node))

    def refuse(self, clause: str, node: Node | None, reason: str) -> NoReturn:
        """`clause` may be empty, and `reason` goes on from the node."""
        raise Refusal(" ".join(filter(None, [clause, self.quote(node) if node else "", reason])))

    def quote(self, node: Node) -> str:
        """A part of the query, near to how the user wrote it."""
        text = " ".join(syntax.render(self._as_written(node)).split())
        text = text.replace("count_star()", "count(*)")
        return repr(text if len(text) <= _QUOTED_LENGTH else text[: _QUOTED_LENGTH - 1] + "…")

    def _as_written(self, node: Node) -> Node:
        if not syntax.is_expression(node):
            return node
        path = syntax.column_path(node)
        if path[1:] and path[0] in self.bindings:
            name = self.bindings[path[0]].name
            return syntax.reference(*[name] * name.isidentifier(), *path[1:])
        if syntax.kind(node) == "SUBQUERY" and _inner_alias(node) in self.written:
            return self.written[_inner_alias(node)]
        return syntax.mapped(node, self._as_written)

    def _sql_of(self, name: str) -> str:
        if name not in self._rendered:
            self._rendered[name] = syntax.render(self.ctes[name])
        return self._rendered[name]


def _inner_alias(subquery: Node) -> str:
    query = syntax.inner_query(subquery)
    return syntax.alias(syntax.select(query).source) if syntax.kind(query) == "SELECT_NODE" else ""
