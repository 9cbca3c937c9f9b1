from typing import Any

import click

from duckboot.frontends.commands.analysis import analyse, analysis_options
from duckboot.frontends.commands.parameters import SOURCE_HELP

EXAMPLES = """\b
Examples:
  duckboot ci orders.parquet -m 'avg(revenue)' --by country
  duckboot ci orders --db shop.duckdb -m 'median(cost)' --unit customer_id
  duckboot ci 'logs/*.csv.gz' -m 'quantile_cont(ms, 0.9)' --by day -o p90.png
"""


@click.command("ci", help=f"Give a confidence interval for each metric.\n\n{SOURCE_HELP}", epilog=EXAMPLES)
@analysis_options("ci")
def command(**given: Any) -> None:
    analyse("ci", **given)
