"""`ci`, `compare` and `forecast` in Python, and the `Call` that takes each from its arguments to its result."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import duckdb
import pyarrow as pa

from duckboot.api.experiments import list_experiments, read_each
from duckboot.api.result import Result
from duckboot.engine.cell_source import CellSource
from duckboot.engine.execution import Progress, connected, execute, scanned_once
from duckboot.engine.experiments import NO_REPLICATES
from duckboot.engine.failures import within_memory
from duckboot.engine.health import request_at_stop, set_beside
from duckboot.engine.preparation import bind_statement
from duckboot.engine.queries.keys import check_keys_of_source
from duckboot.engine.readout import CheckedRun, FinishedRun, conclude_run
from duckboot.engine.runs import Keep, Scheduler
from duckboot.engine.statement import Statement
from duckboot.engine.tables import own_replicates, replicates_table, result_table, typed_periods
from duckboot.metrics.estimators.whole_rows import Form, Library, adapt_function
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions, split_file_options
from duckboot.request.keywords import CiKeywords, CompareKeywords, ForecastKeywords, document_options
from duckboot.request.spec import Spec, build_spec
from duckboot.results.result_rows import OnDemand, ReportFacts
from duckboot.results.rows import Comparison, Forecast, Interval
from duckboot.sources import connection_of, kept, opened
from duckboot.sources.frames import VALUE, column_zone, is_array, is_instance, is_series, series_name

if TYPE_CHECKING:
    from duckboot.api.warehouse import Warehouse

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


class Execution(NamedTuple):
    """An execution is a checked run, with what its result needs from the connection that it ran on."""

    source: CellSource
    run: CheckedRun
    periods: pa.Table | None = None  # in a forecast, each period's typed value


@dataclass(frozen=True)
class Call:
    """A call is a valid request with its source. It can be run again, which a large result does for its replicates."""

    spec: Spec
    source: Any  # as the user gave it, or else the `CellSource` of the cells that a warehouse has sent
    reading: FileOptions
    connection: duckdb.DuckDBPyConnection | None
    executor: Executor | None = None
    progress: Progress | None = None
    warehouse: "Warehouse | None" = None  # which holds the source and the assignments

    @classmethod
    def of(
        cls,
        verb: str,
        source: Any,
        metrics: Any,
        options: Mapping[str, Any],
        *,
        connection: duckdb.DuckDBPyConnection | None,
        executor: Executor | None = None,
        frame: Library | None = None,
        progress: Progress | None = None,
        client: Any = None,
        warehouse: Any = None,
        dialect: str | None = None,
    ) -> "Call":
        """Check a verb's arguments, and return its call. A cluster does its share of the work now."""
        reading, options = split_file_options(options)
        spec = _adapt_functions(build_spec(verb, metrics, options), source, frame)
        if executor is not None and not (isinstance(executor, Executor) and any(map(callable, spec.metrics))):
            raise UsageError("executor takes a concurrent.futures executor, for metrics that are Python functions.")
        if warehouse is not None or dialect is not None:
            from duckboot.api.warehouse import Warehouse

            if client is not None:
                raise UsageError("A warehouse does the work that a cluster would. Give one or the other.")
            remote = Warehouse(warehouse, dialect)
            remote.check(spec, reading)
            return cls(spec, source, reading, connection, progress=progress, warehouse=remote)
        if client is not None:
            from duckboot.api.dask import sketch_for_request

            spec, source = sketch_for_request(client, spec, source, reading, connection)
        if spec.models_series and not spec.population.timezone:
            spec = spec.changed(timezone=column_zone(source, spec.sampling.time))
        if spec.population.assignments is not None:
            spec = spec.changed(assignments=kept(spec.population.assignments))
        return cls(spec, kept(source), reading, connection or connection_of(source), executor, progress)

    def result(self) -> Result[Any]:
        """Run the request, and return its result. Joint replicates are drawn only if they are asked for later."""
        if not self.spec.population.experiment:
            return self.result_of_one()
        with connected(self.connection) as connection, ExitStack() as stack:
            call = self.with_sources_scanned(connection, stack)
            return result_of_experiments(call, lambda spec: replace(call, spec=spec).finish())

    def with_sources_scanned(self, connection: duckdb.DuckDBPyConnection, stack: ExitStack) -> "Call":
        """Return the call on copies of its sources, which can be read cheaply and often until `stack` is closed."""
        if self.warehouse:  # whose rows stay where they are
            return self
        spec, source = self.spec, stack.enter_context(scanned_once(self.source, connection, self.reading))
        if spec.population.assignments is not None:
            assignments = stack.enter_context(scanned_once(spec.population.assignments, connection, self.reading))
            spec = spec.changed(assignments=assignments)
        return replace(self, spec=spec, source=source, connection=connection)

    def result_of_one(self) -> Result[Any]:
        """Return the result of a request that has no `experiment`, or whose `where` has picked one."""
        source, checked, periods = self.execute()
        run = conclude_run(checked)
        # A result keeps a warehouse's cells, and not its connection or its URL.
        again = replace(self, source=source, warehouse=None) if self.warehouse else self

        def replicates() -> pa.Table:
            # A run that was too large to keep its cells is repeated for them.
            whole = run if run.has_replicates else conclude_run(again.execute(Keep.CELLS_FOR_TABLE).run)
            with within_memory():
                return replicates_table(whole, result_table(whole, periods))

        return result_of(run, source.sql, replicates, periods)

    def finish(self) -> tuple[FinishedRun, Callable[[], str]]:
        """Return the finished run of a comparison, and a function that gives its SQL."""
        source, checked, _ = self.execute()
        return conclude_run(checked), source.sql

    def execute(self, keep: Keep = Keep.WHAT_FITS) -> Execution:
        """Open the sources, and run the request as far as its checks."""
        with connected(self.connection) as connection, ExitStack() as stack:
            scheduler = Scheduler.on(connection, self.executor)
            # A warehouse's cells are read on a cursor of our own, with the caller's threads and memory.
            if isinstance(self.source, CellSource):
                cursor = stack.enter_context(connected(None))
                return Execution(self.source, execute(cursor, self.source, scheduler, keep, self.progress))
            reader = stack.enter_context(connected(None)) if self.warehouse else connection
            cells_for = self._open(connection, stack)
            cells = cells_for(self.spec)
            run = execute(reader, cells, scheduler, keep, self.progress)
            if at_stop := request_at_stop(self.spec, run.groups, run.context.account):
                again = execute(reader, cells_for(at_stop), Scheduler.on(connection, self.executor))
                set_beside(run.groups, again.groups)
            if isinstance(cells, Statement) and self.spec.inference.periods:
                return Execution(cells, run, typed_periods(connection, cells, run))
            return Execution(cells, run)

    def _open(self, connection: duckdb.DuckDBPyConnection, stack: ExitStack) -> Callable[[Spec], CellSource]:
        """Open the sources until `stack` is closed, and return a function that gives a request's cells from them."""
        if self.warehouse:
            return partial(self.warehouse.cells, source=self.source)
        rows = stack.enter_context(opened(self.source, connection, self.reading))
        assignments = None
        if self.spec.population.assignments is not None:
            assignments = stack.enter_context(opened(self.spec.population.assignments, connection, self.reading))
        for source in filter(None, [rows, assignments]):
            check_keys_of_source(source, self.reading.keys, connection)
        return partial(bind_statement, connection, source=rows, assignments=assignments)


def result_of(
    run: FinishedRun, sql: Callable[[], str], replicates: Callable[[], pa.Table], periods: pa.Table | None = None
) -> Result[Any]:
    """Return a finished run as a `Result`, which calls `sql` and `replicates` only if its user asks for them."""
    calls = {answer.row.metric: run.job.plan.metrics[answer.metric].name for _, answer in run.answers}
    facts = ReportFacts(
        outputs={name: (call, name.removeprefix(f"{call}.")) for name, call in calls.items() if name != call},
        row_fields=[answer.row.for_reports() for _, answer in run.answers],
        groups=[group for group, _ in run.answers],
        fans={position: answer.fan for position, (_, answer) in enumerate(run.answers) if answer.fan},
    )
    return Result(run.spec, result_table(run, periods), OnDemand(sql, replicates, partial(own_replicates, run)), facts)


def result_of_experiments(call: Call, finish: Callable[[Spec], tuple[FinishedRun, Callable[[], str]]]) -> Result[Any]:
    """Return the result of a call that has `experiment`. `finish` runs one experiment, as `Call.finish` does."""
    statements = []

    def read_one(spec: Spec) -> FinishedRun:
        run, sql = finish(spec)
        statements.append(sql)
        return run

    def no_replicates() -> pa.Table:
        raise UsageError(NO_REPLICATES)

    if call.warehouse:
        experiments = call.warehouse.experiments(call.spec, call.source)
    else:
        experiments = list_experiments(call.spec, call.source, call.reading, call.connection)
    run = read_each(call.spec, experiments, read_one)
    return result_of(run, lambda: ";\n\n".join(sql() for sql in statements), no_replicates)


def _adapt_functions(spec: Spec, source: Any, frame: Library | None) -> Spec:
    """Return the request with each Python metric wrapped to get its rows as `frame` says, or as the source came."""
    if not any(map(callable, spec.metrics)):
        if frame is not None:
            raise UsageError("frame is for metrics that are Python functions. Leave it out.")
        return spec
    form = _form_of(source)
    metrics = tuple(adapt_function(metric, form, frame) if callable(metric) else metric for metric in spec.metrics)
    return spec.changed(metrics=metrics)


def _form_of(source: Any) -> Form:
    """Return the library that a source comes from and, if the source is a single column, that column's name."""
    if is_array(source):
        return Form("numpy", VALUE if getattr(source, "ndim", 1) == 1 else None)
    column = series_name(source) if is_series(source) else None
    if any(is_instance(source, "pandas", kind) for kind in ("DataFrame", "Series")):
        return Form("pandas", column)
    if any(is_instance(source, "polars", kind) for kind in ("DataFrame", "LazyFrame", "Series")):
        return Form("polars", column)
    return Form()
