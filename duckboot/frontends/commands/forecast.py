from typing import Any

import click

from duckboot.frontends.commands.analysis import analyse, analysis_options
from duckboot.frontends.commands.parameters import SOURCE_HELP

EXAMPLES = """\b
Examples:
  duckboot forecast orders.parquet -m 'sum(revenue)' --time day --periods 30
  duckboot forecast sales.csv -m 'sum(units)' --time month --periods 6 -o fan.png
"""


@click.command("forecast", help=f"Give a range for each coming period.\n\n{SOURCE_HELP}", epilog=EXAMPLES)
@analysis_options("forecast")
def command(**given: Any) -> None:
    analyse("forecast", **given)
