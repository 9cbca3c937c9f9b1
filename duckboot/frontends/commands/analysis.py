"""What `ci`, `compare` and `run` share: a job from its request to its exit status."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import duckboot
from duckboot.frontends.commands.cluster import cluster, scheduler_option
from duckboot.frontends.commands.database import Database, database_options
from duckboot.frontends.commands.output import RESULT_KINDS, TABLE_KINDS, Output, kind_of, output_options
from duckboot.frontends.commands.parameters import (
    Decorator,
    declared_options,
    metric_option,
    reading_options,
    source_argument,
    stacked,
)
from duckboot.frontends.commands.warehouse import Remote, in_warehouse, warehouse_options, without_url
from duckboot.notes import Note
from duckboot.notes.flags import FLAGS
from duckboot.report.wording import visible
from duckboot.request.errors import UsageError, counted, suggestion
from duckboot.request.feeds import Feed
from duckboot.request.reading import reading_among
from duckboot.request.spec import Spec, build

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from duckboot.report.document import Exhibit

FAILED = 3
VERDICTS = ("higher", "lower", "better", "worse", "non_inferior", "inconclusive", "invalid")
# The decision that each word of --fail-on stands for. A bare inconclusive is the verdict alone: guardrails that all
# hold ship nothing, and must not fail a job that waits for them.
DECIDED = {word: word for word in ("ship", "reject", "continue", "invalid")}
DECIDED |= {f"decision={word}": word for word in (*DECIDED, "inconclusive")}


@dataclass(frozen=True)
class Analysis:
    verb: str
    source: str
    metrics: Any
    options: dict[str, Any]
    name: str | None = None
    title: str | None = None
    feeds: tuple[Feed, ...] = ()  # where the metrics come from, if from several sources
    titles: dict[str, str] = field(default_factory=dict)  # of its metrics
    remote: Remote = field(default_factory=Remote)

    def spec(self) -> Spec:
        """The request, checked without reading any data."""
        return build(self.verb, self.metrics, reading_among(self.options)[1])

    def sources(self) -> list[str]:
        return [
            self.source,
            *(each.source for each in self.feeds[1:]),
            *filter(None, [self.options.get("assignments")]),
        ]

    def run(self, connection: "DuckDBPyConnection", checks: bool, client: Any = None) -> "Exhibit":
        """`checks` adds the cheap checks of the assumptions."""
        from duckboot.report.document import Exhibit

        result, findings = self._result(connection, checks, client)
        result.titles = self.titles
        return Exhibit(result, self.name, self.title, findings)

    def _result(self, connection: "DuckDBPyConnection", checks: bool, client: Any) -> tuple[Any, list[Note]]:
        from duckboot.sources import opened

        reading = reading_among(self.options)[0]
        if self.remote and self.feeds:
            raise UsageError("In a warehouse, an analysis has one source. Give each source an analysis of its own.")
        if self.remote:
            return in_warehouse(self.verb, self.source, self.metrics, self.options, connection, client, self.remote)
        if self.feeds:
            from duckboot.api.feeds import across

            return across(self.spec(), self.feeds, reading, connection), []
        analyse = partial(getattr(duckboot, self.verb), connection=connection, **self.options)
        if client or not checks or self.options.get("sketched"):
            return analyse(self.source, self.metrics, **({"client": client} if client else {})), []
        from duckboot.tools.check import quick_findings

        # Opened once for both, and until the command ends, since the replicates may have to be drawn again.
        source = click.get_current_context().with_resource(opened(self.source, connection, reading))
        result = analyse(source, self.metrics)
        findings = quick_findings(result.long, source, connection)
        # Every finding names its date column, but for the one that says that the check itself failed.
        return result, [
            Note("quick_check_failed") if finding.column is None else Note("check_finding", text=finding.note)
            for finding in findings
        ]


replicates_option = click.option(
    "--replicates", type=click.Path(readable=False), help="File for every resample's value."
)
fail_on_option = click.option(
    "--fail-on", multiple=True, metavar="WORD", help="Exit with 3 on this flag, verdict or decision. Repeatable."
)


def analysis_options(verb: str) -> Decorator:
    return stacked(
        source_argument,
        metric_option,
        declared_options(Spec, verb),
        reading_options,
        output_options(RESULT_KINDS),
        replicates_option,
        click.option("--show-sql", is_flag=True, help="Print the generated SQL in place of the table."),
        fail_on_option,
        *[scheduler_option] * (verb != "forecast"),  # a series needs its periods, which a sketch does not keep
        *[warehouse_options] * (verb != "forecast"),
        database_options,
    )


def analyse(
    verb: str,
    source: str,
    metrics: tuple[str, ...],
    output: Output,
    replicates: str | None,
    show_sql: bool,
    fail_on: tuple[str, ...],
    database: Database,
    scheduler: str | None = None,
    remote: Remote | None = None,
    **options: Any,
) -> None:
    """The body of `ci`, `compare` and `forecast`."""
    job = Analysis(verb, source, metrics, options, remote=remote or Remote())
    check_conditions(fail_on, [job.spec()])
    files = {} if replicates is None else {replicates: kind_of(replicates, TABLE_KINDS)}

    with output.opened(database, job.sources(), also_written=files) as connection, cluster(scheduler) as client:
        part = job.run(connection, output.for_people, client)
        result: Any = part.rows
        deliver(part, output, connection, files, quiet=show_sql and not output.format)
        if show_sql:
            click.echo(visible(result.sql, keep="\n\t"), err=output.format is not None)
    fail_if(fail_on, [part])


def deliver(
    part: "Exhibit", output: Output, connection: "DuckDBPyConnection", files: dict[str, str], quiet: bool = False
) -> None:
    """`files` has the format of each file for the replicates."""
    from duckboot.report.document import Document, Exhibit

    result: Any = part.rows
    extra = {path: partial(Document([Exhibit(result.replicates())]).write, kind) for path, kind in files.items()}
    output.deliver(Document([part], command_line()), connection, extra, quiet)


def command_line() -> str:
    return shlex.join(["duckboot", *without_url(click.get_current_context().meta.get("arguments", ()))])


def check_conditions(conditions: Sequence[str], specs: Sequence[Spec]) -> None:
    """Refuses a condition that could never be met, since the job would then pass for ever."""
    if not conditions:
        return

    possible = {verdict for spec in specs for verdict in _verdicts(spec)}
    for condition in conditions:
        known = [*FLAGS, *VERDICTS, *DECIDED]
        if condition not in known:
            raise UsageError(
                f"--fail-on knows no flag, verdict or decision {condition!r}. {suggestion(condition, known)}"
            )
        if condition in VERDICTS and condition not in possible:
            raise UsageError(
                f"--fail-on {condition} could never occur here. Only compare gives verdicts: higher or lower for a "
                "metric without a goal, better or worse with one, and non_inferior with a margin."
            )
        if condition in DECIDED and condition not in possible:
            raise UsageError(
                f"--fail-on {condition} could never occur here. A decision needs [[goals]], and continue "
                "[[sequential]]."
            )


def _verdicts(spec: Spec) -> Iterable[str]:
    if spec.verb == "compare":
        yield from ("inconclusive", "invalid")
        yield from ("higher", "lower") if len(spec.decision.goals or ()) < len(spec.metrics) else ()
        yield from ("better", "worse") if spec.decision.goals else ()
        yield from ("non_inferior",) if spec.decision.margins else ()
    if spec.decision.goals:
        yield from (word for word, decision in DECIDED.items() if decision != "continue" or spec.population.sequential)


def fail_if(conditions: Sequence[str], parts: Sequence["Exhibit"]) -> None:
    """Exits with status 3 if a row meets a condition. The outputs have been written by then."""
    if not conditions:
        return
    results: list[Any] = [part.rows for part in parts]
    marks = [_marks(result.spec, row) for result in results for row in result.long.latest()]
    counts = {condition: sum(condition in each for each in marks) for condition in conditions}
    fail_for([f"{condition} in {counted(count, 'row')}" for condition, count in counts.items() if count])


def _marks(spec: Spec, row: Any) -> set[str | None]:
    """The words that a row meets. Beside an overall decision, a segment's does not count."""
    decides = spec.decision.goals and ("overall" in row.flags or not spec.population.heterogeneity)
    decided = [word for word, decision in DECIDED.items() if decides and decision == row.decision]
    return {*row.flags, getattr(row, "verdict", None), *decided}


def fail_for(met: Sequence[str]) -> None:
    if met:
        click.echo(f"Failed: {', '.join(met)}.", err=True)
        click.get_current_context().exit(FAILED)
