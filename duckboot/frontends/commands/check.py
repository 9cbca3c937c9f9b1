from typing import Any

import click

import duckboot
from duckboot.frontends.commands.analysis import Analysis, command_line, fail_for
from duckboot.frontends.commands.database import Database, database_options
from duckboot.frontends.commands.output import TABLE_KINDS, Output, output_options
from duckboot.frontends.commands.parameters import (
    SOURCE_HELP,
    declared_options,
    metric_option,
    reading_options,
    source_argument,
)
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.spec import Spec, verb_for

HELP = f"""Check the assumptions that a result cannot see.

Give the arguments of ci or compare. It looks for an id that repeats or crosses arms, autocorrelation along a date,
duplicate rows, and units that sway a metric on their own.

{SOURCE_HELP}"""
EXAMPLES = """\b
Examples:
  duckboot check orders.parquet -m 'avg(revenue)'
  duckboot check test.csv -m 'avg(converted)' --variant arm --fail-on repeated_id
"""


@click.command("check", help=HELP, epilog=EXAMPLES)
@source_argument
@metric_option
@declared_options(Spec)
@reading_options
@output_options((*TABLE_KINDS, "html"))
@click.option("--fail-on", multiple=True, metavar="WORD", help="Exit with 3 if this check finds something. Repeatable.")
@database_options
def command(
    source: str, metrics: tuple[str, ...], output: Output, fail_on: tuple[str, ...], database: Database, **given: Any
) -> None:
    from duckboot.tools.check.findings import CHECKS

    for name in fail_on:
        if name not in CHECKS:
            raise UsageError(f"--fail-on knows no check {name!r}. {suggestion(name, CHECKS)}")
    options = {name: value for name, value in given.items() if value is not None}
    job = Analysis(verb_for(options), source, metrics, options)
    job.spec()
    with output.opened(database, job.sources()) as connection:
        findings = duckboot.check(source, metrics, connection=connection, **options)
        output.deliver_listing(findings, connection, command_line())
    fail_for([name for name in fail_on if any(each.check == name for each in findings)])
