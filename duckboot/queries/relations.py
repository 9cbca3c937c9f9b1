"""Holds the values that describe a bound query: its rows, its columns, its aggregations and the names in scope.

An aggregation across units has two sorts of column. A *measure* is an aggregate of the sample, and is resampled. A
*label* is a key, or anything else that is the same in every resample. A *pick* is a clause that keeps some rows of a
result because of their measures, as a HAVING or a top ten does.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace
from enum import Enum

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.support.caching import cached_property
from duckboot.support.records import record
from duckboot.support.sql_text import literal

UNIT = "duckboot_unit"  # the column that we add to rows within a unit, to say which unit
GROUP = "duckboot_group"  # the id of a row of an aggregation across units
ROW = "duckboot_row"  # the column that tells the result's rows apart where their labels do not
_MOST_QUALIFIERS = 3  # before a column's name: a database, a schema and a table

Measure = tuple[int, int]  # an aggregation's number, and a position among its measures
Measures = frozenset[Measure]


class UnitLevel(Enum):
    """The ways in which the rows of a query can depend on the sample."""

    FIXED = "fixed"  # they are the same in every resample
    WITHIN = "within"  # each belongs to one unit, and is the same whichever other units are drawn
    ABOVE = "above"  # they are worked out from aggregations across units


@record
class QueryColumn:
    """What is known of one column of a bound query."""

    name: str
    unit_part: int | None = None  # which of the unit's columns it is, if any
    may_be_padded: bool = False  # whether an outer join may have put NULL in its place
    origin: tuple[str, str] | None = None  # the stored table and column that it is a copy of
    measures: Measures = frozenset()  # the measures that its values depend on
    direct: Measure | None = None  # the measure that it simply is, in the row's own group
    decimals: int | None = None  # the places that a column of the result is rounded to; resamples are not rounded


@record
class RowDependence:
    """How the set of a query's rows, as opposed to their values, depends on the sample."""

    counts: Measures = frozenset()  # a row is missing from a resample in which one of these is zero
    deciding: Measures = frozenset()  # the measures that a condition or a LIMIT picks the rows by
    unlinked: frozenset[str] = frozenset()  # the tables without the unit that the rows come from

    def __or__(self, other: "RowDependence") -> "RowDependence":
        return RowDependence(self.counts | other.counts, self.deciding | other.deciding, self.unlinked | other.unlinked)


@record
class BoundQuery:
    """A rewritten query, and what is known of its rows. Within a unit it has the column UNIT after its `columns`."""

    query: Node  # empty for a table that is read as it stands
    columns: tuple[QueryColumn, ...]
    level: UnitLevel
    dependence: RowDependence = RowDependence()
    unpicked: Node | None = None  # the query without its picks, if it has any

    def rename_columns(self, names: Iterable[str]) -> "BoundQuery":
        """Return the query as an outer query sees it, with these names for its first columns."""
        new_names = apply_column_aliases([column.name for column in self.columns], list(names))
        pairs = zip(self.columns, new_names, strict=False)
        return replace(self, columns=tuple(replace(column, name=name, direct=None) for column, name in pairs))


@record
class Aggregation:
    """A GROUP BY across units. Its table has a row for each group, with GROUP, the labels and the measures."""

    number: int  # its position among the query's aggregations
    source: Node
    where: Node | None
    unit: Node
    keys: list[Node]
    grouping_sets: list[list[int]]  # positions in `keys`
    labels: list[Node]  # the keys first, then whatever follows from them
    measures: list[Node]  # count(*) first, unless there are none
    types: list[str]  # the measures' SQL types
    counts_rows: bool  # whether the query itself reads that count(*)
    matched: Node | None  # if an outer join keeps fixed rows that no unit matches: the condition that a unit does
    ids: list[Node]  # if no unit is named, the columns that may be ids
    date_counts: list[int]  # the positions of the measures that are count(DISTINCT date)

    @property
    def table(self) -> str:
        """Return the name of the CTE that holds its groups."""
        return f"duckboot_groups{self.number}"

    def query(self) -> Node:
        """Return the query that works out the aggregation's table on the whole sample, all but the column GROUP."""
        items = [syntax.with_alias(label, label_name(position)) for position, label in enumerate(self.labels)]
        items += [syntax.with_alias(measure, measure_name(position)) for position, measure in enumerate(self.measures)]
        if len(self.grouping_sets) > 1:
            for position, key in enumerate(self.keys):
                items.append(syntax.with_alias(syntax.from_template("grouping(key)", key=key), left_out_name(position)))
        grouping_sets = self.grouping_sets if self.keys else []
        items = items or [syntax.from_template("count(*)")]
        return syntax.new_select(items, self.source, where=self.where, keys=self.keys, grouping_sets=grouping_sets)

    @property
    def key_columns(self) -> list[str]:
        """Return the name of the label column that holds each key."""
        labels = [syntax.render(label) for label in self.labels]
        return [label_name(labels.index(syntax.render(key))) for key in self.keys]

    @property
    def may_vanish(self) -> bool:
        """Return whether a group is missing from a resample that draws none of its units."""
        return bool(self.keys) and self.matched is None


def left_out_name(position: int) -> str:
    """Return the name of the column that is 1 where a row's grouping set lacks the key at this position."""
    return f"duckboot_left_out{position}"


def label_name(position: int) -> str:
    return f"duckboot_label{position}"


def measure_name(position: int) -> str:
    return f"duckboot_measure{position}"


@record
class StarColumn:
    """One of the columns that `*` stands for."""

    name: str
    node: Node
    tables: frozenset[str]  # the user's name for its table; a column that USING has merged has two


@record
class Binding:
    """A table in FROM, under an alias that is unique in the whole query."""

    alias: str
    name: str  # what the user calls it, in lower case
    relation: BoundQuery

    def column(self, name: str) -> QueryColumn | None:
        return self._columns_by_name.get(name.lower())

    def reference(self, name: str) -> Node:
        return syntax.reference(self.alias, name)

    def star_columns(self) -> tuple[StarColumn, ...]:
        tables = frozenset([self.name])
        return tuple(StarColumn(column.name, self.reference(column.name), tables) for column in self.relation.columns)

    @cached_property
    def _columns_by_name(self) -> dict[str, QueryColumn]:
        return {column.name.lower(): column for column in self.relation.columns}


@record
class Scope:
    """The names that a clause can see."""

    ctes: Mapping[str, Callable[[], BoundQuery]] = field(default_factory=dict)  # each is bound when it is first used
    bindings: tuple[Binding, ...] = ()
    star_columns: tuple[StarColumn, ...] = ()
    outer: "Scope | None" = None
    home: tuple[str, ...] = ()  # inside a view, the database and schema that are searched first

    def enter(self, bindings: tuple[Binding, ...], star_columns: tuple[StarColumn, ...]) -> "Scope":
        """Return the scope of a SELECT that has these tables and stands inside this scope."""
        return replace(self, bindings=bindings, star_columns=star_columns, outer=self)

    def find_local(self, path: list[str]) -> Node | None:
        """Return the column that a dotted name stands for among this SELECT's own tables, or None if they lack it.

        The name is tried as `table.column` and then as `column`. Whatever follows is read as the fields of a struct.
        """
        names = [name.lower() for name in path]
        for table_position in range(min(len(path) - 1, _MOST_QUALIFIERS)):
            for binding in self.bindings:
                if binding.name == names[table_position] and (column := binding.column(path[table_position + 1])):
                    return syntax.reference(binding.alias, column.name, *path[table_position + 2 :])
        for listed in self.star_columns:
            if listed.name.lower() == names[0]:
                return extract_fields(listed.node, path[1:])
        return None

    def find(self, path: list[str]) -> Node | None:
        """Return the column that a dotted name stands for, in this SELECT or in the queries round it."""
        return self.find_local(path) or (self.outer.find(path) if self.outer else None)

    def has_table(self, name: str) -> bool:
        is_here = any(binding.name == name.lower() for binding in self.bindings)
        return is_here or bool(self.outer and self.outer.has_table(name))


@record
class UnitEquality:
    """A condition that sets one part of the unit equal in two tables."""

    part: int
    aliases: frozenset[str]


@record
class SampleJoin:
    """A join of two sides that both have units. Each of its rows must hold the same unit on both sides."""

    sides: tuple[frozenset[str], frozenset[str]]  # on each side, the aliases of the tables that have the unit
    units: tuple[Node, Node]


@record
class FromClause:
    """A bound FROM clause, or one side of a join, and what is known of its rows."""

    table: Node
    level: UnitLevel
    bindings: tuple[Binding, ...] = ()
    star_columns: tuple[StarColumn, ...] = ()
    dependence: RowDependence = RowDependence()
    unpicked: Node | None = None  # `table` without the picks of its subqueries, if they have any
    unit: Node | None = None  # within a unit, the expression that says which
    computed_unit: tuple[Node, ...] = ()  # the unit's parts, if this SELECT works them out
    nullable: frozenset[str] = frozenset()  # the aliases that an outer join may fill with NULLs
    keeps_unmatched: bool = False  # whether an outer join keeps the fixed rows that no unit matches
    unchecked_joins: tuple[SampleJoin, ...] = ()  # inner joins, which WHERE may yet tie by the unit
    equalities: tuple[UnitEquality, ...] = ()

    @property
    def sampled_aliases(self) -> frozenset[str]:
        return frozenset(binding.alias for binding in self.bindings if binding.relation.level is UnitLevel.WITHIN)


def conjoin(one: Node | None, other: Node | None) -> Node | None:
    """Return `one AND other`, leaving out a condition that is None."""
    return syntax.from_template("one AND other", one=one, other=other) if one and other else one or other


def extract_fields(struct: Node, fields: list[str]) -> Node:
    """Return the expression `struct.field1.field2`, for any number of fields."""
    if syntax.is_column(struct):
        return syntax.reference(*syntax.column_path(struct), *fields)
    for name in fields:
        struct = syntax.from_template(f"struct_extract(whole, {literal(name)})", whole=struct)
    return struct


def apply_column_aliases(names: list[str], aliases: list[str]) -> list[str]:
    """Return a table's column names after `AS t(a, b)` has renamed the first of them."""
    return distinct_names([*aliases, *names[len(aliases) :]])


def distinct_names(names: Iterable[str]) -> list[str]:
    """Return the names as DuckDB gives them to a subquery's columns: one that is taken gets _1, _2 and so on."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, suffix = name, 0
        while candidate.lower() in taken:
            suffix += 1
            candidate = f"{name}_{suffix}"
        taken[candidate.lower()] = candidate
    return list(taken.values())
