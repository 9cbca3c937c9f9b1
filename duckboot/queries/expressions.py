"""Binds an expression: each column to its table, each alias and macro to what it stands for, and each subquery."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.macros import is_built_in
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.relations import Column, Level, Relation
from duckboot.queries.resolver.calls import is_aggregate
from duckboot.queries.scopes import Scope, with_fields
from duckboot.queries.units import Kind

_VOLATILE = "random uuid uuidv4 uuidv7 gen_random_uuid nextval currval setval setseed".split()
_KEYWORDS = "current_", "local", "session_user", "user"  # how the functions without brackets begin


def _is_contested(name: str) -> bool:
    return name in REGISTRY and not REGISTRY[name].in_duckdb


@dataclass(frozen=True)
class Binder:
    reading: QueryBinder
    scope: Scope
    aliases: Mapping[str, Node] = field(default_factory=dict)  # of the SELECT's items, in lower case, as written
    is_key: Callable[[Node], bool] | None = None  # after GROUP BY, an alias comes before a column that is no key
    parameters: frozenset[str] = frozenset()  # of the lambdas round the node

    def bound(self, node: Node) -> Node:
        kind = syntax.kind(node)
        if kind == "COLUMN_REF":
            return self._column(node)
        if kind == "SUBQUERY":
            return self._subquery(node)
        if kind == "FUNCTION":
            return self._call(node)
        if kind == "LAMBDA":
            inner = replace(self, parameters=self.parameters | set(syntax.lambda_parameters(node)))
            return syntax.mapped(node, inner.bound)
        if position := syntax.position_of(node):
            return self.scope.listed[position - 1].node
        if kind == "STAR" and (syntax.star(node).pattern or syntax.star(node).table):
            self.reading.refuse("", node, "cannot be written out here. List its columns.")
        return syntax.mapped(node, self.bound)

    def _column(self, node: Node) -> Node:
        path = syntax.column_path(node)
        name = path[0].lower()
        if name in self.parameters or path[0] in self.reading.bindings:
            return node
        own = self.scope.own(path)
        if name in self.aliases and (own is None or (self.is_key and not path[1:] and not self.is_key(own))):
            others = {other: each for other, each in self.aliases.items() if other != name}
            return with_fields(replace(self, aliases=others, is_key=None).bound(self.aliases[name]), path[1:])
        if found := self.scope.anywhere(path):
            return found
        if name.startswith(_KEYWORDS) and not self.scope.has_table(name):
            return node
        return self.reading.refuse("", node, "is not a column that * would list. Select what you need of it first.")

    def _call(self, node: Node) -> Node:
        reading, name = self.reading, syntax.function(node) or ""
        if name in _VOLATILE:
            reading.refuse("", node, "differs each time that the query is run. Use hash(), or store the rows first.")
        receiver = syntax.receiver(node)
        if receiver and (self.scope.anywhere(receiver) or receiver[0].lower() in {*self.aliases, *self.parameters}):
            node = syntax.undotted(node)
        if not is_built_in(name) or _is_contested(name):
            node = self._without_macro(node, name)
            if syntax.function(node) != name:
                return self.bound(node)
        return syntax.mapped(node, (replace(self, is_key=None) if is_aggregate(node) else self).bound)

    def _without_macro(self, call: Node, name: str) -> Node:
        """A macro that reads only its own row stays. Any other is written out."""
        macros = self.reading.catalog.macros
        if name.startswith("boot_"):
            self.reading.refuse("", call, "gives an interval of its own. Use the plain aggregate.")
        if syntax.receiver(call) and name not in macros.overloads:
            self.reading.refuse("", call, "is a macro outside the search path, which is not seen into. Write it out.")
        if name not in macros.overloads:
            return call
        whole = macros.expanded(call)
        parts = list(syntax.walk(whole))
        if any(syntax.kind(each) == "SUBQUERY" for each in parts) and syntax.arguments(call):
            self.reading.refuse("", call, "is a macro that holds a subquery. Write it out.")
        if _is_contested(name):
            return whole  # or it would pass for our aggregate
        is_plain = not any(syntax.kind(each) in ("SUBQUERY", "WINDOW") or is_aggregate(each) for each in parts)
        return call if is_plain and not any(syntax.function(each) in _VOLATILE for each in parts) else whole

    def _subquery(self, node: Node) -> Node:
        """It is bound as a table of its own, so that `Reading.subqueries` can find what it depends on."""
        reading = self.reading
        relation = reading.read(reading, syntax.inner_query(node), self.scope)
        changed = syntax.mapped(node, self.bound)
        if not self._tests_the_unit(changed, relation) and relation.level is Level.WITHIN:
            reading.refuse(
                "The subquery",
                node,
                "reads the rows of other units. Tie it to the outer row by an equality on the unit; or, if the "
                "table that it reads is not a sample, map that to NULL in [[unit]].",
            )
        if syntax.subquery_form(node) == "EXISTS":
            relation = replace(relation, columns=())
        binding = reading.bind("", relation)
        reading.written[binding.alias] = node
        items = [binding.reference(each.name) for each in relation.columns] or [syntax.filled("1")]
        return syntax.with_query(changed, syntax.new_select(items, syntax.bracketed(relation.query, binding.alias)))

    def _tests_the_unit(self, node: Node, relation: Relation) -> bool:
        """Whether it is `unit IN (SELECT unit ...)`, which only the row's own unit can make true."""
        if syntax.subquery_form(node) != "IN" or self.reading.units.parts > 1:
            return False
        if self.reading.units.kind is not Kind.NAMED:
            return False
        tested = self.reading.column(syntax.children(node)[0])
        note_equal(self.reading, tested, relation.columns[0])
        return tested is not None and tested.unit_part == relation.columns[0].unit_part == 0


def note_equal(reading: QueryBinder, one: Column | None, other: Column | None) -> None:
    """A column that is set equal to the unit is the unit of its own table."""
    for known, unknown in [(one, other), (other, one)] if one and other else ():
        if known.unit_part is not None and unknown.origin and unknown.origin[0] in reading.unlinked:
            reading.units.link(unknown.origin, known.unit_part)
