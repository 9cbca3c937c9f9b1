"""The `run` command, which carries out the analyses of a TOML file and writes them as one report."""

import os
from contextlib import chdir
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from duckboot.frontends.commands import DATA_FAULT
from duckboot.frontends.commands.analysis import Analysis, apply_fail_on, check_conditions, command_line, fail_on_option
from duckboot.frontends.commands.connections import Database, WarehouseOptions, database_options, warehouse_options
from duckboot.frontends.commands.output import RESULT_KINDS, Output, output_options
from duckboot.frontends.saved.parsing import read_saved_analyses
from duckboot.report.wording import visible
from duckboot.request.errors import DuckbootError, UsageError, suggestion
from duckboot.support.messages import speaking

if TYPE_CHECKING:
    from duckboot.report.document import Exhibit

RUN_EXAMPLES = """\b
Examples:
  duckboot run analysis.toml -o report.html
  duckboot run analysis.toml -o 'tables/{name}.csv'

\b
A file, whose keys are the options of ci and compare:
  [defaults]
  source = "experiment.csv"
  [analyses.conversion]
  metrics = ["avg(converted)"]
  variant = "arm"
"""


@click.command("run", epilog=RUN_EXAMPLES)
@click.argument("file", type=click.Path(readable=False))
@click.option("--only", multiple=True, metavar="NAME", help="Run just this analysis. Repeatable.")
@output_options(RESULT_KINDS)
@fail_on_option
@warehouse_options
@database_options
@speaking("toml")
def run_command(
    file: str,
    only: tuple[str, ...],
    output: Output,
    fail_on: tuple[str, ...],
    database: Database,
    remote: WarehouseOptions,
) -> None:
    """Run the analyses saved in a TOML file.

    An analysis with a variant is a comparison. Paths in the file start from its folder. In -o and --into, {name}
    stands for each analysis's name. If an analysis fails, the others are still written, and the exit status is 1.
    """
    saved = read_saved_analyses(file)
    for name in only:
        if name not in saved.analyses:
            raise UsageError(f"{file!r} has no analysis {name!r}. {suggestion(name, saved.analyses)}")
    chosen = {
        name: replace(analysis, remote=remote) for name, analysis in saved.analyses.items() if name in only or not only
    }
    check_conditions(fail_on, [analysis.spec() for analysis in chosen.values()])

    from duckboot.frontends.saved.running import run_analyses
    from duckboot.report.document import Document, Exhibit

    database = replace(database, db=os.path.abspath(database.db) if database.db else saved.db)
    output = replace(output, paths=tuple(map(os.path.abspath, output.paths)))
    sources = [source for analysis in saved.analyses.values() for source in analysis.sources()]
    # The names that the file defines under [sources] give way to the files or queries that they stand for.
    sources = [source for source in sources if source not in saved.sources]
    sources += [named.source for named in saved.sources.values()]
    with (
        chdir(saved.folder),
        output.opened(database, sources, names=list(chosen), also_read=saved.files) as connection,
        run_analyses(replace(saved, analyses=chosen), connection, output.for_people) as outcomes,
    ):
        failures = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, DuckbootError)}
        for error in failures.values():
            click.echo(visible(f"Error: {error}", keep="\n"), err=True)
        exhibits = [
            outcome if isinstance(outcome, Exhibit) else _failure_exhibit(chosen[name], outcome)
            for name, outcome in outcomes.items()
        ]
        output.deliver(Document(exhibits, command_line(), saved.title), connection, failed=failures)
    try:
        apply_fail_on(fail_on, [exhibit for exhibit in exhibits if exhibit.name not in failures])
    finally:
        if failures:  # this status wins over that of --fail-on, which promises that every output was written
            click.get_current_context().exit(DATA_FAULT)


def _failure_exhibit(analysis: Analysis, error: DuckbootError) -> "Exhibit":
    """Return what a report has in place of an analysis that failed: a sentence for people, and a row for programs."""
    import pyarrow as pa

    from duckboot.report.sheet import Exhibit

    message = visible(str(error), keep="\n")
    return Exhibit(pa.table({"error": [message]}), analysis.name, analysis.title, failure=message)
