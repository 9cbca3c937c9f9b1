"""A finished run as Arrow."""

from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.engine.runs import Run
from duckboot.inference.effects import lifts
from duckboot.request.errors import DuckbootError
from duckboot.results.rows import REPLICATE_COLUMNS, by_columns, column_types, columns
from duckboot.results.wide import wide_rows
from duckboot.support.arrays import Floats

# For each Python type of a result column, its type in SQL and in Arrow.
TYPES: dict[Any, tuple[str, pa.DataType]] = {
    str: ("VARCHAR", pa.string()),
    float: ("DOUBLE", pa.float64()),
    int: ("BIGINT", pa.int64()),
    date: ("DATE", pa.date32()),
    list[str]: ("VARCHAR[]", pa.list_(pa.field("l", pa.string()))),
    list[float]: ("DOUBLE[]", pa.list_(pa.float64())),
    list[list[float]]: ("DOUBLE[][]", pa.list_(pa.list_(pa.float64()))),
    np.uint64: ("UBIGINT", pa.uint64()),
}


def _fields(kind: str) -> dict[str, Any]:
    own: dict[str, dict[str, Any]] = {
        "replicates": {
            "metric": str,
            "variant": str,
            "control": str,
            "look": date,
            "period": str,
            "values": list[list[float]],
        },
        "wide": {"figures": list[float], "flags": list[str], "note": str},
    }
    return {"group_id": np.uint64, "position": int} | (own.get(kind) or column_types(kind))


def sql_type(kind: str) -> str:
    return "STRUCT(" + ", ".join(f'"{name}" {TYPES[each][0]}' for name, each in _fields(kind).items()) + ")[]"


def arrow_type(kind: str) -> pa.DataType:
    return pa.list_(pa.struct([(name, TYPES[each][1]) for name, each in _fields(kind).items()]))


def rows_of(run: Run, kind: str) -> pa.Array:
    """All the run's rows as one list."""
    batch = _wide_batch(run) if kind == "wide" else _batch(run, _fields(kind))
    return pa.ListArray.from_arrays([0, len(batch)], batch.to_struct_array())


def _wide_batch(run: Run) -> pa.RecordBatch:
    groups, long = [group for group, _ in run.answers], [answer.row for _, answer in run.answers]
    metrics = run.job.plan.row_names
    if unforeseen := [row.metric for row in long if row.metric not in metrics]:
        raise DuckbootError(
            f"SQL must know its columns before it reads the data, and {unforeseen[0]!r} is named from the data. "
            "Leave [[wide]] out, or use Python or the command line."
        )
    rows = wide_rows(long, groups, metrics)
    own: dict[str, Any] = {"group_id": [groups[row.first] for row in rows], "position": range(len(rows))}
    fields = _fields("wide")
    arrays = [
        pa.array(own.get(name) or [getattr(row, name) for row in rows], TYPES[each][1], from_pandas=True)
        for name, each in fields.items()
    ]
    return pa.record_batch(arrays, list(fields))


def table_of(run: Run) -> pa.Table:
    """The result as the statement would give it."""
    spec, context = run.job.spec, run.context
    types = column_types(spec.verb)
    table = pa.Table.from_batches([_batch(run, {name: types[name] for name in columns(spec)})])
    if run.periods is not None:
        import pyarrow.compute as pc

        typed = run.periods["value"].take(pc.index_in(table["period"], run.periods["text"].cast(pa.string())))
        table = table.set_column(table.column_names.index("period"), "period", typed)
    if context.groups is None:
        return table
    places = {group: place for place, group in enumerate(context.order)}
    labels = context.groups.drop_columns("_group").take(np.array([places[group] for group, _ in run.answers], int))
    for place, name in enumerate(by_columns(spec)):
        table = table.add_column(place, labels.field(place).with_name(name), labels.column(place))
    return table


def _batch(run: Run, fields: dict[str, Any]) -> pa.RecordBatch:
    rows = [answer.row for _, answer in run.answers]
    own: dict[str, Any] = {"group_id": [group for group, _ in run.answers], "position": range(len(rows))}
    if "values" in fields:
        own["values"] = [list(_replicate_columns(run, each)) for each in run.replicates()]
    arrays = [
        pa.array(
            own[name] if name in own else [getattr(row, name, None) for row in rows], TYPES[each][1], from_pandas=True
        )
        for name, each in fields.items()
    ]
    return pa.record_batch(arrays, list(fields))


def own_replicates(run: Run, row: int) -> dict[str, Floats]:
    """By column, those that a row's interval came from. There are none if the run was too large to keep them."""
    values = _replicate_columns(run, run.answers[row][1].replicates)
    return dict(zip(REPLICATE_COLUMNS[run.job.spec.verb], values, strict=True))


def replicates_of(run: Run, labels: pa.Table) -> pa.Table:
    """`labels` has the naming columns of each of the run's rows."""
    values = [_replicate_columns(run, each) for each in run.replicates()]
    counts = [each.shape[1] for each in values]
    table = labels.take(np.repeat(np.arange(len(values)), counts))
    table = table.append_column("resample", [np.concatenate([np.arange(1, count + 1) for count in counts])])
    for name, column in zip(REPLICATE_COLUMNS[run.job.spec.verb], np.hstack(values), strict=True):
        table = table.append_column(name, pa.array(column, from_pandas=True))
    return table


def _replicate_columns(run: Run, replicates: Floats | None) -> Floats:
    """With NaN for what is undefined. A row with no interval has no replicates."""
    values = np.zeros((1 + bool(run.job.spec.population.variant), 0)) if replicates is None else replicates
    with np.errstate(all="ignore"):
        if len(values) == 2:
            values = np.vstack([values, values[0] - values[1], lifts(*values)])
    return np.where(np.isfinite(values), values, np.nan)
