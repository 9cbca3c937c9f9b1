"""One readout of metrics from several sources. Each is resampled alone, and then all are judged together."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.api.result import Result
from duckboot.api.verbs import Call, result_of, result_of_experiments
from duckboot.cells.clauses import statement
from duckboot.cells.logs.duckdb_binder import EventClock
from duckboot.engine.execution import connected, scanned_once, watched
from duckboot.engine.readout import FinishedRun, conclude_run, merge_runs
from duckboot.metrics.plan import with_only_metrics
from duckboot.request import times
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import MetricSource, Spec
from duckboot.sources import opened
from duckboot.support.sql_text import recoverable


def across(
    spec: Spec, feeds: Sequence[MetricSource], reading: FileOptions, connection: duckdb.DuckDBPyConnection
) -> Result[Any]:
    """Return one result for the metrics of several sources, with one correction and one decision for them all.

    `spec` has all the metrics, and each feed is a source with its share of them. The result has no joint replicates,
    since its sources are not drawn together.
    """
    if spec.population.sequential and not spec.population.exposed_at:
        raise UsageError("[[sequential]] over several sources needs [[exposed_at]], so that their days are the same.")
    if spec.decision.correction == "max_t":
        raise UsageError(
            "max_t needs metrics that are resampled together, so from one source. Leave [[correction]] out."
        )
    if not spec.population.experiment:
        return result_of(*_finish(spec, feeds, reading, connection), _no_replicates)
    with connected(connection), ExitStack() as stack:
        feeds = [
            replace(feed, source=stack.enter_context(scanned_once(feed.source, connection, reading))) for feed in feeds
        ]
        call = Call(spec, feeds[0].source, reading, connection).with_sources_scanned(connection, stack)
        return result_of_experiments(call, lambda one: _finish(one, feeds, reading, connection))


def _finish(
    spec: Spec, feeds: Sequence[MetricSource], reading: FileOptions, connection: duckdb.DuckDBPyConnection
) -> tuple[FinishedRun, Callable[[], str]]:
    """Return the finished run of all the sources' metrics, and a function that gives their SQL."""
    calls = [
        Call(
            with_only_metrics(spec, feed.metrics).changed(event_time=feed.event_time), feed.source, reading, connection
        )
        for feed in feeds
    ]
    if spec.population.event_time and not all(feed.event_time for feed in feeds):
        raise UsageError("One source has no [[event_time]]. Give it where that source's metrics are defined.")
    if not spec.population.as_of:
        as_of = _latest_end(calls, connection)
        calls = [replace(call, spec=call.spec.changed(as_of=as_of)) for call in calls]
    executions = [call.execute() for call in calls]
    runs = [execution.run for execution in executions]
    sources = [execution.source for execution in executions]
    merged = merge_runs(spec.changed(by=runs[0].job.spec.population.by), runs)
    return conclude_run(merged), lambda: ";\n\n".join(source.sql() for source in sources)


def _no_replicates() -> pa.Table:
    raise UsageError("Metrics from several sources are not resampled together. Ask for one source's at a time.")


def _latest_end(calls: Sequence[Call], connection: duckdb.DuckDBPyConnection) -> str | None:
    """Return, as text, the latest end among the sources' events, or None if no source has times.

    It becomes the default `as_of`. A source that has fallen behind is then stale, and holds back only its own metrics.
    If a source has only dates, the moment is the end of a day, so that all the sources have the same daily looks.
    """
    clocks = []
    for call in calls:
        if not call.spec.population.event_time:
            continue
        with connected(connection), opened(call.source, connection, call.reading) as source:
            body = "SELECT _until, _by_day FROM duckboot_clock WHERE _until IS NOT NULL"
            query = recoverable(statement(EventClock(call.spec, source).ctes(), body))
            clocks += watched(connection, connection.sql(query).fetchall)
    if not clocks:
        return None
    ends, by_day = zip(*clocks, strict=True)
    step = times.DAY if any(by_day) else 1
    # Each end is the first microsecond that is not yet known, so the time wanted is one before.
    return str(times.calendar_time(max(ends) // step * step - 1))
