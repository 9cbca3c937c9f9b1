"""Feeds a run from Python, which fetches the statement's cells in batches and so needs no UDF."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import duckdb
import pyarrow as pa

from duckboot.engine.context import Context
from duckboot.engine.runs import Run
from duckboot.engine.statement import CONTEXT, Statement
from duckboot.support.stopping import recoverable

_BATCH = 200_000  # values, in whole chunks of cells
_CHUNK = 2_048


def pull(connection: duckdb.DuckDBPyConnection, statement: Statement, run: Run, threads: int = 1) -> Context:
    """Analyses every group. With several threads, only the groups of a few batches wait in memory."""
    relation = connection.sql(recoverable(statement.cells()))
    context = Context()
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(threads, "duckboot") as pool, closing(_batches(relation)) as batches:
        try:
            for batch in batches:
                if CONTEXT in batch.schema.names:
                    batch, context = _apart(batch, context)
                    run.meter.groups = max(run.meter.groups, 1 if context.groups is None else len(context.groups))
                for group in run.completed_by(batch.to_struct_array()) if len(batch) else ():
                    if threads == 1:
                        run.analyse(group)
                        continue
                    pending.append(pool.submit(run.analyse, group))
                    if len(pending) > 2 * threads:
                        pending.popleft().result()
            for each in pending:
                each.result()
        except BaseException:
            run.meter.stop()  # or the pool would wait for the other groups
            raise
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
