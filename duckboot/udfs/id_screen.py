"""Clears ids cheaply where it can, before a statement reads the whole source again for a sample of them."""

import math
from dataclasses import replace

import duckdb
import numpy as np

from duckboot.compiler.clauses import select, statement
from duckboot.compiler.ids import assumes_independence, candidates
from duckboot.compiler.rows import named, rows
from duckboot.compiler.statement import Statement
from duckboot.errors import listing
from duckboot.inference import clustering
from duckboot.metrics.plan import plan
from duckboot.quoting import identifier
from duckboot.sources import Source
from duckboot.spec import Spec
from duckboot.stopping import can_fail, recoverable

LARGE = 4_000_000  # rows past which a part of a source costs much less than the whole
BLOCK = 122_880  # rows; DuckDB's row group, of which it reads all or none
_WHOLE = 400_000  # rows up to which all the ids are fetched
_FETCHED = 100_000  # rows of a large source


def with_ids(connection: duckdb.DuckDBPyConnection, asked: Statement) -> Statement:
    """The statement, told which columns of its source look like ids."""
    spec, source = asked.spec, asked.source
    if not assumes_independence(spec):
        return asked
    relation = connection.sql(f"FROM {source.sql}")
    ids = candidates(spec, dict(zip(relation.columns, map(str, relation.types), strict=True)))
    if faulty := unreadable(connection, source, ids):
        note = f"Not checked for repeats, since some values cannot be read: {listing(faulty)}."
        source = replace(source, notes=(*source.notes, note))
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
    if ids and (source.rows or 0) > LARGE and source.position and not spec.heterogeneity:
        return replace(asked, ids=_in_doubt(connection, spec, source, ids))
    return asked


def _repeating(connection: duckdb.DuckDBPyConnection, source: Source, ids: tuple[str, ...]) -> tuple[str, ...]:
    """Of a source that proves too long to fetch, any id may repeat."""
    hashes = [f"hash({identifier(name)}) AS id{i}" for i, name in enumerate(ids)]
    table = connection.sql(select(hashes, f"FROM {source.sql}", f"LIMIT {_WHOLE + 1}")).to_arrow_table()
    if len(table) > _WHOLE:
        return ids
    return tuple(name for name, own in zip(ids, table.columns, strict=True) if clustering.repeats(own.to_numpy()))


def _in_doubt(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, ids: tuple[str, ...]
) -> tuple[str, ...]:
    """Reads the first k blocks and every kth after them.

    Two of those lie any given distance apart, so repeats show however the rows are ordered.
    """
    assert source.rows and source.position
    step = math.ceil(math.sqrt(source.rows / BLOCK))
    read = (step + source.rows / BLOCK / step - 1) * BLOCK / source.rows
    one_in = 1 << max(round(math.log2(read * source.rows / _FETCHED)), 0)
    blocks = f"{source.position} < {step * BLOCK} OR {source.position} // {BLOCK} % {step} = {step - 1}"
    # A fair draw of ids shows whether their rows are alike. A few rows of every id show whether it crosses arms.
    drawn = [f"hash({identifier(name)}) & {one_in - 1} = {one_in - 1}" for name in ids]
    thinned = f"hash({source.position}) & {8 * one_in - 1} = 0"
    # DuckDB skips the other blocks only while their condition stands alone, which the OFFSET sees to.
    blocks = f"SELECT *, {thinned} AS duckboot_thinned FROM {source.sql} WHERE {blocks} OFFSET 0"
    part = f"(FROM ({blocks}) WHERE {' OR '.join([*drawn, 'duckboot_thinned'])})"

    planned = plan(spec)
    numbers = [name for sql, name in planned.layout.inputs.items() if sql.endswith("::DOUBLE")]
    inputs = {f"hash({identifier(name)})": f"_id{i}" for i, name in enumerate(ids)} | {"duckboot_thinned": "_thinned"}
    layout = replace(planned.layout, inputs=planned.layout.inputs | inputs)
    ctes = rows(spec, replace(planned, layout=layout), Source(part), None, False, False)
    items = [
        f"hash({', '.join([*named('by', spec.by), '1'])}) AS _group",
        f"hash({'_arm' if spec.variant else 1}) AS _side",
    ]
    items += [*inputs.values(), *(f"coalesce({name}, 'nan') AS {name}" for name in numbers)]
    fetched = connection.sql(recoverable(statement(ctes, select(items, "FROM duckboot_rows")))).fetchnumpy()

    # Only a mean or a ratio of the plain numbers has an error that is linear in them.
    linear = len(numbers) == len(planned.layout.inputs) and not (spec.strata or spec.weight)
    linear = linear and all(each.family == "mean" and each.degree == 0 for each in planned.metrics)
    groups, arms = fetched["_group"], fetched["_side"]

    def cleared(hashes: np.ndarray) -> bool:
        own = hashes & np.uint64(one_in - 1) == one_in - 1
        if own.sum() >= _FETCHED / 100:
            units = clustering.codes(hashes[own], groups[own])
            if units.max() + 1 == len(units):
                return True
            values = np.array([fetched[name][own] for name in numbers])
            if linear and clustering.harmless(units, clustering.codes(arms[own], groups[own]), values, read):
                return True
        few = fetched["_thinned"]
        if not spec.variant or few.sum() - len(np.unique(hashes[few])) < _FETCHED / 100:
            return False
        return not clustering.shares_an_arm(*(clustering.codes(each[few]) for each in (hashes, arms, groups)))

    return tuple(name for i, name in enumerate(ids) if not cleared(fetched[f"_id{i}"]))
