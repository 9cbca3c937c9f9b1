"""The commands that give intervals: `ci`, `compare`, `forecast` and `query`."""

import re
import sys
from decimal import Decimal
from typing import Any

import click

import duckboot
from duckboot.frontends.commands.analysis import (
    analysis_options,
    apply_fail_on,
    check_conditions,
    deliver,
    fail_on_option,
    replicates_option,
    run_analysis_command,
)
from duckboot.frontends.commands.connections import Database, database_options
from duckboot.frontends.commands.output import RESULT_KINDS, TABLE_KINDS, Output, file_format, output_options, read_text
from duckboot.frontends.commands.parameters import (
    SOURCE_HELP,
    options_for,
)
from duckboot.request.errors import UsageError
from duckboot.request.query import QueryRequest, query_options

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
@click.option("--params", multiple=True, metavar="NAME=VALUE", help="The value of the query's $NAME. Repeatable.")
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
    options["params"] = dict(map(_parameter, options["params"]))
    check_conditions(fail_on, [QueryRequest.of(text, options).spec])
    replicate_files = {} if replicates is None else {replicates: file_format(replicates, TABLE_KINDS)}

    with output.opened(database, [text], also_read=filter(None, [script]), also_written=replicate_files) as connection:
        from duckboot.report.document import Exhibit

        exhibit = Exhibit(duckboot.query(text, connection=connection, **options))
        deliver(exhibit, output, connection, replicate_files)
    apply_fail_on(fail_on, [exhibit])


def _parameter(given: str) -> tuple[str, Any]:
    """Return the name and the value of one --params. A plain number is a number, and anything else, as 007, is text."""
    name, equals, value = given.partition("=")
    if not equals:
        raise UsageError(f"--params takes NAME=VALUE, not {given!r}.")
    if number := re.fullmatch(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?", value):
        return name, Decimal(value) if number[1] else int(value)
    return name, value


def _part_of_unit(given: str) -> str | dict[str, str | None]:
    """Return one --unit as the library takes it: a column's name, or a mapping for TABLE=COLUMN and TABLE=NULL."""
    table, equals, column = given.rpartition("=")
    if not equals:
        return given
    return {table: None if column.upper() == "NULL" else column}
