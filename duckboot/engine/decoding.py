"""Cells, from Arrow to the typed columns that the analysis reads."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.metrics.layout import CONDENSED, GATHERED
from duckboot.request.errors import DuckbootError
from duckboot.samples.cells import Cells, GatheredPoints

_APART = (GATHERED, CONDENSED)  # how the names end of the lists that come in rows of their own
# The statement's own columns, and the fields of `Cells` that they fill.
_FIELDS = {
    "_key": "keys",
    "_ties": "ties",
    "_size": "sizes",
    "_buckets": "buckets",
    "_estimated": "estimated",
    "_stratum": "strata",
    "_stratum_name": "stratum_names",
    "_stratum_units": "stratum_units",
    "_straddles": "straddles",
    "_moment": "moments",
    "_period": "periods",
    "_calendar": "calendars",
    "_turn": "turns",
    "_shared": "shared",
    "_rest": "in_rest",
}


def decoded(groups: dict[int, list[pa.StructArray]]) -> Cells:
    """From each group's chunks, by its id. It empties them, so that a large group is not held twice."""
    kind = next(iter(groups.values()))[0].type
    if any(_holds_views(field.type) for field in kind if field.type.num_fields):
        raise DuckbootError("duckboot cannot read Arrow views. Run: RESET arrow_output_version")
    lengths = [sum(map(len, chunks)) for chunks in groups.values()]
    chunks = [chunk for own in groups.values() for chunk in own]
    for own in groups.values():
        own.clear()
    if len(groups) > 1:
        chunks = [pa.concat_arrays(chunks)]
    offsets, gatherings = np.cumsum([0, *lengths]), _taken_out(chunks)
    whole = pa.concat_arrays(chunks) if chunks[1:] else chunks[0]
    chunks.clear()
    places = np.array([place for place, _ in gatherings], int)
    cells = _typed(whole, tuple(groups), offsets - np.searchsorted(places, offsets))
    gathered: dict[tuple[str, int], list[GatheredPoints]] = defaultdict(list)
    for place, row in gatherings:
        group = int(np.searchsorted(offsets, place, "right")) - 1
        for name in (each for each in kind.names if each.endswith(_APART) and row[each].is_valid):
            gathered[name.rpartition("_")[0], group].append(_gathered(cells, group, row, row[name].values))
    return replace(cells, gathered=dict(gathered))


def written_out(chunk: pa.StructArray) -> pa.StructArray:
    """With a cell for each of any tied rows, so that joint resamples are the same whether or not ties were counted."""
    names = [name for name in chunk.type.names if name != "_ties"]
    if len(names) == chunk.type.num_fields:
        return chunk
    rows = np.repeat(np.arange(len(chunk)), chunk.field("_ties").to_numpy().astype(int))
    return pa.StructArray.from_arrays([chunk.field(name).take(rows) for name in names], names)


def _taken_out(chunks: list[pa.StructArray]) -> list[tuple[int, pa.StructScalar]]:
    """Takes out of the chunks each row that gathers an arm's points, and gives it with its place among them all."""
    names = chunks[0].type.names
    short = [name for name in names if not name.endswith(_APART)]
    long = [name for name in names if name not in short]
    found, start = [], 0
    for place, chunk in enumerate(chunks if long else ()):
        chunks[place] = pa.StructArray.from_arrays([chunk.field(name) for name in short], short)
        if filled := [each for each in map(chunk.field, long) if each.null_count < len(chunk)]:
            gathers = np.any([each.is_valid().to_numpy(zero_copy_only=False) for each in filled], axis=0)
            found += [(start + row, chunk[row]) for row in np.flatnonzero(gathers).tolist()]
            chunks[place] = chunks[place].filter(~gathers)
        start += len(chunk)
    return found


def _typed(whole: pa.StructArray, groups: tuple[int, ...], offsets: np.ndarray) -> Cells:
    own: dict[str, Any] = {}
    numbers, lists = {}, {}
    for name, array in zip(whole.type.names, whole.flatten(), strict=True):
        array = array.cast(pa.string()) if pa.types.is_string_view(array.type) else array
        stays_in_arrow = array.type.num_fields or name in ("_stratum_name", "_period")
        if name == "_arm":
            coded = array.dictionary_encode(null_encoding="encode")
            own |= {"arms": coded.indices.to_numpy(), "labels": tuple(coded.dictionary.to_pylist())}
        elif name in _FIELDS:
            own[_FIELDS[name]] = array if stays_in_arrow else array.to_numpy(zero_copy_only=False)
        elif stays_in_arrow:
            lists[name] = array
        elif name not in ("_group", "_cells"):
            numbers[name] = array.to_numpy(zero_copy_only=False)
    return Cells(groups=groups, offsets=offsets, numbers=numbers, lists=lists, **own)


def _holds_views(kind: pa.DataType) -> bool:
    views = (pa.types.is_list_view, pa.types.is_large_list_view, pa.types.is_string_view, pa.types.is_binary_view)
    return any(test(kind) for test in views) or any(_holds_views(kind.field(i).type) for i in range(kind.num_fields))


def _gathered(cells: Cells, group: int, row: pa.StructScalar, points: pa.StructArray) -> GatheredPoints:
    """Finds each point's cell among those of its group and arm."""
    assert cells.keys is not None
    span = slice(*cells.offsets[group : group + 2])
    pooled = np.zeros(1, bool) if cells.buckets is None else cells.buckets[span] > 0
    own = (cells.keys[span] > 0) | pooled
    if cells.arms is not None:
        own &= cells.arms[span] == cells.labels.index(row["_arm"].as_py())
    if cells.in_rest is not None:
        own &= cells.in_rest[span] == row["_rest"].as_py()
    places = span.start + np.flatnonzero(own)
    keys, owners = cells.keys[places], points.field("owner")
    if cells.strata is not None and pooled.any():
        keys = keys ^ cells.strata[places]
    if keys.max() < 1 << 20:
        lookup = np.zeros(int(keys.max()) + 1, int)
        lookup[keys] = np.arange(len(keys))
        found = lookup.take(owners.to_numpy().view(np.int64), mode="clip")
    else:
        import pyarrow.compute as pc

        # Only a unit that straddles strata, which gets no interval, has rows without a cell.
        found = pc.index_in(owners, pa.array(keys)).fill_null(0).to_numpy()
    return GatheredPoints(points.field("point"), places, found)
