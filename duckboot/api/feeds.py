"""One readout of metrics from several sources. Each is resampled alone, and then all are judged together."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa

from duckboot.api.calls import Call, result_of, result_of_experiments
from duckboot.api.result import Result
from duckboot.engine.execution import connected
from duckboot.engine.readout import FinishedRun, conclude_run, merge_runs
from duckboot.metrics.plan import with_only_metrics
from duckboot.request import times
from duckboot.request.errors import UsageError
from duckboot.request.spec import MetricSource


def result_of_feeds(call: Call, feeds: Sequence[MetricSource]) -> Result[Any]:
    """Return one result for the metrics of several sources, with one correction and one decision for them all.

    `call` has all the metrics, and each feed is a source with its share of them. The result has no joint replicates,
    since its sources are not drawn together.
    """
    spec = call.spec
    if spec.population.sequential and not spec.population.exposed_at:
        raise UsageError("[[sequential]] over several sources needs [[exposed_at]], so that their days are the same.")
    if spec.decision.correction == "max_t":
        raise UsageError(
            "max_t needs metrics that are resampled together, so from one source. Leave [[correction]] out."
        )
    if not spec.population.experiment:
        return result_of(*_finish(call, feeds), _no_replicates)
    with connected(call.connection) as connection, ExitStack() as stack:
        feeds = [replace(feed, source=call.scanned(feed.source, connection, stack)) for feed in feeds]
        scanned = replace(call, source=feeds[0].source).with_sources_scanned(connection, stack)
        return result_of_experiments(scanned, lambda one: _finish(replace(scanned, spec=one), feeds))


def _finish(whole: Call, feeds: Sequence[MetricSource]) -> tuple[FinishedRun, Callable[[], str]]:
    """Return the finished run of all the sources' metrics, and a function that gives their SQL."""
    spec = whole.spec
    calls = [
        replace(
            whole, spec=with_only_metrics(spec, feed.metrics).changed(event_time=feed.event_time), source=feed.source
        )
        for feed in feeds
    ]
    if spec.population.event_time and not all(feed.event_time for feed in feeds):
        raise UsageError("One source has no [[event_time]]. Give it where that source's metrics are defined.")
    if not spec.population.as_of:
        as_of = _latest_end(calls)
        calls = [replace(call, spec=call.spec.changed(as_of=as_of)) for call in calls]
    executions = [call.execute() for call in calls]
    runs = [execution.run for execution in executions]
    sources = [execution.source for execution in executions]
    merged = merge_runs(spec.changed(by=runs[0].job.spec.population.by), runs)
    return conclude_run(merged), lambda: ";\n\n".join(source.sql() for source in sources)


def _no_replicates() -> pa.Table:
    raise UsageError("Metrics from several sources are not resampled together. Ask for one source's at a time.")


def _latest_end(calls: Sequence[Call]) -> str | None:
    """Return, as text, the latest end among the sources' events, or None if no source has times.

    It becomes the default `as_of`. A source that has fallen behind is then stale, and holds back only its own metrics.
    If a source has only dates, the moment is the end of a day, so that all the sources have the same daily looks.
    """
    found = [call.end_of_events() for call in calls if call.spec.population.event_time]
    clocks = [(end, by_day) for end, by_day in found if end is not None]
    if not clocks:
        return None
    ends, by_day = zip(*clocks, strict=True)
    step = times.DAY if any(by_day) else 1
    # Each end is the first microsecond that is not yet known, so the time wanted is one before.
    return str(times.calendar_time(max(ends) // step * step - 1))
