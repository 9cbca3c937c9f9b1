"""The names that a clause can see, and the columns that they stand for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.relations import Column, Relation
from duckboot.support.caching import cached_property
from duckboot.support.quoting import literal


@dataclass(frozen=True)
class Binding:
    """A table in FROM."""

    alias: str  # ours
    name: str  # the user's, in lower case
    relation: Relation

    def column(self, name: str) -> Column | None:
        return self._by_name.get(name.lower())

    def reference(self, name: str) -> Node:
        return syntax.reference(self.alias, name)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {each.name.lower(): each for each in self.relation.columns}


@dataclass(frozen=True)
class Listed:
    """A column of *. One that USING has merged belongs to both its tables."""

    name: str
    node: Node
    tables: frozenset[str]


@dataclass(frozen=True)
class Scope:
    ctes: Mapping[str, Callable[[], Relation]] = field(default_factory=dict)
    bindings: tuple[Binding, ...] = ()
    listed: tuple[Listed, ...] = ()
    outer: "Scope | None" = None
    home: tuple[str, ...] = ()  # inside a view, the schema that is searched first
    is_result: bool = False  # whether it is that of the outermost SELECT

    def inside(self, bindings: tuple[Binding, ...], listed: tuple[Listed, ...]) -> "Scope":
        """For the clauses of a SELECT with these tables."""
        return replace(self, bindings=bindings, listed=listed, outer=self, is_result=False)

    def own(self, path: list[str]) -> Node | None:
        """The column of this SELECT's own tables, with any fields of a struct after it."""
        names = [each.lower() for each in path]
        for start in range(min(len(path) - 1, 3)):  # a database and a schema may come first
            for binding in self.bindings:
                if binding.name == names[start] and (column := binding.column(path[start + 1])):
                    return syntax.reference(binding.alias, column.name, *path[start + 2 :])
        for each in self.listed:
            if each.name.lower() == names[0]:
                return with_fields(each.node, path[1:])
        return None

    def anywhere(self, path: list[str]) -> Node | None:
        """Here, or in the queries round this one."""
        return self.own(path) or (self.outer.anywhere(path) if self.outer else None)

    def has_table(self, name: str) -> bool:
        here = any(each.name == name.lower() for each in self.bindings)
        return here or bool(self.outer and self.outer.has_table(name))


def with_fields(node: Node, fields: list[str]) -> Node:
    if syntax.is_column(node):
        return syntax.reference(*syntax.column_path(node), *fields)
    for name in fields:
        node = syntax.filled(f"struct_extract(whole, {literal(name)})", whole=node)
    return node
