"""A finished run as Arrow: a table for Python, or one list of structs for the SQL statement to unpack."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.engine.readout import CheckedRun, FinishedRun
from duckboot.engine.statement import Statement
from duckboot.inference.effects import lifts
from duckboot.request.errors import DuckbootError
from duckboot.results.listing import fetched
from duckboot.results.rows import REPLICATE_COLUMNS, by_columns, column_types, columns, naming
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
# The fields of the two kinds of struct that are not a verb's own rows.
_OTHER_KINDS: dict[str, dict[str, Any]] = {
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


def result_table(run: FinishedRun, periods: pa.Table | None = None) -> pa.Table:
    """Return the result as the SQL statement would give it: each row's group labels, and then its own columns.

    `periods`, from `typed_periods`, gives a forecast's periods the type of its time column.
    """
    types = column_types(run.spec.verb)
    rows = [answer.row for _, answer in run.answers]
    table = pa.Table.from_batches([_record_batch(rows, {name: types[name] for name in columns(run.spec)}, {})])
    if periods is not None:
        import pyarrow.compute as pc

        typed = periods["value"].take(pc.index_in(table["period"], periods["text"].cast(pa.string())))
        table = table.set_column(table.column_names.index("period"), "period", typed)
    if run.context.groups is None:
        return table
    positions = {group: position for position, group in enumerate(run.context.order)}
    label_rows = np.array([positions[group] for group, _ in run.answers], int)
    labels = run.context.groups.drop_columns("_group").take(label_rows)
    for position, name in enumerate(by_columns(run.spec)):
        table = table.add_column(position, labels.field(position).with_name(name), labels.column(position))
    return table


def typed_periods(connection: duckdb.DuckDBPyConnection, statement: Statement, run: CheckedRun) -> pa.Table:
    """Return each period of a forecast as the `text` that its rows hold, and as a `value` of the time column's type."""
    [period_type] = connection.sql(statement.period_type_sql()).types
    texts = {answer.row.period for group in run.groups.values() for answer in group.answers}
    periods = connection.from_arrow(pa.table({"text": pa.array(texts, pa.string())}))
    return fetched(periods.project(f"text, text::{period_type} AS value"))


def replicates_table(run: FinishedRun, result: pa.Table) -> pa.Table:
    """Return a row for each joint resample of each row of `result`, which is this run's `result_table`."""
    values = [_replicate_columns(run, replicates) for replicates in run.replicates()]
    counts = [row_values.shape[1] for row_values in values]
    labels = result.select([*by_columns(run.spec), *naming(run.spec)])
    table = labels.take(np.repeat(np.arange(len(values)), counts))
    table = table.append_column("resample", [np.concatenate([np.arange(1, count + 1) for count in counts])])
    for name, column in zip(REPLICATE_COLUMNS[run.spec.verb], np.hstack(values), strict=True):
        table = table.append_column(name, pa.array(column, from_pandas=True))
    return table


def own_replicates(run: FinishedRun, row: int) -> dict[str, Floats]:
    """Return, by column, the replicates that a row's interval came from. They are empty if none were kept."""
    values = _replicate_columns(run, run.answers[row][1].replicates)
    return dict(zip(REPLICATE_COLUMNS[run.spec.verb], values, strict=True))


def _replicate_columns(run: FinishedRun, replicates: Floats | None) -> Floats:
    """Return one row's replicates as [column of REPLICATE_COLUMNS, resample], with NaN for what is undefined.

    A comparison's two arms gain their difference and their lift. A row with no interval has no resamples.
    """
    if replicates is None:
        replicates = np.zeros((2 if run.spec.population.variant else 1, 0))
    if len(replicates) == 2:
        variant, control = replicates
        with np.errstate(all="ignore"):
            replicates = np.vstack([replicates, variant - control, lifts(variant, control)])
    return np.where(np.isfinite(replicates), replicates, np.nan)


def sql_type(kind: str) -> str:
    """Return the SQL type of `struct_list`. `kind` is a verb, 'wide' or 'replicates'."""
    fields = (f'"{name}" {TYPES[python_type][0]}' for name, python_type in _struct_fields(kind).items())
    return f"STRUCT({', '.join(fields)})[]"


def arrow_type(kind: str) -> pa.DataType:
    """Return the Arrow type that matches `sql_type`."""
    return pa.list_(pa.struct([(name, TYPES[python_type][1]) for name, python_type in _struct_fields(kind).items()]))


def _struct_fields(kind: str) -> dict[str, Any]:
    """Return the Python type of each field. The first two let the statement find a row's labels, and keep its order."""
    return {"group_id": np.uint64, "position": int} | (_OTHER_KINDS.get(kind) or column_types(kind))


def struct_list(run: FinishedRun, kind: str) -> pa.Array:
    """Return all the run's rows as one list of structs, since a UDF can give only one value for each call."""
    groups = [group for group, _ in run.answers]
    rows: Sequence[Any] = [answer.row for _, answer in run.answers]
    if kind == "wide":
        metrics = run.job.plan.row_names
        if unforeseen := [row.metric for row in rows if row.metric not in metrics]:
            raise DuckbootError(
                f"SQL must know its columns before it reads the data, and {unforeseen[0]!r} is named from the data. "
                "Leave [[wide]] out, or use Python or the command line."
            )
        rows = wide_rows(rows, groups, metrics)
        groups = [groups[row.first] for row in rows]
    given: dict[str, Any] = {"group_id": groups, "position": range(len(rows))}
    if kind == "replicates":
        given["values"] = [list(_replicate_columns(run, replicates)) for replicates in run.replicates()]
    return _as_list(rows, kind, given)


def ungrouped_struct_list(rows: Sequence[Any], kind: str) -> pa.Array:
    """Return rows that belong to no group as `struct_list` would, so that the statement gives them NULL labels."""
    return _as_list(rows, kind, {"position": range(len(rows))})


def _as_list(rows: Sequence[Any], kind: str, given: Mapping[str, Any]) -> pa.Array:
    batch = _record_batch(rows, _struct_fields(kind), given)
    return pa.ListArray.from_arrays([0, len(batch)], batch.to_struct_array())


def _record_batch(rows: Sequence[Any], types: Mapping[str, Any], given: Mapping[str, Any]) -> pa.RecordBatch:
    """Return a column for each name in `types`, from `given` or else from the rows' attributes. NaN becomes NULL."""
    arrays = []
    for name, python_type in types.items():
        values = given[name] if name in given else [getattr(row, name, None) for row in rows]
        arrays.append(pa.array(values, TYPES[python_type][1], from_pandas=True))
    return pa.record_batch(arrays, list(types))
