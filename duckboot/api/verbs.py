"""`ci`, `compare` and `forecast` in Python. Each hands its arguments to a `Call`."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Unpack

import duckdb

from duckboot.api.calls import Call
from duckboot.api.result import Result
from duckboot.engine.execution import Progress
from duckboot.metrics.python_functions import Library
from duckboot.request.errors import UsageError
from duckboot.request.keywords import CiKeywords, CompareKeywords, ForecastKeywords, document_options
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison, Forecast, Interval

Metric = str | Callable[[Any], Any]


@document_options(Spec)
def ci(
    source: Any,
    metrics: Metric | Sequence[Metric],
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
    executor: Executor | None = None,
    frame: Library | None = None,
    progress: Progress | None = None,
    client: Any = None,
    warehouse: Any = None,
    dialect: str | None = None,
    **options: Unpack[CiKeywords],
) -> Result[Interval]:
    """Return a confidence interval for each metric, in each group.

    `source` is a file, a frame, an array, or a name or query on `connection`. A metric is a SQL aggregate expression,
    or a function of the rows, which it gets as `frame` says, and which `executor` may run in parallel. With a Dask
    `client`, the workers sketch the Parquet files. With a `warehouse`, which is a connection or a URL, the source is a
    table or a query there, and only its cells are fetched. docs/reference.md lists the options.
    """
    call = Call.of(
        "ci",
        source,
        metrics,
        options,
        connection=connection,
        executor=executor,
        frame=frame,
        progress=progress,
        client=client,
        warehouse=warehouse,
        dialect=dialect,
    )
    return call.result()


@document_options(Spec)
def compare(
    source: Any,
    metrics: Metric | Sequence[Metric],
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
    executor: Executor | None = None,
    frame: Library | None = None,
    progress: Progress | None = None,
    client: Any = None,
    warehouse: Any = None,
    dialect: str | None = None,
    **options: Unpack[CompareKeywords],
) -> Result[Comparison]:
    """Compare each arm of `variant` with the `control`, and return the difference, lift, p-value and verdict.

    The source, the metrics and the other arguments are as for `ci`.
    """
    call = Call.of(
        "compare",
        source,
        metrics,
        options,
        connection=connection,
        executor=executor,
        frame=frame,
        progress=progress,
        client=client,
        warehouse=warehouse,
        dialect=dialect,
    )
    return call.result()


@document_options(Spec)
def forecast(
    source: Any,
    metric: Metric | Sequence[Metric],
    *,
    model: Callable[[Any, int], Any] | None = None,
    connection: duckdb.DuckDBPyConnection | None = None,
    progress: Progress | None = None,
    **options: Unpack[ForecastKeywords],
) -> Result[Forecast]:
    """Return a range for the metric's value in each of the coming `periods` of `time`.

    `model` takes the past values, as a NumPy array, and a number of periods, and returns that many predictions. Its
    range comes from the errors that it makes on the past. The other arguments are as for `ci`.
    """
    if model is not None and not callable(model):
        raise UsageError(f"model must be a function of the past values and the number of periods, not {model!r:.60}.")
    call = Call.of("forecast", source, metric, options, connection=connection, progress=progress)
    return replace(call, spec=call.spec.changed(model=model)).result()
