"""Cells are the border between SQL and NumPy. This file says what a cell holds, who gives cells, and how they are read.

A cell holds the sums of one unit, or of one bucket of units. DuckDB's rows, sketches and warehouses each make cells in
their own way, and everything after this file treats them alike.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Generator
from dataclasses import field, replace
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import select, statement
from duckboot.cells.population import group_columns, named
from duckboot.cells.printing import CELLS_IN_GROUP
from duckboot.cells.reduction import LABEL, Reduction
from duckboot.engine.context import Context
from duckboot.metrics.evaluation import Macros
from duckboot.metrics.layout import CONDENSED, GATHERED
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.samples.cells import Cells, GatheredPoints
from duckboot.support.arrays import Integers
from duckboot.support.records import record
from duckboot.support.sql_text import recoverable, struct_of


class SchemaColumn(NamedTuple):
    """A column of the schema says which field of `Cells` it fills, and how it gets there."""

    field: str | None  # None if the column only sorts cells into groups
    stays_in_arrow: bool = False  # text and lists do; numbers become NumPy arrays
    sql: str | None = None  # what is selected from duckboot_cells, if not the column as it stands


# Every column that a cell may have, besides those of the metrics' sums and values. A source gives those that apply.
CELL_SCHEMA = {
    "_group": SchemaColumn(None),  # the id of the cell's group
    "_cells": SchemaColumn(None),  # how many cells that group has, which tells a run when it is whole
    "_arm": SchemaColumn("arms", sql=LABEL),  # the arm's label
    "_turn": SchemaColumn("turns"),  # the arm's rank, for comparing each with the one before
    "_rest": SchemaColumn("in_rest"),  # whether the cell lies outside its segment
    "_shared": SchemaColumn("shared"),  # how many of the group's units are in several arms
    "_key": SchemaColumn("keys"),  # a unit's hash, a period's rank or a bucket's number
    "_size": SchemaColumn("sizes"),  # how many units it holds
    "_buckets": SchemaColumn("buckets"),  # how many buckets its group has; 0 unless the cell is a bucket
    "_estimated": SchemaColumn("estimated"),  # whether _size is a sketch's estimate
    "_stratum": SchemaColumn("strata"),  # the stratum's hash
    "_stratum_name": SchemaColumn("stratum_names", stays_in_arrow=True),
    "_stratum_units": SchemaColumn("stratum_units"),  # the stratum's units in the whole source
    "_straddles": SchemaColumn("straddles"),  # whether a unit lies in several strata
    "_moment": SchemaColumn("moments"),  # a date or time, in seconds
    "_period": SchemaColumn("periods", stays_in_arrow=True),  # that date as text
    "_calendar": SchemaColumn("calendars", stays_in_arrow=True),  # the moments at which only other groups have rows
}
_METRIC_PREFIX = "_c"  # the metrics' own columns are _c0, _c1 and so on
_CONTEXT = "_context"  # the column that holds the context in one row, and is NULL in the cells
_FETCHED_VALUES = 200_000  # at a time, which keeps each batch to a few megabytes
_CHUNK_ROWS = 2_048  # DuckDB's vector size; a batch is a whole number of these


@record
class CellSource(ABC):
    """A cell source gives a request's cells, in the columns of CELL_SCHEMA, and their context.

    A subclass supplies the `reduction`: DuckDB's SQL from whatever it holds to the table duckboot_cells.
    """

    spec: Spec
    macros: Macros = field(default_factory=Macros, kw_only=True)  # the caller's, for the metrics that call them
    text_labels: frozenset[str] = field(default=frozenset(), kw_only=True)  # `by` columns, in lower case, read as text

    @property
    @abstractmethod
    def reduction(self) -> Reduction:
        """Return the CTEs that make the cells, with SQL for the parts of their context."""

    @abstractmethod
    def sql(self) -> str:
        """Return the SQL that a result shows as its own."""

    @property
    def notes(self) -> list[Note]:
        """Return the notes on how the source was read, which every result row gets."""
        return []

    def read(self, connection: duckdb.DuckDBPyConnection) -> Generator[pa.StructArray | Context, None, None]:
        """Yield the cells in chunks, and somewhere among them the context, unless there is nothing to tell.

        Chunks are fetched as they are needed, so a large source's cells are never all in Python at once.

        A cell has the sums of one unit or bucket. The context has the facts about the whole source, such as the groups'
        labels.
        """
        relation = connection.sql(recoverable(self.cells_sql()))
        chunks = max(_FETCHED_VALUES // _CHUNK_ROWS // len(relation.columns), 1)
        with relation.to_arrow_reader(_CHUNK_ROWS * chunks) as reader:
            try:
                for batch in reader:
                    cells, context = _split_off_context(batch)
                    if context:
                        yield context
                    if len(cells):
                        yield cells.to_struct_array()
            except OSError as error:  # Arrow's stream keeps only the text of DuckDB's error
                raise duckdb.Error(str(error)) from None

    def cells_sql(self) -> str:
        """Return the query that `read` runs. It has a row for each cell, and one more if there is a context.

        The context holds the facts about the whole source, such as the groups' labels.
        """
        items = (sql if sql == name else f"{sql} AS {name}" for name, sql in self.cell_fields().items())
        body = select(items, "FROM duckboot_cells", self.guard_clause())
        by = self.spec.population.by
        labels = [
            f"{column} := {column}::VARCHAR" if name.lower() in self.text_labels else column
            for column, name in zip(named("by", by), by, strict=True)
        ]
        if context := self.context_fields(labels):
            body = f"{select([f'{struct_of(context)} AS {_CONTEXT}'])}\nUNION ALL BY NAME\n{body}"
        return statement(self.reduction.ctes, body)

    def guard_clause(self) -> str:
        """Return a WHERE clause that stops the statement early on a request that cannot be met, or else ''."""
        return f"WHERE {self.reduction.guard}" if self.reduction.guard else ""

    def cell_fields(self) -> dict[str, str]:
        """Return SQL over duckboot_cells for each column that a run is given, by the column's name.

        The run is the Python side, which resamples the cells. It needs `_cells`, the size of a cell's group, to know
        when a group has all arrived.
        """
        fields = {}
        for name in self.reduction.columns:
            if name in CELL_SCHEMA:
                fields[name] = CELL_SCHEMA[name].sql or name
            else:
                assert name.startswith(_METRIC_PREFIX), f"{name} is not in CELL_SCHEMA"
                fields[name] = name
        if self.spec.decision.against == "previous":
            fields["_turn"] = "dense_rank() OVER (ORDER BY duckboot_cells._arm ASC)"
        # Counting brings each group's cells together, which must be done again after ranking the arms scatters them.
        if self.reduction.groups and ("_cells" not in fields or "_turn" in fields):
            fields["_cells"] = CELLS_IN_GROUP
        return fields

    def context_fields(self, labels: list[str]) -> dict[str, str]:
        """Return SQL for each part of the `Context` that this request has, by the part's name.

        The list of groups is in the result's order. It has each one's id, and the columns named in `labels`.

        The context holds the facts about the whole source that no single cell could tell. A part whose SQL is NULL is
        left out.
        """
        population = self.spec.population
        fields = {"account": self.reduction.account, "arm_units": self.reduction.arm_units}
        if population.has_groups:
            order = ["_overall DESC"] if population.heterogeneity else []
            order += [f"{column} ASC NULLS LAST" for column in group_columns(self.spec.population)]
            items = ["_group", *labels]
            if population.sequential:
                items += ["_look", f"_series := {sql_fragments.group_key(named('by', population.by))}"]
            groups = f"list(struct_pack({', '.join(items)}) ORDER BY {', '.join(order)})"
            fields["groups"] = f"(SELECT {groups} FROM duckboot_groups)"
        return {name: sql for name, sql in fields.items() if sql != "NULL"}


def _split_off_context(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Context | None]:
    """Return a fetched batch's cells, and the `Context` if its row is in this batch.

    The context holds the facts about the whole source, such as the groups' labels. It comes as one extra row of the
    same query, so that the source is scanned only once. That row is no cell, and must not be resampled.
    """
    if _CONTEXT not in batch.schema.names:
        return batch, None
    column, rows = batch[_CONTEXT], batch.drop_columns([_CONTEXT])
    if column.null_count == len(column):
        return rows, None
    position = int(column.is_null().to_numpy(zero_copy_only=False).argmin())
    # Slices, since Arrow cannot filter the string views that a connection's settings can ask for.
    cells = rows[1:] if position == 0 else pa.concat_batches([rows[:position], rows[position + 1 :]])
    return cells, Context.from_struct(column[position])


# Turns cells from Arrow into the typed columns that the analysis reads.


_POINT_LISTS = (GATHERED, CONDENSED)  # the endings of the columns that hold an arm's points, in rows of their own
_LOOKUP_KEYS = 1 << 20  # keys below this are looked up in an array, which is quicker than hashing them


def decode_cells(groups: dict[int, list[pa.StructArray]]) -> Cells:
    """Return the typed columns that the analysis reads, from each group's chunks of cells, by the group's id.

    The lists of chunks are emptied, so that a large group is not held twice.
    """
    cell_type = next(iter(groups.values()))[0].type
    if any(_holds_views(column.type) for column in cell_type if column.type.num_fields):
        raise DuckbootError("duckboot cannot read Arrow views. Run: RESET arrow_output_version")
    offsets = np.cumsum([0, *(sum(map(len, chunks)) for chunks in groups.values())])
    chunks = [chunk for group_chunks in groups.values() for chunk in group_chunks]
    for group_chunks in groups.values():
        group_chunks.clear()
    if len(groups) > 1:
        chunks = [pa.concat_arrays(chunks)]
    point_rows = _remove_point_rows(chunks)
    joined = pa.concat_arrays(chunks) if len(chunks) > 1 else chunks[0]
    chunks.clear()
    if not point_rows:
        return _typed_cells(joined, tuple(groups), offsets)

    removed_before = np.searchsorted([position for position, _ in point_rows], offsets)
    cells = _typed_cells(joined, tuple(groups), offsets - removed_before)
    parts = _parts_by_arm(point_rows, offsets)
    point_rows.clear()
    gathered: dict[tuple[str, int], list[GatheredPoints]] = defaultdict(list)
    for key in list(parts):
        metric_column = key.column.rpartition("_")[0]
        gathered[metric_column, key.group].append(_locate_points(cells, key, parts.pop(key)))
    return replace(cells, gathered=dict(gathered))


def longest_list(cells: pa.StructArray) -> int:
    """Return the number of uncondensed points, such as a regression's rows, in the fullest list column of a chunk."""
    columns = (cells.field(name) for name in cells.type.names if name.endswith(GATHERED))
    return max((column.offsets[-1].as_py() - column.offsets[0].as_py() for column in columns), default=0)


class _ArmList(NamedTuple):
    """This names one list of points: its column, its group's position, and the arm whose points they are."""

    column: str
    group: int
    arm: str | None
    in_rest: bool | None


def _parts_by_arm(
    point_rows: list[tuple[int, pa.StructScalar]], offsets: Integers
) -> dict[_ArmList, list[pa.StructArray]]:
    """Return the parts of each arm's lists of points. `offsets` say at which row each group starts."""
    parts = defaultdict(list)
    for position, row in point_rows:
        group = int(np.searchsorted(offsets, position, "right")) - 1
        arm, in_rest = (row[name].as_py() if name in row.type.names else None for name in ("_arm", "_rest"))
        for name in row.type.names:
            if name.endswith(_POINT_LISTS) and row[name].is_valid:
                parts[_ArmList(name, group, arm, in_rest)].append(row[name].values)
    return parts


def _remove_point_rows(chunks: list[pa.StructArray]) -> list[tuple[int, pa.StructScalar]]:
    """Take the rows that hold an arm's points out of `chunks`, in place, since those rows are not cells.

    Return each such row, with the position that it had among the rows of all the chunks.

    Points are the single values that a quantile or the like needs, where other metrics need only sums.
    """
    names = chunks[0].type.names
    list_names = [name for name in names if name.endswith(_POINT_LISTS)]
    if not list_names:
        return []
    cell_names = [name for name in names if name not in list_names]
    point_rows, start = [], 0
    for number, chunk in enumerate(chunks):
        chunks[number] = pa.StructArray.from_arrays([chunk.field(name) for name in cell_names], cell_names)
        if filled := [column for column in map(chunk.field, list_names) if column.null_count < len(chunk)]:
            has_points = np.any([column.is_valid().to_numpy(zero_copy_only=False) for column in filled], axis=0)
            point_rows += [(start + row, chunk[row]) for row in np.flatnonzero(has_points).tolist()]
            chunks[number] = chunks[number].filter(~has_points)
        start += len(chunk)
    return point_rows


def _typed_cells(cells: pa.StructArray, groups: tuple[int, ...], offsets: Integers) -> Cells:
    """Return `Cells` with each column where CELL_SCHEMA puts it. Any other column is a metric's numbers or lists."""
    declared: dict[str, Any] = {}
    numbers, lists = {}, {}
    for name, array in zip(cells.type.names, cells.flatten(), strict=True):
        if pa.types.is_string_view(array.type):
            array = array.cast(pa.string())
        column = CELL_SCHEMA.get(name)
        if column is None and array.type.num_fields:
            lists[name] = array
        elif column is None:
            numbers[name] = array.to_numpy(zero_copy_only=False)
        elif name == "_arm":
            coded = array.dictionary_encode(null_encoding="encode")
            declared |= {"arms": coded.indices.to_numpy(), "labels": tuple(coded.dictionary.to_pylist())}
        elif column.field:
            declared[column.field] = array if column.stays_in_arrow else array.to_numpy(zero_copy_only=False)
    return Cells(groups=groups, offsets=offsets, numbers=numbers, lists=lists, **declared)


def _holds_views(kind: pa.DataType) -> bool:
    """Return True if an Arrow type is a view type, or holds one at any depth."""
    views = (pa.types.is_list_view, pa.types.is_large_list_view, pa.types.is_string_view, pa.types.is_binary_view)
    return any(test(kind) for test in views) or any(_holds_views(kind.field(i).type) for i in range(kind.num_fields))


def _locate_points(cells: Cells, key: _ArmList, parts: list[pa.StructArray]) -> GatheredPoints:
    """Return one arm's points in one array, each matched to the cell whose weight it takes in a resample.

    Points are the single values that a quantile or the like needs. They arrive in one or more `parts`, and each names
    its cell by key.
    """
    assert cells.keys is not None
    span = slice(*cells.offsets[key.group : key.group + 2])
    is_bucket = np.zeros(1, bool) if cells.buckets is None else cells.buckets[span] > 0
    in_arm = (cells.keys[span] > 0) | is_bucket  # a row with no unit has the key 0, and keeps its own points
    if cells.arms is not None:
        in_arm &= cells.arms[span] == cells.labels.index(key.arm)
    if cells.in_rest is not None:
        in_arm &= cells.in_rest[span] == key.in_rest
    positions = span.start + np.flatnonzero(in_arm)
    keys, owner_keys = cells.keys[positions], pa.chunked_array([part.field("owner") for part in parts])
    if cells.strata is not None and is_bucket.any():
        # The XOR with the stratum's hash gives each bucket a key that no other stratum's has.
        keys = keys ^ cells.strata[positions]  # each stratum numbers its buckets afresh
    if keys.max() < _LOOKUP_KEYS:
        lookup = np.zeros(int(keys.max()) + 1, np.int32)
        lookup[keys] = np.arange(len(keys))
        owners = np.concatenate(
            [lookup.take(part.to_numpy().view(np.int64), mode="clip") for part in owner_keys.chunks]
        )
    else:
        import pyarrow.compute as pc

        # Only a unit that straddles strata, which gets no interval, has rows without a cell.
        owners = pc.index_in(owner_keys, pa.array(keys)).fill_null(0).to_numpy()
    points = [part.field("point") for part in parts]
    return GatheredPoints(pa.concat_arrays(points) if len(points) > 1 else points[0], positions, owners)
