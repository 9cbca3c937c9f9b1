"""The Python interface."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import duckdb
import pyarrow as pa

from duckboot.api.forms import with_adapted_functions
from duckboot.api.result import Result
from duckboot.engine.budget import resources_of
from duckboot.engine.execution import Progress, connected, executed
from duckboot.engine.failures import within_memory
from duckboot.engine.grouping import with_groups
from duckboot.engine.id_screen import with_ids
from duckboot.engine.runs import Meter, Run
from duckboot.engine.statement import Statement
from duckboot.engine.tables import own_replicates, replicates_of, table_of
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.functions import Library
from duckboot.request.errors import UsageError
from duckboot.request.keywords import CiOptions, CompareOptions, ForecastOptions, spelt_out
from duckboot.request.reading import FileOptions, reading_among
from duckboot.request.spec import Spec, build
from duckboot.results.rows import Comparison, Forecast, Interval, by_columns, naming
from duckboot.sources import connection_of, kept, opened

if TYPE_CHECKING:
    from duckboot.api.warehouse import Pushdown

Metric = str | Callable[[Any], Any]


@spelt_out(Spec)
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
    **options: Unpack[CiOptions],
) -> Result[Interval]:
    """A confidence interval for each metric, in each group.

    `source` is a file, a frame, an array, or a name or query on `connection`. A metric is a SQL aggregate expression,
    or a function of the rows, which it gets as `frame` says, and which `executor` may run in parallel. With a Dask
    `client`, the workers sketch the Parquet files. With a `warehouse`, which is a connection or a URL, the source is a
    table or a query there, and only its cells are fetched. docs/reference.md lists the options.
    """
    call = Call.of("ci", source, metrics, options, connection, executor, progress, client, frame, warehouse, dialect)
    return call.result()


@spelt_out(Spec)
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
    **options: Unpack[CompareOptions],
) -> Result[Comparison]:
    """Each arm of `variant` against the `control`: difference, lift, p-value and verdict. Otherwise as `ci`."""
    call = Call.of(
        "compare", source, metrics, options, connection, executor, progress, client, frame, warehouse, dialect
    )
    return call.result()


@spelt_out(Spec)
def forecast(
    source: Any,
    metric: Metric | Sequence[Metric],
    *,
    model: Callable[[Any, int], Any] | None = None,
    connection: duckdb.DuckDBPyConnection | None = None,
    progress: Progress | None = None,
    **options: Unpack[ForecastOptions],
) -> Result[Forecast]:
    """A range for the metric's value in each of the coming `periods` of `time`.

    `model` takes the past values, as a NumPy array, and a number of periods, and returns that many predictions. Its
    range comes from the errors that it makes on the past. Otherwise as `ci`.
    """
    if model is not None and not callable(model):
        raise UsageError(f"model must be a function of the past values and the number of periods, not {model!r:.60}.")
    call = Call.of("forecast", source, metric, options, connection, None, progress, None)
    return replace(call, spec=call.spec.changed(model=model)).result()


@dataclass
class Call:
    spec: Spec
    source: Any
    reading: FileOptions
    connection: duckdb.DuckDBPyConnection | None
    executor: Executor | None = None
    progress: Progress | None = None
    pushdown: "Pushdown | None" = None  # if a warehouse has made the cells

    @classmethod
    def of(
        cls,
        verb: str,
        source: Any,
        metrics: Any,
        options: Mapping[str, Any],
        connection: duckdb.DuckDBPyConnection | None,
        executor: Executor | None,
        progress: Progress | None,
        client: Any,
        frame: Library | None = None,
        warehouse: Any = None,
        dialect: str | None = None,
    ) -> "Call":
        reading, options = reading_among(options)
        spec = with_adapted_functions(build(verb, metrics, options), source, frame)
        if executor is not None and not (isinstance(executor, Executor) and any(map(callable, spec.metrics))):
            raise UsageError("executor takes a concurrent.futures executor, for metrics that are Python functions.")
        if warehouse is not None or dialect is not None:
            from duckboot.api.warehouse import Pushdown

            if client is not None:
                raise UsageError("A warehouse does the work that a cluster would. Give one or the other.")
            pushdown = Pushdown.of(spec.changed(in_warehouse=True), source, reading, warehouse, dialect)
            return cls(spec, source, reading, connection, None, progress, pushdown)
        if client is not None:
            from duckboot.api.dask import for_reading

            spec, source = for_reading(client, spec, source, reading, connection)
        if spec.population.assignments is not None:
            spec = spec.changed(assignments=kept(spec.population.assignments))
        return cls(spec, kept(source), reading, connection or connection_of(source), executor, progress)

    def result(self) -> Result[Any]:
        statement, run = self.checked()
        run.conclude()

        def replicates() -> pa.Table:
            """A run too large to keep its cells is repeated for them."""
            whole = run
            if not run.has_replicates:
                _, whole = self.checked(returned=True)
                whole.conclude()
            with within_memory():
                return replicates_of(whole, table_of(whole).select([*by_columns(run.job.spec), *naming(self.spec)]))

        return result_of(run, statement.sql, replicates)

    def checked(self, returned: bool = False) -> tuple[Statement, Run]:
        """Runs the request as far as its checks."""
        if self.pushdown:
            return self.pushdown, self.pushdown.checked(self.connection, self.progress, returned)
        spec = self.spec
        with connected(self.connection) as connection, ExitStack() as stack:
            given = [self.source, *([] if spec.population.assignments is None else [spec.population.assignments])]
            sources = [stack.enter_context(opened(each, connection, self.reading)) for each in given]
            assignments = sources[1] if sources[1:] else None
            spec = with_groups(connection, spec, *sources)
            run = Run(spec, Meter(), Evaluator(), partial(resources_of, connection), self.executor, returned)
            statement = with_ids(connection, Statement(spec, sources[0], assignments))
            executed(connection, statement, run, self.progress)
            return statement, run


def result_of(run: Run, sql: Callable[[], str], replicates: Callable[[], pa.Table]) -> Result[Any]:
    extras = [answer.row.for_reports() for _, answer in run.answers]
    groups = [group for group, _ in run.answers]
    fans = {position: answer.fan for position, (_, answer) in enumerate(run.answers) if answer.fan}
    return Result(run.job.spec, table_of(run), sql, replicates, partial(own_replicates, run), extras, groups, fans)
