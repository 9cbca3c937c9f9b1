"""The commands that call the Python function of the same name, and write out what it returns."""

import sys
from typing import Any

import click

import duckboot
from duckboot.frontends.commands.analysis import (
    Analysis,
    analysis_options,
    apply_fail_on,
    check_conditions,
    command_line,
    deliver,
    exit_if_met,
    fail_on_option,
    replicates_option,
    run_analysis_command,
)
from duckboot.frontends.commands.connections import Database, database_options
from duckboot.frontends.commands.output import RESULT_KINDS, TABLE_KINDS, Output, file_format, output_options, read_text
from duckboot.frontends.commands.parameters import (
    SOURCE_HELP,
    declared_options,
    metric_option,
    options_for,
    reading_options,
    source_argument,
)
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.querying import Querying, query_options
from duckboot.request.spec import Spec, verb_for
from duckboot.tools.power.request import Planning

CI_EXAMPLES = """\b
Examples:
  duckboot ci orders.parquet -m 'avg(revenue)' --by country
  duckboot ci orders --db shop.duckdb -m 'median(cost)' --unit customer_id
  duckboot ci 'logs/*.csv.gz' -m 'quantile_cont(ms, 0.9)' --by day -o p90.png
"""


@click.command("ci", help=f"Give a confidence interval for each metric.\n\n{SOURCE_HELP}", epilog=CI_EXAMPLES)
@analysis_options("ci")
def ci_command(**given: Any) -> None:
    run_analysis_command("ci", **given)


COMPARE_EXAMPLES = """\b
Examples:
  duckboot compare test.csv -m 'avg(converted)' --variant arm --control A
  duckboot compare events --db shop.duckdb -m 'avg(sum(revenue)) AS arpu' \\
      --variant arm --unit user_id --goals arpu=higher -o report.html
  duckboot compare test.csv -m 'avg(converted)' --variant arm \\
      --split equal --fail-on sample_ratio --format json
"""


@click.command(
    "compare", help=f"Compare each arm of a test with the control.\n\n{SOURCE_HELP}", epilog=COMPARE_EXAMPLES
)
@analysis_options("compare")
def compare_command(**given: Any) -> None:
    run_analysis_command("compare", **given)


FORECAST_EXAMPLES = """\b
Examples:
  duckboot forecast orders.parquet -m 'sum(revenue)' --time day --periods 30
  duckboot forecast sales.csv -m 'sum(units)' --time month --periods 6 -o fan.png
"""


@click.command("forecast", help=f"Give a range for each coming period.\n\n{SOURCE_HELP}", epilog=FORECAST_EXAMPLES)
@analysis_options("forecast")
def forecast_command(**given: Any) -> None:
    run_analysis_command("forecast", **given)


QUERY_EXAMPLES = """\b
Examples:
  duckboot query dashboard.sql --db shop.duckdb --unit user_id -o dashboard.html
  duckboot query growth.sql --db shop.duckdb --unit users=id --unit rates=NULL
  duckboot query --unit user_id -c "SELECT country, count(*) / sum(count(*))
      OVER () AS share FROM 'orders.parquet' GROUP BY 1"
"""


@click.command("query", epilog=QUERY_EXAMPLES)
@click.argument("script", required=False, type=click.Path(readable=False, allow_dash=True))
@click.option("-c", "--command", "text", metavar="SQL", help="The query.")
@options_for(query_options())
@output_options(RESULT_KINDS)
@replicates_option
@fail_on_option
@database_options
def query_command(
    script: str | None,
    text: str | None,
    output: Output,
    replicates: str | None,
    fail_on: tuple[str, ...],
    database: Database,
    **options: Any,
) -> None:
    """Put confidence intervals on a whole query.

    The query comes from -c, the file SCRIPT or standard input. --unit takes COLUMN, TABLE=COLUMN or TABLE=NULL.
    """
    if text is not None and script is not None:
        raise UsageError("Give the query with -c or in a file, not both.")
    if text is None and script is None and sys.stdin.isatty():
        raise UsageError("There is no query. Give -c 'SELECT ...', a file, or the query on standard input.")
    text = read_text(script or "-") if text is None else text
    options["unit"] = [_part_of_unit(each) for each in options["unit"] or ()]
    check_conditions(fail_on, [Querying.of(text, options).spec])
    replicate_files = {} if replicates is None else {replicates: file_format(replicates, TABLE_KINDS)}

    with output.opened(database, [text], also_read=filter(None, [script]), also_written=replicate_files) as connection:
        from duckboot.report.document import Exhibit

        exhibit = Exhibit(duckboot.query(text, connection=connection, **options))
        deliver(exhibit, output, connection, replicate_files)
    apply_fail_on(fail_on, [exhibit])


def _part_of_unit(given: str) -> str | dict[str, str | None]:
    """Return one --unit as the library takes it: a column's name, or a mapping for TABLE=COLUMN and TABLE=NULL."""
    table, equals, column = given.rpartition("=")
    if not equals:
        return given
    return {table: None if column.upper() == "NULL" else column}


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
