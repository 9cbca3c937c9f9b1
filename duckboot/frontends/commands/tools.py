"""The commands that help to prepare an analysis: `check` tests its assumptions, and `power` plans its size."""

from typing import Any

import click

import duckboot
from duckboot.frontends.commands.analysis import (
    Analysis,
    command_line,
    exit_if_met,
)
from duckboot.frontends.commands.connections import Database, database_options
from duckboot.frontends.commands.output import RESULT_KINDS, TABLE_KINDS, Output, output_options
from duckboot.frontends.commands.parameters import (
    SOURCE_HELP,
    declared_options,
    metric_option,
    reading_options,
    source_argument,
)
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.spec import Spec, verb_for
from duckboot.tools.power.request import Planning

CHECK_HELP = f"""Check the assumptions that a result cannot see.

Give the arguments of ci or compare. It looks for an id that repeats or crosses arms, autocorrelation along a date,
duplicate rows, and units that sway a metric on their own.

{SOURCE_HELP}"""
CHECK_EXAMPLES = """\b
Examples:
  duckboot check orders.parquet -m 'avg(revenue)'
  duckboot check test.csv -m 'avg(converted)' --variant arm --fail-on repeated_id
"""


@click.command("check", help=CHECK_HELP, epilog=CHECK_EXAMPLES)
@source_argument
@metric_option
@declared_options(Spec)
@reading_options
@output_options((*TABLE_KINDS, "html"))
@click.option("--fail-on", multiple=True, metavar="WORD", help="Exit with 3 if this check finds something. Repeatable.")
@database_options
def check_command(
    source: str, metrics: tuple[str, ...], output: Output, fail_on: tuple[str, ...], database: Database, **given: Any
) -> None:
    """Run `duckboot.check`, write its findings, and exit with status 3 if a check named by --fail-on found any."""
    from duckboot.tools.check.findings import CHECKS

    for name in fail_on:
        if name not in CHECKS:
            raise UsageError(f"--fail-on knows no check {name!r}. {suggestion(name, CHECKS)}")
    options = {name: value for name, value in given.items() if value is not None}
    analysis = Analysis(verb_for(options), source, metrics, options)
    analysis.spec()  # refuses a wrong request before anything is opened
    with output.opened(database, analysis.sources()) as connection:
        findings = duckboot.check(source, metrics, connection=connection, **options)
        output.deliver_listing(findings, connection, command_line())
    exit_if_met([name for name in fail_on if any(finding.check == name for finding in findings)])


POWER_HELP = f"""Plan an experiment from past data.

With --lift it gives the units needed, with --units the smallest lift that they can detect, and with both the power.
Units are counted over all arms, and --units-per-day turns them into days.
It also gives the false-positive rate over random A/A splits of the data.

{SOURCE_HELP}"""
POWER_EXAMPLES = """\b
Examples:
  duckboot power last_month.parquet -m 'avg(converted)' --lift 0.05
  duckboot power events --db shop.duckdb -m 'avg(sum(revenue))' --unit user_id \\
      --units 50000 --covariates previous_revenue --split control=0.9 --split new=0.1
"""


@click.command("power", help=POWER_HELP, epilog=POWER_EXAMPLES)
@source_argument
@metric_option
@declared_options(Planning)
@reading_options
@output_options(RESULT_KINDS)
@database_options
def power_command(source: str, metrics: tuple[str, ...], output: Output, database: Database, **options: Any) -> None:
    with output.opened(database, [source, *filter(None, [options["assignments"]])]) as connection:
        plans = duckboot.power(source, metrics, connection=connection, **options)
        output.deliver_listing(plans, connection, command_line())
