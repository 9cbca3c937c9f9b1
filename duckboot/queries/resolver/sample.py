"""Finds which sources of an expanded query are samples, and to which unit each of their rows belongs.

A source has the unit in its own columns, or follows another source through an id such as an order's. The data tell
such an id from the key of a lookup table: each of its values lies in one unit.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from duckboot.metrics import syntax
from duckboot.queries.resolver.catalog import is_integer
from duckboot.queries.resolver.expansion import ExpandedQuery
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.tables import StoredTable, resolve_table_name
from duckboot.request.errors import suggestion
from duckboot.support.sql_text import identifier, literal

Origin = tuple[str, str]  # a source, and one of its columns in lower case

KEY = "duckboot_key"  # the column that we add to a sampled source: a hash of each row's unit
_STRAY_SHARE = 0.05  # of rows, whose id may span units, as a session on a shared computer does


@dataclass
class SampledTables:
    """Holds what has been learnt of the sources' units, by the names of their tables, and asks the data about ids."""

    expanded: ExpandedQuery
    parents: dict[str, tuple[str, Origin]] = field(default_factory=dict)  # a follower's column, and what it equals

    def __post_init__(self) -> None:
        self.catalog, self.units, self.sources = self.expanded.catalog, self.expanded.units, self.expanded.sources

    @property
    def progress(self) -> tuple[object, ...]:
        """Return a value that changes whenever more is learnt, which calls for another pass over the query."""
        return self.units.progress, len(self.parents)

    def unit_columns(self, source: str) -> list[str]:
        table = self.sources[source]
        return [name.lower() for name in self.units.columns_in(table.name, table.columns)]

    def is_sampled(self, source: str) -> bool:
        name = self.sources[source].name
        return bool(self.unit_columns(source)) or name in self.parents or name in self.units.numbered

    def is_unlinked(self, source: str) -> bool:
        """Return whether a source has no known link to the unit, although the user has not said that it is fixed."""
        return not self.is_sampled(source) and not self.units.is_fixed(self.sources[source].name)

    def follow_mapped_parents(self) -> None:
        """Link each table that `unit` maps to another's column, as in 'orders.order_id', and add that other one."""
        while waiting := [name for name in self.units.followed if name not in self.parents]:
            parent_name, column = self.units.followed[waiting[0]]
            parent = self._find_source(parent_name)
            child = next(source for source, table in self.sources.items() if table.name == waiting[0])
            for table in (self.sources[child], self.sources[parent]):
                if column.lower() not in map(str.lower, table.columns):
                    cure = suggestion(column, table.columns)
                    raise Refusal(f"[[unit]] names the column {column!r}, which {table.name!r} lacks. {cure}")
            self.parents[waiting[0]] = (column.lower(), (parent, column.lower()))

    def check_parents(self) -> None:
        """Raise a Refusal if a table is mapped to a parent without the unit, or to an id that spans units."""
        for name, (_, (parent, column)) in self.parents.items():
            ancestors = [name]
            while (ancestor := self.sources[self.parents[ancestors[-1]][1][0]].name) in self.parents:
                if ancestor in ancestors:
                    raise Refusal(f"[[unit]] maps {name!r} to tables that lead back to it. Give one of them the unit.")
                ancestors.append(ancestor)
            if not self.is_nested((parent, column)):
                raise Refusal(
                    f"[[unit]] has {name!r} follow {self.sources[parent].name!r} through {column!r}, but that does "
                    "not tell a row's unit. Name a table that has the unit, and an id of which each value lies in one."
                )

    def _find_source(self, name: str) -> str:
        """Return the source that `unit` means by a name, which is added if the query does not read it."""
        for source, table in self.sources.items():
            if self.units.is_named(table.name, name):
                return source
        found = resolve_table_name(self.catalog, self.units, syntax.named_table(name, ""), ())
        if not isinstance(found, StoredTable):
            raise Refusal(f"[[unit]] has a table follow the view {name!r}. Name the table that the view reads.")
        return self.expanded.add_source(found)

    def link_unit(self, origins: Iterable[Origin], part: int = 0) -> None:
        """Record that these columns hold a part of the unit, in those of their tables that have no link to it yet."""
        for source, column in origins:
            if self.is_unlinked(source):
                self.units.link((self.sources[source].name, column), part)

    def link_equal(self, these: frozenset[Origin], those: frozenset[Origin], units_only: bool = False) -> None:
        """Learn from two columns that the query equates that one's table follows the other's.

        Columns that a UNION stacks need share no values, so they show `units_only`: that both are the unit.
        """
        pairs = [(one, other) for one in sorted(these) for other in sorted(those)]
        for known, (source, column) in pairs + [pair[::-1] for pair in pairs]:
            if not self.is_unlinked(source):
                continue
            if known[1] in (parts := self.unit_columns(known[0])):
                self.link_unit([(source, column)], parts.index(known[1]))
            elif not units_only and self.is_nested(known):
                self.parents[self.sources[source].name] = (column, known)

    def may_be_id(self, origin: Origin) -> bool:
        """Return whether a stored column is the unit's, or holds whole numbers or text, as opposed to measurements."""
        source, column = origin
        types = self.catalog.columns(self.sources[source].node)
        sql_type = next(sql_type for name, sql_type in types.items() if name.lower() == column)
        return column in self.unit_columns(source) or is_integer(sql_type) or sql_type in ("VARCHAR", "UUID")

    def is_nested(self, origin: Origin) -> bool:
        """Return whether each value of a stored column lies in one unit, apart from a few strays."""
        source, column = origin
        if not self.is_sampled(source) or self.unit_columns(source) == [column]:
            return self.is_sampled(source)
        values = (
            f"SELECT count(*) AS size, min({KEY}) <> max({KEY}) AS spans "
            f"FROM ({self.keyed(source)}) GROUP BY {identifier(column)}"
        )
        question = f"SELECT 1 FROM ({values}) HAVING sum(size) FILTER (spans) > {_STRAY_SHARE} * sum(size)"
        return not self.catalog.has_rows(question, presumed=True)

    def identifies_unit(self, columns: Iterable[frozenset[Origin]]) -> bool:
        """Return whether rows that agree on some columns, each given by its origins, belong to one unit."""
        columns = [origins for origins in columns if origins]
        stored = set[Origin]().union(*columns)
        for source in {source for source, _ in stored}:
            parts = self.unit_columns(source)
            if parts and all((source, part) in stored for part in parts):
                return True
        return any(all(map(self.is_nested, sorted(origins))) for origins in columns)

    def is_same_unit(self, pairs: list[tuple[frozenset[Origin], frozenset[Origin]]]) -> bool:
        """Return whether two rows belong to the same unit if they agree on these pairs of columns."""
        parts = set()
        for these, those in pairs:
            positions = {self._part(origin) for origin in these | those}
            if these and those and len(positions) == 1:
                parts |= positions - {None}
        return len(parts) == self.units.part_count or any(
            these and those and all(self._keeps_unit(one, other) for one in these for other in those)
            for these, those in pairs
        )

    def _part(self, origin: Origin) -> int | None:
        parts = self.unit_columns(origin[0])
        return parts.index(origin[1]) if origin[1] in parts else None

    def _keeps_unit(self, one: Origin, other: Origin) -> bool:
        """Return whether equal values of two stored columns lie in one unit, as a referrer's id and a user's do not."""
        if not (self.is_nested(one) and self.is_nested(other)):
            return False
        left, right = (
            f"(SELECT {identifier(column)} AS id, min({KEY}) AS unit FROM ({self.keyed(source)}) GROUP BY 1)"
            for source, column in (one, other)
        )
        question = (
            f"SELECT 1 FROM {left} AS one JOIN {right} AS other ON {_as_text('one.id')} = {_as_text('other.id')} "
            f"HAVING avg((one.unit <> other.unit)::INTEGER) > {_STRAY_SHARE}"
        )
        return one == other or not self.catalog.has_rows(question, presumed=True)

    def keyed(self, source: str) -> str:
        """Return SQL for a sampled source's rows with the column KEY. A row with no unit is a unit of its own."""
        table = self.sources[source]
        own_key = f"hash(row_number() OVER (), {literal(table.name)})"
        rows = f"SELECT *, {own_key} AS {KEY} FROM {syntax.render(table.node)}"
        if parts := list(map(identifier, self.unit_columns(source))):
            is_complete = " AND ".join(f"{part} IS NOT NULL" for part in parts)
            key = f"CASE WHEN {is_complete} THEN hash({', '.join(map(_as_text, parts))}) ELSE {KEY} END"
            return f"SELECT * REPLACE ({key} AS {KEY}) FROM ({rows})"
        if table.name not in self.parents:
            return rows
        column, (parent, parent_column) = self.parents[table.name]
        ids = f"SELECT {_as_text(identifier(parent_column))} AS id, min({KEY}) AS unit FROM ({self.keyed(parent)})"
        # An orphan's rows stay together, so that an id lies in one unit in the follower too.
        own_id = _as_text(f"own.{identifier(column)}")
        key = f"CASE WHEN {own_id} IS NULL THEN own.{KEY} ELSE coalesce(parent.unit, hash({own_id}, 'orphan')) END"
        return (
            f"SELECT own.* REPLACE ({key} AS {KEY}) FROM ({rows}) AS own "
            f"LEFT JOIN ({ids} GROUP BY 1) AS parent ON {own_id} = parent.id"
        )


def _as_text(id_: str) -> str:
    """Return SQL for an id as text that is the same in every table, be it stored as 7, 7.0 or '7'."""
    return f"coalesce(TRY_CAST({id_}::VARCHAR AS DECIMAL(38, 9))::VARCHAR, {id_}::VARCHAR)"
