"""`sketch`: a source reduced to a small table that `ci` and `compare` can read in its place."""

import logging
from collections.abc import Sequence
from typing import Any, Unpack

import duckdb
import pyarrow as pa

from duckboot.cells.sketches.building import sketch_request, sketch_statement
from duckboot.engine import budget
from duckboot.engine.execution import connected, opened_sources, watched
from duckboot.engine.preparation import with_groups
from duckboot.request.file_options import split_file_options
from duckboot.request.keywords import SketchKeywords, document_options
from duckboot.request.spec import Spec
from duckboot.request.tuning import Tuning
from duckboot.results.listing import fetched
from duckboot.sources import connection_of
from duckboot.support.sql_text import recoverable

logger = logging.getLogger("duckboot")


@document_options(Spec)
def sketch(
    source: Any,
    metrics: str | Sequence[str],
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
    client: Any = None,
    **options: Unpack[SketchKeywords],
) -> pa.Table:
    """Return the sums that the metrics need, by bucket of the unit's hash. Sketches merge by appending their rows.

    The options are `by`, `where`, `unit`, `weight`, `variant` and `assignments`, and those for reading a file. With
    `client`, a `dask.distributed.Client`, each Parquet file of the source is sketched on the cluster.
    """
    reading, others = split_file_options(options)
    tuning = others.pop("tuning", None) or Tuning()
    spec = sketch_request(metrics, others).changed(tuning=tuning)
    if client is not None:
        from duckboot.api import dask

        return dask.sketch(client, spec, source, reading, connection)
    with (
        connected(connection or connection_of(source)) as chosen,
        opened_sources(spec, source, chosen, reading) as (events, assignments),
    ):
        for note in events.notes + (assignments.notes if assignments else ()):
            logger.warning(str(note))
        room = max(budget.resources_of(chosen).memory, spec.tuning.memory_floor)
        sql = recoverable(sketch_statement(with_groups(chosen, spec, events, assignments), events, assignments, room))
        table = watched(chosen, lambda: fetched(chosen.sql(sql)))
    logger.info("sketch: %d rows", len(table))
    return table
