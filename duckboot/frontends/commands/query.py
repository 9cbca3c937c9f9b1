import sys
from typing import Any

import click

import duckboot
from duckboot.frontends.commands.analysis import check_conditions, deliver, fail_if, fail_on_option, replicates_option
from duckboot.frontends.commands.database import Database, database_options
from duckboot.frontends.commands.files import read_text
from duckboot.frontends.commands.output import RESULT_KINDS, TABLE_KINDS, Output, kind_of, output_options
from duckboot.frontends.commands.parameters import options_for
from duckboot.request.errors import UsageError
from duckboot.request.querying import Querying, query_options

EXAMPLES = """\b
Examples:
  duckboot query dashboard.sql --db shop.duckdb --unit user_id -o dashboard.html
  duckboot query growth.sql --db shop.duckdb --unit users=id --unit rates=NULL
  duckboot query --unit user_id -c "SELECT country, count(*) / sum(count(*))
      OVER () AS share FROM 'orders.parquet' GROUP BY 1"
"""


@click.command("query", epilog=EXAMPLES)
@click.argument("script", required=False, type=click.Path(readable=False, allow_dash=True))
@click.option("-c", "--command", "text", metavar="SQL", help="The query.")
@options_for(query_options())
@output_options(RESULT_KINDS)
@replicates_option
@fail_on_option
@database_options
def command(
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
    files = {} if replicates is None else {replicates: kind_of(replicates, TABLE_KINDS)}

    with output.opened(database, [text], also_read=filter(None, [script]), also_written=files) as connection:
        from duckboot.report.document import Exhibit

        part = Exhibit(duckboot.query(text, connection=connection, **options))
        deliver(part, output, connection, files)
    fail_if(fail_on, [part])


def _part_of_unit(given: str) -> str | dict[str, str | None]:
    table, equals, column = given.rpartition("=")
    return {table: None if column.upper() == "NULL" else column} if equals else given
