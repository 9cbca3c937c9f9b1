"""Turns cells from Arrow into the typed columns that the analysis reads."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.engine.cell_source import CELL_SCHEMA
from duckboot.metrics.layout import CONDENSED, GATHERED
from duckboot.request.errors import DuckbootError
from duckboot.samples.cells import Cells, GatheredPoints
from duckboot.support.arrays import Integers

_POINT_LISTS = (GATHERED, CONDENSED)  # the endings of the columns that hold a whole arm's points, in rows of their own
_LOOKUP_KEYS = 1 << 20  # keys below this are looked up in an array, which is quicker than hashing them


def decoded(groups: dict[int, list[pa.StructArray]]) -> Cells:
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
    gathered: dict[tuple[str, int], list[GatheredPoints]] = defaultdict(list)
    for position, row in point_rows:
        group = int(np.searchsorted(offsets, position, "right")) - 1
        for name in cell_type.names:
            if name.endswith(_POINT_LISTS) and row[name].is_valid:
                metric_column = name.rpartition("_")[0]
                gathered[metric_column, group].append(_locate_points(cells, group, row, row[name].values))
    return replace(cells, gathered=dict(gathered))


def _remove_point_rows(chunks: list[pa.StructArray]) -> list[tuple[int, pa.StructScalar]]:
    """Take the rows that hold a whole arm's points out of `chunks`, in place, since those rows are not cells.

    Return each such row, with the position that it had among the rows of all the chunks.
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


def _locate_points(cells: Cells, group: int, row: pa.StructScalar, points: pa.StructArray) -> GatheredPoints:
    """Return one arm's points, each matched to the cell whose weight it takes in a resample.

    `group` is the position of the arm's group, and `row` says which arm it is. A point names its cell by key.
    """
    assert cells.keys is not None
    span = slice(*cells.offsets[group : group + 2])
    is_bucket = np.zeros(1, bool) if cells.buckets is None else cells.buckets[span] > 0
    in_arm = (cells.keys[span] > 0) | is_bucket  # a row with no unit has the key 0, and keeps its own points
    if cells.arms is not None:
        in_arm &= cells.arms[span] == cells.labels.index(row["_arm"].as_py())
    if cells.in_rest is not None:
        in_arm &= cells.in_rest[span] == row["_rest"].as_py()
    positions = span.start + np.flatnonzero(in_arm)
    keys, owner_keys = cells.keys[positions], points.field("owner")
    if cells.strata is not None and is_bucket.any():
        keys = keys ^ cells.strata[positions]  # each stratum numbers its buckets afresh
    if keys.max() < _LOOKUP_KEYS:
        lookup = np.zeros(int(keys.max()) + 1, int)
        lookup[keys] = np.arange(len(keys))
        owners = lookup.take(owner_keys.to_numpy().view(np.int64), mode="clip")
    else:
        import pyarrow.compute as pc

        # Only a unit that straddles strata, which gets no interval, has rows without a cell.
        owners = pc.index_in(owner_keys, pa.array(keys)).fill_null(0).to_numpy()
    return GatheredPoints(points.field("point"), positions, owners)
