"""A call of `ci`, `compare` or `forecast`, from its arguments to its result, in DuckDB or in a warehouse."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
import pyarrow as pa

from duckboot.api.experiments import Experiments, list_experiments, read_each
from duckboot.api.result import Result
from duckboot.cells.clauses import statement
from duckboot.cells.logs.duckdb_binder import EventClock
from duckboot.engine.cell_source import CellSource
from duckboot.engine.execution import Progress, connected, execute, opened_sources, scanned_once, watched
from duckboot.engine.experiments import NO_REPLICATES
from duckboot.engine.failures import within_memory
from duckboot.engine.health import request_at_stop, set_beside
from duckboot.engine.preparation import bind_statement
from duckboot.engine.readout import CheckedRun, FinishedRun, conclude_run
from duckboot.engine.runs import Keep, Scheduler
from duckboot.engine.statement import Statement
from duckboot.engine.tables import own_replicates, replicates_table, result_table, typed_periods
from duckboot.metrics.python_functions import Form, Library, adapt_function
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions, split_file_options
from duckboot.request.spec import Spec, build_spec
from duckboot.results.result_rows import OnDemand, ReportFacts
from duckboot.sources import connection_of, opened, rereadable
from duckboot.sources.frames import VALUE, column_zone, is_array, is_instance, is_series, series_name
from duckboot.support.records import record
from duckboot.support.sql_text import recoverable

if TYPE_CHECKING:
    from duckboot.api.warehouse import Warehouse


class Execution(NamedTuple):
    """An execution is a checked run, with what its result needs from the connection that it ran on."""

    source: CellSource
    run: CheckedRun
    periods: pa.Table | None = None  # in a forecast, each period's typed value


class _OpenSources(NamedTuple):
    """These are a call's sources while they are open."""

    reader: duckdb.DuckDBPyConnection  # on which their cells are read
    cells_for: Callable[[Spec], CellSource]  # gives the cells of any request on them


@record
class Call:
    """A call is a valid request with a source that DuckDB reads. It can be run more than once."""

    spec: Spec
    source: Any  # as the user gave it
    reading: FileOptions
    connection: duckdb.DuckDBPyConnection | None
    executor: Executor | None = None
    progress: Progress | None = None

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
            return WarehouseCall(spec, source, reading, connection, progress=progress, warehouse=remote)
        if client is not None:
            from duckboot.api.dask import sketch_for_request

            spec, source = sketch_for_request(client, spec, source, reading, connection)
        if spec.models_series and not spec.population.timezone:
            spec = spec.changed(timezone=column_zone(source, spec.sampling.time))
        if spec.population.assignments is not None:
            spec = spec.changed(assignments=rereadable(spec.population.assignments))
        return cls(spec, rereadable(source), reading, connection or connection_of(source), executor, progress)

    def result(self) -> Result[Any]:
        """Run the request, and return its result. Joint replicates are drawn only if they are asked for later."""
        if not self.spec.population.experiment:
            return self.result_of_one()
        with connected(self.connection) as connection, ExitStack() as stack:
            call = self.with_sources_scanned(connection, stack)
            return result_of_experiments(call, lambda spec: replace(call, spec=spec).finish())

    def with_sources_scanned(self, connection: duckdb.DuckDBPyConnection, stack: ExitStack) -> "Call":
        """Return the call on copies of its sources, which can be read cheaply and often until `stack` is closed."""
        spec, source = self.spec, self.scanned(self.source, connection, stack)
        if spec.population.assignments is not None:
            spec = spec.changed(assignments=self.scanned(spec.population.assignments, connection, stack))
        return replace(self, spec=spec, source=source, connection=connection)

    def result_of_one(self) -> Result[Any]:
        """Return the result of a request that has no `experiment`, or whose `where` has picked one."""
        source, checked, periods = self.execute()
        run = conclude_run(checked)
        run_again = self._repeater(source)

        def replicates() -> pa.Table:
            # A run that was too large to keep its cells is repeated for them.
            whole = run if run.has_replicates else conclude_run(run_again())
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
            reader, cells_for = self._open(connection, stack)
            cells = cells_for(self.spec)
            run = execute(reader, cells, Scheduler.on(connection, self.executor), keep, self.progress)
            if at_stop := request_at_stop(self.spec, run.groups, run.context.account):
                again = execute(reader, cells_for(at_stop), Scheduler.on(connection, self.executor))
                set_beside(run.groups, again.groups)
            if isinstance(cells, Statement) and self.spec.inference.periods:
                return Execution(cells, run, typed_periods(connection, cells, run))
            return Execution(cells, run)

    # The methods below are all that depends on where the rows lie. `WarehouseCall` has its own of each.

    def scanned(self, source: Any, connection: duckdb.DuckDBPyConnection, stack: ExitStack) -> Any:
        """Return a source in a form that is cheap to read often, until `stack` is closed."""
        return stack.enter_context(scanned_once(source, connection, self.reading))

    def experiments(self) -> Experiments:
        """Return the experiments that the column `experiment` names."""
        return list_experiments(self.spec, self.source, self.reading, self.connection)

    def end_of_events(self) -> tuple[int | None, bool]:
        """Return the first moment after the events, or None if none has a time, and whether they have only dates."""
        with connected(self.connection) as connection, opened(self.source, connection, self.reading) as source:
            query = statement(EventClock(self.spec, source).ctes(), "SELECT _until, _by_day FROM duckboot_clock")
            [(end, by_day)] = watched(connection, connection.sql(recoverable(query)).fetchall)
        return end, by_day

    def _open(self, connection: duckdb.DuckDBPyConnection, stack: ExitStack) -> _OpenSources:
        """Open the sources until `stack` is closed."""
        rows, assignments = stack.enter_context(opened_sources(self.spec, self.source, connection, self.reading))
        return _OpenSources(connection, partial(bind_statement, connection, source=rows, assignments=assignments))

    def _repeater(self, cells: CellSource) -> Callable[[], CheckedRun]:
        """Return a function that repeats the run that read these cells, and keeps all of them for its replicates."""
        return lambda: self.execute(Keep.CELLS_FOR_TABLE).run


@record
class WarehouseCall(Call):
    """This call's source and assignments lie in a warehouse. Its `connection` only sets the threads and the memory."""

    _: KW_ONLY
    warehouse: "Warehouse"

    def scanned(self, source: Any, connection: duckdb.DuckDBPyConnection, stack: ExitStack) -> Any:
        return source  # the rows stay where they are

    def experiments(self) -> Experiments:
        return self.warehouse.experiments(self.spec, self.source)

    def end_of_events(self) -> tuple[int | None, bool]:
        return self.warehouse.end_of_events(self.spec, self.source)

    def _open(self, connection: duckdb.DuckDBPyConnection, stack: ExitStack) -> _OpenSources:
        return _OpenSources(stack.enter_context(connected(None)), partial(self.warehouse.cells, source=self.source))

    def _repeater(self, cells: CellSource) -> Callable[[], CheckedRun]:
        # The result holds this function, which therefore has the cells, and not the warehouse's connection or URL.
        return partial(_run_on_fetched_cells, cells, self.connection, self.progress)


def _run_on_fetched_cells(
    cells: CellSource, connection: duckdb.DuckDBPyConnection | None, progress: Progress | None
) -> CheckedRun:
    """Return a new run on the cells that a warehouse has sent, which keeps all of them for its replicates."""
    with connected(connection) as chosen, connected(None) as reader:
        return execute(reader, cells, Scheduler.on(chosen, None), Keep.CELLS_FOR_TABLE, progress)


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

    run = read_each(call.spec, call.experiments(), read_one)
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
