"""A/A tests: the past data's units dealt at random into two arms that differ in nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import duckdb

from duckboot.api import verbs
from duckboot.cells.clauses import text_of
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison, by_columns
from duckboot.sources import Source
from duckboot.support.sql_text import identifier
from duckboot.tools.power.request import ARM

_SPLIT = "duckboot_split"  # the column that numbers the splits, from 0
_CHOICE_OF_UNITS = "-1"  # numbers the random draw that picks units, so that it is no split's draw of arms
RowKey = tuple[str, str]  # a result row's metric and group
SplitRows = dict[RowKey, list[Comparison]]  # each metric's and group's row in each split


def row_key(metric: str, labels: Iterable[Any]) -> RowKey:
    """Return what to look a row up by. The group's labels become text, since NaN and lists make no keys."""
    return metric, repr(list(labels))


@dataclass
class Splitter:
    """Runs many A/A tests of the past data as one comparison, in which each split is a group."""

    spec: Spec
    source: Source
    connection: duckdb.DuckDBPyConnection

    def repeated_splits(self, count: int, control_share: float, kept_share: float) -> SplitRows:
        """Return the result rows of `count` A/A tests, each of which splits the same units afresh at random.

        Only `kept_share` of the units are used, and each goes to the control with the chance `control_share`.
        """

        def copy_for_each_split(table: str) -> str:
            kept = self._happens(_CHOICE_OF_UNITS, kept_share)
            return f"(FROM {table} WHERE {kept}), range({count}) AS splits({_SPLIT})"

        # An assignment is one unit's, so a copy must be another unit.
        return self._compare(copy_for_each_split, control_share, [_SPLIT] if self.spec.population.assignments else [])

    def disjoint_splits(self, count: int) -> SplitRows:
        """Return the rows of `count` even A/A tests, of which each unit takes part in one."""
        number = f"{self._random_hash(_CHOICE_OF_UNITS)} % {count} AS {_SPLIT}"
        return self._compare(lambda table: f"(SELECT *, {number} FROM {table})", 0.5, [])

    def _with_unit_key(self, source: Source) -> str:
        """Return a subquery that adds duckboot_key: a hash of the row's unit or, where it has none, of its position."""
        key = "hash(row_number() OVER ())"
        if units := [identifier(name) for name in self.spec.sampling.unit]:
            has_unit = " AND ".join(f"{column} IS NOT NULL" for column in units)
            key = f"CASE WHEN {has_unit} THEN hash({text_of(units)}) ELSE {key} END"
        return f"(SELECT *, {key} AS duckboot_key FROM {source.sql})"

    def _random_hash(self, draw: str) -> str:
        """Return SQL for a random 64-bit number that is fixed by the unit, the seed and the number of the `draw`."""
        return f"hash(hash(duckboot_key, {draw}::BIGINT, {self.spec.inference.seed}::BIGINT))"

    def _happens(self, draw: str, chance: float) -> str:
        """Return a SQL condition that each unit meets with the given chance."""
        return f"{self._random_hash(draw)} <= {min(int(chance * 2**64), 2**64 - 1)}::UBIGINT"

    def _compare(self, number_splits: Callable[[str], str], control_share: float, extra_unit: list[str]) -> SplitRows:
        """Deal each split's units into two arms, compare them, and return the rows by metric and group.

        `number_splits` turns a table's SQL into that of its rows with their split's number. `extra_unit` holds the
        column of that number if each split's copy of a unit must count as a unit of its own.
        """
        spec, assignments = self.spec, self.spec.population.assignments
        arm = f"CASE WHEN {self._happens(_SPLIT, control_share)} THEN 'control' ELSE 'variant' END AS {ARM}"

        def with_arms(source: Source) -> Source:
            rows = number_splits(self._with_unit_key(source))
            return Source(f"(SELECT * EXCLUDE (duckboot_key), {arm} FROM {rows})", rescan=False)

        options: dict[str, Any] = spec.given() | {
            "by": [*spec.population.by, _SPLIT],
            "unit": [*spec.sampling.unit, *extra_unit],
            "assignments": assignments and with_arms(assignments),
            # The arms are dealt here, so their ids need no checking. `split` is left out, since 'any' would compare
            # them within each day of exposure, which the planned test will not do.
            "independent": True,
        }
        events = with_arms(self.source) if extra_unit or not assignments else self.source
        result = verbs.compare(events, spec.metrics, connection=self.connection, **options)
        rows: SplitRows = {}
        group_columns = by_columns(result.spec)[:-1]
        for row in result:
            rows.setdefault(row_key(row.metric, (row.group[name] for name in group_columns)), []).append(row)
        return rows
