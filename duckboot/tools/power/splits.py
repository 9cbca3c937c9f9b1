"""A/A tests: the past data's units dealt at random into two arms that differ in nothing."""

from collections.abc import Callable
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

        def copied(keyed: str) -> str:
            return f"(FROM {keyed} WHERE {self._below('-1', kept)}), range({count}) AS splits({_SPLIT})"

        # An assignment is one unit's, so a copy must be another unit.
        return self._compared(copied, control, [_SPLIT] if self.spec.population.assignments else [])

    def apart(self, count: int) -> Tests:
        """`count` even splits that share out the units among them."""
        number = f"{self._draw('-1')} % {count} AS {_SPLIT}"
        return self._compared(lambda keyed: f"(SELECT *, {number} FROM {keyed})", 0.5, [])

    def _keyed(self, source: Source) -> str:
        key, units = "hash(row_number() OVER ())", [identifier(each) for each in self.spec.sampling.unit]
        if units:
            named = " AND ".join(f"{each} IS NOT NULL" for each in units)
            key = f"CASE WHEN {named} THEN hash({text_of(units)}) ELSE {key} END"
        return f"(SELECT *, {key} AS duckboot_key FROM {source.sql})"

    def _draw(self, number: str) -> str:
        return f"hash(hash(duckboot_key, {number}::BIGINT, {self.spec.inference.seed}::BIGINT))"

    def _below(self, number: str, share: float) -> str:
        return f"{self._draw(number)} <= {min(int(share * 2**64), 2**64 - 1)}::UBIGINT"

    def _compared(self, split: Callable[[str], str], control: float, copies: list[str]) -> Tests:
        """`split` numbers the rows of a keyed table by their split."""
        arm = f"CASE WHEN {self._below(_SPLIT, control)} THEN 'control' ELSE 'variant' END AS {ARM}"

        def dealt(source: Source) -> Source:
            return Source(f"(SELECT * EXCLUDE (duckboot_key), {arm} FROM {split(self._keyed(source))})", rescan=False)

        spec = self.spec
        options: dict[str, Any] = spec.given() | {
            "by": [*spec.population.by, _SPLIT],
            "unit": [*spec.sampling.unit, *copies],
        }
        options["assignments"] = spec.population.assignments and dealt(spec.population.assignments)
        events = dealt(self.source) if copies or not spec.population.assignments else self.source
        # The arms are dealt here, so their sizes and ids need no checking.
        options |= {"split": "any", "independent": not self.spec.sampling.unit}
        result = verbs.compare(events, self.spec.metrics, connection=self.connection, **options)
        found: Tests = {}
        names = by_columns(result.spec)[:-1]
        for row in result:
            found.setdefault(key_of(row.metric, (row.group[name] for name in names)), []).append(row)
        return found
