"""Feeds a run from Python, which fetches the statement's cells in batches and so needs no UDF."""

from collections.abc import Generator
from contextlib import closing

import duckdb
import pyarrow as pa

from duckboot.engine.context import Context
from duckboot.engine.runs import Run
from duckboot.engine.statement import CONTEXT, Statement
from duckboot.support.stopping import recoverable

_BATCH = 200_000  # values, in whole chunks of cells
_CHUNK = 2_048


def pull(connection: duckdb.DuckDBPyConnection, statement: Statement, run: Run) -> Context:
    """Analyses every group."""
    context = Context()
    with closing(_batches(connection.sql(recoverable(statement.cells())))) as batches:
        for batch in batches:
            if CONTEXT in batch.schema.names:
                batch, context = _apart(batch, context)
                run.meter.groups = max(run.meter.groups, 1 if context.groups is None else len(context.groups))
            if len(batch):
                run.add(batch.to_struct_array())
    run.analyse_rest()
    return context


def _batches(relation: duckdb.DuckDBPyRelation) -> Generator[pa.RecordBatch, None, None]:
    with relation.to_arrow_reader(_CHUNK * (_BATCH // _CHUNK // len(relation.columns) or 1)) as reader:
        try:
            yield from reader
        except OSError as error:  # Arrow's stream keeps only the text of DuckDB's error
            raise duckdb.Error(str(error)) from None


def _apart(batch: pa.RecordBatch, context: Context) -> tuple[pa.RecordBatch, Context]:
    """The batch's cells, and the context if it is among them."""
    column, cells = batch[CONTEXT], batch.drop_columns([CONTEXT])
    if column.null_count == len(column):
        return cells, context
    place = int(column.is_null().to_numpy(zero_copy_only=False).argmin())
    # Slices, since Arrow cannot filter the string views that a connection's settings can ask for.
    others = cells[1:] if place == 0 else pa.concat_batches([cells[:place], cells[place + 1 :]])
    return others, Context.of(column[place])
