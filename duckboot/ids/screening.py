"""Clears candidates cheaply where it can, before a statement reads the whole source again for a sample of them."""

import math
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.cells.clauses import select, statement
from duckboot.cells.population import named, rows
from duckboot.ids import clustering
from duckboot.ids.columns import reads_units
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, recoverable

_SMALL = 400_000  # rows up to which all the ids are fetched
_FETCHED = 15_000  # rows of a larger source; more if only some of its blocks are read, which hides some likeness
_FETCHED_AGAIN = 500_000  # rows of a huge source, if chance leaves an id in doubt
_HUGE = 4_000_000  # rows, past which that second try costs less than a sample
_THINNED = 50_000  # rows that judge the ids which are too few to draw some of
_ROWS_PER_ID = 25  # among those, on average, for them to tell about as much as a sample would
_ENOUGH = 1_000  # rows to conclude from
_MOST_RANKED = 4  # variables, past which the products of their ranks are too many to stand in for a metric


def has_stand_in(spec: Spec) -> bool:
    """Return True if the metrics' errors rest on the values in single rows alone, and not on weights or filters."""
    planned, sampling = plan(spec), spec.sampling
    if sampling.strata or sampling.weight or planned.layout.inputs_of_type("BOOLEAN"):
        return False
    return not any(metric.whole_rows or metric.family == "biased" for metric in planned.metrics)


def stand_in_terms(spec: Spec, rows: pa.Table, samples: Integers, units: Integers | None = None) -> Floats | None:
    """Return terms[term, row] that can show without resampling that an id widens no metric, or None if none can.

    `rows` has the metrics' inputs, `samples` codes each row's group and arm, and `units` its unit if there is one.
    """
    planned = plan(spec)
    if not has_stand_in(spec):
        return None
    columns = [rows[name] for name in planned.layout.inputs.values()]
    if not all(_is_number(column.type) for column in columns):
        return None
    values = [column.cast(pa.float64(), safe=False).to_numpy() for column in columns if column.null_count < len(rows)]
    is_linear = all(metric.family == "mean" for metric in planned.metrics)
    if not is_linear and len(values) > _MOST_RANKED:
        return None
    has_totals = spec.inference.scheme == "poisson" or any(metric.degree != 0 for metric in planned.metrics)
    variables = np.reshape(values, (len(values), len(rows)))
    terms = clustering.error_terms(variables, samples, is_linear, has_totals and units is None)
    if units is None or not (has_totals or reads_units(planned.metrics)):
        return terms
    return np.vstack([terms, clustering.unit_terms(variables, units, samples, is_linear)])


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def ids_in_doubt(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, ids: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the candidates that still need a sample.

    In a small source, those that never repeat are cleared. Any but the smallest is screened on some whole ids, and then
    on a thin draw of all rows. From about a million rows, only some of its blocks are read. With a `unit`, only the
    first rows are looked at.
    """
    if not ids:
        return ids
    if spec.sampling.unit:
        return _ids_that_may_hold_units(connection, source, ids, spec.sampling.unit) if source.rescan else ids
    if (source.rows or 0) <= _SMALL:
        ids = _ids_that_repeat(connection, source, ids) if source.rescan else ids
    if (source.rows or 0) <= _THINNED or not source.position:
        return ids
    if spec.population.heterogeneity or spec.sampling.frequency:
        return ids
    assert source.rows
    blocks, share_read = f"SELECT *, {source.position} AS duckboot_place FROM {source.sql}", 1.0
    if source.rows > spec.tuning.screened_past:
        in_blocks, share_read = _choose_blocks(source, spec.tuning.block_rows)
        # DuckDB skips the other blocks only while their condition stands alone, which the OFFSET sees to.
        blocks += f" WHERE {in_blocks} OFFSET 0"
    screen = _Screen(connection, spec, blocks, source.rows, share_read)
    ids = screen.by_thin_draw(screen.by_whole_ids(ids, _FETCHED / share_read))
    return screen.by_whole_ids(ids, _FETCHED_AGAIN) if source.rows > _HUGE else ids


def _ids_that_repeat(connection: duckdb.DuckDBPyConnection, source: Source, ids: tuple[str, ...]) -> tuple[str, ...]:
    """Return the columns in which a value repeats, or all of them if the source proves too long to fetch."""
    hashes = [f"hash({identifier(name)}) AS id{i}" for i, name in enumerate(ids)]
    table = connection.sql(select(hashes, f"FROM {source.sql}", f"LIMIT {_SMALL + 1}")).to_arrow_table()
    if len(table) > _SMALL:
        return ids
    return tuple(name for name, column in zip(ids, table.columns, strict=True) if clustering.repeats(column.to_numpy()))


def _ids_that_may_hold_units(
    connection: duckdb.DuckDBPyConnection, source: Source, ids: tuple[str, ...], unit: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the columns that the source's first rows do not show to be finer than the unit, or to cut across it."""
    units, *columns = _first_hashes(connection, source, [unit, *zip(ids)])
    return tuple(
        name
        for name, column in zip(ids, columns, strict=True)
        if not clustering.strays(units, column) and (len(units) == _THINNED or clustering.holds_several(column, units))
    )


def ids_assigned_whole(
    connection: duckdb.DuckDBPyConnection, spec: Spec, assignments: Source, ids: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the columns of the assignments whose values hold several units, and keep to one arm, in the first rows.

    Units that were dealt to the arms one by one are independent by design. So only an id by which they may have been
    dealt is worth a sample, which costs a second join of the two tables.
    """
    arm = (spec.population.variant,) if spec.population.variant else ()
    units, arms, *columns = _first_hashes(connection, assignments, [spec.sampling.unit, arm, *zip(ids)])
    arm_count = len(np.unique(arms))

    def may_be_assigned(column: Integers) -> bool:
        names_the_arm = len(np.unique(column)) == arm_count > 1  # as a variant_id does
        return not names_the_arm and clustering.holds_several(column, units) and not clustering.strays(column, arms)

    return tuple(name for name, column in zip(ids, columns, strict=True) if may_be_assigned(column))


def _first_hashes(
    connection: duckdb.DuckDBPyConnection, source: Source, column_sets: list[tuple[str, ...]]
) -> list[Integers]:
    """Return, for each set of columns, a hash of their values in each of the source's first rows."""
    items = [f"hash({', '.join(map(identifier, names)) or 0}) AS id{i}" for i, names in enumerate(column_sets)]
    table = connection.sql(select(items, f"FROM {source.sql}", f"LIMIT {_THINNED}")).to_arrow_table()
    return [column.to_numpy() for column in table.columns]


@record
class _Screen:
    """A screen draws from the query `blocks`, which has the share `share_read` of a source of `size` rows."""

    connection: duckdb.DuckDBPyConnection
    spec: Spec
    blocks: str
    size: int
    share_read: float

    def by_whole_ids(self, ids: tuple[str, ...], count: float) -> tuple[str, ...]:
        """Return the candidates left in doubt by `count` rows of whole ids, which may never repeat or not be alike."""
        if not ids:
            return ids
        mask = self._mask(count)
        part = self._part(" OR ".join(f"hash({identifier(name)}) & {mask} = {mask}" for name in ids))
        fetched = _fetch_part(self.connection, self.spec, part, ids)

        def is_cleared(name: str, column: str) -> bool:
            drawn = fetched.filter(fetched[column].to_numpy() & mask == mask)
            if len(drawn) < _ENOUGH:
                return False
            if not clustering.repeats(drawn[column].to_numpy() + 3 * drawn["_group"].to_numpy()):  # within a group
                # `where` may have dropped the very rows that would show a repeat.
                return not (self.spec.population.where and _ids_that_repeat(self.connection, part, (name,)))
            variance = self._overall_excess(drawn, column)
            return bool(variance and variance.clears(self.share_read))

        return tuple(name for i, name in enumerate(ids) if not is_cleared(name, f"_id{i}"))

    def by_thin_draw(self, ids: tuple[str, ...]) -> tuple[str, ...]:
        """Return the candidates left in doubt by a draw of single rows, which can judge those with few values."""
        if not ids or not has_stand_in(self.spec):
            return ids
        part = self._part(f"hash(duckboot_place) & {self._mask(_THINNED)} = 0")
        fetched = _fetch_part(self.connection, self.spec, part, ids)

        def is_cleared(column: str) -> bool:
            variance = self._overall_excess(fetched, column) if len(fetched) >= _ENOUGH else None
            return bool(variance and 2 * variance.pairs > _ROWS_PER_ID * len(fetched) and not variance.is_suspect)

        return tuple(name for i, name in enumerate(ids) if not is_cleared(f"_id{i}"))

    def _mask(self, count: float) -> int:
        """Return the low bits of a hash that, when they must have one pattern, pick about `count` of the rows."""
        return (1 << max(round(math.log2(self.share_read * self.size / count)), 0)) - 1

    def _part(self, condition: str) -> Source:
        return Source(f"(FROM ({self.blocks}) WHERE {condition})")

    def _overall_excess(self, drawn: pa.Table, candidate: str) -> clustering.ExcessVariance | None:
        """Return what the hashes in the column `candidate` add to the rows' variance, over all the groups.

        None comes back if nothing can stand in for the metrics, or if some group looks suspect on its own. So it
        does if the id keeps to one arm and a `split` is planned, since the check of that must then count the ids.
        """
        ids, arms, groups = (drawn[name].to_numpy() for name in (candidate, "_side", "_group"))
        arms, groups = clustering.codes(arms), clustering.codes(groups)
        if self.spec.decision.has_planned_split and not clustering.strays(ids, arms):
            return None
        terms = stand_in_terms(self.spec, drawn, groups * (arms.max() + 1) + arms)
        if terms is None:
            return None
        overall, *by_group = clustering.excess_variances(ids, arms, groups, terms)
        return None if any(each.is_suspect for each in by_group) else overall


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


def _fetch_part(connection: duckdb.DuckDBPyConnection, spec: Spec, part: Source, ids: tuple[str, ...]) -> pa.Table:
    """Return the part's rows that meet `where`: any inputs that may stand in, and hashes of group, arm and ids."""
    planned = plan(spec)
    numbers = planned.layout.inputs.values() if has_stand_in(spec) else []
    inputs = {f"hash({identifier(name)})": f"_id{i}" for i, name in enumerate(ids)}
    layout = replace(planned.layout, inputs=planned.layout.inputs | inputs)
    ctes = rows(spec, replace(planned, layout=layout), part, None, False, False)
    items = [
        f"hash({', '.join([*named('by', spec.population.by), '1'])}) AS _group",
        f"hash({'_arm' if spec.population.variant else 1}) AS _side",
        *inputs.values(),
        *numbers,
    ]
    return connection.sql(recoverable(statement(ctes, select(items, "FROM duckboot_rows")))).to_arrow_table()
