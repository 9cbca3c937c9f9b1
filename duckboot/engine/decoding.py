"""A group's cells, from Arrow to the arrays that the analysis reads."""

from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.analysis.samples import Cells, Gathered
from duckboot.metrics.layout import GATHERED
from duckboot.request.errors import DuckbootError


def decoded(chunks: list[pa.StructArray]) -> Cells:
    """Empties `chunks`, so that a large group is not held twice."""
    names = chunks[0].type.names
    if any(_holds_views(field.type) for field in chunks[0].type if field.type.num_fields):
        raise DuckbootError("duckboot cannot read Arrow views. Run: RESET arrow_output_version")
    long = [name for name in names if name.endswith(GATHERED)]
    gatherings: list[pa.StructScalar] = []
    for place, chunk in enumerate(chunks if long else ()):
        gathers = chunk.field(long[0]).is_valid().to_numpy(zero_copy_only=False)
        gatherings += [chunk[int(row)] for row in np.flatnonzero(gathers)]
        short = [name for name in names if name not in long]
        chunks[place] = pa.StructArray.from_arrays([chunk.field(name) for name in short], short).filter(~gathers)
    whole = pa.concat_arrays(chunks) if chunks[1:] else chunks[0]
    chunks.clear()
    cells: Cells = {}
    for name, array in zip(whole.type.names, whole.flatten(), strict=True):
        array = array.cast(pa.string()) if pa.types.is_string_view(array.type) else array
        if name == "_arm":
            coded = array.dictionary_encode(null_encoding="encode")
            cells["_arm"] = coded.indices.to_numpy(), coded.dictionary.to_pylist()
        else:
            cells[name] = (
                array if array.type.num_fields or name == "_stratum_name" else array.to_numpy(zero_copy_only=False)
            )
    for name in long:
        cells[name] = [_gathered(cells, row, row[name].values) for row in gatherings]
    return cells


def _holds_views(kind: pa.DataType) -> bool:
    views = (pa.types.is_list_view, pa.types.is_large_list_view, pa.types.is_string_view, pa.types.is_binary_view)
    return any(test(kind) for test in views) or any(_holds_views(kind.field(i).type) for i in range(kind.num_fields))


def _gathered(cells: Cells, row: pa.StructScalar, points: pa.StructArray) -> Gathered:
    """Finds each point's cell among those of its arm."""
    buckets = cells.get("_buckets", 0) > 0
    own: Any = (cells["_key"] > 0) | buckets
    if "_arm" in cells:
        codes, labels = cells["_arm"]
        own &= codes == labels.index(row["_arm"].as_py())
    if "_rest" in cells:
        own &= cells["_rest"] == row["_rest"].as_py()
    places = np.flatnonzero(own)
    keys, owners = cells["_key"][places], points.field("owner")
    if "_stratum" in cells and np.any(buckets):
        keys = keys ^ cells["_stratum"][places]
    if keys.max() < 1 << 20:
        lookup = np.zeros(int(keys.max()) + 1, int)
        lookup[keys] = np.arange(len(keys))
        found = lookup.take(owners.to_numpy().view(np.int64), mode="clip")
    else:
        import pyarrow.compute as pc

        # Only a unit that straddles strata, which gets no interval, has rows without a cell.
        found = pc.index_in(owners, pa.array(keys)).fill_null(0).to_numpy()
    return Gathered(points.field("point"), places, found)
