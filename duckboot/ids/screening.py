"""Clears candidates cheaply where it can, before a statement reads the whole source again for a sample of them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import numpy as np

from duckboot.cells.clauses import select, statement
from duckboot.cells.population import named, rows
from duckboot.ids import clustering
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.arrays import Floats, Integers
from duckboot.support.sql_text import identifier, recoverable

_SMALL = 400_000  # rows up to which all the ids are fetched
_FETCHED = 15_000  # rows of a larger source
_FETCHED_OF_BLOCKS = (100_000, 500_000)  # rows of a huge one: at first, and then if chance leaves an id in doubt
_THINNED = 50_000  # rows that judge the ids which are too few to draw some of
_ROWS_PER_ID = 25  # among those, on average, for them to tell about as much as a sample would
_ENOUGH = 1_000  # rows to conclude from
_MOST_RANKED = 4  # variables, past which the products of their ranks are too many to stand in for a metric


@dataclass(frozen=True)
class StandIn:
    """A stand-in takes the place of a request's metrics, to show without resampling that an id cannot widen them."""

    is_linear: bool  # whether they are all means, ratios and totals
    has_totals: bool

    @classmethod
    def of(cls, spec: Spec) -> "StandIn | None":
        """Return the request's stand-in, or None if its errors rest on more than the plain numbers in single rows."""
        planned, sampling = plan(spec), spec.sampling
        numbers = len(planned.layout.inputs_of_type("DOUBLE"))
        if numbers < len(planned.layout.inputs) or sampling.strata or sampling.weight or sampling.unit:
            return None
        is_linear = all(metric.family == "mean" for metric in planned.metrics)
        has_totals = spec.inference.scheme == "poisson" or any(metric.degree != 0 for metric in planned.metrics)
        return cls(is_linear, has_totals) if is_linear or numbers <= _MOST_RANKED else None

    def terms(self, values: Floats, samples: Integers) -> Floats:
        return clustering.error_terms(values, samples, self.is_linear, self.has_totals)


def ids_in_doubt(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, ids: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the candidates that still need a sample.

    In a small source, those that never repeat are cleared. A larger one is screened on some whole ids, and then on a
    thin draw of all rows. A huge one is read only in some of its blocks.
    """
    if not ids or spec.sampling.unit:
        return ids
    if (source.rows or 0) <= _SMALL:
        return _ids_that_repeat(connection, source, ids) if source.rescan else ids
    if not source.position or spec.population.heterogeneity:
        return ids
    assert source.rows
    is_huge = source.rows > spec.tuning.screened_past
    in_blocks, share_read = _choose_blocks(source, spec.tuning.block_rows) if is_huge else ("true", 1)
    # DuckDB skips the other blocks only while their condition stands alone, which the OFFSET sees to.
    blocks = f"SELECT *, {source.position} AS duckboot_place FROM {source.sql} WHERE {in_blocks}"
    screen = _Screen(connection, spec, f"{blocks} OFFSET 0" if is_huge else blocks, source.rows, share_read)
    first, *later = _FETCHED_OF_BLOCKS if is_huge else [_FETCHED]
    ids = screen.by_thin_draw(screen.by_whole_ids(ids, first))
    for count in later:
        ids = screen.by_whole_ids(ids, count)
    return ids


def _ids_that_repeat(connection: duckdb.DuckDBPyConnection, source: Source, ids: tuple[str, ...]) -> tuple[str, ...]:
    """Return the columns in which a value repeats, or all of them if the source proves too long to fetch."""
    hashes = [f"hash({identifier(name)}) AS id{i}" for i, name in enumerate(ids)]
    table = connection.sql(select(hashes, f"FROM {source.sql}", f"LIMIT {_SMALL + 1}")).to_arrow_table()
    if len(table) > _SMALL:
        return ids
    return tuple(name for name, column in zip(ids, table.columns, strict=True) if clustering.repeats(column.to_numpy()))


@dataclass(frozen=True)
class _Screen:
    """A screen draws from the query `blocks`, which has the share `share_read` of a source of `size` rows."""

    connection: duckdb.DuckDBPyConnection
    spec: Spec
    blocks: str
    size: int
    share_read: float

    def by_whole_ids(self, ids: tuple[str, ...], count: int) -> tuple[str, ...]:
        """Return the candidates left in doubt by `count` rows of whole ids, which may never repeat or not be alike."""
        if not ids:
            return ids
        mask = self._mask(count)
        part = self._part(" OR ".join(f"hash({identifier(name)}) & {mask} = {mask}" for name in ids))
        fetched = _fetch_part(self.connection, self.spec, part, ids)

        def is_cleared(name: str, hashes: Any) -> bool:
            drawn = np.flatnonzero(hashes & mask == mask)
            if len(drawn) < _ENOUGH:
                return False
            if not clustering.repeats(hashes[drawn] + 3 * fetched["_group"][drawn]):  # a hash of the id in its group
                # `where` may have dropped the very rows that would show a repeat.
                return not (self.spec.population.where and _ids_that_repeat(self.connection, part, (name,)))
            variance = self._excess_variance(fetched, hashes, drawn)
            return bool(variance and variance.clears(self.share_read))

        return tuple(name for i, name in enumerate(ids) if not is_cleared(name, fetched[f"_id{i}"]))

    def by_thin_draw(self, ids: tuple[str, ...]) -> tuple[str, ...]:
        """Return the candidates left in doubt by a draw of single rows, which can judge those with few values."""
        if not ids or StandIn.of(self.spec) is None:
            return ids
        part = self._part(f"hash(duckboot_place) & {self._mask(_THINNED)} = 0")
        fetched = _fetch_part(self.connection, self.spec, part, ids)

        def is_cleared(hashes: Any) -> bool:
            variance = self._excess_variance(fetched, hashes, slice(None)) if len(hashes) >= _ENOUGH else None
            return bool(variance and 2 * variance.pairs > _ROWS_PER_ID * len(hashes) and not variance.is_suspect)

        return tuple(name for i, name in enumerate(ids) if not is_cleared(fetched[f"_id{i}"]))

    def _mask(self, count: int) -> int:
        """Return the low bits of a hash that, when they must have one pattern, pick about `count` of the rows."""
        return (1 << max(round(math.log2(self.share_read * self.size / count)), 0)) - 1

    def _part(self, condition: str) -> Source:
        return Source(f"(FROM ({self.blocks}) WHERE {condition})")

    def _excess_variance(self, fetched: dict[str, Any], hashes: Any, drawn: Any) -> clustering.ExcessVariance | None:
        """Return what a candidate's `hashes` add to the variance of the `drawn` rows, or None without a stand-in."""
        stand_in = StandIn.of(self.spec)
        if stand_in is None:
            return None
        groups, arms = fetched["_group"][drawn], clustering.codes(fetched["_side"][drawn])
        values = [fetched[name][drawn] for name in plan(self.spec).layout.inputs.values()]
        samples = clustering.codes(arms, groups) if self.spec.population.has_groups else arms
        terms = stand_in.terms(np.reshape(values, (len(values), len(arms))), samples)
        return clustering.excess_variance(clustering.codes(hashes[drawn], groups), arms, terms)


def _choose_blocks(source: Source, block_rows: int) -> tuple[str, float]:
    """Return a SQL condition for a source's first k blocks and every kth after them, and the share of blocks it picks.

    With k the root of their number, two of those blocks lie any given distance apart. So repeats show however the rows
    are ordered.
    """
    assert source.rows
    position, blocks = source.position, source.rows / block_rows
    step = math.ceil(math.sqrt(blocks))
    # The condition is made of ranges, since arithmetic on the position would be done for every row of the source.
    starts = range((2 * step - 1) * block_rows, source.rows, step * block_rows)
    later = (f"({position} >= {start} AND {position} < {start + block_rows})" for start in starts)
    return " OR ".join([f"{position} < {step * block_rows}", *later]), (step + blocks / step - 1) / blocks


def _fetch_part(
    connection: duckdb.DuckDBPyConnection, spec: Spec, part: Source, ids: tuple[str, ...]
) -> dict[str, Any]:
    """Return, as arrays, the part's rows that meet `where`: their numbers, and hashes of group, arm and ids."""
    planned = plan(spec)
    numbers = planned.layout.inputs_of_type("DOUBLE").values()
    inputs = {f"hash({identifier(name)})": f"_id{i}" for i, name in enumerate(ids)}
    layout = replace(planned.layout, inputs=planned.layout.inputs | inputs)
    ctes = rows(spec, replace(planned, layout=layout), part, None, False, False)
    items = [
        f"hash({', '.join([*named('by', spec.population.by), '1'])}) AS _group",
        f"hash({'_arm' if spec.population.variant else 1}) AS _side",
        *inputs.values(),
        *(f"coalesce({name}, 'nan') AS {name}" for name in numbers),
    ]
    return connection.sql(recoverable(statement(ctes, select(items, "FROM duckboot_rows")))).fetchnumpy()
