"""One readout of metrics from several sources. Each is resampled alone, and then all are judged together."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.api.result import Result
from duckboot.api.verbs import Call, result_of
from duckboot.cells.clauses import statement
from duckboot.cells.logs.clock import clock
from duckboot.engine.budget import resources_of
from duckboot.engine.execution import connected, watched
from duckboot.engine.merging import merged
from duckboot.engine.runs import Meter, Run
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import narrowed
from duckboot.request import times
from duckboot.request.errors import UsageError
from duckboot.request.feeds import Feed
from duckboot.request.reading import FileOptions
from duckboot.request.spec import Spec
from duckboot.sources import opened
from duckboot.support.stopping import recoverable


def across(
    spec: Spec, feeds: Sequence[Feed], reading: FileOptions, connection: duckdb.DuckDBPyConnection
) -> Result[Any]:
    """`spec` has all the metrics. The result has no joint replicates, since its sources are not drawn together."""
    if spec.population.sequential and not spec.population.exposed_at:
        raise UsageError("[[sequential]] over several sources needs [[exposed_at]], so that their days are the same.")
    if spec.decision.correction == "max_t":
        raise UsageError(
            "max_t needs metrics that are resampled together, so from one source. Leave [[correction]] out."
        )
    own = [narrowed(spec, feed.metrics).changed(event_time=feed.event_time) for feed in feeds]
    if spec.population.event_time and not all(each.event_time for each in own):
        raise UsageError("One source has no [[event_time]]. Give it where that source's metrics are defined.")
    if not spec.population.as_of:
        as_of = _known_to_all(own, feeds, reading, connection)
        own = [each.changed(as_of=as_of) for each in own]
    calls = [Call(each, feed.source, reading, connection) for each, feed in zip(own, feeds, strict=True)]
    statements, runs = zip(*(call.checked() for call in calls), strict=True)
    whole = Run(
        spec.changed(by=runs[0].job.spec.population.by), Meter(), Evaluator(), partial(resources_of, connection)
    )
    merged(whole, runs)
    whole.conclude()
    return result_of(whole, lambda: ";\n\n".join(each.sql() for each in statements), _no_replicates)


def _no_replicates() -> pa.Table:
    raise UsageError("Metrics from several sources are not resampled together. Ask for one source's at a time.")


def _known_to_all(
    specs: Sequence[Spec], feeds: Sequence[Feed], reading: FileOptions, connection: duckdb.DuckDBPyConnection
) -> str | None:
    """The last moment that every source has reached. Where one has only dates, it is the end of a day."""
    clocks = []
    for spec, feed in zip(specs, feeds, strict=True):
        if not spec.population.event_time:
            continue
        with connected(connection), opened(feed.source, connection, reading) as source:
            body = "SELECT _until, _by_day FROM duckboot_clock WHERE _until IS NOT NULL"
            clocks += watched(connection, connection.sql(recoverable(statement([clock(spec, source)], body))).fetchall)
    if not clocks:
        return None
    ends, by_day = zip(*clocks, strict=True)
    step = times.DAY if any(by_day) else 1
    return str(times.calendar_time(min(ends) // step * step - 1))
