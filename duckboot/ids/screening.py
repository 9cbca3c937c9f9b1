"""Clears candidates cheaply where it can, before a statement reads the whole source again for a sample of them."""

import math
from dataclasses import replace
from typing import Any

import duckdb
import numpy as np

from duckboot.cells.clauses import select, statement
from duckboot.cells.population import named, rows
from duckboot.ids import clustering
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.sql_text import identifier, recoverable

_SMALL = 400_000  # rows up to which all the ids are fetched
_FETCHED = (100_000, 500_000)  # rows of a large source: at first, and then if chance leaves an id in doubt
_ENOUGH = 1_000  # rows, or repeats, to conclude from
_THINNING = 8  # the thin draw of all rows is this many times smaller than a candidate's draw


def ids_in_doubt(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, ids: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the candidates that still need a sample.

    In a small source, those that never repeat are cleared. A large one is screened on a part of its rows. In between,
    screening would cost about as much as the sample.
    """
    if ids and source.rescan and (source.rows or 0) <= _SMALL:
        return _ids_that_repeat(connection, source, ids)
    if (source.rows or 0) > spec.tuning.screened_past and source.position and not spec.population.heterogeneity:
        for count in _FETCHED:
            ids = ids and _screen_on_part(connection, spec, source, ids, count)
    return ids


def _ids_that_repeat(connection: duckdb.DuckDBPyConnection, source: Source, ids: tuple[str, ...]) -> tuple[str, ...]:
    """Return the columns in which a value repeats, or all of them if the source proves too long to fetch."""
    hashes = [f"hash({identifier(name)}) AS id{i}" for i, name in enumerate(ids)]
    table = connection.sql(select(hashes, f"FROM {source.sql}", f"LIMIT {_SMALL + 1}")).to_arrow_table()
    if len(table) > _SMALL:
        return ids
    return tuple(name for name, column in zip(ids, table.columns, strict=True) if clustering.repeats(column.to_numpy()))


def _screen_on_part(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, ids: tuple[str, ...], count: int
) -> tuple[str, ...]:
    """Return the candidates that about `count` rows, from some of a large source's blocks, cannot clear.

    The rows of some whole ids can show that none repeats, or that an id's rows are not alike. A thin draw of all rows
    can show that ids cross the arms freely, and so were not what the arms were assigned by.
    """
    assert source.rows
    in_blocks, share_read = _choose_blocks(source, spec.tuning.block_rows)
    one_in = 1 << max(round(math.log2(share_read * source.rows / count)), 0)
    is_thinned = f"hash({source.position}) & {_THINNING * one_in - 1} = 0 AS duckboot_thinned"
    is_drawn = " OR ".join(f"hash({identifier(name)}) & {one_in - 1} = {one_in - 1}" for name in ids)
    # DuckDB skips the other blocks only while their condition stands alone, which the OFFSET sees to.
    blocks = f"SELECT *, {is_thinned} FROM {source.sql} WHERE {in_blocks} OFFSET 0"
    part = Source(f"(FROM ({blocks}) WHERE {is_drawn} OR duckboot_thinned)")

    planned = plan(spec)
    numbers = list(planned.layout.inputs_of_type("DOUBLE").values())
    fetched = _fetch_part(connection, spec, part, ids, numbers)
    groups, arms, thinned = fetched["_group"], fetched["_side"], fetched["_thinned"]
    # Only a mean or a ratio of the plain numbers has an error that is linear in them.
    is_plain = len(numbers) == len(planned.layout.inputs) and not (spec.sampling.strata or spec.sampling.weight)
    is_linear = is_plain and all(metric.family == "mean" and metric.degree == 0 for metric in planned.metrics)

    def is_cleared(name: str, hashes: Any) -> bool:
        """Return True if the candidate never repeats, has rows that are not alike, or crosses the arms."""
        drawn = hashes % one_in == one_in - 1
        if drawn.sum() >= _ENOUGH:
            is_unique = not clustering.repeats(hashes[drawn] + 3 * groups[drawn])  # a hash of the id in its group
            # `where` may have dropped the very rows that would show a repeat.
            if is_unique and not (spec.population.where and _ids_that_repeat(connection, part, (name,))):
                return True
            if is_linear:
                units, samples = (clustering.codes(column[drawn], groups[drawn]) for column in (hashes, arms))
                if clustering.is_harmless(units, samples, np.array([fetched[x][drawn] for x in numbers]), share_read):
                    return True
        if not spec.population.variant or thinned.sum() - len(np.unique(hashes[thinned])) < _ENOUGH:
            return False
        return not clustering.shares_an_arm(*(clustering.codes(column[thinned]) for column in (hashes, arms, groups)))

    return tuple(name for i, name in enumerate(ids) if not is_cleared(name, fetched[f"_id{i}"]))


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
    connection: duckdb.DuckDBPyConnection, spec: Spec, part: Source, ids: tuple[str, ...], numbers: list[str]
) -> dict[str, Any]:
    """Return, as arrays, the part's rows that meet `where`: their `numbers`, and hashes of group, arm and ids."""
    planned = plan(spec)
    inputs = {f"hash({identifier(name)})": f"_id{i}" for i, name in enumerate(ids)} | {"duckboot_thinned": "_thinned"}
    layout = replace(planned.layout, inputs=planned.layout.inputs | inputs)
    ctes = rows(spec, replace(planned, layout=layout), part, None, False, False)
    items = [
        f"hash({', '.join([*named('by', spec.population.by), '1'])}) AS _group",
        f"hash({'_arm' if spec.population.variant else 1}) AS _side",
        *inputs.values(),
        *(f"coalesce({name}, 'nan') AS {name}" for name in numbers),
    ]
    return connection.sql(recoverable(statement(ctes, select(items, "FROM duckboot_rows")))).fetchnumpy()
