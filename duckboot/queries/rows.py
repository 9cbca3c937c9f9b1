"""The rows that a FROM clause gives, and the proofs that something stays within a unit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.expressions import note_equal
from duckboot.queries.relations import Column, Dependence, Level
from duckboot.queries.resolver.calls import find_aggregates, windows
from duckboot.queries.scopes import Binding, Listed
from duckboot.queries.units import Kind

_TRIED_FIRST = 20_000  # rows, which are enough to show that most keys span several units


@dataclass(frozen=True)
class Equality:
    """Of one part of the unit, between two tables."""

    part: int
    aliases: frozenset[str]


@dataclass(frozen=True)
class Pairing:
    """A join of two sides that both have units. Each of its rows must hold the same unit twice."""

    sides: tuple[frozenset[str], frozenset[str]]  # the aliases of their tables that have the unit
    units: tuple[Node, Node]
    description: str


@dataclass(frozen=True)
class Rows:
    table: Node
    level: Level
    bindings: tuple[Binding, ...] = ()
    listed: tuple[Listed, ...] = ()
    dependence: Dependence = Dependence()
    unpicked: Node | None = None
    unit: Node | None = None  # within a unit, the expression for it
    computed: tuple[Node, ...] = ()  # its parts, where this SELECT works them out
    nullable: frozenset[str] = frozenset()  # the aliases that an outer join may fill with NULLs
    padded: bool = False  # whether it keeps a fixed row that no unit matches
    pairings: tuple[Pairing, ...] = ()  # inner joins, which WHERE may yet tie by the unit
    equalities: tuple[Equality, ...] = ()

    @property
    def sampled(self) -> frozenset[str]:
        return frozenset(each.alias for each in self.bindings if each.relation.level is Level.WITHIN)

    def column(self, reading: QueryBinder, node: Node) -> Column | None:
        """What an expression stands for here, if it is a bare reference or a part of the unit."""
        for part, each in enumerate(self.computed):
            if syntax.alike([node], [each]):
                return Column("", part)
        column = reading.column(node)
        return replace(column, sparse=True) if column and syntax.column_path(node)[0] in self.nullable else column


def equalities(reading: QueryBinder, pairs: Iterable[Sequence[Node]]) -> tuple[Equality, ...]:
    """Those of the pairs of equal expressions that are the unit on both sides."""
    found = []
    for pair in pairs:
        one, other = (reading.column(_uncast(each)) for each in pair)
        note_equal(reading, one, other)
        one, other = map(reading.column, pair)
        if one and other and one.unit_part is not None and one.unit_part == other.unit_part:
            found.append(Equality(one.unit_part, frozenset(syntax.column_path(each)[0] for each in pair)))
    return tuple(found)


def equal_pairs(condition: Node | None) -> list[list[Node]]:
    parts = syntax.conjuncts(condition) if condition else []
    kinds = ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM")
    return [syntax.children(each) for each in parts if syntax.operation(each) in kinds]


def connects(reading: QueryBinder, known: Sequence[Equality], these: frozenset[str], those: frozenset[str]) -> bool:
    """Whether, for each part of the unit, a chain of equalities leads from one set of tables to the other."""
    for part in range(reading.units.parts):
        reached = set(these)
        for _ in known:
            reached.update(*(each.aliases for each in known if each.part == part and each.aliases & reached))
        if not reached & those:
            return False
    return True


def check_paired(
    reading: QueryBinder, pairing: Pairing, known: Sequence[Equality], table: Node, where: Node | None = None
) -> None:
    """A join on an order's id, say, is tied by the unit if the data show that it never brings two together."""
    if reading.units.kind is Kind.ENTERING or connects(reading, known, *pairing.sides):
        return
    differ = syntax.filled("one IS DISTINCT FROM other", one=pairing.units[0], other=pairing.units[1])
    if reading.units.kind is Kind.NAMED:
        if reading.finds_none(syntax.new_select([syntax.filled("1")], table, where=both(where, differ))):
            return
        cure = "Join on the unit too; or, if one of the tables is not a sample, map it to NULL in [[unit]]."
    else:
        cure = "Give [[unit]]: the column that both sides are joined on."
    reading.refuse(pairing.description, None, f"brings together the rows of different units. {cure}")


def names_the_unit(reading: QueryBinder, rows: Rows, keys: Iterable[Node]) -> bool:
    columns = filter(None, (rows.column(reading, each) for each in keys))
    return len({each.unit_part for each in columns if not each.sparse} - {None}) == reading.units.parts


def stays_within(reading: QueryBinder, rows: Rows, where: Node | None, keys: list[Node]) -> bool:
    """Whether rows that agree on the keys are of one unit: by name, or as the data show for a session's id."""
    if names_the_unit(reading, rows, keys):
        return True
    keys = [each for each in keys if not any(find_aggregates(each)) and not any(windows(each))]
    if reading.units.kind is not Kind.NAMED or not keys or rows.unit is None:
        return False
    names = [f"key{position}" for position in range(len(keys))]
    items = map(syntax.aliased, [rows.unit, *keys], ["unit", *names])
    listed = syntax.new_select(list(items), rows.table, where=where)
    if reading.is_correlated(listed):
        return False
    for limit in (f"LIMIT {_TRIED_FIRST}", ""):
        shared = (
            f"SELECT 1 FROM ({syntax.render(listed)} {limit}) GROUP BY {', '.join(names)} HAVING min(unit) <> max(unit)"
        )
        if reading.catalog.has_rows(reading.statement(shared), presumed=True):
            return False
    return True


def both(one: Node | None, other: Node | None) -> Node | None:
    return syntax.filled("one AND other", one=one, other=other) if one and other else one or other


def _uncast(node: Node) -> Node:
    return syntax.children(node)[0] if syntax.kind(node) == "CAST" else node
