from typing import Any

import click

import duckboot
from duckboot.frontends.commands.analysis import command_line
from duckboot.frontends.commands.database import Database, database_options
from duckboot.frontends.commands.output import RESULT_KINDS, Output, output_options
from duckboot.frontends.commands.parameters import (
    SOURCE_HELP,
    declared_options,
    metric_option,
    reading_options,
    source_argument,
)
from duckboot.tools.power.request import Planning

HELP = f"""Plan an experiment from past data.

With --lift it gives the units needed, with --units the smallest lift that they can detect, and with both the power.
Units are counted over all arms, and --units-per-day turns them into days.
It also gives the false-positive rate over random A/A splits of the data.

{SOURCE_HELP}"""
EXAMPLES = """\b
Examples:
  duckboot power last_month.parquet -m 'avg(converted)' --lift 0.05
  duckboot power events --db shop.duckdb -m 'avg(sum(revenue))' --unit user_id \\
      --units 50000 --covariates previous_revenue --split control=0.9 --split new=0.1
"""


@click.command("power", help=HELP, epilog=EXAMPLES)
@source_argument
@metric_option
@declared_options(Planning)
@reading_options
@output_options(RESULT_KINDS)
@database_options
def command(source: str, metrics: tuple[str, ...], output: Output, database: Database, **options: Any) -> None:
    with output.opened(database, [source, *filter(None, [options["assignments"]])]) as connection:
        plans = duckboot.power(source, metrics, connection=connection, **options)
        output.deliver_listing(plans, connection, command_line())
