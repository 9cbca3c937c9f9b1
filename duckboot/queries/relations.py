"""What is known of a query's rows and columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node

UNIT = "duckboot_unit"  # the column that we add to rows within a unit
GROUP = "duckboot_group"  # the id of a row of an aggregation across units
ROW = "duckboot_row"  # what tells the result's rows apart besides its own columns

Measure = tuple[int, int]  # an aggregation's number, and a position among its measures
Measures = frozenset[Measure]


class Level(Enum):
    FIXED = "fixed"  # the same in every resample
    WITHIN = "within"  # each row belongs to one unit, and is the same whichever other units are drawn
    ABOVE = "above"  # worked out from aggregations across units


@dataclass(frozen=True)
class Column:
    name: str
    unit_part: int | None = None  # which of the unit's columns it is
    sparse: bool = False  # whether an outer join may have put NULL in its place
    origin: tuple[str, str] | None = None  # the table and column that it is a copy of
    measures: Measures = frozenset()  # those that its values depend on
    direct: Measure | None = None  # the one that it is, in the row's own group
    decimals: int | None = None  # in the result, the places that it is rounded to, which the resamples leave out


@dataclass(frozen=True)
class Dependence:
    """How the set of rows, as opposed to their values, hangs on the sample."""

    counts: Measures = frozenset()  # a row is missing from a resample in which one of these is zero
    deciding: Measures = frozenset()  # those that a condition or a LIMIT picks the rows by
    unlinked: frozenset[str] = frozenset()  # the tables without the unit that the rows come from

    def __or__(self, other: "Dependence") -> "Dependence":
        return Dependence(self.counts | other.counts, self.deciding | other.deciding, self.unlinked | other.unlinked)


@dataclass(frozen=True)
class Relation:
    """A rewritten query. Within a unit it has UNIT after its `columns`."""

    query: Node
    columns: tuple[Column, ...]
    level: Level
    dependence: Dependence = Dependence()
    unpicked: Node | None = None  # the query without the clauses that only pick among its rows, if it has any


@dataclass(frozen=True)
class Aggregation:
    """A GROUP BY across units. Its table has a row for each group, with GROUP, its labels and its measures."""

    number: int
    source: Node
    where: Node | None
    unit: Node
    keys: list[Node]
    grouping_sets: list[list[int]]
    labels: list[Node]  # what is the same in every resample: the keys first, and whatever follows from them
    measures: list[Node]  # count(*) first, unless there are none
    types: list[str]  # of the measures
    counts_rows: bool  # whether the query reads that first measure
    matched: Node | None  # if a fixed table keeps its rows where no unit matches: the condition that one does
    ids: list[Node]  # with no unit, the columns that may be ids

    @property
    def table(self) -> str:
        return f"duckboot_groups{self.number}"

    def query(self) -> Node:
        """Its table, as the sample gives it, but for GROUP."""
        items = [syntax.aliased(each, label_name(place)) for place, each in enumerate(self.labels)]
        items += [syntax.aliased(each, measure_name(place)) for place, each in enumerate(self.measures)]
        for place, key in enumerate(self.keys if self.grouping_sets[1:] else []):
            items.append(syntax.aliased(syntax.filled("grouping(key)", key=key), left_out_name(place)))
        sets = self.grouping_sets if self.keys else []
        items = items or [syntax.filled("count(*)")]
        return syntax.new_select(items, self.source, where=self.where, keys=self.keys, grouping_sets=sets)

    @property
    def key_columns(self) -> list[str]:
        """Return the name of the label column that holds each key."""
        labels = [syntax.render(label) for label in self.labels]
        return [label_name(labels.index(syntax.render(key))) for key in self.keys]

    @property
    def may_vanish(self) -> bool:
        """Whether a group is missing from a resample that draws none of its units."""
        return bool(self.keys) and self.matched is None


def left_out_name(position: int) -> str:
    """Of the column that is 1 where a row's grouping set lacks that key."""
    return f"duckboot_left_out{position}"


def label_name(position: int) -> str:
    return f"duckboot_label{position}"


def measure_name(position: int) -> str:
    return f"duckboot_measure{position}"


def union_of(sets: Iterable[Measures]) -> Measures:
    return frozenset().union(*sets)


def distinct_names(names: Iterable[str]) -> list[str]:
    """As DuckDB names the columns of a subquery: a name that is taken gets _1, _2 and so on."""
    found: dict[str, str] = {}
    for name in names:
        free, number = name, 0
        while free.lower() in found:
            number += 1
            free = f"{name}_{number}"
        found[free.lower()] = free
    return list(found.values())
