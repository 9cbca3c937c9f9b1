"""A/A tests: the past data's units dealt at random into two arms that differ in nothing."""

from dataclasses import dataclass
from typing import Any

import duckdb

from duckboot.api import verbs
from duckboot.cells.clauses import text_of
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison, by_columns
from duckboot.sources import Source
from duckboot.support.quoting import identifier
from duckboot.tools.power.request import ARM

_SPLIT = "duckboot_split"
Key = tuple[str, str]
Tests = dict[Key, list[Comparison]]  # each metric's and group's row in each split


def key_of(metric: str, group: Any) -> Key:
    """As text, NaN and lists are fit to look up."""
    return metric, repr(list(group))


@dataclass
class Splitter:
    spec: Spec
    source: Source
    connection: duckdb.DuckDBPyConnection

    def repeated(self, count: int, control: float, kept: float) -> Tests:
        """`count` splits, each of the same share `kept` of the units."""
        rows = f"(FROM {self._keyed()} WHERE {self._below('-1', kept)}), range({count}) AS splits({_SPLIT})"
        return self._compared(rows, control)

    def apart(self, count: int) -> Tests:
        """`count` even splits that share out the units among them."""
        return self._compared(f"(SELECT *, {self._draw('-1')} % {count} AS {_SPLIT} FROM {self._keyed()})", 0.5)

    def _keyed(self) -> str:
        key, units = "hash(row_number() OVER ())", [identifier(each) for each in self.spec.unit]
        if units:
            named = " AND ".join(f"{each} IS NOT NULL" for each in units)
            key = f"CASE WHEN {named} THEN hash({text_of(units)}) ELSE {key} END"
        return f"(SELECT *, {key} AS duckboot_key FROM {self.source.sql})"

    def _draw(self, number: str) -> str:
        return f"hash(hash(duckboot_key, {number}::BIGINT, {self.spec.seed}::BIGINT))"

    def _below(self, number: str, share: float) -> str:
        return f"{self._draw(number)} <= {min(int(share * 2**64), 2**64 - 1)}::UBIGINT"

    def _compared(self, rows: str, control: float) -> Tests:
        arm = f"CASE WHEN {self._below(_SPLIT, control)} THEN 'control' ELSE 'variant' END AS {ARM}"
        dealt = Source(f"(SELECT * EXCLUDE (duckboot_key), {arm} FROM {rows})", rescan=False)
        options: dict[str, Any] = self.spec.given() | {"by": [*self.spec.by, _SPLIT]}
        # The arms are dealt here, so their sizes and ids need no checking.
        options |= {"split": "any", "independent": not self.spec.unit}
        result = verbs.compare(dealt, self.spec.metrics, connection=self.connection, **options)
        found: Tests = {}
        names = by_columns(result.spec)[:-1]
        for row in result:
            found.setdefault(key_of(row.metric, (row.group[name] for name in names)), []).append(row)
        return found
