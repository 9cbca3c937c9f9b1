"""One analysis on the command line, from its options to its outputs and its exit status."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from duckboot.frontends.commands.connections import (
    Database,
    WarehouseOptions,
    dask_client,
    database_options,
    scheduler_option,
    warehouse_options,
    without_url,
)
from duckboot.frontends.commands.output import RESULT_KINDS, TABLE_KINDS, Output, file_format, output_options
from duckboot.frontends.commands.parameters import (
    Decorator,
    declared_options,
    metric_option,
    reading_options,
    source_argument,
    stack_options,
)
from duckboot.notes import Note
from duckboot.notes.flags import FLAGS
from duckboot.report.wording import visible
from duckboot.request.errors import UsageError, count_noun, quote_names, suggestion
from duckboot.request.file_options import split_file_options
from duckboot.request.spec import MetricSource, Spec, build_spec
from duckboot.support.records import record

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from duckboot.api.calls import WarehouseCall
    from duckboot.report.document import Exhibit

CONDITION_MET = 3  # the exit status for --fail-on
VERDICTS = ("higher", "lower", "better", "worse", "non_inferior", "inconclusive", "invalid")
# The decision that each word of --fail-on stands for. A bare inconclusive is the verdict alone: guardrails that all
# hold ship nothing, and must not fail a job that waits for them.
DECISIONS = {word: word for word in ("ship", "reject", "continue", "invalid")}
DECISIONS |= {f"decision={word}": word for word in (*DECISIONS, "inconclusive")}


@record
class Analysis:
    """An analysis is one call of `ci`, `compare` or `forecast`, from the command line or from a TOML file."""

    verb: str
    source: Any  # its text, or the source once it is opened
    metrics: Any
    options: dict[str, Any]
    name: str | None = None
    title: str | None = None
    feeds: tuple[MetricSource, ...] = ()  # where the metrics come from, if from several sources
    titles: dict[str, str] = field(default_factory=dict)  # what a report calls each metric, by the metric's name
    notes: tuple[Note, ...] = ()  # on how a TOML file was read
    remote: WarehouseOptions = field(default_factory=WarehouseOptions)

    def spec(self) -> Spec:
        """Return the request, checked without reading any data."""
        return build_spec(self.verb, self.metrics, split_file_options(self.options)[1])

    def sources(self) -> list[str]:
        """Return the text of each source that the analysis reads, once for every time that it is read."""
        sources = [feed.source for feed in self.feeds] or [self.source]
        if assignments := self.options.get("assignments"):
            return [*sources, *(assignments for _ in sources)]
        return sources

    def with_sources(self, change: Callable[[str], Any]) -> "Analysis":
        """Return the analysis with `change` applied to the text of each source, the assignments among them."""
        options = dict(self.options)
        if options.get("assignments"):
            options["assignments"] = change(options["assignments"])
        feeds = tuple(replace(feed, source=change(feed.source)) for feed in self.feeds)
        return replace(self, source=change(self.source), feeds=feeds, options=options)

    def run(self, connection: "DuckDBPyConnection", checks: bool, client: Any = None) -> "Exhibit":
        """Run the analysis, and return its result with its titles, as one section of a report.

        `checks` adds the quick check for autocorrelation. `client` is a Dask client, if a cluster is to do the work.
        """
        from duckboot.report.document import Exhibit

        result, findings = self._result(connection, checks, client)
        result.titles = self.titles
        return Exhibit(result, self.name, self.title, [*self.notes, *findings])

    def _result(self, connection: "DuckDBPyConnection", checks: bool, client: Any) -> tuple[Any, list[Note]]:
        """Return the result and the quick check's notes, from a warehouse, from several sources or from one.

        The quick check looks for autocorrelation, if `checks` asks for it. It is not made on sketches, on several
        sources (`feeds`), or with a Dask `client`. A warehouse's result may have a note that it was not made.
        """
        from duckboot.api.calls import Call, WarehouseCall
        from duckboot.api.feeds import result_of_feeds
        from duckboot.sources import opened

        call = Call.of(
            self.verb,
            self.source,
            self.metrics,
            self.options,
            connection=connection,
            client=client,
            warehouse=self.remote.warehouse,
            dialect=self.remote.dialect,
        )
        if self.feeds:
            return result_of_feeds(call, self.feeds), []
        if isinstance(call, WarehouseCall):
            return call.result(), _notes_on_unchecked_dates(call)
        if client or not checks or call.spec.population.sketched:
            return call.result(), []
        from duckboot.tools.check import quick_findings

        # Opened once for both, and until the command ends, since the replicates may have to be drawn again.
        source = click.get_current_context().with_resource(opened(call.source, connection, call.reading))
        result = replace(call, source=source).result()
        findings = quick_findings(result.long, source, connection)
        # Every finding names its date column, but for the one that says that the check itself failed.
        return result, [
            Note("quick_check_failed") if finding.column is None else Note("check_finding", text=finding.note)
            for finding in findings
        ]


def _notes_on_unchecked_dates(call: "WarehouseCall") -> list[Note]:
    """Return a note that names the dates along which the quick check would have looked, if there are any.

    That check reads rows, which stay in the warehouse.
    """
    from duckboot.tools.check.dependence import could_take_time

    spec = call.spec
    columns = call.warehouse.date_columns(call.source) if could_take_time(spec) else []
    taken = {name.lower() for name in (*spec.population.by, *spec.sampling.unit, spec.population.variant or "")}
    dates = [name for name in columns if name.lower() not in taken]
    return [Note("dates_in_warehouse", dates=quote_names(dates, 3))] if dates else []


replicates_option = click.option(
    "--replicates", type=click.Path(readable=False), help="File for every resample's value."
)
fail_on_option = click.option(
    "--fail-on", multiple=True, metavar="WORD", help="Exit with 3 on this flag, verdict or decision. Repeatable."
)


def analysis_options(verb: str) -> Decorator:
    """Return a decorator that gives `ci`, `compare` or `forecast` all of its arguments and options."""
    # A forecast needs each period's value, which neither a cluster's sketch nor a warehouse's cells keep.
    elsewhere = [] if verb == "forecast" else [scheduler_option, warehouse_options]
    return stack_options(
        source_argument,
        metric_option,
        declared_options(Spec, verb),
        reading_options,
        output_options(RESULT_KINDS),
        replicates_option,
        click.option("--show-sql", is_flag=True, help="Print the generated SQL in place of the table."),
        fail_on_option,
        *elsewhere,
        database_options,
    )


def run_analysis_command(
    verb: str,
    source: str,
    metrics: tuple[str, ...],
    output: Output,
    replicates: str | None,
    show_sql: bool,
    fail_on: tuple[str, ...],
    database: Database,
    scheduler: str | None = None,
    remote: WarehouseOptions | None = None,
    **options: Any,
) -> None:
    """Carry out `ci`, `compare` or `forecast`: run the analysis, write its outputs, and apply --fail-on."""
    analysis = Analysis(verb, source, metrics, options, remote=remote or WarehouseOptions())
    check_conditions(fail_on, [analysis.spec()])
    replicate_files = {} if replicates is None else {replicates: file_format(replicates, TABLE_KINDS)}

    with (
        output.opened(database, analysis.sources(), also_written=replicate_files) as connection,
        dask_client(scheduler) as client,
    ):
        exhibit = analysis.run(connection, output.for_people, client)
        result: Any = exhibit.rows
        deliver(exhibit, output, connection, replicate_files, quiet=show_sql and not output.format)
        if show_sql:
            click.echo(visible(result.sql, keep="\n\t"), err=output.format is not None)
    apply_fail_on(fail_on, [exhibit])


def deliver(
    exhibit: "Exhibit",
    output: Output,
    connection: "DuckDBPyConnection",
    replicate_files: dict[str, str],
    quiet: bool = False,
) -> None:
    """Write a result to its outputs, and its replicates to `replicate_files`, which maps each path to its format.

    With `quiet`, standard output gets no table.
    """
    from duckboot.report.document import Document, Exhibit

    result: Any = exhibit.rows
    extra = {
        path: partial(Document([Exhibit(result.replicates())]).write, kind) for path, kind in replicate_files.items()
    }
    output.deliver(Document([exhibit], command_line()), connection, extra, quiet)


def command_line() -> str:
    """Return the command as it was typed, without any credentials, for a report to show."""
    return shlex.join(["duckboot", *without_url(click.get_current_context().meta.get("arguments", ()))])


def check_conditions(conditions: Sequence[str], specs: Sequence[Spec]) -> None:
    """Raise if a word of --fail-on is unknown or could never occur, since a scheduled job would then always pass.

    `conditions` are those words, and `specs` the requests that the command will run. Any known flag is accepted.
    """
    if not conditions:
        return

    possible = {verdict for spec in specs for verdict in _possible_outcomes(spec)}
    for condition in conditions:
        known = [*FLAGS, *VERDICTS, *DECISIONS]
        if condition not in known:
            raise UsageError(
                f"--fail-on knows no flag, verdict or decision {condition!r}. {suggestion(condition, known)}"
            )
        if condition in VERDICTS and condition not in possible:
            raise UsageError(
                f"--fail-on {condition} could never occur here. Only compare gives verdicts: higher or lower for a "
                "metric without a goal, better or worse with one, and non_inferior with a margin."
            )
        if condition in DECISIONS and condition not in possible:
            raise UsageError(
                f"--fail-on {condition} could never occur here. A decision needs [[goals]], and continue "
                "[[sequential]]."
            )


def _possible_outcomes(spec: Spec) -> Iterable[str]:
    """Yield the verdicts and decisions that this request could give, as --fail-on names them.

    `check_conditions` refuses any other verdict or decision, since a job that waits for it would never fail.
    """
    goals = spec.decision.goals or {}
    if spec.verb == "compare":
        yield from ("inconclusive", "invalid")
        if len(goals) < len(spec.metrics):
            yield from ("higher", "lower")
        if goals:
            yield from ("better", "worse")
        if spec.decision.margins:
            yield "non_inferior"
    if goals:
        yield from (
            word for word, decision in DECISIONS.items() if decision != "continue" or spec.population.sequential
        )


def apply_fail_on(conditions: Sequence[str], exhibits: Sequence["Exhibit"]) -> None:
    """Exit with status 3 if any row meets a condition of --fail-on. Call it after the outputs are written.

    `exhibits` hold the command's results. Of a sequential test, only the rows of the last daily look count.
    """
    if not conditions:
        return
    results: list[Any] = [exhibit.rows for exhibit in exhibits]
    met_by_row = [_conditions_met(result.spec, row) for result in results for row in result.long.latest()]
    counts = {condition: sum(condition in met for met in met_by_row) for condition in conditions}
    exit_if_met([f"{condition} in {count_noun(count, 'row')}" for condition, count in counts.items() if count])


def _conditions_met(spec: Spec, row: Any) -> set[str | None]:
    """Return the words of --fail-on that a row meets: its flags, its verdict and its decision.

    Where there is an overall row, only its decision counts, and not a segment's.
    """
    decides = spec.decision.goals and ("overall" in row.flags or not spec.population.heterogeneity)
    decided = [word for word, decision in DECISIONS.items() if decides and decision == row.decision]
    return {*row.flags, getattr(row, "verdict", None), *decided}


def exit_if_met(met: Sequence[str]) -> None:
    """Print the conditions of --fail-on that were met and exit with status 3, if there are any."""
    if met:
        click.echo(f"Failed: {', '.join(met)}.", err=True)
        click.get_current_context().exit(CONDITION_MET)
