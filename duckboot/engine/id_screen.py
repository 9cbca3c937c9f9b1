"""Clears ids cheaply where it can, before a statement reads the whole source again for a sample of them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from duckboot.cells.clauses import select, statement
from duckboot.cells.ids import assumes_independence, candidates
from duckboot.cells.population import named, rows
from duckboot.engine.statement import Statement
from duckboot.inference import clustering
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.arrays import Integers
from duckboot.support.quoting import identifier
from duckboot.support.stopping import can_fail, recoverable

LARGE = 4_000_000  # rows past which a part of a source costs much less than the whole
BLOCK = 122_880  # rows; DuckDB's row group, of which it reads all or none
_WHOLE = 400_000  # rows up to which all the ids are fetched
_FETCHED = (100_000, 500_000)  # rows of a large source: at first, and then if chance leaves an id in doubt
_ENOUGH = 1_000  # rows, or repeats, to conclude from


def with_ids(connection: duckdb.DuckDBPyConnection, asked: Statement) -> Statement:
    """The statement, told which columns of its source look like ids."""
    spec, source = asked.spec, asked.source
    if not assumes_independence(spec):
        return asked
    if source.columns is not None and not candidates(spec, dict.fromkeys(source.columns, "VARCHAR")):
        return asked  # no name is an id's, whatever its type
    relation = connection.sql(f"FROM {source.sql}")
    ids = candidates(spec, dict(zip(relation.columns, map(str, relation.types), strict=True)))
    if faulty := unreadable(connection, source, ids):
        asked = replace(asked, own_notes=(Note("unreadable_ids", columns=faulty),))
    return replace(asked, source=source, ids=tuple(name for name in ids if name not in faulty))


def unreadable(connection: duckdb.DuckDBPyConnection, source: Source, names: list[str]) -> list[str]:
    """The columns of a file that stop any statement which reads them."""
    faulty = []
    for name in names if can_fail(source.sql) else ():
        try:
            with connection.cursor() as cursor:
                cursor.execute(f"SELECT max(hash({identifier(name)})) FROM {source.sql}").fetchall()
        except duckdb.Error:
            faulty.append(name)
    return faulty


def screened(connection: duckdb.DuckDBPyConnection, asked: Statement) -> Statement:
    """The statement, with only the ids that are still in doubt."""
    spec, source, ids = asked.spec, asked.source, asked.ids
    if ids and source.rescan and (source.rows or 0) <= _WHOLE:
        return replace(asked, ids=_repeating(connection, source, ids))
    if ids and (source.rows or 0) > LARGE and source.position and not spec.population.heterogeneity:
        for count in _FETCHED:
            ids = ids and _in_doubt(connection, spec, source, ids, count)
        return replace(asked, ids=ids)
    return asked


def _repeating(connection: duckdb.DuckDBPyConnection, source: Source, ids: tuple[str, ...]) -> tuple[str, ...]:
    """Of a source that proves too long to fetch, any id may repeat."""
    hashes = [f"hash({identifier(name)}) AS id{i}" for i, name in enumerate(ids)]
    table = connection.sql(select(hashes, f"FROM {source.sql}", f"LIMIT {_WHOLE + 1}")).to_arrow_table()
    if len(table) > _WHOLE:
        return ids
    return tuple(name for name, own in zip(ids, table.columns, strict=True) if clustering.repeats(own.to_numpy()))


def _in_doubt(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, ids: tuple[str, ...], count: int
) -> tuple[str, ...]:
    part = _Part.of(source, ids, count)
    planned = plan(spec)
    numbers = list(planned.layout.inputs_of_type("DOUBLE").values())
    fetched = _fetched(connection, spec, part, ids, numbers)
    groups, arms, thinned = fetched["_group"], fetched["_side"], fetched["_thinned"]
    # Only a mean or a ratio of the plain numbers has an error that is linear in them.
    linear = len(numbers) == len(planned.layout.inputs) and not (spec.sampling.strata or spec.sampling.weight)
    linear = linear and all(each.family == "mean" and each.degree == 0 for each in planned.metrics)

    def unique(name: str, hashes: Integers) -> bool:
        """`where` may have dropped the very rows that would show a repeat."""
        drawn = part.drawn(hashes)
        if drawn.sum() < _ENOUGH or clustering.repeats(hashes[drawn] + 3 * groups[drawn]):
            return False
        return not spec.population.where or not _repeating(connection, Source(part.sql), (name,))

    def harmless(hashes: Integers) -> bool:
        drawn = part.drawn(hashes)
        if not linear or drawn.sum() < _ENOUGH:
            return False
        units, samples = (clustering.codes(each[drawn], groups[drawn]) for each in (hashes, arms))
        return clustering.harmless(units, samples, np.array([fetched[each][drawn] for each in numbers]), part.share)

    def crosses_arms(hashes: Integers) -> bool:
        if not spec.population.variant or thinned.sum() - len(np.unique(hashes[thinned])) < _ENOUGH:
            return False
        return not clustering.shares_an_arm(*(clustering.codes(each[thinned]) for each in (hashes, arms, groups)))

    columns = {name: fetched[f"_id{i}"] for i, name in enumerate(ids)}
    return tuple(name for name, own in columns.items() if not (unique(name, own) or harmless(own) or crosses_arms(own)))


@dataclass(frozen=True)
class _Part:
    """Some rows from the first k blocks of a source and every kth after them.

    Two of those blocks lie any given distance apart, so repeats show however the rows are ordered. The rows of one id
    in `one_in` show whether an id's rows are alike, and a thin draw of all rows shows whether ids cross arms.
    """

    sql: str
    share: float  # of the blocks
    one_in: int

    @classmethod
    def of(cls, source: Source, ids: tuple[str, ...], count: int) -> "_Part":
        assert source.rows and source.position
        position, blocks = source.position, source.rows / BLOCK
        step = math.ceil(math.sqrt(blocks))
        share = (step + blocks / step - 1) / blocks
        one_in = 1 << max(round(math.log2(share * source.rows / count)), 0)
        thinned = f"hash({position}) & {8 * one_in - 1} = 0 AS duckboot_thinned"
        # As ranges, since arithmetic on the position would be done for every row of the source.
        starts = range((2 * step - 1) * BLOCK, source.rows, step * BLOCK)
        later = (f"({position} >= {start} AND {position} < {start + BLOCK})" for start in starts)
        chosen = " OR ".join([f"{position} < {step * BLOCK}", *later])
        # DuckDB skips the other blocks only while their condition stands alone, which the OFFSET sees to.
        read = f"SELECT *, {thinned} FROM {source.sql} WHERE {chosen} OFFSET 0"
        drawn = [f"hash({identifier(name)}) & {one_in - 1} = {one_in - 1}" for name in ids]
        return cls(f"(FROM ({read}) WHERE {' OR '.join([*drawn, 'duckboot_thinned'])})", share, one_in)

    def drawn(self, hashes: Integers) -> NDArray[np.bool_]:
        return hashes % self.one_in == self.one_in - 1


def _fetched(
    connection: duckdb.DuckDBPyConnection, spec: Spec, part: _Part, ids: tuple[str, ...], numbers: list[str]
) -> dict[str, Any]:
    """The part's rows that meet `where`, with hashes for their group, arm and ids."""
    planned = plan(spec)
    inputs = {f"hash({identifier(name)})": f"_id{i}" for i, name in enumerate(ids)} | {"duckboot_thinned": "_thinned"}
    layout = replace(planned.layout, inputs=planned.layout.inputs | inputs)
    ctes = rows(spec, replace(planned, layout=layout), Source(part.sql), None, False, False)
    items = [
        f"hash({', '.join([*named('by', spec.population.by), '1'])}) AS _group",
        f"hash({'_arm' if spec.population.variant else 1}) AS _side",
        *inputs.values(),
        *(f"coalesce({name}, 'nan') AS {name}" for name in numbers),
    ]
    return connection.sql(recoverable(statement(ctes, select(items, "FROM duckboot_rows")))).fetchnumpy()
